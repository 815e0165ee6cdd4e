"""Coordinates for the scales of a BYM2 map whose areas each have one row of a normal outcome.

The rows then tell only the sum of sigma² and the independent part's variance, so in the logs of
the scales the posterior lies along a sharp bend. In the log of that sum, the log odds of its two
shares and the log of the map's own sd, it is near normal. The change keeps volumes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_expit

from credibly.inference.transforms import Transform
from credibly.priors import Prior


class NoiseShares(Transform):
    """`places` are those of sigma, the sd and rho."""

    def __init__(self, priors: Sequence[Prior], places: list[int]) -> None:
        super().__init__(priors)
        self.places = places

    def _usual(self, x: np.ndarray) -> np.ndarray:
        noise, spatial, odds = np.moveaxis(x[..., self.places], -1, 0)
        sigma, own, usual = noise + log_expit(-odds) / 2, noise + log_expit(odds) / 2, x.copy()
        sd = np.logaddexp(2 * spatial, 2 * own) / 2
        usual[..., self.places] = np.stack([sigma, sd, 2 * (spatial - own)], axis=-1)
        return usual

    def unconstrain(self, values: np.ndarray, margin: np.ndarray | float = 0.0) -> np.ndarray:
        x = super().unconstrain(values, margin)
        sigma, sd, odds = np.moveaxis(x[..., self.places], -1, 0)
        spatial, own = sd + log_expit(odds) / 2, sd + log_expit(-odds) / 2
        noise = np.logaddexp(2 * sigma, 2 * own) / 2
        x[..., self.places] = np.stack([noise, spatial, 2 * (own - sigma)], axis=-1)
        return x

    def _bound(self, x: np.ndarray) -> np.ndarray:
        return super()._bound(self._usual(x))

    def _log_slopes(self, x: np.ndarray) -> np.ndarray:
        return super()._log_slopes(self._usual(x))
