"""Figures of `compare` and `bayes_factor`."""

from typing import Any

import numpy as np
import pandas as pd

from credibly.checks import widths
from credibly.checks.bayes_factor import bayes_factor
from credibly.checks.comparison import compare
from credibly.errors import ModelError
from credibly.plots import scales, style
from credibly.plots.labels import label, legend


def plot_compare(fits: Any, *, ax: Any = None, **options: Any) -> Any:
    """Each model's distance from the best: in elpd, with one and two standard errors, and in BIC.

    Parameters
    ----------
    fits
        The table from `compare`, or what `compare` takes.
    ax
        Your own axes. A single one gets the elpd.
    **options
        As in `compare`.

    Examples
    --------
    >>> cr.plot_compare({"iq": by_iq, "iq and school": by_both})
    """
    table = (
        _table(fits, "elpd_diff") if isinstance(fits, pd.DataFrame) else compare(fits, **options)
    )
    count = 1 if style.is_single(ax) or table["bic"].isna().all() else 2
    places = np.arange(len(table))
    pairs = zip(table.index, table["bad_k"], strict=True)
    names = [f"{name} ({bad} bad k)" if bad else name for name, bad in pairs]
    figure, axes = style.rows(names, count, 5.4 if count == 1 else 3.6, ax=ax)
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


def plot_bayes_factor(model: Any, *arguments: Any, ax: Any = None, **options: Any) -> Any:
    """The Bayes factor as a curve over the prior's width, with two Monte Carlo errors.

    Priors that differ in more than their width get a row each.

    Parameters
    ----------
    model
        The table from `bayes_factor`, or a model.
    *arguments, **options
        After a model, as in `bayes_factor`. Without `priors`, the model's own prior is marked,
        among nine from an eighth of its width to eight times it.

    Examples
    --------
    >>> cr.plot_bayes_factor(model, "mom_age", priors=["normal(0, 0.5)", "normal(0, 2)"])
    """
    own = None
    if isinstance(model, pd.DataFrame):
        table = _table(model, "log_bf10")
    elif not (arguments or "term" in options):
        raise ModelError("Name the term to test, as in cr.plot_bayes_factor(model, 'x').")
    else:
        table = bayes_factor(model, *arguments, **options)
        chosen = arguments[1:] or options.get("priors") is not None
        if not chosen and (around := widths.around(table.index[0])):
            own, options["priors"] = table, around
            others = bayes_factor(model, *arguments, **options)
            table = pd.concat([own, others])
    # Drawn in powers of ten, since a Bayes factor can be too large for a float.
    powers = table["log_bf10"].to_numpy() / np.log(10)
    errors = (2 * table["mcse"] / table["bf10"] / np.log(10)).fillna(0).to_numpy()
    name = f"Bayes factor for {table.attrs.get('term', 'the term')}"
    if (family := widths.shared(table.index)) is None:
        figure, (axes,) = style.rows(table.index, ax=ax)
        axes.errorbar(powers, np.arange(len(table)), xerr=errors, fmt="o", color=style.BLUE)
        _evidence_axis(axes, "x")
        label(axes, x=f"{name} (shaded: 1/3 to 3)")
        return figure
    figure, (axes,) = style.panels(ax=ax)
    order = np.argsort(family.widths)
    x, y, reach = family.widths[order], powers[order], errors[order]
    axes.plot(x, y, "o-", color=style.BLUE, ms=4)
    axes.fill_between(x, y - reach, y + reach, color=style.BLUE, alpha=0.2, lw=0)
    if own is not None:
        (mark,) = axes.plot(family.widths[0], powers[0], "o", ms=10, color=style.RED, mfc="none")
        legend(figure, {f"the model's prior, {own.index[0]}": mark}, ax=ax)
    scales.set_log(axes, "x", 0)
    _evidence_axis(axes, "y")
    for height, side, words in ((0.99, "top", "↑ for the term"), (0.01, "bottom", "↓ for zero")):
        look = {"va": side, "fontsize": "small", "color": style.GREY}
        axes.text(0.01, height, words, transform=axes.transAxes, **look)
    label(
        axes,
        x=f"width of the prior {family.text}",
        y=name,
        note="Shaded: weak evidence, from 1/3 to 3",
    )
    return figure


def _evidence_axis(axes: Any, which: str) -> None:
    """An axis in powers of ten, which shows the range where evidence is weak."""
    from matplotlib.ticker import FixedLocator, MaxNLocator

    span, line = (axes.axvspan, axes.axvline) if which == "x" else (axes.axhspan, axes.axhline)
    span(-np.log10(3), np.log10(3), color=style.PALE, alpha=0.6, linewidth=0, zorder=0)
    line(0, color=style.GREY, linewidth=0.8, zorder=1)
    axes.update_datalim([(-1, -1), (1, 1)], updatex=which == "x", updatey=which == "y")
    axes.margins(**{which: 0.08})
    axis, steps = getattr(axes, f"{which}axis"), [1, 3, 10, 30, 100, 300, 1000]
    if np.abs(axis.get_view_interval()).max() < 3:
        axis.set_major_locator(FixedLocator(np.unique(np.outer([-1, 1], np.log10(steps))).tolist()))
    else:
        axis.set_major_locator(MaxNLocator(7, integer=True))
    axis.set_major_formatter(_odds)


def _odds(power: float, _: object) -> str:
    if abs(power) >= 4:
        return f"$10^{{{power:.0f}}}$"
    return f"{'1/' * int(power < 0)}{10 ** abs(power):.0f}"


def _table(table: pd.DataFrame, column: str) -> pd.DataFrame:
    if column not in table:
        raise ModelError(f"This table has no {column!r}. Pass it as its function returned it.")
    return table
