"""Predictors whose true values are parameters.

A design matrix holds a stand-in for each such value. This term adds what the true values change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from credibly.data.columns import Numbers
from credibly.design import Design, Predictor, as_frame
from credibly.design.learnt import Learnt
from credibly.errors import ModelError
from credibly.formula.expressions import column
from credibly.kernels import Tensor
from credibly.model import Spec, Variable
from credibly.terms import Fixed, Term
from credibly.terms.declaring import Graph
from credibly.terms.fixed import matrix
from credibly.terms.scope import Scope

PLACE = "_place"  # a column that tells the fitted rows apart, whatever else is done to them


class Cells(NamedTuple):
    others: np.ndarray  # the terms' columns, without their uncertain factors
    given: np.ndarray  # (rows, uncertain columns): the stand-ins
    codes: np.ndarray  # the same shape: which of the column's parameters each is, or -1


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
        """Whether no two uncertain columns multiply each other."""
        return all(len(term.variables & self.columns) == 1 for term in self.products)

    def read(self, scope: Scope) -> Cells:
        rest = [
            replace(t, multipliers=tuple(m for m in t.multipliers if m.node not in self._nodes))
            for t in self.products
        ]
        given = np.column_stack([scope.column(node) for node in self._nodes])
        codes = np.full(given.shape, -1)
        for at, name in enumerate(self.names):
            if name in self.stand_ins and self.stand_ins[name].places:
                places, values = map(np.array, self.stand_ins[name])
                own = scope.column(column(PLACE))
                found = np.searchsorted(places, own).clip(max=len(places) - 1)
                # A row whose column has been set to another value is certain there.
                same = (places[found] == own) & (values[found] == given[:, at])
                codes[same, at] = found[same]
        return Cells(matrix(rest, scope), given, codes)

    @cached_property
    def _nodes(self) -> tuple:
        return tuple(map(column, self.names))

    def slopes(
        self, values: Mapping[str, Tensor], cells: Cells
    ) -> Iterator[tuple[list[str], Tensor]]:
        """Each product of uncertain columns, and what multiplies it."""
        start = 0
        for term in self.products:
            coefficient, first = values[self.prefix + term.name], start
            start += len(term.labels)
            if term.levels is not None:
                slope = coefficient @ cells.others[:, first:start].T
            else:
                slope = coefficient[..., None]
                slope = slope * cells.others[:, first] if len(term.tree) > 1 else slope
            yield [name for name in self.names if name in term.variables], slope

    def shift(
        self, values: Mapping[str, Tensor], cells: Cells, true: Mapping[str, Tensor]
    ) -> Tensor:
        """What the linear predictor gains when these values take the stand-ins' place."""
        given = {name: cells.given[:, at] for at, name in enumerate(self.names)}
        return sum(
            slope * (prod(true.get(n, given[n]) for n in names) - prod(given[n] for n in names))
            for names, slope in self.slopes(values, cells)
            if true.keys() & names
        )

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


def variable_of(name: str, stand_ins: StandIns) -> Variable:
    return Variable(f"true({name})", tuple(map(str, stand_ins.places)), varying=True)


@dataclass(frozen=True, eq=False)
class _UncertainDesign(Design):
    stand_ins: Mapping[str, StandIns] = field(default_factory=dict)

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


def with_uncertain(spec: Spec, saved: Mapping[str, Sequence[list]]) -> Spec:
    """The specification that predicts from draws of these columns' true values."""
    old, stand_ins = spec.design, {name: StandIns(*own) for name, own in saved.items()}
    learnt = {own.name: getattr(old, own.name) for own in fields(Learnt)}
    learnt["trees"] = replace(old.trees, family_columns=(*old.trees.family_columns, PLACE))
    learnt["types"] = {**old.types, PLACE: Numbers(boolean=False)}
    design = _UncertainDesign(**learnt, stand_ins=stand_ins)
    defaults = {
        key: replace(own, terms=(*own.terms, ()))
        if Uncertain.within(old.predictors[key], stand_ins)
        else own
        for key, own in spec.defaults.predictors.items()
    }
    return replace(spec, design=design, defaults=replace(spec.defaults, predictors=defaults))
