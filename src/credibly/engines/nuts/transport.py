"""Coordinates in which a model's posterior is close to standard normal.

The population parameters are whitened with the Laplace approximation. Each group effect in turn is
then measured from its conditional mean, in units of its conditional sd, given the effects before
it and the current scales. That centres an effect where its data are strong and leaves it
non-centred where they are weak, group by group, so there is no funnel at either end. The
approximation only sets the coordinates: the density in them is the model's own.
"""

import numpy as np

from credibly.engines.nuts import compiled, gradient
from credibly.engines.nuts.machine_code import typed
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem, defined
from credibly.model import Point
from credibly.terms.horseshoe import Shrinkage


class Transport:
    def __init__(self, problem: Problem, mode: Mode) -> None:
        self.problem, self.mode, parameters = problem, mode, problem.spec.parameters
        self.space = problem.top_level_space
        self.size = len(self.space) + problem.effects
        placed = [parameters.blocks[index] for index in mode.order]
        shapes = np.reshape([own.block.shape for own in placed], (-1, 2))
        firsts = np.cumsum([0, *shapes.prod(axis=1)]).astype(int).tolist()
        self.starts = dict(zip(mode.order, firsts, strict=False))  # of each block's effects
        slabs, units = np.zeros(len(placed)), np.ones(problem.effects)
        for k, (block, _, _) in enumerate(placed):
            if isinstance(block, Shrinkage):
                slabs[k], units[firsts[k] : firsts[k + 1]] = block.prior.slab, block.units
        centres = np.append(mode.centre, mode.hyper)
        sds = np.append(np.linalg.norm(mode.root, axis=1), mode.hyper_sds)
        precisions, scores, cross = mode.conditionals()
        log_jacobian = np.linalg.slogdet(mode.root)[1] + np.log(mode.hyper_sds).sum()
        normalising = self.space.log_orderings - problem.effects * np.log(2 * np.pi) / 2
        self.coordinates = typed(
            compiled.Coordinates,
            log_constant=log_jacobian + normalising,
            population=len(mode.centre),
            first_ordered=parameters.ordered.start,
            anchor=self.space.anchor,
            population_root=mode.root,
            centres=centres,
            sds=sds,
            lower=self.space.lower,
            upper=self.space.upper,
            **self._knots(centres, sds),
            kinds=[compiled.KINDS.index(own.block.covariance) for own in placed],
            levels=shapes[:, 0],
            widths=shapes[:, 1],
            first_hyper=[own.span.start for own in placed],
            slabs=slabs,
            units=units,
            precisions=precisions,
            scores=scores,
            cross_precisions=cross.data,
            cross_starts=cross.indptr,
            cross_columns=cross.indices,
        )

    def _knots(self, centres: np.ndarray, sds: np.ndarray) -> dict[str, np.ndarray]:
        """Tabulate each prior's log density and slope, so that no prior needs compiling.

        Knots are a sixty-fourth of a posterior sd apart at the centre, and spread out from there
        to 80,000 sds. Between them, cubic interpolation is exact for a normal prior, and within
        about 1e-8 for other smooth ones.
        """
        middle, ordered = centres.copy(), self.space.ordered
        middle[ordered] = self.space.constrain(centres)[ordered]
        offsets = np.sinh(compiled.KNOTS)[:, None] * sds
        nudge = 2e-3 * np.cosh(compiled.KNOTS)[:, None] * sds
        at = {k: self.space.separate(middle + offsets + k * nudge) for k in range(-2, 3)}
        slopes = (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / (12 * nudge)
        # Far down a cliff a cubic would overshoot, and there the density is as good as zero.
        heights = np.where(at[0] > at[0][len(offsets) // 2] - 1e8, at[0], np.nan)
        return {
            "knot_centres": middle,
            "knot_offsets": offsets.T,
            "log_priors": heights.T,
            "log_prior_slopes": slopes.T,
        }

    def forward(self, w: np.ndarray) -> tuple[Point, np.ndarray]:
        """The parameters at these coordinates, and the log of their prior times the Jacobian."""
        top, effects, log_prior = compiled.forward_all(self.coordinates, np.ascontiguousarray(w))
        shaped = (
            effects[:, self.starts[index] :][:, : np.prod(block.shape)].reshape(-1, *block.shape)
            for index, (block, _, _) in enumerate(self.problem.spec.parameters.blocks)
        )
        return Point(top, tuple(shaped)), log_prior

    def log_density(self, w: np.ndarray) -> np.ndarray:
        point, log_prior = self.forward(w)
        return defined(self.problem.log_likelihood(point) + log_prior)

    def table(self) -> gradient.Table:
        """The rows, in the form that the compiled likelihood reads."""
        problem, parameters = self.problem, self.problem.spec.parameters
        slots = {linear: slot for slot, linear in enumerate(parameters.linears)}
        count, z_slots = len(problem.rows), []
        Z, z_effects = [np.zeros((0, count))], [np.zeros((0, count), int)]
        for index, own in enumerate(problem.groups):
            width = own.Z.shape[1]
            Z.append(own.Z.T)
            z_effects.append(self.starts[index] + own.codes * width + np.arange(width)[:, None])
            z_slots += [slots[parameters.blocks[index].linear]] * width
        X, offsets = [own.X.T for own in problem.columns], [own.offset for own in problem.columns]
        # Rows of one group in a run would each wait for the last one's sum.
        order = np.random.default_rng(0).permutation(count)
        data = np.vstack([problem.weights, *problem.row_values.values()])[:, order]
        tiles = np.split(data, range(gradient.TILE, count, gradient.TILE), axis=1)
        return typed(
            gradient.Table,
            density=gradient.family_density(
                problem.spec.likelihood, (*problem.row_values,)
            ).address,
            rows=count,
            slots=len(slots),
            X=np.vstack(X)[:, order],
            x_slots=[slots[own] for own in slots for _ in own.free],
            offsets=np.vstack(offsets)[:, order],
            Z=np.vstack(Z)[:, order],
            z_slots=z_slots,
            z_effects=np.vstack(z_effects)[:, order],
            data=np.concatenate([tile.ravel() for tile in tiles]),
            data_per_row=len(data),
        )
