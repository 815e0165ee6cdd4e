"""From formulas and a table to matrices and integer group codes."""

from credibly.design.design import Design
from credibly.design.formulas import Formulas
from credibly.design.frames import as_frame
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
