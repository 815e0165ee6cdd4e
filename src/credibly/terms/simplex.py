"""Terms with shares that add to one, under a Dirichlet prior."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.kernels import Tensor
from credibly.priors import UNIT, Dirichlet, Written
from credibly.terms.declaring import Graph
from credibly.terms.names import Variable
from credibly.terms.term import Draws, Parameter, Term

FLAT = "dirichlet(1)"


@dataclass(frozen=True, eq=False, kw_only=True)
class WithShares(Term):
    """Each of its parameters whose `kind` is `Dirichlet` is a vector of shares."""

    def bound(self, prefix: str, priors: Mapping[str, Written], taken: frozenset[str]) -> Term:
        sized = {
            own.name: prior.of(len(own.levels or ()), own.name)
            for own in self.parameters
            if isinstance(prior := priors.get(own.name), Dirichlet)
        }
        return super().bound(prefix, {**priors, **sized}, taken)

    def _with_shares(self) -> Iterator[tuple[Variable, Dirichlet]]:
        for variable in self.variables:
            if isinstance(prior := self.priors.get(variable.name), Dirichlet):
                yield variable, prior

    def declare(self, graph: Graph) -> None:
        super().declare(graph)
        for variable, prior in self._with_shares():
            graph.declare(variable, _Simplex(prior))

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        shares = {own.name: prior.draw(size, rng) for own, prior in self._with_shares()}
        return super().draw(size, rng) | shares

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        shares = {own.name: prior.logp(values[own.name]) for own, prior in self._with_shares()}
        return super().log_prior(values) | shares


class _Simplex:
    """A `declaring.Law`, whose coordinates are the logs of the shares' ratios to the last."""

    def __init__(self, prior: Dirichlet) -> None:
        self.length, self.size = len(prior.concentrations), len(prior.sticks)
        self.concentrations = np.array(prior.concentrations)
        self.constant = prior.logp(np.ones(self.length))[0]

    def draw(self, scale: Tensor) -> Tensor:
        return pm.Dirichlet.dist(self.concentrations)

    def typical(self, scale: Tensor) -> Tensor:
        return pt.as_tensor(self.concentrations / self.concentrations.sum())

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        return (self.concentrations - 1) * pt.log(x) + self.constant

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return pt.exp(self._logs(u))

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.log(x[:-1] / x[-1])

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        """The Jacobian is the product of all the shares."""
        return self.concentrations * self._logs(u) + self.constant

    def _logs(self, u: Tensor) -> Tensor:
        return pt.special.log_softmax(pt.concatenate([u, pt.zeros(1)]), axis=0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Shares(Term):
    """A mixture's shares. `source` is the key of their prior."""

    names: tuple[str, ...]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(Parameter(name, bounds=UNIT) for name in self.names)

    @property
    def prior(self) -> Dirichlet:
        prior = self.priors[self.source]
        assert isinstance(prior, Dirichlet)
        return prior

    def by_name(self, columns: np.ndarray) -> Draws:
        return dict(zip(self.names, columns.T, strict=True))

    def declare(self, graph: Graph) -> None:
        left: Tensor = np.float64(1)
        for variable, stick in zip(self.variables, self.prior.sticks, strict=False):
            left = left - graph.declare(variable, stick, scale=left)
        graph.values[self.names[-1]] = pm.Deterministic(self.variables[-1].stored, left)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self.by_name(self.prior.draw(size, rng))

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        return self.by_name(self.prior.logp(np.column_stack([values[k] for k in self.names])))
