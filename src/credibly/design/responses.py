"""The left side as numbers: the coded outcome and its Jacobian."""

from dataclasses import dataclass, replace

import numpy as np

from credibly.data.factors import Factor
from credibly.data.intake import CODED, Outcome
from credibly.data.text import as_number, fold
from credibly.design import baseline
from credibly.design.additions import events_and_times, part_values, whole_if_nearly
from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.expressions import Expression, bare
from credibly.formula.functions import SUMMARIES
from credibly.formula.left_side import Left
from credibly.terms.codings import Coding, known_codes
from credibly.terms.scope import Scope

_KEY = "outcome levels"
_PAIRS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))
_INVERTIBLE = {
    *("column", "+", "*", "/", "^", "negative", "I", "center", "scale", "exp", "expm1", "sqrt"),
    *("log", "log2", "log10", "log1p", "asin", "atanh", "logit"),
}


@dataclass(frozen=True)
class Response:
    """The left side of the first formula."""

    name: str  # `y`, `log(y)`
    variables: frozenset[str]
    levels: tuple[str, ...] | None  # what 0, 1, ... stand for, unless the outcome is a number
    additions: dict[str, str]  # key of `Rows.data` -> its formula text
    keeps_sigma: bool  # `se(s, sigma=True)`: the known error adds to sigma and does not replace it
    source: str  # the whole left side
    knots: int = 0  # of a baseline hazard


def learn_response(left: Left, outcome: Outcome, scope: Scope, *, ordered: bool) -> Response:
    """Settle what the outcome's values stand for."""
    _check_parts(left, outcome)
    levels = tuple(left.y.args) if left.parts else None
    if outcome in CODED and not (outcome == "binary" and "trials" in left.additions):
        levels = tuple(scope.memory.recall(_KEY, lambda: _levels(left, outcome, scope, ordered)))
    additions = {key: node.source for key, node in left.additions.items()}
    knots = _learn_baseline(left, outcome, scope)
    name, read = bare(left.y).name, frozenset(left.y.variables)
    return Response(name, read, levels, additions, left.keeps_sigma, left.source, knots)


def _check_parts(left: Left, outcome: Outcome) -> None:
    if left.parts and outcome != "parts":
        raise ModelError(
            f"{left.y.source:.200} is a whole in several parts. Use family='multinomial' for "
            "counts or 'dirichlet' for shares; for separate outcomes, write mvbind()."
        )
    if outcome == "parts" and not left.parts:
        raise ModelError(
            "This family needs three parts or more, as in cbind(a, b, c) ~ x. For two, use "
            "family='binomial' or 'beta'; for a column of labels, 'categorical'."
        )


def _learn_baseline(left: Left, outcome: Outcome, scope: Scope) -> int:
    """Place the knots of a baseline hazard, and say how many there are."""
    if outcome != "survival":
        if left.pieces is not None:
            raise ModelError("bhaz() sets a baseline hazard, which only family='cox' has.")
        return 0
    if left.pieces is not None and not 1 <= left.pieces <= baseline.MOST:
        raise ModelError(f"In bhaz(), df must be from 1 to {baseline.MOST}.")
    knots = scope.memory.recall(
        baseline.KEY, lambda: baseline.place_knots(*events_and_times(left, scope), left.pieces)
    )
    return len(knots)


def describe(levels: tuple[str, ...], outcome: Outcome) -> str:
    if outcome == "binary":
        return f"the event is {levels[1]!r}, against {levels[0]!r}"
    if outcome == "ordered":
        return "ordered as " + " < ".join(map(repr, levels))
    kind = "parts" if outcome == "parts" else "categories"
    return f"{kind} {listing(levels, 24)}; the reference is {levels[0]!r}"


