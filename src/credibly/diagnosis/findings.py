"""What a check returns: a verdict, its evidence, and for a failure the way to mend it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from credibly.errors import ModelError

if TYPE_CHECKING:
    from credibly.diagnosis.case import Case

type Verdict = Literal["pass", "fail", "not settled"]

ALARM = 0.008  # the chance that one check fails a right model, shared among all that it tries
MOST_BINS = 14


class Evidence(NamedTuple):
    """A picture as a table with `x`, `value`, `lower`, `upper` and `line`.

    Under `"means"` the intervals are the values' own, and a right model keeps them on `expected`.
    Under `"band"` they are where a right model keeps the values.
    """

    kind: Literal["means", "band"]
    table: pd.DataFrame
    x: str
    y: str
    lines: str = ""  # what tells the lines apart
    expected: float | None = 0.0


@dataclass(frozen=True)
class Finding:
    """`gain` is roughly what the mend adds to the log likelihood, less a price for parameters.

    `strength` is the test's chi-square. `mended` gives the case as it would be without the fault.
    """

    verdict: Verdict
    text: str
    evidence: Callable[[], Evidence] | None = None
    gain: float = 0.0
    strength: float = 0.0
    mended: "Callable[[Case], Case] | None" = None
    family: str = ""  # the one that it proposes, if any

    @property
    def gist(self) -> str:
        """Its first sentence."""
        return self.text.partition(". ")[0].removesuffix(".") + "."


def guarded(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except ModelError as error:
        return Finding("not settled", f"This could not be checked. {error}")


def bins(x: np.ndarray, most: int = MOST_BINS) -> np.ndarray:
    """Each value, or if there are many, the mean of the values in its quantile bin."""
    count = int(np.clip(len(x) // 8, 2, most))
    if len(np.unique(x)) <= most:
        return x
    codes = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    return (np.bincount(codes, x) / np.bincount(codes).clip(1))[codes]


def means(values: np.ndarray, x: Sequence | np.ndarray, line: object = "") -> pd.DataFrame:
    """The mean of the values at each x on each line, with its 95% interval."""
    frame = pd.DataFrame({"line": line, "x": x, "value": values})
    found = frame.groupby(["line", "x"], observed=True)["value"].agg(["mean", "std", "size"])
    reach = 1.96 * found["std"].where(found["size"] > 4, values.std()) / np.sqrt(found["size"])
    ends = {"value": found["mean"], "lower": found["mean"] - reach, "upper": found["mean"] + reach}
    return pd.DataFrame(ends).reset_index()


def rounded(value: float) -> str:
    """Two significant digits, without an exponent for ordinary sizes."""
    short = float(f"{value:.2g}")
    return f"{short:,.0f}" if 10 <= abs(short) < 1e12 else f"{short:g}"


def share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.095 else f"{value:.1%}"


def series(names: Iterable[str], most: int = 6, word: str = "and") -> str:
    """`a, b and c`, or `a, b and 5 more`."""
    listed = list(names)
    if len(listed) > most:
        listed = [*listed[: most - 1], f"{len(listed) - most + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(listed[:-1]), *listed[-1:]]))
