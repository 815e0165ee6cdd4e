"""The figure of `diagnose`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.diagnosis import examine
from credibly.diagnosis.findings import Evidence, Finding
from credibly.diagnosis.outcomes import outcomes
from credibly.errors import ModelError, listing, unknown
from credibly.plots import style
from credibly.plots.labels import label, legend, name_ticks
from credibly.resources import Seed

MOST_MARKED = 100  # points, beyond which they are drawn small


def plot_diagnosis(
    idata: xr.DataTree,
    data: object = None,
    check: str | Iterable[str] | None = None,
    *,
    outcome: str | None = None,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Draw the evidence behind `diagnose`: a panel for each failure, or if none, for each check.

    A panel shows the residuals along whatever the check found most suspect. Under a right model,
    bars cross the grey line and points stay in the grey band.

    Parameters
    ----------
    idata, data, outcome, seed
        As for `diagnose`.
    check
        The rows of the diagnosis to draw, such as `"curve"`.
    ax
        Matplotlib's axes to draw on, one for each panel.

    Examples
    --------
    >>> cr.plot_diagnosis(idata, table)
    """
    first, *others = (found := outcomes(idata, outcome)).values()
    if others:
        raise ModelError(f"This draws one outcome. Say which: outcome= takes {listing(found)}.")
    findings = {name: row.finding for name, row in examine(first, data, seed).items()}
    pictured = {name: own for name, own in findings.items() if own.evidence}
    failed = [name for name, own in pictured.items() if own.verdict == "fail"]
    names = (
        failed or list(pictured) if check is None else [check] if isinstance(check, str) else check
    )
    for name in (names := list(names)):
        if name not in findings:
            raise unknown("check", name, findings)
        if name not in pictured:
            raise ModelError(
                f"The check {name!r} has no picture for this fit. {findings[name].text}"
            )
    return draw_findings({name: pictured[name] for name in names}, ax)


def draw_findings(findings: Mapping[str, Finding], ax: Any = None, titles: bool = True) -> Any:
    size = (4.6, 3.1) if len(findings) == 1 else None
    figure, axes = style.panels(len(findings), 3, size, ax)
    for own, (name, finding) in zip(axes, findings.items(), strict=True):
        assert finding.evidence is not None
        evidence = finding.evidence()
        colour = style.RED if finding.verdict == "fail" else style.BLUE
        (_band if evidence.kind == "band" else _means)(own, evidence, colour)
        label(own, f"{name}: {finding.verdict}" * titles, evidence.x, evidence.y)
    return figure


def _places(axes: Any, x: pd.Series) -> tuple[Any, bool]:
    """Where the values go along x, and whether they are levels."""
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator

    if x.dtype.kind == "M":
        axes.xaxis_date()
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    if x.dtype.kind in "ifM":
        if x.dtype.kind != "M":
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=not (x % 1).any()))
        return x, False
    codes, levels = pd.factorize(x, sort=True)
    name_ticks(axes, list(levels))
    axes.set_xlim(-0.5, len(levels) - 0.5)
    return codes, True


def _band(axes: Any, evidence: Evidence, colour: str) -> None:
    table = evidence.table
    x, levels = _places(axes, table["x"])
    if levels:
        axes.bar(x, table["upper"] - table["lower"], 0.5, table["lower"], color=style.PALE)
    else:
        axes.fill_between(x, table["lower"], table["upper"], color=style.PALE, linewidth=0)
    if evidence.expected is not None:
        axes.axhline(evidence.expected, color=style.GREY, linewidth=0.8)
    outside = ~table["value"].between(table["lower"], table["upper"]).to_numpy()
    sizes = np.where(outside | (len(table) <= MOST_MARKED), 16, 4)
    axes.scatter(
        x, table["value"], sizes, np.where(outside, colour, style.GREY), linewidths=0, zorder=3
    )


def _means(axes: Any, evidence: Evidence, colour: str) -> None:
    table = evidence.table
    x, levels = _places(axes, table["x"])
    lines, entries = table["line"].unique(), {}
    colours = style.colours(len(lines)) if evidence.lines else [colour]
    axes.axhline(evidence.expected, color=style.GREY, linewidth=0.8)
    for place, (line, own) in enumerate(zip(lines, colours, strict=True)):
        rows = table[chosen := (table["line"] == line).to_numpy()]
        at = x[chosen] + 0.3 * ((place + 0.5) / len(lines) - 0.5) if levels else x[chosen]
        axes.vlines(at, rows["lower"], rows["upper"], color=own, linewidth=1)
        joined = "-" if evidence.lines or not levels else ""
        (entries[line],) = axes.plot(at, rows["value"], f"o{joined}", color=own, ms=4, lw=1)
    if evidence.lines:
        legend(axes.figure, entries, title=evidence.lines, ax=axes)
