"""A figure's text: users' names as they were typed, wrapped to the room that they have."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from credibly.draws.tables import brief

PER_INCH = 12.5  # letters, in Matplotlib's default font
LINE = 0.17  # inches
MARGIN = 0.5  # inches of a panel that its axes do not fill

# Where a name may break, from the best places to the worst: after a space, between the parts of
# a term such as `a:b[u]`, and between the words of `snake_case`, `dotted.case` or `camelCase`.
_BREAKS = (
    r"(?<= )",
    r"(?<=[:,|/(*+])|(?=\[)",
    r"(?<=[^\W_][_.-])(?=[^\W\d])|(?<=[a-z])(?=[A-Z])|(?<=[\u3000-\u9fff])",
)
_PHRASES = r"(?<=[,;] )|(?<= )(?=\()"  # better still, if that takes no more lines


def wrapped(text: object, inches: float, lines: int = 3) -> str:
    """Text for a label, broken only between words.

    What is too long loses its middle, since names differ most at the ends.
    """
    width, text = max(int(inches * PER_INCH), 1), " ".join(str(text).split())
    words = _words(text, width)
    by_phrase = _filled(_words(text, width, (_PHRASES, *_BREAKS)), width)
    parts = min(by_phrase, _filled(words, width), key=len)
    if len(parts) > lines > 1:
        last = "".join(reversed(_filled([*reversed(words)], width - 1)[0])).strip()
        parts[lines - 1 :] = [[f"…{last}"]]
    shown = [text] if lines == 1 else ["".join(part).strip() for part in parts]
    shown = [_without_middle(line, width) for line in shown]
    return "\n".join(shown).replace("$", r"\$")  # or `$5 to $10` is read as mathematics


def _words(text: str, width: int, breaks: Sequence[str] = _BREAKS) -> list[str]:
    """The text in pieces that fit, cut at the best places that will do."""
    if len(text.rstrip()) <= width or not breaks:
        return [text]
    pieces = filter(None, re.split(breaks[0], text))
    return [word for piece in pieces for word in _words(piece, width, breaks[1:])]


def _filled(words: list[str], width: int) -> list[list[str]]:
    lines = [words[:1]]
    for word in words[1:]:
        if len("".join([*lines[-1], word]).rstrip()) > width:
            lines.append([])
        lines[-1].append(word)
    return lines


def _without_middle(text: str, width: int) -> str:
    head = (width - 1) // 2
    return text if len(text) <= width else f"{text[:head]}…{text[len(text) - width + head + 1 :]}"


def extent(texts: Sequence[str]) -> tuple[float, float]:
    """About the width and height, in inches, that would hold any one of these texts."""
    split = [text.split("\n") for text in texts] or [[""]]
    letters = max(len(line) for lines in split for line in lines)
    return letters / PER_INCH, LINE * max(map(len, split))


def label(axes: Any, title: object = "", x: object = "", y: object = "", note: str = "") -> None:
    """Name a panel and its axes. A `note` is a line of its own under the title."""
    width, height = room(axes)
    if heading := "\n".join(filter(None, [wrapped(title, width), wrapped(note, width)])):
        axes.set_title(heading, fontsize="medium")
    if x != "":
        axes.set_xlabel(wrapped(x, width))
    if y != "":
        axes.set_ylabel(wrapped(y, 0.8 * height))  # the labels below take some


def label_figure(figure: Any, title: str = "", x: str = "", y: str = "", ax: Any = None) -> None:
    """Name a figure, or the axes that all its panels have. A user's figure is left alone."""
    if ax is not None:
        for axes in np.ravel(ax):
            heading = [wrapped(title, room(axes)[0]), axes.get_title()]
            label(axes, x=x, y=y)
            axes.set_title("\n".join(filter(None, heading)), fontsize="medium")
        return
    width, height = figure.get_size_inches() - MARGIN
    if title:
        figure.suptitle(wrapped(title, width), fontsize="medium")
    if x:
        figure.supxlabel(wrapped(x, width), fontsize="medium")
    if y:
        figure.supylabel(wrapped(y, height), fontsize="medium")


