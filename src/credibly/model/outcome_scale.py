"""Where the outcome lies on the link scale and how much it varies, for the default priors."""

import math

import numpy as np
from scipy.special import log_ndtr

from credibly.design import MAIN, Rows
from credibly.design.baseline import middle
from credibly.families import Family, Scale
from credibly.families.density import LEFT, RIGHT
from credibly.families.family import TRIALS
from credibly.families.links import LINKS
from credibly.model.typical_changes import Sides
from credibly.priors import UNIT


def outcome_scale(family: Family, rows: Rows) -> Scale:
    coefficients = rows.matrices[MAIN].X.shape[1] if len(rows) else 0
    centre, spread, y, _ = _placed(family, rows)
    return Scale(centre if abs(centre) > 1e-12 * spread else 0.0, spread, y, coefficients)


def _placed(family: Family, rows: Rows) -> Scale:
    assert rows.y is not None
    y, offset = rows.y, rows.matrices[MAIN].offset
    if family.link == "identity" and family.range(family.main) == UNIT:
        return Scale(0.5, 0.2, y)
    if len(y) == 0:
        lower, upper = family.predictor_range
        return Scale(float(lower == 0) - float(upper == 0), 1.0, np.ones(1))
    code, limit = rows.data.get("cens", np.zeros(len(y))), rows.data.get("cens_upper", y)
    # Values that the true outcomes are at most. A row censored on the right has none.
    ceilings = y if (code == 1).all() else np.where(code == 2, limit, y)[code != 1]
    if family.categories or LINKS[family.link].range == UNIT:
        return Scale(0.0 - float(offset.mean()), 1.0, ceilings)
    if family.knots:  # a constant hazard's integral up to the middle knot
        end = np.exp(rows.data[family.knots[middle(len(family.knots))]][0])
        at_risk = (y.clip(0, end) - rows.data.get("lb", np.zeros(1)).clip(0, end)) / end
        rate = max((ceilings <= end).sum(), 1) / (at_risk @ np.exp(offset) or len(y))
        return Scale(float(np.log(rate)), 1.0, ceilings)
    if family.link == "tan_half":  # its slope is (1 + eta^2) / 2
        centre = float(np.tan(np.angle(np.exp(1j * y).mean()) / 2).clip(-10, 10))
        return Scale(centre - float(offset.mean()), (1 + centre**2) / 2, y)
    if family.chooses and not family.log_scale:  # a drift, whose units are those of 1 / sqrt(time)
        rate = float(1 / np.sqrt(y.mean()))
        centre = (
            0.0 if family.link == "identity" else float(LINKS[family.link].forward(np.array(rate)))
        )
        return Scale(centre - float(offset.mean()), 1.0 if family.link == "log" else rate, y)
    if family.link != "identity":
        return Scale(*_through_link(family, rows, len(ceilings)), ceilings)
    centre, spread = _on_own_scale(family, rows.take(y > 0) if family.log_scale else rows)
    if family.log_scale and family.support == "positive" and len(family.parameters) > 1:
        spread = max(spread, 1.0)  # another parameter may shift y, and so narrow log y
    return Scale(centre, spread, ceilings)


def outcome_sides(family: Family, rows: Rows) -> Sides | None:
    """Which way each row bounds its linear predictor; None if every row bounds it both ways."""
    y, code = np.asarray(rows.y), rows.data.get("cens", 0)
    up: np.ndarray = np.ones(len(y))
    down = up
    if family.parts:
        return None
    if family.knots:  # a higher hazard means a shorter time
        code = np.negative(code)
    elif TRIALS in rows.data:
        up, down = y, rows.data[TRIALS] - y
    elif family.support in ("binary", "ordered", "categorical") and len(y):
        up, down = y > y.min(), y < y.max()
    elif family.link in ("log", "softplus"):
        up = y > 0
    sides = Sides(up * (code != LEFT) * rows.weights, down * (code != RIGHT) * rows.weights)
    return None if all(side.all() for side in sides) else sides


def _through_link(family: Family, rows: Rows, events: int) -> tuple[float, float]:
    """The link of the mean outcome, and how far it moves with a typical change in that mean."""
    y, offset = np.asarray(rows.y), rows.matrices[MAIN].offset
    mean = y.mean() if y.mean() > 0 else np.abs(y).mean() or 0.5 / len(y)
    mean *= len(y) / events  # the time at risk for each event
    if family.range(family.main) == UNIT:  # a start must leave every row's probability below one
        share = min(mean / np.mean(rows.data.get(TRIALS, 1)), 0.9)
        return float(np.log(share) - offset.max()), 1.0
    if family.link == "log":
        return float(np.log(mean) - np.log(np.exp(offset).mean())), 1.0
    ratio = np.clip(1 + y.std() / mean, 1.01, math.e) if np.ptp(y) else math.e
    centre, *moved = LINKS[family.link].forward(mean * ratio ** np.array([0.0, -1.0, 1.0]))
    return float(centre - offset.mean()), float(np.abs(moved - centre).max())


def _on_own_scale(family: Family, rows: Rows) -> tuple[float, float]:
    """The mean and sd of y or log y. What is recorded varies less if censored or truncated."""
    if not len(rows):
        return 0.0, 1.0

    def placed(y: np.ndarray | None) -> np.ndarray:
        with np.errstate(divide="ignore"):
            own = np.log(np.maximum(np.asarray(y), 0)) if family.log_scale else y
        return own - rows.matrices[MAIN].offset

    values = placed(rows.y)
    variance = values.var(ddof=1) if len(values) > 1 else 0.0
    spread = np.sqrt(max(variance, np.median(rows.data.get("se", 0.0)) ** 2))
    centre, spread = values.mean(), spread or abs(values.mean()) or 1
    # Outcomes piled against a bound, a mean gap of one sd, are only the tail of their distribution.
    gaps = [np.abs(values - placed(rows.data[k])).mean() for k in ("lb", "ub") if k in rows.data]
    widening = np.interp(min(gaps, default=np.inf) / spread, [1, 2], [4, 1])
    if (code := rows.data.get("cens")) is not None:
        shift, ratio = _censored_normal((values - centre) / spread, code, rows.weights)
        centre, spread = centre + shift * spread, max(ratio, 1) * spread
    return float(centre), float(widening * spread)


def _censored_normal(z: np.ndarray, code: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The likeliest mean and sd. A weak penalty keeps them finite if no value was seen."""
    from scipy.optimize import minimize

    seen, weights = np.abs(code) != 1, weights / weights.mean()

    def loss(x: np.ndarray) -> float:
        scores = (z - x[0]) / np.exp(x[1])
        exact = weights[seen] @ (scores[seen] ** 2 / 2 + x[1])
        hidden = weights[~seen] @ log_ndtr(-(code * scores)[~seen])
        return (exact - hidden + (x[0] / 30) ** 2 + (x[1] / 2) ** 2) / len(z)

    shift, log_ratio = minimize(loss, np.zeros(2), tol=1e-7).x.round(3)
    return shift, np.exp(log_ratio)
