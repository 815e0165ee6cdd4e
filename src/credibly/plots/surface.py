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
    unused = iter(panels)
    for key, part in parts.items():
        for name, (values, shades) in layers.items():
            axes, own = next(unused), values.iloc[part["place"]]
            grid = (own.droplevel(others) if others else own).unstack(terms[0])
            levels = _levels(values)
            x, y = scales.places(grid.columns), scales.places(grid.index)
            filled = axes.contourf(x, y, grid, levels, cmap=shades)
            axes.contour(x, y, grid, levels, colors="white", linewidths=0.4, linestyles="solid")
            axes.figure.colorbar(filled, ax=axes, label=wrapped(name, 0.8 * room(axes)[1]))
            if rows is not None:
                _mark_rows(axes, x, y, [scales.places(rows[term]) for term in terms])
            along = (
                scales.name_along(axes.xaxis, grid.columns),
                scales.name_along(axes.yaxis, grid.index),
            )
            label(axes, setting(others, key), *along)
    label_figure(figure, caption + "; pale where far from the data" * (rows is not None), ax=ax)
    return figure


def _levels(values: pd.Series) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    return np.asarray(MaxNLocator(12).tick_values(values.min(), values.max()))


def _mark_rows(axes: Any, x: np.ndarray, y: np.ndarray, rows: list[np.ndarray]) -> None:
    shown = slice(None, None, 1 + len(rows[0]) // MOST_POINTS)
    look = {"color": style.INK, "ms": 2, "alpha": 0.5, "mew": 0, "scalex": False, "scaley": False}
    axes.plot(rows[0][shown], rows[1][shown], "o", **look)
    shares = [
        (own - ends[0]) / (ends[-1] - ends[0]) for own, ends in zip(rows, (x, y), strict=True)
    ]
    fine = np.linspace(0, 1, 100)
    gaps = KDTree(np.column_stack(shares)).query(np.dstack(np.meshgrid(fine, fine)))[0]
    veil = {"colors": "white", "alpha": 0.7, "transform": axes.transAxes}
    limits = axes.axis()
    axes.contourf(fine, fine, gaps, [FAR, np.inf], **veil)
    axes.axis(limits)
