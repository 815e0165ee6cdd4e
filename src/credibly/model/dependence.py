"""A model whose errors depend on each other, so that its likelihood is no product over rows."""

from collections.abc import Mapping

import numpy as np

from credibly.design import Rows
from credibly.model.spec import Spec
from credibly.terms.errors import Errors


def errors_of(spec: Spec) -> Errors | None:
    return next((term for term in spec.parameters.others if isinstance(term, Errors)), None)


def simulate(
    spec: Spec, values: Mapping[str, np.ndarray], rows: Rows, rng: np.random.Generator
) -> np.ndarray:
    """A data set on these rows for each draw: (draws, rows)."""
    return spec.likelihood.simulate(spec.row_inputs(values, rows), rng)
