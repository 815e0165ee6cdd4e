"""What the data alone say, and where to start looking for the posterior's modes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from credibly.inference import exact_fits
from credibly.inference.algebra.qr import invert_triangle, triangle
from credibly.inference.approximation import weighty
from credibly.inference.direct import Direct
from credibly.inference.latent import laplace
from credibly.inference.latent.normal_rows import NormalRows
from credibly.inference.modes import hills, likelihood_modes
from credibly.inference.problem import WEAK, Problem
from credibly.model import Point
from credibly.priors import POSITIVE, REAL, Prior, univariate

COLLAPSED = 1e4  # times below or above its default median: a scale, or a precision
SUSPECT = 0.02  # a prior that gives the estimate less than this tail probability may hide a mode


class LeastSquares(NamedTuple):
    """A normal model's rows without its groups."""

    rows: NormalRows
    root: np.ndarray  # R of the QR decomposition of the scaled [X, y]
    coefficients: np.ndarray
    sigma: float
    noise: float  # a typical row's residual sd


class Pooled(NamedTuple):
    """The population parameters, estimated without groups and with next to no prior."""

    values: np.ndarray
    errors: np.ndarray
    priors: Sequence[Prior]
    unbounded: np.ndarray  # the coefficients along which the likelihood rises for ever
    starts: Sequence[np.ndarray] = ()  # the modes of a curve without its groups

    def tails(self, inflation: float = 1.0) -> np.ndarray:
        """How probable each prior makes an estimate as far out as this (Box 1980)."""
        found = np.ones(len(self.values))
        for index, prior in enumerate(self.priors):
            if (
                prior.proper
                and not self.unbounded[index]
                and not _near_default(prior, self.values[index])
            ):
                found[index] = _tail(prior, self.values[index], inflation * self.errors[index])
        return found

    def sides(self, free: Sequence[int]) -> Iterator[np.ndarray]:
        """The data's side; then each suspect parameter, and all of them, on the prior's side."""
        yield self.values
        tails = self.tails()
        suspects = [j for j in np.argsort(tails) if tails[j] < SUSPECT and j in free]
        for moved in [*([j] for j in suspects[:4]), *([suspects] if len(suspects) > 1 else [])]:
            values = self.values.copy()
            values[moved] = [self.priors[j].median for j in moved]
            yield values


def _near_default(prior: Prior, value: float) -> bool:
    """A default can make a mode of its own only for a coefficient that lies in its tail."""
    centre, scale = prior.arguments.get("mu", 0), prior.arguments.get("sigma", np.inf)
    return prior.default and (prior.support != REAL or abs(value - centre) < 3 * scale)


def _tail(prior: Prior, value: float, error: float) -> float:
    if prior.normal:
        mean, tightness = prior.normal
        return special.ndtr(-abs(value - mean) / np.hypot(error, 1 / tightness))
    there, middle = prior.logp(np.array([value, prior.median]))
    if there > middle - 3:  # a wide prior on a scale has little mass near zero, but no pull from it
        return 1.0
    below = special.ndtr((value - prior.sample) / error).mean()
    return min(below, 1 - below)


def least_squares(problem: Problem) -> LeastSquares:
    own, normal = problem.columns[0], NormalRows.of(problem)
    root, width = normal.triangle(own.raw, own.turn), own.turn.shape[1]
    spread, known = problem.spec.parameters.linears[0].spread, "se" in problem.rows.data
    penalty = np.column_stack([own.ridge, own.ridge @ _first_coefficients(problem)[:width]])
    solved = triangle(root, 1e-4 * (1.0 if known else spread) * penalty)
    coefficients = linalg.solve_triangular(solved[:-1, :-1], solved[:-1, -1], check_finite=False)
    left = problem.weights.sum() - width
    if known:
        return LeastSquares(normal, root, coefficients, 1.0, spread)
    exact = abs(root[-1, -1]) <= 1e-14 * np.linalg.norm(root[:, -1])
    if exact and left > 1 and problem.space.lower[-1] == 0:
        raise exact_fits.refusal(problem)
    sigma = max(abs(root[-1, -1]) / np.sqrt(left), 1e-14 * spread) if left > 1 else spread
    return LeastSquares(normal, root, coefficients, sigma, sigma)


def _has_collapsed(problem: Problem, values: np.ndarray) -> bool:
    scalars = values[problem.spec.parameters.scalar_span]
    pairs = zip(scalars, _scalar_defaults(problem), strict=False)
    ratios = (value / prior.median for value, prior in pairs if prior.support == POSITIVE)
    return any(not 1 / COLLAPSED < ratio < COLLAPSED for ratio in ratios)


