"""From a grid of text cells to a table: find the header, then the numbers and the dates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from credibly.data.numerals import STORED_POINT, all_match, read_numbers
from credibly.data.text import CLEAR_DATE, DAY_OR_MONTH_FIRST
from credibly.errors import ModelError, listing

MOST_TITLES = 20
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
_DURATION = r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(\.\d+)?"  # as pandas writes one
_PARTS = r"^(\d+)\D+(\d+)\D+(\d+)"
_SUMMARY = r"(?i)((grand )?totals?|sum|mean|average):?"


@dataclass(frozen=True)
class Spelling:
    """How a file writes its numbers, dates and missing values. None stands for not stated."""

    decimal: str | None
    thousands: str | None
    dayfirst: bool | None
    na_values: Sequence[str]
    doubt_points: bool  # in this kind of file, 1.234 often means 1234


def table_of(cells: pd.DataFrame, spelling: Spelling, find_header: bool) -> pd.DataFrame:
    """Name and type the columns. Empty rows and columns, and row numbers, are left out."""
    cells = cells.astype("str").apply(lambda column: column.str.strip()).replace("", np.nan)
    cells = cells.dropna(how="all").dropna(how="all", axis="columns")
    if find_header:
        cells = cells.iloc[_titles(cells) :].dropna(how="all", axis="columns")
    if len(cells) < 2:
        raise ModelError("The file holds no table: it needs a header and at least one row.")
    na_values = [spelling.na_values] if isinstance(spelling.na_values, str) else spelling.na_values
    body = cells.iloc[1:].set_axis(_names(_as_shown(cells.iloc[0]), find_header), axis="columns")
    body = body.mask(body.isin(na_values)).reset_index(drop=True)
    _refuse_summary(body.iloc[:, 0])
    table = _typed(body, spelling)
    first = table.iloc[:, 0]
    # pandas and R write their row numbers first, under no name. `y ~ .` must not regress on them.
    numbered = pd.isna(cells.iloc[0, 0]) and first.dtype.kind == "i" and first.is_unique
    return table.iloc[:, 1:] if numbered else table


def is_title(filled: int, width: int) -> bool:
    """Whether a line that fills this many cells is too empty to be the header."""
    return filled == 1 or 2 * filled < width


def _titles(cells: pd.DataFrame) -> int:
    """The number of title rows, which a spreadsheet pads to full width."""
    top = cells.head(MOST_TITLES).notna().to_numpy()
    for place, row in enumerate(top):
        after_row_numbers = len(row) == 2 and not row[0]
        if after_row_numbers or not is_title(row.sum(), top.sum(axis=1).max()):
            return place
    return 0


def _names(header: pd.Series, check_text: bool) -> list[str]:
    given = header.dropna()
    if check_text and 2 * given.str.fullmatch(r"-?[\d.,]+").sum() >= len(given):
        raise ModelError(
            f"The header {listing(given)} looks like a row of numbers. Add a line of column names, "
            "or give skip=0 if these are the names, or separator= if the lines were split wrongly."
        )
    if (twice := given[given.duplicated()]).size:
        raise ModelError(f"More than one column is called {listing(twice.unique())}. Rename them.")
    return [name if pd.notna(name) else f"unnamed_{j}" for j, name in enumerate(header, 1)]


def _refuse_summary(first: pd.Series) -> None:
    """Refuse a row such as Total, or Mean above SD, at the foot of the table."""
    foot = first.tail(3 if len(first) > 10 else 1)
    for label in foot[foot.str.fullmatch(_SUMMARY)]:
        if (first == label).sum() == 1:
            raise ModelError(
                f"The row {label!r}, at the foot of the table, looks like a summary of the others. "
                "Delete it, or rename it if it is an observation."
            )


def _as_shown(cells: pd.Series) -> pd.Series:
    return cells.str.replace(STORED_POINT, ".")


def _typed(body: pd.DataFrame, spelling: Spelling) -> pd.DataFrame:
    """Numbers, truth values, durations or dates where every cell is one. The rest stay text."""
    filled = {str(name): column.dropna() for name, column in body.items()}
    typed = read_numbers(filled, spelling.decimal, spelling.thousands, spelling.doubt_points)
    dated = [n for n in filled if n not in typed and all_match(filled[n], DAY_OR_MONTH_FIRST)]
    # A column that fits both orders of day and month takes the one that the others need.
    shared = {True, False}.intersection(*(_orders(filled[name]) for name in dated))
    for name, cells in filled.items():
        if name in dated:
            typed[name] = _numeric_dates(cells, spelling.dayfirst, shared)
        elif name in typed:
            typed[name] = _compact_dates(cells, typed[name])
        elif all_match(cells, "(?i:true|false)"):
            truth = cells.str.lower() == "true"
            typed[name] = truth.astype("boolean") if len(cells) < len(body) else truth
        elif all_match(cells, _DURATION):
            typed[name] = pd.to_timedelta(cells)
        elif cells.str.fullmatch(f"{CLEAR_DATE}|{DAY_OR_MONTH_FIRST}").mean() > 0.5:
            typed[name] = _dates(cells, cells.where(cells.str.fullmatch(CLEAR_DATE)))
        else:
            typed[name] = _as_shown(body[name])
    return pd.DataFrame({name: typed[name].reindex(body.index) for name in filled})


def _compact_dates(cells: pd.Series, numbers: pd.Series) -> pd.Series:
    """Three or more numbers such as 20240131 are dates."""
    if not all_match(cells, _COMPACT_DATE) or cells.nunique() < 3:
        return numbers
    dates = pd.to_datetime(cells, format="%Y%m%d", errors="coerce")
    return numbers if dates.hasnans else dates


def _part(dates: pd.Series, place: int) -> pd.Series:
    return dates.str.replace(f"{_PARTS}.*", rf"\{place}", regex=True).astype(float)


def _orders(dates: pd.Series) -> set[bool]:
    """Whether the day can come first, and whether the month can."""
    distinct = dates.drop_duplicates()
    return {dayfirst for dayfirst in (True, False) if _part(distinct, 1 + dayfirst).max() <= 12}


def _numeric_dates(column: pd.Series, dayfirst: bool | None, shared: set[bool]) -> pd.Series:
    """Read dates such as 01/02/2024 in the one order that fits every cell, or every column."""
    first, second, year = (_part(column, place) for place in (1, 2, 3))
    orders = [order for order in shared or _orders(column) if dayfirst in (None, order)]
    unclear = ((first - second).abs() > 0) & (len(orders) == 2) | (year < 100)
    if dayfirst is None and unclear.any():
        raise ModelError(
            f"In column {column.name!r}, {column[unclear].iloc[0]!r} could be read as more than "
            "one date. Give dayfirst=True or dayfirst=False, or write dates like 2024-01-31."
        )
    if not orders:
        raise ModelError(
            f"Column {column.name!r} ({listing(column.unique(), 3)}) does not read as "
            "dates in one order of day and month. Check dayfirst=, or write them like 2024-01-31."
        )
    month_day = r"\2/\1" if orders[0] else r"\1/\2"
    # pandas reads year-first dates many times faster, but needs a short year to come last.
    order = rf"{month_day}/\3" if (year < 100).any() else rf"\3/{month_day}"
    return _dates(column, column.str.replace(_PARTS, order, regex=True))


def _dates(column: pd.Series, clear: pd.Series) -> pd.Series:
    """The dates in `clear`, which is `column` written so that each has one reading."""
    dates = pd.to_datetime(clear, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
    if (odd := column[dates.isna()]).size:
        raise ModelError(
            f"Column {column.name!r} holds dates, but also {listing(odd.unique())}. "
            "Write them all like 2024-01-31, or name the cells that are no dates in na_values=."
        )
    # pandas puts a two-digit year within 50 of this one, so a birth in 65 would be in 2065.
    if (ahead := column[(dates > pd.Timestamp.now()) & ~column.str.contains(r"\d{4}")]).size:
        raise ModelError(
            f"In column {column.name!r}, {ahead.iloc[0]!r} could be in this century or the last. "
            "Write the years in full, like 1965-01-31."
        )
    return dates
