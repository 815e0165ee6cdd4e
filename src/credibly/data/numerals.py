"""Columns of text as numbers, with the decimal mark that the file's cells allow."""

import re
from collections.abc import Mapping

import pandas as pd

from credibly.errors import ModelError

STORED_POINT = "\ue000"  # marks the decimals of a number that a workbook holds as such
_OTHER = {".": ",", ",": "."}
_FULL_WIDTH = "\uff0b-\uff0e\uff10-\uff19"
_WHOLE = r"[-+]?[0-9]+"
_SPACES = " \u00a0\u202f\u2009"  # spreadsheets write a space between thousands as a no-break one


def all_match(cells: pd.Series, pattern: str) -> bool:
    """The first cells spare most columns a pass over the rest."""
    return all(part.str.fullmatch(f"(?:{pattern})").all() for part in (cells[:8], cells))


def read_numbers(
    columns: Mapping[str, pd.Series], decimal: str | None, thousands: str | None, doubt: bool
) -> dict[str, pd.Series]:
    """The columns, given without their gaps, that are numbers.

    A column such as `1.200` fits both decimal marks, and takes the one that the others need.
    `doubt` says that in this kind of file a point often marks thousands.
    """
    if decimal not in (None, *_OTHER) or (thousands and thousands == decimal):
        raise ModelError(
            "decimal must be '.' or ',', and thousands another mark; "
            "for 1.234,5 give decimal=',' and thousands='.'."
        )
    marks = [decimal] if decimal else [mark for mark in _OTHER if mark != thousands]
    columns, fitting = dict(columns), {}
    for name, cells in columns.items():
        fitting[name] = _fitting(cells, marks, thousands)
        if not fitting[name] and (respelt := _respelt(cells)) is not cells:
            columns[name], fitting[name] = respelt, _fitting(respelt, marks, thousands)
    needed = {own[0] for own in fitting.values() if len(own) == 1}
    mark = "," if needed == {","} else "."  # beside 0.5, a cell of 1,5 may be a list
    found = {}
    for name, cells in columns.items():
        if len(fitting[name]) == 2 and len(needed) != 1:
            if cells.str.contains(",", regex=False).any():
                continue
            _refuse_grouping_points(cells, doubt)
        if mark in fitting[name] and (values := _values(cells, mark, thousands)) is not None:
            found[name] = values
    return found


def _fitting(cells: pd.Series, marks: list[str], thousands: str | None) -> list[str]:
    """The decimal marks under which every cell is a number."""
    if all_match(cells, _WHOLE):
        return marks
    return [mark for mark in marks if all_match(cells, _numeral(mark, thousands))]


def _respelt(cells: pd.Series) -> pd.Series:
    """Full-width digits as plain ones, and the accountant's (12.50) or 12.50- as -12.50."""
    if not all_match(cells, f"[-+.,()0-9{_FULL_WIDTH}{STORED_POINT}]+"):
        return cells
    if cells.str.contains(f"[{_FULL_WIDTH}]").any():
        cells = cells.str.normalize("NFKC")
    owed = cells.str.endswith((")", "-"))
    # Codes such as (1) or 2- are short, and a column with minus signs has no need of brackets.
    if owed.all() or not (cells[owed].str.len() > 3).any() or cells.str.startswith("-").any():
        return cells
    return cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        "^(.*)-$", r"-\1", regex=True
    )


def _grouping(decimal: str, thousands: str | None) -> str:
    marks = _SPACES if thousands == " " else thousands or f"{_OTHER[decimal]}'’{_SPACES}"
    return "[" + "".join(re.escape(mark) if mark in "^]\\-" else mark for mark in marks) + "]"


def _numeral(decimal: str, thousands: str | None) -> str:
    point = f"[{decimal}{STORED_POINT}]"
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({_grouping(decimal, thousands)}[0-9]{{3}})+)"
    return rf"[-+−]?(({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|[Ii]nf)"


def _values(cells: pd.Series, decimal: str, thousands: str | None) -> pd.Series | None:
    """None for codes such as 01 and 001, or of 17 digits, that would merge as numbers."""
    text, grouping = cells, _grouping(decimal, thousands)
    if decimal != "." or text.str.contains(f"{grouping}|[−{STORED_POINT}]").any():
        text = text.str.replace(grouping, "", regex=True).str.replace("−", "-")
        text = text.str.replace(decimal, ".").str.replace(STORED_POINT, ".")
    values = text.astype("float64[pyarrow]").astype(float)
    if not all_match(text, _WHOLE):
        return values
    if text.str.contains(r"^0[0-9]|[0-9]{16}").any() and text.nunique() > values.nunique():
        return None
    if not values.abs().max() < 1e18:
        return values
    return text.str.removeprefix("+").astype("int64[pyarrow]").astype("int64")


def _refuse_grouping_points(cells: pd.Series, doubt: bool) -> None:
    """Refuse 1.200 where it is in doubt, as beside 950, which would have been written 950.000."""
    dotted = cells.str.contains(".", regex=False)
    if not dotted.any() or not all_match(cells, r"0|-?[1-9][0-9]{0,2}(\.[0-9]{3})*"):
        return
    padded = cells[dotted].str.endswith("0").any() and not dotted.all()
    if doubt or padded or (cells[~dotted].str.len() >= 3).any():
        raise ModelError(
            f"In column {cells.name!r}, the point in {cells[dotted].iloc[0]!r} could mark decimals "
            "or thousands. Give decimal='.', or decimal=',' and thousands='.'."
        )
