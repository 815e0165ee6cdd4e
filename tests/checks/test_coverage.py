import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, strategies as st
from scipy import stats

import credibly as cr
from credibly.checks.coverage import chance_bands

KIDS = cr.datasets.load("kidiq")


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq + mom_age", KIDS).fit(seed=1)


def test_kidiq_gives_the_known_answers(kids):
    means, table = cr.summary(kids)["mean"], cr.coverage(kids)
    assert means[1:].tolist() == pytest.approx([0.60, 0.39, 18.3], rel=0.05)
    row = table.iloc[0]
    assert (row.n, row.below, row.above) == pytest.approx((434, 14, 7), abs=1)
    assert row.width == pytest.approx(72, abs=0.5)
    assert (row.band_lower, row.band_upper) == pytest.approx(
        np.divide(stats.binom.interval(0.95, 434, 0.95), 434)
    )
    assert "in-sample" in str(table)


def test_the_seed_hardly_matters(kids):
    assert cr.coverage(kids, [0.5, 0.95], seed=1).equals(cr.coverage(kids, [0.5, 0.95], seed=2))
    robust = cr.Model("kid_score ~ mom_iq", KIDS[:150], "student_t").fit(draws=250, seed=1)
    first, second = (cr.coverage(robust, [0.5, 0.9], seed=seed) for seed in (1, 2))
    assert first[["below", "above"]].equals(second[["below", "above"]])


def test_leaving_out_matches_studentised_residuals():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(120, 7)), columns=list("yabcdef"))
    idata = cr.Model("y ~ .", frame).fit(seed=1)
    t = smf.ols("y ~ a + b + c + d + e + f", frame).fit().get_influence().resid_studentized_external
    pit = stats.t.cdf(t, 112)
    table = cr.coverage(idata, 0.8, loo=True, by=np.arange(120))
    clear = np.minimum(abs(pit - 0.1), abs(pit - 0.9)) > 0.005
    assert (table.below == (pit < 0.1))[clear].all()
    assert (table.above == (pit > 0.9))[clear].all()
    assert table.width.mean() > cr.coverage(idata, 0.8).width[0]


def test_a_bad_pareto_k_is_reported():
    frame = pd.DataFrame({"y": [*np.linspace(-1, 1, 15), 40]})
    with pytest.warns(cr.ModelWarning, match="1 of 16 rows: their Pareto k"):
        cr.coverage(cr.Model("y ~ 1", frame).fit(seed=1), loo=True)


def test_held_out_rows_that_have_shifted_are_missed(kids):
    table = cr.coverage(kids, data=KIDS.assign(kid_score=KIDS.kid_score + 200), by="mom_hs")
    assert table.above.to_dict() == KIDS.mom_hs.value_counts().to_dict()
    assert table.attrs["scope"] == "held-out"


def test_half_intervals_hold_nearly_all_of_the_recall_data(shared):
    idata = cr.Model("correct ~ set_size", shared.csv("recall"), "bernoulli").fit(seed=1)
    row = cr.coverage(idata, 0.5).iloc[0]
    assert row.expected == pytest.approx(0.95, abs=0.04)
    assert row.band_lower <= row.covered <= row.band_upper


def test_expected_is_the_mass_inside_a_count_s_interval():
    y = np.random.default_rng(1).poisson(2.3, 400)
    row = cr.coverage(cr.Model("y ~ 1", {"y": y}, "poisson").fit(seed=1), 0.5, seed=1).iloc[0]
    assert row.covered == np.isin(y, [1, 2, 3]).mean()
    assert row.expected == pytest.approx(stats.poisson.pmf([1, 2, 3], y.mean()).sum(), abs=0.005)


def test_unordered_categories_are_covered_by_the_likeliest():
    idata = cr.Model("y ~ 1", {"y": list("a" * 50 + "b" * 10 + "c" * 40)}, "categorical").fit(
        seed=1
    )
    row = cr.coverage(idata, 0.8).iloc[0]
    assert (row.covered, row.expected) == pytest.approx((0.9, 0.9), abs=0.01)


