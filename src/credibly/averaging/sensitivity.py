"""How far an average's answer depends on its evidence and its model prior."""

import json
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from credibly.averaging.choices import stored_candidates, stored_fits, stored_scorer
from credibly.averaging.criteria import CRITERIA
from credibly.averaging.fits import log_evidences
from credibly.averaging.g_priors import G_PRIORS
from credibly.averaging.model_priors import model_prior_of
from credibly.averaging.results import stored_models
from credibly.averaging.subsets import model_posterior
from credibly.errors import ModelError, warn
from credibly.resources import generator


def evidence_sensitivity(idata: xr.DataTree) -> pd.DataFrame:
    """Inclusion probabilities under the other measures of evidence, and the other model priors.

    The first row is the average's own. Each later one changes either the evidence or the prior.
    An evidence that these models do not have is left out.

    Returns
    -------
    DataFrame
        Rows (evidence, model_prior), and a column for each free term. For an average of fits,
        the columns are the fits' weights.

    Examples
    --------
    >>> evidence_sensitivity(cr.average(model))
    """
    models = stored_models(idata)
    own = str(idata.attrs["evidence"]), str(idata.attrs["model_prior"])
    if "name" in models:
        return _of_fits(idata, own)
    candidates = stored_candidates(idata)
    evidences = [*CRITERIA, *G_PRIORS]
    priors = ["uniform", "beta_binomial(1, 1)", "bernoulli(0.2)"]
    choices = [(evidence, own[1]) for evidence in evidences if evidence != own[0]]
    choices += [(own[0], p) for p in priors if p.replace(" ", "") != own[1].replace(" ", "")]
    rows = {own: models["inclusion"].values[models["forced"].values == 0]}
    scorer_for = cache(partial(stored_scorer, idata, candidates))
    for evidence, text in choices:
        prior = model_prior_of(json.loads(text) if text.startswith("{") else text, candidates)
        with suppress(ModelError):  # these models have no such evidence
            scorer = scorer_for(evidence)
            rows[evidence, text] = model_posterior(scorer, prior, "auto", 0).inclusion
            while scorer.warnings:
                warn(f"Under {evidence} and {text}: {scorer.warnings.pop()}")
    return _table(rows, list(candidates.terms))


def _of_fits(idata: xr.DataTree, own: tuple[str, str]) -> pd.DataFrame:
    stored = stored_models(idata)
    names, models = stored["name"].values.tolist(), list(stored_fits(idata))
    rows, rng = {own: stored["probability"].values}, generator(int(idata.attrs["seed"]))
    priors = {"uniform": np.zeros(len(names))}
    if own[1] != "uniform":
        priors[own[1]] = np.log([json.loads(own[1])[name] for name in names])
    for evidence in (*CRITERIA, "marginal"):
        with suppress(ModelError):  # these fits have no such evidence
            scores = log_evidences(models, evidence, rng)
            for text, prior in priors.items():
                rows.setdefault((evidence, text), special.softmax(scores + prior))
    return _table(rows, names)


def _table(rows: dict[tuple[str, str], np.ndarray], columns: list[str]) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(rows), names=["evidence", "model_prior"])
    return pd.DataFrame(list(rows.values()), index, columns)
