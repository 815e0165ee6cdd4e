"""The formulas that would keep the rows which a model drops for their gaps."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from credibly.errors import listing
from credibly.formula.algebra import written
from credibly.formula.expressions import Expression, column, variables
from credibly.formula.formulas import Formulas, halves
from credibly.formula.functions import TERMS
from credibly.formula.tokens import Token, quote, spell, tokenise

MANY = 0.1  # of the rows, beyond which the warning has this advice
POOL = "impute several tables, fit each, and join the fits with cr.pool"
_CURVES = ("s", "t2", "gp", "mo")
_IN_SERIES = ("ar", "ma", "arma", "unstr")  # which allow for gaps in the outcome by themselves


def is_polynomial(node: Expression) -> bool:
    """Whether this is sums, products and whole powers of columns and numbers."""
    if node.op in ("^", "/"):
        number = node.operands[1].literal()
        allowed = type(number) is int and number > 0 if node.op == "^" else bool(number)
        return allowed and is_polynomial(node.operands[0])
    known = node.op in ("column", "literal", "I", "+", "*", "negative")
    return known and all(map(is_polynomial, node.operands))


class Plan(NamedTuple):
    formulas: list[str]
    hard: list[str]  # the columns whose gaps still drop their rows


def plan(
    outcomes: Sequence[Formulas],
    columns: Mapping[str, pd.Series],
    gaps: Mapping[str, np.ndarray],
    texts: Sequence[str] = (),
    imputed: Collection[str] = (),
) -> Plan:
    """A joint model also gives its formulas as typed, and the columns that they impute already."""
    texts = texts or _spelt_out(outcomes[0])
    lacking = [name for name, rows in gaps.items() if rows.any()]
    measured = {name for text in texts for name in _within_calls(text, "me")}
    imputable = [
        name
        for name in lacking
        if name not in measured and all(_is_imputable(name, columns, own) for own in outcomes)
    ]
    lefts = variables(own.left.y for own in outcomes)
    formulas = [_with_marks(text, imputable, lefts) for text in texts]
    known = _predictors(outcomes, columns, {*imputable, *imputed, *lefts})
    groups = [f"(1 | {quote(name)})" for own in outcomes for name in _groupings(own)]
    for name in (name for name in imputable if name not in lefts):
        terms = dict.fromkeys([*known, *groups])
        formulas.append(f"{quote(name)} | mi() ~ {' + '.join(terms) or 1}")
        known.append(f"mi({quote(name)})")
    return Plan(formulas, [name for name in lacking if name not in imputable])


def advice(found: Plan, gaps: Mapping[str, np.ndarray]) -> str:
    """A sentence or two for the warning."""
    formulas, hard = found
    lost, left = (np.any([gaps[k] for k in names], axis=0).sum() for names in (gaps, hard))
    if left == lost:
        return f"mi() cannot impute {listing(hard)} here. To keep the rows, {POOL}."
    if not hard:
        return f"To keep them, use the formulas {formulas}."
    return (
        f"To keep {lost - left:,} of them, use the formulas {formulas}. mi() cannot impute "
        f"{listing(hard)} here: to keep every row, {POOL}."
    )


def _spelt_out(formulas: Formulas) -> Sequence[str]:
    dotted = any(token.kind == "." for text in formulas.texts for token in tokenise(text))
    return formulas.with_parts(formulas.left, formulas.sides).texts if dotted else formulas.texts


def _within_calls(text: str, function: str) -> list[str]:
    calls = (n for n in halves(text)[1].walk() if n.op == "call" and n.value == function)
    return [node.value for call in calls for node in call.walk() if node.op in ("name", "ticked")]


def _is_imputable(name: str, columns: Mapping[str, pd.Series], formulas: Formulas) -> bool:
    """Whether a column is the whole outcome, or is continuous and only in plain terms."""
    left, products = formulas.left, [own for side in formulas.sides.values() for own in side.terms]
    if name not in formulas.variables():
        return name in columns
    if left.parts or "dec" in left.additions:
        return False
    if name in left.y.variables:
        in_series = any(node.op in _IN_SERIES for own in products for node in own)
        usable = [] if in_series or left.source.startswith("Surv(") else [left.y]
    else:
        plain = (own for own in products if not any(n.op in (*TERMS, "mo") for n in own))
        usable = [node for own in plain for node in own if is_polynomial(node)]
        values = columns[name]
        if values.dtype.kind not in "if" or values.nunique() <= 2:
            return False
        # Each row would get a value of its own, where its group has only one.
        within = (
            values.groupby(columns[g].to_numpy()).nunique()
            for g in _groupings(formulas)
            if g in columns
        )
        if any(counts.max() <= 1 for counts in within):
            return False
    uses = sum(name in node.variables for node in formulas.expressions())
    return uses == sum(node.variables == (name,) for node in usable)


def _groupings(formulas: Formulas) -> list[str]:
    """The columns that are by themselves the grouping of a bar term."""
    groups = (bar.group for side in formulas.sides.values() for bar in side.bars)
    return [own[0].value for own in groups if [node.op for node in own] == ["column"]]


def _predictors(
    outcomes: Sequence[Formulas], columns: Mapping[str, pd.Series], unknown: set[str]
) -> list[str]:
    """The model's other predictors. To leave one out would say that it is unrelated to the gaps."""
    sides = (side for own in outcomes for side in own.sides.values())
    factors = [node for side in sides for term in side.terms for node in term]
    found: list[Expression] = []
    for node in (*factors, *(node for own in outcomes for node in own.known.values())):
        if node.op in _CURVES:
            numbers = (n for n in node.variables if n in columns and columns[n].dtype.kind in "if")
            found += map(column, node.variables[:1] if node.op == "mo" else numbers)
        elif node.op not in TERMS:
            found.append(node)
    kept = (written((node,)) for node in found if not unknown & {*node.variables})
    return list(dict.fromkeys(kept))


def _with_marks(text: str, names: Collection[str], lefts: Collection[str]) -> str:
    left, right = halves(text)
    y, source = left.operands[0] if left.op == "|" else left, left.source
    own = {node.value for node in y.walk() if node.op in ("name", "ticked")}
    if own & {*names} & {*lefts} and "mi()" not in source:
        source += f" {'+' if left.op == '|' else '|'} mi()"
    return f"{source} ~ {_marked(tokenise(right.source), names)}"


def _marked(tokens: list[Token], names: Collection[str]) -> str:
    marked: list[Token] = []
    for token, after in zip(tokens, [*tokens[1:], Token("", "")], strict=True):
        named = token.kind in ("name", "ticked") and token.text in names
        named = named and after.kind not in ("(", "=")
        marked += tokenise(f"mi({quote(token.text)})") if named else [token]
    return spell(marked)
