"""Expressions over a fit's draws, such as `exp(Intercept + x) - exp(Intercept)`.

A name such as `sd(1|g)` or `f[a - b]` holds operators, so no general rule can find its end.
Wherever an operand is due, the longest of the fit's own names is taken as one token.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from credibly.errors import ModelError, listing, unknown
from credibly.formula.expressions import COMPARISONS, Expression, parse
from credibly.formula.functions import ELEMENTWISE, LOGIC, evaluate, function_name, resolve
from credibly.formula.tokens import Token, read_token, tokenise
from credibly.model import Variable

_WORDS = {
    Token("name", "and"): Token("&", "&"),
    Token("name", "or"): Token("|", "|"),
    Token("name", "not"): Token("!", "!"),
    Token("=", "="): Token("==", "=="),
}
_PAIRWISE = {"min": "pmin", "max": "pmax"}  # in a formula these summarise a column
_GAP = r"[\s`'\"]"  # what may be typed within a name, or left out of it
_NAME_LIKE = re.compile(r"`([^`]{1,200})`|((?:[\w.:]|\([^()]{0,80}\)|\[[^\]]{0,80}\]){1,80})")
_CALL = re.compile(r"\s*\(")


class Reader:
    """Reads one expression. Afterwards `comparisons` has the sides of each comparison in it."""

    def __init__(self, text: str, held: Mapping[Variable, np.ndarray]) -> None:
        if not isinstance(text, str):
            raise ModelError(f"An expression is text such as 'a - b', not {text!r:.80}.")
        if not all(map(len, held.values())) or not held:
            raise ModelError("This fit has no draws of any parameter to compute with.")
        self.text, self.held = text, held
        self.draws = _mentioned(text, held)
        self.comparisons: list[tuple[str, np.ndarray]] = []  # operator, left minus right

    def result(self) -> np.ndarray:
        """The value in each draw: booleans for a comparison, and else finite floats."""
        tokens = tokenise(self.text, self._read_operand, _WORDS)
        value = self._finite(self._value(resolve(parse(tokens), self.draws)))
        return np.array(np.broadcast_to(value, len(next(iter(self.held.values())))))

    def _read_operand(self, text: str, at: int) -> tuple[Token, int]:
        ends = ((_end(label, text, at), text.startswith(label, at), label) for label in self.draws)
        end, _, label = max(ends, default=(0, False, ""))
        if text[at:end].replace(".", "", 1).isdigit() and text != label:
            raise ModelError(f"Write `{label}` for the parameter, or {label}e0 for the number.")
        if end:
            return Token("ticked", label), end
        token, end = read_token(text, at)
        if token in (Token("name", "not"), Token("name", "pi")):
            return token, end
        if token.kind == "name" and _CALL.match(text, end):
            name = function_name(token.text)
            if (name := _PAIRWISE.get(name, name)) in ELEMENTWISE:
                return Token("name", name), end
            functions = ", ".join(ELEMENTWISE)
            raise ModelError(f"{self._unknown(at, token.text)} The functions are {functions}.")
        if token.kind in ("name", "ticked"):
            raise self._unknown(at, token.text)
        return token, end

    def _value(self, node: Expression) -> np.ndarray:
        if node.op == "column":
            return self.draws[node.value]
        if node.op in LOGIC:
            return evaluate(node, self._truth)
        if node.op not in COMPARISONS:
            return evaluate(node, self._number)
        sides = {side: self._finite(self._number(side)) for side in node.operands}
        self.comparisons.append((node.op, np.subtract(*(sides[side] for side in node.operands))))
        return evaluate(node, sides.__getitem__)

    def _number(self, node: Expression) -> np.ndarray:
        return np.asarray(self._value(node), dtype=np.float64)

    def _truth(self, node: Expression) -> np.ndarray:
        if (value := self._value(node)).dtype != bool:
            raise ModelError(
                f"In {self.text!r:.200}, 'and', 'or' and 'not' need comparisons, such as "
                "'a > 0 and b > 0'."
            )
        return value

    def _finite(self, value: np.ndarray) -> np.ndarray:
        if not (finite := np.isfinite(value)).all():
            raise ModelError(
                f"{self.text!r:.200} is infinite or undefined in {1 - finite.mean():.1%} of the "
                "draws. Look for a division by zero, or a log or root of a negative number."
            )
        return value

    def _unknown(self, at: int, word: str) -> ModelError:
        typed = (found[1] or found[2]) if (found := _NAME_LIKE.match(self.text, at)) else word
        for variable in self.held:
            if variable.levels and typed == variable.name:
                return ModelError(f"{typed} has levels. Name one: {listing(variable.labels)}.")
            if variable.levels and typed.startswith(f"{variable.name}["):
                return unknown("parameter", typed, variable.labels)
        shown = (v.labels[:1] if v.varying else v.labels for v in self.held)
        return unknown("parameter", typed, (label for labels in shown for label in labels))


def _mentioned(text: str, held: Mapping[Variable, np.ndarray]) -> dict[str, np.ndarray]:
    """The draws of the summary's rows that may be in the text: few, of perhaps 50,000."""
    squeeze = re.compile(_GAP).sub
    text, found = squeeze("", text), {}
    for variable, draws in held.items():
        if squeeze("", variable.name) in text:
            for at, label in enumerate(variable.labels):
                if squeeze("", label) in text:
                    found[label] = draws if variable.levels is None else draws[:, at]
    return found


def _end(label: str, text: str, at: int) -> int:
    """Where the label ends if it starts here, and else zero."""
    if not (match := _pattern(label).match(text, at)):
        return 0
    if match[0].count("`") % 2 == label.count("`") % 2:
        return match.end()
    return match.end() + 1 if text.startswith("`", match.end()) else 0


@lru_cache(maxsize=4096)
def _pattern(label: str) -> re.Pattern[str]:
    """Matches a label with any gaps around its punctuation, but not the start of a longer name."""
    pieces = re.findall(r"\w+|[^\s`'\"]", label)
    loose = f"{_GAP}*+".join(map(re.escape, pieces)) or "(?!)"
    ending = r"(?![\w.:(\[])" if re.search(r"\w$", label) else r"(?![:(\[])"
    return re.compile(f"(?:{re.escape(label)}|`?{loose}){ending}")
