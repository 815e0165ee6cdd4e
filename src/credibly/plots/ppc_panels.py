"""One panel of each kind of predictive check. Each returns its entries for the legend."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from credibly.checks import bands, curves, intervals as row_intervals, ppc
from credibly.checks.censoring import EVERYWHERE, Window, limits
from credibly.checks.replicates import Replicates
from credibly.draws import tables
from credibly.errors import ModelError
from credibly.plots import scales, style
from credibly.plots.labels import label, name_ticks

type Entries = dict[str, Any]

MOST_INTERVALS, MOST_POINTS, MOST_COMPLETIONS = 200, 5000, 10


@dataclass(frozen=True)
class View:
    """What one panel shows: a group of one fit's rows."""

    whole: Replicates
    code: int
    prob: float
    loo: bool
    in_sample: bool  # whether the draws have seen these rows
    statistic: tuple[str, Any]
    log: bool | None = None  # as the user asked

    @cached_property
    def group(self) -> Replicates:
        return self.whole.select(slice(self.code, self.code + 1))

    @cached_property
    def unit(self) -> float | None:
        """As `scales.log_unit`. A model that can give negative outcomes has to show them."""
        signed = self.log is None and self.whole.bounds[0] < 0
        zero = self.whole.predictive.spec.family.support != "positive"
        return None if signed else scales.log_unit(self.whole.y, self.log, zero)

    @property
    def outcome(self) -> str:
        return self.whole.predictive.spec.design.response.name

    @property
    def observed(self) -> str:
        censored = self.whole.predictive.spec.likelihood.censored
        return "observed, censored rows imputed" if censored else "observed"

    @property
    def simulated(self) -> str:
        return f"simulated, {self.prob * 100:g}% interval"

    def some_rows(self, most: int | None, probs: list[float]) -> tuple[Any, np.ndarray]:
        """The intervals of evenly spaced rows, and whether their outcomes are uncensored."""
        predictive, count = self.group.predictive, len(self.group.y)
        if most and count > most:
            predictive = predictive.take(np.linspace(0, count - 1, most).astype(int))
        found = row_intervals.intervals(predictive, probs, self.loo)
        return found, np.equal(*limits(predictive.rows))


def _lines(axes: Any, lines: Any, observed: bool) -> Any:
    from matplotlib.collections import LineCollection

    look: dict = {"color": style.INK, "lw": 2 if len(lines) == 1 else 0.7, "zorder": 3}
    look = look if observed else {"color": style.SKY, "lw": 0.8, "alpha": 0.5}
    drawn = axes.add_collection(LineCollection([np.column_stack(line) for line in lines], **look))
    axes.autoscale_view()
    return drawn


def _frame(axes: Any, view: View, simulated: np.ndarray, within: Window = EVERYWHERE) -> None:
    """Show all the data and the bulk of the simulations, however wild a few of these are."""
    forward, back = scales.functions(view.unit)
    ends = [end for y in (view.group.y, simulated.ravel()) for end in curves.bulk(forward(y))]
    low, high = np.clip([min(ends), max(ends)], *forward(np.array(within)))
    pad = 0.03 * (high - low) or 0.5
    scales.set_log(axes, "x", view.unit)
    axes.set_xlim(back(low - pad), back(high + pad))
    label(axes, x=view.outcome + scales.note(view.unit))


def density(axes: Any, view: View) -> Entries:
    """On a log axis it is the density of the logarithm, so that areas stay shares."""
    weights, (forward, back) = view.group.weights, scales.functions(view.unit)
    bounds = tuple(forward(np.array(view.group.bounds)))

    def curve(y: np.ndarray) -> list[np.ndarray]:
        x, height = curves.density(forward(y), weights, bounds)
        return [back(x), height, curves.spaced(y, weights)]

    observed, simulated = view.group.measure(lambda sets: np.array([*map(curve, sets)]))
    entries = {
        view.observed: _lines(axes, observed[:MOST_COMPLETIONS, :2], observed=True),
        "simulated": _lines(axes, simulated[:, :2], observed=False),
    }
    _frame(axes, view, simulated[:, 2])
    peaks = simulated[:, 1].max(axis=1)  # only a spike, as from a vague prior, is cut off
    peak = max(observed[:, 1].max(), min(peaks.max(), 1.5 * np.quantile(peaks, 0.9)))
    axes.set(ylim=(0, 1.05 * peak or 1), yticks=[], ylabel="density")
    return entries


