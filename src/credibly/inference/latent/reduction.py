"""Reduce a normal model's rows to cross-products, in one pass and without cancellation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg, sparse

from credibly.inference.algebra.qr import invert_triangle, triangle
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem
from credibly.priors import Prior
from credibly.terms import Block, Groups, GroupTerm
from credibly.terms.car import Bym2
from credibly.terms.latents import Latent

type Matrix = np.ndarray | sparse.csr_array

MOST_BASIS_TABLE = 2**23  # numbers, beyond which it saves nothing, as no levels share a pattern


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
    table: np.ndarray | None  # for each pair and pattern, the summed outer products, packed
    unpack: np.ndarray  # where each element of a symmetric matrix lies in its packed triangle
    rotations: tuple[np.ndarray, ...] = ()  # from the levels to the parts of a basis, if it is one

    @classmethod
    def of(cls, groups: Groups, cross: np.ndarray, most: float = np.inf) -> "Largest":
        """Without a table, if that would have more than `most` numbers."""
        levels, width, size = cross.shape
        own = np.empty((levels, width, width))
        for a, b in np.ndindex(width, width):
            own[:, a, b] = np.bincount(groups.codes, groups.Z[:, a] * groups.Z[:, b], levels)
        patterns, pattern, counts = np.unique(own, axis=0, return_inverse=True, return_counts=True)
        pairs = list(combinations_with_replacement(range(width), 2))
        lower, unpack = np.tril_indices(size), np.zeros((size, size), int)
        unpack[lower] = unpack[lower[::-1]] = range(len(lower[0]))
        table = None
        if len(pairs) * len(counts) * len(lower[0]) <= most:
            table = _table(np.split(cross[np.argsort(pattern)], counts.cumsum()[:-1]), pairs)
        cross = np.moveaxis(np.moveaxis(cross, 0, 2).copy(), 2, 0)  # levels are contiguous
        return cls(cross, patterns, pattern, counts, pairs, table, unpack)

    @classmethod
    def of_basis(cls, Z: np.ndarray, cross: np.ndarray) -> "Largest":
        """Effects that share an sd stay independent when turned, and so can the data leave them."""
        sizes, rotation = np.linalg.eigh(Z.T @ Z)
        levels = Groups(np.sqrt(sizes.clip(0))[:, None], np.arange(len(sizes)))
        found = cls.of(levels, (rotation.T @ cross)[:, None], MOST_BASIS_TABLE)
        return found._replace(rotations=(rotation,))

    @classmethod
    def of_split(cls, Z: np.ndarray, cross: np.ndarray, split: int) -> "Largest":
        """A basis with one sd, and after `split` independent effects with another, one to a row.

        Turned by the first part's singular vectors, the rows each meet one effect of either part.
        """
        levels, (rows, seen) = Z.shape[1] - split, Z[:, split:].nonzero()
        left, sizes, right = linalg.svd(Z[rows, :split], check_finite=False)
        rotations = np.zeros((split, levels)), np.zeros((levels, levels))
        rotations[0][:, :split] = right.T
        rotations[1][seen, : len(seen)] = left
        rotations[1][np.setdiff1d(range(levels), seen), range(len(seen), levels)] = 1
        columns = np.zeros((levels, 2))
        columns[: len(sizes), 0], columns[: len(seen), 1] = sizes, Z[rows, split + seen]
        parts = zip(rotations, np.split(cross, [split]), strict=True)
        cross = np.stack([rotation.T @ part for rotation, part in parts], axis=1)
        # Each Z'Z is singular, so a table's sums would cancel where sigma is small.
        found = cls.of(Groups(columns, np.arange(levels)), cross, most=0)
        return found._replace(rotations=rotations)

    def explained(self, roots: np.ndarray) -> np.ndarray:
        """What the levels take from the packed C'C, given each point's inverse roots."""
        if self.table is None:
            lower, size = np.tril_indices(len(self.unpack)), len(self.unpack)
            shape = len(roots), self.cross.shape[1], size, len(self.cross)
            halves, cross = np.zeros(shape), self.cross.transpose(1, 2, 0)
            for a, b in self.pairs:
                halves[:, b] += roots[..., b, a].take(self.pattern, 1)[:, None] * cross[a]
            return (halves @ halves.mT).sum(axis=1)[:, *lower]
        inverses = [
            sum(roots[..., k, a] * roots[..., k, b] for k in range(b, roots.shape[-1]))
            for a, b in self.pairs
        ]
        return np.hstack(inverses) @ self.table


def _table(parts: list[np.ndarray], pairs: list[tuple[int, int]]) -> np.ndarray:
    """From the cross-products of each pattern's levels."""
    lower = np.tril_indices(parts[0].shape[2])
    table = np.empty((len(pairs), len(parts), len(lower[0])))
    for index, part in enumerate(parts):
        for row, (a, b) in zip(table, pairs, strict=True):
            product = part[:, a].T @ part[:, b]
            row[index] = (product if a == b else product + product.T)[lower]
    return table.reshape(-1, len(lower[0]))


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
            if _is_basis(block) and (block.covariance == "shared" or _pairs_off(problem, index)):
                way = by_levels([index], block.shape[1])
                ways.append(way._replace(numbers=min(way.numbers, MOST_BASIS_TABLE)))
        return min(ways, key=lambda order: order.cost)


def _is_basis(block: Block) -> bool:
    return block.shape[0] == 1 and not isinstance(block, GroupTerm)


def _pairs_off(problem: Problem, index: int) -> bool:
    """Whether a split basis's independent effects each have one row at most, of equal variance."""
    block = problem.spec.parameters.blocks[index].block
    if block.covariance != "split" or np.ptp(_precisions(problem)):
        return False
    independent = problem.groups[index].Z[:, _split(block) :]
    return bool(np.count_nonzero(independent, axis=0).max() <= 1)


def _split(block: Block) -> int:
    return cast(Bym2, cast(Latent, block).term).split


def _precisions(problem: Problem) -> np.ndarray:
    """Of the rows, relative to sigma's."""
    return problem.weights / problem.rows.data.get("se", 1.0) ** 2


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
    weights = _precisions(problem)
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
    if (block := problem.spec.parameters.blocks[order.largest[0]].block).covariance == "split":
        return gram, Largest.of_split(groups.Z, cross, _split(block))
    if _is_basis(block):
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
    return groups, groups.Z if levels == 1 else groups.matrix(levels)
