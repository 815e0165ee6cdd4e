"""Figures of `compare` and `bayes_factor`."""

from typing import Any

import numpy as np
import pandas as pd

from credibly.checks.bayes_factor import bayes_factor
from credibly.checks.comparison import compare
from credibly.errors import ModelError
from credibly.plots import style
from credibly.plots.labels import label


def plot_compare(fits: Any, **options: Any) -> Any:
    """Each model's distance from the best: in elpd, with one and two standard errors, and in BIC.

    Parameters
    ----------
    fits
        The table from `compare`, or what `compare` takes, with its `options`.

    Examples
    --------
    >>> cr.plot_compare({"iq": by_iq, "iq and school": by_both})
    """
    table = (
        _table(fits, "elpd_diff") if isinstance(fits, pd.DataFrame) else compare(fits, **options)
    )
    count, places = 1 + bool(table["bic"].notna().any()), np.arange(len(table))
    pairs = zip(table.index, table["bad_k"], strict=True)
    names = [f"{name} ({bad} bad k)" if bad else name for name, bad in pairs]
    figure, axes = style.rows(names, count, 5.4 if count == 1 else 3.6)
    for errors, width in ((2, 1), (1, 3)):
        gap, reach = table["elpd_diff"], errors * table["dse"]
        axes[0].hlines(places, gap - reach, gap + reach, color=style.BLUE, linewidth=width)
    axes[0].plot(table["elpd_diff"], places, "o", color=style.BLUE, markerfacecolor="white")
    axes[0].set_xlabel("elpd minus the best (± 1 and 2 se)")
    for other in axes[1:]:
        other.plot(table["bic_diff"], places, "o", color=style.ORANGE)
        other.set_xlabel("BIC minus the best")
        other.invert_xaxis()  # so that better is to the right in both panels
    for own in axes:
        own.axvline(0, color=style.GREY, linewidth=0.8, zorder=0)
    return figure


def plot_bayes_factor(model: Any, *arguments: Any, **options: Any) -> Any:
    """The Bayes factor under each prior, on a log scale, with two Monte Carlo errors.

    Parameters
    ----------
    model
        The table from `bayes_factor`, or a model followed by that function's other arguments.

    Examples
    --------
    >>> cr.plot_bayes_factor(model, "mom_age", priors=["normal(0, 0.5)", "normal(0, 2)"])
    """
    from matplotlib.ticker import MaxNLocator

    given = isinstance(model, pd.DataFrame)
    if not (given or arguments or "term" in options):
        raise ModelError("Name the term to test, as in cr.plot_bayes_factor(model, 'x').")
    table = _table(model, "log_bf10") if given else bayes_factor(model, *arguments, **options)
    figure, (axes,) = style.rows(table.index)
    # Drawn in powers of ten, since a Bayes factor can be too large for a float.
    powers = table["log_bf10"] / np.log(10)
    errors = (2 * table["mcse"] / table["bf10"] / np.log(10)).fillna(0)
    axes.axvspan(-np.log10(3), np.log10(3), color=style.PALE, alpha=0.6, linewidth=0)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    axes.errorbar(powers, np.arange(len(table)), xerr=errors, fmt="o", color=style.BLUE)
    axes.update_datalim([(-1, 0), (1, 0)])
    axes.autoscale_view()
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True))
    axes.xaxis.set_major_formatter(lambda p, _: f"{10**p:g}" if abs(p) < 4 else f"$10^{{{p:.0f}}}$")
    term = table.attrs.get("term", "the term")
    label(axes, x=f"Bayes factor for {term} against zero (shaded: 1/3 to 3)")
    return figure


def _table(table: pd.DataFrame, column: str) -> pd.DataFrame:
    if column not in table:
        raise ModelError(f"This table has no {column!r}. Pass it as its function returned it.")
    return table
