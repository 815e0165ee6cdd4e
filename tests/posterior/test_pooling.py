import numpy as np
import pandas as pd
import pytest

import credibly as cr


@pytest.fixture(scope="module")
def tables(table):
    """Ten tables that differ in a few cells of a number and of a factor."""
    rng, unknown = np.random.default_rng(0), np.arange(len(table)) < 6
    whole = table.assign(y=table.x + (table.h == "v") + rng.normal(size=len(table)))
    return [
        whole.assign(
            x=whole.x + unknown * rng.normal(size=len(whole)),
            h=whole.h.mask(unknown, rng.choice(["u", "v"], len(whole))),
        )
        for _ in range(10)
    ]


@pytest.fixture(scope="module")
def fits(tables):
    return [cr.Model("y ~ scale(x) + h", t).fit(draws=250, seed=k) for k, t in enumerate(tables)]


def mixed(each):
    """The mean and sd of an even mixture."""
    means, sds = (np.array([table[name] for table in each]) for name in ("mean", "sd"))
    return np.column_stack([means.mean(axis=0), np.sqrt(np.mean(sds**2, 0) + means.var(axis=0))])


@pytest.mark.parametrize(
    "answer",
    [
        cr.summary,
        lambda fit: cr.predict(fit, kind="mean"),
        lambda fit: cr.predict(fit, {"x": [0, 3], "h": "v"}, kind="mean"),
        lambda fit: cr.contrast(fit, "h"),
    ],
)
def test_an_answer_is_the_mixture_of_each_tables_own(fits, answer):
    found = answer(cr.pool(fits))[["mean", "sd"]]
    np.testing.assert_allclose(found, mixed(list(map(answer, fits))), rtol=2e-3, atol=1e-6)


def test_a_pooled_fit_is_saved_thinned_and_checked(fits, tmp_path):
    cr.save(cr.pool(dict(enumerate(fits))), tmp_path / "pooled.nc")
    pooled = cr.load(tmp_path / "pooled.nc")
    assert pooled.posterior["sigma"].shape == (4, 2500)
    assert cr.summary(pooled).r_hat.max() < 1.01
    thinned = pooled.isel(draw=slice(0, None, 10))
    assert len(np.unique(thinned.sample_stats["member"])) == 10
    few, every = (cr.predict(fit, kind="mean") for fit in (thinned, pooled))
    assert (abs(few["mean"] - every["mean"]) < 4 * every.sd / np.sqrt(1000)).all()
    assert cr.ppc(pooled, seed=1).p.between(0.01, 0.99).all()
    assert cr.loo(pooled).elpd == pytest.approx(np.mean([cr.loo(f).elpd for f in fits]), abs=3)
    for refit in (cr.kfold, cr.sensitivity, cr.calibrate):
        with pytest.raises(cr.ModelError, match="pool"):
            refit(pooled)


def test_fits_of_several_outcomes_pool_too(tables):
    fits = [cr.Model("mvbind(y, z) ~ h", t).fit(draws=250, seed=1) for t in tables[:4]]
    each = [cr.predict(fit, kind="mean", outcome="y") for fit in fits]
    found = cr.predict(cr.pool(fits), kind="mean", outcome="y")
    np.testing.assert_allclose(found[["mean", "sd"]], mixed(each), rtol=2e-3, atol=1e-6)


def test_too_few_tables_that_disagree_are_warned_of(tables):
    fits = [cr.Model("y ~ 1", tables[0].assign(y=tables[0].y + k)).fit(seed=1) for k in range(3)]
    with pytest.warns(cr.ModelWarning, match="disagree about Intercept"):
        cr.pool(fits)


def test_only_fits_of_one_model_pool(fits, tables):
    others = {
        "formulas": cr.Model("y ~ x + h", tables[0]),
        "priors": cr.Model("y ~ scale(x) + h", tables[0], priors={"h": "normal(0, 1)"}),
        "numbers of rows": cr.Model("y ~ scale(x) + h", tables[0][1:]),
    }
    for what, model in others.items():
        with pytest.raises(cr.ModelError, match=f"differ in their {what}"):
            cr.pool([fits[0], model.fit(draws=250, seed=1)])
    for given in (fits[0], fits[:1], None, [pd.DataFrame()] * 2):
        with pytest.raises(cr.ModelError, match="fit"):
            cr.pool(given)
