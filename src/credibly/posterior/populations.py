"""Groups that the fit has not seen: drawn from their population, or integrated out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import combinations_with_replacement, cycle, repeat
from typing import Any

import numpy as np
import pandas as pd

from credibly.design import Rows, as_frame
from credibly.draws import quadrature
from credibly.errors import ModelError
from credibly.model import Linear, Spec
from credibly.posterior.linear_predictor import Arrays, Product, bar_terms, bars, levelled
from credibly.regression import Model
from credibly.terms import Groups, GroupTerm
from credibly.terms.latents import Levelled
from credibly.terms.membership import Members

type Streams = Callable[..., np.random.Generator]  # the random numbers for some whole numbers

_AND = " & "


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
    every = [block for _, block, _ in levelled(spec, rows)]
    for slot, block, groups in levelled(spec, rows):
        if slot != linear.slot:
            continue
        if not isinstance(block, GroupTerm):  # the population's products have its fitted levels
            if not (new := groups.codes >= block.shape[0]).any():
                continue
            groups = groups._replace(Z=groups.Z * new[:, None])
        codes, weights = zip(*block.memberships(groups), strict=True)
        found, places = [values[v.name] for v in block.multiplied], np.concatenate(codes)
        if places.max(initial=0) >= block.shape[0] or not all_rows:  # fetch only these groups
            term = every.index(block.leader)
            own = streams(term) if all_rows else partial(streams, term)
            found, places = effects(block, values, places, own)
        for part, weight in zip(np.split(places, len(codes)), weights, strict=True):
            for effect, z in zip(found, block.multipliers(values, groups), strict=True):
                yield Product(z if weight is None else z * weight, effect, part)


def effects(
    block: Levelled, values: Arrays, codes: np.ndarray, streams: Streams | np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each effect's draws for just these rows' groups, and each row's place among those groups.

    A new group gets a draw from the population, and a left-out level one given its relatives. A
    function for `streams` gives each its own random numbers, so that every chunk has its effects.
    """
    levels, (present, places) = block.shape[0], np.unique(codes, return_inverse=True)
    known, new = present[present < levels], present[present >= levels].tolist()
    found = [values[variable.name][:, known] for variable in block.multiplied]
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
    if block.relation:
        again = np.array(new) - levels
        own, spread = block.own_parts(values, again)
        drawn = drawn * spread + [values[v.name][:, again] for v in block.multiplied] - own
    return [np.hstack(pair) for pair in zip(found, drawn, strict=True)], places


def group_sds(spec: Spec, values: Arrays, rows: Rows) -> dict[str, np.ndarray]:
    """The sd over groups of each linear predictor that has any: sqrt of the sum of z' R R' z.

    Where two share effects, their correlation follows under the key `_pair`.
    """
    shared: dict[Levelled, dict[str, list[np.ndarray]]] = {}  # each slot's loadings
    for slot, block, groups in bars(spec, rows):
        if block.heavy_tailed:
            raise ModelError(
                f"Nothing is averaged over the heavy-tailed groups of {block.source}. Use "
                "groups='zero', or groups='fitted' with a new label to predict a new group."
            )
        spread, by_slot = _spread(block, groups), shared.setdefault(block.leader, {})
        own = loadings(block, values, [z * spread for z in block.multipliers(values, groups)])
        by_slot[slot] = list(map(np.add, own, by_slot.get(slot, repeat(0))))
    moments: dict[tuple[str, str], Any] = {}
    for by_slot in shared.values():
        for a, b in combinations_with_replacement(by_slot, 2):
            moments[a, b] = moments.get((a, b), 0) + sum(map(np.multiply, by_slot[a], by_slot[b]))
    sds = {a: np.sqrt(variance) for (a, b), variance in moments.items() if a == b}
    return sds | {
        _pair(a, b): own / (sds[a] * sds[b] + 1e-300) for (a, b), own in moments.items() if a != b
    }


def _pair(a: str, b: str) -> str:
    return _AND.join(sorted([a, b]))


def _slots(spreads: Arrays) -> list[str]:
    return [key for key in spreads if _AND not in key]


def _spread(block: GroupTerm, groups: Groups) -> np.ndarray | float:
    """The sd of each row's weighted sum of new groups' effects, where the term's own is one."""
    if not isinstance(groups, Members):
        return block.unit
    same = groups.members[:, :, None] == groups.members[:, None]
    return block.unit * np.sqrt(np.einsum("ia,iab,ib->i", groups.weights, same, groups.weights))


def loadings(block: Levelled, values: Arrays, columns: list[np.ndarray]) -> Iterator[np.ndarray]:
    """z' R: what each of a new group's standard normals adds to the rows, as (draws, rows or 1)."""
    if all(z.ndim == 1 and (z == z[:1]).all() for z in columns):
        columns = [z[:1] for z in columns]
    for column in block.reported_root(values).T:
        if all(z.ndim == 1 for z in columns):
            yield (np.column_stack(columns) @ column).T
        else:
            yield reduce(np.add, (z * e[:, None] for z, e in zip(columns, column, strict=True)))


def in_own_groups(
    inputs: Arrays, spreads: Arrays, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The inputs of rows that each belong to new groups of their own."""
    return moved(inputs, spreads, (rng.standard_normal(inputs[k].shape) for k in _slots(spreads)))


def nodes(
    inputs: Arrays, spreads: Arrays, sharpness: list[float], reach: float
) -> Iterator[tuple[float, Arrays]]:
    """Weights and inputs for an expectation over the groups, by `quadrature.over_normals`."""
    rule = quadrature.over_normals(sharpness[: len(_slots(spreads))], reach)
    for scores, weight in zip(*rule, strict=True):
        yield weight, moved(inputs, spreads, scores)


def moved(inputs: Arrays, spreads: Arrays, scores: Iterable) -> dict[str, np.ndarray]:
    """The inputs at an independent standard normal for each slot that has a spread."""
    slots = _slots(spreads)
    if len(slots) < len(spreads):
        scores = _correlated(slots, spreads, list(scores))
    return {**inputs, **{k: inputs[k] + z * spreads[k] for k, z in zip(slots, scores, strict=True)}}


def _correlated(slots: list[str], spreads: Arrays, scores: list) -> Iterator[np.ndarray]:
    """Through the correlations' Cholesky factor, whose entries differ by draw and row."""
    root: dict[str, list] = {}
    for slot in slots:
        row: list = []
        for other, above in root.items():
            left = spreads.get(_pair(slot, other), 0) - sum(map(np.multiply, row, above))
            row.append(left / above[-1])
        root[slot] = [*row, np.sqrt(np.maximum(1 - sum(entry**2 for entry in row), 1e-12))]
        yield sum(map(np.multiply, root[slot], scores))
