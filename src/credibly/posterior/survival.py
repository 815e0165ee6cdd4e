"""Survival curves, restricted means and hazards, averaged over rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.polynomial import chebyshev
from pandas.api.types import is_list_like

from credibly.draws import tables
from credibly.errors import ModelError, check_count, unknown
from credibly.families.density import RIGHT
from credibly.families.likelihood import Likelihood
from credibly.model import Spec
from credibly.model.joint.views import by_outcome
from credibly.posterior import populations
from credibly.posterior.captions import presented
from credibly.posterior.chunks import Chunk, Source
from credibly.posterior.effects import compared, levels
from credibly.posterior.grouping import Names
from credibly.posterior.measures import Single
from credibly.posterior.predictive import Predictive
from credibly.posterior.scenarios import QUARTILES, scenarios
from credibly.resources import Seed

_NOTES = {
    "survival": "chance of surviving past each time",
    "rmst": "restricted mean survival time",
    "hazard": "hazard among the survivors",
    "hazard_ratio": "hazard ratio between like rows",
}
NODES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # that may serve for a restricted mean
TOLERANCE = 0.01  # of a restricted mean, in posterior sds
SHARPNESS = 4.0  # a group's own curve may be much steeper than the groups' spread


@by_outcome
def survival(
    idata: xr.DataTree,
    times: object = None,
    term: Names = None,
    at: object = None,
    by: Names = None,
    kind: str = "survival",
    groups: str | None = None,
    prob: float = tables.PROB,
    points: int = 11,
    seed: Seed = None,
    *,
    how: str | None = None,
    pairs: str = "first",
    data: object = None,
    weights: object = None,
    summary: bool = True,
) -> Any:
    """The chance that the outcome exceeds each time, averaged over the fitted rows.

    The outcome is taken before any censoring or truncation, so delayed entry does not move it.

    Parameters
    ----------
    times
        One time or several, in the units of the left side, or of `y` where that is `log(y)`. By
        default a curve takes `points` even steps up to the last observed time, a restricted mean
        runs to that time, and hazard ratios are at the observed times' quartiles.
    term
        A column, or several, whose values every row is given in turn, as in `contrast`.
    kind
        `"survival"`; `"rmst"`, the mean of the outcome cut off at each time; `"hazard"`, that of
        the averaged curve; or `"hazard_ratio"`, each row's own ratio between the values of `term`,
        averaged on the log scale. Under proportional hazards that is what Cox's model estimates.
    how, pairs
        Contrast the values of `term`, as `contrast` does.
    idata, at, by, groups, prob, data, weights, summary
        As in `effects`.

    Returns
    -------
    DataFrame
        As from `effects` or `contrast`. The index ends in `time`.

    Examples
    --------
    >>> cr.survival(idata, [90, 180], "trt")
    >>> cr.survival(idata, 365, "trt", kind="rmst", how="difference")
    """
    tables.tails(prob)
    if not isinstance(kind, str) or kind not in _NOTES:
        raise unknown("kind", kind, _NOTES)
    if kind == "hazard_ratio" and how not in (None, "ratio"):
        raise ModelError(f"kind='hazard_ratio' is a ratio already. Leave out how={how!r}.")
    how = "ratio" if kind == "hazard_ratio" else how
    source = Predictive(idata, seed=seed)
    measure = Curve(what=kind, times=_times(source, times, kind, check_count("points", points, 2)))
    options: dict[str, Any] = {"data": data, "weights": weights}
    asked = scenarios(
        idata, term, at, by, measure, groups, seed, QUARTILES, every_draw=not summary, **options
    )
    if how and not asked.terms:
        raise ModelError("A comparison needs the column to compare, as in term='treatment'.")
    taken = "time" in {*asked.terms, *asked.strata}
    measure = replace(measure, name=source.spec.design.response.name if taken else "time")
    if kind == "rmst":
        measure = _with_enough_nodes(measure, source)
    asked = replace(asked, averager=replace(asked.averager, measure=measure))
    if how:
        return compared(idata, asked, how, pairs, prob, summary)
    return presented(idata, asked.averager, levels(asked), prob, summary)


@dataclass(frozen=True)
class Curve(Single):
    """What the outcome's distribution function gives at some times."""

    what: str = "survival"
    times: tuple[float, ...] = ()
    name: str = "time"
    nodes: int = NODES[0]

    @property
    def note(self) -> str:
        return _NOTES[self.what]

    def labels(self, source: Source) -> pd.Index:
        return pd.Index(self.times, name=self.name)

    def is_bounded(self, source: Source) -> bool:
        return self.what in ("survival", "rmst")

    def is_probability(self, source: Source) -> bool:
        return self.what == "survival"

    def inputs(self, spec: Spec) -> list[str]:
        likelihood = _untruncated(spec.likelihood)
        return [*likelihood.slots, *likelihood.data]

    def width(self, source: Source) -> int:
        return (
            self.nodes if self.what == "rmst" else len(self.times) * (1 + (self.what == "hazard"))
        )

    def cost(self, source: Source) -> int:
        return 8 * self.width(source) * (32 if source.groups == "marginal" else 1)

    def addends(self, chunk: Chunk) -> Iterable[np.ndarray]:
        times = self._grid() if self.what == "rmst" else self.times
        if self.what == "hazard_ratio":
            return (_logged(chunk, time, 0) - _logged(chunk, time, RIGHT) for time in times)
        densities = times if self.what == "hazard" else ()
        curve = (_surviving(chunk, time) for time in times)
        return chain(curve, (np.exp(_logged(chunk, time, 0)) for time in densities))

    def of_averages(self, spec: Spec, averages: np.ndarray) -> np.ndarray:
        if self.what == "rmst":
            return averages @ self._integrals()
        if self.what == "survival":
            return averages.clip(0, 1)
        with np.errstate(all="ignore"):
            halves = np.array_split(averages, 2, axis=-1)
            return halves[1] / halves[0] if self.what == "hazard" else np.exp(averages)

    # With t = last u³, a curve that falls as a power of t is smooth at zero. Its Chebyshev series
    # in u is integrated up to each time (Clenshaw and Curtis 1960).

    def _grid(self) -> np.ndarray:
        return max(self.times) * ((chebyshev.chebpts1(self.nodes) + 1) / 2) ** 3

    def _integrals(self) -> np.ndarray:
        """(nodes, times): the weights that integrate a curve on the grid from zero to each time."""
        last, points = max(self.times), chebyshev.chebpts1(self.nodes)
        series = np.linalg.inv(chebyshev.chebvander(points, self.nodes - 1))
        ends = 2 * np.cbrt(np.divide(self.times, last)) - 1
        slopes = 1.5 * last * ((points + 1) / 2) ** 2
        weights = chebyshev.chebval(ends, chebyshev.chebint(series * slopes, lbnd=-1))
        return weights * np.greater(self.times, 0)


