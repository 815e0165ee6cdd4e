"""Read a table from a file as people save it, or say why it cannot be read without guessing."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from statistics import multimode

import pandas as pd

from credibly import datasets
from credibly.cells import Spelling, is_title, table_of
from credibly.errors import ModelError, check_count, listing, unknown

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
SEPARATORS = "\t;,|"  # a tie goes to the first: a comma is the likelier to be part of a cell
SAMPLE = 100  # lines, which settle the separator and the number of columns


def read_table(
    source: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    skip: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    na_values: Sequence[str] = MISSING,
) -> pd.DataFrame:
    """Read an example, or a local CSV, TSV, Parquet or xlsx file.

    Title rows above the header and empty rows are left out. Whatever could be read in two ways is
    an error that names the option to give.

    Parameters
    ----------
    source : str or path
        A name from `datasets.names()`, or the path of one file: never a URL or a pattern.
    sheet : str, optional
        The sheet of a workbook. Needed when several hold a table.
    skip : int, optional
        The number of lines above the header. Found by default.
    separator : str, optional
        The mark between the cells of a text file. Found by default.
    decimal, thousands : str, optional
        The marks within numbers. By default a point, and none.
    encoding : str
        A text file's encoding, such as "cp1252" or "utf-16".
    dayfirst : bool, optional
        Whether 01/02/2024 is in February. Needed when no date in the column settles it.
    na_values : sequence of str
        The cells that mean a missing value, beside empty ones.

    Examples
    --------
    >>> cr.read_table("scores.csv", decimal=",", encoding="cp1252")  # doctest: +SKIP
    """
    if source in datasets.names():
        return datasets.load(str(source))
    path = _local_file(source)
    skipped = 0 if skip is None else check_count("skip", skip, least=0)
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return pd.read_parquet(path)
        if path.suffix.lower() in EXCEL_SUFFIXES:
            cells, doubt_points = _excel_cells(path, sheet, skipped, decimal or "."), True
        else:
            cells, separator = _text_cells(path, encoding, separator, skipped)
            doubt_points = separator == ";"  # the separator of the countries that write 1.234,5
    except ModelError:
        raise
    except UnicodeError as error:
        raise ModelError(
            f"{path} is not {encoding} text. Give its encoding: encoding='cp1252' for a CSV file "
            "from Excel on Windows, encoding='utf-16' for its Unicode text."
        ) from error
    except Exception as error:  # on a damaged file, each reader raises many kinds of its own
        cause = str(error).partition("\n")[0][:300]
        raise ModelError(f"Could not read {path} as a {path.suffix} file: {cause}") from error
    spelling = Spelling(decimal, thousands, dayfirst, na_values, doubt_points)
    return table_of(cells, spelling, find_header=skip is None)


def _local_file(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source))
    if not os.path.isfile(path):
        if path.name == source and not path.suffix:
            raise unknown("file or example", source, datasets.names())
        raise ModelError(
            f"There is no file {str(source)!r}. Give the path of one local file; "
            "a URL, a folder or a pattern is not read."
        )
    suffixes = TEXT_SUFFIXES + PARQUET_SUFFIXES + EXCEL_SUFFIXES
    if path.suffix.lower() not in suffixes:
        raise ModelError(f"{path} must be saved as one of {listing(suffixes)} to be read.")
    return path.resolve()


def _excel_cells(path: Path, sheet: str | None, skip: int, decimal: str) -> pd.DataFrame:
    """The sheet's cells as text, so that numbers and dates typed as text are read like the rest."""
    sheets = pd.read_excel(
        path, None, header=None, skiprows=skip, dtype=object, na_filter=False, engine="openpyxl"
    )
    filled = [name for name, cells in sheets.items() if not cells.empty] or list(sheets)[:1]
    tables = [name for name in filled if min(sheets[name].shape) > 1] or filled
    if sheet is None and len(tables) > 1:
        raise ModelError(f"{path} has the sheets {listing(tables)}. Choose one with sheet=.")
    if sheet is not None and sheet not in sheets:
        raise unknown("sheet", sheet, sheets)
    return sheets[sheet or tables[0]].map(_cell_text, decimal=decimal)


def _cell_text(cell: object, decimal: str) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A fourth decimal keeps the number 1.234 apart from the text 1.234, which may mean 1234.
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(cell)).replace(".", decimal)


def _text_cells(
    path: Path, encoding: str, separator: str | None, skip: int
) -> tuple[pd.DataFrame, str]:
    """The cells as text, and their separator."""
    with path.open(encoding=encoding) as file:
        lines = (line.removeprefix("\ufeff") for line in islice(file, skip, None))
        top = list(islice(lines, SAMPLE))
        separator = separator or max(SEPARATORS, key=lambda mark: _evenness(top, mark))
        width = max(multimode(_widths(top, separator)), default=1)
        rows = _rows(chain(top, lines), separator, width, skip)
        # Python's strings take several times the memory of pandas's, so few are held at once.
        parts = [pd.DataFrame(part, dtype="str") for part in batched(rows, 2**20 // width)]
    return pd.concat(parts or [pd.DataFrame()], ignore_index=True), separator


def _widths(lines: list[str], separator: str) -> list[int]:
    rows = csv.reader(filter(str.strip, lines), delimiter=separator, skipinitialspace=True)
    return [len(row) for row in rows]


def _evenness(lines: list[str], separator: str) -> int:
    """The most lines that this mark splits into one number of cells."""
    return max(Counter(n for n in _widths(lines, separator) if n > 1).values(), default=0)


def _rows(lines: Iterable[str], separator: str, width: int, skip: int) -> Iterator[list[str]]:
    """The rows of `width` cells. Any other is empty, a title, or an error."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    begun, line = False, skip + 1
    try:
        for row in reader:
            if len(row) == width:
                begun = True
                yield row
            elif (filled := sum(map(bool, row))) and (begun or not is_title(filled, width)):
                raise ModelError(
                    f"Line {line}, {separator.join(row)[:200]!r}, does not have as many cells as "
                    f"the others: {len(row)} and not {width}. Mend it or its quotes, or give "
                    "skip= for the lines above the header, or separator=."
                )
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ModelError(
            f"The quotes from line {line} on do not pair up ({error}). Mend them or, if spaces "
            "divide the cells, give separator=' '."
        ) from error
