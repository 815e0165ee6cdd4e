"""The right side of a formula as terms, by the algebra of Wilkinson and Rogers (1973)."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.bars import (
    Bar,
    Product,
    addends,
    require_matrix,
    told_apart,
    with_options,
    written,
)
from credibly.formula.expressions import Expression, bare, call, column, variables
from credibly.formula.functions import TERMS, resolve

__all__ = ["APART", "MULTIPLIED", "Bar", "Product", "Side", "expand", "outside_dot", "written"]

type Terms = dict[frozenset[Expression], Product]  # an ordered set, in which a:b is b:a

_BARS = ("|", "||")
APART = "rw, named with its groups"
MULTIPLIED = ("mo",)  # terms that may stand in a product
_ADVICE = "Name the interactions that you need."


@dataclass(frozen=True)
class Side:
    """A right side, expanded."""

    terms: tuple[Product, ...]  # with any calls that are terms of their own
    bars: tuple[Bar, ...]
    offsets: tuple[Expression, ...]

    @property
    def source(self) -> str:
        rest = [bar.source for bar in self.bars] + [node.source for node in self.offsets]
        every = [*addends(self.terms), *rest]
        return " + ".join(every[1:] if every[0] == "1" and every[1:] else every)

    def joined(self, terms: Iterable[Product], bars: Iterable[Bar]) -> "Side":
        """This side's offsets with these terms and bars, each once and in their usual order."""
        ordered = sorted(_set(terms).values(), key=len)
        distinct = {bar.source: bar for bar in bars}.values()
        return Side(tuple(ordered), _completed(ordered, [*distinct]), self.offsets)

    def expressions(self, *, groups: bool = True) -> Iterator[Expression]:
        for product in (*self.terms, self.offsets):
            yield from product
        for bar in self.bars if groups else ():
            yield from bar.expressions()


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
    return Side(_walks_apart(terms), _completed(terms, bars), tuple(offsets))


def _walks_apart(terms: Sequence[Product]) -> tuple[Product, ...]:
    """Beside another walk along the same times, the groups' walks are named after the groups."""
    walks = {p: p[0].args["t"] for p in terms if len(p) == 1 and p[0].op == "rw"}
    names = [(t, p[0].args.get("gr")) for p, t in walks.items()]
    if len(set(names)) < len(names):
        raise ModelError("Two walks have the same times and groups. Keep one of them.")
    twice = [p for p, t in walks.items() if [*walks.values()].count(t) > 1]
    return tuple((replace(p[0], value=APART),) if p in twice else p for p in terms)


def _completed(terms: Sequence[Product], bars: Sequence[Bar]) -> tuple[Bar, ...]:
    """Walks say how groups change. So each gets a level, and a slope too under the second order."""
    walks = [p[0] for p in terms if len(p) == 1 and p[0].op == "rw" and "gr" in p[0].args]
    found = list(bars)
    for walk in walks:
        t, group = walk.args["t"], bare(walk.args["gr"])
        slope = replace(call("center", t), op="center", args={"x": t})
        for effect in [(), (slope,)][: 1 + (walk.option("order", 1, int) == 2)]:
            present = [(*own, *bar.group) for bar in found for own in bar.effects]
            wanted = set(variables([*effect, group]))
            if not any(
                set(variables(product)) == wanted
                for product in [*present, *terms]
                if product != (walk,)
            ):
                found.append(Bar((effect,), (group,), True))
    return told_apart(found)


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

    def bars(self, node: Expression) -> list[Bar]:
        left, *middle, right = node.operands
        ids = [own.op in ("name", "ticked", "literal") and node.op == "|" for own in middle]
        if ids in ([], [True]) and all(own.op != "." for own in node.walk()):
            effects = tuple(map(_ordinary, self.products(left)))
            bar = Bar(effects, (), node.op == "|", str(middle[0].value) if middle else None)
            bar, named = with_options(bar, right, self.columns)
            if bar.multiple:
                groups = [_ordinary(tuple(resolve(own, self.columns) for own in named))]
            else:
                groups = sorted(map(_ordinary, self._terms(named[0]).values()), key=len)
            self._count(len(effects) * len(groups))
            if bar.id and (len(groups) > 1 or not bar.correlated):
                raise ModelError(f"({node.source}) has an id, so it needs one grouping and cor.")
            if effects and groups:
                return [replace(bar, group=group) for group in groups]
        raise ModelError(
            f"Cannot read ({node.source:.200}). A bar term is written (1 + x | group), or "
            "(1 + x | id | group) to correlate it with others."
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
                return _set([(self._variable(node),)])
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

    def _variable(self, node: Expression) -> Expression:
        """In a map or a walk, `gr=` holds labels even if they are numbers."""
        if (node.op, node.value) == ("call", "car") and node.args:
            require_matrix(node.args.get("M", node.operands[0]))
        node = resolve(node, self.columns)
        if node.op in ("car", "rw") and (gr := node.args.get("gr")) and gr.op == "column":
            return replace(node, args=node.args | {"gr": replace(gr, op="C", args={"x": gr})})
        return node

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
