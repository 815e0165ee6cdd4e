"""A mean or a median that has no closed form, from the outcome's density."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import expit, ndtr

from credibly.errors import ModelError
from credibly.families.likelihood import Likelihood
from credibly.posterior.populations import Arrays, nodes, scattered
from credibly.work import blocks

PILOT = 16  # simulated outcomes, which show where a distribution lies
STEP = 1 / 8  # of the trapezoid rule
MOST_TERMS = 2**20  # in one row's sums over counts
POOL = 2**16  # outcomes simulated for a row that no other method reaches
_U = np.arange(-6, 6 + STEP / 2, STEP)
_EDGES = ndtr(np.linspace(-3.5, 3.5, 57))  # of the pool's bins, which are finer in the tails


@dataclass(frozen=True)
class Outcomes:
    """Several distributions of the outcome. Each array has shape (distributions, 1)."""

    likelihood: Likelihood
    inputs: Arrays
    spreads: Arrays  # the sds of the slots that vary over a population of groups
    rng: np.random.Generator

    def __len__(self) -> int:
        return len(self.inputs[self.likelihood.slots[0]])

    def take(self, which: np.ndarray | slice) -> Self:
        inputs, spreads = ({k: v[which] for k, v in a.items()} for a in (self.inputs, self.spreads))
        return replace(self, inputs=inputs, spreads=spreads)

    def simulate(self, count: int) -> np.ndarray:
        inputs = {k: np.broadcast_to(v, (len(self), count)) for k, v in self.inputs.items()}
        return self.likelihood.simulate(scattered(inputs, self.spreads, self.rng), self.rng)

    def density(self, y: np.ndarray) -> np.ndarray:
        """At outcomes of shape (distributions or 1, any)."""
        return np.nan_to_num(self._mixed(self.likelihood.logp, y), posinf=0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._mixed(self.likelihood.logcdf, y)

    def _mixed(self, logged: Callable[[Arrays], np.ndarray], y: np.ndarray) -> np.ndarray:
        at = {**self.inputs, "y": np.broadcast_to(y, (len(self), y.shape[1]))}
        # A group's own distribution may be much narrower than the groups' spread.
        moved = nodes(at, self.spreads, dict.fromkeys(self.spreads, 4), reach=4.5)
        return sum((weight * np.exp(logged(own)) for weight, own in moved), np.zeros(()))

    def ends(self, pilot: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The support: within any truncation, and within 0 or 1 if nothing lies beyond those."""
        beyond = [-1, 2] if self.likelihood.discrete else [-1e-9, 1 + 1e-9]
        below, above = np.hsplit(self.density(np.array([beyond], float)) == 0, 2)
        lower = np.where(below & (pilot.min() >= 0), 0, -np.inf)
        upper = np.where(above & (pilot.max() <= 1), 1, np.inf)
        lb, ub = self.inputs.get("lb", -np.inf), self.inputs.get("ub", np.inf)
        return np.maximum(lower, lb), np.minimum(upper, ub)


def integrated(outcomes: Outcomes, what: str) -> np.ndarray:
    """The `"mean"` or `"median"` of each, or NaN where the method does not reach."""
    with np.errstate(all="ignore"):
        if outcomes.likelihood.discrete:
            return _by_sum(outcomes, what)
        if what == "median":
            return _by_root(outcomes)
        parts = blocks(len(outcomes), len(_U))
        return np.concatenate([_by_quadrature(outcomes.take(part)) for part in parts])


def _by_root(outcomes: Outcomes) -> np.ndarray:
    """The median, where the cdf passes one half. At a hurdle it may jump past that."""

    def excess(y: np.ndarray, which: np.ndarray) -> np.ndarray:
        return outcomes.take(which).cdf(y[:, None])[:, 0] - 0.5

    try:
        below, upto = outcomes.cdf(np.array([[-1e-300, 0]])).T
    except ModelError:  # the family has no cdf
        return np.full(len(outcomes), np.nan)
    found, pilot = np.zeros(len(outcomes)), outcomes.simulate(PILOT)
    margin = np.ptp(pilot, axis=1) / 4 + 1e-9 * np.abs(pilot).max()
    low, high = pilot.min(axis=1) - margin, pilot.max(axis=1) + margin
    if len(left := np.flatnonzero(~((below < 0.5) & (upto >= 0.5)))):
        ends = low[left], high[left]
        found[left] = find_root(
            excess, ends, args=(left,), tolerances={"fatol": 1e-8}, maxiter=60
        ).x
    return found


