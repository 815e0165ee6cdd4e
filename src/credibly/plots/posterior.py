"""Plots of single distributions: parameters' marginals, and rows' predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks import curves
from credibly.draws import tables
from credibly.errors import ModelError, listing, unknown
from credibly.model.inference_data import specification
from credibly.model.joint.views import by_observed_outcome
from credibly.model.parts import COEFFICIENT, kinds
from credibly.plots import intervals, scales, style
from credibly.plots.labels import label, label_figure, legend, name_ticks, number, percent
from credibly.posterior import ratings
from credibly.posterior.measures import KINDS as MEASURES, measure_of, with_stand_ins
from credibly.posterior.predictive import Predictive
from credibly.posterior.quantities import quantities
from credibly.posterior.summary import inclusion, labelled_draws
from credibly.resources import Seed

KINDS = ("density", "intervals")
MOST_DENSITIES = 6  # by default


def plot_posterior(
    idata: xr.DataTree | xr.DataArray,
    names: str | Iterable[str] | None = None,
    prob: float = tables.PROB,
    *,
    kind: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw each parameter's posterior, with its mean and interval.

    The median stands in for a mean that a few draws rule.

    For an average, a bar at zero is as high as the probability that the term is left out, and the
    density's peak is as high as the probability that it is in.

    Parameters
    ----------
    idata
        A fit, an average, prior draws, or the draws that an answer gives with `summary=False`.
    names
        Rows of the summary, or whole variables such as `"r(1|g)"`. By default all the rows, or
        for a single `ax` the coefficients other than intercepts.
    kind
        `"density"` gives each a panel, and is the default for an average and up to six parameters.
        `"intervals"` gives each a row beside a line at zero.
    ax
        Your own axes, one for each panel.

    Examples
    --------
    >>> cr.plot_posterior(idata, ["mom_iq", "sigma"])
    >>> cr.plot_posterior(cr.contrast(idata, "mom_hs", summary=False))
    """
    tables.tails(prob)
    if kind not in (None, *KINDS):
        raise unknown("kind of plot", kind, KINDS)
    if isinstance(idata, xr.DataArray):
        draws, exact, kind_of = _of_array(idata, names), None, {}
    elif names is None:
        draws, exact, kind_of = quantities(idata), inclusion(idata), kinds(specification(idata))
    else:
        draws, exact, kind_of = labelled_draws(idata, names), inclusion(idata), {}
    if style.is_single(ax):
        draws = {k: v for k, v in draws.items() if kind_of.get(k) == COEFFICIENT} or draws
        kind_of = {}
    most = MOST_DENSITIES if exact is None else style.FIRST_PANELS if names else len(draws)
    many = len(draws) > (1 if style.is_single(ax) or isinstance(idata, xr.DataArray) else most)
    if kind == "intervals" or (kind is None and many):
        figure = intervals.draw_posteriors(draws, kind_of, prob, ax)
    else:
        figure = _densities(draws, exact, prob, ax)
    if isinstance(idata, xr.DataArray) and (caption := idata.attrs.get("caption")):
        label_figure(figure, caption, ax=ax)
    return figure


def _of_array(array: xr.DataArray, names: object) -> dict[str, np.ndarray]:
    if names is not None:
        raise ModelError("names= is for a fit. Choose among an array's draws with its .sel().")
    if not {"chain", "draw"} <= set(array.dims):
        raise ModelError("An array of draws has the dimensions chain and draw. Do not average it.")
    array = array.transpose("chain", "draw", ...)
    labels = [
        [
            own if isinstance(own, str) else f"{dim} = {tables.brief(own)}"
            for own in array.get_index(dim)
        ]
        for dim in array.dims[2:]
    ]
    columns = array.values.reshape(-1, *array.shape[2:]).astype(float)
    return {
        ", ".join(own[k] for own, k in zip(labels, at, strict=True))
        or str(array.name or "quantity"): columns[:, *at]
        for at in np.ndindex(columns.shape[1:])
        if not np.isnan(columns[:, *at]).all()
    }


def _densities(
    draws: dict[str, np.ndarray], exact: pd.DataFrame | None, prob: float, ax: Any
) -> Any:
    included = pd.Series(1.0, list(draws))
    if exact is not None:
        included.update(exact["probability"])
    shown = included.iloc[style.foremost(included, style.FIRST_PANELS)]
    figure, panels = style.panels(len(shown), size=(3.4, 2.3), ax=ax)
    for (name, chance), axes in zip(shown.items(), panels, strict=True):
        label(axes, name)
        if chance < 1 - 1e-9:
            _spike_and_slab(axes, draws[name], chance)
        else:
            _density(axes, draws[name], prob)
    if len(shown) < len(draws):
        which = "first" if exact is None else "likeliest"
        label_figure(figure, f"The {which} {len(shown)} of {len(draws)} parameters", ax=ax)
    return figure


