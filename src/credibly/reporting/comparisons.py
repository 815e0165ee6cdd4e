"""Each predictor's association with the outcome, in the outcome's own units."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

import numpy as np
import pandas as pd

from credibly.design import MAIN
from credibly.diagnosis.findings import series
from credibly.draws.tables import COLUMNS, spread
from credibly.errors import ModelError, warn
from credibly.formula.expressions import variables
from credibly.model.joint.uncertain import PLACE
from credibly.plots.effects import plot_effects
from credibly.plots.survival import plot_survival
from credibly.posterior.effects import contrasted
from credibly.posterior.roles import Roles
from credibly.posterior.scenarios import scenarios
from credibly.reporting import shapes, wording
from credibly.reporting.parts import Finding, Picture, Section, as_is, with_estimates
from credibly.reporting.subject import Subject
from credibly.reporting.wording import Estimate

MOST_PREDICTORS = 30
MOST_LEVELS = 30  # of one factor, in the table
MOST_PAIRED = 4  # levels that are compared in every pair, and not only with the first
MOST_TOLD = 8  # predictors among the findings
MOST_SPELT = 3  # comparisons of one predictor that each get a sentence
MOST_CELLS = 150  # of an interaction that is told
_CURVED_TERMS = ("s", "t2", "gp", "rw", "mo")
_BENDING = (*_CURVED_TERMS, "poly", "bs", "ns", "^", "abs", "sin", "cos", "pmin", "pmax")
_NO_PREDICTORS = ("ar", "ma", "arma", "unstr", "car")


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
        f"Differences in {wording.measure(subject).removesuffix(',')}"
        + ", in percentage points" * wording.in_points(subject),
        with_estimates(whole),
        {"name": ("Predictor", str), "before": ("From", str), "after": ("To", str)}
        | ({"category": (subject.outcome, str)} if wording.by_category(subject) else {})
        | {
            "estimate": ("Difference", as_is),
            "lower": (f"{subject.level} from", as_is),
            "upper": ("to", as_is),
        },
    )
    told = list(tables)[:MOST_TOLD]
    section.tell(_findings(subject, {name: tables[name] for name in told}))
    if untold := [name for name in predictors if name not in told]:
        section.findings.append(Finding("result", f"For {series(untold)}, see the tables below."))


def _findings(subject: Subject, tables: dict[str, pd.DataFrame]) -> Iterator[Finding]:
    """Interactions come first. One that is clear takes the place of its predictors' averages."""
    bent, left = _bent(subject), dict(tables)
    for names in list(_interactions(subject, list(tables), bent))[:MOST_TOLD]:
        try:
            text, clear = shapes.interaction(subject, names, names[0] in bent)
        except ModelError as error:
            warn(f"The interaction of {series(names)} could not be described. {error}")
            continue
        yield Finding("result", text, " × ".join(names), _picture(subject, names))
        left = {name: table for name, table in left.items() if not (clear and name in names)}
    for name, table in left.items():
        many = len(table.drop_duplicates(["before", "after"])) > MOST_SPELT
        text = (
            shapes.curve(subject, name)
            if name in bent
            else shapes.levels(subject, name)
            if many
            else " ".join(_told(table, subject))
        )
        unordered = many and not _in_order(subject.model.frame[name])
        yield Finding("result", text, name, _picture(subject, [name], sort=unordered or None))


def _in_order(column: pd.Series) -> bool:
    return (
        column.dtype != "category"
        or column.cat.ordered
        or column.cat.categories.dtype.kind in "ifM"
    )


def _picture(subject: Subject, names: list[str], sort: bool | None = None) -> Picture | None:
    kind, rating = wording.kind(subject), subject.model.family.support == "ordered" and names[1:]
    with suppress(ModelError):  # the sentence stands without it
        if wording.horizon(subject):
            at = {name: shapes.compared_values(subject, name) for name in names}
            figure = plot_survival(
                subject.pictured, term=names, at=at, prob=subject.prob, seed=subject.seed
            )
            return Picture.of(f"The share that lasts past each time, by {series(names)}.", figure)
        figure = plot_effects(
            subject.pictured,
            names,
            kind="rating" if rating else kind,
            prob=subject.prob,
            sort=sort,
            seed=subject.seed,
        )
        return Picture.of(f"What the model predicts at each value of {series(names)}.", figure)
    return None


def _bent(subject: Subject) -> set[str]:
    """The columns along which an effect may turn, or rise unevenly."""
    trees, frame = subject.model.spec.design.trees, subject.model.frame
    nodes = (node for own in trees.sides[MAIN].expressions(groups=False) for node in own.walk())
    own = (
        arg
        for node in nodes
        if node.op in _BENDING
        for key, arg in node.args.items()
        if key not in ("by", "gr")
    )
    names = {*variables(own), *variables(trees.known.values())}
    return {name for name in names if frame[name].dtype != "category" and frame[name].nunique() > 2}


