"""A model in words and equations, as text and for a notebook."""

import textwrap
from collections.abc import Iterator
from html import escape

import numpy as np

from credibly.design import MAIN, Rows
from credibly.formula.left_side import TOTAL
from credibly.model import Linear, Spec
from credibly.priors import REAL, Prior, Written
from credibly.terms import GroupTerm
from credibly.terms.car import Car
from credibly.terms.errors import Errors

type Section = list[tuple[str, ...]]

LEFT_OUT = "Left out, for empty cells or nesting"
WIDTH = 100  # of the printed text
WIDEST_CELL = 32  # that the other rows of its column are padded to match

_CENSORING = {1: "right-censored", -1: "left-censored", 2: "interval-censored"}


def sections(spec: Spec, rows: Rows) -> dict[str, Section]:
    """The description, as tables of text under their headings."""
    design = spec.design
    dropped = f", after dropping {design.dropped:,} with missing values" if design.dropped else ""
    found: dict[str, Section] = {
        "Formula": [(formula,) for formula in design.formulas],
        "Equations": list(_equations(spec)),
        "Priors": list(_priors(spec)),
        "Codings": [(name, "", coding) for name, coding in design.codings.items()],
        LEFT_OUT: [(label,) for label in design.left_out],
        "Data": [
            (f"{len(rows):,} rows{dropped}",),
            *((line,) for line in _counts(spec, rows)),
            *(
                (f"{count:,} levels of {group}",)
                for group, count in group_counts(spec, rows).items()
            ),
            *((line,) for line in dict.fromkeys(_matrix_counts(spec, rows))),
        ],
    }
    return {heading: lines for heading, lines in found.items() if lines}


def group_counts(spec: Spec, rows: Rows) -> dict[str, int]:
    """How many groups each grouping has, and how many series any dependent errors have."""
    counts: dict[str, int] = {}
    for key, predictor in spec.design.predictors.items():
        counts |= {bar.group: len(bar.levels) - bar.unfitted for bar in predictor.groups}
        for term, arrays in zip(predictor.terms, rows.matrices[key].arrays, strict=True):
            if isinstance(term, Errors) and term.gr:
                counts.setdefault(term.gr.name, len(np.unique(arrays.series)))
    return counts


def _matrix_counts(spec: Spec, rows: Rows) -> Iterator[str]:
    """What maps and kinships hold beyond the rows."""
    for key, predictor in spec.design.predictors.items():
        for term, arrays in zip(predictor.terms, rows.matrices[key].arrays, strict=True):
            if isinstance(term, Car):
                yield term.census(arrays)
            elif isinstance(term, GroupTerm) and term.bar.matrix and term.unfitted:
                yield f"{term.unfitted:,} more in {term.bar.matrix.source}, without rows"


def _counts(spec: Spec, rows: Rows) -> Iterator[str]:
    """What the rows stand for. Events and censored times are counted with their weights."""
    weights, data = rows.weights, rows.data
    if "weights" in data:
        yield f"{_count(weights, 'observation')}, by their weights"
    if "cens" in data:
        kinds = {word: weights[data["cens"] == code] for code, word in _CENSORING.items()}
        censored = [f"{_count(own)} {word}" for word, own in kinds.items() if len(own)]
        yield ", ".join([_count(weights[data["cens"] == 0], "event"), *censored])
    elif "trials" in data:
        yield f"{_count(weights * rows.y, 'event')} in {_count(weights * data['trials'], 'trial')}"
    elif spec.design.outcome == "binary":
        yield _count(weights * rows.y, "event")


def _count(amounts: np.ndarray, noun: str = "") -> str:
    total = amounts.sum()
    number = f"{total:,.0f}" if total >= 100 else f"{total:.3g}"
    return f"{number} {noun}{'s' * (number != '1')}" if noun else number


