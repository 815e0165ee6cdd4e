"""A linear model's evidence and posterior, which depend only on its R² and its number of slopes.

Throughout, `rss` is 1 - R², `k` counts slopes, and the outcome's sum of squares is one. Given g,
the slopes are normal about t = g / (1 + g) times least squares, with t times its covariance
(Liang and others 2008). The reference posterior, which goes with BIC and AIC, has t = 1.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.averaging.criteria import CRITERIA, penalty
from credibly.averaging.scoring import Moments
from credibly.resources import slices

G_PRIORS = ("g", "hyper_g", "zellner_siow", "eb_local")
LEAST_RSS = 1e-28


class Posterior(NamedTuple):
    """The log evidence, and expectations."""

    log_evidence: np.ndarray
    t: np.ndarray
    t_square: np.ndarray
    noise: np.ndarray  # of t sigma²
    sigma: np.ndarray
    variance: np.ndarray

    @property
    def of_sigma(self) -> Moments:
        return Moments(self.sigma[:, None], self.variance[:, None])


class GPrior:
    """Under a g-prior with a fixed g. The subclasses change g, or the evidence."""

    # Whether the log evidence is -power * log(floor + rss) plus a function of k alone.
    separable = True

    def __init__(self, n: float, spare: float, g: float = np.inf) -> None:
        """`spare` is n less the columns with flat priors."""
        self.n, self.spare, self.fixed = n, spare, g
        self.power, self.floor = spare / 2, 1 / g

    def g(self, rss: np.ndarray, k: np.ndarray) -> np.ndarray:
        return np.array([self.fixed])

    def freedom(self, k: np.ndarray) -> np.ndarray:
        """The degrees of freedom of sigma's posterior."""
        return np.full(k.shape, self.spare)

    def log_evidence(self, rss: np.ndarray, k: np.ndarray, g: np.ndarray) -> np.ndarray:
        return ((self.spare - k) * np.log1p(g) - self.spare * np.log1p(g * rss)) / 2

    def posterior(self, rss: np.ndarray, k: np.ndarray) -> Posterior:
        return self._given(rss, k, self.g(rss, k))

    def _given(self, rss: np.ndarray, k: np.ndarray, g: np.ndarray) -> Posterior:
        t, squares = _shrunk(rss, g)
        half = self.freedom(np.arange(k.max(initial=0) + 1)) / 2
        # Moments of an inverse gamma. With too few degrees of freedom there are none.
        first = np.sqrt(0.5) / special.poch(np.where(half > 0.5, half - 0.5, np.nan), 0.5)
        variance = squares * (0.5 / np.where(half > 1, half - 1, np.nan))[k]
        t, evidence = np.broadcast_to(t, variance.shape), self.log_evidence(rss, k, g)
        return Posterior(evidence, t, t * t, t * variance, np.sqrt(squares) * first[k], variance)

    def draw(
        self, rss: np.ndarray, k: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A t and a sigma for each model."""
        t, squares = _shrunk(rss, self._draw_g(rss, k, rng))
        return np.broadcast_to(t, rss.shape), np.sqrt(squares / rng.chisquare(self.freedom(k)))

    def _draw_g(self, rss: np.ndarray, k: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.g(rss, k)


def _shrunk(rss: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """t, and the sum of squares that sigma's posterior is scaled by."""
    lost = 1 / (1 + g)
    return 1 - lost, lost + (1 - lost) * rss


class Criterion(GPrior):
    def __init__(self, n: float, spare: float, name: str) -> None:
        super().__init__(n, spare)
        self.power, self.penalty = n / 2, penalty(name, n)

    def freedom(self, k: np.ndarray) -> np.ndarray:
        return self.spare - k

    def log_evidence(self, rss: np.ndarray, k: np.ndarray, g: np.ndarray) -> np.ndarray:
        return -self.power * np.log(rss) - self.penalty * k


class LocalEmpiricalBayes(GPrior):
    """Each model takes the g that maximises its evidence: its F statistic less one."""

    separable = False

    def g(self, rss: np.ndarray, k: np.ndarray) -> np.ndarray:
        return np.maximum((1 / rss - 1) * (self.spare - k) / np.maximum(k, 1) - 1, 0)


class Integrated(GPrior):
    """A prior on g, integrated out by the trapezoid rule in log g.

    The integrand is smooth and vanishes at both ends, so a step near the posterior's sd leaves an
    error near 1e-8. The integrals are taken once for each k, and interpolated in R².
    """

    separable = False

    def __init__(self, n: float, spare: float, log_prior: Callable) -> None:
        super().__init__(n, spare)
        self.log_prior, self._curve = log_prior, cache(self._make_curve)

    def _nodes(self, rss: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Values of g, and the log of each one's share of each model's evidence."""
        step = min(0.4, np.sqrt(2 / (k + 1)))
        g = np.exp(np.arange(-20, np.log(self.n / rss.min()) + 5 + 40 / (k + 1), step))
        evidence = self.log_evidence(rss[:, None], np.array(k), g)
        return g, evidence + self.log_prior(g) + np.log(g * step)

    def _make_curve(self, k: int) -> Callable[[np.ndarray], np.ndarray]:
        from scipy.interpolate import CubicSpline

        knots = np.linspace(0, np.log1p(-self.n * np.log(LEAST_RSS)), 240)
        x = np.expm1(knots) / self.n
        g, shares = self._nodes(np.exp(-x), k)
        total = special.logsumexp(shares, axis=1)
        weights = np.exp(shares - total[:, None])
        given = self._given(np.c_[np.exp(-x)], np.array(k), g)
        logs = [np.log(np.vecdot(weights, np.nan_to_num(own, nan=1))) for own in given[1:]]
        return CubicSpline(knots, [total - (self.spare - k) / 2 * x, *logs], axis=1)

    def posterior(self, rss: np.ndarray, k: np.ndarray) -> Posterior:
        x, found = np.maximum(-np.log(rss), 0), np.empty((len(Posterior._fields), len(rss)))
        for size in np.flatnonzero(np.bincount(k)):
            alike = np.flatnonzero(k == size)
            found[:, alike] = self._curve(int(size))(np.log1p(self.n * x[alike]))
        expected = np.exp(found[1:])
        expected[2:] *= 1 if self.spare > 2 else np.nan
        return Posterior(found[0] + (self.spare - k) / 2 * x, *expected)

    def _draw_g(self, rss: np.ndarray, k: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = np.empty(len(rss))
        for size in np.unique(k):
            alike = np.flatnonzero(k == size)
            for part in slices(len(alike), 256):
                g, shares = self._nodes(rss[alike[part]], size)
                drawn[alike[part]] = g[(shares + rng.gumbel(size=shares.shape)).argmax(axis=1)]
        return drawn


def g_prior_of(evidence: str, n: float, spare: float, g: float | None) -> GPrior:
    if evidence in CRITERIA:
        return Criterion(n, spare, evidence)
    if evidence == "hyper_g":  # with a = 3
        return Integrated(n, spare, lambda g: -np.log(2) - 1.5 * np.log1p(g))
    if evidence == "zellner_siow":  # g is inverse gamma(1/2, n/2)
        return Integrated(n, spare, lambda g: (np.log(n / (2 * np.pi * g**3)) - n / g) / 2)
    return LocalEmpiricalBayes(n, spare) if evidence == "eb_local" else GPrior(n, spare, g or n)
