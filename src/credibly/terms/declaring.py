"""Declare a reported variable in a PyMC model, as a location plus a scaled draw from its prior.

PyMC reads a fit by the names of its model's free variables, so those must be the reported ones.
Its samplers move in a variable's transform instead, and that is where centring and non-centring
go: they see the draw from the prior, whatever the location and the scale.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, ordered
from pymc.logprob.transforms import Transform
from scipy import linalg, special

from credibly.kernels import Tensor
from credibly.priors import REAL, Prior
from credibly.terms.names import Variable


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


class Graph:
    """Where terms declare their variables, inside a `pm.Model` context.

    If `replaceable`, the numbers that pass through `hold` can be changed after compiling.
    """

    def __init__(self, replaceable: bool = False) -> None:
        self.replaceable = replaceable
        self.values: dict[str, Tensor] = {}  # the variables so far, by name
        self.held: list[Tensor] = []

    def hold(self, numbers: Any) -> Tensor:
        """An array for the graph to use. Only its first axis may change in length."""
        if not self.replaceable:
            return numbers
        array = np.asarray(numbers)
        shape = (None, *array.shape[1:])[: array.ndim]
        self.held.append(pytensor.shared(array, f"_held{len(self.held)}", shape=shape))
        return self.held[-1]

    def named(self, variable: Variable) -> tuple[str, tuple[str, ...]]:
        """A variable's name and dimensions in the PyMC model, which gains its levels."""
        name = _without_commas(variable.stored) if self.replaceable else variable.stored
        dims = tuple(map(_without_commas, variable.dims))
        if dims:
            pm.modelcontext(None).add_coord(dims[0], variable.levels)
        return name, dims

    def declare(
        self,
        variable: Variable,
        prior: Prior | Law,
        location: Tensor | None = None,
        scale: Tensor | None = None,
    ) -> Tensor:
        """Add `variable = location + scale * prior`. Both may depend on earlier variables."""
        name, dims = self.named(variable)
        shape = (len(variable.labels),) * len(dims)
        plain = location is None and scale is None and not self.replaceable
        # PyMC may start a truncated variable on its bound, where no sampler can leave.
        if plain and isinstance(prior, Prior) and not prior.truncated:
            declared = prior.to_pymc(name, dims=dims, shape=shape)
        else:
            if isinstance(prior, Prior):
                prior = Independent(prior, len(variable.labels), self.hold)
            declared = _Located(prior, shape).to_pymc(
                name, dims, 0.0 if location is None else location, 1.0 if scale is None else scale
            )
        self.values[variable.name] = declared
        return declared


def _without_commas(name: str) -> str:
    """nutpie splits dimensions' names at commas, and names some after unconstrained values."""
    return name.replace(",", "%2C")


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

    def __init__(self, root: np.ndarray, hold: Callable[[Any], Tensor]) -> None:
        (self.length, self.size), (axes, triangle) = root.shape, linalg.qr(root, mode="economic")
        self.root, self.inverse = hold(root), hold(linalg.solve_triangular(triangle, axes.T))
        self.log_volume = hold(np.log(np.abs(np.diag(triangle))).sum())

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


class _Located(Transform):
    """A location plus a law, as a PyMC distribution and as that distribution's transform."""

    name = "standard"

    def __init__(self, law: Law, shape: tuple[int, ...]) -> None:
        self.law, self.shape = law, shape
        self.dfs = [law.df] if isinstance(law, Student) else []

    def to_pymc(self, name: str, dims: tuple[str, ...], location: Tensor, scale: Tensor) -> Tensor:
        return pm.CustomDist(
            name,
            *(pt.as_tensor(given, dtype="float64") for given in (location, scale, *self.dfs)),
            dist=lambda *given: self._moved(self._law(given).draw, *given[:2]),
            support_point=lambda x, size, *given: self._moved(self.law.typical, *given[:2]),
            logp=self.logp,
            default_transform=self,
            class_name="LocationScale",
            dims=dims,
            shape=self.shape,
        )

    def _law(self, given: Sequence[Tensor]) -> Law:
        """PyMC must see each variable that a distribution depends on as one of its inputs."""
        return Student(given[2], self.law.length) if self.dfs else self.law

    def logp(self, x: Tensor, *given: Tensor) -> Tensor:
        location, scale = given[:2]
        return self._shaped(self._law(given).logp(self._vector(x - location), self._vector(scale)))

    # PyMC passes a transform its variable's inputs: the size, those given above, generators.

    def forward(self, x: Tensor, *inputs: Tensor) -> Tensor:
        u = self.law.unconstrain(self._vector(x - inputs[1]), self._vector(inputs[2]))
        return pt.specify_shape(u, self.law.size)

    def backward(self, u: Tensor, *inputs: Tensor) -> Tensor:
        return self._moved(partial(self.law.constrain, u), *inputs[1:3])

    def log_jac_det(self, u: Tensor, *inputs: Tensor) -> Tensor:
        """What PyMC must add to the density of the value to have the density of u."""
        reported = self.logp(self.backward(u, *inputs), *inputs[1:])
        return self._shaped(self._law(inputs[1:]).unconstrained_logp(u)) - reported

    def _moved(self, of: Callable[[Tensor], Tensor], location: Tensor, scale: Tensor) -> Tensor:
        return self._shaped(location + of(self._vector(scale)))

    def _vector(self, x: Tensor) -> Tensor:
        return pt.broadcast_to(x, (self.law.length,))

    def _shaped(self, x: Tensor) -> Tensor:
        return pt.specify_shape(x, self.shape) if self.shape else x[0]
