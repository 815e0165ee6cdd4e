"""`s(x)`, `s(x, y)` and `t2(x, y)`: lines among the fixed columns, and penalised curves beside."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.expressions import Expression, bare
from credibly.priors import POSITIVE
from credibly.terms import splines
from credibly.terms.bases import State
from credibly.terms.block import Block, Groups
from credibly.terms.factor_smooth import GroupCurves
from credibly.terms.fixed import Fixed, check_size, counting
from credibly.terms.modifiers import By, coordinates
from credibly.terms.scope import Scope, size
from credibly.terms.series.clock import YEAR, days_in
from credibly.terms.splines import Cubic, Cyclic, Spline, ThinPlate
from credibly.terms.term import Parameter, Typical, weak_prior

SIZES = {1: 10, 2: 30, 3: 90}  # of `s`, by its number of variables; mgcv's
MARGIN = 5  # knots in each variable of `t2`


@dataclass(frozen=True, eq=False, kw_only=True)
class Lines(Fixed):
    """What the penalty leaves free, for each level of `by`. A number brings its own column too."""

    nodes: tuple[Expression, ...]
    by: By
    splines: list[Spline]

    @property
    def numeric(self) -> frozenset[Expression]:
        return frozenset([*self.nodes, *filter(None, [self.by.number])])

    @property
    def categorical(self) -> frozenset[Expression]:
        return frozenset([bare(self.by.coding.node)] if self.by.coding else [])

    def spelt_out(self) -> Self:
        """`s(x, by=f)` beside `s(x)` is `s(x):f`."""
        name = ":".join([self.name, *(by.name for by in self.categorical)])
        return replace(self, name=name, factors=frozenset([name]))

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:], X = 1.0, coordinates(self.nodes, scope)
        for copy, own in enumerate(np.split(out, len(self.splines), axis=1)):
            own[:, bool(self.by.number) :] = self.splines[copy].lines(X)
            own *= self.by.multiplier(copy, scope)[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(
    Block,
    function="s",
    arguments="x y? z? k? by? bs? knots?",
    advice="A smooth for each level is s(x, by=f), and one of two variables t2(x, y).",
):
    """The basis functions under one penalty, for one level of `by`. They share an sd."""

    name: str  # `s(x)`, `s(x):f[a]` or `t2(x, y):x`
    whole: str  # the same, without what tells penalties apart
    nodes: tuple[Expression, ...]
    by: By
    copy: int
    spline: Spline
    penalty: int

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        if call.op == "s" and call.option("bs", "", str) == "fs":
            return GroupCurves.of_call(call, scope)
        nodes, by = variables_of(call), By.learn(call, scope)
        kind, width, learn = cls._basis(call, nodes, scope)
        check_size(len(by.suffixes) * width, len(scope))

        def states() -> list[State]:
            X = coordinates(nodes, scope)
            return [learn(X[by.rows(copy, scope)]).state for copy in range(len(by.suffixes))]

        made = [kind(state) for state in scope.memory.recall(call.source, states)]
        names = [node.name for node in nodes]
        period, days = made[0].state.get("period"), days_in(nodes[0], scope)
        cycle = f", {period * days:.4g} days" if period and days else ""  # a date has many cycles
        name = f"{call.op}({', '.join(names)}{cycle})"
        shared = {"source": call.source, "columns": frozenset(call.variables), "nodes": nodes}
        curves = [
            cls(
                name=name + suffix + part,
                whole=name + suffix,
                by=by,
                copy=copy,
                spline=made[copy],
                penalty=penalty,
                **shared,  # type: ignore[arg-type]
            )
            for copy, suffix in enumerate(by.suffixes)
            for penalty, part in enumerate(kind.penalty_names(names))
        ]
        return [*_lines(call, name, kind.line_names(names), by, made), *curves]

    @classmethod
    def _basis(
        cls, call: Expression, nodes: tuple[Expression, ...], scope: Scope
    ) -> tuple[type[Spline], int, Callable[[np.ndarray], Spline]]:
        """The kind of spline, its most columns, and how it is learnt from some rows."""
        basis, count = _checked_basis(call, len(nodes)), len(nodes)
        least = 4 if basis == "cc" else count + 2
        k = size(call, "k", SIZES[count], least=least)

        def learn(X: np.ndarray) -> Spline:
            if count > 1:
                _check_spread(call, X, scope, k if "k" in call.args else least)
                return ThinPlate.learn(X, min(k, len(np.unique(X, axis=0))))
            scope.varied(call, X[:, 0], k if "k" in call.args else least)
            most = min(k, len(np.unique(X)))
            if basis == "cc":
                return Cyclic.learn(X, most, _cycle(call, scope))
            return Cubic.learn(X, most)

        return (ThinPlate if count > 1 else Cyclic if basis == "cc" else Cubic), k - 1, learn

    @classmethod
    def relearnt(cls, old: list[State], learn: Callable[[], Any]) -> list[State]:
        """A cubic spline gets new knots, with each line in its old units. Others stay as they are.

        Several lines meet at their centres, which move.
        """
        new = learn()
        kept = [
            Cubic(own).in_units((was if len(old) == 1 else own)["centre"], was["spread"]).state
            if "centre" in was
            else was
            for own, was in zip(new, old, strict=False)
        ]
        return kept + new[len(old) :]

    def read(self, scope: Scope) -> Groups:
        Z, rows = np.zeros((len(scope), self.shape[1])), self.by.rows(self.copy, scope)
        Z[rows] = self.spline.curves(coordinates(self.nodes, scope)[rows], self.penalty)
        return Groups.single(Z * scope.column(self.by.number)[:, None] if self.by.number else Z)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        width = self.spline.curves(np.zeros((1, len(self.nodes))), self.penalty).shape[1]
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=self._keys)
        return sd, Parameter(f"r({self.name})", counting(width), sd=sd.name)

    @property
    def _keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([f"sd({self.name})", f"sd({self.whole})", "sd"]))

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        scaled = self.by.number and arrays.Z.any()
        unit = np.sqrt(np.square(arrays.Z).sum(axis=1).mean()) if scaled else 1
        return (weak_prior(typical.spread / unit),)

    @property
    def addends(self) -> list[str]:
        return [f"{self.effects[0].name}·basis"]

    @property
    def populations(self) -> list[tuple[str, str]]:
        period = self.spline.state.get("period")
        cycle = f", repeating every {period:g}" if period and " days)" not in self.name else ""
        return [(name, law + cycle) for name, law in super().populations]

    @property
    def coded(self) -> tuple[Expression, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorSmooth(
    Smooth, function="t2", arguments="x y z? k? by? bs?", advice="Write t2(x, y, by=f)."
):
    @classmethod
    def _basis(
        cls, call: Expression, nodes: tuple[Expression, ...], scope: Scope
    ) -> tuple[type[Spline], int, Callable[[np.ndarray], Spline]]:
        if set(np.atleast_1d(call.option("bs", "cr", str, list))) - {"cr", "tp"}:
            raise ModelError(f"In {call.source}, leave out bs: t2 multiplies cubic splines.")
        given = np.atleast_1d(call.option("k", MARGIN, int, list))
        if given.dtype.kind != "i" or len(given) not in (1, len(nodes)) or given.min() < 3:
            raise ModelError(f"In {call.source}, k is a whole number from 3 up, or one for each.")
        ks = np.resize(given, len(nodes)).tolist()
        width = int(np.prod(ks, dtype=object))
        limits.within(width, 5 * limits.BASIS, f"columns in {call.source}", "Lower k.")

        def learn(X: np.ndarray) -> Spline:
            pairs = list(zip(X.T, ks, strict=True))
            for x, k in pairs:
                scope.varied(call, x, k if "k" in call.args else 3)
            return splines.Tensor.learn(X, [min(k, len(np.unique(x))) for x, k in pairs])

        return splines.Tensor, width, learn


def variables_of(call: Expression) -> tuple[Expression, ...]:
    nodes = tuple(call.args[key] for key in "xyz" if key in call.args)
    if constant := next((node for node in nodes if not node.variables), None):
        raise ModelError(
            f"In {call.source}, {constant.source} is no column. Name a setting, as in k=10."
        )
    if len(set(nodes)) < len(nodes):
        raise ModelError(f"{call.source} has one variable twice.")
    return nodes


def _lines(call: Expression, name: str, own: list[str], by: By, made: list[Spline]) -> list[Lines]:
    if by.number:
        name, own = name + by.suffixes[0], ["1", *own]
    if not own:
        return []
    levels = tuple(own) if len(own) > 1 else None
    if by.coding:
        cells = ([level, line][: 1 + (len(own) > 1)] for level in by.coding.levels for line in own)
        levels = tuple(map(", ".join, cells))
    about = (name, levels, frozenset([name]), frozenset(call.variables), call.source, (call,))
    return [Lines(*about, nodes=variables_of(call), by=by, splines=made)]


def _checked_basis(call: Expression, variables: int) -> str:
    """In one variable, mgcv's default thin plate spline has the cubic spline's penalty."""
    x, basis = call.args["x"].source, call.option("bs", "tp", str)
    if basis == "re":
        raise ModelError(f"Cannot use bs='re'. An intercept for each level is (1 | {x}).")
    if basis not in (("tp",) if variables > 1 else ("tp", "cr", "cc")):
        raise ModelError(
            f"Cannot use {call.source}. Write s({x}), s({x}, y) or t2({x}, y); "
            f's({x}, bs="cc") for a cycle; or s({x}, g, bs="fs") for a curve in each group.'
        )
    if "knots" in call.args and basis != "cc":
        raise ModelError(f'In {call.source}, knots are the two ends of a cycle, with bs="cc".')
    return str(basis)


def _check_spread(call: Expression, X: np.ndarray, scope: Scope, least: int) -> None:
    for x in X.T:
        scope.varied(call, x, 2)
    if np.linalg.eigvalsh(np.corrcoef(X.T))[0] < 1e-10:
        raise ModelError(f"The variables of {call.source} lie on a line or a plane. Drop one.")
    scope.varied(call, np.unique(X, axis=0, return_inverse=True)[1].astype(float), least)


def _cycle(call: Expression, scope: Scope) -> tuple[float, float]:
    """Two values that are the same point of the cycle. Dates count in days, and cycle yearly.

    Months 1 to 12 and hours 0 to 23 come round one step after the last, and 0 to 360 at the last.
    """
    x, days = scope.column(call.args["x"]), days_in(call.args["x"], scope)
    if (given := call.option("knots", None, list)) is not None:
        if len(given) != 2 or any(isinstance(end, str) for end in given) or given[0] >= given[1]:
            raise ModelError(f"In {call.source}, knots are a cycle's two ends, as in c(0, 24).")
        return given[0] / (days or 1.0), given[1] / (days or 1.0)
    if days:
        if np.ptp(x) * days < 0.9 * YEAR:
            raise ModelError(
                f"{call.source} would repeat every year, and the data span less. Give the cycle in "
                "days: knots=c(0, 1) for a day, or c(0, 7) for a week."
            )
        return 0.0, YEAR / days
    low, high = float(x.min()), float(x.max())
    counted = not (x % 1).any() and (high - low) % 12
    return low, high + (float(np.diff(np.unique(x)).min()) if counted else 0)
