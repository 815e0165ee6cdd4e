"""Kinships, memberships, maps and walks, against dense multivariate-normal algebra."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import linalg, special, stats

import credibly as cr
from credibly.engines.nuts import gradient
from credibly.engines.nuts.transport import Transport
from credibly.inference.likelihood.maximum import maximum
from credibly.inference.modes import starts
from credibly.inference.problem import Problem
from credibly.posterior.own_effects import as_new_groups, in_new_group
from tests.brms_cases import assert_agrees, model_of

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning", "ignore::RuntimeWarning")

RNG, ROWS, LEVELS = np.random.default_rng(0), 48, 14  # the last two levels have no rows
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=ROWS),
        "g": np.tile(np.arange(12), 4),
        "h": RNG.integers(12, size=ROWS),
        "t": RNG.permutation(np.tile([0, 1, 2, 3, 5, 6, 7, 10], 6)),
        "u": RNG.uniform(0.2, 2, ROWS),
        "v": RNG.uniform(0.2, 2, ROWS),
    }
).assign(f=lambda d: np.where(d.g < 5, "a", "b"), s=lambda d: d.g % 2)
DATA["y"] = np.sin(DATA.g / 2) + np.cos(DATA.t / 3) + RNG.normal(0, 0.6, ROWS)
PLACES = RNG.random(LEVELS)
A = pd.DataFrame(2 * np.exp(-4 * np.abs(PLACES - PLACES[:, None])))
W = np.zeros((LEVELS, LEVELS))  # a mainland, a pair of islands, and one alone
for a, b in [*((k, k + 1) for k in range(8)), (0, 4), (2, 7), (8, 12), (12, 13), (9, 10)]:
    W[a, b] = W[b, a] = 1
MATRICES = {"A": A, "Q": pd.DataFrame(np.linalg.inv(A)), "W": pd.DataFrame(W)}
PIECES = [[*range(9), 12, 13], [9, 10], [11]]
PRIORS = {"Intercept": "normal(0, 2)", "sd": "exponential(1)", "sigma": "exponential(1)"}


def model(right, data=DATA, matrices=MATRICES, **options):
    return cr.Model(f"y ~ {right}", data, matrices=matrices, **{"priors": PRIORS} | options)


def icar(scaled=False):
    covariance = np.linalg.pinv(np.diag(W.sum(axis=1)) - W, 1e-9)
    covariance[11, 11] = 1
    for piece in PIECES if scaled else ():
        covariance[np.ix_(piece, piece)] /= stats.gmean(np.diag(covariance)[piece])
    return covariance


def among(levels):
    return lambda d: np.asarray(levels)[np.ix_(d.g, d.g)]


def members(d):
    Z = np.eye(LEVELS)[d.g] * np.c_[d.u] + np.eye(LEVELS)[d.h] * np.c_[d.v]
    return Z @ Z.T / np.outer(d.u + d.v, d.u + d.v)


def brownian(d):
    t = d.t.to_numpy()
    return np.minimum.outer(abs(t), abs(t)) * (np.outer(t, t) > 0)


def integrated(d):
    """Standard normal second differences at whole times, less the line from time 0 to 10."""
    turns = np.arange(1, 20)
    Z = (np.c_[d.t] - turns).clip(0) - np.c_[d.t] / 10 * (10 - turns).clip(0)
    return Z @ Z.T


# The right side, and by hand the covariance that it gives some rows where its sd is one.
ONE_SD = {
    "(1 | gr(g, cov=A))": among(A),
    "(1 | gr(g, prec=Q))": among(A),
    "(1 | mm(g, h, weights=cbind(u, v)))": members,
    "car(W, gr=g, type='icar')": among(icar()),
    "rw(t)": brownian,
    "rw(t, order=2)": integrated,
    "0 + C(s) + rw(t, gr=s)": lambda d: brownian(d) * np.equal.outer(*[d.s.to_numpy()] * 2),
}
NEW = DATA.iloc[:5].assign(g=[12, 13, 3, 11, 12], h=[13, 2, 3, 12, 12], t=[4, 8, 11, 14, 14])


def exact(right, fixed, data=DATA, new=NEW):
    """By quadrature: the sd's mean and sd, and those of the new rows' means."""
    both, n = pd.concat([data, new]), len(data)
    K, X = ONE_SD[right](both), fixed(both)
    found = []
    for sd in np.geomspace(0.005, 5, 60):
        whole = 4 * X @ X.T + sd**2 * K
        sizes, axes = np.linalg.eigh(whole[:n, :n])
        y, cross = data.y.to_numpy() @ axes, whole[n:, :n] @ axes
        for sigma in np.geomspace(0.3, 2, 40):
            own = sizes + sigma**2
            height = -(y**2 / own + np.log(own)).sum() / 2 - sd - sigma + np.log(sd * sigma)
            mean, variance = cross @ (y / own), np.diag(whole)[n:] - cross**2 @ (1 / own)
            found.append([height, sd, *mean, sd**2, *(variance + mean**2)])
    found = np.array(found)
    means, squares = np.split(special.softmax(found[:, 0]) @ found[:, 1:], 2)
    return means, np.sqrt(squares - means**2)


@pytest.mark.parametrize(
    ("right", "method"),
    [
        *((right, "collapsed") for right in ONE_SD),
        *(
            pytest.param(right, "sparse", marks=[] if "car" in right else pytest.mark.long)
            for right in ONE_SD
        ),
    ],
)
def test_the_posterior_and_new_places_are_those_of_dense_algebra(right, method, monkeypatch):
    priors, fixed = dict(PRIORS), lambda d: np.ones((len(d), 1))
    if "order=2" in right:
        priors["rw(t)"], fixed = "normal(0, 2)", lambda d: np.c_[np.ones(len(d)), d.t]
    elif "C(s)" in right:
        priors["slopes"], fixed = priors.pop("Intercept"), lambda d: np.eye(2)[d.s]
    if method == "sparse":
        monkeypatch.setattr("credibly.terms.precisions.CROWDED", 1)
        monkeypatch.setattr("credibly.inference.latent.curvature.DENSE", 0)
    own = model(right, priors=priors, center=False)
    fit = own.fit("nuts" if method == "sparse" else method, seed=1)
    table = pd.concat([cr.summary(fit).iloc[[-2]], cr.predict(fit, NEW, kind="mean", seed=1)])
    means, sds = exact(right, fixed)
    np.testing.assert_allclose((table["mean"] - means) / sds, 0, atol=0.12)
    np.testing.assert_allclose(table["sd"], sds, rtol=0.1)


ONCE = DATA.iloc[[7, 2, 11, 0, 5, 9, 3, 10, 1]]  # a row for each of some areas


def test_a_map_with_one_row_to_an_area_collapses_to_dense_algebra(monkeypatch):
    """With its scales known, the evidence and both parts of the effects are normal."""
    monkeypatch.setattr("credibly.inference.latent.reduction._cost", lambda lines, dense: dense)
    known = {"sd(car(g))": 1.5, "rho": 0.7, "sigma": 0.5, "sd(1|s)": 0.4}
    priors = {k: f"normal({v}, 0.0001)" for k, v in known.items()} | {"Intercept": "normal(0, 2)"}
    fit = model("car(W, gr=g) + (1 | s)", ONCE, priors=priors).fit("collapsed", seed=1)
    spatial, Z = 1.5**2 * 0.7 * icar(scaled=True), np.eye(LEVELS)[ONCE.g]
    whole = spatial + 1.5**2 * 0.3 * np.eye(LEVELS)
    rows = Z @ whole @ Z.T + 4 + 0.16 * np.equal.outer(*[ONCE.s.to_numpy()] * 2) + np.eye(9) / 4
    assert fit.attrs["log_evidence"] == pytest.approx(singular_logpdf(ONCE.y, rows), abs=0.03)
    for name, prior in {"r(car(g))": whole, "spatial(car(g))": spatial}.items():
        draws, gain = fit.posterior[name].values.reshape(-1, LEVELS), prior @ Z.T @ linalg.inv(rows)
        np.testing.assert_allclose(draws.mean(axis=0), gain @ ONCE.y, atol=0.1)
        np.testing.assert_allclose(np.cov(draws.T), prior - gain @ Z @ prior, atol=0.2)


@pytest.mark.parametrize("way", ["rows", "table", "no table"])
def test_each_way_to_collapse_a_meta_analysis_is_dense_algebra(way, monkeypatch):
    monkeypatch.setattr("credibly.inference.latent.few_rows.suits", lambda _: way == "rows")
    monkeypatch.setattr("credibly.inference.latent.reduction._cost", lambda lines, dense: dense)
    monkeypatch.setattr(
        "credibly.inference.latent.reduction.MOST_BASIS_TABLE", 2**23 * (way == "table")
    )
    priors = {"sd": "normal(0.8, 0.0001)", "Intercept": "normal(0, 2)"}
    formula, rows = "y | se(u) ~ (1 | s) + (1 | t) + (1 | gr(g, cov=A))", DATA[:12]
    fit = cr.Model(formula, rows, priors=priors, matrices=MATRICES).fit("collapsed", seed=1)
    shared = sum(np.equal.outer(*[rows[k].to_numpy()] * 2) * 0.64 for k in "st")
    prior = 0.64 * A.to_numpy()
    whole = 4 + shared + prior[:12, :12] + np.diag(rows.u**2)
    assert fit.attrs["log_evidence"] == pytest.approx(singular_logpdf(rows.y, whole), abs=0.03)
    draws, gain = (
        fit.posterior["r(1|g)"].values.reshape(-1, LEVELS),
        prior[:, :12] @ linalg.inv(whole),
    )
    np.testing.assert_allclose(draws.mean(axis=0), gain @ rows.y, atol=0.07)
    np.testing.assert_allclose(np.cov(draws.T), prior - gain @ prior[:12], atol=0.1)


def test_noiseless_related_effects_have_a_bic_and_a_sensitivity():
    """Where the likelihood is highest at no noise, its maximum is generalised least squares'."""
    rows = pd.DataFrame({"g": range(LEVELS), "y": np.sin(3 * PLACES), "x": DATA.x[:LEVELS]})
    own, precision = model("(1 | gr(g, cov=A))", rows, priors=None), np.linalg.inv(A)
    gaps = rows.y - precision.sum(axis=0) @ rows.y / precision.sum()
    expected = singular_logpdf(gaps, A * (gaps @ precision @ gaps / LEVELS))
    assert maximum(own.spec, own.rows) == pytest.approx(expected, abs=0.02)
    assert np.isfinite(cr.sensitivity(own.fit(seed=1), seed=1)["likelihood"]).all()


