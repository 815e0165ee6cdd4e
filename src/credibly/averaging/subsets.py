"""The average over the subsets of a model's terms."""

import numpy as np
import xarray as xr

from credibly.averaging import layout
from credibly.averaging.candidates import Candidates, spread
from credibly.averaging.criteria import CRITERIA, fit_statistics, maximum_or_nan, observations
from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.scoring import Scorer
from credibly.averaging.tally import Found
from credibly.averaging.weighing import weigh
from credibly.design import MAIN
from credibly.errors import warn
from credibly.model import Variable, inference_data
from credibly.resources import one_blas_thread

_REFITTED = 20  # the best models that get a BIC, when their evidence did not need one


def average_subsets(
    scorer: Scorer, prior: ModelPrior, search: str, chains: int, size: int, **attrs: object
) -> xr.DataTree:
    candidates, model = scorer.candidates, scorer.candidates.model
    found, spec = weigh(scorer, prior, search, size), model.spec
    if attrs["evidence"] in CRITERIA:
        scorer.warnings += _crowding(candidates, found)
    with one_blas_thread(), np.errstate(all="ignore"):
        values, models = scorer.draw(found.drawn), _models(scorer, found)
    owners, stats = candidates.owners(spec.parameters.labels), {"terms": found.drawn.sum(axis=1)}
    by_label = spread(found.inclusion, owners, 1.0), spread(found.error, owners, 0.0)
    groups = {
        "posterior": inference_data.draws_dataset(spec.parameters.variables, values, chains),
        "sample_stats": inference_data.draws_dataset(map(Variable, stats), stats, chains),
        "inclusion": layout.inclusion_group(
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


def _crowding(candidates: Candidates, found: Found) -> list[str]:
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


def _models(scorer: Scorer, found: Found) -> xr.Dataset:
    candidates, model = scorer.candidates, scorer.candidates.model
    maxima = scorer.score(found.best).log_likelihood
    for index in np.flatnonzero(np.isnan(maxima[:_REFITTED])):
        maxima[index] = maximum_or_nan(candidates.submodel(found.best[index]))
    null = scorer.null_maximum()
    by_model = fit_statistics(
        maxima, candidates.parameters(found.best), null, observations(model.rows)
    )
    terms = [
        t.name
        for t in model.spec.design.predictors[MAIN].fixed
        if t.name not in candidates.constant
    ]
    places = np.array(
        [candidates.terms.index(t) if t in candidates.terms else -1 for t in terms], int
    )
    by_term = {
        "inclusion": spread(found.inclusion, places, 1.0),
        "error": spread(found.error, places, 0.0),
        "forced": (places < 0).astype(np.int8),
    }
    by_model = {"probability": found.probability, **by_model}
    return layout.models_group(terms, spread(found.best, places), by_model, by_term)
