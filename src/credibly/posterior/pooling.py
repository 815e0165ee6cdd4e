"""One posterior from fits to several imputed tables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from credibly.errors import ModelError, warn
from credibly.families import registry
from credibly.model import Spec
from credibly.model.inference_data import (
    draws_group,
    is_average,
    is_joint,
    is_mixed,
    joint_specification,
    specification,
    stored_draws,
)
from credibly.model.pooled import pooled

NARROW = 1.1  # Rubin's variance over the pooled draws', beyond which there are too few tables


def pool(fits: Iterable[xr.DataTree] | Mapping[Any, xr.DataTree]) -> xr.DataTree:
    """Join fits of one model on several imputed tables into one fit.

    Its draws are all of theirs, so its intervals include the doubt about the missing values
    (Gelman and others 2013, section 18.2). Each draw predicts from its own table's rows.

    Parameters
    ----------
    fits
        A list or dict of fits with the same formulas, family, priors and numbers of draws.

    Examples
    --------
    >>> fit = cr.pool([cr.Model("bmi ~ age + hyp", table).fit() for table in tables])
    """
    given = fits.values() if isinstance(fits, Mapping) else fits
    every = [] if isinstance(fits, xr.DataTree) or not np.iterable(given) else list(given)
    if len(every) < 2:
        raise ModelError("pool takes a list of two or more fits, one for each imputed table.")
    first, *others = map(_facts, every)
    for place, facts in enumerate(others, 2):
        if differ := [what for what in first if facts[what] != first[what]]:
            raise ModelError(
                f"Fits 1 and {place} differ in their {differ[0]}. pool joins fits of one model to "
                "tables that differ only where values were imputed. To weigh different models, "
                "use cr.average."
            )
    idata, notes = pooled(every), _too_few(every)
    for message in notes:
        warn(message)
    for place, fit in enumerate(every, 1):
        notes += [f"Table {place}: {line}" for line in fit.attrs.get("warnings", "").splitlines()]
    divergences = sum(int(fit.attrs.get("divergences", 0)) for fit in every)
    idata.attrs |= {"warnings": "\n".join(notes), "divergences": divergences}
    return idata


def _facts(fit: xr.DataTree) -> dict[str, Any]:
    """What the fits must have in common."""
    if draws_group(fit) != "posterior" or is_average(fit) or is_mixed(fit):
        raise ModelError(
            "pool takes the results of model.fit(): no prior draws, averages or pools."
        )
    whole, specs = specification(fit), _specifications(fit)
    return {
        "formulas": [[text.replace(" ", "") for text in own.design.formulas] for own in specs],
        "families": [registry.describe(own.family) for own in specs],
        "priors": [(own.given, getattr(own, "center", None)) for own in (whole, *specs)],
        "numbers of rows": fit["observed_data"].sizes,
        "parameters": whole.parameters.labels,
        "numbers of chains and draws": stored_draws(fit)[1],
    }


def _specifications(fit: xr.DataTree) -> list[Spec]:
    if is_joint(fit):
        return [part.spec for part in joint_specification(fit).parts.values()]
    return [specification(fit)]


def _too_few(fits: list[xr.DataTree]) -> list[str]:
    """Few tables understate the variance between them, which Rubin's rules (1987) allow for."""
    parameters, count = specification(fits[0]).parameters, len(fits)
    draws = np.array([parameters.columns(stored_draws(fit)[0]) for fit in fits])
    between = draws.mean(axis=1).var(axis=0, ddof=1)
    shares = between / np.maximum(draws.var(axis=(0, 1)), np.finfo(float).tiny)
    ratio = 1 + 2 * shares.max() / count
    if not ratio > NARROW:
        return []
    return [
        f"The tables disagree about {parameters.labels[shares.argmax()]}, and with only {count} of "
        f"them its interval is about {1 - ratio**-0.5:.0%} too narrow. Impute 40 tables or more."
    ]
