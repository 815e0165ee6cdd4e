"""The levels of `mo(x)` in their order, and each row's place among them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from credibly.data.factors import Factor, labels_of, positions
from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.expressions import Expression, bare

if TYPE_CHECKING:
    from credibly.terms.scope import Scope

MONOTONIC = "mo"


def name_of(call: Expression) -> str:
    """`mo(f)`, also for `mo(C(f, levels=[...]))`."""
    return f"{MONOTONIC}({bare(call.args['x']).name})"


def levels_of(call: Expression, scope: "Scope") -> tuple[str, ...]:
    """As in brms, every whole number in a numeric column's range is a level."""
    state = scope.memory.recall(call.source, lambda: _learn(call, scope))
    if "labels" in state:
        count = len(state["labels"])
    else:
        lowest, highest = map(int, state["range"])
        count = highest - lowest + 1
    advice = "Use fewer levels, or a smooth: s(x)."
    limits.within(count, limits.BASIS, f"levels in {call.source}", advice)
    if count < 2:
        raise ModelError(f"{call.source} needs at least two levels, but the data have one.")
    return tuple(state["labels"] if "labels" in state else map(str, range(lowest, highest + 1)))


def _learn(call: Expression, scope: "Scope") -> dict[str, Any]:
    x = call.args["x"]
    if "id" in call.args:
        raise ModelError(
            f"brms's id= is not supported, in {call.source}: each term has shares of its own."
        )
    if not isinstance(value := scope.value(x), Factor):
        numbers = scope.varied(call, scope.column(x), 1)
        scope.require(x, numbers % 1 == 0, "whole numbers or an ordered Categorical, for mo()")
        return {"range": [float(numbers.min()), float(numbers.max())]}
    if listed := x.op == "C" and x.option("levels", None, list):
        return {"labels": list(dict.fromkeys(labels_of(listed)))}
    if x.op != "column" or x.value not in scope.ordered:
        raise ModelError(
            f"{call.source} needs to know the order of {listing(value.present())}. Make the column "
            f"an ordered Categorical, or write mo(C({x.variables[0]}, levels=[...]))."
        )
    return {"labels": value.present()}


def ranks(call: Expression, scope: "Scope") -> np.ndarray:
    """From zero at the lowest level. New rows may lie between two whole numbers."""
    x, levels = call.args["x"], levels_of(call, scope)
    if isinstance(value := scope.value(x), Factor):
        found = value.recode(positions(levels))[0].astype(float)
        wanted = f"one of the levels that mo() was fitted on, {listing(levels)}"
    else:
        found = scope.column(x) - int(levels[0])
        wanted = f"from {levels[0]} to {levels[-1]}, the range that mo() was fitted on"
    scope.require(x, (found >= 0) & (found <= len(levels) - 1), wanted)
    return found
