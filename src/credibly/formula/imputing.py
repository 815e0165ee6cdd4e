"""The formulas that would keep the rows which a model drops for their gaps."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from credibly.errors import listing
from credibly.formula.algebra import written
from credibly.formula.expressions import Expression, variables
from credibly.formula.formulas import MAIN, Formulas, halves
from credibly.formula.functions import TERMS
from credibly.formula.tokens import Token, quote, spell, tokenise

MANY = 0.1  # of the rows, beyond which the warning has this advice
POOL = "impute several tables, fit each, and join the fits with cr.pool"
_IN_SERIES = ("ar", "ma", "arma", "unstr")  # which allow for gaps in the outcome by themselves


def is_polynomial(node: Expression) -> bool:
    """Whether this is sums, products and whole powers of columns and numbers."""
    if node.op in ("^", "/"):
        number = node.operands[1].literal()
        allowed = type(number) is int and number > 0 if node.op == "^" else bool(number)
        return allowed and is_polynomial(node.operands[0])
    known = node.op in ("column", "literal", "I", "+", "*", "negative")
    return known and all(map(is_polynomial, node.operands))


def advice(
    outcomes: Sequence[Formulas],
    columns: Mapping[str, pd.Series],
    gaps: Mapping[str, np.ndarray],
    texts: Sequence[str] = (),
    imputed: Collection[str] = (),
) -> str:
    """A sentence or two for the warning. `texts` are the typed formulas of several outcomes."""
    texts = texts or _spelt_out(outcomes[0])
    lacking = [name for name, rows in gaps.items() if rows.any()]
    measured = {name for text in texts for name in _within_calls(text, "me")}
    imputable = [
        name
        for name in lacking
        if name not in measured and all(_is_imputable(name, columns, own) for own in outcomes)
    ]
    hard = [name for name in lacking if name not in imputable]
    lost, left = (np.any([gaps[k] for k in names], axis=0).sum() for names in (lacking, hard))
    if left == lost:
        return f"mi() cannot impute {listing(hard)} here. To keep the rows, {POOL}."
    formulas = _imputing(outcomes, texts, imputable, [*lacking, *imputed])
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
        usable = [] if in_series else [left.y]
    else:
        plain = (own for own in products if not any(n.op in (*TERMS, "mo") for n in own))
        usable = [node for own in plain for node in own if is_polynomial(node)]
        if columns[name].dtype.kind not in "if" or columns[name].nunique() <= 2:
            return False
    uses = sum(name in node.variables for node in formulas.expressions())
    return uses == sum(node.variables == (name,) for node in usable)


def _imputing(
    outcomes: Sequence[Formulas], texts: Sequence[str], names: list[str], lacking: Collection[str]
) -> list[str]:
    """A new formula has the first outcome's complete predictors, and those imputed before it."""
    lefts, found = variables(own.left.y for own in outcomes), []
    for text in texts:
        left, right = halves(text)
        y, source = left.operands[0] if left.op == "|" else left, left.source
        own = {node.value for node in y.walk() if node.op in ("name", "ticked")}
        if own & {*names} & {*lefts} and "mi()" not in source:
            source += f" {'+' if left.op == '|' else '|'} mi()"
        found.append(f"{source} ~ {_marked(tokenise(right.source), names)}")
    known = [
        written(term)
        for term in outcomes[0].sides[MAIN].terms
        if len(term) == 1
        and term[0].op not in (*TERMS, "mo")
        and not {*term[0].variables} & {*lacking, *lefts}
    ]
    for name in (name for name in names if name not in lefts):
        found.append(f"{quote(name)} | mi() ~ {' + '.join(known) or 1}")
        known.append(f"mi({quote(name)})")
    return found


def _marked(tokens: list[Token], names: Collection[str]) -> str:
    marked: list[Token] = []
    for token, after in zip(tokens, [*tokens[1:], Token("", "")], strict=True):
        named = token.kind in ("name", "ticked") and token.text in names
        named = named and after.kind not in ("(", "=")
        marked += tokenise(f"mi({quote(token.text)})") if named else [token]
    return spell(marked)
