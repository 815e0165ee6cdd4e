"""The posterior after more rows."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import as_frame
from credibly.design.relearning import joined, relearnt
from credibly.errors import ModelError
from credibly.formula.expressions import Expression
from credibly.model import Linear, Spec
from credibly.model.defaults import Defaults
from credibly.model.inference_data import draws_group, is_average, is_pooled
from credibly.model.joint import learning, splitting
from credibly.model.review import reviewed
from credibly.priors import Horseshoe, Written
from credibly.regression import JointModel, Model
from credibly.resources import Seed


def update(idata: xr.DataTree, rows: object, *, seed: Seed = None, **fitting: Any) -> xr.DataTree:
    """The posterior given a fit's rows and these, as one fit of them all.

    Knots, transforms, levels and default priors are learnt again. Your own priors keep their
    meaning: the centre, scale or reference level that one refers to stays as it was.

    Parameters
    ----------
    idata
        A fit. Prior draws count as a fit that has seen no rows.
    rows
        A table, or a dict that holds one row.
    **fitting
        `method`, `draws`, `chains` and the other options of `Model.fit`. By default, the fit's.

    Examples
    --------
    >>> first = cr.Model("kid_score ~ mom_iq", kids[:200]).fit(seed=1)
    >>> cr.summary(cr.update(first, kids[200:], seed=1))
    """
    fitting, model = fitting_of(idata, fitting), Model.from_fit(idata)
    if isinstance(model, JointModel):
        before = model.data if draws_group(idata) == "posterior" else model.data[:0]
        return _joint_on_rows(model, stacked(before, as_frame(rows))).fit(seed=seed, **fitting)
    design = model.spec.design
    if draws_group(idata) == "posterior":
        return on_rows(model, joined(design, model.frame, rows)).fit(seed=seed, **fitting)
    frame = joined(design, model.frame[:0], rows)
    try:
        model = on_rows(model, frame)
    except ModelError:  # rows too few to make a model of take the one that was drawn from
        model = Model.of(replace(model.spec, design=design.grown(frame)), frame)
        model.spec.check_outcome(model.rows, frame.index)
    return model.fit(seed=seed, **fitting)


def on_rows(model: Model, frame: pd.DataFrame, same_names: bool = False) -> Model:
    """The model made again on these rows, apart from what the user's own priors refer to."""
    old = model.spec
    design, frame, rows = relearnt(old.design, frame, _referred_to(old), same_names)
    spec = replace(old, design=design)
    spec.check_outcome(rows, frame.index)
    spec = replace(spec, defaults=Defaults.learn(design, rows, spec.family))
    spec, rows = reviewed(spec, frame, rows)
    for linear in old.parameters.linears:
        if old.center and _has_own_intercept(old, linear):
            spec = _centred_as_before(spec, model, linear.key)
    return Model.of(spec, frame, rows)


def _joint_on_rows(model: JointModel, table: pd.DataFrame) -> Model:
    """`on_rows` for each part, on a table that may have gaps."""
    old, parts = model.spec, {own.spec.design.formulas: own for own in model.parts.values()}

    def learn(texts: list[str], data: pd.DataFrame, *_: Any, **__: Any) -> tuple:
        again = on_rows(parts[tuple(texts)], data)
        return again.spec, again.frame, again.rows

    families = [model.parts[name].family for name in old.outcomes]
    curved = any(own.spec.design.trees.curve for own in parts.values())
    outcomes = splitting.split(old.formulas, table.columns, families, curved)
    joint, frames, rows = learning.learn(old.formulas, outcomes, table, None, False, curved, learn)
    joint = replace(joint, correlated=old.correlated, given=old.given)
    return Model.of(joint, frames, rows)  # type: ignore[arg-type]


