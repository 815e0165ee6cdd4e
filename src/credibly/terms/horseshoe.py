"""The regularised horseshoe (Piironen and Vehtari 2017): a block whose effects are slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pytensor.tensor as pt

from credibly.errors import ModelError
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, Horseshoe, Prior, Written, univariate
from credibly.terms.block import Block, Covariance
from credibly.terms.declaring import Graph
from credibly.terms.laws import Independent, Law, ScaleMixture
from credibly.terms.term import Draws, Parameter

GLOBAL = "sd(slopes)"


@dataclass(frozen=True, eq=False, kw_only=True)
class Shrinkage(Block):
    """Its hyperparameters are the global scale, then each slope's local one.

    The formula does not name it: it arises where the priors of some fixed columns do.
    """

    prior: Horseshoe
    slopes: tuple[int, ...]  # their columns in X
    units: np.ndarray  # the slope that is one typical change in the outcome per one in the column

    @classmethod
    def of(cls, prefix: str, priors: Sequence[Written | None], units: np.ndarray) -> Self | None:
        shrunk = {column: p for column, p in enumerate(priors) if isinstance(p, Horseshoe)}
        if not shrunk:
            return None
        prior, *others = set(shrunk.values())
        if others:
            raise ModelError(
                "Slopes share one horseshoe. Write the same one for each, or key 'slopes'."
            )
        overall = univariate(f"cauchy(0, {prior.scale})").within(POSITIVE, GLOBAL)
        return cls(
            source="",
            columns=frozenset(),
            prefix=prefix,
            priors={prefix + GLOBAL: overall},
            prior=prior,
            slopes=(*shrunk,),
            units=units[[*shrunk]],
        )

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return (Parameter(GLOBAL, bounds=POSITIVE),)

    @property
    def covariance(self) -> Covariance:
        return "local"

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.slopes)

    @cached_property
    def sd_names(self) -> tuple[str, ...]:
        return (self.prefix + GLOBAL,)

    @cached_property
    def hyperpriors(self) -> tuple[Prior, ...]:
        local = univariate(f"student_t({self.prior.df}, 0, 1)").within(POSITIVE, GLOBAL)
        return *(prior for _, prior in self._with_priors()), *[local] * len(self.slopes)

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return np.append(self.prior.scale, np.ones(len(self.slopes)))

    def scales(self, hyper: Tensor) -> Tensor:
        """Equation 2.8 of the paper: the slab caps each slope's scale."""
        raw = hyper[..., 0, None] * hyper[..., 1:]
        return self.units * raw / (1 + (raw / self.prior.slab) ** 2) ** 0.5

    def report(self, hyper: np.ndarray, effects: np.ndarray) -> Draws:
        """The slopes are reported with the other coefficients."""
        return {self.sd_names[0]: hyper[:, 0]}

    def draw_slopes(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
        overall = values[self.sd_names[0]]
        local = [prior.draw(len(overall), rng) for prior in self.hyperpriors[1:]]
        scales = self.scales(np.column_stack([overall, *local]))
        return scales * rng.standard_normal(scales.shape)

    def law(self, graph: Graph, columns: list[int]) -> tuple[Law, Tensor]:
        """The law of some of the shrunk columns in the PyMC model, and its global scale."""
        own = replace(self, units=self.units[[self.slopes.index(column) for column in columns]])

        def sd(raw: Tensor) -> Tensor:
            return own.scales(pt.concatenate([pt.ones_like(raw[..., :1]), raw], axis=-1))

        local = Independent(self.hyperpriors[1], len(columns), graph.hold)
        return ScaleMixture(local, sd), graph.values[self.sd_names[0]]
