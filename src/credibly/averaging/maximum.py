"""One model's maximum likelihood, and its BIC."""

import numpy as np

from credibly.averaging.mixed import Laplace, NormalMixed
from credibly.averaging.scoring import factored, independent, observations, unit_columns
from credibly.averaging.submodels import flattened, parameter_count
from credibly.averaging.surface import Surface
from credibly.averaging.ungrouped import Glm, Ungrouped
from credibly.engines import collapsed, starts
from credibly.engines.problem import Problem
from credibly.engines.triangles import triangle
from credibly.errors import ModelError
from credibly.model import Model
from credibly.priors import REAL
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
    height, n = maximum(model), observations(model.rows)
    check_maximum(model, height)
    return float(parameter_count(model) * np.log(n) - 2 * height)


def check_maximum(model: Model, height: float) -> None:
    if not np.isfinite(height):
        raise ModelError(
            f"These rows give {model.spec.design.formulas[0]!r} no maximum likelihood inside its "
            "parameters' range, so it has no BIC or AIC. "
            "Weigh it by its marginal likelihood, or by LOO."
        )


def fit_statistics(
    heights: np.ndarray, counts: np.ndarray, null: np.ndarray | float, n: float
) -> dict[str, np.ndarray]:
    """BIC, and Cox and Snell's R², which for least squares is the usual one."""
    heights = np.where(np.isfinite(heights), heights, np.nan)
    return {"bic": counts * np.log(n) - 2 * heights, "r2": 0 - np.expm1(2 * (null - heights) / n)}


def is_linear(model: Model) -> bool:
    """Whether least squares is the model's maximum likelihood, with one sigma to estimate."""
    spec = model.spec
    groups = spec.parameters.linears[0].blocks
    return bool(spec.likelihood.normal_scale) and not groups and "se" not in model.rows.data


class Identification:
    """Which sets of the population parameters the rows identify."""

    def __init__(self, problem: Problem) -> None:
        likelihood, scale = problem.spec.likelihood, np.sqrt(problem.weights)[:, None]
        self.roots = [unit_columns(triangle(own.X * scale))[0] for own in problem.columns]
        # A continuous outcome needs a row to spare, or its scale runs to zero.
        scaled = not likelihood.discrete and len(likelihood.slots) + len(likelihood.scalars) > 1
        self.most = problem.weights.sum() - 1 if scaled else np.inf
        self.spans = problem.spec.parameters.spans
        self.whole = all(map(independent, self.roots)) and len(self.roots[0]) <= self.most

    def __call__(self, included: np.ndarray) -> np.ndarray:
        found = included[:, self.spans[0]].sum(axis=1) <= self.most
        for root, span in zip(self.roots, () if self.whole else self.spans, strict=False):
            for rows, _, triangles in factored(root, included[:, span]):
                found[rows] &= independent(triangles)
        return found


def surface_of(problem: Problem) -> Surface:
    spec = problem.spec
    if spec.parameters.blocks:
        return Laplace(problem) if collapsed.objection(problem) else NormalMixed(problem)
    unbounded = spec.family.link != "identity" or spec.family.range(spec.family.main) == REAL
    alone = len(spec.likelihood.slots) + len(spec.likelihood.scalars) == 1
    return Glm(problem) if unbounded and alone else Ungrouped(problem)


def maximum(model: Model) -> float:
    """The highest log likelihood, which is infinite if the rows do not identify the model."""
    problem = Problem.of(flattened(model.spec), model.rows)
    if not problem.spec.parameters.top:
        return float(problem.log_likelihood(Point(np.zeros((1, 0)), ()))[0])
    if not Identification(problem).whole:
        return -np.inf
    with np.errstate(all="ignore"), one_blas_thread():
        if is_linear(model):
            fit, n = starts.least_squares(problem), observations(model.rows)
            return float(fit.rows.constant - n / 2 * (1 + np.log(fit.root[-1, -1] ** 2 / n)))
        return float(
            surface_of(problem).maximise(np.ones((1, len(problem.space)), bool)).heights[0]
        )
