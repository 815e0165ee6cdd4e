"""The quadratic engine: the textbook normal approximation, on the parameters' own scale."""

import numpy as np

from credibly.draws.psis import WORST_K, pareto_k
from credibly.engines.contract import Request, Result
from credibly.errors import CheckFailed
from credibly.inference import approximation
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.model import Point

OPTIONS = ()
MOST = 60  # parameters


def objection(problem: Problem, automatic: bool = False) -> str | None:
    if problem.spec.parameters.blocks:
        return "with varying effects the joint mode is at an sd of zero"
    if len(problem.space) > MOST:
        return f"there are more than {MOST} parameters"
    return "it is approximate" if automatic else None


def log_density(problem: Problem, values: np.ndarray) -> np.ndarray:
    """The log of prior times likelihood on the parameters' own scale, with no Jacobian."""
    return problem.log_likelihood(Point(values, ())) + problem.space.densities(values).sum(axis=1)


def sample(problem: Problem, request: Request) -> Result:
    space, pooled = problem.space, starts.pool(problem)
    modes = starts.modes(problem, pooled)
    start, root = space.constrain(modes[0].centre), space.jacobian(modes[0].centre) @ modes[0].root
    mode, root, _ = approximation.ascend(
        lambda v: log_density(problem, v), start, root, 1e-3, 1e-10
    )
    near = mode + 0.01 * np.vstack([np.zeros(len(mode)), root.T, -root.T])
    heights = log_density(problem, near)
    if not np.allclose(heights[0] - heights[1:], 0.01**2 / 2, rtol=0.2, atol=0):
        raise CheckFailed("the mode lies on a boundary or a corner, where there is no curvature")
    noise = _standard(request.size, len(mode), request.rng)
    values = mode + noise @ root.T
    density = log_density(problem, values)
    k = pareto_k(density + np.square(noise).sum(axis=1) / 2) if request.size >= 100 else np.nan
    warnings = cautions(problem, pooled, modes)
    if k > WORST_K or len(modes) > 1:
        warnings += (
            f"The quadratic approximation is poor here (Pareto k {k:.2f}, {len(modes)} modes "
            'found). Use method="auto" for the exact posterior.',
        )
    attrs = {"approximate": "a normal distribution at the mode", "pareto_k": k}
    return Result(Point(values, ()), {"lp": density}, attrs, warnings)


def _standard(size: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Normal draws with exactly zero mean and unit covariance, so a summary shows the mode."""
    noise = rng.standard_normal((size, width))
    if size < 10 * width:
        return noise
    noise -= noise.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(noise.T @ noise / (size - 1)), noise.T).T