def test_each_stratums_groups_have_their_effects_and_the_same_defaults():
    own = model("f + (1 | gr(g, by=f))", priors=None)
    assert str(own.priors["sd(1|g:f[a])"]) == str(own.priors["sd(1|g:f[b])"])
    drawn = own.prior_predictive(draws=50, seed=1)
    expected = cr.predict(drawn, DATA.iloc[:12], kind="mean")
    np.testing.assert_allclose(cr.effects(drawn, "g")["mean"], expected["mean"])


@pytest.mark.parametrize("term", ["car(W, gr={})", "(1 | gr({}, cov=A))"])
def test_crossed_labels_match_a_matrixs_two_indexes(term):
    index = pd.MultiIndex.from_arrays([["a"] * 5 + ["b"] * 9, range(LEVELS)])
    crossed = {k: own.set_axis(index).set_axis(index, axis=1) for k, own in MATRICES.items()}
    models = model(term.format("g")), model(term.format("f:g"), matrices=crossed)
    first, second = (Problem.of(own.spec, own.rows).groups[0].Z for own in models)
    np.testing.assert_allclose(first @ first.T, second @ second.T, atol=1e-9)


def test_the_unit_of_a_maps_weights_changes_nothing_even_on_an_island():
    lists = pd.Series({k: np.flatnonzero(row).tolist() for k, row in enumerate(W)})
    term, heavy = "car(W, gr=g, type='icar')", pd.DataFrame(1000 * W)
    models = [model(term, matrices={"W": own}, priors=None) for own in (lists, heavy)]
    first, second = (cr.predict(own.prior_predictive(20, seed=1), NEW, seed=1) for own in models)
    np.testing.assert_allclose(first, second, rtol=1e-4)
    census = "14 areas in the map W, in 3 unconnected pieces, 1 without neighbours, 2 without rows"
    assert census in repr(models[0])


