"""Reduce a normal model's rows to cross-products, in one pass and without cancellation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.inference.algebra.qr import invert_triangle, triangle
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem, indicator
from credibly.priors import Prior
from credibly.terms import Block, Groups, GroupTerm

type Matrix = np.ndarray | sparse.csr_array


class Frame(NamedTuple):
    """Coordinates c for the coefficients, which are `origin + basis @ c`.

    A normal prior is one more row of data. The basis comes from the QR decomposition of data and
    priors together, and the origin is their least-squares solution, so what is later squared is
    small and well conditioned. The first coordinates move only the `normal` coefficients, and have
    diagonal precision under both the data and the priors; the last are set by the `odd` ones.
    """

    normal: list[int]  # the coefficients that have normal or flat priors
    odd: list[int]
    origin: np.ndarray
    basis: np.ndarray
    prior: np.ndarray  # the priors' standardised residuals are prior @ [-c, 1]
    constant: float  # the priors' log normalisers, and the log volume of the first coordinates

    @property
    def turn(self) -> np.ndarray:
        """From [X, y] to the coordinates' columns and the residual at the origin."""
        return np.block([[self.basis, -self.origin[:, None]], [np.zeros(len(self.basis)), 1]])

    @classmethod
    def of(cls, problem: Problem, fit: LeastSquares, priors: Sequence[Prior]) -> "Frame":
        normal = [index for index, prior in enumerate(priors) if prior.normal]
        odd = [index for index, prior in enumerate(priors) if not prior.normal]
        means, tightness = np.array([priors[index].normal for index in normal]).reshape(-1, 2).T
        unit, first, ridge = np.eye(len(priors)), len(normal), problem.columns[0].ridge
        seen, held = fit.root[:, :-1] / fit.sigma, tightness[:, None] * unit[normal]
        loose = ridge[odd]  # keeps the basis finite where an odd coefficient has no data
        order = unit[:, normal + odd]
        basis = order @ invert_triangle(triangle(seen @ order, held @ order, loose @ order))
        turned = seen @ basis[:, :first]
        basis[:, :first] = basis[:, :first] @ np.linalg.eigh(turned.T @ turned)[1]
        origin = fit.coefficients
        for _ in range(2):  # the second pass mends the rounding of a large first step
            score = (fit.root[:, -1] / fit.sigma - seen @ origin) @ (seen @ basis)
            origin = origin + basis @ (
                score + tightness * (means - origin[normal]) @ (held @ basis)
            )
        prior = np.column_stack([held @ basis, tightness * (means - origin[normal])])
        volume = np.linalg.slogdet(basis[normal, :first])[1]
        normalisers = np.log(np.where(tightness > 0, tightness, np.sqrt(2 * np.pi))).sum()
        return cls(normal, odd, origin, basis, prior, volume + normalisers)


class Largest(NamedTuple):
    """The largest grouping factor. Levels with equal Z'Z share a pattern, and their algebra."""

    cross: np.ndarray  # Z'C: (levels, width, columns)
    patterns: np.ndarray  # the distinct Z'Z: (patterns, width, width)
    pattern: np.ndarray  # of each level
    counts: np.ndarray  # of levels with each pattern
    pairs: list[tuple[int, int]]  # of effects, the earlier first
    table: np.ndarray  # for each pair and pattern, the levels' summed outer products, packed
    unpack: np.ndarray  # where each element of a symmetric matrix lies in its packed triangle
    rotation: np.ndarray | None = None  # if the levels are eigenvectors of a basis's Z'Z

    @classmethod
    def of(cls, groups: Groups, cross: np.ndarray) -> "Largest":
        levels, width, size = cross.shape
        own = np.empty((levels, width, width))
        for a, b in np.ndindex(width, width):
            own[:, a, b] = np.bincount(groups.codes, groups.Z[:, a] * groups.Z[:, b], levels)
        patterns, pattern, counts = np.unique(own, axis=0, return_inverse=True, return_counts=True)
        pairs = list(combinations_with_replacement(range(width), 2))
        lower, unpack = np.tril_indices(size), np.zeros((size, size), int)
        unpack[lower] = unpack[lower[::-1]] = range(len(lower[0]))
        table = np.empty((len(pairs), len(counts), len(lower[0])))
        for index, part in enumerate(np.split(cross[np.argsort(pattern)], counts.cumsum()[:-1])):
            for row, (a, b) in zip(table, pairs, strict=True):
                product = part[:, a].T @ part[:, b]
                row[index] = (product if a == b else product + product.T)[lower]
        cross = np.moveaxis(np.moveaxis(cross, 0, 2).copy(), 2, 0)  # levels are contiguous
        return cls(
            cross, patterns, pattern, counts, pairs, table.reshape(-1, len(lower[0])), unpack
        )

    @classmethod
    def of_basis(cls, Z: np.ndarray, cross: np.ndarray) -> "Largest":
        """Effects that share an sd stay independent when turned, and so can the data leave them."""
        sizes, rotation = np.linalg.eigh(Z.T @ Z)
        levels = Groups(np.sqrt(sizes.clip(0))[:, None], np.arange(len(sizes)))
        return cls.of(levels, (rotation.T @ cross)[:, None])._replace(rotation=rotation)


