"""`loo` and `kfold`, for joint fits as well.

A row's score is the density of its outcomes given its predictors, as those were observed: with
their gaps and their errors. To hold a row out, a refit takes its outcomes as missing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from credibly.checks import cross_validation
from credibly.checks.cross_validation import FEWEST_DRAWS, HOPELESS, REFITS, deal
from credibly.checks.refits import Failure, WithWarnings, map_refits
from credibly.checks.scores import total_and_error, with_outcomes
from credibly.draws import psis
from credibly.engines import joint as joint_engine
from credibly.errors import ModelError, check_count, warn
from credibly.model import ROW
from credibly.model.inference_data import draws_group, stored_draws, stored_frame
from credibly.model.joint.likelihood import log_density
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.views import or_jointly, view
from credibly.posterior.joint_likelihood import Scored
from credibly.posterior.leaving_out import log_mean
from credibly.posterior.masses import log_jacobian
from credibly.posterior.predictive import CHUNK, Predictive
from credibly.resources import generator, slices

type Task = tuple[Joint, JointRows, list[str], list[str]]  # with those scored, and those held out


def _loo(single: Callable, idata: xr.DataTree, outcome: object, arguments: dict) -> Any:
    from arviz_stats.utils import ELPDDataLOO

    if (scored := _scored(idata, outcome)).stands_alone:
        return single(view(idata, outcome), **arguments)
    refits = check_count("refits", arguments.get("refits", REFITS), 0)
    values, (chains, draws) = stored_draws(idata)
    elpd, within, first_k = _smoothed(scored, values, psis.tail_length(chains * draws))
    k, limit = first_k.copy(), psis.good_k(chains * draws)
    bad = int((k > limit).sum())
    worst = np.argsort(-k)[: 0 if bad > HOPELESS * max(refits, REFITS) else min(refits, bad)]
    results = _refitted(scored, [scored.places[[row]] for row in worst], arguments)
    for row, found in zip(worst, results, strict=True):
        if not isinstance(found, Failure) and found[1, 0] >= FEWEST_DRAWS:
            elpd[row], k[row] = found[0, 0], 0.0
    if unreliable := int((k > limit).sum()):
        warn(
            f"LOO is unreliable, and likely too kind, for {unreliable:,} of {len(k):,} rows: "
            f"their Pareto k is above {limit:.2f}. Use cr.kfold."
        )
    totals = _totals(scored, elpd, within, unreliable)
    ks = (xr.DataArray(own, {ROW: totals["elpd_i"][ROW].values}, ROW) for own in (k, first_k))
    return ELPDDataLOO(**totals, good_k=limit, pareto_k=next(ks), influence_pareto_k=next(ks))


def _smoothed(scored: Scored, values: dict, tail: int) -> np.ndarray:
    """(3, rows): each row's score without it, its score with it, and its Pareto k."""
    found, more = [], scored.held_out != scored.names
    others = scored.log_densities(values, scored.places, scored.held_out)
    for logs in scored.log_densities(values, scored.places):
        weights, k = psis.weights_without(next(others) if more else logs.copy(), tail)
        with np.errstate(divide="ignore"):
            without = log_mean(logs + np.log(weights * logs.shape[1]))[0]
        found.append([without, log_mean(logs)[0], k])
    return np.hstack(found)


