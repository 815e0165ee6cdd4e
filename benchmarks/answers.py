"""Time each kind of answer beside marginaleffects' and beside the fit, and compare their values."""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import credibly as cr

ROWS = 100_000
REPEATS = 3  # of which the quickest counts, so that neither side pays for its first call


class Case(NamedTuple):
    table: Callable[[], pd.DataFrame]
    formula: str
    family: str
    model: str  # the matching frequentist fit of the table `d`, in R
    answers: dict[str, tuple[Callable, str]]  # ours of the fit and table, and R's of the fit `m`


def simulated():
    rng = np.random.default_rng(1)
    d = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=[*"xzw"])
    d["a"], d["b"] = rng.choice([*"uv"], ROWS), rng.choice([*"pq"], ROWS)
    d["g"] = rng.integers(1000, size=ROWS)
    eta = (d.x + d.z / 2 + (d.a == "v") + (d.a == "v") * (d.b == "q")) / 2
    d["y"] = eta + rng.normal(size=1000)[d.g] + rng.normal(size=ROWS)
    d["won"] = (rng.random(ROWS) < expit(eta)).astype(int)
    times = np.exp(eta) * rng.weibull(1.5, ROWS)
    return d.assign(t=times.clip(upper=3), censored=(times > 3).astype(int))


def wells():
    d = cr.datasets.load("wells")
    return d.assign(a=np.where(d.assoc, "v", "u"), b=np.where(d.educ > 5, "q", "p"))


def shared(x, binary=False):
    """The answers that every model of `a`, `b` and `x` has."""
    cells = "avg_predictions(m, variables = c('b', 'a')"
    answers = {
        "cells": (lambda fit, d: cr.effects(fit, ["b", "a"]), cells + ")"),
        "contrast": (
            lambda fit, d: cr.contrast(fit, "a"),
            "avg_comparisons(m, variables = 'a')",
        ),
        "interaction": (
            lambda fit, d: cr.contrast(fit, ["a", "b"]),
            cells + ", hypothesis = c(1, -1, -1, 1))",
        ),
        "slope": (lambda fit, d: cr.slope(fit, x), f"avg_slopes(m, variables = '{x}')"),
        "target population": (
            lambda fit, d: cr.contrast(fit, "a", data=d[d[x] > d[x].median()]),
            f"avg_comparisons(m, variables = 'a', newdata = d[d${x} > median(d${x}), ])",
        ),
        "contrast's draws": (lambda fit, d: cr.contrast(fit, "a", summary=False), ""),
        "r2": (lambda fit, d: cr.r2(fit), ""),
        "score": (lambda fit, d: cr.score(fit), ""),
    }
    odds = "avg_comparisons(m, variables = 'a', comparison = 'lnoravg', transform = exp)"
    ratio = {"odds ratio": (lambda fit, d: cr.contrast(fit, "a", how="odds_ratio"), odds)}
    return answers | (ratio if binary else {})


def survival(term, time):
    return {
        kind: (lambda fit, d, kind=kind: cr.survival(fit, time, term, kind=kind), "")
        for kind in ("survival", "rmst", "hazard_ratio")
    }


