"""Models side by side."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from credibly import averaging
from credibly.averaging.stacking import best_mixture
from credibly.checks.cross_validation import REFITS, fitted_rows
from credibly.checks.joint_scores import loo
from credibly.checks.scores import check_comparable, total_and_error, with_outcomes
from credibly.draws.tables import Table
from credibly.errors import ModelError, warn
from credibly.model.inference_data import is_average, is_joint, is_pooled
from credibly.posterior.masses import log_jacobian
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import observations
from credibly.resources import Seed


def compare(
    fits: Mapping[Any, Any],
    refits: int = REFITS,
    executor: Executor | None = None,
    seed: Seed = 0,
    outcome: str | None = None,
) -> pd.DataFrame:
    """Rank models of the same rows by how well they predict, with their BIC alongside.

    All scores are on the scale of the outcome's own column, so `log(y) ~ x` can meet `y ~ x`.

    Parameters
    ----------
    fits
        Names to fits, which are scored by `loo`, or to results of `loo` or `kfold`.
    refits, executor, seed, outcome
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
    fits = {
        name: loo(fit, refits, executor, seed, outcome=outcome) if is_joint(fit) else fit
        for name, fit in fits.items()
    }
    sources = {name: fitted_rows(fit) for name, fit in fits.items() if not _is_result(fit)}
    unscored = {name: with_outcomes(own, np.zeros(len(own.rows))) for name, own in sources.items()}
    check_comparable({k: unscored[k] if k in sources else fit.elpd_i for k, fit in fits.items()})
    results = [loo(v, refits, executor, seed) if k in sources else v for k, v in fits.items()]
    _check_folds([result.elpd_i for result in results])
    table = _ranked(results)
    single = {k: v for k, v in sources.items() if not (is_average(fits[k]) or is_pooled(fits[k]))}
    bic = pd.Series([_bic(single[name]) if name in single else np.nan for name in fits])
    table = table.assign(bic=bic, bic_diff=bic - bic.min(), bic_weight=np.nan)
    if bic.notna().all():
        table["bic_weight"] = pd.Series(softmax(-bic / 2))
    names = pd.Index(list(fits), name="model", tupleize_cols=False)
    return Table(table.set_axis(names[table.index]))


def _check_folds(scores: list[xr.DataArray]) -> None:
    dealt = [own.fold.values for own in scores if "fold" in own.coords]
    differ = any((fold != dealt[0]).any() for fold in dealt)
    if differ and scores[0].whole_groups:
        raise ModelError(
            "These models held out different groups, so they had different tasks. Give cr.kfold "
            "the same by=, k and seed for each."
        )
    if differ:
        warn("These models had different folds, which adds noise. Use the same k and seed.")
    elif 0 < len(dealt) < len(scores):
        warn("K-fold fits to fewer rows than LOO, and so scores lower. Use one for every model.")


def _is_result(given: object) -> bool:
    scores = None if isinstance(given, xr.DataTree) else getattr(given, "elpd_i", None)
    if scores is not None and "outcome" not in scores.coords:
        raise ModelError("This result does not say which rows it scored. Use cr.loo or cr.kfold.")
    return scores is not None


def _ranked(results: list[Any]) -> pd.DataFrame:
    """ArviZ's columns, by each result's place in the list. ArviZ cannot count weighted rows."""
    scores, first = np.column_stack([result.elpd_i for result in results]), results[0].elpd_i
    if (lost := ~np.isfinite(scores).all(axis=1)).any():
        row = first.row.values[lost][0]
        raise ModelError(f"A model gives no probability to row {row} once that is held out.")
    counts = observations(first.weight.values)
    table = pd.DataFrame([(r.elpd, r.se, r.p) for r in results], columns=["elpd", "se", "p"])
    gaps = scores.T - scores[:, table["elpd"].argmax()]
    table[["elpd_diff", "dse"]] = [total_and_error(gap, counts, ddof=0) for gap in gaps]
    table["weight"] = best_mixture(scores / counts.clip(1)[:, None], counts)
    table["bad_k"] = [result.elpd_i.unreliable for result in results]
    return table.sort_values("elpd", ascending=False, kind="stable")


def _bic(source: Predictive) -> float:
    try:
        return averaging.bic(source.model) - 2 * log_jacobian(source).sum()
    except ModelError:
        return np.nan
