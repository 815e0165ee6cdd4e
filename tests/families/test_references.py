"""Densities at fixed points, far tails included, against R's."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import credibly as cr
from credibly.families.likelihood import likelihood_of


def logp(family, *added, **values):
    arrays = np.broadcast_arrays(*map(np.atleast_2d, values.values()))
    own = likelihood_of(getattr(cr.families, family), additions=frozenset(added))
    return own.logp(dict(zip(values, arrays, strict=True)))[0]


def close(found, expected, atol=1e-9):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=atol)


def test_hurdles_and_inflation_match_brms():
    # brms 2.23: dhurdle_poisson, dhurdle_negbinomial, dzero_inflated_binomial and _beta
    mu, p = np.log([3, 3, 3, 1e-4]), special.logit(0.2)
    close(
        logp("hurdle_poisson", y=[0, 1, 400, 1], mu=mu, hu=0.3),
        [-1.20397280433, -2.20699347433, -1564.36138828, -0.356724944355],
    )
    close(
        logp("hurdle_negative_binomial", y=[0, 1, 4000, 2], mu=mu, alpha=0.7, hu=0.3),
        [-1.20397280433, -1.71495085782, -842.779787699, -9.37312356788],
    )
    close(
        logp("zero_inflated_binomial", y=[0, 7, 900], trials=[12, 12, 900], p=p, zi=0.3),
        [-1.05525504551, -6.06389669573, -1448.85079613],
    )
    y = [0, 1e-200, 0.5, 1 - 2**-40]
    expected = [-1.20397280433, -90.4685361068, -1.13772110929, -103.723503832]
    close(logp("zero_inflated_beta", y=y, mu=p, phi=6, zi=0.3), expected)
    close(
        logp("zero_one_inflated_beta", y=[*y, 1], mu=p, phi=6, zoi=0.3, coi=0.25),
        [np.log(0.3 * 0.75), *expected[1:], np.log(0.3 * 0.25)],
    )


def test_von_mises_matches_brms():
    close(
        logp("von_mises", y=[0.4, -3, -2.7, 0.41], mu=np.tan(0.2), kappa=[2, 2, 600, 600]),
        [-0.661870607892, -4.59546699305, -1197.20177238, 2.24931803716],
    )
    close(logp("von_mises", y=1e-6, mu=0, kappa=1e12), stats.norm.logpdf(1e-6, 0, 1e-6))


def test_tweedie_matches_mgcv():
    # mgcv::ldTweedie(y, mu, p = power, phi = phi)
    y, mu, phi, power, expected = np.transpose(
        [
            (0, 2, 1.5, 1.5, -1.88561808316),
            (1e-8, 2, 1.5, 1.3, -24.4681510687),
            (3, 2, 1.5, 1.5, -2.13336990484),
            (900, 2, 1.5, 1.7, -512.859046745),
            (40, 35, 0.5, 1.1, -3.07898187533),
            (5000, 4900, 0.02, 1.6, -6.08501669771),
            (2.2, 2, 0.3, 1.98, -1.13823915095),
            (9, 2, 1, 1.05, -8.22497471597),
            (9, 8, 0.9, 1.5, -2.56656144646),
            (30, 8, 1, 1.02, -19.4272075444),
        ]
    )
    close(logp("tweedie", y=y, mu=np.log(mu), phi=phi, power=power), expected, atol=1e-6)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.floats(-6, 6), st.floats(-3, 3), st.floats(1.02, 1.99))
def test_tweedie_is_a_poisson_sum_of_gammas(log_y, log_phi, power):
    rate, shape = np.exp(-log_phi) / (2 - power), (2 - power) / (power - 1)
    n, y = np.arange(1, 30_000), np.exp(log_y)
    each = stats.poisson.logpmf(n, rate) + stats.gamma.logpdf(
        y, n * shape, scale=1 / (rate * shape)
    )
    found = logp("tweedie", y=y, mu=0, phi=np.exp(log_phi), power=power)
    close(found, special.logsumexp(each), atol=1e-5)


def test_inverse_gaussian_matches_statmod():
    # statmod::dinvgauss and pinvgauss, in logs
    at = {"y": [1e-3, 1.5, 5000, 2.001], "mu": np.log(2), "shape": [3, 3, 3, 1e7]}
    for code, expected in [
        (0, [-1488.50837447, -1.04033005103, -1886.64572218, 5.4749510527]),
        (-1, [-1502.72968294, -0.701804295797, 0, -0.141319524788]),
        (1, [0, -0.684564368179, -1885.66569202, -2.02655958633]),
    ]:
        close(logp("inverse_gaussian", "cens", cens=code, **at), expected, atol=1e-7)


def test_extreme_values_match_evd():
    # evd::dgev(y, 1, 2, xi, log = TRUE)
    at = {"y": [1e6, -5.5, 5.99, -12, 1500, 6.1], "xi": [0.3, 0.3, -0.4, 0, 0, -0.4]}
    close(
        logp("gen_extreme_value", mu=1, sigma=2, **at),
        [-52.3395308861, -218861.629177, -10.0150595071, -659.334780225, -750.193147181, -np.inf],
    )
    close(logp("gen_extreme_value", "cens", cens=1, y=2001, mu=1, sigma=2, xi=0), -1000)


def test_wiener_matches_rwiener():
    # log(RWiener::dwiener(y, 1.5, 0.3, bias, mu, resp)), on both sides of the change of series
    at = {"y": [0.45, 0.301, 25, 0.8624, 0.8626], "mu": [0.8, -1, 2, 0.1, -3]}
    at |= {"bs": 1.5, "ndt": 0.3, "bias": [0.5, 0.3, 0.7, 0.95, 0.02]}
    upper = [0.316058453965, -542.809015451, -102.551297621, -2.65654438905, -10.7129823634]
    lower = [-0.883941546035, -92.1563133109, -105.551297621, -3.00234624648, -6.01538177824]
    close(logp("wiener", dec=1, **at), upper, atol=1e-7)
    close(logp("wiener", dec=0, **at), lower, atol=1e-7)
    close(logp("wiener", **at), np.logaddexp(upper, lower), atol=1e-7)


@pytest.mark.parametrize(
    ("family", "link", "expected"),
    [
        ("acat", "logit", [-1.71096376137, -1.87096376137, -0.830963761373, -1.47096376137]),
        ("acat", "cloglog", [-3.6543748723, -3.3582277736, -0.589885682744, -0.954681307281]),
        ("sratio", "cloglog", [-0.370019579644, -2.38503819503, -1.6895973082, -3.42344643226]),
        ("cratio", "cloglog", [-0.852143788966, -3.38521370462, -1.14416403781, -1.50895966234]),
        ("cratio", "cauchit", [-0.596925528184, -2.21119633293, -1.46289146749, -2.22226643487]),
        ("cumulative", "logit", [-1.3426603474, -1.51931998028, -1.74444009607, -1.06349651022]),
    ],
)
def test_ordered_families_match_brms(family, link, expected, slopes_agree):
    # brms:::dacat(1:4, eta = 0.3, thres, disc = 0.8, link), and so on
    cuts = [-1, 0.2, 1.1] if family == "cumulative" else [0.5, -1, 1.1]
    family = getattr(cr.families, family)(link)
    own = likelihood_of(family, linked=(("disc", (0.0, np.inf)),), levels=4)
    values = {"mu": np.full(4, 0.3), "disc": np.full(4, np.log(0.8)), "y": np.arange(4)}
    values |= dict(zip(own.thresholds, cuts, strict=True))
    values = {name: np.atleast_2d(value).astype(float) for name, value in values.items()}
    close(own.logp(values)[0], expected)
    slopes_agree(own, values)


@pytest.mark.parametrize(
    ("family", "parts", "expected"),
    [
        ("dirichlet", [[0.2, 0.3, 0.5], [1e-100, 0.25, 0.75]], [-0.340563382672, -163.013509503]),
        ("multinomial", [[2, 0, 10], [0, 0, 900]], [-17.8788932461, -1760.14109911]),
    ],
)
def test_parts_match_r(family, parts, expected, slopes_agree):
    # brms::ddirichlet with phi = 6, and dmultinom
    own = likelihood_of(getattr(cr.families, family), levels=3)
    values = dict(zip(own.parts, np.transpose(parts), strict=True))
    values |= {"mu[1]": [0.7] * 2, "mu[2]": [-0.7] * 2, "y": [2, 2]} | dict.fromkeys(own.scalars, 6)
    values = {name: np.atleast_2d(value).astype(float) for name, value in values.items()}
    close(own.logp(values)[0], expected)
    slopes_agree(own, values)


@pytest.mark.parametrize("gap", [1e-5, 1e-9, 1e-15])
def test_tweedie_tends_to_a_gamma(gap):
    y = np.array([[0.01, 1, 9]])
    values = {"mu": np.log([[2]]), "phi": np.full((1, 1), 0.5), "power": np.full((1, 1), 2 - gap)}
    found = likelihood_of(cr.families.tweedie).logp(values | {"y": y})
    assert found == pytest.approx(stats.gamma.logpdf(y, 2), abs=1e-3)
