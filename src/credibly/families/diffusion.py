"""The Wiener diffusion: a choice, and the time that it takes.

Evidence starts at the share `bias` of the way up from 0 to `bs`, and drifts at the rate `mu` with
unit noise until it meets either boundary. `ndt` adds to that time.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.families.builtin import built_in, drawn_by
from credibly.families.family import Scale
from credibly.families.positive import below_the_least, draw_inverse_gaussian
from credibly.families.supports import CHOICE_TIME
from credibly.kernels import Kernel, Tensor

_EARLY = 0.25  # the time, in units of bs^2, at which both series are exact to 1e-11
_FEWEST = 256  # proposals that are made together


def _log_passage(u: Tensor, w: Tensor, sine: Tensor, cosine: Tensor) -> Tensor:
    """The density of reaching 0 from w before 1, at time u, without drift (Feller 1968).

    Early it is a series of reflections, and later of sines, whose multiple angles are polynomials
    in `cosine`, cos(pi w). Navarro and Fuss (2009) bound the errors of both.
    """
    far, near = pt.exp(-2 * (1 - w) / u), pt.exp(-2 * (1 + w) / u)
    early = w + (w - 2) * far + (w + 2) * near + far * near * ((w - 4) * far**2 + (w + 4) * near**2)
    q = pt.exp(-(np.pi**2) * u / 2)
    cube, square = q * q * q, cosine * cosine
    fifth = cube * q * q
    later = 3 * (4 * square - 1) + 16 * cosine * (2 * square - 1) * fifth * q * q
    later = 1 + cube * (4 * cosine + fifth * later)
    series = pt.switch(u < _EARLY, early / (u * pt.sqrt(2 * np.pi * u)), np.pi * sine * later)
    return pt.log(series) - pt.switch(u < _EARLY, w * w / (2 * u), np.pi**2 * u / 2)


def _logp(y: Tensor, mu: Tensor, bs: Tensor, ndt: Tensor, bias: Tensor) -> Tensor:
    """The upper boundary, which has the positive times, is the lower one of the mirror image."""
    side, time = pt.switch(y > 0, -1.0, 1.0), pt.abs(y) - ndt
    w, angle = pt.switch(y > 0, 1 - bias, bias), np.pi * bias
    density = _log_passage(time / bs**2, w, pt.sin(angle), side * pt.cos(angle)) - 2 * pt.log(bs)
    density -= mu * (side * bs * w + mu * time / 2)
    return check_parameters(pt.switch(time > 0, density, -np.inf), bs > 0, bias > 0, bias < 1)


def _upper(mu: Tensor, bs: Tensor, ndt: Tensor, bias: Tensor) -> Tensor:
    """(1 - exp(-2 mu bs bias)) / (1 - exp(-2 mu bs)), on tensors or arrays, without overflow."""
    pull = 2 * np.abs(mu * bs) + 1e-100
    return np.expm1(-pull * bias) / np.expm1(-pull) * np.exp((mu < 0) * pull * (bias - 1))


def _mean(mu: Tensor, bs: Tensor, ndt: Tensor, bias: Tensor) -> Tensor:
    """Wald's identity: the mean distance that is travelled is the drift times the mean time."""
    slight = bs**2 * bias * (1 - bias) * (1 + mu * bs * (1 - 2 * bias) / 3)
    travelled = bs * (_upper(mu, bs, ndt, bias) - bias)
    return ndt + pt.switch(pt.abs(mu * bs) < 1e-4, slight, travelled / mu)


def _unabsorbed(values: dict[str, Tensor]) -> list[Tensor]:
    """The log chance that a path which reaches 0 at time u has not met 1 before."""
    u, w = values["u"], values["w"]
    alone = pt.log(w / (u * pt.sqrt(2 * np.pi * u))) - w * w / (2 * u)
    return [_log_passage(u, w, pt.sin(np.pi * w), pt.cos(np.pi * w)) - alone]


_UNABSORBED = Kernel(_unabsorbed)


def _draw(rng: np.random.Generator, mu: Any, bs: Any, ndt: Any, bias: Any) -> np.ndarray:
    """The choice, and then its time by rejection from that to a lone boundary, which is inverse
    Gaussian. This is exact, and takes at most two proposals on average.
    """
    upper = rng.random(mu.shape) < _upper(mu, bs, ndt, bias)
    w, speed = np.where(upper, 1 - bias, bias).ravel(), np.abs(mu * bs).ravel() + 1e-10
    times, pending = np.empty(w.size), np.arange(w.size)
    while len(pending):
        tried = pending.repeat(1 + _FEWEST // len(pending))
        u = draw_inverse_gaussian(rng, w[tried] / speed[tried], w[tried] ** 2)
        kept = ~(np.log(rng.random(len(u))) > _UNABSORBED({"u": u, "w": w[tried]})[0])
        times[tried[kept]] = u[kept]
        pending = pending[~kept.reshape(len(pending), -1).any(axis=1)]
    return np.where(upper, 1, -1) * (ndt + bs**2 * np.nan_to_num(times).reshape(mu.shape))


def _separation(scale: Scale) -> str:
    """Without drift or bias the mean time is bs^2 / 4, to which ndt adds."""
    return f"lognormal({np.log(2 * np.sqrt(scale.y.mean())):.4g}, 1)"


wiener = built_in(
    "wiener",
    lambda mu, bs, ndt, bias: drawn_by(_draw, mu, bs, ndt, bias, logp=_logp),
    priors={"bs": _separation, "ndt": below_the_least, "bias": "beta(2, 2)"},
    mean=_mean,
    choice=_upper,
    support=CHOICE_TIME,
)
