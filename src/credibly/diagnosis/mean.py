"""Is a bend or a product missing from the linear predictor?"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from credibly.diagnosis.case import Case
from credibly.diagnosis.columns import Variable
from credibly.diagnosis.findings import MOST_BINS, Evidence, Finding, means, series
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.working import Test
from credibly.formula.algebra import Product
from credibly.formula.expressions import variables

USUAL_KNOTS, MOST_KNOTS = 10, 80  # of `s()`
ROWS_PER_COLUMN = 4  # of a term that is tried
MOST_CROSSED = 20  # predictors whose products are tried
MOST_CELLS = 150  # columns of one product
MOST_LINES = 4
RESIDUAL = "mean residual, in sds"


class Trial(NamedTuple):
    """Columns that the model lacks, and the variables that they are made of."""

    parts: tuple[Variable, ...]
    columns: Callable[[], np.ndarray]
    df: int = 0  # of a spline


def _best(case: Case, trials: list[Trial]) -> tuple[Trial, Test, bool]:
    """The trial that would gain most among those that matter, or else the most suspect."""
    tests = case.working.tests((own.columns() for own in trials), case.alarm / len(trials))
    failing = [at for at, test in enumerate(tests) if case.matters(test, len(trials))]
    if failing:
        at = max(failing, key=lambda at: case.gain(tests[at]))
    else:
        at = int(np.argmin([test.p for test in tests]))
    return trials[at], tests[at], bool(failing)


def curve(case: Case) -> Finding:
    numbers = [x for x in case.sample.predictors if x.plain and x.levels is None and x.distinct > 2]
    trials = [
        Trial((x,), partial(x.spline, df), df)
        for x in numbers
        if x not in case.settled
        for df in _spline_sizes(case, x)
    ]
    if not trials:
        return Finding("pass", "No predictor is a number whose effect could bend.")
    trial, test, fails = _best(case, trials)
    (x,) = trial.parts

    def evidence() -> Evidence:
        table = means(case.working.residuals, x.binned(max(MOST_BINS, 2 * trial.df)))
        return Evidence("means", table, x.name, RESIDUAL)

    if not fails:
        names = series((x.name for x in numbers), word="or")
        return Finding("pass", f"No missing bend that matters was found along {names}.", evidence)
    text = f"The effect of {x.name} bends in a way that the model lacks: {case.extent(test)}."
    if x.name in variables(case.proposal.trees.known.values()):
        text += (
            " The curve has the wrong form, so try another. A smooth in its first parameter mends "
            "the predictions, but changes what the parameters mean."
        )
    return Finding("fail", text, evidence, case.gain(test), test.chi2, _with_curve(x, trial.df))


def _smooths(proposal: Proposal, x: Variable) -> list[Product]:
    """The plain ones, which a mend may replace. A season or a curve for each group stays."""
    calls = (term for term in proposal.main.terms if term and term[0].op == "s")
    calls = (term for term in calls if term[0].option("bs", "", str) not in ("cc", "fs"))
    return [term for term in calls if term[0].args["x"] == x.node and "y" not in term[0].args]


def _knots(proposal: Proposal, x: Variable) -> int:
    """Of the model's smooth of x, or zero."""
    return max((own[0].option("k", USUAL_KNOTS, int) for own in _smooths(proposal, x)), default=0)


def _spline_sizes(case: Case, x: Variable) -> list[int]:
    knots = _knots(case.proposal, x)
    wanted = [2 * knots - 1, 4 * knots - 1] if knots else [2, 4, 9, 19]
    most = min(x.distinct - 1, MOST_KNOTS - 1, int(case.working.freedom / ROWS_PER_COLUMN))
    return sorted({min(df, most) for df in wanted if most >= max(knots, 2)})


