"""Fixed terms: products of variables, as named columns of a matrix."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Protocol

import numpy as np

from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.algebra import Product
from credibly.formula.expressions import Expression, variables
from credibly.formula.tokens import quote
from credibly.terms.codings import Coding, Truth, bare, learn_coding
from credibly.terms.scope import Scope

type Namer = Callable[[Expression], str]


@dataclass(frozen=True)
class Fixed:
    """A fixed term: neighbouring columns of the design matrix under one name."""

    name: str  # `Intercept`, `x`, `log(x)`, `f`, `x:f`; `f` also for `C(f)` and `factor(f)`
    levels: tuple[str, ...] | None  # a label for each column, or None for one plain number
    factors: frozenset[str]  # the names that are multiplied; empty for the intercept
    variables: frozenset[str]  # the data columns that it reads
    source: str  # formula text, for display
    tree: tuple[Expression, ...] = ()  # the expressions that are multiplied
    leans_on: frozenset[str] = frozenset()  # the terms that stand in for columns left out of it

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each column, as summary row and prior key."""
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels)


class Columns(Protocol):
    """A fixed term, and how rows give its columns."""

    @property
    def term(self) -> Fixed: ...
    @property
    def numbers(self) -> frozenset[Expression]: ...
    @property
    def factors(self) -> frozenset[Expression]: ...
    @property
    def long_names(self) -> list[str]:
        """What its variables are called where their plain names would clash."""

    def fill(self, out: np.ndarray, scope: Scope) -> None: ...


@dataclass(frozen=True)
class Part:
    """One variable of a term, and which of its columns each of the term's columns uses."""

    node: Expression
    coding: Coding | Truth | None
    reduced: bool
    picks: np.ndarray

    def columns(self, scope: Scope) -> np.ndarray:
        if self.coding:
            return self.coding.columns(scope, self.picks, reduced=self.reduced)
        value = np.asarray(scope.value(self.node), dtype=np.float64)
        return value[:, self.picks] if value.ndim == 2 else value.reshape(-1, 1)


@dataclass(frozen=True)
class Interaction:
    """A term of any degree: the intercept has no part, and a main effect has one."""

    term: Fixed
    parts: tuple[Part, ...]

    @property
    def numbers(self) -> frozenset[Expression]:
        return frozenset(part.node for part in self.parts if not part.coding)

    @property
    def factors(self) -> frozenset[Expression]:
        return frozenset(bare(part.node) for part in self.parts if part.coding)

    @property
    def long_names(self) -> list[str]:
        """A column called `log(x)` gets its back-ticks back."""
        return [bare(node).source for node in self.term.tree]

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:] = self.parts[0].columns(scope) if self.parts else 1.0
        for part in self.parts[1:]:
            with np.errstate(over="ignore", invalid="ignore"):
                out *= part.columns(scope)
            scope.require(part.node, np.isfinite(out), f"small enough for {self.term.name}")


def counting(n: int) -> tuple[str, ...]:
    return tuple(str(at + 1) for at in range(n))


def check_size(columns: int, rows: int) -> None:
    advice = "Use fewer terms or levels; a factor with many levels fits as (1 | group)."
    limits.within(columns, limits.COLUMNS, "columns in the design matrix", advice)
    what = f"numbers in a design matrix of {rows:,} rows and {columns:,} columns"
    limits.within(rows * columns, limits.CELLS, what, advice)


def matrix(terms: Sequence[Columns], scope: Scope) -> np.ndarray:
    """The terms' columns side by side."""
    widths = [len(own.term.labels) for own in terms]
    X, start = np.empty((len(scope), sum(widths)), order="F"), 0
    for own, width in zip(terms, widths, strict=True):
        own.fill(X[:, start : (start := start + width)], scope)
    return X


