"""The posterior after more rows."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.errors import ModelError, listing, warn
from credibly.families.family import TRIALS
from credibly.inference_data import draws_group, is_average
from credibly.model import Model
from credibly.priors import Prior
from credibly.spec import Spec
from credibly.work import Seed

FEW = 20  # rows, below which a mean or an sd is too rough to scale a prior on


def update(idata: xr.DataTree, rows: object, *, seed: Seed = None, **fitting: Any) -> xr.DataTree:
    """The posterior given a fit's rows and these, under the first fit's priors.

    All rows are fitted together, so no error builds up and their order makes no difference.
    Default priors, centring and transforms stay as they were. New groups are welcome.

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
    design = model.spec.design.grown(rows)
    frame, complete, added = design.read(rows, response=True)
    design.warn_of_gaps(rows, frame)
    model.spec.check_outcome(added, frame.index[complete])
    parts = [model.frame[: None if draws_group(idata) == "posterior" else 0], frame[complete]]
    packed = [design.pack(part) for part in parts if len(part)] or [design.pack(parts[0])]
    joined = design.unpack({k: np.concatenate([own[k] for own in packed]) for k in packed[0]})
    grown = Model.of(replace(model.spec, design=design), joined.set_axis(_joined_index(*parts)))
    _warn_of_small_start(grown.spec, len(joined))
    return grown.fit(seed=seed, **fitting)


def fitting_of(idata: xr.DataTree, given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `Model.fit` that made a fit, with those given laid over them."""
    group = draws_group(idata)
    if is_average(idata):
        raise ModelError(
            "An average cannot be updated, since new rows also change which models count. Call "
            "cr.average on a model of all the rows, or update a fit of cr.best_model(idata)."
        )
    if group != "posterior":
        return given
    asked = json.loads(idata.attrs.get("request", "{}"))
    same = given.get("method", asked.get("method")) == asked.get("method")
    sizes = idata[group].sizes
    shape = {"draws": max(sizes.get("draw", 1), 1000), "chains": max(sizes.get("chain", 1), 4)}
    return shape | (asked if same else {}) | given


def _joined_index(old: pd.DataFrame, new: pd.DataFrame) -> pd.Index:
    """Rows that were only numbered from zero go on being numbered."""
    numbered = all(part.index.equals(pd.RangeIndex(len(part))) for part in (old, new))
    if numbered:
        return pd.RangeIndex(len(old) + len(new), name=old.index.name)
    return old.index.append(new.index) if len(old) else new.index


def _warn_of_small_start(spec: Spec, rows: int) -> None:
    first = spec.defaults.rows
    if not 0 < first < min(FEW, rows):
        return
    batch = f"the first {first} rows" if first > 1 else "the first row"
    priors = spec.parameters.priors.items()
    defaults = [name for name, prior in priors if isinstance(prior, Prior) and prior.default]
    if spec.design.response.levels or TRIALS in spec.design.response.additions:
        defaults = [name for name in defaults if name != "Intercept"]  # a probability has no units
    if defaults:
        warn(
            f"The default priors for {listing(defaults)} were scaled on {batch} alone, and "
            "updating keeps them. Give your own, or make the model from all the rows."
        )
    elif any(linear.centred.any() for linear in spec.parameters.linears):
        warn(
            f"The intercept's prior applies at the predictors' means in {batch}, so the answer "
            "depends on which rows came first. Make the model with center=False to avoid that."
        )
