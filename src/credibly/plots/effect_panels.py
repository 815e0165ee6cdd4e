"""Panels of lines and bands, or of points and intervals, along one column."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from credibly.plots import scales, style
from credibly.plots.intervals import MOST_NAMED, place_rows
from credibly.plots.labels import LINE, label, legend, name_ticks, percent, setting, short
from credibly.plots.observed import Observed
from credibly.plots.shapes import is_ordered, parts_of
from credibly.regression import Model

MOST_LINES = 6  # in one panel
MOSTLY = 0.8  # of the axis


class Layout(NamedTuple):
    """The parts that the levels of a table's index play."""

    along: str
    lines: list[str]  # one, or none
    panels: list[str]

    @classmethod
    def of(cls, index: pd.Index, along: str, together: bool) -> Self:
        """The last other level tells lines apart, if they are few or must be `together`."""
        others = [str(name) for name in index.names if name != along]
        few = bool(others) and (together or len(index.unique(others[-1])) <= MOST_LINES)
        return cls(along, others[-1:], others[:-1]) if few else cls(along, [], others)


@dataclass
class Drawing:
    """A table with `centre`, `lower`, `upper` and perhaps `from` and `to`, on its data."""

    model: Model
    table: pd.DataFrame
    layout: Layout
    values: pd.Index  # of the term, in the order of their places
    curve: bool
    sideways: bool
    data: Observed | None
    by_category: bool
    within: list[str]  # the columns that split the fitted rows

    def __post_init__(self) -> None:
        self.keys = list(parts_of(self.table, self.layout.lines))
        self.entries: dict[Any, Any] = {}
        self.any_observed = self.any_beyond = False
        frame, ordered = self.model.frame, self.model.spec.family.support == "ordered"
        if not self.by_category:
            ordered = any(is_ordered(frame[name]) for name in self.layout.lines if name in frame)
        self.colours = style.colours(len(self.keys), ordered)

    def figure(self, ax: Any) -> tuple[Any, list[Any]]:
        parts, (along, lines, names) = parts_of(self.table, self.layout.panels), self.layout
        figure, panels = self._panels(len(parts), ax)
        for axes, (key, part) in zip(panels, parts.items(), strict=True):
            for line, rows in parts_of(part, lines).items():
                self._line(axes, rows, dict(zip([*names, *lines], key + line, strict=True)), line)
            if self.sideways:
                place_rows(axes, self.values, along)
            elif not self.curve:
                name_ticks(axes, short(list(self.values)))
                axes.set_xlim(-0.5, len(self.values) - 0.5)
            elif axes is not panels[0]:
                scales.name_along(axes.xaxis, self.values)
            label(axes, setting(names, key))
        return figure, panels

    def _panels(self, count: int, ax: Any) -> tuple[Any, list[Any]]:
        """Panels with room to name each of a factor's levels, as far as a page allows."""
        width, height = (6.4, 4.2) if count == 1 else (3.4, 2.7)
        levels = 0 if self.curve else len(self.values)
        if self.sideways:
            pitch = 0.1 + 0.1 * len(self.keys)
            size = max(width, 4.4), min(1.6 + pitch * levels, 30) if levels <= MOST_NAMED else 5
            return style.panels(count, 3, size, ax, sharex=True)
        if 1 + LINE * levels > width:
            width, height = min(1 + LINE * levels, 18), height + 1
        columns = min(3 if count <= 9 else 6, int(21 / width))
        return style.panels(count, columns, (width, height), ax, sharey=True)

    def _line(self, axes: Any, rows: pd.DataFrame, where: dict[str, Any], key: tuple) -> None:
        number, count = self.keys.index(key), len(self.keys)
        colour, step = self.colours[number], 0 if self.curve else min(0.22, 0.6 / count)
        x = self._places(rows.index.get_level_values(self.layout.along))
        shift, order = step * (number - (count - 1) / 2), np.argsort(x)
        rows, x = rows.iloc[order], x[order] if self.curve else x[order] + shift
        if self.curve:
            if not (reached := self._reached(x, where)).all():
                axes.plot(x, rows["centre"], color=colour, lw=1, ls=":")
                rows, x, self.any_beyond = rows[reached], x[reached], True
            axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.25, lw=0)
            (artist,) = axes.plot(x, rows["centre"], color=colour, lw=1.8)
            if "from" in rows:
                axes.plot(x, rows[["from", "to"]], color=colour, lw=0.9, ls="--")
        else:
            few = len(self.values) <= MOST_NAMED
            bars = axes.hlines if self.sideways else axes.vlines
            thin = {"lw": 2.2} if few else {"lw": 0.5, "alpha": 0.5}
            bars(x, rows["lower"], rows["upper"], color=colour, zorder=3, **thin)
            look = {"color": colour, "ms": 6 if few else 1.5, "lw": 1.1, "zorder": 4}
            joined = "o" if self.sideways else "o-"
            (artist,) = axes.plot(*self._turned(x, rows["centre"]), joined, **look)
            if "from" in rows:
                bars(x, rows["from"], rows["to"], color=colour, lw=0.9, ls="--")
        self.entries |= dict.fromkeys(key, artist)
        if self.data:
            self._observed(axes, self.data, where, colour, shift, step)

    def _reached(self, x: np.ndarray, where: dict[str, Any]) -> np.ndarray:
        """The steps that span the rows of this line's group, or all if it is hardly narrower."""
        frame = self.model.frame
        for name in {*self.within} & {*frame} & {*where}:
            frame = frame[frame[name] == where[name]]
        own, places = self._places(frame[self.layout.along]), np.arange(len(x))
        if len(frame) in (0, len(self.model.frame)):
            return places >= 0
        first, last = np.searchsorted(x, own.min(), "right") - 1, np.searchsorted(x, own.max())
        reached = (first <= places) & (places <= last)
        return reached | (reached.sum() < 2 or reached.mean() > MOSTLY)

    def _observed(
        self, axes: Any, data: Observed, where: dict, colour: Any, shift: float, step: float
    ) -> None:
        from matplotlib.colors import to_rgba

        if self.by_category:
            levels = self.model.spec.design.response.levels or ()
            data = data.of_category(levels.index(where.pop(self.layout.lines[0])))
        data = data.at(where, {name: self.table.index.unique(name) for name in where})
        x, ends = self._places(data.frame[self.layout.along]), self._places(self.values)
        inside = (ends.min() <= x) & (x <= ends.max())
        points = data.where(inside).along(x[inside].astype(float), self.curve)
        places = points["x"].to_numpy().astype(x.dtype if self.curve else float)
        if not self.curve:
            jitter = np.random.default_rng(0).uniform(-1, 1, len(places))
            places = places + shift + 0.33 * step * (1 if data.how == "means" else jitter)
        if data.how == "means":
            look = {"marker": "x", "s": 22, "linewidths": 1, "color": colour, "zorder": 2.5}
        else:
            alpha = float(np.clip(5 / np.sqrt(len(points) + 1), 0.1, 0.5))
            faces = np.where(points["exact"].to_numpy(bool)[:, None], to_rgba(colour, alpha), 0)
            edges = np.where(faces.any(axis=1)[:, None], 0, to_rgba(colour, 0.8))
            look = {"s": 13, "linewidths": 0.6, "facecolors": faces, "edgecolors": edges}
        self.any_observed |= not points.empty
        axes.scatter(*self._turned(places, points["y"]), **{"zorder": 0.5} | look)

    def _places(self, values: Any) -> np.ndarray:
        """Along the term's axis. A level that is not drawn is at -1."""
        if self.curve:
            return scales.places(values)
        return pd.Index(self.values, dtype=object).get_indexer(pd.Index(values, dtype=object))

    def _turned(self, places: Any, heights: Any) -> tuple[Any, Any]:
        return (heights, places) if self.sideways else (places, heights)

    def explain(self, figure: Any, prob: float, ax: Any) -> None:
        """The legend: of the lines' colours, and of the marks that are not the estimate."""
        from matplotlib.lines import Line2D

        marks = {}
        if self.data and self.any_observed:
            mark = "x" if self.data.how == "means" else "."
            marks[self.data.words] = Line2D([], [], color=style.GREY, marker=mark, ls="")
        if "from" in self.table:
            dashes = Line2D([], [], color=style.GREY, ls="--", lw=0.9)
            marks[f"{percent(prob)} of new outcomes"] = dashes
        if self.any_beyond:
            marks["beyond a group's rows"] = Line2D([], [], color=style.GREY, ls=":", lw=1)
        title = "".join(self.layout.lines)
        lines = [key[0] for key in self.keys if key]
        if entries := dict(zip(short(lines), map(self.entries.get, lines), strict=True)) | marks:
            side = "right" if self.entries or self.layout.panels else "lower"
            legend(figure, entries, side, title, ax)
