"""Terms that are linear in normal effects, a set for each level. The fast engines know these."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms.term import Arrays, Draws, Term

# One level's sds: one for each effect, with or without correlations; one for all; or one for all
# times a local scale for each, a spectral density at each, or the root of a share for each.
# Or a whole matrix, which only `root` gives.
type Covariance = Literal["diagonal", "correlated", "shared", "local", "spectral", "split", "dense"]
type Readings = Mapping[Term, tuple[str, Arrays]]  # each term's slot, and its numbers on the rows


class Groups(NamedTuple):
    """The rows' share of a block: row i gets `Z[i] @ effects[codes[i]]`.

    Codes from the number of levels up are groups that the fit has not seen, one code for each.
    """

    Z: np.ndarray  # (rows, width)
    codes: np.ndarray  # (rows,), int64

    @classmethod
    def single(cls, Z: np.ndarray) -> "Groups":
        return cls(Z, np.zeros(len(Z), dtype=np.int64))

    def matrix(self, levels: int) -> sparse.csr_array:
        """That maps the flattened (levels, width) effects onto the rows."""
        rows, width = self.Z.shape
        columns = self.codes[:, None] * width + np.arange(width)
        entries = (self.Z.ravel(), columns.ravel(), np.arange(rows + 1) * width)
        return sparse.csr_array(entries, shape=(rows, levels * width))


class Operator(NamedTuple):
    """The rows' share of a `Field`: each slot gets its matrix times the flattened effects."""

    matrices: dict[str, sparse.csr_array]
    Z: np.ndarray  # (rows, width): what a row's effects are multiplied by, as a guide to sizes
    slots: tuple[str, ...]  # of each of those columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Block(Term):
    """A term whose `read` gives `Groups`. Its effects have the shape (levels, width).

    As it stands, it has one level: a basis whose coefficients are one parameter with one sd.
    Engines see its other parameters as `hyper`, an array of (draws, hyperparameters).
    """

    @property
    def restated(self) -> bool:
        """Whether the fast engines can stand in for its `value`."""
        return True

    @property
    def latents(self) -> tuple["Block", ...]:
        """What engines see in its place. One that stands for it is equal to it."""
        return (self,) if self.restated else ()

    @property
    def covariance(self) -> Covariance:
        return "shared"

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.effects[0].labels)

    @property
    def origin(self) -> np.ndarray:
        """The values of Z's columns from which engines measure them."""
        return np.zeros(self.shape[1])

    def operator(self, arrays: Groups) -> Groups:
        """The rows' share of the effects as engines see them."""
        return arrays._replace(Z=arrays.Z - self.origin) if self.origin.any() else arrays

    def share(self, readings: Readings) -> Groups | Operator:
        """The same, from the whole model's numbers."""
        return self.operator(readings[self][1])

    @cached_property
    def sd_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.prefix + own.sd for own in self.parameters if own.sd))

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        """Independent priors: the sds' come first."""
        return tuple(prior for _, prior in self._with_priors())

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        """Hyperparameters under which the effects move the rows by half of `noise`."""
        return noise / 2 / np.array([np.sqrt(np.square(Z).sum() / max(len(Z), 1)) or 1])

    def scales(self, hyper: Tensor) -> Tensor:
        """The sd of each effect: (draws, width)."""
        return np.broadcast_to(hyper[:, : len(self.sd_names)], (len(hyper), self.shape[1]))

    def root(self, hyper: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor of one level's covariance: (draws, width, width)."""
        return self.scales(hyper)[..., None] * np.eye(self.shape[1])

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        """An engine's draws by name."""
        return {self.sd_names[0]: hyper[:, 0], self.effects[0].name: effects[:, 0]}

    def value(self, values: Mapping[str, Tensor], arrays: Groups) -> Tensor:
        return values[self.parameters[-1].name] @ arrays.Z.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Field(Block):
    """A block as engines see it, whose levels may depend on each other and reach any row or slot.

    Its `share` is an `Operator`. An engine that serves it says so in `KNOWS`.
    """

    @property
    def whitening(self) -> sparse.csr_array | None:
        """A lower triangle that makes the flattened levels independent, unless they are."""
        return None

    @property
    def precision(self) -> sparse.csr_array:
        """Of the flattened effects, where all their scales are one."""
        raise NotImplementedError

    @property
    def heavy_tailed(self) -> bool:
        """Whether each level's effects are Student's t. Its last hyperparameter is then the df."""
        return False
