"""What the left side adds to each row, as numbers: trials, errors, weights, bounds, censoring."""

from math import remainder

import numpy as np

from credibly.data.factors import Factor
from credibly.data.text import fold
from credibly.design.baseline import knot_columns
from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression
from credibly.formula.left_side import TOTAL, Left
from credibly.terms.scope import Scope

_CENSORING = {
    **{"left": -1, "none": 0, "right": 1, "interval": 2},
    **{"-1": -1, "0": 0, "1": 1, "2": 2, "false": 0, "true": 1},
}
_CHOICES = {"lower": 0, "upper": 1, "0": 0, "1": 1, "false": 0, "true": 1}
_FAR_FROM_ONE = 1.5  # weights with such a mean, or its inverse, change an sd by about a fifth


def whole_if_nearly(x: np.ndarray, *, counts: bool = False) -> np.ndarray:
    """Whole numbers, if all differ from such only by rounding, as `15/22 * 22` does.

    Known `counts` may also have passed through single precision. Any other number is not made
    zero, since 1e-20 is a proper outcome for a gamma.
    """
    # The first few spare most columns a pass over the rest.
    if any(abs(remainder(value, 1)) > 1e-3 for value in x[:8].tolist()):
        return x
    if ((whole := x.round()) == x).all():
        return x
    size = np.abs(whole)
    allowed = min(1e-12 * size.max(), 1e-6)
    allowed = allowed + np.minimum(1e-6 * size, 1e-3) if counts else allowed * (size > 0)
    return whole + 0.0 if (np.abs(x - whole) <= allowed).all() else x  # + 0.0: no negative zero


def addition_values(
    left: Left, additions: dict[str, Expression], y: np.ndarray | None, scope: Scope
) -> dict[str, np.ndarray]:
    """Some of the left side's additions, checked against each other and the outcome."""
    data = {key: _addition(key, left, scope) for key in additions}

    def require(key: str, good: np.ndarray, wanted: str) -> None:
        scope.require(additions[key], good, wanted)

    if (n := data.get("trials")) is not None:
        require("trials", (n >= 0) & (n % 1 == 0), "whole and not negative, as the trials")
        require("trials", n <= 2**53, "at most 2^53, to be counted exactly")
    if "se" in data:
        require("se", data["se"] > 0, "positive, as a standard error")
    if "weights" in data:
        require("weights", data["weights"] >= 0, "zero or more, as a weight")
    if "lb" in data and "ub" in data:
        require("lb", data["lb"] < data["ub"], f"below the upper bound {additions['ub'].source}")
    if y is not None:
        data |= dict(zip(part_names(len(left.parts)), part_values(left, scope), strict=True))
        _check_outcome(left, y, data, scope)
    return data | knot_columns(scope)


def part_names(count: int) -> tuple[str, ...]:
    """The keys in `Rows.data` of an outcome's parts."""
    return tuple(f"part[{k}]" for k in range(count))


def part_values(left: Left, scope: Scope) -> list[np.ndarray]:
    return [whole_if_nearly(scope.column(part)).copy() for part in left.parts]


def events_and_times(left: Left, scope: Scope) -> tuple[np.ndarray, np.ndarray]:
    """The times by which an event is known to have come, and all the times that were recorded."""
    y = scope.column(left.y)
    code = _addition("cens", left, scope) if "cens" in left.additions else np.zeros(len(y))
    if "cens_upper" in left.additions:
        upper = _addition("cens_upper", left, scope)
        y = np.where((code == 2) & np.isfinite(upper), upper, y)
    return y[code != 1], y


def _addition(key: str, left: Left, scope: Scope) -> np.ndarray:
    node = left.additions[key]
    if key == "cens":
        return _status(node, left.y, scope) if node.op == "Surv" else _censoring(left, scope)
    if key == "dec":
        return _choices(node, scope)
    if key == "weights":
        return _weights(node, left.scales_weights, scope)
    if key in ("lb", "ub", "cens_upper"):  # these may be infinite, and the last missing
        given = scope.operands[node.value] if node.op == "column" else node.literal()
        if isinstance(given, np.ndarray | int | float):
            return np.full(len(scope), given, dtype=np.float64)
    return whole_if_nearly(scope.column(node), counts=key == "trials").copy()


def _weights(node: Expression, scaled: bool | None, scope: Scope) -> np.ndarray:
    """Scaled weights are divided by the fitted rows' mean, in new rows too."""
    weights = whole_if_nearly(scope.column(node))

    def mean() -> float:
        counted = weights[weights > 0]  # a row of no weight is as good as absent
        return float(counted.mean()) if len(counted) else 1.0

    if scaled:
        return weights / float(scope.memory.recall("weights scale", mean))
    unsaid = scaled is None and scope.memory.new and (weights >= 0).all()
    if unsaid and (weights % 1).any() and not 1 / _FAR_FROM_ONE < mean() < _FAR_FROM_ONE:
        raise ModelError(
            f"The weights {node.source} are fractional, with a mean of {mean():.3g}, so these "
            f"{len(weights):,} rows would count as {weights.sum():,.6g} observations. For survey "
            f"or other relative weights, write weights({node.source}, scale=TRUE), which gives "
            f"them a mean of one. If the count is meant, write weights({node.source}, scale=FALSE)."
        )
    return weights.copy()


