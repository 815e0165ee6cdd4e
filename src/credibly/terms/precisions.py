"""Cholesky factors of precision matrices, sparse where that pays, from SciPy's SuperLU.

A factor is a lower triangle U with U'U = Q. Its row i gives variable i's distribution given those
before it, so the variables are eliminated from the last.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu, spsolve_triangular

CROWDED = 0.1  # the share of entries beyond which dense algebra is quicker


def is_crowded(matrix: sparse.sparray) -> bool:
    return bool(matrix.nnz > CROWDED * matrix.shape[0] ** 2)


def decomposed(precision: sparse.sparray, ordering: str = "NATURAL") -> SuperLU:
    """Without pivoting, LU is L D L'. Raises `LinAlgError` unless D is positive."""
    try:
        found = splu(sparse.csc_array(precision), ordering, 0, options={"SymmetricMode": True})
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None
    if (found.perm_r != found.perm_c).any() or not (found.U.diagonal() > 0).all():
        raise np.linalg.LinAlgError("the precision is not positive definite")
    return found


def sparing_order(precision: sparse.sparray) -> np.ndarray:
    """An order of the variables in which the factor stays sparse: by minimum degree."""
    if is_crowded(precision) and precision.shape[0] > 100:
        return np.arange(precision.shape[0])
    return np.argsort(decomposed(precision, "MMD_AT_PLUS_A").perm_c)[::-1]


def factor(precision: sparse.sparray) -> sparse.csr_array:
    if is_crowded(precision):
        return sparse.csr_array(linalg.cholesky(precision.toarray()[::-1, ::-1])[::-1, ::-1])
    upper = decomposed(reversed_order(precision)).U
    return reversed_order(sparse.diags_array(upper.diagonal() ** -0.5) @ upper)


def reversed_order(matrix: sparse.sparray) -> sparse.csr_array:
    own, size = sparse.csr_array(matrix), matrix.shape[0]
    parts = own.data[::-1].copy(), size - 1 - own.indices[::-1], own.nnz - own.indptr[::-1]
    return sparse.csr_array(parts, own.shape)


def solve(triangle: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """U^-1 @ right."""
    if is_crowded(triangle):
        return linalg.solve_triangular(triangle.toarray(), right, lower=True, check_finite=False)
    return spsolve_triangular(triangle, right)
