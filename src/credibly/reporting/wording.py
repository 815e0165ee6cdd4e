"""What a fit predicts, and differences in it, in words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from credibly.draws import tables
from credibly.families.density import RIGHT
from credibly.families.family import TRIALS
from credibly.plots.labels import number
from credibly.posterior.survival import Curve
from credibly.reporting.subject import Subject

POINTS = " percentage points"
NODES = 24  # of a restricted mean's integral


class Estimate(NamedTuple):
    centre: float
    lower: float
    upper: float

    @classmethod
    def of(cls, draws: np.ndarray, prob: float) -> Self:
        return cls.of_row(tables.describe(draws[:, None], pd.RangeIndex(1), prob).iloc[0])

    @classmethod
    def of_row(cls, row: Mapping | pd.Series) -> Self:
        """The median stands in for a mean that is noise."""
        centre = row["median"] if np.isnan(row["mean"]) else row["mean"]
        return cls(centre, row["lower"], row["upper"])

    @property
    def is_clear(self) -> bool:
        return bool(self.lower > 0 or self.upper < 0)

    def spelt(self, signed: bool = True) -> list[str]:
        return [number(v if signed else abs(v), (self.upper - self.lower) / 4) for v in self]

    def as_value(self, level: str = "", unit: str = "") -> str:
        """`3.1 (2.0 to 4.2)`."""
        centre, lower, upper = (own + unit for own in self.spelt())
        return f"{centre} ({f'{level} interval ' * bool(level)}{lower} to {upper})"

    def as_change(self, level: str, points: bool) -> str:
        """It names a direction only if the whole interval has it."""
        (centre, lower, upper), unit = self.spelt(signed=False), POINTS * points
        if self.lower > 0:
            return f"is about {centre}{unit} higher ({level} interval {lower} to {upper})"
        if self.upper < 0:
            return f"is about {centre}{unit} lower ({level} interval {upper} to {lower})"
        if self.lower and self.upper:
            span = f"from {lower}{unit} lower to {upper} higher"
            return f"shows no clear difference: the {level} interval is {span}"
        # Only an average, whose models may leave the predictor out, has an end at exactly zero.
        if self.lower or self.upper:
            far = f"{upper}{unit} higher" if self.upper else f"{lower}{unit} lower"
            return f"may be the same, or up to {far} ({level} interval)"
        return "is the same under the models that have nearly all the weight"


def sentence(row: pd.Series, measure: str, level: str, points: bool) -> str:
    """One comparison."""
    change = Estimate.of_row(row).as_change(level, points)
    return f"Where {row['name']} is {row['after']} rather than {row['before']}, {measure} {change}."


def labels(values: Sequence) -> list[str]:
    if all(isinstance(value, float) for value in values):
        gap = 10 * float(np.diff(sorted(values)).min(initial=np.inf))
        return [f"{v:.0f}" if v.is_integer() and abs(v) < 1e12 else number(v, gap) for v in values]
    if all(isinstance(value, pd.Timestamp) for value in values):
        days = [value.normalize() for value in values]
        values = days if len(set(days)) == len(values) else values
    return [tables.brief(value) for value in values]


def kind(subject: Subject) -> str:
    """A mean that has no formula may take milliseconds a row, and so minutes in all."""
    family = subject.model.family
    closed = family.mean is not None and "quantile" not in family.constants
    return "mean" if closed or in_points(subject) or not subject.has_one_link else "linear"


def horizon(subject: Subject) -> float | None:
    """For censored times, one that the study could see: their mean lies mostly beyond its end."""
    model = subject.model
    timed = model.family.support == "positive" and model.spec.design.trees.left.y.op != "log"
    if timed and np.any(model.rows.data.get("cens", 0) == RIGHT):
        return float(f"{np.quantile(np.asarray(model.rows.y), 0.9):.2g}")
    return None


def compared(subject: Subject) -> Any:
    """What the comparisons are of, as `effects` takes its `kind`."""
    if limit := horizon(subject):
        return Curve(what="rmst", times=(limit,), name="up to", nodes=NODES)
    return kind(subject)


def by_category(subject: Subject) -> bool:
    return bool(subject.model.spec.likelihood.levels)


def in_points(subject: Subject) -> bool:
    return by_category(subject) or _per_trial(subject) or subject.model.family.support == "binary"


def _per_trial(subject: Subject) -> bool:
    return TRIALS in subject.model.spec.likelihood.data


def measure(subject: Subject, category: str = "") -> str:
    family, outcome = subject.model.family, subject.outcome
    if limit := horizon(subject):
        return f"the average of {outcome}, counted up to {labels([limit])[0]},"
    if kind(subject) == "linear":
        if quantile := family.constants.get("quantile"):
            return f"the {quantile:g} quantile of {outcome}"
        side = family.main if family.link == "identity" else f"{family.link}({family.main})"
        return f"the model's {side} for {outcome}"
    if not in_points(subject):
        return f"the average of {outcome}"
    if subject.model.spec.likelihood.parts:
        return f"the share of {category or 'each part'}"
    if _per_trial(subject):
        return f"the chance that a trial counts towards {outcome}"
    if not by_category(subject):
        category = (subject.model.spec.design.response.levels or ("0", "1"))[1]
    return f"the chance that {outcome} is {category or 'in each category'}"
