"""The right side of a formula as terms, by the algebra of Wilkinson and Rogers (1973)."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.expressions import Expression, column
from credibly.formula.functions import TERMS, resolve

type Product = tuple[Expression, ...]  # the factors of one term; none for the intercept
type Terms = dict[frozenset[Expression], Product]  # an ordered set, in which a:b is b:a

_BARS = ("|", "||")
MULTIPLIED = ("mo",)  # terms that may stand in a product
_ADVICE = "Name the interactions that you need."


@dataclass(frozen=True)
class Bar:
    """`(effects | group)`, for one grouping."""

    effects: tuple[Product, ...]
    group: Product
    correlated: bool
    weights: Product = ()  # of each grouping in a multiple membership

    @property
    def source(self) -> str:
        bar = "|" if self.correlated else "||"
        return f"({' + '.join(_addends(self.effects))} {bar} {self.grouping_source})"

    @property
    def grouping_source(self) -> str:
        return written(self.group)


@dataclass(frozen=True)
class Side:
    """A right side, expanded."""

    terms: tuple[Product, ...]  # with any calls that are terms of their own
    bars: tuple[Bar, ...]
    offsets: tuple[Expression, ...]

    @property
    def source(self) -> str:
        rest = [bar.source for bar in self.bars] + [node.source for node in self.offsets]
        addends = [*_addends(self.terms), *rest]
        return " + ".join(addends[1:] if addends[0] == "1" and addends[1:] else addends)

    def joined(self, terms: Iterable[Product], bars: Iterable[Bar]) -> "Side":
        """This side's offsets with these terms and bars, each once and in their usual order."""
        ordered = sorted(_set(terms).values(), key=len)
        return Side(tuple(ordered), tuple(dict.fromkeys(bars)), self.offsets)

    def expressions(self, *, groups: bool = True) -> Iterator[Expression]:
        bars = [p for bar in self.bars for p in (*bar.effects, bar.group)] if groups else []
        for product in (*self.terms, self.offsets, *bars):
            yield from product


def written(product: Product) -> str:
    return ":".join(node.source for node in product) or "1"


def _addends(products: Sequence[Product]) -> list[str]:
    return ["0"] * (() not in products) + [written(product) for product in products]


def expand(tree: Expression, columns: Collection[str], dot: Sequence[str]) -> Side:
    """Expand a right side, where `.` stands for the columns in `dot`."""
    expander = _Expander(columns, dot)
    terms: list[Product] = []
    bars: list[Bar] = []
    offsets: list[Expression] = []
    for product in expander.products(tree):
        op = product[0].op if len(product) == 1 else None
        if op in _BARS:
            bars += expander.bars(product[0])
        elif op == "offset":
            offsets += product
        else:
            terms.append(product if op in TERMS else _ordinary(product))
    size = len(terms) + sum(len(bar.effects) for bar in bars)
    limits.within(size, limits.TERMS, "terms", _ADVICE)
    return Side(tuple(terms), tuple(bars), tuple(offsets))


def outside_dot(tree: Expression) -> Iterator[str]:
    """The names in a right side's offsets and groupings, which `.` leaves out."""
    if tree.op in ("+", "("):
        for operand in tree.operands:
            yield from outside_dot(operand)
    elif tree.op in _BARS or (tree.op, tree.value) == ("call", "offset"):
        nodes = (node for operand in tree.operands[-1:] for node in operand.walk())
        yield from (node.value for node in nodes if node.op in ("name", "ticked"))


def _ordinary(product: Product) -> Product:
    for node in product:
        if node.op in (*_BARS, "offset", *TERMS) and node.op not in MULTIPLIED:
            raise ModelError(
                f"{node.source} cannot be part of an interaction or a bar term. Add it with +."
                + f" {TERMS.get(node.op, '')}".rstrip()
            )
        if not node.variables:
            raise ModelError(f"The term {node.source} reads no column. The intercept is `1`.")
    return product


