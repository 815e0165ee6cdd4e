"""The figure of `effects`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import MAIN
from credibly.draws import tables
from credibly.errors import ModelError, check_count
from credibly.formula.expressions import variables
from credibly.model.inference_data import specification
from credibly.model.joint.views import by_outcome
from credibly.model.spec import Spec
from credibly.plots import captions, scales, style
from credibly.plots.intervals import MOST_NAMED, place_rows
from credibly.plots.labels import (
    LINE,
    label,
    label_figure,
    legend,
    name_ticks,
    percent,
    setting,
    short,
    wrapped,
)
from credibly.plots.observed import Observed, observed_in
from credibly.plots.shapes import is_ordered, parts_of
from credibly.plots.surface import draw_surface
from credibly.posterior import ratings
from credibly.posterior.effects import effects
from credibly.posterior.grouping import FEW, Names, names_in
from credibly.posterior.outcome_ranges import outcome_ranges
from credibly.posterior.predictive import GROUPS
from credibly.posterior.roles import Roles
from credibly.regression import Model
from credibly.terms.errors import Errors

MOST_LINES = 6  # in one panel
ON_OUTCOME_SCALE = ("mean", "median", "rate", "rating", "choice")
POINTS, POINTS_ON_A_SMOOTH = 25, 80


class Layout(NamedTuple):
    """The parts that the levels of a table's index play."""

    along: str
    lines: list[str]  # one, or none
    panels: list[str]


