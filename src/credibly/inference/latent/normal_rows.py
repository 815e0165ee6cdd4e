"""A normal model's rows, as a few that have the same likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.design import MAIN, Matrices
from credibly.families.links import LINKS
from credibly.inference.algebra.qr import tall_triangle
from credibly.inference.problem import Problem

WORTHWHILE = 20  # rows for each column


class NormalRows(NamedTuple):
    y: np.ndarray  # on the normal scale, less the offset
    scale: np.ndarray  # multiplies each row, to give it the variance sigma²
    constant: float  # the part of the log likelihood that no parameter changes

    @classmethod
    def of(cls, problem: Problem) -> "NormalRows":
        spec, rows, weights = problem.spec, problem.rows, problem.weights
        link = spec.likelihood.normal_scale or LINKS["log" if spec.family.log_scale else "identity"]
        y, se = link.forward(np.asarray(rows.y)), rows.data.get("se", 1.0)
        jacobian = -weights @ y if link.name == "log" else 0.0
        constant = problem.constant + jacobian - np.sum(weights * np.log(np.sqrt(2 * np.pi) * se))
        return cls(y - rows.matrices[MAIN].offset, np.sqrt(weights) / se, constant)

    def triangle(self, X: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """The R of the scaled [X @ turn, y]."""
        width, centring = turn.shape[1] + 1, sparse.csr_array(turn.T)

        def band(part: slice) -> np.ndarray:
            columns = np.vstack([centring @ X[part].T, self.y[part]])
            columns *= self.scale[part]
            return columns.T

        return tall_triangle(band, len(X), np.zeros((width, width)))


def condensed(problem: Problem) -> Problem:
    """Without groups, a normal model's n rows can give way to the k rows of their triangle.

    The likelihood is sigma^-n exp(-|R @ [beta, -1]|² / 2 sigma²), and so is that of R's rows when
    each has the weight n / k and is divided by that weight's root.
    """
    linear, rows, X = problem.spec.parameters.linears[0], problem.rows, problem.columns[0].raw
    count = X.shape[1] + 1
    if not problem.spec.likelihood.normal_scale or linear.terms or len(X) < WORTHWHILE * count:
        return problem
    whole, weight = NormalRows.of(problem), problem.weights.sum() / count
    root = whole.triangle(X, linear.uncentring) / np.sqrt(weight)
    # The last column goes in the offset, since a log-normal outcome could not hold it.
    some = replace(rows.take(np.zeros(count, int)), data=dict.fromkeys(rows.data, np.ones(count)))
    offset = whole.y[0] + some.matrices[MAIN].offset - root[:, -1]
    some = replace(some, matrices={MAIN: Matrices(root[:, :-1] @ linear.centring, offset, ())})
    few = Problem(problem.spec, some, np.full(count, weight))
    return replace(few, constant=whole.constant - NormalRows.of(few).constant)
