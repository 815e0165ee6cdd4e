"""The figure of `effects`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import MAIN
from credibly.draws import tables
from credibly.errors import ModelError, check_count
from credibly.formula.expressions import variables
from credibly.model.joint.uncertain import recorded
from credibly.model.joint.views import by_outcome
from credibly.model.spec import Spec
from credibly.plots import captions, scales, style
from credibly.plots.effect_panels import MOST_LINES, Drawing, Layout
from credibly.plots.intervals import MOST_NAMED
from credibly.plots.labels import label_figure, percent, wrapped
from credibly.plots.observed import Observed, observed_in
from credibly.plots.shapes import is_ordered
from credibly.plots.surface import draw_surface
from credibly.posterior import ratings
from credibly.posterior.effects import effects
from credibly.posterior.grouping import FEW, Names, names_in
from credibly.posterior.outcome_ranges import outcome_ranges
from credibly.posterior.predictive import GROUPS
from credibly.posterior.roles import Roles
from credibly.regression import Model
from credibly.terms import GroupTerm
from credibly.terms.errors import Errors

POINTS, POINTS_ON_A_SMOOTH = 25, 80
LOGARITHMS = ("log", "log2", "log10", "log1p")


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
    draws rule the mean. The title says what was adjusted for. A wide-ranging column whose log is
    in the formula gets a log axis. Beyond a `by` group's own rows, its line is dotted.

    Parameters
    ----------
    idata, term, at, by, kind, prob, points, **options
        As in `effects`. Of several terms, a measurement lies along x, or else the first.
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
    model = Model.from_fit(idata)
    terms = names_in(model.frame, term, "predictor column")
    points = _points_for(model.spec, terms) if points is None else check_count("points", points, 2)
    at = _with_own_steps(model, terms, at, points)
    table = effects(idata, term, at, by, kind, prob=prob, points=points, **options)
    treatment = captions.treatment(model.frame, at, by, terms, table.index)
    shown = _Shown(model, table, kind, *treatment, options)
    caption, drawn = captions.adjustment(model.spec, table, *treatment), shown.in_numbers()
    long = [k for k in terms if shown.is_curve(k) and len(table.index.unique(k)) > MOST_LINES]
    if len(long) > 1:
        rows = model.frame[recorded(model.spec.design, model.frame)] if observed else None
        return draw_surface(drawn, long[:2], rows, (shown.quantity, caption), prob, ax)
    if prediction:
        drawn[["from", "to"]] = shown.ranges(idata, prob)
    along = [*long, *terms][0]
    layout = Layout.of(table.index, along, shown.by_category or style.is_single(ax))
    curve, sideways = shown.is_curve(along), shown.is_sorted(along, sort)
    values = table.index.unique(along)
    if sideways:
        values = drawn["centre"].groupby(level=along).mean().sort_values(ascending=False).index
    data = shown.observed(observed) if curve or len(values) <= MOST_NAMED else None
    within = shown.within if options.get("data") is None else []
    drawing = Drawing(
        model, drawn, layout, values, curve, sideways, data, shown.by_category, within
    )
    unit, (figure, panels) = shown.log_unit(drawn, log), drawing.figure(ax)
    x_unit = _unit_along(model, along, values) if curve else None
    along = scales.name_along(panels[0].xaxis, values) + scales.note(x_unit) if curve else along
    for axes in panels:
        shown.set_scale(axes, "x" if sideways else "y", unit)
        scales.set_log(axes, "x", x_unit)
    along += ", in order" * (sideways and len(values) > MOST_NAMED)
    quantity = f"{shown.quantity}, with {percent(prob)} interval{scales.note(unit)}"
    x, y = (quantity, along) if sideways else (along, quantity)
    label_figure(figure, caption, x, y, panels if len(panels) == 1 else ax)
    drawing.explain(figure, prob, ax)
    return figure


def _points_for(spec: Spec, terms: list[str]) -> int:
    """More along a single column that a smooth or a process can bend."""
    every = (term for predictor in spec.design.predictors.values() for term in predictor.terms)
    bending = (term.columns for term in every if not isinstance(term, GroupTerm | Errors))
    smooth = len(terms) == 1 and any(terms[0] in columns for columns in bending)
    return POINTS_ON_A_SMOOTH if smooth else POINTS


def _unit_along(model: Model, term: str, values: pd.Index | pd.Series) -> float | None:
    """As `scales.log_unit`, for a column of wide range whose log the formulas take."""
    column, trees = model.frame[term], model.spec.design.trees
    nodes = (node for root in trees.expressions(response=False) for node in root.walk())
    logged = any(node.op in LOGARITHMS and node.variables == (term,) for node in nodes)
    if not logged or column.dtype.kind not in "iuf" or min(column.min(), values.min()) < 0:
        return None
    wide = column.max() > scales.SPAN * column[column > 0].min()
    return scales.log_unit(column.to_numpy(float), True, values.min() == 0) if wide else None


def _with_own_steps(model: Model, terms: list[str], at: Any, points: int) -> Any:
    """Steps that are even on a log axis, or that lie between a non-linear formula's few doses."""
    design, given = model.spec.design, {} if at is None else at
    if not isinstance(given, Mapping):
        return at
    sides = (side for key, side in design.trees.sides.items() if key != MAIN)
    of_parameters = variables(node for side in sides for node in side.expressions())
    numbers = [name for name in terms if model.frame[name].dtype.kind in "iuf"]
    for name in numbers[:1]:
        column = model.frame[name]
        if name in given or name in design.codings or column.nunique() < 3:
            break
        unit = _unit_along(model, name, column) if len(numbers) == 1 else None
        if unit is not None or (design.trees.curve and name not in of_parameters):
            return {**given, name: scales.steps(column.min(), column.max(), points, unit)}
    return at


