"""An average's draws, means and sds are those of its members' posteriors under flat priors."""

import numpy as np
import pytest
from scipy import special, stats

import credibly as cr
from credibly.averaging import evidence_sensitivity
from tests.terms.test_own_term import DATA, PRIORS

X = np.repeat([0, 1], 6)
ERROR = 4 / np.sqrt(1500)  # in sds: four Monte Carlo errors of 1,500 effective draws


def assert_described(averaged, label, values, mass):
    """Against a distribution on a grid."""
    mean = (mass * values).sum()
    sd = np.sqrt((mass * (values - mean) ** 2).sum())
    kurtosis = (mass * ((values - mean) / sd) ** 4).sum()
    stored, draws = averaged["inclusion"].sel(label=label), averaged["posterior"][label].values
    assert stored["mean"].item() == pytest.approx(mean, abs=ERROR * sd)
    assert stored["sd"].item() == pytest.approx(sd, rel=ERROR * np.sqrt(kurtosis - 1) / 2)
    assert [stored["mean"], stored["sd"]] == pytest.approx([draws.mean(), draws.std(ddof=1)])


def assert_slope_is_mixed(averaged, slopes, log_mass):
    """The slope is zero, or has this posterior, whose first axis is the slope's."""
    included = averaged["inclusion"]["probability"].sel(label="x").item()
    assert 0.15 < included < 0.95
    mass = special.softmax(log_mass).reshape(len(slopes), -1).sum(axis=1)
    assert_described(averaged, "x", np.append(slopes, 0), np.append(included * mass, 1 - included))


CELLS = {  # the outcome, and its log density given the linear predictor and the shape
    "poisson": ([0, 1, 0, 1, 0, 0, 2, 1, 0, 2, 1, 1], lambda y, e, s: y * e - np.exp(e) + 0 * s),
    "negative_binomial": (
        [1, 0, 4, 2, 1, 3, 9, 2, 5, 0, 7, 6],
        lambda y, e, s: stats.nbinom.logpmf(y, s, s / (s + np.exp(e))),
    ),
    "gamma": (
        [0.4, 1.2, 0.7, 2.5, 0.9, 0.2, 1.1, 3.6, 0.8, 2.9, 1.7, 2.2],
        lambda y, e, s: stats.gamma.logpdf(y, s, scale=np.exp(e) / s),
    ),
}


@pytest.mark.parametrize("evidence", ["bic", "aic"])
@pytest.mark.parametrize("family", CELLS)
def test_two_cells_against_quadrature(family, evidence):
    y, density = CELLS[family]
    model = cr.Model("y ~ x", {"x": X, "y": y}, family)
    names = model.priors.keys() - {"Intercept", "x"}
    shapes, etas = np.geomspace(0.02, 2e4, 90), np.arange(-9, 7, 0.08)
    log_prior = sum(model.priors[name].logp(shapes) + np.log(shapes) for name in names)
    first, second = (
        density(np.array(y)[cell == X, None, None], etas[:, None], shapes).sum(axis=0)
        for cell in (0, 1)
    )
    log_mass = special.logsumexp(first[:, None] + second + log_prior, axis=2)
    slopes = (etas - etas[:, None]).ravel()
    assert_slope_is_mixed(cr.average(model, evidence, seed=1), slopes, log_mass.ravel())


def test_an_ordered_outcome_against_quadrature():
    y = np.array([0, 0, 1, 0, 2, 1, 1, 2, 2, 0, 2, 2])
    model, axis = cr.Model("y ~ x", {"x": X, "y": y}, "cumulative"), np.arange(-9, 11, 0.2)
    slope, low, high = np.meshgrid(axis, axis, axis + 0.1, indexing="ij", sparse=True)
    cuts, log_mass = (-np.inf, low, high, np.inf), 0
    for x, k in zip(X, y, strict=True):
        chance = special.expit(cuts[k + 1] - slope * x) - special.expit(cuts[k] - slope * x)
        log_mass = log_mass + np.log(np.maximum(chance, 1e-300))
    for cut in (low, high):
        log_mass += model.priors["Intercept"].logp(cut - slope * X.mean())
    assert_slope_is_mixed(cr.average(model, seed=1), axis, log_mass)


