"""Forecasts: which column is a model's time, which tell its series apart, and the rows to come."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import as_frame
from credibly.errors import ModelError, check_count, listing
from credibly.formula import limits
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.grouping import Names, names_in
from credibly.posterior.prediction import predict
from credibly.regression import Model
from credibly.terms.series.clock import MONTH, ROUGH

SERIES = ("ar", "ma", "arma", "rw", "unstr")  # the terms that name a time, and perhaps its series


@by_observed_outcome
def forecast(
    idata: xr.DataTree, ahead: Any, time: str | None = None, by: Names = None, **options: Any
) -> pd.DataFrame:
    """Predict each series at later times, given all that was fitted.

    Parameters
    ----------
    idata
        A fit.
    ahead
        How many times to go on from each series' last, at the data's usual spacing. Or the later
        rows themselves, which are needed if another predictor changes over time.
    time
        The column of times. By default that of the model's `ar`, `ma`, `arma`, `rw` or `unstr`, or
        else its one column of dates, or of numbers.
    by
        The columns that tell series apart. By default those in `gr=` or, if times repeat, the
        model's groups and factors.
    **options
        As in `predict`.

    Returns
    -------
    DataFrame
        That of `predict`, indexed by series and time.

    Examples
    --------
    >>> cr.forecast(idata, 12)
    >>> cr.forecast(idata, {"year": [2030, 2031], "price": [4.5, 5.0]})
    """
    later = Later.of(Model.from_fit(idata), ahead, time, by)
    return predict(idata, later.blind.set_index([*later.by, later.time], drop=False), **options)


class Later(NamedTuple):
    data: pd.DataFrame  # as given, numbered from zero
    blind: pd.DataFrame  # without the outcome
    rows: pd.DataFrame  # the complete ones, as the model reads them
    time: str
    by: list[str]

    @classmethod
    def of(cls, model: Model, ahead: Any, time: str | None, by: Names) -> "Later":
        design = model.spec.design
        if isinstance(ahead, int | float | np.number):
            time = time_column(model, time)
            by = _series_columns(model, model.frame, time, by)
            ahead = _continued(model, check_count("ahead", ahead), time, by)
        data = as_frame(ahead).reset_index(drop=True)
        rows, complete, _ = design.read(data, response=False, weights=False)
        rows = rows[complete]
        time = time_column(model, time, rows)
        by = _series_columns(model, rows, time, by)
        blind = data.drop(columns=list(design.response.variables - set(rows)), errors="ignore")
        return cls(data, blind, rows, time, by)


def _calls(model: Model) -> list[Any]:
    nodes = model.spec.design.trees.expressions()
    return [node for node in nodes if node.op in SERIES and "t" in node.args]


def _inputs(model: Model) -> list[str]:
    return list(model.spec.design.trees.variables(response=False))


def time_column(model: Model, time: str | None, later: pd.DataFrame | None = None) -> str:
    """Failing a term that names it, the one predictor that could be, or that `later` extends."""
    frame = model.frame[_inputs(model)]
    timed = [name for name in frame if frame[name].dtype.kind in "iufmM"]
    if time is not None:
        (time,) = names_in(frame, time, "predictor called")
        if time not in timed and not any(time in c.args["t"].variables for c in _calls(model)):
            raise ModelError(f"A time is a number or a date, and {time!r} holds labels.")
        return time
    guesses = (
        {name for call in _calls(model) for name in call.args["t"].variables},
        [k for k in timed if later is not None and (later[k] > frame[k].max()).mean() > 0.5],
        [name for name in timed if frame[name].dtype.kind == "M"],
        [name for name in timed if name not in model.groups],
    )
    if len(found := next(filter(None, guesses), ())) != 1:
        raise ModelError(f"Say which column is the time, with time=: one of {listing(frame)}.")
    return next(iter(found))


def _series_columns(model: Model, rows: pd.DataFrame, time: str, by: Names) -> list[str]:
    if by is None:
        named = (call.args["gr"].variables for call in _calls(model) if "gr" in call.args)
        by = list(dict.fromkeys(name for own in named for name in own))
        if rows.duplicated([time, *by]).any():
            factors = rows[_inputs(model)].select_dtypes(["category", "bool"])
            by += [name for name in (*model.groups, *factors) if name != time]
    return names_in(rows, by, "predictor")


def _continued(model: Model, count: int, time: str, by: list[str]) -> pd.DataFrame:
    """Each series' last row, moved on."""
    past = model.frame[_inputs(model)].sort_values(time)
    if past[time].dtype.kind not in "iufmM":
        raise ModelError(f"{time} holds labels, and not times. Give the later rows themselves.")
    series = past.groupby(by or np.zeros(len(past)), observed=True)
    if changing := [k for k in past if k != time and series[k].nunique().max() > 1]:
        raise ModelError(
            f"A forecast needs the later values of {listing(changing)}. In place of a number, give "
            f"the later rows, with the columns {listing(past)}."
        )
    limits.within(count * series.ngroups, 10 * limits.TIMES, "rows to forecast", "Ask for fewer.")
    last, step = series.tail(1), _step(past[time], (past[time] - series[time].shift()).dropna())
    moved = (last.assign(**{time: last[time] + k * step}) for k in range(1, count + 1))
    return pd.concat(moved).sort_values([*by, time])


def _step(times: pd.Series, gaps: pd.Series) -> Any:
    """The usual gap. Dates keep to their calendar, such as weekdays or the ends of months."""
    if not len(gaps := gaps[gaps > 0 * gaps]):
        raise ModelError(f"No series has two values of {times.name}. Give the later rows.")
    usual = gaps.sort_values().iloc[(len(gaps) - 1) // 2]
    if times.dtype.kind == "M":
        dates, days = times.dt, usual / pd.Timedelta(days=1)
        if (months := round(days / MONTH)) and dates.is_month_end.all():
            return pd.offsets.MonthEnd(months)
        if months and dates.day.nunique() == 1:
            return pd.DateOffset(months=months)
        if days == 1 and dates.day_of_week.max() == 4 and times.nunique() > 5:
            return pd.offsets.BusinessDay()
        if days.is_integer():  # which keeps the hour when the clocks change
            return pd.DateOffset(days=int(days))
    # Rounded decimals, such as twelfths of a year, are right only on average.
    return gaps[abs(gaps / usual - 1) < ROUGH].mean() if times.dtype.kind == "f" else usual
