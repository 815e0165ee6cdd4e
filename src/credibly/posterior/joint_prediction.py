"""Predictions of several outcomes at once, with the correlations between them."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from credibly.design import as_frame
from credibly.errors import ModelError
from credibly.model import escape
from credibly.model.inference_data import draws_group, is_pooled, joint_specification, stored_draws
from credibly.model.joint.likelihood import standard_noise
from credibly.model.joint.new_rows import new_groups
from credibly.model.joint.normal_rows import location_and_scale
from credibly.model.joint.parts import Part
from credibly.model.joint.views import view_on
from credibly.posterior.chunks import Chunk
from credibly.posterior.predictive import Predictive
from credibly.resources import generator


def posterior_predictive(
    single: Callable[..., xr.DataTree], idata: xr.DataTree, outcome: object, arguments: dict
) -> xr.DataTree:
    """`cr.posterior_predictive`. Each outcome is drawn given the predictors in its own formula."""
    joint, values = joint_specification(idata), stored_draws(idata)[0]
    names = joint.outcomes if outcome is None else [joint.outcome(outcome)]
    rng, data = generator(arguments.get("seed")), arguments.get("data")
    groups, effects = arguments.get("groups", "fitted"), None
    if len(names) > 1 and joint.shared:
        if groups == "marginal" or (data is not None and is_pooled(idata)):
            raise ModelError(
                "These outcomes share group effects, which are drawn together only for the groups "
                "that one fit is given by name. Label new groups in data=, or pass outcome=."
            )
        if data is not None and groups == "fitted":
            effects = new_groups(joint, values, as_frame(data), rng)
    group = f"{draws_group(idata)}_predictive" if data is None else "predictions"
    together = len(names) > 1 and arguments.get("kind", "response") == "response"
    found, noise = dict[str, xr.Dataset](), None
    for name in names:
        fit, rows = view_on(idata, name, False, data, rng, effects[name] if effects else None)
        found[name] = single(fit, **arguments | {"data": rows, "seed": rng})[group].to_dataset()
        if together and any(name in own for own in joint.correlated):
            source = Predictive(fit, rows, groups=groups, seed=rng)
            noise = noise or standard_noise(joint, values, len(source.index), rng)
            drawn = found[name][escape(name)].values.reshape(source.size, -1)
            drawn[:, source.complete] = _outcomes(joint.parts[name], source, noise[name])
    copy = idata.copy(deep=False)
    copy[group] = xr.DataTree(xr.merge(_with_own_categories(found), combine_attrs="override"))
    return copy


def _outcomes(part: Part, source: Predictive, noise: np.ndarray) -> np.ndarray:
    """On the complete rows, from standardised noise on all of them."""

    def moments(chunk: Chunk) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*location_and_scale(part, chunk.inputs)), axis=-1)

    def outcomes(chunk: Chunk) -> np.ndarray:
        location, scale = np.moveaxis(chunk.pooled(moments), -1, 0)
        true = location + scale * noise[:, np.flatnonzero(source.complete)[chunk.part]]
        return chunk.rng.normal(true, chunk.rows.data["se"]) if part.measured else true

    return np.hstack([np.empty((source.size, 0)), *source.map(outcomes)])


def _with_own_categories(found: dict[str, xr.Dataset]) -> list[xr.Dataset]:
    """Outcomes may have unlike categories, so then each has a dimension under its own name."""
    coded = [name for name, own in found.items() if len(own.dims) > 3]
    for name in coded if len(coded) > 1 else ():
        last = found[name][escape(name)].dims[-1]
        found[name] = found[name].rename({last: f"{escape(name)}_{last}"})
    return list(found.values())
