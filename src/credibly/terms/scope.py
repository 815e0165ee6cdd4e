"""The interpreter of expressions, and the memory that makes new rows meet the fit's transforms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from credibly.data.factors import Factor, cross, label, positions
from credibly.data.times import Times
from credibly.errors import ModelError, listing, rows_at_fault, unknown
from credibly.formula import limits
from credibly.formula.expressions import COMPARISONS, Expression, bare
from credibly.formula.functions import ADDITIONS, SUMMARIES, TERMS, evaluate
from credibly.formula.matrices import Matrix
from credibly.formula.tokens import quote
from credibly.terms import bases, ranks

type Value = np.ndarray | Factor

_RESERVED = ("Intercept", "1", "slopes", "sd", "cor")


@dataclass
class Memory:
    """What transforms and codings learnt from the training rows, keyed by their formula text."""

    values: dict[str, Any]  # JSON-safe
    learning: bool = False
    _positions: dict[str, dict[str, int]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def new(self) -> bool:
        """Whether the formula has just been typed, so that its writer can say what it means."""
        return self.learning

    def recall(self, key: str, learn: Callable[[], Any]) -> Any:
        if self.learning and key not in self.values:
            self.values[key] = learn()
        return self.values[key]

    def positions(self, key: str) -> dict[str, int]:
        """Where each label lies in a remembered list of levels."""
        if key not in self._positions:
            self._positions[key] = positions(self.values[key])
        return self._positions[key]


@dataclass
class Scope:
    """Complete rows, on which expressions are evaluated."""

    operands: Mapping[str, Value]
    index: pd.Index
    memory: Memory
    times: Mapping[str, Times]
    parameters: tuple[str, ...] = ()  # the family's
    prefixes: tuple[str, ...] = ()  # that the names of other formulas' coefficients have
    matrices: Mapping[str, Matrix] = field(default_factory=dict)  # by their names in formulas
    ordered: frozenset[str] = frozenset()  # the columns whose levels have an order
    residual: bool = False  # whether this formula's outcome is its predictor plus normal errors
    whole: bool = True  # false within a branch of `ifelse`
    _found: dict[str, Value] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    def name(self, node: Expression) -> str:
        """A variable's name in results: without back-ticks, unless it could be a parameter's."""
        if node.op == ranks.MONOTONIC:
            return ranks.name_of(node)
        node = bare(node)
        taken = node.name in (*_RESERVED, *self.parameters)
        taken |= node.name.startswith(("sd(", "cor(", "r(", *self.prefixes))
        return quote(node.name, always=True) if taken and node.op == "column" else node.name

    def value(self, node: Expression) -> Value:
        """A factor, or a finite array: a scalar, a number for each row, or a basis."""
        if node.source not in self._found:
            with np.errstate(all="ignore"):
                value = self._evaluate(node)
            if not isinstance(value, Factor):
                self.require(node, np.isfinite(value), "finite")
            self._found[node.source] = value
        return self._found[node.source]

    def number(self, node: Expression) -> np.ndarray:
        """One number, or one for each row."""
        value = self.value(node)
        if isinstance(value, Factor):
            raise ModelError(
                f"{node.source} must be numbers here, but has the levels {listing(value.labels)}. "
                "Give each its number first, with pd.to_numeric or the column's .map({...})."
            )
        if value.ndim > 1:
            raise ModelError(f"{node.source} has several columns, so it must be a term of its own.")
        return value if value.dtype.kind in "fc" else value.astype(np.float64)

    def column(self, node: Expression) -> np.ndarray:
        """A number for each row."""
        value = self.number(node)
        return value if value.ndim else np.full(len(self), value)

    def factor(self, node: Expression) -> Factor:
        """A label for each row. Those of a grouping `a:b` are its combinations."""
        if node.op == ":":
            return cross([self.factor(own) for own in _crossed(node)])
        if isinstance(word := node.literal(), str):
            return Factor(np.zeros(len(self), dtype=np.int64), [word])
        value = self.value(node)
        if isinstance(value, Factor):
            return value
        return Factor.of(value if value.ndim == 1 else self.column(node))

    def matrix(self, node: Expression) -> Matrix:
        """The user's matrix that an argument names."""
        if node.op != "matrix":
            raise ModelError(
                f"{node.source} must name a matrix. Give one to Model, as matrices={{'A': frame}}, "
                "and write A in its place."
            )
        return self.matrices[node.value]

    def cells(self, name: str) -> pd.Series:
        """A data column, to be shown in a message."""
        cells = self.operands[name]
        shown = np.array(cells.labels, object)[cells.codes] if isinstance(cells, Factor) else cells
        return pd.Series(shown, self.index)

    def require(self, node: Expression, good: np.ndarray, wanted: str) -> None:
        """Refuse the rows that are not good, showing the data behind them."""
        if good.all():
            return
        if good.ndim == 0 or not node.variables:
            raise ModelError(f"{node.source} must be {wanted}.")
        name = node.variables[0]
        rows = rows_at_fault(self.cells(name), ~good.reshape(len(self), -1).all(axis=1))
        raise ModelError(
            f"{node.source} must be {wanted}. See {name!r} in {rows}. Mend or drop those rows, or "
            "change the formula."
        )

    def varied(self, node: Expression, x: np.ndarray, least: int) -> np.ndarray:
        """Training values, if there are enough different ones for a transform to learn from."""
        if len(np.unique(x[:1000])) < least and (found := len(np.unique(x))) < least:
            raise ModelError(
                f"{node.source} needs at least {least} different values to learn from, but the "
                f"data have {found}. Use a simpler term, or more rows."
            )
        with np.errstate(all="ignore"):
            if least > 1 and not 0 < x.std() < np.inf:
                raise ModelError(f"The numbers in {node.source} are too extreme. Rescale them.")
        return x

    def _evaluate(self, node: Expression) -> Value:
        op, args = node.op, node.args
        if op == "column":
            return self.operands[node.value]
        if op == "matrix":
            raise ModelError(
                f"{node.source} is one of the matrices, and cannot stand for a column. If a column "
                "has that name too, rename the matrix."
            )
        if op in COMPARISONS and (compared := self._compared_with_date(node)) is not None:
            return compared
        if op in ("==", "!=", "%in%") and (matches := self._matches(node)) is not None:
            return ~matches if op == "!=" else matches
        if op in SUMMARIES:
            return np.asarray(self._summary(op, node))
        if op == "I":
            return self.value(args["x"])
        if op == ranks.MONOTONIC:
            return ranks.ranks(node, self)
        if op == "ifelse":
            return self._either(node)
        if op == "C":
            return self.factor(args["x"])
        if op in ("center", "scale"):
            return self._standardised(node)
        if op in ("poly", "bs", "ns"):
            return self._polynomial(node) if op == "poly" else self._spline(node)
        if op in (*ADDITIONS, *TERMS, "offset"):
            place = "after `y |`" if op in ADDITIONS else "alone"
            raise ModelError(f"{node.source} cannot stand here. It belongs {place}.")
        return evaluate(node, self.number)

    def _either(self, node: Expression) -> Value:
        """Each branch meets only its own rows, so `ifelse(x > 0, log(x), 0)` is allowed."""
        test = self.column(node.args["x"]) != 0
        words = positions(sorted(_words(node)))
        found = np.empty(len(self), dtype=np.int64 if words else np.float64)
        for rows, branch in ((test, node.args["yes"]), (~test, node.args["no"])):
            for part in branch.walk() if self.memory.learning and self.whole else ():
                if part.op in (*SUMMARIES, "center", "scale"):
                    self.value(part)  # what is learnt is learnt from all the rows
            operands = {name: _take(self.operands[name], rows) for name in branch.variables}
            scope = Scope(operands, self.index[rows], self.memory, self.times, whole=False)
            found[rows] = scope.factor(branch).recode(words)[0] if words else scope.column(branch)
        return Factor(found, list(words)) if words else found

    def _compared_with_date(self, node: Expression) -> np.ndarray | None:
        """`day >= '2020-03-01'`; None for any other comparison."""
        args = node.operands
        times = [self.times[a.value] for a in args if a.op == "column" and a.value in self.times]
        if not times:
            return None

        def side(arg: Expression) -> np.ndarray:
            date = arg.literal()
            return np.asarray(times[0].at(date)) if isinstance(date, str) else self.number(arg)

        return evaluate(node, side)

    def _matches(self, node: Expression) -> np.ndarray | None:
        """Compare with written levels, or two factors; None if this compares two numbers."""
        x, y = sorted(node.operands, key=lambda arg: not arg.variables)
        wanted = y.literal()
        if wanted is None and node.op == "%in%":
            raise ModelError(f"In {node.source}, write a list after %in%, such as ['a', 'b'].")
        if not isinstance(self.value(x), Factor) and not isinstance(wanted, str | list):
            return None
        factor = self.factor(x)
        if wanted is None:
            other = self.factor(y)
            return factor.recode(positions(other.labels))[0] == other.codes
        values = wanted if isinstance(wanted, list) else [wanted]
        if not isinstance(self.value(x), Factor):
            if any(isinstance(value, str) for value in values):
                raise ModelError(f"In {node.source}, {x.name} is numbers. Leave out the quotes.")
            return np.isin(self.column(x), values)
        labels, key = [label(value) for value in values], f"compared {x.source}"
        known = self.memory.recall(key, lambda: list(factor.labels))
        for name in (*labels, *factor.compact().labels):
            if name not in self.memory.positions(key):
                raise unknown(f"level of {x.name} called", name, known)
        return np.array([name in labels for name in factor.labels], dtype=bool)[factor.codes]

    def _summary(self, kind: str, node: Expression) -> float:
        def learn() -> float:
            x = self.varied(node, self.column(node.args["x"]), 2 if kind == "sd" else 1)
            return float(SUMMARIES[kind](x))

        return float(self.memory.recall(f"{kind}({node.args['x'].source})", learn))

    def _standardised(self, node: Expression) -> np.ndarray:
        x = self.column(node.args["x"])
        centred = node.option("center", True, bool)
        if not node.option("scale", node.op == "scale", bool):
            return x - self._summary("mean", node) if centred else x
        if not centred:
            raise ModelError(f"Write I(x/sd(x)) in place of {node.source}.")
        return (x - self._summary("mean", node)) / self._summary("sd", node)

    def _polynomial(self, node: Expression) -> np.ndarray:
        x, degree = self.column(node.args["x"]).real, size(node, "degree", 1, least=1)
        limits.within(len(x) * degree, limits.CELLS, f"numbers in {node.source}", "Use fewer rows.")
        if node.option("raw", False, bool):
            return x[:, None] ** np.arange(1, degree + 1)
        state = self.memory.recall(
            node.source, lambda: bases.learn_polynomial(self.varied(node, x, degree + 1), degree)
        )
        return bases.polynomial(x, degree, state)

    def _spline(self, node: Expression) -> np.ndarray:
        """R's `bs`, or its `ns`, whose two constraints leave as many columns as degree 1 has."""
        x = self.column(node.args["x"]).real
        degree = size(node, "degree", 3, least=1) if node.op == "bs" else 1
        pieces = size(node, "df", degree, least=degree) - degree + 1
        given = node.option("knots", None, list, int, float)

        def learn() -> list[float]:
            knots = np.quantile(self.varied(node, x, 2), np.linspace(0, 1, pieces + 1)).tolist()
            if given is not None:
                inner = given if isinstance(given, list) else [given]
                if "df" in node.args or any(isinstance(knot, str) for knot in inner):
                    raise ModelError(f"In {node.source}, give either df or a list of numbers.")
                knots = [knots[0], *sorted(map(float, inner)), knots[-1]]
            if min(np.diff(knots)) <= 0:
                raise ModelError(
                    f"The knots of {node.source} must differ and lie inside the data's range, "
                    f"but are {listing(knots)}. Lower df, or give other knots=[...]."
                )
            return knots

        knots = self.memory.recall(node.source, learn)
        limits.within(len(knots), limits.BASIS, f"knots in {node.source}", "Use fewer.")
        return bases.b_splines(x, knots, degree) if node.op == "bs" else bases.natural(x, knots)


def _crossed(node: Expression) -> list[Expression]:
    return [own for side in node.operands for own in _crossed(side)] if node.op == ":" else [node]


def _words(node: Expression) -> set[str]:
    """The labels that `ifelse` chooses among, if every branch ends in one."""
    if node.op != "ifelse":
        return {word} if isinstance(word := node.literal(), str) else set()
    yes, no = _words(node.args["yes"]), _words(node.args["no"])
    return yes | no if yes and no else set()


def _take(value: Value, rows: np.ndarray) -> Value:
    return Factor(value.codes[rows], value.labels) if isinstance(value, Factor) else value[rows]


def size(node: Expression, key: str, default: int, *, least: int) -> int:
    """A whole-number setting that decides how many columns a basis has."""
    value: int = node.option(key, default, int)
    if not least <= value <= limits.BASIS:
        raise ModelError(f"In {node.source}, {key} must be from {least} to {limits.BASIS}.")
    return value
