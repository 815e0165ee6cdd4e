"""What ties outcomes together: correlated residuals, and correlated group effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from credibly.kernels import Tensor
from credibly.model.joint.parts import Part
from credibly.priors import Lkj, univariate
from credibly.terms import GroupTerm
from credibly.terms.correlation import Correlation
from credibly.terms.declaring import Graph
from credibly.terms.names import Variable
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


class Effect(NamedTuple):
    """One of the effects that a `(x | p | g)` has for each group."""

    part: Part
    term: GroupTerm
    place: int  # among the term's

    @property
    def own_label(self) -> str:
        return self.term.prefix + self.term.labels[self.place]

    @property
    def label(self) -> str:
        return self.part.prefix + self.own_label

    @property
    def sd(self) -> str:
        return self.part.joint_name(self.term.sd_names[self.place])

    @property
    def variable(self) -> Variable:
        own = self.term.effects[self.place]
        return Variable(self.part.joint_name(own.name), own.levels, own.dimension, varying=True)


@dataclass(frozen=True, eq=False)
class SharedGroups(Link):
    """`outcomes` has an entry for each effect."""

    effects: tuple[Effect, ...]

    def renamed(self, part: Part) -> dict[str, str]:
        """The correlations among one outcome's effects, by the names that they have there."""
        found = {}
        for (a, b), name in zip(combinations(self.effects, 2), self.names, strict=True):
            if a.part is part and b.part is part:
                found[f"cor({a.own_label},{b.own_label}|{a.term.group})"] = name
        return found

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        root = np.column_stack([values[own.sd] for own in self.effects])[..., None]
        root = root * self.root(values)
        shape = len(root), len(self.effects[0].term.levels), self.width
        drawn = rng.standard_normal(shape) @ root.mT
        return {own.variable.name: drawn[..., k] for k, own in enumerate(self.effects)}

    def declare(self, graph: Graph) -> None:
        """The effects are root @ z, so each is normal given those before it."""
        z: list[Tensor] = []
        for own, (*before, last) in zip(self.effects, self.correlation.declare(graph), strict=True):
            sd = graph.declare(Variable(own.sd), own.term.priors[own.term.sd_names[own.place]])
            location = sd * sum(entry * earlier for entry, earlier in zip(before, z, strict=True))
            drawn = graph.declare(own.variable, univariate("normal(0, 1)"), location, sd * last)
            z.append((drawn - location) / (sd * last))
