"""From formulas and a table to matrices and integer group codes."""

from credibly.data.frames import as_frame
from credibly.data.intake import Outcome
from credibly.design.design import Design
from credibly.design.predictors import Predictor
from credibly.design.responses import Response
from credibly.design.rows import Matrices, Rows
from credibly.formula.formulas import MAIN, Formulas

__all__ = [
    "MAIN",
    "Design",
    "Formulas",
    "Matrices",
    "Outcome",
    "Predictor",
    "Response",
    "Rows",
    "as_frame",
]
