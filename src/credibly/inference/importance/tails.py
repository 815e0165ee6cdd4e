"""Whether draws reach as far as the posterior's tails do, and proposals for where they do not.

Pareto k judges the weights that were seen. A long, narrow ridge that no proposal reaches leaves
no large weight, so its mass has to be looked for.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from credibly.inference.approximation import Density
from credibly.inference.importance.proposals import Proposal

TAIL = 0.025
MISSED = 0.001  # of the mass, more than which would show in a 95% interval
LONG = 3.6  # the tail's distance from the median over the quartile's; 2.9 if normal
STRETCHES = 2.5 ** np.arange(1, 7)
MOST_TAILS = 6
MOST_DRAWS = 32  # of each tail that are stretched


class Tail(NamedTuple):
    """The outer draws along one parameter, which lie about a line: `origin + distance * ridge`."""

    start: float  # the distance from the median at which the tail begins
    origin: np.ndarray
    ridge: np.ndarray
    scatter: np.ndarray  # the covariance about the line
    certainty: float  # the distance over which the line's error grows to that scatter
    beyond: np.ndarray  # the posterior's mass past each stretch of the start
    missed: float  # the most by which that passes the draws' share

    @classmethod
    def of(
        cls, density: Density, draws: np.ndarray, log_density: np.ndarray, distances: np.ndarray
    ) -> Self:
        """Slide the tail's draws along its ridge, to c times their distance.

        That map has the Jacobian c. So the mass beyond c times the tail's start is the tail's own
        mass, times the mean of c p(moved) / p(draw).
        """
        order = np.argsort(-distances)
        outer, tail = order[: len(order) // 10], order[: int(TAIL * len(order))]
        start, some = distances[tail[-1]], tail[:: len(tail) // MOST_DRAWS + 1]
        along = distances[outer] - distances[outer].mean()
        ridge = along @ draws[outer] / (along @ along)
        gaps = draws[outer] - np.outer(distances[outer], ridge)
        gaps -= (origin := gaps.mean(axis=0))
        beyond = np.zeros(len(STRETCHES))
        for index, stretch in enumerate(STRETCHES):
            moved = draws[some] + (stretch - 1) * np.outer(distances[some], ridge)
            ratios = np.nan_to_num(np.exp(density(moved) - log_density[some]))
            beyond[index] = TAIL * stretch * ratios.mean()
            if beyond[index] < MISSED / 10:  # and there is less still further out
                break
        seen = (distances > STRETCHES[:, None] * start).mean(axis=1)
        scatter, certainty = gaps.T @ gaps / len(gaps), np.linalg.norm(along)
        return cls(start, origin, ridge, scatter, certainty, beyond, np.max(beyond - seen))

    def proposal(self) -> Proposal:
        """Components end to end along the ridge, each longer than the last."""
        distances = self.start * np.append(1, STRETCHES) * 1.5
        along = np.multiply.outer((distances / 2) ** 2, np.outer(self.ridge, self.ridge))
        across = self.scatter + 1e-3 * np.eye(len(self.ridge))
        across = np.multiply.outer(1 + (distances / self.certainty) ** 2, across)
        shares = np.sqrt(np.append(TAIL, self.beyond.clip(1e-5, TAIL)))
        centres = self.origin + np.outer(distances, self.ridge)
        roots = np.linalg.cholesky(along + across)
        return Proposal(shares / shares.sum(), centres, roots, np.full(len(shares), 5.0))


def cut_short(
    density: Density, draws: np.ndarray, log_density: np.ndarray, parameters: np.ndarray
) -> Iterator[Tail]:
    """The tails that hold more mass than the draws show, along any column of `parameters`."""
    ranks = (len(draws) * np.array([TAIL, 0.25, 0.5, 0.75, 1 - TAIL])).astype(int)
    low, first, median, third, high = np.sort(parameters.T)[:, ranks].T
    lengths = np.array([(low - median) / (first - median), (high - median) / (third - median)])
    longest = np.argsort(-lengths, axis=None)[:MOST_TAILS]
    for side, axis in zip(*np.unravel_index(longest, lengths.shape), strict=True):
        if LONG < lengths[side, axis] < np.inf:
            distances = (2 * side - 1) * (parameters[:, axis] - median[axis])
            if (tail := Tail.of(density, draws, log_density, distances)).missed > MISSED:
                yield tail
