import numpy as np
import pandas as pd
import pytest

ROWS = 300


@pytest.fixture(scope="module")
def design():
    """Thirty people on ten days. `e` is noise, and `u` each person's effect."""
    rng, person = np.random.default_rng(0), np.arange(ROWS) // 10
    return pd.DataFrame(
        {
            "x": rng.normal(size=ROWS),
            "z": rng.uniform(-2, 2, ROWS),
            "f": rng.choice(["a", "b"], ROWS),
            "person": [f"p{k:02}" for k in person],
            "day": np.arange(ROWS) % 10,
            "e": rng.normal(size=ROWS),
            "u": rng.normal(size=ROWS // 10)[person],
        }
    )
