"""The picture of predictive coverage."""

from typing import Any

import numpy as np
import xarray as xr

from credibly.checks import curves
from credibly.checks.censoring import limits
from credibly.checks.coverage import Covered, covered
from credibly.checks.intervals import Intervals
from credibly.draws import tables
from credibly.model.joint.views import by_observed_outcome
from credibly.plots import style
from credibly.plots.labels import label, label_figure, percent, setting
from credibly.posterior.weights import row_weights
from credibly.resources import Seed

MOST_POINTS = 5000
REACH = 4  # half-widths from an interval's middle, beyond which a miss is drawn at the edge


@by_observed_outcome
def plot_coverage(
    idata: xr.DataTree,
    prob: float = tables.PROB,
    data: object = None,
    loo: bool = False,
    by: object = None,
    seed: Seed = None,
    draws: int | None = None,
    *,
    ax: Any = None,
) -> Any:
    """Draw each outcome on its interval, rescaled to [-1, 1]; the widths; and the errors.

    Misses are red diamonds. Unordered categories have no widths or errors.

    Parameters
    ----------
    idata, prob, data, loo, by, seed, draws
        As in `coverage`. `by` gives each group its own panels.
    ax
        Your own axes, one for each panel. A single one gets the first panel.

    Examples
    --------
    >>> cr.plot_coverage(idata, loo=True)
    """
    tables.tails(prob)
    checked = covered(idata, prob, data, loo, by, seed, draws)
    return draw_coverage(checked, prob, by is not None, ax)


def draw_coverage(checked: Covered, prob: float, grouped: bool = False, ax: Any = None) -> Any:
    """The figure for one of the probabilities that were checked."""
    table, predictive, found, groups = checked
    at, response = table["prob"].tolist().index(prob), predictive.spec.design.response
    table = table[table["prob"] == prob]
    exact, weights = np.equal(*limits(predictive.rows)), row_weights(predictive.rows)
    each = 1 if predictive.spec.family.support == "categorical" or style.is_single(ax) else 3
    figure, panels = style.panels(each * len(table), 3, None if each == 1 else (3.3, 3.1), ax)
    for code, row in enumerate(table.itertuples()):
        first, *others = panels[each * code : each * (code + 1)]
        own = np.flatnonzero((groups.codes == code) & (weights > 0))
        _rescaled(first, found, at, exact, own, predictive.spec.likelihood.discrete)
        name = setting(groups.labels.names, groups.labels[code]) if grouped else ""
        label(first, name, note=f"{row.covered:.1%} covered, {row.expected:.1%} expected")
        if others:
            widths, errors = others
            _histogram(widths, found.upper[own, at] - found.lower[own, at], weights[own])
            label(widths, "Widths of the intervals", f"width in {response.name}", "rows")
            own = own[exact[own]]
            _histogram(errors, found.y[own] - found.mean[own], weights[own])
            label(errors, "Observed − predicted", f"error in {response.name}", "rows")
            errors.axvline(0, color=style.INK, lw=1)
    scope = table.attrs["scope"]
    title = f"{percent(prob)} predictive intervals for {response.name}, {scope}"
    label_figure(figure, title, ax=None if ax is None else panels[::each])
    return figure


def _rescaled(
    axes: Any, found: Intervals, at: int, exact: np.ndarray, rows: np.ndarray, whole: bool
) -> None:
    shown = np.unique(np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).astype(int))
    x = "row" if len(shown) == len(rows) else f"row ({len(shown):,} of {len(rows):,} shown)"
    rows = rows[shown]
    lower, upper = found.lower[rows, at], found.upper[rows, at]
    half = (upper - lower + whole) / 2  # a whole number stands for the unit around it
    with np.errstate(all="ignore"):
        place = np.nan_to_num((found.y[rows] - (lower + upper) / 2) / half).clip(-REACH, REACH)
    missed = (found.below + found.above)[rows, at] > 1 - 1e-9
    axes.axhspan(-1, 1, color=style.PALE, lw=0)
    for chosen, colour, mark in ((~missed, style.BLUE, "o"), (missed, style.RED, "D")):
        for known, face in ((exact[rows], colour), (~exact[rows], "none")):
            points = chosen & known
            axes.plot(rows[points], place[points], mark, ms=3, color=colour, mfc=face, mew=0.6)
    axes.locator_params(axis="x", nbins=4, integer=True)
    label(axes, x=x + ("" if exact.all() else "; open: censored"), y="place in interval")


def _histogram(axes: Any, values: np.ndarray, weights: np.ndarray) -> None:
    low, high = curves.bulk(values)
    pad = 0 if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 0.5
    counts, edges = np.histogram(
        values.clip(low, high), 30, (low - pad, high + pad), weights=weights
    )
    axes.stairs(counts, edges, fill=True, color=style.SKY)
    axes.locator_params(axis="x", nbins=4)
