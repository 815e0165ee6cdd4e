"""How well a model predicts rows that it has not seen: leave-one-out and k-fold."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly import engines
from credibly.checks.one_left_out import given_others, without_row
from credibly.checks.refits import Failure, WithWarnings, map_refits, model_to_refit, reweighted
from credibly.checks.scores import by_row, total_and_error, with_outcomes
from credibly.design import Rows
from credibly.draws import psis
from credibly.errors import ModelError, check_count, listing, warn
from credibly.model import Spec
from credibly.model.dependence import errors_of
from credibly.model.inference_data import draws_group, is_average, is_pooled
from credibly.posterior.grouping import grouping
from credibly.posterior.leaving_out import log_densities, log_mean, loo_scores
from credibly.posterior.masses import log_jacobian
from credibly.posterior.own_effects import as_new_groups, in_new_group
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, observations, written_out
from credibly.regression import Model
from credibly.resources import Seed, generator

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

REFITS = 20
HOPELESS = 4  # times as many bad rows as refits, beyond which refitting would change little
WORST_ERROR = 0.7  # of a refitted row's log density
OUTLIERS = 5  # rows of a fold that are bridged, at most
ENOUGH_DRAWS, FEWEST_DRAWS = 30, 5  # effective ones: to need no bridge, and to need no warning
ROUNDS = 16  # draws of a held-out group's effects for each posterior draw, at most
NEW_GROUP_WORK = 2**25  # draws × rows × rounds
IN_SAMPLE_WORK, IN_SAMPLE_DRAWS = 2**24, 500  # k-fold's `p` is then within a few percent


class _HeldOut(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # the part of each row's weight that is held out


class _Scored(NamedTuple):
    scores: np.ndarray
    reliable: np.ndarray


def loo(
    idata: xr.DataTree, refits: int = REFITS, executor: Executor | None = None, seed: Seed = 0
) -> "ELPDDataLOO":
    """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

    Rows whose Pareto k says that reweighting failed are scored by refitting without them. The
    density is of the outcome's own column, so `log(y) ~ x` has its Jacobian added. Of a row with a
    whole weight, one observation is left out, and its score counts that many times. The effects
    of a group that has one row are integrated out. Under dependent errors, a row is predicted from
    all the others of its series; `leave_future_out` judges forecasts.

    Parameters
    ----------
    idata
        A fit or an average.
    refits
        Refit at most this many rows, worst first. A warning counts any that are left. If over
        four times as many need it, and over 80, none is refitted.
    executor, seed
        Where the refits run, and their seed.

    Returns
    -------
    ELPDData
        ArviZ's result, with `elpd`, `se`, `p`, `elpd_i` and `pareto_k`. A row that was refitted
        has a `pareto_k` of zero, and its first one in `influence_pareto_k`.

    Examples
    --------
    >>> cr.loo(idata).elpd
    """
    from arviz_stats.utils import ELPDDataLOO

    source, refits = fitted_rows(idata), check_count("refits", refits, 0)
    model, limit = source.model, psis.good_k(source.size)
    elpd, within, first_k = loo_scores(source).T
    k, bad = first_k.copy(), int((first_k > limit).sum())
    mixture = is_average(idata) or is_pooled(idata)
    futile = mixture or bad > HOPELESS * max(refits, REFITS)
    worst = np.argsort(-k)[: 0 if futile else min(refits, bad)]
    for row, score in _refitted_rows(source, worst, executor, seed).items():
        elpd[row], k[row] = score, 0.0
    if unreliable := int((k > limit).sum()):
        advice = f"Use cr.kfold, or refit them all with cr.loo(idata, refits={bad})."
        if mixture:
            advice = f"{'An average' if is_average(idata) else 'A pooled fit'} cannot be refitted."
        elif len(worst) == bad:
            advice = "Refitting did not settle them. Check those rows for gross errors."
        warn(
            f"LOO is unreliable, and likely too kind, for {unreliable:,} of {len(k):,} rows: "
            f"their Pareto k is above {limit:.2f}. {advice}"
        )
    return ELPDDataLOO(
        **_totals(source, elpd, within, unreliable),
        good_k=limit,
        pareto_k=by_row(model, k),
        influence_pareto_k=by_row(model, first_k),
    )


def _refitted_rows(
    source: Predictive, rows: np.ndarray, executor: Executor | None, seed: Seed
) -> dict[int, float]:
    """The scores of those rows that a refit settles."""
    model = source.model
    if errors_of(model.spec):  # a row's density is given its neighbours, so a fold serves
        folds = [_HeldOut(row[None], np.ones(1)) for row in rows]
        scored = zip(rows, refitted(_score_fold, model, folds, executor, seed), strict=True)
        return {
            r: own.scores[0] for r, own in scored if isinstance(own, _Scored) and own.reliable[0]
        }
    counted = are_counts(model.rows.weights)
    under_whole = source.take(rows).stack(lambda chunk: chunk.weighted_logp(counted).T)
    jobs = list(zip(rows, under_whole, strict=True))
    found = zip(rows, refitted(without_row, model, jobs, executor, seed), strict=True)
    return {
        r: own.log for r, own in found if not isinstance(own, Failure) and own.error < WORST_ERROR
    }


def kfold(
    idata: xr.DataTree,
    k: int = 10,
    by: object = None,
    stratify: object = None,
    executor: Executor | None = None,
    seed: Seed = 0,
) -> "ELPDDataLOOKFold":
    """Cross-validation by refitting `k` times, under the whole fit's priors and centring.

    Parameters
    ----------
    idata
        A fit.
    k
        The number of folds. With fewer groups or rows than that, each is a fold.
    by
        Hold out whole groups of this column, and predict them as new groups. Give a column that
        the model does not use as a Series.
    stratify
        Spread each value of this column evenly over the folds.
    executor
        Where the refits run.
    seed
        The same seed deals the same rows into the same folds, whatever the model.

    Returns
    -------
    ELPDData
        As from `loo`. `elpd_i.fold` has each row's fold. The observations that a whole weight
        counts are dealt out apart, and it has the last of their folds.

    Examples
    --------
    >>> cr.kfold(idata, k=5, by="Subject").elpd
    """
    from arviz_stats.utils import ELPDDataLOOKFold

    source, rng = fitted_rows(idata), generator(seed)
    model = model_to_refit(idata, "kfold")
    held_out = deal(source, check_count("k", k, 2), by, stratify, rng)
    whole = model.rows.weights
    elpd, fold, rough = np.zeros(len(whole)), np.full(len(whole), -1), np.zeros(len(whole), bool)
    for number, result in enumerate(refitted(_score_fold, model, held_out, executor, rng)):
        if isinstance(result, Failure):
            raise ModelError(f"The fit without fold {number} failed. {result.message}")
        some, part = held_out[number]
        elpd[some] += result.scores * part / whole[some]
        rough[some] |= ~result.reliable
        fold[some] = number
    if rough.any():
        warn(
            f"K-fold's score is unreliable for {rough.sum():,} of {len(rough):,} rows "
            f"({listing(source.index[rough], 5)}), which lie so far from their predictions that "
            "few draws reach them. Check those rows for gross errors."
        )
    few = source.thinned(max(IN_SAMPLE_DRAWS, IN_SAMPLE_WORK // len(elpd)))
    totals = _totals(source, elpd, log_densities(few, are_counts(whole))[0], int(rough.sum()))
    totals["elpd_i"] = totals["elpd_i"].assign_coords(fold=(totals["elpd_i"].dims, fold))
    totals["elpd_i"].attrs["whole_groups"] = by is not None
    return ELPDDataLOOKFold(**totals, good_k=None, n_folds=len(held_out))  # type: ignore[arg-type]


def deal(
    source: Predictive, k: int, by: object, stratify: object, rng: np.random.Generator
) -> list[_HeldOut]:
    """The folds. Observations or groups are shuffled, sorted by stratum, and dealt out in turn."""
    rows, weights = written_out(source.rows.weights)
    if by is None and are_counts(source.rows.weights) and weights.max() > 1:
        raise ModelError(
            f"The weights count {weights.sum():,.0f} observations, which are too many to deal "
            "into folds. Use cr.loo, which takes any number."
        )
    unit = np.arange(len(rows))
    if by is not None:
        unit = pd.factorize(grouping(source, by).codes[rows])[0]
    strata = np.zeros(unit.max(initial=0) + 1, int)
    if len(strata) < 2:
        raise ModelError("Cross-validation needs at least two rows, and two groups in by=.")
    strata[unit] = of_rows = pd.factorize(grouping(source, stratify).codes[rows])[0]
    if (strata[unit] != of_rows).any():
        raise ModelError("With by=, stratify= must have one value within each group.")
    folds = (np.lexsort((rng.random(len(strata)), strata)).argsort() % k)[unit]
    held_out = []
    for own in np.split(np.argsort(folds, kind="stable"), np.bincount(folds).cumsum()[:-1]):
        some, places = np.unique(rows[own], return_inverse=True)
        held_out.append(_HeldOut(some, np.bincount(places, weights[own])))
    return held_out


def fitted_rows(idata: xr.DataTree) -> Predictive:
    if draws_group(idata) != "posterior":
        raise ModelError("Cross-validation needs a posterior. Call model.fit() first.")
    source = Predictive(idata)
    if not source.rows.weights.any():
        raise ModelError("This fit has no rows to hold out.")
    psis.check_draws(source.size, "Cross-validation")
    return source


def refitted(
    function: Callable, model: Model, jobs: Sequence, executor: Executor | None, seed: Seed
) -> list:
    results = map_refits(function, (model.spec, model.rows), jobs, seed=seed, executor=executor)
    if messages := [
        result[1] for result in results if not isinstance(result, Failure) and result[1]
    ]:
        warn(
            f"{len(messages)} of {len(results)} refits gave a warning. The first: {messages[0][0]}"
        )
    return [result if isinstance(result, Failure) else result[0] for result in results]


def _score_fold(shared: tuple[Spec, Rows], held_out: _HeldOut, seed: int) -> WithWarnings[_Scored]:
    """Score one observation of each held-out row by a fit to the rest."""
    (spec, rows), counted, rng = shared, are_counts(shared[1].weights), generator(seed)
    left = rows.weights - np.bincount(*held_out, len(rows))
    left[left <= 1e-9 * rows.weights] = 0
    kept = reweighted(rows, left) if "weights" in rows.data else rows
    kept = kept.take(np.flatnonzero(left))
    result = engines.sample(spec, kept, seed=rng)
    values, messages = result.report(spec.parameters), list(result.warnings)
    scored = as_new_groups(spec, rows.take(held_out.rows), kept, most=0)
    model = Model.of(spec, pd.DataFrame(index=range(len(scored))), scored)
    scores, effective = _predictive_scores(
        partial(Predictive.of, model, values, seed=rng, fitted=kept), counted
    )
    reliable = effective >= FEWEST_DRAWS
    # An outlier's average rests on a few draws in the tail, so it is bridged as in `loo`.
    outliers = np.flatnonzero(effective < (0 if errors_of(spec) else ENOUGH_DRAWS))
    outliers = outliers[np.argsort(scores[outliers])[:OUTLIERS]]
    source = Predictive.of(model, values, seed=rng).take(outliers)
    logs = source.stack(lambda chunk: chunk.weighted_logp(counted).T)
    for place, own in zip(outliers, logs, strict=True):
        bridged, more = given_others(spec, rows, held_out.rows[place], left, {0.0: own}, rng)
        messages += more
        if bridged.error < WORST_ERROR:
            scores[place] = bridged.log
        reliable[place] |= bridged.error < WORST_ERROR
    return _Scored(scores, reliable), messages


def _predictive_scores(
    predictive: Callable[[], Predictive], counted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density under the draws, and how many of them it effectively rests on."""
    source = predictive()
    scores, effective = log_densities(source, counted)
    # Few draws of a new group land near its rows where groups differ by far more than the noise.
    new = np.flatnonzero(in_new_group(source.spec, source.rows))
    if len(new) and (rounds := min(NEW_GROUP_WORK // (len(new) * source.size), ROUNDS)) > 1:
        again = (predictive().take(new) for _ in range(rounds))
        logs, sizes = np.stack([log_densities(own, counted) for own in again], axis=-1)
        scores[new], even_rounds = log_mean(logs)
        effective[new] = even_rounds * sizes.mean(axis=1)
    return scores, np.nan_to_num(effective)


def _totals(
    source: Predictive, elpd: np.ndarray, within: np.ndarray, unreliable: int
) -> dict[str, Any]:
    """The fields that every ArviZ result has, from the scores of one observation of each row."""
    counts = observations(source.rows.weights)
    on_own_scale = elpd * counts + log_jacobian(source)
    total, error = total_and_error(on_own_scale, counts, ddof=1)
    return {
        "elpd": total,
        "se": error,
        "p": float((within - elpd) @ counts),
        "n_samples": source.size,
        "n_data_points": len(elpd),
        "scale": "log",
        "elpd_i": with_outcomes(source, on_own_scale).assign_attrs(unreliable=unreliable),
        "warning": bool(unreliable),
    }
