"""Has the outcome the family's shape: its skew, tails, dispersion, zeros and bounds?"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from credibly.diagnosis import rivals
from credibly.diagnosis.case import SLIGHT, Case
from credibly.diagnosis.findings import Evidence, Finding, means, rounded, share
from credibly.diagnosis.rivals import Contest
from credibly.diagnosis.spread import MOST_LEVELS
from credibly.diagnosis.working import Working
from credibly.families import registry
from credibly.families.supports import SUPPORTS

# Departures at which the distribution function is off by about two points in a hundred.
SLIGHT_SKEW, SLIGHT_TAILS, SLIGHT_DISPERSION, SLIGHT_SHARE = 0.35, 0.025, 0.15, 0.02
MILD = 2.0  # times those, up to which a misfit passes if no other family does better
LEAST_VARIANCE = 0.15  # that a statistic keeps, as a share, however closely it is fitted
FURTHEST = 4.0  # sds, so that no one row is taken for a shape
MEAN_SIZE = np.sqrt(2 / np.pi)  # of a standard normal
_GRID = np.linspace(-7, 7, 1401)
_MASS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


class Symptom(NamedTuple):
    score: float  # standard normal at most, under a right model
    size: float  # in multiples of what is slight
    text: str


def distribution(case: Case) -> Finding:
    if (quantiles := case.quantiles) is None or rivals.excuse(case):
        return rivals.excuse(case) or rivals.NO_RESIDUALS
    if case.sample.model.family.support == "ordered":
        return Finding("pass", "Each category has a threshold of its own, so any shape can fit.")
    ends = piles(case)
    symptoms = [*_bounds(case, ends), *_zeros(case), *_shape(case, quantiles.draws)]
    limit = -special.ndtri(case.alarm / len(symptoms) / 2)
    found = [own for own in symptoms if abs(own.score) > limit and own.size > 1]

    def evidence() -> Evidence:
        return _against_normal(quantiles.draws)

    if not found and "distribution" not in case.settled and (own := _zeros_by_predictor(case)):
        return own
    if not found or "distribution" in case.settled:
        checked = "dispersion, zeros, skew" if len(quantiles.zero) else "bounds, skew"
        return Finding("pass", f"No misfit that matters was found in {checked} or tails.", evidence)
    skew = _skew(quantiles.draws)
    side = int(np.sign(skew)) * (abs(skew) > SLIGHT_SKEW)
    rival, gain = Contest(case, side, ends).best()
    text = " ".join(own.text for own in found[:2])
    strength = max(own.score**2 for own in found)
    if _has_two_modes(case) and (rival is None or _has_two_modes(rival.case(case))):
        return Finding("fail", text, evidence, strength / 2, strength, _as_mixture)
    if rival is None and not case.hurried and max(own.size for own in found) < MILD:
        return Finding("pass", f"{text} That is mild, and no other family fits better.", evidence)
    if rival is None:
        return Finding("fail", text, evidence, 0, strength, lambda own: own.mending("distribution"))
    if gain >= 1 and not rival.left:
        text += (
            f" The {rival.family.name} family fits better, by {rounded(gain)} in log likelihood."
        )
    return Finding("fail", text, evidence, gain, strength, rival.case, rival.family.name)


def _has_two_modes(case: Case) -> bool:
    """Whether measurements have tails so light that a mixture is what would fit them."""
    assert case.quantiles is not None
    scores, sample = case.quantiles.draws, case.sample
    measured = sample.model.family.support in ("real", "positive") and (sample.y % 1).any()
    return measured and np.abs(scores).mean() / scores.std() > MEAN_SIZE + 2 * SLIGHT_TAILS


def _as_mixture(case: Case) -> Case:
    part = "lognormal" if case.proposal.family.support == "positive" else "normal"
    mixture = registry.find(f"mixture({part}, {part})")
    return case.mending("distribution", lambda own: own.with_family(mixture))


def _score(
    terms: np.ndarray, variances: np.ndarray | float, weights: np.ndarray, skew: float = 0
) -> float:
    """The sum of (draws, rows) terms whose mean is zero, as a normal score.

    Under one draw, the sum has its nominal variance. Averaging over the draws removes the part that
    lies between them (the law of total variance), which is what fitting has used up. `skew` is that
    of one term, for the cube-root transform of Wilson and Hilferty.
    """
    sums = terms @ weights / np.sqrt(np.sum(weights**2 * variances) + 1e-300)
    between = sums.var()
    score = sums.mean() / np.sqrt(max(1 - between, LEAST_VARIANCE) + between / len(sums))
    if abs(skew := skew / np.sqrt(len(weights))) < 1e-6:
        return float(score)
    return float(6 / skew * (np.cbrt(1 + skew * score / 2) - 1) + skew / 6)


def _moment(
    case: Case, scores: np.ndarray, function: Callable[[np.ndarray], np.ndarray], degree: int
) -> float:
    """The score of a function of the residuals, less its part in their powers up to `degree`."""
    grid = _GRID.clip(-FURTHEST, FURTHEST)
    lower = np.polyfit(grid, function(grid), degree, w=np.sqrt(_MASS))

    def term(z: np.ndarray) -> np.ndarray:
        return function(z) - np.polyval(lower, z)

    variance, third = (_MASS @ term(grid) ** power for power in (2, 3))
    terms = term(scores.clip(-FURTHEST, FURTHEST))
    return _score(terms, variance, case.sample.weights, third / variance**1.5)


def _skew(scores: np.ndarray) -> float:
    return float(np.mean((scores - scores.mean()) ** 3) / scores.std() ** 3)


def _shape(case: Case, scores: np.ndarray) -> Iterator[Symptom]:
    name, variance = case.sample.outcome, scores.var()
    ratio = variance if case.has_free_scatter else case.working.dispersion
    text = f"The variance of {name} is {rounded(ratio)} times what the family allows."
    size = abs(np.log(variance)) / SLIGHT_DISPERSION
    yield Symptom(_moment(case, scores, np.square, 1), size, text)
    # Skew and tails are those of the residuals at their own centre and scale.
    scores = (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)
    skew, size = _skew(scores), np.abs(scores).mean() - MEAN_SIZE
    side = "right" if skew > 0 else "left"
    text = f"The residuals are skewed to the {side} (skew {skew:.1f}, where 0 is expected)."
    yield Symptom(_moment(case, scores, lambda z: z * np.abs(z), 2), abs(skew) / SLIGHT_SKEW, text)
    kurtosis = np.mean(scores**4)
    text = (
        f"The residuals have {'heavier' if size < 0 else 'lighter'} tails than the family "
        f"(kurtosis {kurtosis:.1f}, where 3 is expected)."
    )
    yield Symptom(_moment(case, scores, np.abs, 2), max(-size, size / 2) / SLIGHT_TAILS, text)


def _zeros(case: Case) -> Iterator[Symptom]:
    assert case.quantiles is not None
    sample, chances = case.sample, case.quantiles.zero
    if len(chances) and not sample.model.spec.likelihood.censored:
        zeros, weights = sample.y == 0, sample.weights
        seen, expected = (np.average(own, weights=weights) for own in (zeros, chances.mean(axis=0)))
        # A few zeros where next to none are expected are a matter of tails.
        variances = (chances * (1 - chances)).mean(axis=0) + 1 / len(zeros)
        text = f"{share(seen)} of the outcomes are zero, where the model expects {share(expected)}."
        yield Symptom(
            _score(zeros - chances, variances, weights), abs(seen - expected) / SLIGHT_SHARE, text
        )


def _zeros_by_predictor(case: Case) -> Finding | None:
    """Whether a family's own share of zeros changes with a predictor."""
    assert case.quantiles is not None
    sample, shares = case.sample, {*case.sample.model.family.parameters} & {"zi", "hu"}
    usable = [x for x in sample.predictors if x.levels is None or x.distinct <= MOST_LEVELS]
    usable = [x for x in usable if ("zeros", x) not in case.settled]
    if not (shares and usable and len(case.quantiles.zero)):
        return None
    (key,), chances = shares, case.quantiles.zero.mean(axis=0).clip(0.01, 0.99)
    variances, gaps = chances * (1 - chances), (sample.y == 0) - chances
    known = (
        [sample.predictive.rows.matrices[key].X] if key in sample.predictive.rows.matrices else []
    )
    known += [x.columns for x in sample.predictors if x not in usable]
    working = Working.plain(gaps / variances, known, case.working.seed)
    working = working.transformed(sparse.diags_array(np.sqrt(variances)))
    alarm = case.alarm / len(usable) / 2
    tests = working.tests((x.columns for x in usable), alarm)
    test, x = min(zip(tests, usable, strict=True), key=lambda own: own[0].p)
    if test.p > alarm or test.excess < SLIGHT**2 * len(sample):
        return None
    table = means(100 * gaps, x.binned(8))
    text = (
        f"The share of zeros changes with {x.name}, by up to {np.ptp(table['value']):.0f} "
        "percentage points more than the model allows."
    )
    return Finding(
        "fail",
        text,
        lambda: Evidence("means", table, x.name, "zeros seen − expected, in points"),
        test.excess / 2,
        test.chi2,
        lambda case: case.mending(("zeros", x), lambda own: own.with_terms([(x.node,)], key=key)),
    )


