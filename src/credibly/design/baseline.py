"""The knots of a baseline hazard, which are learnt from the fitted times and then kept."""

import numpy as np

from credibly.terms.scope import Scope

ORDER = 4  # cubic splines
DEFAULT_SPLINES, MOST_SPLINES = 5, 12
KEY = "baseline knots"


def knot_names(splines: int) -> tuple[str, ...]:
    """Their keys in `Rows.data`: the inner knots, and the last. The first is at zero."""
    return tuple(f"knot[{k}]" for k in range(splines - ORDER + 1))


def place_knots(events: np.ndarray, times: np.ndarray, splines: int) -> list[float]:
    """At quantiles of the events' times, as far as ties allow, and just after the last time."""
    last, shares = 1.02 * times.max(initial=0) or 1.0, np.linspace(0, 1, splines - ORDER + 2)[1:-1]
    events = events[events > 0]
    for own in (events, np.unique(events)) if len(events) else ():
        if (np.diff(inner := np.quantile(own, shares)) > 0).all():
            return [*inner.tolist(), float(last)]
    return [*(last * shares).tolist(), float(last)]


def knot_columns(scope: Scope) -> dict[str, np.ndarray]:
    """The knots as the rows' data, so that one compiled density serves any table."""
    knots = scope.memory.values.get(KEY, [])
    names = knot_names(len(knots) + ORDER - 1)
    return {name: np.full(len(scope), knot) for name, knot in zip(names, knots, strict=True)}
