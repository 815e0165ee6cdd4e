"""What `of=` means: parameters, expressions and functions of a fit, as labelled draws."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from credibly.errors import ModelError
from credibly.model.inference_data import draws_group
from credibly.posterior.expressions import Reader
from credibly.posterior.summary import held_draws, labelled_draws

type Of = str | Callable[..., Any] | list | tuple | Mapping[str, Any] | None


def quantities(idata: xr.DataTree, of: Of = None) -> dict[str, np.ndarray]:
    """Draws by label, chain after chain. By default, the rows of the summary.

    `of` is a name, an expression, a function of the posterior or of the whole fit, or a list or
    dict of those.
    """
    if of is None:
        if not (listed := labelled_draws(idata)):
            raise ModelError("This average's members share no parameter. Use each one's own fit.")
        return listed
    if isinstance(of, Mapping):
        pairs = [(str(label), item) for label, item in of.items()]
    else:
        items = [of] if isinstance(of, str) or not np.iterable(of) else list(of)
        pairs = [(_label(item), item) for item in items]
    if not pairs:
        raise ModelError("of= is empty. Name a parameter, or leave it out for all of them.")
    found: dict[str, np.ndarray] = {}
    for label, item in pairs:
        for suffix, draws in _parts(idata, item).items():
            name = label + suffix
            while name in found and not isinstance(item, str):
                name += "'"
            found[name] = draws.astype(float)
    return found


def _label(item: object) -> str:
    name = item if isinstance(item, str) else getattr(item, "__name__", "<lambda>")
    return "quantity" if name == "<lambda>" else name


def _parts(idata: xr.DataTree, item: object) -> dict[str, np.ndarray]:
    """Draws under `""`, or under `"[level]"` for each level."""
    held, shape = held_draws(idata)
    if callable(item):
        return _columns(_call(item, idata), shape)
    if not isinstance(item, str):
        raise ModelError(
            f"of= takes a name, an expression such as 'exp(x)', a function of the posterior, or "
            f"a list or dict of those, not {item!r:.80}."
        )
    for variable, draws in held.items():
        if variable.name == item and variable.levels is not None:
            return {f"[{v}]": c for v, c in zip(variable.levels, draws.T, strict=True)}
    return {"": Reader(item, held).result()}


def _call(function: Callable, idata: xr.DataTree) -> Any:
    """Only a call tells `lambda post: post["x"]` from `lambda fit: fit.posterior["x"]`."""
    try:
        return function(idata[draws_group(idata)].to_dataset())
    except (LookupError, AttributeError, TypeError, ModelError) as first:
        try:
            return function(idata)
        except (LookupError, AttributeError) as second:
            raise ModelError(
                f"The function in of= failed on the posterior ({first!r:.300}) and on the whole "
                f"fit ({second!r:.300})."
            ) from first


def _columns(result: Any, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    if isinstance(result, Mapping):
        parts = ((key, _columns(value, shape)) for key, value in result.items())
        return {f"[{key}]{rest}": draws for key, own in parts for rest, draws in own.items()}
    levels = None
    if isinstance(result, xr.DataArray) and {"chain", "draw"} <= set(result.dims):
        result = result.transpose("chain", "draw", ...)
        levels = [result[dim].values for dim in result.dims[2:]]
    array, size = np.asarray(result), shape[0] * shape[1]
    if array.shape[:2] == shape:
        array = array.reshape(size, *array.shape[2:])
    if array.shape[:1] != (size,) or array.dtype.kind not in "biuf":
        raise ModelError(
            f"The function in of= must give a number for each draw, with shape {shape} or "
            f"({size},), but gave {array.dtype} of shape {array.shape}. Do not average the draws."
        )
    if not np.isfinite(array).all():
        raise ModelError("The function in of= is infinite or undefined in some of the draws.")
    levels = levels or [np.arange(length) for length in array.shape[1:]]
    return {
        "".join(f"[{own[k]}]" for own, k in zip(levels, at, strict=True)): array[:, *at]
        for at in np.ndindex(array.shape[1:])
    }
