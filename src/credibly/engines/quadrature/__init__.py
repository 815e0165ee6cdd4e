"""The quadrature engine: integrate out one factor's groups, draw the top level, then the groups."""

import numpy as np

from credibly.draws.quadrature import MOST_DIMENSIONS
from credibly.engines.contract import Request, Result
from credibly.engines.quadrature.rules import rule_of
from credibly.errors import CheckFailed
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.inference.stand_in.sampling import expected_evaluations, thinned
from credibly.model import Point
from credibly.terms.group import GroupTerm

OPTIONS = ()
MOST_PASSES = 25_000  # over the rows for the marginal, beyond which HMC is quicker
FEWEST_ROWS = 3000  # and below which it is
FEWEST_GROUPS = {1: 500, 2: 1500}  # by their effects. With fewer, a polynomial seldom fits


def objection(problem: Problem, automatic: bool = False) -> str | None:
    blocks = [placed.block for placed in problem.spec.parameters.blocks]
    if not (blocks and len(problem.rows)):
        return "there are no groups to integrate out"
    if others := [block for block in blocks if not isinstance(block, GroupTerm)]:
        return f"it does not know the term {others[0].source or 'for the horseshoe'}"
    (levels, *_), widths = shapes = np.transpose([block.shape for block in blocks])
    alike = (np.array_equal(own.codes, problem.groups[0].codes) for own in problem.groups)
    if np.ptp(shapes[0]) or not all(alike):
        return "there is more than one grouping factor"
    if widths.sum() > MOST_DIMENSIONS:
        return f"a group has over {MOST_DIMENSIONS} effects"
    if automatic and (levels < FEWEST_GROUPS[widths.sum()] or len(problem.rows) < FEWEST_ROWS):
        return "there are too few groups or rows for it to be quickest"
    evaluations = expected_evaluations(len(problem.top_level_space), len(problem.rows))
    if automatic and evaluations * len(rule_of(widths.sum(), 1).nodes) > MOST_PASSES:
        return "there are too many parameters for it to be quickest"
    return None


def sample(problem: Problem, request: Request) -> Result:
    from credibly.engines.quadrature.effects import draw_effects  # Numba is slow to import
    from credibly.engines.quadrature.marginal import Marginal
    from credibly.engines.quadrature.top_level import TopLevel

    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    warnings = cautions(problem, pooled, modes)
    if len(modes) > 1:
        raise CheckFailed("the posterior has more than one mode")
    marginal = Marginal(problem, modes[0])
    sampler = TopLevel(marginal, request.size, request.rng)
    drawn = thinned(sampler.draw(modes[0].top_level), request.size)
    top_level = problem.top_level_space.constrain(drawn.points[drawn.picks])
    if request.effects:
        effects = draw_effects(marginal, top_level, request.rng)
    else:
        effects = tuple(np.empty((request.size, 0, own.Z.shape[1])) for own in problem.groups)
    return Result(Point(top_level, effects), {"lp": drawn.log_density}, drawn.attrs, warnings)
