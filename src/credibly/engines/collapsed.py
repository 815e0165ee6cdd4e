"""The collapsed engine: sample a normal model's few scales, then the rest in closed form."""

import numpy as np
from scipy import special

from credibly.engines.contract import Request, Result
from credibly.errors import CheckFailed, ModelError
from credibly.inference.approximation import Approximation
from credibly.inference.importance.resampling import Resampled
from credibly.inference.latent import costly, dependent, few_rows, process
from credibly.inference.latent.marginal import MOST_KEPT, ROUNDING, Marginal, obstacle
from credibly.inference.latent.reduction import Order
from credibly.inference.latent.stand_ins import StandIns, corrected
from credibly.inference.modes import marginal_modes, starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.model import Point
from credibly.model.dependence import errors_of, times_of
from credibly.terms import Field
from credibly.terms.errors import Errors

OPTIONS = ()
KNOWS = (Errors,)
MOST_ROUNDING = 2  # in the log density, by a bound that is far above the usual error
FIXED_COST = 5e5  # nanoseconds of a draw by NUTS, however small the model
MOST_RATIO = 500_000  # of the groups' sd to sigma


def objection(problem: Problem, automatic: bool = False) -> str | None:
    if why_not := obstacle(problem):
        return why_not
    if errors_of(problem.spec):
        return dependent.obstacle(problem)
    if any(own.block.covariance in ("dense", "spectral") for own in problem.spec.parameters.blocks):
        return None  # a Gaussian process's scales are too tied to its effects for NUTS
    if not (automatic and problem.effects):
        return None
    cost = 3 * (few_rows.cost(problem) if few_rows.suits(problem) else Order.of(problem).cost)
    if cost > FIXED_COST and cost > _nuts_cost(problem.with_sparse_fields()):
        return "its dense matrix is too large to beat NUTS"
    return None


def _nuts_cost(problem: Problem) -> float:
    """A rough count of the nanoseconds for one draw. Far more effects than rows mix slowly."""
    columns = problem.columns[0].raw.shape[1] / 4 + sum(2 * g.Z.shape[1] for g in problem.groups)
    fields = (own.block for own in problem.spec.parameters.blocks if isinstance(own.block, Field))
    ties = sum(own.whitening.nnz for own in fields if own.whitening is not None)
    cost = 20 * (len(problem.rows) * (2 + columns) + 8 * ties) + FIXED_COST
    return cost * (3 if problem.effects > 2 * len(problem.rows) else 1)


def _kind(problem: Problem) -> type[Marginal]:
    if errors_of(problem.spec):
        return dependent.DependentMarginal
    return few_rows.FewRows if few_rows.suits(problem) else process.kind_for(problem) or Marginal


def sample(problem: Problem, request: Request) -> Result:
    """Coefficients whose stand-in priors prove unfaithful are drawn again, beside the scales."""
    fit, exact = starts.least_squares(problem), list[int]()
    pooled, errors, kind = starts.pool(problem, fit), errors_of(problem.spec), _kind(problem)
    while True:
        stand_ins = StandIns(problem, exact)
        marginal = kind(problem, fit, stand_ins.priors)
        if len(marginal.space) > MOST_KEPT:
            raise CheckFailed("too many coefficients lie in the tails of their priors")
        modes, visited = marginal_modes.search(marginal, pooled, fit.noise)
        if modes and problem.effects:
            _check_rounding(problem, marginal.rounding(modes[0].centre))
        drawn, point = _drawn(marginal, modes, request)
        log_ratios = stand_ins.log_ratios(point.top_level)
        # The true priors may favour a place that the stand-ins leave without a draw.
        elsewhere = (stand_ins.log_ratios(_pilot(marginal, x, request.rng)) for x in visited)
        if not (unfaithful := stand_ins.unfaithful(log_ratios, *elsewhere)):
            break
        exact += unfaithful
    log_weights = log_ratios.sum(axis=1)
    sources = corrected(point, log_weights, request.rng)
    evidence = drawn.attrs["log_evidence"] + special.logsumexp(log_weights, b=1 / request.size)
    stats = {"lp": (drawn.log_density + log_weights)[sources]}
    attrs = drawn.attrs | {"log_evidence": evidence}
    if not errors:
        return Result(point, stats, attrs, cautions(problem, pooled, modes))
    values = problem.spec.parameters.report(point, marginal.report(point))
    return Result(values, stats, attrs, cautions(problem, _less_sure(problem, pooled), modes))


def _less_sure(problem: Problem, pooled: starts.Pooled) -> starts.Pooled:
    """A whole series may say no more than one row, and its scatter is not its innovations'."""
    series = len(np.unique(times_of(problem.spec, problem.rows).series))
    errors = pooled.errors * np.sqrt(len(problem.rows) / series)
    errors[problem.spec.parameters.spans[0].stop :] *= 1e6
    return pooled._replace(errors=errors)


def _drawn(
    marginal: Marginal, modes: list[Approximation], request: Request
) -> tuple[Resampled, Point]:
    if len(marginal.space):
        return costly.draw(marginal, modes, request.size, request.rng, request.effects)
    # With known errors and normal priors, the posterior is normal.
    evidence = marginal.log_density(np.zeros((1, 0))).repeat(request.size)
    attrs = {"log_evidence": evidence[0], "log_evidence_error": 0.0}
    drawn = Resampled(np.zeros((1, 0)), np.zeros(request.size, int), evidence, attrs)
    return drawn, marginal.complete(drawn.points, drawn.picks, request.rng, request.effects)


def _pilot(marginal: Marginal, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few draws of the top-level parameters, given the kept ones."""
    return marginal.complete(x[None], np.zeros(32, int), rng, largest=False).top_level


def _check_rounding(problem: Problem, rounding: float) -> None:
    if rounding > ROUNDING * MOST_RATIO**2 * problem.weights.sum():
        raise ModelError(
            f"The groups differ by over {MOST_RATIO:,} times the scatter within them, which is "
            "more than can be fitted. Model each group's mean, or the rows' gaps from those means. "
            "If some rows are copies of others, drop them."
        )
    if rounding > MOST_ROUNDING:
        raise CheckFailed("groups differ by so much more than rows that rounding would blur sigma")
