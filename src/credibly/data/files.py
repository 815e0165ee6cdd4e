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
from credibly.data.cells import Spelling, is_title, table_of
from credibly.data.text import as_number
from credibly.data.workbooks import sheet_cells
from credibly.errors import ModelError, check_count, listing, unknown

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
SEPARATORS = "\t;,|\uff0c\uff1b"  # a tie goes to the first: a comma may well be part of a cell
SAMPLE = 100  # lines, which settle the separator and the number of columns
_ONE_NUMBER = re.compile(r"[-+]?[\d.,\uff0c]*")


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
        The marks within numbers. Needed when no cell in the file settles them.
    encoding : str
        A text file's encoding, such as "cp1252" or "utf-16".
    dayfirst : bool, optional
        Whether 01/02/2024 is in February. Needed when no date in the file settles it.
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
            return _index_as_columns(pd.read_parquet(path))
        if path.suffix.lower() in EXCEL_SUFFIXES:
            cells, doubt_points = sheet_cells(path, sheet, skipped), True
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


def _index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """What pandas stored as its index is data, unless it is row numbers or a copy of a column."""
    for place, name in reversed(list(enumerate(table.index.names))):
        values = table.index.get_level_values(place)
        if name is None and values.dtype.kind not in "iu":
            name = f"unnamed_{place + 1}"
        if name is not None and name not in table:
            table.insert(0, name, values)
    return table.reset_index(drop=True)


def _text_cells(
    path: Path, encoding: str, separator: str | None, skip: int
) -> tuple[pd.DataFrame, str]:
    """The cells as text, and their separator."""
    with path.open(encoding=encoding) as file:
        lines = (line.removeprefix("\ufeff") for line in islice(file, skip, None))
        top = list(islice(lines, SAMPLE))
        separator = separator or _separator(top)
        width = max(multimode(_widths(top, separator)), default=1)
        if _has_row_names(top, separator, width):
            top[0] = f'""{separator}{top[0]}'
        elif _rows_end_in_separator(top, separator, width):
            top[0] = f"{top[0].rstrip()}{separator}\n"
        rows = _rows(chain(top, lines), separator, width, skip)
        # Python's strings take several times the memory of pandas's, so few are held at once.
        parts = [pd.DataFrame(part, dtype="str") for part in batched(rows, 2**20 // width)]
    return pd.concat(parts or [pd.DataFrame()], ignore_index=True), separator


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(filter(str.strip, lines), delimiter=separator, skipinitialspace=True))


def _widths(lines: list[str], separator: str) -> list[int]:
    return [len(row) for row in _split(lines, separator)]


def _separator(lines: list[str]) -> str:
    """The mark that splits most lines alike, unless it is absent from the top and within numbers.

    Spaces must split all lines alike, and leave a number in each.
    """
    best = max(SEPARATORS, key=lambda mark: _evenness(lines, mark))
    top, *rest = [line.strip() for line in lines if line.strip()] or [""]
    if _evenness(lines, best) and (best in top or best in "\t;|"):
        return best
    numbered = all(line.startswith(f"{at}{best}") for at, line in enumerate(rest, 1))
    if all(map(_ONE_NUMBER.fullmatch, rest)) and not numbered:
        return "\t"  # one column, which any other mark leaves whole
    header, *rows = _split(lines, " ") or [[]]
    spaced = len(header) > 1 and len({*map(len, rows)}) == 1 and all(map(_has_number, rows))
    return " " if spaced else best


def _has_number(row: list[str]) -> bool:
    return any(as_number(cell.replace(",", ".")) is not None for cell in row)


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """R's `write.table` starts each row with a name or number, which has no cell in the header."""
    header, *rows = _split(lines, separator) or [[]]
    if len(header) != width - 1 or not rows or not lines[0].strip() or not _has_number(rows[0]):
        return False
    names = [row[0] for row in rows]
    if all(line.startswith('"') for line in lines if line.strip()):
        return len(set(names)) == len(names)
    return separator != "," and names == [str(at + 1) for at in range(len(rows))]


def _rows_end_in_separator(lines: list[str], separator: str, width: int) -> bool:
    header, *rows = _split(lines, separator) or [[]]
    return len(header) == width - 1 > 1 and not any(row[-1] for row in rows)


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
            elif any(row) and (begun or not _is_remark(row, width)):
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


def _is_remark(row: list[str], width: int) -> bool:
    return row[0].startswith("#") or is_title(sum(map(bool, row)), width)
