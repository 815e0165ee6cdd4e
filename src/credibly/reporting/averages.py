"""What a report says differently of an average: of one model's terms, or of separate fits."""

from collections.abc import Sequence

import pandas as pd

from credibly.averaging import top_models
from credibly.averaging.results import stored_models
from credibly.checks.sensitivity import sensitivity
from credibly.diagnosis.findings import series
from credibly.model import Spec, display
from credibly.plots.averaging import plot_inclusion
from credibly.reporting.computation import computation
from credibly.reporting.description import INTRODUCTION, describe
from credibly.reporting.parts import Finding, Picture, Section, percent
from credibly.reporting.subject import Subject

BEST = 10  # models that are listed
LIKELY, UNLIKELY = 0.9, 0.1  # probabilities of inclusion
_EVIDENCE = {
    "bic": "BIC, an approximation that suits many rows",
    "aic": "AIC, which estimates predictive accuracy",
    "marginal": "their marginal likelihoods, which depend on the priors",
    "stacking": "stacking, which finds the mixture that best predicts left-out rows",
}


class Average(Subject):
    @property
    def term_weights(self) -> dict[str, float]:
        return stored_models(self.idata)["inclusion"].to_series().to_dict()

    @property
    def skipped(self) -> tuple[str, ...]:
        return ("priors",)


class AverageOfFits(Average):
    @property
    def formulas(self) -> Sequence[str]:
        return ()

    @property
    def has_one_link(self) -> bool:
        return False

    @property
    def skipped(self) -> tuple[str, ...]:
        return "priors", "computation"


def largest_model(section: Section, subject: Subject) -> None:
    section.say(INTRODUCTION)
    section.say(
        "This is the largest model. The results average over it and the models that leave out some "
        "of its terms."
    )
    if not (own_priors := subject.idata.attrs["evidence"] == "marginal"):
        section.say("Their weights use no priors of the analyst's, so none are shown.")
    describe(section, subject.model.sections(), priors=own_priors)


def each_model(section: Section, subject: Subject) -> None:
    section.say(INTRODUCTION)
    models = stored_models(subject.idata)
    for name, text in zip(models["name"].values, models["specification"].values, strict=True):
        describe(
            section, display.sections(Spec.from_json(str(text)), subject.model.rows), f"{name}: "
        )


def pooled_computation(section: Section, subject: Subject) -> None:
    section.decline("An average of fits does not keep the checks of each fit's computation.")
    computation(section, subject)


def no_sensitivity(section: Section, subject: Subject) -> None:
    section.decline(
        "Sensitivity to the priors was not checked: an average of fits has no one set of them."
    )


def weighed(section: Section, subject: Subject) -> None:
    attrs, best = subject.idata.attrs, top_models(subject.idata, BEST)
    evidence = str(attrs["evidence"])
    how = _EVIDENCE.get(evidence, f"their marginal likelihoods under a g-prior ({evidence})")
    section.say(
        f"The models are weighted by {how}. The prior over them is {attrs['model_prior']}. The "
        "weights compare these models only, and cannot say that any of them is right."
    )
    terms = [" + ".join(own) or "no predictors" for own in best["terms"]]
    named = isinstance(subject, AverageOfFits)
    best = best.assign(terms=terms, name=best.index if named else terms)
    section.tabulate(
        "The models with most weight",
        best,
        ({"name": ("Model", str)} if named else {})
        | {"terms": ("Terms", str), "probability": ("Weight", percent)},
    )
    first = best.iloc[0]
    text = f"The results average over several models. The heaviest ({first['name']}) has"
    section.findings.append(
        Finding("result", f"{text} {percent(first['probability'], 0)} of the weight.", "Models")
    )
    models = stored_models(subject.idata)
    free = models["inclusion"].to_series()[models["forced"].values == 0]
    if len(free):
        figure = plot_inclusion(subject.idata)
        picture = Picture.of("The weight of the models that have each term.", figure)
        section.findings.append(Finding("result", inclusion_in_words(free), "Terms", picture))


def inclusion_in_words(inclusion: pd.Series) -> str:
    kinds = {
        f"Models with {LIKELY:.0%} of the weight or more include": inclusion >= LIKELY,
        "The models disagree about": inclusion.between(UNLIKELY, LIKELY, inclusive="neither"),
        f"Models with {UNLIKELY:.0%} of the weight or less include": inclusion <= UNLIKELY,
    }
    return " ".join(
        f"{words} {series(inclusion.index[chosen])}."
        for words, chosen in kinds.items()
        if chosen.any()
    )


def other_weightings(section: Section, subject: Subject) -> None:
    if stored_models(subject.idata)["forced"].all():
        section.decline("Every term is in every model, so there is no weighting to vary.")
        return
    table = sensitivity(subject.idata)
    ranges = pd.DataFrame({"own": table.iloc[0], "low": table.min(), "high": table.max()})
    choices = "; ".join(" with ".join(choice) for choice in table.index[1:])
    section.say(f"The models were weighted again, by other evidence or priors: {choices}.")
    section.tabulate(
        "The weight of the models that have each term",
        ranges.assign(name=ranges.index),
        {
            "name": ("Term", str),
            "own": ("As reported", percent),
            "low": ("Lowest", percent),
            "high": ("Highest", percent),
        },
    )
    crossing = ranges.index[(ranges["low"] < 0.5) & (ranges["high"] >= 0.5)]
    section.findings.append(
        Finding("caution", f"Whether to include {series(crossing)} depends on it.", "Weighting")
        if len(crossing)
        else Finding(
            "passed", f"{len(table) - 1} other weightings favour the same terms.", "Weighting"
        )
    )
