"""The sections that say what was fitted, and with what."""

import platform
from importlib.metadata import version

from credibly.diagnosis.findings import series
from credibly.model import display
from credibly.reporting.parts import MOST_ROWS, Section, Table
from credibly.reporting.subject import Subject

MOST_NAMED = 60  # parameters that share a prior
LIBRARIES = ("pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas")
INTRODUCTION = (
    "The formula names the outcome, left of the ~, and what predicts it. The priors say which "
    "values were thought plausible beforehand. Those marked default were chosen by the software to "
    "be wide, given the scale of the data."
)


def model(section: Section, subject: Subject) -> None:
    section.say(INTRODUCTION)
    describe(section, subject.model.sections())


def describe(
    section: Section, described: dict[str, display.Section], name: str = "", priors: bool = True
) -> None:
    for heading, lines in described.items():
        if priors or heading != "Priors":
            lines = _merged(lines) if heading == "Priors" else lines
            omitted = len(lines[MOST_ROWS:])
            section.parts.append(Table(name + heading, (), lines[:MOST_ROWS], omitted=omitted))


def _merged(lines: display.Section) -> display.Section:
    """Equal priors on one line."""
    names: dict[tuple[str, ...], list[str]] = {}
    for name, *prior in lines:
        names.setdefault(tuple(prior), []).append(name)
    return [(series(own, MOST_NAMED), *prior) for prior, own in names.items()]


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
