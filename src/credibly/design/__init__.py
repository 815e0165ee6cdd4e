"""From formulas and a table to matrices and integer group codes."""

from credibly.data.frames import as_frame
from credibly.design.design import Design
from credibly.design.records import (
    MAIN,
    Groups,
    Matrices,
    Outcome,
    Predictor,
    Response,
    Rows,
    Term,
    Varying,
)
from credibly.formula.formulas import Formulas

__all__ = [
    "MAIN",
    "Design",
    "Formulas",
    "Groups",
    "Matrices",
    "Outcome",
    "Predictor",
    "Response",
    "Rows",
    "Term",
    "Varying",
    "as_frame",
]
