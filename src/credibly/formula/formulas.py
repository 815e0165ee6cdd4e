"""A model's formulas, parsed together against the names of the data's columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

from credibly.errors import ModelError, listing, unknown
from credibly.formula import expressions
from credibly.formula.algebra import Product, Side, expand, outside_dot
from credibly.formula.curves import Curve
from credibly.formula.expressions import Expression, variables
from credibly.formula.functions import TERMS
from credibly.formula.left_side import Left, parse_left
from credibly.formula.matrices import Matrix
from credibly.formula.specific import split_specific
from credibly.formula.tokens import CONSTANTS, quote, tokenise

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
    curve: Curve | None = None  # a non-linear first formula, whose side is then empty
    components: tuple[str, ...] = ()  # a mixture's main parameters; the first has the side `MAIN`

    def with_parts(self, left: Left, sides: dict[str, Side]) -> Self:
        rights = {key: side.source for key, side in sides.items()}
        rights |= {MAIN: self.curve.tree.source} if self.curve else {}
        texts = tuple(f"{key or left.source} ~ {right}" for key, right in rights.items())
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
        yield from self.known.values()
        for side in self.sides.values():
            yield from side.expressions(groups=groups)

    @property
    def known(self) -> dict[str, Expression]:
        """What a non-linear formula reads from each row, by its key in `Rows.data`."""
        return self.curve.known if self.curve else {}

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
        rest += [e for side in sides for bar in side.bars for e in bar.weights]
        measured = {name for e in rest for name in _measured(e)}
        return frozenset(self.variables()) - measured - set(self.family_columns)

    def companions(self) -> Iterator[tuple[str, ...]]:
        """Sets of columns that are compared or combined with each other."""
        yield variables(self.left.expressions())
        yield from (e.variables for e in self.known.values())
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
    nonlinear: bool = False,
    components: tuple[str, ...] = (),
) -> Formulas:
    """Parse the outcome's formula and those of the family's other parameters.

    A name among `matrices` becomes a node whose `op` is `matrix`, where it is a call's argument.
    """
    try:
        pairs = _pairs(texts, matrices)
        if nonlinear and components:
            raise ModelError(
                "A non-linear formula gives one number for each row, but a mixture needs one for "
                "each component. Write the mixture as a cr.Family, with the curve as its centre."
            )
        curve = _curve(pairs, parameters, dict.fromkeys(columns)) if nonlinear else None
        rights = _rights(pairs, (*(curve.parameters if curve else ()), *parameters), components)
        rights = rights if curve else split_specific(rights, parameters)
        formulas = _parse(texts, pairs[0][0], rights, dict.fromkeys(columns), family_columns, curve)
        formulas = replace(formulas, components=components)
    except ModelError as error:
        if bare := _unticked(" ".join(texts), columns, ""):
            raise ModelError(
                f"The column {bare!r} needs back-ticks: {quote(bare)}. {error}"
            ) from None
        raise
    typed = " ".join(text.partition("~")[2] for text in texts)
    if bare := _unticked(typed, [name for name in columns if "-" in name or "/" in name], "()"):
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
    outcome: Expression,
    rights: dict[str, Expression],
    columns: Collection[str],
    family_columns: tuple[str, ...],
    curve: Curve | None,
) -> Formulas:
    for name in family_columns:
        if name not in columns:
            raise ModelError(f"The family reads a data column. {unknown('column', name, columns)}")
    left, known = parse_left(outcome, columns), curve.known.values() if curve else ()
    nodes = [node for tree in (outcome, *rights.values()) for node in tree.walk()]
    taken = {*variables([*left.expressions(), *known]), *family_columns}
    taken.update(name for right in rights.values() for name in outside_dot(right))
    dotted = any(node.op == "." for node in nodes)
    dot = [name for name in columns if name not in taken] if dotted else []
    sides = {
        key: Side((), (), ()) if curve and key == MAIN else expand(right, columns, dot)
        for key, right in rights.items()
    }
    named = {*(node.value for node in nodes), *family_columns, *dot}
    names = tuple(c for c in columns if c in named)
    formulas = Formulas(left, sides, family_columns, names, texts, curve=curve)
    _check_roles(formulas)
    return formulas


def _pairs(texts: Iterable[str], matrices: Collection[str]) -> list[tuple[Expression, Expression]]:
    """Each formula's two sides. After the first, `a + b ~ x` is `a ~ x` and `b ~ x`."""
    first, *rest = ((left, _with_matrices(right, matrices)) for left, right in map(halves, texts))
    each = (
        (target, right)
        for left, right in rest
        for target in (left.operands if left.op == "+" else [left])
    )
    return [first, *each]


