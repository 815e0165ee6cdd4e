"""What all plots share: the colours, and figures of panels or of named rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from credibly.errors import ModelError
from credibly.plots.labels import extent, wrapped

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, YELLOW = "#56B4E9", "#CC79A7", "#F0E442"
INK, GREY, PALE = "#1A1A1A", "#808080", "#DDDDDD"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK, YELLOW)
MOST_PANELS = 60
FIRST_PANELS = 24  # of parameters, unless the user names more
MOST_ROWS = 60

_shown = ContextVar("shown", default=True)


def colours(count: int) -> list[Any]:
    """As many colours, all different."""
    from matplotlib import colormaps

    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(colormaps["viridis"](np.linspace(0, 0.95, count)))


@contextmanager
def unshown() -> Iterator[None]:
    """Figures made in this context do not show by themselves in a notebook."""
    token = _shown.set(False)
    try:
        yield
    finally:
        _shown.reset(token)


def panels(
    count: int = 1, columns: int = 3, size: tuple[float, float] | None = None, **shared: bool
) -> tuple[Any, list[Any]]:
    """A figure and its `count` axes, each `size` inches. `sharex` and `sharey` pass through.

    A notebook shows the figure once, and pyplot does not hold it.
    """
    from credibly.plots.figure import Figure

    if not 0 < count <= MOST_PANELS:
        raise ModelError(
            f"This plot would have {count:,} panels; it can have 1 to {MOST_PANELS}. Choose fewer "
            "parameters, rows or groups, or bin a number with pd.qcut."
        )
    columns = 2 if (count, columns) == (4, 3) else min(columns, count)
    height = -(-count // columns)
    size = size or ((6.4, 4.0) if count == 1 else (3.4, 2.7))
    figure: Any = Figure(figsize=(size[0] * columns, size[1] * height), layout="constrained")
    figure.get_layout_engine().set(wspace=0.06, hspace=0.06)
    if _shown.get():
        figure.show_after_cell()
    for place in range(1, count + 1):
        links = {key: figure.axes[0] for key, wanted in shared.items() if wanted and figure.axes}
        axes = figure.add_subplot(height, columns, place, **links)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def rows(
    names: Iterable[object], columns: int = 1, width: float = 5.4, pitch: float = 0.3
) -> tuple[Any, list[Any]]:
    """A figure with a named row at each of y = 0, 1, ..., from the top down.

    Each of its `columns` of axes is about `width` inches wide, and each row `pitch` inches high.
    """
    texts = [wrapped(name, 3.4) for name in names]
    wide, high = extent(texts)
    size = (width + (wide + 0.3) / columns, min(1.4 + max(pitch, high + 0.05) * len(texts), 40))
    figure, axes = panels(columns, columns, size, sharey=True)
    axes[0].set_yticks(range(len(texts)), texts)
    axes[0].set_ylim(len(texts) - 0.5, -0.5)
    for other in axes[1:]:
        other.tick_params(labelleft=False)
    return figure, axes


def foremost(scores: Any, most: int = MOST_ROWS) -> np.ndarray:
    """The places of the highest scores, in their own order."""
    return np.sort(np.argsort(-np.asarray(scores, float), kind="stable")[:most])


def without_y(axes: Any) -> None:
    """For a density, whose heights tell a reader nothing."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
