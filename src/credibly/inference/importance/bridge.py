"""The mass of a posterior, or of a part of it, from its draws: bridge sampling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.draws.mixing import mixing
from credibly.inference.importance.proposals import fitted


class Evidence(NamedTuple):
    log: float
    error: float  # the Monte Carlo sd of the log


def bridge(
    density: Callable[[np.ndarray], np.ndarray], draws: np.ndarray, rng: np.random.Generator
) -> Evidence:
    """Meng and Wong (1996), with the error of Frühwirth-Schnatter (2004).

    Half of the draws, which are near standard normal, shape the proposal. The other half meet
    its draws on the bridge.
    """
    shaping, kept = np.array_split(draws, 2)
    proposal = fitted(shaping, np.ones(len(shaping)), rng)[0]
    proposal = proposal._replace(freedom=proposal.freedom * 10)
    return ratio(*(density(w) - proposal.logpdf(w) for w in (kept, proposal.draw(len(kept), rng))))


def ratio(own: np.ndarray, other: np.ndarray) -> Evidence:
    """One density's mass over another's, from the log of their ratio at the draws of each."""
    log, odds = float(np.median(own)), np.log(len(other) / len(own))
    for _ in range(200):
        inward, outward = special.expit(other - log - odds), special.expit(log + odds - own)
        log += (change := np.log(inward.sum() / outward.sum()))
        if abs(change) < 1e-8:
            break
    effective = mixing(outward[:, None], chains=1)[0, 0]
    variance = inward.var() / inward.mean() ** 2 / len(inward)
    variance += outward.var() / outward.mean() ** 2 / np.fmin(effective, len(outward))
    return Evidence(float(log), float(np.sqrt(variance)))
