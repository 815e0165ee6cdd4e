"""The average of fits that the user chose."""

import json
from collections.abc import Mapping
from numbers import Real

import numpy as np
import xarray as xr
from scipy import special

from credibly.averaging import results
from credibly.averaging.candidates import null_model
from credibly.averaging.combining import combined
from credibly.averaging.criteria import (
    CRITERIA,
    fit_statistics,
    log_evidence,
    maximum_or_nan,
    observations,
    parameter_count,
    penalty,
)
from credibly.averaging.evidences import check_priors, check_proper
from credibly.averaging.members import Member, members_of
from credibly.averaging.stacking import stacking_weights
from credibly.design import MAIN
from credibly.engines.evidence import evidence as marginal_likelihood
from credibly.errors import ModelError, unknown
from credibly.regression import Model

EVIDENCES = (*CRITERIA, "marginal", "stacking")


def average_fits(
    fits: Mapping,
    evidence: str,
    model_prior: object,
    chains: int,
    size: int,
    rng: np.random.Generator,
    **attrs: object,
) -> xr.DataTree:
    if not isinstance(evidence, str) or evidence not in EVIDENCES:
        raise unknown("evidence for fits called", evidence, EVIDENCES)
    members = members_of(fits)
    log_prior = log_prior_of(model_prior, list(fits), evidence)
    models = [member.model for member in members]
    n, counts = observations(models[0].rows), np.array([*map(parameter_count, models)])
    if evidence in CRITERIA:
        for member in members:
            check_priors(member.model, evidence, f"The fit {member.name!r}")
    if evidence == "stacking":
        weights = stacking_weights(members, rng)
    else:
        weights = special.softmax((scores := log_evidences(models, evidence, rng)) + log_prior)
    if evidence in CRITERIA:
        maxima = scores + penalty(evidence, n) * counts
    else:
        maxima = np.array([maximum_or_nan(model) for model in models])
    nulls = np.array([maximum_or_nan(null_model(model)) for model in models])
    by_model = {"name": results.texts([m.name for m in members]), "probability": weights}
    by_model |= fit_statistics(maxima, counts, nulls, n)
    shares = dict(zip(by_model["name"], np.exp(log_prior).tolist(), strict=True))
    typed = model_prior if isinstance(model_prior, str) else json.dumps(shares)
    attrs |= {"evidence": evidence, "model_prior": typed, "search": "given", "models": len(models)}
    noted = ((name, str(fit.attrs.get("warnings", ""))) for name, fit in fits.items())
    attrs["warnings"] = "\n".join(
        f"{name}: {line}" for name, text in noted for line in text.splitlines()
    )
    return combined(members, weights, _models(members, by_model), chains, size, rng, attrs)


def log_prior_of(given: object, names: list, evidence: str) -> np.ndarray:
    if isinstance(given, str) and given == "uniform":
        return np.zeros(len(names))
    if evidence == "stacking":
        raise ModelError("Stacking has no prior over the fits. Take model_prior= out.")
    if (
        not isinstance(given, Mapping)
        or set(given) != set(names)
        or not all(
            isinstance(value, Real) and 0 < float(value) < np.inf for value in given.values()
        )
    ):
        example = dict.fromkeys(names, round(1 / len(names), 3))
        raise ModelError(
            f"For fits, model_prior is 'uniform' or a positive weight for each, as in {example}."
        )
    return special.log_softmax(np.log([float(given[name]) for name in names]))


def log_evidences(models: list[Model], evidence: str, rng: np.random.Generator) -> np.ndarray:
    if evidence in CRITERIA:
        return np.array([log_evidence(model, evidence) for model in models])
    for model in models:
        unshared = [
            label
            for label, prior in model.priors.items()
            if any(str(other.priors.get(label)) != str(prior) for other in models)
        ]
        check_proper(model, unshared)
    return np.array([marginal_likelihood(m.spec, m.rows, rng).log for m in models])


def _models(members: list[Member], by_model: dict[str, np.ndarray]) -> xr.Dataset:
    designs = [member.model.spec.design for member in members]
    each = [[t.name for t in design.predictors[MAIN].fixed if t.factors] for design in designs]
    terms = list(dict.fromkeys(name for names in each for name in names))
    included = np.array([[name in names for name in terms] for names in each], bool)
    by_term = {
        "inclusion": np.minimum(by_model["probability"] @ included, 1),
        "error": np.zeros(len(terms)),
        "forced": included.all(axis=0).astype(np.int8),
    }
    by_model["specification"] = results.texts([member.model.spec.json for member in members])
    order = np.argsort(-by_model["probability"], kind="stable")
    ranked = {name: values[order] for name, values in by_model.items()}
    return results.models_group(terms, included[order], ranked, by_term)
