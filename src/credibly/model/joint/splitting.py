"""A joint model's formulas, as those of an ordinary model for each outcome.

`mvbind` is spelt out, `mi(x)` and `me(x, se)` become a plain `x`, and what they said is noted.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from credibly.errors import ModelError, unknown
from credibly.families import Family, registry
from credibly.families.mixtures import Mixture
from credibly.formula.expressions import Expression, parse
from credibly.formula.formulas import halves
from credibly.formula.functions import arguments, function_name
from credibly.formula.tokens import Token, quote, spell, tokenise

type Families = str | Family | Sequence[str | Family]

_MARKS = re.compile(r"(?<![^\W_])(mi|me|mvbind)\s*\(")
_NAMES = ("name", "ticked")


@dataclass
class Written:
    """One outcome, before it meets the data."""

    y: Expression
    family: Family
    additions: list[str]
    imputed: bool = False  # whether its gaps are parameters
    error: Expression | None = None  # the standard error of its measurements
    bound: int | None = None  # the place of the `mvbind` formula that it is in
    rights: list[tuple[str, str]] = field(default_factory=list)  # by parameter; "" is the first
    reads: dict[str, Expression] = field(default_factory=dict)  # the `mi` or `me` call, by column

    @property
    def column(self) -> str | None:
        return self.y.value if self.y.op in _NAMES else None

    @property
    def texts(self) -> list[str]:
        error = [f"se({self.error.source}, sigma=TRUE)"] if self.error else []
        left = " | ".join(filter(None, [self.y.source, " + ".join(self.additions + error)]))
        return [f"{parameter or left} ~ {right}" for parameter, right in self.rights]

    @property
    def weights(self) -> list[str]:
        return [text for text in self.additions if re.match(r"(resp_)?weights\(", text)]

    @property
    def has_curve(self) -> bool:
        """Whether it has a formula for a parameter that is not its family's."""
        return any(name not in ("", *self.family.parameters) for name, _ in self.rights)


def names_in(tree: Expression) -> list[str]:
    return list(dict.fromkeys(node.value for node in tree.walk() if node.op in _NAMES))


def texts_of(formula: object) -> tuple[str, ...]:
    """The formulas, or none if they are not text."""
    given = tuple(formula) if isinstance(formula, list | tuple) else (formula,)
    return given if all(isinstance(text, str) for text in given) else ()


def may_be_joint(formula: object) -> bool:
    """A quick look, which spares most models the reading of their formulas twice."""
    texts = texts_of(formula)
    return len(texts) > 1 or any(map(_MARKS.search, texts))


def is_joint(outcomes: Sequence[Written]) -> bool:
    return len(outcomes) > 1 or any(own.imputed or own.reads for own in outcomes)


def split(
    texts: Sequence[str], columns: Collection[str], family: Families, nonlinear: bool
) -> list[Written]:
    """Each outcome with its family and formulas. A parameter's formula follows its outcome's."""
    outcomes: list[Written] = []
    latest: list[Written] = []
    calls = (node for text in texts for node in _parts(halves(text)[1]) if _called(node) == "mi")
    predictors = {name for call in calls for name in names_in(call)}
    for place, text in enumerate(texts):
        left, right = halves(text)
        owners, parameter = _owners(left, latest, outcomes, columns, nonlinear)
        if not owners:
            owners = latest = list(_outcomes(left, family, predictors, len(outcomes), place))
            outcomes += latest
        for own in owners:
            own.rights.append((parameter, _plain(right, own.reads, columns)))
    if isinstance(family, list | tuple) and len(family) != len(outcomes):
        raise ModelError(
            f"The list of families has {len(family)}, and the formulas have {len(outcomes)} "
            "outcomes. Give one family for all, or one for each, in order."
        )
    return outcomes


def _owners(
    left: Expression,
    latest: list[Written],
    outcomes: list[Written],
    columns: Collection[str],
    nonlinear: bool,
) -> tuple[list[Written], str]:
    """The outcomes whose parameter this left side is, and its name; or none, for a new outcome."""
    if latest and left.op == "+":  # several parameters, with one formula
        return latest, left.source
    if not latest or left.op not in _NAMES:
        return [], ""
    if having := [own for own in latest if left.value in own.family.parameters]:
        return having, left.source
    in_curve = nonlinear and left.value in names_in(parse(tokenise(latest[0].rights[0][1])))
    if left.value in columns and not in_curve:
        return [], ""
    for own in outcomes:
        for parameter in own.family.parameters:
            if left.value == f"{own.y.name}_{parameter}":
                return [own], parameter
    return latest, left.source


