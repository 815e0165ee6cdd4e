"""What a prior means: its density, its draws and its PyMC variable, all from PyMC."""

import math
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.distributions import continuous

from credibly.errors import ModelError
from credibly.kernels import Kernel, Tensor, checked_by_element

type Bounds = tuple[float, float]

REAL: Bounds = (-np.inf, np.inf)
POSITIVE: Bounds = (0.0, np.inf)
UNIT: Bounds = (0.0, 1.0)
LEAST_MASS = 1e-4  # a prior with less than this on its parameter's support is a mistake


@dataclass(frozen=True, repr=False)
class Written:
    """A prior as the user sees it. `str` gives text that can be passed back as a prior."""

    text: str
    default: bool = field(default=False, kw_only=True)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{self.text} (default)" if self.default else self.text


@dataclass(frozen=True, repr=False)
class Lkj(Written):
    """The prior of Lewandowski, Kurowicka and Joe (2009) on a correlation matrix."""

    eta: float


@dataclass(frozen=True, repr=False)
class Horseshoe(Written):
    """The regularised horseshoe of Piironen and Vehtari (2017), on standardised slopes."""

    scale: float = 0.1
    slab: float = 2.5
    df: float = 1.0


@dataclass(frozen=True, repr=False)
class Prior(Written):
    """A continuous PyMC distribution for one number, truncated to `limits`."""

    distribution: str
    keywords: tuple[str, ...] = ()
    values: tuple[float, ...] = ()
    limits: Bounds = REAL

    @property
    def arguments(self) -> dict[str, float]:
        return dict(zip(self.keywords, self.values, strict=True))

    @property
    def proper(self) -> bool:
        return self.distribution != "Flat"

    @cached_property
    def _own_support(self) -> Bounds:
        kind, given = getattr(continuous, self.distribution), self.arguments
        if self.distribution == "Wald":
            return given.get("alpha", 0.0), np.inf
        # PyMC builds ChiSquared and LogitNormal from others, so their classes do not tell.
        if issubclass(kind, continuous.PositiveContinuous) or self.distribution == "ChiSquared":
            return POSITIVE
        if issubclass(kind, continuous.CircularContinuous):
            return -np.pi, np.pi
        unit = issubclass(kind, continuous.UnitContinuous) or self.distribution == "LogitNormal"
        lower, upper = UNIT if unit or self.distribution in ("Uniform", "Triangular") else REAL
        return given.get("lower", given.get("m", lower)), given.get("upper", upper)

    @cached_property
    def support(self) -> Bounds:
        (lower, upper), (least, most) = self._own_support, self.limits
        return max(lower, least), min(upper, most)

    @property
    def truncated(self) -> bool:
        return self.support != self._own_support

    @property
    def _half(self) -> bool:
        """Whether this is the positive half of a normal or a t, as the default for an sd is."""
        halved = self.support == POSITIVE and self.arguments.get("mu") == 0
        return halved and self.distribution in ("Normal", "StudentT") and "sigma" in self.keywords

    @property
    def normal(self) -> tuple[float, float] | None:
        """The mean and the reciprocal of the sd, if this is a whole normal or a flat prior."""
        if self.support == REAL and not self.proper:
            return 0.0, 0.0
        if self.support == REAL and (self.distribution, self.keywords) == _NORMAL:
            return self.values[0], 1 / self.values[1]
        return None

    def within(self, limits: Bounds, name: str) -> Self:
        """This prior truncated to the values that the parameter `name` can take."""
        if limits == REAL:
            return self
        prior = replace(self, limits=limits)
        lower, upper = prior.support
        if not (lower < upper and prior.log_mass > np.log(LEAST_MASS)):
            raise ModelError(
                f"The prior {self} gives almost no weight to the values that {name} can take, "
                f"which run from {limits[0]:g} to {limits[1]:g}. Move it into that range."
            )
        return prior

    @cached_property
    def log_mass(self) -> float:
        """The log of the mass that the untruncated distribution has on the support."""
        if not (self.truncated and self.proper):
            return 0.0
        if self._half:
            return -math.log(2)
        if self._has_cdf:
            lower, upper = np.exp(self.whole("logcdf", np.array(self.support)))
            mass = (1 if np.isinf(self.support[1]) else upper) - np.nan_to_num(lower)
        else:
            from scipy.integrate import tanhsinh  # slow to import, and seldom needed

            def density(x: np.ndarray) -> np.ndarray:
                return np.exp(self.whole("logp", x.ravel())).reshape(x.shape)

            drawn = self.whole("draw", np.zeros(100), np.random.default_rng(0))
            ends = np.unique(np.clip([-np.inf, *drawn, np.inf], *self.support))
            mass = tanhsinh(density, ends[:-1], ends[1:], atol=1e-12).integral.sum()
        return float(np.log(mass)) if mass > 0 else -np.inf

    def whole(self, what: str, x: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The untruncated distribution's `logp` or `logcdf` at the vector x, or a `draw` each."""
        values = {key: np.full(len(x), value) for key, value in self.arguments.items()}
        return kernel(self.distribution, what)({"x": x, **values}, rng)[0]

    def logp(self, x: np.ndarray) -> np.ndarray:
        """The log density, normalised over the support."""
        density = self.whole("logp", np.ravel(x)).reshape(np.shape(x)) - self.log_mass
        return np.where((x < self.support[0]) | (x > self.support[1]), -np.inf, density)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        kept, failures = np.empty(0), 0
        while len(kept) < size:
            tries = min(int(1.1 * (size - len(kept)) / np.exp(self.log_mass)) + 2, 2**22)
            x = self.whole("draw", np.zeros(tries), rng)
            x = x[(x >= self.support[0]) & (x <= self.support[1])]
            kept = np.append(kept, x)
            if (failures := failures + (len(x) == 0)) > 50:  # by chance, less often than e^-55
                raise ModelError(f"The numbers in the prior {self} are too extreme to draw from.")
        return kept[:size]

    @property
    def sample(self) -> np.ndarray:
        """The same 4,000 sorted draws each time, to judge where the prior lies."""
        return _sample(self)

    @property
    def median(self) -> float:
        return float(self.sample[len(self.sample) // 2])

    def to_pymc(self, name: str, **options: Any) -> Tensor:
        """Add this prior to the PyMC model in context."""
        lower, upper = self.support
        kind = getattr(pm, self.distribution)
        if not self.truncated:
            return kind(name, **self.arguments, **options)
        if self._half:
            others = {key: value for key, value in self.arguments.items() if key != "mu"}
            return getattr(pm, f"Half{self.distribution}")(name, **others, **options)
        limits = [bound if np.isfinite(bound) else None for bound in self.support]
        if self.proper and self._has_cdf:
            return pm.Truncated(name, kind.dist(**self.arguments), *limits, **options)
        if not self.proper and self.support == POSITIVE:
            return pm.HalfFlat(name, **options)
        options["transform"] = pm.distributions.transforms.Interval(*limits)
        if not self.proper:
            return pm.Flat(name, initval=min(lower + 1, (lower + upper) / 2), **options)
        return pm.CustomDist(
            name,
            logp=lambda x: pm.logp(kind.dist(**self.arguments), x) - self.log_mass,
            random=lambda rng, size: self.draw(math.prod(size or ()), rng).reshape(size or ()),
            support_point=lambda x, size: x.zeros_like() + self.median,
            **options,
        )

    @cached_property
    def _has_cdf(self) -> bool:
        try:
            self.whole("logcdf", np.zeros(1))
        except NotImplementedError:
            return False
        return True


_NORMAL = ("Normal", ("mu", "sigma"))


@lru_cache(maxsize=256)
def _sample(prior: Prior) -> np.ndarray:
    return np.sort(prior.draw(4000, np.random.default_rng(0)))


@cache
def kernel(distribution: str, what: str) -> Kernel:
    """A distribution's `logp`, `logcdf` or `draw`, with `x` and its keywords as inputs."""

    def build(inputs: dict[str, Tensor]) -> list[Tensor]:
        x = inputs["x"]
        keywords = {key: value for key, value in inputs.items() if key != "x"}
        if what == "draw":
            return [getattr(pm, distribution).dist(**keywords, size=x.shape)]
        variable = getattr(pm, distribution).dist(**keywords)
        return [checked_by_element(getattr(pm, what)(variable, x))]

    return Kernel(build)
