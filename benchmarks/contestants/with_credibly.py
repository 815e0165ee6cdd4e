"""Credibly's tasks, at its default settings. A returned function gives notes, off the clock."""

import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import credibly as cr


def model_of(job, frame):
    family = job.family
    if family == "custom":
        import pymc as pm

        family = cr.Family(
            "logistic",
            lambda mu, s: pm.Logistic.dist(mu=mu, s=s),
            link="identity",
            priors={"s": "exponential(1)"},
        )
    return cr.Model(job.formula, frame, family=family)


def fit(job, frame):
    with job.step("fit"):
        return model_of(job, frame).fit(seed=1)


def whole(job, frame):
    """A fit scored in seconds. Effective draws are counted for up to 1,000 effects of a term."""
    if job.warming and job.family != "normal":  # the whole table's engine compiles the family too
        with suppress(cr.ModelError):
            model_of(job, frame).fit("quadrature", draws=100, seed=1)
    idata = fit(job, frame)

    def notes():
        from arviz_stats.base import array_stats

        each = (v.values.reshape(4, 1000, -1) for v in idata.posterior.data_vars.values())
        some = (v[..., :: v.shape[2] // 1000 + 1].transpose(2, 0, 1) for v in each)
        ess = min(float(array_stats.ess(v, method="bulk").min()) for v in some)
        return {
            "note": f"{idata.attrs['method']}, {ess:,.0f} effective draws",
            "right": ess >= 1000,
        }

    return notes


def average(job, frame):
    def summary(seed):
        evidence = "g" if job.options else "bic"
        model = model_of(job, frame)
        return cr.summary(cr.average(model, evidence=evidence, seed=seed, **job.options))

    def agreement():
        gap = float((first["inclusion"] - summary(seed=2)["inclusion"]).abs().max())
        return {"note": f"two seeds within {gap:.4f}", "right": gap <= 0.01}

    with job.step("average"):
        first = summary(seed=1)
    return agreement if job.options else None


def workflow(job, frame):
    with job.step("fit"):
        model = model_of(job, frame)
        idata = model.fit(seed=1)
    with job.step("summary"):
        cr.summary(idata)
    with job.step("predictive check"):
        cr.plot_ppc(idata).canvas.draw()
    with job.step("coverage"):
        cr.coverage(idata)
    with job.step("LOO"):
        cr.loo(idata)
    with job.step("one-row prediction"):
        cr.predict(idata, frame.head(1))
    with job.step("four priors"):
        priors = {str(sd): {"slopes": f"normal(0, {sd})"} for sd in (0.5, 1, 2, 5)}
        cr.sensitivity(cr.vary_priors(model, priors))


def refits(job, frame):
    simulations = job.options.get("simulations", 200)
    with job.step(f"{simulations} refits"):
        cr.calibrate(model_of(job, frame), simulations=4 if job.warming else simulations, seed=1)


def bayes_factor(job, frame):
    """Of the first predictor, from the formula on: it needs no fit."""
    term = job.formula.split()[2]
    with job.step("Bayes factor"):
        row = cr.bayes_factor(model_of(job, frame), term, "normal(0, 1)", seed=1).iloc[0]
    error = float(row["mcse"] / row["bf10"])
    return lambda: {"note": f"{row['bf10']:.3g} ± {error:.1%}", "right": error <= 0.05}


def every_step(frame, folder):
    """The name and function of each step that `scaling` times."""
    formula, made = "y ~ . + (1 | g)", {}

    def kept(name, function):
        return lambda: made.update({name: function()})

    yield "Model", kept("model", lambda: cr.Model(formula, frame))
    model = made["model"]
    yield "to_pymc", model.to_pymc
    yield "prior_predictive, 100 draws", lambda: model.prior_predictive(100, seed=1)
    yield "fit", kept("fit", lambda: model.fit(seed=1))
    fit = made["fit"]
    yield from _steps_on_a_fit(fit, frame)
    yield from _steps_that_refit(model, fit, frame)
    yield (
        "average, no groups",
        kept("all", lambda: cr.average(cr.Model("y ~ . - g", frame), seed=1)),
    )
    for name in ("top_models", "best_model", "plot_models", "plot_inclusion") * ("all" in made):
        yield name, lambda name=name: _drawn(getattr(cr, name)(made["all"]))
    yield "save", lambda: cr.save(fit, folder / "fit.nc")
    yield "load", lambda: cr.load(folder / "fit.nc")
    yield "report", lambda: cr.report(fit, folder / "report.html", seed=1)
    frame.to_csv(folder / "rows.csv", index=False)
    yield "read_table", lambda: cr.read_table(folder / "rows.csv")
    shell = [Path(sys.executable).with_name("credibly"), formula, "--data", folder / "rows.csv"]
    for name, more in [("command", []), ("command, --report", ["--report", folder / "r.html"])]:
        yield name, partial(subprocess.run, [*shell, *more], check=True, capture_output=True)


def _drawn(result):
    return result.canvas.draw() if hasattr(result, "canvas") else result


def _steps_on_a_fit(fit, frame):
    steps = {
        "summary": (),
        "predict, one row": (frame[:1],),
        **dict.fromkeys(["predict", "ppc", "coverage", "loo", "r2", "sensitivity"], ()),
        "posterior_predictive, 500 rows": (frame[:500],),
        "log_likelihood, 500 rows": (frame[:500],),
        "effects": ("x1",),
        "contrast": ("x1", [0, 1]),
        "poststratify, 500 cells": (frame[:500],),
        "hypothesis": ("x1 > x2",),
        **dict.fromkeys(["plot_posterior", "plot_prediction", "plot_ppc", "plot_coverage"], ()),
        "plot_effects": ("x1",),
        "plot_sensitivity": (),
    }
    for name, arguments in steps.items():
        function = partial(getattr(cr, name.split(",")[0]), fit, *arguments)
        yield name, lambda function=function: _drawn(function())


def _steps_that_refit(model, fit, frame):
    """A plot stands for its table function too, since it calls that."""
    priors, halves = (
        {"narrow": {"x1": "normal(0, 1)"}, "default": {}},
        [len(frame) // 2, len(frame)],
    )
    steps = {
        "update": lambda: cr.update(fit, frame[:10], seed=1),
        "vary_priors, 2 sets": lambda: cr.vary_priors(model, priors, seed=1),
        "sweep_prior, 2 scales": lambda: cr.sweep_prior(model, "x1", [1, 2], seed=1),
        "kfold, 2 folds": lambda: cr.kfold(fit, k=2),
        "compare and its plot, 2 fits": lambda: cr.plot_compare({"a": fit, "b": fit}),
        "bayes_factor and its plot": lambda: cr.plot_bayes_factor(model, "x2", ["normal(0, 1)"]),
        "updating and its plot, 2 steps": lambda: cr.plot_updating(fit, "x1", halves, seed=1),
        "calibrate and its plot, 4 runs": lambda: cr.plot_calibration(cr.calibrate(model, 4)),
    }
    for name, function in steps.items():
        yield name, lambda function=function: _drawn(function())
