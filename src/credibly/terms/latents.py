"""Blocks whose levels are related or shared, and what stands for them before the engines."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms.block import Block, Covariance, Field, Groups, Operator, Readings
from credibly.terms.declaring import Graph
from credibly.terms.laws import Related
from credibly.terms.names import Variable
from credibly.terms.relations import Relation
from credibly.terms.term import Arrays, Draws

MOST_DENSE_CELLS = 25_000_000  # rows × columns of a dense basis


@dataclass(frozen=True, eq=False, kw_only=True)
class Levelled(Block):
    """A block with effects for each of many levels. Each effect has the `relation` across them."""

    relation: Relation | None = None
    normal_rows: int = 0  # how many rows there are, if their outcome is normal with one sigma
    equal_noise: bool = False  # whether no weights or standard errors set those rows apart

    @property
    def exchangeable(self) -> bool:
        """Whether each row has one level, and levels are independent and normal."""
        return self.relation is None

    @property
    def heavy_tailed(self) -> bool:
        return False

    @property
    def most_dense(self) -> int:
        """Effects up to which one eigendecomposition beats Markov chains."""
        return 3000

    @cached_property
    def latents(self) -> tuple[Block, ...]:
        if self.exchangeable or not self.restated:
            return super().latents
        size = self.relation.size if self.relation else self.shape[0]
        plain = self.normal_rows and self.shape[1] == 1 and not self.heavy_tailed
        kind = Basis if plain and self._collapses(size) else Structured
        return (kind(source=self.source, columns=self.columns, prefix=self.prefix, term=self),)

    def _collapses(self, size: int) -> bool:
        """Chains are quick only on a sparse precision, so a dense one may take far more room."""
        cells = size * self.normal_rows
        if size <= self.most_dense and cells <= MOST_DENSE_CELLS:
            return True
        return cells <= 5 * MOST_DENSE_CELLS and bool(self.relation and self.relation.is_dense)

    def memberships(self, arrays: Arrays) -> list[tuple[Tensor, Tensor | None]]:
        """For each level that a row belongs to, its code and any weight."""
        return [(arrays.codes, None)]

    @property
    def multiplied(self) -> tuple[Variable, ...]:
        """The effects that reach the rows."""
        return self.effects[: self.shape[1]]

    def multipliers(self, values: Mapping[str, Tensor], groups: Groups) -> list[Tensor]:
        """What each effect is multiplied by: (rows,), or (draws, rows) if that is uncertain."""
        return [groups.Z[:, k] for k in range(self.shape[1])]

    def contribution(self, values: Mapping[str, Tensor], arrays: Groups) -> Tensor:
        pairs = list(zip(self.multiplied, self.multipliers(values, arrays), strict=True))
        first, *rest = (
            values[effect.name][..., codes] * (z if weight is None else z * weight)
            for codes, weight in self.memberships(arrays)
            for effect, z in pairs
        )
        return sum(rest, first)

    # New and left-out levels.

    @property
    def leader(self) -> "Levelled":
        """The first of the terms whose effects are correlated with its own."""
        return self

    def reported_root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """`root`, for each reported draw."""
        return values[self.sd_names[0]][:, None, None]

    def tails(
        self, values: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """(draws, count): what multiplies some levels' normal effects, if they are heavy-tailed."""
        raise NotImplementedError

    @property
    def separable(self) -> np.ndarray | bool:
        """Whether each level's effects are normal given all else, as `own_parts` has it."""
        return self.relation.separable if self.relation else True

    def own_parts(
        self, values: Mapping[str, np.ndarray], codes: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray | float]:
        """Some levels' effects less their means given the others', and the sds' share left."""
        if self.relation is None:
            return [values[own.name][:, codes] for own in self.multiplied], 1.0
        parts = [self.relation.surprises(values[own.name], codes) for own in self.multiplied]
        return parts, self.relation.ties.diagonal()[codes] ** -0.5

    def incidence(self, readings: Readings) -> Operator:
        """The rows' share of its flattened effects."""
        slot, arrays = readings[self]
        own = self.operator(arrays)
        parts = (
            Groups(own.Z if weight is None else own.Z * weight[:, None], codes)
            for codes, weight in self.memberships(own)
        )
        first, *rest = (part.matrix(self.shape[0]) for part in parts)
        return Operator({slot: sum(rest, first)}, own.Z, (slot,) * self.shape[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class OneEffect(Levelled):
    """A term of the population with one effect for each of its related `levels`, and one sd."""

    name: str
    relation: Relation

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.effects[0].levels or ()), 1

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        return {self.sd_names[0]: hyper[:, 0], self.effects[0].name: effects[..., 0]}

    def declare_effects(self, graph: Graph) -> None:
        law = Related(self.relation.root)
        graph.declare(self.effects[0], law, scale=graph.values[self.sd_names[0]])

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        sd = values[self.sd_names[0]]
        return {self.effects[0].name: (self.relation.draw(len(sd), rng) * sd).T}

    @property
    def addends(self) -> list[str]:
        return [self.effects[0].name]


@dataclass(frozen=True, eq=False, kw_only=True)
class Latent(Block):
    """It has the hyperparameters of the term that it stands for."""

    term: Levelled

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return self.term.variables

    @cached_property
    def sd_names(self) -> tuple[str, ...]:
        return self.term.sd_names

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        return self.term.hyperpriors

    @property
    def covariance(self) -> Covariance:
        own = self.term.covariance
        return "shared" if own == "diagonal" and self.term.shape[1] == 1 else own

    def scales(self, hyper: Tensor) -> Tensor:
        return np.broadcast_to(self.term.scales(hyper), (len(hyper), self.shape[1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Basis(Latent):
    """Independent coefficients of a root of the levels' covariance, which can be collapsed."""

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.term.relation.size if self.term.relation else self.term.shape[0]

    def share(self, readings: Readings) -> Groups:
        (matrix,), relation = self.term.incidence(readings).matrices.values(), self.term.relation
        return Groups.single(matrix @ relation.root if relation else matrix.toarray())

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return np.append(super().first_hyper(Z, noise), [0.5] * (len(self.hyperpriors) - 1))

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        own = effects.reshape(len(effects), effects[0].size)  # none, if they were not asked for
        if self.term.relation and own.size:
            own = self.term.relation.colour(own.T).T
        return self.term.report(hyper, own[..., None])


@dataclass(frozen=True, eq=False, kw_only=True)
class Structured(Latent, Field):
    """The term's effects in their relation's coordinates. If each has one, they are one level."""

    @property
    def shape(self) -> tuple[int, int]:
        relation, (levels, width) = self.term.relation, self.term.shape
        if relation is None:
            return levels, width
        return (1, relation.size) if width == 1 else (relation.size, width)

    @property
    def heavy_tailed(self) -> bool:
        return self.term.heavy_tailed

    def _for_each_effect(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return sparse.kron(matrix, sparse.eye_array(self.term.shape[1]), "csr")

    @cached_property
    def whitening(self) -> sparse.csr_array | None:
        relation = self.term.relation
        return self._for_each_effect(relation.whitening) if relation else None

    @cached_property
    def precision(self) -> sparse.csr_array:
        if (own := self.term.relation) is None:
            return sparse.eye_array(np.prod(self.shape), format="csr")
        return self._for_each_effect(own.precision[own.order][:, own.order])

    def share(self, readings: Readings) -> Operator:
        found, relation = self.term.incidence(readings), self.term.relation
        if relation is None:
            return found
        loadings = self._for_each_effect(relation.loadings)
        return found._replace(matrices={k: own @ loadings for k, own in found.matrices.items()})

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return self.term.first_hyper(Z, noise)

    def root(self, hyper: np.ndarray) -> np.ndarray:
        return self.term.root(hyper) if self.covariance == "correlated" else super().root(hyper)

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        if relation := self.term.relation:
            flat = effects.reshape(len(effects), -1) @ self._for_each_effect(relation.loadings).T
            effects = flat.reshape(len(effects), -1, self.term.shape[1])
        return self.term.report(hyper, effects)
