"""A pandas Styler whose text stays text in HTML, LaTeX, Markdown and Typst."""

import copy
import html
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.formats.style import Styler

type Escape = Callable[[str], str]

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
# That pdfLaTeX has only as mathematics.
_SIGNS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True))
_SIGNS |= {"∞": "infty", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx"}

# pandas' own escape leaves `|`, `<` and `>`, which LaTeX's default font prints as other signs.
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        "−": "$-$",
        "–": r"\textendash{}",
    }
    | {sign: f"$\\{name}$" for sign, name in _SIGNS.items()}
)
_CELL = "\x1f"  # which no text holds, since `split` takes it for a space
_STYLES: Any = [
    {"selector": "", "props": "border-collapse: collapse; border-block: 1.5px solid"},
    {"selector": "thead", "props": "border-bottom: 1px solid"},
    {"selector": "tbody tr:has(th.level0 + th)", "props": "border-top: 1px solid #ccc"},
    {"selector": "th, td", "props": "padding: 0.15em 0.7em; text-align: right"},
    {"selector": "th.row_heading", "props": "text-align: left; vertical-align: top"},
    {"selector": "th.row_heading:last-of-type", "props": "font-weight: normal"},
    {"selector": "th.col_heading[colspan]", "props": "text-align: center"},
    {"selector": "td", "props": "font-variant-numeric: tabular-nums; white-space: nowrap"},
    {"selector": "caption", "props": "caption-side: bottom; text-align: left; font-size: smaller"},
]

_escape: ContextVar[Escape] = ContextVar("escape", default=str)


def _html(text: str) -> str:
    """In ASCII, since a table by itself declares no encoding."""
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _latex(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))


def _markdown(text: str) -> str:
    """Brackets make a link only with what follows them. The `:b:` of `a:b:c` is an emoji."""
    return re.sub(r"[\\`*_<|~$&@^]|(?<=\])[(\[{]|(?<=-)-|(?<=:)/|:(?=[\w+-]+:)", r"\\\g<0>", text)


def _typst(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>~$#@/=+-]", r"\\\g<0>", text)


def _shown(value: object) -> str:
    return _escape.get()(" ".join(str(value).split()))


def _name(value: object) -> str:
    """LaTeX's end of a row would swallow a `[` or `*` that began the next."""
    text = _shown(value)
    return "{}" + text if _escape.get() is _latex and text.startswith(("[", "*")) else text


class Typeset(Styler):
    """A table of text. Each format escapes the cells, the names and the caption in its own way."""

    @classmethod
    def of(cls, cells: pd.DataFrame, caption: str) -> "Typeset":
        table = cls(cells, caption=caption or None, cell_ids=False)
        # These classes stop a notebook from reading "$5 to $10" as mathematics.
        table.set_table_attributes('class="tex2jax_ignore mathjax_ignore"').format(_shown)
        for axis in ("index", "columns"):
            table.format_index(_name, axis).format_index_names(_name, axis)
        return table

    @contextmanager
    def _as(self, escape: Escape) -> Iterator["Typeset"]:
        """A copy to render, with a cell's text escaped in this way."""
        token, table = _escape.set(escape), copy.deepcopy(self)
        try:
            if isinstance(self.caption, str):
                table.caption = _shown(self.caption)
            yield table
        finally:
            _escape.reset(token)

    def to_html(self, *arguments: Any, **options: Any) -> Any:
        with self._as(_html) as table:
            table.set_table_styles([*_STYLES, *(self.table_styles or ())])
            return Styler.to_html(table, *arguments, **options)

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        """As in pandas, but by default with the rules of the package `booktabs`."""
        shown = self.hide_index_.count(False), len(self.columns) - len(self.hidden_columns)
        look = {"hrules": True, "multirow_align": "naive", "multicol_align": "c"}
        look["column_format"] = "l" * shown[0] + "r" * shown[1]
        if self.caption and "environment" not in options:
            look["position_float"] = "centering"
        with self._as(_latex) as table:
            return Styler.to_latex(table, *arguments, **look | options)

    def to_typst(self, *arguments: Any, **options: Any) -> Any:
        with self._as(_typst) as table:
            return Styler.to_typst(table, *arguments, **options)

    def to_markdown(self, buf: str | Path | None = None) -> str | None:
        """A pipe table, with the caption below it. It is written to `buf`, if that is a path."""
        with self._as(_markdown) as table:
            head, body, left = table._cells()
        names = [" ".join(filter(None, column)) for column in zip(*head, strict=True)]
        rule = [":--" if place < left else "--:" for place in range(len(names))]
        lines = [f"| {' | '.join(row)} |" for row in _padded([names, rule, *body], left)]
        text = "\n".join([*lines, *(["", str(table.caption)] if table.caption else []), ""])
        if buf is None:
            return text
        Path(buf).write_text(text, encoding="utf-8")
        return None

    def __repr__(self) -> str:
        head, body, left = self._cells()
        for row in head[:-1]:  # a fit's name stands once above its columns
            row[1:] = [name * (name != before) for before, name in pairwise(row)]
        lines = ["  ".join(row).rstrip() for row in _padded([*head, *body], left)]
        return "\n".join([*lines, *textwrap.wrap(str(self.caption or ""), 100)])

    def _cells(self) -> tuple[list[list[str]], list[list[str]], int]:
        """The rows of the head and of the body, and how many of their columns are names."""
        text = self.to_string(delimiter=_CELL, sparse_index=False, sparse_columns=False)
        rows = [[cell.strip() for cell in line.split(_CELL)] for line in text.splitlines()]
        count, left = len(self.index) - len(self.hidden_rows), self.hide_index_.count(False)
        width = left + len(self.columns) - len(self.hidden_columns)
        rows = [[*row, *[""] * width][:width] for row in rows]
        head, body = rows[: len(rows) - count] or [[""] * width], rows[len(rows) - count :]
        for before, row in reversed(list(pairwise(body))):
            same = sum(before[: k + 1] == row[: k + 1] for k in range(left - 1))
            row[:same] = [""] * same
        return head, body, left


def _padded(rows: list[list[str]], left: int) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [cell.ljust(widths[k]) if k < left else cell.rjust(widths[k]) for k, cell in enumerate(row)]
        for row in rows
    ]
