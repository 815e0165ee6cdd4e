"""`mm(a, b)`: rows that belong to several groups of one population."""

from typing import NamedTuple

import numpy as np

from credibly.data.factors import Factor, positions
from credibly.formula.bars import Bar
from credibly.terms.relations import in_order
from credibly.terms.scope import Scope


class Members(NamedTuple):
    """Row i gets the sum over k of `weights[i, k] * Z[i] @ effects[members[i, k]]`."""

    Z: np.ndarray
    codes: np.ndarray  # the largest of each row's members, which is new if any is
    members: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, bar: Bar, scope: Scope, Z: np.ndarray, codes: np.ndarray) -> "Members":
        """`codes` are those of `stacked`."""
        members = codes.reshape(len(bar.group), -1).T
        return cls(Z, members.max(axis=1), members, _weights(bar, scope))


def stacked(bar: Bar, scope: Scope) -> Factor:
    """The groupings one below another, with the labels of them all."""
    factors = [scope.factor(node) for node in bar.group]
    labels = in_order([*{label for factor in factors for label in factor.present()}])
    return Factor(np.concatenate([own.recode(positions(labels))[0] for own in factors]), labels)


def _weights(bar: Bar, scope: Scope) -> np.ndarray:
    if not bar.weights:
        return np.full((len(scope), len(bar.group)), 1 / len(bar.group))
    weights = np.column_stack([scope.column(node) for node in bar.weights])
    if not bar.scaled:
        return weights
    for node, own in zip(bar.weights, weights.T, strict=True):
        scope.require(node, own >= 0, "zero or more, as a membership's weight")
    total = weights.sum(axis=1)
    scope.require(bar.weights[0], total > 0, "positive where a row's other weights are zero")
    return weights / total[:, None]
