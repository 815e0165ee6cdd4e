"""Where every engine starts its search over the group scales: at full pooling and at none.

If a predictor varies mostly between groups, its slope across groups can differ from its slope
within them. Each gives a mode: one with small group sds, and one with sds large enough to take up
the difference. No climb from one finds the other, and several sds may have to grow together.
"""

from collections.abc import Callable, Sequence

import numpy as np

from credibly.inference.latent.curvature import is_related
from credibly.inference.problem import Problem
from credibly.terms import Operator
from credibly.terms.scaling import effect_scale

FREE = 1000  # times the noise: the sd of effects that are as good as unpooled


def first_scales(problem: Problem, index: int, noise: float) -> np.ndarray:
    """A block's hyperparameters, such that each effect moves the rows by half of `noise`."""
    parameters, own = problem.spec.parameters, problem.groups[index]
    block, linear, _ = parameters.blocks[index]
    hyper = block.first_hyper(own.Z, noise)
    if isinstance(own, Operator) and len(own.matrices) > 1:  # each slot has its own units
        spreads = {each.slot: each.spread / linear.spread for each in parameters.linears}
        hyper[: len(own.slots)] *= [spreads[slot] for slot in own.slots]
    return hyper


def pooled_scales(problem: Problem, noises: Sequence[float]) -> np.ndarray:
    """All the hyperparameters, for a climb from the estimate without groups."""
    parts = (first_scales(problem, index, noise) for index, noise in enumerate(noises))
    return np.concatenate([np.zeros(0), *parts])


def try_unpooled(
    problem: Problem, noises: Sequence[float], climb: Callable[[np.ndarray], bool]
) -> None:
    """Climb from scales that set a formula's groups free; then each term's alone, if that mattered.

    `climb` takes the hyperparameters, and says whether it found a new mode.
    """
    placed, first = problem.spec.parameters.blocks, len(problem.space)
    grouped = [k for k, (b, _, _) in enumerate(placed) if b.shape[0] > 1 and not is_related(b)]

    def freed(indices: list[int]) -> np.ndarray:
        hyper = pooled_scales(problem, noises)
        for index in indices:
            block, _, span = placed[index]
            own, start = problem.groups[index], span.start - first
            codes = np.zeros(len(own.Z), int) if isinstance(own, Operator) else own.codes
            count = (
                own.slots.count(own.slots[0]) if isinstance(own, Operator) else len(block.sd_names)
            )
            sds = [FREE * noises[index] / effect_scale(z, codes) for z in own.Z.T[:count]]
            hyper[start : start + len(sds)] = sds
        return hyper

    # With its mean and its sigma both free, a group of one row would have no mode.
    for key in dict.fromkeys(placed[index].linear.key for index in grouped):
        own = [index for index in grouped if placed[index].linear.key == key]
        if climb(freed(own)) and len(own) > 1:
            for index in own:
                climb(freed([index]))