def stacked(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """A joint model's table, and new rows below it. A factor's new levels come last."""
    if lacking := [name for name in old if name not in new]:
        raise ModelError(f"The model needs {lacking[0]!r}. Give it as NaN where it is missing.")
    table = pd.concat([old, new[old.columns]], ignore_index=isinstance(new.index, pd.RangeIndex))
    for name, kind in old.dtypes.items():
        if isinstance(kind, pd.CategoricalDtype):
            levels = kind.categories.append(pd.Index(table[name].dropna().unique().tolist()))
            table[name] = pd.Categorical(table[name], levels.unique(), kind.ordered)
    return table


def _is_own(prior: Written | None) -> bool:
    """Whether the user has said where, or how large, a parameter is in its own units."""
    unitless = isinstance(prior, Horseshoe) or not getattr(prior, "proper", True)
    return prior is not None and not (prior.default or unitless)


def _has_own_intercept(spec: Spec, linear: Linear) -> bool:
    thresholds = spec.parameters.thresholds
    return linear.has_intercept and _is_own(linear.priors[0] or (thresholds and thresholds[1]))


def _referred_to(spec: Spec) -> Iterator[Expression]:
    """The expressions on whose coding one of the user's own priors depends."""
    trees = spec.design.trees
    if any(map(_is_own, spec.parameters.priors.values())):
        yield trees.left.y
    for linear in spec.parameters.linears:
        side, terms = trees.sides[linear.key], linear.predictor.fixed
        columns = linear.predictor.columns
        own = [t for t in terms if t.factors and any(map(_is_own, linear.priors[columns[t.name]]))]
        # A coefficient is the effect where the terms that contain it are zero.
        at_zero = _has_own_intercept(spec, linear) and not spec.center
        for term in terms:
            if at_zero or any(margin.variables <= term.variables for margin in own):
                yield from term.tree
        if _has_own_intercept(spec, linear):
            yield from side.offsets
        calls = {node.source: product for product in side.terms for node in product}
        for other in linear.terms:
            if any(map(_is_own, other.priors.values())):
                yield from calls[other.source] if other.coded is None else other.coded


def _centred_as_before(spec: Spec, before: Model, key: str) -> Spec:
    """Put the intercept's prior where it was: at an average of the earlier rows, in new columns."""
    old, new = before.spec.design.predictors[key], spec.design.predictors[key]
    X, centre = before.rows.matrices[key].X, before.spec.defaults.predictors[key].centring.matrix[0]
    sizes = np.linalg.norm(X, axis=0) + np.finfo(float).tiny
    shares = np.linalg.lstsq((X / sizes).T, centre / sizes)[0]
    # What no average of those rows reaches, as when there were none, is carried over by name.
    rest = pd.Series(centre - shares @ X, old.labels).reindex(new.labels, fill_value=0)
    own = spec.defaults.predictors[key]
    matrix = own.centring.matrix.copy()
    matrix[0, 1:] = (shares @ spec.design.rows(before.frame).matrices[key].X + rest.to_numpy())[1:]
    own = replace(own, centring=own.centring._replace(matrix=matrix))
    predictors = spec.defaults.predictors | {key: own}
    return replace(spec, defaults=replace(spec.defaults, predictors=predictors))


def fitting_of(idata: xr.DataTree, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `Model.fit` that made a fit, with those given laid over them."""
    group = draws_group(idata)
    if is_average(idata):
        raise ModelError(
            "An average cannot be updated, since new rows also change which models count. Call "
            "cr.average on a model of all the rows, or update a fit of cr.best_model(idata)."
        )
    if is_pooled(idata):
        raise ModelError("A pooled fit cannot be updated. Impute all the rows, and pool again.")
    if group != "posterior":
        return given
    asked = json.loads(idata.attrs.get("request", "{}"))
    same = given.get("method", asked.get("method")) == asked.get("method")
    sizes = idata[group].sizes
    shape = {"draws": max(sizes.get("draw", 1), 1000), "chains": max(sizes.get("chain", 1), 4)}
    return shape | (asked if same else {}) | given
