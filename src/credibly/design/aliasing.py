"""Columns that empty cells or nested factors make redundant, which are left out as in R's `lm`.

A column that is a combination of others in the fitted rows has no coefficient of its own. A new
row's prediction is identified just if the same combination holds in it (Searle 1971, section 5.4).
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from credibly.data.factors import positions
from credibly.formula.expressions import Expression
from credibly.terms.codings import Coding
from credibly.terms.fixed import Fixed, column_labels, matrix
from credibly.terms.scope import Scope

_DEPENDENT = 1e-9  # the share of a column's length that is rounding error
_NEGLIGIBLE = 1e-8  # the same for one weight of a combination, or for its error in one row


@dataclass(frozen=True)
class Alias:
    """What a column that is left out equals in every fitted row."""

    weights: dict[str, float]  # of the columns that stay, by label
    tolerance: float

    def holds(self, own: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whether each row's value in this column is that combination of the others."""
        parts = [weight * columns[label] for label, weight in self.weights.items()]
        rounding = self.tolerance + _NEGLIGIBLE * sum(map(np.abs, parts))
        return np.abs(own - sum(parts)) <= rounding


def find_aliases(terms: Sequence[Fixed], loose: Collection[str], scope: Scope) -> dict[str, Alias]:
    """The redundant columns among the `loose` ones, which no prior of the user's identifies.

    A term is set against those whose numeric variables it has too. So `x:f` may repeat `x`, `f` or
    `x:g`, but a factor never gives way to a number that it determines.
    """
    plain_factors = (t.categorical for t in terms if len(t.categorical) == 1 and not t.numeric)
    partitions = Counter(_partition(factor, scope) for (factor,) in plain_factors)
    optional = [term for term in terms if _may_give_way(term, partitions, scope)]
    if not optional:
        return {}
    labels, droppable = column_labels(terms), set(column_labels(optional))
    X, places = matrix(terms, scope), positions(labels)
    root = np.linalg.qr(X, "r")  # its columns have the same lengths and angles as X's

    def search(contents: Callable[[Fixed], frozenset[Expression]]) -> dict[str, Alias]:
        """Set each optional term against the earlier ones whose contents are among its own."""
        simplest_first = sorted(terms, key=lambda t: (len(contents(t)), len(t.categorical)))
        found: dict[str, Alias] = {}
        for own in sorted(dict.fromkeys(map(contents, optional)), key=len):
            within = column_labels(term for term in simplest_first if contents(term) <= own)
            rivals = [places[label] for label in within if label in loose and label not in found]
            for at, others, weights in _dependent_columns(root, rivals):
                if labels[at] in droppable:
                    error = np.abs(X[:, at] - X[:, others] @ weights).max()
                    tolerance = float(10 * error + _NEGLIGIBLE * np.abs(X[:, at]).max())
                    named = {labels[k]: float(w) for k, w in zip(others, weights, strict=True)}
                    found[labels[at]] = Alias(named, tolerance)
        return {label: found[label] for label in labels if label in found}

    if len(loose) > len(X):  # too few rows make any columns dependent, so only cells count
        within_margins = search(lambda term: term.numeric | term.categorical)
        if len(loose) - len(within_margins) > len(X):
            return within_margins
    return search(lambda term: term.numeric)


def _partition(factor: Expression, scope: Scope) -> bytes:
    """The same for two factors that split the rows alike, whatever their labels."""
    return pd.factorize(scope.factor(factor).codes)[0].tobytes()


def _may_give_way(term: Fixed, partitions: Counter[bytes], scope: Scope) -> bool:
    """A number, a constant, a level with no rows and a copy of a factor are the user's to mend."""
    if any(np.ptp(np.asarray(scope.value(node), float)) == 0 for node in term.numeric):
        return False
    if len(term.numeric | term.categorical) > 1:
        return True
    if not term.categorical:
        return False
    (factor,) = term.multipliers
    declared = len(factor.coding.levels) if isinstance(factor.coding, Coding) else 2
    all_present = len(scope.factor(factor.node).present()) == declared
    return all_present and partitions[_partition(factor.node, scope)] == 1


def _dependent_columns(
    A: np.ndarray, columns: list[int]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each of these columns that those before it span, which of them it takes, and their weights.

    As in `lm`, such a column has a zero on the diagonal of R, and is taken out of the QR.
    """
    lengths = np.linalg.norm(A, axis=0)
    Q, R = linalg.qr((A / np.where(lengths > 0, lengths, 1))[:, columns])
    kept: list[int] = []
    for at in columns:
        rank = len(kept)
        if rank < len(R) and abs(R[rank, rank]) > _DEPENDENT:
            kept.append(at)
            continue
        shares = linalg.solve_triangular(R[:rank, :rank], R[:rank, rank])
        used = np.abs(shares) > _NEGLIGIBLE
        others = np.array(kept, dtype=int)[used]
        yield at, others, shares[used] * lengths[at] / lengths[others]
        Q, R = linalg.qr_delete(Q, R, rank, which="col", overwrite_qr=True, check_finite=False)