COEFFICIENTS = {"coefficients": (lambda fit, d: cr.coefficients(fit), "")}
CASES = {
    "wells": Case(
        wells,
        "switch ~ a * b + log(arsenic) + dist",
        "bernoulli",
        "glm(switch ~ a * b + log(arsenic) + dist, binomial, d)",
        shared("arsenic", binary=True),
    ),
    "kidiq": Case(
        lambda: cr.datasets.load("kidiq").assign(
            a=lambda d: np.where(d.mom_hs, "v", "u"), b=lambda d: np.where(d.mom_age > 22, "q", "p")
        ),
        "kid_score ~ a * b + mom_iq",
        "normal",
        "lm(kid_score ~ a * b + mom_iq, d)",
        shared("mom_iq"),
    ),
    "roaches": Case(
        lambda: cr.datasets.load("roaches"),
        "y ~ treatment + sqrt(roach1) + offset(log(exposure2))",
        "poisson",
        "glm(y ~ treatment + sqrt(roach1) + offset(log(exposure2)), poisson, d)",
        {
            "rates": (
                lambda fit, d: cr.effects(fit, "treatment", kind="rate"),
                "avg_predictions(m, variables = list(treatment = 0:1), wts = 'w', "
                "newdata = transform(d, w = exposure2, exposure2 = 1))",
            )
        },
    ),
    "sleepstudy": Case(
        lambda: cr.datasets.load("sleepstudy"),
        "Reaction ~ Days + (Days | Subject)",
        "normal",
        "lmer(Reaction ~ Days + (Days | Subject), d)",
        {"slope": (lambda fit, d: cr.slope(fit, "Days"), "avg_slopes(m, variables = 'Days')")}
        | COEFFICIENTS,
    ),
    "veteran": Case(
        lambda: cr.datasets.load("veteran"),
        "time | cens(censored) ~ trt + karno",
        "weibull",
        "",
        survival("trt", 180),
    ),
    "large linear": Case(
        simulated,
        "y ~ a * b + x + z + w",
        "normal",
        "lm(y ~ a * b + x + z + w, d)",
        shared("x"),
    ),
    "large logistic": Case(
        simulated,
        "won ~ a * b + x + z + w",
        "bernoulli",
        "glm(won ~ a * b + x + z + w, binomial, d)",
        shared("x", binary=True),
    ),
    "large mixed": Case(
        simulated, "y ~ a * b + x + z + (1 | g)", "normal", "", shared("x") | COEFFICIENTS
    ),
    "large Weibull": Case(
        simulated, "t | cens(censored) ~ a * b + x + z", "weibull", "", survival("a", 2)
    ),
}


def timed(function, *arguments):
    """The least CPU seconds, and the result. What takes long is not repeated."""
    seconds = []
    while len(seconds) < REPEATS and sum(seconds) < 2:
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def marginaleffects(rscript, tables):
    with tempfile.TemporaryDirectory() as name:
        folder, jobs = Path(name), []
        for key, table in tables.items():
            if model := CASES[key].model:
                table.to_csv(folder / f"{key}.csv", index=False)
                calls = {name: call for name, (_, call) in CASES[key].answers.items() if call}
                repeats = REPEATS if len(table) < ROWS else 1
                jobs.append({"table": key, "model": model, "calls": calls, "repeats": repeats})
        (folder / "jobs.json").write_text(json.dumps(jobs))
        subprocess.run([rscript, Path(__file__).with_suffix(".R"), folder], check=True)
        return json.loads((folder / "results.json").read_text()) or {}


def rows(key, table, peer):
    case = CASES[key]
    fitting, fit = timed(lambda: cr.Model(case.formula, table, case.family).fit(seed=1))
    for name, (answer, _) in case.answers.items():
        seconds, found = timed(answer, fit, table)
        theirs = peer.get(f"{key} {name}")
        limits = [theirs["seconds"]] if theirs else []
        limits += [fitting] if len(table) >= ROWS else []
        cells = [key, name, f"{seconds:.3f}", f"{fitting:.3f}", "", "", ""]
        if theirs:
            sds = found["sd"].to_numpy()
            gap = np.abs((found["median"].to_numpy() - theirs["estimate"]) / sds).max()
            ratio = f"{np.mean(sds / theirs['se']):.2f}" if theirs["se"] else ""
            cells[4:] = f"{theirs['seconds']:.3f}", f"{gap:.2f}", ratio
        yield [*cells, "" if not limits else "met" if seconds <= min(limits) else "missed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES))
    parser.add_argument(
        "--rscript",
        default=os.environ.get("MARGINALEFFECTS_RSCRIPT", "Rscript"),
        help="an R with marginaleffects, lme4 and jsonlite, or '' to time Credibly alone",
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", cr.ModelWarning)
    tables = {key: CASES[key].table() for key in options.cases or CASES}
    peer = marginaleffects(options.rscript, tables) if options.rscript else {}
    heads = [
        "Table",
        "Answer",
        "CPU s",
        "The fit",
        "marginaleffects",
        "Gap in sds",
        "sd / se",
        "Target",
    ]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for key, table in tables.items():
        for cells in rows(key, table, peer):
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
