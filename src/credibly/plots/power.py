"""The figure of `power`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from credibly.checks.power import power
from credibly.errors import ModelError, meant, unknown
from credibly.plots import style
from credibly.plots.labels import label, label_figure, legend, percent, setting
from credibly.plots.shapes import parts_of

USUAL = 0.8


def plot_power(
    table: Any,
    *arguments: Any,
    names: str | Iterable[str] | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Power against the size of the study, with two Monte Carlo errors and a line at 80%.

    Parameters
    ----------
    table
        The table from `power`, or a pilot.
    *arguments, **options
        After a pilot, as in `power`.
    names
        The parameters to draw. By default, the first eight coefficients other than intercepts.
    ax
        Your own axes. There is one panel, or with two kinds of size one for each parameter.

    Examples
    --------
    >>> cr.plot_power(cr.power(pilot, {"Subject": [10, 20, 40]}, seed=1))
    """
    if not isinstance(table, pd.DataFrame) and (arguments or "sizes" in options):
        table = power(table, *arguments, **options)
    if (
        not isinstance(table, pd.DataFrame)
        or "units" not in table.attrs
        or "name" not in table.index.names
    ):
        raise ModelError("plot_power takes the table that cr.power(pilot, sizes) returns.")
    units = dict(zip(table.index.names, table.attrs["units"], strict=False))
    varied = [level for level in units if len(table.index.unique(level)) > 1] or list(units)
    along, *others = varied
    fixed = [f"{table.index.unique(k)[0]} {units[k]}" for k in units if k not in varied]
    shown = table[table.index.isin(_chosen(table, names), level="name")]
    parts = parts_of(shown, ["name"] if others else [])
    figure, panels = style.panels(len(parts), ax=ax, sharey=True)
    entries = {}
    for axes, part in zip(panels, parts.values(), strict=True):
        lines = parts_of(part, others or ["name"])
        colours = style.colours(len(lines), ordered=len(others) == 1)
        for (key, rows), colour in zip(lines.items(), colours, strict=True):
            x = rows.index.get_level_values(along)
            ends = _wilson(rows["power"], table.attrs["simulations"] - rows["failed"])
            axes.fill_between(x, *ends, color=colour, alpha=0.2, lw=0)
            (line,) = axes.plot(x, rows["power"], "o-", color=colour, ms=4)
            entries[setting(others, key) if others else _truth(rows)] = line
        axes.axhline(USUAL, color=style.GREY, lw=0.8, ls="--", zorder=0)
        axes.set_ylim(0, 1.02)
        if len(sizes := part.index.unique(along)) <= 6:
            axes.set_xticks(sizes)
        label(axes, _truth(part) if others else "")
    title = f"Share of {table.attrs['simulations']:,} studies whose {percent(table.attrs['prob'])}"
    title += " interval excludes zero" + "".join(f", with {text}" for text in fixed)
    name = "rows" if units[along] == "rows" else f"levels of {units[along]}"
    own = panels if len(panels) == 1 else ax
    label_figure(figure, title, f"number of {name}", "power", own)
    legend(figure, entries, "right", "" if others else "truth", ax)
    return figure


def _wilson(share: pd.Series, count: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The shares within two of their own errors, which keep a width at 0 and 1 (Wilson 1927)."""
    middle = (count * share + 2) / (count + 4)
    reach = 2 * np.sqrt(count * share * (1 - share) + 1) / (count + 4)
    return middle - reach, middle + reach


def _chosen(table: pd.DataFrame, names: str | Iterable[str] | None) -> list[str]:
    known = list(table.index.unique("name"))
    if names is None:
        slopes = [name for name in known if name in table.attrs["coefficients"]]
        return (slopes or known)[: len(style.PALETTE)]
    chosen = []
    for typed in [names] if isinstance(names, str) else names:
        if (name := meant(typed, known)) is None:
            raise unknown("parameter in this table called", typed, known)
        chosen.append(name)
    return chosen


def _truth(rows: pd.DataFrame) -> str:
    return f"{rows.index.get_level_values('name')[0]} = {rows['truth'].iloc[0]:.3g}"
