"""Which rows a fit scores by a probability, and which by a density.

A density has the outcome's units and a probability has none, so their ratio means nothing, and
only a density has a Jacobian.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import ModelError, listing
from credibly.posterior.chunks import Chunk
from credibly.posterior.predictive import Predictive

DRAWS = 32


def mass_rows(source: Predictive) -> np.ndarray:
    """Whether each row's likelihood is a probability. The fits in an average agree on that."""
    single = source.thinned(DRAWS)
    likelihood = single.spec.likelihood

    def has_mass(chunk: Chunk) -> np.ndarray:
        outcomes = likelihood.row_values(chunk.rows.y, chunk.rows.data)
        return likelihood.has_mass(chunk.inputs | outcomes)

    return single.stack(has_mass) & (single.rows.weights > 0)


def log_jacobian(source: Predictive) -> np.ndarray:
    """What each row's weighted log likelihood gains on its column's scale, if it is a density."""
    gains = np.zeros(len(source.rows))
    if not source.spec.likelihood.discrete:
        with suppress(ModelError):  # a left side such as I(a / b) is an outcome in its own right
            gains = source.spec.design.log_jacobian(source.frame[source.complete])
    return gains * source.rows.weights * ~mass_rows(source) if gains.any() else gains


def check_same_masses(masses: Mapping[Any, np.ndarray], index: pd.Index | np.ndarray) -> None:
    """Refuse fits of the same rows, by name, unless their `mass_rows` agree."""
    (first, a), *others = masses.items()
    for name, b in others:
        if (differ := a != b).any():
            raise ModelError(
                f"Of {first!r} and {name!r}, one gives a probability and the other a density to "
                f"{differ.sum():,} rows ({listing(index[differ], 5)}), so the outcome's units "
                "would decide between them. Use families that are both discrete, both with a "
                "mass at zero, or both plainly continuous, and the same cens() in each."
            )
