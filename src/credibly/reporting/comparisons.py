"""Each predictor's association with the outcome, in the outcome's own units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from credibly.design import MAIN
from credibly.draws.tables import COLUMNS, brief, spread
from credibly.errors import ModelError, warn
from credibly.families.family import TRIALS
from credibly.plots.labels import number
from credibly.posterior.effects import contrasted
from credibly.posterior.scenarios import QUARTILES, scenarios, spanning
from credibly.posterior.weights import trial_weights
from credibly.reporting.parts import Finding, Section, as_is, series, with_estimates
from credibly.reporting.subject import Subject

MOST_PREDICTORS = 30
MOST_LEVELS = 30  # of one factor
MOST_TOLD = 8  # predictors among the findings
MOST_SPELT = 3  # comparisons of one predictor that each get a sentence


def comparisons(section: Section, subject: Subject) -> None:
    predictors = _predictors(subject)
    if not predictors:
        section.say("The model has no predictors to compare. Its estimates are below.")
        return
    compared = list(_compared(subject, predictors[:MOST_PREDICTORS]))
    tables = {name: table for name, table, _ in compared}
    if not tables:
        section.decline("No predictor could be compared on the outcome's scale.")
        return
    section.say(
        "Each line gives every row one value of a predictor and then another, leaves the rest of "
        "the row as it is, and averages the difference in what the model predicts. A number goes "
        "from its lower quartile to its upper one, or from end to end if those are equal. One "
        "average can hide a curve, or effects that differ between rows."
    )
    if groups := subject.model.groups:
        section.say(
            f"Each row keeps the fitted effects of its {series(groups)}. The change is that of the "
            "population that those groups come from, so its interval allows for their being a "
            "sample."
        )
        if own := [name for name, _, whose in compared if whose == "fitted"]:
            section.say(f"For {series(own)}, the differences are those of the fitted groups.")
    if len(predictors) > MOST_PREDICTORS:
        chosen = (
            f"Of {len(predictors):,} predictors, the {MOST_PREDICTORS} with the clearest effects "
            "are compared. Among so many, some stand out by chance and look larger than they are."
        )
        section.say(chosen)
        section.findings.append(Finding("result", chosen))
    whole, keys = pd.concat(tables.values(), ignore_index=True), ["name", "before", "after"]
    whole.loc[whole.duplicated(keys), keys] = ""  # the further categories of one comparison
    section.tabulate(
        f"Differences in {_measure(subject)}" + ", in percentage points" * _in_points(subject),
        with_estimates(whole),
        {"name": ("Predictor", str), "before": ("From", str), "after": ("To", str)}
        | ({"category": (subject.outcome, str)} if _by_category(subject) else {})
        | {
            "estimate": ("Difference", as_is),
            "lower": (f"{subject.level} from", as_is),
            "upper": ("to", as_is),
        },
    )
    for name in list(tables)[:MOST_TOLD]:
        section.findings += [Finding("result", text) for text in _told(tables[name], subject)]
    if untold := [name for name in predictors if name not in list(tables)[:MOST_TOLD]]:
        section.findings.append(Finding("result", f"For {series(untold)}, see the tables below."))


def _predictors(subject: Subject) -> list[str]:
    """In the formula's order. An average's likeliest come first, as do the clearest of too many."""
    names, spec = subject.model.predictors, subject.model.spec
    keys = [k for k in spec.design.predictors if k == MAIN or _moves_the_mean(subject, k)]
    used = {name for k in keys for t in spec.design.predictors[k].fixed for name in t.variables}
    names = tuple(name for name in names if name in used)
    if subject.term_weights is not None:
        scores, otherwise = subject.term_weights, 1
    elif len(names) > MOST_PREDICTORS:
        z = (subject.summary["median"] / spread(subject.summary)).abs()
        held = spec.parameters.listed
        scores, otherwise = {own.name: z[list(own.labels)].max() for own in held}, 0
    else:
        return list(names)
    best = dict.fromkeys(names, 0.0)
    for term in spec.design.predictors[MAIN].fixed:
        for name in term.variables:
            best[name] = max(best[name], scores.get(term.name, otherwise))
    return sorted(names, key=best.__getitem__, reverse=True)


def _moves_the_mean(subject: Subject, parameter: str) -> bool:
    """Whether a parameter with a formula of its own bears on the mean, as zi does."""
    likelihood, trial = subject.model.spec.likelihood, np.array([[0.3, 0.7]])
    inputs = dict.fromkeys([*likelihood.slots, *likelihood.scalars, *likelihood.data], trial[:, :1])
    means = likelihood.closed_form("mean", inputs | {parameter: trial})
    return _has_mean(subject) and (likelihood.truncated or means is None or np.ptp(means) > 1e-12)


def _compared(subject: Subject, names: list[str]) -> Iterator[tuple[str, pd.DataFrame, str]]:
    kind = "mean" if _has_mean(subject) else "linear"
    for name in names:
        values = _values(subject.model.frame[name], trial_weights(subject.model.rows))
        if len(set(values)) < 2:
            continue
        if len(values) > MOST_LEVELS:
            warn(f"Only the first {MOST_LEVELS} of {name}'s {len(values):,} levels are compared.")
            values = values[:MOST_LEVELS]
        try:
            asked = scenarios(subject.thinned, name, values, None, kind, None, subject.seed, ())
            table, before, after = contrasted(asked, "difference", "first", subject.prob)
        except ModelError as error:
            warn(f"{name} could not be compared. {error}")
            continue
        labels, each = np.array(_labels(values), object), len(table) // len(after)
        ends = (table[COLUMNS] * (100 if _in_points(subject) else 1)).assign(
            name=name,
            before=labels[before].repeat(each),
            after=labels[after].repeat(each),
            category=table.index.get_level_values(-1),
        )
        yield name, ends, asked.groups


def _values(column: pd.Series, weights: np.ndarray) -> list:
    if column.dtype == "category":
        return column.drop_duplicates().sort_values().tolist()
    return spanning(column, QUARTILES, weights)


def _labels(values: list) -> list[str]:
    if all(isinstance(value, float) for value in values):
        gap = float(np.diff(sorted(values)).min(initial=np.inf))
        return [f"{v:.0f}" if v.is_integer() and abs(v) < 1e12 else number(v, gap) for v in values]
    return [brief(value) for value in values]


def _has_mean(subject: Subject) -> bool:
    """A mean that has no formula may take milliseconds a row, and so minutes in all."""
    family = subject.model.family
    closed = family.mean is not None and "quantile" not in family.constants
    return closed or _in_points(subject) or not subject.has_one_link


def _by_category(subject: Subject) -> bool:
    return bool(subject.model.spec.likelihood.levels)


def _in_points(subject: Subject) -> bool:
    return _by_category(subject) or _per_trial(subject) or subject.model.family.support == "binary"


def _per_trial(subject: Subject) -> bool:
    return TRIALS in subject.model.spec.likelihood.data


def _measure(subject: Subject, category: str = "") -> str:
    if not _has_mean(subject):
        if quantile := subject.model.family.constants.get("quantile"):
            return f"the {quantile:g} quantile of {subject.outcome}"
        link, main = subject.model.family.link, subject.model.family.main
        side = main if link == "identity" else f"{link}({main})"
        return f"the model's {side} for {subject.outcome}"
    if not _in_points(subject):
        return f"the average of {subject.outcome}"
    if _per_trial(subject):
        return f"the chance that a trial counts towards {subject.outcome}"
    if not _by_category(subject):
        category = (subject.model.spec.design.response.levels or ("0", "1"))[1]
    return f"the chance that {subject.outcome} is {category or 'in each category'}"


def _told(table: pd.DataFrame, subject: Subject) -> Iterator[str]:
    if len(table) > MOST_SPELT and subject.model.family.support == "ordered":
        table = table[table["category"] == table["category"].iloc[-1]]  # it shows the direction
    if len(table) <= MOST_SPELT:
        for _, row in table.iterrows():
            yield sentence(
                row, _measure(subject, row["category"]), subject.level, _in_points(subject)
            )
        return
    # Naming the largest of many would overstate it, so they are only counted.
    clear, first = ((table["lower"] > 0) | (table["upper"] < 0)).sum(), table.iloc[0]
    measure = _measure(subject, first["category"] if table["category"].nunique() == 1 else "")
    other = "other" if table["after"].nunique() > 1 else f"{first['after']} rather"
    yield (
        f"Where {first['name']} is {other} than {first['before']}, {measure} is clearly different "
        f"in {clear or 'none'} of {len(table)} comparisons ({subject.level} intervals). "
        "The table of comparisons has each."
    )


def sentence(row: pd.Series, measure: str, level: str, points: bool) -> str:
    """One comparison in words. It names a direction only if the whole interval has it."""
    ends, error = row[["lower", "upper"]].abs(), (row["upper"] - row["lower"]) / 4
    centre = row["median"] if np.isnan(row["mean"]) else row["mean"]
    mean, lower, upper = (number(value, error) for value in (abs(centre), *ends))
    unit = " percentage points" * points
    start = f"Where {row['name']} is {row['after']} rather than {row['before']}, {measure}"
    if row["lower"] > 0:
        return f"{start} is about {mean}{unit} higher ({level} interval {lower} to {upper})."
    if row["upper"] < 0:
        return f"{start} is about {mean}{unit} lower ({level} interval {upper} to {lower})."
    if row["lower"] and row["upper"]:
        span = f"from {lower}{unit} lower to {upper} higher"
        return f"{start} shows no clear difference: the {level} interval is {span}."
    # Only an average, whose models may leave the predictor out, has an end at exactly zero.
    if row["lower"] or row["upper"]:
        far = f"{upper}{unit} higher" if row["upper"] else f"{lower}{unit} lower"
        return f"{start} may be the same, or up to {far} ({level} interval)."
    return f"{start} is the same under the models that have nearly all the weight."
