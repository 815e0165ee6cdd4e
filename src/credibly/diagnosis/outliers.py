"""Do a few rows that the model cannot explain decide its answer?"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from credibly.design import MAIN
from credibly.diagnosis import rivals
from credibly.diagnosis.case import Case
from credibly.diagnosis.findings import Evidence, Finding, series
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.rivals import Contest, Rival
from credibly.diagnosis.working import Test, Working
from credibly.families import mixture
from credibly.families.supports import SUPPORTS

FEW, MOST_SUSPECTS = 0.1, 60  # as a share of the rows, and in number
SLIGHT_SHIFT = 1.0  # of a coefficient, in its standard errors
SLIGHT_WIDENING = 1.15  # of the intervals
WELL_WITHIN = 0.8  # of the limit on a residual
MOST_SHOWN = 1500


def outliers(case: Case) -> Finding:
    """Suspects are left out together, so that they cannot mask one another."""
    sample, working = case.sample, case.working
    if "outliers" in case.settled or working.freedom < 10:
        return Finding("not settled", "There are too few rows to tell which are unusual.")
    if case.quantiles is None and not sample.model.spec.design.response.levels:
        return rivals.NO_RESIDUALS
    scores, limit = _scores(case)
    odd = np.flatnonzero(np.abs(scores) > limit)

    def evidence() -> Evidence:
        shown = np.union1d(odd, np.arange(0, len(scores), 1 + len(scores) // MOST_SHOWN))
        columns = {
            "x": sample.places[shown],
            "value": scores[shown],
            "lower": -limit,
            "upper": limit,
        }
        return Evidence("band", pd.DataFrame(columns).assign(line=""), "row", "residual, in sds")

    if not len(odd):
        return Finding(
            "pass", "No row lies further from its prediction than chance allows.", evidence
        )
    if len(odd) > FEW * len(scores):
        return Finding("pass", "The rows that fit badly are too many to be outliers.", evidence)
    odd = odd[np.argsort(-np.abs(scores[odd]))][:MOST_SUSPECTS]
    without = working.with_columns(_indicators(len(working), odd))
    name, shift = _largest_shift(case, without)
    widening = np.linalg.norm(working.residuals) / (np.linalg.norm(without.residuals) + 1e-300)
    widening *= np.sqrt(without.freedom / working.freedom)
    widening = widening if case.has_free_scatter and sample.model.family.name != "student_t" else 1
    shift, widening = float(shift * widening), float(widening)
    labels = [*map(str, dict.fromkeys(sample.model.frame.index[sample.places[odd]]))]
    rows = f"Row{'s' * (len(labels) > 1)} {series(labels, 5)} {'lie' if labels[1:] else 'lies'}"
    if shift < SLIGHT_SHIFT and widening < SLIGHT_WIDENING:
        return Finding(
            "pass", f"{rows} far out, but the estimates hardly depend on that.", evidence
        )
    effects = [f"moves {name} by {shift:.1f} standard errors"] * (shift >= SLIGHT_SHIFT)
    effects += [f"makes the scatter {widening:.1f} times as large"] * (widening >= SLIGHT_WIDENING)
    text = f"{rows} far from what the other rows predict, which {series(effects)}. Check the data."
    chi2 = float(working.residuals @ working.response - without.residuals @ without.response)
    rival = Contest(case).best(rivals.ROBUST)[0]

    def mended(case: Case) -> Case:
        cleaned = case.refitted(case.working.with_columns(_indicators(len(working), odd)))
        if (own := case.quantiles) is not None:
            kept = np.isin(np.arange(len(working)), odd, invert=True)
            cleaned = replace(
                cleaned, quantiles=case.rescaled(own.draws * kept, own.mildest * kept)
            )
        changes = [rival.applied] if rival else []
        if _are_high_counts(case, scores[odd]) and not (rival and _absorbs(rival, case)):
            changes.insert(0, _contaminated)
        return cleaned.mending("outliers", *changes)

    gain = case.gain(Test(0, chi2, len(odd)), len(odd) * np.log(len(working)))
    return Finding("fail", text, evidence, gain, chi2, mended, rival.family.name if rival else "")


def _are_high_counts(case: Case, scores: np.ndarray) -> bool:
    return case.proposal.family.name in ("poisson", "negative_binomial") and scores.min() > 0


def _absorbs(rival: Rival, case: Case) -> bool:
    """Whether no row is unusual under that family. A mere pass may not outlast the refit."""
    scores, limit = _scores(rival.case(case))
    return np.abs(scores).max() < WELL_WITHIN * limit


def _contaminated(proposal: Proposal) -> Proposal:
    """No family of counts has a tail like Student's t, so the far rows get one of their own."""
    both = proposal.with_family(mixture(proposal.family, "negative_binomial"))
    return both.with_side("mu2", replace(proposal.main, terms=((),), bars=()))