def _levels(left: Left, outcome: Outcome, scope: Scope, ordered: bool) -> list[str]:
    y = left.y
    value, declared = scope.value(y), "levels" in y.args
    if outcome == "binary" and not isinstance(value, Factor):
        numbers = scope.column(y)
        binary = (numbers == 0) | (numbers == 1)
        if binary.all():
            return ["False", "True"] if value.dtype == bool else ["0", "1"]
        found = np.unique(numbers)
        if len(found) != 2 or (found % 1).any():
            shares = found[0] >= 0 and found[-1] <= 1
            advice = f"write `{_with_trials(left, shares)}` with family='binomial'"
            scope.require(y, binary, f"0 or 1 (for successes out of trials, {advice})")
    if declared or "ref" in y.args:
        coding = Coding.learn(y, scope)
        levels = [coding.levels[at] for at in (coding.omitted, *coding.kept)]
    else:
        levels = list(scope.factor(y).labels)
    if outcome == "binary":
        return levels if len(levels) == 2 and len(y.args) > 1 else _two_levels(y, levels, scope)
    numeric = not isinstance(value, Factor) or _increasing(levels)
    if outcome == "ordered" and not (ordered or declared or numeric):
        raise ModelError(
            f"The outcome {y.name!r} has no order among {listing(levels)}. Make it an ordered "
            f"Categorical: pd.Categorical(data[{bare(y).name!r}], [lowest, ...], ordered=True)."
        )
    if not isinstance(value, Factor) and len(levels) > 20:
        scope.require(y, scope.column(y) % 1 == 0, f"whole numbers or levels to be {outcome}")
    limits.within(len(levels), limits.COLUMNS, f"levels in {y.name}", "Choose another family.")
    if len(levels) < 2:
        raise ModelError(
            f"The outcome {y.name!r} needs two levels or more, but has {len(levels)}. "
            f"Declare them: C({y.source}, levels=[...])."
        )
    return levels


def _with_trials(left: Left, shares: bool) -> str:
    """The left side for counts of successes, or for shares, whose trials R gives as weights."""
    y = left.y
    if not shares:
        return f"{y.source} | trials(n)"
    if y.op == "/":
        return "{} | trials({})".format(*(own.source for own in y.operands))
    n = left.additions["weights"].source if "weights" in left.additions else "n"
    return f"I(({y.source}) * ({n})) | trials({n})"


def _increasing(levels: list[str]) -> bool:
    numbers = [number for number in map(as_number, levels) if number is not None]
    return len(numbers) == len(levels) and numbers == sorted(numbers)


def _two_levels(y: Expression, levels: list[str], scope: Scope) -> list[str]:
    """The non-event and the event: 1, true or yes, or else the second level."""
    spelt = {fold(level): level for level in levels}
    for pair in _PAIRS if len(spelt) == len(levels) else ():
        if set(spelt) <= set(pair):
            sample = "".join(levels[:1])
            case = str.upper if sample.isupper() else str.title if sample.istitle() else str.lower
            return [spelt.get(word, case(word)) for word in pair]
    if len(levels) > 2:
        codes = scope.factor(y).codes
        commonest = np.argsort(-np.bincount(codes, minlength=2), kind="stable")[:2]
        wanted = f"binary (it has {len(levels)} levels: {listing(levels)})"
        scope.require(y, np.isin(codes, commonest), wanted)
    if len(levels) != 2:
        raise ModelError(
            f"It is not clear what the event is among {listing(levels)} in {y.name!r}. Declare "
            f"both levels, the event last: C({y.source}, levels=[...])."
        )
    return levels


def outcome_values(left: Left, levels: tuple[str, ...] | None, scope: Scope) -> np.ndarray:
    """The outcome as numbers, or as positions among its levels: of parts, that of the largest."""
    y = left.y
    if left.parts:
        return np.argmax(part_values(left, scope), axis=0).astype(np.float64)
    if levels is None:
        if isinstance(value := scope.value(y), Factor):
            raise ModelError(
                f"The outcome {y.name!r} has the levels {listing(value.labels)}, but this family "
                "needs numbers. Convert it, or choose family='bernoulli', 'cumulative' or "
                "'categorical'."
            )
    elif levels in (("0", "1"), ("False", "True")) and not isinstance(scope.value(y), Factor):
        scope.require(y, (scope.column(y) == 0) | (scope.column(y) == 1), "0 or 1")
    else:
        return known_codes(scope, y, _KEY).astype(np.float64)
    return whole_if_nearly(scope.column(y), counts="trials" in left.additions).copy()


def log_jacobian(y: Expression, scope: Scope) -> np.ndarray:
    """log |dy/dx| by the complex step, f'(x) = Im f(x + ih) / h, which is exact to rounding."""
    if bare(y).op == "column":
        return np.zeros(len(scope))
    x = scope.operands[y.variables[0]]
    if len(y.variables) == 1 and isinstance(x, np.ndarray) and _invertible(y):
        step = 1e-20 * np.where(x == 0, 1, np.abs(x))
        nudged = replace(scope, operands={y.variables[0]: x + 1j * step}, _found={})
        slope = nudged.column(y).imag / step
        if (slope > 0).all() or (slope < 0).all():
            return np.log(np.abs(slope))
    raise ModelError(
        f"The outcome {y.source} is not a monotone function of one column on these rows, so its "
        "density cannot be put on that column's scale. Compare models with the same left side."
    )


def _invertible(node: Expression) -> bool:
    if not node.variables or node.op in SUMMARIES:
        return True
    return node.op in _INVERTIBLE and all(map(_invertible, node.args.values()))
