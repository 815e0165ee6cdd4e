"""Each row's score under the posterior without it."""

from collections.abc import Callable

import numpy as np

from credibly.draws import psis
from credibly.draws.mixing import mixing
from credibly.posterior.grouping import distinct
from credibly.posterior.own_effects import in_new_group
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts

EVEN, SAFE_K = 0.5, 0.4  # fewer draws do where this share of them is effective, or k is this low


def _fewer_draws_first(
    source: Predictive,
    score: Callable[[Predictive], np.ndarray],
    settled: Callable[[np.ndarray, int], np.ndarray],
) -> np.ndarray:
    """Of very many rows, only those meet every draw whose scores fewer draws have not `settled`."""
    draws = source.affordable_draws(len(source.rows))
    if draws == source.size or source.members:
        return score(source)
    found = score(source.thinned(draws))
    if len(again := np.flatnonzero(~settled(found, draws))):
        found[again] = score(source.take(again))
    return found


def log_densities(source: Predictive, counted: bool) -> np.ndarray:
    """(2, rows): `log_mean` of the likelihood of one observation of each row, over the draws."""

    def score(own: Predictive) -> np.ndarray:
        found = own.stack(lambda c: np.transpose(log_mean(c.weighted_logp(counted).T)), "Scoring")
        return found.reshape(-1, 2)

    return _fewer_draws_first(source, score, lambda found, draws: found[:, 1] > EVEN * draws).T


def log_mean(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each row's mean of `exp(logs)`, and the effective number of terms in it."""
    most = np.nan_to_num(logs.max(axis=1), neginf=0)
    terms = logs - most[:, None]
    total = np.exp(terms, out=terms).sum(axis=1)
    with np.errstate(all="ignore"):
        return most + np.log(total / logs.shape[1]), total**2 / np.vecdot(terms, terms)


def loo_scores(source: Predictive) -> np.ndarray:
    """`leave_one_out` for one observation of each row. Equal rows are scored once."""
    psis.check_draws(source.size, "Leaving rows out")
    few = [draws for draws in source.values.values() if draws.ndim == 1][:8]
    sizes = mixing(np.column_stack(few).astype(float), source.shape[0])[:, 0] if few else np.nan
    efficiency = np.nan_to_num(sizes / source.size, nan=1).mean()
    counted, (places, kept) = are_counts(source.rows.weights), distinct(source.frame)
    left_out = source.as_left_out()

    def score(own: Predictive) -> np.ndarray:
        # With fewer draws only light tails count, and smoothing those adds more bias than it saves.
        tail, smooth = psis.tail_length(own.size, efficiency), own.size == source.size
        return own.stack(
            lambda chunk: psis.leave_one_out(chunk.logp_left_out(counted).T, tail, smooth), "LOO"
        )

    found = _fewer_draws_first(left_out.take(kept), score, lambda own, _: own[:, 2] < SAFE_K)
    found = found[places]
    # In the sample, a row does have its own effects.
    alone = np.flatnonzero(in_new_group(source.spec, left_out.rows))
    found[alone, 1] = log_densities(source.take(alone), counted)[0]
    return found
