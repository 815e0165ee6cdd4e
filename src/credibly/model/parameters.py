"""All of a model's parameters: as engines see them, and as users do."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from credibly.errors import ModelError, listing
from credibly.model.blocks import Block, Shrinkage
from credibly.model.linear import Linear
from credibly.priors import Prior, Written
from credibly.terms.names import Variable


class Point(NamedTuple):
    """Draws as engines see them."""

    top: np.ndarray  # (draws, len(Parameters.top)), each on its own natural scale
    effects: tuple[np.ndarray, ...]  # (draws, levels, width) for each of `Parameters.blocks`


class Placed(NamedTuple):
    """A block, the linear predictor that it adds to, and its hyperparameters' place in `top`."""

    block: Block | Shrinkage
    linear: Linear
    span: slice


@dataclass(frozen=True, eq=False)
class Parameters:
    """The top-level parameters, which have independent priors, and the blocks below them.

    `top` runs through each linear predictor's free coefficients (centred), the family's scalars,
    the thresholds (centred, and in order), and then each block's hyperparameters. All before the
    hyperparameters are the `population` parameters.
    """

    linears: tuple[Linear, ...]
    scalars: dict[str, Prior]
    thresholds: tuple[Variable, Prior] | None = None

    @cached_property
    def population(self) -> dict[str, Prior]:
        found: dict = {own.labels[c]: own.priors[c] for own in self.linears for c in own.free}
        cuts = (
            dict.fromkeys(self.thresholds[0].labels, self.thresholds[1]) if self.thresholds else {}
        )
        return found | self.scalars | cuts

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each linear predictor's free coefficients lie in `top`."""
        ends = np.cumsum([0, *(len(linear.free) for linear in self.linears)]).tolist()
        return tuple(map(slice, ends, ends[1:]))

    @property
    def scalar_span(self) -> slice:
        """Where the scalars and thresholds lie."""
        return slice(self.spans[-1].stop, len(self.population))

    @property
    def ordered(self) -> slice:
        return slice(self.spans[-1].stop + len(self.scalars), len(self.population))

    @cached_property
    def blocks(self) -> tuple[Placed, ...]:
        placed, start = [], len(self.population)
        for linear in self.linears:
            own: list[Block | Shrinkage | None] = [*linear.blocks, linear.shrinkage]
            for block in filter(None, own):
                placed.append(Placed(block, linear, slice(start, start + len(block.hyperpriors))))
                start = placed[-1].span.stop
        return tuple(placed)

    @cached_property
    def top(self) -> tuple[Prior, ...]:
        hyperpriors = (prior for placed in self.blocks for prior in placed.block.hyperpriors)
        return *self.population.values(), *hyperpriors

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The posterior's variables, in the order of a summary."""
        found = [self.thresholds[0]] if self.thresholds else []
        found += [variable for linear in self.linears for variable in linear.terms]
        for block, _, _ in self.blocks:
            found += block.variables if isinstance(block, Block) else [Variable(block.name)]
        found += map(Variable, self.scalars)
        return tuple(sorted(found, key=lambda variable: variable.varying))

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

    @cached_property
    def priors(self) -> dict[str, Written]:
        """Each prior, under the name that would set it."""
        found: dict = {self.thresholds[0].name: self.thresholds[1]} if self.thresholds else {}
        for linear in self.linears:
            found |= {k: v for k, v in zip(linear.labels, linear.priors, strict=True) if v}
        for linear in self.linears:
            for block in linear.blocks:
                found |= block.priors
        return found | self.scalars

    def report(self, point: Point) -> dict[str, np.ndarray]:
        """Draws by variable name, each (draws,) or (draws, levels)."""
        top, values = point.top, dict[str, np.ndarray]()
        centred = {linear: np.zeros((len(top), len(linear.priors))) for linear in self.linears}
        for (block, linear, span), effects in zip(self.blocks, point.effects, strict=True):
            if isinstance(block, Block):
                values |= block.report(top[:, span], effects)
            else:
                values[block.name] = top[:, span.start]
                centred[linear][:, block.columns] = effects[:, 0]
        for linear, span in zip(self.linears, self.spans, strict=True):
            centred[linear][:, linear.free] = top[:, span]
            beta = centred[linear] @ linear.uncentring.T
            values |= _by_term(linear, beta)
            if self.thresholds and linear is self.linears[0]:
                values[self.thresholds[0].name] = top[:, self.ordered] - beta[:, :1]
        values |= dict(zip(self.scalars, top[:, self.scalar_span].T, strict=False))
        return {variable.name: values[variable.name] for variable in self.variables}

    def draw(self, size: int, rng: np.random.Generator) -> Point:
        """Draws from the prior."""
        if self.flat:
            raise ModelError(
                f"Nothing can be drawn from the flat prior on {listing(self.flat)}. Give a proper "
                "one, such as 'normal(0, 10)'."
            )
        top = np.column_stack([prior.draw(size, rng) for prior in self.top])
        top[:, self.ordered].sort(axis=1)
        return Point(top, tuple(block.draw(top[:, span], rng) for block, _, span in self.blocks))

    def log_prior(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The top-level priors' log densities at reported draws, by variable name."""
        densities = {name: prior.logp(values[name]) for name, prior in self.scalars.items()}
        for linear in self.linears:
            densities |= dict(self._coefficient_densities(linear, values))
        for block, _, _ in self.blocks:
            if isinstance(block, Block):
                densities |= block.log_prior(values)
            else:
                densities[block.name] = block.hyperpriors[0].logp(values[block.name])
        return {v.name: densities[v.name] for v in self.variables if v.name in densities}

    def _coefficient_densities(
        self, linear: Linear, values: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[str, np.ndarray]]:
        centred = np.zeros((1, 1))
        if linear.terms:
            beta = linear.coefficients(values)
            centred = beta @ linear.centring[:, -beta.shape[1] :].T
            densities = np.zeros_like(centred)
            for column in linear.free:
                densities[:, column] = linear.priors[column].logp(centred[:, column])  # type: ignore[union-attr]
            yield from _by_term(linear, densities).items()
        if self.thresholds and linear is self.linears[0]:
            variable, prior = self.thresholds
            yield variable.name, prior.logp(values[variable.name] - centred[:, :1])


def _by_term(linear: Linear, columns: np.ndarray) -> dict[str, np.ndarray]:
    return {
        variable.name: columns[:, span.start if variable.levels is None else span]
        for variable, span in linear.terms.items()
    }
