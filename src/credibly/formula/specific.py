"""`cs()`: terms with a coefficient for each threshold of an ordered outcome.

They leave the first formula for one of their own, so `y ~ x + cs(z)` is `["y ~ x", "cs ~ z"]`.
"""

from collections.abc import Collection

from credibly.errors import ModelError
from credibly.formula.expressions import Expression

SPECIFIC = "cs"
_INTERCEPT = Expression("1", "1", "literal", value=1)


def split_specific(
    rights: dict[str, Expression], parameters: Collection[str]
) -> dict[str, Expression]:
    """The right sides by key, with the first one's `cs()` terms moved to a side of their own."""
    key, first = next(iter(rights.items()))
    addends = first.operands if first.op == "+" else [first]
    calls = [node for node in addends if (node.op, node.value) == ("call", SPECIFIC)]
    if not calls:
        return rights
    if SPECIFIC not in parameters:
        raise ModelError(
            f"{calls[0].source} gives each threshold a coefficient of its own, which needs "
            "family='acat', 'sratio' or 'cratio'. A cumulative model's thresholds would cross."
        )
    if SPECIFIC in rights or any(list(call.args) != ["0"] for call in calls):
        raise ModelError(
            "Write the category-specific terms as cs(x + z), or else as a formula of their own, "
            "'cs ~ x + z'."
        )
    common = [node for node in addends if node not in calls]
    return rights | {key: _sum(common), SPECIFIC: _sum([call.args["0"] for call in calls])}


def _sum(nodes: list[Expression]) -> Expression:
    addends = [own for node in nodes for own in (node.operands if node.op == "+" else [node])]
    terms = {str(k): own for k, own in enumerate([_INTERCEPT, *addends])}
    source = " + ".join(own.source for own in terms.values())
    return Expression(source, source, "+", terms)
