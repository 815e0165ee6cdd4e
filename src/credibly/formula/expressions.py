"""The one grammar of formulas, priors and hypotheses: R's, read by precedence climbing.

Text becomes a tree that is interpreted. Nothing is ever compiled or passed to `eval`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.tokens import Tokens, quote, spell

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LOOSEST_FIRST = (
    ("|", "||"),
    ("&",),
    ("!",),
    COMPARISONS,
    ("+", "-"),
    ("*", "/"),
    ("%%", "%in%"),
    (":",),
    ("sign",),
    ("^",),
)
_RANK = {symbol: rank for rank, symbols in enumerate(_LOOSEST_FIRST) for symbol in symbols}
# A run of one of these is one node, so that a long sum is not a deep tree.
_RUNS = {"+": ("+", "-"), "-": ("+", "-"), "&": ("&",), "|": ("|",), "||": ("||",)}
_PREFIXES = {"-": ("negative", "sign"), "+": ("positive", "sign"), "!": ("!", "!")}  # op, rank


@dataclass(frozen=True)
class Expression:
    """A node of a tree. Two are equal when they are spelt alike.

    `op` is an operator, `literal`, `list` or `.`. As parsed, it may also be `name`, `ticked`,
    `call` or `(`; `functions.resolve` turns those into `column` and the functions' own names.
    """

    source: str  # formula text
    name: str = field(compare=False)  # the same without back-ticks
    op: str = field(compare=False)
    args: dict[str, "Expression"] = field(default_factory=dict, compare=False)  # "0", "1", "k"
    value: Any = field(default=None, compare=False)  # a literal; a column's or function's name

    @property
    def operands(self) -> list["Expression"]:
        return list(self.args.values())

    def walk(self) -> Iterator["Expression"]:
        yield self
        for arg in self.args.values():
            yield from arg.walk()

    @cached_property
    def height(self) -> int:
        return 1 + max((arg.height for arg in self.args.values()), default=0)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.op == "column"))

    def option(self, key: str, default: Any, *types: type) -> Any:
        """A setting that must be written out, such as `degree=2`."""
        if key not in self.args:
            return default
        value = self.args[key].literal()
        if type(value) not in types:
            words = {int: "a whole number", bool: "TRUE or FALSE", list: "a list in [ ]"}
            wanted = words.get(types[0], "a value in quotes")
            raise ModelError(f"In {self.source}, {key} must be {wanted}.")
        return value

    def literal(self) -> Any:
        """The value if this is a number, a string or a list of them, or else None."""
        if self.op == "list":
            values = [arg.literal() for arg in self.operands]
            return None if any(v is None or isinstance(v, list) for v in values) else values
        if self.op == "negative" and isinstance(number := self.operands[0].literal(), int | float):
            return -number
        return self.value if self.op == "literal" else None


def column(name: str) -> Expression:
    """The expression that reads one column."""
    return Expression(quote(name), name, "column", value=name)


def call(function: str, *operands: Expression) -> Expression:
    """The tree that `function(a, b)` is parsed to."""
    source, name = (", ".join(getattr(x, text) for x in operands) for text in ("source", "name"))
    args = _numbered(operands)
    return Expression(f"{function}({source})", f"{function}({name})", "call", args, function)


def add(a: Expression, b: Expression) -> Expression:
    """The tree of `a + b`."""
    source, name = (
        " + ".join(f"({getattr(x, text)})" if x.args else getattr(x, text) for x in (a, b))
        for text in ("source", "name")
    )
    return Expression(source, name, "+", _numbered([a, b]))


def bare(node: Expression) -> Expression:
    """`f` for `C(f)` and `factor(f)`."""
    return node.args["x"] if node.op == "C" else node


def variables(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """The columns that some expressions read, in order."""
    return tuple(dict.fromkeys(name for e in expressions for name in e.variables))


def parse(tokens: Tokens) -> Expression:
    """The tree of one expression. `a - b` is a sum whose second operand is `negative`."""
    parser = _Parser(tokens)
    tree = parser.expression(0, 0)
    if parser.at < len(tokens):
        raise parser.expected("an operator")
    return tree


@dataclass
class _Parser:
    tokens: Tokens
    at: int = 0

    def expression(self, least: int, depth: int) -> Expression:
        """Read for as long as the operators have at least the rank `least`."""
        _check_nesting(depth)
        start = self.at
        tree = self._operand(depth + 1)
        while (symbol := self._next()) != "!" and _RANK.get(symbol, -1) >= least:
            if symbol in COMPARISONS:
                tree = self._comparisons(start, tree, depth + 1)
                continue
            operands = [tree, self._right(depth + 1)]
            while self._next() in _RUNS.get(symbol, ()):
                operands.append(self._right(depth + 1))
            tree = self._node(start, "+" if symbol == "-" else symbol, _numbered(operands))
        return tree

    def _right(self, depth: int) -> Expression:
        """Take an operator, and give the operand after it."""
        symbol = self._take(*_RANK)
        right = self.expression(_RANK["sign"] if symbol == "^" else _RANK[symbol] + 1, depth)
        if symbol == "-":
            return Expression(f"-({right.source})", f"-({right.name})", "negative", {"0": right})
        return right

    def _comparisons(self, start: int, left: Expression, depth: int) -> Expression:
        """One comparison, or a chain: `a < b < c` is `a < b & b < c`."""
        links: list[Expression] = []
        begins = start
        while (symbol := self._next()) in COMPARISONS:
            # A chain holds its middle twice, so chains within chains would double at each level.
            if links and any(node.op in COMPARISONS for node in left.walk()):
                raise self.expected("& or | between the comparisons")
            after, right = self.at + 1, self._right(depth)
            links.append(self._node(begins, symbol, _numbered([left, right])))
            begins, left = after, right
        return links[0] if len(links) == 1 else self._node(start, "&", _numbered(links))

    def _operand(self, depth: int) -> Expression:
        start = self.at
        if symbol := self._take(*_PREFIXES):
            op, rank = _PREFIXES[symbol]
            return self._node(start, op, {"0": self.expression(_RANK[rank], depth)})
        if self._take("("):
            inside = self.expression(0, depth)
            self._close(")")
            return self._node(start, "(", {"0": inside})
        if self._take("["):
            return self._node(start, "list", self._arguments("]", depth))
        if not (kind := self._take("name", "ticked", "number", "string", ".")):
            raise self.expected("a name, a number or '('")
        text = self.tokens[start].text
        if kind == "name" and self._take("("):
            return self._node(start, "call", self._arguments(")", depth), text)
        if kind == "number":
            whole = text.isdigit() and len(text) < 20
            return self._node(start, "literal", {}, int(text) if whole else float(text))
        if kind == "string":
            return self._node(start, "literal", {}, text[1:-1])
        return self._node(start, kind, {}, text)

    def _arguments(self, closing: str, depth: int) -> dict[str, Expression]:
        args: dict[str, Expression] = {}
        while self._next() != closing:
            key = str(len(args))
            if closing == ")" and (self._next(), self._next(1)) == ("name", "="):
                if (key := self.tokens[self.at].text) in args:
                    raise self.expected(f"no second {key}=")
                self.at += 2
            args[key] = self.expression(0, depth)
            if not self._take(","):
                break
        self._close(closing)
        return args

    def _node(
        self, start: int, op: str, args: dict[str, Expression], value: Any = None
    ) -> Expression:
        tokens = self.tokens[start : self.at]
        node = Expression(spell(tokens), spell(tokens, ticks=False), op, args, value)
        _check_nesting(node.height)
        return node

    def _next(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead].kind if self.at + ahead < len(self.tokens) else ""

    def _take(self, *kinds: str) -> str:
        """Move past the next token if it is of one of these kinds, and give its kind."""
        if (kind := self._next()) not in kinds:
            return ""
        self.at += 1
        return kind

    def _close(self, bracket: str) -> None:
        if not self._take(bracket):
            raise self.expected(f"an operator or a closing {bracket!r}")

    def expected(self, wanted: str) -> ModelError:
        rest = spell(self.tokens[self.at :])
        place = f"at {rest[:40]!r}" if rest else "at its end"
        return ModelError(f"Cannot read {spell(self.tokens)[:200]!r}: expected {wanted} {place}.")


def _numbered(operands: Iterable[Expression]) -> dict[str, Expression]:
    return {str(at): operand for at, operand in enumerate(operands)}


def _check_nesting(depth: int) -> None:
    limits.within(depth, limits.NESTING, "nested brackets and operations", "Simplify the text.")
