"""Each group's effects given the top-level parameters, by rejection sampling.

Proposals are independent logistic variables about the normal approximation. Their tails are
heavier than the posterior's, which has the normal prior's, so the weights have a bound. It is the
highest weight seen (Caffo, Booth and Davison 2002), and the mass that passed it is measured.
"""

from collections.abc import Callable, Sequence

import numpy as np

from credibly.draws.quadrature import Rule
from credibly.errors import CheckFailed
from credibly.inference.nested.integrand import Integrand, times
from credibly.inference.nested.marginal import BLOCK, NestedMarginal, Tile
from credibly.resources import in_threads, slices

MISSED = 0.002  # of a group's mass, above the bound at the time, before its draws are made again
LINEAR = 0.15  # the error in a log weight at which a line through a few draws serves them all
MOST_ROUNDS = 12
ATTEMPTS = 3

type Integrands = Callable[[slice | np.ndarray], Integrand]  # at some of the draws


def draw_effects(
    marginal: NestedMarginal, top_level: np.ndarray, rules: Sequence[Rule], rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """(draws, levels, width) for each block. A group without rows gets a draw of its prior."""
    problem, nesting, root = marginal.problem, marginal.nesting, marginal.root(top_level)
    effects = []
    for (block, _, span), groups in zip(
        problem.spec.parameters.blocks, problem.groups, strict=True
    ):
        effects.append(np.empty((len(top_level), *block.shape)))
        empty = np.flatnonzero(np.bincount(groups.codes, minlength=block.shape[0]) == 0)
        noise = rng.standard_normal((len(top_level), len(empty), block.shape[1]))
        effects[-1][:, empty] = noise @ block.root(top_level[:, span]).mT
    line = _Line(top_level)

    def fill(job: tuple[Tile, int]) -> None:
        tile, own_rng, drawn = job[0], np.random.default_rng(job[1]), list[np.ndarray]()

        def integrands(draws: slice | np.ndarray) -> Integrand:
            integrand = tile.integrand(marginal.quadratic, top_level[draws], root[draws])
            for outer in drawn:
                integrand = integrand.given(outer[draws])
            return integrand

        parts, start = slices(len(top_level), tile.size, BLOCK), 0
        for depth, (factor, groups) in enumerate(zip(nesting.factors, tile.groups, strict=True)):
            with np.errstate(all="ignore"):
                sampler = _Sampler(integrands, rules[depth:], own_rng)
                drawn.append(sampler.draw(parts, None if depth else line, tile.size))
            own = slice(start, start := start + factor.width)
            nesting.scatter(factor, groups, times(root[:, None, own, own], drawn[-1]), effects)

    seeds = rng.integers(2**63, size=len(marginal.tiles))
    in_threads(fill, list(zip(marginal.tiles, seeds, strict=True)), "Drawing effects", long=True)
    return tuple(effects)


class _Line:
    """Linear regression on the top-level parameters, from a few of the draws."""

    def __init__(self, top_level: np.ndarray) -> None:
        standard = (top_level - top_level.mean(axis=0)) / (top_level.std(axis=0) + 1e-300)
        self.X = np.column_stack([np.ones(len(top_level)), standard])
        outermost = [*standard.argmin(axis=0), *standard.argmax(axis=0)]
        self.some = np.unique([*outermost, *np.linspace(0, len(top_level) - 1, 12).astype(int)])
        self.solver = np.linalg.pinv(self.X[self.some])

    def through(self, heights: np.ndarray) -> np.ndarray | None:
        """The coefficients for each column of heights at `some`, if lines fit nearly all well."""
        coefficients = self.solver @ heights
        errors = np.abs(heights - self.X[self.some] @ coefficients).max(axis=0)
        return coefficients if errors.mean() < LINEAR and errors.max() < 8 * LINEAR else None


class _Sampler:
    """For the outermost groups of some integrands."""

    def __init__(
        self, integrands: Integrands, rules: Sequence[Rule], rng: np.random.Generator
    ) -> None:
        self.integrands, self.rules, self.rng = integrands, rules, rng
        # 0.6 best covers a standard normal. Tails that took a wider rule take wider proposals.
        self.scale = 0.6 * (rules[0].nodes.max() / 4.4) ** 0.25

    def draw(self, parts: list[slice], line: _Line | None, rows: int) -> np.ndarray:
        """The standardised effects: (draws, groups, width)."""
        slopes = None
        if line:
            few = (line.some[part] for part in slices(len(line.some), rows, BLOCK))
            slopes = line.through(np.vstack([self._peaks(self.integrands(own)) for own in few]))

        def prepared(part: slice) -> tuple[Integrand, np.ndarray]:
            integrand = self.integrands(part)
            fitted = line and slopes is not None
            return integrand, line.X[part] @ slopes if fitted else self._peaks(integrand)

        integrand, peaks = prepared(parts[0])
        self.margins = (self._propose(integrand)[1] - peaks).max(axis=0, initial=0)
        for _ in range(ATTEMPTS):
            self.missed = np.zeros_like(self.margins)
            drawn = [self._accepted(*prepared(part)) for part in parts]
            if self.missed.max() < max(MISSED * parts[-1].stop, 1):
                return np.concatenate(drawn)
        raise CheckFailed("some group's posterior has mass that its proposals seldom reach")

    def _peaks(self, integrand: Integrand) -> np.ndarray:
        """The highest log weight among the quadrature's nodes, which is near the bound."""
        nodes, tier = self.rules[0].nodes, integrand.tiers[0]
        densities = -2 * np.log(2 * np.cosh(nodes / self.scale / 2)).sum(axis=1)
        heights = np.array([integrand.height(tier.placed(z), self.rules[1:]) for z in nodes])
        return (heights - densities[:, None, None]).max(axis=0)

    def _propose(self, integrand: Integrand) -> tuple[np.ndarray, np.ndarray]:
        """A proposal for each draw and group, and its log weight."""
        below = self.rng.random(integrand.tiers[0].mean.shape) + 2**-54
        low, high = np.log(below), np.log(1 + 2**-52 - below)
        v = integrand.tiers[0].placed(self.scale * (low - high))
        return v, integrand.height(v, self.rules[1:]) - sum(np.moveaxis(low + high, -1, 0))

    def _accepted(self, integrand: Integrand, bounds: np.ndarray) -> np.ndarray:
        v, log_weights = self._propose(integrand)
        log_weights -= bounds
        self._raise_margins(log_weights)
        refused = self.rng.random(bounds.shape) >= np.exp(log_weights - self.margins)
        draws, groups = np.divmod(np.flatnonzero(refused), bounds.shape[1])
        for turn in range(MOST_ROUNDS):
            if not len(draws):
                return v
            # The few that are left get several tries at once, since a round has a cost of its own.
            rows = integrand.tiers[0].sizes[groups].sum()
            tries = min(3**turn, 4 * BLOCK // rows + 1)
            again = integrand.take(draws.repeat(tries), groups.repeat(tries))
            proposals, log_weights = self._propose(again)
            ratios = log_weights.reshape(-1, tries) - bounds[draws, groups, None]
            taken = self.rng.random(ratios.shape) < np.exp(ratios - self.margins[groups, None])
            done, first = taken.any(axis=1), taken.argmax(axis=1)
            v[draws, groups] = proposals[0, np.arange(len(draws)) * tries + first]
            draws, groups = draws[~done], groups[~done]
        raise CheckFailed("some group's posterior is too far from normal to draw from")

    def _raise_margins(self, log_weights: np.ndarray) -> None:
        """Weights above a group's bound raise it, and count the mass that earlier draws missed."""
        highest = log_weights.max(axis=0)
        if len(passed := np.flatnonzero(highest > self.margins)):
            excess = np.expm1(log_weights[:, passed] - self.margins[passed]).clip(0).sum(axis=0)
            self.missed[passed] += excess
            self.margins[passed] = highest[passed]
