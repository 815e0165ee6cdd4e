"""The formulas that would keep the rows which a model drops for their gaps."""

from collections.abc import Collection, Mapping

import pandas as pd

from credibly.errors import listing
from credibly.formula.expressions import column, variables
from credibly.formula.formulas import MAIN, Formulas
from credibly.formula.tokens import Token, quote, spell, tokenise

MANY = 0.1  # of the rows, beyond which the warning has this advice
_POOL = "impute several tables, fit each, and join the fits with cr.pool"


def advice(formulas: Formulas, columns: Mapping[str, pd.Series], gaps: Collection[str]) -> str:
    """A sentence or two for the warning. `gaps` names the columns that have any."""
    outcome = formulas.left.y.variables
    predictors = [name for name in gaps if name not in outcome]
    if hard := [name for name in predictors if not _is_imputable(name, columns[name], formulas)]:
        return f"mi() cannot impute {listing(hard)} here. To keep the rows, {_POOL}."
    if len(outcome) > 1 and set(outcome) & set(gaps):
        return f"To keep the rows, {_POOL}."
    left, bar = formulas.left.source, "+" if formulas.left.source.count("|") else "|"
    left += f" {bar} mi()" * (outcome[0] in gaps)
    dotted = any(token.kind == "." for text in formulas.texts for token in tokenise(text))
    texts = formulas.with_parts(formulas.left, formulas.sides).texts if dotted else formulas.texts
    written = []
    for place, text in enumerate(texts):
        tokens = tokenise(text)
        at = [token.kind for token in tokens].index("~")
        own = spell(tokens[:at]) if place else left
        written.append(f"{own} ~ {_marked(tokens[at + 1 :], predictors)}")
    known = [n.source for term in formulas.sides[MAIN].terms for n in term if len(term) == 1]
    known = [text for text in known if text in map(quote, columns.keys() - {*gaps})]
    for name in predictors:
        written.append(f"{quote(name)} | mi() ~ {' + '.join(known) or 1}")
        known.append(f"mi({quote(name)})")
    families = ", ".join(["yours", *["'normal'"] * len(predictors)])
    hint = f" Unless your family is normal, pass family=[{families}]." * bool(predictors)
    return f"To keep them, use the formulas {written}.{hint}"


def _is_imputable(name: str, values: pd.Series, formulas: Formulas) -> bool:
    """Whether a column is continuous, and stands only by itself or in interactions."""
    factors = [node for side in formulas.sides.values() for term in side.terms for node in term]
    uses = sum(name in node.variables for node in formulas.expressions())
    plain = uses == factors.count(column(name)) and name in variables(factors)
    return plain and not formulas.curve and values.dtype.kind in "if" and values.nunique() > 2


def _marked(tokens: list[Token], names: Collection[str]) -> str:
    marked: list[Token] = []
    for token, after in zip(tokens, [*tokens[1:], Token("", "")], strict=True):
        named = token.kind in ("name", "ticked") and token.text in names and after.kind != "("
        marked += tokenise(f"mi({quote(token.text)})") if named else [token]
    return spell(marked)
