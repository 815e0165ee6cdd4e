"""The rows of `structured.py`: each model for Credibly, and as a call in structured.R."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, spatial

SHARED = Path(__file__).parents[2] / "shared"
CASES = {case["name"]: case for case in json.loads((SHARED / "reference/brms.json").read_text())}


class Row(NamedTuple):
    name: str
    tables: Callable  # the data, and the matrices by name
    model: dict
    peer: str
    target: int
    sized: bool = False  # whether the peer's `<k>` is the size of our basis


def _read(case):
    data = pd.read_csv(SHARED / "data" / case["csv"])
    data = data.assign(**{name: data.eval(text) for name, text in case["derive"].items()})
    files = case["matrices"].items()
    return data, {name: pd.read_csv(SHARED / "data" / file, index_col=0) for name, file in files}


def reference(name, target, call, *priors):
    case = CASES[name]
    model = {key: case[key] for key in ("formula", "family", "priors", "center", "nonlinear")}
    prior = " + ".join(f"prior({text})" for text in priors)
    return Row(name, partial(_read, case), model, f"bayes({call}, prior = {prior})", target)


def series():
    rng = np.random.default_rng(0)
    errors = signal.lfilter([1], [1, -0.6], rng.normal(size=(1000, 150)))[:, 50:]
    data = pd.DataFrame({"g": np.arange(1000).repeat(100), "t": [*range(100)] * 1000})
    data["x"] = rng.normal(size=len(data))
    return data.assign(y=data.x + errors.ravel() + rng.normal(size=1000)[data.g]), {}


def surface():
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 50_000))
    y = np.sin(5 * x) * np.cos(3 * z) + rng.normal(0, 0.5, len(x))
    return pd.DataFrame({"x": x, "z": z, "y": y}), {}


def areas(count=3000):
    rng, names = np.random.default_rng(0), [f"a{k:04}" for k in range(count)]
    places, W = rng.random((count, 2)), np.zeros((count, count), int)
    for corners in spatial.Delaunay(places).simplices:
        W[np.ix_(corners, corners)] = 1 - np.eye(3)
    data = pd.DataFrame(
        {"area": names, "x": rng.normal(size=count), "e": rng.uniform(5, 30, count)}
    )
    risk = 0.2 * data.x + 0.4 * np.sin(6 * places).sum(axis=1) + rng.normal(0, 0.15, count)
    return data.assign(y=rng.poisson(data.e * np.exp(risk))), {"W": pd.DataFrame(W, names, names)}


def relatives(count=2000):
    rng, names = np.random.default_rng(0), [f"i{k:04}" for k in range(count)]
    family = np.arange(count) // 5  # full siblings, in paternal families of twenty
    A = 0.25 * np.equal.outer(family, family) + 0.25 * np.equal.outer(family // 4, family // 4)
    A += 0.5 * np.eye(count)
    data = pd.DataFrame({"id": names, "x": rng.normal(size=count)})
    y = data.x + np.linalg.cholesky(A) @ rng.normal(size=count) + rng.normal(size=count)
    return data.assign(y=y), {"A": pd.DataFrame(A, names, names)}


def growth():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(500).repeat(20), "t": rng.uniform(0, 10, 10_000)})
    top = rng.normal(10, 2, 500)[data.g]
    return data.assign(y=top * (1 - np.exp(-0.4 * data.t)) + rng.normal(size=len(data))), {}


def decisions():
    """Diffusions between two bounds, in steps of a millisecond."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": np.arange(5000) % 30, "x": rng.choice([-0.5, 0.5], 5000)})
    drift = (1 + data.x + rng.normal(0, 0.4, 30)[data.s]).to_numpy()[:, None]
    paths = (drift / 1000 + rng.normal(0, 1000**-0.5, (5000, 6000))).cumsum(axis=1)
    ends = (np.abs(paths) > 0.75).argmax(axis=1)
    return data.assign(rt=0.3 + (ends + 1) / 1000, up=(paths[range(5000), ends] > 0) * 1), {}


def _of(response, *priors):
    return [f"{text}, resp = {response}" for text in priors]


