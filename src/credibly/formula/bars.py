"""Bar terms as written, with the options of `gr()` and `mm()`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, bare
from credibly.formula.functions import arguments, resolve
from credibly.formula.tokens import quote

type Product = tuple[Expression, ...]  # the factors of one term; none for the intercept

_COMMON = ("by", "cor", "id", "cov", "prec", "dist")
_OPTIONS = {"gr": _COMMON, "mm": ("weights", "scale", *_COMMON)}


@dataclass(frozen=True)
class Bar:
    """`(effects | id | group)`, for one grouping."""

    effects: tuple[Product, ...]
    group: Product  # crossed, unless `multiple`
    correlated: bool
    id: str | None = None  # bars that share one are correlated
    multiple: bool = False  # whether a row belongs to a group in each of `group`
    weights: Product = ()  # of those memberships
    scaled: bool = True  # whether they are made to add to one
    by: Expression | None = None
    matrix: Expression | None = None  # the groups' covariance
    inverse: bool = False  # whether that is their precision instead
    student: bool = False
    spelt_out: bool = False  # whether its names say all this, since a plain bar has its grouping

    @property
    def source(self) -> str:
        bar = "|" if self.correlated else "||"
        bar += f" {self.id if self.id.isdigit() else quote(self.id)} |" if self.id else ""
        return f"({' + '.join(addends(self.effects))} {bar} {self.population_source})"

    @property
    def grouping_source(self) -> str:
        return f"mm({_listed(self.group)})" if self.multiple else written(self.group)

    @property
    def population_source(self) -> str:
        """The grouping with its options."""
        options = [f"weights=cbind({_listed(self.weights)})"] if self.weights else []
        options += ["scale=FALSE"] * (not self.scaled)
        options += [f"by={self.by.source}"] if self.by else []
        if self.matrix:
            options.append(f"{'prec' if self.inverse else 'cov'}={self.matrix.source}")
        options += ["dist='student'"] * self.student
        if self.multiple:
            return f"mm({', '.join([_listed(self.group), *options])})"
        return (
            f"gr({', '.join([written(self.group), *options])})" if options else written(self.group)
        )

    def expressions(self) -> Iterator[Expression]:
        for product in (*self.effects, self.group, self.weights):
            yield from product
        yield from [self.by] if self.by else []


def written(product: Product) -> str:
    return ":".join(node.source for node in product) or "1"


def addends(products: Sequence[Product]) -> list[str]:
    return ["0"] * (() not in products) + [written(product) for product in products]


def _listed(nodes: Product) -> str:
    return ", ".join(node.source for node in nodes)


def with_options(
    bar: Bar, right: Expression, columns: Collection[str]
) -> tuple[Bar, list[Expression]]:
    """The bar with any options that its right side gives, and the groupings there as parsed."""
    if right.op != "call" or right.value not in _OPTIONS:
        return bar, [right]
    known, multiple = _OPTIONS[right.value], right.value == "mm"
    groups = [arg for key, arg in right.args.items() if key.isdigit()]
    named = {key: arg for key, arg in right.args.items() if not key.isdigit()}
    if arguments(replace(right, args=named), known) is None or not (
        len(groups) > 1 if multiple else len(groups) == 1
    ):
        raise ModelError(
            f"Cannot read {right.source}. Write {'mm(a, b' if multiple else 'gr(g'}), with any of "
            f"{listing(f'{key}=' for key in known)}."
        )
    if cbind := named.pop("weights", None):
        if (cbind.op, cbind.value, len(cbind.args)) != ("call", "cbind", len(groups)):
            raise ModelError(f"In {right.source}, write weights=cbind(...), with one per grouping.")
        bar = replace(bar, weights=tuple(resolve(node, columns) for node in cbind.operands))
    for key in {"cov", "prec"} & {*named}:
        require_matrix(named[key])
    call = replace(right, args={key: resolve(arg, columns) for key, arg in named.items()})
    return replace(bar, multiple=multiple, **_options(call, bar)), groups


def _options(call: Expression, bar: Bar) -> dict[str, Any]:
    dist = call.option("dist", "gaussian", str)
    if dist not in ("gaussian", "normal", "student"):
        raise ModelError(f"In {call.source}, dist is 'gaussian' or 'student'.")
    given = [key for key in ("cov", "prec") if key in call.args]
    partners = [*given, *["dist"] * (dist == "student")]
    partners += ["by"] * ("by" in call.args and bool(given))
    if len(partners) > 1:
        raise ModelError(f"In {call.source}, {partners[0]}= cannot go with {partners[1]}=.")
    if call.value == "mm" and "by" in call.args:
        raise ModelError(f"In {call.source}, by= cannot go with several memberships.")
    return {
        "correlated": bar.correlated and call.option("cor", True, bool),
        "id": call.option("id", bar.id, str),
        "scaled": call.option("scale", True, bool),
        "by": call.args.get("by"),
        "matrix": call.args[given[0]] if given else None,
        "inverse": given == ["prec"],
        "student": dist == "student",
    }


def require_matrix(node: Expression) -> None:
    if node.op != "matrix":
        name = node.source if node.op == "name" else "A"
        raise ModelError(
            f"There is no matrix called {node.source}. Give it to Model, as "
            f"matrices={{{name!r}: frame}}."
        )


def told_apart(bars: Sequence[Bar]) -> tuple[Bar, ...]:
    """Related groups can have independent effects too, as with a species' repeated measures."""

    def clashes(bar: Bar) -> bool:
        group = {*map(bare, bar.group)}
        return any({*map(bare, b.group)} == group and b.matrix != bar.matrix for b in bars)

    return tuple(replace(bar, spelt_out=bool(bar.matrix) and clashes(bar)) for bar in bars)
