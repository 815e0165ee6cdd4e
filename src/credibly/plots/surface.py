"""The figure of `effects` along two measurements."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from credibly.plots import scales, style
from credibly.plots.labels import label, label_figure, percent, room, setting, wrapped
from credibly.plots.observed import MOST_POINTS
from credibly.plots.shapes import parts_of

FAR = 0.12  # from the nearest row, in shares of each axis; beyond it the surface is veiled


def draw_surface(
    table: pd.DataFrame,
    terms: list[str],
    rows: pd.DataFrame | None,
    words: tuple[str, str],
    prob: float,
    ax: Any,
) -> Any:
    """Contours of the estimate, and beside them of its interval's width, for each other setting."""
    quantity, caption = words
    layers = {quantity: (table["centre"], "viridis")}
    others = [name for name in table.index.names if name not in terms]
    parts = parts_of(table.assign(place=np.arange(len(table))), others)
    if ax is None or np.size(ax) != len(parts):
        layers[f"width of the {percent(prob)} interval"] = (
            table["upper"] - table["lower"],
            "magma_r",
        )
    figure, panels = style.panels(len(parts) * len(layers), 2, (4.8, 4.0), ax)
    unused, seen = iter(panels), None if rows is None else _Seen(table, terms, rows)
    near = slice(None) if seen is None else seen.near
    for key, part in parts.items():
        for name, (values, shades) in layers.items():
            axes, own = next(unused), values.iloc[part["place"]]
            grid = (own.droplevel(others) if others else own).unstack(terms[0])
            levels, beyond = _levels(values[near], values)
            x, y = scales.places(grid.columns), scales.places(grid.index)
            filled = axes.contourf(x, y, grid, levels, cmap=shades, extend=beyond)
            axes.contour(x, y, grid, levels, colors="white", linewidths=0.4, linestyles="solid")
            axes.figure.colorbar(filled, ax=axes, label=wrapped(name, 0.8 * room(axes)[1]))
            if seen is not None:
                seen.mark(axes)
            along = (
                scales.name_along(axes.xaxis, grid.columns),
                scales.name_along(axes.yaxis, grid.index),
            )
            label(axes, setting(others, key), *along)
    label_figure(figure, caption + "; pale where far from the data" * (rows is not None), ax=ax)
    return figure


def _levels(near: pd.Series, values: pd.Series) -> tuple[np.ndarray, str]:
    """Those that suit the places near the data, and the ends that others pass."""
    from matplotlib.ticker import MaxNLocator

    levels = np.asarray(MaxNLocator(12).tick_values(near.min(), near.max()))
    ends = (values.min() < levels[0]) + 2 * (values.max() > levels[-1])
    return levels, ("neither", "min", "max", "both")[int(ends)]


class _Seen:
    """Where the rows lie, and which of the table's places are `near` them."""

    def __init__(self, table: pd.DataFrame, terms: list[str], rows: pd.DataFrame) -> None:
        places = np.column_stack([scales.places(table.index.get_level_values(k)) for k in terms])
        self.rows = np.column_stack([scales.places(rows[term]) for term in terms])
        low, spans = places.min(axis=0), np.ptp(places, axis=0)
        self.tree = KDTree((self.rows - low) / spans)
        gaps = self.tree.query((places - low) / spans)[0]
        self.near = gaps <= max(FAR, np.quantile(gaps, 0.1))

    def mark(self, axes: Any) -> None:
        shown = self.rows[:: 1 + len(self.rows) // MOST_POINTS]
        look = {"color": style.INK, "ms": 2.5, "mec": "white", "mew": 0.3}
        axes.plot(*shown.T, "o", scalex=False, scaley=False, **look)
        fine = np.linspace(0, 1, 100)
        gaps = self.tree.query(np.dstack(np.meshgrid(fine, fine)))[0]
        veil = {"colors": "white", "alpha": 0.7, "transform": axes.transAxes}
        limits = axes.axis()
        axes.contourf(fine, fine, gaps, [FAR, np.inf], **veil)
        axes.axis(limits)
