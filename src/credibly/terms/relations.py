"""A known covariance among levels: a kinship, a map, or the steps of a walk."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg, sparse

from credibly.data.factors import positions
from credibly.errors import ModelError, listing
from credibly.formula import limits
from credibly.formula.matrices import Matrix
from credibly.resources import check_memory
from credibly.terms import precisions

NEGLIGIBLE = 1e-10  # a partial correlation that only rounding has kept from zero
ASYMMETRY = 1e-6  # of the largest entry, which printing a matrix can leave
SAMPLED = 2000  # levels whose variances stand for those of more


class Relation:
    """Levels are `basis @ x`, where x is normal with a known precision.

    The basis has fewer columns than rows where the levels obey constraints.
    """

    def __init__(self, precision: sparse.sparray, basis: sparse.sparray | None = None) -> None:
        self.precision = sparse.csr_array(precision)
        whole = sparse.eye_array(precision.shape[0])
        self.basis = sparse.csr_array(whole if basis is None else basis)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def is_dense(self) -> bool:
        return precisions.is_crowded(self.precision)

    @cached_property
    def order(self) -> np.ndarray:
        """Of x, as engines see it."""
        return precisions.sparing_order(self.precision)

    @cached_property
    def loadings(self) -> sparse.csr_array:
        """The basis in that order."""
        return self.basis[:, self.order]

    @cached_property
    def whitening(self) -> sparse.csr_array:
        """A lower triangle that makes x, in that order, standard normal."""
        return precisions.factor(self.precision[self.order][:, self.order])

    @cached_property
    def root(self) -> np.ndarray:
        """A dense root of the levels' covariance: (levels, size)."""
        advice = "Leave out the terms that only method='pymc' knows, or use fewer levels."
        check_memory(4 * self.size**2, "The related levels' dense covariance", advice)
        return self.colour(np.eye(self.size))

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """The levels that standard normal columns stand for."""
        return self.loadings @ precisions.solve(self.whitening, noise)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """(levels, size)."""
        return self.colour(rng.standard_normal((self.size, size)))

    @property
    def ties(self) -> sparse.csr_array:
        """The precision among the levels themselves."""
        return self.precision

    @property
    def separable(self) -> np.ndarray | bool:
        """Whether `ties` gives each level's distribution given the others."""
        return True

    def surprises(self, effects: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """(draws, levels): some levels' effects less their means given the others'."""
        rows = self.ties[levels]
        near = np.unique(rows.indices)
        weights = rows[:, near].toarray() if precisions.is_crowded(self.ties) else rows[:, near]
        return effects[:, near] @ weights.T / self.ties.diagonal()[levels]

    def variances(self, levels: np.ndarray) -> np.ndarray:
        solver, found = precisions.decomposed(self.precision, "MMD_AT_PLUS_A"), []
        for some in np.array_split(levels, len(levels) // 100 + 1):
            columns = self.basis[some].toarray().T
            found.append((columns * solver.solve(columns)).sum(axis=0))
        return np.concatenate(found)

    @cached_property
    def variance(self) -> float:
        """Of a typical level."""
        return float(self.variances(evenly(np.arange(self.basis.shape[0]))).mean())


class Covariance(Relation):
    """Given by the covariance itself, whose inverse is sparse for a pedigree."""

    def __init__(self, covariance: np.ndarray) -> None:
        self.root = linalg.cholesky(covariance, lower=True, check_finite=False)
        if (np.diag(self.root) ** 2 < 1e-12 * np.diag(covariance)).any():
            raise np.linalg.LinAlgError("the covariance is singular but for rounding")
        self.basis = sparse.eye_array(len(covariance), format="csr")
        self.variance = float(np.diag(covariance).mean())

    def colour(self, noise: np.ndarray) -> np.ndarray:
        return self.root @ noise

    @cached_property
    def precision(self) -> sparse.csr_array:  # type: ignore[override]
        lower = np.tril(linalg.lapack.dpotri(self.root, lower=True)[0])
        inverse, sizes = lower + np.tril(lower, -1).T, np.sqrt(np.diag(lower))
        return sparse.csr_array(inverse * (np.abs(inverse) > NEGLIGIBLE * np.outer(sizes, sizes)))


def evenly(levels: np.ndarray) -> np.ndarray:
    """All of them, or an even sample of very many."""
    return levels[:: (len(levels) - 1) // SAMPLED + 1]


def in_order(labels: Sequence[str]) -> list[str]:
    """Sorted, with whole numbers by their size."""
    return sorted(labels, key=lambda own: (not own.isdecimal(), len(own) * own.isdecimal(), own))


def labels_of(name: str, matrix: Matrix) -> tuple[str, ...]:
    """Those of a matrix that has the same on both sides."""
    rows, columns = matrix.rows, matrix.columns
    if rows is None or columns is None:
        raise ModelError(
            f"The matrix {name} is matched to levels by its labels, and has none. Give it as "
            f"pd.DataFrame({name}, index=labels, columns=labels)."
        )
    if odd := in_order([*set(rows).symmetric_difference(columns)]):
        raise ModelError(
            f"The matrix {name} must be square, with the same labels on its rows and its columns. "
            f"It is {len(rows):,} by {len(columns):,}, and only one side has {listing(odd)}."
        )
    return rows


def check_covers(name: str, labels: Sequence[str], column: str, unseen: Sequence[str]) -> None:
    if unseen:
        raise ModelError(
            f"The matrix {name} lacks {listing(unseen)}, of {column}. Its labels are "
            f"{listing(labels, 4)}. Spell them alike, or fit with a matrix that has every level, "
            "including those to be predicted."
        )


def symmetric(name: str, matrix: Matrix, levels: Sequence[str]) -> sparse.csr_array:
    """A labelled matrix's entries, in the order of the levels."""
    rows, columns = (positions(own or ()) for own in (matrix.rows, matrix.columns))
    values = matrix.values[[rows[own] for own in levels]][:, [columns[own] for own in levels]]
    gaps = sparse.coo_array(abs(values - values.T))
    if gaps.nnz and gaps.data.max() > ASYMMETRY * abs(values).max():
        a, b = gaps.row[gaps.data.argmax()], gaps.col[gaps.data.argmax()]
        raise ModelError(
            f"The matrix {name} is not symmetric: it has {values[a, b]:g} from {levels[a]!r} to "
            f"{levels[b]!r}, but {values[b, a]:g} back. Make each pair agree: fill in both "
            "triangles, and do not scale the rows to add to one."
        )
    return sparse.csr_array((values + values.T) / 2)


@lru_cache(maxsize=4)
def kinship(name: str, matrix: Matrix, levels: tuple[str, ...], inverse: bool) -> Relation:
    """From the user's covariance, or from its `inverse`."""
    if not inverse or precisions.is_crowded(matrix.values):
        advice = "Keep only the levels that are fitted or predicted, or give a sparse prec=."
        limits.within(len(levels), limits.RELATIVES, f"levels in the matrix {name}", advice)
    values = symmetric(name, matrix, levels)
    try:
        relation = Relation(values) if inverse else Covariance(values.toarray())
        if inverse and (relation.whitening.diagonal() ** 2).min() < 1e-12 * values.diagonal().min():
            raise np.linalg.LinAlgError("the precision is singular but for rounding")
    except np.linalg.LinAlgError:
        raise ModelError(
            f"The matrix {name} is not positive definite, as a "
            f"{'precision' if inverse else 'covariance'} must be. Check that it does not hold "
            "distances. If some levels are exact copies or sums of others, merge them, or add a "
            "little to the diagonal."
        ) from None
    return relation
