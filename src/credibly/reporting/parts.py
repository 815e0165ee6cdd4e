"""What a report is made of: sections of findings, text, tables and pictures."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from credibly.draws import tables
from credibly.plots.labels import number

MOST_ROWS = 2000  # of one table
DPI = 144
MARK = " (median)"


class Text(NamedTuple):
    text: str


class Table(NamedTuple):
    caption: str
    head: tuple[str, ...]  # empty for lines of equations
    rows: list[tuple[str, ...]]
    numeric: tuple[bool, ...] = ()
    omitted: int = 0


class Picture(NamedTuple):
    caption: str
    png: str  # in base 64
    width: int  # in CSS pixels

    @classmethod
    def of(cls, caption: str, figure: Any) -> Self:
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=DPI, metadata={"Software": None})
        encoded = base64.b64encode(picture.getvalue()).decode()
        return cls(caption, encoded, round(90 * figure.get_figwidth()))


class Finding(NamedTuple):
    """A few sentences for the top of the page."""

    tone: Literal["result", "passed", "failed", "caution", "unchecked"]
    text: str
    heading: str = ""
    picture: Picture | None = None
    mend: tuple[str, ...] = ()  # the lines of the model to fit instead


@dataclass
class Section:
    title: str
    parts: list[Text | Table | Picture] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    outcome: str = ""  # the one that is being written about, if there are several

    def say(self, text: str) -> None:
        if Text(text) not in self.parts:
            self.parts.append(Text(text))

    def tell(self, findings: Iterable[Finding]) -> None:
        whose = f"{self.outcome}: " * bool(self.outcome)
        self.findings += [own._replace(heading=whose + own.heading) for own in findings]

    def decline(self, reason: str) -> None:
        """Say, here and among the findings, why this section has no result."""
        self.say(reason)
        self.findings.append(Finding("unchecked", reason, self.title))

    def tabulate(self, caption: str, frame: pd.DataFrame, columns: Mapping[str, Any]) -> None:
        """Show `columns`, which maps each one to its heading, or to (heading, format)."""
        shown = frame.iloc[:MOST_ROWS]
        pairs = {k: (v, number) if isinstance(v, str) else v for k, v in columns.items()}
        cells = [map(spell, shown[name]) for name, (_, spell) in pairs.items()]
        head = tuple(heading for heading, _ in pairs.values())
        numeric = tuple(spell is not str for _, spell in pairs.values())
        rows = list(zip(*cells, strict=True))
        self.parts.append(Table(caption, head, rows, numeric, len(frame) - len(shown)))

    def draw(self, caption: str, figure: Any) -> None:
        self.parts.append(Picture.of(caption, figure))


def with_precision(frame: pd.DataFrame, columns: Iterable[str], errors: pd.Series) -> pd.DataFrame:
    """These columns as text, so that 2001.2 to 2001.4 does not read 2,001 to 2,001."""
    spelt = {name: list(map(number, frame[name], errors)) for name in columns}
    return frame.assign(**spelt)


def with_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """`estimate`, `lower` and `upper` as text. The median stands in for a mean that is noise."""
    table = table.assign(estimate=table["mean"].fillna(table["median"]))
    shown = with_precision(table, ["estimate", "lower", "upper"], tables.spread(table))
    return shown.assign(estimate=shown["estimate"] + np.where(tables.lacks_mean(table), MARK, ""))


def as_is(text: str) -> str:
    """The format of a number that is already text."""
    return text


def percent(share: float, decimals: int = 1) -> str:
    """A share, never rounded to none or all."""
    least = 10.0**-decimals
    if 0 < 100 * share < least:
        return f"under {least:g}%"
    if 100 - least < 100 * share < 100:
        return f"over {100 - least:g}%"
    return "–" if math.isnan(share) else f"{share:.{decimals}%}"


def fixed(decimals: int) -> Callable[[float], str]:
    return lambda value: "–" if math.isnan(value) else f"{value:,.{decimals}f}"
