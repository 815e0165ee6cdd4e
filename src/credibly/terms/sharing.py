"""`(x | p | g)`: bar terms in several formulas whose effects are correlated."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from credibly.errors import ModelError, listing
from credibly.priors import Lkj, Written
from credibly.terms.block import Block, Operator, Readings
from credibly.terms.declaring import Graph
from credibly.terms.group import CentredGroupTerm, GroupTerm
from credibly.terms.latents import Levelled
from credibly.terms.names import Variable
from credibly.terms.term import Draws, Parameter, Term

type Choose = Callable[[list[str]], Lkj]


def arranged(
    terms: Mapping[str, tuple[Term, ...]],
    choose: Choose,
    normal_rows: int,
    equal_noise: bool = False,
) -> dict[str, tuple[Term, ...]]:
    """A model's bound terms by slot, once each has met the others.

    `choose` gives the prior that some keys set. The rest describe the rows to each `Levelled`.
    """
    changed: dict[int, Term] = {}
    sharing = defaultdict[tuple[str, str], list[GroupTerm]](list)
    for term in (term for own in terms.values() for term in own):
        if isinstance(term, Levelled) and not term.exchangeable:
            changed[id(term)] = replace(term, normal_rows=normal_rows, equal_noise=equal_noise)
        if isinstance(term, GroupTerm) and term.bar.id:
            sharing[term.bar.id, term.stratum].append(term)
    for parts in (parts for parts in sharing.values() if len(parts) > 1):
        changed |= zip(map(id, parts), _joint(parts, choose).sharers, strict=True)
    return {slot: tuple(changed.get(id(t), t) for t in own) for slot, own in terms.items()}


def _joint(parts: list[GroupTerm], choose: Choose) -> "Joint":
    first, sources = parts[0], listing(dict.fromkeys(part.source for part in parts))
    if len({(part.bar.population_source, part.group) for part in parts}) > 1:
        raise ModelError(f"Terms that share an id must have the same grouping, unlike {sources}.")
    if first.bar.student or any(type(p) not in (GroupTerm, CentredGroupTerm) for p in parts):
        raise ModelError(f"Only plain, normal effects can share an id. Remove it from {sources}.")
    labels = [part.prefix + label for part in parts for label in part.labels]
    names = [f"cor({a},{b}|{first.group})" for a, b in combinations(labels, 2)]
    alone = [name for part in parts if part.correlation for name in part.correlation.names]
    classes = dict.fromkeys(f"cor({own})" for own in (first.group, first.grouping_name))
    prior = choose([*names, *alone, *classes, "cor"])
    priors: dict[str, Written] = {sd: part.priors[sd] for part in parts for sd in part.sd_names}
    centred = isinstance(first, CentredGroupTerm) and prior.default
    state: dict[str, Any] = _state(first) | {
        "prefix": "",
        "priors": priors | dict.fromkeys(names, prior),
        "means": (*first.means, *[0.0] * len(labels))[: len(labels)] if centred else (),
    }
    return (CentredJoint if centred else Joint)(**state, parts=tuple(parts))


def _state(term: GroupTerm) -> dict[str, Any]:
    return {field.name: getattr(term, field.name) for field in fields(GroupTerm)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Joint(GroupTerm):
    """The one block behind several bar terms. It is in no formula, and has their full names."""

    parts: tuple[GroupTerm, ...]

    @cached_property
    def sharers(self) -> list["Sharer"]:
        return [Sharer(**_state(p), joint=self, place=k) for k, p in enumerate(self.parts)]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(part.prefix + label for part in self.parts for label in part.labels)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        named = [
            replace(own, name=part.prefix + own.name, sd=own.sd and part.prefix + own.sd)
            for part in self.parts
            for own in part.parameters
            if own.kind is not Lkj
        ]
        sds, effects = [own for own in named if not own.sd], [own for own in named if own.sd]
        return *sds, *self._correlations, *effects

    @property
    def exchangeable(self) -> bool:
        return False

    def incidence(self, readings: Readings) -> Operator:
        (levels, width), start = self.shape, 0
        matrices: dict[str, sparse.csr_array] = {}
        operators = [sharer.incidence(readings) for sharer in self.sharers]
        for sharer, own in zip(self.sharers, operators, strict=True):
            ((slot, matrix),) = own.matrices.items()
            placing = sparse.eye_array(sharer.shape[1], width, k=start)
            matrix = matrix @ sparse.kron(sparse.eye_array(levels), placing, "csr")
            matrices[slot] = matrices[slot] + matrix if slot in matrices else matrix
            start += sharer.shape[1]
        slots = tuple(slot for own in operators for slot in own.slots)
        return Operator(matrices, np.hstack([own.Z for own in operators]), slots)


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredJoint(Joint, CentredGroupTerm):
    """Its first term's slopes lie far from zero."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sharer(GroupTerm):
    """One formula's part of a joint block. The first speaks for them all."""

    joint: Joint
    place: int

    def __post_init__(self) -> None:
        others = {name for part in self.joint.parts[1:] for name in part.sd_names}
        own = [k for k in self.joint.priors if k not in others]
        names = self.sd_names if self.place else own
        vars(self)["priors"] = {name: self.joint.priors[name] for name in names}

    @cached_property
    def span(self) -> slice:
        """Where its effects lie among the joint's."""
        start = sum(part.shape[1] for part in self.joint.parts[: self.place])
        return slice(start, start + self.shape[1])

    @property
    def leader(self) -> GroupTerm:
        return self.joint.sharers[0]

    @property
    def separable(self) -> bool:
        return False

    @cached_property
    def effects(self) -> tuple[Variable, ...]:
        return self.joint.effects[self.span]

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        if self.place:
            return *map(Variable, self.sd_names), *self.effects
        others = {variable for other in self.joint.sharers[1:] for variable in other.variables}
        return tuple(variable for variable in self.joint.variables if variable not in others)

    @cached_property
    def centred(self) -> dict[str, str]:
        return {} if self.place else self.joint.centred

    @property
    def ranges(self) -> dict[str, Any]:
        return {name: own for name, own in self.joint.ranges.items() if name in self.priors}

    @property
    def origin(self) -> np.ndarray:
        return self.joint.origin[self.span]

    @cached_property
    def latents(self) -> tuple[Block, ...]:
        return () if self.place else self.joint.latents

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [] if self.place else self.joint.populations

    def reported_root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.joint.reported_root(values)[:, self.span]

    def declare(self, graph: Graph) -> None:
        if not self.place:
            self.joint.declare(graph)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return {} if self.place else self.joint.draw(size, rng)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        return {} if self.place else self.joint.draw_effects(values, rng)

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        return {} if self.place else self.joint.log_prior(values)