ROWS = [
    reference(
        "huron",
        100,
        "level ~ decade + ar(year, cov = TRUE)",
        "normal(579, 5), Intercept",
        "normal(0, 1), b",
        "exponential(1), sigma",
    ),
    reference(
        "orthodont",
        100,
        "distance ~ age * Sex + unstr(age, gr = Subject)",
        "normal(24, 10), Intercept",
        "normal(0, 5), b",
        "exponential(0.3), sigma",
    ),
    reference(
        "mcycle",
        100,
        "accel ~ gp(times, scale = FALSE)",
        "normal(0, 50), Intercept",
        "exponential(0.02), sdgp",
        "lognormal(1.5, 0.5), lscale, coef = gptimes",
        "exponential(0.05), sigma",
    ),
    reference(
        "primates",
        100,
        "brain ~ body + group_size + (1 | gr(species, cov = A)), data2 = list(A = labelled('A'))",
        "normal(0, 1), Intercept",
        "normal(0, 0.5), b",
        "exponential(1), sd",
        "exponential(1), sigma",
    ),
    reference(
        "two-schools",
        100,
        "score ~ x + (1 | mm(first, second, weights = cbind(w1, w2)))",
        "normal(10, 5), Intercept",
        "normal(0, 2), b",
        "exponential(1), sd",
        "exponential(1), sigma",
    ),
    reference(
        "sids",
        10,
        "deaths ~ nonwhite + offset(log(expected)) + car(W, gr = county, type = 'icar'), "
        "family = poisson(), data2 = list(W = labelled('W'))",
        "normal(0, 1), Intercept",
        "normal(0, 3), b",
        "exponential(1), sdcar",
    ),
    reference(
        "sleep-shared-id",
        10,
        "bf(Reaction ~ Days + (Days | p | Subject), sigma ~ 1 + (1 | p | Subject))",
        "normal(300, 50), Intercept",
        "normal(0, 20), b",
        "exponential(0.04), sd",
        "normal(3, 1), Intercept, dpar = sigma",
        "exponential(2), sd, dpar = sigma",
        "lkj(2), cor",
    ),
    Row(
        "series-100k",
        series,
        {"formula": "y ~ x + ar(t, gr=g) + (1 | g)"},
        "point(nlme::lme(y ~ x, data, ~ 1 | g, nlme::corAR1(form = ~ t | g)))",
        2,
    ),
    Row(
        "t2-50k",
        surface,
        {"formula": "y ~ t2(x, z)"},
        "point(mgcv::gam(y ~ t2(x, z), data = data, method = 'REML'))",
        1,
    ),
    Row(
        "gp-50k",
        surface,
        {"formula": "y ~ gp(x, z)"},
        "point(mgcv::gam(y ~ s(x, z, bs = 'gp', k = <k>), data = data, method = 'REML'))",
        1,
        sized=True,
    ),
    Row(
        "bym2-3000",
        areas,
        {"formula": "y ~ x + offset(log(e)) + car(W, gr=area, type='bym2')", "family": "poisson"},
        "bayes(y ~ x + offset(log(e)) + car(W, gr = area, type = 'bym2'), family = poisson(), "
        "data2 = list(W = labelled('W')))",
        20,
    ),
    Row(
        "kinship-2000",
        relatives,
        {"formula": "y ~ x + (1 | gr(id, cov=A))"},
        "bayes(y ~ x + (1 | gr(id, cov = A)), data2 = list(A = labelled('A')))",
        20,
    ),
    reference(
        "cars-two-outcomes",
        10,
        "bf(mvbind(mpg, qsec) ~ wt + am) + set_rescor(TRUE)",
        *_of("mpg", "normal(20, 10), Intercept", "normal(0, 5), b", "exponential(0.2), sigma"),
        *_of("qsec", "normal(18, 5), Intercept", "normal(0, 3), b", "exponential(0.5), sigma"),
        "lkj(2), rescor",
    ),
    reference(
        "divorce",
        10,
        "divorce | se(divorce_se, sigma = TRUE) ~ me(marriage, marriage_se) + age",
        "normal(0, 0.5), Intercept",
        "normal(0, 0.5), b",
        "normal(0, 1), meanme",
        "exponential(1), sdme",
        "exponential(1), sigma",
    ),
    reference(
        "nhanes",
        10,
        "bf(bmi | mi() ~ age + mi(chl), center = FALSE) + bf(chl | mi() ~ age, center = FALSE) + "
        "set_rescor(FALSE)",
        *_of("bmi", "normal(0, 100), b, coef = Intercept", "normal(0, 5), b"),
        *_of("chl", "normal(0, 1000), b, coef = Intercept", "normal(0, 50), b"),
        "exponential(0.2), sigma, resp = bmi",
        "exponential(0.02), sigma, resp = chl",
    ),
    reference(
        "esoph",
        10,
        "bf(cases | trials(n) ~ mo(age) + mo(alcohol) + tobacco, center = FALSE), "
        "family = binomial()",
        "normal(0, 30), b, coef = Intercept",
        "normal(0, 1), b",
    ),
    reference(
        "faithful",
        10,
        "waiting ~ 1, family = mixture(gaussian, gaussian)",
        "normal(55, 10), Intercept, dpar = mu1",
        "normal(80, 10), Intercept, dpar = mu2",
        "exponential(0.1), sigma1",
        "exponential(0.1), sigma2",
    ),
    reference(
        "inhaler-acat",
        10,
        "rating ~ period + carry + cs(treat), family = acat()",
        "normal(0, 3), Intercept",
        "normal(0, 2), b",
    ),
    reference(
        "loss",
        10,
        "bf(cum ~ ult * (1 - exp(-(dev / theta)^omega)), ult ~ 1 + (1 | AY), omega ~ 1, theta ~ 1, "
        "nl = TRUE)",
        "normal(5000, 1000), nlpar = ult",
        "lognormal(0, 0.5), nlpar = omega, lb = 0",
        "lognormal(3.8, 0.3), nlpar = theta, lb = 0",
        "exponential(0.001), sd, nlpar = ult",
        "exponential(0.005), sigma",
    ),
    reference(
        "puromycin",
        10,
        "bf(rate ~ top * conc / (half + conc), top ~ state, half ~ 1, nl = TRUE)",
        "normal(200, 50), nlpar = top, coef = Intercept",
        "normal(0, 50), nlpar = top",
        "lognormal(-2, 1), nlpar = half, lb = 0",
        "exponential(0.05), sigma",
    ),
    Row(
        "growth-10k",
        growth,
        {
            "formula": ["y ~ a * (1 - exp(-b * t))", "a ~ 1 + (1 | g)", "b ~ 1"],
            "priors": {"a_Intercept": "normal(10, 5)", "b_Intercept": "lognormal(-1, 1)"},
            "nonlinear": True,
        },
        "bayes(bf(y ~ a * (1 - exp(-b * t)), a ~ 1 + (1 | g), b ~ 1, nl = TRUE), "
        "prior = prior(normal(10, 5), nlpar = a) + prior(lognormal(-1, 1), nlpar = b, lb = 0))",
        5,
    ),
    Row(
        "wiener-5000",
        decisions,
        {"formula": "rt | dec(up) ~ x + (1 | s)", "family": "wiener"},
        "bayes(rt | dec(up) ~ x + (1 | s), family = wiener())",
        5,
    ),
]