def _kfold(single: Callable, idata: xr.DataTree, outcome: object, arguments: dict) -> Any:
    from arviz_stats.utils import ELPDDataLOOKFold

    if (scored := _scored(idata, outcome)).stands_alone:
        return single(view(idata, outcome), **arguments)
    rng, places = generator(arguments.get("seed", 0)), scored.places
    source = Predictive(view(idata, scored.names[0], observed=False)).take(places)
    count, by = check_count("k", arguments.get("k", 10), 2), arguments.get("by")
    folds = [own.rows for own in deal(source, count, by, arguments.get("stratify"), rng)]
    results = _refitted(scored, [places[own] for own in folds], arguments | {"seed": rng})
    scores, fold = np.zeros((2, len(places))), np.zeros(len(places), int)
    for number, (own, result) in enumerate(zip(folds, results, strict=True)):
        if isinstance(result, Failure):
            raise ModelError(f"The fit without fold {number} failed. {result.message}")
        scores[:, own], fold[own] = result, number
    if rough := int((scores[1] < FEWEST_DRAWS).sum()):
        warn(
            f"K-fold's score is unreliable for {rough:,} of {len(places):,} rows, which lie so far "
            "from their predictions that few draws reach them. Check those rows for gross errors."
        )
    within = [log_mean(logs)[0] for logs in scored.log_densities(stored_draws(idata)[0], places)]
    totals = _totals(scored, scores[0], np.concatenate(within), rough)
    totals["elpd_i"] = totals["elpd_i"].assign_coords(fold=(ROW, fold))
    totals["elpd_i"].attrs["whole_groups"] = by is not None
    return ELPDDataLOOKFold(**totals, good_k=None, n_folds=len(folds))  # type: ignore[arg-type]


loo = or_jointly(_loo)(cross_validation.loo)
kfold = or_jointly(_kfold)(cross_validation.kfold)


def _scored(idata: xr.DataTree, outcome: object) -> Scored:
    if draws_group(idata) != "posterior":
        raise ModelError("Cross-validation needs a posterior. Call model.fit() first.")
    scored = Scored.of(idata, outcome)
    if not scored.stands_alone:
        scored.check()
        psis.check_draws(int(np.prod(stored_draws(idata)[1])), "Cross-validation")
    return scored


def _refitted(scored: Scored, folds: list[np.ndarray], arguments: dict) -> list:
    """For each fold, (2, rows): their scores, and the draws that each effectively rests on."""
    task = scored.joint, scored.rows, scored.names, scored.held_out
    seed, executor = arguments.get("seed", 0), arguments.get("executor")
    results = map_refits(_score_fold, task, folds, seed=seed, executor=executor)
    if messages := [own[1][0] for own in results if not isinstance(own, Failure) and own[1]]:
        warn(f"{len(messages)} of {len(results)} refits gave a warning. The first: {messages[0]}")
    return [own if isinstance(own, Failure) else own[0] for own in results]


def _score_fold(task: Task, fold: np.ndarray, seed: int) -> WithWarnings[np.ndarray]:
    joint, rows, names, held_out = task
    kept = ~np.isin(np.arange(len(rows)), fold)
    hidden = rows.seeing({name: rows[name].seen & kept for name in held_out})
    joint = joint.on(hidden)
    result = joint_engine.sample(joint, hidden, seed=seed)
    values, found = dict(result.point), []  # type: ignore[arg-type]
    for part in slices(len(fold), len(result.stats["lp"]), CHUNK):
        true = joint.true_values(values, hidden, joint.ancestors(names), fold[part])
        found.append(log_mean(log_density(joint, values, rows.take(fold[part]), names, true).T))
    return np.nan_to_num(np.hstack(found), neginf=-np.inf), result.warnings


def _totals(scored: Scored, elpd: np.ndarray, within: np.ndarray, unreliable: int) -> dict:
    """The fields of an ArviZ result. Several outcomes are told from others by their sum."""
    on_own_scale = elpd + scored.summed(log_jacobian)
    facts = {own: with_outcomes(own, np.zeros(len(own.rows))) for own in scored.sources.values()}
    coords = {
        name: (ROW, scored.summed(lambda own, name=name: facts[own][name].values))  # type: ignore[misc]
        for name in ("outcome", "weight", "censored", "mass")
    }
    labels = stored_frame(scored.idata).index[scored.places].to_flat_index().to_numpy()
    coords |= {"weight": (ROW, np.ones(len(elpd))), ROW: (ROW, labels)}
    attrs = {"whole_groups": False, "unreliable": unreliable}
    total, error = total_and_error(on_own_scale, np.ones(len(elpd)), ddof=1)
    return {
        "elpd": total,
        "se": error,
        "p": float((within - elpd).sum()),
        "n_samples": int(np.prod(stored_draws(scored.idata)[1])),
        "n_data_points": len(elpd),
        "scale": "log",
        "elpd_i": xr.DataArray(on_own_scale, coords, ROW, attrs=attrs),
        "warning": bool(unreliable),
    }
