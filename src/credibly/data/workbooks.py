"""A workbook's sheet as a grid of text cells, to be read like those of a text file."""

from contextlib import closing
from datetime import datetime, time, timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from credibly.data.numerals import STORED_POINT
from credibly.errors import ModelError, listing, unknown

type Grid = list[tuple[Any, ...]]  # rows of openpyxl's cells

_DAY_ZERO = datetime(1899, 12, 31)


def sheet_cells(path: Path, sheet: str | None, skip: int) -> pd.DataFrame:
    """As text, so that numbers and dates that were typed as text are read like the rest."""
    grids = _grids(path, sheet, skip, values=True)
    texts = {name: _texts(grid) for name, grid in grids.items()}
    sizes = {name: _filled_shape(cells) for name, cells in texts.items()}
    filled = [name for name in sizes if min(sizes[name])] or list(sizes)[:1]
    tables = [name for name in filled if min(sizes[name]) > 1] or filled
    if len(tables) > 1:
        raise ModelError(f"{path} has the sheets {listing(tables)}. Choose one with sheet=.")
    _check_computed(path, tables[0], skip, grids[tables[0]])
    return texts[tables[0]]


def _grids(path: Path, sheet: str | None, skip: int, *, values: bool) -> dict[str, Grid]:
    """One sheet or all. A formula's cell holds its stored value, or else the formula itself."""
    import openpyxl

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=values)) as book:
        sheets = {own.title: own for own in book.worksheets}
        if sheet is not None and sheet not in sheets:
            raise unknown("sheet", sheet, sheets)
        for own in sheets.values():
            own.reset_dimensions()  # some programs record a wrong size
        return {name: list(sheets[name].rows)[skip:] for name in ([sheet] if sheet else sheets)}


def _texts(grid: Grid) -> pd.DataFrame:
    return pd.DataFrame(zip_longest(*(map(_text, row) for row in grid)), dtype=object).T


def _filled_shape(cells: pd.DataFrame) -> tuple[int, int]:
    filled = cells.notna()
    return filled.any(axis=1).sum(), filled.any(axis=0).sum()


def _check_computed(path: Path, sheet: str, skip: int, grid: Grid) -> None:
    """Programs such as openpyxl write formulas without their values, which would read as gaps."""
    cells = (cell for row in grid for cell in row if cell.value is None and cell.data_type == "n")
    if blanks := {cell.coordinate for cell in cells if hasattr(cell, "coordinate")}:
        rows = _grids(path, sheet, skip, values=False)[sheet]
        formulas = (cell for row in rows for cell in row if cell.data_type == "f")
        if unset := [cell for cell in formulas if cell.coordinate in blanks]:
            heads = {cell.column: cell.value for row in rows[::-1] for cell in row if cell.value}
            raise ModelError(
                f"{path} has formulas with no stored value in the cells "
                f"{listing(cell.coordinate for cell in unset)}, under "
                f"{listing(dict.fromkeys(heads[cell.column] for cell in unset))}. Open it in a "
                "spreadsheet program and save it, which computes them."
            )


def _text(cell: Any) -> str | None:
    match value := cell.value:
        case _ if value is None or cell.data_type == "e":
            return None
        case float():
            return str(int(value) if value.is_integer() else value).replace(".", STORED_POINT)
        case datetime() if value.year == 1900 and not {*"dy"} & {*cell.number_format.lower()}:
            return str(pd.Timedelta(value - _DAY_ZERO))  # 25 hours, shown as h:mm
        case time():
            return str(pd.Timedelta(value.isoformat()))
        case timedelta():
            return str(pd.Timedelta(value))
    return str(value)
