"""The collapsed marginal of a normal model whose errors depend on each other.

Given the errors' own parameters, whitening the rows makes it an ordinary one. So C's cross-products
change from point to point. They come from the Kalman filter, or from a table: of neighbouring rows'
products for AR(1), and of every pair's where many short series are alike.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.design import MAIN
from credibly.inference.latent.marginal import Marginal, Remainder, Solved
from credibly.inference.latent.reduction import Order, columns_of, largest_factor, scaled
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem
from credibly.model import Point, dependence
from credibly.priors import Prior
from credibly.terms.series.filter import Form, Timeline
from credibly.terms.term import Draws

MOST_NUMBERS = 2**25  # in C, which is held dense
MOST_WORK = 2**29  # rows × columns² at each point


class Products(NamedTuple):
    """Of whitened columns, with points first. Z is the largest factor's, level by level."""

    gram: np.ndarray  # C'C
    levels: np.ndarray  # Z'[Z, C]: (points, levels, width, width + columns)


class Alike:
    """Kinds of series. `rows` has, for each kind, an array of (series, times)."""

    def __init__(self, rows: list[np.ndarray]) -> None:
        self.rows, lengths = rows, [own.shape[1] for own in rows]
        self.examples = np.concatenate([own[0] for own in rows])
        self.counts = np.repeat([len(own) for own in rows], lengths)
        self.identity = np.vstack([np.eye(length, max(lengths)) for length in lengths])
        self._starts = np.cumsum(lengths)[:-1]

    def precisions(self, white: np.ndarray) -> np.ndarray:
        """Each kind's, flat and side by side, from the whitened `identity`."""
        roots = (own[..., : own.shape[1]] for own in np.split(white, self._starts, axis=1))
        return np.hstack([(root.mT @ root).reshape(len(root), -1) for root in roots])


def obstacle(problem: Problem) -> str | None:
    parameters = problem.spec.parameters
    if any(
        linear.key != MAIN and (linear.terms or linear.shrinkage) for linear in parameters.linears
    ):
        return "sigma has effects of its own"
    columns = problem.columns[0].raw.shape[1] + _effects(problem, _order(problem).smaller)
    if len(problem.rows) * columns > min(MOST_NUMBERS, MOST_WORK / max(columns, 1)):
        return "too many effects reach across the series"
    return None


def _effects(problem: Problem, blocks: list[int]) -> int:
    return sum(int(np.prod(problem.spec.parameters.blocks[k].block.shape)) for k in blocks)


def _order(problem: Problem) -> Order:
    """A factor's levels stay independent if no series crosses from one to another."""
    largest = largest_factor(problem)
    if largest:
        _, order, timeline = dependence.Sequenced.of(problem.spec, problem.rows)
        crossed = np.diff(problem.groups[largest[0]].codes[order]) != 0
        largest = [] if (crossed & (timeline.moves[1:] != -1)).any() else largest
    others = [k for k in range(len(problem.spec.parameters.blocks)) if k not in largest]
    return Order(largest, others, 0, 0)


