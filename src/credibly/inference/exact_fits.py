"""Refusals of rows that leave no scatter, whose posterior has endless mass at a scale of zero."""

import numpy as np

from credibly.errors import ModelError
from credibly.inference.problem import Problem
from credibly.model import Point
from credibly.priors import REAL, Prior
from credibly.terms.term import Draws

ROUNDING = 1e-12  # the share of a column's length that is no part of it
FAR_BELOW = 1e-4  # times the largest draws, where a bounded density has about that share
COPIES = "one row that repeats another is enough: drop any copies"


def refusal(problem: Problem, where: str = "", more: str = "") -> ModelError:
    return ModelError(
        f"The formula fits {problem.spec.design.response.name} exactly{where}, so its scatter has "
        f"no posterior above zero. Remove any predictor that was computed from the outcome.{more}"
    )


def on_link_scale(problem: Problem) -> np.ndarray:
    """The outcome less the offset. A hurdle's zeros are not finite."""
    likelihood, y = problem.spec.likelihood, np.asarray(problem.rows.y)
    link = likelihood.links[likelihood.slots[0]]
    return link.forward(np.log(y) if likelihood.family.log_scale else y) - problem.columns[0].offset


def check_many_columns(problem: Problem) -> None:
    """For models whose columns have no least squares estimate, or are shrunk.

    Any rows can be fitted exactly by as many columns, and priors then settle sigma. But each
    further row that is fitted exactly, such as a copy, multiplies the likelihood by 1 / sigma.
    """
    spec, linear = problem.spec, problem.spec.parameters.linears[0]
    sigma, unlike = spec.parameters.scalars.get("sigma"), {"se", "cens"} & {*problem.rows.data}
    if sigma is None or unlike or spec.curve or spec.likelihood.discrete:
        return
    columns = [at for at in linear.free if linear.priors[at].support == REAL]  # type: ignore[union-attr]
    if linear.shrinkage:
        columns += linear.shrinkage.slopes
    elif len(problem.rows) > len(columns):
        return
    kept = np.isfinite(y := on_link_scale(problem))
    X, y = problem.centred(linear, columns)[kept], y[kept]
    X = X / np.linalg.norm(X, axis=0).clip(1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(X, y, ROUNDING)
    exact = np.linalg.norm(y - X @ coefficients) <= ROUNDING * np.linalg.norm(y)
    spare = problem.weights[kept].sum() - rank
    if exact and spare > 0.5 and _power_at_zero(sigma) - spare < -0.999:  # no finite integral
        advice = f" With so many columns, {COPIES}, and keep the intercept if they were centred."
        raise refusal(problem, more=advice)


def check_draws(problem: Problem, draws: Point | Draws) -> None:
    """Effects can fit every row too. Only then do many draws of sigma lie far below the rest."""
    parameters = problem.spec.parameters
    prior = parameters.scalars.get("sigma")
    if prior is None or not parameters.blocks or _power_at_zero(prior) < -0.1:
        return
    at = [*parameters.population].index("sigma")
    sigma = draws.top_level[:, at] if isinstance(draws, Point) else draws["sigma"]
    if (sigma < FAR_BELOW * np.quantile(sigma, 0.975)).sum() > max(0.02 * len(sigma), 4):
        raise refusal(problem, more=f" With an effect for nearly every row, {COPIES}.")


def _power_at_zero(prior: Prior) -> float:
    """The k for which the density is like sigma^k there. NaN if the prior keeps away from zero."""
    near, nearer = prior.logp(np.array([1e-8, 1e-9]) * (prior.median if prior.proper else 1))
    return (near - nearer) / np.log(10)
