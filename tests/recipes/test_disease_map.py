"""The map recipe runs on its example, and on files that it has never seen."""

import numpy as np
import pandas as pd
import pytest

from tests.test_recipes import FOLDER, no_progress_bars, run  # noqa: F401

RECIPE = FOLDER / "10-disease-map.ipynb"


def test_it_runs_on_its_example_without_warnings(tmp_path):
    assert run(RECIPE, tmp_path) == ""


@pytest.mark.long
def test_it_runs_on_numbered_wards_with_an_island_two_years_and_a_gap(tmp_path):
    rng, (north, east) = np.random.default_rng(0), np.divmod(np.arange(31), 6)
    touching = np.hypot(north - north[:, None], east - east[:, None]) == 1
    touching[30] = touching[:, 30] = False
    pd.DataFrame(touching * 1).to_csv(tmp_path / "borders.csv")
    wards = pd.DataFrame({"ward no": range(31), "east": east, "north": north})
    table = pd.concat([wards, wards], ignore_index=True).assign(due=rng.uniform(3, 20, 62))
    table["new cases"] = rng.poisson(table["due"] * np.exp(0.2 * (table["east"] - 2.5)))
    table["new cases"] = table["new cases"].mask(table["ward no"] == 8)
    table.to_csv(tmp_path / "wards.csv", index=False)
    complaints = run(
        RECIPE,
        tmp_path,
        data="wards.csv",
        formula="`new cases` ~ offset(log(due)) + car(W, gr=`ward no`)",
        area="ward no",
        cases="new cases",
        exposure="due",
        neighbours="borders.csv",
        place=["east", "north"],
    )
    assert complaints.count("Warning") == 1
    assert "missing" in complaints
