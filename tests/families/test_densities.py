import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, special, stats

import credibly as cr
from credibly.families.builtin import BUILT_IN
from credibly.families.likelihood import likelihood_of

close = np.testing.assert_allclose
ETA = np.linspace(-1, 2, 60)


def outcomes(known, eta=ETA, seed=0):
    return known.scipy(eta).rvs(len(eta), np.random.default_rng(seed)).astype(float)


def arrays(**values):
    return {name: np.atleast_2d(value).astype(float) for name, value in values.items()}


NO_CDF = {"categorical", "tweedie", "von_mises"}
APART = {"wiener", "cox", "multinomial", "dirichlet"}
ORDERED = sorted({family.name for family in BUILT_IN.values()} - NO_CDF - APART)


def test_density_cdf_and_centres_match_scipy(known):
    y, own, expected = outcomes(known), known.likelihood(), known.scipy(ETA)
    values = known.values(ETA, y=y)
    close(own.logp(values)[0], known.logp(ETA, y), rtol=1e-9, atol=1e-12)
    if known.name in {"beta_binomial", *NO_CDF}:
        with pytest.raises(cr.ModelError, match="logcdf"):
            own.logcdf(values)
    else:
        close(own.logcdf(values)[0], expected.logcdf(y), rtol=1e-7, atol=1e-12)
    for centre in ("mean", "median"):
        if getattr(known.family, centre):
            close(own.closed_form(centre, values)[0], getattr(expected, centre)(), atol=1e-9)


def test_many_draws_at_once_give_what_each_gives_alone(known):
    own, y = known.likelihood(), np.resize(outcomes(known), 4200)
    each = [known.values(np.resize(ETA, 4200) + shift, y=y) for shift in (0, 0.3)]
    each[1] |= {name: each[1][name] * 0.9 for name in own.scalars}
    both = each[0] | {k: np.vstack([one[k] for one in each]) for k in (*own.slots, *own.scalars)}
    close(own.logp(both), np.vstack([own.logp(one) for one in each]), rtol=1e-10, atol=1e-12)


def test_gradient(known, slopes_agree):
    slopes_agree(known.likelihood(), known.values(ETA, y=outcomes(known)))


def test_simulation_follows_scipy_and_uses_only_its_generator(known):
    eta, own = np.full(4000, 0.7), known.likelihood()
    rng, state = np.random.default_rng(1), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (own.simulate(known.values(eta), rng)[0] for _ in range(2))
    assert (first == own.simulate(known.values(eta), np.random.default_rng(1))[0]).all()
    assert (first != second).any()
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert stats.ks_2samp(first, outcomes(known, eta), method="asymp").pvalue > 1e-4


def test_vague_priors_can_be_simulated(known):
    values = known.values(np.array([-900, -50, 50, 900]))
    assert not np.isnan(known.likelihood().simulate(values, np.random.default_rng(0))).any()


@pytest.mark.parametrize("tiny", [0, 1e-300, 1e-30])
def test_a_scale_or_shape_that_underflowed_can_be_simulated(known, tiny):
    values = known.values(np.array([-50, 0, 3, 50]), **dict.fromkeys(known.scalars, tiny))
    assert not np.isnan(known.likelihood().simulate(values, np.random.default_rng(0))).any()


@pytest.mark.parametrize("added", ["cens cens_upper", "lb", "ub", "cens cens_upper lb ub"])
@pytest.mark.parametrize("known", ["normal", "hurdle_gamma", "poisson"], indirect=True)
def test_each_way_to_censor_and_truncate(known, added, slopes_agree):
    matches_scipy(known, added, slopes_agree)


@pytest.mark.parametrize("added", ["cens", "lb"])
@pytest.mark.parametrize("known", ORDERED, indirect=True)
@pytest.mark.long
def test_every_family_can_be_censored_and_truncated(known, added, slopes_agree):
    matches_scipy(known, added, slopes_agree)


