"""Each recipe runs on its example, and unchanged on a file that it has never seen."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest

import credibly as cr
from credibly import cli

FOLDER = Path(__file__).parents[1] / "recipes"
RECIPES = sorted(FOLDER.glob("[1-8]-*.ipynb"))  # the others are tested in tests/recipes
RIGHT = "`weekly dose` + `price band`"
FORMULAS = {
    "1": f"`test score` ~ {RIGHT} + smoker",
    "2": f"`wait (min)` ~ {RIGHT}",
    "3": f"`got better` ~ {RIGHT}",
    "4": f"`test score` ~ {RIGHT} + (1 | `clinic name`)",
    "5": f"`test score` ~ {RIGHT}",
    "6": f"`test score` ~ {RIGHT} + smoker",
    "7": f"`wait (min)` ~ {RIGHT}",
    "8": "`test score` ~ `price band` + (1 | `clinic name`)",
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)


def clinic(rows=150):
    rng = np.random.default_rng(1)
    dose, band, site = rng.uniform(0, 10, rows), rng.integers(3, size=rows), np.arange(rows) % 10
    signal = 0.3 * (dose - 5) + 0.5 * band
    frame = pd.DataFrame(
        {
            "weekly dose": dose.round(2),
            "price band": np.array(["$5 to $10", "<b>x</b>", "free"])[band],
            "smoker": rng.choice(["yes", "no"], rows),
            "clinic name": [f"site {k}" for k in site],
            "test score": 50 + 4 * signal + rng.normal(0, 3, 10)[site] + rng.normal(0, 5, rows),
            "wait (min)": np.exp(2 + 0.3 * signal + rng.normal(0, 0.5, rows)),
            "got better": np.where(signal + rng.logistic(size=rows) > 0, "yes", "no"),
        }
    )
    frame.loc[[0, 7], "weekly dose"] = np.nan
    frame.loc[2, ["test score", "wait (min)", "got better"]] = np.nan
    return frame


def run(recipe, folder, **parameters):
    """What the recipe wrote to standard error, once its figures and tables are checked."""
    notebook = papermill.execute_notebook(
        recipe, folder / recipe.name, parameters, cwd=folder, progress_bar=False
    )
    complaints = []
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        shown = [output.get("data", {}) for output in outputs]
        pictures = [data["image/png"] for data in shown if "image/png" in data]
        assert len(set(pictures)) == len(pictures)
        if cell.cell_type == "code" and "cr.plot_" in cell.source:
            assert len(pictures) >= 1 if cell.source.startswith("for ") else len(pictures) == 1
        assert not any("<b>x</b>" in data.get("text/html", "") for data in shown)
        complaints += [output.text for output in outputs if output.get("name") == "stderr"]
    return "".join(complaints)


@pytest.fixture(autouse=True)
def no_progress_bars(monkeypatch):
    monkeypatch.setenv("TQDM_DISABLE", "1")


@each_recipe
def test_it_runs_on_its_example_without_warnings(recipe, tmp_path):
    assert run(recipe, tmp_path) == ""


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(own, marks=[pytest.mark.long] * (own.name[0] not in "14")) for own in RECIPES],
    ids=lambda path: path.stem,
)
def test_it_runs_unchanged_on_another_file(recipe, tmp_path):
    table = clinic().to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "my data.csv").write_bytes(f"Étude, 2024\r\n\r\n{table}".encode("cp1252"))
    reading, formula = {"decimal": ",", "encoding": "cp1252"}, FORMULAS[recipe.name[0]]
    complaints = run(recipe, tmp_path, data="my data.csv", reading=reading, formula=formula)
    assert re.findall(r"\w+Warning", complaints) == ["ModelWarning"], complaints
    assert "missing" in complaints


@each_recipe
def test_only_its_parameters_know_the_example(recipe):
    cells = nbformat.read(recipe, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    (place,) = [k for k, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", ())]
    parameters = {}
    exec(cells[place].source, parameters)
    assert {"data", "reading", "formula", "family", "priors", "seed"} <= parameters.keys()
    later = "\n".join(cell.source for cell in cells[place + 1 :])
    assert "cr.diagnose(" in later
    for name in [parameters["data"], *cr.datasets.load(parameters["data"])]:
        assert not re.search(rf"[\"'`]{re.escape(name)}[\"'`]", later)


def test_the_command_copies_every_recipe_and_keeps_an_edited_one(tmp_path):
    (tmp_path / RECIPES[0].name).write_text("my work")
    assert cli.main(["recipes", str(tmp_path)]) == 0
    copies = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    originals = {path.name: path.read_bytes() for path in FOLDER.glob("*.ipynb")}
    assert len(originals) >= 8
    assert copies == originals | {RECIPES[0].name: b"my work"}
