"""What a formula means, and the numbers that it makes of some rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from credibly.formula.formulas import MAIN
from credibly.terms import Fixed, GroupTerm, Term
from credibly.terms.term import Arrays


@dataclass(frozen=True)
class Predictor:
    """The right side of one formula. The intercept, if any, is the first fixed term."""

    fixed: tuple[Fixed, ...]
    terms: tuple[Term, ...]  # with parameters of their own; those for groups come first
    offsets: tuple[str, ...]  # formula text: `offset(log(t))`

    @property
    def groups(self) -> list[GroupTerm]:
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for term in self.fixed for label in term.labels)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each term lies in the design matrix."""
        ends = np.cumsum([len(term.labels) for term in self.fixed]).tolist()
        spans = zip(self.fixed, ends, strict=True)
        return {term.name: slice(end - len(term.labels), end) for term, end in spans}


@dataclass(frozen=True)
class Response:
    """The left side of the first formula."""

    name: str  # `y`, `log(y)`
    variables: frozenset[str]
    levels: tuple[str, ...] | None  # what 0, 1, ... stand for, unless the outcome is a number
    additions: dict[str, str]  # key of `Rows.data` -> its formula text
    keeps_sigma: bool  # `se(s, sigma=True)`: the known error adds to sigma and does not replace it
    source: str  # the whole left side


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
