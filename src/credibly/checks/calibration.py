"""Simulation-based calibration (Talts and others 2018), and power (Gelman and Carlin 2014)."""

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from credibly import engines
from credibly.checks.joint_simulation import simulator_of
from credibly.checks.refits import Failure, map_refits, model_to_refit
from credibly.checks.scores import log_likelihood
from credibly.checks.simulation import Simulator, ranges
from credibly.draws.tables import PROB, Table, tails
from credibly.errors import ModelError, check_count, unknown, warn
from credibly.model import Spec
from credibly.model.joint.likelihood import log_likelihood as joint_log_likelihood
from credibly.model.joint.spec import Joint
from credibly.posterior.predictive import Predictive
from credibly.regression import Model
from credibly.resources import Seed, generator

ALARM = 0.01  # the chance that a right engine fails a test anywhere in the table
DEGREES = 4  # of the polynomials that the rank test looks along
FEWEST = 20  # simulations at which its chi-squared distribution holds
BINS = 20
LIKELIHOOD = "log likelihood"
LIKELIHOOD_DRAWS = 32


def calibrate(
    model: Model,
    simulations: int = 200,
    truth: Mapping[str, float] | None = None,
    *,
    prob: float = PROB,
    method: str = "auto",
    draws: int = 500,
    chains: int = 2,
    executor: Executor | None = None,
    seed: Seed = None,
    **options: Any,
) -> pd.DataFrame:
    """Simulate data on the model's own design, refit, and see whether the intervals cover.

    Parameters
    ----------
    model
        A `Model`, or a fit of one. Its priors, centring and transforms serve every refit.
    simulations
        How many data sets to simulate.
    truth
        Values to simulate from, by name, for a power analysis. The other parameters come from
        their priors.
    prob
        The intervals' probability.
    method, draws, chains, **options
        For each refit, as in `Model.fit`.
    executor
        Any `concurrent.futures.Executor`. By default the machine's cores are used if that pays.

    Returns
    -------
    DataFrame
        A row for each parameter. `covered` is the share of intervals that held the truth, with its
        standard error `mcse`, and `width` is their median width. Without `truth`, `rank_p` tests
        whether the truth's ranks among the draws are uniform, and `verdict` reads both. With
        `truth`, `power` is the share of intervals that exclude zero, `mcse` is its standard error,
        and that of `covered` is `covered_mcse`. Among those intervals, `wrong_sign` is the share on
        the wrong side and `exaggeration` the mean of `|estimate / truth|`. `failed` counts refits
        that gave no draws, and `warned` those that would have warned; only the failed are left out.

    Examples
    --------
    >>> cr.calibrate(model, simulations=200, seed=1)
    >>> cr.calibrate(model, truth={"mom_iq": 0.2, "sigma": 18}, seed=1)
    """
    model = model_to_refit(model, "calibrate")
    if method not in ("auto", *engines.ENGINES):
        raise unknown("method", method, ["auto", *engines.ENGINES])
    fitting = {"draws": check_count("draws", draws), "chains": check_count("chains", chains)}
    simulator = simulator_of(model.spec, model.rows, truth)
    simulator.simulate(generator(0))  # a model that cannot simulate says so once, and at once
    study = _Study(
        model.spec, simulator, tails(prob), {"method": method, "options": options} | fitting
    )
    jobs = range(check_count("simulations", simulations))
    results = map_refits(_trial, study, jobs, seed=seed, executor=executor, label="Calibrating")
    trials = [result for result in results if not isinstance(result, Failure)]
    failures = Counter(result.message for result in results if isinstance(result, Failure))
    if not trials:
        raise ModelError(f"Every refit failed. {failures.most_common(1)[0][0]}")
    table = _table(study, trials)
    table["failed"], table["warned"] = failures.total(), sum(bool(t.warnings) for t in trials)
    table.attrs |= {
        "prob": prob,
        "simulations": simulations,
        "methods": dict(Counter(trial.method for trial in trials)),
        "failures": dict(failures.most_common(10)),
        "warnings": dict(Counter(w for t in trials for w in t.warnings).most_common(10)),
        "redrawn": sum(trial.tries > 1 for trial in trials),
    }
    _warn_of_faults(table)
    return table


@dataclass(frozen=True)
class _Study:
    spec: Spec
    simulator: Simulator
    tails: tuple[float, float]
    fitting: dict[str, Any]


class _Trial(NamedTuple):
    truth: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ranks: np.ndarray  # of each parameter, then of the log likelihood
    tries: int
    method: str
    warnings: tuple[str, ...]


