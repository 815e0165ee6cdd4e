"""A Markov chain over a linear model's subsets that flips a term at every step.

Each step finds every term's probability given the others, and chooses a flip by its rate. Weighing
each state by the reciprocal of its total rate undoes that choice. The rate is Metropolis's, plus a
little of weighted tempered Gibbs sampling's (Zanella and Roberts 2019), which drops even a strong
term now and then, and so crosses between predictors that stand for each other.

The state is the cross-product matrix, swept on the included columns (Goodnight 1979). Only their
rows, the outcome's row and the diagonal are kept up to date.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numba
import numpy as np

from credibly.averaging.least_squares import LeastSquares
from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.search import RECORDED, Round, identified_starts
from credibly.resources import cores

_LEAST = 1e-11  # a pivot or residual below this is the rounding error of cross-products
_REFRESH = 500  # the fewest steps between fresh sweeps, which clear that error
_TEMPERED = 0.1  # the share of that second rate
_KNOTS = 2048

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "arcp"})


class _Target(NamedTuple):
    """log evidence = power * x + table[slopes](x), with x = log((floor + 1) / (floor + rss))."""

    gram: np.ndarray  # of the free columns and the outcome, less what the forced ones explain
    starts: np.ndarray  # of each term's columns
    needs: np.ndarray
    odds: np.ndarray
    by_size: np.ndarray  # up to the cap
    table: np.ndarray  # over the fourth root of x / span; one knot if it is constant
    floor: float
    power: float
    span: float


class _State(NamedTuple):
    rows: np.ndarray
    diagonal: np.ndarray
    swept: np.ndarray


@_compiled
def _sweep(gram: np.ndarray, state: _State, column: int) -> None:
    """Include a column, or exclude it again."""
    rows, diagonal, swept = state
    size, own = len(gram), rows[column]
    if not swept[column]:
        for b in range(size):
            own[b] = gram[column, b]
        for a in range(size):
            if swept[a]:
                factor, row = gram[column, a], rows[a]
                for b in range(size):
                    own[b] -= factor * row[b]
        for a in range(size):
            if swept[a]:
                own[a] = -rows[a, column]
    inverse = 1 / diagonal[column]
    for b in range(size):
        diagonal[b] -= own[b] * own[b] * (inverse if swept[b] == swept[column] else -inverse)
        own[b] *= inverse
    for a in range(size):
        if a != column and (swept[a] or a == size - 1):
            factor, row = rows[a, column], rows[a]
            for b in range(size):
                row[b] -= factor * own[b]
            row[column] = -factor * inverse
    own[column] = diagonal[column] = inverse
    swept[column] = not swept[column]


@_compiled
def _explained(gram: np.ndarray, state: _State, start: int, stop: int) -> float:
    """How much flipping a term of several columns changes rss, or -1 if it is not identified."""
    rows, _, swept = state
    width, total = stop - start, 0.0
    block = np.empty((width, width + 1))
    for a in range(width):
        block[a, width] = rows[-1, start + a]
        for b in range(width):
            block[a, b] = rows[start + a, start + b] if swept[start] else gram[start + a, start + b]
            for other in range(0 if swept[start] else len(gram)):
                if swept[other]:
                    block[a, b] -= gram[start + a, other] * rows[other, start + b]
    for a in range(width):
        if block[a, a] < _LEAST:
            return -1.0
        total += block[a, width] ** 2 / block[a, a]
        for b in range(a + 1, width):
            for c in range(a + 1, width + 1):
                block[b, c] -= block[b, a] / block[a, a] * block[a, c]
    return total


@_compiled
def _refresh(target: _Target, state: _State, inside: np.ndarray) -> None:
    gram, starts = target.gram, target.starts
    for b in range(len(gram)):
        state.rows[-1, b], state.diagonal[b], state.swept[b] = gram[-1, b], gram[b, b], False
    for a in range(len(inside)):
        for column in range(starts[a], starts[a + 1] if inside[a] else 0):
            _sweep(gram, state, column)


@_compiled
def _ratios(
    target: _Target, state: _State, inside: np.ndarray, barriers: np.ndarray, ratios: np.ndarray
) -> None:
    """Each flip's posterior odds against the present model, or -1 if it is not allowed."""
    gram, starts, _, odds, by_size, table, floor, power, span = target
    rss, knots, size, slopes = state.diagonal[-1], table.shape[1], 0, 0
    for a in range(len(inside)):
        size, slopes = size + inside[a], slopes + inside[a] * (starts[a + 1] - starts[a])

    def evidence(rss: float, slopes: int) -> float:
        x = np.log((floor + 1) / (floor + max(rss, _LEAST)))
        if knots == 1:
            return power * x + table[slopes, 0]
        place = min(np.sqrt(np.sqrt(max(x, 0.0) / span)) * (knots - 1), knots - 1.000001)
        low, high = table[slopes, int(place)], table[slopes, int(place) + 1]
        return power * x + low + (place - int(place)) * (high - low)

    here = evidence(rss, slopes) + by_size[size]
    for a in range(len(inside)):
        start, width, sign = starts[a], starts[a + 1] - starts[a], 1 - 2 * inside[a]
        ratios[a] = change = -1.0
        if not barriers[a] and size + sign < len(by_size) and slopes + sign * width < len(table):
            if width > 1:
                change = _explained(gram, state, start, start + width)
            elif state.diagonal[start] > _LEAST:
                change = state.rows[-1, start] ** 2 / state.diagonal[start]
        if change >= 0:
            there = evidence(rss - sign * change, slopes + sign * width) + by_size[size + sign]
            ratios[a] = np.exp(min(there + sign * odds[a] - here, 200.0))


