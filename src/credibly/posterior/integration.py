"""A mean or a median that has no closed form, from the outcome's density."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.optimize.elementwise import find_root

from credibly.draws.quadrature import over_interval
from credibly.errors import ModelError
from credibly.families.likelihood import Likelihood
from credibly.posterior.linear_predictor import Arrays
from credibly.posterior.populations import in_own_groups, nodes
from credibly.resources import slices

PILOT = 16  # simulated outcomes, which show where a distribution lies
COARSE, FINE = 97, 3073  # nodes of a quadrature: the second is for kinks and jumps
MOST_TERMS = 2**20  # in one row's sums over counts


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
        return self.likelihood.simulate(in_own_groups(inputs, self.spreads, self.rng), self.rng)

    def density(self, y: np.ndarray) -> np.ndarray:
        """At outcomes of shape (distributions or 1, any)."""
        return np.nan_to_num(self._mixed(self.likelihood.logp, y), posinf=0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._mixed(self.likelihood.logcdf, y)

    def _mixed(self, logged: Callable[[Arrays], np.ndarray], y: np.ndarray) -> np.ndarray:
        at = {**self.inputs, "y": np.broadcast_to(y, (len(self), y.shape[1]))}
        # A group's own distribution may be much narrower than the groups' spread.
        moved = nodes(at, self.spreads, [4] * len(self.spreads), reach=4.5)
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
    """The `"mean"` or `"median"` of each. A rule gives NaN for those that it leaves to the next."""
    rules: list[Callable[[Outcomes], np.ndarray]] = []
    rules += [partial(_by_sum, what=what)] if outcomes.likelihood.discrete else []
    rules += [_by_root if what == "median" else partial(_by_quadrature, what=what, count=COARSE)]
    rules += [partial(_by_quadrature, what=what, count=FINE)]
    found = np.full(len(outcomes), np.nan)
    with np.errstate(all="ignore"):
        for rule in rules:
            if len(left := np.flatnonzero(np.isnan(found))):
                found[left] = rule(outcomes.take(left))
    return found.round() if what == "median" and outcomes.likelihood.discrete else found


def _by_root(outcomes: Outcomes) -> np.ndarray:
    """The median, where the cdf passes one half. At a hurdle or a count it jumps past that."""
    discrete = outcomes.likelihood.discrete

    def excess(y: np.ndarray, which: np.ndarray) -> np.ndarray:
        return outcomes.take(which).cdf((np.floor(y) if discrete else y)[:, None])[:, 0] - 0.5

    try:
        below, upto = outcomes.cdf(np.array([[-1.0 if discrete else -1e-300, 0]])).T
    except ModelError:  # the family has no cdf
        return np.full(len(outcomes), np.nan)
    found, pilot = np.zeros(len(outcomes)), outcomes.simulate(PILOT)
    margin = np.ptp(pilot, axis=1) / 4 + 1e-9 * np.abs(pilot).max() + discrete
    low, high = pilot.min(axis=1) - margin, pilot.max(axis=1) + margin
    if len(left := np.flatnonzero(~((below < 0.5) & (upto >= 0.5)))):
        close = {"xatol": 0.4} if discrete else {"fatol": 1e-8}
        ends = low[left], high[left]
        found[left] = find_root(excess, ends, args=(left,), tolerances=close, maxiter=60).x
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


def _by_quadrature(outcomes: Outcomes, what: str, count: int) -> np.ndarray:
    """Any probability that the rule misses is a point mass at zero."""
    if len(parts := slices(len(outcomes), count)) > 1:
        return np.concatenate([_by_quadrature(outcomes.take(part), what, count) for part in parts])
    pilot, discrete = outcomes.simulate(PILOT), outcomes.likelihood.discrete
    lower, upper = outcomes.ends(pilot)
    lower, upper = lower - discrete / 2, upper + discrete / 2  # a count fills the unit around it
    y, widths = over_interval(np.where(pilot == 0, np.nan, pilot), lower, upper, count)
    y = y.clip(-(2.0**52), 2.0**52).round() if discrete else y
    mass = np.where(widths > 0, outcomes.density(y) * widths, 0)
    total, zeros = mass.sum(axis=1), outcomes.density(np.zeros((1, 1)))[:, 0]
    wanted = np.where(abs(total - 1) < abs(total + zeros - 1), 1, 1 - zeros)
    # All the probability must be there, and all of it too at twice the step.
    whole = (abs(total - wanted) < 1e-4) & (abs(2 * mass[:, ::2].sum(axis=1) - wanted) < 1e-2)
    mass *= (wanted / total)[:, None]
    if what == "mean":
        found = np.vecdot(mass, np.where(mass > 0, y, 0))
    else:
        upto = mass.cumsum(axis=1) - mass / 2 + (1 - wanted)[:, None] * (y > 0)
        found = np.array([np.interp(0.5, *pair) for pair in zip(upto, y, strict=True)])
        found[wanted <= 0.5] = 0
    return found if count == FINE else np.where(whole, found, np.nan)
