"""The rows of a summary, sorted into those that a reader can compare."""

from credibly.model.spec import Spec
from credibly.priors import POSITIVE
from credibly.terms import GroupTerm

INTERCEPT, COEFFICIENT = "intercepts", "coefficients"
SD, CORRELATION, OTHER = "standard deviations", "correlations", "other parameters"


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
    return {label: found[label] for label in parameters.labels}
