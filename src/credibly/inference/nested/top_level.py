"""Draws of the top-level parameters, from a density whose error has been measured.

If the log density is off by an amount whose sd over the posterior is e, no mean or probability
moves by more than about e of its own sd (by the Cauchy-Schwarz inequality). Monte Carlo error is
1 / √draws in the same units, and e is held to half of that.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy import optimize

from credibly.draws.quadrature import Rule, over_normals
from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, Density, ascend
from credibly.inference.importance.resampling import FEWEST, Resampled, resample
from credibly.inference.nested.marginal import NestedMarginal
from credibly.inference.nested.stand_in import Polynomial, Smoothing, quadratic_terms

GRADES = ((0, 4), (0.7, 5.9), (1.4, 8.5), (2.5, 13), (4, 19))  # each rule's sharpness and reach
SPARE = 40  # points in each check of the stand-in, and beyond the quadratic's terms in the first fit
RULE_CHECKS = 10  # points at which a rule is compared with the next
ROUNDS = 7
CHEAP = 5e8  # evaluations of a row's density, within which every proposal can have a quadrature
MOST_PARAMETERS = 40  # of a stand-in


def rules_of(widths: Sequence[int], grade: int) -> list[Rule]:
    sharpness, reach = GRADES[grade]
    return [over_normals([sharpness] * width, reach) for width in widths]


def passes(rules: Sequence[Rule]) -> int:
    """Over the rows, in one evaluation."""
    return prod(len(rule.nodes) for rule in rules)


def expected_evaluations(parameters: int) -> int:
    return int(1.2 * quadratic_terms(parameters)) + 4 * parameters + 4 * SPARE


class Error(NamedTuple):
    """Of a log density, over the posterior."""

    mean: float
    sd: float


class Probes(NamedTuple):
    """A few draws that reach from the centre to the very edge, and the mass that each stands for."""

    points: np.ndarray
    masses: np.ndarray

    def error(self, gaps: np.ndarray) -> Error:
        mean = self.masses @ gaps
        sd = np.sqrt(self.masses @ (gaps - mean) ** 2 / (1 - self.masses @ self.masses))
        return Error(mean, np.nan_to_num(sd, nan=np.inf))


class TopLevel:
    def __init__(self, marginal: NestedMarginal, size: int, rng: np.random.Generator) -> None:
        self.marginal, self.space = marginal, marginal.problem.top_level_space
        self.size, self.rng, self.tolerance = size, rng, 0.5 / np.sqrt(max(size, FEWEST))
        self.widths, self.grade = [factor.width for factor in marginal.nesting.factors], 0
        self.smoothing = Smoothing(marginal)

    @property
    def rules(self) -> list[Rule]:
        return rules_of(self.widths, self.grade)

    def log_likelihood(self, x: np.ndarray, finer: int = 0) -> np.ndarray:
        rules = rules_of(self.widths, self.grade + finer)
        return self.marginal.log_likelihood(self.space.constrain(x), rules)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.log_likelihood(x) + self.space.log_prior(x)

    def draw(self, guess: Approximation) -> Resampled:
        """From near the guess. `attrs["quadrature_error"]` is the sd that is described above."""
        peak = self._located(guess)
        draws = peak.centre + self.rng.standard_normal((FEWEST, len(peak.root))) @ peak.root.T
        if self._refine(draws):  # the coarser rule may have put the peak elsewhere
            peak = self._located(peak)
            draws = peak.centre + (draws - draws.mean(axis=0))
        while True:
            drawn, error = self._by_stand_in(peak, draws) or self._directly(peak)
            draws = drawn.points[drawn.picks]
            if not self._refine(draws):
                break
        sd, attrs = error.sd + self._rule_error.sd, drawn.attrs
        attrs["log_evidence"] += error.mean + self._rule_error.mean
        attrs["log_evidence_error"] = np.hypot(attrs["log_evidence_error"], sd)
        return drawn._replace(attrs=attrs | {"nodes": passes(self.rules), "quadrature_error": sd})

    def _located(self, guess: Approximation) -> Approximation:
        """The peak. With few rows in a group, Laplace's method can miss it by many sds."""
        for _ in range(4):
            self.marginal.adapt(self.space.constrain(guess.centre))
            guess, moved = _quasi_newton(self.log_density, guess)
            if moved < 5:
                break
        self.smoothing = Smoothing(self.marginal)
        return guess

    def _refine(self, draws: np.ndarray) -> bool:
        """Move to the first rule that the next one agrees with, and say if that was a move."""
        probes, first = self._probes(draws, RULE_CHECKS), self.grade
        heights = self.log_likelihood(probes.points)
        while self.grade + 1 < len(GRADES):
            finer = self.log_likelihood(probes.points, finer=1)
            self._rule_error = probes.error(finer - heights)
            if self._rule_error.sd < self.tolerance / 4 and abs(self._rule_error.mean) < 0.1:
                return self.grade > first
            self.grade, heights = self.grade + 1, finer
        raise CheckFailed("some groups' posteriors are too far from normal for its nodes")

    def _probes(self, draws: np.ndarray, count: int) -> Probes:
        """One from each of some shells, which hold less and less of the mass on the way out."""
        smooth = self.smoothing(draws)
        standard = np.linalg.svd(smooth - smooth.mean(axis=0), full_matrices=False)[0]
        inward = np.argsort(-np.square(standard).sum(axis=1))
        edges = np.arange(count + 1) + (len(draws) - count) * np.linspace(0, 1, count + 1) ** 3
        edges = edges.round().astype(int)
        picks = inward[self.rng.integers(edges[:-1], edges[1:])]
        return Probes(draws[picks], np.diff(edges) / len(draws))

    def _resampled(self, density: Density, start: Approximation) -> Resampled:
        peak = ascend(density, start.centre, start.root)
        return resample(density, [peak], self.space, max(self.size, FEWEST), self.rng)

    def _by_stand_in(self, peak: Approximation, draws: np.ndarray) -> tuple[Resampled, Error] | None:
        """Fit, draw, and compare at some of the draws. While that fails, those join the fit."""
        size, sds = len(self.space), list[float]()
        if size > MOST_PARAMETERS:
            return None
        x = self._probes(draws, int(1.2 * quadratic_terms(size)) + SPARE).points
        heights = self.log_likelihood(x)
        for _ in range(ROUNDS):
            density = heights + self.space.log_prior(x)
            near = density > density.max() - 2 * size - 20
            if near.sum() < quadratic_terms(size) + SPARE / 4:
                return None
            try:
                stand_in = self._fitted(x[near], heights[near], draws)
                drawn = self._resampled(_with(stand_in, self.space.log_prior), peak)
            except CheckFailed:
                return None
            draws = drawn.points[drawn.picks]
            probes = self._probes(draws, max(SPARE, len(x) // 3))
            fresh = self.log_likelihood(probes.points)
            error = probes.error(fresh - stand_in(probes.points))
            if error.sd < 0.75 * self.tolerance:
                return drawn, error
            sds.append(error.sd)
            if len(sds) > 2 and not sds[-1] < sds[-3] / 3:
                return None
            x, heights = np.vstack([x, probes.points]), np.append(heights, fresh)
        return None

    def _fitted(self, x: np.ndarray, heights: np.ndarray, draws: np.ndarray) -> Density:
        polynomial = Polynomial(self.smoothing(x), heights, self.smoothing(draws))
        return lambda x: np.fmax(polynomial(self.smoothing(x)), -np.inf)

    def _directly(self, peak: Approximation) -> tuple[Resampled, Error]:
        if len(self.marginal.problem.rows) * passes(self.rules) * 2 * self.size > CHEAP:
            raise CheckFailed("no polynomial came near enough to the marginal likelihood")
        return self._resampled(self.log_density, peak), Error(0.0, 0.0)


def _with(log_likelihood: Density, log_prior: Density) -> Density:
    return lambda x: log_likelihood(x) + log_prior(x)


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
