"""Sums and derivatives of rows' log densities, with faster forms for logistic regression."""

from collections.abc import Callable

import numpy as np

from credibly.families.counts import bernoulli, binomial
from credibly.families.likelihood import Likelihood
from credibly.kernels import Values, softplus


def is_logistic(likelihood: Likelihood) -> bool:
    plain = not likelihood.additions and len(likelihood.slots) == 1
    return plain and likelihood.family in (bernoulli, binomial)


def logistic_slopes(eta: np.ndarray, rows: Values) -> tuple[np.ndarray, np.ndarray]:
    """The log density's derivative in eta, y - np, and minus its second, np(1 - p)."""
    p = 1 / (1 + np.exp(-eta))
    mean = p * rows["trials"] if "trials" in rows else p
    return rows["y"] - mean, mean * (1 - p)


def summed(
    likelihood: Likelihood, rows: Values, weights: np.ndarray
) -> Callable[[Values], np.ndarray]:
    """A function from slots and scalars to each draw's total. It may overwrite the slots."""
    if not is_logistic(likelihood):
        return lambda inputs: likelihood.logp({**inputs, **rows}) @ weights
    # log p = y eta - n log(1 + exp(eta)) + c, and the family's own density at eta = 0 gives c.
    slot, successes = likelihood.slots[0], weights * rows["y"][0]
    trials = weights * rows["trials"][0] if "trials" in rows else weights
    constant = (
        np.log(2) * trials.sum() + likelihood.logp({slot: np.zeros((1, 1)), **rows})[0] @ weights
    )

    def logistic(inputs: Values) -> np.ndarray:
        eta = inputs[slot]
        total = eta @ successes + constant
        if not eta.max() < 700:  # exp would overflow
            return total - softplus(eta) @ trials
        np.exp(eta, out=eta)
        eta += 1
        return total - np.log(eta, out=eta) @ trials

    return logistic
