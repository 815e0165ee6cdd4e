"""One model's maximum likelihood, and its BIC."""

from dataclasses import replace

import numpy as np

from credibly.averaging import mixed
from credibly.averaging.newton import Newton
from credibly.averaging.scoring import independent, observations, unit_columns
from credibly.averaging.submodels import flattened
from credibly.engines import collapsed, starts
from credibly.engines.problem import Problem
from credibly.engines.triangles import triangle
from credibly.errors import ModelError
from credibly.model import Model
from credibly.spec import Point
from credibly.work import one_blas_thread


def bic(model: Model) -> float:
    """The Bayesian information criterion, -2 log L + k log n. It ignores the priors.

    L is the maximum likelihood of the formula's left side as written, with group effects
    integrated out. k counts coefficients, family parameters, sds and correlations. n counts rows,
    each times its weight and its trials.

    Examples
    --------
    >>> bic(cr.Model("kid_score ~ mom_iq", kids))
    """
    count, n = parameter_count(model), observations(model.rows)
    return float(count * np.log(n) - 2 * identified_maximum(model))


def identified_maximum(model: Model) -> float:
    if (height := maximum(model)) == -np.inf:
        raise ModelError(
            f"The rows alone do not identify {model.spec.design.formulas[0]!r}, so it has no "
            "maximum likelihood. Weigh it by its marginal likelihood or by LOO."
        )
    return height


def fit_statistics(
    heights: np.ndarray, counts: np.ndarray, null: np.ndarray | float, n: float
) -> dict[str, np.ndarray]:
    """BIC, and Cox and Snell's R², which for least squares is the usual one."""
    heights = np.where(np.isfinite(heights), heights, np.nan)
    return {"bic": counts * np.log(n) - 2 * heights, "r2": 0 - np.expm1(2 * (null - heights) / n)}


def parameter_count(model: Model) -> int:
    return len(replace(model.spec, given={}).parameters.top)


def unit_root(problem: Problem, index: int = 0) -> np.ndarray:
    """R for a linear predictor's weighted columns, each of length one."""
    return unit_columns(triangle(problem.columns[index].X * np.sqrt(problem.weights)[:, None]))[0]


def most_columns(problem: Problem) -> float:
    """A continuous outcome needs a row to spare, or its scale runs to zero."""
    likelihood = problem.spec.likelihood
    scaled = not likelihood.discrete and len(likelihood.slots) + len(likelihood.scalars) > 1
    return problem.weights.sum() - 1 if scaled else np.inf


def maximum(model: Model) -> float:
    """The highest log likelihood, or minus infinity if the rows do not identify the model."""
    spec = flattened(model.spec)
    problem = Problem.of(spec, model.rows)
    if not spec.parameters.top:
        return float(problem.log_likelihood(Point(np.zeros((1, 0)), ()))[0])
    roots = [unit_root(problem, index) for index in range(len(problem.columns))]
    if not all(map(independent, roots)) or len(roots[0]) > most_columns(problem):
        return -np.inf
    with np.errstate(all="ignore"), one_blas_thread():
        if not collapsed.objection(problem):
            return mixed.normal_maximum(problem)
        if spec.parameters.blocks:
            return mixed.laplace_maximum(Problem.of(replace(spec, given={}), model.rows))
        newton = Newton(problem)
        start = newton.coordinates(starts.pool(problem).values)[None]
        return float(newton.maximise(start, np.ones(start.shape, bool)).log_likelihood[0])
