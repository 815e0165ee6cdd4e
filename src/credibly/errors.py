"""The error and the warning that users meet, and the phrases that messages share."""

import difflib
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd


class ModelError(ValueError):
    """A fault that the user can mend. The message names its cause and what to write instead."""


class Unidentified(ModelError):
    """A prediction that the fitted rows do not identify. `rows` marks them among those read."""

    def __init__(self, message: str, rows: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.rows = rows


class CheckFailed(Exception):
    """An engine's own check says that its draws would not be the posterior's."""


class ModelWarning(UserWarning):
    """Something about the data, the priors or the fit that the user should know."""


def warn(message: str) -> None:
    """Issue a `ModelWarning` that points at the user's own line."""
    warnings.warn(message, ModelWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items."""
    first = [repr(str(item)) for item in islice(items, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def unknown(kind: str, name: object, known: Iterable[object]) -> ModelError:
    """The error for a name that is not among `known`, with the nearest match."""
    choices = list(dict.fromkeys(map(str, known)))
    spellings = {choice.casefold(): choice for choice in reversed(choices)}
    nearest = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    among = f" The choices are {listing(choices, 24)}." if choices else ""
    return ModelError(f"There is no {kind} {name!r}.{hint}{among}")


def meant(typed: object, names: Collection[str]) -> str | None:
    """The name that the user meant, whatever its spaces and back-ticks."""
    if typed in names:
        return str(typed)
    for ignored in (" ", " `"):
        table = str.maketrans("", "", ignored)
        for name in names:
            if name.translate(table) == str(typed).translate(table):
                return name
    return None


def rows_at_fault(values: pd.Series, faulty: np.ndarray | pd.Series, most: int = 5) -> str:
    """Show the first faulty rows by their index: `row 3 (0.0), row 9 (-1.0) and 2 more`."""
    found = values[np.asarray(faulty)]
    shown = ", ".join(f"row {row} ({value!r})" for row, value in found.iloc[:most].items())
    return shown + (f" and {len(found) - most} more" if len(found) > most else "")


def check_count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ModelError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)
