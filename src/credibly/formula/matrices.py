"""The matrices that a formula names: kinships, maps of neighbours and contrasts."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

_PARTS = {"data": "<f8", "indices": "<i4", "indptr": "<i4"}


@dataclass(frozen=True, eq=False)
class Matrix:
    """Finite numbers. Labels are spelt as a factor's are, and a bare array has none."""

    values: sparse.csr_array
    rows: tuple[str, ...] | None
    columns: tuple[str, ...] | None

    def to_dict(self) -> dict[str, Any]:
        """As JSON values. The numbers are bytes in base 64, since there may be millions."""
        parts = {
            name: base64.b64encode(getattr(self.values, name).astype(dtype).tobytes()).decode()
            for name, dtype in _PARTS.items()
        }
        return {"shape": self.values.shape, "rows": self.rows, "columns": self.columns, **parts}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Raises a built-in error where the JSON is not what `to_dict` wrote."""
        parts = (np.frombuffer(base64.b64decode(saved[k]), v).copy() for k, v in _PARTS.items())
        values = sparse.csr_array(tuple(parts), shape=tuple(saved["shape"]))
        values.check_format()
        rows, columns = map(_labels, (saved["rows"], saved["columns"]), values.shape)
        if not np.isfinite(values.data).all():
            raise ValueError("bad matrix")
        return cls(values, rows, columns)


def _labels(saved: Iterable[object] | None, count: int) -> tuple[str, ...] | None:
    if saved is None:
        return None
    labels = tuple(map(str, saved))
    if not len(labels) == len(set(labels)) == count:
        raise ValueError("bad labels of a matrix")
    return labels
