"""A normal model with its normal coefficients and group effects integrated out.

Given the scales, they are jointly normal with precision C'C / sigma² + P, where C holds every
column and P is the prior precision. The largest grouping factor's part of that matrix is block
diagonal and the coefficients' part is diagonal. Eliminating either leaves a small dense Schur
complement. See Bates and others (2015), section 3, and Lai, Domke and Sheldon (2024).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from credibly.inference.algebra import batched
from credibly.inference.latent.noise_shares import NoiseShares
from credibly.inference.latent.reduction import Frame, Largest, Order, reduce
from credibly.inference.latent.stand_ins import has_stand_in
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.model.dependence import errors_of
from credibly.priors import Prior
from credibly.resources import in_threads, slices
from credibly.terms.block import Field
from credibly.terms.term import Draws

BATCH = 2**18  # numbers in the algebra of the points that are solved together
ROUNDING = 4e-15  # of a sum of squares, in what is left of it after elimination
MOST_KEPT = 60  # parameters that cannot be integrated out
MOST_TABLE = 2**27  # numbers in the table of the largest factor's cross-products


def obstacle(problem: Problem) -> str | None:
    """Why a model cannot be collapsed, or None."""
    parameters = problem.spec.parameters
    errors = errors_of(problem.spec)
    if not (problem.spec.likelihood.normal_scale or errors):
        return "the outcome is not plainly normal or log-normal"
    if field := next((b for b, _, _ in parameters.blocks if isinstance(b, Field)), None):
        return f"the effects of {field.source} are not independent normals"
    if parameters.linears[0].shrinkage:
        return "the horseshoe has too many scales"
    coefficients = parameters.top_level[parameters.spans[0]]
    normal = sum(prior.normal is not None or has_stand_in(prior) for prior in coefficients)
    if len(parameters.top_level) + len(errors.hyperpriors if errors else ()) - normal > MOST_KEPT:
        return f"more than {MOST_KEPT} parameters are scales, or have priors that are not normal"
    order = Order.of(problem)
    if order.numbers > MOST_TABLE:
        return "the crossed factors have too many levels"
    return None


class Remainder(NamedTuple):
    """What the first elimination leaves."""

    bordered: np.ndarray  # [[precision, score], [score', squared residual]]
    log_normaliser: np.ndarray
    first: np.ndarray  # what drawing the eliminated part needs


class Solved(NamedTuple):
    log_density: np.ndarray
    top_level: np.ndarray
    sigma: np.ndarray
    tail: np.ndarray  # multiplies the last columns of C, to give the residual
    root: np.ndarray  # of the dense precision
    half: np.ndarray  # root^-1 @ (precision @ mean)
    first: np.ndarray


class Marginal:
    """The posterior of what is `kept`: scales, correlations and odd coefficients."""

    def __init__(self, problem: Problem, fit: LeastSquares, priors: Sequence[Prior] = ()) -> None:
        """`priors` take the place of the model's top-level ones."""
        self.problem, self.parameters = problem, problem.spec.parameters
        self.top_level = top_level = priors or self.parameters.top_level
        self.frame = frame = Frame.of(problem, fit, top_level[: len(fit.coefficients)])
        self.normal, self.odd = frame.normal, frame.odd
        self.kept = [*self.odd, *range(len(frame.origin), len(top_level))]
        self.order, self.gram, self.factor = self._reduced(fit)
        self.space = self._space()
        self.constant, self.count = fit.rows.constant + frame.constant, problem.weights.sum()
        self.odd_root = frame.basis[self.odd, len(self.normal) :]
        self._to_tail = -np.linalg.inv(self.odd_root).T
        self._packed = self.gram[np.tril_indices(len(self.gram))]
        end = len(self.gram) - len(self.odd) - 1
        self._normal, self._tail = slice(end - len(self.normal), end), slice(end, None)
        self._prior = np.pad(frame.prior.T @ frame.prior, (self._normal.start, 0))
        if self.factor:
            self._numbers = self.gram.size // 2 + 3 * self.factor.patterns.size
            self._numbers += self.factor.cross.size * (self.factor.table is None)
            # Each batch reads the whole table once.
            table = 0 if self.factor.table is None else self.factor.table.size
            self._batch = int(np.clip(table, BATCH, 16 * BATCH))
        else:
            self._numbers, self._batch = len(self.gram) * (1 + self._normal.start), BATCH

    @property
    def cost(self) -> float:
        """Of one point, roughly, in nanoseconds."""
        smaller = (self.parameters.blocks[index].block for index in self.order.smaller)
        dense = (block for block in smaller if block.covariance == "dense")
        return self.order.cost + sum(own.shape[1] ** 2 * (15 + own.shape[1] / 8) for own in dense)

    def report(self, point: Point) -> Draws:
        """The draws that `Parameters.report` does not know."""
        return {}

    def _reduced(self, fit: LeastSquares) -> tuple[Order, np.ndarray, Largest | None]:
        order = Order.of(self.problem)
        return order, *reduce(self.problem, fit, self.frame, order)

    def _space(self) -> Transform:
        priors, sigma = [self.top_level[index] for index in self.kept], self.parameters.scalar_span
        for block, _, span in (self.parameters.blocks[index] for index in self.order.largest):
            if block.covariance == "split" and sigma.stop > sigma.start:
                places = sigma.start, *range(span.start, span.stop)
                return NoiseShares(priors, [self.kept.index(place) for place in places])
        return Transform(priors)

    def _precision(
        self, index: int, top_level: np.ndarray, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The prior precision of up to `width` of a level's effects, and the block's normaliser."""
        block, _, span = self.parameters.blocks[index]
        scales = block.scales(top_level[:, span])
        if block.covariance != "correlated":
            normaliser = -block.shape[0] * np.log(scales).sum(axis=1)
            if block.covariance == "split":  # each level has an effect of either part
                scales = scales[:, [0, -1]]
                normaliser = -len(cast(Largest, self.factor).cross) * np.log(scales).sum(axis=1)
            scales = scales[:, :width]
            return np.eye(scales.shape[1]) / scales[..., None] ** 2, normaliser
        inverse = batched.inverse(block.root(top_level[:, span]))
        return inverse.mT @ inverse, block.shape[0] * batched.log_determinant(inverse)

    def _level_roots(
        self, patterns: np.ndarray, counts: np.ndarray, top_level: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inverse root of sigma² times each pattern's precision, and their log normaliser."""
        width, start = patterns.shape[-1], 0
        log_normaliser = counts.sum() * width * np.log(sigma)
        # The matrix axes vary slowest in memory, so each step of the small algebra is contiguous.
        joint = np.empty((width, width, len(top_level), len(counts))).transpose(2, 3, 0, 1)
        joint[:] = patterns
        for index in self.order.largest:
            precision, normaliser = self._precision(index, top_level, width)
            own = slice(start, start := start + precision.shape[1])
            joint[..., own, own] += (precision * sigma[:, None, None] ** 2)[:, None]
            log_normaliser += normaliser
        roots = batched.inverse(batched.cholesky(joint))
        return roots, log_normaliser + batched.log_determinant(roots) @ counts

    def _remainder(self, top_level: np.ndarray, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        if not (factor := self.factor):
            return self._without_coefficients(sigma, tail)
        roots, log_normaliser = self._level_roots(factor.patterns, factor.counts, top_level, sigma)
        packed = self._packed - factor.explained(roots)
        packed /= sigma[:, None] ** 2
        return Remainder(self._bordered(packed.take(factor.unpack, 1), tail), log_normaliser, roots)

    def _bordered(self, whole: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """From the data's precision among C's columns, which it overwrites."""
        whole += self._prior
        m = self._tail.start
        score = np.einsum("nij,nj->ni", whole[..., m:], tail)
        whole[:, m, :m], whole[:, m, m] = score[:, :m], np.vecdot(score[:, m:], tail)
        return whole[:, : m + 1, : m + 1]

    def _without_coefficients(self, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        own, m, variance = self._normal, self._normal.start, sigma[:, None] ** 2
        score = tail @ self.gram[self._tail] / variance + tail @ self._prior[self._tail]
        root = np.sqrt(np.diag(self.gram)[own] / variance + np.diag(self._prior)[own])
        couplings = np.empty((len(sigma), m + 1, len(self.normal)))
        np.multiply(self.gram[:m, own], 1 / (root * variance)[:, None], out=couplings[:, :m])
        couplings[:, m] = score[:, own] / root
        bordered = -(couplings @ couplings.mT)
        bordered[:, :m, :m] += self.gram[:m, :m] / variance[..., None]
        bordered[:, m, :m] += score[:, :m]
        bordered[:, m, m] += np.vecdot(score[:, self._tail], tail)
        return Remainder(bordered, -np.log(root).sum(axis=1), np.stack([root, couplings[:, m]], 1))

    def _solve(self, x: np.ndarray) -> Solved:
        top_level = np.zeros((len(x), len(self.top_level)))
        top_level[:, self.kept] = self.space.constrain(x)
        scalars = top_level[:, self.parameters.scalar_span]
        sigma = scalars[:, 0] if scalars.size else np.ones(len(x))
        tail = np.ones((len(x), len(self.odd) + 1))
        tail[:, :-1] = (top_level[:, self.odd] - self.frame.origin[self.odd]) @ self._to_tail
        bordered, log_density, first = self._remainder(top_level, sigma, tail)
        log_density += (
            self._add_priors(bordered, top_level) + self.constant - self.count * np.log(sigma)
        )
        # The factor's last row is the forward solve. A huge corner keeps rounding from failing it.
        squares, bordered[:, -1, -1] = bordered[:, -1, -1].copy(), 1e300
        lower = batched.cholesky(bordered)
        root, half = lower[:, :-1, :-1], lower[:, -1, :-1]
        # The residual is noise where sigma is absurdly small. Its bound keeps such points low.
        rounding = ROUNDING * np.square(tail) @ np.diag(self.gram)[self._tail] / sigma**2
        residual = np.maximum(squares - np.vecdot(half, half), 0) + rounding
        log_density -= batched.log_determinant(root) + residual / 2
        return Solved(log_density, top_level, sigma, tail, root, half, first)

    def _add_priors(self, precision: np.ndarray, top_level: np.ndarray) -> np.ndarray:
        """Add the smaller blocks' prior precision, and return their log normaliser.

        A dense covariance may be all but singular, so its effects give way to standard normals.
        """
        log_density = np.zeros(len(top_level))
        for index, part in self._smaller_parts():
            block, _, span = self.parameters.blocks[index]
            places = np.arange(part.start, part.stop)
            if block.covariance == "correlated":
                own, normaliser = self._precision(index, top_level, block.shape[1])
                places = places.reshape(block.shape)
                precision[:, places[:, :, None], places[:, None]] += own[:, None]
                log_density += normaliser
            elif block.covariance == "dense":
                root = block.root(top_level[:, span])
                precision[:, part] = root.mT @ precision[:, part]
                precision[:, :, part] = precision[:, :, part] @ root
                precision[:, places, places] += 1
            else:
                scales = np.tile(block.scales(top_level[:, span]), block.shape[0])
                precision[:, places, places] += scales**-2.0
                log_density -= np.log(scales).sum(axis=1)
        return log_density

    def _smaller_parts(self) -> Iterator[tuple[int, slice]]:
        """Each of the smaller blocks, and where it lies among C's columns."""
        start = 0
        for index in self.order.smaller:
            levels, width = self.parameters.blocks[index].block.shape
            yield index, slice(start, start := start + levels * width)

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        """At coordinates of `space`."""

        def some(part: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self._solve(x[part]).log_density

        parts = in_threads(some, slices(len(x), self._numbers, self._batch), "Weighing draws")
        return defined(np.concatenate(parts))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log of prior times likelihood."""
        return defined(self.log_likelihood(x) + (self.space.log_prior(x) if len(self.space) else 0))

    def rounding(self, x: np.ndarray) -> float:
        """A bound on the log density's error at a point. It grows with (group sd / sigma)²."""
        return float(ROUNDING * self.gram[-1, -1] / self._solve(x[None]).sigma[0] ** 2)

    def complete(
        self,
        x: np.ndarray,
        index: np.ndarray,
        rng: np.random.Generator,
        largest: bool = True,
        together: int = 1,
        heights: np.ndarray | None = None,
    ) -> Point:
        """For each of `x[index]`, the integrated parameters from their conditional normal.

        Without `largest`, that factor's effects have no levels. Runs of `together` are alike.
        Any `heights` are filled with the log likelihood.
        """
        shapes = [block.shape for block, _, _ in self.parameters.blocks]
        for skipped in () if largest else self.order.largest:
            shapes[skipped] = (0, shapes[skipped][1])
        # Each effect's draws are contiguous, so the posterior can hold them without a copy.
        effects = [np.empty((w, len(index), n)).transpose(1, 2, 0) for n, w in shapes]
        top_level = np.empty((len(index), len(self.top_level)))
        each = max(1, self._batch // (self._numbers + sum(n * w for n, w in shapes)) // together)
        parts = slices(len(index), 1, each * together)

        def some(job: tuple[slice, np.random.Generator]) -> None:
            part, own = job
            distinct, copies = np.unique(index[part], return_inverse=True)
            solved = Solved(*(_repeated(v, copies) for v in self._solve(x[distinct])))
            if heights is not None:
                heights[part] = solved.log_density
            self._fill(solved, top_level[part], [e[part] for e in effects], own)

        in_threads(some, list(zip(parts, rng.spawn(len(parts)), strict=True)), "Drawing effects")
        return Point(top_level, tuple(effects))

    def _fill(
        self,
        solved: Solved,
        top_level: np.ndarray,
        effects: list[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        noisy = solved.half + rng.standard_normal(solved.half.shape)
        dense = batched.solve_transposed(solved.root, noisy)
        for index, part in self._smaller_parts():
            block, _, span = self.parameters.blocks[index]
            if block.covariance == "dense":
                dense[:, part] = np.matvec(block.root(solved.top_level[:, span]), dense[:, part])
            effects[index][:] = dense[:, part].reshape(effects[index].shape)
        if self.order.largest and effects[self.order.largest[0]].size:
            self._fill_levels(solved, dense, effects, rng)
        coefficients = dense[:, self._normal]
        if coefficients.shape[1] < len(self.normal):  # they were eliminated first
            root, half = solved.first.swapaxes(0, 1)
            taken = dense @ self.gram[: dense.shape[1], self._normal] / solved.sigma[:, None] ** 2
            coefficients = (half - taken / root + rng.standard_normal(root.shape)) / root
        moved = np.hstack([coefficients, -solved.tail[:, :-1]]) @ self.frame.basis[self.normal].T
        top_level[:] = solved.top_level
        top_level[:, self.normal] = self.frame.origin[self.normal] + moved

    def _fill_levels(
        self, solved: Solved, dense: np.ndarray, effects: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        """With R the inverse root, a level's effects are R'(R @ Z'residual + sigma * noise)."""
        factor = self.factor
        assert factor is not None
        columns = [column for k in self.order.largest for column in np.moveaxis(effects[k], 2, 0)]
        if factor.rotations:
            columns = [np.empty((len(dense), len(factor.cross))) for _ in factor.rotations]
        roots = {(b, a): solved.first[..., b, a].take(factor.pattern, 1) for a, b in factor.pairs}
        scores = np.hstack([-dense, solved.tail]) @ factor.cross.transpose(1, 2, 0)
        for column in columns:
            rng.standard_normal(out=column)
            column *= solved.sigma[:, None]
        for (b, a), root in roots.items():
            columns[b] += root * scores[a]
        for a, column in enumerate(columns):
            column *= roots[a, a]
            for b in range(a + 1, len(columns)):
                column += roots[b, a] * columns[b]
        if factor.rotations:
            parts = zip(columns, factor.rotations, strict=True)
            effects[self.order.largest[0]][:, 0] = np.hstack([own @ turn.T for own, turn in parts])


def _repeated(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`values[index]`, without copying a single large factor."""
    if len(values) > 1:
        return values[index]
    return np.broadcast_to(values, (len(index), *values.shape[1:]))
