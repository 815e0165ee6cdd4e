"""All that a design has learnt, and how that and its rows are stored."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from credibly.data.columns import Labels, Numbers
from credibly.data.intake import Column, Outcome
from credibly.data.times import UNITS, Times
from credibly.design.aliasing import Alias
from credibly.errors import ModelError
from credibly.formula.formulas import Formulas, parse
from credibly.formula.matrices import Matrix
from credibly.terms.scope import Memory, Scope

_LISTS = ("formulas", "names", "parameters", "columns")
_LEVELS = ("levels ", "groups ", "compared ", "outcome levels")  # keys of lists of labels
_DAMAGE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


@dataclass(frozen=True, eq=False)
class Learnt:
    """Enough to rebuild a design without its data. Names and shapes are derived, never stored."""

    trees: Formulas
    outcome: Outcome
    parameters: tuple[str, ...]  # the family's others
    types: dict[str, Column]
    memory: Memory
    dropped: int  # training rows, for missing values; wholly empty ones do not count
    aliases: dict[str, dict[str, Alias]]  # the columns that are left out, by formula and label
    normal: bool = False  # whether the family adds normal errors to the first formula

    @property
    def formulas(self) -> tuple[str, ...]:
        """The formulas as typed."""
        return self.trees.texts

    @property
    def variables(self) -> tuple[str, ...]:
        """Every column used."""
        return tuple(self.types)

    @property
    def times(self) -> dict[str, Times]:
        return {name: column for name, column in self.types.items() if isinstance(column, Times)}

    def scope(self, arrays: Mapping[str, Any], index: pd.Index) -> Scope:
        """Normalised, complete columns, ready for expressions."""
        operands = {name: self.types[name].operand(values) for name, values in arrays.items()}
        prefixes = tuple(f"{key}_" for key in (*self.trees.components, *self.trees.sides) if key)
        ordered = (k for k, own in self.types.items() if isinstance(own, Labels) and own.ordered)
        # An ordered outcome has these parameters only if they have formulas.
        unused = {"disc", "cs"} - {*self.trees.sides} if self.outcome == "ordered" else set()
        parameters = tuple(name for name in self.parameters if name not in unused)
        known = parameters, prefixes, self.trees.matrices, frozenset(ordered)
        return Scope(operands, index, self.memory, self.times, *known)

    def scope_of_no_rows(self) -> Scope:
        none = np.zeros(0, dtype=np.int64)
        arrays = {name: column.unpack(none) for name, column in self.types.items()}
        return self.scope(arrays, pd.RangeIndex(0))

    def pack(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """A normalised frame as numeric arrays: factors as codes, times as microseconds."""
        types = self.types
        return {name: types[name].pack(frame[name].array) for name in types if name in frame}

    def unpack(self, arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """The frame that `pack` was given, on a range index."""
        types = self.types
        try:
            columns = {name: types[name].unpack(arrays[name]) for name in types if name in arrays}
            return pd.DataFrame(columns, copy=False)
        except (TypeError, ValueError) as error:
            raise ModelError(f"The saved data do not match their model: {error}.") from None

    def to_dict(self) -> dict[str, Any]:
        """Everything that was learnt, as plain JSON values."""
        types = [
            {"name": name} | {part.name: getattr(column, part.name) for part in fields(column)}
            for name, column in self.types.items()
        ]
        saved = {
            "formulas": self.formulas,
            "outcome": self.outcome,
            "parameters": self.parameters,
            "columns": self.trees.family_columns,
            "names": self.trees.names,
            "types": types,
            "memory": self.memory.values,
            "dropped": self.dropped,
            "aliases": self.aliases,
        }
        if self.trees.curve:
            saved["nonlinear"] = True
        if self.trees.components:
            saved["components"] = self.trees.components
        if self.normal:
            saved["normal"] = True
        if matrices := self.trees.matrices:
            saved["matrices"] = {name: own.to_dict() for name, own in matrices.items()}
        return json.loads(json.dumps(saved, default=asdict))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Read it back. The formulas are checked like typed ones, and nothing in them runs."""
        try:
            return cls(**_fields(json.loads(json.dumps(saved, allow_nan=False))))
        except ModelError:
            raise
        except _DAMAGE as error:
            raise ModelError(
                f"The saved design is damaged or was edited ({error!r:.200}). Fit the model again."
            ) from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Learnt) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.formulas)


def _fields(saved: dict[str, Any]) -> dict[str, Any]:
    """Check the types of untrusted JSON. Raises a built-in error where they are wrong."""
    _expect(saved["outcome"] in get_args(Outcome.__value__), "outcome")
    _expect(type(saved["dropped"]) is int, "dropped")
    _expect(type(saved.get("normal", False)) is bool, "kind of errors")
    for key, value in saved["memory"].items():
        if key.startswith(_LEVELS):
            _expect(_is_list(value, str) and len(set(value)) == len(value), key)
        else:
            _expect(_is_numeric(value), key)
    levels = saved["memory"].get("outcome levels", "01")
    _expect(len(levels) == 2 or (len(levels) > 2 and saved["outcome"] != "binary"), "outcome")
    _expect(all(_is_list(saved[key], str) for key in _LISTS), "list of names")
    texts, names, parameters, columns = (tuple(saved.pop(key)) for key in _LISTS)
    matrices = {name: Matrix.from_dict(own) for name, own in saved.pop("matrices", {}).items()}
    nonlinear, components = bool(saved.pop("nonlinear", False)), saved.pop("components", [])
    _expect(_is_list(components, str), "components")
    trees = parse(texts, names, parameters, columns, (*matrices,), nonlinear, (*components,))
    trees = replace(trees, names=names, matrices=matrices)
    types = {entry.pop("name"): _column(entry) for entry in saved["types"]}
    aliases = {
        key: {label: _alias(**entry) for label, entry in own.items()}
        for key, own in saved.get("aliases", {}).items()
    }
    read = {"types": types, "memory": Memory(saved["memory"]), "aliases": aliases}
    return saved | read | {"trees": trees, "parameters": parameters}


def _alias(weights: dict[str, float], tolerance: float) -> Alias:
    _expect(_is_list([tolerance, *weights.values()], float), "alias")
    return Alias(weights, tolerance)


def _column(entry: dict[str, Any]) -> Column:
    if entry["kind"] == "labels":
        levels = entry["levels"]
        _expect(
            _is_list(levels, str, int, float, bool) and len(set(levels)) == len(levels), "levels"
        )
        return Labels(tuple(levels), bool(entry["ordered"]))
    if entry["kind"] == "time":
        times = Times(**entry)
        _expect(times.unit in UNITS and type(times.origin) in (int, type(None)), "time")
        # pandas would open a zone spelt `dateutil/<path>` as a file.
        _expect(not str(times.zone).startswith("dateutil") and bool(times.coding), "zone")
        return times
    _expect(entry["kind"] == "number", "kind")
    return Numbers(bool(entry["boolean"]))


def _is_list(value: Any, *types: type) -> bool:
    return type(value) is list and set(map(type, value)) <= set(types)


def _is_numeric(value: Any) -> bool:
    """Floats, in lists and dicts. A dict may also hold lists of labels or of positions."""
    if isinstance(value, dict):
        parts = (own for own in value.values() if not (_is_list(own, str) or _is_list(own, int)))
        return value.get("spread", 1) > 0 and all(map(_is_numeric, parts))
    return all(map(_is_numeric, value)) if isinstance(value, list) else type(value) is float


def _expect(good: bool, what: str) -> None:
    if not good:
        raise ValueError(f"bad {what}")
