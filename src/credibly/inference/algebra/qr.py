"""The triangle R of a tall matrix's QR decomposition, which holds all of its cross-products."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import linalg

from credibly.resources import slices

WELL_CONDITIONED = 1e-3  # squaring such columns keeps ten digits


def triangle(*stacked: np.ndarray) -> np.ndarray:
    """The square R of matrices set one above another."""
    root = np.zeros((stacked[0].shape[1],) * 2)
    for matrix in stacked:
        root = tall_triangle(matrix.__getitem__, len(matrix), root)
    return root


def tall_triangle(band: Callable[[slice], np.ndarray], rows: int, root: np.ndarray) -> np.ndarray:
    """The R of `root` above a matrix that is made a band of rows at a time.

    R is also the Cholesky factor of the cross-products. That is five times quicker but squares
    the condition number, so it is kept only for columns that are far from dependent.
    """
    bands = slices(rows, len(root), max(2**16, 8 * root.size))
    if len(bands) > 1:
        with suppress(np.linalg.LinAlgError):
            quick = np.linalg.cholesky(sum((b.T @ b for b in map(band, bands)), root.T @ root)).T
            if linalg.lapack.dtrcon(quick / np.linalg.norm(quick, axis=0))[0] > WELL_CONDITIONED:
                return quick
    for part in bands:
        root = np.linalg.qr(np.vstack([root, band(part)]), mode="r")
    return root


def invert_triangle(matrix: np.ndarray, lower: bool = False) -> np.ndarray:
    return linalg.solve_triangular(matrix, np.eye(len(matrix)), lower=lower, check_finite=False)
