"""The Cholesky factor of one level's covariance, and its gradient, for each kind of block.

These restate `Block.root`. A root is kept as each row's diagonal, then any other entries.
"""

from typing import TYPE_CHECKING

import numpy as np

from credibly.engines.nuts.machine_code import jit
from credibly.terms.gp import FLOOR

if TYPE_CHECKING:
    from credibly.engines.nuts.compiled import Coordinates

KINDS = ("diagonal", "correlated", "shared", "local", "spectral", "split")  # of covariance
DIAGONAL, CORRELATED, SHARED, LOCAL, SPECTRAL, SPLIT = range(len(KINDS))


@jit
def forward(coords: "Coordinates", block: int, hyper: np.ndarray, units: np.ndarray) -> np.ndarray:
    """`hyper` and `units` begin with the block's own."""
    kind, width, constant = coords.kinds[block], coords.widths[block], coords.constants[block]
    root = np.empty((width, width if kind == CORRELATED else 1))
    if kind == SPECTRAL:
        _spectral(coords, block, hyper, units, root)
    elif kind == SPLIT:
        first, second = hyper[0] * np.sqrt(hyper[1]), hyper[0] * np.sqrt(1 - hyper[1])
        for row in range(width):
            root[row, 0] = first if row < constant else second
    elif kind == LOCAL:
        for row in range(width):
            raw = hyper[0] * hyper[1 + row]
            root[row, 0] = units[row] * raw / np.sqrt(1 + (raw / constant) ** 2)
    else:
        for row in range(width):
            root[row, 0] = hyper[0 if kind == SHARED else row]
    pair = width
    for column in range(root.shape[1] - 1):
        for row in range(column + 1, width):
            partial = hyper[pair]  # a partial correlation, moved to (0, 1)
            root[row, 1 + column] = root[row, 0] * (2 * partial - 1)
            root[row, 0] *= 2 * np.sqrt(partial * (1 - partial))
            pair += 1
    return root


@jit
def _frequency(coords: "Coordinates", block: int, hyper: np.ndarray, row: int) -> tuple[float, int]:
    """A basis function's squared frequency in length scales, and where its `squares` begin."""
    lengths = coords.hyper_counts[block] - 1
    first, q = coords.first_square[block] + row * lengths, 0.0
    for axis in range(lengths):
        q += hyper[1 + axis] ** 2 * coords.squares[first + axis]
    return q, first


@jit
def _spectral(
    coords: "Coordinates", block: int, hyper: np.ndarray, units: np.ndarray, root: np.ndarray
) -> None:
    decay, volume = coords.constants[block], 1.0
    for axis in range(1, coords.hyper_counts[block]):
        volume *= hyper[axis] ** coords.powers[block]
    for row in range(len(root)):
        q = _frequency(coords, block, hyper, row)[0]
        falling = (1 + q) ** -decay if decay else np.exp(-q / 4)
        root[row, 0] = hyper[0] * (units[row] * volume * falling + FLOOR)


@jit
def backward(
    coords: "Coordinates",
    block: int,
    hyper: np.ndarray,
    root: np.ndarray,
    d_root: np.ndarray,
    d_hyper: np.ndarray,
) -> None:
    kind, width, constant = coords.kinds[block], coords.widths[block], coords.constants[block]
    d_log_sd, d_log_first = 0.0, 0.0  # of an sd that all the rows share; of a split's first part
    for row in range(width):
        # The row's entries from a column on are all proportional to their joint `length`.
        length, d_log_length = root[row, 0], d_root[row, 0] * root[row, 0]
        for column in range(min(row, root.shape[1] - 1) - 1, -1, -1):
            pair = width + column * (2 * width - column - 1) // 2 + row - column - 1
            partial, d_entry = hyper[pair], d_root[row, 1 + column]
            product = partial * (1 - partial)
            length /= 2 * np.sqrt(product)
            d_hyper[pair] += 2 * d_entry * length + d_log_length * (0.5 - partial) / product
            d_log_length += d_entry * root[row, 1 + column]
        if kind == LOCAL:
            d_log_length /= 1 + (hyper[0] * hyper[1 + row] / constant) ** 2
            d_hyper[1 + row] += d_log_length / hyper[1 + row]
        elif kind == SPLIT and row < constant:
            d_log_first += d_log_length
        elif kind == SPECTRAL:
            q, first = _frequency(coords, block, hyper, row)
            d_log = d_log_length * (1 - FLOOR * hyper[0] / length)
            d_q = -d_log * (constant / (1 + q) if constant else 0.25)
            for axis in range(1, coords.hyper_counts[block]):
                d_hyper[axis] += d_log * coords.powers[block] / hyper[axis]
                d_hyper[axis] += 2 * d_q * hyper[axis] * coords.squares[first + axis - 1]
        if kind in (DIAGONAL, CORRELATED):
            d_hyper[row] += d_log_length / hyper[row]
        else:
            d_log_sd += d_log_length
    d_hyper[0] += d_log_sd / hyper[0]
    if kind == SPLIT:
        d_hyper[1] += (d_log_first / hyper[1] - (d_log_sd - d_log_first) / (1 - hyper[1])) / 2
