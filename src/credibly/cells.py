"""From a grid of text cells to a table: find the header, then the numbers and the dates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from credibly.design.text import CLEAR_DATE, DAY_OR_MONTH_FIRST
from credibly.errors import ModelError, listing

MOST_TITLES = 20
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])"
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

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ",") or self.thousands == (self.decimal or "."):
            raise ModelError(
                "decimal must be '.' or ',', and thousands another mark; "
                "for 1.234,5 give decimal=',' and thousands='.'."
            )


def table_of(cells: pd.DataFrame, spelling: Spelling, find_header: bool) -> pd.DataFrame:
    """Name and type the columns. Empty rows and columns, and row numbers, are left out."""
    cells = cells.astype("str").apply(lambda column: column.str.strip()).replace("", np.nan)
    cells = cells.dropna(how="all").dropna(how="all", axis="columns")
    if find_header:
        cells = cells.iloc[_titles(cells) :].dropna(how="all", axis="columns")
    if len(cells) < 2:
        raise ModelError("The file holds no table: it needs a header and at least one row.")
    na_values = [spelling.na_values] if isinstance(spelling.na_values, str) else spelling.na_values
    body = cells.iloc[1:].set_axis(_names(cells.iloc[0], find_header), axis="columns")
    body = body.mask(body.isin(na_values)).reset_index(drop=True)
    _refuse_summary(body.iloc[:, 0])
    table = pd.DataFrame({name: _typed(column, spelling) for name, column in body.items()})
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


def _typed(column: pd.Series, spelling: Spelling) -> pd.Series:
    """Numbers, truth values or dates where every cell is one. Any other column stays text."""
    cells = column.dropna()
    if _all_match(cells, _COMPACT_DATE) and cells.nunique() > 2:
        dates = pd.to_datetime(column, format="%Y%m%d", errors="coerce")
        if dates.count() == len(cells):
            return dates
    if (numbers := _numbers(column, cells, spelling)) is not None:
        return numbers
    if _all_match(cells, "(?i:true|false)"):
        truth = column.str.lower() == "true"
        return truth.astype("boolean").mask(column.isna()) if column.hasnans else truth
    if _all_match(cells, DAY_OR_MONTH_FIRST):
        return _numeric_dates(column, spelling.dayfirst)
    if cells.str.fullmatch(f"{CLEAR_DATE}|{DAY_OR_MONTH_FIRST}").mean() > 0.5:
        return _dates(column, column.where(column.str.fullmatch(CLEAR_DATE)))
    return column


def _all_match(cells: pd.Series, pattern: str) -> bool:
    """The first cells spare most columns a pass over the rest."""
    return all(part.str.fullmatch(f"(?:{pattern})").all() for part in (cells[:8], cells))


def _numbers(column: pd.Series, cells: pd.Series, spelling: Spelling) -> pd.Series | None:
    point, whole = re.escape(spelling.decimal or "."), r"\d+"
    # Spreadsheets write a space between thousands as a no-break one.
    mark = "[ \u00a0\u202f]" if spelling.thousands == " " else re.escape(spelling.thousands or "")
    if mark:
        whole = rf"(\d+|\d{{1,3}}({mark}\d{{3}})+)"
    if not _all_match(cells, rf"[-+−]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|[Ii]nf)"):
        return None
    text = cells.str.replace(mark, "", regex=True) if mark else cells
    text = text.str.replace("−", "-").str.replace(",", ".")
    values = text.astype("float64[pyarrow]").astype(float)
    if not _all_match(text, r"[-+]?\d+"):
        if spelling.decimal is None:
            _refuse_grouping_points(text, spelling.doubt_points)
    elif text.str.contains(r"^0\d|\d{16}").any() and text.nunique() > values.nunique():
        return column  # codes such as 01 and 001, or of 17 digits, that would merge as numbers
    elif not column.hasnans and values.abs().max() < 1e18:
        return text.str.removeprefix("+").astype("int64[pyarrow]").astype("int64")
    return values.reindex(column.index)


def _refuse_grouping_points(cells: pd.Series, doubt_points: bool) -> None:
    """Refuse 1.200 where it is in doubt, as beside 950, which would have been written 950.000."""
    if not _all_match(cells, r"0|-?[1-9]\d{0,2}(\.\d{3})*"):
        return
    dotted = cells.str.contains(".", regex=False)
    padded = cells[dotted].str.endswith("0").any() and not dotted.all()
    if doubt_points or padded or (cells[~dotted].str.len() >= 3).any():
        raise ModelError(
            f"In column {cells.name!r}, the point in {cells[dotted].iloc[0]!r} could mark decimals "
            "or thousands. Give decimal='.', or decimal=',' and thousands='.'."
        )


def _numeric_dates(column: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Read dates such as 01/02/2024 in the one order that fits every cell."""
    first, second, year = (
        column.str.replace(f"{_PARTS}.*", rf"\{k}", regex=True).astype(float) for k in (1, 2, 3)
    )
    fits = {True: second.max() <= 12, False: first.max() <= 12}
    orders = [order for order in fits if fits[order] and dayfirst in (None, order)]
    unclear = ((first - second).abs() > 0) & (len(orders) == 2) | (year < 100)
    if dayfirst is None and unclear.any():
        raise ModelError(
            f"In column {column.name!r}, {column[unclear].iloc[0]!r} could be read as more than "
            "one date. Give dayfirst=True or dayfirst=False, or write dates like 2024-01-31."
        )
    if not orders:
        raise ModelError(
            f"Column {column.name!r} ({listing(column.dropna().unique(), 3)}) does not read as "
            "dates in one order of day and month. Check dayfirst=, or write them like 2024-01-31."
        )
    month_day = r"\2/\1" if orders[0] else r"\1/\2"
    # pandas reads year-first dates many times faster, but needs a short year to come last.
    order = rf"{month_day}/\3" if (year < 100).any() else rf"\3/{month_day}"
    return _dates(column, column.str.replace(_PARTS, order, regex=True))


def _dates(column: pd.Series, clear: pd.Series) -> pd.Series:
    """The dates in `clear`, which is `column` written so that each has one reading."""
    dates = pd.to_datetime(clear, format="mixed", errors="coerce", utc=True).dt.tz_localize(None)
    if (odd := column[dates.isna()].dropna()).size:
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