@pytest.mark.long
def test_pymc_samples_a_map_as_the_collapsed_engine_does():
    own = model("car(W, gr=g)")
    exact, found = (cr.summary(own.fit(method, seed=1)) for method in ("collapsed", "pymc"))
    errors = exact["sd"] * np.sqrt(1 / exact["ess_bulk"] + 1 / found["ess_bulk"])
    np.testing.assert_allclose((found["mean"] - exact["mean"]) / errors, 0, atol=4)


def singular_logpdf(x, covariance):
    return stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(x)


def covariance_of(draw, sds, cors):
    correlations = np.eye(len(sds))
    correlations[np.triu_indices(len(sds), 1)] = [draw[name] for name in cors]
    scales = [draw[name] for name in sds]
    return (correlations + np.triu(correlations, 1).T) * np.outer(scales, scales)


def slopes(draw, group="g"):
    sds, effects = ([f"{kind}({k}|{group})" for k in "1x"] for kind in ("sd", "r"))
    return np.c_[*(draw[k] for k in effects)], covariance_of(draw, sds, [f"cor(1,x|{group})"])


def related(draw):
    r, own = slopes(draw)
    return r[DATA.g, 0] + DATA.x * r[DATA.g, 1], singular_logpdf(r.ravel(), np.kron(A, own))


