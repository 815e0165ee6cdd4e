"""Related, stratified, heavy-tailed and shared varying effects, and maps."""

from functools import partial

import numpy as np
import pandas as pd

import credibly as cr
from benchmarks.calibrations import Case

GROUPS = 16
PRIORS = {"Intercept": "normal(1, 0.5)", "slopes": "normal(0, 0.5)", "sd": "normal(0, 0.7)"}


def kinship():
    """Half-siblings in fours, of whom pairs are full siblings."""
    own = np.arange(GROUPS)
    shared = (np.equal.outer(own // size, own // size) for size in (1, 1, 2, 4))
    return pd.DataFrame(sum(shared) / 4)


def neighbours():
    """A mainland of three by four areas, three islands in a row, and one alone."""
    W = np.zeros((GROUPS, GROUPS))
    across, down = [(k, k + 1) for k in range(12) if k % 4 < 3], [(k, k + 4) for k in range(8)]
    for a, b in [*across, *down, (12, 13), (13, 14)]:
        W[a, b] = W[b, a] = 1
    return pd.DataFrame(W)


def model(formula, family="normal", repeats=5, **priors):
    rng, g = np.random.default_rng(0), np.tile(np.arange(GROUPS), repeats)
    rows = pd.DataFrame({"g": g, "h": rng.permutation(g), "f": np.where(g % 2, "a", "b")})
    rows[["x", "u", "v"]] = rng.uniform(0.1, 2, (len(g), 3))
    rows = rows.assign(x=rows["x"] - 1, y=rng.poisson(3, len(g)))
    if family == "normal" and not priors:
        priors = {"sigma": "lognormal(-0.5, 0.3)"}
    matrices = {"A": kinship(), "Q": pd.DataFrame(np.linalg.inv(kinship())), "W": neighbours()}
    return cr.Model(formula, rows, family, PRIORS | priors, matrices=matrices)


SHARED = ["y ~ x + (1 | p | g)", "sigma ~ (1 | p | g)"]
CASES = [
    Case("kinship", partial(model, "y ~ x + (1 | gr(g, cov=A))")),
    Case("bym2-poisson", partial(model, "y ~ x + car(W, gr=g)", "poisson")),
    Case("membership", partial(model, "y ~ x + (1 | mm(g, h, weights=cbind(u, v)))")),
    Case("icar", partial(model, "y ~ x + car(W, gr=g, type='icar')")),
    Case("student-effects", partial(model, "y ~ x + (1 | gr(g, dist='student'))")),
    Case(
        "shared-id",
        partial(model, SHARED, sigma_Intercept="normal(-0.5, 0.3)", sigma_sd="normal(0, 0.3)"),
    ),
    Case("strata", partial(model, "y ~ x + (1 | gr(g, by=f))")),
    Case("precision-slopes-poisson", partial(model, "y ~ x + (x | gr(g, prec=Q))", "poisson")),
    Case("bym2-one-row", partial(model, "y ~ x + car(W, gr=g)", repeats=1)),
]
