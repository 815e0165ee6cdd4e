import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def whole():
    """Eighty rows: z predicts x, both predict y and the binary b, and w measures x with error."""
    rng = np.random.default_rng(3)
    n = 80
    z = rng.normal(size=n)
    x = 1 + 0.5 * z + rng.normal(size=n)
    se = rng.uniform(0.3, 0.8, n)
    return pd.DataFrame(
        {
            "z": z,
            "x": x,
            "y": 2 * x - z + rng.normal(size=n),
            "v": z + rng.normal(size=n),
            "b": (1.5 * x - 1 + rng.logistic(size=n) > 0) * 1,
            "se": se,
            "w": rng.normal(x, se),
            "f": np.resize(["a", "b"], n),
            "g": np.arange(n) // 10,
        },
        index=[f"r{k}" for k in range(n)],
    )


@pytest.fixture(scope="session")
def gappy(whole):
    place = np.arange(len(whole))
    return whole.assign(x=whole.x.mask(place % 4 == 0), y=whole.y.mask(place % 7 == 0))
