"""The kinds of outcome that a family can describe."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credibly.design import Outcome
from credibly.families.links import ANGLES
from credibly.priors import POSITIVE, REAL, UNIT, Bounds

CHOICE_TIME = "choice_time"


class Support(NamedTuple):
    words: str
    holds: Callable[[np.ndarray], np.ndarray]
    outcome: Outcome = "number"
    ends: Bounds = REAL  # of the numbers that it allows
    zeros: bool = False  # whether zero may be an outcome of a kind of its own


def _counts(y: np.ndarray) -> np.ndarray:
    return (y >= 0) & (y == np.round(y))


SUPPORTS = {
    "real": Support("finite numbers", np.isfinite),
    "positive": Support("numbers above zero", lambda y: y > 0, ends=POSITIVE),
    "nonnegative": Support("numbers from zero up", lambda y: y >= 0, ends=POSITIVE, zeros=True),
    "unit": Support("numbers strictly between 0 and 1", lambda y: (y > 0) & (y < 1), ends=UNIT),
    "unit_or_zero": Support(
        "numbers from 0 to below 1", lambda y: (y >= 0) & (y < 1), ends=UNIT, zeros=True
    ),
    "closed_unit": Support(
        "numbers from 0 to 1", lambda y: (y >= 0) & (y <= 1), ends=UNIT, zeros=True
    ),
    "circular": Support(
        "radians from -pi to pi (for others, write I((y + pi) %% (2 * pi) - pi))",
        lambda y: np.abs(y) <= np.pi + 1e-4,  # a file may have rounded pi up
        ends=ANGLES,
    ),
    CHOICE_TIME: Support("times above zero", lambda y: y > 0, ends=POSITIVE),
    "integer": Support("whole numbers", lambda y: y == np.round(y)),
    "count": Support("whole numbers from zero up", _counts, ends=POSITIVE, zeros=True),
    "binary": Support("0 or 1", lambda y: (y == 0) | (y == 1), "binary", UNIT),
    "ordered": Support("ordered categories", _counts, "ordered", POSITIVE),
    "categorical": Support("categories", _counts, "categorical", POSITIVE),
}
