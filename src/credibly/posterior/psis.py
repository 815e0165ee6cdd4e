"""Pareto-smoothed importance sampling (Vehtari and others 2024), for many rows at once.

The numbers are ArviZ's, which loops over rows in Python and sorts every draw of each.
"""

import numpy as np

from credibly.errors import ModelError
from credibly.posterior.chunks import Chunk
from credibly.posterior.grouping import distinct
from credibly.posterior.mixing import mixing
from credibly.posterior.predictive import Predictive

LEAST_DRAWS = 100


def check_draws(draws: int, purpose: str) -> None:
    """Refuse to reweight so few draws that their weights have no tail to fit."""
    if draws < LEAST_DRAWS:
        raise ModelError(f"{purpose} needs {LEAST_DRAWS} draws; this fit has {draws}.")


def tail_length(draws: int, efficiency: float = 1) -> int:
    return int(3 * np.sqrt(draws / efficiency)) if draws * efficiency > 225 else draws // 5


def good_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / np.log10(draws), 0.7)


def observations(weights: np.ndarray) -> np.ndarray:
    """How many observations each row stands for: its weight if all are whole, and else one."""
    return np.sign(weights) if (weights % 1).any() else weights


def logp_of_one(chunk: Chunk, counted: bool) -> np.ndarray:
    """(rows, draws): the log likelihood of one of each row's observations."""
    weights = chunk.rows.data.get("weights")
    return chunk.weighted_logp(np.sign(weights) if counted and weights is not None else weights).T


def scores(source: Predictive) -> np.ndarray:
    """`leave_one_out` for one observation of each row. Equal rows are scored once."""
    check_draws(source.size, "Leaving rows out")
    few = [draws for draws in source.values.values() if draws.ndim == 1][:8]
    sizes = mixing(np.column_stack(few).astype(float), source.shape[0])[:, 0] if few else np.nan
    tail = tail_length(source.size, np.nan_to_num(sizes / source.size, nan=1).mean())
    counted, (places, kept) = not (source.rows.weights % 1).any(), distinct(source.frame)
    ordered, back = source.take(kept).by_largest_group()
    found = ordered.stack(lambda chunk: leave_one_out(logp_of_one(chunk, counted), tail), "LOO")
    return found[back][places]


def leave_one_out(log_likelihood: np.ndarray, tail: int) -> np.ndarray:
    """From (rows, draws), each row's elpd, its in-sample log density and its Pareto k.

    A raw weight is the reciprocal of the likelihood. So outside the smoothed tail, weight times
    likelihood is one constant, and only the tail has to be put in order.
    """
    draws = log_likelihood.shape[1]
    values = np.array(log_likelihood, order="C")
    values.partition(tail)
    lowest = np.sort(values[:, : tail + 1])[:, ::-1]  # the cutoff, then the tail
    least = lowest[:, -1]
    with np.errstate(all="ignore"):
        top = np.exp(least[:, None] - lowest)  # weights, scaled to a largest of one
        most = values[:, tail:].max(axis=1)
        likelihood = np.exp(np.subtract(values, most[:, None], out=values), out=values)
        within = np.log(likelihood.mean(axis=1)) + most
        body = np.reciprocal(likelihood[:, tail:]).sum(axis=1) * np.exp(least - most)
        k, smoothed = _smoothed(top[:, 1:], top[:, :1])
        total = body + smoothed.sum(axis=1)
        elpd = least + np.log((draws - tail + (smoothed / top[:, 1:]).sum(axis=1)) / total)
    k = _settled(k, total, tail)
    hopeless = ~np.isfinite(elpd)  # the likelihood spans more than floats can
    return np.column_stack([np.where(hopeless, least, elpd), within, np.where(hopeless, np.inf, k)])


def weights_without(log_likelihood: np.ndarray, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """From (rows, draws), the draws' weights that leave each row out, and their Pareto k."""
    with np.errstate(all="ignore"):
        logs = log_likelihood.min(axis=1, keepdims=True) - log_likelihood
        weights = np.exp(np.nan_to_num(logs, nan=0))  # a draw that rules the row out takes it all
        places = weights.argpartition(-tail - 1)[:, -tail - 1 :]
        places = np.take_along_axis(places, np.take_along_axis(weights, places, 1).argsort(), 1)
        top = np.take_along_axis(weights, places, 1)
        k, smoothed = _smoothed(top[:, 1:], top[:, :1])
    np.put_along_axis(weights, places[:, 1:], smoothed, 1)
    total = weights.sum(axis=1)
    return weights / total[:, None], _settled(k, total, tail)


def _settled(k: np.ndarray, total: np.ndarray, tail: int) -> np.ndarray:
    """Tied weights have no tail to fit. They are harmless unless a few of them carry the sum."""
    return np.where(np.isnan(k), np.where(total > tail / 2, 0.0, np.inf), k)


def _smoothed(tail: np.ndarray, cutoff: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fitted shape, and the tail replaced by the fitted distribution's quantiles."""
    k, scale = _generalised_pareto(tail - cutoff)
    survival = np.log1p(-(np.arange(tail.shape[1]) + 0.5) / tail.shape[1])
    fitted = cutoff + (scale / k)[:, None] * np.expm1(-k[:, None] * survival)
    return k, np.where(np.isnan(fitted), tail, np.minimum(fitted, 1))


def _generalised_pareto(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale for each sorted row (Zhang and Stephens 2009), with k shrunk towards 0.5."""
    n, points = x.shape[1], 30 + int(np.sqrt(x.shape[1]))
    quartile = x[:, [int(n / 4 - 0.5)]]
    rates = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / x[:, -1:]
    terms = -rates[:, :, None] * x[:, None]
    shapes = np.log1p(terms, out=terms).mean(axis=2)
    profile = n * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (weights * rates).sum(axis=1) / weights.sum(axis=1)
    k = np.log1p(-rate[:, None] * x).mean(axis=1)
    k[quartile[:, 0] <= x[:, 0]] = np.nan
    return (n * k + 5) / (n + 10), -k / rate
