"""Plots of single distributions: parameters' marginals, and rows' predictions."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks import curves
from credibly.draws import tables
from credibly.errors import ModelError, listing
from credibly.plots import style
from credibly.plots.labels import label, label_figure, legend, name_ticks, number
from credibly.posterior import ratings
from credibly.posterior.predictive import Predictive, with_stand_ins
from credibly.posterior.quantities import quantities
from credibly.posterior.summary import inclusion, labelled_draws
from credibly.resources import Seed, slices

MOST_NAMED = 100  # intervals in one panel that each get their name


def plot_posterior(
    idata: xr.DataTree, names: str | Iterable[str] | None = None, prob: float = tables.PROB
) -> Any:
    """Draw each parameter's density, with its mean and interval.

    The median stands in for a mean that a few draws rule.

    For an average, a bar at zero is as high as the probability that the term is left out, and the
    density's peak is as high as the probability that it is in.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    names
        Rows of the summary, or whole variables such as `"r(1|g)"`. By default, the first 24 rows,
        or an average's 24 likeliest. More than 24 are drawn as intervals, in order of their means.

    Examples
    --------
    >>> cr.plot_posterior(idata, ["mom_iq", "sigma"])
    """
    tables.tails(prob)
    draws = quantities(idata) if names is None else labelled_draws(idata, names)
    exact = inclusion(idata)
    if names is not None and len(draws) > style.FIRST_PANELS:
        return _caterpillar(draws, prob)
    included = pd.Series(1.0, list(draws))
    if exact is not None:
        included.update(exact["probability"])
    shown = included.iloc[style.foremost(included, style.FIRST_PANELS)]
    figure, panels = style.panels(len(shown), size=(3.4, 2.3))
    for (name, chance), axes in zip(shown.items(), panels, strict=True):
        label(axes, name)
        if chance < 1 - 1e-9:
            _spike_and_slab(axes, draws[name], chance)
        else:
            _density(axes, draws[name], prob)
    if len(shown) < len(draws):
        which = "first" if exact is None else "likeliest"
        label_figure(figure, f"The {which} {len(shown)} of {len(draws)} parameters")
    return figure


def _caterpillar(draws: dict[str, np.ndarray], prob: float) -> Any:
    columns = list(draws.values())
    parts = slices(len(columns), len(columns[0]))
    found = np.vstack([tables.moments(np.column_stack(columns[part]), prob) for part in parts])
    table = pd.DataFrame(found, list(draws), tables.COLUMNS)
    centre = tables.centre(table)
    table = table.sort_values(centre, ascending=False)
    if len(table) <= MOST_NAMED:
        figure, (axes,) = style.rows(table.index, pitch=0.2)
    else:
        figure, (axes,) = style.panels(size=(6.4, 5))
        axes.set(ylim=(1.01 * len(table), -0.01 * len(table)), ylabel=f"place, by {centre}")
    places = np.arange(len(table))
    axes.hlines(
        places, table["lower"], table["upper"], color=style.SKY, lw=min(2, 300 / len(table))
    )
    axes.plot(table[centre], places, "o", color=style.BLUE, ms=4 if len(table) <= MOST_NAMED else 1)
    axes.axvline(0, color=style.GREY, lw=0.8, zorder=0)
    label(axes, x=f"{centre}, with {100 * prob:g}% interval")
    return figure


def plot_prediction(
    idata: xr.DataTree,
    rows: object = None,
    data: object = None,
    kind: str = "response",
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
) -> Any:
    """Draw the predictive distribution of a few rows, and the outcome of those that were fitted.

    Parameters
    ----------
    rows
        An index label or a list of them; by default the first four rows. A table or a dict of
        columns stands for `data`.
    data, kind, groups, prob, seed
        As in `predict`.

    Examples
    --------
    >>> cr.plot_prediction(idata, rows=[0, 7])
    """
    tables.tails(prob)
    if data is None and (isinstance(rows, dict) or hasattr(rows, "columns")):
        rows, data = None, rows
    predictive = Predictive(idata, with_stand_ins(idata, data, kind), groups=groups, seed=seed)
    positions = _positions(predictive.index[predictive.complete], rows)
    figure, panels = style.panels(len(positions))
    entries = {}
    chosen, response = predictive.take(positions), predictive.spec.design.response
    chances = bool(response.levels and kind == "response") or bool(chosen.categories(kind))
    if chances and kind == "linear":
        raise ModelError("Each category has its own linear predictor. Use kind='mean'.")
    found = chosen.stack(lambda c: (c.chances() if chances else c.draws(kind)).swapaxes(0, 1))
    for place, (axes, draws) in enumerate(zip(panels, found, strict=True)):
        if ratings.is_rating(chosen.spec, kind):
            draws = draws[:, None] == ratings.scale(chosen.spec)
        if draws.ndim == 2:
            axes.bar(np.arange(draws.shape[1]), draws.mean(axis=0), color=style.SKY)
            name_ticks(axes, response.levels or ())
            axes.set_ylabel("probability")
        elif kind == "response" and chosen.spec.likelihood.discrete:
            _counts(axes, draws, prob)
        else:
            _density(axes, draws, prob)
        if chosen.rows.y is not None and (chances or kind == "response"):
            censored = "cens" in chosen.rows.data and chosen.rows.data["cens"][place]
            word, dashes = ("censored at", "--") if censored else ("observed", "-")
            y = chosen.rows.y[place]
            entries[word] = axes.axvline(y, ymax=0.85, color=style.RED, linestyle=dashes)
        x = response.name + ("" if kind == "response" else f" ({kind})")
        label(axes, f"row {chosen.index[place]}", x)
    if entries:
        legend(figure, entries)
    return figure


def _positions(index: pd.Index, rows: object) -> np.ndarray:
    if rows is None:
        return np.arange(min(4, len(index)))
    several = np.iterable(rows) and not isinstance(rows, str | tuple)
    wanted = list(rows) if several else [rows]  # type: ignore[call-overload]
    if missing := [label for label in wanted if label not in index]:
        raise ModelError(
            f"No complete row has the index label {listing(missing)}. The labels begin "
            f"{listing(index, 5)}."
        )
    return index.get_indexer_for(wanted)


def _density(axes: Any, draws: np.ndarray, prob: float) -> None:
    (x, height), table = curves.density(draws), tables.describe(draws, prob=prob)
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
    shown, low, high = (number(value, spread) for value in (middle, lower, upper))
    _caption(axes, f"{centre} {shown}; {prob * 100:g}%: {low} to {high}")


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