def _trial(study: _Study, _: int, seed: int) -> _Trial:
    spec, rng = study.spec, generator(seed)
    actual, rows, tries = study.simulator.simulate(rng)
    result = engines.sample(spec, rows, seed=rng, **study.fitting)
    values = result.report(spec.parameters)
    truth, draws = spec.parameters.columns(actual)[0], spec.parameters.columns(values)
    if not np.isfinite(draws).all():
        raise ModelError("The draws are not all finite.")
    # A new draw falls below the k-th of n with probability k / (n + 1): Weibull's positions.
    lower, upper = np.quantile(draws, study.tails, axis=0, method="weibull")
    step = _thinning(len(draws), result.attrs.get("lowest_ess", len(draws)))
    few = {k: v[:: max(step, len(v) // LIKELIHOOD_DRAWS)] for k, v in values.items()}
    # Parameters' ranks cannot show an engine that ignores the data (Modrák and others 2023).
    both = {name: np.concatenate([actual[name], own]) for name, own in few.items()}
    with np.errstate(all="ignore"):
        fits = _log_likelihood(spec, rows, both)
    ranks = np.r_[rank(draws[::step], truth, rng), rank(fits[1:, None], fits[:1], rng)]
    method = result.attrs["method"]
    return _Trial(truth, draws.mean(axis=0), lower, upper, ranks, tries, method, result.warnings)


def _log_likelihood(spec: Any, rows: Any, values: dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(spec, Joint):
        return joint_log_likelihood(spec, values, rows)
    return log_likelihood(Predictive.of(Model.of(spec, pd.DataFrame(), rows), values, seed=0))


def _thinning(draws: int, effective: float) -> int:
    """A step at which draws are all but independent. Resampled copies lie side by side too."""
    return int(np.ceil(2 * draws / np.clip(np.nan_to_num(effective), 2, draws)))


def rank(draws: np.ndarray, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The truth's place in each column, with ties broken at random: uniform on (0, 1) if right."""
    below, tied = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    return (below + rng.random(len(truth)) * (tied + 1)) / (len(draws) + 1)


def rank_test(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neyman's (1937) smooth test of each column's uniformity: p, and its standardised parts.

    Under uniformity the orthonormal Legendre polynomials of the ranks are uncorrelated, with mean
    zero and variance one. The first part measures bias, and the second a wrong width.
    """
    degrees = np.arange(1, DEGREES + 1)
    means = np.polynomial.legendre.legvander(2 * ranks - 1, DEGREES)[..., 1:].mean(axis=0)
    parts = means * np.sqrt((2 * degrees + 1) * len(ranks))
    p = special.chdtrc(DEGREES, (parts**2).sum(axis=-1))
    return (p if len(ranks) >= FEWEST else np.full_like(p, np.nan)), parts


def _verdict(p: float, parts: np.ndarray, hits: int, count: int, prob: float, level: float) -> str:
    """The smooth test is weak in the far tails, so the intervals' hits get a binomial test too."""
    if np.isnan(p):
        return "too few simulations"
    widths = ("intervals too wide", "intervals too narrow")
    if p < level and (largest := int(np.abs(parts).argmax())) < 2:
        words = [("estimates too high", "estimates too low"), widths]
        return words[largest][int(parts[largest] > 0)]
    if 2 * min(special.bdtr(hits, count, prob), special.bdtrc(hits - 1, count, prob)) < level:
        return widths[int(hits < prob * count)]
    return "wrong shape" if p < level else "calibrated"


def _level(parameters: int) -> float:
    """Bonferroni's share of `ALARM`: two tests for each parameter, and one of the likelihood."""
    return ALARM / (2 * parameters + 1)


def _table(study: _Study, trials: list[_Trial]) -> pd.DataFrame:
    truth, mean, lower, upper, ranks = (np.array([t[k] for t in trials]) for k in range(5))
    limits, fixed = ranges(study.spec), study.simulator.truth
    hits = ((lower <= truth) & (truth <= upper)).sum(axis=0)
    covered = hits / len(trials)
    table = Table({"covered": covered}, pd.Index(list(limits), name="name"))
    table["covered_mcse" if fixed else "mcse"] = _share_error(covered, len(trials))
    table["width"] = np.median(upper - lower, axis=0)
    if fixed:
        table.insert(0, "truth", [fixed.get(name, np.nan) for name in limits])
        table["bias"] = (mean - truth).mean(axis=0)
        signed = np.array([low < 0 < high for low, high in limits.values()])
        power = _power(truth, mean, lower, upper)
        return table.assign(**{k: np.where(signed, v, np.nan) for k, v in power.items()})
    p, parts = rank_test(ranks)
    table["rank_p"], prob = p[:-1], study.tails[1] - study.tails[0]
    table["verdict"] = [
        _verdict(p[k], parts[k], hits[k], len(trials), prob, _level(len(hits)))
        for k in range(len(hits))
    ]
    counts = (np.histogram(column, BINS, (0, 1))[0].tolist() for column in ranks.T)
    table.attrs["ranks"] = dict(zip([*limits, LIKELIHOOD], counts, strict=True))
    table.attrs["likelihood_p"] = float(p[-1])
    return table


def _share_error(share: np.ndarray, count: int) -> np.ndarray:
    share = share.clip(1 / (count + 1), count / (count + 1))  # all or none is no certainty
    return np.sqrt(share * (1 - share) / count)


def _power(
    truth: np.ndarray, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> dict[str, np.ndarray]:
    side = (lower > 0).astype(int) - (upper < 0)
    counted = (side != 0) & (truth != 0)  # a truth of zero has no sign or size to get wrong
    power = (side != 0).mean(axis=0)
    with np.errstate(all="ignore"):
        return {
            "power": power,
            "mcse": _share_error(power, len(side)),
            "wrong_sign": (side * truth < 0).sum(axis=0) / counted.sum(axis=0),
            "exaggeration": np.abs(mean / truth).sum(axis=0, where=counted) / counted.sum(axis=0),
        }


def _warn_of_faults(table: pd.DataFrame) -> None:
    attrs, total = table.attrs, table.attrs["simulations"]
    if failed := table["failed"].iloc[0]:
        warn(
            f"{failed} of {total} refits failed and are left out, so each share could be off by "
            f"up to {failed / total:.1%}. The commonest cause: {next(iter(attrs['failures']))}"
        )
    if attrs["redrawn"] > 0.05 * total:
        warn(
            f"{attrs['redrawn']} of {total} data sets were drawn again, since their outcomes "
            "overflowed or left the family's range. The table describes the priors without those "
            "extremes; model.prior_predictive() shows them."
        )
    if attrs.get("likelihood_p", 1) < _level(len(table)):
        warn(
            f"The log likelihood fails the rank test (p = {attrs['likelihood_p']:.2g}): the "
            "parameters' joint posterior is wrong, even where each alone looks calibrated."
        )
