import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import credibly as cr
from credibly.checks import power_scaling
from credibly.checks.sweep import sweep_prior

pytestmark = pytest.mark.filterwarnings("ignore:.*Prior and data conflict")


@pytest.fixture(scope="module")
def cases(shared):
    return {case["name"]: case for case in shared.reference("posteriors")}


def model_of(shared, case):
    data = shared.csv(case["csv"], case["derive"])
    return cr.Model(case["formula"], data, case["family"], case["priors"])


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq + C(mom_hs)", cr.datasets.load("kidiq"))


@pytest.fixture(scope="module")
def fits(kids):
    return cr.vary_priors(kids, {"own": {}, "tight": {"mom_iq": "normal(0.4, 0.05)"}}, seed=1)


def test_spacebar_moves_only_under_the_informative_prior(shared, cases):
    names = ["uniform", "flat", "informative", "principled"]
    priors = {name: cases[f"spacebar_{name}"]["priors"] for name in names}
    table = cr.sensitivity(
        cr.vary_priors(cr.Model("t ~ 1", shared.csv("spacebar")), priors, seed=1)
    )
    intercept = table.xs("Intercept", level="name")
    assert intercept.index.tolist() == names
    assert intercept["mean"].tolist() == pytest.approx([168.64, 168.64, 172.92, 168.65], abs=0.13)
    assert intercept["shift"].tolist() == pytest.approx([0, 0, 4.285 / 1.317, 0], abs=0.16)


def test_stroop_matches_the_book_under_six_priors(shared, cases):
    case = cases["stroop"]
    priors = {text: {"c_cond": text} for text in case["slope_by_prior"]}
    of = {"slope": "c_cond", "ms": "exp(Intercept + c_cond) - exp(Intercept - c_cond)"}
    table = cr.sensitivity(cr.vary_priors(model_of(shared, case), priors, seed=1), of)
    books = {"slope": case["slope_by_prior"], "ms": case["median_difference_ms_by_prior"]}
    assert len(table) == 12
    for (prior, name), row in table.iterrows():
        book, rounding = books[name][prior], 0.0005 if name == "slope" else 0.005
        assert row["mean"] == pytest.approx(book["mean"], abs=0.15 * row["sd"] + rounding)
        ends = pytest.approx([book["q025"], book["q975"]], abs=0.3 * row["sd"] + rounding)
        assert [row["lower"], row["upper"]] == ends


def test_recall_has_the_books_accuracy_and_a_flagged_slope_prior(shared, cases):
    model = model_of(shared, cases["recall"])
    wide = dict.fromkeys(model.priors, "normal(0, 10)")
    fits = cr.vary_priors(model, {"book": {}, "wide": wide}, seed=1)
    centre = shared.csv("recall")["set_size"].mean()
    of = {n: f"inv_logit(Intercept + c_set_size * ({n} - {centre}))" for n in (2, 4, 6, 8)}
    accuracy = cr.sensitivity(fits, of).loc["book"]
    assert (np.abs(accuracy["mean"] - [0.917, 0.887, 0.846, 0.791]) < 0.1 * accuracy["sd"]).all()
    assert "conflict" in cr.sensitivity(fits["book"]).loc["c_set_size", "verdict"]
    assert cr.sensitivity(fits["wide"]).loc["c_set_size", "verdict"] == "the data decide"


@pytest.mark.parametrize(
    "of",
    [
        "2 * mom_iq",
        ["2 * mom_iq"],
        lambda post: 2 * post["mom_iq"],
        lambda post: 2 * post.mom_iq.stack(sample=("chain", "draw")),
        lambda fit: 2 * fit.posterior["mom_iq"].values,
        lambda fit: 2 * az.extract(fit, var_names="mom_iq"),
        lambda fit: {"twice": 2 * fit["posterior"]["mom_iq"].T},
        {"twice": lambda post: 2 * post["mom_iq"].values.ravel()},
    ],
)
def test_of_takes_what_users_try(fits, of):
    means = [2 * float(fit.posterior["mom_iq"].mean()) for fit in fits.values()]
    assert cr.sensitivity(fits, of)["mean"].tolist() == pytest.approx(means)
    scaled = cr.sensitivity(fits["tight"], of)["prior"].item()
    assert scaled == pytest.approx(cr.sensitivity(fits["tight"], "mom_iq")["prior"].item())