def _check_scatter(problem: Problem, mode: laplace.Mode) -> None:
    """A scale that has collapsed is no estimate if the columns give most outcomes exactly."""
    parameters, likelihood = problem.spec.parameters, problem.spec.likelihood
    values, main = problem.space.constrain(mode.centre), problem.columns[0]
    if likelihood.discrete or likelihood.levels or not _has_collapsed(problem, values):
        return
    y = exact_fits.on_link_scale(problem)
    gaps = np.abs(y - main.X @ values[parameters.spans[0]])
    nearest = np.argsort(gaps)[: np.isfinite(gaps).sum() // 2]
    root = triangle(np.column_stack([main.X, y])[nearest])
    if len(nearest) > len(root) and abs(root[-1, -1]) <= 1e-13 * np.linalg.norm(root[:, -1]):
        advice = " If many outcomes tie, use another family."
        raise exact_fits.refusal(problem, " in most rows", advice)


def _first_coefficients(problem: Problem) -> np.ndarray:
    """The coefficients at the centres of their default priors."""
    spec, guess = problem.spec, []
    for linear in spec.parameters.linears:
        defaults = spec.defaults.predictors[linear.key]
        beta, constant = np.zeros(len(linear.priors)), defaults.centring.constant
        texts = defaults.coefficients[constant]
        beta[constant] = [univariate(text).arguments["mu"] for text in texts]
        guess.append((linear.centring @ beta)[linear.free])
    return np.concatenate(guess)


def _first_guess(problem: Problem) -> np.ndarray:
    """Those, the scalars' default medians, and thresholds that give the categories' shares."""
    guess = [*_first_coefficients(problem), *(prior.median for prior in _scalar_defaults(problem))]
    counts = problem.category_counts + 0.5
    return np.append(guess, special.logit(counts.cumsum()[:-1] / counts.sum()))


def _scalar_defaults(problem: Problem) -> list[Prior]:
    spec, found = problem.spec, []
    for name, given in spec.parameters.scalars.items():
        default = univariate(spec.defaults.parameters[name])
        proper = next(p for p in (default, given, univariate("normal(0, 10)")) if p.proper)
        found.append(proper.within(spec.defaults.ranges[name], name))
    return found


def pool(problem: Problem, fit: LeastSquares | None = None, priors: bool = False) -> Pooled:
    """The estimate without groups. With `priors`, the coefficients' own priors count."""
    if problem.spec.curve:
        return _of_curve(problem)
    if not problem.spec.likelihood.normal_scale:
        return _climbed_centred(problem, priors)
    own, fit = problem.space.priors, fit or least_squares(problem)
    root = invert_triangle(triangle(fit.root[:, :-1] / fit.sigma, problem.columns[0].ridge))
    spare = max(problem.weights.sum() - len(root), 0.01)
    errors = np.append(np.linalg.norm(root, axis=1), fit.sigma / np.sqrt(2 * spare))
    values = np.append(fit.coefficients, fit.sigma)
    return Pooled(values[: len(own)], errors[: len(own)], own, np.zeros(len(own), bool))


def _of_curve(problem: Problem) -> Pooled:
    """Nothing but the priors says where a non-linear formula's parameters lie."""
    model, own = Direct(problem, effects=False), problem.space.priors
    if not (peaks := model.rough_modes()):
        raise laplace.Infeasible(
            "The non-linear formula gives these rows no probability at any value that its priors "
            "suggest. Check the formula, and that it stays within the range of the family."
        )
    values = [model.space.constrain(peak.centre)[: len(own)] for peak in peaks]
    return Pooled(*model.estimates(peaks[0]), own, np.zeros(len(own), bool), values)


def _climbed_centred(problem: Problem, priors: bool) -> Pooled:
    """Thresholds are estimated at the predictors' means, where no ridge on them holds a slope."""
    parameters = problem.spec.parameters
    if problem.spec.center or not parameters.thresholds:
        return _climbed(problem, priors)
    centred = replace(problem, spec=replace(problem.spec, center=True))
    values, errors, _, unbounded, _ = _climbed(centred, priors)
    cuts, others = parameters.cuts, centred.spec.parameters.linears
    for here, there, slopes in zip(parameters.linears, others, parameters.spans, strict=True):
        if (moved := parameters.absorbed.get(here)) is not None:
            shifts = (here.uncentring - there.uncentring)[0, here.free]
            values[cuts] += moved * (shifts @ values[slopes])
            errors[cuts] = np.hypot(errors[cuts], moved * np.linalg.norm(shifts * errors[slopes]))
    return Pooled(values, errors, problem.space.priors, unbounded)


def _climbed(problem: Problem, priors: bool) -> Pooled:
    """A weak ridge keeps the estimate finite. One that gives way with the ridge is unbounded."""
    parameters, own = problem.spec.parameters, problem.space.priors
    count, unbounded = parameters.spans[-1].stop, np.zeros(len(own), bool)
    coefficients = own[:count] if priors else [univariate("flat")] * count

    def held(start: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """The estimate under a ridge, and a root of its covariance."""
        cut = univariate(f"normal(0, {1 / (WEAK * strength)})")
        cuts = [cut] * len(problem.spec.likelihood.thresholds)
        space = problem.space_of([*coefficients, *_scalar_defaults(problem), *cuts])
        mode = laplace.climb(problem, space, space.unconstrain(start, 0.1), pooled=strength)
        return space.constrain(mode.centre), space.jacobian(mode.centre) @ mode.root

    values, root = held(guess := _first_guess(problem), 1)
    if (nearer := _outdone(problem, guess, values)) is not None:
        values, root = held(guess := nearer, 1)
    errors = np.linalg.norm(root, axis=1)
    ridge = linalg.block_diag(*(columns.ridge for columns in problem.columns))
    # The ridge may be what stopped a coefficient that went far, or that owes it any curvature.
    suspect = np.square(ridge @ root[:count]).sum(axis=1) > 0.01
    suspect |= np.abs(ridge @ (values - guess)[:count]) > 20 * WEAK
    last = values, errors
    for strength in (3e-2, 1e-3, 3e-5) if suspect.any() else ():
        further, root = held(last[0], strength)
        looser = np.linalg.norm(root, axis=1)
        gives = (looser > 2 * last[1]) | (np.abs(further - last[0]) > 2 * last[1])
        gives = suspect & (gives[:count] | _rises_beyond(problem, guess, further))
        last = further, looser
        # Far out, a climb also stops for want of slope, but then its errors are vast.
        clear = (np.abs(further - guess) > 2 * looser)[:count][suspect].any()
        if not gives.any() and (clear or not unbounded.any()):
            return Pooled(further, looser, own, np.zeros(len(own), bool))
        unbounded[:count] |= gives
    return Pooled(values, errors, own, unbounded)


def _outdone(problem: Problem, guess: np.ndarray, reached: np.ndarray) -> np.ndarray | None:
    """The guess with least squares' line and scatter, if that is likelier than a climb reached.

    On its way from a flat line, a climb can bend a tail to fit the slope, and be left there.
    """
    parameters, family, main = problem.spec.parameters, problem.spec.family, problem.columns[0]
    plain = (family.support, family.link) == ("real", "identity") and "sigma" in parameters.scalars
    if not plain or len(problem.rows) <= 2 * main.turn.shape[1]:
        return None
    y, values = problem.rows.y - main.offset, guess.copy()
    values[parameters.spans[0]] = line = np.linalg.lstsq(main.X, y)[0]
    at = parameters.scalar_span.start + [*parameters.scalars].index("sigma")
    values[at] = np.std(y - main.X @ line)
    here, there = problem.log_likelihood(Point(np.array([reached, values]), ()))
    return values if there > here else None


def _rises_beyond(problem: Problem, start: np.ndarray, values: np.ndarray) -> bool:
    """Whether the likelihood is higher still with coefficients and thresholds twice as far out."""
    parameters, twice = problem.spec.parameters, 2 * values - start
    scalars = slice(parameters.scalar_span.start, parameters.cuts.start)
    twice[scalars] = values[scalars]
    here, there = problem.log_likelihood(Point(np.array([values, twice]), ()))
    return bool(there > here)


def modes(problem: Problem, pooled: Pooled) -> list[laplace.Mode]:
    """The joint modes reached from the data's side, the priors' and afar, heaviest first."""
    space, found = problem.space, list[laplace.Mode]()
    for values in pooled.starts:
        hills.explore(found, problem, space.unconstrain(values))
    if found:
        hills.explore_unpooled(found, problem)
        return weighty(found)
    # The data set no limit on a threshold beside an unused category, either.
    loose = pooled.unbounded.any() or not problem.category_counts.all()
    guess = _first_guess(problem) if loose else pooled.values
    errors = np.where(pooled.unbounded, pooled.errors / 100, pooled.errors)
    for values in pooled._replace(values=guess).sides(range(len(space))):
        start, held = space.unconstrain(values, errors), values != guess
        hills.explore(found, problem, start, held=held)
    if not found:  # the user's priors rule out the data's own estimate
        medians = [p.median if p.proper else v for p, v in zip(space.priors, guess, strict=True)]
        found.append(laplace.climb(problem, space, space.unconstrain(np.array(medians), errors)))
    for start in likelihood_modes.other_starts(problem, found[0]):
        hills.explore(found, problem, start)
    hills.explore_unpooled(found, problem)
    found = weighty(found)
    _check_scatter(problem, found[0])
    return found
