"""What is learnt about each data column, so that new data are read in the same way."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from credibly.data import text
from credibly.data.factors import Factor, compact, factorise, label, labels_of, positions
from credibly.errors import ModelError, rows_at_fault

_TRUTH = {"true": 1.0, "false": 0.0}


def is_text(values: pd.Series) -> bool:
    return values.dtype.kind not in "bifmM"


@dataclass(frozen=True)
class Numbers:
    """A column of numbers or booleans."""

    boolean: bool
    kind: Literal["number"] = "number"

    def normalise(self, values: pd.Series) -> Any:
        """The numbers, in the caller's own memory if they need no converting."""
        if values.dtype.kind in "mM":
            raise ModelError(f"The column {values.name!r} held numbers at the fit, but now times.")
        if not is_text(values):
            dtype = {"b": bool, "i": np.int64, "f": np.float64}[values.dtype.kind]
            return values.to_numpy(dtype=dtype)
        codes, levels = factorise(values)
        numbers = [_TRUTH.get(text.fold(label(v)), text.as_number(label(v))) for v in levels]
        if (odd := np.array([*(n is None for n in numbers), False])[codes]).any():
            raise ModelError(
                f"The column {values.name!r} must hold numbers: see {rows_at_fault(values, odd)}."
            )
        return np.array([*numbers, None], dtype=np.float64)[codes]

    def operand(self, values: Any) -> np.ndarray:
        # Typed as at the fit, so that True and 1 get the same label.
        numbers = np.asarray(values)
        if numbers.dtype == bool:
            return numbers if self.boolean else numbers.astype(np.int64)
        return numbers == 1 if self.boolean and np.isin(numbers, (0, 1)).all() else numbers

    def pack(self, values: Any) -> np.ndarray:
        numbers = _read_only(values)
        return numbers.astype(np.int8) if numbers.dtype == bool else numbers

    def unpack(self, stored: np.ndarray) -> Any:
        return _read_only(self.operand(stored))


def _read_only(values: Any) -> np.ndarray:
    """A view through which a model and its fits can share memory."""
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Labels:
    """A column of levels, held as a Categorical of the user's own values."""

    levels: tuple[Any, ...]
    ordered: bool
    kind: Literal["labels"] = "labels"

    @cached_property
    def dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(list(self.levels), self.ordered)

    @cached_property
    def labels(self) -> list[str]:
        return labels_of(self.levels)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return positions(self.labels)

    @cached_property
    def _lookalikes(self) -> dict[Any, list[int]]:
        found: dict[Any, list[int]] = {}
        for at, name in enumerate(self.labels):
            found.setdefault(_essence(name), []).append(at)
        return found

    def normalise(self, values: pd.Series) -> pd.Categorical:
        """Match values to the levels. Those that are new become further categories."""
        if values.dtype is self.dtype:
            return values.array.copy()
        codes, levels = factorise(values)
        name = str(values.name)
        declared = set(levels) if isinstance(values.dtype, pd.CategoricalDtype) else set()
        codes, levels = compact(codes, levels)
        table = list(map(self._positions.get, labels_of(levels)))
        new: list[Any] = []
        misspelt: list[list[Any]] = []  # a value, and the levels that it resembles
        for at in [at for at, found in enumerate(table) if found is None]:
            near = self._near(levels[at], declared)
            if not near:
                table[at] = len(self.levels) + len(new)
                new.append(levels[at])
            elif len(near) > 1 or type(levels[at]) is type(self.levels[near[0]]) is str:
                misspelt.append([levels[at], *(self.levels[own] for own in near)])
            else:  # 7 for "007", or True for 1
                table[at] = near[0]
        if misspelt:
            raise text.alike(name, misspelt, {own[0]: own[1] for own in misspelt}, fitted=True)
        if not declared:
            text.check_spellings(name, labels_of(new))
        column = self.extended(new) if new else self
        return column.unpack(np.array([*table, -1])[codes])

    def _near(self, value: Any, declared: set[Any]) -> list[int]:
        """The levels that a value spells in another way, unless all are declared as text."""
        near = self._lookalikes.get(_essence(label(value)), [])
        spellings = [value, *(self.levels[at] for at in near)]
        return [] if all(isinstance(s, str) and s in declared for s in spellings) else near

    def extended(self, levels: list[Any]) -> Self:
        new = [level for level in levels if label(level) not in self._positions]
        return replace(self, levels=(*self.levels, *new))

    def operand(self, values: Any) -> Factor:
        if isinstance(values, pd.Categorical) and values.dtype is self.dtype:
            return Factor(values.codes, self.labels)
        return Factor.of(values)

    def pack(self, values: Any) -> np.ndarray:
        factor = self.operand(values)
        if factor.labels is self.labels:
            return factor.codes.astype(np.int32)
        table = np.array([*(self._positions.get(name, -2) for name in factor.labels), -1])
        codes = table[factor.codes].astype(np.int32)
        if (codes == -2).any():
            raise ModelError("These rows have new levels, which only a grown design can store.")
        return codes

    def unpack(self, stored: np.ndarray) -> pd.Categorical:
        return pd.Categorical.from_codes(np.array(stored), dtype=self.dtype)


def _essence(name: str) -> Any:
    """What `7`, `7.0` and `007` share, and `Male` and `male `, and `True` and `1`."""
    number = text.as_number(name)
    return _TRUTH.get(text.fold(name), text.squeeze(name)) if number is None else number
