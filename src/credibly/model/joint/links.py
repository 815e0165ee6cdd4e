"""What ties outcomes together: correlated residuals, and correlated group effects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np

from credibly.model.joint.parts import Part
from credibly.priors import Lkj
from credibly.terms import GroupTerm
from credibly.terms.correlation import Correlation
from credibly.terms.sharing import Choose, Sharer, arranged
from credibly.terms.term import Draws


@dataclass(frozen=True, eq=False)
class Link:
    """One correlation matrix, over something of several outcomes."""

    outcomes: tuple[str, ...]
    names: tuple[str, ...]  # of each pair's correlation
    prior: Lkj

    @property
    def width(self) -> int:
        return len(self.outcomes)

    @cached_property
    def correlation(self) -> Correlation:
        return Correlation(self.names, self.width, self.prior.eta)

    def root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The lower Cholesky factor of each draw. The jitter admits a correlation of one."""
        return np.linalg.cholesky(self.correlation.matrix(values) + 1e-12 * np.eye(self.width))

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        partials = [prior.draw(size, rng) for prior in self.correlation.priors]
        return self.correlation.report(np.column_stack(partials))


@dataclass(frozen=True, eq=False)
class SharedGroups(Link):
    """Bar terms of several outcomes with one id. `outcomes` has an entry for each effect."""

    block: GroupTerm  # all of them as one, under the joint model's names
    renamed: dict[str, dict[str, str]]  # by part, the joint names of its own correlations


def shared_groups(parts: Iterable[Part], choose: Choose) -> Iterator[SharedGroups]:
    found = defaultdict(list)
    for part in parts:
        for term in (term for linear in part.linears for term in linear.groups if term.bar.id):
            found[term.bar.id, term.stratum].append((part, term))
    for members in found.values():
        if len({part for part, _ in members}) > 1:
            yield _shared(members, choose)


def _shared(members: list[tuple[Part, GroupTerm]], choose: Choose) -> SharedGroups:
    terms = tuple(_prefixed(term, part.prefix) for part, term in members)
    block = cast(Sharer, arranged({"": terms}, choose, 0)[""][0]).joint
    assert block.correlation is not None
    names, renamed = block.correlation.names, defaultdict[str, dict[str, str]](dict)
    effects = [(part, term, label) for part, term in members for label in term.labels]
    for name, ((part, s, a), (other, t, b)) in zip(names, combinations(effects, 2), strict=True):
        if part is other:  # its own name depends on whether the outcome has one such term or more
            renamed[part.name][f"cor({s.prefix}{a},{t.prefix}{b}|{s.group})"] = name
            renamed[part.name] |= {f"{s.prefix}cor({a},{b}|{s.group})": name} if s is t else {}
    outcomes = tuple(part.name for part, *_ in effects)
    return SharedGroups(outcomes, names, cast(Lkj, block.priors[names[0]]), block, dict(renamed))


def _prefixed(term: GroupTerm, prefix: str) -> GroupTerm:
    state: dict[str, Any] = {own.name: getattr(term, own.name) for own in fields(GroupTerm)}
    priors = {prefix + name: term.priors[name] for name in term.sd_names}
    state.update(prefix=prefix + term.prefix, priors=priors)
    return GroupTerm(**state)
