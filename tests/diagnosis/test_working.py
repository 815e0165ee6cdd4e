import numpy as np
import pytest
from scipy import stats

from credibly.diagnosis import working


def squares(y, *columns):
    X = np.column_stack([np.ones(len(y)), *columns])
    return np.square(y - X @ np.linalg.lstsq(X, y)[0]).sum()


@pytest.mark.parametrize("together", [1, 250, 10**6])
def test_candidates_get_their_own_f_tests_however_they_are_batched(monkeypatch, together):
    monkeypatch.setattr(working, "TOGETHER", together)
    rng = np.random.default_rng(0)
    x, candidates = rng.normal(size=(60, 2)), [rng.normal(size=(60, k)) for k in (1, 4, 2, 1, 3)]
    y = x[:, 0] + 0.4 * candidates[2][:, 0] + rng.normal(size=60)
    tests = working.Working.plain(y, [x], seed=0).standardised().tests(iter(candidates))
    for test, columns in zip(tests, candidates, strict=True):
        df, after = columns.shape[1], squares(y, x, columns)
        ratio = (squares(y, x) - after) / df / (after / (57 - df))
        assert test.p == pytest.approx(stats.f.sf(ratio, df, 57 - df))
