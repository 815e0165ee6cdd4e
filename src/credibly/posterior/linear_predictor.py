"""A linear predictor on many draws and rows, as a sum of matrix products.

`Linear.evaluate` says the same for a few. Nothing else in this package knows how a term
contributes.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.design import Matrices, Rows
from credibly.model import Spec
from credibly.model.joint.uncertain import Uncertain
from credibly.model.linear import Linear
from credibly.terms import Block, Groups, GroupTerm
from credibly.terms.latents import Levelled, OneEffect

type Arrays = Mapping[str, np.ndarray]

MOST_INDICATORS = 32  # groups in a chunk, up to which a matrix product beats looking rows up


class Product(NamedTuple):
    """`draws @ columns.T`. With `places`, each row has one number, in the column of its group."""

    columns: np.ndarray  # (rows, columns), or with `places` (rows,) or (draws, rows)
    draws: np.ndarray  # (draws, columns)
    places: np.ndarray | None = None

    @property
    def matrix(self) -> np.ndarray | sparse.csr_array:
        if self.places is None:
            return self.columns
        rows = np.arange(len(self.places))
        return sparse.csr_array(
            (self.columns, (rows, self.places)), (len(rows), self.draws.shape[1])
        )


def on_rows(arrays: Arrays, rows: np.ndarray | list[int]) -> dict[str, np.ndarray]:
    """Some rows of arrays that broadcast to (draws, rows)."""
    return {name: array[:, rows] if array.shape[1] > 1 else array for name, array in arrays.items()}


def bar_terms(spec: Spec) -> list[GroupTerm]:
    return [term for own in spec.design.predictors.values() for term in own.groups]


def bars(spec: Spec, rows: Rows) -> Iterator[tuple[str, GroupTerm, Groups]]:
    """Each bar term, with its slot and the rows' share of it."""
    for linear in spec.parameters.linears:
        for term, groups in zip(linear.groups, rows.matrices[linear.key].arrays, strict=False):
            yield linear.slot, term, groups


def levelled(spec: Spec, rows: Rows) -> Iterator[tuple[str, Levelled, Groups]]:
    """`bars`, with the maps and walks too."""
    for linear in spec.parameters.linears:
        for term, groups in zip(linear.terms, rows.matrices[linear.key].arrays, strict=True):
            if isinstance(term, Levelled):
                yield linear.slot, term, groups


def coefficients(linear: Linear, values: Arrays, size: int) -> np.ndarray:
    """(draws, columns), with each column's draws together. Thresholds leave the intercept zero."""
    found = np.zeros((size, len(linear.priors)), order="F")
    for variable, columns in linear.fixed.items():
        found[:, columns] = values[variable.name].reshape(size, -1)
    return found


def population_products(
    linear: Linear, own: Matrices, slopes: np.ndarray, values: Arrays
) -> Iterator[Product]:
    """The parts that do not depend on a row's groups. `slopes` is the draws' `coefficients`."""
    yield Product(own.X, slopes)
    if own.offset.any():
        yield Product(own.offset[:, None], np.ones((len(slopes), 1)))
    for term, arrays in zip(linear.terms, own.arrays, strict=True):
        if isinstance(term, Uncertain):  # which is zero on the rows whose values are known
            if (unknown := arrays.unknown).any():
                some = arrays._make(array[unknown] for array in arrays)
                places = (unknown.cumsum() - 1).clip(0)
                yield Product(1.0 * unknown, term.contribution(values, some), places)
        elif not isinstance(term, Block):  # its value, as the effects of a group for each row
            rows = np.arange(len(own.X))
            yield Product(np.ones(len(rows)), term.contribution(values, arrays), rows)
        elif isinstance(term, OneEffect):
            fitted = arrays.codes < term.shape[0]  # the others are left out, and drawn again
            present, places = np.unique(arrays.codes * fitted, return_inverse=True)
            yield Product(arrays.Z[:, 0] * fitted, values[term.effects[0].name][:, present], places)
        elif not isinstance(term, GroupTerm):
            yield Product(arrays.Z, values[term.effects[0].name])


def total(products: list[Product], by_row: bool) -> np.ndarray:
    """The sum, (draws, rows). Under `by_row`, each row's draws lie together in memory."""
    dense, looked_up = [], []
    for columns, draws, places in products:
        if places is None:
            dense.append((columns, draws))
        elif by_row and draws.shape[1] <= MOST_INDICATORS and columns.ndim == 1:
            dense.append(((places[:, None] == np.arange(draws.shape[1])) * columns[:, None], draws))
        else:
            looked_up.append((columns, draws, places))
    if by_row and len(dense) > 1:
        dense = [(np.hstack([A for A, _ in dense]), np.vstack([B.T for _, B in dense]).T)]
    found = reduce(np.add, ((A @ B.T).T if by_row else B @ A.T for A, B in dense))
    for columns, draws, places in looked_up:
        found += (draws[:, places] if by_row else draws.take(places, axis=1)) * columns
    return found
