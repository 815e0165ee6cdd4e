"""Whether the answers lean on the priors."""

import pandas as pd

from credibly.checks import sensitivity as checks
from credibly.checks.power_scaling import NOTABLE
from credibly.priors import Prior
from credibly.reporting.parts import Finding, Section, fixed, series
from credibly.reporting.subject import Subject


def sensitivity(section: Section, subject: Subject) -> None:
    priors = subject.model.priors.values()
    if subject.approximation:
        section.decline("Sensitivity to the priors was not checked: that needs an exact fit.")
    elif all(isinstance(prior, Prior) and not prior.proper for prior in priors):
        section.decline("Every prior is flat, so none can be made stronger or weaker as a check.")
    else:
        _of_fit(section, subject)


def _of_fit(section: Section, subject: Subject) -> None:
    table = checks.sensitivity(subject.thinned, seed=subject.seed).reset_index()
    section.say(
        "The priors, and then the data, were given slightly more and slightly less weight. The "
        f"figures say how fast each estimate moved; from {NOTABLE} up is notable. A flat prior "
        "does not change under this test, and a very different prior could still matter."
    )
    section.tabulate(
        "Sensitivity",
        table,
        {
            "name": ("Parameter", str),
            "prior": ("To the priors", fixed(3)),
            "likelihood": ("To the data", fixed(3)),
            "verdict": ("Reading", str),
        },
    )
    section.findings += leaning(table)


def leaning(table: pd.DataFrame) -> list[Finding]:
    prior, data = table["prior"] >= NOTABLE, table["likelihood"] >= NOTABLE
    conflicting, weak = prior & data, prior & ~data
    kinds = {
        "The priors as well as the data sway {}: other priors may give other answers.": conflicting,
        "The data say little about {}, so the priors decide the answer.": weak,
    }
    return [
        Finding("caution", words.format(series(table["name"][chosen])))
        for words, chosen in kinds.items()
        if chosen.any()
    ] or [Finding("passed", "Slightly stronger or weaker priors hardly move the estimates.")]
