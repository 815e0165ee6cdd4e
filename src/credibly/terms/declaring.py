"""Declare a reported variable in a PyMC model, as a location plus a scaled draw from its prior.

PyMC reads a fit by the names of its model's free variables, so those must be the reported ones.
Its samplers move in a variable's transform instead, and that is where centring and non-centring
go: they see the draw from the prior, whatever the location and the scale.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms.laws import Independent, Law, Student
from credibly.terms.names import Variable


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
