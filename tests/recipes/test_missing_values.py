"""The recipe for missing values runs on its example, and on a file that it has never seen."""

import nbformat
import numpy as np
import pytest

from tests import test_recipes
from tests.test_recipes import FOLDER, clinic, no_progress_bars, run  # noqa: F401

RECIPE = FOLDER / "12-missing-values.ipynb"


def shown(folder):
    cells = nbformat.read(folder / RECIPE.name, 4).cells
    outputs = (own for cell in cells for own in cell.get("outputs", []))
    return "\n".join(own.get("data", {}).get("text/plain", "") for own in outputs)


def test_it_keeps_every_row_of_its_example(tmp_path):
    test_recipes.test_only_its_parameters_know_the_example(RECIPE)
    assert run(RECIPE, tmp_path).count("ModelWarning") == 1  # of the dropped rows
    assert "37 of them lack Ozone" in shown(tmp_path)


@pytest.mark.long
def test_a_binary_outcome_with_gaps_in_a_number_and_in_a_factor(tmp_path):
    table, place = clinic(), np.arange(150)
    table["weekly dose"] = table["weekly dose"].mask(place % 4 == 0)
    table["smoker"] = table["smoker"].mask(place == 5)
    table.to_csv(tmp_path / "my.csv", index=False)
    formula = "`got better` ~ `weekly dose` + smoker"
    complaints = run(RECIPE, tmp_path, data="my.csv", formula=formula, family="bernoulli")
    assert "1 in 'smoker'" in complaints
    assert "149 rows" in shown(tmp_path)
