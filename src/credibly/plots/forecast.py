"""A fan of predictions beyond the data."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.errors import ModelError, check_count
from credibly.model.joint.views import by_observed_outcome
from credibly.plots import scales, style
from credibly.plots.labels import label, label_figure, legend, percent, setting
from credibly.posterior.future import Later
from credibly.posterior.grouping import Names
from credibly.posterior.prediction import predict
from credibly.regression import Model
from credibly.resources import Seed, whole_seed

MOST_SERIES = 24


@by_observed_outcome
def plot_forecast(
    idata: xr.DataTree,
    data: Any,
    time: str | None = None,
    by: Names = None,
    prob: float | Sequence[float] = (0.5, 0.8, tables.PROB),
    *,
    history: int | None = None,
    log: bool | None = None,
    seed: Seed = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw the fitted series, and after it `predict` on later rows as a fan about the median.

    Parameters
    ----------
    data
        How many times to forecast, or the later rows. Any outcomes that those have are drawn, and
        play no part in the forecast.
    time, by
        As in `forecast`. Each series gets a panel, up to 24 of them.
    prob
        The probability inside each band.
    history
        Draw only this many of each series' last fitted rows.
    log
        Whether the outcome's axis is logarithmic. By default it is if the outcome is very skewed.
    seed, **options
        As in `predict`.

    Returns
    -------
    Figure

    Examples
    --------
    >>> cr.plot_forecast(idata, 12)
    >>> cr.plot_forecast(idata, {"year": range(1973, 1990)})
    """
    model, seed = Model.from_fit(idata), whole_seed(seed)
    design = model.spec.design
    if design.response.levels:
        raise ModelError("A fan needs an outcome that is a number. Use cr.plot_effects with at=.")
    probs = list(prob) if np.iterable(prob) else [prob]
    if not [*map(tables.tails, probs)]:
        raise ModelError("prob is a probability, or a list such as [0.5, 0.95].")
    data, blind, later, time, by = Later.of(model, data, time, by)
    if later.empty or later.duplicated([time, *by]).any():
        raise ModelError(
            f"A fan needs one complete row for each {time} in a series. Name the columns that tell "
            "series apart in by=, or give the rows of one."
        )
    past = model.frame.reset_index(drop=True)
    fans = {p: predict(idata, blind, prob=p, seed=seed, **options) for p in sorted(probs)[::-1]}
    y, held_out = pd.Series(model.rows.y), _outcomes(model, data)
    least = min(fan["lower"].min() for fan in fans.values())
    unit = scales.log_unit(y.to_numpy(), log, least <= 0) if log or least >= 0 else None
    series = dict(iter(later.groupby(by, observed=True))) if by else {(): later}
    left_out = f"the first {MOST_SERIES} of {len(series):,} series" * (len(series) > MOST_SERIES)
    series = dict(islice(series.items(), MOST_SERIES))
    size = (7.4, 4.0) if len(series) == 1 else (3.2, 2.3)
    figure, panels = style.panels(
        len(series), 3 + (len(series) > 9), size, ax, sharex=True, sharey=True
    )
    entries: dict[str, Any] = {}
    for axes, (key, rows) in zip(panels, series.items(), strict=True):
        same = np.all([past[k] == v for k, v in zip(by, key, strict=True)] or [past.index >= 0], 0)
        before, rows = past[time][same].sort_values(), rows[time].sort_values()
        before = before if history is None else before.iloc[-check_count("history", history) :]
        look = {"color": style.INK, "lw": 1, "ms": 3 * (len(before) <= 60)}
        joined = "o-" if before.is_unique else "."
        (entries["observed"],) = axes.plot(scales.places(before), y[before.index], joined, **look)
        entries |= _fan(axes, rows, fans, held_out)
        scales.set_log(axes, "y", unit)
        along = scales.name_along(axes.xaxis, pd.concat([before, rows]))
        label(axes, setting(by, key))
    corner = "; ".join(filter(None, [next(iter(fans.values())).columns.name, left_out]))
    outcome = design.response.name + scales.note(unit)
    label_figure(figure, corner, along, outcome, panels if len(panels) == 1 else ax)
    legend(figure, entries, "lower" if len(panels) == 1 else "right", ax=ax)
    return figure


def _outcomes(model: Model, data: pd.DataFrame) -> pd.Series:
    """Those that the later rows have, on the scale of the left side."""
    design = model.spec.design
    if not {*design.trees.variables(weights=False)} <= {*data}:
        return pd.Series(dtype=float)
    _, complete, rows = design.read(data, response=True, weights=False)
    return pd.Series(rows.y, data.index[complete])


def _fan(
    axes: Any, times: pd.Series, fans: dict[float, pd.DataFrame], held_out: pd.Series
) -> dict[str, Any]:
    from matplotlib import colormaps

    x, entries = scales.places(times), {}
    shades = colormaps["Blues"](np.linspace(0.18, 0.5, len(fans)))
    for (prob, fan), shade in zip(fans.items(), shades, strict=True):
        rows = fan.loc[times.index]
        look = {"color": shade, "lw": 6 * (len(x) == 1), "zorder": 0}
        entries[percent(prob)] = axes.fill_between(x, rows["lower"], rows["upper"], **look)
    (entries["median"],) = axes.plot(
        x, rows["median"], "-" if len(x) > 1 else "o", color=style.BLUE
    )
    if (seen := held_out.reindex(times.index)).notna().any():
        (entries["not fitted"],) = axes.plot(x, seen, "o", color=style.RED, ms=3)
    return dict(reversed(entries.items()))
