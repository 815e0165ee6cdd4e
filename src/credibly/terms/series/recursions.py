"""The Kalman filter and smoother (Durbin and Koopman 2012, chapter 4), compiled by Numba.

The state is stationary, and a row is one of its components, with no noise of its own. `moves` says
which of the `transitions` leads to each row. Every array but the rows' own has draws first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from credibly.machine_code import cached

START, STAY = -1, -2  # in place of a move: a new series, and the same state
STEP = 1e-6  # of differences in a coefficient


def jit(function: Callable) -> Any:
    return cached(partial(numba.njit, nogil=True, error_model="numpy"), function)


@jit
def _sandwich(outer: np.ndarray, inner: np.ndarray, work: np.ndarray) -> None:
    """inner becomes outer @ inner @ outer.T."""
    size = len(inner)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += outer[i, k] * inner[k, j]
            work[i, j] = total
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += work[i, k] * outer[j, k]
            inner[i, j] = total


@jit
def gains(
    stationary: np.ndarray,
    transitions: np.ndarray,
    moves: np.ndarray,
    components: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Given the earlier rows: the state's regression on each row, and the row's variance."""
    draws, size, _ = stationary.shape
    slopes, variances = np.empty((draws, len(moves), size)), np.empty((draws, len(moves)))
    explained, work = np.zeros((size, size)), np.empty((size, size))
    for d in range(draws):
        for t in range(len(moves)):
            if moves[t] == START:
                explained[:] = 0.0
            elif moves[t] != STAY:
                _sandwich(transitions[d, moves[t]], explained, work)
            c = components[t]
            variance = variances[d, t] = stationary[d, c, c] - explained[c, c]
            for i in range(size):
                slopes[d, t, i] = (stationary[d, i, c] - explained[i, c]) / variance
            if seen[t]:
                for i in range(size):
                    for j in range(size):
                        explained[i, j] += slopes[d, t, i] * slopes[d, t, j] * variance
    return slopes, variances


@jit
def forward(
    slopes: np.ndarray,
    transitions: np.ndarray,
    moves: np.ndarray,
    components: np.ndarray,
    seen: np.ndarray,
    x: np.ndarray,
    feedback: float,
) -> np.ndarray:
    """Each row's mean given the earlier ones, for x of shape (draws or 1, rows, columns).

    With a `feedback` of one, x is the rows themselves. With zero, it is their innovations.
    """
    (draws, rows, size), columns = slopes.shape, x.shape[2]
    means = np.empty((draws, rows, columns))
    state, moved = np.zeros((size, columns)), np.zeros((size, columns))
    for d in range(draws):
        own = d % len(x)
        for t in range(rows):
            if moves[t] != STAY:
                for i in range(size):
                    for column in range(columns):
                        total = 0.0
                        for k in range(0 if moves[t] == START else size):
                            total += transitions[d, moves[t], i, k] * state[k, column]
                        moved[i, column] = total
                for i in range(size):
                    for column in range(columns):
                        state[i, column] = moved[i, column]
            for column in range(columns):
                mean = means[d, t, column] = state[components[t], column]
                if seen[t]:
                    for i in range(size):
                        state[i, column] += slopes[d, t, i] * (x[own, t, column] - feedback * mean)
    return means


@jit
def backward(
    slopes: np.ndarray,
    transitions: np.ndarray,
    moves: np.ndarray,
    components: np.ndarray,
    seen: np.ndarray,
    x: np.ndarray,
    feedback: float,
) -> np.ndarray:
    """The transpose of `forward`, for x of shape (draws, rows), at unseen rows too."""
    draws, rows, size = slopes.shape
    found, state, moved = np.empty((draws, rows)), np.zeros(size), np.zeros(size)
    for d in range(draws):
        for t in range(rows - 1, -1, -1):
            total = 0.0
            for i in range(size):
                total += slopes[d, t, i] * state[i]
            found[d, t] = total
            state[components[t]] += x[d, t] - (feedback * total if seen[t] else 0.0)
            if moves[t] != STAY:
                for i in range(size):
                    moved[i] = 0.0
                    for k in range(0 if moves[t] == START else size):
                        moved[i] += transitions[d, moves[t], k, i] * state[k]
                for i in range(size):
                    state[i] = moved[i]
    return found


@jit
def later_precision(
    slopes: np.ndarray,
    variances: np.ndarray,
    transitions: np.ndarray,
    moves: np.ndarray,
    components: np.ndarray,
    seen: np.ndarray,
) -> np.ndarray:
    """The precision that the later rows give to each row's innovation."""
    draws, rows, size = slopes.shape
    found, toward = np.empty((draws, rows)), np.empty(size)
    precision, work = np.zeros((size, size)), np.empty((size, size))
    for d in range(draws):
        for t in range(rows - 1, -1, -1):
            total, c = 0.0, components[t]
            for i in range(size):
                toward[i] = 0.0
                for k in range(size):
                    toward[i] += precision[i, k] * slopes[d, t, k]
                total += slopes[d, t, i] * toward[i]
            found[d, t] = total
            if seen[t]:
                for i in range(size):
                    precision[i, c] -= toward[i]
                    precision[c, i] -= toward[i]
                precision[c, c] += total + 1 / variances[d, t]
            if moves[t] == START:
                precision[:] = 0.0
            elif moves[t] != STAY:
                _sandwich(transitions[d, moves[t]].T, precision, work)
    return found


