"""Non-linear formulas, `mo()`, mixtures, ordered outcomes, links and the less common families."""

from functools import partial

import numpy as np

import credibly as cr
from benchmarks import data
from benchmarks.calibrations import Case

# Priors that keep a mean positive, or a probability below one, in every row.
POSITIVE = {"Intercept": "normal(3, 0.3)", "x": "normal(0, 0.15)"}
NEGATIVE = {"Intercept": "normal(-1.2, 0.15)", "x": "normal(0, 0.08)"}
MODERATE = {"Intercept": "normal(0, 1)", "slopes": "normal(0, 0.5)"}
CURVE = {"top": "normal(5, 1)", "half": "lognormal(0, 0.5)", "sigma": "lognormal(-1, 0.3)"}
APART = {"mu1_Intercept": "normal(0, 0.5)", "mu2_Intercept": "normal(3, 0.5)"}

MODELS = {
    "hurdle_poisson": ("count ~ x", "hurdle_poisson", MODERATE),
    "hurdle_negative_binomial": ("count ~ x", "hurdle_negative_binomial", MODERATE),
    "zero_inflated_binomial": ("count | trials(n) ~ x", "zero_inflated_binomial"),
    "zero_inflated_beta": ("share ~ x", "zero_inflated_beta", MODERATE | {"phi": "gamma(8, 0.4)"}),
    "zero_one_inflated_beta": (
        "share ~ x",
        "zero_one_inflated_beta",
        MODERATE | {"phi": "gamma(8, 0.4)"},
    ),
    "tweedie": ("semipositive ~ x", "tweedie", MODERATE | {"phi": "lognormal(0, 0.5)"}),
    "inverse_gaussian": ("positive ~ x", "inverse_gaussian", MODERATE | {"shape": "gamma(3, 1)"}),
    "von_mises": ("angle ~ x", "von_mises", MODERATE | {"kappa": "gamma(4, 1)"}),
    "gen_extreme_value": ("real ~ x", "gen_extreme_value"),
    "multinomial": ("cbind(count, rating, binary) ~ x", "multinomial"),
    "dirichlet": ("cbind(a, b, c) ~ x", "dirichlet", MODERATE | {"phi": "gamma(8, 0.4)"}),
    "wiener": ("positive | dec(binary) ~ x", "wiener"),
    "cox": ("positive | bhaz(df=4) ~ x", "cox", MODERATE),
    "acat": ("rating ~ x", "acat"),
    "sratio-cs": ("rating ~ cs(x)", "sratio"),
    "cratio-cloglog": ("rating ~ x", "cratio(cloglog)", MODERATE),
    "disc": (["rating ~ x", "disc ~ 0 + binary"], "cumulative(probit)", MODERATE),
    "log-probability": ("count | trials(n) ~ x", "binomial(log)", NEGATIVE),
    "inverse": ("positive ~ x", "gamma(inverse)", POSITIVE | {"shape": "gamma(3, 1)"}),
    "sqrt": ("count ~ x", "poisson(sqrt)", POSITIVE),
    "cauchit": ("count | trials(n) ~ x", "binomial(cauchit)"),
    "softplus": ("count ~ x", "poisson(softplus)"),
    "monotonic": ("real ~ mo(rating)", "normal"),
    "mixture": ("real ~ 1", "mixture(normal, normal)", APART | {"sigma": "lognormal(-0.5, 0.3)"}),
    "mixture-of-counts": ("count ~ 1", "mixture(poisson, poisson)", APART),
    "curve": (["real ~ top * positive / (half + positive)", "top + half ~ 1"], "normal", CURVE),
    "curve-with-groups": (
        ["real ~ top * positive / (half + positive)", "top ~ 1 + (1 | g)", "half ~ 1"],
        "normal",
        CURVE | {"top_sd": "gamma(4, 6)"},
    ),
}


def model(formula, family, priors=None):
    frame = data.outcomes(40)
    frame["angle"] = np.arctan(frame["real"])
    frame[["a", "b", "c"]] = np.random.default_rng(1).dirichlet([3, 3, 3], len(frame))
    return cr.Model(formula, frame, family, priors, nonlinear="top" in (priors or {}))


OPTIONS = {"draws": 250, "method": "importance"}
CASES = [Case(name, partial(model, *own), OPTIONS) for name, own in MODELS.items()]