def test_a_factor_and_a_vector_give_a_row_for_each_level(fits):
    of = ["mom_hs", lambda post: special.expit(post["mom_hs"]), lambda post: post["mom_hs"]]
    names = cr.sensitivity(fits, of).loc["own"].index.tolist()
    assert names == ["mom_hs[1]", "quantity[1]", "quantity[1]'"]


def test_shift_is_missing_where_the_first_fit_lacks_the_name(fits):
    small = cr.Model("kid_score ~ 1", cr.datasets.load("kidiq")).fit(seed=1)
    table = cr.sensitivity({"a": small, "b": fits["own"]})
    assert table["shift"].isna().tolist() == [False, False, False, True, True, False]


def test_power_scaling_equals_arviz_on_the_whole_log_likelihood(fits):
    theirs = az.psense_summary(cr.log_likelihood(fits["tight"]), round_to=8)
    ours = cr.sensitivity(fits["tight"])
    assert not ours.attrs["refitted"]
    for part in ("prior", "likelihood"):
        assert ours[part].to_dict() == pytest.approx(theirs[part].to_dict(), rel=0.02)


def test_refitting_agrees_with_reweighting(fits, monkeypatch):
    reweighted = cr.sensitivity(fits["tight"])
    monkeypatch.setattr(power_scaling, "NOISY", 0)
    refitted = cr.sensitivity(fits["tight"], seed=1)
    assert refitted.attrs["refitted"]
    assert (refitted["likelihood"] - reweighted["likelihood"]).abs().max() < 0.05


def test_refits_without_group_effects_give_each_row_its_own_sensitivity(monkeypatch):
    fit = cr.Model("Reaction ~ Days + (Days | Subject)", cr.datasets.load("sleepstudy")).fit(seed=1)
    reweighted = cr.sensitivity(fit)["likelihood"]
    monkeypatch.setattr(power_scaling, "NOISY", 0)
    for of in (None, list(reweighted.index)):
        refitted = cr.sensitivity(fit, of, seed=1)["likelihood"]
        assert (refitted - reweighted).abs().max() < 0.15 * reweighted.max()


def test_verdicts_for_a_prior_that_decides_and_for_flat_ones():
    rows = {"y": [0.1, -0.3, 0.4], "s": 1.0}
    for prior, verdict in (("normal(0, 0.01)", "the prior decides"), ("flat", "the data decide")):
        fit = cr.Model("y | se(s) ~ 1", rows, priors={"Intercept": prior}).fit(seed=1)
        assert cr.sensitivity(fit)["verdict"].item().startswith(verdict)


def test_a_sweep_finds_the_closed_form_scale():
    """The posterior is normal, with precision 25 + 1 / scale² and mean 25 × 0.8 over that."""
    model = cr.Model("y | se(s) ~ 1", {"y": [0.8], "s": 0.2}, priors={"Intercept": "normal(0, 1)"})
    exact = optimize.brentq(lambda s: 20 / np.sqrt(25 + s**-2) - stats.norm.isf(0.025), 0.01, 1)
    table = sweep_prior(model, "Intercept", seed=1)
    assert table["changes_at"].dropna().item() == pytest.approx(exact, rel=0.1)
    assert table["excludes_zero"].is_monotonic_increasing
    scales = table.index.get_level_values("scale")
    assert table["sd"].tolist() == pytest.approx(((25 + scales**-2) ** -0.5).tolist(), rel=0.07)


