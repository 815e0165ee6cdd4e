"""The figure of `survival`."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks import curves
from credibly.draws import tables
from credibly.model.joint.views import by_observed_outcome
from credibly.plots import captions, scales, style
from credibly.plots.labels import label, label_figure, legend, percent, setting, short
from credibly.plots.shapes import is_ordered, parts_of
from credibly.posterior.grouping import Names, names_in
from credibly.posterior.scenarios import is_discrete
from credibly.posterior.survival import survival
from credibly.regression import Model

POINTS = 40
_QUANTITIES = {
    "survival": "share surviving",
    "rmst": "restricted mean",
    "hazard": "hazard",
    "hazard_ratio": "hazard ratio",
}


@by_observed_outcome
def plot_survival(
    idata: xr.DataTree,
    times: object = None,
    term: Names = None,
    at: object = None,
    by: Names = None,
    kind: str = "survival",
    prob: float = tables.PROB,
    *,
    observed: bool = True,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw `survival`: a curve and band for each value of `term`, on the Kaplan-Meier steps.

    Parameters
    ----------
    times
        The times to join, or one time at which the curves end. By default, the last observed.
    idata, term, at, by, kind, prob, **options
        As in `survival`.
    observed
        Whether to draw the steps. They are of the rows that have each value, and adjust for
        nothing. There are none for a measurement, or under left or interval censoring.

    Examples
    --------
    >>> cr.plot_survival(idata, term="trt")
    """
    from matplotlib.lines import Line2D

    model = Model.from_fit(idata)
    if isinstance(times, str) and term is None:
        times, term = None, times
    logged, how = model.spec.design.trees.left.y.op == "log", options.get("how")
    in_units: Any = np.exp if logged else np.asarray
    seen = in_units(model.rows.y)
    if (times is None or isinstance(times, Real)) and seen.min(initial=0) >= 0 and len(seen):
        # Closer together at first, where a curve bends most.
        steps = np.linspace(0, 1, options.pop("points", POINTS))[
            int(kind != "survival" or bool(how)) :
        ]
        times = (seen.max() if times is None else times) * steps**2
    table = survival(idata, times, term, at, by, kind, prob=prob, **options)
    (*names, time), centre = table.index.names, tables.centre(table)
    held, within = captions.treatment(model.frame, at, by, names_in(model.frame, term), table.index)
    own_rows = options.get("data") is None and options.get("weights") is None
    steps_wanted = observed and own_rows and kind == "survival" and not how
    parts, keys = parts_of(table, names[:-1]), list(parts_of(table, names[-1:]))
    ordered = bool(names) and not how and names[-1] in model.frame
    colours = style.colours(len(keys), ordered and is_ordered(model.frame[names[-1]]))
    figure, panels = style.panels(len(parts), ax=ax, sharey=True)
    lines, marks = {}, {}
    for axes, (key, part) in zip(panels, parts.items(), strict=True):
        for line, rows in parts_of(part, names[-1:]).items():
            rows, colour = rows.sort_index(level=time), colours[keys.index(line)]
            x = rows.index.get_level_values(time)
            axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.2, lw=0)
            (lines[line],) = axes.plot(x, rows[centre], color=colour, lw=1.8)
            where = held | dict(zip(names, key + line, strict=True))
            if steps_wanted and (found := _kaplan_meier(model, where, in_units)):
                look = {"where": "post", "color": colour, "lw": 0.8}
                axes.step(*found, **look)
                marks["Kaplan–Meier"] = Line2D([], [], color=style.GREY, lw=0.8)
        axes.set_xlim(min(x.min(), 0), x.max() if len(x) > 1 else None)
        _frame(axes, kind, how)
        label(axes, setting(names[:-1], key))
    table = table.rename_axis(columns=str(table.columns.name).partition("; ")[2])
    caption = captions.adjustment(model.spec, table, held, within, compared=term is not None)
    y = _QUANTITIES[kind] + (f": {how.replace('_', ' ')}" if how and kind != "hazard_ratio" else "")
    y += " (posterior median)" * (centre == "median") + f", with {percent(prob)} interval"
    outcome = (
        ", ".join(model.spec.design.trees.left.y.variables)
        if logged
        else model.spec.design.response.name
    )
    label_figure(figure, caption, outcome, y, panels if len(panels) == 1 else ax)
    entries = dict(zip(short([key[0] for key in keys if key]), map(lines.get, keys), strict=False))
    if entries | marks:
        legend(figure, entries | marks, "right" if entries else "lower", "".join(names[-1:]), ax)
    return figure


def _frame(axes: Any, kind: str, how: str | None) -> None:
    if kind == "hazard_ratio" or how in ("ratio", "odds_ratio"):
        axes.axhline(1, color=style.GREY, lw=0.8, zorder=0)
        scales.set_log(axes, "y", 0)
    elif how:
        axes.axhline(0, color=style.GREY, lw=0.8, zorder=0)
    else:
        axes.set_ylim(0, 1.02 if kind == "survival" else None)


def _kaplan_meier(model: Model, where: dict[str, Any], in_units: Any) -> curves.Curve | None:
    frame, rows = model.frame, model.rows
    censoring = rows.data.get("cens", np.zeros(len(rows)))
    plain = np.isin(censoring, [0, 1]).all() and "ub" not in rows.data
    if not plain or not all(is_discrete(frame[name]) for name in where):
        return None
    matches = (frame[list(where)] == pd.Series(where, dtype=object)).all(axis=1).to_numpy()
    if not (chosen := matches & (rows.weights > 0)).any():
        return None
    own, y = rows.take(np.flatnonzero(chosen)), np.asarray(rows.y)[chosen]
    times, cdf = curves.kaplan_meier(y, censoring[chosen] == 1, own.weights, own.data.get("lb"))
    times = in_units(times)
    return np.r_[min(times[0], 0), times], np.r_[1, 1 - cdf]
