"""Text that is not what it seems: numbers, dates, and one level under two spellings."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import islice

import numpy as np
import pandas as pd

from credibly.errors import ModelError, listing, rows_at_fault
from credibly.formula.tokens import quote

_PLAIN_NUMBER = re.compile(r"\s*[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?\s*")
_LOOSE_NUMBER = re.compile(r"[-+−(\s$€£¥]{0,4}[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?[-−%$€£)]{0,2}")
_BAND = re.compile(r"\d+ ?(\+|(-|–|to) ?\d+|(or|and) [a-z]+)|[<>≤≥]=? ?\d+")
_MEASUREMENT = re.compile(r"[-+]?\d[\d.,]*\s?[^\W\d]{1,3}")
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s?([AaPp][Mm])?\s?(Z|UTC|[-+]\d\d:?\d\d)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WEEKDAY = r"((?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _YEAR, _AT = r"\d\d?(st|nd|rd|th|\.)?", r"(\d\d|\d{4})", f"([ T,]+{_CLOCK})?"
DAY_OR_MONTH_FIRST = rf"\d\d?[-/.] ?\d\d?[-/.] ?{_YEAR}{_AT}"
CLEAR_DATE = (
    rf"{_WEEKDAY}(\d{{4}}[-/.]\d\d?[-/.]\d\d?|{_DAY}[- /]?{_MONTH}[- /,]*{_YEAR}"
    rf"|{_MONTH} {_DAY},? \d{{4}}){_AT}"
)
_DATE = re.compile(f"{CLEAR_DATE}|{_WEEKDAY}{DAY_OR_MONTH_FIRST}")
_TIME = re.compile(rf"(\d+ days? )?{_CLOCK}|\d{{4}}-(0\d|1[012])|{_MONTH}[- ]{_YEAR}")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_UNSEEN = re.compile(r"[\x00-\x1f\x7f\xad\u200b\u200e\u200f\ufeff]")
_INNER_SPACE = re.compile(r"(?<!\d) | (?![ ]*\d)")
_FULL_STOP = re.compile(r"(?<=[^\W\d])[.。]$")
_HALF_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MANY = 20  # more levels than a factor of hand-written numbers or times plausibly has


def as_number(text: str) -> Decimal | None:
    """The exact number that some text spells, if it spells one."""
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None


def fold(text: str) -> str:
    """What is left of a label when case, width, outer spaces and unseen marks do not count."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", re.sub(r"\s", " ", text)))
        text = text.translate(_HALF_WIDTH)
    return text.strip().casefold()


def squeeze(text: str) -> str:
    """A label folded, without a word's last full stop, or spaces other than between numbers."""
    folded = fold(text)
    if folded.endswith((".", "。")):
        folded = _FULL_STOP.sub("", folded)
    return _INNER_SPACE.sub("", folded) if " " in folded else folded


def check_spellings(name: str, labels: Sequence[str]) -> None:
    """Refuse levels that differ only in what `squeeze` drops."""
    spellings: dict[str, list[str]] = {}
    for label in labels:
        spellings.setdefault(squeeze(label), []).append(label)
    if clashes := [own for own in spellings.values() if len(own) > 1]:
        raise alike(name, clashes, {other: own[0] for own in clashes for other in own[1:]})


def alike(
    name: str, clashes: Sequence[Sequence[str]], meant: Mapping[str, str], *, fitted: bool = False
) -> ModelError:
    """The error for labels that spell others in a new way, which may be those of a fit."""
    column, first = f"data[{name!r}]", dict(islice(meant.items(), 8))
    labels = (label for own in clashes for label in own)
    apart = f"{column}.astype('category')"
    if fitted:
        apart = f"pd.Categorical({column}, [...]), with the fitted spellings too,"
    return ModelError(
        f"The column {name!r} has levels that differ only in case, spaces or spelling"
        f"{' from those of the fit' * fitted}: {listing(labels)}. To merge them, spell them "
        f"alike, as {column}.astype(object).replace({first}) does. To keep them apart, declare "
        f"them all as categories, as {apart} does."
    )


def check_not_measurements(values: pd.Series, codes: np.ndarray, labels: Sequence[str]) -> None:
    """Refuse to make a factor of text that is mostly numbers or dates."""
    many = len(labels) > _MANY
    if not labels or (isinstance(values.dtype, pd.CategoricalDtype) and not many):
        return
    bands = [text.strip() for text in labels if not text.strip().isdigit()]
    if not many and bands and all(map(_BAND.fullmatch, bands)):
        return  # counts in classes, such as 0, 1, 2, 3+
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))

    def mostly(*patterns: re.Pattern[str]) -> bool:
        found = np.array([any(p.fullmatch(s.strip()) for p in patterns) for s in labels])
        return bool(found.mean() > 0.5 or counts[found].sum() > 0.5 * counts.sum())

    column, factor = f"data[{values.name!r}]", f"C({quote(str(values.name))})"
    if mostly(_DATE, _TIME) if many else mostly(_DATE):
        raise ModelError(
            f"The column {values.name!r} holds dates or times as text: {listing(labels, 3)}. "
            f"Convert it with pd.to_datetime({column}, format=...) or pd.to_timedelta, or write "
            f"{factor} if each is a level."
        )
    if mostly(_LOOSE_NUMBER, _MEASUREMENT) if many else mostly(_LOOSE_NUMBER):
        odd = np.array([as_number(text) is None for text in labels])
        if odd.any() or len(labels) > 2:
            cells = rows_at_fault(values, (odd[codes] | ~odd.any()) & (codes >= 0))
            raise ModelError(
                f"The column {values.name!r} holds numbers as text: {cells}. Mend such cells and "
                f"convert it with pd.to_numeric({column}), or read the file with decimal=, "
                f"thousands= or na_values=. If they are levels, write {factor}."
            )