def piles(case: Case) -> tuple[float | None, float | None]:
    """The least and greatest outcomes, if far more rows have them than any value near them."""
    likelihood, (values, counts) = (
        case.sample.model.spec.likelihood,
        np.unique(case.sample.y, return_counts=True),
    )
    atoms = SUPPORTS[likelihood.family.support].zeros or not likelihood.family.built_in
    if likelihood.discrete or likelihood.censored or atoms or len(values) <= rivals.MOST_CATEGORIES:
        return None, None
    least = max(6, 2 * SLIGHT_SHARE * counts.sum())
    lower, upper = (
        float(v[0]) if c[0] >= max(least, 3 * c[1:4].max() + 3) else None
        for v, c in ((values, counts), (values[::-1], counts[::-1]))
    )
    return lower, upper


def _bounds(case: Case, ends: tuple[float | None, float | None]) -> Iterator[Symptom]:
    """Outcomes that pile up at an end, or predictions where the data cannot go."""
    sample, y = case.sample, case.sample.y
    for end in (own for own in ends if own is not None):
        text = f"{share(np.mean(y == end))} of the outcomes are exactly {end:g}, as if at a limit."
        yield Symptom(10.0, np.mean(y == end) / SLIGHT_SHARE, text)
    if y.min() < 0 or sample.model.family.support != "real" or case.settled:
        return
    if sample.model.spec.likelihood.censored:
        return
    upper = 1 if y.max() <= 1 else np.inf
    beyond = sample.predictive.stack(lambda c: ((d := c.draws()) < 0).mean(0) + (d > upper).mean(0))
    where = "below zero" if upper > 1 else "outside 0 to 1"
    text = f"The model puts {share(beyond.mean())} of its predictions {where}, where no outcome is."
    chance = np.log1p(-beyond.clip(max=0.99)).sum()  # that no row would fall there
    yield Symptom(float(-special.ndtri_exp(min(chance, -0.7))), beyond.mean() / SLIGHT_SHARE, text)


def _against_normal(scores: np.ndarray) -> Evidence:
    """The residuals' quantiles, and a band that holds 98% of each under a right model."""
    count = scores.shape[1]
    reach = special.ndtri(1 - 0.5 / count)
    ranks = np.unique(
        (special.ndtr(np.linspace(-reach, reach, 41)) * count + 0.5).round().astype(int)
    )
    ranks = ranks.clip(1, count)
    lower, x, upper = (
        special.ndtri(special.betaincinv(ranks, count + 1 - ranks, p)) for p in (0.01, 0.5, 0.99)
    )
    value = np.sort(scores, axis=1)[:, ranks - 1].mean(axis=0)
    table = pd.DataFrame({"x": x, "value": value, "lower": lower, "upper": upper, "line": ""})
    return Evidence("band", table, "expected residual, in sds", "observed residual", expected=None)
