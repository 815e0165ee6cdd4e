"""The parameters, and the models that an average weighs."""

from credibly.plots.posterior import plot_posterior
from credibly.posterior.summary import labelled_draws
from credibly.reporting.parts import Section, as_is, percent, with_estimates
from credibly.reporting.subject import Subject


def estimates(section: Section, subject: Subject) -> None:
    table = subject.summary
    section.say(
        f"Given the model, each parameter lies in its interval with probability {subject.level}. "
        "A slope is the change for one unit of its predictor; a name in square brackets is a "
        "level of a factor. Any sigma is the scatter of single rows, and any sd(…) the spread "
        "between groups. The equations below give the scale of each: under a log or logit, it is "
        "not the outcome's own."
    )
    columns = {
        "name": ("Parameter", str),
        "estimate": ("Estimate", as_is),
        "sd": "Uncertainty (sd)",
        "lower": (f"{subject.level} from", as_is),
        "upper": ("to", as_is),
    }
    if "inclusion" in table:
        columns["inclusion"] = ("Included", percent)
    if table["sd"].isna().any():
        section.say(
            "Where a few extreme values would decide an average or an sd, the table gives the "
            "median, and no sd."
        )
    section.tabulate("Parameters", with_estimates(table), columns)
    if labelled_draws(subject.idata):
        shading = (
            "A bar at zero is the weight of the models that leave the term out."
            if "inclusion" in table
            else f"Each shows its {subject.level} interval."
        )
        section.draw(
            f"The plausible values of each parameter. {shading}",
            plot_posterior(subject.idata, prob=subject.prob),
        )