def _status(surv: Expression, time: Expression, scope: Scope) -> np.ndarray:
    """As in R, the event is 1 or true, unless the fitted rows have a 2: then it is 2, against 1."""
    node = surv.args["x"]
    if isinstance(value := scope.value(node), Factor):
        raise ModelError(
            f"In {surv.source}, {node.source} has levels. Say which is the event, as in "
            f"Surv({time.source}, {node.source} == {value.labels[-1]!r})."
        )
    status = scope.column(node)
    event = float(scope.memory.recall("event status", lambda: 2.0 if (status == 2).any() else 1.0))
    good = (status == event) | (status == event - 1)
    if scope.memory.learning and not good.all():
        raise ModelError(
            f"In {surv.source}, {node.source} must be coded 0/1, 1/2 or false/true, but runs from "
            f"{status.min():g} to {status.max():g}. Say which value is the event, as in "
            f"Surv({time.source}, {node.source} == {status.max():g})."
        )
    scope.require(node, good, f"{event:g} for an event or else {event - 1:g}, as at the fit")
    return np.where(status == event, 0.0, _CENSORING[surv.value])


def _choices(node: Expression, scope: Scope) -> np.ndarray:
    factor = scope.factor(node)
    table = np.array([_CHOICES.get(fold(s), np.nan) for s in factor.labels], dtype=np.float64)
    if np.isnan(codes := table[factor.codes]).any():
        last = (
            repr(factor.labels[-1]) if isinstance(scope.value(node), Factor) else factor.labels[-1]
        )
        raise ModelError(
            f"In dec(), {node.source} must be 'lower' and 'upper', 0 and 1, or false and true, but "
            f"has {listing(factor.labels)}. Say which choice is the upper boundary, as in "
            f"dec({node.source} == {last})."
        )
    return codes


def _censoring(left: Left, scope: Scope) -> np.ndarray:
    node = left.additions["cens"]
    factor = scope.factor(node)
    table = np.array([_CENSORING.get(fold(s), np.nan) for s in factor.labels], dtype=np.float64)
    codes = table[factor.codes]
    wanted = "'left', 'none', 'right' or 'interval' (or -1, 0, 1, 2), as the censoring"
    scope.require(node, ~np.isnan(codes), wanted)
    if scope.memory.new and "cens_upper" not in left.additions:
        _check_not_status(left.y, node, scope)
    return codes


def _check_not_status(y: Expression, node: Expression, scope: Scope) -> None:
    """A status of 2 would be an interval with no end, and under `1 - status` left censoring."""
    match node:
        case Expression(
            op="+", operands=[Expression(source="1"), Expression(op="negative") as rest]
        ):
            node = rest.operands[0]
    if not node.variables or isinstance(scope.value(node), Factor):
        return
    if (status := scope.column(node)).max(initial=0) == 2:
        event = node.source if status.min() >= 1 else f"{node.source} == 2"
        raise ModelError(
            f"{node.source} has the value 2. If that marks an event, as in R's survival data, "
            f"write Surv({y.source}, {event}) in place of cens(). If it marks interval censoring, "
            f"give the upper ends: cens({node.source}, upper)."
        )


def _check_outcome(left: Left, y: np.ndarray, data: dict[str, np.ndarray], scope: Scope) -> None:
    additions = left.additions
    if TOTAL in data:
        total = sum(data[name] for name in part_names(len(left.parts)))
        scope.require(
            additions[TOTAL], np.isclose(data[TOTAL], total), f"the sum of {left.y.source}"
        )
    for key, holds, words in (
        ("trials", np.less_equal, "at most the trials"),
        ("lb", np.greater_equal, "at least the lower bound"),
        ("ub", np.less_equal, "at most the upper bound"),
    ):
        if key in data:
            scope.require(left.y, holds(y, data[key]), f"{words}, {additions[key].source}")
    if "cens" not in data:
        return
    interval = data["cens"] == 2
    if "cens_upper" not in data:
        wanted = "without interval censoring unless the ends are given, as in cens(c, upper)"
        scope.require(additions["cens"], ~interval, wanted)
        return
    upper = data["cens_upper"] = np.where(interval, data["cens_upper"], y)
    good = ~interval | ((upper > y) & np.isfinite(upper) & (upper <= data.get("ub", np.inf)))
    wanted = f"finite, above {left.y.source} and within any bound on interval-censored rows"
    scope.require(additions["cens_upper"], good, wanted)
