"""The Tweedie family: a Poisson number of gamma amounts, with variance phi mu^power.

Its density is an exponential family's, times a series in y, phi and power alone (Dunn and Smyth
2005): W = sum over j of z^j / (j! Gamma(j alpha)), where j counts amounts of shape alpha.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy import special

from credibly.families.builtin import MOST_COUNTS, built_in, drawn_by
from credibly.families.family import Scale
from credibly.kernels import Tensor
from credibly.kernels.rare import rarely

_NEARLY_GAMMA = np.float64(2 - 1e-6)  # nearer to two, the terms would cancel to noise
_FIRST = 20  # terms, which serve where there are up to about five amounts
_AROUND = 12  # terms on each side of the largest, where there are more


def _log_series(log_z: Tensor, alpha: Tensor) -> Tensor:
    """log W. By Horner's rule on its first terms, the gamma functions are not the rows' work."""
    logs = [-special.gammaln(j + 1) - pt.gammaln(j * alpha) for j in range(1, _FIRST + 1)]
    z, total = pt.exp(log_z), 1
    for low, high in zip(logs[-2::-1], logs[:0:-1], strict=True):
        total = 1 + z * pt.exp(high - low) * total
    direct = logs[0] + log_z + pt.log(total)
    enough = (logs[-1] + _FIRST * log_z < direct - 20) & (direct < np.inf) & (alpha < 50)
    return rarely(~enough, _around_the_largest, [log_z, alpha], direct)


def _around_the_largest(log_z: Any, alpha: Any) -> Any:
    """The terms make a smooth hump, so every stride-th will do if that is under its sd."""
    top = np.exp(np.minimum((log_z - alpha * np.log(alpha)) / (1 + alpha), 700.0))
    stride = np.maximum(np.floor(np.sqrt(top / (1 + alpha)) + 0.2), 1.0)
    first = np.maximum(np.rint(top) - (_AROUND - 2) * stride, 1.0)
    total = 0.0 * top - np.inf
    for k in range(2 * _AROUND + 1):
        j = first + k * stride
        total = np.logaddexp(total, j * log_z - special.gammaln(j + 1) - special.gammaln(j * alpha))
    return total + np.log(stride)


def _logp(y: Tensor, mu: Tensor, phi: Tensor, power: Tensor) -> Tensor:
    valid, power = (mu > 0, phi > 0, power > 1, power < 2), pt.minimum(power, _NEARLY_GAMMA)
    alpha, amount = (2 - power) / (power - 1), pt.switch(y > 0, y, 1)
    rate = pt.exp((1 - power) * pt.log(mu)) / phi
    log_z = alpha * (pt.log(amount) - pt.log(phi * (power - 1))) - pt.log(phi * (2 - power))
    above = _log_series(pt.switch(y > 0, log_z, -20.0), alpha) - pt.log(amount)
    density = pt.switch(y > 0, above, 0) - rate * (y / (power - 1) + mu / (2 - power))
    return check_parameters(pt.switch(y < 0, -np.inf, density), *valid)


def _draw(rng: np.random.Generator, mu: Any, phi: Any, power: Any) -> np.ndarray:
    power = power.clip(1 + 1e-9, 2 - 1e-9)
    expected = np.minimum(mu ** (2 - power) / (phi * (2 - power)), MOST_COUNTS)
    alpha = (2 - power) / (power - 1)
    return rng.gamma(alpha * rng.poisson(expected), mu / (alpha * expected))


def _dispersion(scale: Scale) -> str:
    """Around its value at a power of 1.5. Other powers give it other units, so it is wide."""
    mean, variance = scale.y.mean() or 1.0, scale.y.var() or 1.0
    return f"lognormal({np.log(variance / mean**1.5):.4g}, {2 + abs(np.log(mean)) / 2:.3g})"


tweedie = built_in(
    "tweedie",
    lambda mu, phi, power: drawn_by(_draw, mu, phi, power, logp=_logp),
    link="log",
    # Nearer to one, the density breaks into spikes that any rounded outcomes would sit on.
    priors={"phi": _dispersion, "power": "uniform(1.05, 2)"},
    mean=lambda mu, phi, power: mu,
    support="nonnegative",
)
