"""Keep one mode for each hill of the posterior, however many climbs end on it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from credibly.inference.approximation import NEGLIGIBLE
from credibly.inference.latent import pooling
from credibly.inference.latent.laplace import Climber, Infeasible, Mode, climb, is_crowded, noises
from credibly.inference.problem import Problem

VALLEY = 1.0  # in the log density, less than which does not part two modes


def explore(
    found: list[Mode],
    problem: Problem,
    start: np.ndarray,
    pooled: float = 0,
    held: np.ndarray | None = None,
) -> None:
    """Climb from a start, if it is feasible, and add its mode unless that is already found."""
    with suppress(Infeasible):
        mode = climb(problem, problem.space, start, pooled, held)
        if not any(known.peak.holds(mode.centre) for known in found):
            _add(found, mode, partial(_in_sight, problem))


def _add(found: list[Mode], mode: Mode, joined: Callable[[Mode, Mode], bool]) -> bool:
    """Keep the higher of two ends on one hill, and say whether this hill is new."""
    same = next((k for k, own in enumerate(found) if joined(own, mode)), None)
    if same is None:
        found.append(mode)
    elif mode.log_density > found[same].log_density + VALLEY:
        found[same] = mode
    return same is None


def _in_sight(problem: Problem, one: Mode, other: Mode) -> bool:
    """Whether no valley lies between two ends of like scales. With effects, climbs end loosely."""
    if not len(one.effects) or np.any(np.abs(one.hyper - other.hyper) > 3 * one.hyper_sds):
        return False
    try:
        climber = _midway(problem, one, other)
    except Infeasible:
        return False
    centres, effects = (
        np.linspace(one.centre, other.centre, 9),
        np.linspace(one.effects, other.effects, 9),
    )
    heights = np.array(list(map(climber.height_at, centres, effects)))
    before, after = np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
    return bool(np.all(heights > np.minimum(before, after) - VALLEY))


def _midway(problem: Problem, one: Mode, other: Mode) -> Climber:
    middle = problem.top_level_space.constrain((one.top_level.centre + other.top_level.centre) / 2)
    start, effects = (one.centre + other.centre) / 2, (one.effects + other.effects) / 2
    crowded = is_crowded(problem, 0)
    return Climber(problem, problem.space, start, 0, crowded, middle[len(start) :], effects)


def explore_unpooled(found: list[Mode], problem: Problem) -> None:
    """Add the modes that are reached from scales so large that the groups are not pooled."""
    first, crowded = found[0], is_crowded(problem, 0)
    # Freeing effects always gains a chi-square. A mode with far larger sds would need much more,
    # and one step shows that, unless groups are so small that a scale could collapse.
    large_groups = problem.weights.sum() > 5 * problem.effects
    chance = problem.effects + 3 * np.sqrt(2 * problem.effects) if large_groups else 0.0

    def finds_more(values: np.ndarray) -> bool:
        with suppress(Infeasible):
            climber = Climber(
                problem, problem.space, first.centre, 0, crowded, values, first.effects
            )
            if climber.promise() < chance:
                return False
            climber.settle()
            return _add(found, climber.climbed(None), partial(_joined, problem))
        return False

    pooling.try_unpooled(problem, noises(problem), finds_more)


def _joined(problem: Problem, one: Mode, other: Mode) -> bool:
    """Whether two climbs ended on one hill. Along a ridge they can stop far apart."""
    if one.top_level.holds(other.top_level.centre, 3):
        return True
    if abs(one.log_density - other.log_density) > NEGLIGIBLE:  # the lower goes either way
        return False
    try:
        midway = _midway(problem, one, other)
        for _ in range(2):
            midway.settle()
            midway.blur()
        midway.settle()
    except Infeasible:
        return False
    return midway.log_density() > min(one.log_density, other.log_density) - VALLEY
