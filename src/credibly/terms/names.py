"""The posterior's variables, and how their names are spelt in a file."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from urllib.parse import quote

ROW = "row"
INTERCEPT = "Intercept"
LONGEST = 255  # bytes in a name that netCDF reads
_LEVELS = "_dim"
_DIMENSIONS = ("chain", "draw", "sample", ROW)


def escape(name: str) -> str:
    """A name that netCDF, xarray and PyMC all accept. Different names stay different."""
    return shortened(_spelt(name))


def dimension_of(name: str) -> str:
    return shortened(_spelt(name) + _LEVELS)


def _spelt(name: str) -> str:
    """`/`, `%`, `::`, control characters and final spaces are percent-encoded.

    A name that does not begin with a letter or digit, or that could be a dimension's, gains a
    leading `_`.
    """
    text = re.sub(
        r"[/%\x00-\x1f\x7f]|(?<=:):|[\s:]$",
        lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()),
        name,
    )
    if not unicodedata.is_normalized("NFC", text):
        text = quote(name, safe="")
    plain = text[:1].isalnum() and text not in _DIMENSIONS and not text.endswith(_LEVELS)
    return text if plain else f"_{text}"


def shortened(stored: str) -> str:
    """A name too long for netCDF keeps its beginning, and gains a digest of the whole."""
    whole = stored.encode()
    if len(whole) <= LONGEST:
        return stored
    return f"{whole[:200].decode(errors='ignore')}%~{sha256(whole).hexdigest()[:16]}"


@dataclass(frozen=True)
class Variable:
    """A posterior variable: one number for each draw, or one for each of its `levels`."""

    name: str  # in the user's spelling
    levels: tuple[str, ...] | None = None
    dimension: str = ""  # if it is shared, as a grouping factor's is
    varying: bool = False  # a group effect, which summaries leave out unless asked

    @cached_property
    def stored(self) -> str:
        return escape(self.name)

    @cached_property
    def dims(self) -> tuple[str, ...]:
        return () if self.levels is None else (self.dimension or dimension_of(self.name),)

    @property
    def labels(self) -> tuple[str, ...]:
        if self.levels is None:
            return (self.name,)
        return tuple(f"{self.name}[{level}]" for level in self.levels)
