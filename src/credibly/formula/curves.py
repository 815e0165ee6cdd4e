"""A non-linear formula: arithmetic on columns, and on parameters that have formulas themselves."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, parse
from credibly.formula.functions import OPERATIONS, TERMS, arguments, resolve
from credibly.formula.tokens import tokenise

_DEFINED = {  # Stan's functions, which brms's users write, and R's self-starting curves
    "pow": ("x y", "x^y"),
    "square": ("x", "x^2"),
    "inv": ("x", "1 / x"),
    "fabs": ("x", "abs(x)"),
    "step": ("x", "x >= 0"),
    "log1m": ("x", "log1p(-x)"),
    "log1p_exp": ("x", "pmax(x, 0) + log1p(exp(-abs(x)))"),
    "inv_cloglog": ("x", "-expm1(-exp(x))"),
    **dict.fromkeys(("fmin", "min"), ("x y", "pmin(x, y)")),
    **dict.fromkeys(("fmax", "max"), ("x y", "pmax(x, y)")),
    "SSasymp": ("input Asym R0 lrc", "Asym + (R0 - Asym) * exp(-exp(lrc) * input)"),
    "SSasympOff": ("input Asym lrc c0", "-Asym * expm1(-exp(lrc) * (input - c0))"),
    "SSasympOrig": ("input Asym lrc", "-Asym * expm1(-exp(lrc) * input)"),
    "SSbiexp": (
        "input A1 lrc1 A2 lrc2",
        "A1 * exp(-exp(lrc1) * input) + A2 * exp(-exp(lrc2) * input)",
    ),
    "SSfol": (
        "Dose input lKe lKa lCl",
        "Dose * exp(lKe + lKa - lCl) * (exp(-exp(lKe) * input) - exp(-exp(lKa) * input))"
        " / (exp(lKa) - exp(lKe))",
    ),
    "SSfpl": ("input A B xmid scal", "A + (B - A) * inv_logit((input - xmid) / scal)"),
    "SSgompertz": ("x Asym b2 b3", "Asym * exp(-b2 * b3^x)"),
    "SSlogis": ("input Asym xmid scal", "Asym * inv_logit((input - xmid) / scal)"),
    "SSmicmen": ("input Vm K", "Vm * input / (K + input)"),
    "SSweibull": ("x Asym Drop lrc pwr", "Asym - Drop * exp(-exp(lrc) * x^pwr)"),
}


@dataclass(frozen=True)
class Curve:
    """In its tree, `op` is also `parameter`, or `known` for a part that reads no parameter."""

    tree: Expression
    parameters: tuple[str, ...]

    @classmethod
    def read(cls, typed: Expression, parameters: tuple[str, ...], columns: Collection[str]) -> Self:
        _check_no_terms(typed)
        tree = resolve(_written_out(typed), dict.fromkeys([*parameters, *columns]))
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


def _written_out(node: Expression) -> Expression:
    """With each call of a `_DEFINED` function replaced by its arithmetic."""
    if node.op == "call" and node.value in _DEFINED:
        names, template = _DEFINED[node.value]
        given = arguments(node, names.split()) or {}
        if len(given) == len(names.split()):
            return _written_out(_filled(parse(tokenise(template)), given))
        if node.value not in ("min", "max"):  # of one column, they are its least and greatest
            raise ModelError(
                f"Cannot read {node.source}. Write {node.value}({', '.join(names.split())})."
            )
    return replace(node, args={key: _written_out(arg) for key, arg in node.args.items()})


def _filled(node: Expression, given: dict[str, Expression]) -> Expression:
    """The tree with these expressions in place of its names. Its text tells known parts apart."""
    if node.op == "name":
        return given[node.value]
    text = re.sub(
        rf"\b({'|'.join(given)})\b", lambda word: f"({given[word[0]].source})", node.source
    )
    args = {key: _filled(arg, given) for key, arg in node.args.items()}
    return replace(node, source=text, name=text, args=args)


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