class DependentMarginal(Marginal):
    """The errors' hyperparameters come last among the top-level parameters."""

    def __init__(self, problem: Problem, fit: LeastSquares, priors: Sequence[Prior] = ()) -> None:
        self.errors, self._rows, self.timeline = dependence.Sequenced.of(problem.spec, problem.rows)
        priors = priors or problem.spec.parameters.top_level
        super().__init__(problem, fit, [*priors, *self.errors.hyperpriors])
        self._own = slice(len(priors), None)
        self._weights = problem.weights[self._rows]
        width, size, rows = self._width, self._columns.shape[1], len(self._rows)
        products = size * (size + self._members.shape[0] * width)
        state = max(self.errors.form.p, self.errors.form.q + 1, self.errors.form.visits / 4)
        self._work = rows * (size * (6 + 3 * width + size / 10) + 3 * state**2 * (size + state))
        self._numbers, self._alike = size * (rows * (2 + width) + size), None
        self._table = self._tabled() if self._is_markov() else None
        if not self._table and (alike := self._kinds(min(MOST_NUMBERS, self._work) // products)):
            self._alike, self._table = alike, self._paired(alike)
        if self._table:
            self._work = len(self._table.gram) * (20 + products / 5) + 20 * products
            self._numbers = 4 * products + 4 * len(self._table.gram)

    @property
    def cost(self) -> float:
        return super().cost + self._work + len(self.gram) ** 3 / 40

    def _reduced(self, fit: LeastSquares) -> tuple[Order, np.ndarray, None]:
        problem, order, count = self.problem, _order(self.problem), len(self._rows)
        fit = fit._replace(rows=fit.rows._replace(scale=np.ones(count)))  # weights come later
        parts = columns_of(problem, fit, self.frame, order.smaller)
        C = np.hstack([own if isinstance(own, np.ndarray) else own.toarray() for own in parts])
        Z, codes, levels = np.zeros((count, 0)), np.zeros(count, int), 1
        if order.largest:
            Z, codes = scaled(problem, order.largest, fit)[0]
            levels = self.parameters.blocks[order.largest[0]].block.shape[0]
        self._width, self._columns = Z.shape[1], np.hstack([Z, C])[self._rows]
        entries = np.ones(count), (codes[self._rows], np.arange(count))
        self._members = sparse.csr_array(entries, shape=(levels, count))
        return order, C.T @ C, None

    def report(self, point: Point) -> Draws:
        return self.errors.report(point.top_level[:, self._own])

    def _products(self, first: np.ndarray, second: np.ndarray) -> Products:
        """For two stacks of [Z, C], each of shape (points, rows, columns)."""
        width, (points, rows, columns) = self._width, first.shape
        outer = first.swapaxes(0, 1)[..., :width, None] * second.swapaxes(0, 1)[:, :, None]
        levels = self._members @ outer.reshape(rows, -1)
        levels = levels.reshape(len(levels), points, width, columns).swapaxes(0, 1)
        return Products(first[..., width:].mT @ second[..., width:], levels)

    def _is_markov(self) -> bool:
        """Whether a row's innovation is its error less a multiple of the last, for a few gaps."""
        few = 3 * len(self.timeline.gaps) * self._members.shape[0] < len(self._rows)
        first_order = self.errors.form == Form(p=1)
        whole = bool(self.timeline.seen.all())
        return first_order and few and whole and len(self.parameters.linears) == 1

    def _tabled(self) -> Products:
        """For each kind of move, the products of now with now, with before, and before's own."""
        now, tables = self._columns[None], []
        before = np.roll(now, 1, axis=1)
        for move in (*range(len(self.timeline.gaps)), -1):
            weights = (self._weights * (self.timeline.moves == move))[:, None]
            mixed = self._products(now * weights, before), self._products(before * weights, now)
            tables.append(self._products(now * weights, now))
            tables.append(Products(*map(np.add, *mixed)))
            tables.append(self._products(before * weights, before))
        return Products(*map(np.concatenate, zip(*tables, strict=True)))

    def _kinds(self, most: float) -> Alike | None:
        """Series whose errors have one covariance, if their pairs of rows are at most so many."""
        line, marks = self.timeline, [self._weights]
        for columns in self.problem.columns[1:]:
            offset = np.broadcast_to(columns.offset, len(self._rows))
            marks += [columns.raw[self._rows], offset[self._rows]]
        starts = np.flatnonzero(line.moves == -1)
        rows = np.column_stack([line.moves, line.components, *marks])
        kinds, pairs = defaultdict[bytes, list[int]](list), 0
        for start, own in zip(starts.tolist(), np.split(rows, starts[1:]), strict=True):
            kinds[key := own.tobytes()].append(start)
            if (pairs := pairs + len(own) ** 2 * (len(kinds[key]) == 1)) > most:
                return None
        return Alike(
            [np.add.outer(own, np.arange(len(key) // rows[0].nbytes)) for key, own in kinds.items()]
        )

    def _paired(self, alike: Alike) -> Products:
        """For each kind of series and each pair of its rows, their products."""
        width, codes, tables = self._width, self._members.tocsc().indices, []
        for rows in alike.rows:
            own = self._columns[rows]
            gram = np.einsum("sai,sbj->abij", own[..., width:], own[..., width:], optimize=True)
            levels = np.zeros((self._members.shape[0], *gram.shape[:2], width, own.shape[2]))
            np.add.at(levels, codes[rows[:, 0]], np.einsum("sai,sbj->sabij", own[..., :width], own))
            parts = gram, np.moveaxis(levels, 0, 2)
            tables.append([part.reshape(rows.shape[1] ** 2, *part.shape[2:]) for part in parts])
        return Products(*map(np.concatenate, zip(*tables, strict=True)))

    def _whitened(self, top_level: np.ndarray) -> tuple[Products, np.ndarray]:
        """The products, and the log of the whitening's determinant."""
        coefficients = self.errors.coefficients(self.errors.report(top_level[:, self._own]))
        if not self._table:
            white, logs = self._filtered(coefficients, top_level, slice(None), self._columns)
            return self._products(white, white), logs.sum(axis=1)
        if alike := self._alike:
            white, logs = self._filtered(coefficients, top_level, alike.examples, alike.identity)
            shares, volume = alike.precisions(white), logs @ alike.counts
        else:
            shares, volume = self._markov_shares(coefficients)
        return Products(*(np.tensordot(shares, table, 1) for table in self._table)), volume

    def _markov_shares(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stationary, transitions = self.errors.form.state_space(coefficients, self.timeline.gaps)
        kept = np.pad(transitions[..., 0, 0], [(0, 0), (0, 1)])  # nothing, at a series' start
        variances = stationary[:, 0] * (1 - kept**2)
        shares = np.stack([kept**0, -kept, kept**2], -1) / variances[..., None]
        return shares.reshape(len(kept), -1), -np.log(variances) @ self._moves / 2

    @cached_property
    def _moves(self) -> np.ndarray:
        """How many rows each kind of move leads to. A series' start is the last."""
        kinds = len(self.timeline.gaps) + 1
        return np.bincount(self.timeline.moves % kinds, self._weights, kinds)

    def _filtered(
        self,
        coefficients: np.ndarray,
        top_level: np.ndarray,
        rows: np.ndarray | slice,
        columns: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Some whole series' columns, whitened; and each row's share of the log determinant."""
        moves, components, seen, gaps = self.timeline
        line = Timeline(moves[rows], components[rows], seen[rows], gaps)
        series, sigmas = self.errors.filter(line, coefficients), self._sigmas(top_level, rows)
        columns, weights = columns / sigmas[..., None], self._weights[rows]
        white = series.forward(columns, feedback=True)
        np.subtract(columns, white, out=white)
        white *= (np.sqrt(weights) / series.sds)[..., None]
        return white, -np.log(series.sds * sigmas) * weights

    def _sigmas(self, top_level: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Each row's, if sigma has a formula. A constant one stays outside the products."""
        if len(self.parameters.linears) == 1:
            return np.ones((1, 1))
        own, span = self.problem.columns[1], self.parameters.spans[1]
        which = self._rows[rows]
        linear = (
            top_level[:, span] @ own.X[which].T + np.broadcast_to(own.offset, len(own.X))[which]
        )
        inputs = dict.fromkeys(self.problem.spec.likelihood.slots, linear)
        return np.asarray(dependence.location_and_scale(self.problem.spec, inputs)[1])

    def _remainder(self, top_level: np.ndarray, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        (gram, levels), log_normaliser = self._whitened(top_level)
        if width := self._width:
            counts = np.ones(levels.shape[1])
            roots, normaliser = self._level_roots(levels[..., :width], counts, top_level, sigma)
            half = np.einsum("nlab,nlbc->nlac", roots, levels[..., width:])
            flat = half.reshape(len(half), -1, half.shape[-1])
            gram, log_normaliser = gram - flat.mT @ flat, log_normaliser + normaliser
            levels = np.concatenate([roots, half], axis=-1)
        return Remainder(
            self._bordered(gram / sigma[:, None, None] ** 2, tail), log_normaliser, levels
        )

    def _fill_levels(
        self, solved: Solved, dense: np.ndarray, effects: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        roots, half = np.split(solved.first, [self._width], axis=-1)
        scores = np.einsum("nlac,nc->nla", half, np.hstack([-dense, solved.tail]))
        scores += solved.sigma[:, None, None] * rng.standard_normal(scores.shape)
        drawn, start = np.einsum("nlab,nla->nlb", roots, scores), 0
        for own in (effects[index] for index in self.order.largest):
            own[:] = drawn[..., start : (start := start + own.shape[2])]
