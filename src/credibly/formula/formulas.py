"""A model's formulas, parsed together against the names of the data's columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

from credibly.errors import ModelError, listing, unknown
from credibly.formula import expressions
from credibly.formula.algebra import Product, Side, expand, outside_dot
from credibly.formula.expressions import Expression, variables
from credibly.formula.functions import TERMS
from credibly.formula.left_side import Left, parse_left
from credibly.formula.matrices import Matrix
from credibly.formula.tokens import quote, tokenise

MAIN = ""  # the key of the first formula, beside those named for a family's other parameters


@dataclass(frozen=True)
class Formulas:
    """A model's formulas as trees. `Model` takes them in place of text."""

    left: Left
    sides: dict[str, Side]
    family_columns: tuple[str, ...]
    names: tuple[str, ...]  # the columns that parsing the text again would need
    texts: tuple[str, ...]  # as typed, or else written from the trees; for display and saving
    matrices: Mapping[str, Matrix] = field(default_factory=dict)  # those that the formulas name

    def with_parts(self, left: Left, sides: dict[str, Side]) -> Self:
        texts = tuple(f"{key or left.source} ~ {side.source}" for key, side in sides.items())
        return replace(self, left=left, sides=sides, texts=texts)

    def with_terms(self, terms: Iterable[Product]) -> Self:
        """With these population terms in the first formula."""
        main = self.sides[MAIN]
        return self.with_parts(self.left, self.sides | {MAIN: main.joined(terms, main.bars)})

    def union(self, others: Sequence[Self], *, bars: bool = True) -> Self:
        """With the population terms of all the others and, if `bars`, their varying terms."""
        sides = {}
        for key, own in self.sides.items():
            each = [other.sides.get(key, own) for other in others]
            varying = [bar for side in each for bar in side.bars] if bars else own.bars
            sides[key] = own.joined((term for side in each for term in side.terms), varying)
        names = dict.fromkeys(name for formulas in (self, *others) for name in formulas.names)
        matrices = {k: v for formulas in (*others, self) for k, v in formulas.matrices.items()}
        return replace(self.with_parts(self.left, sides), names=tuple(names), matrices=matrices)

    def expressions(
        self, *, response: bool = True, groups: bool = True, weights: bool = True
    ) -> Iterator[Expression]:
        yield from self.left.expressions(response=response, weights=weights)
        for side in self.sides.values():
            yield from side.expressions(groups=groups)

    def variables(self, **wanted: bool) -> tuple[str, ...]:
        """The columns that the `expressions` and the family read."""
        read = variables(self.expressions(**wanted))
        return tuple(dict.fromkeys([*read, *self.family_columns]))

    @cached_property
    def optional(self) -> frozenset[str]:
        """Columns that may have gaps: the upper end matters only to interval-censored rows."""
        return self.only_in("cens_upper")

    def only_in(self, addition: str) -> frozenset[str]:
        """The columns that nothing but one addition of the left side reads."""
        node = self.left.additions.get(addition)
        others = variables(e for e in self.expressions() if e is not node)
        return frozenset(node.variables if node else ()) - {*others, *self.family_columns}

    @cached_property
    def labels(self) -> frozenset[str]:
        """Columns that serve only as labels: as a grouping, or inside `C()`."""
        sides = self.sides.values()
        groups = [e for side in sides for bar in side.bars for e in bar.group]
        rest = [*self.expressions(groups=False), *(e for e in groups if e.op != "column")]
        rest += [e for side in sides for bar in side.bars for p in bar.effects for e in p]
        measured = {name for e in rest for name in _measured(e)}
        return frozenset(self.variables()) - measured - set(self.family_columns)

    def companions(self) -> Iterator[tuple[str, ...]]:
        """Sets of columns that are compared or combined with each other."""
        yield variables(self.left.expressions())
        for side in self.sides.values():
            yield from (e.variables for e in side.expressions() if e.op not in TERMS)

    @cached_property
    def enumerated(self) -> frozenset[str]:
        """Columns whose levels the formula lists, as in `C(f, levels=[...])`."""
        nodes = (node for e in self.expressions() for node in e.walk())
        return frozenset(variables(node for node in nodes if "levels" in node.args))


def _measured(node: Expression) -> Iterator[str]:
    if node.op == "column":
        yield node.value
    elif not (node.op == "C" and node.args["x"].op == "column"):
        for arg in node.args.values():
            yield from _measured(arg)


