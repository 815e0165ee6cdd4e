"""The figure of `effects`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.model.inference_data import specification
from credibly.model.spec import Spec
from credibly.plots import style
from credibly.plots.labels import LINE, label, label_figure, legend, name_ticks, setting, wrapped
from credibly.posterior import ratings
from credibly.posterior.effects import effects
from credibly.posterior.grouping import Names

MOST_LINES = 6  # in one panel
_HELD = "groups held at their fitted effects"


def plot_effects(
    idata: xr.DataTree,
    term: str,
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    prob: float = tables.PROB,
    points: int = 25,
    **options: Any,
) -> Any:
    """Draw `effects`: a line and band for a number, and points and intervals for a factor.

    Up to six `by` groups share a panel. More get a panel each, as they do when the lines are an
    outcome's categories. The posterior median is drawn where a few draws rule the mean. The
    arguments are those of `effects`.

    Examples
    --------
    >>> cr.plot_effects(idata, "mom_iq", by="mom_hs")
    """
    table = effects(idata, term, at, by, kind, prob=prob, points=points, **options)
    spec = specification(idata)
    outcome, rating = spec.design.response.name, ratings.is_rating(spec, kind)
    if rating and not ratings.is_numbered(spec):
        for column in ("lower", "upper", "median"):
            table[column] = table[column].cat.codes.where(table[column].notna())
    centre = "median" if rating else tables.centre(table)
    caption = (table.columns.name or "").replace("groups held", _HELD)
    table["centre"] = table[centre]
    by_category = len(table.index.names) > 1 and table.index.names[-1] == outcome
    term, lines, names = _layout(table.index, by_category)
    parts, values = _parts(table, names), table.index.unique(term)
    curve = values.dtype.kind in "iufmM" and len(values) > 2 and not table.attrs.get("factor")
    figure, axes = _panels(len(parts), 0 if curve else len(values))
    entries, order = {}, list(_parts(table, lines))
    colours = style.colours(len(order))
    for own, (key, part) in zip(axes, parts.items(), strict=True):
        for line, rows in _parts(part, lines).items():
            place, x = order.index(line), rows.index.get_level_values(term)
            if curve:
                entries[line] = _curve(own, x, rows, colours[place])
            else:
                shift = 0.5 * ((place + 0.5) / len(order) - 0.5)
                entries[line] = _points(own, values.get_indexer(x) + shift, rows, colours[place])
        if not curve:
            name_ticks(own, [tables.brief(value) for value in values])
            own.set_xlim(-0.5, len(values) - 0.5)
        if rating:
            levels = [wrapped(level, 1.5) for level in spec.design.response.levels or ()]
            own.set_yticks(ratings.scale(spec), levels)
        label(own, setting(names, key))
    y = _quantity(spec, kind, by_category, table.attrs["per_trial"])
    y += " (posterior median)" if centre == "median" and not rating else ""
    y += f", with {100 * prob:g}% interval"
    if len(axes) == 1:
        label(axes[0], setting(names, next(iter(parts))), term, y, note=caption)
    else:
        label_figure(figure, caption, term, y)
    if lines:
        legend(
            figure, {tables.brief(key): line for (key,), line in entries.items()}, "right", lines[0]
        )
    return figure


def _layout(index: pd.Index, by_category: bool) -> tuple[str, list, list]:
    """The index's level along x, the one that tells lines apart if any, and the panels' levels."""
    if by_category:
        *panels, term, category = index.names
        return str(term), [category], panels
    *panels, term = index.names
    if panels and len(index.unique(panels[-1])) <= MOST_LINES:
        return str(term), panels[-1:], panels[:-1]
    return str(term), [], panels


def _panels(count: int, levels: int) -> tuple[Any, list[Any]]:
    """Panels with room to name each of a factor's levels, as far as a page allows."""
    width, height = (6.4, 4.0) if count == 1 else (3.4, 2.7)
    if 1 + LINE * levels > width:
        width, height = min(1 + LINE * levels, 18), height + 1
    columns = min(3 if count <= 9 else 6, int(21 / width))
    return style.panels(count, columns, (width, height), sharey=True)


def _quantity(spec: Spec, kind: str, by_category: bool, per_trial: bool) -> str:
    response = spec.design.response
    if per_trial:
        return f"{'probability' if kind == 'mean' else 'median trial'} of {response.name}"
    if kind == "mean" and spec.family.support == "binary":
        return f"P({response.name} = {(response.levels or '01')[1]})"
    words = {"mean": "probability of" if by_category else "mean", "linear": "linear predictor of"}
    return f"{words.get(kind, kind)} {response.name}"


def _parts(table: pd.DataFrame, names: list) -> dict[tuple, pd.DataFrame]:
    """The rows for each combination of these index levels."""
    keys = [table.index.get_level_values(name) for name in names]
    return dict(iter(table.groupby(keys, sort=False, observed=True))) if keys else {(): table}


def _curve(axes: Any, x: pd.Index, rows: pd.DataFrame, colour: str) -> Any:
    from matplotlib.dates import ConciseDateFormatter

    rows, x = rows.iloc[x.argsort()], x.sort_values()
    if x.dtype.kind == "m":
        x = x / pd.Timedelta(days=1)
    axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.2, linewidth=0)
    if x.dtype.kind == "M":
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    return axes.plot(x, rows["centre"], color=colour)[0]


def _points(axes: Any, places: np.ndarray, rows: pd.DataFrame, colour: str) -> Any:
    axes.vlines(places, rows["lower"], rows["upper"], color=colour)
    return axes.plot(places, rows["centre"], "o", color=colour)[0]
