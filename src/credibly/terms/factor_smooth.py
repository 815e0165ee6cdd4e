"""`s(x, g, bs="fs")`: a curve for each group, drawn from one population of curves."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from credibly.data.factors import Factor
from credibly.errors import ModelError
from credibly.formula.algebra import Bar
from credibly.formula.expressions import Expression
from credibly.priors import POSITIVE
from credibly.terms.block import Block, Covariance, Groups
from credibly.terms.fixed import counting
from credibly.terms.group import GroupTerm
from credibly.terms.scope import Scope, size
from credibly.terms.splines import Cubic
from credibly.terms.term import Parameter, Typical, weak_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupCurves(GroupTerm):
    """One part of each group's curve, with one sd: its level, its slope or its bends."""

    name: str
    part: str  # after the name: `:1`, `:x`, or nothing for the bends
    x: Expression
    spline: Cubic

    @classmethod
    def of_call(cls, call: Expression, scope: Scope) -> list[Self]:
        if call.args.keys() - {"k", "bs"} != {"x", "y"}:
            raise ModelError(
                f'Cannot use {call.source}. Write s(x, g, bs="fs"), where g is a group.'
            )
        x, group = call.args["x"], call.args["y"]
        if isinstance(scope.value(x), Factor):
            x, group = group, x
        k = size(call, "k", 10, least=3)

        def learn() -> list[dict[str, Any]]:
            seen = scope.varied(call, scope.column(x), k if "k" in call.args else 3)
            return [Cubic.learn(seen[:, None], min(k, len(np.unique(seen)))).state]

        spline = Cubic(scope.memory.recall(call.source, learn)[0])
        plain = GroupTerm.of(Bar(((),), (group,), False), scope)
        shared = {field.name: getattr(plain, field.name) for field in fields(GroupTerm)}
        shared |= {"source": call.source, "columns": frozenset(call.variables)}
        name = f"s({x.name}, {plain.group})"
        parts = ":1", f":{x.name}", ""
        return [cls(**shared, name=name, part=part, x=x, spline=spline) for part in parts]

    def _columns(self, X: np.ndarray) -> np.ndarray:
        if self.part == ":1":
            return np.ones_like(X)
        return self.spline.lines(X) if self.part else self.spline.curves(X)

    def read(self, scope: Scope) -> Groups:
        return Groups(self._columns(scope.column(self.x)[:, None]), self.codes(scope)[0])

    @cached_property
    def labels(self) -> tuple[str, ...]:
        bends = counting(len(self.spline.state["knots"]) - 2)
        return (self.name + self.part,) if self.part else tuple(f"{self.name}[{k}]" for k in bends)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        keys = f"sd({self.name}{self.part})", f"sd({self.name})", "sd"
        effects = (
            Parameter(f"r({label})", self.levels, sd=keys[0], dimension=self.dimension)
            for label in self.labels
        )
        return Parameter(keys[0], bounds=POSITIVE, keys=keys), *effects

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        return (weak_prior(typical.reach if self.part == ":1" else typical.spread),)

    @property
    def covariance(self) -> Covariance:
        return "shared"

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return Block.first_hyper(self, Z, noise)

    @property
    def addends(self) -> list[str]:
        return [] if self.part else [self.name]

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [(f"r({self.name}{self.part})", f"normal(0, {self.sd_names[0]})")]
