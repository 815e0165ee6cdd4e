"""Linked normal outcomes, with their coefficients, effects and unknown values all integrated out.

A row's residuals e = y - C u, one for each part, have a precision that depends only on the scales,
the correlations and the slopes of uncertain predictors. Rows for which it is the same share their
cross-products. So u has the precision Σ Ω[k, l] C[k]'C[l] + P, over patterns of rows and pairs of
parts, and the rest is as in `latent.marginal`: the largest grouping factor is eliminated level by
level, and leaves a small dense matrix.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.inference.algebra import batched
from credibly.inference.joint.patterns import Patterns
from credibly.inference.joint.top_level import Placed, TopLevel
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.model.joint.spec import Joint, JointRows
from credibly.priors import Prior
from credibly.resources import in_threads, slices
from credibly.terms import Groups, GroupTerm
from credibly.terms.block import Field

BATCH = 2**18  # numbers in the algebra of the points that are solved together
MOST_DENSE = 2**22  # numbers in a table of cross-products that is held with its zeros


def obstacle(joint: Joint) -> str | None:
    """Why some parts whose rows are jointly normal cannot be collapsed, or None."""
    for name, part in joint.parts.items():
        parameters = part.spec.parameters
        if part.noise != "normal" or part.spec.family.link != "identity" or part.spec.curve:
            return f"{name} is not plainly normal"
        for block, linear, _ in parameters.blocks:
            plain = block.covariance not in ("local", "dense") and not isinstance(block, Field)
            if linear is not parameters.linears[0] or not plain:
                return f"it does not integrate over {block.source} in linked outcomes"
    if related := [
        own.block for own in joint.shared if own.block.relation or own.block.bar.multiple
    ]:
        return f"it does not integrate over {related[0].source} in linked outcomes"
    return None


class Layout(NamedTuple):
    """The order of u: the largest factor level by level, the other blocks, and the coefficients."""

    largest: list[int]
    levels: int
    width: int  # of a level of the largest factor, over all its blocks
    starts: list[int]  # of each block: within a level, or else among the dense columns
    smaller: int  # effects in the other blocks

    @classmethod
    def of(cls, blocks: list[Placed]) -> "Layout":
        shapes, factors = [own.block.shape for own in blocks], defaultdict(list)
        for at, (block, _, _) in enumerate(blocks):
            if isinstance(block, GroupTerm):
                factors[block.group, block.levels].append(at)
        largest = max(factors.values(), key=lambda own: np.prod(shapes, 1)[own].sum(), default=[])
        width, smaller, starts = 0, 0, []
        for at, (levels, own) in enumerate(shapes):
            starts.append(width if at in largest else smaller)
            width, smaller = (
                (width + own, smaller) if at in largest else (width, smaller + levels * own)
            )
        return cls(largest, shapes[largest[0]][0] if largest else 0, width, starts, smaller)

    def cost(self, coefficients: int) -> float:
        """Roughly, in nanoseconds for one point."""
        dense, lines = self.smaller + coefficients, self.levels * self.width
        return lines * (100 + 5 * dense + dense**2 / 30) + 10 * dense**2 + dense**3 / 40


class Solved(NamedTuple):
    log_density: np.ndarray
    top_level: np.ndarray  # with the integrated coefficients at their origin
    tail: np.ndarray  # multiplies the last columns, to give the residual
    lower: np.ndarray  # the factor of the dense precision, above the forward solve
    roots: np.ndarray  # the inverse factor of each level's precision
    crosses: np.ndarray  # those times the levels' cross-products with the dense columns


class Collapsed:
    """The posterior of what is `kept`: all but the effects, and coefficients with normal priors."""

    def __init__(self, top: TopLevel, rows: JointRows, priors: Mapping[int, Prior]) -> None:
        """`priors` take the place of those at some places."""
        self.top, self.layout, self.patterns = top, Layout.of(top.blocks), Patterns(top, rows)
        every = [priors.get(at, own) for at, own in enumerate(top.priors)]
        coefficients = [at for own in self.patterns.coefficients.values() for at in own]
        self.normal = [k for k in coefficients if every[k].normal and k not in self.patterns.slopes]
        self.odd = [at for at in coefficients if at not in self.normal]
        self.kept = [at for at in range(len(every)) if at not in self.normal]
        self.space = Transform([every[at] for at in self.kept])
        self.origin = np.zeros(len(every))
        for name, at in top.population.items():
            alone = top.alone[name]
            self.origin[at] = alone.problem.space.constrain(alone.modes[0].centre)
        self.size = self.layout.smaller + len(self.normal)  # of the dense part of u
        self.columns = self.size + len(self.odd) + 1
        self._table = self._cross_products(rows)
        means, tightness = np.reshape([every[at].normal for at in self.normal], (-1, 2)).T
        prior = np.zeros((len(means), self.columns))
        prior[:, self.layout.smaller : self.size] = np.diag(tightness)
        prior[:, -1] = tightness * (means - self.origin[self.normal])
        self._prior = prior.T @ prior
        self._constant = np.log(np.where(tightness > 0, tightness, np.sqrt(2 * np.pi))).sum()
        self._numbers = sum(self._table.shape) + 4 * self._table.shape[0]
        self.cost = (
            self.layout.cost(len(coefficients)) + self._table.size + 40 * self._table.shape[0]
        )

    def _columns_of(self, name: str, rows: JointRows) -> sparse.csr_array:
        """A part's C: the columns of u, those of the odd coefficients, and the residual."""
        part, own, layout = self.top.joint.parts[name], rows[name].rows, self.layout
        problem, main = Problem(part.spec, own, own.weights), part.linears[0]
        lines, raw = layout.levels * layout.width, problem.columns[0].raw
        if term := part.uncertain.get(main):  # simulated values are not the matrix's own
            true = {read: rows[read].y for read in part.reads}
            raw = term.matrix(main.predictor, raw, rows[name].cells[main.key], true)
        X, at = raw @ problem.columns[0].turn, self.patterns.coefficients[name]
        residual = rows[name].y - problem.columns[0].offset - X @ self.origin[at]
        order = [*self.normal, *self.odd]
        dense = lines + layout.smaller + np.array([*map(order.index, at), len(order)])
        entries, places = [X, residual[:, None]], [np.broadcast_to(dense, (len(X), len(dense)))]
        for index, (block, _, members) in enumerate(self.top.blocks):
            first, step = layout.starts[index], layout.width
            if index not in layout.largest:
                first, step = first + lines, block.shape[1]
            for owner, place in members:
                width = self.top.joint.parts[owner].spec.parameters.blocks[place].block.shape[1]
                if owner == name:
                    groups: Groups = problem.groups[place]
                    entries.append(groups.Z)
                    places.append(first + groups.codes[:, None] * step + np.arange(width))
                first += width
        values, indices = np.hstack(entries), np.hstack(places)
        pointers = np.arange(len(X) + 1) * values.shape[1]
        shape = len(X), lines + self.columns
        return sparse.csr_array((values.ravel(), indices.ravel(), pointers), shape=shape)

    def _cross_products(self, rows: JointRows) -> np.ndarray | sparse.csr_array:
        """A line for each pair of parts and each pattern: the levels' rows, then the dense ones."""
        layout, patterns, columns = self.layout, self.patterns, self.columns
        lines, width = layout.levels * layout.width, layout.width
        each = [self._columns_of(name, rows) for name in patterns.names]
        tables, shape = [], (len(patterns.counts), lines * (width + columns) + columns**2)
        for k, m in combinations_with_replacement(range(len(each)), 2):
            pattern, a, b, sums = patterns.products(each[k], each[m])
            if k != m:
                pattern, a, b, sums = (
                    np.tile(pattern, 2),
                    np.r_[a, b],
                    np.r_[b, a],
                    np.tile(sums, 2),
                )
            by_level = a * (width + columns) + np.where(
                b < lines, b % max(width, 1), b - lines + width
            )
            dense = lines * (width + columns) + (a - lines) * columns + b - lines
            kept = (a < lines) | (b >= lines)
            places = pattern[kept], np.where(a < lines, by_level, dense)[kept]
            tables.append(sparse.csr_array((sums[kept], places), shape=shape))
        table = sparse.vstack(tables, "csr")
        return table.toarray() if np.prod(table.shape) < MOST_DENSE else table

    def _solve(self, x: np.ndarray) -> Solved:
        layout, size, count = self.layout, self.size, len(x)
        top = np.tile(self.origin, (count, 1))
        top[:, self.kept] = self.space.constrain(x)
        precisions, log_density = self.patterns.precisions(top)
        products = np.ascontiguousarray(precisions @ self._table)
        shape = count, layout.levels, layout.width, layout.width + self.columns
        by_level = products[:, : -(self.columns**2)].reshape(shape)
        dense = products[:, -(self.columns**2) :].reshape(count, self.columns, -1) + self._prior
        own = by_level[..., : layout.width].copy()
        for index, placed in enumerate(self.top.blocks):
            precision, normaliser = _prior_precision(placed, top)
            (levels, width), log_density = placed.block.shape, log_density + normaliser
            at = layout.starts[index] + np.arange(width)
            if index in layout.largest:
                own[..., at[:, None], at] += precision[:, None]
            else:
                at = at + width * np.arange(levels)[:, None]
                dense[:, at[..., None], at[:, None]] += precision[:, None]
        roots = batched.inverse(batched.cholesky(own))
        crosses = (roots @ by_level[..., layout.width :]).reshape(count, -1, self.columns)
        if layout.largest:
            dense -= crosses.mT @ crosses
            log_density += batched.log_determinant(roots).sum(axis=1)
        tail = np.column_stack([self.origin[self.odd] - top[:, self.odd], np.ones(count)])
        score = np.matvec(dense[..., size:], tail)
        squares, bordered = np.vecdot(score[:, size:], tail), dense[:, : size + 1, : size + 1]
        # The factor's last row is the forward solve. A huge corner keeps rounding from failing it.
        bordered[:, size, :size], bordered[:, size, size] = score[:, :size], 1e300
        lower = batched.cholesky(bordered)
        squares -= np.square(lower[:, size, :size]).sum(axis=1)
        log_density += (
            self._constant - batched.log_determinant(lower[:, :size, :size]) - squares / 2
        )
        return Solved(log_density, top, tail, lower, roots, crosses)

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        """At coordinates of `space`."""

        def some(part: slice) -> np.ndarray:
            with np.errstate(all="ignore"):
                return self._solve(x[part]).log_density

        parts = in_threads(some, slices(len(x), self._numbers, BATCH), "Weighing draws")
        return defined(np.concatenate(parts))

    def complete(self, x: np.ndarray, picks: np.ndarray, rng: np.random.Generator) -> Point:
        """For each of `x[picks]`, the integrated parameters from their conditional normal."""
        layout, size, blocks = self.layout, self.size, self.top.blocks
        top = np.empty((len(picks), len(self.origin)))
        effects = [np.empty((len(picks), *own.block.shape)) for own in blocks]

        def some(job: tuple[slice, np.random.Generator]) -> None:
            part, rng = job
            distinct, copies = np.unique(picks[part], return_inverse=True)
            _, top[part], tail, lower, roots, crosses = (
                v[copies] for v in self._solve(x[distinct])
            )
            noisy = lower[:, size, :size] + rng.standard_normal((len(copies), size))
            dense = batched.solve_transposed(lower[:, :size, :size], noisy)
            top[part, self.normal] += dense[:, layout.smaller :]
            scores = np.matvec(crosses, np.hstack([-dense, tail])).reshape(roots.shape[:3])
            by_level = np.matvec(roots.mT, scores + rng.standard_normal(scores.shape))
            for index, (start, own) in enumerate(zip(layout.starts, effects, strict=True)):
                if index in layout.largest:
                    own[part] = by_level[..., start : start + own.shape[2]]
                else:
                    own[part] = dense[:, start : start + own[0].size].reshape(own[part].shape)

        parts = slices(len(picks), self._numbers, BATCH)
        in_threads(some, list(zip(parts, rng.spawn(len(parts)), strict=True)), "Drawing effects")
        return Point(top, tuple(effects))


def _prior_precision(placed: Placed, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of one level's effects, and the log normaliser of all the levels."""
    block, root = placed.block, placed.block.root(top[:, placed.places])
    if block.covariance == "correlated":
        inverse = batched.inverse(root)
        precision = inverse.mT @ inverse
    else:
        precision = np.where(np.eye(block.shape[1], dtype=bool), 1 / root**2, 0)
    return precision, -block.shape[0] * batched.log_determinant(root)
