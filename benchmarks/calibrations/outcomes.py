"""Missing values, measurement error and several outcomes, on each engine that takes them."""

from functools import partial

import numpy as np
import pandas as pd

import credibly as cr
from benchmarks.calibrations import Case


def table(rows=36):
    rng, place = np.random.default_rng(1), np.arange(rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["x", "y", "z", "w"])
    frame = frame.assign(se=rng.uniform(0.3, 1, rows), g=place // 4, b=place % 2)
    return frame.assign(gappy=frame.x.mask(place % 3 == 0), lacking=frame.y.mask(place % 5 == 0))


def model(formula, family="normal"):
    """Moderate priors, so that neither the gaps nor the errors are negligible."""
    found = cr.Model(formula, table(), family)
    scales = ("sigma", "sd(")
    return found.with_priors(
        {
            name: "lognormal(0, 0.5)" if any(own in name for own in scales) else "normal(0, 1)"
            for name in found.priors
            if "cor(" not in name and name != "nu"
        }
    )


def with_defaults(formula):
    return cr.Model(formula, table())


CASES = [
    Case("mi", partial(with_defaults, ["lacking | mi() ~ mi(gappy) + z", "gappy | mi() ~ z"])),
    Case("me", partial(model, "y ~ me(x, se) + z")),
    Case("mvbind", partial(model, "mvbind(gappy, lacking, w) | mi() ~ z")),
    Case("mvbind-student", partial(model, "mvbind(gappy, y) | mi() ~ z", "student_t")),
    Case("shared-groups", partial(model, "mvbind(x, y) ~ z + (1 | p | g)")),
    Case("mi-logistic", partial(model, ["b ~ mi(gappy)", "gappy | mi() ~ z"], "bernoulli")),
    Case(
        "shared-unlike",
        partial(model, ["b ~ (1 | p | g)", "y ~ (1 | p | g)"], ["bernoulli", "normal"]),
    ),
]
