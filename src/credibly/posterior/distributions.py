"""Each row's predictive distribution, with as little left to simulation as its family allows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from credibly.draws import tables
from credibly.draws.moments import mean_and_sd
from credibly.posterior.chunks import Chunk

# Within these, the Cornish-Fisher error in a 95% interval's end is under 0.005 sd.
MOST_SKEW, MOST_KURTOSIS, LEAST_NOISE = 0.1, 0.15, 0.2


def distribution(chunk: Chunk, weights: np.ndarray | None = None) -> "Tabulated | NearNormal":
    """The mixture over the draws, which have equal weights or these, of shape (rows, draws)."""
    spec = chunk.source.spec
    if spec.design.response.levels:
        chances = chunk.draws("mean")
        if weights is None:
            mass = chances.mean(axis=0)
        else:
            mass = np.einsum("dr...,rd->r...", chances, weights)
        mass = mass if mass.ndim == 2 else np.column_stack([1 - mass, mass])
        return Tabulated(np.broadcast_to(np.arange(mass.shape[1], dtype=float), mass.shape), mass)
    if chunk.source.normal_scale:
        near = NearNormal.of(chunk, weights)
        if near is not None:
            return near
    outcomes = chunk.spread_evenly()
    if weights is None:
        return Tabulated(tables.in_order(outcomes), None)
    order = outcomes.T.argsort()
    return Tabulated(*(np.take_along_axis(a, order, axis=1) for a in (outcomes.T, weights)))


def _average(values: np.ndarray, weights: np.ndarray | None, times: np.ndarray) -> np.ndarray:
    """Each row's average over the draws of `values * times`."""
    if weights is None:
        return np.vecdot(values, times) / values.shape[1]
    return np.vecdot(values * weights, times)


@dataclass(frozen=True)
class Tabulated:
    """For each row, values in order and their probabilities, which are equal if None."""

    values: np.ndarray
    weights: np.ndarray | None

    @cached_property
    def cumulative(self) -> np.ndarray:
        assert self.weights is not None
        return np.pad(self.weights.cumsum(axis=1), ((0, 0), (1, 0)))

    def mean(self) -> np.ndarray:
        return _average(self.values, self.weights, np.ones(self.values.shape[1]))

    def sd(self) -> np.ndarray:
        deviations = self.values - self.mean()[:, None]
        return np.sqrt(_average(deviations, self.weights, deviations))

    def mean_and_sd(self) -> tuple[np.ndarray, np.ndarray]:
        """With NaN where a few simulated values would decide them."""
        if self.weights is None:
            return mean_and_sd(self.values, self.values[:, [0, -1]])
        return self.mean(), self.sd()

    def quantiles(self, levels: np.ndarray, discrete: bool) -> np.ndarray:
        if self.weights is None:
            return tables.quantiles(self.values, levels, discrete)
        places = (self.cumulative[:, None, 1:-1] < levels[:, None] - 1e-12).sum(axis=2)
        return np.take_along_axis(self.values, places, axis=1)

    def crps(self, y: np.ndarray) -> np.ndarray:
        """The continuous ranked probability score: the integral of (F(x) - [y <= x])²."""
        count, gaps = self.values.shape[1], self.values - y[:, None]
        weights = 1 / count if self.weights is None else self.weights
        upto = np.arange(1, count + 1) / count if self.weights is None else self.cumulative[:, 1:]
        return 2 * np.vecdot(weights * gaps, (gaps > 0) - (upto - weights / 2))

    def share(self, at: np.ndarray, compare: np.ufunc) -> np.ndarray:
        """P(Y < at) or P(Y <= at), for `at` of shape (rows, any)."""
        counts = compare(self.values[:, None], at[:, :, None]).sum(axis=2, dtype=np.int32)
        if self.weights is None:
            return counts / self.values.shape[1]
        return np.take_along_axis(self.cumulative, counts, axis=1)


