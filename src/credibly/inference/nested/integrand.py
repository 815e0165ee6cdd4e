"""Some groups' prior times likelihood, at several values of the top-level parameters.

A group's effects are `root @ v`, with v standard normal under the prior. A normal approximation to
the likelihood makes v about `mean + pull @ outer + spread @ z`, given the v of the groups around
it, with z standard normal. That only places the nodes and proposals: the rows' density is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credibly.draws.quadrature import Rule
from credibly.families.likelihood import Likelihood


class Tier(NamedTuple):
    """One factor's groups. An axis of draws or groups has length one where nothing varies."""

    root: np.ndarray  # (draws, groups, width, width)
    mean: np.ndarray  # (draws, groups, width)
    pull: np.ndarray  # (draws, groups, width, the outer factors' width)
    spread: np.ndarray  # (draws, groups, width, width), a triangle
    members: np.ndarray  # how many of the next factor's groups, or rows, each holds
    sizes: np.ndarray  # and how many rows
    columns: Sequence[tuple[str, np.ndarray | None]]  # each effect's slot and multiplier, if not 1

    def placed(self, z: np.ndarray) -> np.ndarray:
        return self.mean + times(self.spread, z)


class Integrand(NamedTuple):
    likelihood: Likelihood
    values: dict[str, np.ndarray]  # what it reads, without the tiers' effects: (draws, rows)
    weights: np.ndarray | None
    tiers: tuple[Tier, ...]  # outermost first

    def given(self, v: np.ndarray) -> "Integrand":
        """What is left once the outermost groups have these standardised effects."""
        outer, *inner = self.tiers
        values, effects, width = dict(self.values), times(outer.root, v), v.shape[-1]
        for (slot, column), own in zip(outer.columns, np.moveaxis(effects, -1, 0), strict=True):
            shift = own.repeat(outer.sizes, axis=1)
            if column is not None:
                shift *= column
            values[slot] = np.add(shift, values[slot], out=shift)
        for index, tier in enumerate(inner):
            v = v.repeat(self.tiers[index].members, axis=1)
            mean = tier.mean + times(tier.pull[..., :width], v)
            inner[index] = tier._replace(mean=mean, pull=tier.pull[..., width:])
        return Integrand(self.likelihood, values, self.weights, tuple(inner))

    def height(self, v: np.ndarray, rules: Sequence[Rule]) -> np.ndarray:
        """Of each outermost group, in logs, with the inner ones integrated out by their rules."""
        members = self.tiers[0].members
        within = self.given(v).log_integral(rules)
        total = np.add.reduceat(within, members.cumsum() - members, axis=1)
        for own in np.moveaxis(v, -1, 0):
            total -= own * own / 2
        return np.fmax(total, -np.inf, out=total)

    def log_integral(self, rules: Sequence[Rule]) -> np.ndarray:
        """The log likelihood of each outermost group; or of each row, if no groups are left."""
        if not self.tiers:
            density = self.likelihood.logp(self.values)
            return density if self.weights is None else density * self.weights
        tier, (nodes, weights) = self.tiers[0], rules[0]
        terms = np.array([self.height(tier.placed(z), rules[1:]) for z in nodes])
        terms += (np.log(weights) + np.square(nodes).sum(axis=1) / 2)[:, None, None]
        top = np.maximum(terms.max(axis=0), -1e300)
        terms -= top
        volume = np.diagonal(tier.spread, axis1=2, axis2=3).prod(axis=2)
        return top + np.log(np.exp(terms, out=terms).sum(axis=0) * volume)

    def take(self, draws: np.ndarray, groups: np.ndarray) -> "Integrand":
        """These pairs of a draw and an outermost group, as the groups of a single draw."""
        pairs, tiers = [_Pairs(draws, groups)], []
        for tier in self.tiers:
            pairs.append(pairs[-1].within(tier.members))
        rows = pairs.pop()
        for tier, own in zip(self.tiers, pairs, strict=True):
            columns = [(slot, z if z is None else z[rows.items]) for slot, z in tier.columns]
            counts = tier.members[own.items], tier.sizes[own.items]
            tiers.append(Tier(*map(own.pick, tier[:4]), *counts, columns))
        values = {name: rows.pick(array) for name, array in self.values.items()}
        weights = None if self.weights is None else self.weights[rows.items]
        return Integrand(self.likelihood, values, weights, tuple(tiers))


class _Pairs(NamedTuple):
    draws: np.ndarray
    items: np.ndarray

    def within(self, members: np.ndarray) -> "_Pairs":
        """Each item gives way to its members."""
        counts = members[self.items]
        shifts = members.cumsum()[self.items] - counts.cumsum()
        return _Pairs(self.draws.repeat(counts), shifts.repeat(counts) + np.arange(counts.sum()))

    def pick(self, array: np.ndarray) -> np.ndarray:
        draws, items, *rest = array.shape
        if draws > 1 < items:
            places = self.draws * items + self.items
        else:
            places = self.draws if draws > 1 else self.items if items > 1 else 0 * self.items
        return array.reshape(draws * items, *rest).take(places, axis=0)[None]


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`np.matvec`, but several times as fast on many tiny matrices."""
    first, *rest = (matrices[..., k] * vectors[..., k, None] for k in range(vectors.shape[-1]))
    return sum(rest, first)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The same for `np.matmul`."""
    return times(left[..., None, :, :], right.mT).mT
