"""Coordinates in which a model's posterior is close to standard normal.

The population parameters are whitened with the Laplace approximation, and follow the scales as
`stretch.py` says. Each group effect in turn is then measured from its conditional mean, in units of
its conditional sd, given the effects before it and the current scales. That centres an effect where
its data are strong and leaves it non-centred where they are weak, group by group, so there is no
funnel at either end. The approximation only sets the coordinates: the density in them is the
model's own.
"""

from typing import Any

import numpy as np
from scipy import sparse

from credibly.engines.nuts import compiled, densities, gradient, roots, stretch
from credibly.engines.nuts.machine_code import typed
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem, defined
from credibly.model import Point
from credibly.model.parameters import Placed
from credibly.terms import Field, Operator
from credibly.terms.car import Bym2
from credibly.terms.gp import SpectralProcess
from credibly.terms.horseshoe import Shrinkage
from credibly.terms.latents import Latent


class Transport:
    def __init__(self, problem: Problem, mode: Mode) -> None:
        self.problem, self.mode, parameters = problem, mode, problem.spec.parameters
        self.space = problem.top_level_space
        self.size = len(self.space) + problem.effects
        placed = [parameters.blocks[index] for index in mode.order]
        shapes = np.reshape([own.block.shape for own in placed], (-1, 2))
        firsts = np.cumsum([0, *shapes.prod(axis=1)]).astype(int).tolist()
        self.starts = dict(zip(mode.order, firsts, strict=False))  # of each block's effects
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
            **stretch.fields(problem, mode),
            centres=centres,
            sds=sds,
            lower=self.space.lower,
            upper=self.space.upper,
            **self._knots(centres, sds),
            **_blocks(placed, len(mode.centre)),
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
        top, state, log_prior = compiled.forward_all(self.coordinates, np.ascontiguousarray(w))
        effects = state[:, len(self.mode.centre) :]
        shaped = (
            effects[:, self.starts[index] :][:, : np.prod(block.shape)].reshape(-1, *block.shape)
            for index, (block, _, _) in enumerate(self.problem.spec.parameters.blocks)
        )
        return Point(top, tuple(shaped)), log_prior

    def position(self, w: np.ndarray) -> np.ndarray:
        """The top-level parameters, in the coordinates of `space`."""
        (centre, root, _), first = self.mode.top_level, len(self.mode.centre)
        state = compiled.forward_all(self.coordinates, np.ascontiguousarray(w))[1]
        return centre + np.hstack([state[:, :first], w[:, first : len(centre)]]) @ root.T

    def log_density(self, w: np.ndarray) -> np.ndarray:
        point, log_prior = self.forward(w)
        return defined(self.problem.log_likelihood(point) + log_prior)

    def table(self) -> gradient.Table:
        """The rows, in the form that the compiled likelihood reads."""
        problem, parameters = self.problem, self.problem.spec.parameters
        slots = {linear.slot: slot for slot, linear in enumerate(parameters.linears)}
        count, z_slots, basis_slots, basis_effects = len(problem.rows), [], [], list[int]()
        Z, z_effects = [np.zeros((0, count))], [np.zeros((0, count), int)]
        bases, mixed = (
            [np.zeros((0, count))],
            [sparse.csr_array((count, problem.effects))] * len(slots),
        )
        for index, own in enumerate(problem.groups):
            (block, linear, _), start = parameters.blocks[index], self.starts[index]
            if isinstance(own, Operator):
                for slot, matrix in own.matrices.items():
                    placing = sparse.eye_array(matrix.shape[1], problem.effects, k=start)
                    mixed[slots[slot]] = mixed[slots[slot]] + matrix @ placing
            elif block.shape[0] == 1:
                bases.append(own.Z.T)
                basis_effects += range(start, start + block.shape[1])
                basis_slots += [slots[linear.slot]] * block.shape[1]
            else:
                width = block.shape[1]
                Z.append(own.Z.T)
                z_effects.append(start + own.codes * width + np.arange(width)[:, None])
                z_slots += [slots[linear.slot]] * width
        X, offsets = [own.X.T for own in problem.columns], [own.offset for own in problem.columns]
        # Rows of one group in a run would each wait for the last one's sum.
        order = np.random.default_rng(0).permutation(count)
        data = np.vstack([problem.weights, *problem.row_values.values()])[:, order]
        tiles = np.split(data, range(gradient.TILE, count, gradient.TILE), axis=1)
        mixed_slots = [slot for slot, own in enumerate(mixed) if own.nnz]
        stacked = sparse.vstack([mixed[0][:0], *(mixed[k][order] for k in mixed_slots)], "csr")
        return typed(
            gradient.Table,
            density=densities.family_density(
                problem.spec.likelihood, (*problem.row_values,)
            ).address,
            rows=count,
            slots=len(slots),
            X=np.vstack(X)[:, order],
            x_slots=[slots[own.slot] for own in parameters.linears for _ in own.free],
            offsets=np.vstack(offsets)[:, order],
            Z=np.vstack(Z)[:, order],
            z_slots=z_slots,
            z_effects=np.vstack(z_effects)[:, order],
            bases=np.vstack(bases)[:, order],
            basis_slots=basis_slots,
            basis_effects=basis_effects,
            mixed_slots=mixed_slots,
            mixed_weights=stacked.data,
            mixed_starts=stacked.indptr,
            mixed_effects=stacked.indices,
            data=np.concatenate([tile.ravel() for tile in tiles]),
            data_per_row=len(data),
        )


def _blocks(placed: list[Placed], population: int) -> dict[str, Any]:
    """The blocks' priors, as `Coordinates` holds them."""
    blocks = [own.block for own in placed]
    constants, powers, related = np.zeros((3, len(blocks)))
    units = [np.ones(np.prod(block.shape)) for block in blocks]
    squares = [np.zeros(0)] * len(blocks)
    means = [sparse.csr_array((len(own), len(own))) for own in units]
    for k, block in enumerate(blocks):
        if isinstance(block, Shrinkage):
            constants[k], units[k] = block.prior.slab, block.units
        if isinstance(block, SpectralProcess):
            constants[k], powers[k] = block.decay, block.power
            units[k], squares[k] = block.units, block.squares.ravel()
        if isinstance(block, Latent) and isinstance(block.term, Bym2):
            constants[k] = block.term.split
        if isinstance(block, Field) and block.whitening is not None:
            related[k], units[k] = True, 1 / block.whitening.diagonal()
            means[k] = sparse.diags_array(-units[k]) @ sparse.tril(block.whitening, -1)
    mean = sparse.block_diag([sparse.csr_array((0, population)), *means], "csr")
    return {
        "kinds": [roots.KINDS.index(block.covariance) for block in blocks],
        "levels": [block.shape[0] for block in blocks],
        "widths": [block.shape[1] for block in blocks],
        "first_hyper": [own.span.start for own in placed],
        "hyper_counts": [len(block.hyperpriors) for block in blocks],
        "related": related,
        "heavy_tailed": [isinstance(block, Field) and block.heavy_tailed for block in blocks],
        "constants": constants,
        "powers": powers,
        "first_square": np.cumsum([0, *map(len, squares)]),
        "squares": np.concatenate([[], *squares]),
        "units": np.concatenate([[], *units]),
        "mean_weights": mean.data,
        "mean_starts": mean.indptr,
        "mean_columns": mean.indices,
    }
