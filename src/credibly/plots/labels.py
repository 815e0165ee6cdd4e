"""A figure's text: users' names as they were typed, wrapped to the room that they have."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from credibly.draws.tables import brief

PER_INCH = 12.5  # letters, in Matplotlib's default font
LINE = 0.17  # inches
MARGIN = 0.5  # inches of a panel that its axes do not fill


def wrapped(text: object, inches: float, lines: int = 3) -> str:
    """Text for a label. What is too long loses its middle, since names differ most at the ends."""
    width, text = max(int(inches * PER_INCH), 1), " ".join(str(text).split())
    parts = textwrap.wrap(text, width, break_on_hyphens=False)
    if len(parts) > lines:
        head = text[: width // 2] if lines == 1 else ""
        parts[lines - 1 :] = [f"{head}…{text[len(text) - width + len(head) + 1 :]}"]
    return "\n".join(parts).replace("$", r"\$")  # or `$5 to $10` is read as mathematics


def extent(texts: Sequence[str]) -> tuple[float, float]:
    """About the width and height, in inches, that would hold any one of these texts."""
    split = [text.split("\n") for text in texts] or [[""]]
    letters = max(len(line) for lines in split for line in lines)
    return letters / PER_INCH, LINE * max(map(len, split))


def label(axes: Any, title: object = "", x: object = "", y: object = "", note: str = "") -> None:
    """Name a panel and its axes. A `note` is a line of its own under the title."""
    width, height = _room(axes)
    if heading := "\n".join(filter(None, [wrapped(title, width), wrapped(note, width)])):
        axes.set_title(heading, fontsize="medium")
    if x != "":
        axes.set_xlabel(wrapped(x, width))
    if y != "":
        axes.set_ylabel(wrapped(y, 0.8 * height))  # the labels below take some


def label_figure(figure: Any, title: str = "", x: str = "", y: str = "") -> None:
    """Name a figure, or the axes that all its panels have."""
    width, height = figure.get_size_inches() - MARGIN
    if title:
        figure.suptitle(wrapped(title, width / 1.2))  # its font is that much larger
    if x:
        figure.supxlabel(wrapped(x, width), fontsize="medium")
    if y:
        figure.supylabel(wrapped(y, height), fontsize="medium")


def name_ticks(axes: Any, names: Sequence[object]) -> None:
    """Label the places 0, 1, ... along x: level if whole words fit, or else aslant."""
    room = _room(axes)[0] / len(names)
    level = [wrapped(name, 0.95 * room, 5) for name in names]
    pairs = zip(level, names, strict=True)
    if all(text.replace(r"\$", "$").split() == str(name).split() for text, name in pairs):
        axes.set_xticks(range(len(names)), level)
        return
    places = range(0, len(names), math.ceil(LINE / room))
    texts = [wrapped(names[place], 1.5, 1 + (room > 0.5)) for place in places]
    angle, side = (90, "center") if room < 0.3 else (40, "right")
    axes.set_xticks(places, texts, rotation=angle, ha=side)


def legend(figure: Any, entries: Mapping[Any, Any], side: str = "lower", title: str = "") -> None:
    """A legend of label -> artist on the "lower", "upper" or "right" side. The figure grows."""
    width, height = figure.get_size_inches()
    inches = 2 if side == "right" else min(3, width - 1)
    texts, title = [wrapped(text, inches) for text in entries], wrapped(title, inches)
    wide, high = extent(texts)
    if side == "right":
        stacked = sum(extent([text])[1] + 0.07 for text in [*texts, title])
        columns, place = math.ceil(stacked / (height - 0.2)), "outside right upper"
        figure.set_figwidth(width + max(columns * (wide + 0.7), extent([title])[0]))
    else:
        # Each column is as wide as its widest text, so the widest few must fit side by side.
        widths = sorted((extent([text])[0] + 0.6 for text in texts), reverse=True)
        fit = max(sum(sum(widths[: k + 1]) < width for k in range(len(widths))), 1)
        rows = math.ceil(len(texts) / fit)
        columns, place = math.ceil(len(texts) / rows), f"outside {side} center"
        figure.set_figheight(height + (rows - 1) * (high + 0.07))
    blanks = [" "] * len(texts)  # Matplotlib would leave out a label that begins with `_`
    made = figure.legend(
        list(entries.values()), blanks, loc=place, ncols=columns, title=title, frameon=False
    )
    for blank, text in zip(made.get_texts(), texts, strict=True):
        blank.set_text(text)


def setting(names: Sequence[object], values: object) -> str:
    """`sex = f`, or `sex = f, site = 2`, from an index's names and one of its entries."""
    pairs = zip(names, values if isinstance(values, tuple) else [values], strict=True)
    return ", ".join(f"{name} = {brief(value)}" for name, value in pairs)


def number(value: float, error: float = math.nan, digits: int = 3) -> str:
    """This many significant digits, or as many more as show two digits of `error`."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else str(value).replace("inf", "∞").replace("-", "−")
    if value == 0:
        return "0"
    power = math.floor(math.log10(abs(value)))
    if 0 < error < math.inf:
        digits = min(max(digits, power - math.floor(math.log10(error)) + 2), 15)
    plain = -5 <= power < 12
    text = f"{value:,.{max(digits - 1 - power, 0)}f}" if plain else f"{value:.{digits - 1}e}"
    return text.replace("-", "−")


def _room(axes: Any) -> tuple[float, float]:
    rows, columns = axes.get_gridspec().get_geometry()
    width, height = axes.figure.get_size_inches()
    return width / columns - MARGIN, height / rows - MARGIN
