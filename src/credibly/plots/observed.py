"""The data that go behind an estimate: rows as they are, or their means."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from credibly.checks.censoring import limits
from credibly.design import MAIN
from credibly.errors import unknown
from credibly.families.family import TRIALS
from credibly.model.joint.uncertain import recorded
from credibly.posterior import ratings
from credibly.posterior.grouping import FEW
from credibly.regression import Model

MOST_POINTS = 2000
BINS, LEAST_IN_A_BIN = 10, 10


class Observed(NamedTuple):
    """`points` has `y`, `weight` and `exact`, for each row of `frame`."""

    frame: pd.DataFrame
    points: pd.DataFrame
    how: str  # "rows", "means", or the column whose groups each get a mean
    statistic: str  # "mean" or "median"

    @property
    def words(self) -> str:
        """For a legend."""
        if self.how == "rows":
            return "observed" + ("" if self.points["exact"].all() else " (open: censored)")
        return f"observed {self.statistic}" + (
            "s" if self.how == "means" else f" of each {self.how}"
        )

    def where(self, chosen: np.ndarray) -> "Observed":
        return self._replace(frame=self.frame[chosen], points=self.points[chosen])

    def of_category(self, code: int) -> "Observed":
        """With a row's share in one category, as its outcome."""
        shares = self.points.get(f"part {code}", 1.0 * (self.points["y"] == code))
        return self._replace(points=self.points.assign(y=shares))

    def at(self, setting: Mapping[str, Any], grid: Mapping[str, pd.Index]) -> "Observed":
        """The rows that have these values. Those of a measurement go to the nearest in `grid`."""
        chosen = np.ones(len(self.frame), dtype=bool)
        for name, value in setting.items():
            column = self.frame[name]
            if _is_measured(column):
                gaps = abs(column.to_numpy()[:, None] - grid[name].to_numpy())
                chosen &= grid[name][gaps.argmin(axis=1)] == value
            else:
                chosen &= (column == value).to_numpy()
        return self.where(chosen)

    def along(self, x: np.ndarray, measured: bool) -> pd.DataFrame:
        """What to draw, as `x`, `y` and `exact`, given each row's level or measurement."""
        points = self.points.assign(x=x)
        if self.how == "rows" or points.empty:
            return points
        keys = [_bins(points) if measured else x]
        keys += [] if self.how == "means" else [self.frame[self.how].array]
        weighted = points[["x", "y"]].mul(points["weight"], axis=0).assign(total=points["weight"])
        sums = weighted.groupby(keys, observed=True).sum()
        found = sums[["x", "y"]].div(sums["total"], axis=0).assign(exact=True)
        if self.statistic == "median":
            found["y"] = points.groupby(keys, observed=True)[["y", "weight"]].apply(_median)
        return found


def observed_in(model: Model, how: object, kind: str, per_trial: bool) -> Observed | None:
    """The fitted rows, on the scale of an estimate of this kind."""
    frame, rows, spec = model.frame.reset_index(drop=True), model.rows, model.spec
    if not isinstance(how, bool) and how not in ("rows", "means", *frame.columns):
        raise unknown("choice of observed", how, ["rows", "means", *frame.columns])
    if not how or rows.y is None or not rows.weights.any():
        return None
    trials = rows.data[TRIALS] if per_trial else np.ones(len(rows))
    trials = np.exp(rows.matrices[MAIN].offset) if kind == "rate" else trials
    y = (rows.data["dec"] if kind == "choice" else rows.y) / np.where(trials > 0, trials, np.nan)
    if kind == "rating" or ratings.is_rating(spec, kind):
        y = ratings.scale(spec)[y.astype(int)] + (
            kind == "rating" and not ratings.is_numbered(spec)
        )
    exact = np.equal(*limits(rows))
    if not exact.all():  # censored rows have no mean
        how = "rows"
    elif spec.likelihood.levels or (
        how is True and (spec.design.response.levels or per_trial or kind in ("rate", "choice"))
    ):
        how = "means" if how in (True, "rows") else how
    elif how is True and kind == "median":  # the median of all rows is not their average median
        how = "rows"
    elif how is True:
        how = "rows" if len(y) <= MOST_POINTS and "weights" not in rows.data else "means"
    points = pd.DataFrame({"y": y, "weight": rows.weights * trials, "exact": exact})
    if parts := [rows.data[name] for name in spec.likelihood.parts]:
        total = np.sum(parts, axis=0)
        points["weight"] = rows.weights * total
        for code, part in enumerate(parts):
            points[f"part {code}"] = part / np.where(total > 0, total, np.nan)
    found = Observed(frame, points, str(how), "median" if kind == "median" else "mean")
    kept = (points["weight"].to_numpy() > 0) & recorded(spec.design, frame)
    if how == "rows" and len(y) > 5 * MOST_POINTS:
        kept &= np.random.default_rng(0).random(len(y)) < 5 * MOST_POINTS / len(y)
    return found.where(kept)


def _is_measured(column: pd.Series) -> bool:
    return column.dtype.kind in "iufmM" and column.nunique() > FEW


def _bins(points: pd.DataFrame) -> np.ndarray:
    """A measurement's few values, or else bins of equally many rows."""
    x, size = points["x"], max(len(points), points["weight"].sum())
    if x.nunique() <= FEW:
        return x.to_numpy()
    count = int(np.clip(size // LEAST_IN_A_BIN, 3, BINS))
    return pd.qcut(x, count, False, duplicates="drop").to_numpy()


def _median(points: pd.DataFrame) -> float:
    return np.quantile(points["y"], 0.5, weights=points["weight"], method="inverted_cdf")