class Order(NamedTuple):
    """What is eliminated first: the largest grouping factor or basis, or the normal coefficients.

    Each has a block diagonal precision. What is left is factored as a dense matrix.
    """

    largest: list[int]  # the blocks of that factor, if it goes first
    smaller: list[int]
    cost: float  # roughly, in nanoseconds for one point
    numbers: int  # in the table of cross-products

    @classmethod
    def of(cls, problem: Problem) -> "Order":
        """The cheaper way."""
        placed = [own for own, _, _ in problem.spec.parameters.blocks]
        columns, effects = problem.columns[0].raw.shape[1], problem.effects
        by_coefficients = cls([], [*range(len(placed))], _cost(columns, effects), effects**2)

        def by_levels(largest: list[int], lines: int) -> "Order":
            smaller = [index for index in range(len(placed)) if index not in largest]
            dense = columns + 1 + sum(int(np.prod(placed[index].shape)) for index in smaller)
            return cls(largest, smaller, _cost(lines, dense), lines * dense**2)

        ways = [by_coefficients]
        if largest := largest_factor(problem):
            ways.insert(0, by_levels(largest, _table_lines(problem, largest)))
        for index, block in enumerate(placed):
            if _is_basis(block) and block.covariance == "shared":
                ways.append(by_levels([index], block.shape[1]))
        return min(ways, key=lambda order: order.cost)


def _is_basis(block: Block) -> bool:
    return block.shape[0] == 1 and not isinstance(block, GroupTerm)


def largest_factor(problem: Problem) -> list[int]:
    """The blocks of the grouping factor that has the most effects."""
    members, sizes = defaultdict(list), Counter[str]()
    for index, (block, _, _) in enumerate(problem.spec.parameters.blocks):
        if isinstance(block, GroupTerm):
            members[block.group].append(index)
            sizes[block.group] += block.shape[0] * block.shape[1]
    return members[sizes.most_common(1)[0][0]] if sizes else []


def _cost(lines: int, dense: int) -> float:
    return lines * (20 + dense**2 / 15) + dense**2 + dense**3 / 40


def _table_lines(problem: Problem, largest: list[int]) -> int:
    """About how many pairs of effects and patterns `Largest` would have."""
    parts = [problem.groups[index] for index in largest]
    squares = sum(np.square(part.Z).sum(axis=1) for part in parts)
    weights = problem.weights / problem.rows.data.get("se", 1.0) ** 2
    width = sum(part.Z.shape[1] for part in parts)
    return len(np.unique(np.bincount(parts[0].codes, weights * squares))) * width * (width + 1) // 2


def reduce(
    problem: Problem, fit: LeastSquares, frame: Frame, order: Order
) -> tuple[np.ndarray, Largest | None]:
    """C'C, and the largest factor's cross-products.

    C's columns are the smaller blocks' effects, the frame's coordinates, and the residual.
    """
    if not problem.spec.parameters.blocks:
        return (turned := fit.root @ frame.turn).T @ turned, None
    # Every product comes from these same numbers, so their rounding cancels along with them.
    parts = columns_of(problem, fit, frame, order.smaller)
    upper = {(a, b): _cross(parts[a], parts[b]) for b in range(len(parts)) for a in range(b + 1)}
    places = range(len(parts))
    gram = np.block([[upper[a, b] if a <= b else upper[b, a].T for b in places] for a in places])
    if not order.largest:
        return gram, None
    groups, Z = scaled(problem, order.largest, fit)
    cross = np.hstack([_cross(Z, part) for part in parts])
    if _is_basis(problem.spec.parameters.blocks[order.largest[0]].block):
        return gram, Largest.of_basis(groups.Z, cross)
    return gram, Largest.of(groups, cross.reshape(-1, groups.Z.shape[1], len(gram)))


def columns_of(
    problem: Problem, fit: LeastSquares, frame: Frame, blocks: list[int]
) -> list[Matrix]:
    """C in parts: these blocks, then the frame's coordinates with the residual."""
    dense = np.column_stack([problem.columns[0].X, fit.rows.y]) @ frame.turn
    return [*(scaled(problem, [k], fit)[1] for k in blocks), dense * fit.rows.scale[:, None]]


def _cross(first: Matrix, second: Matrix) -> np.ndarray:
    product = first.T @ second
    return product if isinstance(product, np.ndarray) else product.toarray()


def scaled(problem: Problem, members: list[int], fit: LeastSquares) -> tuple[Groups, Matrix]:
    """Blocks of one grouping factor side by side, with rows scaled to equal variance."""
    parts = [problem.groups[index] for index in members]
    groups = Groups(np.hstack([part.Z for part in parts]) * fit.rows.scale[:, None], parts[0].codes)
    levels = problem.spec.parameters.blocks[members[0]].block.shape[0]
    return groups, groups.Z if levels == 1 else indicator(groups, levels)
