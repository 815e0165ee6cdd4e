"""What a figure of `effects` shows, in words: the quantity, and what was held or averaged."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from credibly.draws import tables
from credibly.model.spec import Spec
from credibly.posterior.roles import Roles

MOST_NAMES = 4
_HELD = "groups held at their fitted effects"


def quantity(spec: Spec, table: pd.DataFrame, kind: str, by_category: bool = False) -> str:
    response = spec.design.response
    if parameter := table.attrs.get("parameter"):
        return f"linear predictor of {parameter}" if kind == "linear" else parameter
    if table.attrs.get("per_trial"):
        return f"{'probability' if kind == 'mean' else 'median trial'} of {response.name}"
    if kind == "mean" and spec.family.support == "binary":
        return f"P({response.name} = {(response.levels or '01')[1]})"
    words = {
        "mean": "probability of" if by_category else "mean",
        "linear": "linear predictor of",
        "rate": "rate of",
    }
    return f"{words.get(kind, kind)} {response.name}"


def adjustment(
    spec: Spec, table: pd.DataFrame, held: Mapping[str, Any], within: Sequence[str], target: bool
) -> str:
    """How the other predictors are treated, and then what the table's corner says.

    `held` has the columns that were given one value, and `within` those that split the rows.
    """
    left = spec.design.trees.left
    skipped = {*table.index.names, *held, *Roles(spec).particular}
    skipped |= {
        name for node in left.expressions(response=True, weights=True) for name in node.variables
    }
    others = [name for name in spec.design.variables if name not in skipped]
    names = ", ".join(others) if len(others) <= MOST_NAMES else f"{len(others)} other predictors"
    parts = [f"adjusted for {names}" if others else "unadjusted: no other predictors" * (not held)]
    if others and within:
        parts[0] += f" within each {' and '.join(within)}"
    if held:
        parts.append("at " + ", ".join(f"{k} = {tables.brief(v)}" for k, v in held.items()))
    parts += ["in the population given" * target, str(table.columns.name or "")]
    text = "; ".join(filter(None, parts)).replace("groups held", _HELD)
    return text[:1].upper() + text[1:]
