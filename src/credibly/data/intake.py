"""The one place where data come in: types are settled and incomplete rows are found."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from credibly.data import text
from credibly.data.columns import Labels, Numbers, is_text
from credibly.data.factors import compact, factorise, labels_of
from credibly.data.frames import plain
from credibly.data.times import Times, parse_dates
from credibly.errors import ModelError, unknown, warn
from credibly.formula import imputing
from credibly.formula.formulas import Formulas

type Outcome = Literal["number", "binary", "ordered", "categorical", "parts", "survival"]
type Column = Numbers | Times | Labels

CODED = ("binary", "ordered", "categorical")  # the outcomes whose values are levels
_WIDE = 50  # columns


def learn_columns(
    data: pd.DataFrame, formulas: Formulas, outcome: Outcome
) -> tuple[dict[str, Column], dict[str, Any], pd.Index, int]:
    """Each used column's type, the complete rows and their index, and how many were dropped."""
    raw = {name: _typed(data, name, formulas) for name in formulas.variables()}
    coded = {n: factorise(v) for n, v in raw.items() if is_text(v) or n in formulas.labels}
    for name, (codes, levels) in coded.items():  # before the row with the odd cell can be dropped
        _check_not_measurements(raw[name], codes, levels, formulas, outcome)
    needed = [name for name in raw if name not in formulas.optional]
    gaps = ((n, coded[n][0] < 0 if n in coded else pd.isna(raw[n].array)) for n in needed)
    found = {name: gap for name, gap in gaps if gap.any()}
    keep, dropped = _complete(
        data, found, lambda: imputing.advice(imputing.plan([formulas], raw, found), found)
    )
    if keep is not None:
        raw = {name: _kept(data, name, values, keep) for name, values in raw.items()}
    columns: dict[str, Column] = {}
    arrays = {}
    times = {n: v for n, v in raw.items() if v.dtype.kind in "mM" and n not in coded}
    for name, values in raw.items():
        if name in coded:
            codes, levels = coded[name]
            codes = codes if keep is None else codes[keep]
            columns[name], codes = _learn_labels(values, codes, levels, formulas, outcome)
            arrays[name] = columns[name].unpack(codes)
            continue
        if name in times:
            columns[name] = Times.learn(values, _company(name, times, formulas))
        else:
            columns[name] = Numbers(boolean=values.dtype.kind == "b")
        arrays[name] = columns[name].normalise(values)
    return columns, arrays, data.index if keep is None else data.index[keep], dropped


def _kept(data: pd.DataFrame, name: str, values: pd.Series, keep: np.ndarray) -> pd.Series:
    if values.dtype.kind == "f" and data[name].dtype.kind != "f":
        # Booleans and whole numbers were floats only for the sake of their gaps.
        again = plain(data.loc[keep, [name]], name)
        return values[keep] if is_text(again) else again
    return values[keep]


def _company(name: str, times: dict[str, pd.Series], formulas: Formulas) -> list[pd.Series]:
    """A column of times, with all those that meet other times in an expression if it does."""
    meetings = [met for names in formulas.companions() if len(met := times.keys() & names) > 1]
    shared = set().union(*meetings)
    return [times[other] for other in (shared if name in shared else [name])]


def read_columns(
    data: pd.DataFrame, columns: Mapping[str, Column], optional: frozenset[str]
) -> tuple[dict[str, Any], np.ndarray]:
    """New data in the fit's types, and which rows are complete."""
    for name in columns:
        if name not in data.columns:
            raise ModelError(f"The model needs {name!r}. {unknown('column', name, data.columns)}")
    ready = _plain_numbers(data, columns)
    arrays, incomplete = {}, np.zeros(len(data), dtype=bool)
    for name, column in columns.items():
        arrays[name] = ready.get(name)
        if name not in ready:
            arrays[name] = column.normalise(plain(data, name, labels=isinstance(column, Labels)))
        if name not in optional:
            incomplete |= pd.isna(arrays[name])
    return arrays, ~incomplete


