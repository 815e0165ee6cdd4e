"""Parameters with independent priors, moved onto the whole real line."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import special

from credibly.kernels import softplus
from credibly.priors import Prior
from credibly.priors.prior import kernel


class Transform:
    """Coordinates x, with parameters last, for values that have bounds or an order.

    A value with one bound is that bound plus or minus exp(x), and one with two is a logistic
    function of x. Of the `ordered` values, the one that is `anchor` places along is its own x, and
    each other lies exp(x) further out than its neighbour.
    """

    def __init__(
        self, priors: Sequence[Prior], ordered: slice = slice(0, 0), anchor: int = 0
    ) -> None:
        self.priors, self.ordered, self.anchor = priors, ordered, ordered.start + anchor
        self.support = np.array([prior.support for prior in priors]).reshape(-1, 2).T
        self.lower, self.upper = self.support.copy()
        self.lower[ordered], self.upper[ordered] = -np.inf, np.inf
        above, below = np.isfinite(self.lower), np.isfinite(self.upper)
        self.two, self.one = np.flatnonzero(above & below), np.flatnonzero(above ^ below)
        self._edge = np.where(above, self.lower, self.upper)[self.one]
        self._sign = np.where(above, 1.0, -1.0)[self.one]
        self._width = (self.upper - self.lower)[self.two]
        places = np.arange(len(priors))[ordered]
        self._gaps = places[places != self.anchor]
        value, step = places[:, None] - self.anchor, places - self.anchor
        # The ordered values are this matrix times the anchor's value and the gaps.
        self._steps = np.where(step == 0, 1, np.sign(step) * (value * step >= step**2))
        self.bounded = np.concatenate([self.one, self.two, self._gaps])
        self._log_mass = np.array([prior.log_mass for prior in priors])
        self._alike: dict[tuple, list[int]] = defaultdict(list)
        for index, prior in enumerate(priors):
            self._alike[prior.distribution, prior.keywords].append(index)

    def __len__(self) -> int:
        return len(self.priors)

    def constrain(self, x: np.ndarray) -> np.ndarray:
        values = self._bound(x)
        if len(self._gaps):
            values[..., self._gaps] = np.exp(x[..., self._gaps])
            values[..., self.ordered] = values[..., self.ordered] @ self._steps.T
        return values

    def _bound(self, x: np.ndarray) -> np.ndarray:
        values = x.copy()
        values[..., self.one] = self._edge + self._sign * np.exp(x[..., self.one])
        values[..., self.two] = self.lower[self.two] + self._width * special.expit(x[..., self.two])
        return values

    def unconstrain(self, values: np.ndarray, margin: np.ndarray | float = 0.0) -> np.ndarray:
        """The coordinates of values. One outside its bounds is first put `margin` inside them."""
        margin = np.minimum(margin, (self.upper - self.lower) / 4)
        values = np.where(values <= self.lower, self.lower + margin, values)
        x = np.where(values >= self.upper, self.upper - margin, values)
        x[..., self.one] = np.log(self._sign * (x[..., self.one] - self._edge))
        x[..., self.two] = special.logit((x[..., self.two] - self.lower[self.two]) / self._width)
        x[..., self._gaps] = np.log(np.diff(values[..., self.ordered]))
        return x

    def _log_slopes(self, x: np.ndarray) -> np.ndarray:
        """log |d value / d x| for the bounds alone."""
        slopes, inner = np.zeros_like(x), x[..., self.two]
        slopes[..., self.one] = x[..., self.one]
        slopes[..., self.two] = np.log(self._width) + inner - 2 * softplus(inner)
        return slopes

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """d values / d x at one point."""
        slopes = np.exp(self._log_slopes(x))
        slopes[self.one] *= self._sign
        slopes[self._gaps] = np.exp(x[self._gaps])
        matrix = np.diag(slopes)
        matrix[self.ordered, self.ordered] = self._steps * slopes[self.ordered]
        return matrix

    def displacements(self, x: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """The small moves of x that move the values by each column of `moves`."""
        jacobian = self.jacobian(x)
        found = moves / np.diag(jacobian)[:, None]
        if len(self._gaps):
            gaps = np.linalg.solve(self._steps, moves[self.ordered])
            found[self.ordered] = gaps / np.abs(np.diag(jacobian))[self.ordered, None]
        return found

    def convexity(self, x: np.ndarray) -> np.ndarray:
        """The second derivative of each coordinate's map, over its first."""
        ratio = np.zeros_like(x)
        ratio[self.bounded] = 1
        ratio[self.two] -= 2 * special.expit(x[self.two])
        return ratio

    def densities(self, values: np.ndarray) -> np.ndarray:
        """Each prior's log density at (draws, parameters) values: one call per distribution."""
        found = np.empty_like(values)
        for (distribution, keywords), members in self._alike.items():
            numbers = np.array([self.priors[member].values for member in members]).T
            tiled = dict(zip(keywords, np.tile(numbers, len(values)), strict=True))
            density = kernel(distribution, "logp")({"x": values[:, members].ravel(), **tiled})[0]
            found[:, members] = density.reshape(len(values), -1)
        inside = (values >= self.support[0]) & (values <= self.support[1]) & (found < np.inf)
        return np.where(inside, found - self._log_mass, -np.inf)

    def separate(self, x: np.ndarray) -> np.ndarray:
        """Each coordinate's log prior with its Jacobian, as if none were ordered."""
        return self.densities(self._bound(x)) + self._log_slopes(x)

    @property
    def log_orderings(self) -> float:
        """Exchangeable priors put 1 / k! of their mass on k values being in order."""
        return float(special.gammaln(len(self._gaps) + 2))

    def log_priors(self, x: np.ndarray) -> np.ndarray:
        """Each value's log prior, with the Jacobian of its bounds."""
        return self.densities(self.constrain(x)) + self._log_slopes(x)

    def log_prior(self, x: np.ndarray) -> np.ndarray:
        """The log prior density of (draws, parameters) coordinates."""
        return self.log_priors(x).sum(axis=1) + x[:, self._gaps].sum(axis=1) + self.log_orderings
