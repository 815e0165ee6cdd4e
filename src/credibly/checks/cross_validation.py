"""How well a model predicts rows that it has not seen: leave-one-out and k-fold."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from credibly import engines
from credibly.checks.one_left_out import given_others, without_row
from credibly.checks.refits import Failure, Said, map_refits, model_to_refit
from credibly.checks.scores import labelled, log_densities, log_jacobian, total_and_error
from credibly.design import Rows
from credibly.draws import psis
from credibly.engines.mixture import effective_size
from credibly.errors import ModelError, check_count, warn
from credibly.inference_data import draws_group, is_average
from credibly.model import Model
from credibly.posterior.grouping import grouping
from credibly.posterior.leaving_out import logp_of_one, loo_scores
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, observations, written_out
from credibly.spec import Spec
from credibly.work import Seed, generator

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

REFITS = 20
WORST_ERROR = 0.7  # of a refitted row's log density
OUTLIERS, FEWEST_DRAWS = 5, 30  # rows of a fold that are checked, and the effective draws they need
NEW_GROUP_ROUNDS = 16  # draws of a held-out group's effects for each posterior draw, at most
NEW_GROUP_WORK = 2**25  # draws × rows × rounds
IN_SAMPLE_WORK, IN_SAMPLE_DRAWS = 2**24, 500  # k-fold's `p` is then within a few percent


class _HeldOut(NamedTuple):
    rows: np.ndarray
    weights: np.ndarray  # the part of each row's weight that is held out


def loo(
    idata: xr.DataTree, refits: int = REFITS, executor: Executor | None = None, seed: Seed = 0
) -> "ELPDDataLOO":
    """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

    Rows whose Pareto k says that reweighting failed are scored by refitting without them. The
    density is of the outcome's own column, so `log(y) ~ x` has its Jacobian added. Of a row with a
    whole weight, one observation is left out, and its score counts that many times.

    Parameters
    ----------
    idata
        A fit or an average.
    refits
        Refit at most this many rows, worst first. A warning counts any that are left.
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

    source, refits = _posterior(idata), check_count("refits", refits, 0)
    model, limit = source.model, psis.good_k(source.size)
    elpd, within, first_k = loo_scores(source).T
    k, averaged = first_k.copy(), is_average(idata)
    worst = np.argsort(-k)[: 0 if averaged else min(refits, (k > limit).sum())]
    counted = are_counts(model.rows.weights)
    under_whole = source.take(worst).stack(lambda chunk: logp_of_one(chunk, counted))
    jobs = list(zip(worst, under_whole, strict=True))
    for row, found in zip(worst, _refit(without_row, model, jobs, executor, seed), strict=True):
        if not isinstance(found, Failure) and found.error < WORST_ERROR:
            elpd[row], k[row] = found.log, 0.0
    if bad := int((k > limit).sum()):
        advice = (
            f"Use cr.kfold, or allow more refits with cr.loo(idata, refits={bad + len(worst)})."
        )
        warn(
            f"LOO is unreliable, and likely too kind, for {bad:,} of {len(k):,} rows: their Pareto "
            f"k is above {limit:.2f}. " + ("An average cannot be refitted." if averaged else advice)
        )
    return ELPDDataLOO(
        **_totals(source, elpd, within),
        warning=bool(bad),
        good_k=limit,
        pareto_k=labelled(model, k),
        influence_pareto_k=labelled(model, first_k),
    )


