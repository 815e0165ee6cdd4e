"""Groups that the fit has not seen: drawn from their population, or integrated out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd

from credibly.design import Rows, as_frame
from credibly.draws import quadrature
from credibly.model import Linear, Spec
from credibly.posterior.linear_predictor import Arrays, Product, bar_terms, bars
from credibly.regression import Model
from credibly.terms import Groups, GroupTerm
from credibly.terms.membership import Members

type Streams = Callable[..., np.random.Generator]  # the random numbers for some whole numbers


def read(model: Model, data: object, response: bool) -> tuple[pd.DataFrame, np.ndarray, Rows]:
    """Read new rows whose groups are to be integrated out, and so need not be named."""
    design, table = model.spec.design, as_frame(data).copy(deep=False)
    found = design.read(table, response=response, groups=False, weights=False)
    # Varying slopes still need their columns, and any one group stands in for the rest.
    grouping: set[str] = set()
    slopes = set(found[0].columns)
    for bar in bar_terms(model.spec):
        grouping.update(bar.grouping)
        slopes |= bar.columns.difference(bar.grouping)
        if bar.bar.multiple:  # it matters which of a row's memberships are the same
            slopes.update(bar.grouping)
            absent = [name for name in bar.grouping if name not in table]
            table = table.assign(**dict(zip(absent, cycle(bar.levels[::-1]))))
    for name in grouping - slopes:
        table[name] = model.frame[name].array.take(np.zeros(len(table), dtype=int))
    return design.read(table, response=response, weights=False)


def products(
    spec: Spec, linear: Linear, rows: Rows, values: Arrays, streams: Streams, all_rows: bool
) -> Iterator[Product]:
    """The groups' parts of one linear predictor, with a draw from the population for a new group.

    `all_rows` says that no other chunk of these draws has a row of the same groups.
    """
    every = [block for _, block, _ in bars(spec, rows)]
    for slot, block, groups in bars(spec, rows):
        if slot != linear.slot:
            continue
        codes, weights = zip(*block.memberships(groups), strict=True)
        found, places = [values[v.name] for v in block.effects], np.concatenate(codes)
        if places.max(initial=0) >= block.shape[0] or not all_rows:  # fetch only these groups
            term = every.index(block.leader)
            own = streams(term) if all_rows else partial(streams, term)
            found, places = effects(block, values, places, own)
        for part, weight in zip(np.split(places, len(codes)), weights, strict=True):
            for effect, z in zip(found, block.multipliers(values, groups), strict=True):
                yield Product(z if weight is None else z * weight, effect, part)


def effects(
    block: GroupTerm, values: Arrays, codes: np.ndarray, streams: Streams | np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each effect's draws for just these rows' groups, and each row's place among those groups.

    A new group gets a draw from the population. A function for `streams` gives each its own random
    numbers, so that it has the same effects in every chunk.
    """
    levels, (present, places) = block.shape[0], np.unique(codes, return_inverse=True)
    known, new = present[present < levels], present[present >= levels].tolist()
    found = [values[variable.name][:, known] for variable in block.effects]
    if not new:
        return found, places
    root = block.reported_root(values)

    def standard(rng: np.random.Generator, count: int) -> np.ndarray:
        scores = rng.standard_normal((len(root), root.shape[2], count))
        return scores * block.tails(values, count, rng)[:, None] if block.heavy_tailed else scores

    if isinstance(streams, np.random.Generator):
        scores = standard(streams, len(new))
    else:
        scores = np.concatenate([standard(streams(code), 1) for code in new], axis=-1)
    drawn = np.einsum("dij,djg->idg", root, scores, optimize=root.shape[2] > 1)
    return [np.hstack(pair) for pair in zip(found, drawn, strict=True)], places


def group_sds(spec: Spec, values: Arrays, rows: Rows) -> dict[str, np.ndarray]:
    """The sd over groups of each linear predictor that has any: sqrt of the sum of z' R R' z."""
    loadings: dict[tuple[str, GroupTerm], list[np.ndarray]] = {}
    for slot, block, groups in bars(spec, rows):
        own = list(_loadings(block, values, groups))
        before = loadings.get((slot, block.leader), [0] * len(own))
        loadings[slot, block.leader] = [a + b for a, b in zip(before, own, strict=True)]
    variances: dict[str, np.ndarray] = {}
    for (slot, _), own in loadings.items():
        variances[slot] = variances.get(slot, 0) + sum(z**2 for z in own)
    return {slot: np.sqrt(variance) for slot, variance in variances.items()}


def _spread(block: GroupTerm, groups: Groups) -> np.ndarray | float:
    """The sd of each row's weighted sum of new groups' effects, where the term's own is one."""
    if not isinstance(groups, Members):
        return block.unit
    same = groups.members[:, :, None] == groups.members[:, None]
    return block.unit * np.sqrt(np.einsum("ia,iab,ib->i", groups.weights, same, groups.weights))


def _loadings(block: GroupTerm, values: Arrays, groups: Groups) -> Iterator[np.ndarray]:
    """z' R: what each of a new group's standard normals adds to the rows, as (draws, rows or 1)."""
    spread = _spread(block, groups)
    columns = [z * spread for z in block.multipliers(values, groups)]
    if all(z.ndim == 1 and (z == z[:1]).all() for z in columns):
        columns = [z[:1] for z in columns]
    for column in block.reported_root(values).T:
        if all(z.ndim == 1 for z in columns):
            yield (np.column_stack(columns) @ column).T
        else:
            yield sum(z * entry[:, None] for z, entry in zip(columns, column, strict=True))


def in_own_groups(
    inputs: Arrays, spreads: Arrays, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The inputs of rows that each belong to new groups of their own."""
    return _moved(inputs, spreads, (rng.standard_normal(inputs[slot].shape) for slot in spreads))


def nodes(
    inputs: Arrays, spreads: Arrays, sharpness: list[float], reach: float
) -> Iterator[tuple[float, Arrays]]:
    """Weights and inputs for an expectation over the groups, by `quadrature.over_normals`."""
    for scores, weight in zip(*quadrature.over_normals(sharpness, reach), strict=True):
        yield weight, _moved(inputs, spreads, scores)


def _moved(inputs: Arrays, spreads: Arrays, scores: Iterable) -> dict[str, np.ndarray]:
    return {
        **inputs,
        **{k: inputs[k] + z * spreads[k] for k, z in zip(spreads, scores, strict=True)},
    }
