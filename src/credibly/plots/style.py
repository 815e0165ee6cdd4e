"""What all plots share: the colours, and figures of panels or of named rows."""

from collections.abc import Iterable, Iterator, Sequence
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


def colours(count: int, ordered: bool = False) -> list[Any]:
    """As many colours, all different. Ordered ones run from dark to light."""
    from matplotlib import colormaps

    if count <= (2 if ordered else len(PALETTE)):
        return list(PALETTE[:count])
    return [*map(tuple, colormaps["viridis"](np.linspace(0, 0.8, count)))]


@contextmanager
def unshown() -> Iterator[None]:
    """Figures made in this context do not show by themselves in a notebook."""
    token = _shown.set(False)
    try:
        yield
    finally:
        _shown.reset(token)


def panels(
    count: int = 1,
    columns: int = 3,
    size: tuple[float, float] | None = None,
    ax: Any = None,
    heights: Sequence[float] | None = None,
    **shared: bool,
) -> tuple[Any, list[Any]]:
    """A figure and its `count` axes, each `size` inches. `sharex` and `sharey` pass through.

    A notebook shows the figure once, and pyplot does not hold it. With `ax`, they are the user's.
    """
    from credibly.plots.figure import Figure

    if not 0 < count <= MOST_PANELS:
        raise ModelError(
            f"This plot would have {count:,} panels; it can have 1 to {MOST_PANELS}. Choose fewer "
            "parameters, rows or groups, or bin a number with pd.qcut."
        )
    if ax is not None:
        return _given(ax, count)
    columns = 2 if (count, columns) == (4, 3) else min(columns, count)
    height = -(-count // columns)
    size = size or ((6.4, 4.0) if count == 1 else (3.4, 2.7))
    figure: Any = Figure(figsize=(size[0] * columns, size[1] * height), layout="constrained")
    figure.get_layout_engine().set(wspace=0.06, hspace=0.06)
    if _shown.get():
        figure.show_after_cell()
    grid = figure.add_gridspec(height, columns, height_ratios=heights)
    for place in range(count):
        links = {key: figure.axes[0] for key, wanted in shared.items() if wanted and figure.axes}
        axes = figure.add_subplot(grid[place], **links)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def _given(ax: Any, count: int) -> tuple[Any, list[Any]]:
    from matplotlib.axes import Axes

    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    if not all(isinstance(own, Axes) for own in axes):
        raise ModelError(f"ax is Matplotlib's axes, as plt.subplots() gives them, not {ax!r:.60}.")
    if len(axes) != count:
        raise ModelError(
            f"This plot has {count} panel{'s' * (count > 1)}, but ax= has {len(axes)}. Give one "
            f"for each, as in ax=plt.subplots(1, {count})[1], or leave ax= out."
        )
    return axes[0].figure.figure, axes  # the whole figure, if theirs is a part of one


def is_single(ax: Any) -> bool:
    """Whether the user gave the axes for just one panel."""
    return ax is not None and np.size(ax) == 1


def rows(
    names: Iterable[object],
    columns: int = 1,
    width: float = 5.4,
    pitch: float = 0.3,
    ax: Any = None,
) -> tuple[Any, list[Any]]:
    """A figure with a named row at each of y = 0, 1, ..., from the top down.

    Each of its `columns` of axes is about `width` inches wide, and each row `pitch` inches high.
    """
    texts = row_texts(names)
    wide, high = extent(texts)
    size = (width + (wide + 0.3) / columns, min(1.4 + max(pitch, high + 0.03) * len(texts), 40))
    figure, axes = panels(columns, columns, size, ax, sharey=True)
    for own in axes:
        name_rows(own, texts)
        own.tick_params(labelleft=own is axes[0])
    return figure, axes


def row_texts(names: Iterable[object]) -> list[str]:
    return [wrapped(name, 3.8) for name in names]


def name_rows(axes: Any, texts: Sequence[str]) -> None:
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(texts) - 0.5, -0.5)


def foremost(scores: Any, most: int = MOST_ROWS) -> np.ndarray:
    """The places of the highest scores, in their own order."""
    return np.sort(np.argsort(-np.asarray(scores, float), kind="stable")[:most])


def without_y(axes: Any) -> None:
    """For a density, whose heights tell a reader nothing."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
