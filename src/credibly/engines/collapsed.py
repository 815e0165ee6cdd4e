"""The collapsed engine: sample a normal model's few scales, then the rest in closed form."""

import numpy as np

from credibly.engines import peaks, starts
from credibly.engines.contract import CheckFailed, Request, Result
from credibly.engines.findings import findings
from credibly.engines.marginal import ROUNDING, Marginal
from credibly.engines.problem import Problem
from credibly.engines.reduction import Order
from credibly.engines.resampling import Resampled, resample
from credibly.engines.scales import first_scales
from credibly.errors import ModelError

OPTIONS = ()
MOST_KEPT = 60  # parameters that cannot be integrated out
MOST_TABLE = 2**27  # numbers in the table of the largest factor's cross-products
MOST_ROUNDING = 2  # in the log density, by a bound that is far above the usual error
MOST_RATIO = 500_000  # of the groups' sd to sigma


def objection(problem: Problem, automatic: bool = False) -> str | None:
    parameters = problem.spec.parameters
    if not problem.spec.likelihood.normal_scale:
        return "the outcome is not plainly normal or log-normal"
    if parameters.linears[0].shrinkage:
        return "the horseshoe has too many scales"
    normal = sum(prior.normal is not None for prior in parameters.top[parameters.spans[0]])
    if len(parameters.top) - normal > MOST_KEPT:
        return f"more than {MOST_KEPT} parameters are scales, or have priors that are not normal"
    order = Order.of(problem)
    if order.numbers > MOST_TABLE:
        return "the crossed factors have too many levels"
    if automatic and parameters.blocks and 3 * order.cost > _nuts_cost(problem):
        return "its dense matrix is too large to beat NUTS"
    return None


def _nuts_cost(problem: Problem) -> float:
    """A rough count of the nanoseconds for one draw."""
    columns = problem.columns[0].raw.shape[1] / 4 + sum(2 * g.Z.shape[1] for g in problem.groups)
    return 20 * len(problem.rows) * (2 + columns) + 5e5


def sample(problem: Problem, request: Request) -> Result:
    fit = starts.least_squares(problem)
    marginal, pooled = Marginal(problem, fit), starts.pool(problem, fit)
    modes = _modes(marginal, pooled, fit) if len(marginal.space) else []
    if modes and problem.effects:
        _check_rounding(problem, marginal.rounding(modes[0].centre))
    if len(marginal.space):
        drawn = resample(marginal.log_density, modes, marginal.space, request)
    else:  # with known errors and normal priors, the posterior is normal
        evidence = marginal.log_density(np.zeros((1, 0))).repeat(request.size)
        attrs = {"log_evidence": evidence[0], "log_evidence_error": 0.0}
        drawn = Resampled(np.zeros((1, 0)), np.zeros(request.size, int), evidence, attrs)
    point = marginal.complete(drawn.points, drawn.picks, request.rng, request.effects)
    warnings = findings(problem, pooled, modes)
    return Result(point, {"lp": drawn.log_density}, drawn.attrs, warnings)


def _check_rounding(problem: Problem, rounding: float) -> None:
    if rounding > ROUNDING * MOST_RATIO**2 * problem.weights.sum():
        raise ModelError(
            f"The groups differ by over {MOST_RATIO:,} times the scatter within them, which is "
            "more than can be fitted. Model each group's mean, or the rows' gaps from those means."
        )
    if rounding > MOST_ROUNDING:
        raise CheckFailed("groups differ by so much more than rows that rounding would blur sigma")


def _modes(marginal: Marginal, pooled: starts.Pooled, fit: starts.LeastSquares) -> list[peaks.Peak]:
    space, parameters, kept = marginal.space, marginal.parameters, marginal.kept
    firsts = [first_scales(marginal.problem, k, fit.noise) for k in range(len(parameters.blocks))]
    hyper = np.concatenate([np.zeros(0), *firsts])
    errors = np.append(pooled.errors, hyper / 4)[kept]
    data_side, *prior_sides = (
        space.unconstrain(np.append(values, hyper)[kept], errors) for values in pooled.sides(kept)
    )
    scales = np.arange(len(marginal.odd), len(kept))
    odd, root = slice(len(marginal.odd)), np.diag(errors)
    root[odd, odd] = marginal.odd_root
    root /= np.diag(space.jacobian(data_side))[:, None]
    root[space.bounded] /= np.maximum(2 * np.linalg.norm(root[space.bounded], axis=1), 1)[:, None]
    moved = [peaks.best_scales(marginal.log_density, x, scales) for x in prior_sides]
    return peaks.find(marginal.log_density, [data_side, *moved], root, scales)
