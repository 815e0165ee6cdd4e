"""`s(x)`: a straight line among the fixed columns, and a penalised curve beside it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from credibly.errors import ModelError
from credibly.formula.expressions import Expression, bare
from credibly.priors import POSITIVE
from credibly.terms import bases
from credibly.terms.block import Block, Groups
from credibly.terms.codings import Coding, learn_coding
from credibly.terms.fixed import Fixed, check_size, counting
from credibly.terms.scope import Scope, size
from credibly.terms.term import Parameter, Typical, weak_prior


@dataclass(frozen=True, eq=False, kw_only=True)
class Line(Fixed):
    """The standardised variable, in a column for each level of `by`."""

    x: Expression
    by: Coding | None
    states: list[bases.State]  # for each level

    @property
    def numeric(self) -> frozenset[Expression]:
        return frozenset([self.x])

    @property
    def categorical(self) -> frozenset[Expression]:
        return frozenset([bare(self.by.node)] if self.by else [])

    def spelt_out(self) -> Self:
        """`s(x, by=f)` beside `s(x)` is `s(x):f`."""
        name = ":".join([self.name, *(by.name for by in self.categorical)])
        return replace(self, name=name, factors=frozenset([name]))

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:] = 0.0
        for level, state in enumerate(self.states):
            rows = _rows(self.by, level, scope)
            out[rows, level] = bases.standard(scope.column(self.x)[rows], state)


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(
    Block, function="s", arguments="x k? by? bs?", advice="A smooth for each level is s(x, by=f)."
):
    """One level's curve: basis functions whose coefficients share an sd."""

    name: str  # `s(x)` or `s(x):f[a]`
    line: Line
    level: int

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        _check_call(call, scope)
        x, by = call.args["x"], call.args.get("by")
        coding = Coding.learn(by, scope) if by else None
        k, name, columns = size(call, "k", 10, least=3), f"s({x.name})", frozenset(call.variables)
        names = (
            [f"{name}:{scope.name(by)}[{s}]" for s in coding.levels] if by and coding else [name]
        )
        check_size(len(names) * (k - 1), len(scope))

        def basis(level: int) -> bases.State:
            seen = scope.column(x)[_rows(coding, level, scope)]
            scope.varied(call, seen, k if "k" in call.args else 3)
            return bases.learn_smooth(seen, min(k, len(np.unique(seen))))

        states = scope.memory.recall(call.source, lambda: [*map(basis, range(len(names)))])
        levels = coding.levels if coding else None
        about = (name, levels, frozenset([name]), columns, call.source, (call,))
        line = Line(*about, x=x, by=coding, states=states)
        curves = (
            cls(source=call.source, columns=columns, name=own, line=line, level=level)
            for level, own in enumerate(names)
        )
        return [line, *curves]

    @classmethod
    def relearnt(cls, old: list[bases.State], learn: Callable[[], Any]) -> list[bases.State]:
        """New knots, with each line in its old units. Several meet at their centres, which move."""
        new = learn()
        kept = [
            _in_units(own, (was if len(old) == 1 else own)["centre"], was["spread"])
            for own, was in zip(new, old, strict=False)
        ]
        return kept + new[len(old) :]

    @property
    def basis(self) -> bases.State:
        return self.line.states[self.level]

    def read(self, scope: Scope) -> Groups:
        Z, rows = np.zeros((len(scope), self.shape[1])), _rows(self.line.by, self.level, scope)
        Z[rows] = bases.smooth(scope.column(self.line.x)[rows], self.basis)
        return Groups.single(Z)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=("sd",))
        return sd, Parameter(f"r({self.name})", counting(len(self.basis["knots"]) - 2), sd=sd.name)

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        return (weak_prior(typical.spread),)

    @property
    def addends(self) -> list[str]:
        return [f"{self.effects[0].name}·basis"]

    @property
    def coded(self) -> tuple[Expression, ...]:
        return ()


def _rows(by: Coding | None, level: int, scope: Scope) -> np.ndarray | slice:
    return slice(None) if by is None else np.flatnonzero(by.codes(scope) == level)


def _in_units(basis: bases.State, centre: float, spread: float) -> bases.State:
    """The same curves, with the line measured from this centre in these units."""
    knots = (basis["centre"] + basis["spread"] * np.array(basis["knots"]) - centre) / spread
    return basis | {"centre": centre, "spread": spread, "knots": knots.tolist()}


def _check_call(call: Expression, scope: Scope) -> None:
    """In one variable, mgcv's default thin plate spline has the cubic spline's penalty."""
    x, by = call.args["x"].source, call.args.get("by")
    if "k" in call.args and call.args["k"].variables:
        raise ModelError(f"Cannot use {call.source}. A smooth has one variable: s({x}, k=10).")
    if (basis := call.option("bs", "cr", str)) not in ("cr", "tp"):
        instead = {
            "re": f"An intercept for each level is (1 | {x}).",
            "cc": f"For a cycle of length 12, write sin(2 * pi * {x}/12) + cos(2 * pi * {x}/12).",
        }
        advice = instead.get(basis, f"Write s({x}), which is a cubic regression spline.")
        raise ModelError(f"There is no smooth with bs={basis!r}. {advice}")
    if by and not learn_coding(by, scope):
        raise ModelError(
            f"In {call.source}, by must be a factor. If its values are levels, write "
            f"by=factor({by.source}). For a slope that changes with {x}, write "
            f"{by.source} * ns({x}, df=3)."
        )
