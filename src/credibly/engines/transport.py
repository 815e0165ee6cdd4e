"""Coordinates in which a model's posterior is close to standard normal.

The population parameters are whitened with the Laplace approximation. Each group effect in turn is
then measured from its conditional mean, in units of its conditional sd, given the effects before
it and the current scales. That centres an effect where its data are strong and leaves it
non-centred where they are weak, group by group, so there is no funnel at either end. The
approximation only sets the coordinates: the density in them is the model's own.
"""

import numpy as np
from numpy.typing import ArrayLike

from credibly.engines import compiled
from credibly.engines.laplace import Mode
from credibly.engines.problem import Problem, defined
from credibly.engines.space import Space
from credibly.spec import Point, Shrinkage


class Transport:
    def __init__(self, problem: Problem, mode: Mode) -> None:
        self.problem, self.mode, parameters = problem, mode, problem.spec.parameters
        self.space = Space(parameters.top, parameters.ordered)
        self.size = len(self.space) + problem.effects
        self.starts: dict[int, int] = {}  # where each block's effects begin
        layout, slabs, units, start = [], np.zeros(len(mode.order)), np.ones(problem.effects), 0
        for place, index in enumerate(mode.order):
            block, _, span = parameters.blocks[index]
            self.starts[index], start = start, start + block.shape[0] * block.shape[1]
            layout.append([compiled.KINDS.index(block.kind), *block.shape, span.start])
            if isinstance(block, Shrinkage):
                slabs[place], units[self.starts[index] : start] = block.prior.slab, block.units
        centre = np.append(mode.centre, mode.hyper)
        widths = np.append(np.linalg.norm(mode.root, axis=1), mode.hyper_sds)
        knots = self._knots(centre, widths)
        precisions, scores, ties = mode.conditionals()
        volume = np.linalg.slogdet(mode.root)[1] + np.log(mode.hyper_sds).sum()
        constant = volume + self.space.log_orderings - problem.effects * np.log(2 * np.pi) / 2
        self.plan = compiled.Plan(
            *_flat(np.float64, constant, centre, widths, mode.root, self.space.lower),
            *_flat(
                np.float64, self.space.upper, *knots, slabs, units, precisions, scores, ties.data
            ),
            *_flat(np.int64, [len(mode.centre), parameters.ordered.start], layout),
            *_flat(np.uint32, ties.indptr, ties.indices),
        )

    def _knots(self, centre: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, ...]:
        """Tabulate each prior's log density and slope, so that no prior needs compiling.

        Knots are a sixty-fourth of a posterior sd apart at the centre, and spread out from there
        to 80,000 sds. Between them, cubic interpolation is exact for a normal prior, and within
        about 1e-8 for other smooth ones.
        """
        middle, ordered = centre.copy(), self.space.ordered
        middle[ordered] = self.space.constrain(centre)[ordered]
        offsets = np.sinh(compiled.KNOTS)[:, None] * widths
        nudge = 2e-3 * np.cosh(compiled.KNOTS)[:, None] * widths
        at = {k: self.space.separate(middle + offsets + k * nudge) for k in range(-2, 3)}
        slopes = (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * nudge)
        # Far down a cliff a cubic would overshoot, and there the density is as good as zero.
        heights = np.where(at[0] > at[0][len(offsets) // 2] - 1e8, at[0], np.nan)
        return middle, np.stack([offsets.T, heights.T, slopes.T], axis=-1)

    def forward(self, w: np.ndarray) -> tuple[Point, np.ndarray]:
        """The parameters at these coordinates, and the log of their prior times the Jacobian."""
        top, effects, log_prior = compiled.forward_all(self.plan, np.ascontiguousarray(w))
        shaped = (
            effects[:, self.starts[index] :][:, : np.prod(block.shape)].reshape(-1, *block.shape)
            for index, (block, _, _) in enumerate(self.problem.spec.parameters.blocks)
        )
        return Point(top, tuple(shaped)), log_prior

    def log_density(self, w: np.ndarray) -> np.ndarray:
        point, log_prior = self.forward(w)
        return defined(self.problem.log_likelihood(point) + log_prior)

    def rows(self) -> compiled.Table:
        """The rows, in the form that the compiled likelihood reads."""
        problem, parameters = self.problem, self.problem.spec.parameters
        slots = {linear: slot for slot, linear in enumerate(parameters.linears)}
        count, owners = len(problem.rows), []
        Z, places = [np.zeros((0, count))], [np.zeros((0, count), int)]
        for index, own in enumerate(problem.groups):
            width = own.Z.shape[1]
            Z.append(own.Z.T)
            places.append(self.starts[index] + own.codes * width + np.arange(width)[:, None])
            owners += [slots[parameters.blocks[index].linear]] * width
        X, offsets = [own.X.T for own in problem.columns], [own.offset for own in problem.columns]
        # Rows of one group in a run would each wait for the last one's sum.
        order = np.random.default_rng(0).permutation(count)
        data = np.vstack([problem.weights, *problem.row_values.values()])[:, order]
        tiles = np.split(data, range(compiled.TILE, count, compiled.TILE), axis=1)
        return compiled.Table(
            *_flat(np.float64, *(np.vstack(lines)[:, order] for lines in (X, offsets, Z))),
            *_flat(np.float64, np.concatenate([tile.ravel() for tile in tiles])),
            *_flat(np.int64, [count, len(slots), len(data)]),
            *_flat(np.int64, [slots[own] for own in slots for _ in own.free], owners),
            *_flat(np.uint32, np.vstack(places)[:, order]),
        )


def _flat(dtype: type, *parts: ArrayLike) -> list[np.ndarray]:
    return [np.array(part, dtype).ravel() for part in parts]