def test_a_mixed_model_against_quadrature():
    """x is constant within balanced groups, so the groups' means hold all that bears on it."""
    rng, g = np.random.default_rng(3), np.repeat(np.arange(12), 4)
    y = 0.9 * X[g] + rng.normal(size=12)[g] + rng.normal(size=48)
    model = cr.Model("y ~ x + (1 | g)", {"y": y, "x": X[g], "g": g})
    means, slopes = y.reshape(12, 4).mean(axis=1), np.arange(-6, 8, 0.05)
    between = 12 * np.var(means - slopes[:, None] * X, axis=1)[:, None, None]
    sd, sigma = np.arange(0.02, 6, 0.04)[:, None], np.arange(0.4, 2.5, 0.03)
    variance = sd**2 + sigma**2 / 4
    log_mass = -11 / 2 * np.log(variance) - between / (2 * variance)
    log_mass -= 36 * np.log(sigma) + np.square(y - means[g]).sum() / (2 * sigma**2)
    log_mass += model.priors["sd(1|g)"].logp(sd) + model.priors["sigma"].logp(sigma)
    assert_slope_is_mixed(cr.average(model, seed=1), slopes, log_mass)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("normal", {"search": "mcmc"}),
        ("normal", {"evidence": "marginal"}),
        ("bernoulli", {}),
        ("bernoulli", {"evidence": "marginal"}),
    ],
)
def test_every_average_stores_what_its_summary_prints(family, options):
    model = cr.Model("mom_hs ~ mom_iq + mom_age", cr.datasets.load("kidiq"), family)
    averaged = cr.average(model, seed=1, **options)
    stored = averaged["inclusion"].to_dataset().to_dataframe()[["mean", "sd"]]
    draws = averaged["posterior"].to_dataset().to_dataframe()
    assert stored.to_numpy() == pytest.approx(draws.agg(["mean", "std"]).T.to_numpy())
    assert np.array_equal(stored, cr.summary(averaged)[["mean", "sd"]])


def test_a_term_with_parameters_of_its_own_is_in_every_member():
    data = DATA.assign(z=np.random.default_rng(1).normal(size=40))
    formula = "y | se(0.5) ~ 0 + saturating(x) + z"
    with pytest.raises(cr.ModelError, match=r'saturating\(x\).*evidence="marginal"'):
        cr.average(cr.Model(formula, data))
    model = cr.Model(formula, data, priors=PRIORS | {"z": "normal(0, 0.1)"})
    averaged = cr.average(model, "marginal", seed=1)
    top, half = np.meshgrid(np.linspace(2, 5, 100), np.linspace(0.1, 4, 100))
    errors = data.y.to_numpy() - top[..., None] * data.x.values / (half[..., None] + data.x.values)
    log_prior = stats.norm.logpdf(top, 2, 2) + stats.gamma.logpdf(half, 2)
    log_mass = log_prior + [
        stats.multivariate_normal.logpdf(errors, cov=np.eye(40) / 4 + v * np.outer(data.z, data.z))
        for v in (0, 0.01)
    ]
    mass = special.softmax(log_mass)
    assert cr.summary(averaged).loc["z", "inclusion"] == pytest.approx(mass[1].sum(), abs=0.02)
    assert_described(averaged, "top(x)", top, mass.sum(axis=0))
    assert (averaged["posterior"]["half(x)"] > 0).all()
    assert "saturating(x)" in cr.best_model(averaged, "predictive").formula
    assert set(evidence_sensitivity(averaged).index.get_level_values(0)) == {"marginal"}
