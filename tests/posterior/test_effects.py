import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import expit

import credibly as cr
from credibly.posterior import row_averages


def case(shared, name, **priors):
    found = next(c for c in shared.reference("posteriors") if c["name"] == name)
    data = shared.csv(found["csv"], found["derive"])
    model = cr.Model(found["formula"], data, found["family"], found["priors"] | priors)
    return found, model.fit(seed=1)


def agrees(row, book, rounding=0.0):
    """Within 0.15 sd for the mean, and twice that for a tail, where both samplers are noisier."""
    for ours, theirs, sds in (
        ("mean", "mean", 0.15),
        ("lower", "q025", 0.3),
        ("upper", "q975", 0.3),
    ):
        assert row[ours] == pytest.approx(book[theirs], abs=sds * row["sd"] + rounding)


def draws(fit, name):
    return fit.posterior[name].values.reshape(4000, -1)


def same(table, expected):
    np.testing.assert_allclose(table["mean"], expected.mean(axis=0), rtol=1e-8)
    np.testing.assert_allclose(table["upper"], np.quantile(expected, 0.975, axis=0), rtol=1e-8)


def test_recall_accuracies(shared):
    found, fit = case(shared, "recall")
    table = cr.effects(fit, "c_set_size")
    assert list(table.index) == [-3, -1, 1, 3]
    assert (abs(table["mean"] - [0.917, 0.887, 0.846, 0.791]) < 0.1 * table["sd"]).all()
    book = list(found["derived"].values())
    agrees(cr.effects(fit, "c_set_size", at=0).iloc[0], book[0])
    agrees(cr.contrast(fit, "c_set_size", at=[-1, 0]).iloc[0], book[1])
    agrees(cr.contrast(fit, "c_set_size").loc["-1 vs -3"], book[2])


def test_spacebar_in_milliseconds(shared):
    found, fit = case(shared, "spacebar_trial")
    asked = [([-1, 0], "median"), ([-180, -179], "median"), ([-180, -179], "mean")]
    for (at, kind), book in zip(
        [*asked, ([0, 100], "median")], found["derived"].values(), strict=True
    ):
        agrees(cr.contrast(fit, "c_trial", at, kind=kind).iloc[0], book)
    found, fit = case(shared, "spacebar_lognormal")
    agrees(cr.hypothesis(fit, "exp(Intercept)").iloc[0], found["derived"]["exp(Intercept)"], 0.5)


@pytest.mark.parametrize("sd", [0.001, 0.01, 0.05, 0.1, 1, 2])
def test_stroop_in_milliseconds(shared, sd):
    found, fit = case(shared, "stroop", slopes=f"normal(0, {sd})")
    row = cr.contrast(fit, "c_cond", kind="median", groups="zero").iloc[0]
    agrees(row, found["median_difference_ms_by_prior"][f"normal(0, {sd})"])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.uniform(1, 9, 120), "z": rng.normal(size=120)})
    frame["f"] = pd.Categorical(rng.choice(["lo", "hi"], 120), ["lo", "hi"])
    frame["g"] = rng.integers(300, 308, 120)
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(120), "D")
    eta = np.log(frame.x) * (1 + (frame.f == "hi")) + frame.z + np.sin(frame.g) - 2
    frame["y"] = eta + rng.normal(size=120)
    frame["t"], frame["won"] = np.exp(frame.y / 3), frame.y > 0
    frame["grade"] = pd.cut(frame.y, [-99, -0.5, 1, 99], labels=["c", "b", "a"])
    return frame


@pytest.fixture(scope="module")
def logistic(data):
    return cr.Model("won ~ log(x) * f + z", data, "bernoulli").fit(seed=1)


@pytest.fixture(scope="module")
def mixed(data):
    return cr.Model("t ~ x + (1 | g)", data, "lognormal").fit(seed=1)


