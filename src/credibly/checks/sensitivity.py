"""How far the answers move when the priors do."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import pandas as pd
import xarray as xr

from credibly.averaging import evidence_sensitivity
from credibly.checks.power_scaling import power_scaling
from credibly.checks.refits import model_to_refit
from credibly.checks.variants import Draws, Variants, tabulate, with_spec
from credibly.draws.tables import PROB, median_last, spread
from credibly.errors import ModelError
from credibly.model.inference_data import draws_group, is_average
from credibly.posterior.quantities import Of, quantities
from credibly.regression import Model
from credibly.resources import Seed


def vary_priors(
    model: Model,
    priors: Mapping[Any, Mapping[str, object] | None],
    *,
    executor: Executor | None = None,
    seed: Seed = None,
    **fitting: Any,
) -> dict[Any, xr.DataTree]:
    """Fit a model under several named sets of priors, each laid over the model's own.

    Parameters
    ----------
    model
        A `Model`, or a fit of one.
    priors
        Sets of priors by name. An empty set keeps the model's own.
    executor
        Any `concurrent.futures.Executor`. By default the machine's cores are used if that pays.
    **fitting
        `method`, `draws`, `chains` and the other options of `Model.fit`.

    Returns
    -------
    dict
        The fits by name, for `sensitivity`, `plot_sensitivity` and `plot_ppc`. One that fails is
        left out with a warning.

    Examples
    --------
    >>> fits = cr.vary_priors(model, {"own": {}, "sceptic": {"mom_iq": "normal(0, 0.1)"}})
    """
    model = model_to_refit(model, "vary_priors")
    sets = priors.values() if isinstance(priors, Mapping) else [priors]
    if not (len(sets) and all(isinstance(own, Mapping | None) for own in sets)):
        raise ModelError(
            "priors is a dict of named sets of priors, such as {'wide': {'x': 'normal(0, 5)'}, "
            f"'tight': {{'x': 'normal(0, 0.1)'}}}}, not {priors!r:.200}."
        )
    jobs = {name: model.with_priors(own or {}).spec for name, own in priors.items()}
    return Variants(model, with_spec, fitting, "under {!r}", executor).fits(jobs, seed)


def sensitivity(
    fits: Mapping[Any, xr.DataTree] | xr.DataTree,
    of: Of = None,
    prob: float = PROB,
    *,
    seed: Seed = None,
) -> pd.DataFrame:
    """How much the posterior depends on the priors.

    Parameters
    ----------
    fits
        Fits by name, as from `vary_priors`; or one fit, whose prior and likelihood are then each
        raised to a power; or an average, whose evidence and model prior are then varied.
    of
        A name, an expression such as `"exp(Intercept + x) - exp(Intercept)"`, a function of the
        posterior or of the fit, or a list or dict of those. By default, the summary's rows.
    seed
        For the refits that power-scaling needs where reweighting is unreliable.

    Returns
    -------
    DataFrame
        For several fits, rows (prior, name) with `mean sd lower upper`, `shift` and `median`. The
        shift is the move from the first fit's mean, in its sds. For one fit, a row for each name,
        with its sensitivity to the `prior` and to the `likelihood` (0.05 is notable), and a
        `verdict`.

    Examples
    --------
    >>> cr.sensitivity(fits, of={"per 10 points": "10 * mom_iq"})
    >>> cr.sensitivity(idata)
    """
    if isinstance(fits, xr.DataTree):
        if is_average(fits):
            if of is not None:
                raise ModelError("An average's sensitivity is that of each term: leave out of=.")
            return evidence_sensitivity(fits)
        if draws_group(fits) != "posterior":
            raise ModelError("Power-scaling needs a posterior. Pass model.fit().")
        return power_scaling(fits, of, seed)
    draws = draws_by_fit(fits, of)
    table = tabulate(draws, "prior", prob)
    first = table[: len(next(iter(draws.values())))].droplevel(0)
    first = first.reindex(table.index.get_level_values("name")).set_axis(table.index)
    moved = (table["mean"] - first["mean"]).fillna(table["median"] - first["median"])
    return median_last(table.assign(shift=(moved / spread(first)).mask(moved == 0, 0.0)))


def draws_by_fit(fits: object, of: Of) -> dict[Any, Draws]:
    if not (isinstance(fits, Mapping) and fits):
        given = "an empty dict" if isinstance(fits, Mapping) else f"a {type(fits).__name__}"
        raise ModelError(
            f"Expected a fit, or a dict of fits as cr.vary_priors returns, not {given}."
        )
    return {name: quantities(fit, of) for name, fit in fits.items()}
