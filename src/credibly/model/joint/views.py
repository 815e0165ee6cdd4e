"""One outcome's view of a joint fit, which is an ordinary fit. It gives functions `outcome=`."""

import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import as_frame
from credibly.errors import unknown
from credibly.model import inference_data, part_views
from credibly.model.inference_data import (
    OUTCOMES,
    SPECIFICATION,
    STAND_INS,
    is_joint,
    is_pooled,
    joint_specification,
    specification,
)
from credibly.model.joint.new_rows import Grown, uncertain_predictors
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.uncertain import PLACE, StandIns, variable_of
from credibly.model.pooled import members_of, pooled
from credibly.resources import Seed, generator


def stored_model(idata: xr.DataTree) -> tuple[Joint, dict[str, pd.DataFrame], JointRows]:
    joint, (frames, seen) = joint_specification(idata), inference_data.stored_parts(idata)
    rows = {name: part.rows_of(frames[name], seen[name]) for name, part in joint.parts.items()}
    return joint, frames, JointRows(rows)


def views(idata: xr.DataTree) -> dict[str, xr.DataTree]:
    """Each outcome as an ordinary fit, on the rows that have it."""
    return {name: view(idata, name) for name in joint_specification(idata).outcomes}


def view(idata: xr.DataTree, outcome: object = None, observed: bool = True) -> xr.DataTree:
    """One outcome as an ordinary fit. Unless `observed`, it has stand-ins where that is missing."""
    return view_on(idata, outcome, observed)[0]


def view_on(
    idata: xr.DataTree,
    outcome: object,
    observed: bool,
    data: Any = None,
    seed: Seed = None,
    grown: Grown | None = None,
) -> tuple[xr.DataTree, object]:
    """The view, and new rows as it takes them."""
    if is_pooled(idata):
        each = [view(member, outcome, observed) for member in members_of(idata)]
        return pooled(each), data
    joint, (frames, seen) = joint_specification(idata), inference_data.stored_parts(idata)
    part, (values, shape) = joint.parts[joint.outcome(outcome)], inference_data.stored_draws(idata)
    frame, own = frames[part.name], joint.own_values(part, values)
    saved = json.loads(part.spec.json)
    if grown:
        saved["design"] = grown.design.to_dict()
        own |= {name: np.hstack([own[name], drawn]) for name, drawn in grown.effects.items()}
    shown = seen[part.name] if observed else np.ones(len(frame), bool)
    if part.reads or not seen[part.name][shown].all():
        frame, columns = frame.assign(**{PLACE: np.arange(len(frame))}), {}
        new: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        if data is not None and part.reads:
            data = as_frame(data)
            new = uncertain_predictors(joint, part, values, data, generator(seed))
            data = data.assign(**{PLACE: len(frame) + np.arange(len(data))}) if new else data
        for name in part.reads:
            at = np.flatnonzero(~seen[name] | joint.parts[name].measured)
            drawn = values[joint.latents[name].name] if len(at) else np.zeros((np.prod(shape), 0))
            frame = _filled(frame.assign(**{name: frame[name].where(seen[name])}), name, at, drawn)
            places, numbers = at, frame[name].to_numpy()[at]
            if name in new:
                data = _filled(data, name, *new[name])
                places = np.append(at, len(frame) + new[name][0])
                numbers = np.append(numbers, data[name].to_numpy()[new[name][0]])
                drawn = np.hstack([drawn, new[name][1]])
            columns[name] = stand_ins = StandIns(places.tolist(), numbers.tolist())
            own[variable_of(name, stand_ins).name] = drawn
        complete = np.all([seen[name] for name in (part.name, *part.reads)], axis=0)
        saved[STAND_INS] = {"columns": columns, "incomplete": np.flatnonzero(~complete).tolist()}
    return _as_fit(idata, json.dumps(saved), frame[shown], own, shape[0]), data


