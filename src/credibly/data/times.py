"""Columns of dates and time spans, which count as elapsed time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from credibly.data import text
from credibly.data.columns import is_text
from credibly.data.factors import factorise, label
from credibly.errors import ModelError

_SECOND = 1_000_000  # times are held in microseconds
UNITS = {
    "seconds": _SECOND,
    "minutes": 60 * _SECOND,
    "hours": 3_600 * _SECOND,
    "days": 86_400 * _SECOND,
    "years": 31_557_600 * _SECOND,
}


@dataclass(frozen=True)
class Times:
    """A column of dates, or of spans if there is no origin. It counts as elapsed time."""

    unit: str
    origin: int | None
    zone: str | None
    kind: Literal["time"] = "time"

    @classmethod
    def learn(cls, values: pd.Series, company: Sequence[pd.Series]) -> Self:
        """Share a unit and origin with the `company` of times, so that `end - start` is right."""
        ticks = {"M": [np.zeros(0, np.int64)], "m": [np.zeros(0, np.int64)]}
        for other in company:
            ticks[other.dtype.kind].append(other.array.dropna().as_unit("us").asi8)
        dates, spans = np.concatenate(ticks["M"]), np.concatenate(ticks["m"])
        origin = int(dates.min()) if len(dates) else 0
        reach = np.abs(np.concatenate([dates - origin, spans])).max(initial=0)
        if reach >= 5 * UNITS["years"]:
            unit = "years"
        elif not len(spans) and not (dates % UNITS["days"]).any():
            unit = "days"
        else:
            unit = next(
                (u for u in ("days", "hours", "minutes") if reach >= 3 * UNITS[u]), "seconds"
            )
        zone = getattr(values.dtype, "tz", None)
        return cls(unit, None if values.dtype.kind == "m" else origin, zone and _zone_name(zone))

    @property
    def coding(self) -> str:
        if self.origin is None:
            return f"time span in {self.unit}"
        origin = str(self.unpack(np.array([self.origin]))[0]).removesuffix(" 00:00:00")
        return f"{self.unit} since {origin}"

    def at(self, date: str) -> float:
        """The elapsed time at a date that is written in a formula."""
        iso = self.origin is not None and text.ISO_DATE.fullmatch(date)
        if not iso or pd.isna(time := pd.to_datetime(date, format="ISO8601", errors="coerce")):
            raise ModelError(
                f"Cannot compare with {date!r}. Write a date as '2020-03-01', and a time span as "
                f"a number of {self.unit}."
            )
        local = time.tz_localize(self.zone, ambiguous=True, nonexistent="shift_forward")
        return float(self.operand(pd.array([local]))[0])

    def normalise(self, values: pd.Series) -> Any:
        kind, wanted = ("m", "time spans") if self.origin is None else ("M", "dates")
        if values.isna().all():
            return self.unpack(np.full(len(values), pd.NaT.value))
        if kind == "M" and is_text(values):
            values = parse_dates(values)
        if values.dtype.kind != kind:
            raise ModelError(
                f"The column {values.name!r} held {wanted} at the fit. Convert it with "
                f"{'pd.to_timedelta' if kind == 'm' else 'pd.to_datetime'}."
            )
        times = values.array.as_unit("us").copy()
        if kind == "m" or (times.tz is None and self.zone is None):
            return times
        if times.tz is None or self.zone is None:
            raise ModelError(
                f"The column {values.name!r} had the time zone {self.zone} at the fit, but now "
                f"{times.tz}. Set it with .dt.tz_localize({self.zone!r})."
            )
        return times.tz_convert(self.zone)

    def operand(self, values: Any) -> np.ndarray:
        elapsed = (self.pack(values) - (self.origin or 0)) / UNITS[self.unit]
        return np.where(pd.isna(values), np.nan, elapsed)

    def pack(self, values: Any) -> np.ndarray:
        return np.array(values.as_unit("us").asi8)

    def unpack(self, stored: np.ndarray) -> Any:
        ticks = np.array(stored, dtype=np.int64)
        times = pd.array(ticks.view("m8[us]" if self.origin is None else "M8[us]"))
        return times if self.zone is None else times.tz_localize("UTC").tz_convert(self.zone)


def _zone_name(zone: Any) -> str:
    return str(getattr(zone, "key", None) or (zone if str(zone).startswith("UTC") else "UTC"))


def parse_dates(values: pd.Series) -> pd.Series:
    """Read text as dates if all of it is in ISO form, the one spelling that is never ambiguous."""
    first = next((v for v in values.iloc[:100] if isinstance(v, str)), "")
    if not text.ISO_DATE.fullmatch(first):
        return values
    codes, levels = factorise(values)
    if not all(text.ISO_DATE.fullmatch(label(level)) for level in levels):
        return values
    dates = pd.to_datetime(list(levels), format="ISO8601", errors="coerce")
    if dates.hasnans:
        return values
    return pd.Series(dates.array.take(codes, allow_fill=True), values.index, name=values.name)