def ecdf(axes: Any, view: View) -> Entries:
    group = view.group
    observed, simulated = group.measure(
        lambda sets: np.array([curves.spaced(y, group.weights) for y in sets])
    )
    entries = {"simulated": _lines(axes, [(x, curves.LEVELS) for x in simulated], observed=False)}
    censoring, (low, high) = group.predictive.rows.data.get("cens"), group.window
    if censoring is not None and np.isin(censoring, [0, 1]).all():
        steps = curves.kaplan_meier(group.y, censoring == 1, group.weights)
        (line,) = axes.step(*steps, where="post", color=style.INK, lw=2, zorder=3)
        entries, high = {"observed (Kaplan–Meier)": line} | entries, min(high, group.y.max())
    else:
        lines = [(x, curves.LEVELS) for x in observed[:MOST_COMPLETIONS]]
        entries = {view.observed: _lines(axes, lines, observed=True)} | entries
    _frame(axes, view, simulated, (low, high))
    wild = group.bounds[0] >= 0 and axes.get_xlim()[1] > 20 * group.y.max() > 0
    if wild and view.unit is None and view.log is None:
        scales.set_log(axes, "x", unit := scales.log_unit(group.y, True, zero=True))
        axes.set_xlim(left=0)
        label(axes, x=view.outcome + scales.note(unit))
    seen = np.vstack([observed, simulated])[:, :, None] <= axes.get_xlim()
    shares = seen.mean(axis=1)  # each curve's height at the two edges
    axes.set(ylim=(shares.min(), 1.02 * shares.max()), ylabel="share at or below")
    return entries


def _against(axes: Any, view: View, banded: bands.Banded) -> Entries:
    """Observed values as points, on the intervals of the simulated ones."""
    (x, seen, lower, upper), missed = banded, banded.missed
    lines = axes.vlines(x, lower, upper, color=style.SKY, lw=min(6, 130 / len(x)))
    (points,) = axes.plot(x[~missed], seen[~missed], "o", color=style.INK, ms=4, clip_on=False)
    (misses,) = axes.plot(x[missed], seen[missed], "D", color=style.RED, ms=4, clip_on=False)
    points.set_in_layout(False)
    misses.set_in_layout(False)
    outside = {"observed, outside it": misses} if missed.any() else {}
    return {view.observed: points, view.simulated: lines} | outside


def bars(axes: Any, view: View) -> Entries:
    """The count of each category, or of each whole number."""
    spec, group = view.whole.predictive.spec, view.group
    if not spec.likelihood.discrete:
        raise ModelError("Bars and rootograms are for counts and categories. Use kind='density'.")
    if levels := spec.design.response.levels:
        edges = np.arange(len(levels) + 1) - 0.5
        name_ticks(axes, levels)
    else:
        some = group.predictive.take(np.linspace(0, len(group.y) - 1, 64).astype(int))
        edges = curves.count_edges(group.y, some.stack(lambda chunk: chunk.draws().T))
        axes.locator_params(axis="x", integer=True)
    observed, simulated = group.measure(
        lambda sets: curves.tally(sets, edges, group.weights), group.window
    )
    x, widths = curves.bar_places(edges)
    axes.bar(x, observed.mean(axis=0), widths, color=style.PALE)
    entries = _against(axes, view, bands.simulated_band(x, observed, simulated, view.prob))
    beyond = "" if levels else " (end bars hold the rest)"
    axes.set_ylim(0, None)
    label(axes, x=view.outcome + beyond, y="count")
    return entries


def rootogram(axes: Any, view: View) -> Entries:
    """Counts on a square-root scale, where their noise is about even (Kleiber and Zeileis 2016)."""
    entries = bars(axes, view)
    axes.set_yscale("function", functions=(lambda n: np.sqrt(np.maximum(n, 0)), np.square))
    label(axes, y="count, on a square-root scale")
    return entries


