"""Draws as a table of `mean sd lower upper median`."""

from collections.abc import Mapping, Sequence
from html import escape
from numbers import Real
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from credibly.draws.moments import mean_and_sd
from credibly.errors import ModelError

PROB = 0.95
COLUMNS = ["mean", "sd", "lower", "upper", "median"]


class Table(pd.DataFrame):
    """A DataFrame that prints all of its columns, with the caption in its corner above them.

    In a narrow terminal pandas would hide the middle ones, which are the interval. A table that
    is too wide is printed with fewer digits, and wrapped if that is not enough.
    """

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def __repr__(self) -> str:
        (caption, table), width = self._captioned(), pd.get_option("display.width") or 80
        with pd.option_context("display.max_columns", None):
            text = repr(table)
            if "\\\n" in text and pd.get_option("display.float_format") is None:  # it was wrapped
                with pd.option_context("display.float_format", f"{{:.{self._digits()}g}}".format):
                    text = repr(table)
        return "\n".join([*wrap(caption, width), text])

    def _digits(self) -> int:
        """Enough significant ones to show two of each row's sd."""
        numbers = self.select_dtypes("float")
        if not ({"mean", "sd"} <= {*numbers} and self.columns.is_unique):
            return 6
        with np.errstate(all="ignore"):
            sizes = np.log10(np.abs(numbers["mean"].to_numpy() / numbers["sd"].to_numpy()))
        return int(np.clip(sizes[np.isfinite(sizes)].max(initial=0) + 3, 4, 10))

    def _repr_html_(self) -> str | None:
        caption, table = self._captioned()
        shown = table._repr_html_()  # type: ignore[operator]
        return f"<p>{escape(caption)}</p>{shown}" if caption and shown else shown

    def _captioned(self) -> tuple[str, pd.DataFrame]:
        caption, table = self.columns.name, pd.DataFrame(self)
        is_caption = isinstance(caption, str) and "mean" in self.columns
        return (caption, table.rename_axis(columns=None)) if is_caption else ("", table)


def tails(prob: float) -> tuple[float, float]:
    """The quantiles that bound an equal-tailed interval."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise ModelError(f"prob is a number between 0 and 1, such as 0.95, not {prob!r}.")
    return (1 - prob) / 2, (1 + prob) / 2


def labelled_texts(given: Any) -> tuple[list, list]:
    """The row labels and the texts of one text, of several, or of a dict from labels to texts."""
    if isinstance(given, Mapping) and given:
        return list(given), list(given.values())
    texts = (list(given) if is_list_like(given) else []) or [given]
    return list(map(str, texts)), texts


def brief(value: object, digits: int = 6) -> str:
    """A column's value as a label."""
    text = f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return text.removesuffix(" 00:00:00")


def crossed(*axes: pd.Index) -> pd.Index:
    """Each entry of one index with each of the next. The last varies fastest."""
    places = np.indices([*map(len, axes)]).reshape(len(axes), -1)
    pairs = zip(axes, places, strict=True)
    levels = [axis.get_level_values(k)[at] for axis, at in pairs for k in range(axis.nlevels)]
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]


def in_order(draws: np.ndarray) -> np.ndarray:
    """(draws, ...) as (quantities, draws), each sorted. Sorting rows beats `np.quantile`."""
    ordered = np.array(draws.reshape(len(draws), -1).T, dtype=float, order="C")
    ordered.sort()
    return ordered


def quantiles(
    ordered: np.ndarray, levels: Sequence[float] | np.ndarray, discrete: bool = False
) -> np.ndarray:
    """Quantiles of sorted rows, (rows, levels). Discrete ones are values that were drawn."""
    size = ordered.shape[1]
    if discrete:
        return ordered[:, np.ceil(np.multiply(levels, size) - 1e-9).astype(int).clip(1) - 1]
    place = np.multiply(levels, size - 1)
    low, high = ordered[:, np.floor(place).astype(int)], ordered[:, np.ceil(place).astype(int)]
    with np.errstate(invalid="ignore"):
        return np.where(low == high, low, low + (high - low) * (place % 1))


def moments(
    draws: np.ndarray, prob: float = PROB, discrete: bool = False, bounded: bool = False
) -> np.ndarray:
    """`COLUMNS` for each quantity in (draws, ...), as an array (quantities, 5)."""
    ordered = in_order(draws)
    points = quantiles(ordered, [*tails(prob), 0.5], discrete)
    points[np.isnan(ordered[:, -1])] = np.nan
    return np.column_stack([*mean_and_sd(ordered, ordered[:, [0, -1]], bounded), points])


def describe(
    draws: np.ndarray, index: object = None, prob: float = PROB, **kind: bool
) -> pd.DataFrame:
    """`moments` as a table, for (draws,) or (draws, quantities)."""
    return of_moments(moments(draws, prob, **kind), index, prob)


def of_moments(
    found: np.ndarray, index: object, prob: float, further: Sequence[str] = ()
) -> pd.DataFrame:
    table = Table(found, index, [*COLUMNS, *further])
    table.attrs["prob"] = prob
    return table


def median_last(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its own further columns before `median`."""
    return table.take(np.argsort(table.columns == "median", kind="stable"), axis=1)


def lacks_mean(table: pd.DataFrame) -> pd.Series:
    """The rows that have draws, but whose mean would be noise."""
    return table["mean"].isna() & table["median"].notna()


def centre(table: pd.DataFrame) -> str:
    """The column to draw: `"mean"`, or `"median"` if any row lacks a mean."""
    return "median" if lacks_mean(table).any() else "mean"


def spread(table: pd.DataFrame) -> pd.Series:
    """Each row's sd, or a quarter of its interval where the sd would be noise."""
    return table["sd"].fillna((table["upper"] - table["lower"]) / 4)
