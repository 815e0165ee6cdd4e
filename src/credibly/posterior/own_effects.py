"""A row's likelihood with the effects of the groups that have no other row integrated out.

Leaving such a row out returns those effects to their population, or to what their relatives or
neighbours imply. That is too far for importance sampling, while the other parameters barely move
(Vehtari and others 2016).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import ndtri

from credibly.design import Rows
from credibly.draws import lattice
from credibly.families.likelihood import Likelihood
from credibly.families.links import Link
from credibly.model import Spec
from credibly.posterior import centres, populations
from credibly.posterior.linear_predictor import Arrays, levelled, on_rows
from credibly.posterior.weights import observations
from credibly.terms.latents import Levelled


def as_new_groups(spec: Spec, rows: Rows, fitted: Rows, most: int) -> Rows:
    """Give the codes of new groups to those that have at most `most` observations in `fitted`.

    A related level with such a code is drawn again given the others. One with no observation at
    all has been drawn like that already.
    """
    counts, matrices = observations(fitted.weights), dict(rows.matrices)
    for linear in {own.key: own for own in spec.parameters.linears}.values():
        arrays = list(rows.matrices[linear.key].arrays)
        for at, term in enumerate(linear.terms):
            if isinstance(term, Levelled) and (most or not term.relation):
                own, seen, levels = (
                    arrays[at],
                    fitted.matrices[linear.key].arrays[at],
                    term.shape[0],
                )
                scarce = np.bincount(seen.codes, counts * seen.Z.any(axis=1), levels) <= most
                new = (scarce & term.separable)[own.codes] & own.Z.any(axis=1)
                arrays[at] = own._replace(codes=own.codes + levels * new)
        matrices[linear.key] = rows.matrices[linear.key].with_first(arrays)
    return replace(rows, matrices=matrices)


def in_new_group(spec: Spec, rows: Rows) -> np.ndarray:
    found = np.zeros(len(rows), dtype=bool)
    for _, block, groups in levelled(spec, rows):
        found |= groups.codes >= block.shape[0]
    return found


def _as_fitted(spec: Spec, rows: Rows) -> Rows:
    """Undo `as_new_groups`."""
    matrices = {
        key: own.with_first(
            share._replace(codes=share.codes % term.shape[0])
            if isinstance(term, Levelled)
            else share
            for term, share in zip(spec.design.predictors[key].terms, own.arrays, strict=True)
        )
        for key, own in rows.matrices.items()
    }
    return replace(rows, matrices=matrices)


def _own_parts(spec: Spec, values: Arrays, rows: Rows) -> dict[str, list[np.ndarray]]:
    """By slot, what the new groups add to their means given all else, and its variance."""
    found: dict[str, list] = {}
    for slot, block, groups in levelled(spec, rows):
        new, codes = np.divmod(groups.codes, block.shape[0])
        if new.any():
            own, spread = block.own_parts(values, codes)
            columns = [z * new for z in block.multipliers(values, groups)]
            effect = sum(z * part for z, part in zip(columns, own, strict=True))
            variance = sum(z**2 for z in populations.loadings(block, values, columns)) * spread**2
            found[slot] = [a + b for a, b in zip(found.get(slot, (0, 0)), (effect, variance))]  # noqa: B905
    return found


def _axis(drawn: np.ndarray, effect: np.ndarray, sd: np.ndarray, noise: np.ndarray) -> lattice.Axis:
    """The row's likelihood is roughly a normal: its predictor's posterior over its prior."""
    mean, sd = drawn - effect, np.broadcast_to(sd, drawn.shape)
    some = slice(None, None, 1 + len(drawn) // 500)
    after, after_variance = _middle_and_variance(drawn[some])
    before, before_variance = _middle_and_variance((mean + sd * noise)[some])
    precision = (1 / after_variance - 1 / before_variance).clip(0)
    variance = 1 / (1 + precision * sd**2)
    score = precision * (after - mean) + (after - before) / before_variance
    z = np.divide(effect, sd, out=np.broadcast_to(noise, sd.shape).copy(), where=sd > 0)
    return lattice.Axis.through(z, sd * variance * score, np.sqrt(variance))


def _middle_and_variance(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the quartiles, since among few groups the draws have heavy tails."""
    lower, middle, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return middle, ((upper - lower) / (2 * ndtri(0.75))) ** 2 + 1e-200


def _of_normal(
    likelihood: Likelihood, inputs: Arrays, sds: Arrays, weights: np.ndarray
) -> np.ndarray:
    """The weighted likelihood is a normal curve in the mean, which the effects only widen."""
    (slot,), y = sds, cast(Link, likelihood.normal_scale).forward(inputs["y"])
    mean, sigma = centres.normal_parts(likelihood, inputs, {})
    peak, noise = weights * likelihood.logp({**inputs, slot: y}), sigma**2 / weights
    whole = noise + sds[slot] ** 2
    return peak - (np.log(whole / noise) + (y - mean) ** 2 / whole) / 2


def integrated_logp(spec: Spec, values: Arrays, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """(draws, rows): the log of the weighted likelihood's average over the new groups.

    `rows` come from `as_new_groups`, and `values` from a fit that has seen them.
    """
    inputs, parts = spec.row_inputs(values, _as_fitted(spec, rows)), _own_parts(spec, values, rows)
    means = {slot: inputs[slot] - effect for slot, (effect, _) in parts.items()}
    sds = {slot: np.sqrt(variance) for slot, (_, variance) in parts.items()}
    if spec.likelihood.normal_scale:
        return _of_normal(spec.likelihood, inputs | means, sds, rows.weights)
    noise = rng.standard_normal((len(parts), len(next(iter(values.values()))), 1))
    axes = [_axis(inputs[k], parts[k][0], sds[k], own) for k, own in zip(parts, noise, strict=True)]

    def integrand(which: np.ndarray) -> Callable[[list[np.ndarray]], np.ndarray]:
        own, spreads = on_rows(inputs | means, which), on_rows(sds, which)
        weights = rows.weights[which]
        return lambda z: weights * spec.likelihood.logp(populations.moved(own, spreads, z))

    return lattice.log_integrals(integrand, axes)
