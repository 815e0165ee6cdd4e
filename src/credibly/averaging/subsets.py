"""The average over the subsets of a model's terms."""

import numpy as np
import pandas as pd
import xarray as xr

from credibly.averaging import all_subsets, results
from credibly.averaging.candidates import Candidates, spread
from credibly.averaging.criteria import CRITERIA, fit_statistics, maximum_or_nan, observations
from credibly.averaging.enumeration import Totals, one_by_one
from credibly.averaging.least_squares import LeastSquares
from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.scoring import ModelPosterior, Scorer
from credibly.averaging.search import Metropolis, search
from credibly.design import MAIN
from credibly.errors import ModelError, unknown, warn
from credibly.model import Variable, inference_data
from credibly.resources import one_blas_thread

SEARCHES = ("auto", "enumerate", "mcmc")
PATIENT = 64  # times as many models as "auto" would enumerate, if the user insists
_REFITTED = 20  # the best models that get a BIC, when their evidence did not need one


def average_subsets(
    scorer: Scorer, prior: ModelPrior, how: str, chains: int, size: int, **attrs: object
) -> xr.DataTree:
    candidates, model = scorer.candidates, scorer.candidates.model
    found, spec = model_posterior(scorer, prior, how, size), model.spec
    if attrs["evidence"] in CRITERIA:
        scorer.warnings += _crowding(candidates, found)
    with one_blas_thread(), np.errstate(all="ignore"):
        values, models = scorer.draw(found.drawn), _models(scorer, found)
    owners, stats = candidates.owners(spec.parameters.labels), {"terms": found.drawn.sum(axis=1)}
    by_label = spread(found.inclusion, owners, 1.0), spread(found.error, owners, 0.0)
    groups = {
        "posterior": inference_data.draws_dataset(spec.parameters.variables, values, chains),
        "sample_stats": inference_data.draws_dataset(map(Variable, stats), stats, chains),
        "inclusion": results.inclusion_group(
            spec.parameters.labels, *by_label, found.moments, spec.parameters.columns(values)
        ),
        "models": models,
    }
    messages = list(dict.fromkeys(scorer.warnings))
    for message in messages[:3]:
        warn(message)
    attrs |= {
        "model_prior": prior.text,
        "max_size": candidates.cap,
        "warnings": "\n".join(messages),
    }
    return inference_data.assemble(spec, model.frame, model.rows, groups, **found.attrs, **attrs)


def model_posterior(scorer: Scorer, prior: ModelPrior, how: str, size: int) -> ModelPosterior:
    """By enumeration or a search, with `size` models drawn from it."""
    if not isinstance(how, str) or how not in SEARCHES:
        raise unknown("search", how, SEARCHES)
    candidates, linear = scorer.candidates, scorer if isinstance(scorer, LeastSquares) else None
    at_once = linear and len(candidates) <= all_subsets.MOST_TERMS
    affordable = all_subsets.MOST_MODELS if at_once else scorer.listed
    if how == "enumerate" and candidates.count > PATIENT * affordable:
        raise ModelError(
            f"These {len(candidates)} terms give too many models to enumerate; the limit is "
            f"{PATIENT * affordable:,}. Use search='mcmc', or set max_size=."
        )
    with one_blas_thread(), np.errstate(all="ignore"):
        if candidates.count > (affordable if how == "auto" else 1) and how != "enumerate":
            if not linear:
                return search(Metropolis(scorer, prior), scorer, prior, size)
            from credibly.averaging.tempered import TemperedGibbs

            return search(TemperedGibbs(linear, prior), scorer, prior, size)
        totals = Totals(len(candidates), size, scorer.rng)
        if linear and at_once:
            found = all_subsets.AllSubsets(linear, prior, totals).enumerate()
        else:
            found = one_by_one(scorer, prior, totals)
    counts = {"models": totals.count, "unidentified": int(candidates.count) - totals.count}
    return found._replace(attrs={"search": "enumeration", **counts})


def _crowding(candidates: Candidates, found: ModelPosterior) -> list[str]:
    """BIC and AIC rest on having many rows for each parameter, and reward a saturated model."""
    n = observations(candidates.model.rows)
    count = candidates.parameters(found.inclusion)
    if count < 0.75 * n:
        return []
    return [
        f"The favoured models have about {count:.0f} parameters for {n:.0f} rows, so they fit "
        "noise, which BIC and AIC do not penalise enough. Set max_size=, or use another evidence "
        "such as 'zellner_siow' or 'marginal'."
    ]


def _models(scorer: Scorer, found: ModelPosterior) -> xr.Dataset:
    candidates, model = scorer.candidates, scorer.candidates.model
    maxima = scorer.score(found.best).log_likelihood
    for index in np.flatnonzero(np.isnan(maxima[:_REFITTED])):
        maxima[index] = maximum_or_nan(candidates.submodel(found.best[index]))
    null = scorer.null_maximum()
    counts, n = candidates.parameters(found.best), observations(model.rows)
    by_model = {"probability": found.probability, **fit_statistics(maxima, counts, null, n)}
    fixed = model.spec.design.predictors[MAIN].fixed
    terms = [term.name for term in fixed if term.name not in candidates.constant]
    places = pd.Index(candidates.terms).get_indexer(terms)
    by_term = {
        "inclusion": spread(found.inclusion, places, 1.0),
        "error": spread(found.error, places, 0.0),
        "forced": (places < 0).astype(np.int8),
    }
    return results.models_group(terms, spread(found.best, places), by_model, by_term)
