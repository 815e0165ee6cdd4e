"""A fit's layout as InferenceData: writing it, and reading the model back from it."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from credibly import __version__
from credibly.design import Rows
from credibly.errors import ModelError
from credibly.families.density import RIGHT
from credibly.model import ROW, Spec, Variable, escape
from credibly.model.spec import read_json
from credibly.terms.names import shortened

SPECIFICATION = "credibly"  # the attribute that holds it
OUTCOMES = "outcomes"  # the attribute that lists them, in a joint fit
AVERAGE = "average"  # the attribute `method` of a mixture of models
POOLED = "pooled"  # and of one model's fits to several imputed tables
VERSIONS = {"credibly_version": __version__, "pymc_version": pm.__version__}
_INDEX, _OUTCOME = "_index{}", "_outcome"  # no escaped column name has these forms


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


def rows_dataset(spec: Spec, shape: tuple[int, int], rows: int, outcomes: bool) -> xr.Dataset:
    """A group to fill in, with a number for each chain, draw and row: `outcomes`, or others."""
    empty = np.empty((*shape, rows), np.int64 if outcomes and spec.likelihood.discrete else float)
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), ROW: np.arange(rows)}
    return xr.Dataset({observed_name(spec): (tuple(coords), empty)}, coords)


def assemble(
    spec: Spec, frame: pd.DataFrame, rows: Rows, groups: Mapping[str, xr.Dataset], **attrs: Any
) -> xr.DataTree:
    """These groups, with the rows and the specification that make them self-describing."""
    coords = {ROW: pd.RangeIndex(len(frame))}
    columns = {escape(name): values for name, values in spec.design.pack(frame).items()}
    columns = _flagged(columns, spec, rows) | _packed_index(frame.index)
    constant = xr.Dataset({name: (ROW, values) for name, values in columns.items()}, coords)
    constant.attrs["index_names"] = json.dumps(list(frame.index.names), default=str)
    observed = xr.Dataset({observed_name(spec): (ROW, observed_values(spec, rows))}, coords)
    tree = xr.DataTree.from_dict({**groups, "observed_data": observed, "constant_data": constant})
    tree.attrs = {SPECIFICATION: spec.json, **VERSIONS, **attrs}
    return tree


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
    return _read(str(idata.attrs[SPECIFICATION]))


_read = lru_cache(maxsize=16)(Spec.from_json)


def stored_frame(idata: xr.DataTree) -> pd.DataFrame:
    """The rows that were fitted, with the columns used, on the user's own index."""
    spec, group = specification(idata), idata["constant_data"]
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
