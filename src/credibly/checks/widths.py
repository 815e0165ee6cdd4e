"""Priors that differ only in their width, as those along a curve of Bayes factors do."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from credibly.checks.sweep import SCALES
from credibly.errors import ModelError
from credibly.priors import Prior, parse

MULTIPLES = np.delete(np.geomspace(1 / 8, 8, 9), 4)


class Widths(NamedTuple):
    text: str  # `normal(0, width)`
    widths: np.ndarray


def shared(texts: Iterable[object]) -> Widths | None:
    """What several priors have in common, if that is all but their widths."""
    parts = [_apart(text) for text in texts]
    forms = {part and part[0] for part in parts}
    if len(parts) < 2 or len(forms) > 1 or not (form := forms.pop()):
        return None
    return Widths(form.format("width"), np.array([part[1] for part in parts if part]))


def around(text: object) -> list[str]:
    """The same prior, narrower and wider. None, if it has no width."""
    part = _apart(text)
    return [part[0].format(f"{part[1] * k:.3g}") for k in MULTIPLES] if part else []


def _apart(text: object) -> tuple[str, float] | None:
    """A prior's text with `{}` for its width, and that width."""
    try:
        prior = parse(text)
    except ModelError:  # a label of the user's
        return None
    if (
        not isinstance(prior, Prior)
        or (key := SCALES.get(prior.distribution)) not in prior.keywords
    ):
        return None
    name, numbers = str(prior).partition("(")[0], {k: f"{v:g}" for k, v in prior.arguments.items()}
    numbers[str(key)] = "{}"
    keywords = ", ".join(f"{k}={v}" for k, v in numbers.items())
    positions = ", ".join(numbers.values())
    return f"{name}({keywords if '=' in str(prior) else positions})", prior.arguments[str(key)]
