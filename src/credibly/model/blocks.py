"""Blocks of coefficients whose normal distribution has parameters of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import betaln

from credibly.design import Groups, Varying
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, Horseshoe, Lkj, Prior, Written, univariate
from credibly.terms.names import Variable


def sd_names(prefix: str, varying: Varying) -> tuple[str, ...]:
    if varying.kind == "smooth":
        return (f"{prefix}sd({varying.group})",)
    return tuple(f"{prefix}sd({effect}|{varying.group})" for effect in varying.effects)


def cor_names(prefix: str, varying: Varying) -> tuple[str, ...]:
    pairs = combinations(varying.effects if varying.kind == "correlated" else (), 2)
    return tuple(f"{prefix}cor({a},{b}|{varying.group})" for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Block:
    """A varying term with its priors. Its effects have shape (levels, width).

    Its hyperparameters are the sds, then the canonical partial correlations moved to (0, 1).
    Under LKJ those are independent and beta distributed (Lewandowski and others 2009, section
    2.4), so every hyperparameter has a prior of its own.
    """

    varying: Varying
    prefix: str
    sd_priors: tuple[Prior, ...]
    lkj: Lkj | None
    dimension: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.varying.levels), len(self.varying.effects)

    @property
    def kind(self) -> str:
        return self.varying.kind

    @property
    def sd_names(self) -> tuple[str, ...]:
        return sd_names(self.prefix, self.varying)

    @property
    def cor_names(self) -> tuple[str, ...]:
        return cor_names(self.prefix, self.varying)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The effects that each correlation joins."""
        return list(combinations(range(self.shape[1] if self.lkj else 0), 2))

    @property
    def _beta_shapes(self) -> list[float]:
        eta = self.lkj.eta if self.lkj else 1
        return [eta + (self.shape[1] - 2 - first) / 2 for first, _ in self.pairs]

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        return *self.sd_priors, *(univariate(f"beta({b}, {b})") for b in self._beta_shapes)

    @cached_property
    def effects(self) -> tuple[Variable, ...]:
        name, varying = f"{self.prefix}r", self.varying
        if self.kind == "smooth":
            return (Variable(f"{name}({varying.group})", varying.effects, varying=True),)
        return tuple(
            Variable(f"{name}({effect}|{varying.group})", varying.levels, self.dimension, True)
            for effect in varying.effects
        )

    @property
    def variables(self) -> tuple[Variable, ...]:
        return *map(Variable, (*self.sd_names, *self.cor_names)), *self.effects

    @property
    def priors(self) -> dict[str, Written]:
        correlations = dict.fromkeys(self.cor_names, self.lkj) if self.lkj else {}
        return {**dict(zip(self.sd_names, self.sd_priors, strict=True)), **correlations}

    def scales(self, hyper: np.ndarray) -> np.ndarray:
        """The sd of each effect: (draws, width)."""
        return np.broadcast_to(hyper[:, : len(self.sd_priors)], (len(hyper), self.shape[1]))

    def correlation_root(self, hyper: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor of the correlation matrix: (draws, width, width)."""
        width = self.shape[1]
        root, left = np.zeros((len(hyper), width, width)), np.ones((len(hyper), width))
        for (first, second), unit in zip(self.pairs, hyper[:, width:].T, strict=True):
            root[:, second, first] = (2 * unit - 1) * left[:, second]
            left[:, second] *= 2 * np.sqrt(unit * (1 - unit))
        root[:, range(width), range(width)] = left
        return root

    def root(self, hyper: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor of one level's covariance: (draws, width, width)."""
        return self.scales(hyper)[..., None] * self.correlation_root(hyper)

    def hyperparameters(self, root: np.ndarray) -> np.ndarray:
        """The inverse of `root`, for a correlated block."""
        left = np.sqrt(np.square(root[..., ::-1]).cumsum(axis=-1))[..., ::-1]
        first, second = np.transpose(self.pairs)
        partial = root[..., second, first] / left[..., second, first]
        return np.concatenate([left[..., 0], (1 + partial) / 2], axis=-1)

    def correlation(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """The correlation matrix of each reported draw: (draws, width, width)."""
        matrix = np.tile(np.eye(self.shape[1]), (len(values[self.sd_names[0]]), 1, 1))
        for name, (a, b) in zip(self.cor_names, self.pairs, strict=True):
            matrix[:, a, b] = matrix[:, b, a] = values[name]
        return matrix

    def covariance_root(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """R with R R' the covariance of one level's effects, for each reported draw."""
        sds, root = np.column_stack([values[n] for n in self.sd_names]), self.correlation(values)
        if self.lkj:  # the jitter admits a correlation that has been rounded to one
            root = np.linalg.cholesky(root + 1e-12 * np.eye(self.shape[1]))
        return sds[:, :, None] * root

    def draw(self, hyper: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Effects from their population: (draws, levels, width)."""
        effects = rng.standard_normal((len(hyper), *self.shape))
        if self.lkj:
            effects = effects @ self.correlation_root(hyper).mT
        effects *= self.scales(hyper)[:, None]
        return effects

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> dict[str, np.ndarray]:
        values = dict(zip(self.sd_names, hyper.T, strict=False))
        if self.lkj:
            root = self.correlation_root(hyper)
            for name, (a, b) in zip(self.cor_names, self.pairs, strict=True):
                values[name] = (root[:, a] * root[:, b]).sum(axis=1)
        return values | self.by_name(effects)

    def by_name(self, effects: np.ndarray) -> dict[str, np.ndarray]:
        columns = [effects[:, 0]] if self.kind == "smooth" else np.moveaxis(effects, 2, 0)
        return {v.name: column for v, column in zip(self.effects, columns, strict=True)}

    def log_prior(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The hyperparameters' log densities. The correlations share their matrix's equally."""
        pairs = zip(self.sd_names, self.sd_priors, strict=True)
        densities = {name: prior.logp(values[name]) for name, prior in pairs}
        if self.lkj:
            constant = sum((2 * b - 1) * np.log(2) + betaln(b, b) for b in self._beta_shapes)
            whole = (self.lkj.eta - 1) * np.linalg.slogdet(self.correlation(values))[1] - constant
            densities |= dict.fromkeys(self.cor_names, whole / len(self.pairs))
        return densities

    def contribution(self, values: Mapping[str, Tensor], groups: Groups) -> Tensor:
        """This term's part of the linear predictor, from arrays or from tensors."""
        if self.kind == "smooth":
            return values[self.effects[0].name] @ groups.Z.T
        first, *rest = (
            values[variable.name][..., groups.codes] * groups.Z[:, k]
            for k, variable in enumerate(self.effects)
        )
        return sum(rest, first)


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """Slopes under the regularised horseshoe: a block with one level.

    Its hyperparameters are the global scale, then each slope's local one.
    """

    name: str  # of the global scale
    prior: Horseshoe
    columns: tuple[int, ...]
    units: np.ndarray  # the slope that is one typical change in the outcome per one in the column
    kind = "horseshoe"
    lkj = None

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.columns)

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        overall = univariate(f"cauchy(0, {self.prior.scale})").within(POSITIVE, self.name)
        local = univariate(f"student_t({self.prior.df}, 0, 1)").within(POSITIVE, self.name)
        return overall, *[local] * len(self.columns)

    def scales(self, hyper: Tensor) -> Tensor:
        """Piironen and Vehtari (2017), equation 2.8: the slab caps each slope's scale."""
        raw = hyper[..., 0, None] * hyper[..., 1:]
        return self.units * raw / (1 + (raw / self.prior.slab) ** 2) ** 0.5

    def root(self, hyper: np.ndarray) -> np.ndarray:
        return self.scales(hyper)[..., None] * np.eye(self.shape[1])

    def draw(self, hyper: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((len(hyper), *self.shape)) * self.scales(hyper)[:, None]