@by_outcome
def plot_effects(
    idata: xr.DataTree,
    term: str | Sequence[str],
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    prob: float = tables.PROB,
    points: int | None = None,
    *,
    observed: bool | str = True,
    prediction: bool = False,
    sort: bool | None = None,
    log: bool | None = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw `effects` with the data: a line and band for a number, joined points for a factor.

    Two measurements give a surface. Up to six `by` groups share a panel. More get a panel each, as
    they do when the lines are an outcome's categories. The posterior median is drawn where a few
    draws rule the mean. The title says what was adjusted for.

    Parameters
    ----------
    idata, term, at, by, kind, prob, points, **options
        As in `effects`. Of several terms, the first lies along x.
    observed
        How to show the data: `"rows"`, `"means"`, a column such as `"Subject"` for a mean of each
        of its groups, or False. By default rows, or means for categories and over 2,000 rows.
    prediction
        Add the interval for a new outcome.
    sort
        Whether a factor's levels are rows, in order of their estimates. By default they are if
        there are over 12, with no order of their own.
    log
        Whether the outcome's axis is logarithmic. By default it is if the outcome is very skewed.
    ax
        Your own axes, one for each panel.

    Examples
    --------
    >>> cr.plot_effects(idata, "mom_iq", by="mom_hs", prediction=True)
    """
    spec = specification(idata)
    model = Model.from_fit(idata)
    points = _points_for(spec, term) if points is None else points
    at = _along_a_curve(model, term, at, points)
    table = effects(idata, term, at, by, kind, prob=prob, points=points, **options)
    frame, terms = model.frame, names_in(model.frame, term)
    held, within = captions.treatment(frame, at, by, terms, table.index)
    caption = captions.adjustment(spec, table, held, within)
    by_category = table.index.nlevels > 1 and table.index.names[-1] == spec.design.response.name
    quantity = captions.quantity(spec, table, kind, by_category)
    rating = ratings.is_rating(spec, kind)
    centre = "median" if rating else tables.centre(table)
    quantity += " (posterior median)" * (centre == "median" and not rating)
    table = _in_numbers(table).assign(centre=lambda own: own[centre])
    if len(terms) > 1 and all(_is_curve(model, table.index.unique(k)) for k in terms[:2]):
        rows = frame if observed else None
        return draw_surface(table, terms[:2], rows, (quantity, caption), prob, ax)

    of_outcome = kind in ON_OUTCOME_SCALE and not table.attrs.get("parameter")
    measured = kind in ("mean", "median")
    if prediction:
        if spec.design.response.levels or not (of_outcome and measured):
            raise ModelError(
                "prediction=True needs an outcome that is a number, and kind='mean' or 'median'."
            )
        table[["from", "to"]] = _ranges(idata, table, held, within, prob, options)
    elsewhere = options.get("data") is not None or options.get("weights") is not None
    offsets = variables(spec.design.predictors[MAIN].side.offsets)
    elsewhere |= kind != "rate" and not held.keys().isdisjoint(offsets)
    shown = observed if of_outcome and not (elsewhere and observed is True) else False
    data = observed_in(model, shown, kind, table.attrs["per_trial"])
    layout = _layout(table.index, terms, by_category, style.is_single(ax))
    values = table.index.unique(layout.along)
    curve = _is_curve(model, values)
    if sort is None:
        named = layout.along in Roles(spec).particular or not is_ordered(frame[layout.along])
        sort = named and len(values) > FEW
    if sort := bool(sort) and not curve:
        means = table["centre"].groupby(level=layout.along, observed=True).mean()
        values = means.sort_values(ascending=False).index
    numeric = (
        of_outcome and measured and not (spec.design.response.levels or table.attrs["per_trial"])
    )
    unit = _log_unit(table, model.rows.y if numeric else None, log)
    data = None if len(values) > MOST_NAMED and not curve else data
    data = data and data.at(held, {name: pd.Index([value]) for name, value in held.items()})
    drawing = _Drawing(model, table, layout, values, curve, sort, data, by_category)
    figure, panels = drawing.figure(ax)
    for axes in panels:
        scales.set_log(axes, "x" if sort else "y", unit)
        if rating:
            levels = [wrapped(level, 1.5) for level in spec.design.response.levels or ()]
            (axes.xaxis if sort else axes.yaxis).set_ticks(ratings.scale(spec), levels)
    quantity += f", with {percent(prob)} interval{scales.note(unit)}"
    along = scales.name_along(panels[0].xaxis, values) if curve else layout.along
    along += ", in order" * (sort and len(values) > MOST_NAMED)
    names = (quantity, along) if sort else (along, quantity)
    label_figure(figure, caption, *names, ax=panels if len(panels) == 1 else ax)
    drawing.explain(figure, prob, ax)
    return figure


def _points_for(spec: Spec, term: object) -> int:
    """More along a column that a smooth or a process can bend."""
    terms = (own for predictor in spec.design.predictors.values() for own in predictor.terms)
    bending = (
        own.columns for own in terms if own not in Roles(spec).bars and not isinstance(own, Errors)
    )
    smooth = isinstance(term, str) and any(term.strip("`") in columns for columns in bending)
    return POINTS_ON_A_SMOOTH if smooth else POINTS


def _along_a_curve(model: Model, term: Any, at: object, points: int) -> object:
    """A non-linear formula has values between its few doses, which `effects` would pass over."""
    trees, name = model.spec.design.trees, next(iter(names_in(model.frame, term)), "")
    if not trees.curve or not (at is None or (isinstance(at, Mapping) and name not in at)):
        return at
    elsewhere = variables(
        node for key in trees.sides.keys() - {MAIN} for node in trees.sides[key].expressions()
    )
    column = model.frame.get(name)
    if (
        column is None
        or name in elsewhere
        or column.dtype.kind not in "iuf"
        or column.nunique() < 3
    ):
        return at
    return {
        **(at or {}),
        name: np.linspace(column.min(), column.max(), check_count("points", points, 2)),
    }


def _in_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """With ordered categories as their positions."""
    named = table.select_dtypes("category")
    return table.assign(**{k: v.cat.codes.where(v.notna()) for k, v in named.items()})


def _is_curve(model: Model, values: pd.Index) -> bool:
    """Whether the model has values between these, as it has not for `C(dose)`."""
    design, kinds = model.spec.design, {model.frame[values.name].dtype.kind, values.dtype.kind}
    coded = values.name in design.codings.keys() - design.times.keys()
    return kinds <= {*"iufmM"} and len(values) > 2 and not coded


def _ranges(
    idata: xr.DataTree,
    table: pd.DataFrame,
    held: dict[str, Any],
    within: list[str],
    prob: float,
    options: dict[str, Any],
) -> np.ndarray:
    groups = table.attrs["groups"]
    return outcome_ranges(
        idata,
        [held | own for own in table.index.to_frame().to_dict("records")],
        within,
        data=options.get("data"),
        weights=options.get("weights"),
        groups=groups if groups in GROUPS else "fitted",
        per_trial=table.attrs["per_trial"],
        prob=prob,
        seed=options.get("seed"),
    )


def _log_unit(table: pd.DataFrame, y: np.ndarray | None, log: bool | None) -> float | None:
    """By default a band that goes below zero keeps the plain axis, on which that shows."""
    least = table.filter(["lower", "from"]).min(axis=None)
    if not log and (y is None or least < 0):
        return None
    return scales.log_unit(table["centre"].to_numpy() if y is None else y, log, zero=least <= 0)


def _layout(index: pd.Index, terms: list[str], by_category: bool, single: bool) -> Layout:
    others = [str(name) for name in index.names if name != terms[0]]
    few = bool(others) and (by_category or single or len(index.unique(others[-1])) <= MOST_LINES)
    return Layout(terms[0], others[-1:], others[:-1]) if few else Layout(terms[0], [], others)


@dataclass
class _Drawing:
    model: Model
    table: pd.DataFrame
    layout: Layout
    values: pd.Index  # of the term, in the order of their places
    curve: bool
    sideways: bool
    data: Observed | None
    by_category: bool

    def __post_init__(self) -> None:
        self.keys = list(parts_of(self.table, self.layout.lines))
        self.entries: dict[Any, Any] = {}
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
            axes.fill_between(x, rows["lower"], rows["upper"], color=colour, alpha=0.25, lw=0)
            (artist,) = axes.plot(x, rows["centre"], color=colour, lw=1.8)
            if "from" in rows:
                axes.plot(x, rows[["from", "to"]], color=colour, lw=0.9, ls="--")
        else:
            few, bars = (
                len(self.values) <= MOST_NAMED,
                axes.hlines if self.sideways else axes.vlines,
            )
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
        points = data.where(inside).along(x[inside].astype(float))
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
        if self.data:
            mark = "x" if self.data.how == "means" else "."
            marks[self.data.words] = Line2D([], [], color=style.GREY, marker=mark, ls="")
        if "from" in self.table:
            dashes = Line2D([], [], color=style.GREY, ls="--", lw=0.9)
            marks[f"{percent(prob)} of new outcomes"] = dashes
        title = "".join(self.layout.lines)
        lines = [key[0] for key in self.keys if key]
        if entries := dict(zip(short(lines), map(self.entries.get, lines), strict=True)) | marks:
            side = "right" if self.entries or self.layout.panels else "lower"
            legend(figure, entries, side, title, ax)
