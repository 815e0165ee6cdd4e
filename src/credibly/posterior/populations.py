"""Groups that the fit has not seen: drawn from their population, or integrated out."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from credibly.design import Rows, as_frame
from credibly.draws import quadrature
from credibly.model import Spec
from credibly.posterior.linear_predictor import Arrays, bar_terms, bars
from credibly.regression import Model
from credibly.terms import GroupTerm

type Streams = np.random.Generator | Callable[[int], np.random.Generator]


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
    for name in grouping - slopes:
        table[name] = model.frame[name].array.take(np.zeros(len(table), dtype=int))
    return design.read(table, response=response, weights=False)


def effects(
    block: GroupTerm, values: Arrays, codes: np.ndarray, streams: Streams
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each effect's draws for just these rows' groups, and each row's place among those groups.

    A new group gets a draw from the population. A function for `streams` gives each its own random
    numbers, so that it has the same effects in every chunk.
    """
    (levels, width), (present, places) = block.shape, np.unique(codes, return_inverse=True)
    known, new = present[present < levels], present[present >= levels].tolist()
    found = [values[variable.name][:, known] for variable in block.effects]
    if not new:
        return found, places
    root = block.reported_root(values)
    if isinstance(streams, np.random.Generator):
        scores = streams.standard_normal((len(root), width, len(new)))
    else:
        scores = np.stack([streams(code).standard_normal(root.shape[:2]) for code in new], -1)
    drawn = np.einsum("dij,djg->idg", root, scores, optimize=width > 1)
    return [np.hstack(pair) for pair in zip(found, drawn, strict=True)], places


def group_sds(spec: Spec, values: Arrays, rows: Rows) -> dict[str, np.ndarray]:
    """The sd over groups of each linear predictor that has any: sqrt of the sum of z' R R' z."""
    variances: dict[str, np.ndarray] = {}
    for slot, block, groups in bars(spec, rows):
        Z = groups.Z[:1] if (groups.Z[:1] == groups.Z).all() else groups.Z
        own = sum((Z @ column) ** 2 for column in block.reported_root(values).T)
        variances[slot] = variances.get(slot, 0) + np.transpose(own)
    return {slot: np.sqrt(variance) for slot, variance in variances.items()}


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
