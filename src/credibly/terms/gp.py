"""`gp(x)`, `gp(x, y)`: a Gaussian process, with its length scale in the columns' own units.

Few places get an effect each, which is exact. Many get a basis of sines and cosines, which is
checked against the draws and enlarged until it does not matter. Beyond either, it is kriged.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from credibly.errors import ModelError, unknown, warn
from credibly.formula.expressions import Expression
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, univariate
from credibly.terms.bases import State
from credibly.terms.block import Block, Covariance, Groups
from credibly.terms.covariance_functions import SMOOTHNESS, Matern
from credibly.terms.declaring import Graph
from credibly.terms.fixed import check_size, counting
from credibly.terms.frequencies import Frequencies
from credibly.terms.modifiers import By, coordinates
from credibly.terms.scope import Scope
from credibly.terms.smooth import variables_of
from credibly.terms.term import Beyond, Draws, Parameter, Typical, weak_prior

MOST_EXACT = 300  # places, to begin with
JITTER = 1e-8  # of the variance, at each exact place
FLOOR = 1e-9  # of the sd, for each basis function
ALIKE = 0.04  # in the log: length scales that are kriged as one
UNLIKE = 30  # times: ranges so different that the columns can hardly share a unit


class Located(NamedTuple):
    """`Groups`, and where the rows lie. Z is zero in those beyond the effects' reach."""

    Z: np.ndarray
    codes: np.ndarray
    X: np.ndarray
    outside: np.ndarray  # the multiplier from `by` in those rows, and else zero


