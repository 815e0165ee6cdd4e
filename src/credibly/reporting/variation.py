"""What a model says beyond its predictors' effects: groups, dependent errors and the scatter."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from credibly.design import MAIN
from credibly.diagnosis.findings import series
from credibly.errors import ModelError
from credibly.formula.expressions import variables
from credibly.model.inference_data import is_joint
from credibly.plots.groups import plot_groups
from credibly.posterior.effects import contrasted
from credibly.posterior.scenarios import scenarios
from credibly.reporting import shapes, wording
from credibly.reporting.parts import Finding, Picture, Section
from credibly.reporting.subject import Subject
from credibly.reporting.wording import Estimate
from credibly.terms import GroupTerm

MOST_SPELT = 4  # parameters of one term
MOST_COMPARED = 3  # predictors of one parameter
_ERRORS = "Each error carries part of those before it"
_MEANINGS = {
    **dict.fromkeys(("ar", "ma", "arma"), _ERRORS),
    "unstr": "Errors at different times are correlated",
    "car": "Neighbouring areas are alike",
}


def variation(section: Section, subject: Subject) -> None:
    for findings in (_curve, _components, _groups, _dependence, _other_parameters):
        section.tell(findings(subject))


def correlations(section: Section, subject: Subject) -> None:
    """Those between several outcomes' errors."""
    names = [name for name in subject.summary["name"] if name.startswith("rescor(")]
    if names and is_joint(subject.idata):
        text = f"Each outcome's error says something of the others': {_values(subject, names)}"
        section.tell([Finding("result", text, "Between the outcomes")])


def _value(subject: Subject, name: str) -> str:
    return Estimate.of_row(subject.summary.loc[name]).as_value()


def _values(subject: Subject, names: list[str]) -> str:
    names = [name for name in names if name in subject.summary.index]
    spelt = [f"{name} is {_value(subject, name)}" for name in names[:MOST_SPELT]]
    rest = " The table of estimates has the rest." * (len(names) > MOST_SPELT)
    return f"{series(spelt)}, with {subject.level} intervals.{rest}"


def _curve(subject: Subject) -> Iterator[Finding]:
    if curve := subject.model.spec.curve:
        linears = [
            own for own in subject.model.spec.parameters.linears if own.key in curve.parameters
        ]
        labels = [label for own in linears for label in own.labels]
        yield Finding("result", f"In {curve.tree.source}, {_values(subject, labels)}", "The curve")


def _components(subject: Subject) -> Iterator[Finding]:
    if mains := subject.model.spec.design.trees.components:
        shares = [name for name in subject.summary["name"] if name.startswith("theta")]
        text = f"Each row comes from one of {len(mains)} components, which lie at {series(mains)}."
        yield Finding("result", f"{text} Of their shares, {_values(subject, shares)}", "Mixture")


def _groups(subject: Subject) -> Iterator[Finding]:
    sizes: dict[str, tuple[Any, list[str]]] = {}
    for linear in subject.model.spec.parameters.linears:
        for term in linear.groups:
            sizes.setdefault(term.group, (term, []))[1].extend(_sds(subject, term, linear.prefix))
    for group, (term, sds) in sizes.items():
        if not sds:
            continue
        family = subject.model.family
        plain = family.link == "identity" and not (family.log_scale or family.categories)
        scale = "" if plain else " These are on the scale of the model's equation."
        text = (
            f"The {len(term.levels):,} groups in {group} differ {series(sds, MOST_SPELT)}.{scale}"
        )
        picture = None
        with suppress(ModelError):
            figure = plot_groups(subject.pictured, group, prob=subject.prob)
            picture = Picture.of(f"Each {group}'s own coefficients, in order.", figure)
        yield Finding("result", text, group, picture)


def _sds(subject: Subject, term: GroupTerm, prefix: str) -> Iterator[str]:
    for name in (own for own in term.sd_names if own in subject.summary.index):
        effect = name.removeprefix(f"{prefix}sd(").rpartition("|")[0]
        what = "in their intercepts" if effect == "1" else f"in the effect of {effect}"
        yield f"{what}{f' of {prefix[:-1]}' * bool(prefix)} by an sd of {_value(subject, name)}"


def _dependence(subject: Subject) -> Iterator[Finding]:
    for linear in subject.model.spec.parameters.linears:
        for term in linear.terms:
            if meaning := _MEANINGS.get(term.source.partition("(")[0]):
                labels = [k for own in term.variables if not own.varying for k in own.labels]
                yield Finding("result", f"{meaning}: {_values(subject, labels)}", term.source)


def _other_parameters(subject: Subject) -> Iterator[Finding]:
    """How each parameter that has a formula changes with its own predictors."""
    spec = subject.model.spec
    mains = spec.design.trees.components
    for own, side in spec.design.trees.sides.items():
        key = mains[0] if own == MAIN and mains else own
        if key not in (*mains, *spec.family.parameters):
            continue
        told = []
        for name in variables(node for term in side.terms for node in term)[:MOST_COMPARED]:
            values = shapes.compared_values(subject, name)[: MOST_COMPARED + 1]
            with suppress(ModelError):
                fit, seed = subject.thinned, subject.seed
                asked = scenarios(fit, name, values, None, "mean", None, seed, (), parameter=key)
                table, before, after = contrasted(asked, "difference", "first", subject.prob)
                shown = wording.labels(values)
                table = table.assign(
                    name=name, before=[shown[k] for k in before], after=[shown[k] for k in after]
                )
                told += [
                    wording.sentence(row, key, subject.level, False) for _, row in table.iterrows()
                ]
        if told:
            yield Finding("result", " ".join(told), key)
