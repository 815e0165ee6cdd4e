"""The best models of an average."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr

from credibly.averaging.candidates import Candidates
from credibly.averaging.evidences import scorer_of
from credibly.averaging.results import stored_models
from credibly.averaging.scoring import Scorer, distinct
from credibly.design import MAIN
from credibly.errors import ModelError, check_count, unknown
from credibly.inference.algebra.qr import triangle
from credibly.inference.likelihood.maximum import is_linear
from credibly.model import Spec, inference_data
from credibly.model.inference_data import is_mixed
from credibly.regression import Model
from credibly.resources import generator

WHICH = ("highest", "median", "predictive")
_ALL_TRIED = 2**16  # linear models, when looking for the best predictive one


def top_models(idata: xr.DataTree, n: int = 5) -> pd.DataFrame:
    """The most probable models of an average, best first. An average keeps its best 100.

    Returns
    -------
    DataFrame
        `terms probability bic r2`, where `terms` is a tuple. An average of fits is indexed by
        their names. Beyond least squares, `r2` is Cox and Snell's.

    Examples
    --------
    >>> cr.top_models(cr.average(model), n=3)
    """
    models = stored_models(idata).isel(model=slice(check_count("n", n)))
    names = models["term"].values.tolist()
    terms = [tuple(compress(names, row)) for row in models["included"].values]
    columns = {name: models[name].values for name in ("probability", "bic", "r2")}
    index = models["name"].values.tolist() if "name" in models else None
    return pd.DataFrame({"terms": terms, **columns}, index)


def best_model(idata: xr.DataTree, which: str = "highest") -> Model:
    """One model from an average, on the same rows and ready to fit.

    Parameters
    ----------
    which
        `"highest"` is the most probable model. `"median"` has every term whose inclusion
        probability is at least one half (Barbieri and Berger 2004). `"predictive"` is the model
        whose fitted linear predictor is nearest to the average's.

    Examples
    --------
    >>> cr.best_model(cr.average(model), "median").fit()
    """
    models = stored_models(idata)
    if not isinstance(which, str) or which not in WHICH:
        raise unknown("kind of best model", which, WHICH)
    if "name" in models:
        return _best_fit(idata, which)
    candidates, free = stored_candidates(idata), models["forced"].values == 0
    best = models["included"].values[:, free] > 0
    if which == "predictive":
        mask = _nearest(idata, candidates, best)
    else:
        mask = best[0] if which == "highest" else models["inclusion"].values[free] >= 0.5
    if not candidates.parameters(mask):
        raise ModelError(f"The {which} model has no parameters to fit. Add an intercept.")
    return candidates.submodel(mask)


def _best_fit(idata: xr.DataTree, which: str) -> Model:
    if which != "highest":
        raise ModelError(f"The {which} model needs an average over subsets. Use which='highest'.")
    return next(stored_fits(idata))


def stored_fits(idata: xr.DataTree) -> Iterator[Model]:
    """The models of an average of fits, best first."""
    models = stored_models(idata)
    kept = idata["members"].children.values() if is_mixed(idata) else ()
    sources = {fit.attrs["name"]: fit for fit in kept}
    for name, text in zip(models["name"].values, models["specification"].values, strict=True):
        spec = Spec.from_json(str(text))
        frame = inference_data.stored_frame(sources.get(name, idata))
        yield Model.of(spec, spec.design.read(frame, response=True)[0])


def stored_candidates(idata: xr.DataTree) -> Candidates:
    models = stored_models(idata)
    forced = models["term"].values[models["forced"].values > 0].tolist()
    return Candidates.of(Model.from_fit(idata), forced, int(idata.attrs["max_size"]))


def stored_scorer(idata: xr.DataTree, candidates: Candidates, evidence: str) -> Scorer:
    g = float(idata.attrs["g"]) if evidence == "g" and "g" in idata.attrs else None
    return scorer_of(candidates, evidence, g, generator(int(idata.attrs["seed"])))


def _nearest(idata: xr.DataTree, candidates: Candidates, best: np.ndarray) -> np.ndarray:
    """Squared error loss picks the model whose posterior mean fit is nearest to the mixture's."""
    model, values = candidates.model, inference_data.stored_draws(idata)[0]
    draws = model.spec.parameters.columns(values)
    names, exact = model.spec.parameters.labels, idata["inclusion"].variables["mean"].values
    owners, target = candidates.owners(names), np.where(np.isnan(exact), draws.mean(axis=0), exact)
    drawn, index = distinct((draws != 0) @ (owners[:, None] == np.arange(len(candidates))))
    if is_linear(model.spec) and idata.attrs["evidence"] != "marginal":
        masks = np.vstack(
            list(candidates.models()) if candidates.count <= _ALL_TRIED else [best, drawn]
        )
        scorer = stored_scorer(idata, candidates, idata.attrs["evidence"])
        with np.errstate(all="ignore"):
            evidence, _, moments = scorer.score(masks)
        masks, means = masks[np.isfinite(evidence)], moments.mean[np.isfinite(evidence)]
    else:
        masks, means = drawn, pd.DataFrame(draws).groupby(index).mean().to_numpy()
    gaps, loss = pd.DataFrame(means - target, columns=names), np.zeros(len(masks))
    root = triangle(model.rows.matrices[MAIN].X)
    for linear in model.spec.parameters.linears:
        if linear.key == MAIN:
            own = gaps.reindex(columns=list(linear.labels), fill_value=0.0).to_numpy()
            loss += np.square(own @ root.T).sum(axis=1)
    return masks[loss.argmin()]
