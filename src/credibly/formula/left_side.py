"""The left side of the first formula: the outcome, and what is added to it after a bar."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Self

from credibly.errors import ModelError, unknown
from credibly.formula.expressions import Expression, add, call
from credibly.formula.functions import ADDITIONS, arguments, resolve

TOTAL = "total"  # the key of trials() beside several parts, which must add up to it
_ARGUMENT_KEYS = {"upper": "cens_upper", "lb": "lb", "ub": "ub"}
_OPTIONS = ("sigma", "scale", "df")
_OBSERVED_ONLY = ("weights", "cens", "cens_upper", "dec", TOTAL)  # which no prediction needs


@dataclass(frozen=True)
class Left:
    y: Expression
    additions: dict[str, Expression]  # by key of `Rows.data`
    keeps_sigma: bool
    scales_weights: bool | None  # None if the formula does not say
    source: str
    pieces: int | None = None  # of a baseline hazard, if the formula says

    @property
    def parts(self) -> list[Expression]:
        """The columns of `cbind(a, b, c)`; none for an outcome of one number."""
        return self.y.operands if self.y.op == "cbind" else []

    def unlogged(self) -> Self | None:
        """`y` in place of `log(y)`, unless an addition is on the log scale."""
        if self.y.op != "log" or set(self.additions) - {"weights"}:
            return None
        y = self.y.args["x"]
        source = self.source.replace(self.y.source, y.source, 1)
        return None if _is_sum(y) else replace(self, y=y, source=source)

    def expressions(self, *, response: bool = True, weights: bool = True) -> Iterator[Expression]:
        if response:
            yield self.y
        yield from self.needed(response=response, weights=weights).values()

    def needed(self, *, response: bool, weights: bool) -> dict[str, Expression]:
        skipped = _OBSERVED_ONLY if not response else () if weights else ("weights",)
        return {key: node for key, node in self.additions.items() if key not in skipped}


def parse_left(tree: Expression, columns: Collection[str]) -> Left:
    outcome, *rest = tree.operands if tree.op == "|" else [tree]
    added = [own for node in rest for own in (node.operands if node.op == "+" else [node])]
    if (outcome.op, outcome.value) == ("call", "cbind") and len(outcome.args) > 2:
        y = _parts(outcome, columns)
    else:
        if outcome.op == "call" and outcome.value in _SHORTHANDS:
            outcome, *implied = _SHORTHANDS[outcome.value](outcome)
            added = [*implied, *added]
        y = resolve(outcome, columns)
    if not y.variables or len(rest) > 1:
        raise ModelError(f"Cannot read {tree.source!r:.200}. Write `y` or `y | trials(n) + ...`.")
    if _is_sum(y):
        raise ModelError(f"A model has one outcome. For the sum, write I({y.source}).")
    calls: dict[str, Expression] = {}
    for own in (resolve(node, columns) for node in added):
        if own.op not in ADDITIONS:
            raise unknown("addition to the outcome", own.source, ADDITIONS)
        if calls.setdefault(own.op, own) is not own:
            raise ModelError(f"The left side has {own.op}() twice. Keep one.")
    additions = {
        _ARGUMENT_KEYS.get(key, own.op): arg
        for own in calls.values()
        for key, arg in own.args.items()
        if key not in _OPTIONS
    }
    keeps_sigma = "se" in calls and calls["se"].option("sigma", False, bool)
    scales = calls["weights"].option("scale", None, bool) if "weights" in calls else None
    pieces = calls["bhaz"].option("df", None, int) if "bhaz" in calls else None
    if y.op == "cbind" and "trials" in additions:
        additions[TOTAL] = additions.pop("trials")
    return Left(y, additions, keeps_sigma, scales, tree.source, pieces)


def _parts(cbind: Expression, columns: Collection[str]) -> Expression:
    """Each part is under its name, which is its own unless it is given one, as in `low = a / n`."""
    parts = [(key, resolve(arg, columns)) for key, arg in cbind.args.items()]
    named = {part.name if key.isdigit() else key: part for key, part in parts}
    if len(named) < len(parts):
        raise ModelError(f"{cbind.source:.200} has a part twice. Give each once.")
    return replace(cbind, op="cbind", args=named)


def _is_sum(y: Expression) -> bool:
    return y.op == "+" and all(arg.op == "column" for arg in y.operands)


def _binomial(cbind: Expression) -> list[Expression]:
    """The outcome and addition that lme4's `cbind(k, n - k)` or `cbind(k, failures)` stands for."""
    if len(cbind.args) != 2:
        raise ModelError(f"Cannot read {cbind.source:.200}. Write cbind(successes, failures).")
    successes, failures = cbind.operands
    if failures.op == "+" and len(failures.args) == 2:
        n, rest = failures.operands
        if rest.op == "negative" and rest.operands == [successes]:
            return [successes, call("trials", n)]
    return [successes, call("trials", add(successes, failures))]


def _survival(surv: Expression) -> list[Expression]:
    """The outcome and additions that R's `Surv(time, status)` or `Surv(start, stop, status)` mean.

    The censoring is a node with the op `Surv`, whose value is the side that is censored.
    """
    args = arguments(surv, ("time", "time2", "event", "type")) or {}
    side = args.pop("type").literal() if "type" in args else "right"
    given = [arg.source for arg in args.values()]
    if side in ("interval", "interval2"):
        raise ModelError(
            f"Cannot use Surv() of type {side!r}. Write lower | cens(c, upper), where c is 'none', "
            "'left', 'right' or 'interval' in each row, and lower holds the one time of the others."
        )
    if len(given) == 3 and side in ("right", "counting"):
        start, stop, event = (args[key] for key in ("time", "time2", "event"))
        censoring = replace(surv, op="Surv", args={"x": event}, value="right")
        return [stop, call("cens", censoring), call("trunc", start)]
    if "time" not in args or len(given) > 2 or side not in ("right", "left"):
        raise ModelError(f"Cannot use {surv.source:.200}. Write Surv(time, status).")
    time, *status = args.values()
    return [
        time,
        *(call("cens", replace(surv, op="Surv", args={"x": s}, value=side)) for s in status),
    ]


_SHORTHANDS = {"cbind": _binomial, "Surv": _survival}
