"""The wheel holds everything that an installed copy needs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "credibly/py.typed" in wheel.namelist()
    script = """
import credibly.cli
print(credibly.__file__)
credibly.cli.main(["kid_score ~ mom_iq", "--data", "kidiq", "--report", "report.html"])
credibly.cli.main(["recipes", "copies"])
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(tmp_path / "site"))
    assert "mom_iq" in (tmp_path / "report.html").read_text("utf-8")
    assert len(list((tmp_path / "copies").glob("*.ipynb"))) == len([*ROOT.glob("recipes/*.ipynb")])
