"""What the search for modes says that the user should know: conflict, rival modes, separation."""

from collections.abc import Sequence

import numpy as np

from credibly.errors import ModelError, listing
from credibly.inference.approximation import Weighed
from credibly.inference.modes.starts import SUSPECT, Pooled, pool
from credibly.inference.problem import Problem

CONFLICT = 0.0003  # the tail probability of the estimate under a prior, below which they conflict
RIVAL = 0.05  # a mode's mass beside the heaviest's, from which it shifts the summary


def cautions(problem: Problem, pooled: Pooled, modes: Sequence[Weighed]) -> tuple[str, ...]:
    """`modes` come heaviest first."""
    shape = " ".join(filter(None, [_conflict(problem, pooled, len(modes)), rivals(modes)]))
    return tuple(filter(None, [shape, _separation(problem, pooled)]))


def rivals(modes: Sequence[Weighed]) -> str | None:
    count = sum(mode.log_mass > modes[0].log_mass + np.log(RIVAL) for mode in modes)
    if count < 2:
        return None
    return f"The posterior has {count} separate modes: look at its plot, and not only at its mean."


def _conflict(problem: Problem, pooled: Pooled, modes: int) -> str | None:
    parameters = problem.spec.parameters
    names, tails = list(parameters.population), pooled.tails()
    if parameters.blocks:
        # Groups make pooled estimates less sure than they look, and take some of sigma's share.
        fewest = min(block.shape[0] for block, _, _ in parameters.blocks)
        tails = pooled.tails(np.sqrt(max(problem.weights.sum() / max(fewest, 1), 1)))
        tails[parameters.scalar_span] = 1
    clashes = [
        f"{name} near {value:.4g}, against the prior {prior}"
        for name, value, prior, tail in zip(names, pooled.values, pooled.priors, tails, strict=True)
        if not prior.default and tail < (CONFLICT if modes < 2 else SUSPECT)
    ]
    if not clashes:
        return None
    more = f"; and {len(clashes) - 3} more" if len(clashes) > 3 else ""
    return (
        f"Prior and data conflict. The data alone put {'; '.join(clashes[:3])}{more}. "
        "Check each prior's units and scale."
    )


def _separation(problem: Problem, pooled: Pooled) -> str | None:
    likelihood, main = problem.spec.likelihood, problem.spec.parameters.spans[0]
    coarse = likelihood.discrete or likelihood.censored
    if not (pooled.unbounded.any() and coarse and len(problem.rows)):
        return None
    names = np.array(list(problem.spec.parameters.population))
    flat = np.array([not prior.proper for prior in pooled.priors])
    # A proper prior on one coefficient may be enough to hold the others.
    free = flat & pooled.unbounded
    if free.any() and (free := free & pool(problem, priors=True).unbounded).any():
        raise ModelError(
            f"The data set no limit on {listing(names[free])} (perfect separation), so a flat "
            "prior leaves no posterior. Give a proper one, such as 'normal(0, 2.5)'."
        )
    cause = ": some outcomes are predicted perfectly (separation)"
    cause = cause if likelihood.discrete else ": in some set of rows, every outcome is censored"
    return (
        f"The data set no limit on {listing(names[pooled.unbounded])}"
        f"{cause if pooled.unbounded[main].any() else ''}. The posterior is finite, but the prior "
        "decides its size."
    )
