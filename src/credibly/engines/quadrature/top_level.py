"""Draws of the top-level parameters, under a rule of quadrature that a finer one agrees with."""

import numpy as np
from scipy import optimize

from credibly.draws.quadrature import Rule
from credibly.engines.quadrature.marginal import Marginal
from credibly.engines.quadrature.rules import GRADES, WIDE, rule_of
from credibly.errors import CheckFailed
from credibly.inference.algebra import batched
from credibly.inference.approximation import Approximation, Density, ascend
from credibly.inference.importance.resampling import FEWEST, Resampled, resample
from credibly.inference.stand_in.sampling import (
    Probes,
    by_stand_in,
    is_near,
    normal_draws,
    tolerance,
)

PROBES = 10  # points at which a rule is compared with the next
CHEAP = 5e8  # evaluations of a row's density, within which every proposal can have a quadrature
DEAREST = 1000  # nodes for each row


class TopLevel:
    def __init__(self, marginal: Marginal, size: int, rng: np.random.Generator) -> None:
        self.marginal, self.space = marginal, marginal.problem.top_level_space
        self.size, self.rng = max(size, FEWEST), rng
        self.grade = 0

    @property
    def rule(self) -> Rule:
        return rule_of(self.marginal.width, self.grade)

    def log_likelihood(self, x: np.ndarray, finer: int = 0) -> np.ndarray:
        rule = rule_of(self.marginal.width, min(self.grade + finer, GRADES - 1))
        return self.marginal.log_likelihood(self.space.constrain(x), rule)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.log_likelihood(x) + self.space.log_prior(x)

    def draw(self, guess: Approximation) -> Resampled:
        """At least as many draws as were asked for, from the mode that is near the guess."""
        peak = self._located(guess)
        # The first choice of a rule is the stricter, since the draws may reach further.
        if self._refine(normal_draws(peak, self.rng), tolerance(self.size) / 8):
            peak = self._located(peak)
        while True:
            drawn = by_stand_in(
                self.log_likelihood, peak, self.space, self.size, self.rng, self.smoothing
            ) or self._directly(peak)
            if not self._refine(drawn.points[drawn.picks], tolerance(self.size) / 4):
                drawn.attrs["nodes"] = len(self.rule.nodes)
                # An error that all points share adds up over the groups, and the evidence has it.
                coarse, fine = (self.log_likelihood(peak.centre[None], k)[0] for k in (0, 3))
                return self.error._replace(mean=fine - coarse).added_to(drawn)

    def _located(self, guess: Approximation) -> Approximation:
        """The peak. With few rows in a group, Laplace's method can miss it by many sds."""
        wide = rule_of(self.marginal.width, max(self.grade, WIDE))
        for _ in range(4):
            self.marginal.adapt(self.space.constrain(guess.centre), wide)
            guess, moved = _quasi_newton(self.log_density, guess)
            if moved < 5:
                break
        self.smoothing = _Smoothing(self.marginal)
        return guess

    def _refine(self, draws: np.ndarray, enough: float) -> bool:
        """Move to the first rule that the next one agrees with, and say if that was a move."""
        probes, first = Probes.among(draws, PROBES, self.smoothing, self.rng), self.grade
        heights = self.log_likelihood(probes.points)
        # A normal approximation to the log of a small sd reaches where the posterior does not.
        near = is_near(heights + self.space.log_prior(probes.points), len(self.space))
        probes, heights = probes.only(near), heights[near]
        while self.grade + 1 < GRADES and len(self.rule.nodes) < DEAREST:
            finer = self.log_likelihood(probes.points, finer=1)
            self.error = probes.error(finer - heights)
            if self.error.sd < enough:
                return self.grade > first
            self.grade, heights = self.grade + 1, finer
        raise CheckFailed("some groups' posteriors are too far from normal for its nodes")

    def _directly(self, peak: Approximation) -> Resampled:
        if len(self.marginal.problem.rows) * len(self.rule.nodes) * 2 * self.size > CHEAP:
            raise CheckFailed("no polynomial came near enough to the marginal likelihood")
        peak = ascend(self.log_density, peak.centre, peak.root)
        return resample(self.log_density, [peak], self.space, self.size, self.rng)


class _Smoothing:
    """Coordinates in which the likelihood stays smooth as an sd nears zero.

    Normal groups' likelihood depends on their covariance plus that of the noise in their means.
    So a block's hyperparameters give way to the Cholesky factor of that sum, with a log diagonal.
    """

    def __init__(self, marginal: Marginal) -> None:
        self.space, self.population = marginal.problem.top_level_space, len(marginal.problem.space)
        each = np.vstack([tile.information.diagonal() for tile in marginal.tiles])
        # Groups with the most information are the first to feel a small sd.
        noise = np.nan_to_num(each.sum(axis=0) / np.square(each).sum(axis=0), nan=1)
        ends = np.cumsum([placed.block.shape[1] for placed in marginal.blocks])
        self.blocks = list(zip(marginal.blocks, np.split(noise, ends), strict=False))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values, found = self.space.constrain(x), []
        for (block, _, span), noise in self.blocks:
            root = block.root(values[:, span])
            root = batched.cholesky(root @ root.mT + np.diag(noise))
            found.append(np.log(diagonal := np.diagonal(root, axis1=1, axis2=2)))
            if block.covariance == "correlated":
                found.append((root / diagonal[:, None])[:, *np.tril_indices(len(noise), -1)])
        return np.hstack([*found, x[:, : self.population]])


def _quasi_newton(density: Density, guess: Approximation) -> tuple[Approximation, float]:
    """A rough peak, for far fewer evaluations than Newton's method; and how many sds away it is."""
    stencil = 1e-3 * np.vstack([np.zeros(len(guess.root)), np.eye(len(guess.root))])

    def depth(w: np.ndarray) -> tuple[float, np.ndarray]:
        depths = -density(guess.centre + (w + stencil) @ guess.root.T)
        return depths[0], np.nan_to_num(depths[1:] - depths[0], posinf=0, neginf=0) / 1e-3

    options = {"gtol": 0.3, "maxiter": 20}
    found = optimize.minimize(depth, stencil[0], method="BFGS", jac=True, options=options)
    if not np.isfinite(found.fun):
        raise CheckFailed("the quadrature finds no density at the mode")
    sizes, axes = np.linalg.eigh(found.hess_inv)
    root = guess.root @ (axes * np.sqrt(sizes.clip(1e-2, 1e2)))
    return Approximation(guess.centre + guess.root @ found.x, root, 0), np.linalg.norm(found.x)
