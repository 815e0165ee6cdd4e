"""Choose how to weigh the candidate models, and whether to enumerate them or search them."""

from numbers import Real

import numpy as np

from credibly.averaging.candidates import Candidates
from credibly.averaging.criteria import CRITERIA
from credibly.averaging.least_squares import LeastSquares
from credibly.averaging.measures import G_PRIORS
from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.penalised import Penalised
from credibly.averaging.refitting import MarginalLikelihood
from credibly.averaging.scoring import Scorer
from credibly.averaging.search import Metropolis, search
from credibly.averaging.tally import NEGLIGIBLE, Found, Tally
from credibly.averaging.tree import Tree
from credibly.errors import ModelError, listing, unknown
from credibly.inference.likelihood.maximum import is_linear
from credibly.regression import Model
from credibly.resources import one_blas_thread, progress, slices

EVIDENCES = (*CRITERIA, *G_PRIORS, "marginal")
SEARCHES = ("auto", "enumerate", "mcmc")
TREE_TERMS = 36  # with more, a node's triangle costs more than fitting each model alone
TREE_MODELS = 2**26
PATIENT = 64  # times as many models as "auto" would enumerate, if the user insists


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
        return Penalised(candidates, rng, evidence)


def weigh(scorer: Scorer, prior: ModelPrior, how: str, size: int) -> Found:
    """The posterior over models, with `size` draws from it."""
    if not isinstance(how, str) or how not in SEARCHES:
        raise unknown("search", how, SEARCHES)
    candidates, linear = scorer.candidates, scorer if isinstance(scorer, LeastSquares) else None
    by_tree = linear and len(candidates) <= TREE_TERMS
    affordable = TREE_MODELS if by_tree else scorer.listed
    if how == "enumerate" and candidates.count > PATIENT * affordable:
        raise ModelError(
            f"These {len(candidates)} terms give too many models to enumerate; the limit is "
            f"{PATIENT * affordable:,}. Use search='mcmc', or set max_size=."
        )
    with one_blas_thread(), np.errstate(all="ignore"):
        if candidates.count > (affordable if how == "auto" else 1) and how != "enumerate":
            if not linear:
                return search(Metropolis(scorer, prior), scorer, prior, size)
            from credibly.averaging.tempered import TemperedGibbs

            return search(TemperedGibbs(linear, prior), scorer, prior, size)
        tally = Tally(len(candidates), size, scorer.rng)
        if linear and by_tree:
            found = Tree(linear, prior, tally).enumerate()
        else:
            found = _one_by_one(scorer, prior, tally)
    counts = {"models": tally.count, "unidentified": int(candidates.count) - tally.count}
    return found._replace(attrs={"search": "enumeration", **counts})


def _one_by_one(scorer: Scorer, prior: ModelPrior, tally: Tally) -> Found:
    """Weigh the most promising models first, and pass over those that are proven negligible."""
    candidates, highest_passed = scorer.candidates, -np.inf
    with progress(None, "Weighing models", int(candidates.count)) as bar:
        for masks in candidates.models():
            ceilings = scorer.ceiling(masks) + prior(masks)
            order = np.argsort(-ceilings, kind="stable")
            for part in slices(len(order), 1, scorer.batch):
                own = order[part]
                needed = ceilings[own] > tally.log_total + np.log(NEGLIGIBLE / candidates.count)
                highest_passed = ceilings[own[~needed]].max(initial=highest_passed)
                tally.count += int((~needed).sum())
                if len(batch := masks[own[needed]]):
                    scores = scorer.score(batch, tally.log_total - prior(batch))
                    tally.add(batch, scores.log_evidence + prior(batch), scores.moments)
                bar.update(len(own))
    found, sure = tally.found(), tally.scores >= highest_passed
    best, probability = found.best[sure], found.probability[sure]
    # The delta method, for evidence that has a Monte Carlo error of its own.
    error = np.linalg.norm((best - found.inclusion).T * probability * scorer.errors(best), axis=1)
    return found._replace(best=best, probability=probability, error=error)