def _surviving(chunk: Chunk, time: float) -> np.ndarray:
    """P(outcome > time): (draws, rows)."""
    if time == 0 and _is_logged(chunk.source.spec):
        return np.ones((chunk.source.size, len(chunk.rows)))
    cdf = _untruncated(chunk.source.spec.likelihood).logcdf
    return sum((-w * np.expm1(cdf(own)) for w, own in _nodes(chunk, time)), np.zeros(())).T


def _logged(chunk: Chunk, time: float, censoring: int) -> np.ndarray:
    """The log density at a time, or the log chance of surviving it, which is exact far out."""
    spec, given = chunk.source.spec, {"cens": np.full((1, 1), censoring)} if censoring else {}
    logp = _untruncated(spec.likelihood).logp
    found = reduce(np.logaddexp, (np.log(w) + logp(own | given) for w, own in _nodes(chunk, time)))
    return found.T - (np.log(time) if _is_logged(spec) and not censoring else 0)


def _nodes(chunk: Chunk, time: float) -> Iterator[tuple[float, dict[str, np.ndarray]]]:
    """Weights and inputs for an average over any marginal groups, as (rows, draws)."""
    centre = chunk.centre("mean")
    inputs = {name: own for name, own in centre.inputs.items() if name not in ("lb", "ub")}
    inputs["y"] = np.full((1, 1), np.log(time) if _is_logged(chunk.source.spec) else time)
    sharpness = [SHARPNESS] * len(centre.spreads)
    for weight, own in populations.nodes(inputs, centre.spreads, sharpness, reach=4.5):
        yield weight, {name: value.T for name, value in own.items()}


@cache
def _untruncated(likelihood: Likelihood) -> Likelihood:
    additions = likelihood.additions - {"lb", "ub"}
    return replace(likelihood, additions=additions) if likelihood.truncated else likelihood


def _is_logged(spec: Spec) -> bool:
    return spec.design.trees.left.y.op == "log"


def _times(source: Predictive, times: Any, kind: str, points: int) -> tuple[float, ...]:
    spec, y = source.spec, np.asarray(source.rows.y)
    if spec.design.response.levels or (spec.likelihood.discrete and kind != "survival"):
        raise ModelError(
            f"kind={kind!r} needs an outcome that is a time, as under the weibull or lognormal "
            f"family, and not the {spec.family.name} family's. Use cr.effects."
        )
    observed = np.exp(y) if _is_logged(spec) else y
    least = observed.min(initial=0)
    if kind == "rmst" and least < 0:
        raise ModelError(
            "A restricted mean needs an outcome that is a time, and so never negative."
        )
    if times is None and len(y):
        last = observed.max()
        times = {
            "survival": np.linspace(least, last, points),
            "rmst": last,
            "hazard": np.linspace(least, last, points + 1)[1:],
            "hazard_ratio": np.unique(np.quantile(observed, [0.25, 0.5, 0.75])),
        }[kind]
    given = np.asarray(list(times) if is_list_like(times) else [times])
    if (
        given.ndim != 1
        or not len(given)
        or given.dtype.kind not in "iuf"
        or not np.isfinite(given).all()
    ):
        raise ModelError(
            f"times is a number or a list of numbers, not {times!r:.60}. A column goes in term=."
        )
    if given.min() < 0 and least == 0:
        raise ModelError(f"Times are from zero up, not {given.min():g}.")
    if least == 0 and {"survival": 1, "rmst": given.max()}.get(kind, given.min()) == 0:
        raise ModelError(f"kind={kind!r} needs times above zero.")
    return tuple(given.tolist())


def _with_enough_nodes(measure: Curve, source: Predictive) -> Curve:
    """As many as settle the restricted means of a few fitted rows, in a few draws."""
    few = source.take(np.arange(len(source.rows))[:: 1 + len(source.rows) // 64]).thinned(32)
    chunk, before = Chunk(few, slice(0, len(few.rows)), slice(0, None)), np.array(np.inf)
    for fewer, nodes in pairwise((0, *NODES)):
        own = replace(measure, nodes=nodes)
        found = own.of_averages(few.spec, np.stack([*own.addends(chunk)], axis=-1))
        allowed = TOLERANCE * found.mean(axis=1).std(axis=0) + 1e-7 * np.array(measure.times)
        if (abs(found - before).mean(axis=(0, 1)) <= allowed).all():
            return replace(measure, nodes=fewer)
        before = found
    return own
