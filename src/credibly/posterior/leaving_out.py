"""Each row's score under the posterior without it."""

import numpy as np

from credibly.draws import psis
from credibly.draws.mixing import mixing
from credibly.posterior.chunks import Chunk
from credibly.posterior.grouping import distinct
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts


def logp_of_one(chunk: Chunk, counted: bool) -> np.ndarray:
    """(rows, draws): the log likelihood of one of each row's observations."""
    weights = chunk.rows.data.get("weights")
    return chunk.weighted_logp(np.sign(weights) if counted and weights is not None else weights).T


def loo_scores(source: Predictive) -> np.ndarray:
    """`leave_one_out` for one observation of each row. Equal rows are scored once."""
    psis.check_draws(source.size, "Leaving rows out")
    few = [draws for draws in source.values.values() if draws.ndim == 1][:8]
    sizes = mixing(np.column_stack(few).astype(float), source.shape[0])[:, 0] if few else np.nan
    tail = psis.tail_length(source.size, np.nan_to_num(sizes / source.size, nan=1).mean())
    counted, (places, kept) = are_counts(source.rows.weights), distinct(source.frame)
    ordered, back = source.take(kept).by_largest_group()
    found = ordered.stack(
        lambda chunk: psis.leave_one_out(logp_of_one(chunk, counted), tail), "LOO"
    )
    return found[back][places]
