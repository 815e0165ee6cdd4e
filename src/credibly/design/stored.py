"""All that a design has learnt, and its form in JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, get_args

import numpy as np
import pandas as pd

from credibly.data.columns import Labels, Numbers
from credibly.data.intake import Column, Outcome
from credibly.data.times import UNITS, Times
from credibly.design.aliasing import Alias
from credibly.formula.formulas import Formulas, parse
from credibly.terms.scope import Memory, Scope

_LISTS = ("formulas", "parameters", "columns", "names")
_LEVELS = ("levels ", "groups ", "compared ", "outcome levels")  # keys of lists of labels


@dataclass(frozen=True)
class Learnt:
    """Enough to rebuild a design without its data. Names and shapes are derived, never stored."""

    formulas: tuple[str, ...]
    outcome: Outcome
    parameters: tuple[str, ...]
    columns: tuple[str, ...]  # those that the family reads
    names: tuple[str, ...]  # the columns that the formulas mention or that `.` covers
    types: dict[str, Column]
    memory: Memory
    dropped: int
    aliases: dict[str, dict[str, Alias]] = field(default_factory=dict)  # by formula and column

    @property
    def times(self) -> dict[str, Times]:
        return {name: column for name, column in self.types.items() if isinstance(column, Times)}

    def parsed(self) -> Formulas:
        return parse(self.formulas, self.names, self.parameters, self.columns)

    def scope(self, arrays: Mapping[str, Any], index: pd.Index) -> Scope:
        """Normalised, complete columns, ready for expressions."""
        operands = {name: self.types[name].operand(values) for name, values in arrays.items()}
        return Scope(operands, index, self.memory, self.times)

    def empty_scope(self) -> Scope:
        none = np.zeros(0, dtype=np.int64)
        arrays = {name: column.unpack(none) for name, column in self.types.items()}
        return self.scope(arrays, pd.RangeIndex(0))


def dump(learnt: Learnt) -> dict[str, Any]:
    types = [
        {"name": name} | {part.name: getattr(column, part.name) for part in fields(column)}
        for name, column in learnt.types.items()
    ]
    saved = vars(learnt) | {"types": types, "memory": learnt.memory.values}
    return json.loads(json.dumps(saved, default=asdict))


def load(saved: Mapping[str, Any]) -> Learnt:
    """Check the types of untrusted JSON. Raises a built-in error where they are wrong."""
    saved = json.loads(json.dumps(saved, allow_nan=False))
    _expect(saved["outcome"] in get_args(Outcome.__value__), "outcome")
    _expect(type(saved["dropped"]) is int, "dropped")
    for key, value in saved["memory"].items():
        if key.startswith(_LEVELS):
            _expect(_is_list(value, str) and len(set(value)) == len(value), key)
        else:
            _expect(_is_numeric(value), key)
    levels = saved["memory"].get("outcome levels", "01")
    _expect(len(levels) == 2 or (len(levels) > 2 and saved["outcome"] != "binary"), "outcome")
    for key in _LISTS:
        _expect(_is_list(saved[key], str), key)
    types = {entry.pop("name"): _column(entry) for entry in saved["types"]}
    lists = {key: tuple(saved[key]) for key in _LISTS}
    aliases = {
        key: {label: _alias(**entry) for label, entry in own.items()}
        for key, own in saved.get("aliases", {}).items()
    }
    built = {"types": types, "memory": Memory(saved["memory"]), "aliases": aliases}
    return Learnt(**saved | lists | built)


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
    if isinstance(value, dict):
        return value.get("spread", 1) > 0 and all(map(_is_numeric, value.values()))
    return all(map(_is_numeric, value)) if isinstance(value, list) else type(value) is float


def _expect(good: bool, what: str) -> None:
    if not good:
        raise ValueError(f"bad {what}")
