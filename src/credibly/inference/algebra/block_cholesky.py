"""Factor the precision of population parameters and group effects, a block at a time."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

DENSE = 400  # the size at which what is left is factored as a dense matrix
SOLVABLE = 3000  # the size of a block that is worth one dense solve


class Step(NamedTuple):
    """A block's rows of U: `[coupling, block diagonal of roots]`."""

    coupling: sparse.csr_array
    roots: np.ndarray  # (levels, width, width)


class BlockCholesky(NamedTuple):
    """A lower triangular U with U'U equal to the precision, or near it.

    Row i of U gives variable i's distribution given those before it, with those after it
    integrated out. Blocks are eliminated from the last. Crossed factors then couple the levels of
    an earlier block; if that block is still too large for a dense matrix, those couplings are
    dropped, as in an incomplete Cholesky factor.
    """

    head: np.ndarray
    steps: tuple[Step, ...]

    @classmethod
    def of(
        cls,
        precision: np.ndarray | sparse.csr_array,
        shapes: list[tuple[int, int]],
        dense: float = DENSE,
    ) -> "BlockCholesky":
        """Raises `LinAlgError` unless the precision is positive definite."""
        steps: list[Step] = []
        for levels, width in reversed(shapes):
            if isinstance(precision, np.ndarray) or (steps and precision.shape[0] <= dense):
                break
            start = precision.shape[0] - levels * width
            own, blocks = precision[start:, start:].tocoo(), np.zeros((levels, width, width))
            inside = own.row // width == own.col // width
            blocks.reshape(-1, width)[own.row[inside], own.col[inside] % width] = own.data[inside]
            roots = _reverse_cholesky(blocks)
            side = precision[start:, :start]
            if inside.all() or start > dense or levels * width > SOLVABLE:
                coupling = block_diagonal(np.linalg.inv(roots).mT) @ side
                precision = precision[:start, :start] - coupling.T @ coupling
            else:  # the dropped couplings still count towards what comes before the block
                means = linalg.cho_solve(linalg.cho_factor(own.toarray()), side.toarray())
                coupling = sparse.csr_array(block_diagonal(roots) @ means)
                precision = precision[:start, :start].toarray() - side.T @ means
            steps.insert(0, Step(coupling, roots))
        head = precision if isinstance(precision, np.ndarray) else precision.toarray()
        return cls(_reverse_cholesky(head), tuple(steps))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """precision^-1 @ gradient."""
        halves: list[np.ndarray] = []
        for coupling, roots in reversed(self.steps):
            own = gradient[coupling.shape[1] :].reshape(len(roots), -1, 1)
            halves.insert(0, np.linalg.solve(roots.mT, own).ravel())
            gradient = gradient[: coupling.shape[1]] - coupling.T @ halves[0]
        head = linalg.solve_triangular(self.head, gradient, "T", lower=True, check_finite=False)
        return self.colour(np.concatenate([head, *halves])[:, None])[:, 0]

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """U^-1 @ noise, which gives standard normal columns the covariance precision^-1."""
        head = noise[: len(self.head)]
        x = linalg.solve_triangular(self.head, head, lower=True, check_finite=False)
        for coupling, roots in self.steps:
            own = noise[len(x) :][: coupling.shape[0]] - coupling @ x
            own = np.linalg.solve(roots, own.reshape(*roots.shape[:2], -1))
            x = np.vstack([x, own.reshape(-1, x.shape[1])])
        return x

    @property
    def pivots(self) -> np.ndarray:
        """U's diagonal."""
        own = (np.diagonal(roots, axis1=1, axis2=2).ravel() for _, roots in self.steps)
        return np.concatenate([np.diag(self.head), *own])

    def levels(self, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
        """U's diagonal block for each level of each block: (levels, width, width)."""
        dense = shapes[: len(shapes) - len(self.steps)]
        found, start = [], len(self.head) - sum(levels * width for levels, width in dense)
        for levels, width in dense:
            places = np.arange(start, start := start + levels * width).reshape(levels, width)
            found.append(self.head[places[:, :, None], places[:, None]])
        return found + [roots for _, roots in self.steps]

    def matrix(self) -> sparse.csr_array:
        parts = [sparse.csr_array(self.head)]
        parts += [
            sparse.hstack([couplings, block_diagonal(roots)], "csr")
            for couplings, roots in self.steps
        ]
        for part in parts:
            part.resize((part.shape[0], parts[-1].shape[1]))
        return sparse.vstack(parts, "csr")


def _reverse_cholesky(matrices: np.ndarray) -> np.ndarray:
    """Lower triangular U with U'U = matrix."""
    if not np.isfinite(matrices).all():
        raise np.linalg.LinAlgError("the curvature is not finite")
    return np.linalg.cholesky(matrices[..., ::-1, ::-1]).mT[..., ::-1, ::-1]


def block_diagonal(*stacks: np.ndarray) -> sparse.csr_array:
    """One matrix with each of these stacks' (count, width, width) blocks on its diagonal."""
    columns, lengths, start = [np.zeros(0, int)], [np.zeros(1, int)], 0
    for count, width, _ in (stack.shape for stack in stacks):
        places = np.arange(start, start := start + count * width).reshape(count, width)
        columns.append(places.repeat(width, axis=0).ravel())
        lengths.append(np.full(count * width, width))
    entries = np.concatenate([np.zeros(0), *(stack.ravel() for stack in stacks)])
    pattern = np.concatenate(columns), np.concatenate(lengths).cumsum()
    return sparse.csr_array((entries, *pattern), shape=(start, start))
