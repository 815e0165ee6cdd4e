"""Sensitivity by raising the prior or the likelihood to a power (Kallioinen and others 2024)."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly import engines
from credibly.checks.refits import reweighted
from credibly.checks.scores import log_likelihood
from credibly.checks.variants import only_draws
from credibly.draws.psis import WORST_K, check_draws, pareto_k
from credibly.errors import ModelError, warn
from credibly.model.inference_data import is_pooled, specification, stored_draws
from credibly.model.joint.likelihood import log_likelihood as joint_log_likelihood
from credibly.model.joint.spec import JointRows
from credibly.posterior.predictive import Predictive
from credibly.posterior.quantities import Of, quantities
from credibly.regression import JointModel, Model
from credibly.resources import Seed, generator

NOTABLE = 0.05  # the paper's threshold, and ArviZ's
STEP = 0.01  # from a power of one, when reweighting
REFIT_POWERS = (0.8, 1.25)  # far enough from one to stand out from a refit's Monte Carlo error
NOISY = 10.0  # an sd of the log likelihood at which reweighting has the larger Monte Carlo error
PROBE = 100  # draws that tell that sd to within 7%

_VERDICTS = {
    (True, True): "prior and data conflict: both move it",
    (True, False): "the prior decides: the data say little",
    (False, True): "the data decide",
    (False, False): "neither moves it much",
}


class _Scaled(NamedTuple):
    """For a power below one and a power above it, weights on each quantity's draws."""

    powers: tuple[float, float]
    weights: list[np.ndarray]  # each (quantities, draws) or (1, draws)

    def sensitivity(self, draws: np.ndarray) -> np.ndarray:
        from arviz_stats.base import array_stats

        varies = np.ptp(draws, axis=1) > 0
        found = np.zeros(len(draws))
        if varies.any() and self.weights:
            lower, upper = (np.broadcast_to(own, draws.shape)[varies] for own in self.weights)
            found[varies] = array_stats.power_scale_sense(
                draws[varies], lower, upper, *self.powers, chain_axis=None, draw_axis=-1
            )
        return found


def power_scaling(idata: xr.DataTree, of: Of, seed: Seed) -> pd.DataFrame:
    """Each quantity's sensitivity to the top-level priors and to the likelihood."""
    named, log_prior = quantities(idata, of), _log_prior(idata)
    draws = np.array(list(named.values()))
    model = Model.from_fit(idata)
    if isinstance(model, JointModel):
        likelihood = joint_log_likelihood(model.spec, stored_draws(idata)[0], model.rows)
    else:
        likelihood = _likelihood(Predictive(idata))
    refit = _possible(likelihood).std() > NOISY or _heavy_tailed(likelihood, STEP)
    if isinstance(model, JointModel):  # a refit's weights would temper unknown values' priors too
        refit = refit and not any(map(model.spec.is_tied, model.spec.latents))
    scaled = _refitted(model, of, draws, seed) if refit else _reweighted(likelihood)
    table = pd.DataFrame(
        {
            "prior": _reweighted(log_prior).sensitivity(draws),
            "likelihood": scaled.sensitivity(draws),
        },
        pd.Index(list(named), name="name"),
    )
    table["verdict"] = [_VERDICTS[*notable] for notable in (table >= NOTABLE).to_numpy().tolist()]
    table.attrs["refitted"] = bool(refit)
    return table


def prior_sensitivity(idata: xr.DataTree) -> pd.Series:
    """The `prior` column alone, for the summary's rows. It needs no pass over the data."""
    named = quantities(idata)
    found = _reweighted(_log_prior(idata)).sensitivity(np.array(list(named.values())))
    return pd.Series(found, pd.Index(list(named), name="name"), name="prior")


def _log_prior(idata: xr.DataTree) -> np.ndarray:
    if is_pooled(idata):
        raise ModelError(
            "A pooled fit has a likelihood for each table. Check one of the fits that were pooled."
        )
    values, (chains, draws) = stored_draws(idata)
    check_draws(chains * draws, "Power-scaling")
    densities = specification(idata).parameters.log_prior(values).values()
    return _possible(np.column_stack(list(densities)).sum(axis=1))


def _possible(log_density: np.ndarray) -> np.ndarray:
    if not np.isfinite(log_density).all():
        raise ModelError(
            "Some of this fit's draws are impossible under its model, as an approximation's can "
            "be. Fit it with method='auto'."
        )
    return log_density


def _likelihood(predictive: Predictive) -> np.ndarray:
    """Each draw's log likelihood, or only a few draws' if they show that it is too noisy to use."""
    few = log_likelihood(predictive.thinned(PROBE))
    with np.errstate(invalid="ignore"):
        return few if few.std() > 1.3 * NOISY else log_likelihood(predictive)


def _heavy_tailed(log_density: np.ndarray, step: float) -> bool:
    """Whether the weights have a heavy tail. Weights within a factor e of each other have none."""
    wide = step * np.ptp(log_density) > 1
    return bool(wide and max(pareto_k(side * step * log_density) for side in (-1, 1)) > WORST_K)


def _reweighted(log_density: np.ndarray) -> _Scaled:
    """Sensitivity is a derivative at a power of one, so a smaller step estimates the same thing."""
    from arviz_stats.base import array_stats

    step = STEP
    while _heavy_tailed(log_density, step):
        step /= 4
    powers, centred = (1 - step, 1 + step), log_density - log_density.mean()
    if np.ptp(centred) < 1e-9:  # a flat or uniform prior is the same at every power
        return _Scaled(powers, [])
    logs = (array_stats.power_scale_lw(centred, power) for power in powers)
    return _Scaled(powers, [np.exp(own - own.max())[None] for own in logs])


def _refitted(model: Model, of: Of, draws: np.ndarray, seed: Seed) -> _Scaled:
    """A power of the likelihood is a weight on every row."""
    rng, rows, weights = generator(seed), model.rows, []
    # Above one, effects that can fit each row exactly would send its noise to zero. The two sides
    # estimate one derivative, so the lower then serves twice.
    effects = sum(len(own.labels) for own in model.spec.parameters.variables if own.varying)
    sides = 1 if effects >= len(rows) else 2
    for power in REFIT_POWERS[:sides]:
        powered = Model.of(model.spec, model.frame, _powered(rows, power))
        pairs = zip(draws, _draws(powered, of, rng), strict=True)
        weights.append(np.array([_matching_weights(*pair) for pair in pairs]))
    return _Scaled(REFIT_POWERS, [weights[0], weights[-1]])


def _powered(rows: Any, power: float) -> Any:
    if isinstance(rows, JointRows):
        parts = rows.parts.items()
        return JointRows(
            {name: own._replace(rows=_powered(own.rows, power)) for name, own in parts}
        )
    return reweighted(rows, power * rows.weights)


def _draws(model: Model, of: Of, rng: np.random.Generator) -> list[np.ndarray]:
    """A refit's draws of each quantity. The summary's rows need no group effects."""
    if of is not None:
        return list(only_draws(model.fit(seed=rng), of).values())
    result = engines.sample(model.spec, model.rows, seed=rng, effects=False)
    for message in result.warnings:
        warn(message)
    parameters = model.spec.parameters
    return list(parameters.columns(result.report(parameters)).T)


def _matching_weights(draws: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Weights that give the draws the others' distribution function at each of them."""
    order, weights = np.argsort(draws), np.empty(len(draws))
    below = np.searchsorted(np.sort(others), draws[order[:-1]], side="right")
    weights[order] = np.diff(below, prepend=0, append=len(others))
    return weights