@dataclass(frozen=True)
class NearNormal:
    """A mixture of normals, of y or log y, that is itself close to normal.

    Its cumulants are exact, and its quantiles follow from them (Cornish and Fisher 1938). That
    needs no random numbers and no sorting.
    """

    mu: np.ndarray  # (rows, draws)
    noise: np.ndarray  # the variances, of a shape that broadcasts to that
    weights: np.ndarray | None
    logged: bool
    shape: np.ndarray  # (4, rows, 1): centre, sd, skew and excess kurtosis

    @classmethod
    def of(cls, chunk: Chunk, weights: np.ndarray | None) -> Self | None:
        """The chunk's rows, or None if any of them is too far from normal."""
        mu, sigma = (part.T for part in chunk.normal_parts())
        ones = np.ones(mu.shape[1])
        noise = sigma**2 if sigma.shape[1] > 1 else sigma**2 * ones
        with np.errstate(all="ignore"):
            centre = _average(mu, weights, ones)
            # With d = mu - centre and v = sigma², the central moments are those of d² + v,
            # d³ + 3dv and d⁴ + 6d²v + 3v².
            d = mu - centre[:, None]
            d2, within = d * d, _average(noise, weights, ones)
            variance = _average(d2, weights, ones) + within
            third = _average(d2, weights, d) + 3 * _average(d, weights, noise)
            fourth = _average(d2, weights, d2) + 6 * _average(d2, weights, noise)
            fourth += 3 * _average(noise, weights, noise)
            skew, kurtosis = third / variance**1.5, fourth / variance**2 - 3
            near = (abs(skew) < MOST_SKEW) & (abs(kurtosis) < MOST_KURTOSIS)
            if not (near & (within > LEAST_NOISE * variance)).all():
                return None
        shape = np.stack([centre, np.sqrt(variance), skew, kurtosis])[..., None]
        scale = chunk.source.spec.likelihood.normal_scale
        return cls(mu, noise, weights, scale is not None and scale.name == "log", shape)

    @cached_property
    def _means(self) -> np.ndarray:
        return np.exp(self.mu + self.noise / 2)

    def mean(self) -> np.ndarray:
        if not self.logged:
            return self.shape[0, :, 0]
        return _average(self._means, self.weights, np.ones(self.mu.shape[1]))

    def sd(self) -> np.ndarray:
        if not self.logged:
            return self.shape[1, :, 0]
        between = self._means - self.mean()[:, None]
        within = _average(self._means**2, self.weights, np.expm1(self.noise))
        return np.sqrt(within + _average(between, self.weights, between))

    def mean_and_sd(self) -> tuple[np.ndarray, np.ndarray]:
        """Under equal weights, with NaN where a few draws would decide them."""
        if not self.logged:
            return self.mean(), self.sd()
        mean, between = mean_and_sd(self._means)
        within = mean_and_sd(self._means**2 * np.expm1(self.noise))[0]
        return mean, np.sqrt(within + between**2)

    def _correction(self, z: np.ndarray) -> np.ndarray:
        """What the expansion adds to a normal score. It is held constant far in the tails."""
        z, (_, _, skew, kurtosis) = z.clip(-4, 4), self.shape
        second = kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
        return skew * (z**2 - 1) / 6 + second

    def quantiles(self, levels: np.ndarray, discrete: bool) -> np.ndarray:
        z = ndtri(levels)
        found = self.shape[0] + self.shape[1] * (z + self._correction(z))
        return np.exp(found) if self.logged else found

    def crps(self, y: np.ndarray) -> np.ndarray:
        z = np.linspace(-5, 5, 81)
        mass = np.exp(-(z**2) / 2)
        values = self.quantiles(ndtr(z), discrete=False)
        return Tabulated(values, np.broadcast_to(mass / mass.sum(), values.shape)).crps(y)

    def share(self, at: np.ndarray, compare: np.ufunc) -> np.ndarray:
        with np.errstate(divide="ignore"):
            on_scale = np.log(at.clip(0)) if self.logged else at
        z = standard = (on_scale - self.shape[0]) / self.shape[1]
        for _ in range(3):  # the correction is slight, so iteration inverts it
            z = standard - self._correction(z)
        return ndtr(z)
