"""All of a model's parameters: as engines see them, and as users do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from credibly.errors import ModelError, listing
from credibly.kernels import Tensor
from credibly.model.linear import Linear
from credibly.model.ordering import Ordering
from credibly.priors import Prior, Written
from credibly.terms import Block, Term
from credibly.terms.names import Variable
from credibly.terms.simplex import Shares
from credibly.terms.term import Draws


class Point(NamedTuple):
    """Draws as engines see them."""

    top_level: np.ndarray  # (draws, len(Parameters.top_level)), each on its own natural scale
    effects: tuple[np.ndarray, ...]  # (draws, levels, width) for each of `Parameters.blocks`


class Placed(NamedTuple):
    """A block, the linear predictor that it adds to, and where its hyperparameters lie."""

    block: Block
    linear: Linear
    span: slice


class Summarised(ABC):
    """What a summary reads of a model's parameters, whether it has one outcome or several."""

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    @abstractmethod
    def priors(self) -> dict[str, Written]: ...

    @cached_property
    def listed(self) -> tuple[Variable, ...]:
        """The variables that a summary lists: all but the group effects."""
        return tuple(variable for variable in self.variables if not variable.varying)

    @property
    def labels(self) -> list[str]:
        """The summary's rows."""
        return [label for variable in self.listed for label in variable.labels]

    def columns(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Reported draws, with a column for each of `labels`."""
        return np.column_stack([values[variable.name] for variable in self.listed])

    @property
    def flat(self) -> list[str]:
        """The names of the improper priors."""
        return [name for name, p in self.priors.items() if isinstance(p, Prior) and not p.proper]


@dataclass(frozen=True, eq=False)
class Parameters(Summarised):
    """The top-level parameters, which have independent priors, and the blocks below them.

    `top_level` runs through each linear predictor's free coefficients (centred), the family's
    scalars, the thresholds (centred, and perhaps in order), and then each block's hyperparameters.
    All before the hyperparameters are the `population` parameters.
    """

    linears: tuple[Linear, ...]
    scalars: dict[str, Prior]
    thresholds: tuple[Variable, Prior] | None = None
    rising: bool = True  # whether the thresholds are in order
    shares: Shares | None = None  # the family's scalars that add to one, which `scalars` lacks
    ordering: Ordering | None = None  # of a mixture's intercepts

    @cached_property
    def population(self) -> dict[str, Prior]:
        found: dict = {own.labels[c]: own.priors[c] for own in self.linears for c in own.free}
        cuts = (
            dict.fromkeys(self.thresholds[0].labels, self.thresholds[1]) if self.thresholds else {}
        )
        return found | self.scalars | cuts

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each linear predictor's free coefficients lie in `top_level`."""
        ends = np.cumsum([0, *(len(linear.free) for linear in self.linears)]).tolist()
        return tuple(map(slice, ends, ends[1:]))

    @property
    def scalar_span(self) -> slice:
        """Where the scalars and thresholds lie."""
        return slice(self.spans[-1].stop, len(self.population))

    @property
    def cuts(self) -> slice:
        """Where the thresholds lie."""
        return slice(self.spans[-1].stop + len(self.scalars), len(self.population))

    @property
    def ordered(self) -> slice:
        return self.cuts if self.rising else slice(self.cuts.stop, self.cuts.stop)

    @property
    def intercepts(self) -> list[int]:
        """Where those of a mixture's intercepts lie that are in order."""
        return list(
            map([*self.population].index, self.ordering.intercepts if self.ordering else ())
        )

    @cached_property
    def absorbed(self) -> dict[Linear, np.ndarray]:
        """The predictors whose intercept the thresholds replace: all of them, or for cs() one."""
        count = self.cuts.stop - self.cuts.start
        linears = [own for own in self.linears if own.has_intercept and own.priors[0] is None]
        return dict(zip(linears, [np.ones(count), *np.eye(count)], strict=False))

    def threshold_shifts(self, values: Mapping[str, Tensor], hold: Callable = np.asarray) -> Tensor:
        """How far the thresholds lie above their values at the predictors' means."""
        return sum(
            own.coefficients(values) @ hold(np.outer(own.centring[0, 1:], moved))
            for own, moved in self.absorbed.items()
            if own.fixed
        )

    @cached_property
    def terms(self) -> dict[Term, Linear]:
        """The terms with parameters of their own, and the linear predictor of each."""
        each = ((linear, (*linear.terms, linear.shrinkage)) for linear in self.linears)
        found = {term: linear for linear, terms in each for term in terms if term}
        return found | {term: self.linears[0] for term in (self.ordering, self.shares) if term}

    @cached_property
    def blocks(self) -> tuple[Placed, ...]:
        placed, start = [], len(self.population)
        for term, linear in self.terms.items():
            for block in term.latents if isinstance(term, Block) else ():
                span = slice(start, start := start + len(block.hyperpriors))
                placed.append(Placed(block, linear, span))
        return tuple(placed)

    @property
    def others(self) -> list[Term]:
        """The terms that the fast engines do not restate."""
        return [term for term in self.terms if not (isinstance(term, Block) and term.restated)]

    @cached_property
    def top_level(self) -> tuple[Prior, ...]:
        hyperpriors = (prior for placed in self.blocks for prior in placed.block.hyperpriors)
        return *self.population.values(), *hyperpriors

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The posterior's variables, in the order of a summary."""
        found = [self.thresholds[0]] if self.thresholds else []
        found += [variable for linear in self.linears for variable in linear.fixed]
        found += [v for term in self.terms if term is not self.shares for v in term.variables]
        found += map(Variable, (*self.scalars, *(self.shares.names if self.shares else ())))
        return tuple(sorted(found, key=lambda variable: variable.varying))

    @cached_property
    def priors(self) -> dict[str, Written]:
        """Each prior, under the name that would set it."""
        found: dict = {self.thresholds[0].name: self.thresholds[1]} if self.thresholds else {}
        for linear in self.linears:
            found |= {k: v for k, v in zip(linear.labels, linear.priors, strict=True) if v}
        for linear in self.linears:
            for term in linear.terms:
                found |= term.priors
        return found | self.scalars | dict(self.shares.priors if self.shares else {})

    def report(self, point: Point, others: Mapping[str, np.ndarray] = {}) -> Draws:
        """An engine's draws by variable name. `others` are those of terms that are no blocks."""
        values, shrunk = dict(others), {}
        for (block, linear, span), effects in zip(self.blocks, point.effects, strict=True):
            values |= block.report(point.top_level[:, span], effects)
            if block is linear.shrinkage:
                shrunk[linear] = effects[:, 0]
        return self.with_population(values, point.top_level, shrunk)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        """Draws from the prior."""
        if self.flat:
            raise ModelError(
                f"Nothing can be drawn from the flat prior on {listing(self.flat)}. Give a proper "
                "one, such as 'normal(0, 10)'."
            )
        drawn = [prior.draw(size, rng) for prior in self.population.values()]
        population = np.reshape(drawn, (-1, size)).T
        population[:, self.ordered].sort(axis=1)
        if self.ordering and self.intercepts:
            population[:, self.intercepts] = self.ordering.draw_intercepts(size, rng)
        values = {k: v for term in self.terms for k, v in term.draw(size, rng).items()}
        shrunk = {
            own: own.shrinkage.draw_slopes(values, rng) for own in self.linears if own.shrinkage
        }
        return self.with_population(values, population, shrunk)

    def with_population(
        self, values: Draws, top_level: np.ndarray, shrunk: Mapping[Linear, np.ndarray]
    ) -> Draws:
        """The terms' values, with the population parameters and any shrunk slopes uncentred."""
        for linear, span in zip(self.linears, self.spans, strict=True):
            centred = np.zeros((len(top_level), len(linear.priors)))
            centred[:, linear.free] = top_level[:, span]
            if linear.shrinkage:
                centred[:, linear.shrinkage.slopes] = shrunk[linear]
            beta = centred @ linear.uncentring.T
            values |= _by_term(linear, beta)
        if self.thresholds:
            values[self.thresholds[0].name] = top_level[:, self.cuts] + self.threshold_shifts(
                values
            )
        values |= dict(zip(self.scalars, top_level[:, self.scalar_span].T, strict=False))
        return {variable.name: values[variable.name] for variable in self.variables}

    def log_prior(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The top-level priors' log densities at reported draws, by variable name."""
        densities = {name: prior.logp(values[name]) for name, prior in self.scalars.items()}
        for linear in self.linears:
            densities |= dict(self._coefficient_densities(linear, values))
        if self.thresholds:
            cuts, prior = self.thresholds
            densities[cuts.name] = prior.logp(values[cuts.name] - self.threshold_shifts(values))
        for term in self.terms:
            densities |= term.log_prior(values)
        return {v.name: densities[v.name] for v in self.variables if v.name in densities}

    def _coefficient_densities(
        self, linear: Linear, values: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray]]:
        if linear.fixed:
            beta = linear.coefficients(values)
            centred = beta @ linear.centring[:, -beta.shape[1] :].T
            densities = np.zeros_like(centred)
            for column in linear.free:
                densities[:, column] = linear.priors[column].logp(centred[:, column])  # type: ignore[union-attr]
            yield from _by_term(linear, densities).items()


def _by_term(linear: Linear, columns: np.ndarray) -> dict[str, np.ndarray]:
    return {
        variable.name: columns[:, span.start if variable.levels is None else span]
        for variable, span in linear.fixed.items()
    }