def chance(fit, x, hi, z):
    slope = draws(fit, "log(x)") + draws(fit, "log(x):f") * hi
    rest = draws(fit, "Intercept") + draws(fit, "f") * hi + draws(fit, "z") * np.asarray(z)
    return expit(rest + slope * np.log(x))


def test_other_columns_are_averaged_split_or_held(logistic, data):
    hi = (data.f == "hi").to_numpy()
    rows = {x: chance(logistic, x, hi, data.z) for x in (2, 7)}
    whole = np.column_stack([rows[x].mean(axis=1) for x in rows])
    same(cr.effects(logistic, "x", at=[2, 7]), whole)
    same(cr.contrast(logistic, "x", at=[2, 7], how="ratio"), whole[:, 1:] / whole[:, :1])
    split = cr.effects(logistic, "x", at=[2, 7], by="f")
    assert list(split.index) == [("lo", 2), ("lo", 7), ("hi", 2), ("hi", 7)]
    same(split, np.column_stack([rows[x][:, hi == h].mean(axis=1) for h in (0, 1) for x in rows]))
    held = cr.effects(logistic, "f", at={"x": 3, "z": [0, 1]})
    assert held.index.names == ["z", "f"]
    same(held, np.hstack([chance(logistic, 3, h, z) for z in (0, 1) for h in (0, 1)]))


def test_fitted_typical_and_marginal_groups(mixed, data):
    median = np.exp(draws(mixed, "Intercept") + 4 * draws(mixed, "x"))
    mean = median * np.exp(draws(mixed, "sigma") ** 2 / 2)
    own = np.exp(draws(mixed, "r(1|g)"))[:, data.g - 300].mean(axis=1, keepdims=True)
    same(cr.effects(mixed, "x", 4, groups="fitted"), mean * own)
    same(cr.effects(mixed, "x", 4, kind="median", groups="zero"), median)
    marginal = (mean * np.exp(draws(mixed, "sd(1|g)") ** 2 / 2)).mean()
    assert cr.effects(mixed, "x", 4, groups="marginal")["mean"].item() == pytest.approx(marginal)


def test_fitted_groups_slopes_follow_each_setting(data):
    fit = cr.Model("y ~ z + (z | g)", data).fit(seed=1)
    own = {k: draws(fit, f"r({k}|g)")[:, data.g - 300].mean(axis=1, keepdims=True) for k in "1z"}
    lines = draws(fit, "Intercept") + own["1"] + (draws(fit, "z") + own["z"]) * [-1, 0, 2]
    same(cr.effects(fit, "z", [-1, 0, 2], groups="fitted"), lines)


def test_a_contrast_is_about_the_population_unless_groups_are_named():
    sleep = cr.datasets.load("sleepstudy")
    fit = cr.Model("Reaction ~ Days + (Days | Subject)", sleep).fit(seed=1)
    same(cr.contrast(fit, "Days", [2, 7]).iloc[:, :4], 5 * draws(fit, "Days"))
    assert cr.contrast(fit, "Days", by="Subject").attrs["groups"] == "fitted"


@pytest.mark.parametrize(
    ("formula", "family", "term", "value"),
    [
        ("y ~ poly(x, 2) + offset(z) + (z | g)", "normal", "x", 3.0),
        ("y ~ s(x, k=5) + z", "normal", "x", 3.0),
        ("y ~ when + z", "normal", "when", pd.Timestamp("2020-02-02")),
        ("y ~ x + (1 | g)", "normal", "g", 303),
        (["t ~ x", "sigma ~ f"], "lognormal", "f", "hi"),
        ("grade ~ x + z", "cumulative", "x", 3.0),
        ("grade ~ x + z", "categorical", "x", 3.0),
    ],
)
def test_an_effect_is_the_average_of_row_predictions(data, formula, family, term, value):
    fit = cr.Model(formula, data, family).fit(draws=250, seed=1)
    rows = cr.predict(fit, data.assign(**{term: value}), kind="mean")["mean"].to_numpy()
    expected = rows.reshape(len(data), -1).mean(axis=0)
    np.testing.assert_allclose(cr.effects(fit, term, [value], groups="fitted")["mean"], expected)
    assert cr.effects(fit, term)["sd"].gt(0).all()


