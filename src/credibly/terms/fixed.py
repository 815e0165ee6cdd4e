"""Products of variables as named columns of a matrix."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from credibly.design.records import Term, Varying
from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.algebra import Product
from credibly.formula.expressions import Expression, variables
from credibly.formula.tokens import quote
from credibly.terms import bases
from credibly.terms.codings import Coding, Truth, bare, learn_coding
from credibly.terms.scope import Scope, size

type Namer = Callable[[Expression], str]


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

    term: Term
    parts: tuple[Part, ...]

    @property
    def numbers(self) -> frozenset[Expression]:
        return frozenset(part.node for part in self.parts if not part.coding)

    @property
    def factors(self) -> frozenset[Expression]:
        return frozenset(bare(part.node) for part in self.parts if part.coding)

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:] = self.parts[0].columns(scope) if self.parts else 1.0
        for part in self.parts[1:]:
            with np.errstate(over="ignore", invalid="ignore"):
                out *= part.columns(scope)
            scope.require(part.node, np.isfinite(out), f"small enough for {self.term.name}")


@dataclass(frozen=True)
class Smooth:
    """`s(x)`: a straight line among the population terms, and a penalised curve beside it."""

    term: Term
    varying: tuple[Varying, ...]
    x: Expression
    by: Coding | None
    states: list[bases.State]  # for each level of `by`

    @classmethod
    def learn(cls, node: Expression, scope: Scope, namer: Namer) -> Self:
        _check_smooth(node)
        x, by = node.args["x"], node.args.get("by")
        if by and not learn_coding(by, scope):
            raise ModelError(
                f"In {node.source}, by must be a factor. If its values are levels, write "
                f"by=factor({by.source}). For a slope that changes with {x.source}, write "
                f"{by.source} * ns({x.source}, df=3)."
            )
        coding = Coding.learn(by, scope) if by else None
        k, values = size(node, "k", 10, least=3), scope.column(x)
        masks = _masks(coding, scope)
        check_size(len(masks) * (k - 1), len(scope))

        def learn(seen: np.ndarray) -> bases.State:
            scope.varied(node, seen, k if "k" in node.args else 3)
            return bases.learn_smooth(seen, min(k, len(np.unique(seen))))

        states = scope.memory.recall(node.source, lambda: [learn(values[m]) for m in masks])
        name, read = f"s({x.name})", frozenset(node.variables)
        groups = [f"{name}:{namer(by)}[{s}]" for s in coding.levels] if by and coding else [name]
        varying = tuple(
            Varying(
                group, _counting(len(state["knots"]) - 2), ("all",), "smooth", read, node.source
            )
            for group, state in zip(groups, states, strict=True)
        )
        levels = coding.levels if coding else None
        term = Term(name, levels, frozenset([name]), read, node.source, (node,))
        return cls(term, varying, x, coding, states)

    @property
    def numbers(self) -> frozenset[Expression]:
        return frozenset([self.x])

    @property
    def factors(self) -> frozenset[Expression]:
        return frozenset([bare(self.by.node)] if self.by else [])

    def fill(self, out: np.ndarray, scope: Scope) -> list[np.ndarray]:
        """Write the linear part, and give the penalised columns of each level."""
        x, penalised = scope.column(self.x), []
        out[:] = 0.0
        for at, rows in enumerate(_masks(self.by, scope)):
            Z = np.zeros((len(x), len(self.varying[at].effects)))
            out[rows, at], Z[rows] = bases.smooth(x[rows], self.states[at])
            penalised.append(Z)
        return penalised


def _check_smooth(node: Expression) -> None:
    """In one variable, mgcv's default thin plate spline has the cubic spline's penalty."""
    x = node.args["x"].source
    if "k" in node.args and node.args["k"].variables:
        raise ModelError(f"Cannot use {node.source}. A smooth has one variable: s({x}, k=10).")
    if (basis := node.option("bs", "cr", str)) not in ("cr", "tp"):
        instead = {
            "re": f"An intercept for each level is (1 | {x}).",
            "cc": f"For a cycle of length 12, write sin(2 * pi * {x}/12) + cos(2 * pi * {x}/12).",
        }
        advice = instead.get(basis, f"Write s({x}), which is a cubic regression spline.")
        raise ModelError(f"There is no smooth with bs={basis!r}. {advice}")


def _masks(by: Coding | None, scope: Scope) -> list[np.ndarray | slice]:
    if by is None:
        return [slice(None)]
    codes = by.codes(scope)
    return [np.flatnonzero(codes == at) for at in range(len(by.levels))]


def _counting(n: int) -> tuple[str, ...]:
    return tuple(str(at + 1) for at in range(n))


def check_size(columns: int, rows: int) -> None:
    advice = "Use fewer terms or levels; a factor with many levels fits as (1 | group)."
    limits.within(columns, limits.COLUMNS, "columns in the design matrix", advice)
    what = f"numbers in a design matrix of {rows:,} rows and {columns:,} columns"
    limits.within(rows * columns, limits.CELLS, what, advice)


def learn_terms(
    products: Sequence[Product], scope: Scope, namer: Namer, intercept: str
) -> list[Interaction | Smooth]:
    """Code each term so that it adds just what the terms before it do not span."""
    spanned: dict[frozenset[Expression], set[frozenset[Expression]]] = {}
    terms: list[Interaction | Smooth] = []
    width = 0
    for nodes in products:
        if nodes and nodes[0].op == "s":
            terms.append(Smooth.learn(nodes[0], scope, namer))
        else:
            codings = {node: learn_coding(node, scope) for node in nodes}
            factors = frozenset(bare(node) for node in nodes if codings[node])
            numbers = frozenset(node for node in nodes if not codings[node])
            earlier = spanned.setdefault(numbers, set())
            if len(factors) + len(numbers) < len(nodes) or factors in earlier:
                raise _twice([":".join(map(namer, nodes))])
            terms.append(_interaction(codings, factors, earlier, scope, namer, intercept))
            _span(factors, earlier)
        check_size(width := width + len(terms[-1].term.labels), len(scope))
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
    namer: Namer,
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
    names = [namer(node) for node in nodes]
    term = Term(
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
    return dict(enumerate(_counting(shape[1]))) if len(shape) == 2 else {0: None}


def _named_apart(terms: list[Interaction | Smooth]) -> list[Interaction | Smooth]:
    """Spell out a term that is named like another.

    A column called `log(x)` gets its back-ticks back, and `s(x, by=f)` beside `s(x)` is `s(x):f`.
    """
    if clashes := _clashes(terms):
        for at, built in enumerate(terms):
            if built.term.tree and clashes & {built.term.name, *built.term.labels}:
                if isinstance(built, Smooth):
                    names = [":".join([built.term.name, *(by.name for by in built.factors)])]
                else:
                    names = [bare(node).source for node in built.term.tree]
                term = replace(built.term, name=":".join(names), factors=frozenset(names))
                terms[at] = replace(built, term=term)
        if clashes := _clashes(terms):
            raise _twice(sorted(clashes))
    return terms


def _clashes(terms: list[Interaction | Smooth]) -> set[str]:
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
