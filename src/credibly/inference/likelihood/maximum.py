"""A model's maximum likelihood, with its group effects integrated out."""

from dataclasses import replace

import numpy as np

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.inference.latent.marginal import obstacle
from credibly.inference.likelihood.ascent import Maximiser
from credibly.inference.likelihood.dependent import Dependent
from credibly.inference.likelihood.identification import Identification
from credibly.inference.likelihood.integrated import Collapsed, Integrated
from credibly.inference.likelihood.ungrouped import Glm, Ungrouped, is_glm
from credibly.inference.modes import starts
from credibly.inference.problem import Problem
from credibly.model import Point, Spec
from credibly.model.dependence import errors_of
from credibly.priors import REAL
from credibly.resources import check_memory, one_blas_thread
from credibly.terms.block import Field
from credibly.terms.errors import Errors


def maximum(spec: Spec, rows: Rows) -> float:
    """The highest log likelihood.

    It is minus infinity if the rows do not identify the model, and infinity if there is no peak.
    """
    problem = Problem.of(flattened(spec), rows)
    if not problem.spec.parameters.top_level:
        return float(problem.log_likelihood(Point(np.zeros((1, 0)), ()))[0])
    if not Identification(problem).whole:
        return -np.inf
    with np.errstate(all="ignore"), one_blas_thread():
        if is_linear(spec):
            fit, n = starts.least_squares(problem), problem.weights.sum()
            return float(fit.rows.constant - n / 2 * (1 + np.log(fit.root[-1, -1] ** 2 / n)))
        every = np.ones((1, len(problem.space)), bool)
        return float(maximiser_of(problem).maximise(every).log_likelihood[0])


def maximiser_of(problem: Problem) -> Maximiser:
    """For any subsets of the coefficients of a problem whose specification is `flattened`."""
    if errors_of(problem.spec):
        return Dependent(problem)
    sizes = sorted(int(np.prod(placed.block.shape)) for placed in problem.spec.parameters.blocks)
    if not sizes:
        return Glm(problem) if is_glm(problem) else Ungrouped(problem)
    if not obstacle(problem):
        return Collapsed(problem)
    check_memory(4 * sum(sizes[:-1]) ** 2, "The crossed groups' likelihood", "Compare fits by LOO.")
    return Integrated(problem)


def is_linear(spec: Spec) -> bool:
    """Whether least squares is the model's maximum likelihood, with one sigma to estimate."""
    plain = not spec.parameters.linears[0].terms and "se" not in spec.design.response.additions
    return bool(spec.likelihood.normal_scale) and plain


def flattened(spec: Spec) -> Spec:
    """Flat priors on the coefficients, and defaults elsewhere.

    Each slope is then its own top-level parameter, on a column that is only moved to mean zero.
    """
    others = [term for term in spec.parameters.others if not isinstance(term, Errors)]
    fields = [block for block, _, _ in spec.parameters.blocks if isinstance(block, Field)]
    unknown = [term.source for term in (*others, *(f for f in fields if f.heavy_tailed))]
    if unknown := ["a non-linear formula"] if spec.curve else unknown:
        raise ModelError(
            f"There is no maximum likelihood, and so no BIC or AIC, with {unknown[0]}. Weigh "
            'models with evidence="marginal", or compare fits by LOO.'
        )
    plain = replace(spec, center=True, given={})
    given = {
        label: "flat"
        for linear in plain.parameters.linears
        for label, prior in zip(linear.labels, linear.priors, strict=True)
        if getattr(prior, "support", None) == REAL
    }
    return replace(plain, given=given)
