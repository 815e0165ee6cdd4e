"""Features drawn together at random either work, or raise a ModelError that says why.

Set COMBINATIONS=500 to try more of them.
"""

import os
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import credibly as cr

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning")

COUNT = int(os.environ.get("COMBINATIONS", 25))
GROUPS, VISITS = 12, 6
NAMES = [f"g{k}" for k in range(GROUPS)]
STEPS = np.abs(np.subtract.outer(range(GROUPS), range(GROUPS)))
MATRICES = {
    "A": pd.DataFrame(0.5**STEPS, NAMES, NAMES),
    "W": pd.DataFrame(1 * (STEPS == 1), NAMES, NAMES),
}


def visits():
    rng, n = np.random.default_rng(3), GROUPS * VISITS
    g = np.arange(n) // VISITS
    d = pd.DataFrame({"g": np.array(NAMES)[g], "other": rng.choice(NAMES, n)})
    d["t"], d["arm"] = np.arange(n) % VISITS, np.where(g % 2, "new", "old")
    d["f"], d["grade"] = rng.choice([*"abc"], n), rng.integers(4, size=n)
    d[[*"xzuv"]] = rng.normal(size=(n, 4))
    d["holed"], d["error"] = d.v.mask(rng.random(n) < 0.1), rng.uniform(0.2, 0.4, n)
    d["w"], d["censored"], d["n"] = rng.integers(1, 4, n), 1 * (rng.random(n) < 0.2), 8
    eta = 0.5 * d.x + 0.5 * rng.normal(size=GROUPS)[g]
    d["real"] = eta + rng.normal(size=n)
    d["positive"], d["share"] = np.exp(d.real / 2), expit(d.real)
    d["amount"], d["angle"] = d.positive * (rng.random(n) < 0.7), np.arctan(d.real)
    d["count"], d["hits"] = rng.poisson(np.exp(eta + 0.5)), rng.binomial(8, expit(eta))
    d["binary"], d["rating"] = 1 * (d.real > 0), np.digitize(d.real, [-0.7, 0, 0.7]) + 1
    return d


DATA = visits()
OUTCOMES = {  # a family's outcome, and another of its parameters
    "normal": ("real", "sigma"),
    "student_t": ("real", "sigma"),
    "skew_normal": ("real", "sigma"),
    "mixture(normal, normal)": ("real", "theta1"),
    "lognormal": ("positive", "sigma"),
    "gamma": ("positive", "shape"),
    "weibull": ("positive", "shape"),
    "inverse_gaussian": ("positive", "shape"),
    "cox": ("positive", None),
    "hurdle_lognormal": ("amount", "hu"),
    "beta": ("share", "phi"),
    "von_mises": ("angle", "kappa"),
    "poisson": ("count", None),
    "negative_binomial": ("count", "shape"),
    "hurdle_poisson": ("count", "hu"),
    "binomial": ("hits | trials(n)", None),
    "zero_inflated_binomial": ("hits | trials(n)", "zi"),
    "bernoulli": ("binary", None),
    "cumulative": ("rating", "disc"),
    "sratio": ("rating", "disc"),
    "categorical": ("rating", None),
}
FAMILIES = [*OUTCOMES, *["normal"] * 8, "poisson", "bernoulli"]
ADDITIONS = ["weights(w)", "cens(censored)", "trunc(ub=20)", "se(error, sigma=TRUE)"]
TERMS = [  # at most one of each kind
    ["f", "x:f", "C(arm, [-0.5, 0.5])", "poly(z, 2)", "offset(error)"],
    ["s(u, k=5)", "t2(u, z)", "s(u, z, k=8)", "s(u, k=4, by=arm)", "s(u, bs='cc', k=5)", "gp(u)"],
    ["mo(grade)", "mo(grade):arm", "me(v, error)", "mi(holed)", "cs(v)"],
    ["(1 | g)", "(x | g)", "(x || g)", "(1 | p | g)", "(1 | mm(g, other))", "(1 | gr(g, cov=A))"],
    ["(1 | gr(other, dist='student'))", "(1 | gr(g, by=arm))", "car(W, gr=other, type='bym2')"],
    ["ar(t, gr=g)", "arma(t, gr=g)", "unstr(t, gr=g)", "rw(t)", "rw(t, gr=arm, order=2)"],
]


