"""Tables of any library as pandas frames, and their columns in plain types."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from credibly.errors import ModelError


def as_frame(data: Any) -> pd.DataFrame:
    """Give a table as a pandas frame whose column names are text.

    Parameters
    ----------
    data
        A pandas or Polars frame, an Arrow table, a dict of columns or a list of rows. A dict of
        single values is one row, and so is a Series on text labels. Any other is one column.

    Examples
    --------
    >>> as_frame({"x": [1, 2], "g": "a"}).shape
    (2, 2)
    """
    if isinstance(data, pd.Series) and data.index.inferred_type != "string":
        data = data.to_frame()
    elif isinstance(data, pd.Series):
        data = pd.DataFrame([data.to_dict()], pd.Index([data.name or 0], tupleize_cols=False))
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        data = pd.DataFrame(data)
    elif isinstance(data, Mapping):
        one_row = bool(data) and not any(map(types.is_list_like, data.values()))
        try:
            data = pd.DataFrame([data] if one_row else dict(data))
        except (ValueError, TypeError) as error:
            raise ModelError(f"The dict does not make a table: {error}.") from None
    elif hasattr(data, "to_pandas"):
        # A Polars Categorical, unlike an Enum, has no declared order of levels.
        schema = data.schema if isinstance(getattr(data, "schema", None), Mapping) else {}
        unordered = [name for name, kind in schema.items() if str(kind).startswith("Categorical")]
        data = data.to_pandas()
        data = data.astype(dict.fromkeys(unordered, "str")) if unordered else data
    if not isinstance(data, pd.DataFrame):
        raise ModelError(
            "The data must be a pandas or Polars frame, an Arrow table or a dict of columns, "
            f"not {type(data).__name__}." + " cr.read_table reads a file." * isinstance(data, str)
        )
    if data.columns.inferred_type != "string":
        data = data.set_axis([str(name) for name in data.columns], axis=1)
    return data


def plain(frame: pd.DataFrame, name: str, *, labels: bool = False) -> pd.Series:
    """A column as NumPy numbers, booleans, times or spans where it is such, whatever its storage.

    Text and Categoricals are left as they are. So are whole numbers and booleans that serve as
    `labels`, since floats would merge long ids.
    """
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise ModelError(f"The data have {values.shape[1]} columns named {name!r}. Rename them.")
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype | pd.StringDtype | pd.DatetimeTZDtype):
        return values
    if isinstance(dtype, np.dtype) and dtype.kind in "bifmM":
        return values
    try:
        return _converted(values, labels)
    except (TypeError, ValueError, OverflowError, NotImplementedError) as error:
        raise ModelError(
            f"The column {name!r} holds neither numbers, text nor times ({error}). Convert it."
        ) from None


def _converted(values: pd.Series, labels: bool) -> pd.Series:
    if isinstance(values.dtype, pd.ArrowDtype):
        arrow = values.array.__arrow_array__().to_pandas(integer_object_nulls=labels)
        frame = pd.DataFrame({values.name: arrow.array}, index=values.index)
        return plain(frame, values.name, labels=labels)
    kind = types.infer_dtype(values, skipna=True)
    if kind == "period":
        return values.infer_objects().dt.to_timestamp()
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(values)
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(values)
    if kind in ("boolean", "integer") and labels:
        return values
    if kind == "boolean" and not values.hasnans:
        return values.astype(bool)
    if kind == "integer" and not values.hasnans and (values < 2**63).all():
        return values.astype(np.int64)
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty"):
        numbers = values.to_numpy(dtype=np.float64, na_value=np.nan)
        return pd.Series(numbers, index=values.index, name=values.name)
    if kind == "complex":
        raise TypeError("they are complex numbers")
    if kind == "string":
        return values.astype("str")
    values.unique()  # raises for lists and dicts
    return values