def _with_curve(x: Variable, df: int) -> Callable[[Case], Case]:
    def mended(case: Case) -> Case:
        # More knots than the best trial's, if a smooth with these would leave a bend behind.
        most = min(x.distinct, MOST_KNOTS, max(len(case.sample) // ROWS_PER_COLUMN, USUAL_KNOTS))
        knots = min(max(df + 1, USUAL_KNOTS), most)
        while True:
            bent = case.refitted(case.working.with_columns(case.working.lift @ x.spline(knots - 1)))
            finer = min(2 * knots, most)
            test = bent.working.test(x.spline(finer - 1), case.alarm)
            if finer == knots or not bent.matters(test, 1) or bent.gain(test) < 0:
                break
            knots = finer
        size = f", k={knots}" * (knots > USUAL_KNOTS)
        calls = f"s({x.node.source}{size})", f"ns({x.node.source}, df={min(knots - 1, max(df, 4))})"
        changes = [partial(_bent, x=x, call=call) for call in calls]
        square = [(case.proposal.node(f"I({x.node.source}^2)"),)]  # all that `me()` and `mi()` take
        return bent.mending(x, *changes, lambda own: own.with_terms(square))

    return mended


def _bent(proposal: Proposal, x: Variable, call: str) -> Proposal:
    """The call in place of x's own terms. A smooth for each level stays one."""
    smooths = _smooths(proposal, x)
    levels = [f", by={own[0].args['by'].source}" if "by" in own[0].args else "" for own in smooths]
    added = [(proposal.node(f"{call[:-1]}{by})"),) for by in levels or [""]]

    def is_own(term: Product) -> bool:
        numeric = term[0].op in ("column", "I", "poly", "ns", "bs") or term[0] == x.node
        steps = any(node.op in ("<", "<=", ">", ">=", "==") for node in term[0].walk())
        alone = len(term) == 1 and term[0].variables == x.node.variables
        return term in smooths or (alone and numeric and not steps)

    return proposal.with_terms(added, without=is_own)


def interaction(case: Case) -> Finding:
    trials = list(_products(case))
    if not trials:
        return Finding("pass", "There is no product of predictors left to try.")
    trial, test, fails = _best(case, trials)
    *others, x = sorted(trial.parts, key=lambda own: own.distinct)

    def evidence() -> Evidence:
        lines = pd.Series(reduce(lambda a, b: a + ", " + b, map(_classes, others)))
        residuals, places = case.working.residuals, x.binned(6)
        table = means(residuals, places, lines.to_numpy())
        strongest = (table["value"] ** 2).groupby(table["line"]).mean().nlargest(MOST_LINES).index
        by = ", ".join(own.name for own in others)
        return Evidence("means", table[table["line"].isin(strongest)], x.name, RESIDUAL, by)

    if not fails:
        tried = f"{len(trials)} products of predictors" if len(trials) > 1 else _label(trial)
        return Finding(
            "pass", f"No missing interaction that matters was found in {tried}.", evidence
        )
    names = series(own.name for own in others)
    text = f"The effect of {x.name} depends on {names}, which the model lacks: {case.extent(test)}."

    def mended(case: Case) -> Case:
        working = case.working.with_columns(case.working.lift @ trial.columns())
        return case.refitted(working).mending(frozenset(trial.parts), *_crossings(trial))

    return Finding("fail", text, evidence, case.gain(test), test.chi2, mended)


def _label(trial: Trial) -> str:
    return ":".join(own.name for own in trial.parts)


def _classes(x: Variable) -> np.ndarray:
    if x.levels is not None or x.distinct == 2:
        return np.array([f"{v:g}" if x.levels is None else v for v in x.binned(2)], object)
    upper = x.values > np.median(x.values)
    return np.where(upper if upper.any() else x.values == x.values.max(), "high", "low").astype(
        object
    )


def _products(case: Case) -> Iterator[Trial]:
    """Pairs that no term holds, and triples whose pairs are all held."""
    held = [own for term in case.proposal.main.terms if len(own := {*variables(term)}) > 1]

    def is_held(parts: tuple[Variable, ...]) -> bool:
        read = {name for x in parts for name in x.node.variables}
        return any(own >= read for own in held)

    usable = _strongest(case, [x for x in case.sample.predictors if x.plain])
    triples = (p for p in combinations(usable, 3) if all(map(is_held, combinations(p, 2))))
    room = min(MOST_CELLS, case.working.freedom / ROWS_PER_COLUMN)
    for parts in (*combinations(usable, 2), *triples):
        read = [name for x in parts for name in x.node.variables]
        width = np.prod([1 if x.levels is None else x.distinct - 1 for x in parts])
        if len(set(read)) < len(read) or width > room or frozenset(parts) in case.settled:
            continue
        if not is_held(parts):
            yield Trial(parts, lambda parts=parts: _product([x.columns for x in parts]))  # type: ignore[misc]
        x, f = sorted(parts[:2], key=lambda own: own.levels is not None)
        if len(parts) == 2 and _could_bend_by(case.proposal, x, f) and 4 * width <= room:
            yield Trial((x, f), lambda x=x, f=f: _product([x.spline(4), f.columns]), 4)  # type: ignore[misc]


def _could_bend_by(proposal: Proposal, x: Variable, f: Variable) -> bool:
    by = {name for term in _smooths(proposal, x) for name in term[0].variables}
    return (
        f.levels is not None
        and x.levels is None
        and x.distinct > 5
        and not by & {*f.node.variables}
    )


def _strongest(case: Case, predictors: list[Variable]) -> list[Variable]:
    """If there are too many, those that the fitted values follow most closely."""
    centred = case.fitted - case.fitted.mean()
    sizes = [np.square(centred @ x.columns / x.columns.std(axis=0)).sum() for x in predictors]
    return [predictors[at] for at in np.sort(np.argsort(sizes)[-MOST_CROSSED:])]


def _product(matrices: list[np.ndarray]) -> np.ndarray:
    return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), matrices)


def _crossings(trial: Trial) -> Iterator[Callable[[Proposal], Proposal]]:
    """The ways to write the product, best first."""
    nodes = tuple(x.node for x in trial.parts)
    if trial.df:
        x, f = trial.parts
        plain = {frozenset(nodes), frozenset(nodes[:1])}
        yield lambda own: own.with_terms(
            [(f.node,), (own.node(f"s({x.node.source}, by={f.node.source})"),)],
            without=lambda term: frozenset(term) in plain or term in _smooths(own, x),
        )
        yield lambda own: own.with_terms([(own.node(f"ns({x.node.source}, df=4)"), f.node)])
    yield lambda own: own.with_terms([nodes])