def kfold(
    idata: xr.DataTree,
    k: int = 10,
    by: object = None,
    stratify: object = None,
    executor: Executor | None = None,
    seed: Seed = 0,
) -> "ELPDDataLOOKFold":
    """Cross-validation by refitting `k` times, under the first fit's priors and centring.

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

    source, rng = _posterior(idata), generator(seed)
    model = model_to_refit(idata, "kfold")
    held_out = _deal(source, check_count("k", k, 2), by, stratify, rng)
    whole = model.rows.weights
    elpd, fold = np.zeros(len(whole)), np.full(len(whole), -1)
    for number, result in enumerate(_refit(_without, model, held_out, executor, rng)):
        if isinstance(result, Failure):
            raise ModelError(f"The fit without fold {number} failed. {result.message}")
        some, part = held_out[number]
        elpd[some] += result * part / whole[some]
        fold[some] = number
    few = source.thinned(max(IN_SAMPLE_DRAWS, IN_SAMPLE_WORK // len(elpd)))
    totals = _totals(source, elpd, log_densities(few, are_counts(whole)))
    totals["elpd_i"] = totals["elpd_i"].assign_coords(fold=(totals["elpd_i"].dims, fold))
    totals["elpd_i"].attrs["whole_groups"] = by is not None
    return ELPDDataLOOKFold(**totals, warning=False, good_k=None, n_folds=len(held_out))  # type: ignore[arg-type]


def _deal(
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


def _posterior(idata: xr.DataTree) -> Predictive:
    if draws_group(idata) != "posterior":
        raise ModelError("Cross-validation needs a posterior. Call model.fit() first.")
    source = Predictive(idata)
    if not source.rows.weights.any():
        raise ModelError("This fit has no rows to hold out.")
    psis.check_draws(source.size, "Cross-validation")
    return source


def _refit(
    function: Callable, model: Model, jobs: Sequence, executor: Executor | None, seed: Seed
) -> list:
    results = map_refits(function, (model.spec, model.rows), jobs, seed=seed, executor=executor)
    if said := [result[1] for result in results if not isinstance(result, Failure) and result[1]]:
        warn(f"{len(said)} of {len(results)} refits gave a warning. The first: {said[0][0]}")
    return [result if isinstance(result, Failure) else result[0] for result in results]


def _without(shared: tuple[Spec, Rows], held_out: _HeldOut, seed: int) -> Said[np.ndarray]:
    """Score one observation of each held-out row by a fit to the rest."""
    (spec, rows), counted = shared, are_counts(shared[1].weights)
    left = rows.weights - np.bincount(*held_out, len(rows))
    left[left <= 1e-9 * rows.weights] = 0
    kept = replace(rows, data=rows.data | {"weights": left}) if "weights" in rows.data else rows
    kept = kept.take(np.flatnonzero(left))
    result = engines.sample(spec, kept, seed=seed)
    values = spec.parameters.report(result.point)
    scored, new = _with_new_groups(spec, kept, rows.take(held_out.rows))

    def source(some: Rows, turn: int) -> Predictive:
        model = Model.of(spec, pd.DataFrame(index=range(len(some))), some)
        return Predictive.of(model, values, seed=seed // 2 + turn)

    found = log_densities(source(scored, 0), counted)
    # Few draws of a new group land near its rows where groups differ by far more than the noise.
    if new.any() and (affordable := NEW_GROUP_WORK // (new.sum() * len(result.point.top))) > 1:
        some, rounds = scored.take(np.flatnonzero(new)), min(affordable, NEW_GROUP_ROUNDS)
        again = [log_densities(source(some, turn), counted) for turn in range(1, rounds)]
        found[new] = logsumexp([found[new], *again], axis=0) - np.log(rounds)
    said, rng = list(result.warnings), generator(seed)
    # An outlier's average rests on a few draws in the tail, so it is bridged as in `loo`.
    lowest = np.argsort(np.where(new, np.inf, found))[: min(OUTLIERS, (~new).sum())]
    logs = source(scored.take(lowest), 0).stack(lambda chunk: logp_of_one(chunk, counted))
    for place, own in zip(lowest, logs, strict=True):
        if effective_size(np.exp(own - own.max())) < FEWEST_DRAWS:
            bridged, more = given_others(spec, rows, held_out.rows[place], left, {0.0: own}, rng)
            found[place], said = bridged.log, [*said, *more]
    return found, said


def _with_new_groups(spec: Spec, kept: Rows, scored: Rows) -> tuple[Rows, np.ndarray]:
    """Mark as new the groups that have no rows in the fit, and say which rows are in one."""
    matrices, any_new = {}, np.zeros(len(scored), dtype=bool)
    for key, own in scored.matrices.items():
        groups = []
        terms = spec.design.predictors[key].varying
        for term, old, seen in zip(terms, own.groups, kept.matrices[key].groups, strict=True):
            new = ~np.isin(old.codes, seen.codes)
            groups.append(replace(old, codes=old.codes + new * len(term.levels)))
            any_new |= new
        matrices[key] = replace(own, groups=tuple(groups))
    return replace(scored, matrices=matrices), any_new


def _totals(source: Predictive, elpd: np.ndarray, within: np.ndarray) -> dict[str, Any]:
    """The fields that every ArviZ result has, from the scores of one observation of each row."""
    counts = observations(source.rows.weights)
    on_own_scale = elpd * counts + log_jacobian(source.model)
    total, error = total_and_error(on_own_scale, counts, ddof=1)
    return {
        "elpd": total,
        "se": error,
        "p": float((within - elpd) @ counts),
        "n_samples": source.size,
        "n_data_points": len(elpd),
        "scale": "log",
        "elpd_i": labelled(source.model, on_own_scale, outcome=True),
    }
