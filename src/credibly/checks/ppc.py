"""Predictive checks: do simulated data sets have the statistics of the real one?"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.replicates import Replicates
from credibly.draws import tables
from credibly.errors import ModelError, unknown
from credibly.model import Spec
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.predictive import Predictive
from credibly.resources import Seed, slices

type Named = str | Callable[..., float]
type Stats = Named | Iterable[Named] | Mapping[str, Named] | None
type Statistic = Callable[[Sample], np.ndarray]

DRAWS = 1000  # simulated data sets: a p-value's Monte Carlo error is then at most 0.016


@dataclass(frozen=True)
class Sample:
    """Outcomes of shape (data sets, rows). Its statistics have shape (data sets, groups)."""

    y: np.ndarray
    of: Replicates
    upper: np.ndarray | None = None  # whether each time came with the upper choice

    def total(self, values: np.ndarray) -> np.ndarray:
        weighted = values if self.of.weights is None else values * self.of.weights
        return np.add.reduceat(weighted, self.of.starts, axis=1, dtype=float)

    @cached_property
    def n(self) -> np.ndarray:
        return np.bincount(self.of.codes, self.of.weights)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.total(self.y) / self.n

    @cached_property
    def deviations(self) -> np.ndarray:
        return self.y - (self.mean if len(self.n) == 1 else self.mean[:, self.of.codes])

    @cached_property
    def squares(self) -> np.ndarray:
        return self.deviations**2

    @cached_property
    def variance(self) -> np.ndarray:
        return self.total(self.squares) / self.n

    def sd(self) -> np.ndarray:
        rows = np.bincount(self.of.codes)
        return np.sqrt(self.variance * rows / (rows - 1))

    def skew(self) -> np.ndarray:
        third = self.total(self.squares * self.deviations) / self.n
        return np.where(self.variance > 0, third / self.variance**1.5, 0)

    def share(self, value: float) -> np.ndarray:
        return self.total(self.y == value) / self.n

    def upper_share(self) -> np.ndarray:
        return self.total(self._chosen(True)) / self.n

    def mean_time(self, upper: bool) -> np.ndarray:
        chosen = self._chosen(upper)
        return self.total(self.y * chosen) / self.total(chosen)

    def _chosen(self, upper: bool) -> np.ndarray:
        return np.asarray(self.upper) == upper

    @cached_property
    def inside(self) -> np.ndarray:
        return (self.of.window[0] < self.y) & (self.y < self.of.window[1])

    def hidden(self) -> np.ndarray:
        return self.total(~self.inside) / self.n

    def up_to(self, quartile: int) -> np.ndarray:
        """Of the outcomes inside the window, the share at or below a quartile of those seen.

        How many lie inside is left out of it, since that noise would hide a wrong shape.
        """
        below = self.inside & (self.y <= self.of.quartiles[self.of.codes, quartile])
        return np.nan_to_num(self.total(below) / self.total(self.inside))

    def apply(self, function: Callable[..., float]) -> np.ndarray:
        """The user's function on each group of each data set."""
        cuts, weights = self.of.starts[1:], self.of.weights
        calls = [function] * len(self.n)
        if weights is not None:
            if "weights" not in inspect.signature(function).parameters:
                raise ModelError(
                    "These rows have weights, so your statistic must take them: write "
                    "lambda y, weights: ..."
                )
            calls = [partial(function, weights=part) for part in np.split(weights, cuts)]
        found = [
            [call(part) for call, part in zip(calls, np.split(y, cuts), strict=True)]
            for y in self.y.copy()  # the function may sort in place
        ]
        if np.ndim(found[0][0]) or np.asarray(found[0][0]).dtype.kind not in "biuf":
            raise ModelError(f"A statistic returns one number, but yours gave {found[0][0]!r:.60}.")
        return np.array(found, dtype=float)


STATISTICS: dict[str, Statistic] = {
    "mean": lambda sample: sample.mean,
    "sd": Sample.sd,
    "min": lambda sample: np.minimum.reduceat(sample.y, sample.of.starts, axis=1),
    "max": lambda sample: np.maximum.reduceat(sample.y, sample.of.starts, axis=1),
    "skew": Sample.skew,
    "zeros": partial(Sample.share, value=0),
    "hidden": Sample.hidden,
    **{f"up to q{k + 1}": partial(Sample.up_to, quartile=k) for k in range(3)},
}
OF_CHOICES: dict[str, Statistic] = {
    "share[upper]": Sample.upper_share,
    "mean[upper]": partial(Sample.mean_time, upper=True),
    "mean[lower]": partial(Sample.mean_time, upper=False),
}


