"""Which rows a fit scores by a probability, and which by a density.

A density has the outcome's units and a probability has none, so their ratio means nothing.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import ModelError, listing
from credibly.posterior.chunks import Chunk
from credibly.posterior.predictive import Predictive

DRAWS = 32


def mass_rows(source: Predictive) -> np.ndarray:
    """Whether each row's likelihood is a probability. An average's members agree on that."""
    single = source.members[0][1] if source.members else source
    likelihood = single.spec.likelihood

    def has_mass(chunk: Chunk) -> np.ndarray:
        outcomes = likelihood.row_values(chunk.rows.y, chunk.rows.data)
        return likelihood.has_mass(chunk.inputs | outcomes)

    return single.thinned(DRAWS).stack(has_mass) & (single.rows.weights > 0)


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