def test_a_sweep_takes_a_class_scales_and_a_template(kids):
    table = sweep_prior(kids, "slopes", [10, 0.001], prior="uniform(-{}, {})", seed=1)
    assert table.index.tolist() == [(s, n) for s in (0.001, 10) for n in ("mom_iq", "mom_hs[1]")]
    assert table.loc[0.001, "upper"].max() <= 0.001


def test_a_failed_fit_loses_no_other(kids):
    priors = {"own": {}, "shrunk": {"slopes": "horseshoe()"}}
    with pytest.warns(cr.ModelWarning, match="under 'shrunk' failed"):
        assert list(cr.vary_priors(kids, priors, method="quadratic", seed=1)) == ["own"]


def test_an_average_varies_its_evidence_and_is_not_refitted(kids):
    from credibly.averaging import evidence_sensitivity

    average = cr.average(kids, seed=1)
    pd.testing.assert_frame_equal(cr.sensitivity(average), evidence_sensitivity(average))
    assert cr.plot_sensitivity(average).axes[0].get_xlabel() == "Probability of inclusion"
    for call in (cr.calibrate, cr.plot_updating, lambda fit: cr.update(fit, kids.data)):
        with pytest.raises(cr.ModelError, match="average"):
            call(average)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: cr.vary_priors(m, {"mom_iq": "normal(0, 1)"}), "dict of named sets"),
        (lambda m, f: cr.vary_priors(m, {"a": {"mom_q": "normal(0, 1)"}}), "Did you mean"),
        (lambda m, f: cr.sensitivity(m), "Expected a fit"),
        (lambda m, f: cr.sensitivity(m.prior_predictive(10)), "needs a posterior"),
        (lambda m, f: cr.sensitivity(f, "mom_q"), "Did you mean 'mom_iq'"),
        (lambda m, f: cr.sensitivity(f, lambda p: p["mom_q"]), "failed on the posterior"),
        (lambda m, f: cr.sensitivity(f, lambda p: p["mom_iq"].mean()), "for each draw"),
        (lambda m, f: cr.sensitivity(f, 3), "of= takes"),
        (lambda m, f: sweep_prior(m, "mom_iq", [0, 1]), "above zero"),
        (lambda m, f: sweep_prior(m.with_priors({"sigma": "flat"}), "sigma"), "no scale"),
    ],
)
def test_bad_input(kids, fits, call, message):
    with pytest.raises(cr.ModelError, match=message):
        call(kids, fits)


def test_an_end_that_stays_at_zero_is_no_change_of_conclusion():
    data = {"y": [1.959964], "s": [1.0]}  # under any wide prior, the interval ends at zero
    model = cr.Model("y | se(s) ~ 1", data, priors={"Intercept": "normal(0, 100)"})
    table = cr.sweep_prior(model, "Intercept", np.geomspace(100, 1000, 12), seed=1)
    assert table["changes_at"].isna().all()


def test_a_default_prior_is_swept_from_overruling_the_data():
    x = np.linspace(-1, 1, 200)
    model = cr.Model("y ~ x", {"x": x, "y": x + np.random.default_rng(1).normal(0, 0.5, 200)})
    means = cr.sweep_prior(model, "x", seed=1)["mean"]
    assert means.iloc[[0, -1]].tolist() == pytest.approx([0, 1], abs=0.15)


@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
def test_a_varied_prior_restores_the_column_of_an_empty_cell():
    cells = {"f": list("AAB") * 10, "g": list("xyx") * 10}
    model = cr.Model("y ~ f * g", cells | {"y": np.random.default_rng(0).normal(size=30)})
    (fit,) = cr.vary_priors(model, {"own": {"f:g[B, y]": "normal(3, 0.1)"}}, seed=1).values()
    assert cr.summary(fit).loc["f:g[B, y]", "mean"] == pytest.approx(3, abs=0.01)
