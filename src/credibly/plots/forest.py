"""The forest plot of a meta-analysis."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from credibly.draws import tables
from credibly.errors import ModelError
from credibly.model.joint.views import by_observed_outcome
from credibly.plots import intervals, scales, style
from credibly.plots.labels import label, legend, percent
from credibly.posterior.grouping import grouping
from credibly.posterior.own_effects import as_new_groups
from credibly.posterior.predictive import Predictive
from credibly.posterior.roles import Roles
from credibly.resources import Seed

MOST_STUDIES = 180
APART = 0.17  # of a study's two intervals from the middle of its row


@by_observed_outcome
def plot_forest(
    idata: xr.DataTree,
    labels: object = None,
    prob: float = tables.PROB,
    *,
    sort: bool = True,
    exp: bool = False,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Each study as observed and as the model estimates it, above the pooled estimate.

    The last row is the interval for the true effect in a new study. With moderators, it and the
    pooled estimate are averaged over the studies' own.

    Parameters
    ----------
    idata
        A fit with known standard errors, such as `y | se(s) ~ 1 + (1 | study)`.
    labels
        A column's name, or a name for each row. By default the groups', or else the index.
    sort
        Put the studies in order of their observed effects.
    exp
        Show log ratios as ratios, on a log axis.

    Examples
    --------
    >>> cr.plot_forest(cr.Model("effect | se(se) ~ 1 + (1 | school)", schools).fit())
    """
    tails, source = tables.tails(prob), Predictive(idata, seed=seed)
    y, errors = source.rows.y, source.rows.data.get("se")
    if y is None or errors is None or source.spec.family.support != "real":
        raise ModelError(
            "A forest plot needs estimates with known errors, as in 'y | se(s) ~ (1 | study)'. "
            "For the groups of any other model, use cr.plot_groups."
        )
    if not 0 < len(y) <= MOST_STUDIES:
        raise ModelError(
            f"A forest plot can name 1 to {MOST_STUDIES} rows, not {len(y):,}. Use cr.plot_groups."
        )
    order = np.argsort(-y, kind="stable") if sort else np.arange(len(y))
    shown = np.exp if exp else np.asarray
    ends = shown(y[order, None] + errors[order, None] * ndtri(tails))
    observed = pd.DataFrame({"mean": shown(y[order]), "lower": ends[:, 0], "upper": ends[:, 1]})
    own, pooled, new = _draws(idata, source)
    table = pd.concat(
        [tables.describe(shown(draws), prob=prob) for draws in (own[:, order], pooled, new)],
        ignore_index=True,
    )
    centre, count = "median" if exp else tables.centre(table), len(y)
    varies = bool(source.spec.parameters.terms or source.spec.parameters.scalars)
    table = table.iloc[: count + 1 + varies]
    names = [*_names(source, labels)[order], "", "Pooled", *["New study"] * varies]
    figure, (axes,) = style.rows(names, width=6.2, pitch=0.3 if count <= 40 else 0.2, ax=ax)
    entries = {"observed": intervals.draw_rows(axes, observed, "mean", -APART, style.GREY)}
    entries["observed"].set_marker("s")
    entries["estimated by the model"] = intervals.draw_rows(axes, table[:count], centre, APART)
    _summaries(axes, table[count:], centre, count + 1)
    if ax is None:
        places = [*range(count), *range(count + 1, len(names))]
        for text in intervals.write_beside(axes, intervals.figures(table, centre), places)[:count]:
            text.set_color(style.BLUE)  # they are the model's, not the observed
    axes.tick_params(axis="y", length=0)
    axes.axvline(shown(0), color=style.GREY, lw=0.8, zorder=0)
    scales.set_log(axes, "x", 0 if exp else None)
    outcome = source.spec.design.response.name
    moderators = ", ".join(source.model.predictors)
    x = f"{f'exp({outcome})' if exp else outcome}: {centre}, with {percent(prob)} interval"
    label(axes, moderators and f"Pooled over the studies' own {moderators}", x)
    legend(figure, entries, ax=ax)
    return figure


def _draws(idata: xr.DataTree, source: Predictive) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each study's true effect, of the population's average, and of a new study's."""
    rows = source.rows
    fresh = as_new_groups(source.spec, rows, rows, most=int(rows.weights.sum()) + len(rows))
    exact = replace(fresh, data=fresh.data | {"se": 1e-9 * rows.data["se"]})
    typical = Predictive(idata, groups="zero").stack(lambda chunk: chunk.draws("mean").T)
    return (
        source.stack(lambda chunk: chunk.draws("mean").T).T,
        np.average(typical, axis=0, weights=rows.weights),
        source.on(exact).stack(lambda chunk: chunk.draws().T).ravel(),
    )


def _names(source: Predictive, labels: object) -> np.ndarray:
    if labels is None:
        groups = [name for name in source.frame if name in Roles(source.spec).particular]
        if not groups:
            return source.index.map(tables.brief).to_numpy()
        labels = [source.frame[name] for name in groups]
        labels = labels[0] if len(labels) == 1 else labels
    elif isinstance(labels, list | tuple):
        labels = np.array(labels, dtype=object)
    codes, names = grouping(source, labels)
    keys = (name if isinstance(name, tuple) else [name] for name in names)
    return np.array([", ".join(map(tables.brief, key)) for key in keys])[codes]


def _summaries(axes: Any, table: pd.DataFrame, centre: str, place: int) -> None:
    """A diamond for the pooled estimate, and a bar for a new study."""
    (lower, middle, upper), *new = table[["lower", centre, "upper"]].to_numpy()
    axes.fill([lower, middle, upper, middle], place + np.array([0, -0.4, 0, 0.4]), color=style.INK)
    axes.axvline(middle, color=style.INK, lw=0.8, ls="--", zorder=0)
    for lower, _, upper in new:
        axes.hlines(place + 1, lower, upper, color=style.INK, lw=2.5)
