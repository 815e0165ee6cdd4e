"""`rw(t)`: a level, or with `order=2` a slope, that moves by normal steps.

The steps' variance is proportional to the time that they take. For the second order that is the
scheme of Lindgren and Rue (2008), on knots that also fill the gaps between the times.

A walk is zero at the first time, so the intercept is the level there. One of the second order is
zero at the last time too, so the coefficient beside it is the average slope between the two.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credibly.data.factors import label, positions
from credibly.errors import ModelError
from credibly.formula import limits
from credibly.formula.algebra import APART
from credibly.formula.expressions import Expression, bare
from credibly.priors import POSITIVE
from credibly.terms import paths
from credibly.terms.block import Groups
from credibly.terms.errors import series_labels
from credibly.terms.fixed import Fixed
from credibly.terms.latents import OneEffect
from credibly.terms.relations import Relation
from credibly.terms.scope import Scope
from credibly.terms.term import Beyond, Draws, Parameter, Typical, weak_prior

SAME = 1e-9  # of the times' range: a gap that is only rounding


class Moments(NamedTuple):
    """`Groups`, and each row's time and group. Z is zero where the walk has no effect."""

    Z: np.ndarray
    codes: np.ndarray
    times: np.ndarray
    series: np.ndarray
    unfitted: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Drift(Fixed):
    """The time since the first, which a walk of the second order leaves free."""

    t: Expression
    start: float

    @property
    def numeric(self) -> frozenset[Expression]:
        return frozenset([self.t])

    def fill(self, out: np.ndarray, scope: Scope) -> None:
        out[:, 0] = scope.column(self.t) - self.start


@dataclass(frozen=True, eq=False, kw_only=True)
class Walk(OneEffect, function="rw", arguments="t order? gr?"):
    """Each group has a walk of its own, and they share the sd."""

    t: Expression
    gr: Expression | None
    order: int
    groups: tuple[str, ...]
    knots: list[np.ndarray]  # of each group's walk, with those where it is zero
    span: tuple[float, float]  # the first and last times
    step: float  # a typical gap between times
    relation: Relation

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        t, gr, order = call.args["t"], call.args.get("gr"), call.option("order", 1, int)
        if order not in (1, 2):
            raise ModelError(f"In {call.source}, order is 1 for a level or 2 for a trend.")
        state = scope.memory.recall(f"walk {call.source}", lambda: _learnt(call, order, scope))
        knots, columns = [np.array(own) for own in state["knots"]], frozenset(call.variables)
        walk = cls(
            source=call.source,
            columns=columns,
            name=f"rw({t.name}):{bare(gr).name}" if gr and call.value == APART else f"rw({t.name})",
            t=t,
            gr=gr,
            order=order,
            groups=tuple(state["groups"]),
            knots=knots,
            span=tuple(state["span"]),
            step=state["step"],
            relation=Relation(sparse.block_diag([_precision(own, order) for own in knots])),
        )
        if order == 1:
            return [walk]
        about = (walk.name, None, frozenset([walk.name]), frozenset(t.variables), call.source)
        return [Drift(*about, (call,), t=t, start=walk.span[0]), walk]

    def _free(self, knots: np.ndarray) -> np.ndarray:
        return knots[1 : len(knots) + 1 - self.order]

    @cached_property
    def levels(self) -> tuple[str, ...]:
        names = [f"{group}:" if self.gr else "" for group in self.groups]
        pairs = zip(names, self.knots, strict=True)
        return tuple(name + label(float(t)) for name, own in pairs for t in self._free(own))

    @cached_property
    def _starts(self) -> np.ndarray:
        """Of each group's effects."""
        return np.cumsum([0, *(len(own) - self.order for own in self.knots)])

    def read(self, scope: Scope) -> Moments:
        times = scope.column(self.t)
        series = series_labels(self.gr, scope).recode(positions(self.groups))[0]
        codes, free, fitted = np.zeros(len(times), np.int64), *np.zeros((2, len(times)), bool)
        near = SAME * (self.span[1] - self.span[0])
        for group, rows in _by_group(series):
            if group < len(self.groups):
                knots = self.knots[group]
                at = knots.searchsorted(times[rows] - near).clip(max=len(knots) - 1)
                fitted[rows] = np.abs(knots[at] - times[rows]) <= near
                free[rows] = fitted[rows] & (at > 0) & (at <= len(knots) - self.order)
                codes[rows] = (self._starts[group] + at - 1) * free[rows]
        return Moments(free[:, None].astype(float), codes, times, series, ~fitted)

    def operator(self, arrays: Any) -> Groups:
        if arrays.unfitted.any():
            raise ModelError(f"{self.source} was made on other times. Make a new Model of these.")
        return Groups(arrays.Z, arrays.codes)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=("sd",))
        return sd, Parameter(f"r({self.name})", self.levels, sd=sd.name)

    def defaults(self, arrays: Moments, typical: Typical) -> tuple[str, ...]:
        """Wide enough that one step could be a typical change in the outcome."""
        return (weak_prior(typical.spread / self.step ** (self.order - 0.5)),)

    def first_hyper(self, Z: np.ndarray, noise: float) -> np.ndarray:
        return np.array([noise / (4 * self.step) ** (self.order - 0.5) / 2])

    @property
    def most_dense(self) -> int:
        """A second-order basis is too ill conditioned to be squared, if it is long."""
        return 500 if self.order == 2 and max(map(len, self.knots)) > 500 else super().most_dense

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [(self.effects[0].name, f"random_walk(order {self.order}, {self.sd_names[0]})")]

    @property
    def coded(self) -> tuple[Expression, ...]:
        return (self.t,)

    def beyond(self, values: Draws, arrays: Moments, rng: np.random.Generator) -> Beyond | None:
        if not len(unfitted := np.flatnonzero(arrays.unfitted)):
            return None
        sd, tables, start = values[self.sd_names[0]], [], 0
        places = np.zeros(len(arrays.times), int)
        extend = paths.level_at if self.order == 1 else paths.trend_at
        for group, some in _by_group(arrays.series[unfitted]):
            times, index = np.unique(arrays.times[unfitted[some]], return_inverse=True)
            tables.append(extend(self._path(values, group, rng), times, sd, rng))
            places[unfitted[some]], start = start + index, start + len(times)
        return Beyond(np.vstack(tables).T, places, arrays.unfitted.astype(float))

    def _path(
        self, values: Mapping[str, np.ndarray], group: int, rng: np.random.Generator
    ) -> paths.Path:
        """A fitted group's walk, or as much of a new group's as is pinned."""
        sd = values[self.sd_names[0]]
        if group < len(self.groups):
            knots, own = self.knots[group], slice(*self._starts[group : group + 2])
            free = values[self.effects[0].name][:, own].T
        elif self.order == 1:
            knots, free = np.array(self.span[:1]), np.zeros((0, len(sd)))
        else:
            knots = _filled(np.array(self.span), self.step)
            free = Relation(_precision(knots, 2)).draw(len(sd), rng) * sd
        return paths.Path(knots, np.pad(free, [(1, self.order - 1), (0, 0)]), self.step)


