"""What the importance and PyMC engines do for a model that they cannot climb by its slopes."""

import numpy as np

from credibly.engines.contract import Request, Result
from credibly.inference.approximation import Density, weighty
from credibly.inference.direct import Direct, is_wavy, objection
from credibly.inference.importance.recentring import recentred
from credibly.inference.importance.resampling import LEAST, resample
from credibly.inference.modes.cautions import RIVAL, cautions
from credibly.inference.modes.starts import Pooled
from credibly.inference.problem import Problem
from credibly.terms import Block, Field
from credibly.terms.term import Draws

MOST_MODES = 3  # that chains are run from


def is_wanted(problem: Problem) -> bool:
    """Whether importance sampling should use the terms' own values, as it must or as is quicker."""
    parameters = problem.spec.parameters
    if not all(isinstance(term, Field) for term in parameters.others):
        return True
    return bool(problem.spec.curve) and not (parameters.blocks or objection(problem))


def sample(problem: Problem, request: Request) -> Result:
    """Importance sampling of the whole model."""
    model = Direct(problem)
    settings = model.space, request.size, request.rng, LEAST / 2
    density: Density = model.log_density
    if any(isinstance(term, Block) for term in model.terms):
        warp, peak = recentred(model)
        peaks, density = [peak], warp.log_density
        drawn = resample(density, peaks, *settings)
        x, log_jacobian = warp.unwarp(drawn.points)
        drawn = drawn._replace(points=x, log_density=drawn.log_density - log_jacobian[drawn.picks])
    else:
        peaks = model.modes()
        drawn = resample(density, peaks, *settings)
    values = {name: own[drawn.picks] for name, own in model.values(drawn.points).items()}
    priors = problem.space.priors
    pooled = Pooled(*model.estimates(peaks[0], density), priors, np.zeros(len(priors), bool))
    # Such likelihoods have minor modes of their own, which are no sign of conflict with a prior.
    warnings = cautions(problem, pooled, weighty(peaks, -np.log(RIVAL)))
    return Result(values, {"lp": drawn.log_density}, drawn.attrs, warnings)


def beginnings(problem: Problem, count: int, rng: np.random.Generator) -> list[tuple[Draws, float]]:
    """For each mode of a curve or a mixture without its effects: starting values, and its mass."""
    if not is_wavy(problem):
        return []
    model = Direct(problem, effects=False)
    found = []
    for centre, root, log_mass in weighty(model.rough_modes(), 6)[:MOST_MODES]:
        steps = rng.uniform(-1, 1, (count, len(centre))) * rng.choice([1, 1, 0.1], (count, 1))
        found.append((model.values(centre + steps @ root.T), log_mass))
    return found