def _filled(frame: pd.DataFrame, name: str, at: np.ndarray, draws: np.ndarray) -> pd.DataFrame:
    """With the means of some rows' draws in a column's gaps, but within its range.

    Tables and plots of effects span the column, and set it to its very ends.
    """
    column = pd.to_numeric(frame[name], errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    known = column[np.isfinite(column)]
    ends = np.nextafter([known.min(), known.max()], [np.inf, -np.inf]) if len(known) else [None] * 2
    column[at] = np.where(np.isnan(column[at]), draws.mean(axis=0).clip(*ends), column[at])
    return frame.assign(**{name: column})


def _as_fit(
    idata: xr.DataTree, text: str, frame: pd.DataFrame, values: dict, chains: int
) -> xr.DataTree:
    spec, group = inference_data.read_specification(text), inference_data.draws_group(idata)
    labels = {name: np.atleast_1d(idata[group][name].values) for name in ("chain", "draw")}
    draws = inference_data.draws_dataset(spec.parameters.variables, values, chains)
    groups = {group: draws.assign_coords(labels)}
    if "sample_stats" in idata.children:
        groups["sample_stats"] = idata["sample_stats"].to_dataset()
    attrs = {str(key): value for key, value in idata.attrs.items()} | {SPECIFICATION: text}
    del attrs[OUTCOMES]
    return inference_data.assemble(spec, frame, spec.design.rows(frame), groups, **attrs)


def by_outcome[R](function: Callable[..., R]) -> Callable[..., R]:
    """Give `outcome=` to a function of a fit that does not read the outcome's values."""
    return _taking_outcome(function, partial(on_view, observed=False), needs_part=False)


def by_observed_outcome[R](function: Callable[..., R]) -> Callable[..., R]:
    """The same for one that does. It sees only the rows that have the outcome."""
    return _taking_outcome(function, partial(on_view, observed=True), needs_part=True)


def or_jointly[R](
    jointly: Callable[..., R], needs_part: bool = False
) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """The same for one that has a joint form: `jointly(function, fit, outcome, arguments)`."""
    return partial(_taking_outcome, jointly=jointly, needs_part=needs_part)


def _taking_outcome[R](
    function: Callable[..., R], jointly: Callable[..., R], needs_part: bool
) -> Callable[..., R]:
    """With `needs_part`, an outcome of several numbers in each row must be seen one at a time."""
    signature = inspect.signature(function)
    first, *others = signature.parameters

    @wraps(function)
    def wrapped(*args: Any, outcome: str | None = None, **keywords: Any) -> R:
        if not (args or first in keywords):
            return function(**keywords)  # which says what is missing
        given, *rest = args or [keywords.pop(first)]
        if any(map(is_joint, given.values() if isinstance(given, dict) else [given])):
            signature.bind(given, *rest, **keywords)
            return jointly(
                function, given, outcome, dict(zip(others, rest, strict=False)) | keywords
            )
        if isinstance(given, xr.DataTree):
            given = _single(given, outcome, needs_part)
        return function(given, *rest, **keywords)

    vars(wrapped)["__signature__"] = _with_outcome(signature)
    return wrapped


def _single(idata: xr.DataTree, outcome: str | None, needs_part: bool) -> xr.DataTree:
    spec = specification(idata)
    if spec.likelihood.parts:
        return part_views.as_asked(idata, outcome, needs_part)
    if outcome not in (None, spec.design.response.name):
        raise unknown("outcome", outcome, [spec.design.response.name])
    return idata


def _with_outcome(signature: inspect.Signature) -> inspect.Signature:
    """So that `help` shows it."""
    added = inspect.Parameter("outcome", inspect.Parameter.KEYWORD_ONLY, default=None)
    every = sorted([*signature.parameters.values(), added], key=lambda own: own.kind)
    return signature.replace(parameters=every)


def on_view(function: Callable, given: Any, outcome: object, rest: dict, observed: bool) -> Any:
    if isinstance(given, dict):
        each = {k: view(v, outcome, observed) if is_joint(v) else v for k, v in given.items()}
        return function(each, **rest)
    fit, data = view_on(given, outcome, observed, rest.get("data"), rest.get("seed", 0))
    return function(fit, **rest | ({} if data is None else {"data": data}))
