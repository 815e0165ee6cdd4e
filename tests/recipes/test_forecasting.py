"""The forecast recipe runs on its example, and on a file that it has never seen."""

import numpy as np
import pandas as pd

from tests.test_recipes import FOLDER, no_progress_bars, run  # noqa: F401

RECIPE = FOLDER / "9-forecasting.ipynb"


def test_it_runs_on_its_example_without_warnings(tmp_path):
    assert run(RECIPE, tmp_path, origins=3) == ""


def test_it_runs_on_shuffled_weeks_of_two_shops_with_a_price_and_a_gap(tmp_path):
    rng, weeks = np.random.default_rng(0), pd.date_range("2024-01-01", periods=24, freq="7D")
    table = pd.DataFrame({"week of": weeks.repeat(2), "shop": ["<b>x</b>", "north"] * 24})
    table["price"] = rng.uniform(1, 3, 48)
    table["net gain"] = rng.normal(size=(24, 2)).cumsum(axis=0).ravel() - table["price"]
    table.loc[5, "net gain"] = np.nan
    table[:40].sample(frac=1, random_state=0).to_csv(tmp_path / "sales.csv", index=False)
    table[40:].drop(columns="net gain").to_csv(tmp_path / "plan.csv", index=False)
    formula = "`net gain` ~ price + shop + ar(`week of`, gr=shop)"
    own = {"data": "sales.csv", "future": "plan.csv", "family": "normal", "origins": 2}
    complaints = run(RECIPE, tmp_path, formula=formula, **own)
    assert complaints.count("Warning") == 1
    assert "missing" in complaints
