"""Models side by side."""

import warnings
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from credibly.checks.cross_validation import REFITS, loo
from credibly.checks.r2 import r2 as r2
from credibly.checks.scores import check_comparable, labelled, log_jacobian
from credibly.errors import ModelError, warn
from credibly.model import Model
from credibly.work import Seed


def compare(
    fits: Mapping[Any, Any], refits: int = REFITS, executor: Executor | None = None, seed: Seed = 0
) -> pd.DataFrame:
    """Rank models of the same rows by how well they predict, with their BIC alongside.

    All scores are on the scale of the outcome's own column, so `log(y) ~ x` can meet `y ~ x`.

    Parameters
    ----------
    fits
        Names to fits, which are scored by `loo`, or to results of `loo` or `kfold`.
    refits, executor, seed
        As in `loo`.

    Returns
    -------
    DataFrame
        Best first. `elpd`, its `se` and the effective number of parameters `p`; `elpd_diff` from
        the best and its error `dse`; the stacking `weight`; `bad_k`, the rows whose score is
        unreliable; and `bic`, `bic_diff` and `bic_weight`, which are NaN where BIC is undefined.

    Examples
    --------
    >>> cr.compare({"iq": by_iq, "iq and school": by_both})
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ModelError("compare takes a dict of two or more fits, such as {'a': a, 'b': b}.")
    models = {name: Model.from_fit(fit) for name, fit in fits.items() if not _is_result(fit)}
    check_comparable(
        {
            name: labelled(models[name], np.zeros(len(models[name].rows)), outcome=True)
            if name in models
            else fit.elpd_i
            for name, fit in fits.items()
        }
    )
    results = [loo(v, refits, executor, seed) if k in models else v for k, v in fits.items()]
    dealt = [result.elpd_i.fold.values for result in results if "fold" in result.elpd_i.coords]
    if any((fold != dealt[0]).any() for fold in dealt):
        warn(
            "These models had different folds, which adds noise. Give cr.kfold the same k and seed."
        )
    table = _ranked(results)
    single = {k: model for k, model in models.items() if fits[k].attrs.get("method") != "average"}
    bic = pd.Series([_bic(single[name]) if name in single else np.nan for name in fits])
    table = table.assign(bic=bic, bic_diff=bic - bic.min(), bic_weight=np.nan)
    if bic.notna().all():
        table["bic_weight"] = pd.Series(softmax(-bic / 2))
    names = pd.Index(list(fits), name="model", tupleize_cols=False)
    return table.set_axis(names[table.index])


def _is_result(given: object) -> bool:
    scores = None if isinstance(given, xr.DataTree) else getattr(given, "elpd_i", None)
    if scores is not None and "outcome" not in scores.coords:
        raise ModelError("This result does not say which rows it scored. Use cr.loo or cr.kfold.")
    return scores is not None


def _ranked(results: list[Any]) -> pd.DataFrame:
    """ArviZ's table, indexed by each result's place in the list."""
    from arviz_stats import compare as stack

    # Taking each row's best score from all changes no difference, and keeps exp from underflowing.
    best = np.max([result.elpd_i.values for result in results], axis=0)
    shifted = {
        str(place): replace(result, elpd_i=xr.DataArray(result.elpd_i.values - best))
        for place, result in enumerate(results)
    }
    if lost := [result for result in results if not np.isfinite(result.elpd)]:
        rows = lost[0].elpd_i.row.values[~np.isfinite(lost[0].elpd_i.values)]
        raise ModelError(f"A model gives no probability to row {rows[0]} once that is held out.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Comparing LOO-CV to K-fold")
        table = stack(shifted, round_to="none")
    table = table[["elpd", "se", "p", "elpd_diff", "dse", "weight"]].rename(index=int)
    bad = [0 if r.pareto_k is None else int((r.pareto_k > r.good_k).sum()) for r in results]
    return table.assign(bad_k=pd.Series(bad))


def _bic(model: Model) -> float:
    from credibly.averaging import bic

    try:
        return bic(model) - 2 * log_jacobian(model).sum()
    except ModelError:
        return np.nan
