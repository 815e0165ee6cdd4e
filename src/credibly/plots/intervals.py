"""Estimates as rows of points and intervals."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from credibly.checks import curves
from credibly.draws import tables
from credibly.draws.rounding import to_precision
from credibly.model.parts import COEFFICIENT
from credibly.plots import style
from credibly.plots.labels import extent, label, label_figure, percent
from credibly.resources import slices

MOST_NAMED = 100  # rows in one panel that each get their name
MOST_SHAPES = 16  # rows in a figure that each get their density
INNER = 0.5
FINER = 15  # times less far from zero than another row, which then squeezes it into a dot


def draw_posteriors(
    draws: Mapping[str, np.ndarray], kinds: Mapping[str, str], prob: float, ax: Any
) -> Any:
    """A panel for each kind of parameter. Many of no stated kind are put in order."""
    table = _described(draws, prob)
    centre, shaped = tables.centre(table), len(table) <= MOST_SHAPES
    if len(table) > (MOST_NAMED if kinds else style.FIRST_PANELS):
        table = table.sort_values(centre, ascending=False)
    parts = dict(iter(table.groupby([kinds.get(name, "") for name in table.index])))
    parts = {kind: parts[kind] for kind in dict.fromkeys(kinds.get(name, "") for name in draws)}
    if ax is None and kinds:
        parts = dict(own for kind, part in parts.items() for own in _by_scale(kind, part))
    wide, high = extent(style.row_texts(table.index[:MOST_NAMED]))
    pitch = max(0.36 if shaped else 0.21, high + 0.03)
    heights = [pitch * len(part) if len(part) <= MOST_NAMED else 4 for part in parts.values()]
    size = (6 + wide, (sum(heights) + 0.6) / len(parts) + 0.65)
    figure, panels = style.panels(len(parts), 1, size, ax, heights)
    for axes, (kind, part) in zip(panels, parts.items(), strict=True):
        place_rows(axes, part.index, f"place, by {centre}")
        draw_rows(axes, part, centre)
        if len(part) <= MOST_NAMED and ax is None:
            write_beside(axes, figures(part, centre))
        if shaped:
            _shapes(axes, [draws[name] for name in part.index])
        reach = part["upper"].max() - part["lower"].min()
        near = abs(part[centre].iloc[0]) < 3 * reach
        if len(part) > 1 or near or not kinds or kind.startswith(COEFFICIENT):
            axes.axvline(0, color=style.GREY, lw=0.8, zorder=0)
        axes.set_title(kind.capitalize(), fontsize="medium", loc="left")
    inner = f"{percent(INNER)} and " * (prob > INNER)
    x = f"posterior {centre}, with {inner}{percent(prob)} interval{'s' * bool(inner)}"
    label_figure(figure, x=x, ax=panels[-1])
    return figure


def _by_scale(kind: str, part: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Rows in much smaller units get an axis of their own, or they would seem to be zero."""
    for heading in (kind, f"{kind} on a finer scale"):
        reach = part[["lower", "upper"]].abs().max(axis=1)
        finer = (reach > 0) & (reach < reach.max() / FINER)
        yield heading, part[~finer]
        if (part := part[finer]).empty:
            return
    yield f"{kind} on the finest scale", part


def _described(draws: Mapping[str, np.ndarray], prob: float) -> pd.DataFrame:
    columns, found = list(draws.values()), []
    for part in slices(len(columns), len(columns[0])):
        block = np.column_stack(columns[part])
        inner = tables.quantiles(tables.in_order(block), tables.tails(min(INNER, prob)))
        found.append(np.hstack([tables.moments(block, prob), inner]))
    return pd.DataFrame(np.vstack(found), list(draws), [*tables.COLUMNS, "from", "to"])


def place_rows(axes: Any, names: pd.Index, instead: str) -> None:
    """Name the rows from the top down or, if they are too many, count them."""
    if len(names) <= MOST_NAMED:
        style.name_rows(axes, style.row_texts(map(tables.brief, names)))
        axes.tick_params(axis="y", length=0)
    else:
        axes.set_ylim(1.01 * len(names), -0.01 * len(names))
        label(axes, y=instead)


def draw_rows(
    axes: Any, table: pd.DataFrame, centre: str, shift: float = 0.0, colour: Any = style.BLUE
) -> Any:
    """A point and an interval at y = 0, 1, ..., and a thicker one between any `from` and `to`."""
    places, few = np.arange(len(table)) + shift, len(table) <= MOST_NAMED
    look = {"color": colour, "lw": min(1.3, 300 / len(table)), "alpha": 1 if few else 0.4}
    axes.hlines(places, table["lower"], table["upper"], **look)
    if few and "from" in table:
        axes.hlines(places, table["from"], table["to"], color=colour, lw=3.2)
    face = "white" if few and "from" in table else colour
    return axes.plot(table[centre], places, "o", color=colour, mfc=face, ms=4.5 if few else 1)[0]


def figures(table: pd.DataFrame, centre: str) -> list[str]:
    """`0.52 [0.31, 0.74]` for each row."""
    rows = to_precision(table[[centre, "lower", "upper"]].to_numpy(), tables.spread(table))
    return ["{} [{}, {}]".format(*texts) for texts in rows]


def write_beside(axes: Any, texts: list[str], places: Any = None) -> list[Any]:
    """A column of text on the right of the rows. Returns its labels."""
    side = axes.secondary_yaxis("right")
    side.set_ticks(range(len(texts)) if places is None else places, texts, fontsize="small")
    side.tick_params(length=0)
    side.spines[:].set_visible(False)
    return side.get_yticklabels()


def _shapes(axes: Any, columns: list[np.ndarray]) -> None:
    for place, draws in enumerate(columns):
        values = np.unique(draws)
        if len(values) > len(draws) / 20 and (draws == 0).mean() < 0.01:  # no spike at zero
            x, height = curves.density(draws)
            seen, top = height > 0.01 * height.max(), place - 0.62 * height / height.max()
            axes.fill_between(x, place, top, where=seen, color=style.SKY, alpha=0.4, lw=0, zorder=0)
    axes.set_ylim(len(columns) - 0.65, -0.75)
