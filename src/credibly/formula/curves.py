"""A non-linear formula: arithmetic on columns, and on parameters that have formulas themselves."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, parse
from credibly.formula.functions import OPERATIONS, TERMS, resolve
from credibly.formula.tokens import tokenise

_STAN = {  # functions that brms's users write, in their arguments x and y
    "pow(x, y)": "x^y",
    "square(x)": "x^2",
    "inv(x)": "1 / x",
    "fabs(x)": "abs(x)",
    "step(x)": "x >= 0",
    "log1m(x)": "log1p(-x)",
    "log1p_exp(x)": "pmax(x, 0) + log1p(exp(-abs(x)))",
    "inv_cloglog(x)": "-expm1(-exp(x))",
    **dict.fromkeys(("fmin(x, y)", "min(x, y)"), "pmin(x, y)"),
    **dict.fromkeys(("fmax(x, y)", "max(x, y)"), "pmax(x, y)"),
}


@dataclass(frozen=True)
class Curve:
    """In its tree, `op` is also `parameter`, or `known` for a part that reads no parameter."""

    tree: Expression
    parameters: tuple[str, ...]

    @classmethod
    def read(cls, typed: Expression, parameters: tuple[str, ...], columns: Collection[str]) -> Self:
        _check_no_terms(typed)
        tree = resolve(_from_stan(typed), dict.fromkeys([*parameters, *columns]))
        if unused := [name for name in parameters if name not in tree.variables]:
            raise ModelError(
                f"There is a formula for {listing(unused)}, which is neither in {typed.source} nor "
                "a parameter of the family."
            )
        return cls(replace(_split(tree, parameters, ()), source=typed.source), parameters)

    @cached_property
    def known(self) -> dict[str, Expression]:
        """What it needs from each row, by its key in `Rows.data`."""
        return {node.value: node.args["x"] for node in self.tree.walk() if node.op == "known"}


def _check_no_terms(typed: Expression) -> None:
    for node in typed.walk():
        bar = node.op == "(" and node.operands[0].op in ("|", "||")
        bar = bar and node.operands[0].operands[-1].op in ("name", "ticked", ":", "/", "call")
        if bar or (node.op == "call" and node.value in (*TERMS, "offset")):
            raise ModelError(
                f"A non-linear formula is arithmetic, so {node.source} cannot stand in it. Put it "
                f"in a parameter's formula, as in 'a ~ 1 + {node.source}'."
            )


def _from_stan(node: Expression) -> Expression:
    node = replace(node, args={key: _from_stan(arg) for key, arg in node.args.items()})
    names = "xy"[: len(node.args)]
    meaning = _STAN.get(f"{node.value}({', '.join(names)})") if node.op == "call" else None
    if meaning is None or len(node.args) > 2:
        return node
    return _filled(meaning, dict(zip(names, node.operands, strict=True)))


def _filled(template: str, given: dict[str, Expression]) -> Expression:
    """The template's tree, with these expressions in place of its names."""
    tokens = tokenise(template)
    parts = (tokenise(f"({given[t.text].source})") if t.text in given else [t] for t in tokens)
    return _from_stan(parse([token for part in parts for token in part]))


def _split(
    node: Expression, parameters: Collection[str], tests: tuple[tuple[Expression, str], ...]
) -> Expression:
    """`tests` are those on columns alone that lead to this node, each with the branch taken."""
    if node.op == "column" and node.value in parameters:
        return replace(node, op="parameter")
    if node.op == "literal" and not isinstance(node.value, str):
        return node
    if not set(node.variables) & set(parameters) and node.variables:
        for earlier, branch in reversed(tests):
            node = _only_where(earlier, branch, node)
        return Expression(node.source, node.name, "known", {"x": node}, f"({node.source})")
    if node.op not in (*OPERATIONS, "I", "ifelse"):
        raise ModelError(
            f"{node.source} cannot stand in a non-linear formula, where parameters meet only "
            "arithmetic, ifelse() and functions of single numbers, such as exp() and pmin()."
        )
    test = node.args["x"] if node.op == "ifelse" else None
    guards = test is not None and not set(test.variables) & set(parameters)
    args = {
        key: _split(
            arg, parameters, (*tests, (test, key)) if test and guards and key != "x" else tests
        )
        for key, arg in node.args.items()
    }
    return replace(node, args=args)


def _only_where(test: Expression, branch: str, node: Expression) -> Expression:
    """One in the other branch's rows, so that `ifelse(x > 0, a * log(x), 0)` is allowed."""
    one = Expression("1", "1", "literal", value=1)
    args = {"x": test, "yes": one, "no": one} | {branch: node}
    source = f"ifelse({', '.join(arg.source for arg in args.values())})"
    return Expression(source, source, "ifelse", args)
