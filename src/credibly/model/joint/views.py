"""One outcome's view of a joint fit, which is an ordinary fit. It gives functions `outcome=`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import xarray as xr

from credibly.errors import unknown
from credibly.model.inference_data import specification


def by_outcome[R](function: Callable[..., R]) -> Callable[..., R]:
    """Give `outcome=` to a function of a fit that does not read the outcome's values."""
    return _taking_outcome(function, observed=False)


def by_observed_outcome[R](function: Callable[..., R]) -> Callable[..., R]:
    """The same for one that does. It sees only the rows that have the outcome."""
    return _taking_outcome(function, observed=True)


def _taking_outcome[R](function: Callable[..., R], observed: bool) -> Callable[..., R]:
    signature = inspect.signature(function)
    first = next(iter(signature.parameters))

    @wraps(function)
    def wrapped(*args: Any, outcome: str | None = None, **keywords: Any) -> R:
        fit = args[0] if args else keywords.get(first)
        if outcome is not None and isinstance(fit, xr.DataTree):
            name = specification(fit).design.response.name
            if outcome != name:
                raise unknown("outcome", outcome, [name])
        return function(*args, **keywords)

    return wrapped


def for_each_outcome(function: Callable[..., xr.DataTree]) -> Callable[..., xr.DataTree]:
    """The same for one that gives a copy of the fit with more groups, by default for all."""
    return _taking_outcome(function, observed=False)