def _plain_numbers(data: pd.DataFrame, columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    """Numbers that need no converting, in blocks: in a wide table pandas is slow to give each."""
    found: dict[str, np.ndarray] = {}
    if len(columns) > max(len(data), _WIDE) and data.columns.is_unique:
        numbers = data[[name for name, column in columns.items() if isinstance(column, Numbers)]]
        dtypes = numbers.dtypes
        for dtype in (np.float64, np.int64):
            block = numbers.loc[:, dtypes == dtype]
            found.update(zip(block.columns.tolist(), block.to_numpy().T, strict=True))
    return found


def _typed(data: pd.DataFrame, name: str, formulas: Formulas) -> pd.Series:
    values = plain(data, name, labels=name in formulas.labels)
    if not is_text(values) or name in formulas.labels:
        return values
    values = values if isinstance(values.dtype, pd.CategoricalDtype) else parse_dates(values)
    if name in formulas.optional and is_text(values):
        return pd.Series(Numbers(boolean=False).normalise(values), values.index, name=name)
    return values


def _complete(
    data: pd.DataFrame, gaps: dict[str, np.ndarray], advice: Callable[[], str]
) -> tuple[np.ndarray | None, int]:
    """The rows to keep, or None for all, and the number dropped that were not wholly empty."""
    if not gaps:
        return None, 0
    incomplete = np.logical_or.reduce(list(gaps.values()))
    if incomplete.all():
        causes = _causes(gaps, incomplete)
        raise ModelError(f"No row is complete. Values are missing: {causes}. Leave a column out.")
    return ~incomplete, warn_of_gaps(data, gaps, advice)


def warn_of_gaps(
    data: pd.DataFrame, gaps: Mapping[str, np.ndarray], advice: Callable[[], str] | None = None
) -> int:
    """Count, and tell of, the dropped rows, with `advice` if many. Wholly empty ones go quietly."""
    incomplete = np.logical_or.reduce(list(gaps.values()))
    lost = incomplete.copy()
    lost[incomplete] = ~empty_rows(data[incomplete])
    if dropped := int(lost.sum()):
        total = dropped + int((~incomplete).sum())
        causes = _causes(gaps, lost)
        more = f" {advice()}" if advice and dropped > imputing.MANY * total else ""
        warn(f"Dropped {dropped:,} of {total:,} rows with missing values: {causes}.{more}")
    return dropped


def _causes(gaps: Mapping[str, np.ndarray], rows: np.ndarray) -> str:
    counts = {name: int((gap & rows).sum()) for name, gap in gaps.items()}
    return ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)


def empty_rows(rows: pd.DataFrame) -> np.ndarray:
    """Which rows hold nothing in any column, as the spare rows of a spreadsheet do."""
    empty = np.ones(len(rows), dtype=bool)
    for _, values in rows.items():
        blank = values.isna().to_numpy()
        if is_text(values):
            blank = blank | np.fromiter(
                (isinstance(v, str) and not v.strip() for v in values), bool
            )
        if not (empty := empty & blank).any():
            break
    return empty


def _learn_labels(
    values: pd.Series,
    codes: np.ndarray,
    levels: Sequence[Any],
    formulas: Formulas,
    outcome: Outcome,
) -> tuple[Labels, np.ndarray]:
    name = str(values.name)
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    coded_outcome = outcome in CODED and formulas.left.y.value == name
    # An outcome's scale includes the declared values that nobody happened to give.
    whole_scale = coded_outcome and declared and (outcome == "ordered" or len(levels) == 2)
    if len(codes) and not whole_scale:
        codes, levels = compact(codes, levels)
    if values.dtype.kind == "f" and (values.abs() > 2**53).any():
        raise ModelError(
            f"The column {name!r} holds ids as floats too large to keep their last digits. "
            "Read it as text."
        )
    if _are_words(values, levels) and not declared and name not in formulas.enumerated:
        text.check_spellings(name, labels_of(levels))
    return Labels(tuple(levels), declared and bool(values.dtype.ordered)), codes


def _check_not_measurements(
    values: pd.Series,
    codes: np.ndarray,
    levels: Sequence[Any],
    formulas: Formulas,
    outcome: Outcome,
) -> None:
    unordered = outcome in ("binary", "categorical") and formulas.left.y.value == values.name
    if _are_words(values, levels) and values.name not in formulas.labels and not unordered:
        codes, levels = compact(codes, levels)
        text.check_not_measurements(values, codes, labels_of(levels))


def _are_words(values: pd.Series, levels: Sequence[Any]) -> bool:
    return values.dtype.kind not in "biufmM" and any(isinstance(level, str) for level in levels)
