"""Columns that empty cells or nested factors make redundant, which are left out as in R's `lm`.

A column that is a combination of others in the fitted rows has no coefficient of its own. A new
row's prediction is identified just if the same combination holds in it (Searle 1971, section 5.4).
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from credibly.formula.expressions import Expression
from credibly.terms.codings import Coding
from credibly.terms.fixed import Columns, Interaction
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


def find_aliases(
    terms: Sequence[Columns], X: np.ndarray, loose: Collection[str], scope: Scope
) -> dict[str, Alias]:
    """The redundant columns among the `loose` ones, which no prior of the user's identifies.

    A term is set against those whose numeric variables it has too. So `x:f` may repeat `x`, `f` or
    `x:g`, but a factor never gives way to a number that it determines.
    """
    labels = [label for built in terms for label in built.term.labels]
    plain_factors = [built for built in terms if len(built.factors) == 1 and not built.numbers]
    partitions = Counter(
        _partition(node, scope) for built in plain_factors for node in built.factors
    )
    optional = [built for built in terms if _may_give_way(built, partitions, scope)]
    if not optional:
        return {}
    search = _Search(terms, optional, labels, loose, X)
    if len(loose) > len(X):  # too few rows make any columns dependent, so only cells count
        within_margins = search.run(lambda built: built.numbers | built.factors)
        if len(loose) - len(within_margins) > len(X):
            return within_margins
    return search.run(lambda built: built.numbers)


def _partition(factor: Expression, scope: Scope) -> bytes:
    """The same for two factors that split the rows alike, whatever their labels."""
    return pd.factorize(scope.factor(factor).codes)[0].tobytes()


def _may_give_way(built: Columns, partitions: Counter[bytes], scope: Scope) -> bool:
    """A number, a constant, a level with no rows and a copy of a factor are the user's to mend."""
    if any(np.ptp(np.asarray(scope.value(node), float)) == 0 for node in built.numbers):
        return False
    if len(built.numbers | built.factors) > 1:
        return True
    if not (built.factors and isinstance(built, Interaction)):
        return False
    part = built.parts[0]
    declared = len(part.coding.levels) if isinstance(part.coding, Coding) else 2
    all_present = len(scope.factor(part.node).present()) == declared
    return all_present and partitions[_partition(part.node, scope)] == 1


@dataclass
class _Search:
    terms: Sequence[Columns]
    optional: Sequence[Columns]
    labels: list[str]
    loose: Collection[str]
    X: np.ndarray

    def run(self, contents: Callable[[Columns], frozenset[Expression]]) -> dict[str, Alias]:
        """Set each optional term against the earlier ones whose contents are among its own."""
        places = {label: at for at, label in enumerate(self.labels)}
        droppable = {label for built in self.optional for label in built.term.labels}
        simplest_first = sorted(self.terms, key=lambda b: (len(contents(b)), len(b.factors)))
        root = np.linalg.qr(self.X, "r")  # its columns have the same lengths and angles as X's
        found: dict[str, Alias] = {}
        for own in sorted(dict.fromkeys(map(contents, self.optional)), key=len):
            labels = [
                label
                for built in simplest_first
                for label in built.term.labels
                if contents(built) <= own and label in self.loose and label not in found
            ]
            for at, weights in _dependent_columns(root[:, [places[label] for label in labels]]):
                if labels[at] in droppable:
                    used = {labels[k]: float(weights[k]) for k in np.flatnonzero(weights)}
                    column = self.X[:, places[labels[at]]]
                    error = column - self.X[:, [places[k] for k in used]] @ [*used.values()]
                    tolerance = 10 * np.abs(error).max() + _NEGLIGIBLE * np.abs(column).max()
                    found[labels[at]] = Alias(used, float(tolerance))
        return {label: found[label] for label in self.labels if label in found}


def _dependent_columns(A: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each column that those before it span, and their weights in it, by Gram-Schmidt."""
    lengths = np.linalg.norm(A, axis=0)
    unit = A / np.where(lengths > 0, lengths, 1)
    basis = np.empty((min(A.shape), len(A)))
    kept: list[int] = []
    spanned: list[int] = []
    for at, rest in enumerate(unit.T):
        known = basis[: len(kept)]
        for _ in range(2):  # a second pass removes the rounding errors of the first
            rest = rest - known @ rest @ known
        if (length := np.linalg.norm(rest)) > _DEPENDENT:
            basis[len(kept)] = rest / length
            kept.append(at)
        else:
            spanned.append(at)
    shares = np.linalg.lstsq(unit[:, kept], unit[:, spanned])[0] if spanned else np.empty((0, 0))
    for at, share in zip(spanned, shares.T, strict=True):
        weights = np.zeros(A.shape[1])
        weights[kept] = (
            np.where(np.abs(share) > _NEGLIGIBLE, share, 0) * lengths[at] / lengths[kept]
        )
        yield at, weights
