"""The population's coordinates widen and narrow with the groups' sds.

With J groups of sd s, the intercept's variance is s² / J plus the noise's, which makes a funnel
where groups are few. So along each of a few axes, the whitened population parameters are scaled to
the precision

    prior + (1 - prior) / (1 + Σ share ((s / its mode)² - 1)),

where the prior's part and each sd's share are those at the mode. That is exact for a balanced
normal model, and anywhere else it is still only a change of coordinates.
"""

from typing import TYPE_CHECKING

import numpy as np

from credibly.engines.nuts.machine_code import jit
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem

if TYPE_CHECKING:
    from credibly.engines.nuts.compiled import Coordinates

WORTHWHILE = 0.03  # the posterior sd of an axis's log scale
MOST_NUMBERS = 2**24  # effects times population parameters


def fields(problem: Problem, mode: Mode) -> dict[str, np.ndarray]:
    """As `Coordinates` holds them."""
    parts, size = _parts(problem, mode), len(mode.centre)
    # Unequal weights part the axes of two sds that matter equally.
    weighed = (part * mode.hyper_sds[k] * np.sqrt(1 + k) for k, part in parts.items())
    axes = (
        np.linalg.eigh(sum(weighed, np.zeros((size, size))))[1].T if parts else np.zeros((0, size))
    )
    shares = np.zeros((len(axes), len(mode.hyper)))
    for k, part in parts.items():
        shares[:, k] = np.vecdot(axes @ part, axes).clip(0)
    kept = shares @ mode.hyper_sds > WORTHWHILE
    axes, shares, priors = axes[kept], shares[kept], np.zeros(0)
    if kept.any():
        steps = np.vstack([np.zeros(size), axes, -axes]) @ mode.root.T
        heights = problem.space.log_prior(mode.centre + steps)
        priors = np.nan_to_num(2 * heights[0] - heights[1:].reshape(2, -1).sum(axis=0)).clip(
            0, 0.99
        )
        shares /= np.maximum(1 - priors, 1.01 * shares.sum(axis=1))[:, None]
    return {"axes": axes, "axis_priors": priors, "axis_shares": shares}


def _parts(problem: Problem, mode: Mode) -> dict[int, np.ndarray]:
    """The part of the population's whitened precision that each sd's prior precision accounts for.

    By the envelope theorem it is u' Q u, with u the change in the effects' mean along each axis.
    """
    size, effects = len(mode.centre), len(mode.effects)
    if not 0 < size * effects < MOST_NUMBERS or mode.hyper_sds.max(initial=0) < WORTHWHILE:
        return {}
    moves = mode.factor.colour(np.eye(size + effects, size))[size:]
    pulls, parts, start = mode.whitening.T @ (mode.whitening @ moves), dict[int, np.ndarray](), 0
    for block, _, span in (problem.spec.parameters.blocks[index] for index in mode.order):
        (levels, width), first = block.shape, start
        start += levels * width
        sds = {"diagonal": width, "correlated": width, "shared": 1}.get(block.covariance, 0)
        for k in range(sds):
            if problem.top_level_space.upper[span.start + k] == np.inf:  # so it has a log scale
                part = moves[first + k : start : sds].T @ pulls[first + k : start : sds]
                parts[span.start + k - size] = (part + part.T) / 2
    return parts


@jit
def _along(coords: "Coordinates", axis: int, w: np.ndarray) -> float:
    total = 0.0
    for i in range(coords.population):
        total += coords.axes[axis * coords.population + i] * w[i]
    return total


@jit
def _move(coords: "Coordinates", axis: int, w: np.ndarray, distance: float) -> None:
    for i in range(coords.population):
        w[i] += coords.axes[axis * coords.population + i] * distance


@jit
def _scale(coords: "Coordinates", axis: int, w: np.ndarray, slopes: np.ndarray) -> float:
    """The slopes of its log, in the hyperparameters' coordinates, are filled in."""
    growth, prior = 1.0, coords.axis_priors[axis]
    for k in range(len(slopes)):
        share, i = coords.axis_shares[axis * len(slopes) + k], coords.population + k
        grown = share * np.exp(2 * coords.sds[i] * w[i]) if share else 0.0
        growth, slopes[k] = growth + grown - share, grown * coords.sds[i]
    precision = prior + (1 - prior) / growth
    for k in range(len(slopes)):
        slopes[k] *= (1 - prior) / (precision * growth * growth)
    return 1 / np.sqrt(precision)


@jit
def forward(coords: "Coordinates", w: np.ndarray) -> float:
    """Stretch w in place. Returns the log Jacobian."""
    total, slopes = 0.0, np.empty(len(coords.centres) - coords.population)
    for axis in range(len(coords.axis_priors)):
        scale = _scale(coords, axis, w, slopes)
        _move(coords, axis, w, (scale - 1) * _along(coords, axis, w))
        total += np.log(scale)
    return total


@jit
def backward(coords: "Coordinates", stretched: np.ndarray, d_w: np.ndarray) -> None:
    """From the derivatives in the stretched coordinates to those in w, in place."""
    slopes = np.empty(len(coords.centres) - coords.population)
    for axis in range(len(coords.axis_priors)):
        scale, d_along = _scale(coords, axis, stretched, slopes), _along(coords, axis, d_w)
        d_log_scale = 1 + d_along * _along(coords, axis, stretched)
        _move(coords, axis, d_w, (scale - 1) * d_along)
        for k in range(len(slopes)):
            d_w[coords.population + k] += d_log_scale * slopes[k]
