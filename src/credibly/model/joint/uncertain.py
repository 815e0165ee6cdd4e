"""Predictors whose true values are parameters.

A design matrix holds a stand-in for each such value. This term adds what the true values change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from operator import add, mul, neg, truediv
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from credibly.data.columns import Numbers
from credibly.design import Design, Predictor, as_frame
from credibly.design.learnt import Learnt
from credibly.errors import ModelError
from credibly.formula.expressions import Expression, column
from credibly.formula.functions import ELEMENTWISE
from credibly.kernels import Tensor
from credibly.model import Spec, Variable
from credibly.terms import Fixed, Term
from credibly.terms.declaring import Graph
from credibly.terms.fixed import matrix
from credibly.terms.scope import Scope

PLACE = "_place"  # a column that tells the fitted rows apart, whatever else is done to them

_OPERATIONS: dict[str, Any] = {
    **{"I": lambda x: x, "negative": neg, "+": add, "*": mul, "/": truediv, "^": pow},
    **{name: ELEMENTWISE[name] for name in ("log", "sqrt")},
}


class Cells(NamedTuple):
    others: np.ndarray  # the terms' columns, without their uncertain factors
    given: np.ndarray  # (rows, uncertain columns): the stand-ins
    codes: np.ndarray  # the same shape: which of the column's parameters each is, or -1

    @property
    def unknown(self) -> np.ndarray:
        """The rows that have any such parameter."""
        return (self.codes >= 0).any(axis=1)


class StandIns(NamedTuple):
    """Where one column is uncertain, in rising order of `PLACE`, and what stands there."""

    places: list[int]
    values: list[float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Uncertain(Term):
    names: tuple[str, ...]  # of the uncertain columns
    products: tuple[Fixed, ...]  # the population terms that they are in
    stand_ins: Mapping[str, StandIns] = field(default_factory=dict)
    parameters = ()

    @classmethod
    def within(cls, predictor: Predictor, uncertain: Mapping[str, Any]) -> Self | None:
        products = tuple(term for term in predictor.fixed if term.variables & uncertain.keys())
        names = tuple(name for name in uncertain if any(name in t.variables for t in products))
        source = " + ".join(f"mi({name})" for name in names)
        term = cls(source=source, columns=frozenset(names), names=names, products=products)
        return term if names else None

    @property
    def is_linear(self) -> bool:
        """Whether each product has just one uncertain column, as it stands."""
        return all([node.op for node in self._factors(t)] == ["column"] for t in self.products)

    def _factors(self, product: Fixed) -> list[Expression]:
        return [node for node in product.tree if self.columns & {*node.variables}]

    def read(self, scope: Scope) -> Cells:
        rest = [
            replace(
                t, multipliers=tuple(m for m in t.multipliers if m.node not in self._factors(t))
            )
            for t in self.products
        ]
        given = np.column_stack([scope.column(column(name)) for name in self.names])
        codes = np.full(given.shape, -1)
        for at, name in enumerate(self.names):
            if name in self.stand_ins and self.stand_ins[name].places:
                places, values = map(np.array, self.stand_ins[name])
                own = scope.column(column(PLACE))
                found = np.searchsorted(places, own).clip(max=len(places) - 1)
                # A column that has been set is certain, even in a row that had that very value.
                same = (places[found] == own) & (values[found] == given[:, at])
                same &= ~np.isin(given[:, at], given[~same, at])
                codes[same, at] = found[same]
        return Cells(matrix(rest, scope), given, codes)

    def _each(self, cells: Cells) -> Iterator[tuple[Fixed, Tensor]]:
        """Each product, and its columns without their uncertain factors."""
        ends = np.cumsum([0, *(len(term.labels) for term in self.products)]).tolist()
        for term, start, end in zip(self.products, ends, ends[1:], strict=False):
            yield term, cells.others[:, start:end]

    def slopes(self, values: Mapping[str, Tensor], cells: Cells) -> Iterator[tuple[Fixed, Tensor]]:
        """Each product, and what multiplies its uncertain factors."""
        for term, others in self._each(cells):
            coefficient = values[self.prefix + term.name]
            if term.levels is not None:
                yield term, coefficient @ others.T
            else:
                slope = coefficient[..., None]
                yield term, slope * others[:, 0] if len(term.tree) > 1 else slope

    def _change(self, product: Fixed, cells: Cells, true: Mapping[str, Tensor]) -> Tensor:
        """In a product's uncertain factors, when these values take the stand-ins' place."""
        given = {name: cells.given[:, at] for at, name in enumerate(self.names)}
        new, old = (
            reduce(mul, (_value(node, own) for node in self._factors(product)))
            for own in (given | dict(true), given)
        )
        return new - old

    def shift(
        self, values: Mapping[str, Tensor], cells: Cells, true: Mapping[str, Tensor]
    ) -> Tensor:
        """What the linear predictor gains by that."""
        return sum(
            slope * self._change(term, cells, true)
            for term, slope in self.slopes(values, cells)
            if true.keys() & term.variables
        )

    def matrix(
        self, predictor: Predictor, X: np.ndarray, cells: Cells, true: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """The design matrix with one value for each row in the stand-ins' place."""
        X = X.copy()
        for term, others in self._each(cells):
            X[:, predictor.columns[term.name]] += others * self._change(term, cells, true)[:, None]
        return X

    def linear_slopes(
        self, values: Mapping[str, Tensor], cells: Cells
    ) -> Iterator[tuple[str, Tensor]]:
        """`slopes` by their uncertain columns, if it `is_linear`."""
        return ((self._factors(term)[0].value, own) for term, own in self.slopes(values, cells))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable_of(name, self.stand_ins[name]) for name in self.names)

    def contribution(self, values: Mapping[str, Tensor], arrays: Cells) -> Tensor:
        true = {
            name: np.where(codes >= 0, values[variable.name][:, codes], given)
            for name, variable, codes, given in zip(
                self.names, self.variables, arrays.codes.T, arrays.given.T, strict=True
            )
        }
        return self.shift(values, arrays, true)

    def declare(self, graph: Graph) -> None:
        raise ModelError(
            f"An outcome that depends on the true values of {self.names[0]!r} cannot be refitted "
            "apart from their model."
        )

    @property
    def addends(self) -> list[str]:
        return []


