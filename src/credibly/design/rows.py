"""The numbers that a model's formulas make of some rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from credibly.formula.formulas import MAIN
from credibly.terms.term import Arrays


@dataclass(frozen=True)
class Matrices:
    """The numbers behind one linear predictor."""

    X: np.ndarray  # (rows, columns)
    offset: np.ndarray  # (rows,)
    arrays: tuple[Arrays, ...]  # for each of `Predictor.terms`

    def take(self, rows: np.ndarray | slice) -> Self:
        arrays = tuple(own._make(array[rows] for array in own) for own in self.arrays)
        return replace(self, X=self.X[rows], offset=self.offset[rows], arrays=arrays)

    def with_first(self, arrays: Iterable[Arrays]) -> Self:
        """With these in place of the first terms' arrays, as when rows change their groups."""
        first = tuple(arrays)
        return replace(self, arrays=(*first, *self.arrays[len(first) :]))


@dataclass(frozen=True)
class Rows:
    """Complete rows as float64 numbers.

    `data` holds what the left side adds (`trials`, `se`, `weights`, `lb`, `ub`, `cens`,
    `cens_upper`) and the columns that a family asks for, under their own names. `cens` is -1 for
    left, 0 for none, 1 for right and 2 for interval censoring, from y to `cens_upper`.
    """

    y: np.ndarray | None
    data: dict[str, np.ndarray]
    matrices: dict[str, Matrices]  # by family parameter; the first formula's is under `MAIN`

    def __len__(self) -> int:
        return len(self.matrices[MAIN].offset)

    @property
    def weights(self) -> np.ndarray:
        """What each row's log likelihood is multiplied by: one, unless the formula says."""
        return self.data["weights"] if "weights" in self.data else np.ones(len(self))

    def take(self, rows: np.ndarray | slice) -> Self:
        return replace(
            self,
            y=None if self.y is None else self.y[rows],
            data={name: values[rows] for name, values in self.data.items()},
            matrices={name: m.take(rows) for name, m in self.matrices.items()},
        )
