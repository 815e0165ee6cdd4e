"""What every way of weighing models offers, and the pieces that they share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from credibly.averaging.space import ModelSpace
from credibly.averaging.submodels import Draws
from credibly.design import Rows
from credibly.spec.review import DEPENDENT
from credibly.work import blocks

type Par = np.ndarray | float

CRITERIA = ("bic", "aic")
LEAST_PIVOT = np.sqrt(DEPENDENT)  # of a unit column, once the columns before it are taken out


class Moments(NamedTuple):
    """Posterior E[x] and E[x²], with a last axis over a summary's rows. NaN is not known."""

    mean: np.ndarray
    square: np.ndarray


class Scores(NamedTuple):
    """For each of some models. An unidentified one has minus infinity."""

    log_evidence: np.ndarray
    log_likelihood: np.ndarray  # at its maximum
    moments: Moments | None = None


class Scorer:
    """Weighs the models of a space, and draws from their posteriors."""

    listed: int  # up to this many models, weighing them all is quicker than a search
    batch: int  # how many models to weigh at once
    closed_form = False  # whether `score` gives every model's posterior means

    def __init__(self, space: ModelSpace, rng: np.random.Generator) -> None:
        self.space, self.rng = space, rng
        self.warnings: list[str] = []

    def score(self, masks: np.ndarray, par: Par = -np.inf) -> Scores:
        """It may be rough where the log evidence is too far below `par` to matter."""
        raise NotImplementedError

    def draw(self, masks: np.ndarray) -> Draws:
        """One draw from the posterior of each model."""
        raise NotImplementedError

    def ceiling(self, masks: np.ndarray) -> np.ndarray:
        """A quick upper bound on the log evidence."""
        return np.full(len(masks), np.inf)

    def errors(self, masks: np.ndarray) -> np.ndarray:
        """The Monte Carlo sd of the log evidence."""
        return np.zeros(len(masks))


def observations(rows: Rows) -> float:
    """BIC's n. A row counts once for each of its trials, times its weight."""
    return float(np.sum(rows.weights * rows.data.get("trials", 1)))


def penalty(criterion: str, n: float) -> float:
    """What one parameter takes from the log evidence."""
    return float(np.log(n) / 2) if criterion == "bic" else 1.0


def distinct(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different models, and which of them each row is."""
    packed = np.packbits(np.column_stack([masks, np.ones(len(masks), bool)]), axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first], index


def factored(
    root: np.ndarray, included: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For batches of equally large sets of columns: their rows, the columns, and each QR's R."""
    sizes = included.sum(axis=1)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for part in blocks(len(alike), len(root) * size, 2**18):
            rows = alike[part]
            columns = np.nonzero(included[rows])[1].reshape(len(rows), size)
            yield rows, columns, np.linalg.qr(root.T[columns].mT, mode="r")


def independent(triangles: np.ndarray) -> np.ndarray:
    """Whether the unit columns behind each R are linearly independent."""
    return (np.abs(np.diagonal(triangles, axis1=-2, axis2=-1)) > LEAST_PIVOT).all(axis=-1)


def unit_columns(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix with columns of length one or zero, and what they were divided by."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    return matrix / lengths, lengths
