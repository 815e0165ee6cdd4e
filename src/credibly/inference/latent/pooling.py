"""Where every engine starts its search over the group scales: at full pooling and at none.

If a predictor varies mostly between groups, its slope across groups can differ from its slope
within them. Each gives a mode: one with small group sds, and one with sds large enough to take up
the difference. No climb from one finds the other, and several sds may have to grow together.
"""

from collections.abc import Iterator, Sequence, Sized

import numpy as np

from credibly.inference.problem import Problem
from credibly.terms.scaling import effect_scale

FREE = 1000  # times the noise: the sd of effects that are as good as unpooled


def first_scales(problem: Problem, index: int, noise: float) -> np.ndarray:
    """A block's hyperparameters, such that each effect moves the rows by half of `noise`."""
    return problem.spec.parameters.blocks[index].block.first_hyper(problem.groups[index].Z, noise)


def pooled_scales(problem: Problem, noises: Sequence[float]) -> np.ndarray:
    """All the hyperparameters, for a climb from the estimate without groups."""
    parts = (first_scales(problem, index, noise) for index, noise in enumerate(noises))
    return np.concatenate([np.zeros(0), *parts])


def unpooled_scales(
    problem: Problem, noises: Sequence[float], found: Sized
) -> Iterator[np.ndarray]:
    """Hyperparameters that set a formula's groups free; then each term's alone, if that mattered.

    `found` is the caller's modes, which it adds to after each climb.
    """
    placed, first = problem.spec.parameters.blocks, len(problem.space)
    grouped = [k for k, (b, _, _) in enumerate(placed) if b.shape[0] > 1]

    def freed(indices: list[int]) -> np.ndarray:
        hyper = pooled_scales(problem, noises)
        for index in indices:
            groups, start = problem.groups[index], placed[index].span.start - first
            sds = [FREE * noises[index] / effect_scale(z, groups.codes) for z in groups.Z.T]
            hyper[start : start + len(sds)] = sds
        return hyper

    # With its mean and its sigma both free, a group of one row would have no mode.
    for key in dict.fromkeys(placed[index].linear.key for index in grouped):
        own, before = [index for index in grouped if placed[index].linear.key == key], len(found)
        yield freed(own)
        if len(own) > 1 and len(found) > before:
            yield from (freed([index]) for index in own)
