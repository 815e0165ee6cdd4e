"""Whether the answers lean on the priors."""

from credibly.checks import sensitivity as checks
from credibly.checks.power_scaling import NOTABLE, prior_sensitivity
from credibly.diagnosis.trust import has_proper_prior
from credibly.model.inference_data import is_pooled
from credibly.reporting.parts import Section, fixed
from credibly.reporting.subject import Subject


def sensitivity(section: Section, subject: Subject) -> None:
    """The data's side takes a pass over all draws and rows, so it is tried only where it helps."""
    if subject.approximation or is_pooled(subject.idata) or not has_proper_prior(subject.model):
        return  # the diagnosis says why
    table = prior_sensitivity(subject.idata).to_frame()
    columns: dict = {"name": ("Parameter", str), "prior": ("To the priors", fixed(3))}
    if both := table["prior"].max() >= NOTABLE and subject.step == 1:
        table = checks.sensitivity(subject.idata, seed=subject.seed)
        columns |= {"likelihood": ("To the data", fixed(3)), "verdict": ("Reading", str)}
    section.say(
        f"The priors{', and then the data,' if both else ''} were given slightly more and slightly "
        f"less weight. The figures say how fast each estimate moved; from {NOTABLE} up is notable. "
        "A flat prior does not change under this test, and a very different prior may matter."
    )
    section.tabulate("Each estimate's sensitivity", table.reset_index(), columns)
