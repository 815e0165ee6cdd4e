"""The knots of a baseline hazard, which are learnt from the fitted times and then kept."""

import numpy as np

from credibly.terms.scope import Scope

MOST = 15  # pieces between knots, each of which brings one parameter
KEY = "baseline knots"


def knot_names(count: int) -> tuple[str, ...]:
    """Their keys in `Rows.data`."""
    return tuple(f"knot[{k}]" for k in range(count))


def middle(count: int) -> int:
    """The knot at which the main parameter is the cumulative hazard."""
    return (count - 1) // 2


def place_knots(events: np.ndarray, times: np.ndarray, pieces: int | None) -> list[float]:
    """Logs of times: just before the first event, at quantiles of the events, and after all times.

    The quantiles crowd towards the ends, where events are sparse and hazards bend most. By default
    their number grows as the cube root of the events'. Ties may leave fewer.
    """
    events, times = (np.log(own[own > 0]) for own in (events, times))
    if not len(events):
        events = times = times if len(times) else np.zeros(1)
    pieces = pieces or int(np.clip(round(len(events) ** (1 / 3)), 2, 9))
    first, last = events.min(), times.max()
    margin = (last - first) / 200 or 0.01
    shares = (1 - np.cos(np.linspace(0, np.pi, pieces + 1)[1:-1])) / 2
    inner = np.unique(np.quantile(events, shares))
    return np.r_[first - margin, inner[(first < inner) & (inner < last)], last + margin].tolist()


def knot_columns(scope: Scope) -> dict[str, np.ndarray]:
    """The knots as the rows' data, so that one compiled density serves any table."""
    knots = scope.memory.values.get(KEY, [])
    names = knot_names(len(knots))
    return {name: np.full(len(scope), knot) for name, knot in zip(names, knots, strict=True)}