@jit
def _multiply(first: np.ndarray, second: np.ndarray, work: np.ndarray) -> None:
    """first becomes first @ second."""
    size = len(first)
    for i in range(size):
        for j in range(size):
            work[i, j] = 0.0
            for k in range(size):
                work[i, j] += first[i, k] * second[k, j]
    for i in range(size):
        for j in range(size):
            first[i, j] = work[i, j]


@jit
def _arma(
    coefficients: np.ndarray, p: int, gaps: np.ndarray, stationary: np.ndarray, powers: np.ndarray
) -> None:
    """Harvey's form, whose first component is the series.

    The covariance is Σ step^k @ shock @ shock' @ step^k'. That, and the powers, go by doubling.
    """
    size = len(stationary)
    step, shock = np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        step[i, 0] = coefficients[i] if i < p else 0.0
        shock[i] = 1.0 if i == 0 else coefficients[p + i - 1] if p + i <= len(coefficients) else 0.0
        if i:
            step[i - 1, i] = 1.0
    for i in range(size):
        for j in range(size):
            stationary[i, j] = shock[i] * shock[j]
            for index in range(len(gaps)):
                powers[index, i, j] = i == j
    work = np.empty((size, size))
    for doubling in range(60):
        further, left = stationary.copy(), 0.0
        for index in range(len(gaps)):
            left += int(gaps[index]) >> doubling + 1
            if int(gaps[index]) >> doubling & 1:
                _multiply(powers[index], step, work)
        _sandwich(step, further, work)
        _multiply(step, step, work)
        for i in range(size):
            for j in range(size):
                stationary[i, j] += further[i, j]
                left += abs(step[i, j])
        if left < 1e-12:
            return
    stationary[0, 0] = np.nan


@jit
def state_space(
    form: tuple[int, int, int], coefficients: np.ndarray, gaps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The state's covariance, (draws, size, size), and its transition over each gap."""
    p, q, visits = form
    draws, size = len(coefficients), visits if visits else max(p, q + 1)
    stationary, transitions = np.ones((draws, size, size)), np.empty((draws, len(gaps), size, size))
    for d in range(draws):
        if visits:
            pair = 0
            for i in range(visits):
                for j in range(i + 1, visits):
                    stationary[d, i, j] = stationary[d, j, i] = coefficients[d, pair]
                    pair += 1
        elif size == 1:  # whose gaps need not be whole
            stationary[d, 0, 0] = 1 / (1 - coefficients[d, 0] ** 2)
            for index in range(len(gaps)):
                transitions[d, index, 0, 0] = coefficients[d, 0] ** gaps[index]
        else:
            _arma(coefficients[d], p, gaps, stationary[d], transitions[d])
    return stationary, transitions


@jit
def _filtered(
    form: Any, feedback: float, timeline: Any, coefficients: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For one draw: the means and sds given the earlier rows, the slopes and the transitions."""
    moves, components, seen, gaps = timeline
    stationary, transitions = state_space(form, coefficients.reshape(1, -1), gaps)
    slopes, variances = gains(stationary, transitions, moves, components, seen)
    sds, given = np.empty(len(x)), np.empty((1, len(x), 1))
    for t in range(len(x)):
        sds[t] = np.sqrt(variances[0, t])
        given[0, t, 0] = x[t] if feedback else x[t] * sds[t]
    means = forward(slopes, transitions, moves, components, seen, given, feedback)
    return means.reshape(-1), sds, slopes, transitions


# PyTensor's arrays may be read-only or strided. As copies, they need no more code to be compiled.


@jit
def earlier(
    form: Any, feedback: float, moves: Any, components: Any, seen: Any, gaps: Any, own: Any, x: Any
) -> tuple[np.ndarray, ...]:
    timeline = moves.copy(), components.copy(), seen.copy(), gaps.copy()
    return _filtered(form, feedback, timeline, own.copy(), x.copy())[:2]


@jit
def gradient_of_earlier(
    form: Any,
    feedback: float,
    moves: np.ndarray,
    components: np.ndarray,
    seen: np.ndarray,
    gaps: np.ndarray,
    coefficients: np.ndarray,
    x: np.ndarray,
    d_means: np.ndarray,
    d_sds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """By differences in the coefficients, and exact in x, where the filter is linear."""
    timeline, x = (moves.copy(), components.copy(), seen.copy(), gaps.copy()), x.copy()
    d_coefficients = np.zeros(len(coefficients))
    for index in range(len(coefficients)):
        for step in (-STEP, STEP):
            moved = coefficients.copy()
            moved[index] += step
            means, sds, _, _ = _filtered(form, feedback, timeline, moved, x)
            for t in range(len(x)):
                d_coefficients[index] += (means[t] * d_means[t] + sds[t] * d_sds[t]) / (2 * step)
    _, sds, slopes, transitions = _filtered(form, feedback, timeline, coefficients.copy(), x)
    d_x = backward(slopes, transitions, *timeline[:3], d_means.copy().reshape(1, -1), feedback)[0]
    for t in range(len(x)):
        d_x[t] *= seen[t] * (1.0 if feedback else sds[t])
    return d_coefficients, d_x
