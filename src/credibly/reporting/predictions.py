"""Whether the model reproduces the data: predictive checks and coverage."""

import re
import warnings

import pandas as pd

from credibly.checks.coverage import Covered, covered
from credibly.checks.ppc import ppc
from credibly.draws.psis import WORST_K
from credibly.errors import ModelWarning
from credibly.plots.coverage import draw_coverage
from credibly.plots.ppc import plot_ppc, suited
from credibly.reporting.parts import Finding, Section, as_is, fixed, percent, series, with_precision
from credibly.reporting.subject import Subject

EXTREME = 0.025  # a tail share at which a statistic is missed
LEFT_OUT_ROWS = 20_000  # beyond which one row hardly sways the fit, and leaving it out is slow
MOST_ROUGH = 0.02  # the share of rows that leaving out may predict unreliably
CERTAIN = 0.99  # intervals that must hold more than this test little
_STATISTICS = {
    "mean": "average",
    "sd": "spread",
    "min": "lowest value",
    "max": "highest value",
    "skew": "skew",
    "zeros": "share of zeros",
    "hidden": "share hidden by censoring",
    "up to q1": "share up to the lower quartile",
    "up to q2": "share up to the median",
    "up to q3": "share up to the upper quartile",
}
_BEYOND = "Chance seldom gives that gap, so they may be too {}."
_PICTURES = {
    "density": "The data's distribution should look like one of the simulated ones.",
    "ecdf": "The data's cumulative curve should lie among the simulated ones.",
    "rootogram": "How often each count occurs, in the data and in simulations.",
    "bars": "How often each category occurs, in the data and in simulations.",
    "calibration": "The share of events should follow their predicted probability.",
}


def checks(section: Section, subject: Subject) -> None:
    table = ppc(subject.thinned, seed=subject.seed)
    table["name"] = [
        _STATISTICS.get(name) or re.sub(r"(?s)^share\[(.*)]$", r"share of \1", name)
        for name in table.index
    ]
    section.say(
        "The fitted model simulated many data sets. If it suits the data, the real figures lie "
        "among the simulated ones. An average or a share is an easy test, since the model was "
        "fitted to match it."
    )
    section.tabulate(
        f"{subject.outcome}, observed and simulated",
        with_precision(table, ["observed", "lower", "upper"], table["upper"] - table["lower"]),
        {
            "name": ("Feature", str),
            "observed": ("Observed", as_is),
            "lower": ("95% of simulations from", as_is),
            "upper": ("to", as_is),
            "p": ("Simulations above", percent),
        },
    )
    section.findings.append(reproduced(table, subject.outcome))
    section.draw(_PICTURES[suited(subject.idata)], plot_ppc(subject.thinned, seed=subject.seed))


def reproduced(table: pd.DataFrame, outcome: str) -> Finding:
    table = table.dropna(subset="p")
    if table.empty:
        return Finding("unchecked", f"No feature of {outcome} could be compared with simulations.")
    missed = table["name"][~table["p"].between(EXTREME, 1 - EXTREME)]
    if len(missed):
        return Finding(
            "caution",
            f"The model does not reproduce the {_features(missed)} of {outcome}. Be careful with "
            "predictions that depend on that.",
        )
    if all(name == "mean" or name.startswith("share[") for name in table.index):
        return Finding(
            "passed",
            f"Simulated data match how often each value of {outcome} occurs. That is an easy "
            "test, so look at the picture too.",
        )
    return Finding("passed", f"Simulated data match the {_features(table['name'])} of {outcome}.")


def _features(names: pd.Series) -> str:
    return series(names, most=len(_STATISTICS))


def covering(section: Section, subject: Subject) -> None:
    found, loo, how = _coverage(subject, sorted({0.5, 0.8, subject.prob}))
    table = found.table
    section.say(
        "The model gives an interval for each row's outcome. They should hold the expected share "
        f"of the outcomes, which for counts and categories is above the intervals' label. {how}"
    )
    section.tabulate(
        f"Outcomes inside their intervals, {table.attrs['scope']}",
        table,
        {
            "prob": ("Interval", lambda prob: f"{100 * prob:g}%"),
            "covered": ("Inside", percent),
            "expected": ("Expected", percent),
            "band_lower": ("By chance from", percent),
            "band_upper": ("to", percent),
            "below": ("Rows below", fixed(0)),
            "above": ("Rows above", fixed(0)),
        },
    )
    section.findings.append(held(table, subject.prob, loo))
    if not subject.model.spec.design.response.levels:  # categories have no widths or errors
        section.draw(
            "Each outcome's place in its interval, with the misses outside the grey band; the "
            "intervals' widths; and the errors of prediction.",
            draw_coverage(found, subject.prob),
        )


def _coverage(subject: Subject, probs: list[float]) -> tuple[Covered, bool, str]:
    """The check, whether it leaves each row out, and that in words."""
    if not subject.approximation and len(subject.model.rows) <= LEFT_OUT_ROWS:
        with warnings.catch_warnings():  # the section counts such rows in its own words
            warnings.filterwarnings("ignore", ".*Pareto k", ModelWarning)
            found = covered(subject.thinned, probs, None, True, None, subject.seed)
        rough = found.intervals.pareto_k > WORST_K
        # Chance gives the count inside 50% intervals an sd of sqrt(n) / 2, which hides that many.
        if rough.sum() <= max(MOST_ROUGH * len(rough), len(rough) ** 0.5 / 2):
            how = "Each row is predicted as if it had been left out of the fit."
            how += f" That is only rough for {rough.sum():,} of them." if rough.any() else ""
            return found, True, how
    how = (
        "These rows were also used to fit the model, which flatters it. Leaving each out in turn "
        "would be unreliable or slow for this fit."
    )
    return covered(subject.thinned, probs, None, False, None, subject.seed), False, how


def held(table: pd.DataFrame, prob: float, loo: bool) -> Finding:
    """Coverage in words: of the intervals furthest from their band, or else of those at `prob`."""
    short, over = table["band_lower"] - table["covered"], table["covered"] - table["band_upper"]
    if short.max() > 1e-9:
        row, verdict = table.loc[short.idxmax()], Finding("caution", _BEYOND.format("narrow"))
    elif over.max() > 1e-9:
        row, verdict = table.loc[over.idxmax()], Finding("caution", _BEYOND.format("wide"))
        if not loo:
            verdict = Finding(
                "unchecked", "Fitted rows are easier to predict, which may explain it."
            )
    elif len(telling := table[table["expected"] <= max(CERTAIN, prob + 1e-3)]):
        row = telling.loc[(telling["prob"] - prob).abs().idxmin()]
        verdict = Finding("passed", "That is within chance.")
    else:
        row, verdict = table.iloc[0], Finding("unchecked", "Intervals so wide test little.")
    rows = "outcomes left out in turn" if loo else "the outcomes that the model was fitted to"
    return verdict._replace(
        text=f"The {100 * row['prob']:g}% prediction intervals hold {percent(row['covered'])} of "
        f"{rows}, where {percent(row['expected'])} is expected. {verdict.text}"
    )
