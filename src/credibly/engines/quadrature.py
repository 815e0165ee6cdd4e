"""The quadrature engine: integrate out nested groups, draw the top level, then draw the groups."""

import numpy as np

from credibly.draws.quadrature import MOST_DIMENSIONS
from credibly.engines.contract import Request, Result
from credibly.errors import CheckFailed
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.nested.effects import draw_effects
from credibly.inference.nested.marginal import NestedMarginal
from credibly.inference.nested.nesting import Nesting, nested_blocks, unknown_block
from credibly.inference.nested.top_level import TopLevel, passes, rules_of
from credibly.inference.problem import Problem
from credibly.inference.stand_in.sampling import expected_evaluations, thinned
from credibly.model import Point

OPTIONS = ()
MOST_EFFECTS = 3  # on one row, each of which multiplies the nodes
MOST_PASSES = 10_000  # over the rows for the marginal, beyond which HMC is quicker
FEWEST_GROUPS, FEWEST_ROWS = 1000, 3000  # and below which it is


def objection(problem: Problem, automatic: bool = False) -> str | None:
    if not (problem.spec.parameters.blocks and len(problem.rows)):
        return "there are no groups to integrate out"
    if source := unknown_block(problem):
        return f"it does not know the term {source}"
    if (blocks := nested_blocks(problem)) is None:
        return "its grouping factors are crossed"
    widths = [sum(problem.groups[index].Z.shape[1] for index in own) for own in blocks]
    if max(widths) > MOST_DIMENSIONS or sum(widths) > MOST_EFFECTS:
        return f"a group has over {MOST_DIMENSIONS} effects, or a row over {MOST_EFFECTS}"
    if automatic and (problem.effects < FEWEST_GROUPS or len(problem.rows) < FEWEST_ROWS):
        return "there are too few groups or rows for it to be quickest"
    evaluations = expected_evaluations(len(problem.top_level_space), len(problem.rows))
    if automatic and evaluations * passes(rules_of(widths, 0)) > MOST_PASSES:
        return "there are too many parameters, or effects on a row, for it to be quickest"
    return None


def sample(problem: Problem, request: Request) -> Result:
    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    warnings = cautions(problem, pooled, modes)
    if len(modes) > 1:
        raise CheckFailed("the posterior has more than one mode")
    marginal = NestedMarginal(Nesting(problem, nested_blocks(problem) or []), modes[0])
    sampler = TopLevel(marginal, request.size, request.rng)
    drawn = thinned(sampler.draw(modes[0].top_level), request.size)
    top_level = problem.top_level_space.constrain(drawn.points[drawn.picks])
    if request.effects:
        effects = draw_effects(marginal, top_level, sampler.rules, request.rng)
    else:
        effects = tuple(np.empty((request.size, 0, own.Z.shape[1])) for own in problem.groups)
    return Result(Point(top_level, effects), {"lp": drawn.log_density}, drawn.attrs, warnings)
