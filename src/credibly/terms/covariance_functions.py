"""Stationary covariance functions with an sd of one, their spectra, and kriging under them.

Distances are in length scales, and frequencies in their reciprocals. See Rasmussen and Williams
(2006), section 4.2.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from credibly.kernels import Tensor

SMOOTHNESS = {"exp_quad": np.inf, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}
FAR = 60  # the most that a correlation's log falls, since subnormal numbers are slow
WAVES = 128  # in a random function


class Matern(NamedTuple):
    """With infinite smoothness it is the squared exponential."""

    smoothness: float
    dimensions: int

    def __call__(self, squares: Tensor) -> Tensor:
        """The correlation at these squared distances."""
        if np.isinf(nu := self.smoothness):
            return np.exp(-squares.clip(0, 2 * FAR) / 2)
        r = np.sqrt(2 * nu * squares + 1e-300)  # which keeps the gradient at zero finite
        r = r.clip(0, FAR)
        return np.exp(-r) * (1 if nu < 1 else 1 + r if nu < 2 else 1 + r + r * r / 3)

    @property
    def decay(self) -> float:
        """The spectral density's root falls as (1 + q) ** -decay, or as exp(-q / 4) if zero."""
        return 0.0 if np.isinf(self.smoothness) else self.smoothness / 2 + self.dimensions / 4

    @property
    def stretch(self) -> float:
        """q over the squared frequency."""
        return 1.0 if np.isinf(self.smoothness) else 1 / (2 * self.smoothness)

    @property
    def density_at_zero(self) -> float:
        nu, half = self.smoothness, self.dimensions / 2
        return (2 * np.pi) ** -half * (1 if np.isinf(nu) else special.poch(nu, half) / nu**half)

    def share_above(self, frequency: np.ndarray) -> np.ndarray:
        """Of the variance. Frequencies are normal, or else t with 2 nu degrees of freedom."""
        nu, d = self.smoothness, self.dimensions
        if np.isinf(nu):
            return special.chdtrc(d, frequency**2)
        return special.fdtrc(d, 2 * nu, frequency**2 / d)

    def among(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        from scipy.spatial.distance import cdist

        return np.asarray(self(cdist(first, second, "sqeuclidean")))

    def waves(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies in random directions, and their shares of the variance.

        Their sizes are stratified far into the tail, which is all that kriging leaves unexplained.
        """
        scores, nu, d = np.linspace(-3.5, 6, WAVES), self.smoothness, self.dimensions
        tails = special.ndtr(-scores)
        if np.isinf(nu):
            squares = special.chdtri(d, tails)
        else:
            squares = 2 * nu * (1 / special.betaincinv(nu, d / 2, tails) - 1)
        directions = rng.standard_normal((WAVES, d))
        directions *= np.sqrt(squares / np.square(directions).sum(axis=1))[:, None]
        return directions, special.softmax(-(scores**2) / 2)

    def kriged(
        self,
        known: np.ndarray,
        values: np.ndarray,
        new: np.ndarray,
        jitter: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Each row of `values` at the known places, continued to the new ones.

        By Matheron's rule, that is a draw from the prior plus its error at the known places,
        kriged. The same generator gives the same functions, wherever they are asked for.
        """
        frequencies, shares = self.waves(rng)
        amplitudes = rng.standard_normal((len(values), 2 * WAVES)) * np.sqrt(np.tile(shares, 2))

        def prior(places: np.ndarray) -> np.ndarray:
            phases = frequencies @ places.T
            return amplitudes @ np.vstack([np.cos(phases), np.sin(phases)])

        errors = values - prior(known) - np.sqrt(jitter) * rng.standard_normal(values.shape)
        root = linalg.cho_factor(self.among(known, known) + jitter * np.eye(len(known)))
        return prior(new) + linalg.cho_solve(root, errors.T).T @ self.among(known, new)