def _family(given: Families, at: int, predictor: bool) -> Family:
    """One family for all does not reach a predictor under `mi`, unless it suits any numbers."""
    if isinstance(given, list | tuple):
        return registry.find(given[min(at, len(given) - 1)] if given else "normal")
    found = registry.find(given)  # type: ignore[arg-type]
    general = found.built_in and (found.support, found.link) == ("real", "identity")
    suits = general and not (isinstance(found, Mixture) or found.columns)
    return found if suits or not predictor else registry.find("normal")


def _outcomes(
    left: Expression, family: Families, predictors: Collection[str], before: int, place: int
) -> Iterator[Written]:
    y, *rest = left.operands if left.op == "|" else [left]
    added = [own for node in rest for own in (node.operands if node.op == "+" else [node])]
    marks = [node for node in added if _called(node) == "mi"]
    options = arguments(marks[0], ["sdy"]) if marks else {}
    if len(marks) > 1 or options is None:
        raise ModelError(f"Cannot read {left.source:.200}. Write y | mi(), or y | mi(se).")
    bound = _called(y) == "mvbind"
    if bound and (len(y.args) < 2 or not all(map(str.isdigit, y.args))):
        raise ModelError(f"Cannot read {y.source:.200}. Write mvbind(y1, y2).")
    for at, own in enumerate(y.operands if bound else [y], before):
        yield Written(
            own,
            _family(family, at, own.op in _NAMES and own.value in predictors),
            [node.source for node in added if node not in marks],
            imputed=bool(marks),
            error=options.get("sdy"),
            bound=place if bound else None,
        )


def _called(node: Expression) -> str | None:
    return function_name(node.value) if node.op == "call" else None


def _plain(right: Expression, reads: dict[str, Expression], columns: Collection[str]) -> str:
    """The right side with a plain column for each `mi` and `me`, which are added to `reads`."""
    tokens, plain = tokenise(right.source), set[str]()
    for node in _parts(right):
        if _called(node) not in ("mi", "me"):
            plain.add(node.value)
            continue
        column = _column_of(node, columns)
        if reads.setdefault(column, node) != node:
            raise ModelError(f"Write either {reads[column].source} or {node.source}, not both.")
        tokens = _replaced(tokens, tokenise(node.source), tokenise(quote(column)))
    if both := [name for name in reads if name in plain]:
        raise ModelError(
            f"{both[0]!r} stands both by itself and as {reads[both[0]].source}. Write "
            f"{reads[both[0]].source} everywhere."
        )
    return spell(tokens)


def _parts(node: Expression) -> Iterator[Expression]:
    """The names, and the `mi` and `me` calls."""
    if node.op in _NAMES or _called(node) in ("mi", "me"):
        yield node
    else:
        for operand in node.operands:
            yield from _parts(operand)


def _column_of(call: Expression, columns: Collection[str]) -> str:
    keys = ["x"] if _called(call) == "mi" else ["x", "sdx"]
    args = arguments(call, keys)
    if not args or len(args) < len(keys):
        form = "mi(x)" if len(keys) == 1 else "me(x, se), with a standard error for each row"
        raise ModelError(f"Cannot read {call.source:.200}. Write {form}.")
    if args["x"].op not in _NAMES:
        raise ModelError(
            f"{call.source} must hold a plain column. Make {args['x'].source} a column first."
        )
    if args["x"].value not in columns:
        raise unknown("column", args["x"].value, columns)
    return args["x"].value


def _replaced(tokens: list[Token], old: list[Token], new: list[Token]) -> list[Token]:
    at = next(k for k in range(len(tokens)) if tokens[k : k + len(old)] == old)
    return tokens[:at] + new + tokens[at + len(old) :]


def measurement(call: Expression) -> Written:
    """`me(x, se)` stands for the outcome `x | mi(se) ~ 1`."""
    args = arguments(call, ["x", "sdx"]) or {}
    return Written(args["x"], registry.find("normal"), [], error=args["sdx"], rights=[("", "1")])
