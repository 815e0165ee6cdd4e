"""Text as a list of tokens, and back as tidy text."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from credibly.errors import ModelError
from credibly.formula import limits

_NAME = r"(?:[^\W\d]|\.(?=[^\W\d]))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?:L\b)?
    |(?:\w+::)?(?P<name>{_NAME})  # R's `splines::bs` is `bs`
    |`(?P<ticked>(?:[^`]|``)*)`
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|\|\||&&|%in%|%%|[<>=!]=|[-+*/^:~|&!<>=(),.\[\]])""",
    re.VERBOSE,
)
_SPACED = {"+", "-", "*", "<", ">", "<=", ">=", "==", "!=", "&", "|", "||", "%in%", "%%"}
_OPERAND_ENDS = ("number", "name", "ticked", "string", ")", "]", ".")
CONSTANTS = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["pi", "np.pi"], math.pi),
    **dict.fromkeys(["Inf", "np.inf"], math.inf),
}


class Token(NamedTuple):
    kind: str  # number, name, ticked, string, or a symbol itself
    text: str


type Tokens = Sequence[Token]


def read_token(text: str, at: int) -> tuple[Token, int]:
    """The token that starts here, and where it ends."""
    if not (match := _TOKEN.match(text, at)):
        fault = "is never closed" if text[at] in "`'\"" else "has no meaning"
        raise ModelError(f"In {text!r:.200}, the {text[at]!r} at position {at + 1} {fault}.")
    kind = str(match.lastgroup)
    found = match[kind]
    if kind == "symbol":
        kind = found = found.replace("**", "^").replace("&&", "&")
    return Token(kind, found.replace("``", "`") if kind == "ticked" else found), match.end()


def tokenise(
    text: str,
    read_operand: Callable[[str, int], tuple[Token, int]] = read_token,
    words: Mapping[Token, Token] = {},
) -> list[Token]:
    """Split text into tokens.

    A language with names of its own gives `read_operand`, which reads wherever an operand is due,
    and the `words` that stand for symbols in it.
    """
    advice = "`y ~ .` names every column." if "~" in text else "Shorten the text."
    limits.within(len(text), limits.CHARACTERS, "characters", advice)
    tokens: list[Token] = []
    at = 0
    while at < len(text):
        if text[at].isspace():
            at += 1
            continue
        due = not tokens or tokens[-1].kind not in _OPERAND_ENDS
        token, at = (read_operand if due else read_token)(text, at)
        tokens.append(words.get(token, token))
    return tokens


def quote(column: str, *, always: bool = False) -> str:
    """A column's name as formula text."""
    plain = re.fullmatch(_NAME, column) and (column not in CONSTANTS or column in ("T", "F"))
    return column if plain and not always else "`" + column.replace("`", "``") + "`"


def spell(tokens: Tokens, *, ticks: bool = True) -> str:
    """Write tokens out with R's spacing, so that one expression has one spelling."""
    pieces, after_operand = [], False
    for kind, text in tokens:
        if kind == "ticked" and ticks:
            text = quote(text)
        elif kind in _SPACED and after_operand:
            text = f" {text} "
        elif kind == ",":
            text = ", "
        elif kind in ("name", "number") and after_operand:
            text = f" {text}"
        pieces.append(text)
        after_operand = kind in _OPERAND_ENDS
    return "".join(pieces)
