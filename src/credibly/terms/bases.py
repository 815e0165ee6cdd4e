"""Polynomial and spline bases: what each learns from the training values, and its columns."""

from typing import Any

import numpy as np

type State = dict[str, Any]  # JSON-safe


def learn_polynomial(x: np.ndarray, degree: int) -> State:
    """The recurrence of R's orthogonal polynomials, on standardised x so that none overflows."""
    state: State = {"centre": float(x.mean()), "spread": float(x.std()), "alpha": []}
    state["norms2"], z, before, last = [float(len(x))], standard(x, state), 0 * x, np.ones(len(x))
    for k in range(degree):
        state["alpha"].append(float(z @ last**2 / state["norms2"][k]))
        before, last = last, _next_polynomial(z, before, last, k, state)
        state["norms2"].append(float(last @ last))
    return state


def polynomial(x: np.ndarray, degree: int, state: State) -> np.ndarray:
    z, columns = standard(x, state), [0 * x, np.ones(len(x))]
    for k in range(degree):
        columns.append(_next_polynomial(z, columns[-2], columns[-1], k, state))
    return np.column_stack(columns[2:]) / np.sqrt(state["norms2"][1:])


def _next_polynomial(
    z: np.ndarray, before: np.ndarray, last: np.ndarray, k: int, state: State
) -> np.ndarray:
    """Stieltjes's three-term recurrence, from the monic polynomials of degrees k - 1 and k."""
    return (z - state["alpha"][k]) * last - state["norms2"][k] / state["norms2"][k - 1] * before


def b_splines(x: np.ndarray, knots: list[float], degree: int) -> np.ndarray:
    """R's `bs`: all B-splines but the first. The outer knots are the training range."""
    return _b_splines(knots, degree)(x)


def natural(x: np.ndarray, knots: list[float]) -> np.ndarray:
    """R's `ns`: the combinations of cubic B-splines that do not bend at the outer knots."""
    spline = _b_splines(knots, 3)
    bends = spline([knots[0], knots[-1]], 2)
    return straight_beyond(spline, x, knots) @ np.linalg.qr(bends.T, "complete").Q[:, 2:]


def straight_beyond(spline: Any, x: np.ndarray, knots: list[float]) -> np.ndarray:
    inside = np.clip(x, knots[0], knots[-1])
    columns, beyond = spline(inside), x != inside
    columns[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return columns


def standard(x: np.ndarray, state: State) -> np.ndarray:
    return (x - float(state["centre"])) / float(state["spread"])


def _b_splines(knots: list[float], degree: int) -> Any:
    from scipy.interpolate import BSpline

    padded = np.pad(np.array(knots, dtype=np.float64), degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)
