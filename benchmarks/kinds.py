"""Time the functions and plots on each kind of term and family, and print the slowest steps."""

import argparse
import json
import signal
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import credibly as cr
from benchmarks.tables import figure, markdown

LIMIT = 20  # seconds for one step
SIZES = (300, 3000)  # rows, ten to a group
RESULTS = Path(__file__).parents[1] / "build" / "kinds.json"
KINDS = {
    "ar": ("real ~ x + ar(t, gr=g)", "normal"),
    "arma": ("real ~ x + arma(t, gr=g) + (1 | g)", "normal"),
    "unstr": ("real ~ x + unstr(visit, gr=spell)", "normal"),
    "rw": ("count ~ x + rw(t)", "poisson"),
    "gp": ("real ~ x + gp(z)", "normal"),
    "t2": ("binary ~ t2(x, z)", "bernoulli"),
    "kinship": ("real ~ x + (1 | gr(g, cov=A))", "normal"),
    "mm": ("real ~ x + (1 | mm(g, other))", "normal"),
    "car": ("count ~ x + car(W, gr=g, type='bym2')", "poisson"),
    "shared": (["real ~ x + (1 | p | g)", "sigma ~ (1 | p | g)"], "normal"),
    "mo": ("real ~ x + mo(visit)", "normal"),
    "me": ("real ~ x + me(z, 0.3)", "normal"),
    "mi": (["real ~ x + mi(holed)", "holed | mi() ~ x"], "normal"),
    "mvbind": ("mvbind(real, z) ~ x", "normal"),
    "curve": (["real ~ a + exp(b) * x", "a ~ (1 | g)", "b ~ 1"], "normal"),
    "mixture": ("split ~ x", "mixture(normal, normal)"),
    "acat": ("rating ~ x + cs(z)", "acat"),
    "sratio": ("rating ~ x + z", "sratio"),
    "cox": ("positive | cens(censored) ~ x + z", "cox"),
    "inverse_gaussian": ("positive ~ x + z", "inverse_gaussian"),
    "gen_extreme_value": ("real ~ x + z", "gen_extreme_value"),
    "tweedie": ("amount ~ x + z", "tweedie"),
    "von_mises": ("angle ~ x + z", "von_mises"),
    "hurdle_negative_binomial": ("count ~ x + z", "hurdle_negative_binomial"),
    "zero_inflated_binomial": ("hits | trials(n) ~ x + z", "zero_inflated_binomial"),
    "zero_one_inflated_beta": ("share ~ x + z", "zero_one_inflated_beta"),
    "wiener": ("delay | dec(binary) ~ x", "wiener"),
    "multinomial": ("cbind(hits, misses, count) ~ x", "multinomial"),
    "dirichlet": ("cbind(p1, p2, p3) ~ x", "dirichlet"),
}
OUTCOMES = {"mi": "real", "mvbind": "real", "multinomial": "misses", "dirichlet": "p2"}


def table(n):
    rng, row = np.random.default_rng(3), np.arange(n)
    d = pd.DataFrame({"g": row // 10, "t": row % 10, "spell": row // 5, "visit": row % 5, "n": 8})
    d[["x", "z"]], d["other"] = rng.normal(size=(n, 2)), rng.integers(n // 10, size=n)
    eta = 0.5 * d.x + 0.3 * d.z + 0.3 * rng.normal(size=n // 10)[d.g]
    d["real"], d["holed"] = eta + rng.normal(size=n), d.z.mask(rng.random(n) < 0.1)
    d["split"], d["censored"] = d.real + 5 * (rng.random(n) < 0.3), 1 * (rng.random(n) < 0.2)
    d["positive"], d["angle"] = np.exp(d.real / 2), np.arctan(d.real)
    d["amount"], d["delay"] = d.positive * (rng.random(n) < 0.7), 0.3 + rng.wald(0.5, 1, n)
    d["count"], d["hits"] = rng.poisson(np.exp(eta + 0.5)), rng.binomial(8, expit(eta))
    d["binary"], d["rating"] = 1 * (d.real > 0), np.digitize(d.real, [-0.7, 0, 0.7]) + 1
    d["share"], d["misses"] = (1.2 * expit(d.real) - 0.1).clip(0, 1), 8 - d.hits
    d[["p1", "p2", "p3"]] = rng.dirichlet([2, 3, 4], n)
    return d


def model_of(kind, data):
    (formula, family), groups = KINDS[kind], range(data.g.nunique())
    steps = np.abs(np.subtract.outer(groups, groups))
    matrices = {"kinship": {"A": 0.5**steps}, "car": {"W": 1 * (steps == 1)}}.get(kind, {})
    more = {"matrices": {name: pd.DataFrame(own) for name, own in matrices.items()}}
    if kind == "curve":
        more = {"nonlinear": True, "priors": dict.fromkeys("ab", "normal(0, 1)")}
    return cr.Model(formula, data, family, **more)


def steps(kind, data, folder):
    """The name and function of each step."""
    made = []
    yield "fit", lambda: made.append(model_of(kind, data).fit(seed=1))
    if not made:
        return
    fit, one = made[0], {"outcome": OUTCOMES[kind]} if kind in OUTCOMES else {}
    yield "prior_predictive", lambda: model_of(kind, data).prior_predictive(100, seed=1)
    whole = {"report": [folder / "report.html"], "save": [folder / "fit.nc"], "kfold": [2]}
    whole |= dict.fromkeys(["summary", "table", "methods", "sensitivity", "diagnose", "loo"], ())
    whole["plot_posterior"] = ()
    for name, arguments in whole.items():
        yield name, lambda name=name, arguments=arguments: getattr(cr, name)(fit, *arguments)
    each = dict.fromkeys(["predict", "ppc", "coverage", "score", "r2", "log_likelihood"], ())
    each |= dict.fromkeys(["plot_ppc", "plot_prediction", "plot_diagnosis"], ())
    each |= dict.fromkeys(["effects", "slope", "plot_effects"], ("x",)) | {
        "contrast": ("x", [0, 1])
    }
    for name, arguments in each.items():
        yield name, lambda name=name, arguments=arguments: getattr(cr, name)(fit, *arguments, **one)
    yield "load", lambda: cr.load(folder / "fit.nc")


def measured(function):
    """CPU seconds, or why there are none."""
    start = time.process_time()
    signal.alarm(LIMIT)
    try:
        function()
    except KeyboardInterrupt:
        return f">{LIMIT}"
    except cr.ModelError as error:
        return f"refused: {error}"
    finally:
        signal.alarm(0)
    return time.process_time() - start


def cells(found):
    times = {step: own for step, own in found.items() if isinstance(own, float)}
    stopped = [f"{step} {own}" for step, own in found.items() if own == f">{LIMIT}"]
    slowest = [f"{step} {figure(times[step])}" for step in sorted(times, key=times.get)[::-1]]
    fit = figure(times["fit"]) if "fit" in times else found["fit"]
    return [fit, ", ".join([*stopped, *slowest][:3])]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kinds", description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"some of {', '.join(KINDS)} (default: all)")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    RESULTS.parent.mkdir(exist_ok=True)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    warnings.simplefilter("ignore")
    print(
        markdown(["Kind", *(f"{own}, {n:,} rows" for n in SIZES for own in ("Fit", "Slowest"))], [])
    )
    for kind in parser.parse_args().kinds or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            results[kind] = [
                {step: measured(own) for step, own in steps(kind, table(n), Path(folder))}
                for n in SIZES
            ]
        RESULTS.write_text(json.dumps(results))
        line = [kind, *(cell for found in results[kind] for cell in cells(found))]
        print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
