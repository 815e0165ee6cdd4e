"""Machine code on disk must never be stale, and must not be needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from credibly.engines.nuts import machine_code

INNER = "from machine_code import jit\n@jit\ndef inner():\n    return {}\n"
OUTER = """
from inner import inner
from machine_code import jit
@jit
def outer():
    return inner()
print(outer(), sum(outer.stats.cache_hits.values()))
"""


@pytest.fixture
def package(tmp_path):
    shutil.copy(Path(machine_code.__file__), tmp_path)
    (tmp_path / "inner.py").write_text(INNER.format(1))
    (tmp_path / "outer.py").write_text(OUTER)
    return tmp_path


def run(package, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", package / "outer.py"]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_a_change_in_a_called_function_is_compiled_afresh(package):
    assert [run(package), run(package)] == [["1", "0"], ["1", "1"]]
    (package / "inner.py").write_text(INNER.format(2))
    assert run(package) == ["2", "0"]


def test_code_is_compiled_where_no_cache_can_be_written(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file, in which nobody can make a folder
    assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["1", "0"]


@pytest.mark.long
def test_pytensor_compiles_where_its_folder_cannot_be_written(tmp_path):
    (blocked := tmp_path / "file").touch()
    script = (
        "import pytensor, pytensor.tensor as pt, credibly.engines;"
        "x = pt.dscalar(); print(pytensor.function([x], 2 * x, mode='NUMBA')(3))"
    )
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={blocked}"}
    command = [sys.executable, "-c", script]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["6.0"]
