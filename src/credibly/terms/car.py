"""`car(W, gr=area)`: neighbouring areas have like effects.

The intrinsic model of Besag (1974) penalises each pair of neighbours' difference. BYM2 scales it
to a typical variance of one and mixes it with independent effects (Riebler and others 2016). Each
connected piece of the map sums to zero and has its own scale, and a lone island is standard normal
(Freni-Sterrantino, Ventrucci and Rue 2018).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from credibly.data.factors import positions
from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.expressions import Expression, bare
from credibly.formula.matrices import Matrix
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, UNIT, univariate
from credibly.terms import precisions, relations
from credibly.terms.block import Covariance, Groups, Operator, Readings
from credibly.terms.declaring import Graph
from credibly.terms.latents import OneEffect
from credibly.terms.laws import Related
from credibly.terms.names import dimension_of
from credibly.terms.relations import Relation
from credibly.terms.scope import Scope
from credibly.terms.term import Draws, Parameter, Typical, weak_prior

LARGE = 30  # areas in a piece of the map


class Map(Relation):
    """The intrinsic model, in coordinates that keep its sums at zero and its precision sparse.

    Each coordinate moves an amount to an area from its parent in the elimination tree, which adds
    little to the factor. A lone island's coordinate is its own effect.
    """

    def __init__(self, neighbours: sparse.csr_array) -> None:
        self.degrees = neighbours.sum(axis=1)
        self.pieces = connected_components(neighbours, directed=False)[1]
        lone, self.weight = self.degrees == 0, float(neighbours.data.mean())
        # A lone island varies as an area does about its one neighbour, whatever the weights' unit.
        diagonal = sparse.diags_array(self.degrees + lone * self.weight)
        self.differences = sparse.csr_array(diagonal - neighbours)
        basis = _transfers(self.differences, lone)
        super().__init__(basis.T @ self.differences @ basis, basis)

    @property
    def ties(self) -> sparse.csr_array:
        return self.differences

    @cached_property
    def separable(self) -> np.ndarray:
        """In a large piece, the constraint on the sum hardly bears on one area."""
        sizes = np.bincount(self.pieces)[self.pieces]
        return (sizes == 1) | (sizes >= LARGE)

    @cached_property
    def typical_variances(self) -> np.ndarray:
        """For each area, the geometric mean of the variances in its piece of the map."""
        order = self.pieces.argsort(kind="stable")
        each = np.split(order, np.bincount(self.pieces).cumsum()[:-1])
        some = np.concatenate([relations.evenly(own) for own in each])
        logs = np.bincount(self.pieces[some], np.log(self.variances(some)))
        return np.exp(logs / np.bincount(self.pieces[some]))[self.pieces]


def _transfers(differences: sparse.csr_array, lone: np.ndarray) -> sparse.csr_array:
    found = precisions.decomposed(
        differences + sparse.diags_array(differences.diagonal() / 1e3), "MMD_AT_PLUS_A"
    )
    order, below = np.argsort(found.perm_c), sparse.csc_array(sparse.tril(found.L, -1))
    below.sort_indices()
    children = np.flatnonzero(np.diff(below.indptr))
    parents = below.indices[below.indptr[children]]
    areas = sparse.eye_array(len(lone), format="csc")
    moves = areas[:, order[children]] - areas[:, order[parents]]
    return sparse.hstack([moves, areas[:, lone]], "csr")


class Mixed(Relation):
    """The scaled map's areas, and then the same areas as independent ones."""

    def __init__(self, areas: Map) -> None:
        self.areas, self.variance = areas, 1.0

    @property
    def size(self) -> int:
        return self.areas.size + len(self.areas.pieces)

    @cached_property
    def order(self) -> np.ndarray:
        return np.append(self.areas.order, np.arange(self.areas.size, self.size))

    @cached_property
    def scaled(self) -> Relation:
        scales = sparse.diags_array(self.areas.typical_variances**-0.5)
        return Relation(self.areas.precision, scales @ self.areas.basis)

    def _beside_independent(self, matrix: sparse.csr_array) -> sparse.csr_array:
        return sparse.block_diag([matrix, sparse.eye_array(len(self.areas.pieces))], "csr")

    @cached_property
    def precision(self) -> sparse.csr_array:  # type: ignore[override]
        return self._beside_independent(self.scaled.precision)

    @cached_property
    def basis(self) -> sparse.csr_array:  # type: ignore[override]
        return self._beside_independent(self.scaled.basis)


@lru_cache(maxsize=4)
def _map_of(name: str, matrix: Matrix, levels: tuple[str, ...]) -> Map:
    limits.within(len(levels), limits.AREAS, f"areas in the map {name}", "Merge some.")
    values = relations.symmetric(name, matrix, levels)
    neighbours = sparse.csr_array(values - sparse.diags_array(values.diagonal()))
    neighbours.eliminate_zeros()
    if (neighbours.data < 0).any() or not neighbours.nnz:
        raise ModelError(
            f"The matrix {name} must mark each pair of neighbours with 1, or a positive weight, "
            f"and others with 0. It has {'negative entries' if neighbours.nnz else 'no pair'}."
        )
    return Map(neighbours)