def heavy(draw):
    r, own = slopes(draw)
    density = stats.multivariate_t(shape=own, df=draw["df(g)"]).logpdf(r).sum()
    return r[DATA.g, 0] + DATA.x * r[DATA.g, 1], density


def several(draw):
    r, own = slopes(draw, "mm(g, h)")
    mean = (r[DATA.g] + r[DATA.h]) / 2
    return mean[:, 0] + DATA.x * mean[:, 1], singular_logpdf(r, own).sum()


def stratified(draw):
    (a, in_a), (b, in_b) = (slopes(draw, f"g:f[{level}]") for level in "ab")
    r, density = np.vstack([a, b]), singular_logpdf(a, in_a).sum() + singular_logpdf(b, in_b).sum()
    return r[DATA.g, 0] + DATA.x * r[DATA.g, 1], density


def bym2(draw):
    r, spatial, sd, rho = (draw[f"{kind}(car(g))"] for kind in ("r", "spatial", "sd", "rho"))
    density = stats.norm.logpdf(r, spatial, sd * np.sqrt(1 - rho)).sum()
    return r[DATA.g], density + singular_logpdf(spatial, sd**2 * rho * icar(scaled=True))


def shared_id(draw):
    sds = "sd(1|g)", "sd(x|g)", "sigma_sd(1|g)"
    own = covariance_of(draw, sds, ["cor(1,x|g)", "cor(1,sigma_1|g)", "cor(x,sigma_1|g)"])
    r = np.c_[draw["r(1|g)"], draw["r(x|g)"], draw["sigma_r(1|g)"]]
    draw["sigma"] = np.exp(draw["sigma_Intercept"] + r[DATA.g, 2])
    return r[DATA.g, 0] + DATA.x * r[DATA.g, 1], singular_logpdf(r.ravel(), np.kron(A, own))


# By hand, the terms' value and their effects' log density.
SEVERAL_SCALES = {
    "(x | gr(g, cov=A))": related,
    "(x | gr(g, dist='student'))": heavy,
    "(x | mm(g, h))": several,
    "(x | gr(g, by=f))": stratified,
    "car(W, gr=g)": bym2,
    "(x | p | gr(g, cov=A)); sigma ~ (1 | p | gr(g, cov=A))": shared_id,
}


def of_several(right):
    return cr.Model(f"y ~ {right}".split("; "), DATA, matrices=MATRICES)


def by_hand(right, parameters, values):
    """The joint log density of one reported draw."""
    draw = {name: own[0] for name, own in values.items()}
    value, effects = SEVERAL_SCALES[right](draw)
    rows = stats.norm.logpdf(DATA.y, draw["Intercept"] + value, draw["sigma"]).sum()
    return rows + effects + sum(map(np.sum, parameters.log_prior(values).values()))