def _by_sum(outcomes: Outcomes, what: str) -> np.ndarray:
    """Add up counts from the least, until half or all of each distribution's mass is in."""
    pilot = outcomes.simulate(1 + 256 // len(outcomes))
    first = np.ceil(outcomes.ends(pilot)[0])
    first = np.where(np.isfinite(first), first, 3 * pilot.min() - 2 * pilot.max() - 8)
    most = max(256, MOST_TERMS // len(outcomes))
    found, (mass, total) = np.full(len(outcomes), np.nan), np.zeros((2, len(outcomes)))
    left, start = np.arange(len(outcomes) if pilot.mean() - first.mean() < most else 0), 0
    while len(left) and start < 8 * most:
        width = min(max(4, start // 2), max(4, MOST_TERMS // len(left)))
        counts, start = first[left] + start + np.arange(width), start + width
        each = outcomes.take(left).density(counts)
        upto = mass[left, None] + each.cumsum(axis=1)
        mass[left], total[left] = upto[:, -1], total[left] + np.vecdot(each, counts)
        if what == "mean":
            done, centre = mass[left] > 1 - 1e-9, total[left]
        else:
            done, centre = mass[left] >= 0.5, counts[:, 0] + (upto < 0.5).sum(axis=1)
        found[left[done]], left = centre[done], left[~done]
    return found


def _by_quadrature(outcomes: Outcomes) -> np.ndarray:
    """The mean, by the trapezoid rule in u, where y's unbounded form is centre + scale sinh(u).

    The integrand then decays double-exponentially, and the rule converges geometrically
    (Takahasi and Mori 1974). A hurdle's point mass at zero adds nothing to the mean.
    """
    pilot = outcomes.simulate(PILOT)
    lower, upper = outcomes.ends(pilot)
    t = np.where(lower > -np.inf, np.log(pilot - lower), 0)
    t -= np.where(upper < np.inf, np.log(upper - pilot), 0)
    t = np.where(np.isinf(lower) & np.isinf(upper), pilot, t)
    t = np.sort(np.where(np.isfinite(t), t, np.nan))
    places = (np.isfinite(t).sum(axis=1, keepdims=True) * [0.2, 0.5, 0.8]).astype(int)
    low, centre, high = np.hsplit(np.take_along_axis(t, places, axis=1), 3)
    scale = (high - low) / 2
    y, slope = _bounded(centre + scale * np.sinh(_U), lower, upper)
    inside = (lower < y) & (y < upper)
    mass = np.where(inside, outcomes.density(y) * slope * scale * np.cosh(_U) * STEP, 0)
    total, zeros = mass.sum(axis=1), outcomes.density(np.zeros((1, 1)))[:, 0]
    wanted = np.where(abs(total - 1) < abs(total + zeros - 1), 1, 1 - zeros)
    # All the probability must be there, and nearly all of it at twice the step.
    whole = (abs(total - wanted) < 1e-4) & (abs(2 * mass[:, ::2].sum(axis=1) - wanted) < 1e-2)
    return np.where(whole, np.vecdot(mass, np.where(inside, y, 0)) * wanted / total, np.nan)


def _bounded(t: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The real line mapped onto (lower, upper), and the map's slope."""
    floor, ceiling = np.isfinite(lower), np.isfinite(upper)
    y, slope = t, np.ones(())
    if (one := floor != ceiling).any():
        gap = np.exp(np.where(floor, t, -t))
        y, slope = (
            np.where(one, np.where(floor, lower + gap, upper - gap), y),
            np.where(one, gap, 1),
        )
    if (both := floor & ceiling).any():
        gap = (upper - lower) * expit(t)
        y, slope = np.where(both, lower + gap, y), np.where(both, gap * expit(-t), slope)
    return y, slope


def pooled(outcomes: Outcomes, what: str) -> np.ndarray:
    """The centres of one row's distributions, whatever jumps or point masses they have.

    Simulating for each draw apart would add noise as large as the posterior's own spread. So all
    draws share one pool of outcomes, and each weights it by its own density over the pool's
    (deterministic-mixture importance sampling; Owen and Zhou 2000).
    """
    own = outcomes.simulate(max(16, POOL // len(outcomes)))
    pool = np.sort(own, axis=None)
    rough = own.mean(axis=1) if what == "mean" else np.quantile(own, 0.5, axis=1, method="lower")
    edges = np.unique(np.r_[0, _EDGES * pool.size, pool.size].astype(int))
    sizes = np.diff(edges)
    with np.errstate(all="ignore"):
        density = outcomes.density(pool[edges[:-1] + sizes // 2][None])
        mass = np.nan_to_num(density / density.mean(axis=0)) * sizes
        mass /= mass.sum(axis=1, keepdims=True)
        if what == "mean":
            found = mass @ (np.add.reduceat(pool, edges[:-1]) / sizes)
        else:
            share = np.clip((0.5 - mass.cumsum(axis=1) + mass) / mass, 0, 1)
            place = np.nan_to_num(share, nan=1) @ sizes
            found = pool[np.minimum(place.astype(int), pool.size - 1)]
        # A draw that spans few bins is narrow beside the posterior, and so is its own noise.
        return np.where(mass.max(axis=1) < 0.25, found, rough)
