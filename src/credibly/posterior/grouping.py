"""Which group each row belongs to: under a `by=`, or among the rows that equal it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from credibly.design import as_frame
from credibly.errors import ModelError, listing, unknown
from credibly.posterior.predictive import Predictive

FEW = 12  # a measurement with no more distinct values is shown at each of them

type Names = str | Sequence[str] | None


class Grouping(NamedTuple):
    codes: np.ndarray  # for each complete row, a position in `labels`
    labels: pd.Index  # sorted, and named for the column; a MultiIndex for several columns


def grouping(predictive: Predictive, by: Any, data: object = None) -> Grouping:
    """Group the complete rows by a column's name, a list of names, a Series or an array.

    Rows that miss the value are a group of their own. Without `by`, all rows are one group.
    """
    if by is None:
        return Grouping(np.zeros(len(predictive.rows), dtype=int), pd.Index(["all"]))
    table = predictive.frame if data is None else as_frame(data)
    several = isinstance(by, list | tuple) and 0 < len(by) < len(table)
    keys = list(by) if several and all(isinstance(k, str | pd.Series) for k in by) else [by]
    own = (key if data is not None else _of_fitted_rows(key, table) for key in keys)
    columns = [per_row(key, table, "by").reset_index(drop=True) for key in own]
    columns = [_binned(column[predictive.complete]) for column in columns]
    grouped = columns[0].groupby(columns, sort=True, observed=True, dropna=False)
    return Grouping(grouped.ngroup().to_numpy(), grouped.size().index)


def split(frame: pd.DataFrame, names: list[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's set, and a row of these columns for each set, in order."""
    if not names:
        return np.zeros(len(frame), int), pd.DataFrame(index=range(1))
    columns = frame[names].reset_index(drop=True)
    sets = columns.groupby(names, observed=True, dropna=False).ngroup().to_numpy()
    return sets, columns.iloc[np.unique(sets, return_index=True)[1]].reset_index(drop=True)


def distinct(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct rows, and their positions. A few repeats are let be."""
    probe = frame.iloc[:: 1 + len(frame) // 20_000, :20]  # more columns only lessen the repeats
    if len(frame.columns) and probe.duplicated().mean() < 0.05:
        return np.arange(len(frame)), np.arange(len(frame))
    places = split(frame, list(frame.columns))[0]
    return places, np.unique(places, return_index=True)[1]


def names_in(frame: pd.DataFrame, names: Names, kind: str = "column") -> list[str]:
    """One name or several, each of which must be a column."""
    listed: list = [] if names is None else list(names) if is_list_like(names) else [names]
    if isinstance(names, pd.Series):
        raise ModelError(f"Give the name of a column, not its values: one of {listing(frame)}.")
    found = []
    for name in listed:
        plain = name if not isinstance(name, str) or name in frame else name.strip("`")
        if not isinstance(plain, str) or plain not in frame:
            raise unknown(kind, name, frame.columns)
        found.append(plain)
    return list(dict.fromkeys(found))


def per_row(given: Any, table: pd.DataFrame, keyword: str) -> pd.Series:
    """A column by name, or a value for each row. A Series is matched by its index."""
    index = table.index
    if isinstance(given, str):
        return table[names_in(table, given)[0]]
    if isinstance(given, pd.Series):
        values = given if given.index.equals(index) else _aligned(given, index, keyword)
    elif _is_vector(given):
        values = _as_series(given)
    else:
        raise ModelError(f"{keyword} is a column's name, a Series or an array, not {given!r:.60}.")
    if len(values) != len(index):
        raise ModelError(
            f"{keyword}= has {len(values)} values, but there are {len(index)} rows. If rows were "
            "dropped for missing values, pass a pandas Series on the data's own index."
        )
    return values.set_axis(index).rename(keyword if values.name is None else values.name)


def _aligned(values: pd.Series, index: pd.Index, keyword: str) -> pd.Series:
    # A fit keeps labels other than numbers and plain times as text.
    for labels in (values.index, values.index.map(str)):
        wanted = index if labels is values.index else index.map(str)
        if labels.is_unique and ((found := labels.get_indexer(wanted)) >= 0).all():
            return values.iloc[found]
    raise ModelError(
        f"The Series in {keyword}= must have each row's index label exactly once. Take it from the "
        f"rows' own table, or pass an array with a value for each of the {len(index)} rows."
    )


def _as_series(vector: Any) -> pd.Series:
    return pd.Series(vector.to_pandas() if hasattr(vector, "to_pandas") else vector)


def _is_vector(given: Any) -> bool:
    listed = isinstance(given, list | tuple)
    return not any(map(is_list_like, given)) if listed else np.ndim(given) == 1


def _of_fitted_rows(key: Any, frame: pd.DataFrame) -> Any:
    """A fit has left out the columns that it does not use, and the rows that miss a value."""
    if isinstance(key, str) and not {key, key.strip("`")} & set(frame):
        advice = f"A fit holds only the columns that it uses: pass by=frame[{key!r}]."
        raise ModelError(f"{unknown('column', key, frame.columns)} {advice}")
    index = frame.index
    if isinstance(key, pd.Series) or not _is_vector(key) or not 0 < len(index) < len(key):
        return key
    numbered = index.dtype.kind in "iu" and index.is_monotonic_increasing and index.is_unique
    # Labels that run from the first position to the last can only be positions.
    whole = numbered and (index[0], index[-1]) == (0, len(key) - 1)
    return _as_series(key).reset_index(drop=True) if whole else key


def _binned(values: pd.Series) -> pd.Series:
    measured = values.dtype.kind == "f" and (values % 1 > 0).any()
    if measured and values.nunique() > FEW:
        return pd.qcut(values, 4, duplicates="drop")
    return values