@pytest.mark.parametrize("right", SEVERAL_SCALES)
def test_pymcs_density_is_the_one_written_out_by_hand(right):
    own = of_several(right)
    parameters, graph = own.spec.parameters, own.to_pymc()
    values = parameters.draw(1, np.random.default_rng(2))
    point = {v.stored: values[v.name][0] for v in parameters.variables}
    found = remove_value_transforms(graph).compile_logp(mode="FAST_COMPILE")(point)
    assert found == pytest.approx(by_hand(right, parameters, values), rel=1e-7)


def transport_of(own):
    problem = Problem.of(own.spec, own.rows)
    return Transport(problem, starts.modes(problem, starts.pool(problem))[0])


@pytest.mark.parametrize("right", SEVERAL_SCALES)
def test_the_samplers_density_is_that_one_times_its_jacobian(right, monkeypatch):
    """Effects obey constraints, so the Jacobian is the volume that its columns span."""
    monkeypatch.setattr("credibly.terms.latents.MOST_DENSE_CELLS", 0)
    own = of_several(right)
    parameters, transport = own.spec.parameters, transport_of(own)
    w = np.random.default_rng(1).normal(0, 0.5, transport.size)
    steps = 1e-6 * np.eye(transport.size)

    def reported(w):
        return parameters.report(transport.forward(w)[0])

    up, down = (np.column_stack([*reported(w + sign * steps).values()]) for sign in (1, -1))
    volume = np.log(linalg.svdvals((up - down) / 2e-6)).sum()
    expected = by_hand(right, parameters, reported(w[None])) + volume
    assert transport.log_density(w[None])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "right", [*SEVERAL_SCALES, "rw(t, order=2, gr=s)", "gp(x, cov='matern32'); sigma ~ gp(t)"]
)
def test_the_compiled_gradient_is_the_densitys_slope(right, monkeypatch):
    monkeypatch.setattr("credibly.terms.latents.MOST_DENSE_CELLS", 0)
    transport = transport_of(of_several(right))
    addresses, _alive = gradient.model_addresses(transport.coordinates, transport.table())
    w, found = np.random.default_rng(1).normal(0, 0.5, (2, transport.size))
    height, steps = gradient.evaluate(addresses, w, found), 1e-5 * np.eye(len(w))
    assert height == pytest.approx(transport.log_density(w[None])[0])
    rises = transport.log_density(w + steps) - transport.log_density(w - steps)
    np.testing.assert_allclose(found, rises / 2e-5, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("right", ONE_SD)
def test_prior_draws_have_the_stated_covariance(right):
    own = model(right, priors=None)
    (term,), rows = own.spec.parameters.terms, own.rows.matrices[""].arrays[0]
    effects = term.draw_effects({term.sd_names[0]: np.ones(20_000)}, np.random.default_rng(0))
    expected = ONE_SD[right](DATA)
    found = np.cov(term.contribution(effects, rows).T)
    np.testing.assert_allclose(found, expected, atol=0.05 * expected.max())


@pytest.mark.parametrize("name", ["primates", "two-schools", "sids", "sleep-shared-id"])
def test_it_agrees_with_brms(shared, name):
    own = model_of(shared, name)
    fit = own.fit(seed=1)
    assert_agrees(shared, name, fit)
    assert (fit.attrs["method"] == "collapsed") == (name in ("primates", "two-schools"))


@settings(max_examples=10)
@given(st.sampled_from([*ONE_SD]), st.randoms())
def test_the_order_of_rows_and_of_a_matrix_changes_nothing(right, random):
    def shuffled(count):
        return random.sample(range(count), count)

    matrices = {k: own.iloc[shuffled(LEVELS), shuffled(LEVELS)] for k, own in MATRICES.items()}
    models = (
        model(right, priors=None),
        model(right, DATA.iloc[shuffled(ROWS)], matrices, priors=None),
    )
    assert models[0].priors == models[1].priors
    first, second = (own.prior_predictive(draws=3, seed=1) for own in models)
    pd.testing.assert_frame_equal(*(cr.predict(own, NEW, seed=1) for own in (first, second)))


@pytest.mark.parametrize("right", ["(1 | gr(g, cov=A))", "rw(t)", "rw(t, order=2)"])
def test_defaults_ignore_units(right):
    changed = model(right, DATA.assign(t=DATA.t * 1000 + 7), {"A": A * 1e6}, priors=None)
    fits = [own.fit(seed=1) for own in (model(right, priors=None), changed)]
    first, second = (cr.predict(fit, kind="mean") for fit in fits)
    np.testing.assert_allclose((first["mean"] - second["mean"]) / first["sd"], 0, atol=0.1)


@pytest.mark.parametrize("right", [*ONE_SD, *SEVERAL_SCALES])
def test_a_saved_fit_predicts_the_same(right, tmp_path):
    drawn, new = of_several(right).prior_predictive(draws=5, seed=1), NEW.assign(s=[0, 1, 0, 1, 1])
    cr.save(drawn, tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(*(cr.predict(own, new, seed=1) for own in (drawn, loaded)))


def test_new_times_and_groups_of_a_walk_are_jointly_brownian():
    drawn = model("rw(t, gr=s)", priors={"sd(rw(t))": "uniform(0.999, 1)"}).prior_predictive(
        20_000, seed=1
    )
    new = pd.DataFrame({"t": [-2, 3, 3.25, 4.5, 12, 2, 12], "s": [0, 0, 0, 0, 0, 7, 7]})
    found = cr.predict(drawn, new, kind="linear", groups="zero", summary=False, seed=1)
    walks = (found - drawn.prior["Intercept"]).values[0]
    expected = ONE_SD["0 + C(s) + rw(t, gr=s)"](new)
    np.testing.assert_allclose(np.cov(walks.T), expected, atol=0.4)


def test_groups_that_walk_get_their_own_levels_and_slopes():
    names = model("rw(t, order=2, gr=s) + rw(t)").priors
    assert {"sd(1|s)", "sd(center(t)|s)", "sd(rw(t):s)", "sd(rw(t))"} <= {*names}
    assert "sd(center(t)|s)" not in model("rw(t, order=2, gr=s) + (t | s)").priors


def test_a_species_can_have_a_related_effect_and_one_of_its_own():
    assert {"sd(1|gr(g, cov=A))", "sd(1|g)"} <= {*model("(1 | gr(g, cov=A)) + (1 | g)").priors}


@pytest.mark.parametrize("term", ["(1 | gr(g, cov=A))", "car(W, gr=g)", "rw(g)"])
def test_loo_with_one_row_for_each_level_is_the_exact_conditional(term):
    """With its scales known, y is normal, and so is each outcome given the others."""
    n, rng = 40, np.random.default_rng(1)
    gaps = np.abs(np.subtract.outer(range(n), range(n)))
    matrices = {"A": pd.DataFrame(0.8**gaps), "W": pd.DataFrame(1.0 * (gaps == 1))}
    spatial = np.linalg.pinv(np.diag((gaps == 1).sum(axis=1)) - (gaps == 1), 1e-9)
    K = {
        "(": 0.8**gaps,
        "c": 0.9 * spatial / stats.gmean(np.diag(spatial)) + 0.1 * np.eye(n),
        "r": np.minimum.outer(range(n), range(n)),
    }[term[0]] + (4 + 0.01 * np.eye(n))
    y = rng.multivariate_normal(np.zeros(n), K)
    priors = PRIORS | {"sd": "normal(1, 0.001)", "sigma": "normal(0.1, 0.0001)"}
    priors |= {"rho": "normal(0.9, 0.001)"} if "car" in term else {}
    fit = model(term, {"y": y, "g": range(n)}, matrices, priors=priors).fit(seed=1)
    precision = np.linalg.inv(K)
    expected = stats.norm.logpdf(precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5)
    first = int(term == "rw(g)")  # whose level is the intercept
    np.testing.assert_allclose(cr.loo(fit).elpd_i[first:], expected[first:], atol=0.15)


def test_a_related_level_without_rows_is_not_drawn_again():
    own = model("(1 | gr(g, cov=A)) + car(W, gr=g) + rw(t)")
    rows = as_new_groups(own.spec, own.rows, own.rows.take(DATA.g.to_numpy() > 3), most=0)
    assert not in_new_group(own.spec, rows).any()


def test_new_and_marginal_groups_keep_the_correlation_across_formulas():
    """E exp(mu + sigma² / 2), by simulating each draw's population."""
    formulas = ["u ~ (1 | p | g)", "sigma ~ (1 | p | g)"]
    tight = {"sd": "normal(1, 0.001)", "sigma_sd": "normal(0.1, 0.001)", "cor": "lkj(0.3)"}
    tight |= {"Intercept": "normal(0, 0.001)", "sigma_Intercept": "normal(0, 0.001)"}
    drawn = cr.Model(formulas, DATA, "lognormal", tight).prior_predictive(draws=4000, seed=1)
    rho = drawn.prior["cor(1,sigma_1|g)"].values[0]
    z, weights = np.polynomial.hermite_e.hermegauss(15)
    given = np.exp(np.outer(rho, z) + np.c_[1 - rho**2] / 2 + np.exp(0.2 * z) / 2)
    found = cr.predict(drawn, {"g": [0]}, kind="mean", groups="marginal", summary=False)
    np.testing.assert_allclose(found.values.ravel(), given @ weights / weights.sum(), rtol=0.02)
    mu, sigma = (
        cr.predict(drawn, {"g": [99]}, summary=False, seed=1, **own).values.ravel()
        for own in ({"kind": "linear"}, {"parameter": "sigma"})
    )
    assert np.mean(mu * np.log(sigma) / 0.1 * rho) == pytest.approx(np.mean(rho**2), abs=0.07)


def changed(matrix, row, column, value):
    matrix = pd.DataFrame(matrix).copy()
    matrix.iloc[row, column] = value
    return matrix


@pytest.mark.parametrize(
    ("right", "matrices", "message"),
    [
        ("(1 | gr(g, cov=A))", {"A": changed(A, 0, 1, 0.123)}, "not symmetric.*'0' to '1'"),
        ("(1 | gr(g, cov=A))", {"A": changed(A, 0, 0, 0.01)}, "not positive definite"),
        ("(1 | gr(g, cov=A))", {"A": A * 0 + 1}, "not positive definite"),
        ("(1 | gr(g, prec=A))", {"A": pd.DataFrame(np.diag(W.sum(axis=1)) - W)}, "not positive"),
        ("(1 | gr(g, cov=A))", {"A": A.iloc[1:, 1:]}, "lacks '0', of g"),
        ("(1 | gr(g, cov=A))", {"A": A.iloc[1:]}, "must be square"),
        ("(1 | gr(g, cov=A))", {"A": A.to_numpy()}, "by its labels"),
        ("(1 | gr(g, cov=B))", MATRICES, "no matrix called B"),
        ("car(B, gr=g)", MATRICES, "no matrix called B"),
        ("car(W)", MATRICES, "Name the column"),
        ("car(W, gr=g, type='escar')", MATRICES, "'bym2' or 'icar'"),
        ("car(W, gr=g)", {"W": {0: [1], 1: []}}, "not symmetric"),
        ("car(W, gr=g)", {"W": {0: [1], 1: [0]}}, "lacks '2'"),
        ("car(W, gr=g)", {"W": pd.DataFrame(-W)}, "negative entries"),
        ("(1 | gr(g, by=t))", None, "each group must have one level of t"),
        ("(1 | gr(g, cov=A, dist='student'))", MATRICES, "cannot go with"),
        ("(1 | gr(g, dist='cauchy'))", None, "'gaussian' or 'student'"),
        ("(1 | gr(g, pw=u))", None, "with any of"),
        ("(1 | mm(g))", None, r"Write mm\(a, b"),
        ("(1 | mm(g, h, weights=u))", None, "weights=cbind"),
        ("(1 | mm(g, h, weights=cbind(u, x)))", None, "zero or more"),
        ("(1 | p | g) + (0 + x | p | h)", None, "same grouping"),
        ("rw(t, order=3)", None, "order is 1"),
        ("rw(t) + rw(t, order=2)", None, "Keep one"),
        ("rw(s, order=2)", None, "at least 3 different values"),
    ],
)
def test_errors_name_the_cause(right, matrices, message):
    with pytest.raises(cr.ModelError, match=message):
        model(right, matrices=matrices)


@pytest.mark.parametrize("right", ["(1 | gr(g, cov=A))", "car(W, gr=g)"])
def test_a_level_outside_the_matrix_cannot_be_predicted(right):
    with pytest.raises(cr.ModelError, match="lacks '99'"):
        cr.predict(model(right).prior_predictive(draws=2), {"g": [99]})
