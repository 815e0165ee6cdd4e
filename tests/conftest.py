import json
from functools import cache
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

mpl.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class Shared:
    """The data sets and reference answers that lie beside the checkout."""

    root = Path(__file__).parents[2] / "shared"

    def csv(self, name, derive=None):
        frame = cache_csv(self.root / "data" / f"{name.removesuffix('.csv')}.csv").copy()
        for column, expression in (derive or {}).items():
            frame[column] = frame.eval(expression)
        return frame

    def reference(self, name):
        return json.loads((self.root / "reference" / f"{name}.json").read_text())


cache_csv = cache(pd.read_csv)


@pytest.fixture(scope="session")
def shared():
    if not Shared.root.is_dir():
        pytest.skip("the folder of shared data and reference answers is not beside the checkout")
    return Shared()


@pytest.fixture(scope="session")
def table():
    """Sixty rows with a column of each kind. `data` is a copy that a test may change."""
    rng = np.random.default_rng(0)
    n = 60
    return pd.DataFrame(
        {
            "y": rng.uniform(1, 2, n),
            "x": rng.normal(size=n),
            "z": rng.uniform(0.1, 1, n),
            "f": np.tile(["b", "a", "c"], n // 3),
            "h": np.tile(["u", "v"], n // 2),
            "g": np.tile([308, 309, 310, 330, 99], n // 5),
            "k": rng.integers(0, 4, n),
            "b": rng.random(n) < 0.5,
            "day": pd.date_range("2020-01-01", periods=n),
        }
    )


@pytest.fixture
def data(table):
    return table.copy()
