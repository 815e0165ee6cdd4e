"""Models that the data cannot identify, and outcomes that the family cannot give."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import credibly as cr

RNG = np.random.default_rng(2)
DATA = pd.DataFrame(RNG.normal(size=(40, 3)), columns=["y", "x", "z"]).assign(
    copy=lambda d: 3 - 2 * d.x,
    total=lambda d: d.x + d.z,
    same=7.0,
    year=np.arange(1980, 2020),
    f=np.resize(list("ab"), 40),
    twin=np.resize(list("pq"), 40),
    event=lambda d: d.x > 0,
)


@pytest.mark.parametrize(
    ("right", "message", "identifying"),
    [
        ("x + same", "'same' is the same in every row", "same"),
        ("x + copy", "'x', 'copy' repeat one another", "copy"),
        ("x + z + total + year", "'x', 'z', 'total' repeat one another", "total"),
        ("f + twin", r"'f\[b\]', 'twin\[q\]' repeat", "twin"),
    ],
)
def test_dependent_columns_are_named_unless_a_prior_identifies_them(right, message, identifying):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {right}", DATA)
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {right}", DATA, priors={identifying: "flat"})
    drawn = cr.Model(f"y ~ {right}", DATA, priors={identifying: "normal(0, 0.1)"}).fit(seed=1)
    assert drawn.posterior[identifying].std() < 0.11


def test_powers_of_a_year_are_not_taken_for_copies():
    idata = cr.Model("y ~ year + I(year^2) + I(year^3)", DATA).fit(seed=1)
    expected = np.polynomial.Polynomial.fit(DATA.year, DATA.y, 3)(DATA.year)
    np.testing.assert_allclose(cr.predict(idata, kind="mean")["mean"], expected, atol=0.04)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("same ~ x", "normal", "same is 7 in every row"),
        ("y ~ x", "lognormal", r"above zero, but y has row \d+ \(-"),
        ("year ~ x", "binomial", r"year \| trials\(n\)"),
        ("same | trials(year) ~ x", "normal", "takes no trials"),
        ("event | se(same) ~ x", "bernoulli", "does not have"),
        ("year ~ 0", "cumulative", "thresholds are its intercepts"),
        ("y ~ x", "lognormall", "Did you mean 'lognormal'"),
        ("event ~ 0", "bernoulli", "no parameters|no terms|nothing"),
    ],
)
def test_an_outcome_that_does_not_suit_is_refused(formula, family, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(formula, DATA, family)


@pytest.mark.parametrize("formula", ["total ~ x + z", "copy ~ x + (1 | f)"])
def test_an_exact_fit_is_refused(formula):
    with pytest.raises(cr.ModelError, match="exactly"):
        cr.Model(formula, DATA).fit()


def test_separation_gives_a_finite_posterior_and_says_that_the_prior_decides():
    with pytest.warns(cr.ModelWarning, match="'x'.*prior decides its size"):
        fit = (model := cr.Model("event ~ x", DATA, "bernoulli")).fit(seed=1)
    level, slope = np.linspace(-40, 40, 321)[:, None], np.linspace(0, 300, 1201)
    logs = sum(
        special.log_expit((2 * event - 1) * (level + slope * x))
        for x, event in zip(DATA.x - DATA.x.mean(), DATA.event, strict=True)
    )
    for name, points in [("Intercept", level), ("x", slope)]:
        logs += stats.t.logpdf(points, *model.priors[name].values)
    below = special.softmax(logs).sum(axis=0).cumsum()
    for share in (0.1, 0.5, 0.9):
        found = np.interp(fit.posterior["x"].quantile(share), slope + 0.125, below)
        assert found == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / 1000))
    with pytest.raises(cr.ModelError, match="flat prior leaves no posterior"):
        cr.Model("event ~ x", DATA, "bernoulli", {"x": "flat"}).fit()


def test_a_proper_slope_prior_holds_a_flat_intercept_under_separation():
    model = cr.Model("event ~ x", DATA, "bernoulli", {"x": "normal(0, 3)", "Intercept": "flat"})
    with pytest.warns(cr.ModelWarning, match="prior decides its size"):
        assert abs(model.fit(seed=1).posterior["Intercept"]).max() < 10


def test_probabilities_on_the_log_odds_are_pointed_out():
    with pytest.warns(cr.ModelWarning, match='log odds.*link="identity"'):
        cr.Model("event ~ 1", DATA, "bernoulli", {"Intercept": "beta(2, 2)"})
    with pytest.warns(cr.ModelWarning, match='log odds.*link="identity"'):
        cr.Model("event ~ 1", DATA, "bernoulli").fit("grid", grid={"Intercept": [0, 0.5, 1]})


@pytest.mark.parametrize(("group", "message"), [("same", "one level"), ("year", "from sigma")])
def test_a_grouping_that_says_nothing_is_pointed_out(group, message):
    with pytest.warns(cr.ModelWarning, match=message):
        cr.Model(f"y ~ x + (1 | {group})", DATA)


def test_brms_names_of_families_are_understood():
    assert cr.Model("year ~ x", DATA, "negbinomial").family is cr.families.negative_binomial
    assert cr.Model("year ~ x", DATA, "student").family is cr.families.student_t


def test_a_model_with_no_rows_needs_priors_and_gives_them_back():
    with pytest.raises(cr.ModelError, match="give priors for 'sigma'"):
        cr.Model("y ~ 1", DATA[:0], priors={"Intercept": "normal(0, 1)"})
    priors = {"Intercept": "normal(3, 2)", "sigma": "exponential(0.5)"}
    drawn = cr.Model("y ~ 1", DATA[:0], priors=priors).fit(seed=1).posterior
    assert drawn["Intercept"].mean() == pytest.approx(3, abs=0.15)
    assert drawn["sigma"].mean() == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize(
    ("noise", "family", "message"),
    [
        (0, "normal", "never varies"),
        (0, "gamma", "never varies"),
        (1e-8, "normal", "differ"),
    ],
)
def test_an_outcome_with_no_scatter_within_groups_is_refused(noise, family, message):
    g, rng = np.arange(200) % 20, np.random.default_rng(1)
    data = {"g": g, "y": rng.lognormal(size=20)[g] + noise * rng.normal(size=200)}
    with pytest.raises(cr.ModelError, match=message):
        cr.Model("y ~ (1 | g)", data, family).fit()


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [("rating ~ x", "cumulative", "separation"), ("t | cens(b) ~ b", "weibull", "is censored")],
)
def test_ordered_and_censored_outcomes_can_be_separated_too(formula, family, message):
    x, noise = np.random.default_rng(1).normal(size=(2, 100))
    data = {"x": x, "rating": np.digitize(x, [-0.5, 0.5]), "t": np.exp(noise), "b": x > 1}
    with pytest.warns(cr.ModelWarning, match=message):
        cr.Model(formula, data, family).fit(seed=1)


@pytest.mark.parametrize("origin", [0, 50])
@pytest.mark.parametrize(("family", "cuts"), [("bernoulli", [0]), ("cumulative", [-0.5, 0.5])])
def test_separation_is_seen_with_the_intercepts_prior_at_zero(family, cuts, origin):
    x, noise = np.random.default_rng(1).normal(size=(2, 60))

    def warnings(latent):
        data = {"x": x + origin, "y": np.digitize(latent, cuts)}
        priors = {"Intercept": f"normal(0, {10 + 10 * origin})"}
        return cr.Model("y ~ x", data, family, priors, center=False).fit(seed=1).attrs["warnings"]

    with pytest.warns(cr.ModelWarning, match="separation"):
        warnings(x)
    assert "separation" not in warnings(x + noise)


@pytest.mark.parametrize(
    ("wrong", "advice", "followed"),
    [
        ({"formula": "year ~ 0", "family": "poisson"}, "Add an intercept", {"formula": "year ~ 1"}),
        (
            {"formula": "event ~ x", "family": "beta_binomial"},
            r"'event \| trials\(n\) ~",
            {"formula": "event | trials(same) ~ x"},
        ),
        ({"formula": "event | trials(same) ~ z"}, "family='binomial'", {"family": "binomial"}),
        (
            {"formula": ["y | se(same) ~ x", "sigma ~ 1"]},
            r"se\(s, sigma=True\)",
            {"formula": ["y | se(same / 70, sigma=True) ~ x", "sigma ~ 1"]},
        ),
        (
            {"formula": "event ~ x", "family": "bernoulli", "priors": {"x": "flat"}},
            r"such as 'normal\(0, 2.5\)'",
            {"priors": {"x": "normal(0, 2.5)"}},
        ),
        (
            {"formula": "y ~ (x | f)", "priors": {"cor": "beta(2, 2)"}},
            r"Write 'lkj\(eta\)'",
            {"priors": {"cor": "lkj(2)"}},
        ),
        ({"formula": "total ~ x + z"}, "Remove any predictor", {"formula": "total ~ x"}),
        (
            {"formula": "total ~ x + z", "family": "student_t"},
            "in most rows.*Remove any predictor",
            {"formula": "total ~ x"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
def test_following_an_errors_advice_gives_a_fit(wrong, advice, followed):
    with pytest.raises(cr.ModelError, match=advice):
        cr.Model(data=DATA, **wrong).fit(seed=1)
    assert cr.Model(data=DATA, **wrong | followed).fit(draws=100, seed=1).posterior.sizes["draw"]


@pytest.mark.parametrize(
    "family", ["gamma", "weibull", "inverse_gaussian", "hurdle_gamma", "beta", "von_mises"]
)
def test_an_exact_fit_through_a_link_is_refused(family):
    x = np.random.default_rng(0).normal(size=80)
    outcomes = {
        "hurdle_gamma": np.exp(x) * (np.arange(80) % 3 > 0),
        "beta": 1 / (1 + np.exp(-x)),
        "von_mises": 2 * np.arctan(x),
    }
    table = pd.DataFrame({"x": x, "y": outcomes.get(family, np.exp(x))})
    with pytest.raises(cr.ModelError, match="fits y exactly"):
        cr.Model("y ~ x", table, family).fit(seed=1)


def wide_table():
    values = np.random.default_rng(0).normal(size=(12, 21))
    return pd.DataFrame(values, columns=["y", *(f"x{k}" for k in range(20))])


@pytest.mark.parametrize("family", ["normal", "student_t"])
@pytest.mark.parametrize("slopes", ["normal(0, 1)", "horseshoe()"])
def test_one_copied_row_of_a_wide_table_is_refused(family, slopes):
    copied = wide_table().iloc[[*range(12), 3]]
    with pytest.raises(cr.ModelError, match="drop any copies"):
        cr.Model("y ~ .", copied, family, {"slopes": slopes}).fit(seed=1)


def test_a_wide_table_that_was_centred_needs_its_intercept():
    centred = wide_table() - wide_table().mean()
    with pytest.raises(cr.ModelError, match="keep the intercept"):
        cr.Model("y ~ 0 + .", centred, priors={"slopes": "normal(0, 1)"}).fit(seed=1)


def test_the_horseshoe_refuses_an_outcome_among_its_columns():
    with pytest.raises(cr.ModelError, match="fits total exactly"):
        cr.Model("total ~ x + z", DATA, priors={"slopes": "horseshoe()"}).fit(seed=1)


@pytest.mark.parametrize(("change", "sigma"), [(0.0, "lognormal(0, 0.5)"), (0.5, "exponential(1)")])
def test_a_wide_table_s_repeats_are_fitted_where_there_is_a_posterior(change, sigma):
    table = wide_table().iloc[[*range(12), 3]].reset_index(drop=True)
    table.loc[12, "y"] += change
    priors = {"slopes": "normal(0, 1)", "sigma": sigma}
    fit = cr.Model("y ~ 0 + .", table, priors=priors).fit(seed=1)

    X, sigmas = table.drop(columns="y").to_numpy(), np.linspace(0.01, 8, 800)
    prior = stats.expon() if change else stats.lognorm(0.5)
    masses = prior.pdf(sigmas) * [
        stats.multivariate_normal.pdf(table["y"], cov=X @ X.T + s**2 * np.eye(13)) for s in sigmas
    ]
    assert fit.posterior["sigma"].mean() == pytest.approx(sigmas @ masses / masses.sum(), rel=0.05)


@pytest.mark.parametrize("term", ["(1 | t)", "rw(t)"])
def test_one_copied_row_is_refused_where_each_row_has_an_effect(term):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": range(60), "y": rng.normal(size=60).cumsum()})
    with pytest.raises(cr.ModelError, match=r"no posterior above zero|drop them"):
        cr.Model(f"y ~ {term}", table.iloc[[*range(60), 7]]).fit(seed=1)
