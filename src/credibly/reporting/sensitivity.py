"""Whether the answers lean on the priors."""

from credibly.checks import sensitivity as checks
from credibly.checks.power_scaling import NOTABLE
from credibly.diagnosis.trust import has_proper_prior
from credibly.reporting.parts import Section, fixed
from credibly.reporting.subject import Subject


def sensitivity(section: Section, subject: Subject) -> None:
    if subject.approximation or not has_proper_prior(subject.model):
        return  # the diagnosis says why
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
