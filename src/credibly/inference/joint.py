"""The posterior of linked normal outcomes' parameters, with the unknown values integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from credibly.inference.approximation import Approximation, explore, weighty
from credibly.inference.joint_quadrature import QuadratureRows
from credibly.inference.latent.laplace import Mode
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.model.joint.likelihood import in_chunks
from credibly.model.joint.normal_rows import NormalRows
from credibly.model.joint.spec import Joint
from credibly.priors import Prior
from credibly.terms.term import Draws


class Start(NamedTuple):
    """One part by itself, with stand-ins for its uncertain predictors."""

    problem: Problem
    modes: list[Mode]
    cautions: tuple[str, ...]


def start_of(problem: Problem, exact: bool) -> Start:
    """Estimates from stand-ins are biased, so only an `exact` part's can give cause for caution."""
    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    return Start(problem, modes, cautions(problem, pooled, modes) if exact else ())


@dataclass(frozen=True, eq=False)
class Marginal:
    """Its coordinates are the parts' population parameters, then the partial correlations."""

    joint: Joint
    alone: Mapping[str, Start]
    system: NormalRows | QuadratureRows

    @cached_property
    def _priors(self) -> dict[str, Prior]:
        found: dict[str, Prior] = {}
        for part in self.joint.parts.values():
            found |= self.joint.joint_values(part, part.spec.parameters.population)
        for link in self.joint.residuals:
            found |= dict(zip(link.names, link.correlation.priors, strict=True))
        return found

    @cached_property
    def space(self) -> Transform:
        ordered, anchor = slice(0, 0), 0
        for name, at in self._places.items():
            if (own := self.alone[name].problem.space).ordered.stop > own.ordered.start:
                ordered = slice(at[own.ordered.start], at[own.ordered.stop - 1] + 1)
                anchor = own.anchor - own.ordered.start
        return Transform(list(self._priors.values()), ordered, anchor)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Where each part's parameters lie. Parts with one `nu` share its place."""
        names = list(self._priors)
        return {
            name: [
                names.index(self.joint.name_of(part, k)) for k in part.spec.parameters.population
            ]
            for name, part in self.joint.parts.items()
        }

    def values(self, x: np.ndarray) -> Draws:
        """The draws at these coordinates, by name."""
        top, names, found = self.space.constrain(x), list(self._priors), {}
        for name, part in self.joint.parts.items():
            own = part.spec.parameters.report(Point(top[:, self._places[name]], ()))
            found |= self.joint.joint_values(part, own)
        for link in self.joint.residuals:
            found |= link.correlation.report(top[:, list(map(names.index, link.names))])
        return found

    def log_density(self, x: np.ndarray) -> np.ndarray:
        totals = map(self.system.total, in_chunks(self.values(x), self.system.size))
        return defined(np.concatenate(list(totals)) + self.space.log_prior(x))

    def peaks(self) -> list[Approximation]:
        """The modes that are reached from those of the parts by themselves, heaviest first."""
        centre, others, alone = np.zeros(len(self.space)), [], self.alone
        root = np.eye(len(centre)) * min(
            1, 2 / np.sqrt(len(self.system.rows))
        )  # for the correlations
        for name, at in self._places.items():
            root[at] = 0
            centre[at], root[np.ix_(at, at)] = (
                alone[name].modes[0].centre,
                alone[name].modes[0].root,
            )
        for name, at in self._places.items():
            for mode in alone[name].modes[1:]:
                others.append(centre.copy())
                others[-1][at] = mode.centre
        found: list[Approximation] = []
        explore(found, self.log_density, [centre, *others], root, self.space.one)
        return weighty(found)
