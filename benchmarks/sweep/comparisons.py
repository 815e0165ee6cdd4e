"""The fits of one case that should agree, and how far apart they are."""

import signal
import time
import warnings

import numpy as np
import pandas as pd

import credibly as cr

CLEAR = 5  # posterior sds from zero, at which the data leave no doubt of a slope
WIDER = 100
SAMPLERS = 0.25  # sds between two exact fits: over four Monte Carlo errors at 400 effective draws
PRIORS = 0.5  # sds between default and wide priors
MAXIMUM = 2  # sds between a posterior's median and the likelihood's maximum


def quantiles(model, fit):
    """Each parameter's median, and the sd of a normal distribution with its 80% interval."""
    listed = model.spec.parameters.listed
    draws = np.column_stack([fit.posterior[v.stored].values.reshape(4000, -1) for v in listed])
    low, median, high = np.quantile(draws, [0.1, 0.5, 0.9], axis=0)
    return pd.DataFrame(
        {"median": median, "sd": (high - low) / 2.563}, model.spec.parameters.labels
    )


def widened(model):
    """The model with every default t prior a hundred times as wide, and normal."""
    centred = {name for term in model.spec.parameters.terms for name in term.centred}
    priors = {
        name: f"normal({prior.arguments['mu']}, {WIDER * prior.arguments['sigma']})"
        for name, prior in model.priors.items()
        if getattr(prior, "distribution", "") == "StudentT"
        and prior.arguments["nu"] == 3
        and name not in centred
    }
    return model.with_priors(priors)


def gap(one, other, names=None):
    """The widest gap between two tables' medians in sds, and whose it is."""
    gaps = (one["median"] - other["median"]).abs() / np.maximum(one["sd"], other["sd"])
    gaps = gaps[gaps.index if names is None else names].dropna()
    return (float(gaps.max()), gaps.idxmax()) if len(gaps) else (0.0, "")


def clear(table):
    """Slopes far from zero, and scales that are known to within a fifth."""
    known = table["median"].abs() > CLEAR * table["sd"]
    return [name for name in table.index[known] if not name.startswith(("Intercept", "cor"))]


def compare(case, maximum):
    """What became of a case: its engine, warnings and gaps, or the error that refused it."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        try:
            model = cr.Model(case.formula, case.table, case.family)
            first = model.fit(seed=1)
        except cr.ModelError as error:
            return {"refused": str(error)}
        seconds, method = time.process_time() - start, first.attrs["method"]
        others = {
            "priors": (widened(model), {"seed": 4}),
            "engine": (model, {"seed": 3, "method": "importance" if method == "nuts" else "nuts"}),
            "seed": (model, {"seed": 2}),
        }
        own, gaps, notes = quantiles(model, first), {}, {}
        for name, (other, options) in () if unsound(first.attrs["warnings"]) else others.items():
            try:
                fit = other.fit(**options)
            except cr.ModelError:  # an engine may decline
                continue
            except KeyboardInterrupt:
                if signal.getitimer(signal.ITIMER_PROF)[0]:
                    raise
                break  # time is up, and the comparisons so far stand
            table, notes[name] = quantiles(other, fit), fit.attrs["warnings"]
            gaps[name] = gap(own, table, clear(table) if name == "priors" else None)
    if maximum:
        table = pd.DataFrame({"median": maximum["estimates"], "sd": maximum["errors"]}, dtype=float)
        table = table.set_axis(maximum["names"]).dropna()
        gaps["R"] = gap(own.reindex(table.index), table)
    found = {"method": method, "seconds": seconds, "warnings": first.attrs["warnings"]}
    return found | {"gaps": gaps, "notes": notes}


def disagreements(result):
    """The comparisons that fail, between fits of which neither said not to rely on it."""
    limits = {"seed": SAMPLERS, "engine": SAMPLERS, "priors": PRIORS, "R": MAXIMUM}
    return {
        name: (size, parameter)
        for name, (size, parameter) in result.get("gaps", {}).items()
        if size > limits[name] and not unsound(result["warnings"] + result["notes"].get(name, ""))
    }


def unsound(warnings):
    return "Do not rely" in warnings
