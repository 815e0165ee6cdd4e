"""The likelihood with group effects integrated out: exactly if normal, else by Laplace's method.

As in lme4 (Bates and others 2015), each block's covariance is LL' with L a free triangle, so a
maximum at an sd of zero or a correlation of one is an ordinary stationary point.

Where a predictor's slope between groups is not its slope within them, there is one maximum with
small sds and another with large ones. So the likelihood is first profiled over a common size of
the sds, from full pooling to none, and an ascent starts from every peak of that profile.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy import linalg, special

from credibly.errors import ModelError
from credibly.inference.algebra import batched
from credibly.inference.latent.covariances import stacked_roots
from credibly.inference.latent.effect_modes import EffectModes
from credibly.inference.latent.marginal import Marginal
from credibly.inference.latent.pooling import first_scales
from credibly.inference.likelihood.ascent import (
    Estimates,
    Maximiser,
    Quadratic,
    Threshold,
    at_rest,
    directions_for,
)
from credibly.inference.modes import starts
from credibly.inference.problem import Problem, defined
from credibly.priors import univariate
from credibly.terms import Block, GroupTerm
from credibly.terms.latents import Latent, Levelled

_FLOOR = 1e-9  # added to each relative variance, so that the covariance has an inverse
_SIZES = 6.0 ** np.arange(-2, 6)  # of the sds in the profile
_LINK_SIZES = np.array([1 / 6, 1, 2.5, 6, 36])  # larger ones make every probability zero or one
_LEAST_NOISE = 0.003  # of the outcome's spread, where related effects could fit every row exactly
_MATTERS = 10.0  # a model this far below its threshold gets no further starts for its few groups


class Integrated(Maximiser):
    """After the population's coordinates come each block's: L's diagonal, then its `pairs`.

    Their unit is an effect that moves the rows by half of the block's `noise`.
    """

    batch, tolerance = 1, 1e-5  # the tolerance is far below the error of Laplace's method
    restarts, few = 3, 0  # further starts, and the number of groups that is too few without them

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.blocks = [b for b, _, _ in problem.spec.parameters.blocks]
        self.units = [first_scales(problem, k, noise) for k, noise in enumerate(self._noises())]
        self.ends = np.cumsum([len(problem.space), *map(len, self.units)])
        self.modes = EffectModes(problem)
        own = (k < len(b.sd_names) for b in self.blocks for k in range(len(b.hyperpriors)))
        self.is_sd = np.fromiter(own, bool)
        self.main = np.pad(self.modes.main, (0, len(self.is_sd)))

    def _noises(self) -> list[float]:
        return [placed.linear.spread for placed in self.problem.spec.parameters.blocks]

    @cached_property
    def _least_sigma(self) -> float:
        """With a related level for each row, the maximum may lie at no noise at all."""
        main, rows = self.problem.spec.parameters.linears[0], self.problem.rows
        saturated = any(
            isinstance(term, Levelled) and term.relation and np.bincount(own.codes).max() == 1
            for term, own in zip(main.terms, rows.matrices[main.key].arrays, strict=True)
        )
        return _LEAST_NOISE * self._noises()[0] * saturated

    def population(self, x: np.ndarray) -> np.ndarray:
        values = self.problem.space.constrain(x[..., : self.ends[0]])
        if "sigma" in (names := [*self.problem.spec.parameters.population]):
            at = names.index("sigma")
            values[..., at] = np.hypot(values[..., at], self._least_sigma)
        return values

    def hyper(self, x: np.ndarray) -> list[np.ndarray]:
        parts = np.split(x, self.ends, axis=1)[1:-1]
        return [_hyper(*own) for own in zip(self.blocks, parts, self.units, strict=True)]

    def _given(self, x: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The population's values and each block's L, at one point."""
        pairs = zip(self.blocks, self.hyper(x[None]), strict=True)
        roots = [stacked_roots(block, own[0]) for block, own in pairs]
        return self.population(x), roots

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        found = np.full(len(x), -np.inf)
        for index, own in enumerate(x):
            with suppress(np.linalg.LinAlgError):  # a far point overflows
                found[index] = self.modes.log_marginal(*self._given(own))
        return defined(found)

    def scores(self, at: Estimates) -> np.ndarray:
        return self._rises(at, 1e-4) / 1e-4

    def _rises(self, at: Estimates, step: float) -> np.ndarray:
        """The change over a step along each direction, in standard errors."""
        models, live = np.nonzero(at.directions.any(axis=2))
        rises, moved = np.zeros(at.scores.shape), at.x[models] + step * at.directions[models, live]
        rises[models, live] = self.log_likelihood(moved) - at.log_likelihood[models]
        return rises

    def _at_scales(self, scales: np.ndarray) -> list[Quadratic]:
        """The full model with its blocks' coordinates held at each row of `scales`."""
        errors = [min(0.5, 1 / np.sqrt(b.shape[0])) for b in self.blocks for _ in b.hyperpriors]
        rough = linalg.block_diag(self.guess.information, np.diag(np.power(errors, -2)))
        points = np.hstack([np.tile(self.guess.x, (len(scales), 1)), scales])
        found, main = [], np.flatnonzero(self.main)
        for x in self._best_nuisance(points, np.tile(rough, (len(points), 1, 1))).x:
            information = rough.copy()
            with suppress(np.linalg.LinAlgError):  # rounding, where the sds are vast
                x[main], own = self.modes.coefficients(*self._given(x))
                information[main] = information[:, main] = 0
                information[np.ix_(main, main)] = own
            found.append(Quadratic(x, information))
        return found

    @cached_property
    def profile(self) -> list[Quadratic]:
        """From full pooling to none, with the effects uncorrelated."""
        sizes = _LINK_SIZES if self.problem.spec.likelihood.discrete else _SIZES
        return self._at_scales(np.outer(np.arcsinh(sizes), self.is_sd))

    @cached_property
    def scattered(self) -> list[Quadratic]:
        """With sds of unlike sizes, and any correlations."""
        rng, shape = np.random.default_rng(0), (self.restarts, len(self.is_sd))
        return self._at_scales(
            np.where(self.is_sd, rng.uniform(0.2, 4, shape), rng.normal(0, 1.5, shape))
        )

    def _ascended(
        self, x: np.ndarray, free: np.ndarray, information: np.ndarray, threshold: Threshold
    ) -> Estimates:
        found = at_rest(free, x, self.log_likelihood(x), directions_for(information, free))
        if free.any():
            self.ascend(found, threshold)
        return found

    def _best_nuisance(self, x: np.ndarray, information: np.ndarray) -> Estimates:
        """Roughly, for the family's parameters and the coefficients of their formulas."""
        nuisance = ~self.main & (np.arange(x.shape[1]) < self.ends[0])
        found = self._ascended(x, np.tile(nuisance, (len(x), 1)), information, np.inf)
        # One that ran onto a plateau, as a t's degrees of freedom can, would have no way back.
        for index in self.problem.space.bounded:
            nearer, first = found.x.copy(), self.guess.x[index]
            nearer[:, index] = nearer[:, index].clip(first - 2, first + 2)
            if len(far := np.flatnonzero(nearer[:, index] != found.x[:, index])):
                flat = far[self.log_likelihood(nearer[far]) > found.log_likelihood[far] - 2]
                found.x[flat] = nearer[flat]
        return found

    def _starts(self, guesses: list[Quadratic], free: np.ndarray) -> tuple[Estimates, np.ndarray]:
        """Every model from the first guess, then from the next; and the information there."""
        x = np.vstack([self.start(free, guess).x for guess in guesses])
        information = np.repeat([guess.information for guess in guesses], len(free), axis=0)
        return self._best_nuisance(x, information), information

    def maximise(self, included: np.ndarray, threshold: Threshold = -np.inf) -> Estimates:
        free = np.hstack([included, np.ones((len(included), len(self.is_sd)), bool)])
        threshold = np.broadcast_to(threshold, len(free))
        at, information = self._starts(self.profile, free)
        profiles = at.log_likelihood.reshape(len(self.profile), -1)
        beside = np.pad(profiles, [(1, 1), (0, 0)], constant_values=-np.inf)
        peaks = np.flatnonzero((profiles > beside[:-2]) & (profiles >= beside[2:]))
        best = at.take(np.arange(len(free)))

        def ascend_from(x: np.ndarray, information: np.ndarray, models: np.ndarray) -> None:
            if len(models):
                found = self._ascended(x, free[models], information, threshold[models])
                best.keep_higher(models, found)

        ascend_from(at.x[peaks], information[peaks], peaks % len(free))
        if self.is_sd.sum() > 1:
            # A common size can hide a peak. That takes few groups, or slopes within groups that
            # are far from the pooled ones (Hausman 1978).
            gap = (at.x[: len(free)] - at.x[-len(free) :]) * self.main
            fewest = min(block.shape[0] for block in self.blocks)
            conflict = np.vecdot(gap @ self.profile[-1].information, gap) > fewest
            few = (fewest < self.few) & (best.log_likelihood > threshold - _MATTERS)
            if len(again := np.flatnonzero(conflict | few)):
                at, information = self._starts(self.scattered, free[again])
                ascend_from(at.x, information, np.tile(again, self.restarts))
        return best