def matches_scipy(known, added, slopes_agree):
    own, expected = known.likelihood(*added.split()), known.scipy(ETA)
    lowest, y, highest = np.sort([outcomes(known, seed=seed) for seed in range(3)], axis=0)
    step, row = float(own.discrete), np.arange(len(y))
    rows = {
        "cens": np.resize([0, -1, 1, 2] if "cens_upper" in added else [0, -1, 1], len(y)),
        "cens_upper": highest + 0.1 * (1 - step),
        "lb": np.where(row % 5, lowest - 0.1 * (1 - step), -np.inf),
        "ub": np.where(row % 7, highest + 0.2 * (1 - step), np.inf),
    }
    rows = {name: rows[name] for name in added.split()}
    lb, ub, code = rows.get("lb", -np.inf), rows.get("ub", np.inf), rows.get("cens", 0)

    def mass(lower, upper):
        before = lower - 1 if step else np.nextafter(lower - 1e-300, -np.inf)
        lower, upper = np.clip([before + 0 * y, upper + 0 * y], -1e6, 1e6)
        return np.log(np.exp(expected.logcdf(upper)) - np.exp(expected.logcdf(lower)))

    kinds = [mass(lb, y), mass(y, ub), mass(y, rows.get("cens_upper", ub))]
    density = np.select([code == k + 0 * y for k in (-1, 1, 2)], kinds, known.logp(ETA, y))
    values = known.values(ETA, y=y, **rows)
    close(own.logp(values)[0], density - mass(lb, ub), rtol=1e-6, atol=1e-9)
    if own.truncated:
        close(own.logcdf(values)[0], mass(lb, y) - mass(lb, ub), rtol=1e-6, atol=1e-9)
    slopes_agree(own, values)


@pytest.mark.parametrize(
    ("name", "scalars", "y", "code", "expected"),
    [
        ("normal", {"sigma": 1}, 60, 1, stats.norm.logsf(60)),
        ("normal", {"sigma": 1}, -60, -1, stats.norm.logcdf(-60)),
        ("student_t", {"sigma": 1, "nu": 30}, 200, 1, stats.t.logsf(200, 30)),
        ("lognormal", {"sigma": 0.1}, 1000, 1, stats.norm.logsf(np.log(1000) / 0.1)),
        (
            "shifted_lognormal",
            {"sigma": 0.1, "ndt": 1},
            1001,
            1,
            stats.norm.logsf(np.log(1e3) * 10),
        ),
        ("exponential", {}, 5000, 1, -5000),
        ("weibull", {"shape": 2}, 100, 1, -((100 * special.gamma(1.5)) ** 2)),
        ("gamma", {"shape": 3}, 100, 1, stats.gamma.logsf(300, 3)),
        ("exgaussian", {"sigma": 1, "beta": 2}, 300, 1, 1 / 8 - 151),
        ("exgaussian", {"sigma": 1, "beta": 1e-7}, 2, 0, stats.norm.logpdf(2)),
        ("asymmetric_laplace", {"sigma": 1}, 4000, 1, np.log(0.5) - 2000),
        ("poisson", {}, 100, 1, stats.poisson.logsf(99, 1)),
        ("negative_binomial", {"alpha": 2}, 300, 1, stats.nbinom.logsf(299, 2, 2 / 3)),
        ("zero_inflated_poisson", {"zi": 0.5}, 100, 1, stats.poisson.logsf(99, 1) - np.log(2)),
    ],
)
def test_far_tails(name, scalars, y, code, expected):
    own = likelihood_of(BUILT_IN[name], additions=frozenset({"cens"}))
    values = arrays(mu=[0, 0], y=[y, y], cens=[code, code], **scalars)
    close(own.logp(values), expected, rtol=1e-7)
    assert np.isfinite(own.gradient(values)).all()


