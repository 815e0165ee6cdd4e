"""Coordinates for proposals, in which each bounded parameter's posterior looks normal.

An sd that may be near zero has, on the log scale, a long tail that no t distribution fits well. So
the density is scanned along that axis, and the axis is relabelled by the normal score of the scan's
cumulative mass. Any increasing relabelling is valid; a good one only makes the weights more even.
"""

import numpy as np
from scipy import special
from scipy.interpolate import PchipInterpolator

from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, Density

FALL = 8.0  # of the log density by the scan's ends; with less, most of the mass lies beyond them
# A slice that meets the edge of the support within so many sds says nothing of that side's margin,
# since the edge may move with the other parameters. There the tail is kept at least a normal's.
WALL = 6.0
_SCAN = np.sinh(np.linspace(-4.6, 4.6, 37))  # in sds at the mode: out to fifty
_FINE = np.sinh(np.linspace(-4.6, 4.6, 721))
_SCORES = np.linspace(-4.5, 4.5, 37)


class NormalScores:
    def __init__(self, density: Density, peak: Approximation, axes: np.ndarray) -> None:
        self._density, self._axes, self._maps = density, axes, []
        sds = np.linalg.norm(peak.root, axis=1)
        # A slice is narrower than the margin, by a ratio that the curvature at the mode gives.
        narrowing = (sds * np.linalg.norm(np.linalg.inv(peak.root), axis=0))[axes] ** 2
        points = peak.centre + np.diag(sds)[axes, None] * _SCAN[:, None]
        heights = density(points.reshape(-1, len(sds))).reshape(len(axes), -1)
        if (heights[:, [0, -1]].max(axis=1) > heights.max(axis=1) - FALL).any():
            raise CheckFailed("the posterior reaches far beyond its curvature at the mode")
        for axis, own, ratio in zip(axes, heights, narrowing, strict=True):
            walled = np.isin(
                np.sign(_SCAN), np.sign(_SCAN[~np.isfinite(own) & (abs(_SCAN) < WALL)])
            )
            own = np.fmax((own - np.nanmax(own)) / ratio, -200)
            own[walled] = np.maximum(own, -(_SCAN**2) / 2)[walled]
            mass = np.exp(PchipInterpolator(_SCAN, own)(_FINE)) * np.gradient(_FINE)
            mass += 1e-7 * mass.sum() / len(mass)  # so that the cumulative mass always rises
            below = (mass.cumsum() - mass / 2) / mass.sum()
            places = np.interp(special.ndtr(_SCORES), below, _FINE)
            self._maps.append(PchipInterpolator(_SCORES, peak.centre[axis] + sds[axis] * places))
        centre, root = peak.centre.copy(), peak.root.copy()
        centre[axes], root[axes] = 0, root[axes] / sds[axes, None]
        self.peak = Approximation(centre, root, peak.log_mass)

    def unwarp(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The original coordinates, and the log Jacobian. Beyond the scan, a map is a line."""
        x, log_jacobian = z.copy(), np.zeros(len(z))
        for axis, curve in zip(self._axes, self._maps, strict=True):
            inner = z[:, axis].clip(_SCORES[1], _SCORES[-2])
            slope = curve(inner, 1)
            x[:, axis] = curve(inner) + slope * (z[:, axis] - inner)
            log_jacobian += np.log(slope)
        return x, log_jacobian

    def density(self, z: np.ndarray) -> np.ndarray:
        x, log_jacobian = self.unwarp(z)
        return self._density(x) + log_jacobian