def _equations(spec: Spec) -> Iterator[tuple[str, ...]]:
    likelihood, response = spec.likelihood, spec.design.response
    added = "".join(f", {key} = {text}" for key, text in response.additions.items())
    added += f", {spec.family.link} link" if likelihood.thresholds else ""
    family = spec.family
    constants = {name: f"{name} = {value:g}" for name, value in family.constants.items()}
    arguments = (constants.get(name, name) for name in family.arguments if name != TOTAL)
    yield response.name, "~", f"{family.name}({', '.join(arguments)}){added}"
    for linear in spec.parameters.linears:
        link = likelihood.links[linear.slot].name
        named = linear.key != MAIN or linear.slot in spec.family.arguments
        name = linear.slot if named else f"{spec.family.main}[{linear.prefix[:-1]}]"
        curve = spec.curve if linear.key == MAIN else None
        right = curve.tree.source if curve else " + ".join(_addends(linear))
        yield name if link == "identity" else f"{link}({name})", "=", right or "0"
        yield from ((names, "~", law) for term in linear.terms for names, law in term.populations)


def _addends(linear: Linear) -> Iterator[str]:
    terms = {span.start: name for name, span in linear.predictor.columns.items()}
    for variable, span in linear.fixed.items():
        intercept = linear.has_intercept and span.start == 0
        yield variable.name if intercept else f"β[{variable.name}]·{terms[span.start]}"
    for own in linear.terms:
        yield from own.addends
    yield from linear.predictor.offsets


def _priors(spec: Spec) -> Iterator[tuple[str, ...]]:
    parameters, where = spec.parameters, {}
    for linear in parameters.linears:
        for column, label in enumerate(linear.labels):
            if linear.centred[column]:
                intercept = linear.has_intercept and column == 0
                where[label] = "at the predictors' means" if intercept else "on centred columns"
        where |= {name: "at the predictors' means" for own in linear.terms for name in own.centred}
    rising = parameters.ordering.intercepts if parameters.ordering else ()
    for name, prior in parameters.priors.items():
        notes = ["default" * prior.default, where.get(name, ""), _truncation(prior)]
        notes.append("in rising order" * (name in rising))
        yield name, "~", str(prior), "; ".join(filter(None, notes))


def _truncation(prior: Written) -> str:
    if not isinstance(prior, Prior) or not prior.truncated:
        return ""
    lower, upper = prior.support
    return f"above {lower:g}" if upper == REAL[1] else f"between {lower:g} and {upper:g}"


def as_text(spec: Spec, rows: Rows) -> str:
    return text_of(sections(spec, rows))


def as_html(spec: Spec, rows: Rows) -> str:
    return html_of(sections(spec, rows))


def text_of(described: dict[str, Section]) -> str:
    lines = []
    for heading, section in described.items():
        lines.append(heading)
        widths = [
            max((len(cell) for cell in column if len(cell) <= WIDEST_CELL), default=0)
            for column in zip(*section, strict=True)
        ]
        for cells in section:
            lines += _wrapped([*map(str.ljust, cells, widths)])
    return "\n".join(lines)


def _wrapped(cells: list[str]) -> list[str]:
    """A row's lines. Later ones begin under its third cell, where the long text is."""
    line, lead = ("  " + "  ".join(filter(None, own)) for own in (cells, cells[:2]))
    indent = len(lead) + 2 if len(cells) > 2 and len(lead) < WIDTH / 2 else 6
    return textwrap.wrap(line, WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)


def html_of(described: dict[str, Section]) -> str:
    cell = '<td style="text-align: left; padding: 0.1em 0.5em"><code>{}</code></td>'
    parts = []
    for heading, section in described.items():
        lines = ("".join(cell.format(escape(text)) for text in cells) for cells in section)
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        parts.append(f'<b>{heading}</b><table style="margin: 0.2em 0 0.6em 1em">{table}</table>')
    # These classes stop a notebook from reading "$5 to $10" as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