def _interactions(subject: Subject, names: list[str], bent: set[str]) -> Iterator[list[str]]:
    """The largest sets of two or three predictors that share a term, the focal one first."""
    trees, frame = subject.model.spec.design.trees, subject.model.frame
    sides = [side for key, side in trees.sides.items() if key == MAIN or trees.curve]
    known = variables(trees.known.values())
    terms = [term for side in sides for term in side.terms if term]
    shared = [{*variables(term), *known} for term in terms if term[0].op not in _NO_PREDICTORS]
    found = [
        own
        for size in (3, 2)
        for own in combinations(names, size)
        if any(s >= {*own} for s in shared)
    ]
    for own in found:
        sizes = {name: len(shapes.compared_values(subject, name)) for name in own}
        if (
            not any({*own} < {*other} for other in found)
            and np.prod([*sizes.values()]) <= MOST_CELLS
        ):
            yield sorted(
                own, key=lambda k: (k not in bent, frame[k].nunique() <= sizes[k], sizes[k])
            )


def _predictors(subject: Subject) -> list[str]:
    """In the formula's order. An average's likeliest come first, as do the clearest of too many."""
    spec = subject.model.spec
    trees, particular = spec.design.trees, Roles(spec).particular
    sides = [side for k, side in trees.sides.items() if k == MAIN or _moves_the_mean(subject, k)]
    terms = [term for side in sides for term in side.terms if term]
    nodes = [node for term in terms if term[0].op not in _NO_PREDICTORS for node in term]
    names = [
        name
        for name in variables([*trees.known.values(), *nodes])
        if name not in {*particular, PLACE}
    ]
    if subject.term_weights is not None:
        scores, otherwise = subject.term_weights, 1
    elif len(names) > MOST_PREDICTORS:
        z = (subject.summary["median"] / spread(subject.summary)).abs()
        held = spec.parameters.listed
        scores, otherwise = {own.name: z[list(own.labels)].max() for own in held}, 0
    else:
        return names
    best = dict.fromkeys(names, 0.0)
    for term in spec.design.predictors[MAIN].fixed:
        for name in term.variables & best.keys():
            best[name] = max(best[name], scores.get(term.name, otherwise))
    return sorted(names, key=best.__getitem__, reverse=True)


def _moves_the_mean(subject: Subject, parameter: str) -> bool:
    """Whether a parameter with a formula of its own bears on the mean, as zi does."""
    spec, trial = subject.model.spec, np.array([[0.3, 0.7]])
    if spec.curve and parameter in spec.curve.parameters:
        return True
    likelihood = spec.likelihood
    inputs = dict.fromkeys([*likelihood.slots, *likelihood.scalars, *likelihood.data], trial[:, :1])
    means = likelihood.closed_form("mean", inputs | {parameter: trial})
    moves = likelihood.truncated or means is None or np.ptp(means) > 1e-12
    return wording.kind(subject) == "mean" and moves


def _compared(subject: Subject, names: list[str]) -> Iterator[tuple[str, pd.DataFrame, str]]:
    kind = wording.compared(subject)
    for name in names:
        values = shapes.compared_values(subject, name)
        if len(set(values)) < 2:
            continue
        if len(values) > MOST_LEVELS:
            warn(f"The table compares the first {MOST_LEVELS} of {name}'s {len(values):,} levels.")
            values = values[:MOST_LEVELS]
        pairs = "all" if len(values) <= MOST_PAIRED else "first"
        try:
            asked = scenarios(subject.thinned, name, values, None, kind, None, subject.seed, ())
            table, before, after = contrasted(asked, "difference", pairs, subject.prob)
        except ModelError as error:
            warn(f"{name} could not be compared. {error}")
            continue
        labels, each = np.array(wording.labels(values), object), len(table) // len(after)
        ends = (table[COLUMNS] * (100 if wording.in_points(subject) else 1)).assign(
            name=name,
            before=labels[before].repeat(each),
            after=labels[after].repeat(each),
            category=table.index.get_level_values(-1),
        )
        yield name, ends, asked.groups


def _told(table: pd.DataFrame, subject: Subject) -> Iterator[str]:
    """Of many categories, the highest shows the direction; or else the one that changes most."""
    if len(table) > MOST_SPELT:
        ordered = subject.model.family.support == "ordered"
        shown = table["category"].iloc[-1 if ordered else table["median"].abs().argmax()]
        table = table[table["category"] == shown]
    repeated, points = table.duplicated(["before", "after"]), wording.in_points(subject)
    for (_, row), again in zip(table.iterrows(), repeated, strict=True):
        measure = wording.measure(subject, row["category"])
        if again:
            change = Estimate.of_row(row).as_change(subject.level, points)
            yield f"{measure[0].upper()}{measure[1:]} {change}."
        else:
            yield wording.sentence(row, measure, subject.level, points)