@pytest.mark.parametrize("formula", ["won ~ x + z", "won ~ x + z + x:rare", "t ~ x + z + (1 | g)"])
def test_a_sample_of_many_rows_gives_the_whole_table_s_answer(formula, monkeypatch):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(20_000, 2)), columns=["x", "z"])
    data["rare"], data["won"] = data.index < 30, rng.random(20_000) < expit(data.x + 2 * data.z)
    data["g"] = rng.integers(200, size=20_000)
    data["t"] = np.exp((data.x + np.sin(data.g) + rng.normal(size=20_000)) / 4)
    family = "bernoulli" if "won" in formula else "lognormal"
    fit = cr.Model(formula, data, family).fit(draws=200, seed=1)
    monkeypatch.setattr(row_averages, "LITTLE_WORK", 0)
    sampled = cr.contrast(fit, "x", [0, 1], groups="fitted").iloc[0]
    monkeypatch.setattr(row_averages, "SAMPLE", len(data))
    exact = cr.contrast(fit, "x", [0, 1], groups="fitted").iloc[0]
    assert abs(sampled - exact)[["mean", "sd", "lower", "upper"]].max() < 0.15 * exact["sd"]


def test_poststratify_weights_cells(logistic):
    cells = pd.DataFrame(
        {"x": [2, 3, 4], "z": 0.5, "f": ["lo", "hi", "hi"], "n": [1, 3, 6], "state": [*"bab"]},
        index=[7, 7, 2],
    )
    each = chance(logistic, cells.x.to_numpy(), np.array([0, 1, 1]), cells.z)
    same(cr.poststratify(logistic, cells, "n"), each @ np.c_[[0.1, 0.3, 0.6]])
    by_state = each @ np.array([[0, 1 / 7], [1, 0], [0, 6 / 7]])
    same(cr.poststratify(logistic, cells, cells.n.astype("Int64"), by="state"), by_state)
    with pytest.warns(cr.ModelWarning, match="miss a predictor"):
        table = cr.poststratify(logistic, cells.assign(x=[np.nan, 3, 4]), "n", by="state")
    assert table["mean"].isna().tolist() == [False, True]
    with pytest.raises(cr.ModelError, match="3 values, but there are 2 rows"):
        cr.poststratify(logistic, cells[:2].set_axis([0, 2]), [1, 2, 3])
    with pytest.raises(cr.ModelError, match="row 2"):
        cr.poststratify(logistic, cells, [1, 1, -1])
    with pytest.raises(cr.ModelError, match="'lo', 'hi'"):
        cr.poststratify(logistic, cells.assign(f="mid"))


def test_cells_of_one_new_group_share_its_effect(mixed):
    def sd(groups):
        cells = {"x": 4, "g": groups}
        return cr.poststratify(mixed, cells, kind="linear", seed=1, new_groups=True)["sd"].item()

    fixed = (draws(mixed, "Intercept") + 4 * draws(mixed, "x")).var()
    between = (draws(mixed, "sd(1|g)") ** 2).mean()
    assert sd([1, 1]) == pytest.approx(np.sqrt(fixed + between), rel=0.07)
    assert sd([1, 2]) == pytest.approx(np.sqrt(fixed + between / 2), rel=0.07)
    assert sd(["303"]) == sd([303.0]) == sd([303])


