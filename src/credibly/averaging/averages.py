"""`average`: the mixture of many models' posteriors."""

from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from credibly.averaging.candidates import Candidates
from credibly.averaging.evidences import check_priors, scorer_of
from credibly.averaging.fits import average_fits
from credibly.averaging.model_priors import model_prior_of
from credibly.averaging.subsets import average_subsets
from credibly.errors import ModelError, check_count
from credibly.model.inference_data import AVERAGE
from credibly.regression import Model
from credibly.resources import Seed, check_memory, generator, whole_seed


def average(
    model: Model | Mapping[Any, xr.DataTree],
    evidence: str = "bic",
    model_prior: str | Mapping[Any, float] = "uniform",
    always: str | Iterable[str] | None = None,
    *,
    max_size: int | None = None,
    g: float | None = None,
    search: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
) -> xr.DataTree:
    """Average over every subset of a model's terms, or over fits of your choice.

    A term enters whole, and an interaction only with its main effects. The intercept, group
    terms, offsets and other parameters' formulas are in every model.

    Parameters
    ----------
    model
        A `Model`, or a dict of fits to the same rows.
    evidence
        `"bic"`, `"aic"`, or `"marginal"` for the marginal likelihood under the model's own priors.
        For normal and log-normal models without groups, also `"g"`, `"hyper_g"`,
        `"zellner_siow"` and `"eb_local"`. For fits, also `"stacking"`.
    model_prior
        `"uniform"`, `"bernoulli(p)"`, `"beta_binomial(a, b)"`, or a dict of terms' probabilities,
        in which the rest have one half. For fits, `"uniform"` or a dict of weights.
    always
        Terms that every model has.
    max_size
        The most terms in a model, not counting those that every model has.
    g
        For `evidence="g"`. The default is the number of rows.
    search
        `"enumerate"`, `"mcmc"`, or `"auto"` to enumerate wherever that is affordable.
    draws, chains
        The shape of the mixture's draws.

    Returns
    -------
    InferenceData
        Draws with exact zeros for excluded terms, which every function for a fit takes. The
        attributes `search`, `models` and `unidentified` say what was weighed.

    Examples
    --------
    >>> averaged = cr.average(cr.Model("kid_score ~ .", kids), seed=1)
    >>> cr.summary(averaged)["inclusion"]
    >>> cr.top_models(averaged)
    """
    size, seed = check_count("draws", draws) * check_count("chains", chains), whole_seed(seed)
    rng, attrs = generator(seed), {"method": AVERAGE, "seed": seed}
    if isinstance(model, Mapping) and not isinstance(model, xr.DataTree):
        if always is not None or max_size is not None or g is not None or search != "auto":
            raise ModelError("always=, max_size=, g= and search= are for a Model, not for fits.")
        return average_fits(model, evidence, model_prior, chains, size, rng, **attrs)
    if not isinstance(model, Model):
        raise ModelError(
            f"average takes a Model or a dict of fits, not a {type(model).__name__}. For one fit's "
            "subsets, pass cr.Model.from_fit(idata)."
        )
    numbers = sum(len(variable.labels) for variable in model.spec.parameters.variables)
    check_memory(size * numbers, "The posterior", "Ask for fewer draws or chains.")
    candidates = Candidates.of(model, always, max_size)
    prior, scorer = model_prior_of(model_prior, candidates), scorer_of(candidates, evidence, g, rng)
    check_priors(model, evidence)
    attrs |= {"evidence": evidence} | ({} if g is None else {"g": float(g)})
    return average_subsets(scorer, prior, search, chains, size, **attrs)