@dataclass
class _Expander:
    columns: Collection[str]
    dot: Sequence[str]
    formed: int = 0  # terms so far, repeats included

    def products(self, tree: Expression) -> list[Product]:
        """The intercept unless it is removed, then the terms by degree in the order written."""
        return sorted(self._sum(tree, intercept=True).values(), key=len)

    def bars(self, bar: Expression) -> list[Bar]:
        if len(bar.args) == 2 and all(node.op != "." for node in bar.walk()):
            left, right = bar.operands
            effects = tuple(map(_ordinary, self.products(left)))
            groups = sorted(map(_ordinary, self._terms(right).values()), key=len)
            self._count(len(effects) * len(groups))
            if effects and groups:
                return [Bar(effects, group, bar.op == "|") for group in groups]
        raise ModelError(
            f"Cannot read ({bar.source:.200}). A bar term is written (1 + x | group)."
            + " Separate terms cannot be correlated through an id." * (len(bar.args) == 3)
        )

    def _sum(self, tree: Expression, *, intercept: bool) -> Terms:
        """Only a sum that has an intercept may hold the 0 or 1 that removes or restores it."""
        terms = _set([()] * intercept)
        for node in tree.operands if tree.op in ("+", "positive") else [tree]:
            removed = node.op == "negative"
            node = node.operands[0] if removed else node
            if intercept and node.source in ("0", "1"):
                found, removed = _set([()]), removed != (node.source == "0")
            else:
                found = self._terms(node)
            for key, product in found.items():
                if not removed:
                    terms.setdefault(key, product)
                elif any(factor.op == "offset" for factor in product):
                    raise ModelError("An offset is added. To subtract x, write + offset(-x).")
                else:
                    terms.pop(key, None)
        return terms

    def _terms(self, node: Expression) -> Terms:
        match node.op, node.operands:
            case "name" | "ticked" | "call", _:
                return _set([(resolve(node, self.columns),)])
            case ".", _:
                self._count(len(self.dot))
                return _set((column(name),) for name in self.dot)
            case "(", [inside]:
                return _set([(inside,)]) if inside.op in _BARS else self._terms(inside)
            case "+" | "positive", _:
                return self._sum(node, intercept=False)
            case ":" | "%in%" | "*" | "/", [left, right]:
                return self._join(node.op, self._terms(left), self._terms(right))
            case "^", [base, power] if type(power.literal()) is int and power.literal() > 0:
                return self._power(self._terms(base), power.literal())
            case "|" | "||", _:
                raise ModelError("A bar term needs its own parentheses: y ~ x + (1 | group).")
        raise ModelError(
            f"Cannot read {node.source[:200]!r} as a term. Terms are joined by + - * : / and ^. "
            "Arithmetic and comparisons go inside I(), as in I(2 * x) or I(x > 0)."
        )

    def _join(self, op: str, left: Terms, right: Terms) -> Terms:
        if not left or not right:
            raise ModelError("An interaction in the formula has no term on one of its sides.")
        # What is nested lies within all the factors of the other side at once.
        outer = [_merge(*left.values())] if op == "/" else list(left.values())
        inner = [_merge(*right.values())] if op == "%in%" else list(right.values())
        self._count(len(outer) * len(inner))
        kept = {"*": [*left.values(), *right.values()], "/": [*left.values()]}.get(op, [])
        return _set([*kept, *(_merge(a, b) for a in outer for b in inner)])

    def _power(self, terms: Terms, power: int) -> Terms:
        """A degree at a time, so that the work follows the result and not n to that power."""
        if len(terms) == 1:
            raise ModelError("In a formula ^ crosses terms, as in (a + b)^2. A power is I(x^2).")
        result = newest = terms
        while newest and (power := power - 1):
            newest = {k: p for k, p in self._join(":", newest, terms).items() if k not in result}
            result = result | newest
        return result

    def _count(self, terms: int) -> None:
        self.formed += terms
        what = "terms formed in expanding the formula"
        limits.within(self.formed, limits.PRODUCTS, what, _ADVICE)


def _merge(*products: Product) -> Product:
    factors = tuple(dict.fromkeys(node for product in products for node in product))
    limits.within(len(factors), limits.INTERACTION, "variables in one interaction", _ADVICE)
    return factors


def _set(products: Iterable[Product]) -> Terms:
    terms: Terms = {}
    for product in products:
        terms.setdefault(frozenset(product), product)
    return terms
