"""The maximum likelihood of a normal model whose errors depend on each other."""

import numpy as np

from credibly.errors import ModelError
from credibly.inference.latent import dependent, marginal
from credibly.inference.likelihood.ascent import Estimates, Maximiser, Quadratic, Threshold
from credibly.inference.modes import marginal_modes, starts
from credibly.inference.problem import Problem
from credibly.priors import univariate

STEP = 0.005  # of differences, in standard errors


class Dependent(Maximiser):
    """Its coordinates are the collapsed engine's, with no coefficient integrated out."""

    def __init__(self, problem: Problem) -> None:
        if why_not := marginal.obstacle(problem) or dependent.obstacle(problem):
            raise ModelError(f"There is no BIC or AIC here, as {why_not}. Compare fits by LOO.")
        count, top = problem.spec.parameters.spans[0].stop, problem.spec.parameters.top_level
        fit, kept = starts.least_squares(problem), [univariate("cauchy(0, 1e100)")] * count
        self.problem = problem
        self.marginal = dependent.DependentMarginal(problem, fit, [*kept, *top[count:]])
        modes, _ = marginal_modes.search(self.marginal, starts.pool(problem, fit), fit.noise)
        self.guesses = [Quadratic(x, np.linalg.inv(root @ root.T)) for x, root, _ in modes]

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        return self.marginal.log_likelihood(x)

    def scores(self, at: Estimates) -> np.ndarray:
        models, live = np.nonzero(at.directions.any(axis=2))
        steps, found = STEP * at.directions[models, live], np.zeros(at.scores.shape)
        heights = self.log_likelihood(np.vstack([at.x[models] + steps, at.x[models] - steps]))
        found[models, live] = np.subtract(*np.split(heights, 2)) / (2 * STEP)
        return found

    def maximise(self, included: np.ndarray, threshold: Threshold = -np.inf) -> Estimates:
        others = len(self.marginal.space) - included.shape[1]
        free = np.pad(included, [(0, 0), (0, others)], constant_values=True)
        best, *rest = (self.start(free, guess) for guess in self.guesses)
        self.ascend(best, threshold)
        for found in rest:
            self.ascend(found, threshold)
            best.keep_higher(np.arange(len(free)), found)
        return best
