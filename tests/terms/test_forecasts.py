"""The times that a forecast goes on to, and cycles of dates."""

import numpy as np
import pandas as pd
import pytest

import credibly as cr


def prior(formula, data):
    data = pd.DataFrame(data).sample(frac=1, random_state=0)
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    return cr.Model(formula, data).prior_predictive(draws=5, seed=1)


@pytest.mark.parametrize("missing", [[], [3, 17]])
@pytest.mark.parametrize(
    "times",
    [
        *(pd.date_range("2001-01-01", periods=24, freq=f) for f in ("MS", "ME", "QS", "YE", "h")),
        pd.date_range("2001-01-15", periods=24, freq=pd.DateOffset(months=1)),
        pd.date_range("2001-01-01", periods=24, freq="28D"),
        pd.to_timedelta(np.arange(24), "min"),
        pd.Index(1000 + 7 * np.arange(24)),
    ],
)
def test_a_forecast_keeps_to_the_calendar(times, missing):
    fit = prior("y ~ ar(t)", {"t": times[:20].delete(missing)})
    assert cr.forecast(fit, 4).index.tolist() == times[20:].tolist()


def test_weekdays_stay_weekdays():
    times = pd.bdate_range("2001-01-01", periods=24)
    assert cr.forecast(prior("y ~ t", {"t": times[:18]}), 6).index.tolist() == times[18:].tolist()


def test_each_series_goes_on_from_its_own_last_time_with_its_own_constants():
    data = {"t": [1, 2, 3, 1, 2], "g": [*"aaabb"], "x": [1, 1, 1, 5, 5]}
    fit = prior("y ~ x + ar(t, gr=g)", data)
    rows = {"g": [*"aabb"], "t": [4, 5, 3, 4], "x": [1, 1, 5, 5]}
    table = cr.forecast(fit, 2, seed=1)
    assert table.index.tolist() == list(zip(rows["g"], rows["t"], strict=True))
    np.testing.assert_allclose(table, cr.predict(fit, rows, seed=1))


def test_a_predictor_that_changes_is_not_carried_forward():
    fit = prior("y ~ x + rw(t)", {"t": range(5), "x": [1, 3, 2, 5, 4]})
    with pytest.raises(cr.ModelError, match="later values of 'x'"):
        cr.forecast(fit, 2)


@pytest.mark.parametrize("days", [800, 3000])
def test_dates_cycle_in_days_whatever_their_span(days):
    times = pd.date_range("2001-01-01", periods=days, freq="D")
    for knots, period in (("", 365.2425), (", knots=c(0, 7)", 7)):
        fit = prior(f"y ~ s(t, bs='cc', k=5{knots})", {"t": times})
        asked = times[40] + pd.to_timedelta(period * np.array([0, 1, 20, 0.5]), "D")
        means = cr.predict(fit, {"t": asked}, "mean")["mean"]
        assert np.isclose(means, means[0]).tolist() == [True, True, True, False]