@by_observed_outcome
def ppc(
    idata: xr.DataTree,
    stats: Stats = None,
    by: object = None,
    data: object = None,
    prob: float = tables.PROB,
    seed: Seed = None,
    draws: int = DRAWS,
) -> pd.DataFrame:
    """Compare statistics of the data with those of data sets that the model simulates.

    Parameters
    ----------
    idata
        A fit, or prior draws.
    stats
        `"mean"`, `"sd"`, `"min"`, `"max"`, `"skew"`, `"zeros"` (their share), or a function from
        an array of outcomes to a number; a list of these; or a dict of them by name. By default,
        those that suit the family. Censored data add `"hidden"`, the share in the range that
        censoring hides, and `"up to q1"` to `"up to q3"`, the share of the others at or below
        each quartile of those seen. A choice with its time adds `"share[upper]"`, and each choice's
        mean time: `"mean[upper]"` and `"mean[lower]"`.
    by
        Check each group apart: a column's name, a list of names, a Series or an array.
    data
        Other rows to check, with their outcomes.
    prob
        The share of simulated statistics inside `lower` and `upper`.
    draws
        The most data sets to simulate.

    Returns
    -------
    DataFrame
        `observed lower upper p` for each statistic. `p` is the share of simulated statistics above
        the observed one, with ties counting half. Near 0 or 1, the model misses that feature.

    Examples
    --------
    >>> cr.ppc(idata, stats=["max", np.median], by="mom_hs", seed=1)
    """
    ends = tables.tails(prob)
    predictive = Predictive(idata, data, response=True, seed=seed, draws=draws)
    chosen, replicates = statistics(stats, predictive.spec), Replicates.of(predictive, by, data)
    batches = slices(len(replicates.labels), predictive.size * len(chosen), 2**23)
    found = [compared(*measured(replicates.select(part), chosen), ends) for part in batches]
    index = pd.Index(list(chosen), name="statistic")
    index = index if by is None else tables.crossed(replicates.labels, index)
    return pd.DataFrame(np.vstack(found), index, ["observed", "lower", "upper", "p"])


def statistics(stats: Stats, spec: Spec) -> dict[str, Statistic]:
    """The statistics that were asked for, or else those that suit the family, by name."""
    levels = (spec.design.response.levels or ()) if spec.likelihood.levels else ()
    shares = {f"share[{name}]": partial(Sample.share, value=k) for k, name in enumerate(levels)}
    choices = OF_CHOICES if spec.family.chooses else {}
    known: dict[str, Statistic] = {**STATISTICS, **shares, **choices}
    if stats is None:
        usual = ["mean", "sd", "min", "max", "skew", *choices]
        usual += ["zeros"] if spec.family.support in ("count", "nonnegative") else []
        usual += ["hidden", "up to q1", "up to q2", "up to q3"] if spec.likelihood.censored else []
        stats = list(shares) or (["mean"] if spec.family.support == "binary" else usual)
    if not isinstance(stats, Mapping):
        listed = stats if isinstance(stats, Iterable) and not isinstance(stats, str) else [stats]
        named: dict[str, Named] = {}
        for stat in listed:
            name = str(getattr(stat, "__name__", stat)).strip("<>")
            named[f"{name} {len(named) + 1}" if name in named else name] = stat
        stats = named
    if not stats:
        raise ModelError("stats is empty. Name at least one, such as 'max'.")
    for stat in stats.values():
        if not callable(stat) and not (isinstance(stat, str) and stat in known):
            raise unknown("statistic", stat, known)
    return {
        name: partial(Sample.apply, function=stat) if callable(stat) else known[stat]
        for name, stat in stats.items()
    }


def measured(
    replicates: Replicates, chosen: Mapping[str, Statistic]
) -> tuple[np.ndarray, np.ndarray]:
    """The observed and the simulated statistics, each (1 or data sets, groups, statistics)."""
    signed = replicates.predictive.spec.family.chooses

    def measure(y: np.ndarray) -> np.ndarray:
        sample = Sample(np.abs(y), replicates, y > 0) if signed else Sample(y, replicates)
        with np.errstate(all="ignore"):
            return np.stack([statistic(sample) for statistic in chosen.values()], axis=-1)

    observed, simulated = replicates.measure(measure, replicates.window, signed)
    if len(observed) == 1:
        return observed, simulated
    # Each simulated set is judged against its own filled-in data, so only their gap counts.
    centre, both = observed.mean(axis=0, keepdims=True), np.concatenate([observed, simulated])
    with np.errstate(invalid="ignore"):
        return centre, (centre + (simulated - observed)).clip(
            np.fmin.reduce(both), np.fmax.reduce(both)
        )


def compared(observed: np.ndarray, simulated: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    """`observed lower upper p`, with a row for each group and statistic."""
    with np.errstate(all="ignore"):
        tied = np.isclose(simulated, observed, rtol=1e-12, atol=0)
        defined = ~np.isnan(simulated) & ~np.isnan(observed)
        p = np.where(tied, 0.5, simulated > observed).sum(axis=0) / defined.sum(axis=0)
    interval = tables.quantiles(tables.in_order(simulated), ends)
    return np.column_stack([observed.ravel(), interval, p.ravel()])