def _curve(
    pairs: list[tuple[Expression, Expression]], parameters: Sequence[str], columns: Collection[str]
) -> Curve:
    typed = pairs[0][1]
    names = tuple(dict.fromkeys(t.source for t, _ in pairs[1:] if t.source not in parameters))
    words = {node.value for node in typed.walk() if node.op == "name"}
    if taken := [name for name in parameters if name in words and name not in columns]:
        raise ModelError(
            f"{listing(taken)} is a parameter of the family. Give the one in {typed.source} "
            "another name."
        )
    try:
        curve = Curve.read(typed, names, columns)
    except ModelError as error:
        if not words - {*columns, *names, *CONSTANTS}:
            raise
        raise ModelError(
            f"{error} A non-linear parameter needs a formula, as in 'a ~ 1'."
        ) from None
    for target, right in pairs[1:]:
        if used := {node.value for node in right.walk() if node.op == "name"} & {*names} - {
            *columns
        }:
            raise ModelError(
                f"Only the first formula can be non-linear, but that of {target.source} has the "
                f"parameter {listing(sorted(used))}. Credibly does not have brms's nlf()."
            )
    if not names:
        raise ModelError(
            "A non-linear model has a formula for each parameter, as in "
            "['y ~ a * exp(-b * t)', 'a ~ 1', 'b ~ 1']."
        )
    return curve


def _rights(
    pairs: list[tuple[Expression, Expression]],
    parameters: tuple[str, ...],
    components: tuple[str, ...],
) -> dict[str, Expression]:
    """By key. A mixture's components have the first formula, unless they have their own."""
    (_, first), given = pairs[0], {}
    words = {node.value for node in first.walk() if node.op == "name"}
    for target, right in pairs[1:]:
        if (name := target.source) not in (*parameters, *components):
            raise ModelError(
                "Each formula after the first is for another parameter of the family. "
                f"{unknown('such parameter as', name, (*components[:1], *parameters))}"
                + " If the first formula is arithmetic, pass nonlinear=True."
                * (name in words)
            )
        if name in given:
            raise ModelError(f"There are two formulas for {name}. Join them into one.")
        given[name] = right
    main = given.pop(components[0], first) if components else first
    return {MAIN: main, **dict.fromkeys(components[1:], first), **given}


def halves(text: str) -> tuple[Expression, Expression]:
    """The trees of a formula's two sides."""
    tokens = tokenise(text)
    if [token.text for token in tokens[:2]] == ["nlf", "("]:
        raise ModelError(
            "brms's nlf() is not supported: only the first formula can be non-linear. Write the "
            "arithmetic of its parameters into it."
        )
    if [token.text for token in tokens[1:2]] == ["="]:
        raise ModelError(
            f"Cannot read the formula {text[:200]!r}. It needs one ~ in place of the =, as in "
            "'y ~ x'. To fix a parameter, as brms does with =, write family='student_t(nu=4)'. To "
            "make two parameters equal, write a cr.Family."
        )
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


def _check_roles(formulas: Formulas) -> None:
    left = formulas.left
    rights = (e for side in formulas.sides.values() for e in side.expressions())
    if set(left.y.variables) <= set(variables([*rights, *formulas.known.values()])):
        raise ModelError(
            f"The outcome {listing(left.y.variables)} is also on the right of ~. Remove it there."
        )
    if both := [name for name in formulas.family_columns if name in left.additions]:
        raise ModelError(
            f"The family's column {listing(both)} is named like an addition; rename it."
        )
