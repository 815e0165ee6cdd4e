"""An ordered outcome's median is one of the user's categories."""

import numpy as np
import pandas as pd
import pytest

import credibly as cr

PLACES = np.array([4] * 30 + [0, 1, 2, 3, 5, 6] * 2 + [5] * 30)
X = np.repeat([0, 1], 36)


def fitted(levels):
    y = pd.Categorical.from_codes(PLACES, levels, ordered=True)
    return cr.Model("y ~ x", {"y": y, "x": X}, "cumulative").fit(draws=250, seed=1)


@pytest.mark.parametrize("levels", [range(1, 8), range(-30, 40, 10), [*"gfedcba"]])
def test_every_answer_is_on_the_user_s_scale(levels):
    fit, rows, expected = fitted(levels), {"x": [0, 1]}, [levels[4], levels[5]]
    for table in (
        cr.effects(fit, "x", kind="median"),
        cr.predict(fit, rows, kind="median"),
        cr.poststratify(fit, rows, by="x", kind="median"),
    ):
        assert table["median"].tolist() == expected
        assert {*table["lower"], *table["upper"]} <= {*levels}
        means = [np.nan] * 2 if isinstance(levels, list) else expected
        assert table["mean"].tolist() == pytest.approx(means, abs=0.3, nan_ok=True)
    step = 1 if isinstance(levels, list) else levels.step
    assert cr.contrast(fit, "x", kind="median")["median"].item() == step
    axes = cr.plot_effects(fit, "x", kind="median").axes[0]
    names = dict(zip(axes.get_yticks(), axes.get_yticklabels(), strict=True))
    assert [names[y].get_text() for y in axes.lines[0].get_ydata()] == [*map(str, expected)]
    bars = cr.plot_prediction(fit, rows, kind="median").axes[0].patches
    assert np.argmax([bar.get_height() for bar in bars]) == 4


def test_the_median_of_unlike_rows_is_that_of_their_mixture():
    """Seven in ten rows have the lower median. The average of the rows' medians is no category."""
    table = cr.poststratify(fitted(range(1, 8)), {"x": [0, 1]}, [7, 3], kind="median")
    assert table["median"].item() == 5
