"""The caterpillar plot of `coefficients`."""

from collections.abc import Iterable
from typing import Any

import xarray as xr

from credibly.draws import tables
from credibly.errors import meant, unknown
from credibly.model.inference_data import specification
from credibly.model.joint.views import by_outcome
from credibly.model.parts import COEFFICIENT, kinds
from credibly.plots import intervals, style
from credibly.plots.labels import extent, label, label_figure, legend, percent
from credibly.posterior.coefficients import coefficients


@by_outcome
def plot_groups(
    idata: xr.DataTree,
    group: str | None = None,
    terms: str | Iterable[str] | None = None,
    prob: float = tables.PROB,
    *,
    ax: Any = None,
) -> Any:
    """A caterpillar plot: each group's own coefficient, in order, with a panel for each term.

    The first term decides the order. Over 100 groups are not named, and each panel then has an
    order of its own.

    Parameters
    ----------
    idata, group, prob
        As in `coefficients`.
    terms
        Which of the varying terms to draw. By default all, or for a single `ax` the first.

    Examples
    --------
    >>> cr.plot_groups(idata, "Subject")
    """
    table = coefficients(idata, group, prob)
    known, centre, name = list(table.index.unique(-1)), tables.centre(table), table.index.names[0]
    if terms is None:
        terms = known[:1] if style.is_single(ax) else known
    parts = {}
    for typed in [terms] if isinstance(terms, str) else terms:
        if (term := meant(typed, known)) is None:
            raise unknown("varying term", typed, known)
        parts[term] = table.xs(term, level=-1).sort_values(centre, ascending=False)
    levels = table.index.unique(0)
    named = len(levels) <= intervals.MOST_NAMED
    wide, high = extent(style.row_texts(levels if named else []))
    width = (5 if len(parts) == 1 else 3.1) + (wide + 0.3) / min(len(parts) or 1, 4)
    size = width, 1.7 + max(0.17, high) * len(levels) if named else 4.6
    figure, panels = style.panels(len(parts), 4, size, ax, sharey=True)
    order = next(iter(parts.values())).index.union(levels, sort=False)
    for axes, (term, part) in zip(panels, parts.items(), strict=True):
        intervals.place_rows(axes, order, "")
        intervals.draw_rows(axes, part.reindex(order) if named else part, centre)
        line = axes.axvline(part[centre].mean(), color=style.GREY, lw=1, ls="--", zorder=0)
        if part["lower"].min() < 0 < part["upper"].max():
            axes.axvline(0, color=style.GREY, lw=0.8, zorder=0)
        axes.tick_params(labelleft=axes is panels[0] or ax is not None or _begins_row(axes))
        axes.locator_params(axis="x", nbins=5)
        label(axes, x=term)
    label(panels[0], y=name if named else f"{name}, in order")
    title = f"Each {name}'s own coefficient: {centre}, with {percent(prob)} interval"
    if any(name not in known for name in _coefficients(idata)):
        title += "; other predictors at zero or their reference"
    label_figure(figure, title, ax=None if ax is None else panels[0])
    legend(figure, {"the groups' average": line}, ax=ax)
    return figure


def _coefficients(idata: xr.DataTree) -> list[str]:
    return [name for name, kind in kinds(specification(idata)).items() if kind == COEFFICIENT]


def _begins_row(axes: Any) -> bool:
    return axes.get_subplotspec().is_first_col()