def _by_group(series: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = series.argsort(kind="stable")
    groups, starts = np.unique(series[order], return_index=True)
    return list(zip(groups.tolist(), np.split(order, starts[1:]), strict=False))


def _learnt(call: Expression, order: int, scope: Scope) -> dict[str, Any]:
    times = scope.varied(call, scope.column(call.args["t"]), order + 1)
    series, span = series_labels(call.args.get("gr"), scope).compact(), [times.min(), times.max()]
    near = SAME * (span[1] - span[0])
    seen = [_distinct(times[rows], near) for _, rows in _by_group(series.codes)]
    gaps = np.concatenate([np.diff(own) for own in seen])
    gaps = gaps if len(gaps) else np.diff(_distinct(times, near))
    step = max(np.quantile(gaps, 0.5, method="lower"), gaps.mean() / 4)
    knots = [_distinct(np.append(own, span[:order]), near) for own in seen]
    advice = "Round the times to fewer values, or use a smooth."
    if order == 2:
        what = f"steps in {call.source}"
        limits.within(round((span[1] - span[0]) / step), limits.STEPS, what, advice)
        knots = [_filled(own, step) for own in knots]
    limits.within(sum(map(len, knots)), limits.TIMES, f"times in {call.source}", advice)
    return {
        "groups": list(series.labels),
        "knots": [own.tolist() for own in knots],
        "span": [float(end) for end in span],
        "step": float(step),
    }


def _distinct(times: np.ndarray, near: float) -> np.ndarray:
    found = np.unique(times)
    return found[np.diff(found, prepend=-np.inf) > near]


def _filled(knots: np.ndarray, step: float) -> np.ndarray:
    """With each gap cut evenly into pieces of about a step, and at least one knot inside."""
    pieces = np.maximum(np.rint(np.diff(knots) / step), 1 + (len(knots) == 2))
    ends = np.append(0, pieces.cumsum())
    return np.interp(np.arange(ends[-1] + 1), ends, knots)


def _precision(knots: np.ndarray, order: int) -> sparse.csr_array:
    """Of the walk at the knots where it is free, if its sd is one."""
    gaps = np.diff(knots)

    def differences(count: int) -> sparse.csr_array:
        shape = count, count + 1
        return sparse.csr_array(sparse.eye_array(*shape, k=1) - sparse.eye_array(*shape))

    steps, variances = differences(len(gaps)), gaps
    if order == 2:
        steps = differences(len(gaps) - 1) @ sparse.diags_array(1 / gaps) @ steps
        variances = (gaps[1:] + gaps[:-1]) / 2
    free = steps[:, 1 : len(knots) + 1 - order]
    return sparse.csr_array(free.T @ (free / variances[:, None]))