def _indicators(size: int, rows: np.ndarray) -> np.ndarray:
    """A coefficient for a row of its own is the same as leaving it out."""
    return (np.arange(size)[:, None] == rows).astype(float)


def _scores(case: Case) -> tuple[np.ndarray, float]:
    """Each row's residual in robust sds, and the size that one among so many seldom reaches."""
    working, rows = case.working, len(case.working)
    tail = case.alarm / rows / 2
    if case.quantiles is None:  # the chance of a category as unlikely as the one seen
        chances = case.sample.predictive.stack(lambda chunk: chunk.logp().mean(axis=0))
        return -special.ndtri_exp(np.minimum(chances, -0.7)), -special.ndtri(tail)
    seen, residuals, kept = case.quantiles.mildest, working.residuals, 1 - working.leverage
    count = int(np.clip(FEW * rows, 2, MOST_SUSPECTS)) // 2
    pull = np.abs(residuals) / kept * np.sqrt(working.leverage)
    suspects = np.union1d(*(np.argsort(-own)[:count] for own in (np.abs(seen), pull)))
    left = working.project(_indicators(rows, suspects))
    covariance = np.linalg.inv(left[suspects] + 1e-6 * np.eye(len(suspects)))
    deleted = covariance @ residuals[suspects]
    change = -left @ deleted
    change[suspects] += deleted
    change /= working.noise
    # In a long tail, the quantile residual moves less than the working one.
    moved = seen + change * np.minimum(1, (np.abs(seen) + 0.5) / (np.abs(residuals) + 0.5))
    errors = np.sqrt(kept)
    errors[suspects] = np.sqrt(np.diag(covariance))
    if case.sample.model.spec.likelihood.discrete:
        scale = _scale((case.quantiles.draws[0] + moved - seen) / errors)
        return moved / errors / max(scale, 1), -special.ndtri(tail)
    scale = _scale(moved / errors) if case.has_free_scatter else 1.0
    if (
        case.sample.model.spec.likelihood.censored
        or SUPPORTS[case.sample.model.family.support].zeros
    ):
        scale = max(scale, _scale(case.quantiles.draws[0]))
    # The median absolute deviation has 37% of the sd's efficiency.
    return moved / errors / scale, -special.stdtrit(0.37 * working.freedom, tail)


def _scale(scores: np.ndarray) -> float:
    """A robust sd, which ties cannot take to zero."""
    sizes = np.quantile(np.abs(scores - np.median(scores)), [0.5, 0.8])
    return float(max((sizes / special.ndtri([0.75, 0.9])).max(), 1e-9))


def _largest_shift(case: Case, without: Working) -> tuple[str, float]:
    labels = case.sample.model.spec.design.predictors[MAIN].labels
    (before, _), (after, errors) = case.working.coefficients(), without.coefficients()
    shifts = np.abs(before[: len(labels)] - after[: len(labels)]) / (errors[: len(labels)] + 1e-300)
    names = ["the average" if own == "Intercept" else own for own in labels]  # it is centred here
    return (names[shifts.argmax()], float(shifts.max())) if names else ("", 0.0)
