"""A model apart from its rows: formula, family and priors, and the parameters they imply."""

from credibly.model.linear import Linear
from credibly.model.parameters import Parameters, Point
from credibly.model.spec import Spec
from credibly.terms.names import ROW, Variable, escape

__all__ = [
    "ROW",
    "Linear",
    "Parameters",
    "Point",
    "Spec",
    "Variable",
    "escape",
]
