"""Factor a precision whose effects are tied to each other, as on a map."""

from functools import cached_property

import numpy as np
from scipy import sparse

from credibly.inference.algebra.block_cholesky import DENSE, BlockCholesky
from credibly.terms import precisions

type Factor = BlockCholesky | SparseFactor


def factor_of(
    precision: np.ndarray | sparse.csr_array,
    shapes: list[tuple[int, int]],
    related: bool,
    dense: float = DENSE,
) -> Factor:
    """Raises `LinAlgError` unless the precision is positive definite."""
    if not related or isinstance(precision, np.ndarray):
        return BlockCholesky.of(precision, shapes, dense)
    if precisions.is_crowded(precision):
        return BlockCholesky.of(precision.toarray(), shapes)
    return SparseFactor(precision, precision.shape[0] - sum(a * b for a, b in shapes))


class SparseFactor:
    """It answers as a `BlockCholesky` does, and drops nothing. The blocks' order limits fill."""

    def __init__(self, precision: sparse.csr_array, population: int) -> None:
        if not np.isfinite(precision.data).all():
            raise np.linalg.LinAlgError("the curvature is not finite")
        self._population = population
        self._reversed = precisions.decomposed(precisions.reversed_order(precision))
        self.pivots = np.sqrt(self._reversed.U.diagonal())[::-1]

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        rows = precisions.reversed_order(self._reversed.U)
        return sparse.csr_array(sparse.diags_array(1 / self.pivots) @ rows)

    def matrix(self) -> sparse.csr_array:
        return self._matrix

    @property
    def head(self) -> np.ndarray:
        return self._matrix[: self._population, : self._population].toarray()

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self._reversed.solve(gradient[::-1])[::-1]

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return self.solve(self._matrix.T @ noise)

    def levels(self, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
        found, start = [], self._population
        for levels, width in shapes:
            places = np.arange(start, start := start + levels * width).reshape(levels, width)
            rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None])
            found.append(self._matrix[rows.ravel(), columns.ravel()].reshape(rows.shape))
        return found