@given(st.floats(0.5, 30), st.floats(0.1, 12), st.sampled_from([-1, 1]))
def test_the_skew_normals_short_tail(alpha, distance, side):
    mean, variance = stats.skewnorm.stats(side * alpha)
    own = likelihood_of(cr.families.skew_normal, additions=frozenset({"cens"}))
    z, y = -distance, -side * distance
    values = arrays(mu=mean, sigma=np.sqrt(variance), alpha=side * alpha, y=y, cens=-side)

    def density(t):
        return np.log(2) + stats.norm.logpdf(t) + special.log_ndtr(alpha * t)

    width = 60 / (1 + distance * (1 + alpha**2))
    share = integrate.quad(lambda t: np.exp(density(t) - density(z)), z - width, z)[0]
    close(own.logp(values), density(z) + np.log(share), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize(
    ("link", "dist"),
    [
        ("logit", stats.logistic),
        ("probit", stats.norm),
        ("cloglog", stats.gumbel_l),
        ("cauchit", stats.cauchy),
    ],
)
def test_probability_links_are_exact_far_out(link, dist, slopes_agree):
    eta = np.array([-200, -45, -3, 0, 0.5, 3, 6] + [45, 200] * (link != "cloglog"))
    binary = likelihood_of(cr.families.bernoulli(link))
    for y, expected in enumerate([dist.logsf(eta), dist.logcdf(eta)]):
        values = arrays(p=eta, y=y + 0 * eta)
        close(binary.logp(values)[0], expected, rtol=1e-9, atol=1e-15)
        slopes_agree(binary, values)
    ordinal = likelihood_of(cr.families.cumulative(link), levels=3)
    middle = np.where(
        eta < 0,
        special.logsumexp([dist.logcdf(eta + 1), dist.logcdf(eta)], 0, [[1], [-1]]),
        special.logsumexp([dist.logsf(eta), dist.logsf(eta + 1)], 0, [[1], [-1]]),
    )
    for y, expected in enumerate([dist.logcdf(eta), middle, dist.logsf(eta + 1)]):
        values = arrays(
            mu=-eta, y=y + 0 * eta, **dict(zip(ordinal.thresholds, (0, 1), strict=True))
        )
        close(ordinal.logp(values)[0], expected, rtol=1e-9, atol=1e-15)
        slopes_agree(ordinal, values)


@pytest.mark.parametrize(("lb", "ub"), [(-0.5, 2), (2.5, np.inf), (40, 41), (-np.inf, -30)])
def test_truncated_draws_however_little_mass_is_left(lb, ub):
    own = likelihood_of(cr.families.normal, additions=frozenset({"lb", "ub"}))
    values = arrays(mu=np.zeros(2000), sigma=1, lb=lb, ub=ub)
    drawn = own.simulate(values, np.random.default_rng(0))[0]
    assert stats.kstest(drawn, stats.truncnorm(lb, ub).cdf).pvalue > 1e-4


def test_a_truncated_count_includes_its_bound():
    own = likelihood_of(cr.families.poisson, additions=frozenset({"lb"}))
    drawn = own.simulate(arrays(mu=np.zeros(4000), lb=8), np.random.default_rng(0))[0]
    share = stats.poisson.pmf(8, 1) / stats.poisson.sf(7, 1)
    assert drawn.min() == 8
    assert abs((drawn == 8).mean() - share) < 4 * np.sqrt(share * (1 - share) / 4000)


def test_invalid_parameters_spoil_only_their_own_rows():
    own = likelihood_of(cr.families.poisson("identity"))
    close(own.logp(arrays(mu=[-1, 2], y=[1, 1]))[0], [-np.inf, stats.poisson.logpmf(1, 2)])


@pytest.mark.parametrize("p", [0.1, 0.8])
def test_the_asymmetric_laplace_has_its_quantile_at_mu(p):
    own = likelihood_of(cr.families.asymmetric_laplace(quantile=p))
    expected = stats.laplace_asymmetric(np.sqrt(p / (1 - p)), 3, 2 / np.sqrt(p * (1 - p)))
    close(np.exp(own.logcdf(arrays(mu=3, sigma=2, y=3))), p)
    close(own.logp(arrays(mu=3, sigma=2, y=ETA * 4))[0], expected.logpdf(ETA * 4))
    drawn = own.simulate(arrays(mu=np.full(2000, 3), sigma=2), np.random.default_rng(0))[0]
    assert stats.kstest(drawn, expected.cdf).pvalue > 1e-4


def test_counts_without_a_cdf_are_drawn_and_summed_in_little_memory():
    own = likelihood_of(cr.families.beta_binomial, additions=frozenset({"lb"}))
    exact = stats.betabinom(400, 5, 95)
    values = arrays(p=np.full((20, 200), special.logit(0.05)), phi=100, trials=400, lb=90)
    # Tracing would make it many times slower to prepare the graphs.
    own.simulate({name: value[:2, :20] for name, value in values.items()}, np.random.default_rng(0))
    tracemalloc.start()
    drawn = own.simulate(values, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    assert drawn.min() == 90
    assert stats.binomtest((drawn > 94).sum(), 4000, exact.sf(94) / exact.sf(89)).pvalue > 1e-4


@pytest.mark.parametrize("known", ["cumulative", "categorical"], indirect=True)
def test_probabilities_of_categories(known):
    found = known.likelihood().probabilities(known.values(ETA))
    close(np.vstack(found).T, known.scipy(ETA).p)
    if known.name == "cumulative":
        kept = known.scipy(ETA).p * [0, 1, 1, 1]
        found = known.likelihood("lb").probabilities(known.values(ETA, lb=1))
        close(np.vstack(found).T, kept / kept.sum(axis=1, keepdims=True))