def calibration(axes: Any, view: View) -> Entries:
    """The share of events against their predicted probability, in bins of that probability."""
    group = view.group
    if group.predictive.spec.family.support != "binary":
        raise ModelError("A calibration curve is for a binary outcome. Use kind='pit'.")
    banded = bands.binary_calibration(group, view.prob, view.in_sample)
    axes.plot([0, 1], [0, 1], color=style.GREY, lw=1, zorder=0, scalex=False, scaley=False)
    entries, seen = _against(axes, view, banded), np.concatenate(banded)
    span = seen.min() - 0.04 * np.ptp(seen), seen.max() + 0.04 * np.ptp(seen) + 1e-6
    event = (group.predictive.spec.design.response.levels or "01")[1]
    axes.set(xlim=span, ylim=span)
    label(axes, x=f"predicted P({view.outcome} = {event})", y="observed share")
    return entries


def statistic(axes: Any, view: View) -> Entries:
    observed, simulated = ppc.measured(view.group, dict([view.statistic]))
    seen, _, _, p = ppc.compared(observed, simulated, tables.tails(view.prob))[0]
    values = simulated[np.isfinite(simulated)]
    bins = axes.stairs(*np.histogram(values, _edges(values)), fill=True, color=style.SKY)
    line = axes.axvline(seen, color=style.INK, lw=2)
    name = view.statistic[0]
    x = f"{name} of {view.outcome}" if name in ppc.STATISTICS else name
    label(axes, x=f"{x}; p = {p:.3f}")
    style.without_y(axes)
    return {view.observed: line, "simulated": bins}


def _edges(values: np.ndarray, most: int = 30) -> np.ndarray:
    """Even bins. Values on a lattice, such as shares of few rows, get whole steps to a bin."""
    low, high = curves.bulk(values)
    if high - low <= 1e-9 * abs(high):
        return np.linspace(low - 0.5, high + 0.5, most + 1)
    gaps = np.diff(np.sort(values))
    step = gaps[gaps > 1e-9 * (high - low)].min(initial=high - low)
    width = step * np.ceil((high - low + step) / step / most - 1e-6)
    return np.arange(low - step / 2, high + width, width)


def intervals(axes: Any, view: View) -> Entries:
    found, exact = view.some_rows(MOST_INTERVALS, [view.prob, 0.5])
    order, x = np.argsort(found.mean), np.arange(len(exact))
    wide, half = (
        axes.vlines(x, found.lower[order, k], found.upper[order, k], color=colour)
        for k, colour in enumerate([style.PALE, style.SKY])
    )
    entries = _points(axes, x, found.y[order], exact[order])
    scales.set_log(axes, "y", view.unit)
    rows = f"{len(x)} of {len(view.group.y):,} rows, by prediction"
    label(axes, x=rows, y=view.outcome + scales.note(view.unit))
    return entries | {"50% interval": half, f"{view.prob * 100:g}% interval": wide}


def errors(axes: Any, view: View) -> Entries:
    found, exact = view.some_rows(MOST_POINTS, [view.prob])
    ends = np.hstack([found.lower, found.upper]) - found.mean[:, None]
    (marks, _) = axes.plot(found.mean, ends, "_", color=style.SKY, ms=4, zorder=1)
    axes.axhline(0, color=style.GREY, lw=1)
    entries = _points(axes, found.mean, found.y - found.mean, exact)
    label(axes, x=f"predicted {view.outcome}", y="observed − predicted")
    return entries | {f"ends of {view.prob * 100:g}% intervals": marks}


def _points(axes: Any, x: np.ndarray, y: np.ndarray, exact: np.ndarray) -> Entries:
    kinds = {"observed": (exact, style.INK), "censored": (~exact, "none")}
    return {
        word: axes.plot(x[rows], y[rows], "o", ms=2.5, color=style.INK, mfc=face, mew=0.5)[0]
        for word, (rows, face) in kinds.items()
        if rows.any()
    }


def pit(axes: Any, view: View) -> Entries:
    values = view.some_rows(None, [view.prob])[0].pit
    x, observed, lower, upper = bands.pit_curve(values, view.group.weights, view.prob)
    band = axes.fill_between(x, lower, upper, color=style.SKY, alpha=0.4, lw=0)
    (line,) = axes.plot(x, observed, color=style.INK)
    axes.set(xlabel="leave-one-out PIT" if view.loo else "PIT", ylabel="cdf − uniform")
    return {"observed": line, f"{view.prob * 100:g}% band for the whole curve": band}