@_compiled
def _walk(
    target: _Target,
    inside: np.ndarray,
    uniforms: np.ndarray,
    flips: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Move `inside`, noting each step. Returns the weighted sums of the terms' conditionals."""
    gram, starts, needs, terms = target.gram, target.starts, target.needs, len(inside)
    state = _State(np.zeros(gram.shape), np.zeros(len(gram)), np.zeros(len(gram), np.bool_))
    sums, chances, ends, ratios = np.zeros(terms), np.zeros(terms), np.zeros(terms), np.zeros(terms)
    barriers = np.zeros(terms, np.int64)  # how many terms forbid each term's flip
    for a in range(terms):
        for b in range(terms):
            barriers[a] += (needs[a, b] and not inside[b]) + (needs[b, a] and inside[b])
    for step in range(len(uniforms)):
        if step % max(_REFRESH, 4 * terms) == 0:
            _refresh(target, state, inside)
        _ratios(target, state, inside, barriers, ratios)
        total = 0.0
        for a in range(terms):
            ratio = max(ratios[a], 0.0)
            wanted = 1.0 if inside[a] else ratio
            chances[a] = wanted / (1 + ratio)
            total += (min(ratio, 1.0) + _TEMPERED * wanted) * (ratios[a] >= 0)
            ends[a] = total
        weights[step], flips[step] = 1 / total if total > 0 else 1.0, terms
        for a in range(terms):
            sums[a] += weights[step] * chances[a]
        if total > 0:
            a = 0
            while ends[a] <= uniforms[step] * total and a < terms - 1:
                a += 1
            flips[step], inside[a] = a, not inside[a]
            for column in range(starts[a], starts[a + 1]):
                _sweep(gram, state, column)
            for b in range(terms):
                barriers[b] += (2 * inside[a] - 1) * (np.int64(needs[a, b]) - np.int64(needs[b, a]))
    return sums


def _replayed(start: np.ndarray, flips: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The states before some steps, which are in order, from the parity of each term's flips."""
    cells = steps.searchsorted(np.arange(len(flips)), "right") * (len(start) + 1) + flips
    counts = np.bincount(cells, minlength=(len(steps) + 1) * (len(start) + 1))
    return start ^ (counts.reshape(len(steps) + 1, -1)[:-1, :-1].cumsum(axis=0) % 2 > 0)


def _target(scorer: LeastSquares, prior: ModelPrior) -> _Target:
    candidates, g_prior, forced = scorer.candidates, scorer.g_prior, int((scorer.owners < 0).sum())
    root, floor = scorer.root[forced:, forced:], g_prior.floor
    span = np.log((floor + 1) / (floor + _LEAST))
    x = span * np.linspace(0, 1, 1 if g_prior.separable else _KNOTS) ** 4
    rss = np.maximum((floor + 1) * np.exp(-x) - floor, _LEAST)
    most = min(
        forced + np.sort(candidates.widths)[::-1][: candidates.cap].sum(), int(g_prior.spare - 1)
    )
    table = [
        g_prior.posterior(rss, np.full(len(x), slopes)).log_evidence - g_prior.power * x
        for slopes in range(forced, most + 1)
    ]
    starts, by_size = np.append(0, candidates.widths.cumsum()), prior.by_size[: candidates.cap + 1]
    numbers = map(float, (floor, g_prior.power, span))
    needs = np.ascontiguousarray(candidates.needs)
    return _Target(root.T @ root, starts, needs, prior.odds, by_size, np.array(table), *numbers)


class TemperedGibbs:
    """Independent chains, a thread for each core."""

    def __init__(self, scorer: LeastSquares, prior: ModelPrior) -> None:
        self.masks, self.rng = identified_starts(scorer, 16), scorer.rng
        self.target, terms = _target(scorer, prior), len(scorer.candidates)
        # A step costs up to terms², and two for each term are enough to reach any model.
        self.error, self.first = (0.0025, 4000) if terms <= 100 else (0.01, max(1000, 2 * terms))
        self.most = max(2**24 // (terms + 20), 40 * terms)

    def _run(self, inside: np.ndarray, rng: np.random.Generator, steps: int) -> Round:
        start, flips, weights = inside.copy(), np.empty(steps, np.int64), np.empty(steps)
        sums, ends = _walk(self.target, inside, rng.random(steps), flips, weights), weights.cumsum()
        marks = (np.arange(RECORDED) + rng.random()) / RECORDED * ends[-1]
        states = _replayed(start, flips, ends[:-1].searchsorted(marks))
        return Round(np.append(sums, ends[-1])[None], states, np.full(RECORDED, ends[-1]))

    def advance(self, steps: int) -> Round:
        with ThreadPoolExecutor(cores()) as pool:
            run, streams = partial(self._run, steps=steps), self.rng.spawn(len(self.masks))
            rounds = list(pool.map(run, self.masks, streams))
        return Round(*map(np.concatenate, zip(*rounds, strict=True)))
