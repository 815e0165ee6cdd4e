"""`unstr(t, gr=g)`: errors with any correlation among a subject's visits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.expressions import Expression
from credibly.priors import Lkj, Prior
from credibly.terms.correlation import Correlation
from credibly.terms.declaring import Graph
from credibly.terms.errors import Errors, Times, check_one_row_each, series_of
from credibly.terms.scope import Scope
from credibly.terms.series.filter import Form, Timeline
from credibly.terms.term import Draws, Parameter

MOST_VISITS = 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Unstructured(Errors, function="unstr", arguments="t gr"):
    """Its state is all of a subject's errors, and a row's time is its visit's position."""

    visits: tuple[str, ...]

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        t, gr = call.args["t"], call.args["gr"]
        if not scope.residual:
            raise ModelError(
                f"{call.source} correlates the errors of a plain normal or log-normal outcome, in "
                f"its own formula. Elsewhere, write (0 + C({t.source}) | {gr.source})."
            )
        visits = scope.memory.recall(_key(t), lambda: scope.factor(t).present())
        advice = f"For many times, write ar({t.source}, gr={gr.source})."
        limits.within(len(visits), MOST_VISITS, f"visits in {call.source}", advice)
        if len(visits) < 2:
            raise ModelError(f"{call.source} needs at least two different visits.")
        columns = frozenset(call.variables)
        term = cls(source=call.source, columns=columns, t=t, gr=gr, visits=tuple(visits))
        if scope.memory.learning:
            check_one_row_each(call, term.read(scope), scope)
        return [term]

    def read(self, scope: Scope) -> Times:
        codes = scope.factor(self.t).recode(scope.memory.positions(_key(self.t)))[0]
        return Times(series_of(self.gr, scope), codes.astype(float))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        names = [f"rescor({a},{b})" for a, b in combinations(self.visits, 2)]
        keys = (*names, "rescor", "cortime")
        return tuple(Parameter(name, None, (-1, 1), keys, Lkj, "lkj(1)") for name in names)

    @cached_property
    def correlation(self) -> Correlation:
        prior = next(iter(self.priors.values()))
        assert isinstance(prior, Lkj)
        return Correlation((*self.priors,), len(self.visits), prior.eta)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return self.correlation.names

    @property
    def hyperpriors(self) -> tuple[Prior, ...]:
        return self.correlation.priors

    def report(self, hyper: np.ndarray) -> Draws:
        return self.correlation.report(hyper)

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        return self.report(np.column_stack([prior.draw(size, rng) for prior in self.hyperpriors]))

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        return self.correlation.log_prior(values)

    def declare(self, graph: Graph) -> None:
        self.correlation.declare(graph)

    def timeline(self, times: Times, seen: np.ndarray) -> Timeline:
        if times.time.max(initial=0) >= len(self.visits):
            raise ModelError(
                f"{self.source} knows only how the visits {listing(self.visits)} are correlated. "
                "Ask for those, or fit ar(), which reaches any time."
            )
        return Timeline(
            np.where(times.continued, -2, -1), times.time.astype(int), seen, np.zeros(0)
        )

    @property
    def form(self) -> Form:
        return Form(visits=len(self.visits))

    @property
    def addends(self) -> list[str]:
        return []

    @property
    def populations(self) -> list[tuple[str, str]]:
        assert self.gr is not None
        return [("errors / sigma", f"multi_normal(0, rescor), for each {self.gr.source}")]


def _key(t: Expression) -> str:
    return f"levels of visits {t.source}"