@dataclass(frozen=True, eq=False, kw_only=True)
class Car(OneEffect, function="car", arguments="M gr? type?"):
    """The intrinsic model. Every area of the map has an effect, whether or not it has rows."""

    area: Expression
    matrix: str
    levels: tuple[str, ...]

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> list["Car"]:
        name, kind = call.args["M"].source, call.option("type", "bym2", str)
        if "gr" not in call.args:
            raise ModelError(f"Name the column of areas in {call.source}: car({name}, gr=area).")
        if kind not in ("icar", "bym2"):
            raise ModelError(f"In {call.source}, type is 'bym2' or 'icar'.")
        matrix = scope.matrix(call.args["M"])
        levels = tuple(relations.in_order(relations.labels_of(name, matrix)))
        areas = _map_of(name, matrix, levels)
        state: dict[str, Any] = {"area": call.args["gr"], "matrix": name, "levels": levels}
        state |= {"source": call.source, "columns": frozenset(call.variables)}
        state["name"] = f"car({bare(call.args['gr']).name})"
        if kind == "icar":
            return [Car(**state, relation=areas)]

        def most_rows() -> float:
            return float(np.bincount(scope.factor(call.args["gr"]).codes).max(initial=0))

        single = scope.memory.recall(f"rows of one area {call.source}", most_rows) == 1
        return [Bym2(**state, relation=Mixed(areas), single=single)]

    def census(self, arrays: Groups) -> str:
        """What a slip in the map would change."""
        sizes, empty = (
            np.bincount(self.areas.pieces),
            len(self.levels) - len(np.unique(arrays.codes)),
        )
        notes = [f"in {len(sizes):,} unconnected pieces"] * (len(sizes) > 1)
        notes += [f"{lone:,} without neighbours"] if (lone := (sizes == 1).sum()) else []
        notes += [f"{empty:,} without rows"] if empty else []
        return ", ".join([f"{len(self.levels):,} areas in the map {self.matrix}", *notes])

    @cached_property
    def _positions(self) -> dict[str, int]:
        return positions(self.levels)

    def read(self, scope: Scope) -> Groups:
        codes, unseen = scope.factor(self.area).recode(self._positions)
        relations.check_covers(self.matrix, self.levels, bare(self.area).name, unseen)
        return Groups(np.ones((len(codes), 1)), codes)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=("sdcar", "sd"))
        dimension = dimension_of(self.name)
        return sd, Parameter(f"r({self.name})", self.levels, sd=sd.name, dimension=dimension)

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        """The sd is that of an area about its one neighbour, if their pair has the weight one."""
        return (weak_prior(typical.spread * np.sqrt(self.areas.weight)),)

    @property
    def areas(self) -> Map:
        return cast(Map, self.relation)

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [(self.effects[0].name, f"icar({self.matrix}, {self.sd_names[0]})")]

    @property
    def coded(self) -> tuple[Expression, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Bym2(Car):
    """`rho` is the map's share of the variance. A fit holds the effects, and the map's part."""

    relation: Mixed
    single: bool  # whether no area has two rows

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sd, whole = Car.parameters.func(self)  # type: ignore[attr-defined]
        rho = Parameter(f"rho({self.name})", None, UNIT, ("rhocar", "rho"), default="beta(1, 1)")
        part = Parameter(
            f"spatial({self.name})", self.levels, sd=sd.name, dimension=whole.dimension
        )
        return sd, rho, whole, part

    @property
    def areas(self) -> Map:
        return self.relation.areas

    @property
    def _rho(self) -> str:
        return self.variables[1].name

    def defaults(self, arrays: Groups, typical: Typical) -> tuple[str, ...]:
        return (weak_prior(typical.spread),)

    @property
    def covariance(self) -> Covariance:
        return "split"

    @property
    def most_dense(self) -> int:
        """Two scales rule out one decomposition, unless the rows are one to an area and alike.

        That is also where chains fail, as they cannot tell the independent part from the noise.
        """
        return 7000 if self.single and self.equal_noise else 120

    @property
    def split(self) -> int:
        """How many of the engines' effects are the map's."""
        return self.areas.size

    def scales(self, hyper: Tensor) -> Tensor:
        sd, rho = hyper[:, :1], hyper[:, 1:]
        return sd * np.sqrt(np.where(np.arange(self.relation.size) < self.split, rho, 1 - rho))

    @property
    def separable(self) -> bool:
        return True

    def own_parts(
        self, values: Mapping[str, np.ndarray], codes: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The independent part, and the map's too where that is separable."""
        areas, rho = self.areas, values[self._rho][:, None]
        whole, spatial = (values[own.name] for own in self.effects)
        free = areas.separable[codes]
        own = whole[:, codes] - spatial[:, codes] + free * areas.surprises(spatial, codes)
        variances = free / (areas.typical_variances * areas.ties.diagonal())[codes]
        return [own], np.sqrt(1 - rho + rho * variances)

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return np.array([noise / 2, 0.5])

    def incidence(self, readings: Readings) -> Operator:
        once = super().incidence(readings)
        twice = {slot: sparse.hstack([own, own], "csr") for slot, own in once.matrices.items()}
        return once._replace(matrices=twice)

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        return {self.sd_names[0]: hyper[:, 0], self._rho: hyper[:, 1]} | self._by_name(
            effects[..., 0]
        )

    def _by_name(self, effects: np.ndarray) -> Draws:
        spatial, independent = np.split(effects, 2, axis=1)
        return {self.effects[0].name: spatial + independent, self.effects[1].name: spatial.copy()}

    def declare_effects(self, graph: Graph) -> None:
        sd, rho = graph.values[self.sd_names[0]], graph.values[self._rho]
        law = Related(self.relation.scaled.root)
        spatial = graph.declare(self.effects[1], law, scale=sd * pt.sqrt(rho))
        graph.declare(self.effects[0], univariate("normal(0, 1)"), spatial, sd * pt.sqrt(1 - rho))

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        sd, rho = values[self.sd_names[0]], values[self._rho]
        shares = np.repeat([rho, 1 - rho], len(self.levels), axis=0)
        return self._by_name((self.relation.draw(len(sd), rng) * sd * np.sqrt(shares)).T)

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [(self.effects[0].name, f"bym2({self.matrix}, {self.sd_names[0]}, {self._rho})")]
