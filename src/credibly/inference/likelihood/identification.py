"""Which sets of a model's columns its rows identify."""

from collections.abc import Iterator

import numpy as np

from credibly.inference.algebra.qr import triangle
from credibly.inference.problem import Problem
from credibly.model.review import DEPENDENT
from credibly.resources import slices

LEAST_PIVOT = np.sqrt(DEPENDENT)  # of a unit column, once the columns before it are taken out


class Identification:
    """Which sets of the population parameters the rows identify."""

    def __init__(self, problem: Problem) -> None:
        likelihood, scale = problem.spec.likelihood, np.sqrt(problem.weights)[:, None]
        self.roots = [unit_columns(triangle(own.X * scale))[0] for own in problem.columns]
        # A continuous outcome needs a row to spare, or its scale runs to zero.
        scaled = not likelihood.discrete and len(likelihood.slots) + len(likelihood.scalars) > 1
        self.most = problem.weights.sum() - 1 if scaled else np.inf
        self.spans = problem.spec.parameters.spans
        self.whole = all(map(independent, self.roots)) and len(self.roots[0]) <= self.most

    def __call__(self, included: np.ndarray) -> np.ndarray:
        found = included[:, self.spans[0]].sum(axis=1) <= self.most
        for root, span in zip(self.roots, () if self.whole else self.spans, strict=False):
            for rows, _, triangles in factored(root, included[:, span]):
                found[rows] &= independent(triangles)
        return found


def factored(
    root: np.ndarray, included: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For batches of equally large sets of columns: their rows, the columns, and each QR's R."""
    sizes = included.sum(axis=1)
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for part in slices(len(alike), len(root) * size, 2**18):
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
