"""Refusals of rows that leave no scatter, whose posterior has endless mass at a scale of zero."""

import numpy as np

from credibly.errors import ModelError
from credibly.inference.problem import Problem
from credibly.priors import REAL, Prior

ROUNDING = 1e-12  # the share of a column's length that is no part of it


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
    X, y = problem.columns[0].raw[kept] @ linear.uncentring[:, columns], y[kept]
    X = X / np.linalg.norm(X, axis=0).clip(1e-300)
    coefficients, _, rank, _ = np.linalg.lstsq(X, y, ROUNDING)
    exact = np.linalg.norm(y - X @ coefficients) <= ROUNDING * np.linalg.norm(y)
    if exact and _gathers_at_zero(sigma, problem.weights[kept].sum() - rank):
        raise refusal(
            problem,
            more=" With so many columns, one row that repeats others is enough: drop any copies, "
            "and keep the intercept if the columns were centred.",
        )


def _gathers_at_zero(sigma: Prior, spare: float) -> bool:
    """Whether the prior, divided by sigma to the power `spare`, has no finite integral there."""
    near, nearer = sigma.logp(np.array([1e-8, 1e-9]) * (sigma.median if sigma.proper else 1))
    return spare > 0.5 and bool((near - nearer) / np.log(10) < spare - 0.999)
