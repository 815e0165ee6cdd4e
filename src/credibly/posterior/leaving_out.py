"""Each row's score under the posterior without it."""

import numpy as np

from credibly.draws import psis
from credibly.draws.mixing import mixing
from credibly.posterior.grouping import distinct
from credibly.posterior.own_effects import in_new_group
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts


def log_densities(source: Predictive, counted: bool) -> np.ndarray:
    """(2, rows): `log_mean` of the likelihood of one observation of each row, over the draws."""
    found = source.stack(lambda c: np.transpose(log_mean(c.weighted_logp(counted).T)), "Scoring")
    return found.reshape(-1, 2).T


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
    tail = psis.tail_length(source.size, np.nan_to_num(sizes / source.size, nan=1).mean())
    counted, (places, kept) = are_counts(source.rows.weights), distinct(source.frame)
    left_out = source.as_left_out()
    found = left_out.take(kept).stack(
        lambda chunk: psis.leave_one_out(chunk.logp_left_out(counted).T, tail), "LOO"
    )[places]
    # In the sample, a row does have its own effects.
    alone = np.flatnonzero(in_new_group(source.spec, left_out.rows))
    found[alone, 1] = log_densities(source.take(alone), counted)[0]
    return found
