"""What a formula means, and the numbers that it makes of some rows."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from credibly.formula.expressions import Expression

type Outcome = Literal["number", "binary", "ordered", "categorical"]


@dataclass(frozen=True)
class Term:
    """A population term: neighbouring columns of the design matrix under one name."""

    name: str  # `Intercept`, `x`, `log(x)`, `f`, `x:f`; `f` also for `C(f)` and `factor(f)`
    levels: tuple[str, ...] | None  # a label for each column, or None for one plain number
    factors: frozenset[str]  # the names that are multiplied; empty for the intercept
    variables: frozenset[str]  # the data columns that it reads
    source: str  # formula text, for display
    tree: tuple[Expression, ...] = ()  # the expressions that are multiplied
    leans_on: frozenset[str] = frozenset()  # the terms that stand in for columns left out of it

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each column, as summary row and prior key."""
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels)


@dataclass(frozen=True)
class Varying:
    """Coefficients that are drawn from a common normal distribution, a set for each level.

    A `correlated` or `independent` term has an sd for each effect. A `smooth` has one level, and
    its effects, which are the penalised basis functions, share one sd.
    """

    group: str  # `g`, `a:b`; for a smooth its own name, `s(x)` or `s(x):f[a]`
    effects: tuple[str, ...]  # `1`, `x`, `f[b]`; for a smooth `1`, `2`, ...
    levels: tuple[str, ...]
    kind: Literal["correlated", "independent", "smooth"]
    variables: frozenset[str]  # the data columns that it reads, the grouping ones included
    source: str
    grouping: tuple[str, ...] = ()  # the data columns behind the bar, such as `a` and `b` of `a:b`


@dataclass(frozen=True)
class Predictor:
    """The right side of one formula. The intercept, if any, is the first term."""

    terms: tuple[Term, ...]
    varying: tuple[Varying, ...]
    offsets: tuple[str, ...]  # formula text: `offset(log(t))`

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for term in self.terms for label in term.labels)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each term lies in the design matrix."""
        ends = np.cumsum([len(term.labels) for term in self.terms]).tolist()
        spans = zip(self.terms, ends, strict=True)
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
class Groups:
    """The rows' share of a varying term: row i gets `Z[i] @ effects[codes[i]]`.

    Codes from `len(levels)` up are groups that the fit has not seen, one code for each.
    """

    Z: np.ndarray  # (rows, effects)
    codes: np.ndarray  # (rows,), int64


@dataclass(frozen=True)
class Matrices:
    """The numbers behind one linear predictor."""

    X: np.ndarray  # (rows, columns)
    offset: np.ndarray  # (rows,)
    groups: tuple[Groups, ...]  # one for each of `Predictor.varying`

    def take(self, rows: np.ndarray | slice) -> Self:
        groups = tuple(Groups(g.Z[rows], g.codes[rows]) for g in self.groups)
        return replace(self, X=self.X[rows], offset=self.offset[rows], groups=groups)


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


MAIN = ""
