"""A row's likelihood with the effects of the groups that have no other row integrated out.

Leaving such a row out returns those effects to their population, which is too far for importance
sampling. The other parameters barely move (Vehtari and others 2016).

Each draw's integral is a lattice rule, stretched by a Cauchy quantile function around the place
where the effects' posterior lies, and shifted so that one node is the draw's own effects. The
reciprocal of its result is then an exact importance weight, as in a pseudo-marginal sampler
(Andrieu and Roberts 2009): too few nodes add noise, which Pareto's k sees, and no bias.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from credibly.design import Rows
from credibly.model import Spec
from credibly.posterior import populations
from credibly.posterior.linear_predictor import Arrays, bars, on_rows
from credibly.posterior.weights import observations

FEWEST_NODES, MOST_NODES = 8, 512
TOLERANCE = 0.3  # the root mean square gap between two halves of the nodes, in the log integral
KOROBOV = 217  # its powers generate good lattices of 16 to 512 nodes in up to four dimensions
STRETCH = 2  # the Cauchy's scale, in posterior sds
REACH = 6  # population sds beyond the furthest draw, outside which there is no mass


def as_new_groups(spec: Spec, rows: Rows, fitted: Rows, most: int) -> Rows:
    """Give the codes of new groups to those that have at most `most` observations in `fitted`."""
    counts, matrices = observations(fitted.weights), {}
    for key, own in rows.matrices.items():
        terms, groups = spec.design.predictors[key].groups, []
        for term, share, seen in zip(terms, own.arrays, fitted.matrices[key].arrays, strict=False):
            levels = len(term.levels)
            scarce = np.bincount(seen.codes, counts, levels) <= most
            groups.append(share._replace(codes=share.codes + levels * scarce[share.codes]))
        matrices[key] = own.with_first(groups)
    return replace(rows, matrices=matrices)


def in_new_group(spec: Spec, rows: Rows) -> np.ndarray:
    found = np.zeros(len(rows), dtype=bool)
    for _, block, groups in bars(spec, rows):
        found |= groups.codes >= block.shape[0]
    return found


def _split(spec: Spec, rows: Rows) -> tuple[Rows, Rows]:
    """Undo `as_new_groups`: the rows as fitted, and with only their new groups' effects."""
    whole, alone = {}, {}
    for key, own in rows.matrices.items():
        fitted, masked = [], []
        for term, share in zip(spec.design.predictors[key].groups, own.arrays, strict=False):
            new, codes = np.divmod(share.codes, len(term.levels))
            fitted.append(share._replace(codes=codes))
            masked.append(share._replace(codes=codes, Z=share.Z * new[:, None]))
        whole[key] = own.with_first(fitted)
        alone[key] = own.with_first(masked)
    return replace(rows, matrices=whole), replace(rows, matrices=alone)


@dataclass(frozen=True)
class _Axis:
    """One linear predictor, as `mean + sd * z` with z standard normal. Arrays are (draws, rows)."""

    mean: np.ndarray
    sd: np.ndarray
    centre: np.ndarray  # roughly, of z given the draw's other parameters and the row
    width: np.ndarray
    angle: np.ndarray  # of the draw's own z
    reach: np.ndarray

    @classmethod
    def of(cls, drawn: np.ndarray, effect: np.ndarray, sd: np.ndarray, noise: np.ndarray) -> Self:
        """The row's likelihood is roughly a normal: its predictor's posterior over its prior."""
        mean, sd = drawn - effect, np.broadcast_to(sd, drawn.shape)
        some = slice(None, None, 1 + len(drawn) // 500)
        after, after_variance = _middle_and_variance(drawn[some])
        before, before_variance = _middle_and_variance((mean + sd * noise)[some])
        precision = (1 / after_variance - 1 / before_variance).clip(0)
        variance = 1 / (1 + precision * sd**2)
        score = precision * (after - mean) + (after - before) / before_variance
        centre, width = sd * variance * score, STRETCH * np.sqrt(variance)
        z = np.divide(effect, sd, out=np.broadcast_to(noise, sd.shape).copy(), where=sd > 0)
        reach = REACH + np.abs(z).max(axis=0, keepdims=True)
        return cls(mean, sd, centre, width, np.arctan((z - centre) / width), reach)

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(array[:, rows] for array in vars(self).values()))

    def node(self, turn: float) -> tuple[np.ndarray, np.ndarray]:
        """The predictor at this share of the way round from the draw, and its log weight."""
        tangent = np.tan(self.angle + np.pi * turn)
        z = self.centre + self.width * tangent
        weight = np.log(np.sqrt(np.pi / 2) * self.width * (1 + tangent**2)) - z**2 / 2
        inside = np.abs(z) < self.reach
        return self.mean + self.sd * (z * inside), np.where(inside, weight, -np.inf)


def _middle_and_variance(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the quartiles, since among few groups the draws have heavy tails."""
    lower, middle, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return middle, ((upper - lower) / (2 * ndtri(0.75))) ** 2 + 1e-200


def integrated_logp(spec: Spec, values: Arrays, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """(draws, rows): the log of the weighted likelihood's average over the new groups.

    `rows` come from `as_new_groups`, and `values` from a fit that has seen them.
    """
    fitted, alone = _split(spec, rows)
    inputs, sds = spec.row_inputs(values, fitted), populations.group_sds(spec, values, alone)
    effects: dict[str, np.ndarray] = {}
    for slot, block, groups in bars(spec, alone):
        if groups.Z.any():
            effects[slot] = effects.get(slot, 0) + block.contribution(values, groups)
    noise = rng.standard_normal((len(effects), len(next(iter(values.values()))), 1))
    axes = {
        slot: _Axis.of(inputs[slot], effect, sds[slot], own)
        for (slot, effect), own in zip(effects.items(), noise, strict=True)
    }

    def log_mean(which: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """The rule on some of the rows, with a node for each turn."""
        own = on_rows(inputs, which)
        taken, total = {slot: axis.take(which) for slot, axis in axes.items()}, -np.inf
        for turn in turns:
            weight: np.ndarray | float = 0.0
            for dimension, (slot, axis) in enumerate(taken.items()):
                own[slot], part = axis.node(turn * pow(KOROBOV, dimension, MOST_NODES) % 1)
                weight = weight + part
            term = rows.weights[which] * spec.likelihood.logp(own) + weight
            total = np.logaddexp(total, np.fmax(term, -np.inf))  # an undefined node has no mass
        return total - np.log(len(turns))

    nodes, unsettled = FEWEST_NODES // 2, np.arange(len(rows))
    with np.errstate(all="ignore"):
        found = log_mean(unsettled, np.arange(nodes) / nodes)
        while len(unsettled) and nodes < MOST_NODES:
            old, new = found[:, unsettled], log_mean(unsettled, (np.arange(nodes) + 0.5) / nodes)
            found[:, unsettled] = np.logaddexp(old, new) - np.log(2)
            gaps = np.minimum((old - new) ** 2, 9).mean(axis=0)
            nodes, unsettled = 2 * nodes, unsettled[gaps > TOLERANCE**2]
    return found