@dataclass(frozen=True)
class _Shown:
    """A table of `effects`, and what may go with it."""

    model: Model
    table: pd.DataFrame
    kind: str
    held: dict[str, Any]  # the columns that were given one value
    within: list[str]  # and those that split the rows
    options: dict[str, Any]

    @property
    def by_category(self) -> bool:
        names = self.table.index.names
        return len(names) > 1 and names[-1] == self.model.spec.design.response.name

    @property
    def is_rating(self) -> bool:
        return ratings.is_rating(self.model.spec, self.kind)

    @property
    def is_outcome(self) -> bool:
        """Whether it is a centre of an outcome that is a number."""
        other = self.table.attrs.get("parameter") or self.model.spec.design.response.levels
        return self.kind in ("mean", "median") and not other

    @property
    def quantity(self) -> str:
        name = captions.quantity(self.model.spec, self.table, self.kind, self.by_category)
        noisy = tables.centre(self.table) == "median" and not self.is_rating
        return name + " (posterior median)" * noisy

    def in_numbers(self) -> pd.DataFrame:
        """With ordered categories as their positions, and the estimate as `centre`."""
        named = self.table.select_dtypes("category")
        table = self.table.assign(**{k: v.cat.codes.where(v.notna()) for k, v in named.items()})
        return table.assign(centre=table["median" if self.is_rating else tables.centre(table)])

    def is_curve(self, term: str) -> bool:
        """Whether the model has values between the term's, as it has not for `C(dose)`."""
        design, values = self.model.spec.design, self.table.index.unique(term)
        numbers = {self.model.frame[term].dtype.kind, values.dtype.kind} <= {*"iufmM"}
        return numbers and len(values) > 2 and term not in design.codings.keys() - {*design.times}

    def is_sorted(self, term: str, sort: bool | None) -> bool:
        if sort is None:
            grouping = term in Roles(self.model.spec).particular
            unordered = grouping or not is_ordered(self.model.frame[term])
            sort = unordered and len(self.table.index.unique(term)) > FEW
        return bool(sort) and not self.is_curve(term)

    def observed(self, how: bool | str) -> Observed | None:
        """By default none, where they are not of the rows or the exposure that is described."""
        if self.kind == "linear" or self.table.attrs.get("parameter"):
            return None
        offsets = variables(self.model.spec.design.predictors[MAIN].side.offsets)
        elsewhere = any(self.options.get(key) is not None for key in ("data", "weights"))
        if how is True and (elsewhere or (self.kind != "rate" and self.held.keys() & offsets)):
            return None
        data = observed_in(self.model, how, self.kind, self.table.attrs["per_trial"])
        return data and data.at(self.held, {k: pd.Index([v]) for k, v in self.held.items()})

    def ranges(self, idata: xr.DataTree, prob: float) -> np.ndarray:
        if not self.is_outcome:
            raise ModelError(
                "prediction=True needs an outcome that is a number, and kind='mean' or 'median'."
            )
        attrs = self.table.attrs
        return outcome_ranges(
            idata,
            [self.held | own for own in self.table.index.to_frame().to_dict("records")],
            self.within,
            groups=attrs["groups"] if attrs["groups"] in GROUPS else "fitted",
            per_trial=attrs["per_trial"],
            prob=prob,
            **{key: self.options.get(key) for key in ("data", "weights", "seed")},
        )

    def log_unit(self, drawn: pd.DataFrame, log: bool | None) -> float | None:
        """By default a band that goes below zero keeps the plain axis, on which that shows."""
        least = drawn.filter(["lower", "from"]).min(axis=None)
        y = self.model.rows.y if self.is_outcome and not self.table.attrs["per_trial"] else None
        if self.kind == "rate" and (rates := observed_in(self.model, "means", "rate", False)):
            y = rates.points["y"].to_numpy()
        if not log and (y is None or least < 0):
            return None
        return scales.log_unit(drawn["centre"].to_numpy() if y is None else y, log, least <= 0)

    def set_scale(self, axes: Any, which: str, unit: float | None) -> None:
        scales.set_log(axes, which, unit)
        if self.is_rating:
            spec = self.model.spec
            levels = [wrapped(level, 1.5) for level in spec.design.response.levels or ()]
            getattr(axes, f"{which}axis").set_ticks(ratings.scale(spec), levels)
