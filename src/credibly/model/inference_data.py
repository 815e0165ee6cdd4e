"""A fit's layout as InferenceData: writing it, and reading the model back from it."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, cast

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from credibly import __version__
from credibly.design import Rows
from credibly.errors import ModelError
from credibly.families.density import RIGHT
from credibly.model import ROW, Spec, Variable, escape
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.uncertain import with_uncertain
from credibly.model.spec import read_json
from credibly.terms.names import shortened

SPECIFICATION = "credibly"  # the attribute that holds it
OUTCOMES = "outcomes"  # the attribute that lists them, in a joint fit
AVERAGE = "average"  # the attribute `method` of a mixture of models
POOLED = "pooled"  # and of one model's fits to several imputed tables
VERSIONS = {"credibly_version": __version__, "pymc_version": pm.__version__}
STAND_INS = "stand-ins"  # what an outcome's view of a joint fit adds to its specification
_INDEX, _OUTCOME, _SEEN = "_index{}", "_outcome", "_seen"  # no escaped name has these forms


def draws_dataset(
    variables: Iterable[Variable], values: Mapping[str, np.ndarray], chains: int
) -> xr.Dataset:
    """Arrays of shape (all draws,) or (all draws, levels), chain after chain, as one group."""
    present = [variable for variable in variables if variable.name in values]
    draws = len(next(iter(values.values()))) // chains
    coords: dict[str, Any] = {"chain": np.arange(chains), "draw": np.arange(draws)}
    coords |= {v.dims[0]: np.array(v.levels, dtype=object) for v in present if v.dims}
    arrays = {
        v.stored: (
            ("chain", "draw", *v.dims),
            values[v.name].reshape(chains, draws, *values[v.name].shape[1:]),
        )
        for v in present
    }
    return xr.Dataset(
        arrays, coords, {"inference_library": "credibly", "sample_dims": ["chain", "draw"]}
    )


def simulated_dataset(outcomes: Mapping[Spec, Mapping[str, np.ndarray]]) -> xr.Dataset:
    """One chain of simulated outcomes. Each has the arrays of `Likelihood.observe`."""
    arrays = {
        name: values.astype(np.int64 if spec.likelihood.discrete else float, copy=False)[None]
        for spec, observed in outcomes.items()
        for name, values in outcome_variables(spec, observed).items()
    }
    dims, shape = ("chain", "draw", ROW), next(iter(arrays.values())).shape
    coords = dict(zip(dims, map(np.arange, shape), strict=True))
    return xr.Dataset({name: (dims, values) for name, values in arrays.items()}, coords)


def assemble(
    spec: Spec, frame: pd.DataFrame, rows: Rows, groups: Mapping[str, xr.Dataset], **attrs: Any
) -> xr.DataTree:
    """These groups, with the rows and the specification that make them self-describing."""
    constant = _constant(spec, frame, rows)
    recorded = outcome_variables(spec, rows.data | {"y": observed_values(spec, rows)})
    observed = {name: (ROW, values) for name, values in recorded.items()}
    data = {"observed_data": xr.Dataset(observed, constant.coords), "constant_data": constant}
    return _described({**groups, **data}, spec, attrs)


def assemble_joint(
    joint: Joint,
    frames: Mapping[str, pd.DataFrame],
    rows: JointRows,
    groups: Mapping[str, xr.Dataset],
    **attrs: Any,
) -> xr.DataTree:
    """`assemble`, with a group for the columns of each part. Missing outcomes are NaN."""
    data, observed = {}, {}
    for place, (name, part) in enumerate(joint.parts.items()):
        own = rows[name]
        constant = _constant(part.spec, frames[name], own.rows)
        data[f"{OUTCOMES}/{place}"] = constant.assign({_SEEN: (ROW, own.seen.astype(np.int8))})
        if not part.implied:
            y = observed_values(part.spec, own.rows)
            observed[escape(name)] = (ROW, y if own.seen.all() else np.where(own.seen, y, np.nan))
    data["observed_data"] = xr.Dataset(observed, {ROW: pd.RangeIndex(len(rows))})
    return _described({**groups, **data}, joint, {OUTCOMES: json.dumps(joint.outcomes), **attrs})


def _described(groups: dict[str, xr.Dataset], spec: Spec | Joint, attrs: dict) -> xr.DataTree:
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {SPECIFICATION: spec.json, **VERSIONS, **attrs}
    return tree


def _constant(spec: Spec, frame: pd.DataFrame, rows: Rows) -> xr.Dataset:
    columns = {escape(name): values for name, values in spec.design.pack(frame).items()}
    columns = _flagged(columns, spec, rows) | _packed_index(frame.index)
    return xr.Dataset(
        {name: (ROW, values) for name, values in columns.items()},
        {ROW: pd.RangeIndex(len(frame))},
        {"index_names": json.dumps(list(frame.index.names), default=str)},
    )


def _flagged(columns: Mapping[str, np.ndarray], spec: Spec, rows: Rows) -> dict[str, np.ndarray]:
    """ArviZ takes the constant under the outcome's name to say whether each event has happened.

    So the outcome's own column gives way. Where there is no such constant, all have happened.
    """
    name = observed_name(spec)
    found = {_OUTCOME if key == name else key: values for key, values in columns.items()}
    if "cens" in rows.data:
        found[name] = (rows.data["cens"] != RIGHT).astype(np.int64)
    return found


def upgraded(idata: xr.DataTree) -> xr.DataTree:
    """The same fit in the current format. Format 1 had no event flag, and no limit on names."""
    groups = {}
    for node in idata.subtree:
        group = node.to_dataset(inherit=False)
        names = {name: shortened(str(name)) for name in (*group.variables, *group.dims)}
        groups[node.path] = group.rename({old: new for old, new in names.items() if old != new})
    idata = xr.DataTree.from_dict(groups)
    for fit in [node for node in idata.subtree if SPECIFICATION in node.attrs]:
        spec, old = specification(fit), fit["constant_data"].to_dataset()
        columns = {str(name): values.values for name, values in old.data_vars.items()}
        columns = _flagged(columns, spec, spec.design.rows(stored_frame(fit)))
        new = {name: (ROW, values) for name, values in columns.items()}
        fit["constant_data"] = xr.DataTree(xr.Dataset(new, old.coords, old.attrs))
        fit.attrs[SPECIFICATION] = spec.json
    return idata


def observed_name(spec: Spec) -> str:
    """The outcome's variable in `observed_data`, `log_likelihood` and the predictive groups."""
    return escape(spec.design.response.name)


