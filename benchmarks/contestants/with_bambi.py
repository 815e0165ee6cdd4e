"""The same tasks in Bambi and ArviZ: 4 chains of 1,000 after the default warm-up, on every core."""

import os
import re

import arviz as az
import bambi as bmb
import numpy as np

GROUPS = "g__factor_dim"
FAMILIES = {
    "normal": "gaussian",
    "lognormal": "gaussian",
    "student_t": "t",
    "negative_binomial": "negativebinomial",
}


def model_of(job, frame, priors=None):
    formula = job.formula.replace("||", "|")  # Bambi's varying effects are never correlated
    formula = re.sub(r"(\w+) \| trials\((\w+)\)", r"p(\1, \2)", formula)
    family = FAMILIES.get(job.family, job.family)
    if job.family == "lognormal":
        formula = re.sub(r"^\w+", r"log(\g<0>)", formula)
    if job.family == "custom":
        likelihood = bmb.Likelihood("Logistic", params=["mu", "s"], parent="mu")
        family = bmb.Family("logistic", likelihood, {"mu": "identity", "s": "log"})
        priors = {"s": bmb.Prior("Exponential", lam=1)}
    return bmb.Model(formula, frame, family=family, priors=priors)


def sample(job, model, seed=1):
    size = {"chains": 2, "draws": 100, "tune": 100} if job.warming else {"chains": 4}
    return model.fit(
        inference_method=job.contestant.removeprefix("bambi-"),
        cores=min(4, os.cpu_count()),
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
        **size,
    )


def fit(job, frame):
    with job.step("fit"):
        return sample(job, model_of(job, frame))


def workflow(job, frame):
    response = job.formula.split()[0]
    with job.step("fit"):
        model = model_of(job, frame)
        idata = sample(job, model)
    with job.step("summary"):
        az.summary(idata, var_names=[name for name in idata.posterior if "|" not in name])
    with job.step("predictive check"):
        checked = model.predict(idata, kind="response", inplace=False)
        plot = az.plot_ppc_pava if job.family == "bernoulli" else az.plot_ppc_dist
        plot(checked).viz["figure"].item().canvas.draw()
    with job.step("coverage"):
        draws = checked.posterior_predictive[response].values
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
        frame[response].between(lower, upper).mean()
    with job.step("LOO"):
        az.loo(model.compute_log_likelihood(idata, inplace=False))
    with job.step("one-row prediction"):
        model.predict(idata, kind="response", data=frame.head(1), inplace=False)
    with job.step("four priors"):
        for sd in () if job.warming else (0.5, 1, 2, 5):
            priors = {"common": bmb.Prior("Normal", mu=0, sigma=sd)}
            sample(job, model_of(job, frame, priors)).posterior.mean(["chain", "draw"])


def refits(job, frame):
    with job.step("5 fits"):
        for seed in range(1 if job.warming else 5):
            sample(job, model_of(job, frame), seed)


def every_step(frame, folder):
    """The steps of `scaling` that Bambi and ArviZ have."""
    formula, made = f"y ~ {' + '.join(frame.filter(like='x'))} + (1 | g)", {}
    bmb.config["SPARSE_DOT"] = frame.g.nunique() > 100
    settings = {"inference_method": "nutpie", "cores": os.cpu_count(), "progressbar": False}
    yield "Model", lambda: made.update(model=bmb.Model(formula, frame))
    if (model := made.get("model")) is None:  # it ran out of time or memory
        return
    yield "to_pymc", model.build
    yield "prior_predictive, 100 draws", lambda: model.prior_predictive(100, random_seed=1)
    yield "fit", lambda: model.fit(chains=4, compute_convergence_checks=False, **settings)
    idata = _stand_in(frame)
    population = [name for name in idata.posterior if "|" not in name or "sigma" in name]

    def predicted(data=None):
        return model.predict(idata, kind="response", data=data, inplace=False)

    def interval():
        return np.quantile(predicted().posterior_predictive["y"], [0.025, 0.975], axis=(0, 1))

    def scored(data=None):
        return model.compute_log_likelihood(idata, data, inplace=False)

    def power_scaled():
        both = model.compute_log_prior(scored(), inplace=False)
        return az.psense_summary(both, var_names=population)

    def drawn(plot):
        plot.viz["figure"].item().canvas.draw()

    yield "summary", lambda: az.summary(idata, var_names=population)
    yield "predict, one row", lambda: predicted(frame[:1])
    yield "predict", interval
    yield "ppc", lambda: predicted().posterior_predictive["y"].std(axis=2)
    yield "coverage", lambda: frame.y.between(*interval()).mean()
    yield "loo", lambda: az.loo(scored())
    yield "r2", lambda: model.r2_score(idata)
    yield "sensitivity", power_scaled
    yield "posterior_predictive, 500 rows", lambda: predicted(frame[:500])
    yield "log_likelihood, 500 rows", lambda: scored(frame[:500])
    yield "effects", lambda: bmb.interpret.predictions(model, idata, "x1")
    yield "contrast", lambda: bmb.interpret.comparisons(model, idata, {"x1": [0, 1]}, None, "all")
    yield "plot_posterior", lambda: drawn(az.plot_dist(idata, var_names=population[:12]))
    yield "plot_ppc", lambda: drawn(az.plot_ppc_dist(predicted()))
    yield "save", lambda: idata.to_netcdf(folder / "fit.nc")
    yield "load", lambda: az.from_netcdf(folder / "fit.nc").load().close()


def _stand_in(frame):
    """4 chains of 1,000 in Bambi's layout, for steps whose time depends only on their number."""
    rng, levels = np.random.default_rng(1), np.unique(frame.g).astype(str)

    def draws(names, centre):
        return {name: rng.normal(centre, 0.001, (4, 1000)) for name in names}

    posterior = draws(["Intercept", *frame.filter(like="x")], 0) | draws(["sigma", "1|g_sigma"], 1)
    posterior["1|g"] = rng.normal(0, 0.01, (4, 1000, len(levels)))
    stats = draws((f"statistic_{k}" for k in range(20)), 0)  # as many as nutpie keeps
    return az.from_dict(
        {"posterior": posterior, "sample_stats": stats, "observed_data": {"y": frame.y.to_numpy()}},
        dims={"1|g": [GROUPS], "y": ["__obs__"]},
        coords={GROUPS: levels},
    )
