"""The parameters, and the models that an average weighs."""

import pandas as pd

from credibly.averaging import top_models
from credibly.plots.averaging import plot_inclusion
from credibly.plots.posterior import plot_posterior
from credibly.posterior.summary import labelled_draws
from credibly.reporting.parts import Finding, Section, as_is, percent, series, with_estimates
from credibly.reporting.subject import Subject

BEST = 10  # models that are listed
LIKELY, UNLIKELY = 0.9, 0.1  # probabilities of inclusion
_EVIDENCE = {
    "bic": "BIC, an approximation that suits many rows",
    "aic": "AIC, which estimates predictive accuracy",
    "marginal": "their marginal likelihoods, which depend on the priors",
    "stacking": "stacking, which finds the mixture that best predicts left-out rows",
}


def estimates(section: Section, subject: Subject) -> None:
    table = subject.summary
    section.say(
        f"Given the model, each parameter lies in its interval with probability {subject.level}. "
        "A slope is the change for one unit of its predictor; a name in square brackets is a "
        "level of a factor. Any sigma is the scatter of single rows, and any sd(…) the spread "
        "between groups. The equations above give the scale of each: under a log or logit, it is "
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
    if labelled_draws(subject.idata):  # fits with different links share no parameter
        shading = (
            "A bar at zero is the weight of the models that leave the term out."
            if subject.is_average
            else f"The {subject.level} interval is shaded."
        )
        section.draw(
            f"The plausible values of each parameter. {shading}",
            plot_posterior(subject.idata, prob=subject.prob),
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
    best = best.assign(terms=terms, name=best.index if subject.is_average_of_fits else terms)
    section.tabulate(
        "The models with most weight",
        best,
        ({"name": ("Model", str)} if subject.is_average_of_fits else {})
        | {"terms": ("Terms", str), "probability": ("Weight", percent)},
    )
    first = best.iloc[0]
    text = f"The results average over several models. The heaviest ({first['name']}) has"
    section.findings.append(
        Finding("result", f"{text} {percent(first['probability'], 0)} of the weight.")
    )
    models = subject.idata["models"]
    free = pd.Series(models["inclusion"].values, models["term"].values)[
        models["forced"].values == 0
    ]
    if len(free):
        section.findings.append(Finding("result", inclusion_in_words(free)))
        section.draw("The weight of the models that have each term.", plot_inclusion(subject.idata))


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