def learn_fixed(
    products: Sequence[Product],
    scope: Scope,
    intercept: str,
    given: Mapping[Product, Sequence[Columns]] | None = None,
) -> list[Columns]:
    """Code each product so that it adds just what those before it do not span.

    The products in `given` are terms of their own, and bring those columns.
    """
    spanned: dict[frozenset[Expression], set[frozenset[Expression]]] = {}
    terms: list[Columns] = []
    width = 0
    for nodes in products:
        added = (given or {}).get(nodes)
        if added is None:
            codings = {node: learn_coding(node, scope) for node in nodes}
            factors = frozenset(bare(node) for node in nodes if codings[node])
            numbers = frozenset(node for node in nodes if not codings[node])
            earlier = spanned.setdefault(numbers, set())
            if len(factors) + len(numbers) < len(nodes) or factors in earlier:
                raise _twice([":".join(map(scope.name, nodes))])
            added = [_interaction(codings, factors, earlier, scope, intercept)]
            _span(factors, earlier)
        terms += added
        check_size(width := width + sum(len(own.term.labels) for own in added), len(scope))
    return _named_apart(terms)


def _span(factors: frozenset[Expression], spanned: set[frozenset[Expression]]) -> None:
    """The cells of some factors span those of each subset too."""
    if factors not in spanned:
        spanned.add(factors)
        for factor in factors:
            _span(factors - {factor}, spanned)


def _interaction(
    coded: dict[Expression, Coding | Truth | None],
    factors: frozenset[Expression],
    earlier: set[frozenset[Expression]],
    scope: Scope,
    intercept: str,
) -> Interaction:
    """R's rule: a factor takes its contrast if the term without it is already spanned.

    Where that alone gives collinear columns, as for `f:g` beside an intercept, the cells are
    left out whose non-reference factors an earlier term spans.
    """
    nodes, codings = list(coded), list(coded.values())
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
    names = [scope.name(node) for node in nodes]
    term = Fixed(
        name=":".join(names) or intercept,
        levels=None if all([*choice.values()] == [None] for choice in choices) else levels,
        factors=frozenset(names),
        variables=frozenset(variables(nodes)),
        source=":".join(node.source for node in nodes) or "1",
        tree=tuple(nodes),
    )
    return Interaction(term, tuple(map(Part, nodes, codings, reduced, picks)))


def _choices(
    node: Expression, coding: Coding | Truth | None, reduced: bool, scope: Scope
) -> dict[int, str | None]:
    """A variable's columns, with their labels."""
    if coding:
        return coding.labels(reduced=reduced)
    shape = np.shape(scope.value(node))  # type: ignore[arg-type]
    return dict(enumerate(counting(shape[1]))) if len(shape) == 2 else {0: None}


def _named_apart(terms: list[Columns]) -> list[Columns]:
    """Spell out a term that is named like another."""
    if clashes := _clashes(terms):
        for at, built in enumerate(terms):
            if built.term.tree and clashes & {built.term.name, *built.term.labels}:
                names = built.long_names
                term = replace(built.term, name=":".join(names), factors=frozenset(names))
                terms[at] = replace(built, term=term)  # type: ignore[type-var]
        if clashes := _clashes(terms):
            raise _twice(sorted(clashes))
    return terms


def _clashes(terms: list[Columns]) -> set[str]:
    names = Counter(name for built in terms for name in built.term.labels)
    names.update(built.term.name for built in terms if built.term.levels is not None)
    return {name for name, count in names.items() if count > 1}


def _twice(names: list[str]) -> ModelError:
    return ModelError(f"The formula gives {listing(names)} twice. Keep one form of each variable.")


def make_namer(reserved: frozenset[str], prefixes: tuple[str, ...]) -> Namer:
    """Name variables without back-ticks, unless the name could be taken for a parameter's."""

    def namer(node: Expression) -> str:
        node = bare(node)
        if node.op == "column" and (node.name in reserved or node.name.startswith(prefixes)):
            return quote(node.name, always=True)
        return node.name

    return namer
