"""Each predictor's association with the outcome, in the outcome's own units."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from credibly.design import MAIN
from credibly.errors import ModelError, warn
from credibly.plots.labels import brief, number
from credibly.posterior.effects import contrast
from credibly.reporting.parts import Finding, Section, as_is, series, with_precision
from credibly.reporting.subject import Subject

MOST_PREDICTORS = 30
MOST_LEVELS = 30  # of one factor
MOST_TOLD = 8  # predictors among the findings
MOST_SPELT = 3  # comparisons of one predictor that each get a sentence
ROUNDING = 1e-9  # in sds: an average's exact zero, after predictions are subtracted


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
        general = all(whose == "marginal" for _, _, whose in compared)
        scope = "the whole population" if general else "only the observed levels"
        section.say(f"The differences are for {scope} of {series(groups)}.")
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
        with_precision(whole, ["mean", "lower", "upper"], whole["sd"]),
        {"name": ("Predictor", str), "before": ("From", str), "after": ("To", str)}
        | ({"category": (subject.outcome, str)} if _by_category(subject) else {})
        | {
            "mean": ("Difference", as_is),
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
    used = {name for k in keys for t in spec.design.predictors[k].terms for name in t.variables}
    names = tuple(name for name in names if name in used)
    if subject.is_average:
        scores, otherwise = subject.idata["models"]["inclusion"].to_series().to_dict(), 1
    elif len(names) > MOST_PREDICTORS:
        z = (subject.summary["mean"] / subject.summary["sd"]).abs()
        held = spec.parameters.listed
        scores, otherwise = {own.name: z[list(own.labels)].max() for own in held}, 0
    else:
        return list(names)
    best = dict.fromkeys(names, 0.0)
    for term in spec.design.predictors[MAIN].terms:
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
        values = _values(subject.model.frame[name])
        if len(set(values)) < 2:
            continue
        if len(values) > MOST_LEVELS:
            warn(f"Only the first {MOST_LEVELS} of {name}'s {len(values):,} levels are compared.")
            values = values[:MOST_LEVELS]
        try:
            table = contrast(
                subject.thinned,
                name,
                values,
                kind=kind,
                prob=subject.prob,
                seed=subject.seed,
            )
        except ModelError as error:
            warn(f"{name} could not be compared. {error}")
            continue
        ends = table[["mean", "sd", "lower", "upper"]] * (100 if _in_points(subject) else 1)
        before, *after = _labels(values)
        yield (
            name,
            ends.mask(ends.abs().le(ROUNDING * ends["sd"], axis=0), 0).assign(
                name=name,
                before=before,
                after=np.repeat(after, len(table) // len(after)),
                category=table.index.get_level_values(-1),
            ),
            table.attrs["groups"],
        )


def _values(column: pd.Series) -> list:
    if column.dtype == "category":
        return column.drop_duplicates().sort_values().tolist()
    low, high = column.quantile([0.25, 0.75], interpolation="nearest")
    return [low, high] if low < high else [column.min(), column.max()]


def _labels(values: list) -> list[str]:
    if all(isinstance(value, float) for value in values):
        gap = float(np.diff(sorted(values)).min(initial=np.inf))
        return [f"{v:.0f}" if v.is_integer() and abs(v) < 1e12 else number(v, gap) for v in values]
    return [brief(value) for value in values]


def _has_mean(subject: Subject) -> bool:
    """A mean that has no formula may take milliseconds a row, and so minutes in all."""
    family = subject.model.family
    closed = family.mean is not None and "quantile" not in family.constants
    # The linear predictors of different fits may be on different scales.
    return closed or _in_points(subject) or subject.is_average_of_fits


def _by_category(subject: Subject) -> bool:
    return bool(subject.model.spec.likelihood.levels)


def _in_points(subject: Subject) -> bool:
    return _by_category(subject) or subject.model.family.support == "binary"


def _measure(subject: Subject, category: str = "") -> str:
    if not _has_mean(subject):
        if quantile := subject.model.family.constants.get("quantile"):
            return f"the {quantile:g} quantile of {subject.outcome}"
        link, main = subject.model.family.link, subject.model.family.main
        side = main if link == "identity" else f"{link}({main})"
        return f"the model's {side} for {subject.outcome}"
    if not _in_points(subject):
        return f"the average of {subject.outcome}"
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
    mean, lower, upper = (number(abs(row[key]), row["sd"]) for key in ("mean", "lower", "upper"))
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
