"""What a figure of `effects` shows, in words: the quantity, and what was held or averaged."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from credibly.draws import tables
from credibly.formula.expressions import variables
from credibly.model.dependence import errors_of
from credibly.model.spec import Spec
from credibly.posterior.grouping import Names, names_in
from credibly.posterior.roles import Roles
from credibly.posterior.scenarios import is_discrete

MOST_NAMES = 4


def quantity(spec: Spec, table: pd.DataFrame, kind: str, by_category: bool = False) -> str:
    response = spec.design.response
    if parameter := table.attrs.get("parameter"):
        return parameter
    if table.attrs.get("per_trial"):
        return f"{'probability' if kind == 'mean' else 'median trial'} of {response.name}"
    if kind == "mean" and spec.family.support == "binary":
        return f"P({response.name} = {(response.levels or '01')[1]})"
    words = {
        "mean": "share of"
        if spec.likelihood.parts
        else "probability of"
        if by_category
        else "mean",
        "linear": "linear predictor of",
        "rate": "rate of",
        "rating": "expected",
        "choice": "P(upper choice) of",
    }
    return f"{words.get(kind, kind)} {response.name}"


def treatment(
    frame: pd.DataFrame, at: object, by: Names, terms: list[str], index: pd.Index
) -> tuple[dict[str, Any], list[str]]:
    """The columns that `at` holds at one value, with those; and the ones that split the rows."""
    given = {names_in(frame, [k])[0]: v for k, v in at.items()} if isinstance(at, Mapping) else {}
    single = {k: v for k, v in given.items() if k not in index.names and k not in terms}
    free = [str(k) for k in index.names[: len(np.ravel(by or []))] if k not in {*given, *terms}]
    return (
        {k: next(iter(v)) if is_list_like(v) else v for k, v in single.items()},
        [k for k in free if k not in frame or is_discrete(frame[k])],
    )


def corner(table: pd.DataFrame) -> str:
    """A table's caption, for a reader who has not seen the manual."""
    text = str(table.columns.name or "")
    return text.replace("groups held", "groups held at their fitted effects")


def adjustment(
    spec: Spec,
    table: pd.DataFrame,
    held: Mapping[str, Any],
    within: list[str],
    compared: bool = True,
) -> str:
    """How the other predictors are treated, and then what the table's corner says."""
    sides, parameter = spec.design.trees.sides, table.attrs.get("parameter")
    used = [sides[parameter]] if parameter in sides else sides.values()
    errors = errors_of(spec)  # whose times and series are no predictors
    nodes = (
        node for side in used for node in side.expressions(groups=False) if node not in side.offsets
    )
    read = variables(node for node in nodes if not errors or node.source != errors.source)
    skipped = {*table.index.names, *held, *Roles(spec).particular}
    others = [name for name in read if name not in skipped]
    names = ", ".join(others) if len(others) <= MOST_NAMES else f"{len(others)} other predictors"
    verb = "adjusted for" if compared else "averaged over"
    parts = [f"{verb} {names}" if others else "unadjusted: no other predictors" * (not held)]
    if others and within:
        parts[0] += f" within each {' and '.join(within)}"
    if held:
        parts.append("at " + ", ".join(f"{k} = {tables.brief(v)}" for k, v in held.items()))
    parts += [note for note in corner(table).split("; ") if note != parameter]
    text = "; ".join(filter(None, parts))
    return text[:1].upper() + text[1:]