def test_binomial_cells_without_trials_give_a_probability():
    fit = cr.Model("k | trials(n) ~ 1", {"k": [3, 9], "n": [10, 20]}, "binomial").fit(seed=1)
    p = expit(draws(fit, "Intercept"))
    same(cr.poststratify(fit, {"people": [5, 9]}, "people"), p)
    same(cr.poststratify(fit, {"n": [5, 9]}, "n"), p)
    same(cr.poststratify(fit, {"n": [5, 9]}), 7 * p)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "xx"}, "Did you mean 'x'"),
        ({"term": "t"}, "no predictor column .*'t'"),
        ({"term": "g", "groups": "marginal"}, "groups='marginal'"),
        ({"term": "x", "at": {"g": 1}}, "not fitted"),
        ({"term": "x", "at": [np.nan]}, "missing value"),
        ({"term": "x", "at": []}, "one value or a list"),
        ({"term": "x", "kind": "response"}, "no kind"),
    ],
)
def test_faults_are_named(mixed, options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.effects(mixed, **options)


@pytest.mark.parametrize("over", ["subsets", "families"])
def test_effects_of_an_average(data, over):
    if over == "subsets":
        fit = cr.average(cr.Model("y ~ x + z + f", data), seed=1)
    else:
        models = {name: cr.Model("t ~ x + z", data, name) for name in ("lognormal", "gamma")}
        fit = cr.average({name: model.fit(seed=1) for name, model in models.items()}, seed=1)
    expected = cr.predict(fit, data.assign(x=3), kind="mean")["mean"].mean()
    assert cr.effects(fit, "x", 3)["mean"].item() == pytest.approx(expected)
    assert cr.poststratify(fit, data.assign(x=3))["mean"].item() == pytest.approx(expected)


def test_a_factor_that_also_crosses_a_grouping_is_a_general_claim(data):
    fit = cr.Model("y ~ f + (1 | g) + (1 | g:f)", data).fit(seed=1)
    same(cr.contrast(fit, "f"), draws(fit, "f"))


def test_a_mean_that_is_linear_in_the_first_row_only_is_averaged_over_all(data):
    scaled = cr.Family(
        "scaled",
        lambda mu, sigma, days: pm.Normal.dist(mu * days, sigma),
        priors={"sigma": "exponential(1)"},
        mean=lambda mu, sigma, days: mu * days,
        columns=["days"],
    )
    fit = cr.Model("y ~ x", data.assign(days=1 + data.index % 3), scaled).fit(seed=1)
    same(cr.effects(fit, "x", 4), 2 * (draws(fit, "Intercept") + 4 * draws(fit, "x")))


def test_marginal_effects_on_categories_average_the_rows_predictions(data):
    frame = data.assign(kind=pd.qcut(data.y, 4, list("abcd")))[:30]
    prior = {"slopes": "normal(0, 1)", "sd": "normal(0, 1)"}
    fit = cr.Model("kind ~ x + z + (1 | g)", frame, "categorical", prior).prior_predictive(100, 1)
    rows = cr.predict(fit, frame.assign(x=2), groups="marginal")["mean"].to_numpy().reshape(-1, 4)
    assert np.allclose(cr.effects(fit, "x", 2, groups="marginal")["mean"], rows.mean(axis=0))


def test_what_cannot_fit_in_memory_or_time_is_refused_at_once(logistic):
    many = np.linspace(1, 9, 20_000)
    for call in (
        lambda: cr.effects(logistic, "x", many, by=["f", "won"]),
        lambda: cr.contrast(logistic, "x", many[:1000], pairs="all"),
        lambda: cr.poststratify(logistic, {"x": 1, "z": 0, "f": "lo", "k": range(10**5)}, by="k"),
    ):
        with pytest.raises(cr.ModelError, match=r"\d GiB of memory.*fewer"):
            call()
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(30_000, 3)), columns=[*"xyz"])
    with pytest.raises(cr.ModelError, match="each of 30,000 rows"):
        cr.effects(cr.Model("y ~ x + z", wide).fit(draws=10, seed=1), "x", many)


def test_a_number_that_also_groups_takes_fitted_values(data):
    fit = cr.Model("y ~ year + (1 | year)", data.assign(year=np.arange(120) % 14 * 3)).fit(seed=1)
    assert (cr.effects(fit, "year").index % 3 == 0).all()