@lru_cache(maxsize=128)
def parse(
    texts: tuple[str, ...],
    columns: tuple[str, ...],
    parameters: tuple[str, ...],
    family_columns: tuple[str, ...],
    matrices: tuple[str, ...] = (),
) -> Formulas:
    """Parse the outcome's formula and those of the family's other parameters.

    A name among `matrices` becomes a node whose `op` is `matrix`, where it is a call's argument.
    """
    try:
        formulas = _parse(texts, dict.fromkeys(columns), parameters, family_columns, matrices)
    except ModelError as error:
        if bare := _unticked(" ".join(texts), columns, ""):
            raise ModelError(
                f"The column {bare!r} needs back-ticks: {quote(bare)}. {error}"
            ) from None
        raise
    rights = " ".join(text.partition("~")[2] for text in texts)
    if bare := _unticked(rights, [name for name in columns if "-" in name or "/" in name], "()"):
        raise ModelError(
            f"{bare} is both a column and a formula of other columns. Write {quote(bare)} for the "
            "column, or else put spaces around the operator."
        )
    return formulas


def _unticked(text: str, columns: Iterable[str], unless_beside: str) -> str | None:
    """The longest column name that needs back-ticks and stands in the text without them."""
    text = re.sub("`[^`]*`", "``", text)
    odd = (c for c in columns if c in text and not c.replace(".", "_").isidentifier())
    edge = rf"[\w.{unless_beside}]"
    found = [c for c in odd if re.search(rf"(?<!{edge}){re.escape(c)}(?!{edge})", text)]
    return max((c for c in found if any(map(str.isalpha, c))), key=len, default=None)


def _parse(
    texts: tuple[str, ...],
    columns: Collection[str],
    parameters: tuple[str, ...],
    family_columns: tuple[str, ...],
    matrices: tuple[str, ...],
) -> Formulas:
    for name in family_columns:
        if name not in columns:
            raise ModelError(f"The family reads a data column. {unknown('column', name, columns)}")
    halves = [(left, _with_matrices(right, matrices)) for left, right in map(_halves, texts)]
    left = parse_left(halves[0][0], columns)
    rights = {MAIN: halves[0][1]}
    for target, right in halves[1:]:
        rights[_parameter(target.source, parameters, rights)] = right
    nodes = [node for half in halves for tree in half for node in tree.walk()]
    taken = {*variables(left.expressions()), *family_columns}
    taken.update(name for right in rights.values() for name in outside_dot(right))
    dotted = any(node.op == "." for node in nodes)
    dot = [name for name in columns if name not in taken] if dotted else []
    sides = {key: expand(right, columns, dot) for key, right in rights.items()}
    named = {*(node.value for node in nodes), *family_columns, *dot}
    _check_roles(left, sides.values(), family_columns)
    return Formulas(left, sides, family_columns, tuple(c for c in columns if c in named), texts)


def _halves(text: str) -> tuple[Expression, Expression]:
    tokens = tokenise(text)
    tildes = [at for at, token in enumerate(tokens) if token.kind == "~"]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise ModelError(
            f"Cannot read the formula {text[:200]!r}. It needs one ~ with something on each "
            "side, as in 'y ~ x' or 'y ~ 1'. Several formulas go in a list."
        )
    return expressions.parse(tokens[: tildes[0]]), expressions.parse(tokens[tildes[0] + 1 :])


def named_in(texts: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    """Those of the names that stand in the texts."""
    words = {t.text for text in texts for t in tokenise(text) if t.kind in ("name", "ticked")}
    return tuple(name for name in names if name in words)


def _with_matrices(node: Expression, names: Collection[str]) -> Expression:
    if not names:
        return node
    args = {
        key: replace(arg, op="matrix")
        if node.op == "call" and arg.op in ("name", "ticked") and arg.value in names
        else _with_matrices(arg, names)
        for key, arg in node.args.items()
    }
    return replace(node, args=args)


def _parameter(name: str, parameters: tuple[str, ...], taken: Collection[str]) -> str:
    if name not in parameters:
        raise ModelError(
            "Each formula after the first is for another parameter of the family. "
            f"{unknown('such parameter as', name, parameters)}"
        )
    if name in taken:
        raise ModelError(f"There are two formulas for {name}. Join them into one.")
    return name


def _check_roles(left: Left, sides: Iterable[Side], family_columns: tuple[str, ...]) -> None:
    if set(left.y.variables) <= set(variables(e for side in sides for e in side.expressions())):
        raise ModelError(
            f"The outcome {listing(left.y.variables)} is also on the right of ~. Remove it there."
        )
    if both := [name for name in family_columns if name in left.additions]:
        raise ModelError(
            f"The family's column {listing(both)} is named like an addition; rename it."
        )
