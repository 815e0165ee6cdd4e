import re
import runpy
from pathlib import Path

import nbformat
import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
executed = runpy.run_path(str(FOLDER / "rerun.py"))["executed"]

# What each notebook's prose says, as code that runs after its last cell.
CLAIMS = {
    "1-kid-scores": """
        skews = {name: cr.ppc(fit, "skew", seed=1).iloc[0] for name, fit in fits.items()}
        held = [name for name, row in skews.items() if row.lower < row.observed < row.upper]
        assert held == ["+ skew-normal"]
        assert cr.summary(fits["+ skew-normal"]).upper["alpha"] < 0
        assert one_child["mean"].round().item() == 88
        gaps = (cr.summary(same)["mean"] - published["mean"]) / published["sd"]
        assert gaps.abs().max() < 0.15
    """,
    "2-finger-tapping": """
        means = cr.sensitivity(fits)["mean"].xs("Intercept", level="name")
        assert abs(means - [168.6, 168.6, 172.9, 168.6]).max() < 0.15
        assert all(cr.ppc(fit, "max", seed=1).p.item() < 0.01 for fit in both.values())
        normal = cr.compare(both).loc["normal"]
        assert -2 * normal.dse < normal.elpd_diff < 0
    """,
    "3-recall": """
        accuracy = cr.effects(fit, "set_size")["mean"]
        assert abs(accuracy - [0.917, 0.887, 0.846, 0.791]).max() < 0.005
        assert cr.sensitivity(fit, seed=1).prior["center(set_size)"] > 0.05
        before, after = (cr.ppc(fit, {"sd": spread}, seed=1).p.item() for fit in fits.values())
        assert before < 0.01 and 0.1 < after < 0.9
    """,
    "4-model-averaging": """
        assert abs(summary["inclusion"][book.index] - book).max() < 0.001
        assert abs(ours["mean"] - bas["mean"]).max() < 0.001
    """,
    "5-marbles-and-globe": """
        assert abs(table.loc["mean", ["grid", "nuts"]] - 7 / 11).max() < 0.015
        assert table.loc["mean", "quadratic"] > 7 / 11 + 0.015
    """,
    "6-factorial-experiment": """
        assert all((table["upper"] < 0).all() for table in simple.values())
        assert all(t["lower"].item() < 0 < t["upper"].item() for t in interaction.values())
        assert abs(simple["shifted"]["mean"] - simple["log-normal"]["mean"]).max() < 15
        assert cr.ppc(fits["log-normal"], "min", seed=1, draws=200).p.item() < 0.025
        sds = cr.summary(fit)["mean"]
        assert sds["sd(1|subject)"] > 5 * sds["sd(frequency[high]|subject)"]
    """,
    "7-repeated-visits": """
        assert abs(effect["mean"] - [-3.2, -2.6, -1.7, -0.7]).max() < 0.4
        assert effect["p_greater"].iloc[0] < 0.1
        assert effect["lower"].iloc[-1] < 0 < effect["upper"].iloc[-1]
        assert change["lower"].item() < 0 < change["upper"].item()
        independent = cr.contrast(naive, "treatment", at=months)
        assert (independent["mean"] < effect["mean"] - 1).iloc[2:].all()
    """,
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return [
        sum("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        for cell in notebook.cells
    ]


def warned(notebook):
    return [output.text for output in outputs(notebook) if output.get("name") == "stderr"]


PATHS = sorted(FOLDER.glob("*.ipynb"))


@pytest.mark.parametrize(
    "path",
    [pytest.param(own, marks=[pytest.mark.long] * (own.name[0] in "16")) for own in PATHS],
    ids=lambda path: path.stem,
)
def test_it_runs_and_its_prose_is_true(path, shared, monkeypatch):
    origin = shared.root / "data" / "origin"
    if not origin.is_dir():
        pytest.skip("the downloaded examples are not in ../shared/data/origin")
    monkeypatch.setenv("CREDIBLY_DATA", str(origin))
    saved, notebook = (nbformat.read(path, as_version=4) for _ in range(2))
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem].lstrip("\n")))
    fresh = executed(notebook)
    assert pictures(fresh)[:-1] == pictures(saved)
    # Only the finger-tapping study has a prior that is wrong on purpose.
    expected = ["ModelWarning: Prior and data conflict"] * (path.stem == "2-finger-tapping")
    assert [text.split(".")[0] for text in warned(fresh)] == expected


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_it_is_saved_with_clean_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not any(cell.metadata for cell in notebook.cells)
    assert any(pictures(notebook))
    assert all(text.startswith("ModelWarning") for text in warned(notebook))
    texts = [output.get("text") or output.data["text/plain"] for output in outputs(notebook)]
    assert not re.search(r"\.py\b|it/s|0x[0-9a-f]{6}", " ".join(texts))
    assert path.stat().st_size < 400_000
