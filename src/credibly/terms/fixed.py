"""Fixed terms: products of variables, as named columns of a matrix."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import numpy as np

from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.algebra import Product, written
from credibly.formula.expressions import Expression, variables
from credibly.terms.codings import Coding, Truth, bare, learn_coding
from credibly.terms.scope import Scope

type Margins = set[frozenset[Expression]]  # sets of factors whose cells earlier terms span


@dataclass(frozen=True)
class Multiplier:
    """One variable of a term, and which of its columns each of the term's columns uses."""

    node: Expression
    coding: Coding | Truth | None
    reduced: bool  # it takes its contrast, and not a column for each level
    picks: np.ndarray

    def columns(self, scope: Scope) -> np.ndarray:
        if self.coding:
            return self.coding.columns(scope, self.picks, reduced=self.reduced)
        value = np.asarray(scope.value(self.node), dtype=np.float64)
        return value[:, self.picks] if value.ndim == 2 else value.reshape(-1, 1)


@dataclass(frozen=True)
class Fixed:
    """Neighbouring columns of the design matrix under one name: a product of variables.

    A term whose columns are made in another way overrides `fill`, `numeric` and `categorical`.
    """

    name: str  # `Intercept`, `x`, `log(x)`, `f`, `x:f`; `f` also for `C(f)` and `factor(f)`
    levels: tuple[str, ...] | None  # a label for each column, or None for one plain number
    factors: frozenset[str]  # the names that are multiplied; empty for the intercept
    variables: frozenset[str]  # the data columns that it reads
    source: str  # formula text, for display
    tree: tuple[Expression, ...] = ()  # the expressions that are multiplied
    leans_on: frozenset[str] = frozenset()  # the terms that stand in for columns left out of it
    multipliers: tuple[Multiplier, ...] = field(default=(), compare=False, repr=False)

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each column, as summary row and prior key."""
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels)

    @property
    def numeric(self) -> frozenset[Expression]:
        return frozenset(own.node for own in self.multipliers if not own.coding)

    @property
    def categorical(self) -> frozenset[Expression]:
        return frozenset(bare(own.node) for own in self.multipliers if own.coding)

    def spelt_out(self) -> Self:
        """Named so as not to clash: a column called `log(x)` gets its back-ticks back."""
        names = [bare(node).source for node in self.tree]
        return replace(self, name=":".join(names), factors=frozenset(names))

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:] = self.multipliers[0].columns(scope) if self.multipliers else 1.0
        for own in self.multipliers[1:]:
            with np.errstate(over="ignore", invalid="ignore"):
                out *= own.columns(scope)
            scope.require(own.node, np.isfinite(out), f"small enough for {self.name}")


def counting(n: int) -> tuple[str, ...]:
    return tuple(str(at + 1) for at in range(n))


def check_size(columns: int, rows: int) -> None:
    advice = "Use fewer terms or levels; a factor with many levels fits as (1 | group)."
    limits.within(columns, limits.COLUMNS, "columns in the design matrix", advice)
    what = f"numbers in a design matrix of {rows:,} rows and {columns:,} columns"
    limits.within(rows * columns, limits.CELLS, what, advice)


def column_labels(terms: Iterable[Fixed]) -> tuple[str, ...]:
    return tuple(label for term in terms for label in term.labels)


def matrix(terms: Sequence[Fixed], scope: Scope) -> np.ndarray:
    """The terms' columns side by side."""
    widths = [len(term.labels) for term in terms]
    X, start = np.empty((len(scope), sum(widths)), order="F"), 0
    for term, width in zip(terms, widths, strict=True):
        term.fill(X[:, start : start + width], scope)
        start += width
    return X


def learn_fixed(
    products: Sequence[Product],
    scope: Scope,
    intercept: str,
    given: Mapping[Product, Sequence[Fixed]] = {},
) -> list[Fixed]:
    """Code each product so that it adds just what those before it do not span.

    The products in `given` are terms of their own, and bring those columns.
    """
    spanned: dict[frozenset[Expression], Margins] = {}  # by the numbers that multiply them
    terms: list[Fixed] = []
    width = 0
    for nodes in products:
        added = given[nodes] if nodes in given else [_coded(nodes, spanned, scope, intercept)]
        terms += added
        width += len(column_labels(added))
        check_size(width, len(scope))
    return _named_apart(terms)


def _span(factors: frozenset[Expression], spanned: Margins) -> None:
    """The cells of some factors span those of each subset too."""
    if factors not in spanned:
        spanned.add(factors)
        for factor in factors:
            _span(factors - {factor}, spanned)


def _coded(
    nodes: Product, spanned: dict[frozenset[Expression], Margins], scope: Scope, intercept: str
) -> Fixed:
    """R's rule: a factor takes its contrast if the term without it is already spanned.

    Where that alone gives collinear columns, as for `f:g` beside an intercept, the cells are
    left out whose non-reference factors an earlier term spans.
    """
    names, codings = [*map(scope.name, nodes)], [learn_coding(node, scope) for node in nodes]
    factors = frozenset(bare(coding.node) for coding in codings if coding)
    numbers = frozenset(node for node, coding in zip(nodes, codings, strict=True) if not coding)
    earlier = spanned.setdefault(numbers, set())
    if len(factors) + len(numbers) < len(nodes) or factors in earlier:
        raise _twice([":".join(names)])
    reduced = [c is not None and factors - {bare(c.node)} in earlier for c in codings]
    choices = [_choices(n, c, r, scope) for n, c, r in zip(nodes, codings, reduced, strict=True)]
    check_size(math.prod(map(len, choices)), len(scope))

    def is_new(cell: tuple[int, ...]) -> bool:
        moved = [bare(c.node) for c, at in zip(codings, cell, strict=True) if c and at != c.omitted]
        return frozenset(moved) not in earlier

    cells = [cell for cell in product(*choices) if is_new(cell)]
    picks = np.array(cells, dtype=np.int64).reshape(len(cells), len(nodes)).T
    labelled = [[choice[at] for choice, at in zip(choices, cell, strict=True)] for cell in cells]
    levels = tuple(", ".join(name for name in cell if name is not None) for cell in labelled)
    _span(factors, earlier)
    return Fixed(
        name=":".join(names) or intercept,
        levels=None if all([*choice.values()] == [None] for choice in choices) else levels,
        factors=frozenset(names),
        variables=frozenset(variables(nodes)),
        source=written(nodes),
        tree=nodes,
        multipliers=tuple(map(Multiplier, nodes, codings, reduced, picks)),
    )


def _choices(
    node: Expression, coding: Coding | Truth | None, reduced: bool, scope: Scope
) -> dict[int, str | None]:
    """A variable's columns, with their labels."""
    if coding:
        return coding.labels(reduced=reduced)
    shape = np.shape(scope.value(node))  # type: ignore[arg-type]
    return dict(enumerate(counting(shape[1]))) if len(shape) == 2 else {0: None}


def _named_apart(terms: list[Fixed]) -> list[Fixed]:
    """Spell out a term that is named like another."""
    if clashes := _clashes(terms):
        terms = [t.spelt_out() if t.tree and clashes & {t.name, *t.labels} else t for t in terms]
        if clashes := _clashes(terms):
            raise _twice(sorted(clashes))
    return terms


def _clashes(terms: list[Fixed]) -> set[str]:
    names = Counter(column_labels(terms))
    names.update(term.name for term in terms if term.levels is not None)
    return {name for name, count in names.items() if count > 1}


def _twice(names: list[str]) -> ModelError:
    return ModelError(f"The formula gives {listing(names)} twice. Keep one form of each variable.")
