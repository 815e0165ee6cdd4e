"""Whether the draws can be trusted to be the posterior's."""

import pandas as pd

from credibly.engines.diagnosis import WORST_R_HAT
from credibly.reporting.parts import Finding, Section, fixed, series
from credibly.reporting.subject import Subject

LEAST_ESS = 400  # Vehtari and others (2021)
_METHODS = {
    "collapsed": "The coefficients were integrated out exactly, and the scales were sampled.",
    "importance": "The draws come from importance sampling, which checks its own weights.",
    "nuts": "The draws come from Markov chains, by the No-U-Turn sampler.",
    "hmc": "The draws come from Markov chains, by Hamiltonian Monte Carlo.",
    "quadrature": "The group effects were integrated out by quadrature, and then drawn.",
    "pymc": "The draws come from Markov chains, by the No-U-Turn sampler on the PyMC model.",
    "average": "Each draw comes from one of the models, chosen by its weight.",
    "prior": "With no rows, the draws come from the priors.",
}


def computation(section: Section, subject: Subject) -> None:
    diagnostics(section, subject)
    if not section.findings:
        section.findings.append(Finding("passed", "The computation shows no sign of trouble."))


def diagnostics(section: Section, subject: Subject) -> None:
    attrs, table = subject.idata.attrs, subject.summary
    section.say(
        f"The results rest on {subject.draws:,} random draws. "
        f"{_METHODS.get(str(attrs.get('method')), '')} The effective draws say how many "
        f"independent ones they are worth, and should reach {LEAST_ESS}. R-hat compares separate "
        f"runs of draws, and should not pass {WORST_R_HAT}."
    )
    cautions = faults(table, int(attrs.get("divergences", 0)))
    if subject.approximation:
        cautions.insert(
            0,
            f"This fit is an approximation ({subject.approximation}), so its estimates and "
            "intervals may differ from the exact ones.",
        )
    cautions += [f"The fit warned: {line}" for line in str(attrs.get("warnings", "")).splitlines()]
    section.findings += [Finding("caution", text) for text in cautions]
    for text in cautions:
        section.say(text)
    section.tabulate(
        "Diagnostics",
        table,
        {
            "name": ("Parameter", str),
            "ess_bulk": ("Effective draws", fixed(0)),
            "ess_tail": ("In the tails", fixed(0)),
            "r_hat": ("R-hat", fixed(3)),
        },
    )


def faults(summary: pd.DataFrame, divergences: int) -> list[str]:
    """What the diagnostics hold against the draws. Too few to diagnose count as too few."""
    found = []
    # An average's rare term is constant in nearly all draws, and has no diagnostics.
    varying = summary[(summary["upper"] > summary["lower"]) | ("inclusion" not in summary)]
    varying = varying[varying["sd"] != 0]
    few = ~(varying[["ess_bulk", "ess_tail"]].min(axis=1) >= LEAST_ESS)
    if few.any():
        names = series(varying["name"][few])
        found.append(f"There are under {LEAST_ESS} effective draws of {names}: figures are rough.")
    if (apart := varying["r_hat"] > WORST_R_HAT).any():
        names = series(varying["name"][apart])
        found.append(f"Separate runs of draws disagree on {names}: do not rely on the fit yet.")
    if divergences:
        found.append(
            f"{divergences:,} of the sampler's paths diverged, so it may have missed some "
            "plausible values."
        )
    return found
