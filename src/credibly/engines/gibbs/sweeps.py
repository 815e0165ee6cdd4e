"""Metropolis steps in the scales of a regression's normal priors, compiled once by Numba.

With the coefficients integrated out, y is normal with the covariance M = sigma² + X V X'. A change
in one column's variance changes M by rank one. So given two numbers, the likelihood of that scale
costs nothing, and M's inverse follows by the Sherman-Morrison formula.

A state holds the log of each column's own scale, then of the global scale and of sigma. A t prior
is a normal whose scale has an inverse gamma square.
"""

from typing import NamedTuple

import numpy as np

from credibly.engines.nuts.machine_code import jit

REACH, SPACING = 30, 1 / 512  # of the tabulated priors, on the log scale
LOCAL_STEPS = (4.0, 1.0, 4.0, 2.0)  # the sds of proposals, tried in turn
# And for the global scale and sigma together. A step in sigma alone costs far less.
SHARED_STEPS = ((1.0, 0.0), (0.0, 0.3), (0.0, 1.5), (0.2, -0.2), (0.0, 0.6), (0.45, 0.0))
GLOBAL, SIGMA = -2, -1
BLOCK = 24  # columns whose changes to M's inverse make one matrix product


class Regression(NamedTuple):
    """The columns that are not shrunk come first, and their priors are centred on zero."""

    columns: np.ndarray  # (columns, rows), scaled so that each row has the variance sigma²
    y: np.ndarray
    units: np.ndarray  # each column's prior sd at a scale of one
    dfs: np.ndarray  # of those that are not shrunk
    local_df: float
    slab: float
    more_rows: float  # that the weights count, beyond these
    lowest: np.ndarray  # where each line of `log_priors` begins
    log_priors: np.ndarray  # of the log of the global scale, and of sigma's


@jit
def _own(
    model: Regression, column: int, log_scale: float, log_global: float
) -> tuple[float, float]:
    """A column's prior variance, and the log prior of its log scale."""
    unit, square = model.units[column] ** 2, np.exp(2 * log_scale)
    if column >= len(model.dfs):
        raw, df = square * np.exp(2 * log_global), model.local_df
        return unit / (1 / raw + model.slab**-2), log_scale - (df + 1) / 2 * np.log1p(square / df)
    if model.dfs[column] == np.inf:
        return unit, -np.inf if log_scale else 0.0
    return unit * square, -model.dfs[column] * (log_scale + 0.5 / square)


@jit
def _solve(root: np.ndarray, x: np.ndarray, first: int) -> None:
    """Multiply x, which is zero before `first`, by the inverse of a lower triangle, in place."""
    later = x[first:]
    for i in range(first, len(x)):
        total, line = x[i], root[i, first:]
        for j in range(i - first):
            total -= line[j] * later[j]
        x[i] = total / root[i, i]


@jit
def _signal(model: Regression, state: np.ndarray) -> np.ndarray:
    """X V X'."""
    scaled = np.empty(model.columns.shape)
    for j in range(len(scaled)):
        variance = _own(model, j, state[j], state[GLOBAL])[0]
        for i in range(len(model.y)):
            scaled[j, i] = variance * model.columns[j, i]
    return scaled.T @ model.columns


@jit
def _height(model: Regression, state: np.ndarray, signal: np.ndarray) -> tuple[float, np.ndarray]:
    """The log likelihood and shared scales' log prior, NaN if there is none; and M's root."""
    root, total = np.zeros(signal.shape), -model.more_rows * state[SIGMA]
    for which in (GLOBAL, SIGMA):
        place = (state[which] - model.lowest[which]) / SPACING
        if not 0 <= place < model.log_priors.shape[1] - 1:
            return np.nan, root
        left, share = int(place), place % 1
        total += (1 - share) * model.log_priors[which, left]
        total += share * model.log_priors[which, left + 1]
    residuals, noise = model.y.copy(), np.exp(2 * state[SIGMA])
    for i in range(len(root)):
        line, pivot = root[i, :i], signal[i, i] + noise
        for j in range(i):
            line[j] = signal[i, j]
        _solve(root, line, 0)
        for entry in line:
            pivot -= entry * entry
        root[i, i] = np.sqrt(pivot)
    _solve(root, residuals, 0)
    for i, residual in enumerate(residuals):
        total -= np.log(root[i, i]) + residual * residual / 2
    return total, root


