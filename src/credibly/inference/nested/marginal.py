"""The likelihood of the top-level parameters, with group effects integrated out by quadrature.

The nodes are adaptive (Liu and Pierce 1994), but no mode is sought at each point: a quadratic in
the population parameters and the effects, fitted once, says where each group's mass has moved.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credibly.draws.quadrature import Rule
from credibly.inference.algebra import batched
from credibly.inference.latent.curvature import Curvature
from credibly.inference.latent.effect_modes import difference_units
from credibly.inference.latent.laplace import PROBES, Mode
from credibly.inference.nested.integrand import Integrand, Tier, product, times
from credibly.inference.nested.nesting import Nesting
from credibly.inference.problem import defined
from credibly.resources import in_threads, slices

BLOCK = 2**17  # draws times rows in one evaluation
DAMPING = 0.7  # of Newton's steps in the effects, which overshoot where a group's rows are few


class Quadratic(NamedTuple):
    """Each innermost group's log likelihood, in its own effects and its outer groups'."""

    scores: np.ndarray  # (groups, width): at zero effects, with the population at `centre`
    information: np.ndarray  # (groups, width, width)
    couplings: np.ndarray  # (population, groups, width)
    centre: np.ndarray


class Tile:
    """Whole groups' rows, laid out for evaluation."""

    def __init__(self, nesting: Nesting, part: slice) -> None:
        problem, rows = nesting.problem, nesting.order[part]
        self.problem, self.size = problem, len(rows)
        self.X = [own.X[rows].T.copy() for own in problem.columns]
        self.offsets = [own.offset[rows] for own in problem.columns]
        self.data = {name: own[:, rows] for name, own in problem.row_values.items()}
        self.weights = None if (problem.weights[rows] == 1).all() else problem.weights[rows]
        self.groups = [
            slice(*f.edges.searchsorted([part.start, part.stop])) for f in nesting.factors
        ]
        pairs = zip(nesting.factors, self.groups, strict=True)
        edges = [factor.edges[own.start : own.stop + 1] for factor, own in pairs]
        inner = [*edges[1:], np.arange(part.start, part.stop + 1)]
        self.members = [np.diff(b.searchsorted(a)) for a, b in zip(edges, inner, strict=True)]
        self.sizes = [np.diff(own) for own in edges]
        self.columns = [
            [(slot, None if (z[rows] == 1).all() else z[rows]) for slot, z in nesting.columns(f)]
            for f in nesting.factors
        ]

    def integrand(self, quadratic: Quadratic, top_level: np.ndarray, root: np.ndarray) -> Integrand:
        """At (draws, parameters) values, with a root of the covariance of a row's effects."""
        parameters, likelihood = self.problem.spec.parameters, self.problem.spec.likelihood
        scalars = top_level[:, parameters.scalar_span].T[..., None]
        values = self.data | dict(zip(likelihood.scalars, scalars, strict=True))
        parts = zip(parameters.linears, parameters.spans, self.X, self.offsets, strict=True)
        for linear, span, X, offset in parts:
            values[linear.slot] = top_level[:, span] @ X
            if offset.any():
                values[linear.slot] += offset
        tiers = self._tiers(quadratic, top_level[:, : len(quadratic.centre)], root[:, None])
        return Integrand(likelihood, values, self.weights, tiers)

    def _tiers(
        self, quadratic: Quadratic, population: np.ndarray, root: np.ndarray
    ) -> tuple[Tier, ...]:
        """Eliminate each factor's effects from the quadratic in turn, innermost first."""
        innermost, tiers = self.groups[-1], list[Tier]()
        moved = np.tensordot(population - quadratic.centre, quadratic.couplings[:, innermost], 1)
        scores = times(root.mT, quadratic.scores[innermost] - moved)
        information = product(product(root.mT, quadratic.information[innermost]), root)
        for depth in reversed(range(len(self.groups))):
            width = len(self.columns[depth])
            own = slice(scores.shape[-1] - width, scores.shape[-1])
            outer = slice(own.start)
            half = batched.inverse(batched.cholesky(information[..., own, own] + np.eye(width)))
            score, tie = times(half, scores[..., own]), product(half, information[..., own, outer])
            normal = times(half.mT, score), -product(half.mT, tie), half.mT
            layout = self.members[depth], self.sizes[depth], self.columns[depth]
            tiers.insert(0, Tier(root[..., own, own], *normal, *layout))
            if depth:
                firsts = self.members[depth - 1].cumsum() - self.members[depth - 1]
                scores = np.add.reduceat(scores[..., outer] - times(tie.mT, score), firsts, 1)
                left = information[..., outer, outer] - product(tie.mT, tie)
                information = np.add.reduceat(left, firsts, 1)
        return tuple(tiers)


