"""The sections that say what was fitted, and with what."""

import platform
from importlib.metadata import version

from credibly.averaging.layout import stored_models
from credibly.design import Rows
from credibly.model import Spec, display
from credibly.reporting.parts import MOST_ROWS, Section, Table
from credibly.reporting.subject import Subject

LIBRARIES = ("pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")


def model(section: Section, subject: Subject) -> None:
    section.say(
        "The formula names the outcome, left of the ~, and what predicts it. The priors say which "
        "values were thought plausible beforehand. Those marked default were chosen by the "
        "software to be wide, given the scale of the data."
    )
    rows = subject.model.rows
    if subject.is_average_of_fits:
        models = stored_models(subject.idata)
        for name, text in zip(models["name"].values, models["specification"].values, strict=True):
            _describe(section, Spec.from_json(str(text)), rows, f"{name}: ")
    elif subject.is_average:
        own_priors = subject.idata.attrs["evidence"] == "marginal"
        section.say(
            "This is the largest model. The results average over it and the models that leave "
            "out some of its terms."
        )
        if not own_priors:
            section.say("Their weights use no priors of the analyst's, so none are shown.")
        _describe(section, subject.model.spec, rows, priors=own_priors)
    else:
        _describe(section, subject.model.spec, rows)


def _describe(
    section: Section, spec: Spec, rows: Rows, name: str = "", priors: bool = True
) -> None:
    for heading, lines in display.sections(spec, rows).items():
        if priors or heading != "Priors":
            omitted = len(lines[MOST_ROWS:])
            section.parts.append(Table(name + heading, (), lines[:MOST_ROWS], omitted=omitted))


def provenance(section: Section, subject: Subject) -> None:
    attrs, sizes = subject.idata.attrs, subject.idata["posterior"].sizes
    draws = f"{sizes['chain']:,} × {sizes['draw']:,}"
    if subject.step > 1:
        draws += f"; with so many rows, the comparisons and checks use one in {subject.step}"
    lines: list[tuple[str, ...]] = [
        ("Seed of fit", str(attrs.get("seed", "not recorded"))),
        ("Seed of checks", str(subject.seed)),
        ("Method", str(attrs.get("method", "not recorded"))),
        ("Draws", draws),
        ("Fitted with", f"credibly {attrs.get('credibly_version', '(version not recorded)')}"),
        ("Reported with", f"credibly {version('credibly')}, Python {platform.python_version()}"),
        ("Libraries now", ", ".join(f"{name} {version(name)}" for name in LIBRARIES)),
    ]
    section.parts.append(Table("To repeat this analysis", (), lines))
