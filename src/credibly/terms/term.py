"""What a term declares: the columns that it reads, its parameters and its value.

That is enough to fit it through PyMC, and to predict, simulate, print and save it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credibly.formula.expressions import Expression
from credibly.formula.functions import register_term
from credibly.kernels import Tensor
from credibly.priors import REAL, Bounds, Prior, Written, univariate
from credibly.terms.declaring import Graph
from credibly.terms.names import Variable
from credibly.terms.scope import Scope

type Arrays = Any  # a NamedTuple of arrays, each with rows first
type Draws = dict[str, np.ndarray]  # by variable name, each (draws,) or (draws, levels)

TERMS: dict[str, type["Term"]] = {}  # by the function that stands for each in a formula
WIDTH = 2.5  # a default's scale, in typical changes of the outcome; as in Gelman and others (2008)


def weak_prior(size: float, centre: str = "0") -> str:
    """The default for a quantity of this typical size. Its heavy tail yields to clear data."""
    return f"student_t(3, {centre}, {WIDTH * size:.6g})"


@dataclass(frozen=True)
class Parameter:
    """One number, or one for each of `levels`. It has a prior of its own unless it has an `sd`."""

    name: str
    levels: tuple[str, ...] | None = None
    bounds: Bounds = REAL
    keys: tuple[str, ...] = ()  # that set its prior, most specific first, if its name does not
    kind: type[Written] = Prior
    default: str = ""  # if that does not depend on the rows
    sd: str = ""  # the parameter that is its sd, if it is a set of independent normal effects
    dimension: str = ""  # if other terms share it


class Typical(NamedTuple):
    """Sizes on the linear predictor's scale, from which a term makes its default priors."""

    spread: float  # a typical change
    reach: float  # the same, or more where no intercept takes up the outcome's level
    between: float  # how many such changes the slopes can put between this term's groups


class Beyond(NamedTuple):
    """A term's value where it has no effect: row i gets `multipliers[i] * draws[:, places[i]]`."""

    draws: np.ndarray  # (draws, new places)
    places: np.ndarray
    multipliers: np.ndarray  # zero in the other rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    """A part of a linear predictor that has parameters of its own.

    A subclass names its function, as in `class Walk(Term, function="walk", arguments="t")`, and
    writes `learn`, `read`, `parameters`, `defaults` and `value`. Those use its own plain names.
    A model then binds it to its priors, and to a prefix such as `sigma_`.
    """

    source: str  # formula text that gives this term again
    columns: frozenset[str]  # of the data
    prefix: str = ""
    priors: Mapping[str, Written] = field(default_factory=dict)  # by full name

    def __init_subclass__(cls, function: str = "", arguments: str = "x", advice: str = "") -> None:
        """Arguments that end in ? may be left out. `advice` is for one who multiplies the term."""
        if function:
            TERMS[function] = cls
            register_term(function, arguments, advice)

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        """The terms, and any `Fixed`, that a call stands for.

        This runs again, on no rows, when a fit is loaded. So whatever it takes from the rows must
        pass through `scope.memory.recall`, which saves it as JSON.
        """
        return [
            cls(source=call.source, columns=frozenset(call.variables), **cls.state(call, scope))
        ]

    @classmethod
    def state(cls, call: Expression, scope: Scope) -> dict[str, Any]:
        """The subclass's own fields, where a call stands for one term."""
        raise NotImplementedError

    @classmethod
    def relearnt(cls, old: Any, learn: Callable[[], Any]) -> Any:
        """What to remember on other rows, such that the user's priors keep their meaning."""
        return old

    def read(self, scope: Scope) -> Arrays:
        """Its numbers on some rows, whether fitted or new."""
        raise NotImplementedError

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        raise NotImplementedError

    def defaults(self, arrays: Arrays, typical: Typical) -> tuple[str, ...]:
        """A prior for each parameter that has neither a `default` nor an `sd`."""
        raise NotImplementedError

    def value(self, values: Mapping[str, Tensor], arrays: Arrays) -> Tensor:
        """Its part of the linear predictor, with rows last.

        The values are PyMC's tensors, or arrays with a first axis of draws.
        """
        raise NotImplementedError

    def beyond(self, values: Draws, arrays: Arrays, rng: np.random.Generator) -> Beyond | None:
        """What adds to `value` at new times or places, drawn for all the rows together."""
        return None

    # The rest follows from those.

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Term):
            return NotImplemented
        return (self.source, self.variables) == (other.source, other.variables)

    def __hash__(self) -> int:
        return hash(self.source)

    def bound(self, prefix: str, priors: Mapping[str, Written], taken: frozenset[str]) -> "Term":
        """This term in one linear predictor. `taken` is the names that other variables have."""
        return replace(self, prefix=prefix, priors={prefix + k: v for k, v in priors.items()})

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Its parameters as a fit holds them."""
        return tuple(
            Variable(self.prefix + own.name, own.levels, own.dimension, varying=bool(own.sd))
            for own in self.parameters
        )

    @cached_property
    def effects(self) -> tuple[Variable, ...]:
        return tuple(v for own, v in zip(self.parameters, self.variables, strict=False) if own.sd)

    @cached_property
    def centred(self) -> dict[str, str]:
        """The variables whose priors are on others, at the predictors' means, and those names."""
        return {}

    @property
    def ranges(self) -> dict[str, Bounds]:
        pairs = zip(self.parameters, self.variables, strict=False)
        return {k: own.bounds for own, variable in pairs if not own.sd for k in variable.labels}

    def _with_priors(self) -> Iterator[tuple[Variable, Prior]]:
        for variable in self.variables:
            if isinstance(prior := self.priors.get(variable.name), Prior):
                yield variable, prior

    def _with_sds(self) -> Iterator[tuple[Variable, str]]:
        sds = (self.prefix + own.sd for own in self.parameters if own.sd)
        return zip(self.effects, sds, strict=True)

    def contribution(self, values: Mapping[str, Tensor], arrays: Arrays) -> Tensor:
        """`value`, from the whole model's variables."""
        return self.value({p.name: values[self.prefix + p.name] for p in self.parameters}, arrays)

    def declare(self, graph: Graph) -> None:
        """Add its variables to the PyMC model."""
        for variable, prior in self._with_priors():
            graph.declare(variable, prior)
        self.declare_effects(graph)

    def declare_effects(self, graph: Graph) -> None:
        for variable, sd in self._with_sds():
            graph.declare(variable, univariate("normal(0, 1)"), scale=graph.values[sd])

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        """Its variables, from their priors."""
        values = {}
        for variable, prior in self._with_priors():
            drawn = prior.draw(size * len(variable.labels), rng)
            values[variable.name] = drawn.reshape(size, -1) if variable.dims else drawn
        return values | self.draw_effects(values, rng)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        """Its effects, given its other parameters."""
        return {
            variable.name: rng.normal(size=(len(values[sd]), len(variable.labels)))
            * values[sd].reshape(len(values[sd]), -1)
            for variable, sd in self._with_sds()
        }

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        """The log densities of the parameters that have priors of their own."""
        return {own.name: prior.logp(values[own.name]) for own, prior in self._with_priors()}

    @property
    def addends(self) -> list[str]:
        """How it is written in a printed model's equation."""
        return [self.source]

    @property
    def populations(self) -> list[tuple[str, str]]:
        """Its effects' names and distributions, for a printed model."""
        return [(variable.name, f"normal(0, {sd})") for variable, sd in self._with_sds()]

    @property
    def coded(self) -> tuple[Expression, ...] | None:
        """The expressions whose coding gives its priors their meaning; None for its whole call."""
        return None
