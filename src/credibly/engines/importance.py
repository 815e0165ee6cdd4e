"""The importance engine: propose from the Laplace approximation, and correct by weights."""

import numpy as np

from credibly.engines import direct, nuts
from credibly.engines.contract import Request, Result
from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation
from credibly.inference.importance.resampling import Resampled, resample
from credibly.inference.latent.laplace import Mode
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.priors import univariate
from credibly.terms import Term

OPTIONS = ()
KNOWS = (Term,)
MOST = 1000  # parameters
MOST_WITH_GROUPS = 40  # beyond this, small errors in each group's proposal add up
LEAST_WITH_GROUPS = 0.15  # effective draws per proposal, below which NUTS is quicker


def objection(problem: Problem, automatic: bool = False) -> str | None:
    if direct.is_wanted(problem):
        return direct.objection(problem)
    parameters = problem.spec.parameters
    size = len(parameters.top_level) + problem.effects
    if size > MOST:
        return f"there are more than {MOST:,} parameters"
    if automatic and any(linear.shrinkage for linear in parameters.linears):
        return "the horseshoe's tails are too heavy for it"
    if automatic and parameters.blocks and size > MOST_WITH_GROUPS:
        return "there are too many group effects for it"
    return nuts.objection(problem)  # whose coordinates it uses for groups


def sample(problem: Problem, request: Request) -> Result:
    if direct.is_wanted(problem):
        return direct.sample(problem, request)
    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    if problem.spec.parameters.blocks:
        if len(modes) > 1:
            raise CheckFailed("the posterior has more than one mode")
        drawn, point = _with_groups(problem, modes[0], request)
    else:
        peaks = [mode.peak for mode in modes]
        drawn = resample(problem.log_density, peaks, problem.space, request.size, request.rng)
        point = Point(problem.space.constrain(drawn.points[drawn.picks]), ())
    warnings = cautions(problem, pooled, modes)
    return Result(point, {"lp": drawn.log_density}, drawn.attrs, warnings)


def _with_groups(problem: Problem, mode: Mode, request: Request) -> tuple[Resampled, Point]:
    """Propose in NUTS's coordinates, but with the hyperparameters' bounds in plain view."""
    from credibly.engines.nuts.transport import Transport  # Numba is slow to import

    transport, first = Transport(problem, mode), len(problem.space)
    centre, widths = np.zeros(transport.size), np.ones(transport.size)
    hyper = slice(first, len(transport.space))
    centre[hyper], widths[hyper] = mode.hyper, mode.hyper_sds

    def density(x: np.ndarray) -> np.ndarray:
        return transport.log_density((x - centre) / widths) - np.log(widths).sum()

    space = Transform([*[univariate("flat")] * first, *transport.space.priors[hyper]])
    drawn = resample(
        density,
        [Approximation(centre, np.diag(widths), 0)],
        space,
        request.size,
        request.rng,
        LEAST_WITH_GROUPS,
    )
    return drawn, transport.forward((drawn.points[drawn.picks] - centre) / widths)[0]
