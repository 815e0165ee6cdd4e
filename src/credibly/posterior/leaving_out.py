"""Each row's score under the posterior without it."""

import numpy as np

from credibly.draws import psis
from credibly.draws.mixing import mixing
from credibly.posterior.chunks import Chunk
from credibly.posterior.grouping import distinct
from credibly.posterior.own_effects import as_new_groups, in_new_group, integrated_logp
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts


def logp_of_one(chunk: Chunk, counted: bool) -> np.ndarray:
    """(rows, draws): the log likelihood of one of each row's observations."""
    weights = chunk.rows.data.get("weights")
    return chunk.weighted_logp(np.sign(weights) if counted and weights is not None else weights).T


def log_densities(source: Predictive, counted: bool) -> np.ndarray:
    """The log predictive density of one observation of each row."""
    ordered, back = source.by_largest_group()
    return ordered.stack(lambda chunk: log_mean(logp_of_one(chunk, counted))[0], "Scoring")[back]


def log_mean(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of each row's mean of `exp(logs)`, and the effective number of terms in it."""
    most = np.nan_to_num(logs.max(axis=1), neginf=0)
    terms = logs - most[:, None]
    total = np.exp(terms, out=terms).sum(axis=1)
    with np.errstate(all="ignore"):
        return most + np.log(total / logs.shape[1]), total**2 / np.vecdot(terms, terms)


def as_left_out(source: Predictive) -> Predictive:
    """The fitted rows as each would meet a fit without it: a group of one row is then new."""
    moved = source.on(as_new_groups(source.spec, source.rows, source.model.rows, most=1))
    moved.members = tuple((draws, as_left_out(member)) for draws, member in source.members)
    return moved


def logp_left_out(chunk: Chunk, counted: bool) -> np.ndarray:
    """`logp_of_one` for the rows of `as_left_out`, with their new groups integrated out."""

    def of_one_model(own: Chunk) -> np.ndarray:
        spec, rows = own.source.spec, own.rows
        alone = np.flatnonzero(in_new_group(spec, rows) & (rows.weights > 0))
        if not len(alone):
            return logp_of_one(own, counted).T
        everywhere = len(alone) == len(rows)
        logs = np.empty((len(rows), own.source.size)) if everywhere else logp_of_one(own, counted)
        logs[alone] = integrated_logp(spec, own.values, rows.take(alone), own.rng).T
        return logs.T

    return chunk.each(of_one_model).T


def loo_scores(source: Predictive) -> np.ndarray:
    """`leave_one_out` for one observation of each row. Equal rows are scored once."""
    psis.check_draws(source.size, "Leaving rows out")
    few = [draws for draws in source.values.values() if draws.ndim == 1][:8]
    sizes = mixing(np.column_stack(few).astype(float), source.shape[0])[:, 0] if few else np.nan
    tail = psis.tail_length(source.size, np.nan_to_num(sizes / source.size, nan=1).mean())
    counted, (places, kept) = are_counts(source.rows.weights), distinct(source.frame)
    left_out = as_left_out(source)
    ordered, back = left_out.take(kept).by_largest_group()
    found = ordered.stack(
        lambda chunk: psis.leave_one_out(logp_left_out(chunk, counted), tail), "LOO"
    )[back][places]
    # In the sample, a row does have its own effects.
    alone = np.flatnonzero(in_new_group(source.spec, left_out.rows))
    found[alone, 1] = log_densities(source.take(alone), counted)
    return found
