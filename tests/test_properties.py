"""How a table or a formula happens to be laid out changes no prediction."""

import contextlib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import credibly as cr

N, DRAWS = 120, 500
RNG = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=N),
        "z": RNG.uniform(1, 4, N),
        "f": RNG.choice(["a", "b", "c"], N),
        "g": RNG.integers(0, 12, N),
    }
)
ETA = 0.5 * DATA.x * (1 + (DATA.f == "b")) + 0.3 * DATA.z + 0.4 * RNG.normal(size=12)[DATA.g]
DATA["normal"] = ETA + RNG.normal(size=N)
DATA["lognormal"] = np.exp(DATA.normal / 2)
DATA["poisson"] = RNG.poisson(np.exp(ETA))
DATA["bernoulli"] = DATA.normal > 0.7
TERMS = {
    "normal": ["x * z", "f", "(1 | g)"],
    "lognormal": ["poly(x, 2)", "log(z)", "(1 | g)"],
    "poisson": ["x", "f", "x:f", "z"],
    "bernoulli": ["x", "z", "z:x", "f"],
}


def expected_values(family, terms, data):
    idata = cr.Model(f"{family} ~ {' + '.join(terms)}", data, family).fit(draws=DRAWS, seed=1)
    errors = 1 / np.sqrt(cr.summary(idata).ess_bulk.min())
    found = cr.predict(idata, kind="median" if family == "lognormal" else "mean").sort_index()
    return found["mean"], found["sd"] * errors


@pytest.fixture(scope="module", params=TERMS)
def case(request):
    return request.param, *expected_values(request.param, TERMS[request.param], DATA)


UNITS = st.integers(-6, 6).map(lambda power: 10.0**power)


@settings(max_examples=5)
@given(st.randoms(use_true_random=True), UNITS, UNITS, st.sampled_from([0, -50, 2000]))
def test_order_labels_and_units_change_no_prediction(case, random, unit, y_unit, origin):
    family, before, error = case
    y_unit = y_unit if "normal" in family else 1
    names = [f"group {k}" for k in random.sample(range(100), 12)]
    changed = DATA.assign(
        x=(DATA.x + origin) * unit, z=DATA.z / unit, g=np.array(names)[DATA.g]
    ).iloc[random.sample(range(N), N)]
    changed[family] *= y_unit
    terms = random.sample(TERMS[family], len(TERMS[family]))
    after, own_error = (part / y_unit for part in expected_values(family, terms, changed))
    assert (abs(after - before) < 4.5 * np.hypot(error, own_error)).all()


def filled(templates, *parts):
    """Text from one of the templates, with a piece of each kind in its numbered places."""
    return st.builds(str.format, st.sampled_from(templates), *parts)


def numbers(column):
    """Expressions of one column that are finite and not constant."""
    templates = ["log(abs({}) + 1)", "I({}^2)", "I(2 - {}/3)", "scale({})", "center({})", "sin({})"]
    templates += ["I({0} - median({0}))", "ifelse({0} > mean({0}), {0}, 0)", "pmax({0}, -{0})"]
    return st.recursive(st.just(column), lambda inner: filled(templates, inner), max_leaves=2)


def variable(column):
    if column == "f":
        return st.sampled_from(["f", "C(f, 'sum')", "relevel(f, 'b')", "I(f %in% ['a', 'c'])"])
    bases = ["{}", "{}", "poly({}, 2)", "ns({}, df=2)", "bs({}, df=4)", "I({0} > mean({0}))"]
    return filled(bases, numbers(column))


CROSSINGS = ["{0}", "{0} + {1}", "{0} * {1}", "{0}:{1} + {2}", "{0} / {1}", "{0} + {1} %in% {0}"]
CROSSINGS += ["({0} + {1} + {2})^2", "{0} * ({1} + {2})", "{0} * {1} - {1}", "{0} * {1} * {2}"]
POPULATION = st.permutations("xzf").flatmap(lambda names: filled(CROSSINGS, *map(variable, names)))
BARS = filled(
    ["(1 | {1})", "({0} | {1})", "({0} || {1})", "(0 + {0} | {1})"],
    st.sampled_from("xzf").flatmap(variable),
    st.sampled_from(["g", "g:f", "f/g", "factor(g %% 5)"]),
)
EXTRAS = st.just("offset(log(z))") | filled(["s({}, k=4)", "s({}, k=3, by=f)"], numbers("w"))
FORMULAS = filled(
    ["{0}", "0 + {0}", "{0} + {1}", "{0} - 1 + {1}", "{0} + {2}", "{2} + {0} + {1}"],
    POPULATION,
    BARS,
    EXTRAS,
).map("normal ~ {}".format)
WIDER = DATA.assign(w=RNG.normal(size=N))


@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
def test_any_formula_of_the_grammar_predicts_a_few_rows_as_it_did_among_all():
    outcomes = Counter()

    @settings(max_examples=100)
    @given(FORMULAS, st.lists(st.integers(0, N - 1), min_size=1, max_size=3, unique=True))
    def check(formula, rows):
        try:
            prior = cr.Model(formula, WIDER).prior_predictive(2, seed=1)
        except cr.ModelError as error:
            outcomes[str(error)] += 1
            return
        among_all = cr.predict(prior, kind="linear")["mean"].iloc[rows]
        alone = cr.predict(prior, WIDER.iloc[rows], "linear")["mean"]
        np.testing.assert_allclose(alone, among_all, rtol=1e-7, atol=1e-7, equal_nan=False)
        outcomes["compared"] += 1

    check()
    assert outcomes["compared"] >= 0.9 * outcomes.total(), outcomes


@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
@settings(max_examples=100)
@given(FORMULAS, st.integers(0, 200), st.sampled_from(["", *"xf01+-*:/^|(),.`'~[=", "%%", "I("]))
def test_a_slip_of_the_hand_gives_a_model_or_a_model_error(formula, place, slip):
    at = place % len(formula)
    with contextlib.suppress(cr.ModelError):
        model = cr.Model(formula[:at] + slip + formula[at + 1 :], WIDER)
        assert np.isfinite(model.rows.matrices[""].X).all()
