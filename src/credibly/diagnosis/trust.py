"""The checks of a fit as a whole: its computation, its priors and its intervals."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from credibly.checks.intervals import intervals
from credibly.checks.power_scaling import NOTABLE, prior_sensitivity
from credibly.diagnosis.case import is_tabulated
from credibly.diagnosis.findings import ALARM, Evidence, Finding, series, share
from credibly.draws.psis import LEAST_DRAWS, WORST_K
from credibly.engines.diagnosis import WORST_R_HAT
from credibly.errors import ModelWarning
from credibly.model.inference_data import is_average, is_pooled
from credibly.posterior.predictive import Predictive
from credibly.posterior.summary import summary
from credibly.posterior.weights import row_weights
from credibly.priors import Prior
from credibly.regression import Model

LEAST_ESS = 400  # Vehtari and others (2021)
DECISIVE = 0.15  # a sensitivity to a default prior at which the data hardly hold a coefficient
PROBS = np.array([0.5, 0.8, 0.95])
SLIGHT_GAPS = np.array([0.07, 0.05, 0.025])  # in the shares that those intervals hold
COVERED_ROWS, COVERED_DRAWS = 4000, 1000
MOST_ROUGH = 0.02  # the share of rows that leaving out may predict unreliably


def computation(idata: xr.DataTree) -> Finding:
    table, attrs = summary(idata), idata.attrs
    table["name"] = [": ".join(key) if isinstance(key, tuple) else key for key in table.index]
    found = faults(table, int(attrs.get("divergences", 0)))
    doubts = [f"The fit warned: {line}" for line in str(attrs.get("warnings", "")).splitlines()]
    if how := attrs.get("approximate"):
        doubts.insert(
            0, f"This fit is an approximation ({how}), which may differ from the posterior."
        )
    if found:
        return Finding("fail", " ".join([*found, *doubts]))
    if doubts:
        return Finding("not settled", " ".join(doubts))
    least = table[["ess_bulk", "ess_tail"]].min(axis=None)
    return Finding(
        "pass",
        f"Separate runs of draws agree, and each estimate rests on {least:,.0f} or more effective "
        "draws.",
    )


def faults(summary: pd.DataFrame, divergences: int) -> list[str]:
    """What the diagnostics hold against the draws. Too few to diagnose count as too few."""
    found = []
    # An average's rare term is constant in nearly all draws, and has no diagnostics.
    varying = summary[(summary["upper"] > summary["lower"]) | ("inclusion" not in summary)]
    varying = varying[varying["sd"] != 0]
    few = ~(varying[["ess_bulk", "ess_tail"]].min(axis=1) >= LEAST_ESS)
    if few.any():
        names = series(varying["name"][few])
        found.append(
            f"There are under {LEAST_ESS} effective draws of {names}: fit with more draws."
        )
    if (apart := varying["r_hat"] > WORST_R_HAT).any():
        names = series(varying["name"][apart])
        found.append(f"Separate runs of draws disagree on {names}: do not rely on the fit yet.")
    if divergences:
        found.append(
            f"{divergences:,} of the sampler's paths diverged, so it may have missed some "
            "plausible values: fit with target_accept=0.99."
        )
    return found


def has_proper_prior(model: Model) -> bool:
    return any(not isinstance(prior, Prior) or prior.proper for prior in model.priors.values())


def priors(idata: xr.DataTree) -> Finding:
    """A default that leans on an sd or a correlation is usual among few groups, and no fault."""
    if is_average(idata):
        return Finding("not settled", "An average has no one set of priors to vary.")
    if is_pooled(idata):
        return Finding("not settled", "Check the priors in one of the fits that were pooled.")
    if idata.attrs.get("approximate"):
        return Finding("not settled", "Sensitivity to the priors needs an exact fit.")
    if not has_proper_prior(model := Model.from_fit(idata)):
        return Finding(
            "not settled", "Every prior is flat, so none can be made stronger or weaker."
        )
    moves = prior_sensitivity(idata).sort_values(ascending=False)
    moves = moves[moves >= NOTABLE]
    if moves.empty:
        return Finding("pass", "Slightly stronger or weaker priors hardly move the estimates.")
    scales = [name for name in moves.index if "sd(" in name]
    given = {name for name, prior in model.priors.items() if not prior.default}
    slopes = {*model.slopes}
    own = [name for name in moves.index if {name, name.partition("[")[0]} & given]
    decided = [name for name in moves.index if name in slopes and moves[name] >= DECISIVE]
    most = moves[own or decided or moves.index].max()
    size = f"(sensitivity up to {most:.2f}; {NOTABLE} is notable)"
    if own:
        text = f"Your priors sway {series(own)} {size}. Compare the fit under wider ones."
        return Finding("fail", text)
    if decided:
        text = f"The data say little about {series(decided)}, so the priors decide {size}."
        return Finding("fail", f"{text} Choose priors that you can defend, or drop a term.")
    text = f"The data leave {series(moves.index)} somewhat open to the default priors {size}."
    if scales or slopes & {*moves.index}:
        return Finding("not settled", text)
    return Finding("pass", f"The coefficients hardly depend on the priors. {text}")


def coverage(fitted: Predictive) -> Finding:
    """Among many rows a random few thousand show any gap that matters."""
    rows = np.flatnonzero(row_weights(fitted.rows))
    rows = np.sort(np.random.default_rng(fitted.seed).permutation(rows)[:COVERED_ROWS])
    source = (fitted if fitted.members else fitted.thinned(COVERED_DRAWS)).take(rows)
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        found = intervals(source, PROBS.tolist(), loo=(loo := source.size >= LEAST_DRAWS))
    # Chance gives the count inside 50% intervals an sd of sqrt(n) / 2, which hides that many.
    if (found.pareto_k > WORST_K).sum() > max(MOST_ROUGH * len(rows), len(rows) ** 0.5 / 2):
        found, loo = intervals(source, PROBS.tolist()), False
    weights = source.rows.weights
    squares = weights if is_tabulated(fitted.model) else weights**2
    missed, mass = found.below + found.above, found.mass
    if fitted.spec.design.response.levels:  # leaving a row out can move an end by a whole category
        missed = np.abs(found.pit[:, None] - 0.5) > PROBS / 2
        mass = np.broadcast_to(PROBS, missed.shape)
    covered, expected = 1 - weights @ missed / weights.sum(), weights @ mass / weights.sum()
    errors = np.sqrt(squares @ (mass * (1 - mass)).clip(0)) / weights.sum()
    # Misses come whole, which matters where only a few are expected.
    reach = -special.ndtri(ALARM / len(PROBS) / 2) * errors + 0.5 / len(rows)
    gaps = (covered - expected) / np.maximum(reach, SLIGHT_GAPS)
    at = int(gaps.argmin() if gaps.min() < -1 else gaps.argmax() if gaps.max() > 1 else -1)
    which = "outcomes left out in turn" if loo else "the outcomes that the model was fitted to"
    text = (
        f"The {PROBS[at]:.0%} prediction intervals hold {covered[at]:.1%} of {which}, where "
        f"{share(expected[at])} is expected."
    )

    def evidence() -> Evidence:
        columns = {"value": covered - expected, "lower": -reach, "upper": reach}
        table = (100 * pd.DataFrame(columns)).assign(x=[f"{p:.0%}" for p in PROBS], line="")
        return Evidence("band", table, "interval", "held − expected, in points")

    if gaps[at] < -1:
        return Finding("fail", f"{text} They are too narrow.", evidence)
    if gaps[at] > 1 and loo:
        return Finding("fail", f"{text} They are too wide.", evidence)
    if gaps[at] > 1:
        return Finding("not settled", f"{text} Fitted rows are easier to predict.", evidence)
    return Finding("pass", text, evidence)
