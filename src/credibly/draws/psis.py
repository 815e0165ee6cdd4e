"""Pareto-smoothed importance sampling (Vehtari and others 2024), for many rows at once.

The numbers are ArviZ's, which loops over rows in Python and sorts every draw of each.
"""

import numpy as np

from credibly.errors import ModelError

WORST_K = 0.7  # above which no number of draws gives a reliable estimate
LEAST_DRAWS = 100


def check_draws(draws: int, purpose: str) -> None:
    """Refuse to reweight so few draws that their weights have no tail to fit."""
    if draws < LEAST_DRAWS:
        raise ModelError(f"{purpose} needs {LEAST_DRAWS} draws; this fit has {draws}.")


def tail_length(draws: int, efficiency: float = 1) -> int:
    return int(3 * np.sqrt(draws / efficiency)) if draws * efficiency > 225 else draws // 5


def good_k(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / np.log10(draws), WORST_K)


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of one set of weights' upper tail."""
    return float(weights_without(-log_weights[None], tail_length(len(log_weights)))[1][0])


def leave_one_out(log_likelihood: np.ndarray, tail: int, smooth: bool = True) -> np.ndarray:
    """From (rows, draws), each row's elpd, its in-sample log density and its Pareto k.

    A raw weight is the reciprocal of the likelihood. So outside the smoothed tail, weight times
    likelihood is one constant, and only the tail has to be put in order.
    """
    draws = log_likelihood.shape[1]
    with np.errstate(all="ignore"):
        most = log_likelihood.max(axis=1)
        likelihood = np.subtract(log_likelihood, most[:, None], order="C")
        np.exp(likelihood, out=likelihood).partition(tail)
        within = np.log(likelihood.mean(axis=1)) + most
        lowest = np.sort(likelihood[:, : tail + 1])[:, ::-1]  # the cutoff, then the tail
        least, top = lowest[:, -1], lowest[:, -1:] / lowest  # weights, with a largest of one
        body = np.reciprocal(likelihood, out=likelihood)[:, tail:].sum(axis=1) * least
        k, smoothed = _smoothed(top[:, 1:], top[:, :1])
        smoothed = smoothed if smooth else top[:, 1:]
        total = body + smoothed.sum(axis=1)
        elpd = most + np.log(least * (draws - tail + (smoothed / top[:, 1:]).sum(axis=1)) / total)
    k = _overruled(k, total, tail, draws)
    hopeless = ~np.isfinite(elpd)  # the likelihood spans more than floats can
    elpd[hopeless], k[hopeless] = log_likelihood[hopeless].min(axis=1), np.inf
    return np.column_stack([elpd, within, k])


def weights_without(log_likelihood: np.ndarray, tail: int) -> tuple[np.ndarray, np.ndarray]:
    """From (rows, draws), the draws' weights that leave each row out, and their Pareto k."""
    each = np.arange(len(log_likelihood))[:, None]
    with np.errstate(all="ignore"):
        weights = log_likelihood.min(axis=1, keepdims=True) - log_likelihood
        # fmin turns NaN into one: a draw that rules the row out takes all the weight.
        np.fmin(np.exp(weights, out=weights), 1, out=weights)
        places = weights.argpartition(-tail - 1)[:, -tail - 1 :]
        places = places[each, weights[each, places].argsort()]
        top = weights[each, places]
        k, smoothed = _smoothed(top[:, 1:], top[:, :1])
    weights[each, places[:, 1:]] = smoothed
    total = weights.sum(axis=1)
    k = _overruled(k, total, tail, weights.shape[1])
    return np.multiply(weights, 1 / total[:, None], out=weights), k


def _overruled(k: np.ndarray, total: np.ndarray, tail: int, draws: int) -> np.ndarray:
    """Overrule k where it misleads. `total` is the sum of weights whose largest is one.

    Tied weights have no tail to fit, and are harmless unless a few of them carry the sum. Nor
    does the tail's shape matter if no weight is twice the mean, as for an all but certain outcome.
    """
    k = np.where(np.isnan(k), np.where(total > tail / 2, 0.0, np.inf), k)
    return np.where((k > good_k(draws)) & (total > draws / 2), 0.0, k)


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
    shapes = _sum_log1p(-rates * quartile, x / quartile) / n  # scaled, or the powers overflow
    profile = n * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (weights * rates).sum(axis=1) / weights.sum(axis=1)
    k = np.log1p(-rate[:, None] * x).mean(axis=1)
    k[quartile[:, 0] <= x[:, 0]] = np.nan
    return (n * k + 5) / (n + 10), -k / rate


def _sum_log1p(rates: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The sum over x of log(1 + rate x), for each row and rate, with a quarter of the logs.

    The product of four such factors is a quartic in the rate, so one matrix product gives them all.
    """
    padded = np.hstack([x, np.zeros((len(x), -x.shape[1] % 4))])
    a, b, c, d = padded.reshape(len(x), 4, -1).swapaxes(0, 1)
    s, p, t, q = a + b, a * b, c + d, c * d
    quartics = np.stack([s + t, p + q + s * t, p * t + q * s, p * q], axis=1)
    terms = rates[..., None].repeat(4, axis=2).cumprod(axis=2) @ quartics
    return np.log1p(terms, out=terms).sum(axis=2)
