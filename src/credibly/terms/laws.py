"""Distributions of vectors for the PyMC model, each with coordinates that suit a sampler."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, ordered
from scipy import linalg, special

from credibly.kernels import Tensor
from credibly.priors import REAL, Prior


class Law(Protocol):
    """The distribution of a vector x given a scale for each element, and coordinates u for it."""

    length: int  # of x, and of each log density
    size: int  # of u

    def draw(self, scale: Tensor) -> Tensor: ...
    def typical(self, scale: Tensor) -> Tensor: ...
    def logp(self, x: Tensor, scale: Tensor) -> Tensor: ...
    def constrain(self, u: Tensor, scale: Tensor) -> Tensor: ...
    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor: ...
    def unconstrained_logp(self, u: Tensor) -> Tensor: ...


class Independent:
    """Independent draws from one prior, times the scale."""

    def __init__(self, prior: Prior, length: int, hold: Callable[[Any], Tensor]) -> None:
        self.prior, self.length, self.size = prior, length, length
        self.arguments = {key: hold(value) for key, value in prior.arguments.items()}
        self.log_mass = hold(prior.log_mass)
        limits = (bound if np.isfinite(bound) else None for bound in prior.support)
        self.bounds = None if prior.support == REAL else Interval(*limits)

    def draw(self, scale: Tensor) -> Tensor:
        with pm.Model(model=None):
            return scale * self.prior.to_pymc("unscaled", shape=self.length)

    def typical(self, scale: Tensor) -> Tensor:
        if self.prior.proper:
            return scale * np.float64(self.prior.median)
        return self.constrain(pt.zeros(self.size), scale)

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        return self._unscaled_logp(x / scale) - pt.log(scale)

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return scale * (self.bounds.backward(u) if self.bounds else u)

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return self.bounds.forward(x / scale) if self.bounds else x / scale

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        jacobian = self.bounds.log_jac_det(u) if self.bounds else 0
        return self._unscaled_logp(self.constrain(u, 1)) + jacobian

    def _unscaled_logp(self, x: Tensor) -> Tensor:
        whole = getattr(pm, self.prior.distribution).dist(**self.arguments)
        density, (lower, upper) = pm.logp(whole, x) - self.log_mass, self.prior.support
        if not self.prior.truncated:
            return density
        return pt.switch((x >= lower) & (x <= upper), density, -np.inf)


class Ordered(Independent):
    """Draws from one prior, put in order. There are k! ways for k draws to give each result."""

    def draw(self, scale: Tensor) -> Tensor:
        return pt.sort(super().draw(scale))

    def typical(self, scale: Tensor) -> Tensor:
        if not self.prior.proper:
            return super().constrain(np.linspace(-1, 1, self.length), scale)
        return scale * np.quantile(self.prior.sample, np.linspace(0.35, 0.65, self.length))

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return super().constrain(ordered.backward(u), scale)

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return ordered.forward(super().unconstrain(x, scale))

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        gaps = pt.set_subtensor(u[0], 0)
        bounds = self.bounds.log_jac_det(ordered.backward(u)) if self.bounds else 0
        return self._unscaled_logp(self.constrain(u, 1)) + gaps + bounds

    def _unscaled_logp(self, x: Tensor) -> Tensor:
        return super()._unscaled_logp(x) + special.gammaln(self.length + 1) / self.length


class ScaleMixture:
    """Normal with the sd `sd(scale * local)`, where each element has a positive `local` of its own.

    A fit does not report the local scales. So the density of x integrates them out, by the
    trapezoidal rule in their logs, while u holds them: their logs, then the standard normals.
    """

    LOGS = np.arange(-30, 30, 0.25)

    def __init__(self, local: Independent, sd: Callable[[Tensor], Tensor]) -> None:
        self.local, self.sd, self.length, self.size = local, sd, local.length, 2 * local.length

    def draw(self, scale: Tensor) -> Tensor:
        return pm.Normal.dist(0, self.sd(self.local.draw(scale)))

    def typical(self, scale: Tensor) -> Tensor:
        return pt.zeros_like(scale)

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        locals_ = np.exp(self.LOGS)[:, None]
        weights = special.log_softmax(self.local.prior.logp(locals_) + np.log(locals_))
        densities = pm.logp(pm.Normal.dist(0, self.sd(scale * locals_)), x)
        return pt.logsumexp(weights + densities, axis=0)

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return self.sd(self.local.constrain(u[: self.length], scale)) * u[self.length :]

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        """One of the many u that give x: with a local scale that is large where x is."""
        raised = scale * pt.sqrt(1 + (x / self.sd(scale)) ** 2)
        return pt.concatenate([self.local.unconstrain(raised, scale), x / self.sd(raised)])

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        normal = pm.logp(pm.Normal.dist(), u[self.length :])
        return self.local.unconstrained_logp(u[: self.length]) + normal


class Related:
    """`scale * root @ standard normals`. Where the root is tall, the density is within its span."""

    def __init__(self, root: np.ndarray) -> None:
        """The root is a constant, since PyMC lets no replaceable numbers into a transform."""
        (self.length, self.size), (axes, triangle) = root.shape, linalg.qr(root, mode="economic")
        self.root, self.inverse = root, linalg.solve_triangular(triangle, axes.T)
        self.log_volume = np.log(np.abs(np.diag(triangle))).sum()

    def draw(self, scale: Tensor) -> Tensor:
        return self.constrain(pm.Normal.dist(shape=self.size), scale)

    def typical(self, scale: Tensor) -> Tensor:
        return pt.zeros_like(scale)

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        standard = self.unconstrained_logp(self.unconstrain(x, scale))
        return standard - (self.log_volume + self.size * pt.log(scale)) / self.length

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return scale * pt.dot(self.root, u)

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.dot(self.inverse, x / scale)

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        return pt.full(self.length, pm.logp(pm.Normal.dist(), u).sum() / self.length)


class Student:
    """Independent t variables, whose degrees of freedom depend on earlier variables."""

    def __init__(self, df: Tensor, length: int) -> None:
        self.df, self.length, self.size = df, length, length

    def draw(self, scale: Tensor) -> Tensor:
        return pm.StudentT.dist(self.df, sigma=scale)

    def typical(self, scale: Tensor) -> Tensor:
        return pt.zeros_like(scale)

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        return self.unconstrained_logp(x / scale) - pt.log(scale)

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return scale * u

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return x / scale

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        return pm.logp(pm.StudentT.dist(self.df), u)


class Joined:
    """Independent laws, side by side."""

    def __init__(self, laws: Sequence[Law]) -> None:
        ends = np.cumsum([(0, 0), *((law.length, law.size) for law in laws)], axis=0).T.tolist()
        self.length, self.size = ends[0][-1], ends[1][-1]
        spans = (map(slice, each, each[1:]) for each in ends)
        self.parts = list(zip(laws, *spans, strict=True))

    def draw(self, scale: Tensor) -> Tensor:
        return pt.concatenate([law.draw(scale[own]) for law, own, _ in self.parts])

    def typical(self, scale: Tensor) -> Tensor:
        return pt.concatenate([law.typical(scale[own]) for law, own, _ in self.parts])

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.concatenate([law.logp(x[own], scale[own]) for law, own, _ in self.parts])

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return pt.concatenate([law.constrain(u[at], scale[own]) for law, own, at in self.parts])

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.concatenate([law.unconstrain(x[own], scale[own]) for law, own, _ in self.parts])

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        return pt.concatenate([law.unconstrained_logp(u[at]) for law, _, at in self.parts])