def outcome_variables(spec: Spec, observed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The outcome `"y"` under its stored name; or, for an outcome in parts, each of those."""
    if parts := spec.likelihood.parts:
        levels = spec.design.response.levels or ()
        return {
            escape(level): observed[key].copy() for level, key in zip(levels, parts, strict=True)
        }
    return {observed_name(spec): observed["y"]}


def observed_values(spec: Spec, rows: Rows) -> np.ndarray:
    """A copy of the outcome. ArviZ tells a discrete one by its type."""
    assert rows.y is not None
    return rows.y.astype(np.int64 if spec.likelihood.discrete else float)


def _packed_index(index: pd.Index) -> dict[str, np.ndarray]:
    if index.equals(pd.RangeIndex(len(index))):
        return {}
    levels = (index.get_level_values(level).to_numpy() for level in range(index.nlevels))
    return {
        _INDEX.format(k): values
        if values.dtype.kind in "iufbMm"
        else values.astype(str).astype(object)
        for k, values in enumerate(levels)
    }


def specification(idata: xr.DataTree) -> Spec:
    if not isinstance(idata, xr.DataTree):
        raise ModelError(
            f"Expected a fit, as model.fit() returns it, but got a {type(idata).__name__}."
        )
    if SPECIFICATION not in idata.attrs:
        raise ModelError(
            "This InferenceData has no Credibly specification. Either another library made it, or "
            "a function such as az.thin dropped it: thin with idata.isel(draw=slice(0, None, 5))."
        )
    return read_specification(str(idata.attrs[SPECIFICATION]))


def joint_specification(idata: xr.DataTree) -> Joint:
    return cast(Joint, specification(idata))


@lru_cache(maxsize=16)
def read_specification(text: str) -> Spec:
    """A joint specification serves as one, but refuses what only one outcome's can answer."""
    saved = read_json(text)
    if OUTCOMES in saved:
        return cast(Spec, Joint.from_dict(saved))
    spec = Spec.from_json(text)
    return with_uncertain(spec, saved[STAND_INS]) if STAND_INS in saved else spec


def stored_frame(idata: xr.DataTree) -> pd.DataFrame:
    """The rows that were fitted, with the columns used, on the user's own index."""
    if is_joint(idata):
        return joined_frame(joint_specification(idata), *stored_parts(idata))
    return _frame_in(idata["constant_data"], specification(idata))


def stored_parts(idata: xr.DataTree) -> tuple[dict[str, pd.DataFrame], dict[str, np.ndarray]]:
    """By part of a joint fit: its frame, with stand-ins in the gaps, and the rows that have it."""
    frames, seen = {}, {}
    for place, (name, part) in enumerate(joint_specification(idata).parts.items()):
        group = idata[f"{OUTCOMES}/{place}"]
        frames[name], seen[name] = _frame_in(group, part.spec), np.asarray(group[_SEEN], bool)
    return frames, seen


def joined_frame(
    joint: Joint, frames: Mapping[str, pd.DataFrame], seen: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """The columns of all the parts, with their gaps."""
    columns = {name: frame[name].array for frame in frames.values() for name in frame}
    joined = pd.DataFrame(columns, next(iter(frames.values())).index, copy=True)
    for name, part in joint.parts.items():
        if not seen[name].all():
            design = part.spec.design
            for column in {*design.response.variables, *design.trees.only_in("se")}:
                joined[column] = joined[column].where(seen[name])
    return joined


def _frame_in(group: Any, spec: Spec) -> pd.DataFrame:
    design, stored = spec.design, dict(group.variables)
    if _OUTCOME in stored:
        stored[observed_name(spec)] = stored[_OUTCOME]
    frame = design.unpack({name: stored[escape(name)].values for name in design.variables})
    names = json.loads(group.attrs["index_names"])
    if _INDEX.format(0) not in stored:
        return frame.set_axis(pd.Index(stored[ROW].values, name=names[0]))
    levels = [stored[_INDEX.format(k)].values for k in range(len(names))]
    index = pd.MultiIndex.from_arrays(levels, names=names)
    return frame.set_axis(index if len(names) > 1 else index.get_level_values(0))


def is_average(idata: xr.DataTree) -> bool:
    return idata.attrs.get("method") == AVERAGE


def is_pooled(idata: xr.DataTree) -> bool:
    return idata.attrs.get("method") == POOLED


def is_joint(idata: object) -> bool:
    """Whether this is a fit of several outcomes, or with `mi()` or `me()`."""
    return isinstance(idata, xr.DataTree) and OUTCOMES in idata.attrs


def descriptions(idata: xr.DataTree) -> list[dict[str, Any]]:
    """The saved fields of each single-outcome specification in a fit, its members' included."""
    nodes = (node for node in idata.subtree if SPECIFICATION in node.attrs)
    saved = (read_json(str(node.attrs[SPECIFICATION])) for node in nodes)
    return [own for whole in saved for own in whole.get("outcomes", [whole])]


def is_mixed(idata: xr.DataTree) -> bool:
    """Whether each draw belongs to a member with a model, or rows, of its own."""
    return "members" in idata.children


def draws_group(idata: xr.DataTree) -> str:
    """`"posterior"`, or `"prior"` for InferenceData that has only prior draws."""
    specification(idata)
    for group in ("posterior", "prior"):
        if group in idata.children:
            return group
    raise ModelError("This InferenceData has neither posterior nor prior draws.")


def stored_draws(idata: xr.DataTree) -> tuple[dict[str, np.ndarray], tuple[int, int]]:
    """Each variable's draws by name, chain after chain, and the numbers of chains and draws."""
    stored, values = idata[draws_group(idata)].variables, {}
    shape = (stored["chain"].size, stored["draw"].size)
    for variable in specification(idata).parameters.variables:
        if variable.stored not in stored:
            raise ModelError(f"The draws of {variable.name} have been removed from this fit.")
        if variable.dims and stored[variable.dims[0]].size != len(variable.levels or ()):
            raise ModelError(f"Some levels of {variable.name} have been removed from this fit.")
        array = stored[variable.stored]
        if array.dims[:2] != ("chain", "draw"):
            array = array.transpose("chain", "draw", ..., missing_dims="ignore")
        levels = array.shape[array.ndim - len(variable.dims) :]
        values[variable.name] = array.values.reshape(-1, *levels)
    return values, shape