@dataclass(frozen=True, eq=False, kw_only=True)
class Process(
    Block,
    function="gp",
    arguments="x y? z? by? cov? iso? k? c? gr? scale?",
    advice="A process for each level is gp(x, by=f), and one in two variables gp(x, y).",
):
    """Its hyperparameters are the sd, then one length scale or one for each column."""

    name: str
    key: str  # of `state` in the memory
    nodes: tuple[Expression, ...]
    by: By
    copy: int
    function: Matern
    isotropic: bool
    state: State  # type: ignore[assignment]

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        nodes, by = variables_of(call), By.learn(call, scope)
        function = Matern(_smoothness(call), len(nodes))
        isotropic = call.option("iso", True, bool) or len(nodes) == 1
        # Only the collapsed engine is quick with exact places, and a basis is quicker still for
        # the smoothest curves.
        exact = scope.residual and not scope.prefixes and function != (np.inf, 1)

        def state(copy: int) -> State:
            X = coordinates(nodes, scope)[by.rows(copy, scope)]
            spans = np.array([np.ptp(scope.varied(call, x, 2)) for x in X.T])
            if isotropic and spans.max() > UNLIKE * spans.min():
                warn(
                    f"The columns of {call.source} share one length scale, but one's range is "
                    f"{spans.max() / spans.min():,.0f} times another's. If their units differ, "
                    "add iso=FALSE."
                )
            if exact and len(places := np.unique(X, axis=0)) <= MOST_EXACT:
                return {"places": places.tolist()}
            return Frequencies.first(X, isotropic, call.option("k", 0, int)).state

        terms = []
        for copy, suffix in enumerate(by.suffixes):
            key = f"process {copy} of {call.source}"
            own = scope.memory.recall(key, lambda: state(copy))  # noqa: B023
            kind = ExactProcess if "places" in own else SpectralProcess
            terms.append(
                kind(
                    source=call.source,
                    columns=frozenset(call.variables),
                    name=f"gp({', '.join(node.name for node in nodes)}){suffix}",
                    key=key,
                    nodes=nodes,
                    by=by,
                    copy=copy,
                    function=function,
                    isotropic=isotropic,
                    state=own,
                )
            )
            check_size(sum(term.shape[1] for term in terms), len(scope))
        return terms

    @property
    def width(self) -> int:
        raise NotImplementedError

    @property
    def spans(self) -> np.ndarray:
        """The fitted rows' range in each column."""
        raise NotImplementedError

    def basis(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects' columns at some places, and whether they reach each."""
        raise NotImplementedError

    def anchors(self) -> tuple[np.ndarray, float]:
        """The places from which others are kriged, and the share of the variance that is noise."""
        raise NotImplementedError

    def read(self, scope: Scope) -> Located:
        X, multiplier = coordinates(self.nodes, scope), self.by.multiplier(self.copy, scope)
        Z, reached = self.basis(X)
        Z *= (multiplier * reached)[:, None]
        return Located(*Groups.single(Z), X, multiplier * ~reached)

    def operator(self, arrays: Any) -> Groups:
        if arrays.outside.any():
            raise ModelError(f"{self.source} was made on other places. Make a new Model of these.")
        return Groups(arrays.Z, arrays.codes)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        whole = self.name.removesuffix(self.by.suffixes[self.copy])
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=(f"sd({whole})", "sd"))
        each = [""] if self.isotropic else [f"[{node.name}]" for node in self.nodes]
        keys = (f"lscale({self.name})", f"lscale({whole})", "lscale")
        lengths = (Parameter(keys[0] + own, bounds=POSITIVE, keys=keys) for own in each)
        return sd, *lengths, Parameter(f"r({self.name})", counting(self.width), sd=sd.name)

    @property
    def _typical_lengths(self) -> np.ndarray:
        return (self.spans.max(keepdims=True) if self.isotropic else self.spans) / 5

    def defaults(self, arrays: Located, typical: Typical) -> tuple[str, ...]:
        lengths = (f"lognormal({np.log(length):.6g}, 1)" for length in self._typical_lengths)
        unit = 1.0
        if self.by.number and arrays.Z.any():
            bare = self.basis(arrays.X)[0]
            unit = np.sqrt(np.vdot(arrays.Z, arrays.Z) / np.vdot(bare, bare))
        return weak_prior(typical.reach / unit), *lengths

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        hyper = np.append(1.0, self._typical_lengths / 2)
        moved = Z[:: len(Z) // 500 + 1] @ self.root(hyper[None])[0]
        return np.append(Block.first_hyper(self, moved, noise), hyper[1:])

    def hyper(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        return [values[variable.name] for variable in self.variables[:-1]]

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        draws = *hyper.T, effects[:, 0]
        return {variable.name: own for variable, own in zip(self.variables, draws, strict=True)}

    def beyond(self, values: Draws, arrays: Located, rng: np.random.Generator) -> Beyond | None:
        if not len(rows := np.flatnonzero(arrays.outside)):
            return None
        new, index = np.unique(arrays.X[rows], axis=0, return_inverse=True)
        (known, jitter), (sd, *lengths) = self.anchors(), self.hyper(values)
        at_known = values[self.effects[0].name] @ self.basis(known)[0].T / sd[:, None]
        steps = np.rint(np.log(np.column_stack(lengths)) / (ALIKE * len(lengths)))
        alike, kinds = np.unique(steps, axis=0, return_inverse=True)
        table, centre = np.empty((len(sd), len(new))), known.mean(axis=0)
        for kind, length in enumerate(np.exp(alike * ALIKE * len(lengths))):
            own = kinds == kind
            fitted, asked = (known - centre) / length, (new - centre) / length
            table[own] = self.function.kriged(fitted, at_known[own], asked, jitter, rng)
        places = np.zeros(len(arrays.X), int)
        places[rows] = index
        return Beyond(table * sd[:, None], places, arrays.outside)

    @property
    def addends(self) -> list[str]:
        return [self.name]

    @property
    def populations(self) -> list[tuple[str, str]]:
        kernel = next(k for k, nu in SMOOTHNESS.items() if nu == self.function.smoothness)
        return [(self.name, f"gaussian_process({kernel}, {', '.join(self.priors)})")]


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactProcess(Process):
    """Its effects are the process itself, at each distinct place."""

    @cached_property
    def places(self) -> np.ndarray:
        return np.array(self.state["places"])

    @property
    def width(self) -> int:
        return len(self.places)

    @property
    def spans(self) -> np.ndarray:
        return np.ptp(self.places, axis=0)

    @property
    def covariance(self) -> Covariance:
        return "dense"

    def basis(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known, asked = (pd.MultiIndex.from_arrays(list(own.T)) for own in (self.places, X))
        found = known.get_indexer(asked)
        return (found[:, None] == np.arange(self.width)).astype(float), found >= 0

    def anchors(self) -> tuple[np.ndarray, float]:
        return self.places, JITTER

    @cached_property
    def _squares(self) -> np.ndarray:
        """Of the distances among the places, along each length scale."""
        squares = np.square(self.places.T[:, :, None] - self.places.T[:, None])
        return squares.sum(axis=0, keepdims=True) if self.isotropic else squares

    def correlations(self, lengths: np.ndarray) -> np.ndarray:
        """Among the places, for each row of length scales."""
        lengths = np.nan_to_num(lengths, nan=1).clip(1e-60, 1e60)  # as far proposals need
        found = self.function(np.tensordot(lengths**-2, self._squares, 1))
        found[:, *np.diag_indices(self.width)] += JITTER
        return found

    def root(self, hyper: np.ndarray) -> np.ndarray:
        distinct, index = np.unique(hyper, axis=0, return_inverse=True)
        roots = np.linalg.cholesky(self.correlations(distinct[:, 1:])) * distinct[:, 0, None, None]
        return (
            roots[index]
            if len(roots) > 1
            else np.broadcast_to(roots, (len(index), *roots[0].shape))
        )

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        each = np.column_stack(self.hyper(values))
        drawn = [self.root(own[None])[0] @ rng.standard_normal(self.width) for own in each]
        return {self.effects[0].name: np.array(drawn)}

    def declare_effects(self, graph: Graph) -> None:
        sd, *lengths = self.hyper(graph.values)
        squares = graph.hold(self._squares)
        distances = sum(squares[k] / length**2 for k, length in enumerate(lengths))
        covariance = sd**2 * (self.function(distances) + JITTER * np.eye(self.width))
        name, dims = graph.named(self.effects[0])
        graph.values[self.effects[0].name] = pm.MvNormal(
            name, np.zeros(self.width), covariance, dims=dims, default_transform=_Whitened()
        )


class _Whitened(Transform):
    """A multivariate normal as its standard normals. Its covariance is PyMC's last input."""

    name = "standard"

    def forward(self, x: Tensor, *inputs: Tensor) -> Tensor:
        return pt.linalg.solve_triangular(pt.linalg.cholesky(inputs[-1]), x, lower=True, b_ndim=1)

    def backward(self, u: Tensor, *inputs: Tensor) -> Tensor:
        return pt.linalg.cholesky(inputs[-1]) @ u

    def log_jac_det(self, u: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(pt.diag(pt.linalg.cholesky(inputs[-1]))).sum()


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectralProcess(Process):
    """Its effects multiply sines and cosines, and their variances follow the spectral density."""

    @cached_property
    def frequencies(self) -> Frequencies:
        return Frequencies(self.state, self.isotropic)

    @property
    def width(self) -> int:
        return len(self.frequencies.volumes)

    @property
    def spans(self) -> np.ndarray:
        return self.frequencies.spans

    @property
    def covariance(self) -> Covariance:
        return "spectral"

    def basis(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.frequencies.columns(X), self.frequencies.reach(X)

    def anchors(self) -> tuple[np.ndarray, float]:
        return self.frequencies.grid(), 1e-5

    # The parts of `scales`, for compiled code too.

    @cached_property
    def units(self) -> np.ndarray:
        return np.sqrt(self.frequencies.volumes * self.function.density_at_zero)

    @cached_property
    def squares(self) -> np.ndarray:
        squares = np.square(self.frequencies.vectors) * self.function.stretch
        return squares.sum(axis=1, keepdims=True) if self.isotropic else squares

    @property
    def power(self) -> float:
        return len(self.nodes) / 2 if self.isotropic else 0.5

    @property
    def decay(self) -> float:
        return self.function.decay

    def scales(self, hyper: Tensor) -> Tensor:
        sd, lengths = hyper[..., 0, None], hyper[..., 1:]
        q, volume = lengths**2 @ self.squares.T, lengths.prod(axis=-1)[..., None] ** self.power
        falling = (1 + q) ** -self.decay if self.decay else np.exp(-q / 4)
        return sd * (self.units * volume * falling + FLOOR)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        scales = self.scales(np.column_stack(self.hyper(values)))
        return {self.effects[0].name: scales * rng.standard_normal(scales.shape)}

    def declare_effects(self, graph: Graph) -> None:
        scales = self.scales(pt.stack(self.hyper(graph.values)))
        graph.declare(self.effects[0], univariate("normal(0, 1)"), scale=scales)


def _smoothness(call: Expression) -> float:
    """brms's `c` and `gr` only tune how a process is computed, so they are passed over."""
    if call.option("scale", False, bool):
        raise ModelError(
            f"In {call.source}, leave out scale: the length scale is in the columns' own units."
        )
    if (name := call.option("cov", "exp_quad", str)) not in SMOOTHNESS:
        raise unknown("covariance function", name, SMOOTHNESS)
    return SMOOTHNESS[name]