def combination(seed):
    """The arguments of a Model."""
    rng = np.random.default_rng(seed)

    def one(options):
        return options[rng.integers(len(options))]

    def terms(count):
        return [one(TERMS[kind]) for kind in rng.choice(len(TERMS), count, replace=False)]

    family = one(FAMILIES)
    left, other = OUTCOMES[family]
    if rng.random() < 0.3:
        left += (" + " if "|" in left else " | ") + one(ADDITIONS)
    right = " + ".join(["x", *terms(rng.integers(1, 4))])
    formulas, keywords = [f"{left} ~ {right}"], {}
    if (form := rng.random()) < 0.1:
        formulas = [f"{left} ~ a + exp(b) * z", f"a ~ {right}", "b ~ 1"]
        priors = {"a_Intercept": "normal(0, 1)", "b_Intercept": "normal(-2, 1)"}
        keywords = {"nonlinear": True, "priors": priors}
    if other and rng.random() < 0.3:
        formulas.append(f"{other} ~ {'0 + ' * (other == 'disc')}{terms(1)[0]}")
    if "mi(holed)" in " ".join(formulas):
        formulas.append("holed | mi() ~ z")
    elif form > 0.9:
        formulas.append(f"error ~ {terms(1)[0]}")
    if sum(formula.startswith(("holed", "error")) for formula in formulas):
        family = [family, "normal"]
    used = {name: own for name, own in MATRICES.items() if name in " ".join(formulas)}
    return {"formula": formulas, "family": family, "matrices": used, **keywords}


@contextmanager
def or_refused(tally, step, arguments):
    try:
        yield
    except cr.ModelError as error:
        if len(str(error).split()) < 5:
            pytest.fail(f"{error!r} does not say why")
        tally[f"{step}: {error}"] += 1
    except Exception as error:
        error.add_note(f"In {step}, with {arguments['formula']} and {arguments['family']}")
        raise
    else:
        tally[step] += 1


def outcome_of(arguments):
    several = isinstance(arguments["family"], list)
    return {"outcome": arguments["formula"][0].split()[0]} if several else {}


def check_saving(fit, path, outcome):
    cr.save(fit, path)
    before, after = (cr.predict(own, seed=1, **outcome) for own in (fit, cr.load(path)))
    pd.testing.assert_frame_equal(before, after)


def test_any_combination_prints_simulates_and_saves(tmp_path):
    tally = Counter()
    for seed in range(COUNT):
        arguments = combination(seed)
        with or_refused(tally, "model", arguments):
            model = cr.Model(data=DATA, **arguments)
            assert max(map(len, repr(model).splitlines())) <= 100
            prior = model.prior_predictive(4, seed=1)
            check_saving(prior, tmp_path / f"{seed}.nc", outcome_of(arguments))
    assert tally["model"] >= COUNT / 2, tally


def steps(fit, model, folder, outcome):
    def finite(table):
        assert np.isfinite(table["median"]).all(), table

    return {
        "summary": lambda: cr.summary(fit),
        "save": lambda: check_saving(fit, folder / "fit.nc", outcome),
        "predict": lambda: finite(cr.predict(fit, DATA.dropna()[:3], **outcome)),
        "contrast": lambda: finite(cr.contrast(fit, "x", **outcome)),
        "coverage": lambda: cr.coverage(fit, **outcome),
        "loo": lambda: np.testing.assert_array_less(-np.inf, cr.loo(fit, refits=0).elpd),
        "sensitivity": lambda: cr.sensitivity(fit),
        "diagnose": lambda: cr.diagnose(fit),
        "table": lambda: cr.table(fit).to_html() + cr.methods(fit),
        "average": lambda: cr.summary(cr.average(model, draws=100, seed=1)),
    }


def answers(arguments, method, folder):
    """What worked, and why the rest did not."""
    tally, fit = Counter(), None
    with or_refused(tally, "fit", arguments):
        model = cr.Model(data=DATA, **arguments)
        fit = model.fit(method, draws=200, chains=2, seed=1)
    if fit is not None:
        for name, step in steps(fit, model, folder, outcome_of(arguments)).items():
            with or_refused(tally, name, arguments):
                step()
        assert {"summary", "save", "predict", "table"} <= set(tally), tally
    return tally


def test_any_combination_that_needs_no_compiler_fits_and_answers(tmp_path):
    tallies = (
        answers(combination(seed), "collapsed", tmp_path) for seed in range(COUNT, 3 * COUNT)
    )
    assert sum(tallies, Counter())["fit"] >= COUNT // 10


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1001, 1001 + COUNT // 3))
def test_any_combination_fits_and_answers(seed, tmp_path):
    answers(combination(seed), "auto", tmp_path)