def _hyper(block: Block, x: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A block's sds, then its partial correlations or other positive parameters.

    Each row of L has the direction of its coordinates and the sinh of their length. So it passes
    smoothly through zero, and is on a log scale where it is large.
    """
    width, block = len(block.sd_names), block.term if isinstance(block, Latent) else block
    if not (isinstance(block, GroupTerm) and block.correlation):
        sds, others = np.split(x, [width], axis=1)  # such as length scales, which never vanish
        others = 2 * special.expit(others) if block.covariance == "split" else np.exp(others)
        return units * np.hstack([np.sqrt(np.sinh(sds) ** 2 + _FLOOR), others])
    root = np.zeros((len(x), width, width))
    first, second = np.transpose(block.correlation.pairs)
    root[:, range(width), range(width)], root[:, second, first] = x[:, :width], x[:, width:]
    root = batched.cholesky(root @ root.mT + _FLOOR * np.eye(width))
    sds = units[:width] * np.sinh(np.linalg.norm(root, axis=2))
    return np.hstack([sds, block.correlation.partials(root)])


class Collapsed(Integrated):
    """For a normal outcome: the collapsed engine's density, less its priors."""

    batch, tolerance = Maximiser.batch, Maximiser.tolerance
    restarts, few = 10, 25

    def __init__(self, problem: Problem) -> None:
        # That engine would integrate out a coefficient whose prior is flat or normal.
        count, top = problem.spec.parameters.spans[0].stop, problem.spec.parameters.top_level
        kept = [*[univariate("cauchy(0, 1)")] * count, *top[count:]]
        self.pooled = starts.least_squares(problem)
        self.marginal = Marginal(problem, self.pooled, kept)
        super().__init__(problem)

    def _noises(self) -> list[float]:
        return [self.pooled.noise] * len(self.blocks)

    def _points(self, x: np.ndarray) -> np.ndarray:
        return self.marginal.space.unconstrain(np.hstack([self.population(x), *self.hyper(x)]))

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        return self.marginal.log_likelihood(self._points(x))

    def scores(self, at: Estimates) -> np.ndarray:
        """Wide central differences, since the density is noisy where groups differ hugely."""
        return (self._rises(at, 0.005) - self._rises(at, -0.005)) / 0.01

    def maximise(self, included: np.ndarray, threshold: Threshold = -np.inf) -> Estimates:
        found = super().maximise(included, threshold)
        if self.marginal.rounding(self._points(found.x[[found.log_likelihood.argmax()]])[0]) > 0.02:
            raise ModelError(
                "The groups differ by so much more than the rows within them that rounding would "
                "blur the likelihood's maximum. Weigh models by their marginal likelihood, or LOO."
            )
        return found