def _value(node: Expression, columns: Mapping[str, Tensor]) -> Tensor:
    """On arrays or on tensors."""
    if node.op in ("column", "literal"):
        return columns[node.value] if node.op == "column" else node.value
    parts = [_value(operand, columns) for operand in node.operands]
    return _OPERATIONS[node.op](*parts) if len(parts) == 1 else reduce(_OPERATIONS[node.op], parts)


def variable_of(name: str, stand_ins: StandIns) -> Variable:
    return Variable(f"true({name})", tuple(map(str, stand_ins.places)), varying=True)


@dataclass(frozen=True, eq=False)
class _UncertainDesign(Design):
    stand_ins: Mapping[str, StandIns] = field(default_factory=dict)
    incomplete: Sequence[int] = ()  # the places of the rows that lack the outcome or a predictor

    def __post_init__(self, training: Scope | None) -> None:
        super().__post_init__(training)
        for key, own in self.predictors.items():
            if term := Uncertain.within(own, self.stand_ins):
                term = replace(term, stand_ins=self.stand_ins)
                self.predictors[key] = replace(own, terms=(*own.terms, term))

    def read(self, data: Any, **options: Any) -> Any:  # type: ignore[override]
        """New rows are none of the fitted ones."""
        data = as_frame(data)
        return super().read(data if PLACE in data else data.assign(**{PLACE: -1}), **options)


def recorded(design: Design, frame: pd.DataFrame) -> np.ndarray:
    """Which of a fit's rows hold only what was observed, and so can be drawn as data."""
    if not isinstance(design, _UncertainDesign):
        return np.ones(len(frame), bool)
    return ~np.isin(frame[PLACE], design.incomplete)


def with_uncertain(spec: Spec, saved: Mapping[str, Any]) -> Spec:
    """The specification that predicts from draws of some columns' true values."""
    old, stand_ins = spec.design, {name: StandIns(*own) for name, own in saved["columns"].items()}
    learnt = {own.name: getattr(old, own.name) for own in fields(Learnt)}
    learnt["trees"] = replace(old.trees, family_columns=(*old.trees.family_columns, PLACE))
    learnt["types"] = {**old.types, PLACE: Numbers(boolean=False)}
    design = _UncertainDesign(**learnt, stand_ins=stand_ins, incomplete=saved["incomplete"])
    defaults = {
        key: replace(own, terms=(*own.terms, ()))
        if Uncertain.within(old.predictors[key], stand_ins)
        else own
        for key, own in spec.defaults.predictors.items()
    }
    return replace(spec, design=design, defaults=replace(spec.defaults, predictors=defaults))
