"""Integrals over standard normals, by a rule that has a given draw for one of its nodes.

It is a lattice, stretched by a Cauchy quantile function around the place where the integrand lies,
and shifted onto the draw. The reciprocal of its result is then an exact importance weight, as in a
pseudo-marginal sampler (Andrieu and Roberts 2009): too few nodes add noise, and no bias.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

FEWEST_NODES, MOST_NODES = 8, 512
TOLERANCE = 0.3  # the root mean square gap between two halves of the nodes, in the log integral
KOROBOV = 217  # its powers generate good lattices of 16 to 512 nodes in up to four dimensions
STRETCH = 2  # the Cauchy's scale, in sds of the integrand
REACH = 6  # beyond the furthest draw, outside which there is no mass

# Given which integrals are wanted, the log integrand as a function of each axis's values.
type Integrand = Callable[[np.ndarray], Callable[[list[np.ndarray]], np.ndarray]]


@dataclass(frozen=True)
class Axis:
    """One standard normal. Arrays are (draws, integrals)."""

    centre: np.ndarray
    width: np.ndarray
    angle: np.ndarray  # of the draw
    reach: np.ndarray

    @classmethod
    def through(cls, drawn: np.ndarray, centre: np.ndarray, sd: np.ndarray) -> Self:
        """The integrand has roughly this centre and sd."""
        reach = REACH + np.abs(drawn).max(axis=0, keepdims=True)
        return cls(centre, STRETCH * sd, np.arctan((drawn - centre) / (STRETCH * sd)), reach)

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(array[:, which] for array in vars(self).values()))

    def node(self, turn: float) -> tuple[np.ndarray, np.ndarray]:
        """The value at this share of the way round from the draw, and its log weight."""
        tangent = np.tan(self.angle + np.pi * turn)
        z = self.centre + self.width * tangent
        weight = np.log(np.sqrt(np.pi / 2) * self.width * (1 + tangent**2)) - z**2 / 2
        inside = np.abs(z) < self.reach
        return z * inside, np.where(inside, weight, -np.inf)


def log_integrals(integrand: Integrand, axes: Sequence[Axis]) -> np.ndarray:
    """(draws, integrals). Each gets twice the nodes until that hardly changes it."""

    def log_mean(which: np.ndarray, turns: np.ndarray) -> np.ndarray:
        function, taken, total = integrand(which), [axis.take(which) for axis in axes], -np.inf
        for turn in turns:
            each = [own.node(turn * pow(KOROBOV, k, MOST_NODES) % 1) for k, own in enumerate(taken)]
            term = function([z for z, _ in each]) + sum(weight for _, weight in each)
            total = np.logaddexp(total, np.fmax(term, -np.inf))  # an undefined node has no mass
        return total - np.log(len(turns))

    nodes, unsettled = FEWEST_NODES // 2, np.arange(axes[0].angle.shape[1])
    with np.errstate(all="ignore"):
        found = log_mean(unsettled, np.arange(nodes) / nodes)
        while len(unsettled) and nodes < MOST_NODES:
            old, new = found[:, unsettled], log_mean(unsettled, (np.arange(nodes) + 0.5) / nodes)
            found[:, unsettled] = np.logaddexp(old, new) - np.log(2)
            gaps = np.minimum((old - new) ** 2, 9).mean(axis=0)
            nodes, unsettled = 2 * nodes, unsettled[gaps > TOLERANCE**2]
    return found
