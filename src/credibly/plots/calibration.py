"""Rank histograms from a calibration, and the bars of a power analysis."""

from typing import Any

import numpy as np
import pandas as pd

from credibly.checks.bands import rank_histogram
from credibly.checks.calibration import ALARM, BINS, LIKELIHOOD
from credibly.errors import ModelError
from credibly.plots import style
from credibly.plots.labels import label, label_figure, legend
from credibly.plots.style import BLUE, GREY, ORANGE, PALE, RED

CROWDED = 200  # simulations, below which neighbouring bins are joined


def plot_calibration(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw the table from `calibrate`, or some of its rows.

    Each histogram shows where the truth fell among the posterior draws, and is flat if the engine
    is right. With 99% probability all of a flat histogram's bars end in the grey band. A table
    made with `truth=` shows power and coverage instead.

    Parameters
    ----------
    table
        From `calibrate`.

    Examples
    --------
    >>> cr.plot_calibration(cr.calibrate(model, seed=1))
    """
    if not (isinstance(table, pd.DataFrame) and "simulations" in table.attrs and len(table)):
        raise ModelError("plot_calibration takes the table that cr.calibrate(model) returns.")
    return _ranks(table, ax) if "ranks" in table.attrs else _power(table, ax)


def _ranks(table: pd.DataFrame, given: Any) -> Any:
    shown = table.iloc[style.foremost(table["verdict"] != "calibrated", style.FIRST_PANELS - 1)]
    titles = {
        name: f"{row['covered']:.1%} covered; {row['verdict']}" for name, row in shown.iterrows()
    }
    titles[LIKELIHOOD] = f"all parameters jointly; p = {table.attrs['likelihood_p']:.2g}"
    figure, axes = style.panels(len(titles), ax=given, sharey=True)
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        counts = np.array(table.attrs["ranks"][name])
        bins = BINS if counts.sum() > CROWDED else BINS // 2
        ranks = rank_histogram(counts.reshape(bins, -1).sum(axis=1), ALARM)
        ax.axhspan(ranks.lower[0], ranks.upper[0], color=PALE, linewidth=0, zorder=0)
        shades = np.where(ranks.missed, RED, BLUE)
        ax.bar(ranks.x, ranks.observed, 0.9 / bins, color=shades, alpha=0.75)
        ax.axhline(ranks.observed.mean(), color=GREY, linewidth=0.8)
        ax.set_xlim(0, 1)
        label(ax, name, note=title)
    some = f"{len(shown)} of {len(table)} parameters, chosen from any that failed and then in order"
    x = "Share of the posterior below the simulated truth"
    label_figure(figure, some if len(shown) < len(table) else "", x, "Simulations", given)
    return figure


def _power(table: pd.DataFrame, given: Any) -> Any:
    total, table = len(table), table.iloc[style.foremost(table["truth"].notna())]
    names = (
        f"{name}, from its prior" if np.isnan(truth) else f"{name} = {truth:g}"
        for name, truth in table["truth"].items()
    )
    figure, (ax,) = style.rows(names, pitch=0.4, ax=given)
    places, prob = np.arange(len(table)), table.attrs["prob"]
    entries = {
        "excludes zero (power)": ax.barh(places - 0.18, table["power"], 0.36, color=ORANGE),
        "covers the truth": ax.barh(places + 0.18, table["covered"], 0.36, color=BLUE),
        f"{100 * prob:g}%": ax.axvline(prob, color=GREY, linestyle="--", linewidth=1),
    }
    ax.set(xlim=(0, 1), xlabel="Share of intervals")
    label(ax, f"{len(table)} of {total} parameters" if len(table) < total else "")
    legend(figure, entries, "upper", ax=given)
    return figure
