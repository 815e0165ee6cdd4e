"""The common families with group effects, on the engines for many groups; and the horseshoe.

The priors keep the data sets realistic. Under the defaults most would be degenerate, and these
engines would decline them.
"""

from functools import partial

import numpy as np

import credibly as cr
from benchmarks import data
from benchmarks.calibrations import Case
from benchmarks.calibrations.engines import RESPONSES

PRIORS = {"Intercept": "normal(0, 0.7)", "slopes": "normal(0, 0.4)", "sd": "gamma(4, 6)"}
OWN_PRIORS = {
    "sigma": "gamma(10, 15)",
    "alpha": "gamma(10, 3)",
    "nu": "gamma(20, 2)",
    "phi": "gamma(10, 0.7)",
    "beta": "gamma(10, 15)",
    "shape": "gamma(10, 3)",
    "hu": "beta(4, 16)",
    "zi": "beta(4, 16)",
}


def model(response, family, terms, groups):
    rows = 5 * groups
    table = data.outcomes(rows).assign(g=np.arange(rows) // 5, h=np.arange(rows) % 12)
    plain = cr.Model(f"{response} ~ x + {terms}", table, family=family)
    priors = PRIORS | {k: v for k, v in OWN_PRIORS.items() if k in plain.priors}
    return plain.with_priors(
        {k: v for k, v in priors.items() if k != "Intercept" or k in plain.priors}
    )


def horseshoe():
    priors = {"slopes": "horseshoe()", "sigma": OWN_PRIORS["sigma"]}
    return cr.Model("y ~ .", data.regression(8, 12), priors=priors)


SHAPES = {"quadrature": ("(1 | g)", 200), "hmc": ("(1 | g) + (1 | h)", 40)}
CASES = [
    Case(f"{engine}-{family}", partial(model, response, family, *shape), {"method": engine})
    for engine, shape in SHAPES.items()
    for response, families in RESPONSES.items()
    for family in families
]
CASES += [
    Case(f"{engine}-slopes", partial(model, "count", "poisson", "(x | g)", 60), {"method": engine})
    for engine in SHAPES
]
CASES += [Case("gibbs-horseshoe", horseshoe, {"method": "gibbs"})]