@by_observed_outcome
def plot_prediction(
    idata: xr.DataTree,
    rows: object = None,
    data: object = None,
    kind: str = "response",
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
    *,
    parameter: str | None = None,
    log: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw the predictive distribution of a few rows, and the outcome of those that were fitted.

    Parameters
    ----------
    rows
        An index label or a list of them; by default the first four rows, or as many as `ax` has.
        A table or a dict of columns stands for `data`.
    data, kind, groups, prob, seed, parameter
        As in `predict`.
    log
        Whether a density's axis is logarithmic. By default it is if the draws are very skewed.

    Examples
    --------
    >>> cr.plot_prediction(idata, rows=[0, 7])
    """
    tables.tails(prob)
    if data is None and (isinstance(rows, dict) or hasattr(rows, "columns")):
        rows, data = None, rows
    measure = measure_of(idata, kind, parameter, ("response", *MEASURES))
    kind = kind if parameter is None else "parameter"
    predictive = Predictive(idata, with_stand_ins(idata, data, measure), groups=groups, seed=seed)
    positions = _positions(
        predictive.index[predictive.complete], rows, 4 if ax is None else np.size(ax)
    )
    figure, panels = style.panels(len(positions), ax=ax)
    entries = {}
    chosen, response = predictive.take(positions), predictive.spec.design.response
    chances = bool(response.levels and kind == "response") or measure.labels(chosen) is not None
    if chances and kind == "linear":
        raise ModelError("Each category has its own linear predictor. Use kind='mean'.")
    found = chosen.stack(lambda c: (c.chances() if chances else measure.draws(c)).swapaxes(0, 1))
    for place, (axes, draws) in enumerate(zip(panels, found, strict=True)):
        unit = None
        if ratings.is_rating(chosen.spec, kind):
            draws = draws[:, None] == ratings.scale(chosen.spec)
        if draws.ndim == 2:
            axes.bar(np.arange(draws.shape[1]), draws.mean(axis=0), color=style.SKY)
            name_ticks(axes, response.levels or ())
            axes.set_ylabel("probability")
        elif kind == "response" and chosen.spec.likelihood.discrete:
            _counts(axes, draws, prob)
        else:
            _density(axes, draws, prob, unit := scales.log_unit(draws, log))
        if chosen.rows.y is not None and (chances or kind == "response"):
            censored = "cens" in chosen.rows.data and chosen.rows.data["cens"][place]
            word, dashes = ("censored at", "--") if censored else ("observed", "-")
            y = chosen.rows.y[place]
            entries[word] = axes.axvline(y, ymax=0.85, color=style.RED, linestyle=dashes)
        x = parameter or response.name + ("" if kind == "response" else f" ({kind})")
        label(axes, f"row {chosen.index[place]}", x + scales.note(unit))
    if entries:
        legend(figure, entries, ax=ax)
    return figure


def _positions(index: pd.Index, rows: object, first: int) -> np.ndarray:
    if rows is None:
        return np.arange(min(first, len(index)))
    several = np.iterable(rows) and not isinstance(rows, str | tuple)
    wanted = list(rows) if several else [rows]  # type: ignore[call-overload]
    if missing := [label for label in wanted if label not in index]:
        raise ModelError(
            f"No complete row has the index label {listing(missing)}. The labels begin "
            f"{listing(index, 5)}."
        )
    return index.get_indexer_for(wanted)


def _density(axes: Any, draws: np.ndarray, prob: float, unit: float | None = None) -> None:
    forward, back = scales.functions(unit)
    (places, height), table = curves.density(forward(draws)), tables.describe(draws, prob=prob)
    x = back(places)
    centre, spread = tables.centre(table), tables.spread(table).item()
    middle, lower, upper = table[[centre, "lower", "upper"]].iloc[0]
    axes.plot(x, height, color=style.BLUE)
    axes.fill_between(
        x, height, where=(lower <= x) & (x <= upper), color=style.SKY, alpha=0.4, lw=0
    )
    if x[0] <= middle <= x[-1]:
        axes.vlines(middle, 0, np.interp(middle, x, height) or 1, color=style.BLUE, lw=1)
    axes.set_ylim(0, 1.3 * (height.max() or 1))
    style.without_y(axes)
    scales.set_log(axes, "x", unit)
    shown, low, high = (number(value, spread) for value in (middle, lower, upper))
    _caption(axes, f"{centre} {shown}; {percent(prob)}: {low} to {high}")


def _caption(axes: Any, words: str) -> None:
    axes.text(0.5, 1, words, transform=axes.transAxes, ha="center", va="top", fontsize="small")


def _spike_and_slab(axes: Any, draws: np.ndarray, included: float) -> None:
    if len(slab := draws[draws != 0]) > 1:
        x, height = curves.density(slab)
        axes.locator_params(axis="x", nbins=5)
        scaled = included * height / (height.max() or 1)
        axes.plot(x, scaled, color=style.BLUE)
        axes.fill_between(x, scaled, color=style.SKY, alpha=0.4, lw=0)
    else:
        axes.set_xticks([0])
    axes.vlines(0, 0, 1 - included, color=style.INK, lw=4)
    axes.set(ylim=(0, 1.17), yticks=[0, 0.5, 1], ylabel="probability")
    _caption(axes, f"left out (bar): {1 - included:.2f}; included: {included:.2f}")


def _counts(axes: Any, draws: np.ndarray, prob: float) -> None:
    edges = curves.count_edges(draws, draws)
    _, _, lower, upper, _ = tables.moments(draws, prob, discrete=True)[0]
    inside = (edges[1:] > lower) & (edges[:-1] < upper)
    shares = curves.tally(draws[None], edges, None)[0] / len(draws)
    colours = np.where(inside, style.SKY, style.PALE)
    x, widths = curves.bar_places(edges)
    axes.bar(x, shares, widths, color=colours)
    axes.locator_params(axis="x", integer=True)
    axes.set_ylabel("probability")
