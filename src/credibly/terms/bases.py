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
    return _straight_beyond(spline, x, knots) @ np.linalg.qr(bends.T, "complete").Q[:, 2:]


def learn_smooth(x: np.ndarray, k: int) -> State:
    """The mixed-model form of a cubic regression spline with k knots (Wood 2004, JASA 99).

    With β the values at the knots, the penalty ∫f''² is β'Sβ. For the positive eigenvalues Λ of S
    and their vectors U, β = UΛ^(-1/2)b turns it into b'b, so b is independent normal. The null
    space is the straight lines. Adding a line changes no penalty, so each function has its
    least-squares line on the training rows taken off.
    """
    centre, spread = float(x.mean()), float(x.std())
    t = (x - centre) / spread
    knots = np.quantile(np.unique(t), np.linspace(0, 1, k))
    # f'' is piecewise linear through the rows of `bend`, so its square integrates exactly.
    bend, h = _through(knots, np.eye(k))(knots[1:-1], 2), np.diff(knots)
    gram = np.diag((h[:-1] + h[1:]) / 3) + np.diag(h[1:-1] / 6, 1) + np.diag(h[1:-1] / 6, -1)
    # S = R'R; decomposing R and not S keeps the small eigenvalues of uneven knots.
    _, roots, vectors = np.linalg.svd(np.linalg.cholesky(gram).T @ bend, full_matrices=False)
    values = (vectors.T / roots)[:, ::-1]
    values *= np.where(values[0] < 0, -1, 1)
    Z = _through(knots, values)(t)
    level, slope = Z.mean(axis=0), t @ Z / len(t)
    Z -= level + np.outer(t, slope)
    values = (values - level - np.outer(knots, slope)) / np.sqrt(np.vdot(Z, Z) / len(t))
    return {"centre": centre, "spread": spread, "knots": knots.tolist(), "values": values.tolist()}


def smooth(x: np.ndarray, state: State) -> np.ndarray:
    """The penalised columns, which go on straight beyond the knots."""
    knots = state["knots"]
    return _straight_beyond(_through(knots, state["values"]), standard(x, state), knots)


def _straight_beyond(spline: Any, x: np.ndarray, knots: list[float]) -> np.ndarray:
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


def _through(knots: Any, values: Any) -> Any:
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, values, bc_type="natural")
