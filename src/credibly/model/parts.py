"""The rows of a summary, sorted by their kind and by their part of the model."""

from credibly.model.joint.spec import over_parts
from credibly.model.spec import Spec
from credibly.priors import POSITIVE
from credibly.terms import GroupTerm, Term
from credibly.terms.errors import Errors
from credibly.terms.simplex import Shares

INTERCEPT, COEFFICIENT = "intercepts", "coefficients"
SD, CORRELATION, OTHER = "standard deviations", "correlations", "other parameters"
POPULATION, TERMS, FAMILY = "Population", "Other terms", "Distribution"


@over_parts(links=CORRELATION)
def kinds(spec: Spec) -> dict[str, str]:
    """The kind of each row. Those of one kind can share an axis."""
    parameters = spec.parameters
    found = dict.fromkeys(parameters.labels, OTHER)
    if parameters.thresholds:
        found |= dict.fromkeys(parameters.thresholds[0].labels, INTERCEPT)
    for linear in parameters.linears:
        found |= dict.fromkeys(linear.labels, COEFFICIENT)
        found |= dict.fromkeys(linear.labels[: linear.has_intercept], INTERCEPT)
    for term in parameters.terms:
        for label, bounds in term.ranges.items():
            grouped = isinstance(term, GroupTerm) and bounds == POSITIVE
            found[label] = SD if grouped else CORRELATION if bounds == (-1, 1) else OTHER
        found |= dict.fromkeys(_slopes(term), COEFFICIENT)
    return {label: found[label] for label in parameters.labels}


@over_parts(links=FAMILY)
def headings(spec: Spec) -> dict[str, str]:
    """The part of the model that each row belongs to."""
    parameters = spec.parameters
    found = dict.fromkeys(parameters.labels, POPULATION) | dict.fromkeys(parameters.scalars, FAMILY)
    for linear in parameters.linears:
        link = spec.likelihood.links.get(linear.slot)
        if linear.key in spec.family.parameters and link and link.name != "identity":
            heading = f"{POPULATION}: {link.name}({linear.key})"
            found |= {label: heading for label in linear.labels if label in found}
    for term in parameters.terms:
        heading = FAMILY if isinstance(term, Errors | Shares) else TERMS
        heading = f"Groups: {term.group}" if isinstance(term, GroupTerm) else heading
        found |= {
            label: heading for own in term.variables for label in own.labels if label in found
        }
        found |= dict.fromkeys(_slopes(term), POPULATION)
    return found


def _slopes(term: Term) -> list[str]:
    """A term's own coefficients, such as a monotonic effect's average step."""
    pairs = zip(term.parameters, term.variables, strict=False)
    return [label for own, variable in pairs if "slopes" in own.keys for label in variable.labels]
