"""The kinds of evidence, and which models each can weigh."""

from numbers import Real

import numpy as np

from credibly.averaging.candidates import Candidates
from credibly.averaging.criteria import CRITERIA
from credibly.averaging.g_priors import G_PRIORS
from credibly.averaging.least_squares import LeastSquares
from credibly.averaging.maximum_likelihood import MaximumLikelihood
from credibly.averaging.refitting import MarginalLikelihood
from credibly.averaging.scoring import Scorer
from credibly.errors import ModelError, listing, unknown
from credibly.inference.likelihood.maximum import is_linear
from credibly.regression import Model
from credibly.resources import one_blas_thread

EVIDENCES = (*CRITERIA, *G_PRIORS, "marginal")


def check_priors(model: Model, evidence: str, subject: str = "The model") -> None:
    """Refuse an evidence that would ignore the user's priors."""
    if evidence != "marginal" and model.spec.given:
        raise ModelError(
            f"{subject} has your own priors for {listing(model.spec.given)}, which "
            f'evidence={evidence!r} would ignore. Use evidence="marginal", or take them out.'
        )


def check_proper(model: Model, labels: list[str]) -> None:
    """A flat prior's arbitrary height cancels only between models that all have it."""
    if flat := [label for label in labels if not getattr(model.priors.get(label), "proper", True)]:
        raise ModelError(
            f"The flat prior on {listing(flat)} leaves the marginal likelihood undefined. Give a "
            "proper one, such as 'normal(0, 10)'."
        )


def scorer_of(
    candidates: Candidates, evidence: str, g: float | None, rng: np.random.Generator
) -> Scorer:
    model = candidates.model
    if not isinstance(evidence, str) or evidence not in EVIDENCES:
        if evidence == "stacking":
            raise ModelError("Stacking weighs fits. Pass a dict of them: {'name': idata, ...}.")
        raise unknown("evidence", evidence, EVIDENCES)
    if g is not None and (evidence != "g" or not isinstance(g, Real) or not 1e-6 < g < 1e100):
        raise ModelError(f"g= is a positive number, and goes with evidence='g'; it was {g!r}.")
    if evidence == "marginal":
        names = list(model.priors)
        check_proper(
            model, [n for n, k in zip(names, candidates.owners(names), strict=True) if k >= 0]
        )
        return MarginalLikelihood(candidates, rng)
    if is_linear(model.spec):
        return LeastSquares(candidates, rng, evidence, g)
    if evidence in G_PRIORS:
        raise ModelError(
            f"evidence={evidence!r} is for plain normal and log-normal models without group "
            "terms. Use 'bic', 'aic' or 'marginal'."
        )
    with one_blas_thread(), np.errstate(all="ignore"):
        return MaximumLikelihood(candidates, rng, evidence)
