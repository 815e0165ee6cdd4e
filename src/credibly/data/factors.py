"""Factors as integer codes with text labels, and the matching of labels to known levels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Factor:
    """A label for each row. Some labels may be unused."""

    codes: np.ndarray
    labels: Sequence[str]

    @classmethod
    def of(cls, values: Any) -> "Factor":
        """An array's values as labels, in their declared or else their sorted order."""
        codes, levels = factorise(pd.Series(values))
        return cls(codes, labels_of(levels))

    def compact(self) -> "Factor":
        """Without the unused labels."""
        return Factor(*compact(self.codes, self.labels))

    def present(self) -> list[str]:
        """The labels that occur; with no rows, those that were declared."""
        return list((self.compact() if len(self.codes) else self).labels)

    def recode(self, known: Mapping[str, int]) -> tuple[np.ndarray, list[str]]:
        """Codes among the known levels, and the labels that had to be numbered after them."""
        present = self.compact()
        unseen = [name for name in present.labels if name not in known]
        new = positions(unseen, len(known))
        table = [new[name] if name in new else known[name] for name in present.labels]
        return np.array(table, dtype=np.int64)[present.codes], unseen


def factorise(values: pd.Series) -> tuple[np.ndarray, Sequence[Any]]:
    """Codes (-1 for missing or blank) and JSON-safe levels, in declared or else sorted order."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, found = values.array.codes, values.dtype.categories
    else:
        codes, found = pd.factorize(values, sort=values.dtype != object)
    levels = found.tolist()
    text_only = isinstance(found.dtype, pd.StringDtype) and all(map(str.strip, levels))
    if text_only or found.dtype.kind in "iu":
        return codes, levels
    levels = [_simple(value) for value in levels]
    distinct = {label(v): v for v in levels if not (isinstance(v, str) and not v.strip())}
    if values.dtype == object:
        distinct = dict(sorted(distinct.items(), key=lambda v: (isinstance(v[1], str), v[1])))
    elif len(distinct) == len(levels):
        return codes, levels
    at = positions(distinct)
    return np.array([*(at.get(label(v), -1) for v in levels), -1])[codes], list(distinct.values())


def _simple(value: Any) -> Any:
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, float) and np.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, int) else str(value)


def compact[T](codes: np.ndarray, levels: Sequence[T]) -> tuple[np.ndarray, Sequence[T]]:
    """Leave out the levels that no row has; -1 stays a gap. The cost follows the rows."""
    if len(levels) > len(codes):
        used = np.unique(codes[codes >= 0])
        return np.where(codes < 0, -1, used.searchsorted(codes)), [levels[at] for at in used]
    present = np.zeros(len(levels) + 1, dtype=bool)
    present[codes] = True
    if present[:-1].all():
        return codes, levels
    renumbered = np.append(present[:-1].cumsum() - 1, -1)
    return renumbered[codes], [levels[at] for at in np.flatnonzero(present[:-1]).tolist()]


def label(value: object) -> str:
    """The one spelling of a level: 308, 308.0 and "308" share it."""
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return str(int(value))
    single = np.float32(value)  # 30.8 stored in single precision is 30.799999237060547
    return str(single) if float(single) == value else f"{value:.15g}"  # 0.1 + 0.2 is 0.3, as in R


def labels_of(values: Iterable[object]) -> list[str]:
    return [value if type(value) is str else label(value) for value in values]


def positions(labels: Iterable[str], start: int = 0) -> dict[str, int]:
    return {name: at for at, name in enumerate(labels, start)}


def cross(factors: Sequence[Factor]) -> Factor:
    """The combinations that occur, labelled `A:a`."""
    if len(factors) == 1:
        return factors[0]
    return reduce(_pair, map(_unambiguous, factors))


def _unambiguous(factor: Factor) -> Factor:
    # Unquoted, ("a:b", "c") and ("a", "b:c") would be one group.
    factor = factor.compact()
    return Factor(factor.codes, [repr(s) if ":" in s or "'" in s else s for s in factor.labels])


def _pair(a: Factor, b: Factor) -> Factor:
    width = max(len(b.labels), 1)
    codes, cells = pd.factorize(a.codes.astype(np.int64) * width + b.codes, sort=True)
    return Factor(codes, [f"{a.labels[c // width]}:{b.labels[c % width]}" for c in cells.tolist()])
