"""The outcome beside the data sets that the model simulates."""

import re

import xarray as xr

from credibly.checks.ppc import ppc
from credibly.diagnosis.outcomes import outcomes
from credibly.plots.ppc import KINDS, plot_ppc, suited
from credibly.reporting.parts import Section, as_is, percent, with_precision
from credibly.reporting.subject import Subject

INTRODUCTION = (
    "The fitted model simulated many data sets. If it suits the data, the real figures lie "
    "among the simulated ones, though one in twenty will not by chance. An average or a share "
    "is an easy test, since the model was fitted to match it."
)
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
_PICTURES = {
    "density": "The data's distribution should look like one of the simulated ones.",
    "ecdf": "The data's cumulative curve should lie among the simulated ones.",
    "rootogram": "How often each count occurs, in the data and in simulations.",
    "bars": "How often each category occurs, in the data and in simulations.",
    "calibration": "The share of events should follow their predicted probability.",
}


def checks(section: Section, subject: Subject) -> None:
    section.say(INTRODUCTION)
    for name, outcome in outcomes(subject.thinned).items():
        _of_outcome(section, subject, name, outcome.fit)


def _of_outcome(section: Section, subject: Subject, outcome: str, fit: xr.DataTree) -> None:
    table = ppc(fit, seed=subject.seed, draws=subject.sets)
    table["name"] = [
        _STATISTICS.get(name) or re.sub(r"(?s)^share\[(.*)]$", r"share of \1", name)
        for name in table.index
    ]
    section.tabulate(
        f"{outcome}, observed and simulated",
        with_precision(table, ["observed", "lower", "upper"], table["upper"] - table["lower"]),
        {
            "name": ("Feature", str),
            "observed": ("Observed", as_is),
            "lower": ("95% of simulations from", as_is),
            "upper": ("to", as_is),
            "p": ("Simulations above", percent),
        },
    )
    kind = suited(fit)
    figure = plot_ppc(fit, seed=subject.seed, draws=min(KINDS[kind][1] or 1, subject.sets))
    section.draw(_PICTURES.get(kind, _PICTURES["density"]), figure)