def name_ticks(axes: Any, names: Sequence[object]) -> None:
    """Label the places 0, 1, ... along x: level if whole words fit, or else aslant."""
    each = room(axes)[0] / len(names)
    level = [wrapped(name, 0.95 * each, 5) for name in names]
    pairs = zip(level, names, strict=True)
    if all(text.replace(r"\$", "$").split() == str(name).split() for text, name in pairs):
        axes.set_xticks(range(len(names)), level)
        return
    places = range(0, len(names), math.ceil(LINE / each))
    texts = [wrapped(names[place], 1.5, 1 + (each > 0.5)) for place in places]
    angle, side = (90, "center") if each < 0.3 else (40, "right")
    axes.set_xticks(places, texts, rotation=angle, ha=side)


def legend(
    figure: Any, entries: Mapping[Any, Any], side: str = "lower", title: str = "", ax: Any = None
) -> None:
    """A legend of label -> artist on the "lower", "upper" or "right" side. The figure grows.

    On a user's own axes, it goes inside the last.
    """
    inches = 2 if side == "right" or ax is not None else min(3, figure.get_figwidth() - 1)
    texts, title = [wrapped(text, inches) for text in entries], wrapped(title, inches)
    if ax is None:
        owner, look = figure, _make_room(figure, texts, title, side)
    else:
        owner, look = np.ravel(ax)[-1], {"loc": "best", "fontsize": "small", "frameon": True}
    blanks = [" "] * len(texts)  # Matplotlib would leave out a label that begins with `_`
    made = owner.legend(list(entries.values()), blanks, title=title, **{"frameon": False} | look)
    made.get_frame().set_linewidth(0)
    for blank, text in zip(made.get_texts(), texts, strict=True):
        blank.set_text(text)


def _make_room(figure: Any, texts: list[str], title: str, side: str) -> dict[str, Any]:
    """Enlarge the figure for a legend, and give the keywords that put it there."""
    (width, height), (wide, high) = figure.get_size_inches(), extent(texts)
    if side == "right":
        stacked = sum(extent([text])[1] + 0.07 for text in [*texts, title])
        columns = math.ceil(stacked / (height - 0.2))
        figure.set_figwidth(width + max(columns * (wide + 0.7), extent([title])[0]))
        return {"loc": "outside right center", "ncols": columns, "alignment": "left"}
    # Each column is as wide as its widest text, so the widest few must fit side by side.
    widths = sorted((extent([text])[0] + 0.6 for text in texts), reverse=True)
    fit = max(sum(sum(widths[: k + 1]) < width for k in range(len(widths))), 1)
    rows = math.ceil(len(texts) / fit)
    figure.set_figheight(height + (rows - 1) * (high + 0.07))
    return {"loc": f"outside {side} center", "ncols": math.ceil(len(texts) / rows)}


def short(values: Sequence[object]) -> list[str]:
    """A column's values as labels, with no more digits than tell them apart."""
    tries = ([_brief(value, digits) for value in values] for digits in (3, 6, 15))
    return next((texts for texts in tries if len(set(texts)) == len(texts)), [*map(str, values)])


def _brief(value: object, digits: int) -> str:
    large = isinstance(value, float) and 10**digits <= abs(value) < 1e12
    return f"{value:.0f}" if large else brief(value, digits)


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


def percent(prob: float) -> str:
    return f"{100 * prob:g}%"


def room(axes: Any) -> tuple[float, float]:
    """About the inches that a panel will have, once its figure is laid out."""
    from credibly.plots.figure import Figure

    if not isinstance(axes.figure, Figure):
        return tuple(axes.bbox.size / axes.figure.dpi * (1, 1.2))  # a y label may overhang
    rows, columns = axes.get_gridspec().get_geometry()
    width, height = axes.figure.get_size_inches()
    return width / columns - MARGIN, height / rows - MARGIN
