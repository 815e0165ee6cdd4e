"""One linear predictor: its coefficients, their priors and its other terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from credibly.design import Matrices, Predictor
from credibly.kernels import Tensor
from credibly.model.centring import uncentring
from credibly.priors import Prior, Written
from credibly.terms import GroupTerm, Term
from credibly.terms.horseshoe import Shrinkage
from credibly.terms.names import INTERCEPT, Variable


@dataclass(frozen=True, eq=False)
class Linear:
    """Priors are independent on `centring @ beta`, where beta is the coefficients as reported.

    `centring` has a row of the identity for each coefficient whose prior is on its reported
    value. With an ordered outcome the thresholds take the place of the intercept, whose prior
    is then None.
    """

    slot: str  # the likelihood's input that this fills
    key: str  # of its formula in `Design.predictors` and `Rows.matrices`
    prefix: str  # before its variables' names
    predictor: Predictor
    priors: tuple[Written | None, ...]  # one for each column
    centring: np.ndarray
    spread: float  # a typical change in this predictor
    terms: tuple[Term, ...]
    shrinkage: Shrinkage | None

    @property
    def groups(self) -> list[GroupTerm]:
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.prefix + label for label in self.predictor.labels)

    @cached_property
    def free(self) -> list[int]:
        """The columns that have a prior of their own."""
        return [column for column, prior in enumerate(self.priors) if isinstance(prior, Prior)]

    @cached_property
    def fixed(self) -> dict[Variable, slice]:
        """Each term's variable, and its columns."""
        columns = self.predictor.columns
        return {
            Variable(self.prefix + term.name, term.levels): columns[term.name]
            for term in self.predictor.fixed
            if self.priors[columns[term.name].start] is not None
        }

    @property
    def has_intercept(self) -> bool:
        return bool(self.predictor.fixed) and self.predictor.fixed[0].name == INTERCEPT

    @cached_property
    def centred(self) -> np.ndarray:
        """Whether each column's prior is on something other than its reported coefficient."""
        return (self.centring != np.eye(len(self.centring))).any(axis=1)

    @cached_property
    def uncentring(self) -> np.ndarray:
        return uncentring(self.centring)

    def coefficients(self, values: Mapping[str, Tensor]) -> Tensor:
        """The terms' values side by side, with columns last. Thresholds are not among them."""
        parts = [
            values[v.name][..., None] if v.levels is None else values[v.name] for v in self.fixed
        ]
        return (np if isinstance(parts[0], np.ndarray) else pt).concatenate(parts, axis=-1)

    def evaluate(self, values: Mapping[str, Tensor], matrices: Matrices) -> Tensor:
        """The linear predictor, with rows last, from arrays of draws or from PyMC's tensors."""
        parts = [matrices.offset] if matrices.offset.any() else []
        if self.fixed:
            first = next(iter(self.fixed.values())).start
            parts.append(self.coefficients(values) @ matrices.X[:, first:].T)
        pairs = zip(self.terms, matrices.arrays, strict=True)
        parts += [term.contribution(values, arrays) for term, arrays in pairs]
        return sum(parts[1:], parts[0]) if parts else matrices.offset
