"""The common families, on each engine that takes them."""

from functools import partial

import credibly as cr
from benchmarks import data
from benchmarks.calibrations import Case

RESPONSES = {
    "real": ["normal", "student_t", "skew_normal", "exgaussian", "asymmetric_laplace"],
    "positive": ["lognormal", "shifted_lognormal", "gamma", "exponential", "weibull"],
    "semipositive": ["hurdle_lognormal", "hurdle_gamma"],
    "share": ["beta"],
    "binary": ["bernoulli"],
    "count | trials(n)": ["binomial", "beta_binomial"],
    "count": [
        "poisson",
        "negative_binomial",
        "zero_inflated_poisson",
        "zero_inflated_negative_binomial",
    ],
    "rating": ["cumulative", "categorical"],
}
NARROW_ENGINES = {
    "collapsed": ["normal", "lognormal"],
    "grid": ["normal", "lognormal", "bernoulli", "binomial", "poisson", "exponential"],
}


def model(response, family, engine):
    groups = " + (1 | g)" if engine == "collapsed" else ""
    return cr.Model(f"{response} ~ x{groups}", data.outcomes(), family=family)


CASES = [
    Case(
        f"{engine}-{family}",
        partial(model, response, family, engine),
        {"method": engine},
        exact=engine != "quadratic",
    )
    for engine in ["collapsed", "importance", "grid", "quadratic", "nuts"]
    for response, families in RESPONSES.items()
    for family in families
    if family in NARROW_ENGINES.get(engine, families)
    and (engine, family) != ("quadratic", "asymmetric_laplace")  # its mode is a corner
]
