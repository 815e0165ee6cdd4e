"""The tables that the benchmark fits: real ones from beside the checkout, and simulated ones."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SHARED = Path(__file__).parents[2] / "shared" / "data"
PREPARE = {
    "stroop": lambda d: d.assign(c_cond=np.where(d.condition == "Incongruent", 1, -1)),
    "eeg": lambda d: d.assign(c_cloze=d.cloze - d.cloze.mean()),
    "VerbAgg": lambda d: d.assign(y=(d.r2 == "Y").astype(int)),
    "cbpp": lambda d: d.assign(period="p" + d.period.astype(str)),
    "datafls": lambda d: d.drop(columns="country"),
}


def real(name, rows=None):
    frame = pd.read_csv(SHARED / f"{name}.csv", nrows=rows)
    return PREPARE.get(name, lambda d: d)(frame)


def regression(rows, columns, binary=False):
    """Predictors correlated at 0.2, of which every other one has an effect."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    mu = x @ (rng.normal(0, 0.3, columns) * (np.arange(columns) % 2))
    y = rng.binomial(1, expit(mu)) if binary else rng.normal(mu)
    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(columns)])
    return frame.assign(y=y)[["y", *frame]].round(5)


def grouped(rows, groups):
    rng = np.random.default_rng(1)
    g, x = np.sort(rng.integers(groups, size=rows)), rng.normal(size=rows)
    y = rng.normal(1 + 0.5 * x + rng.normal(0, 0.7, groups)[g])
    return pd.DataFrame({"y": y, "x": x, "g": g}).round(5)


def mixed(rows, columns, groups):
    rng = np.random.default_rng(2)
    frame, g = regression(rows, columns), rng.integers(groups, size=rows)
    return frame.assign(y=frame.y + rng.normal(0, 0.7, groups)[g], g=g)


def multilevel(rows, groups, family="bernoulli", slopes=0.0, crossed=0):
    """Five predictors and groups `g`, whose slopes of `a` may vary, and which may cross `h`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 5)).round(4), columns=list("abcde"))
    eta = -0.5 + frame.to_numpy() @ [0.5, -0.3, 0.2, 0, 0.1]
    frame["g"] = g = rng.integers(groups, size=rows)
    eta += rng.normal(0, 0.8, groups)[g]
    if slopes:
        eta += rng.normal(0, slopes, groups)[g] * frame["a"].to_numpy()
    if crossed:
        frame["h"] = h = rng.integers(crossed, size=rows)
        eta += rng.normal(0, 0.5, crossed)[h]
    outcomes = {
        "bernoulli": lambda: (rng.random(rows) < expit(eta)) * 1,
        "negative_binomial": lambda: rng.negative_binomial(3, 3 / (3 + np.exp(eta + 1))),
        "cumulative": lambda: 1 + np.digitize(rng.logistic(eta), [-2, -1, 0, 1]),
    }
    return frame.assign(y=outcomes[family]())


def experiment(subjects, items):
    """Every subject answers every item, in one of two conditions."""
    rng = np.random.default_rng(1)
    subject, item = np.divmod(np.arange(subjects * items), items)
    x = (subject + item) % 2 - 0.5
    eta = 0.5 * x + rng.normal(0, 0.8, subjects)[subject] + rng.normal(0, 0.5, items)[item]
    return pd.DataFrame(
        {"y": rng.binomial(1, expit(eta)), "x": x, "subject": subject, "item": item}
    )


def lexical():
    import credibly as cr

    return cr.datasets.load("lexical")


def outcomes(rows=60):
    """A small design with one response column for each kind of support."""
    rng = np.random.default_rng(1)
    positive = rng.lognormal(0, 0.5, rows)
    columns = {
        "x": rng.normal(size=rows),
        "g": np.arange(rows) % 6,
        "n": 10,
        "real": rng.normal(size=rows),
        "positive": positive,
        "semipositive": positive * rng.binomial(1, 0.7, rows),
        "share": rng.beta(3, 3, rows),
        "binary": rng.binomial(1, 0.5, rows),
        "count": rng.binomial(10, 0.25, rows),
        "rating": rng.integers(1, 4, rows),
    }
    return pd.DataFrame(columns)


def warm_up_rows(frame):
    """Fewer rows of the same structure: of a large table, its head, in few enough groups `g`."""
    if len(frame) > 20_000:
        head = frame.head(2000)
        return head.assign(g=head["g"] % 200) if "g" in head else head
    return frame.sample(min(1000, int(0.8 * len(frame))), random_state=1)
