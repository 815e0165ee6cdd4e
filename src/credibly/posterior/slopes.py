"""The average derivative of the expected outcome along one column."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.data.times import UNITS, Times
from credibly.design import as_frame
from credibly.draws import tables
from credibly.errors import ModelError
from credibly.formula.expressions import COMPARISONS
from credibly.model.joint.views import by_outcome
from credibly.posterior.captions import answer, crossed, presented
from credibly.posterior.grouping import Names
from credibly.posterior.roles import Roles
from credibly.posterior.scenarios import Scenarios, scenarios
from credibly.resources import Seed
from credibly.terms.ranks import MONOTONIC

STEP = 1e-4  # of a central difference, in the column's sds
LONG_STEP = 0.03  # where a mean has errors of its own, from integration
MOST_SHARE = 0.01  # of a positive value that its step may be, so that log(x) is followed near zero
_JUMPS = {*COMPARISONS, "%in%", "%%", "floor", "ceil", "round", "sign", "as.integer", "ifelse"}


@by_outcome
def slope(
    idata: xr.DataTree,
    term: str,
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str | None = None,
    prob: float = tables.PROB,
    seed: Seed = None,
    *,
    data: object = None,
    weights: object = None,
    parameter: str | None = None,
    summary: bool = True,
) -> Any:
    """How fast the expected outcome changes with a column, averaged over the fitted rows.

    This is the average marginal effect: in the outcome's units, for one unit of the column itself.

    Parameters
    ----------
    term
        A column of numbers or times, however it enters the formulas.
    at
        Values of `term` at which to take the slope, or a dict as in `effects`. By default each
        row's slope is taken at its own value.
    idata, by, kind, groups, prob, data, weights, parameter, summary
        As in `effects`.

    Returns
    -------
    DataFrame
        `mean sd lower upper p_greater median`, where `p_greater` is the probability that the slope
        is positive.

    Examples
    --------
    >>> cr.slope(idata, "mom_iq", by="mom_hs")
    """
    tables.tails(prob)
    if not isinstance(term, str):
        raise ModelError(f"A slope is along one column, not {term!r}. Put other columns in by=.")
    options: dict[str, Any] = {"data": data, "weights": weights, "parameter": parameter}
    asked = scenarios(
        idata, term, at, by, kind, groups, seed, (0.1, 0.5, 0.9), every_draw=not summary, **options
    )
    listed = [*at] if isinstance(at, Mapping) else [term] * (at is not None)
    (term,), listed = asked.terms, [str(name).strip("`") for name in [*listed, *np.ravel([by])]]
    own = term not in listed
    if own and data is not None and term not in as_frame(data):
        raise ModelError(f"data= has no column {term!r}. Add it, or give its values in at=.")
    steps = _Steps.of(asked, term)
    draws, exists = _differences(asked, steps, own)
    _check_smooth(asked, steps, own)
    values = asked.values if not own else None if len(asked.strata.columns) else pd.Index([term])
    index, kept = crossed(asked.averager, asked.strata, values), exists.repeat(draws.shape[-1])
    unit = steps.times.unit.removesuffix("s") if steps.times else "unit"
    notes = *asked.notes, f"change for each {unit} of {term}"
    found = answer(asked.averager, draws, index, asked.groups, *notes)
    found = replace(found, draws=found.draws[:, kept], index=index[kept], bounded=False)
    result = presented(idata, asked.averager, found, prob, summary)
    if not summary:
        return result.rename(term)
    greater = np.where(np.isnan(found.draws[0]), np.nan, (found.draws > 0).mean(axis=0))
    return tables.median_last(result.assign(p_greater=greater))


@dataclass(frozen=True)
class _Steps:
    """How far a column is moved to each side of its values."""

    length: float
    least: float  # the smallest positive value, if the column has no negative ones
    times: Times | None

    @classmethod
    def of(cls, asked: Scenarios, term: str) -> "_Steps":
        source, measure = asked.averager.source, asked.averager.measure
        design, column = source.spec.design, source.frame[term]
        as_levels = (node for e in design.trees.expressions() for node in e.walk())
        coded = any(node.op in ("C", MONOTONIC) and term in node.variables for node in as_levels)
        if column.dtype.kind not in "iufmM" or coded or term in Roles(source.spec).groupings:
            raise ModelError(f"{term!r} has levels, so it has no slope. Use cr.contrast.")
        if measure.is_rating(source.spec) or (
            measure.kind == "median" and source.spec.likelihood.discrete
        ):
            raise ModelError("This outcome's median moves in steps. Use kind='mean'.")
        times = design.times.get(term)
        x = times.operand(column.array) if times else column.to_numpy(float)
        exact = all(measure.is_exact(own) for _, own in source.members or [(None, source)])
        length = (STEP if exact else LONG_STEP) * (x.std() or abs(x[0]) or 1)
        positive = x.min() >= 0 and x.any() and not times
        return cls(length, x[x > 0].min() if positive else np.inf, times)

    def at(self, x: pd.Series) -> np.ndarray:
        if self.times:
            ticks = UNITS[self.times.unit]
            return np.full(len(x), np.ceil(self.length * ticks) / ticks)
        if np.isinf(self.least):
            return np.full(len(x), self.length)
        sizes = np.where(x == 0, self.least, x.abs())
        return (MOST_SHARE * sizes).clip(1e-6 * self.length, self.length)

    def moved(self, x: pd.Series, side: float) -> pd.Series:
        if self.times:
            ticks = np.rint(side * self.at(x) * UNITS[self.times.unit])
            return x + ticks.astype(np.int64).view("m8[us]")
        return x + side * self.at(x)


@dataclass(frozen=True)
class _Moved:
    """The setting under which each row lies a step to one side of its own value."""

    steps: _Steps
    side: float

    def __call__(self, x: pd.Series) -> pd.Series:
        return self.steps.moved(x, self.side)

    def __str__(self) -> str:
        return "its own values"


def _differences(asked: Scenarios, steps: _Steps, own: bool) -> tuple[np.ndarray, np.ndarray]:
    """The slopes, (draws, strata, values, categories or 1), and which of them exist."""
    (term,), emphasis = asked.terms, np.ones(len(asked.frame))
    if own:
        # The average of d / h is that of d under the weights 1 / h, times the average of 1 / h.
        sides, emphasis = [_Moved(steps, -1), _Moved(steps, 1)], 1 / steps.at(asked.frame[term])
        weights = asked.shares()
        each = np.bincount(asked.sets, weights * emphasis) / np.bincount(asked.sets, weights)
        rates = each.repeat(len(asked.strata) // len(each))[:, None]
    else:
        given = pd.Series(asked.given[term], name=term)
        x = pd.Series(asked.averager.source.spec.design.types[term].normalise(given))
        sides = [
            v for pair in zip(steps.moved(x, -1), steps.moved(x, 1), strict=True) for v in pair
        ]
        rates = 1 / steps.at(x)[None]
    averager = replace(asked.averager, cells=() if asked.nests else (2,))
    moved = replace(asked, averager=averager, given=asked.given | {term: sides})
    draws, exists = moved.draws(emphasis)
    below, above = draws[:, :, ::2], draws[:, :, 1::2]
    change = np.where(abs(above - below) <= 1e-14 * abs(below), 0, above - below)
    return change * rates[..., None] / 2, exists[:, ::2].ravel()


def _check_smooth(asked: Scenarios, steps: _Steps, own: bool) -> None:
    """Where a step straddles a jump, the difference grows as the step shrinks."""
    source, (term,) = asked.averager.source, asked.terms
    nodes = (node for e in source.spec.design.trees.expressions() for node in e.walk())
    if jumps := [node for node in nodes if node.op in _JUMPS and term in node.variables]:
        few = replace(asked, averager=asked.averager.thinned(8))
        long = _differences(few, steps, own)[0]
        short = _differences(few, replace(steps, length=steps.length / 1000), own)[0]
        if np.nanmax(abs(long - short)) > 0.05 * np.nanmax(abs(long)):
            raise ModelError(
                f"The outcome jumps at or beside some of these values of {term!r}, through "
                f"{jumps[0].source}, and has no slope there. Give other values in at=, or use "
                "cr.contrast."
            )
