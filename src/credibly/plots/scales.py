"""Axes for skewed outcomes, ratios and dates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import ModelError

LOPSIDED = 8  # times as far above the median as below it; an exponential reaches under 6
SPAN = 20  # from the least positive value to the 99th percentile

type Function = Callable[[Any], Any]


def log_unit(y: np.ndarray, log: bool | None = None, zero: bool = False) -> float | None:
    """None for a plain axis, and 0 for a logarithmic one, which very skewed values get by default.

    Where some values are zero, or what is drawn beside them may reach `zero`, it is the size below
    which the logarithm gives way to a line.
    """
    y = y[np.isfinite(y)]
    positive = y[y > 0]
    if log and (y.min(initial=0) < 0 or not len(positive)):
        raise ModelError("A log axis needs values from zero up, but some are negative.")
    if not (log or (log is None and _is_very_skewed(y, positive))):
        return None
    if y.min() > 0 and not zero:
        return 0.0
    return float(10 ** np.round(np.log10(np.quantile(positive, 0.1))))


def _is_very_skewed(y: np.ndarray, positive: np.ndarray) -> bool:
    if len(positive) < 10 or y.min() < 0:
        return False
    low, middle, high = np.quantile(y, [0.01, 0.5, 0.99])
    return high - middle > LOPSIDED * (middle - low) and high > SPAN * positive.min()


def functions(unit: float | None) -> tuple[Function, Function]:
    """From values to places along such an axis, and back."""
    if unit is None:
        return np.asarray, np.asarray
    if unit:
        return (lambda y: np.arcsinh(2 * y / unit)), (lambda x: np.sinh(x) * unit / 2)
    return (lambda y: np.log(np.maximum(y, np.finfo(float).tiny))), np.exp


def steps(low: float, high: float, count: int, unit: float | None) -> np.ndarray:
    """Values that lie evenly along such an axis."""
    forward, back = functions(unit)
    return np.r_[low, back(np.linspace(forward(low), forward(high), count))[1:-1], high]


def note(unit: float | None) -> str:
    return "" if unit is None else " (log scale, linear near 0)" if unit else " (log scale)"


def set_log(axes: Any, which: str, unit: float | None) -> None:
    """Make the "x" or "y" axis logarithmic, with plain numbers on it."""
    from matplotlib import ticker

    if unit is None:
        return
    axis, set_scale = getattr(axes, f"{which}axis"), getattr(axes, f"set_{which}scale")
    if unit:
        set_scale("asinh", linear_width=unit / 2)
        axis.set_major_locator(locator := ticker.SymmetricalLogLocator(base=10, linthresh=unit))
        locator.set_params(numticks=6)
        axis.set_minor_locator(ticker.NullLocator())
    else:
        set_scale("log")
        decades = np.ptp(np.log10(np.abs(axis.get_view_interval())))
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
        axis.set_minor_formatter(ticker.NullFormatter())
    axis.set_major_formatter(_plain)


def _plain(value: float, _: object) -> str:
    text = f"{value:,.10g}" if 1e-4 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("-", "−")


def places(values: Any) -> np.ndarray:
    """A column's values as Matplotlib takes them. Durations are in days."""
    index = pd.Index(values)
    if isinstance(index, pd.DatetimeIndex):
        return index.tz_localize(None).to_numpy()
    return np.asarray(index / pd.Timedelta(days=1) if index.dtype.kind == "m" else index, float)


def name_along(axis: Any, values: Any) -> str:
    """Set up an axis for the `places` of a column, and give its label."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    if values.dtype.kind == "M":
        axis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    elif values.dtype.kind in "iuf" and not (np.asarray(values) % 1).any():
        axis.axes.locator_params(axis=axis.axis_name, integer=True)
    return f"{values.name}{' (days)' * (values.dtype.kind == 'm')}"
