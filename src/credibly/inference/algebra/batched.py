"""Cholesky factors and triangular solves for a stack of matrices.

NumPy has no stacked triangular solve, calls LAPACK once for each tiny matrix, and refuses a whole
stack for one failure. Here loops run over a matrix's rows, and each step covers the stack.
"""

import numpy as np
from scipy import linalg

TINY = 4


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Lower factors, with NaN in those whose matrix is not positive definite."""
    size = matrices.shape[-1]
    if size <= TINY:
        root = np.zeros_like(matrices)
        for row in range(size):
            for column in range(row + 1):
                left = matrices[..., row, column]
                for k in range(column):
                    left = left - root[..., row, k] * root[..., column, k]
                root[..., row, column] = (
                    np.sqrt(left) if row == column else left / root[..., column, column]
                )
        return root
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        if len(matrices) == 1:
            return cholesky(matrices[0])[None]
        return np.concatenate([cholesky(half) for half in np.array_split(matrices, 2)])


def solve_transposed(root: np.ndarray, right: np.ndarray) -> np.ndarray:
    """x with `root.T @ x = right`, for lower triangular roots."""
    if len(root) < root.shape[-1] / 2:  # few and large, so one at a time
        solved = linalg.solve_triangular(root.mT, right[..., None], check_finite=False)
        return solved[..., 0]
    x = right.copy()
    for row in reversed(range(root.shape[-1])):
        x[..., row] /= root[..., row, row]
        x[..., :row] -= root[..., row, :row] * x[..., row, None]
    return x


def inverse(root: np.ndarray) -> np.ndarray:
    """The inverse of each small lower triangular matrix."""
    result = np.zeros_like(root)
    for row in range(root.shape[-1]):
        result[..., row, row] = 1 / root[..., row, row]
        for column in range(row):
            known = sum(root[..., row, k] * result[..., k, column] for k in range(column, row))
            result[..., row, column] = -known * result[..., row, row]
    return result


def log_determinant(root: np.ndarray) -> np.ndarray:
    """Of each triangular matrix."""
    return np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)
