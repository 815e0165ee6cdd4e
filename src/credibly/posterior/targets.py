"""The rows that an answer averages over: the fitted ones, or a target population."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly.data.columns import Numbers
from credibly.data.frames import plain
from credibly.data.intake import empty_rows
from credibly.design import Rows, as_frame
from credibly.errors import ModelError, listing, rows_at_fault
from credibly.posterior.grouping import per_row
from credibly.posterior.linear_predictor import bars
from credibly.posterior.measures import Measure, with_stand_ins
from credibly.posterior.predictive import Predictive


class Target(NamedTuple):
    frame: pd.DataFrame  # the predictors, as the fit reads them
    table: pd.DataFrame  # any columns that may split the rows
    weights: np.ndarray
    notes: list[str]


def target_of(
    idata: xr.DataTree,
    source: Predictive,
    measure: Measure,
    data: object,
    weights: object,
    replaced: Collection[str],
) -> Target:
    """The complete rows of `data`, which need not have the columns that are to be `replaced`."""
    if data is None and weights is None:
        return Target(source.frame, source.frame, measure.weights(source.rows), [])
    table, sizes = sized_cells(source.frame if data is None else data, weights)
    table, sizes = table[sizes > 0], sizes[sizes > 0]
    filled = with_stand_ins(idata, table, measure, replaced)
    frame, complete, rows = source.read(filled)
    if not complete.any():
        raise ModelError("Every row of data= misses a predictor, so there is nothing to average.")
    if not complete.all():
        source.spec.design.warn_of_gaps(filled, frame)
    read = [name for name in frame if name in table and filled[name].equals(table[name])]
    table = table.assign(**{name: frame[name].array for name in read})
    notes = [f"over {complete.sum():,} given rows"] * (data is not None)
    notes += ["weighted"] * (weights is not None) + count_new_groups(source, frame, rows, True)
    sizes = measure.weights(rows) if weights is None else sizes[complete]
    return Target(frame[complete], table[complete], sizes, notes)


def sized_cells(cells: object, weights: object) -> tuple[pd.DataFrame, np.ndarray]:
    """A table without its wholly empty rows, and the size of each row."""
    table = as_frame(cells)
    given = per_row(np.ones(len(table)) if weights is None else weights, table, "weights")
    filled = ~empty_rows(table) if len(table.columns) else slice(None)
    return table[filled], _sizes(given[filled])


def _sizes(given: pd.Series) -> np.ndarray:
    column = plain(given.to_frame("weights"), "weights")
    sizes = Numbers(boolean=False).normalise(column).astype(float)
    if (faulty := ~(np.isfinite(sizes) & (sizes >= 0))).any():
        raise ModelError(f"Weights are numbers from zero up: see {rows_at_fault(given, faulty)}.")
    if not sizes.any():
        raise ModelError("No cell has a weight above zero, so there is nothing to average.")
    return sizes


def count_new_groups(
    source: Predictive, frame: pd.DataFrame, rows: Rows, allowed: bool
) -> list[str]:
    """Count each grouping's new groups. If all are new, their labels are probably misspelt."""
    counts = {}
    for _, bar, groups in bars(source.spec, rows) if source.groups == "fitted" else ():
        present = np.unique(groups.codes)
        if new := (present >= len(bar.levels)).sum():
            counts[bar.group] = f"{new:,} of {len(present):,} {bar.group} new"
        if 0 < new == len(present) and not allowed:
            given = frame[list(bar.grouping)].dropna().drop_duplicates().astype(str)
            raise ModelError(
                f"No cell's {bar.group!r} is a group that was fitted. The cells have "
                f"{listing(map(':'.join, given.to_numpy()), 4)}, and the fit has "
                f"{listing(bar.levels, 4)}. Spell them as the fit does, or give new_groups=True if "
                "they are all new."
            )
    return list(counts.values())
