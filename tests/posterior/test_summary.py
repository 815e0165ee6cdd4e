import arviz as az
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.signal import lfilter

import credibly as cr
from credibly.draws import mixing, tables


@pytest.fixture(scope="module")
def sleep():
    return cr.Model("Reaction ~ Days + (Days | Subject)", cr.datasets.load("sleepstudy")).fit(
        seed=1
    )


def test_the_numbers_are_arviz_s(sleep):
    ours = cr.summary(sleep, prob=0.9, groups=True)
    theirs = az.summary(sleep, ci_prob=0.9, ci_kind="eti", round_to="none").loc[ours.index]
    assert len(ours) == 6 + 36
    assert np.allclose(ours.iloc[:, :4], theirs.iloc[:, :4])
    assert np.allclose(ours[["ess_bulk", "r_hat"]], theirs[["ess_bulk", "r_hat"]])
    assert list(cr.summary(sleep).index) == list(ours.index[:6])


@given(
    st.integers(2, 4),
    st.integers(20, 301),
    st.floats(-0.7, 0.99),
    st.sampled_from([0, 1, 9]),
    st.floats(0, 2),
)
def test_diagnostics_of_sticky_tied_and_shifted_chains_are_arviz_s(
    chains, draws, rho, digits, shift
):
    chain = lfilter([1], [1, -rho], np.random.default_rng(draws).normal(size=(chains, draws)))
    chain = (chain + shift * np.arange(chains)[:, None]).round(digits)
    bulk, tail, r_hat = mixing.mixing(chain.reshape(-1, 1), chains)[0]
    assert bulk == pytest.approx(az.ess(chain))
    assert tail == pytest.approx(az.ess(chain, method="tail", prob=(0.05, 0.95)))
    assert r_hat == pytest.approx(az.rhat(chain))


@given(st.integers(1, 200), st.floats(0.01, 0.99))
def test_quantiles_are_numpy_s(draws, level):
    x = np.random.default_rng(draws).normal(size=(draws, 3))
    for discrete, method in ((False, "linear"), (True, "inverted_cdf")):
        found = tables.quantiles(tables.in_order(x), [level], discrete)[:, 0]
        assert np.allclose(found, np.quantile(x, level, axis=0, method=method))


@pytest.mark.parametrize("cut", [{"draw": slice(0, 9)}, {"chain": 0}, {"draw": 3}, {"chain": [1]}])
def test_a_sliced_fit_is_summarised(sleep, cut):
    sliced = sleep.isel(cut)
    assert cr.summary(sliced).loc["Days", "mean"] == pytest.approx(
        sliced["posterior"]["Days"].mean()
    )


def test_an_average_shows_inclusion_and_its_exact_moments():
    average = cr.average(cr.Model("kid_score ~ .", cr.datasets.load("kidiq")), seed=1)
    table, exact = cr.summary(average), average["inclusion"].to_dataset().to_dataframe()
    assert table.loc["mom_age", "inclusion"] == exact.loc["mom_age", "probability"] < 0.2
    assert table.loc["mom_age", "mean"] == exact.loc["mom_age", "mean"]
    assert table.loc["sigma", "inclusion"] == 1


def test_mistakes_are_named(sleep):
    with pytest.raises(cr.ModelError, match="between 0 and 1"):
        cr.summary(sleep, prob=95)
    with pytest.raises(cr.ModelError, match="isel"):
        cr.summary(az.thin(sleep, factor=2))
    with pytest.raises(cr.ModelError, match="no draws"):
        cr.summary(sleep.isel(draw=slice(0, 0)))
