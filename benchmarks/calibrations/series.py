"""Series, Gaussian processes and smooths, on small designs with missing visits."""

from functools import partial

import numpy as np
import pandas as pd

import credibly as cr
from benchmarks.calibrations import Case

PRIORS = {"Intercept": "normal(0, 1)", "sigma": "lognormal(-0.5, 0.3)"}
SD, LENGTH = {"sd": "lognormal(-0.7, 0.5)"}, {"lscale": "lognormal(-1, 0.4)"}


def visits(series, times):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(series).repeat(times), "t": [*range(times)] * series})
    data[["x", "z", "w"]] = rng.random((len(data), 3))
    data = data.assign(when=data.t + 0.8 * data.w, y=rng.poisson(2, len(data)))
    return data.sample(frac=0.85, random_state=0)


def model(right, shape, priors, family):
    own = {k: v for k, v in (PRIORS | priors).items() if family == "normal" or k != "sigma"}
    return cr.Model(f"y ~ {right}", visits(*shape), family, own)


def case(name, right, shape, priors=None, family="normal"):
    return Case(name, partial(model, right, shape, priors or {}, family))


CASES = [
    case("ar", "x + ar(t, gr=g)", (3, 10)),
    case("ar-uneven", "ar(when, gr=g)", (3, 10)),
    case("ma", "ma(t)", (1, 30)),
    case("arma", "arma(t, gr=g)", (3, 10)),
    case("unstr", "x + unstr(t, gr=g)", (15, 3)),
    case("rw", "rw(t)", (1, 25), SD),
    case("rw-trend", "rw(t, order=2)", (1, 20), {"sd": "lognormal(-2, 0.5)"}),
    case("gp", "gp(x)", (1, 30), SD | LENGTH),
    case("gp-exact", "gp(x, z, cov='matern32')", (1, 20), SD | LENGTH),
    case("s-plane", "s(x, z, k=10)", (1, 40), SD),
    case("t2", "t2(x, z, k=3)", (1, 40), SD),
    case("s-cyclic", "s(x, bs='cc', k=6, knots=c(0, 1))", (1, 30), SD),
    case("s-groups", "s(t, g, bs='fs', k=4)", (5, 6), SD),
    case("s-by-number", "s(x, by=z, k=5)", (1, 30), SD),
    case("ar-poisson", "ar(t)", (1, 20), SD | {"ar": "uniform(-0.8, 0.8)"}, "poisson"),
    case("rw-poisson", "rw(t)", (1, 15), {"sd": "lognormal(-1.5, 0.4)"}, "poisson"),
]
