"""The log likelihood's gradient and curvature in the population parameters and group effects."""

import math
from itertools import product

import numpy as np
from scipy import linalg, sparse

from credibly.inference.algebra.block_cholesky import DENSE, block_diagonal
from credibly.inference.algebra.qr import invert_triangle, triangle
from credibly.inference.problem import Problem
from credibly.resources import slices
from credibly.terms import Block, Field, Operator

STEP = 0.02  # of finite differences, in units of one row's own uncertainty
BATCH = 2**13  # rows times points, below which a call costs more than its arithmetic


def is_related(block: Block) -> bool:
    """Whether its levels depend on each other before any row is seen."""
    return isinstance(block, Field) and block.whitening is not None


def _matrices(problem: Problem, index: int) -> dict[str, sparse.csr_array]:
    """From a block's flattened effects to the rows of each slot that it adds to."""
    (block, linear, _), own = problem.spec.parameters.blocks[index], problem.groups[index]
    return own.matrices if isinstance(own, Operator) else {linear.slot: own.matrix(block.shape[0])}


class Curvature:
    """Derivatives in z, where the population parameters are `basis @ z`, and in the effects.

    The basis makes the columns orthonormal, so a predictor near 1e9 costs no precision. Effects
    are flat, with the smallest block first. `blur` averages each row over its linear predictor
    plus and minus its uncertainty; without that, sigma's mode runs to zero when groups are small
    or columns are many.
    """

    def __init__(self, problem: Problem, with_blocks: bool) -> None:
        self.problem, likelihood, parameters = (
            problem,
            problem.spec.likelihood,
            problem.spec.parameters,
        )
        self.names, rows = (*likelihood.slots, *likelihood.scalars), len(problem.rows)
        scale = np.sqrt(problem.weights)[:, None]
        bases = [
            invert_triangle(triangle(own.X * scale, own.ridge * linear.spread))
            for own, linear in zip(problem.columns, parameters.linears, strict=True)
        ]
        scalars = range(len(problem.space))[parameters.scalar_span]
        self.basis = linalg.block_diag(*bases, np.eye(len(scalars)))
        self.designs = [own.X @ basis for own, basis in zip(problem.columns, bases, strict=True)]
        self.designs += [np.ones((rows, 1))] * len(scalars)
        self.spans = [*parameters.spans, *(slice(index, index + 1) for index in scalars)]
        placed = parameters.blocks if with_blocks else ()
        self.order = sorted(
            range(len(placed)), key=lambda index: np.prod(placed[index].block.shape)
        )
        blocks = [placed[index].block for index in self.order]
        self.related = any(map(is_related, blocks))
        self.shapes = [(math.prod(b.shape), 1) if is_related(b) else b.shape for b in blocks]
        self.size = sum(levels * width for levels, width in self.shapes)
        matrices = [_matrices(problem, index) for index in self.order]
        self.indicators = {
            slot: self._indicators([own.get(linear.slot) for own in matrices])
            for slot, linear in enumerate(parameters.linears)
            if any(linear.slot in own for own in matrices)
        }
        self.blur: dict[int, np.ndarray] = {}

    def _indicators(self, matrices: list[sparse.csr_array | None]) -> sparse.csr_array | np.ndarray:
        problem = self.problem
        parts = [
            sparse.csr_array((len(problem.rows), levels * width)) if own is None else own
            for own, (levels, width) in zip(matrices, self.shapes, strict=True)
        ]
        whole = sparse.hstack(parts, "csr")
        small = self.size * len(problem.rows) < 2**15 or whole.nnz > np.prod(whole.shape) / 8
        return whole.toarray() if small else whole

    def set_blur(self, moves: np.ndarray) -> None:
        """From draws of z and the effects about their mode: (coordinates, draws)."""
        rows, effects = np.arange(len(self.problem.rows)), moves[len(self.basis) :]
        for slot in range(len(self.problem.columns)):
            shifts = self.designs[slot] @ moves[self.spans[slot]]
            if slot in self.indicators:
                shifts += self.indicators[slot] @ effects
            # Far from the mode the rows say little, and a wide blur would overflow a log link.
            widest = 2 * self.problem.spec.parameters.linears[slot].spread
            total = np.square(shifts).mean(axis=1).clip(max=widest**2)
            if np.any(total):
                # Signs alternate at a different pace in each slot, so that no two correlate.
                signs = 1 - 2 * (rows // slot % 2 if slot else 0)
                self.blur[slot] = np.outer([1, -1], signs * np.sqrt(total))

    def _inputs(self, values: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
        found = []
        for slot, (own, span) in enumerate(zip(self.problem.columns, self.spans, strict=False)):
            eta = own.X @ values[span] + own.offset
            if slot in self.indicators:
                eta += self.indicators[slot] @ effects
            found.append(eta[None] + self.blur.get(slot, 0))
        return found + [values[None, span] for span in self.spans[len(found) :]]

    def _named(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self.names, inputs, strict=True)) | self.problem.row_values

    def log_likelihood(self, values: np.ndarray, effects: np.ndarray) -> float:
        density = self.problem.spec.likelihood.logp(self._named(self._inputs(values, effects)))
        return float(density.mean(axis=0) @ self.problem.weights)

    def by_row(
        self, values: np.ndarray, effects: np.ndarray, units: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's gradient (inputs, rows) and negative Hessian (inputs, inputs, rows)."""
        inputs, weights = self._inputs(values, effects), self.problem.weights
        at_once = 2 * (BATCH // (2 * max(map(np.size, inputs)))) or 1
        # A lone point would need a graph of its own, which costs far more than a second point.
        scores = self._gradients(inputs, np.zeros((min(at_once, 2), len(inputs))), at_once)[0]
        scores = np.nan_to_num(scores, nan=0, posinf=0, neginf=0)
        information = np.square(scores) @ weights / max(weights.sum(), 1e-300)
        steps = STEP * np.clip(information**-0.5, 1e-7 * units, units)
        shifts = np.vstack([np.diag(-steps), np.diag(steps)])
        below, above = np.split(self._gradients(inputs, shifts, at_once), 2)
        hessians = (below - above) / (2 * steps[:, None, None])
        hessians = (hessians + hessians.swapaxes(0, 1)) / 2
        # A density like |y - mu| has all its curvature at a corner. Squared scores spread it out.
        straight = (np.diagonal(hessians).T == 0) & (scores != 0)
        cornered = np.flatnonzero(straight.sum(axis=1) > len(weights) / 2)
        hessians[cornered, cornered] = np.square(scores[cornered])
        broken = ~np.isfinite(hessians).all(axis=(0, 1))  # at the edge of a parameter's range
        hessians[..., broken] = scores[:, None, broken] * scores[:, broken]
        return scores, hessians

    def _gradients(self, inputs: list[np.ndarray], shifts: np.ndarray, at_once: int) -> np.ndarray:
        """(shifts, inputs, rows): the gradient with the inputs moved by each line of `shifts`."""
        found = np.empty((*shifts.shape, len(self.problem.rows)))
        blurs = max(map(len, inputs))
        for part in slices(len(shifts), 1, at_once):
            lines = np.repeat(shifts[part], blurs, axis=0)
            moved = [
                np.tile(own, (len(lines) // len(own), 1)) + shift[:, None]
                for own, shift in zip(inputs, lines.T, strict=True)
            ]
            _, *slopes = self.problem.spec.likelihood.gradient(self._named(moved))
            for k, slope in enumerate(slopes):
                found[part, k] = slope.reshape(len(lines) // blurs, blurs, -1).mean(axis=1)
        return found

    def gradient(self, scores: np.ndarray) -> np.ndarray:
        scores = scores * self.problem.weights
        effects = sum((Z.T @ scores[k] for k, Z in self.indicators.items()), np.zeros(self.size))
        return np.concatenate(
            [*(s @ X for s, X in zip(scores, self.designs, strict=True)), effects]
        )

    def precision(
        self, hessians: np.ndarray, population: np.ndarray, levels: list[np.ndarray]
    ) -> np.ndarray | sparse.csr_array:
        """The rows' curvature, plus a matrix for the population and any for each level."""
        weights, head = self.problem.weights, population.copy()
        side = np.zeros((self.size, len(head)))
        for k, (X, span) in enumerate(zip(self.designs, self.spans, strict=True)):
            for other, design in enumerate(self.designs):
                weighted = (weights * hessians[k, other])[:, None] * X
                head[self.spans[other], span] += design.T @ weighted
                if other in self.indicators:
                    side[:, span] += self.indicators[other].T @ weighted
        if not self.indicators:
            return head
        prior = block_diagonal(*levels) if levels else sparse.csr_array((self.size, self.size))
        corner = self.effects_precision(hessians, prior)
        if isinstance(corner, np.ndarray):
            return np.block([[head, side.T], [side, corner]])
        return sparse.block_array([[head, side.T], [side, corner]], format="csr")

    def effects_precision(
        self, hessians: np.ndarray, prior: sparse.csr_array
    ) -> np.ndarray | sparse.csr_array:
        """Z'WZ plus the effects' prior precision: dense if it is small."""
        parts = [
            left.T @ (right * (self.problem.weights * hessians[a, b])[:, None])
            for (a, left), (b, right) in product(self.indicators.items(), repeat=2)
        ]
        if self.size + len(self.basis) > DENSE / 2:
            return sum(map(sparse.csr_array, parts), prior)
        return sum(
            (p if isinstance(p, np.ndarray) else p.toarray() for p in parts), prior.toarray()
        )
