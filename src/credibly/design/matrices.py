"""What a user gives as `matrices=`, read as labelled matrices."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.data.factors import Factor, cross, label
from credibly.errors import ModelError, listing
from credibly.formula.matrices import Matrix


def matrix_names(given: Any) -> tuple[str, ...]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ModelError("matrices is a dict from names in the formula to tables: {'A': frame}.")
    return tuple(given)


def read_matrix(name: str, given: Any) -> Matrix:
    """A DataFrame, a dict that lists each label's neighbours, or an array without labels."""
    if isinstance(given, Matrix):
        return given
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.dtype == object):
        return _of_neighbours(name, given)
    rows = columns = None
    if isinstance(given, pd.Series):
        given = given.to_frame()
    if isinstance(given, pd.DataFrame):
        rows, columns = _distinct(name, given.index), _distinct(name, given.columns)
    try:
        numbers = given if sparse.issparse(given) else np.asarray(given, dtype=float)
        numbers = numbers[:, None] if numbers.ndim == 1 else numbers
        values = sparse.csr_array(numbers, dtype=float, copy=True)
    except (TypeError, ValueError):
        raise ModelError(
            f"The matrix {name} must be a table of numbers, with any labels as its index and its "
            "columns' names. Read such a file with pd.read_csv(path, index_col=0). From pairs of "
            "neighbours, make each area's list: pairs.groupby('area')['neighbour'].agg(list)."
        ) from None
    if not np.isfinite(values.data).all():
        raise ModelError(f"The matrix {name} has missing or infinite entries. Fill them in.")
    return Matrix(values, rows, columns)


def _spelt(value: Any) -> str:
    """As a grouping spells its level. A tuple, as in a MultiIndex, is a level of `a:b`."""
    if isinstance(value, tuple) and value:
        return cross([Factor(np.zeros(1, int), [_spelt(own)]) for own in value]).labels[0]
    return label(value.item() if isinstance(value, np.generic) else value)


def _distinct(name: str, given: Iterable[Any]) -> tuple[str, ...]:
    labels = tuple(map(_spelt, given))
    if repeated := [own for own, count in Counter(labels).items() if count > 1]:
        raise ModelError(f"The matrix {name} has the labels {listing(repeated)} more than once.")
    return labels


def _of_neighbours(name: str, given: Mapping[Any, Any] | pd.Series) -> Matrix:
    """One where the row's label lists the column's. A label that is only listed has no entries."""
    pairs = list(given.items())
    if any(isinstance(v, str | Mapping) or not isinstance(v, Iterable) for _, v in pairs):
        raise ModelError(
            f"As a dict or Series, the matrix {name} lists each label's neighbours: "
            "{'a': ['b'], ...}. Give any other matrix as a DataFrame."
        )
    keys = _distinct(name, (key for key, _ in pairs))
    lists = [_distinct(name, dict.fromkeys(own)) for _, own in pairs]
    labels = tuple(dict.fromkeys([*keys, *(other for own in lists for other in own)]))
    at = {own: k for k, own in enumerate(labels)}
    rows = np.repeat(np.arange(len(lists)), [len(own) for own in lists])
    columns = np.array([at[other] for own in lists for other in own], dtype=int)
    values = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(at), len(at)))
    return Matrix(values, labels, labels)
