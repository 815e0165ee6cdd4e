"""The recipes for a dose-response curve and for survival."""

import nbformat
import numpy as np
import pandas as pd
import pytest

from tests import test_recipes
from tests.test_recipes import FOLDER, no_progress_bars, run  # noqa: F401

DOSES, SURVIVAL = FOLDER / "11-dose-response.ipynb", FOLDER / "13-survival.ipynb"
each_recipe = pytest.mark.parametrize("recipe", [DOSES, SURVIVAL], ids=lambda path: path.stem)


def printed(notebook, start):
    """The first number on the first line of any table that starts so."""
    outputs = (own for cell in nbformat.read(notebook, 4).cells for own in cell.get("outputs", []))
    lines = (
        line for own in outputs for line in own.get("data", {}).get("text/plain", "").split("\n")
    )
    return float(next(line for line in lines if line.startswith(start))[len(start) :].split()[0])


@each_recipe
def test_it_runs_on_its_example_which_only_its_parameters_know(recipe, tmp_path):
    test_recipes.test_only_its_parameters_know_the_example(recipe)
    assert run(recipe, tmp_path) == ""


@pytest.mark.long
def test_a_falling_curve_with_doses_of_zero(tmp_path):
    dose = np.repeat([0, 1e-9, 1e-8, 1e-7, 1e-6, 1e-5], 5)
    y = 2e4 + 8e4 / (1 + dose / 5e-8) + np.random.default_rng(0).normal(0, 2e3, len(dose))
    pd.DataFrame({"dose (M)": dose, "cell count": y}).to_csv(tmp_path / "my.csv", index=False)
    formula = "`cell count` ~ `dose (M)`"
    assert run(DOSES, tmp_path, data="my.csv", formula=formula, varying={"end": "1"}) == ""
    assert printed(tmp_path / DOSES.name, "ED50") == pytest.approx(5e-8, rel=0.25)


@pytest.mark.long
def test_survival_in_another_file(tmp_path):
    rng, arm = np.random.default_rng(0), np.tile(["new", "old"], 40)
    days = rng.exponential(np.where(arm == "new", 200, 100))
    table = pd.DataFrame({"days seen": days.clip(0, 250), "died": days < 250, "the arm": arm})
    table.to_csv(tmp_path / "my.csv", index=False)
    own = {"formula": "Surv(`days seen`, died) ~ `the arm`", "term": "the arm", "horizon": 100}
    assert run(SURVIVAL, tmp_path, data="my.csv", **own) == ""
    surviving = (days[arm == "new"] > 100).mean()  # whose standard error is 0.08
    assert printed(tmp_path / SURVIVAL.name, "new     100") == pytest.approx(surviving, abs=0.08)
