"""Polynomial and spline bases: what each learns from the training values, and its columns."""

from typing import Any

import numpy as np

type State = dict[str, Any]  # JSON-safe


def learn_polynomial(x: np.ndarray, degree: int) -> State:
    """The recurrence of R's orthogonal polynomials, on standardised x so that none overflows."""
    from formulaic.transforms import poly

    state: State = {}
    centre, spread = float(x.mean()), float(x.std())
    poly((x - centre) / spread, degree, _state=state)
    lists = {key: [float(found[k]) for k in sorted(found)] for key, found in state.items()}
    return {"centre": centre, "spread": spread, **lists}


def polynomial(x: np.ndarray, degree: int, state: State) -> np.ndarray:
    from formulaic.transforms import poly

    recurrence = {key: dict(enumerate(map(float, state[key]))) for key in ("alpha", "norms2")}
    return np.asarray(poly(standard(x, state), degree, _state=recurrence))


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