class NestedMarginal:
    def __init__(self, nesting: Nesting, mode: Mode) -> None:
        self.nesting, self.problem = nesting, nesting.problem
        self.tiles = [Tile(nesting, part) for part in nesting.tiles]
        self._curvature, self._effects = Curvature(self.problem, with_blocks=True), mode.effects
        self._expand(self.problem.space.constrain(mode.centre))

    def root(self, top_level: np.ndarray) -> np.ndarray:
        """Of the covariance of all the effects on a row, outermost first."""
        width, placed = self.quadratic.scores.shape[1], self.problem.spec.parameters.blocks
        root, start = np.zeros((len(top_level), width, width)), 0
        for block, _, span in (placed[k] for own in self.nesting.factors for k in own.blocks):
            own = slice(start, start := start + block.shape[1])
            root[:, own, own] = block.root(top_level[:, span])
        return root

    def log_likelihood(self, top_level: np.ndarray, rules: Sequence[Rule]) -> np.ndarray:
        root = self.root(top_level)

        def total(job: tuple[Tile, slice]) -> np.ndarray:
            tile, part = job
            with np.errstate(all="ignore"):
                integrand = tile.integrand(self.quadratic, top_level[part], root[part])
                return integrand.log_integral(rules).sum(axis=1)

        jobs = [(t, part) for t in self.tiles for part in slices(len(top_level), t.size, BLOCK)]
        totals = np.concatenate(in_threads(total, jobs, "Integrating", long=True))
        return defined(totals.reshape(len(self.tiles), -1).sum(axis=0) + self.problem.constant)

    def adapt(self, top_level: np.ndarray, steps: int = 3) -> None:
        """Refit the quadratic at one point, averaged over each group's uncertainty there."""
        population = top_level[: len(self.problem.space)]
        for _ in range(steps):
            mean, *probes = self._probes(top_level)
            moves = np.transpose(probes - mean)
            self._curvature.set_blur(np.pad(moves, [(len(population), 0), (0, 0)]))
            self._effects = self._effects + DAMPING * (mean - self._effects)
            self._expand(population)

    def _probes(self, top_level: np.ndarray) -> np.ndarray:
        """The flat effects at their approximate mean, and then an sd away in random directions."""
        points, rng = np.tile(top_level, (1 + PROBES, 1)), np.random.default_rng(0)
        blocks, root = self.problem.spec.parameters.blocks, self.root(points)
        effects = [np.zeros((len(points), *placed.block.shape)) for placed in blocks]
        for tile in self.tiles:
            integrand = tile.integrand(self.quadratic, points, root)
            for factor, groups in zip(self.nesting.factors, tile.groups, strict=True):
                tier = integrand.tiers[0]
                z = rng.choice([-1.0, 1.0], tier.mean.shape)
                z[0] = 0
                self.nesting.scatter(factor, groups, times(tier.root, v := tier.placed(z)), effects)
                integrand = integrand.given(v)
        return np.hstack([effects[k].reshape(len(points), -1) for k in self._curvature.order])

    def _expand(self, population: np.ndarray) -> None:
        """To second order, about these values and the current effects, and made concave."""
        problem, nesting, curvature = self.problem, self.nesting, self._curvature
        units = difference_units(problem, population)
        scores, hessians = curvature.by_row(population, self._effects, units)
        columns = [own for factor in nesting.factors for own in nesting.columns(factor)]
        slots, Z = [curvature.names.index(s) for s, _ in columns], np.array([z for _, z in columns])
        firsts = nesting.factors[-1].edges[:-1]

        def totals(by_row: np.ndarray) -> np.ndarray:
            """Over each innermost group, from (width, rows) to (groups, width)."""
            return np.add.reduceat((by_row * Z * problem.weights)[:, nesting.order], firsts, 1).T

        designs = [own.X.T for own in problem.columns]
        designs += [np.ones((1, 1))] * (len(hessians) - len(designs))
        couplings = [totals(hessians[slots, k] * x) for k, X in enumerate(designs) for x in X]
        pairs = zip(slots, Z, strict=True)
        sizes, axes = np.linalg.eigh(
            np.stack([totals(hessians[slots, k] * z) for k, z in pairs], 2)
        )
        information = axes * sizes.clip(0)[:, None] @ axes.mT
        at_zero = totals(scores[slots]) + times(information, self._on_rows(nesting.order[firsts]))
        shaped = np.reshape(couplings, (len(population), *at_zero.shape))
        self.quadratic = Quadratic(at_zero, information, shaped, population)

    def _on_rows(self, rows: np.ndarray) -> np.ndarray:
        """The current effects of these rows' groups: (rows, width)."""
        ends = np.cumsum([levels * width for levels, width in self._curvature.shapes])
        parts = zip(np.split(self._effects, ends[:-1]), self._curvature.shapes, strict=True)
        each = dict(zip(self._curvature.order, (a.reshape(b) for a, b in parts), strict=True))
        blocks = (index for factor in self.nesting.factors for index in factor.blocks)
        return np.hstack([each[k][self.problem.groups[k].codes[rows]] for k in blocks])
