"""Families for proportions that are not counts."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.families.builtin import built_in, drawn_by, precision, with_zeros
from credibly.families.family import Scale
from credibly.kernels import Tensor
from credibly.kernels.tails import log_sum


def _beta(mu: Tensor, phi: Tensor) -> Tensor:
    return pm.Beta.dist(mu * phi, (1 - mu) * phi)


def _inner_precision(scale: Scale) -> str:
    return precision(scale._replace(y=scale.y[scale.y < 1]))


def _zero_one_inflated(mu: Tensor, phi: Tensor, zoi: Tensor, coi: Tensor) -> Tensor:
    """Zero or one with probability `zoi`, and then one with probability `coi`; or else a beta."""

    def logs(zoi: Tensor, coi: Tensor) -> list[Tensor]:
        return [pt.log(zoi) + pt.log1p(-coi), pt.log1p(-zoi), pt.log(zoi) + pt.log(coi)]

    def logp(y: Tensor, mu: Tensor, phi: Tensor, zoi: Tensor, coi: Tensor) -> Tensor:
        (zero, inner, one), ends = logs(zoi, coi), pt.eq(y, 0) | pt.eq(y, 1)
        inner += pm.logp(_beta(mu, phi), pt.switch(ends, 0.5, y))
        density = pt.switch(ends, pt.switch(y > 0, one, zero), inner)
        return check_parameters(density, zoi > 0, zoi <= 1, coi >= 0, coi <= 1)

    def logcdf(y: Tensor, mu: Tensor, phi: Tensor, zoi: Tensor, coi: Tensor) -> Tensor:
        zero, inner, _ = logs(zoi, coi)
        below = log_sum(zero, inner + pm.logcdf(_beta(mu, phi), y))
        return pt.switch(y < 0, -np.inf, pt.switch(y < 1, below, 0))

    def draw(rng: np.random.Generator, *parameters: np.ndarray) -> np.ndarray:
        mu, phi, zoi, coi = parameters
        u, inner = rng.random(mu.shape), rng.beta(mu * phi, (1 - mu) * phi)
        return np.where(u < zoi, u < zoi * coi, inner.clip(1e-300, np.nextafter(1, 0)))

    variable = drawn_by(draw, mu, phi, zoi, coi, logp=logp, logcdf=logcdf)
    parts = [pm.DiracDelta.dist(0), _beta(mu, phi), pm.DiracDelta.dist(1)]
    variable.tag.components = list(zip(logs(zoi, coi), parts, strict=True))
    return variable


beta = built_in(
    "beta",
    _beta,
    link="logit",
    priors={"phi": precision},
    mean=lambda mu, phi: mu,
    median=lambda mu, phi: pt.betaincinv(mu * phi, (1 - mu) * phi, 0.5),
    support="unit",
)

zero_inflated_beta = built_in(
    "zero_inflated_beta",
    lambda mu, phi, zi: with_zeros(zi, _beta, mu, phi),
    link="logit",
    priors={"phi": precision, "zi": "beta(1, 1)"},
    mean=lambda mu, phi, zi: (1 - zi) * mu,
    support="unit_or_zero",
)

zero_one_inflated_beta = built_in(
    "zero_one_inflated_beta",
    _zero_one_inflated,
    link="logit",
    priors={"phi": _inner_precision, "zoi": "beta(1, 1)", "coi": "beta(1, 1)"},
    mean=lambda mu, phi, zoi, coi: zoi * coi + (1 - zoi) * mu,
    support="closed_unit",
)
