"""The Gibbs engine: a normal model under the horseshoe, one scale at a time.

With more columns than rows, each slope has a spike and a slab, between which NUTS's paths diverge.
Here the slopes are integrated out, so a scale moves between the two in a single step.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from credibly.engines.contract import Request, Result
from credibly.engines.diagnosis import diagnose
from credibly.errors import CheckFailed
from credibly.inference.latent.normal_rows import NormalRows
from credibly.inference.problem import Problem
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.priors import REAL, Prior
from credibly.resources import cores, progress, slices

if TYPE_CHECKING:
    from credibly.engines.gibbs.sweeps import Regression

OPTIONS = ()
TUNE = 300
MOST_ROWS = 300  # a sweep costs their square, and beyond this NUTS is quicker
MOST_THINNING = 8
PIECE = 2**28  # multiplications, between chances to show progress and heed Ctrl-C


def objection(problem: Problem, automatic: bool = False) -> str | None:
    parameters, likelihood = problem.spec.parameters, problem.spec.likelihood
    shrinkage = parameters.linears[0].shrinkage
    if not (shrinkage and likelihood.normal_scale and likelihood.scalars and len(problem.rows)):
        return "it is for the horseshoe, with a normal or log-normal outcome"
    if len(parameters.blocks) > 1:
        return "it does not know groups or smooths"
    if not all(map(_as_t, problem.space.priors[:-1])):
        return "some coefficient's prior is neither a horseshoe, a normal nor a t"
    rows = max(len(problem.rows), problem.weights.sum())
    if automatic and rows > min(2 * len(shrinkage.slopes), MOST_ROWS):
        return "there are too many rows for it to be quickest"
    return None


def _as_t(prior: Prior) -> tuple[float, float, float] | None:
    """Its centre, scale and degrees of freedom, if it is a normal or a t distribution."""
    if prior.support != REAL or prior.distribution not in ("Normal", "StudentT"):
        return None
    own = prior.arguments
    return (own["mu"], own["sigma"], own.get("nu", np.inf)) if {"mu", "sigma"} <= {*own} else None


def sample(problem: Problem, request: Request) -> Result:
    from credibly.engines.gibbs import sweeps  # Numba is slow to import

    if request.evidence:
        raise CheckFailed("its draws give no marginal likelihood")
    parameters, first = problem.spec.parameters, len(problem.space) - 1
    centres = np.array([_as_t(prior) for prior in problem.space.priors[:-1]]).reshape(-1, 3)[:, 0]
    model, count = _regression(problem), request.chains
    rngs = [np.random.default_rng(seed) for seed in request.rng.integers(2**63, size=count)]
    states = request.rng.uniform(-2, 2, (count, len(model.units) + 2))
    states[:, :first] = 0
    states[:, -2:] = [_start(own) * sweeps.SPACING for own in model.log_priors] + model.lowest

    def run(length: int, thin: int, label: str) -> np.ndarray:
        kept = np.empty((count, length, 2 * len(model.units) + 3))
        with ThreadPoolExecutor(min(cores(), count)) as pool, progress(None, label, length) as bar:
            for part in slices(length, thin * model.columns.size * len(model.y), PIECE):
                each = [model] * count, states, [thin] * count, rngs, kept[:, part]
                if not all(pool.map(sweeps.advance, *each)):
                    raise CheckFailed("rounding hides the rows' scatter")
                bar.update(part.stop - part.start)
        return kept

    run(TUNE, 1, "Warming up")
    kept, thin = run(request.draws, 1, "Sampling"), 1
    while True:
        coefficients, scales, lp = np.hsplit(np.vstack([*kept]), [len(model.units), -1])
        hyper = np.exp(np.hstack([scales[:, [-1, -2]], scales[:, first:-2]]))
        top_level = np.hstack([coefficients[:, :first] + centres, hyper])
        values = parameters.report(Point(top_level, (coefficients[:, None, first:],)))
        found = diagnose(parameters.variables, values, np.zeros(1, bool), count)
        if found.mixed:
            attrs = {"lowest_ess": found.ess, "highest_r_hat": found.r_hat, "thin": thin}
            return Result(values, {"lp": lp[:, 0]}, attrs)
        if thin == MOST_THINNING:
            raise CheckFailed(f"its chains mix slowly for {found.slowest}")
        kept = np.concatenate([kept, run(request.draws, thin, "Sampling")], axis=1)[:, 1::2]
        thin *= 2


def _start(log_priors: np.ndarray) -> int:
    """The place of a scale's prior median, but no more than the scale that its table is about."""
    masses = np.exp(log_priors - log_priors.max()).cumsum()
    median, allowed = masses.searchsorted(masses[-1] / 2), np.isfinite(log_priors)
    return int(min(median, len(masses) // 2) if allowed[len(masses) // 2] else median)


def _regression(problem: Problem) -> "Regression":
    from credibly.engines.gibbs import sweeps

    linear, rows = problem.spec.parameters.linears[0], NormalRows.of(problem)
    assert linear.shrinkage is not None
    X, horseshoe = problem.columns[0].X, linear.shrinkage.prior
    centres, scales, dfs = np.array([*map(_as_t, problem.space.priors[:-1])]).reshape(-1, 3).T
    # The priors of the global scale and of sigma, as densities of their logs.
    priors = Transform([linear.shrinkage.hyperpriors[0], problem.space.priors[-1]])
    lowest = np.log([horseshoe.scale, linear.spread]) - sweeps.REACH
    logs = lowest + np.arange(0, 2 * sweeps.REACH, sweeps.SPACING)[:, None]
    return sweeps.Regression(
        columns=np.ascontiguousarray(np.hstack([X, problem.groups[0].Z]).T * rows.scale),
        y=(rows.y - X @ centres) * rows.scale,
        units=np.append(scales, linear.shrinkage.units),
        dfs=np.ascontiguousarray(dfs),
        local_df=float(horseshoe.df),
        slab=float(horseshoe.slab),
        more_rows=float(problem.weights.sum() - len(X)),
        lowest=lowest,
        log_priors=np.ascontiguousarray((priors.densities(np.exp(logs)) + logs).T),
    )
