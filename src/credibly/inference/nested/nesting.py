"""Whether a model's grouping factors lie one within another, and its rows in that order."""

from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from credibly.inference.problem import Problem
from credibly.terms.group import CentredGroupTerm, GroupTerm

TILE = 2048  # rows that are evaluated together, unless one group has more


class Factor(NamedTuple):
    """The blocks that share one set of groups. Only groups that have rows count."""

    blocks: tuple[int, ...]
    width: int  # effects of a group
    edges: np.ndarray  # where each group begins among the ordered rows, and where the last ends


def unknown_block(problem: Problem) -> str | None:
    """A term, if there is one, that is not independent normal effects for each of some groups."""
    blocks = (placed.block for placed in problem.spec.parameters.blocks)
    return next((b.source for b in blocks if type(b) not in (GroupTerm, CentredGroupTerm)), None)


def nested_blocks(problem: Problem) -> list[tuple[int, ...]] | None:
    """The blocks of each factor, outermost first; or None if some are crossed."""
    codes = [groups.codes for groups in problem.groups]
    counts = [np.count_nonzero(np.bincount(own)) for own in codes]
    order = sorted(range(len(codes)), key=counts.__getitem__)
    for outer, inner in pairwise(codes[index] for index in order):
        parents = np.zeros(inner.max() + 1, int)
        parents[inner] = outer
        if (parents[inner] != outer).any():
            return None
    return [tuple(same) for _, same in groupby(order, counts.__getitem__)]


class Nesting:
    def __init__(self, problem: Problem, blocks: list[tuple[int, ...]]) -> None:
        self.problem = problem
        codes = [problem.groups[own[0]].codes for own in blocks]
        self.order = np.lexsort(codes[::-1])
        self.factors = [
            Factor(
                own,
                sum(problem.groups[index].Z.shape[1] for index in own),
                np.flatnonzero(np.diff(groups[self.order], prepend=-1, append=-1)),
            )
            for own, groups in zip(blocks, codes, strict=True)
        ]

    @property
    def tiles(self) -> list[slice]:
        """Stretches of the ordered rows that hold whole outermost groups."""
        edges = self.factors[0].edges
        marks = np.arange(0, edges[-1], TILE)
        cuts = np.unique([*edges[np.searchsorted(edges, marks, "right") - 1], edges[-1]])
        return [slice(start, stop) for start, stop in pairwise(cuts)]

    def columns(self, factor: Factor) -> list[tuple[str, np.ndarray]]:
        """For each of a group's effects, the slot that it adds to and what multiplies it there."""
        placed, groups = self.problem.spec.parameters.blocks, self.problem.groups
        return [(placed[k].linear.slot, z) for k in factor.blocks for z in groups[k].Z.T]

    def scatter(
        self, factor: Factor, groups: slice, values: np.ndarray, effects: list[np.ndarray]
    ) -> None:
        """Write some groups' (draws, groups, width) values into each block's effects."""
        rows, start = self.order[factor.edges[groups]], 0
        for index in factor.blocks:
            own = self.problem.groups[index]
            levels = own.codes[rows]
            if (np.diff(levels) == 1).all():  # a slice is several times as fast
                levels = slice(levels[0], levels[-1] + 1)
            effects[index][:, levels] = values[..., start : (start := start + own.Z.shape[1])]