@jit
def _move_shared(
    model: Regression, state: np.ndarray, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    """Move the global scale and sigma. Returns the height there, and M's inverse."""
    signal = _signal(model, state)
    height, root = _height(model, state, signal)
    for in_global, in_sigma in SHARED_STEPS:
        trial, size = state.copy(), rng.standard_normal()
        trial[GLOBAL] += in_global * size
        trial[SIGMA] += in_sigma * size
        other = _signal(model, trial) if in_global else signal
        there, other_root = _height(model, trial, other)
        if there + rng.standard_exponential() > height or not np.isfinite(height):
            state[GLOBAL], state[SIGMA] = trial[GLOBAL], trial[SIGMA]
            signal, height, root = other, there, other_root
    half = np.eye(len(root))
    for k in range(len(root)):
        _solve(root, half[k], k)
    return height, half @ half.T


@jit
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@jit
def _move_one(
    model: Regression,
    state: np.ndarray,
    j: int,
    precision: float,
    score: float,
    rng: np.random.Generator,
) -> float:
    """Move a column's scale. M's inverse loses the result times the square of M⁻¹ x."""
    variance, height = _own(model, j, state[j], state[GLOBAL])
    change = 0.0
    for step in LOCAL_STEPS:
        trial = state[j] + step * rng.standard_normal()
        other, there = _own(model, j, trial, state[GLOBAL])
        growth = 1 + (other - variance) * precision
        there += ((other - variance) * score * score / growth - np.log(growth)) / 2
        if growth > 0 and there + rng.standard_exponential() > height:
            state[j], height, change = trial, there, (other - variance) / growth
    return change


@jit
def _move_own(
    model: Regression, state: np.ndarray, inverse: np.ndarray, rng: np.random.Generator
) -> None:
    """Move each column's scale in turn. M's inverse catches up after each block of them."""
    for first in range(0, len(model.columns), BLOCK):
        block = model.columns[first : first + BLOCK]
        solved, changed = block @ inverse, np.empty(block.shape)
        for j in range(len(block)):
            x, own = block[j], solved[j]
            for earlier in range(j):
                factor = _dot(changed[earlier], x)
                for i in range(len(x)):
                    own[i] -= factor * solved[earlier, i]
            change = _move_one(model, state, first + j, _dot(own, x), _dot(own, model.y), rng)
            for i in range(len(x)):
                changed[j, i] = change * own[i]
        inverse -= changed.T @ solved


@jit
def _draw_coefficients(
    model: Regression,
    state: np.ndarray,
    inverse: np.ndarray,
    rng: np.random.Generator,
    coefficients: np.ndarray,
) -> None:
    """From the prior, moved by the gap from their own outcome to y (Bhattacharya et al. 2016)."""
    gaps, variances = model.y.copy(), np.empty(len(coefficients))
    for i in range(len(gaps)):
        gaps[i] -= np.exp(state[SIGMA]) * rng.standard_normal()
    for j, x in enumerate(model.columns):
        variances[j] = _own(model, j, state[j], state[GLOBAL])[0]
        coefficients[j] = np.sqrt(variances[j]) * rng.standard_normal()
        for i in range(len(gaps)):
            gaps[i] -= coefficients[j] * x[i]
    for j, score in enumerate(model.columns @ (inverse @ gaps)):
        coefficients[j] += variances[j] * score


@jit
def advance(
    model: Regression, state: np.ndarray, thin: int, rng: np.random.Generator, kept: np.ndarray
) -> bool:
    """Fill each line of `kept` with the coefficients, the state, and the scales' log density."""
    columns = len(model.columns)
    for line in kept:
        for sweep in range(thin):
            height, inverse = _move_shared(model, state, rng)
            if not np.isfinite(height):
                return False
            if not sweep:
                _draw_coefficients(model, state, inverse, rng, line[:columns])
                line[-1] = height
                for j, value in enumerate(state):
                    line[columns + j] = value
                    line[-1] += _own(model, j, value, state[GLOBAL])[1] if j < columns else 0.0
            _move_own(model, state, inverse, rng)
    return True
