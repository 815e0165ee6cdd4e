"""Does the scatter change with a predictor, or with the mean?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from credibly.design import MAIN
from credibly.diagnosis import rivals
from credibly.diagnosis.case import Case
from credibly.diagnosis.columns import Variable
from credibly.diagnosis.findings import Evidence, Finding, means, series
from credibly.diagnosis.proposals import Proposal, scatter_of
from credibly.diagnosis.working import Working
from credibly.formula.algebra import Bar
from credibly.formula.expressions import column, variables

SLIGHT = 0.13  # the sd of the log scatter: two equal groups then differ by 30%
MOST_LEVELS = 12  # of a factor that gets a coefficient for each, and not a varying effect
GROUPS_SHARE = 0.15  # of the mean's variance, from which the scatter needs the groups too
BENT = 3  # degrees of freedom
MEAN = "the prediction"


class Trial(NamedTuple):
    x: Variable
    bent: bool

    @property
    def columns(self) -> np.ndarray:
        return self.x.spline(BENT) if self.bent else self.x.columns


def spread(case: Case) -> Finding:
    """Regress normal scores of the residuals' sizes, as Fligner and Killeen (1976) do.

    Ranks keep heavy tails and single rows from raising an alarm.
    """
    if (quantiles := case.quantiles) is None or rivals.excuse(case):
        return rivals.excuse(case) or rivals.NO_RESIDUALS
    trials = list(_trials(case))
    if not trials:
        return Finding("pass", "There is no predictor along which the scatter could change.")
    sizes = np.abs(quantiles.draws).mean(axis=0)
    scores = special.ndtri(0.5 + pd.Series(sizes).rank().to_numpy() / (2 * len(sizes) + 2))
    working, alarm = _working(case, scores), case.alarm / len(trials)
    tests = working.tests(own.columns for own in trials)
    scatters = {
        at: _scatter(sizes, trials[at].columns) for at, t in enumerate(tests) if t.p < alarm
    }
    squares, price = np.square(quantiles.draws).mean(axis=0), np.log(len(sizes)) / 2
    gains = {
        at: len(sizes) / 2 * np.log(squares.mean() / np.mean(squares / scatter**2))
        - price * (tests[at].df + 2 * (trials[at].x.name == MEAN))
        for at, scatter in scatters.items()
        if np.log(scatter).std() * np.sqrt(tests[at].excess / tests[at].chi2)
        >= SLIGHT * case.tolerance
    }
    at = max(gains, key=gains.__getitem__) if gains else int(np.argmin([t.p for t in tests]))
    trial, x = trials[at], trials[at].x

    def evidence() -> Evidence:
        table = means(sizes / sizes.mean(), x.binned(10))
        return Evidence("means", table, x.name, "scatter / its average", expected=1.0)

    if not gains:
        names = series(dict.fromkeys(own.x.name for own in trials), word="or")
        return Finding(
            "pass", f"No change that matters was found in the scatter with {names}.", evidence
        )

    def mended(case: Case) -> Case:
        evened = case.transformed(sparse.diags_array(1 / scatters[at]))
        return evened.mending(x.name, lambda own: _with_scatter(own, case, trial))

    return Finding("fail", _told(x, scatters[at]), evidence, gains[at], tests[at].chi2, mended)


def _told(x: Variable, scatter: np.ndarray) -> str:
    low, high = np.quantile(scatter, [0, 1] if x.distinct <= MOST_LEVELS else [0.05, 0.95])
    if x.levels is not None:
        most, least = (x.levels[x.values[at]] for at in (scatter.argmax(), scatter.argmin()))
        where = f"where {x.name} is {most} as where it is {least}"
    elif abs(trend := np.corrcoef(x.values, np.log(scatter))[0, 1]) > 0.7:
        most, least = ("high", "low") if trend > 0 else ("low", "high")
        where = f"where {x.name} is {most} as where it is {least}"
    else:
        where = f"at some values of {x.name} as at others"
    return (
        f"The residuals' scatter is {high / low:.1f} times as large {where}. "
        "Intervals are too narrow for some rows and too wide for others."
    )


def _trials(case: Case) -> Iterator[Trial]:
    usable, room = case.sample.predictors, len(case.sample) / 4
    fitted = Variable(replace(column("mean"), name=MEAN), case.fitted.round(12))
    if fitted.distinct > 2 and len(usable) + len(case.proposal.main.bars) != 1:
        usable = [*usable, fitted]
    for x in usable:
        if x.name not in case.settled and (x.levels is None or x.distinct <= min(room, 200)):
            yield Trial(x, False)
            if x.levels is None and x.distinct > 2 * BENT:
                yield Trial(x, True)


def _working(case: Case, sizes: np.ndarray) -> Working:
    """The sizes, less what the model's own formula for the scatter could explain."""
    own = case.sample.predictive.rows.matrices.get(scatter_of(case.sample.model.family) or "?")
    return Working.plain(sizes, [] if own is None else [own.X], case.working.seed).standardised()


def _scatter(sizes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A gamma regression of the sizes, by Fisher scoring. Its geometric mean is one."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(sizes)), columns])).Q
    logs = np.full(len(sizes), np.log(sizes.mean()))
    for _ in range(8):
        logs += (basis @ (basis.T @ (sizes / np.exp(logs) - 1))).clip(-1, 1)
    return np.exp(logs - logs.mean())


def _left_to_groups(case: Case) -> float:
    """The share of the fitted values' variance that the population terms do not give."""
    X = case.sample.predictive.rows.matrices[MAIN].X
    return Working.plain(case.fitted, [X], 0).residuals.var() / case.fitted.var()


def _with_scatter(proposal: Proposal, case: Case, trial: Trial) -> Proposal:
    """The mean is no column, so the terms that make it stand in for it."""
    if scatter_of(proposal.family) is None:
        proposal = proposal.with_family(rivals.with_scatter(proposal.family))
    if (key := scatter_of(proposal.family)) is None:
        return proposal
    side = proposal.trees.sides.get(key)
    held = set(variables(side.expressions())) if side else set()
    for x in case.sample.predictors if trial.x.name == MEAN else [trial.x]:
        if x.levels is not None and x.distinct > MOST_LEVELS:
            proposal = proposal.with_bar(Bar(((),), (x.node,), True), key=key)
        elif trial.bent and x.levels is None and x.distinct > 2 * BENT:
            df = BENT + 2 * bool(held & {*x.node.variables})
            proposal = proposal.with_terms(
                [(proposal.node(f"ns({x.node.source}, df={df})"),)],
                lambda term, x=x: variables(term) == x.node.variables,  # type: ignore[misc]
                key,
            )
        else:
            proposal = proposal.with_terms([(x.node,)], key=key)
    if trial.x.name == MEAN and _left_to_groups(case) > GROUPS_SHARE:
        for group in dict.fromkeys(bar.group for bar in proposal.main.bars):
            proposal = proposal.with_bar(Bar(((),), group, True), key=key)
    return proposal