def test_censored_rows_count_by_their_chance_of_being_covered():
    y = np.random.default_rng(1).normal(size=1000)
    idata = cr.Model("y | cens(c) ~ 1", {"y": y.clip(max=0), "c": y > 0}).fit(draws=250, seed=1)
    row = cr.coverage(idata, 0.8, seed=1).iloc[0]
    assert row.band_lower < row.covered < row.band_upper
    assert row.above == pytest.approx(100, abs=5)


def test_the_band_allows_only_the_chance_that_censoring_leaves():
    """Beyond a limit at the 20th percentile, a row is covered by the 80% interval 7 times in 8."""
    y = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    limit = stats.norm.ppf(0.2)
    idata = cr.Model("y | cens(c) ~ 1", {"y": y.clip(max=limit), "c": y > limit}).fit(seed=1)
    row = cr.coverage(idata, 0.8, seed=1, draws=1000).iloc[0]
    sd = np.sqrt((0.1 * 1 + 0.8 * (7 / 8) ** 2 - 0.8**2) / 2000)
    assert row.band_upper - row.band_lower == pytest.approx(2 * 1.96 * sd, rel=0.05)


def test_each_group_has_its_own_band():
    rng = np.random.default_rng(1)
    codes, weights = rng.integers(40, size=300) ** 2 // 100, rng.integers(1, 4, 300)
    codes, mass = np.unique(codes, return_inverse=True)[1], rng.uniform(0.3, 1, 300)
    for code, band in enumerate(chance_bands(mass, weights * 1.0, codes)):
        own = mass[codes == code].repeat(weights[codes == code])
        cdf = stats.poisson_binom.pmf(np.arange(len(own) + 1), own).cumsum()
        assert band * len(own) == pytest.approx(np.searchsorted(cdf, [0.025, 0.975]))


def test_whole_weights_count_as_repeated_rows(kids):
    frame = KIDS.assign(w=np.arange(434) % 3)
    idata = cr.Model("kid_score | weights(w) ~ mom_iq", frame).fit(draws=100, seed=1)
    repeated = frame.loc[frame.index.repeat(frame.w)].drop(columns="w")
    assert np.allclose(cr.coverage(idata), cr.coverage(idata, data=repeated))


@given(st.integers(1, 300), st.floats(0, 1))
def test_the_band_is_poisson_binomial(rows, least):
    mass = np.random.default_rng(rows).uniform(least, 1.2, rows).clip(max=1)
    cdf = stats.poisson_binom.pmf(np.arange(rows + 1), mass).cumsum()
    exact = [(cdf < level).sum() / rows for level in (0.025, 0.975)]
    assert chance_bands(mass, np.ones(rows), np.zeros(rows, int))[0] == pytest.approx(exact)


@pytest.mark.parametrize(
    "mistake",
    [
        {"prob": 95},
        {"prob": []},
        {"loo": True, "data": KIDS},
        {"data": KIDS[:0]},
        {"data": KIDS[["mom_iq", "mom_age"]]},
    ],
)
def test_mistakes_are_errors(kids, mistake):
    with pytest.raises(cr.ModelError):
        cr.coverage(kids, **mistake)


def test_a_users_family_with_point_masses_expects_more_than_prob():
    def dist(mu, s):
        return pm.Censored.dist(pm.Normal.dist(mu, s), 0, 2)

    family = cr.Family("tobit", dist, priors={"s": "exponential(1)"})
    y = np.random.default_rng(1).normal(1, 2, 400).clip(0, 2)  # 31% of the mass at each end
    table = cr.coverage(cr.Model("y ~ 1", {"y": y}, family).fit(seed=1), 0.8, seed=1)
    assert table[["covered", "expected"]].to_numpy() == pytest.approx(1)
