"""Each group's effects given the top-level parameters, by rejection sampling.

Proposals are independent t variables about the normal approximation. Their tails are
heavier than the posterior's, which has the normal prior's, so the weights have a bound. It is the
highest weight seen (Caffo, Booth and Davison 2002), and the mass that passed it is measured.
"""

from itertools import repeat

import numpy as np

from credibly.engines.quadrature import compiled
from credibly.engines.quadrature.compiled import Tile
from credibly.engines.quadrature.marginal import Marginal
from credibly.errors import CheckFailed
from credibly.resources import in_threads

MISSED = 0.002  # of a group's mass, above the bound at the time, before its draws are made again
LINEAR = 0.15  # the error in a log weight at which a line through a few draws serves them all
PILOT = 100  # draws that set the first bounds, and are not kept
ATTEMPTS = 3


def draw_effects(
    marginal: Marginal, top_level: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """(draws, levels, width) for each block. A group without rows gets a draw of its prior."""
    top_level, roots, width = (
        np.ascontiguousarray(top_level),
        marginal.root(top_level),
        marginal.width,
    )
    levels, widths = np.transpose([placed.block.shape for placed in marginal.blocks])
    effects, line = np.empty((len(top_level), levels[0], width)), _Line(top_level)
    empty = np.setdiff1d(np.arange(levels[0]), marginal.problem.groups[0].codes)
    noise = rng.standard_normal((len(top_level), len(empty), width))
    effects[:, empty] = noise @ roots[:, :width, :width].mT
    pilot = np.resize(line.some, min(PILOT, len(top_level)))

    def fill(job: tuple[Tile, int]) -> None:
        tile, own_rng = job[0], np.random.default_rng(job[1])

        def at_centres(draws: slice | np.ndarray) -> np.ndarray:
            return compiled.at_nodes(tile, top_level[draws], roots[draws], np.zeros((1, 2)))[:, 0]

        peaks = line.through(at_centres(line.some))
        peaks = at_centres(slice(None)) if peaks is None else peaks
        bounds = np.full(len(tile.levels), 1e-100)
        rounds: list[slice | np.ndarray] = [pilot, *repeat(slice(None), ATTEMPTS)]
        for draws in rounds:
            given = top_level[draws], roots[draws], peaks[draws]
            missed = compiled.draw(tile, *given, own_rng, bounds, effects)
            if missed == np.inf:
                raise CheckFailed("some group's posterior is too far from normal to draw from")
            if draws is not pilot and missed < max(MISSED * len(top_level), 1):
                return
        raise CheckFailed("some group's posterior has mass that its proposals seldom reach")

    seeds = rng.integers(2**63, size=len(marginal.tiles))
    in_threads(fill, list(zip(marginal.tiles, seeds, strict=True)), "Drawing effects", long=True)
    return tuple(np.split(effects, widths.cumsum()[:-1], axis=2))


class _Line:
    """Linear regression on the top-level parameters, from a few of the draws."""

    def __init__(self, top_level: np.ndarray) -> None:
        standard = (top_level - top_level.mean(axis=0)) / (top_level.std(axis=0) + 1e-300)
        self.X = np.column_stack([np.ones(len(top_level)), standard])
        outermost = [*standard.argmin(axis=0), *standard.argmax(axis=0)]
        self.some = np.unique([*outermost, *np.linspace(0, len(top_level) - 1, 12).astype(int)])
        self.solver = np.linalg.pinv(self.X[self.some])

    def through(self, heights: np.ndarray) -> np.ndarray | None:
        """Each column of heights at `some`, at every draw, if lines fit nearly all well."""
        with np.errstate(all="ignore"):
            coefficients = self.solver @ heights
            errors = np.abs(heights - self.X[self.some] @ coefficients).max(axis=0)
        close = errors.mean() < LINEAR and errors.max() < 4 * LINEAR
        return self.X @ coefficients if close else None
