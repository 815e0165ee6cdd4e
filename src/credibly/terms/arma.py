"""`ar(t)`, `ma(t)` and `arma(t)`: a normal model's errors, or in any other a latent series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from credibly.errors import ModelError
from credibly.formula.expressions import Expression
from credibly.formula.functions import register_term
from credibly.kernels import Tensor
from credibly.priors import POSITIVE, REAL, Bounds, Prior, Written
from credibly.resources import slices
from credibly.terms.declaring import Graph
from credibly.terms.errors import (
    Errors,
    Serial,
    Times,
    check_one_row_each,
    hashed,
    series_labels,
    series_of,
)
from credibly.terms.fixed import counting
from credibly.terms.names import Variable
from credibly.terms.scope import Scope
from credibly.terms.series.clock import ROUGH, Clock, days_in, elapsed
from credibly.terms.series.filter import Form, Timeline
from credibly.terms.series.prediction import Forecast
from credibly.terms.series.stationarity import Stationary, coefficients_of, partials_of
from credibly.terms.term import TERMS, Beyond, Draws, Parameter, Term, Typical, weak_prior

MOST_LAGS = 30
SIGNS = {"ar": 1, "ma": -1}


@dataclass(frozen=True, eq=False, kw_only=True)
class Arma(Serial):
    """Priors are on the partial autocorrelations, which for one lag are the coefficient itself."""

    orders: dict[str, int]  # of `ar` and `ma`, where they are above zero
    clock: Clock
    unit: str  # of the clock's step

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Sequence[Any]:
        t, gr, orders = call.args["t"], call.args.get("gr"), _orders(call)
        if not t.variables:
            raise ModelError(f"In {call.source}, the first argument is a column of times.")
        times = Times(series_of(gr, scope), elapsed(t, scope))
        if scope.memory.learning:
            check_one_row_each(call, times, scope)
        clock = scope.memory.recall(call.source, lambda: _clock(call, times, orders, scope))
        fields: dict[str, Any] = {
            "source": call.source,
            "columns": frozenset(call.variables),
            "t": t,
            "gr": gr,
            "orders": orders,
            "clock": Clock(clock["step"], bool(clock["whole"]), clock["typical"]),
            "unit": "days" if days_in(t, scope) else f"in {t.source}",
        }
        if scope.residual:
            return [ArmaErrors(**fields)]
        fitted = scope.memory.recall(f"times of {call.source}", lambda: _labelled(gr, times, scope))
        return [ArmaSeries(**fields, name=f"{call.op}({t.name})", fitted=fitted)]

    def read(self, scope: Scope) -> Any:
        return Times(series_of(self.gr, scope), elapsed(self.t, scope))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """At uneven times, the default is uniform on the correlation over a typical gap."""
        bounds = (-1 if self.clock.whole else 0, 1)
        default = "uniform(-1, 1)" if self.clock.whole else f"beta({self.clock.typical:.6g}, 1)"
        return tuple(
            Parameter(
                name, counting(order), bounds, (f"{name}[1]",) * (order == 1), default=default
            )
            for name, order in self.orders.items()
        )

    def bound(self, prefix: str, priors: Mapping[str, Written], taken: frozenset[str]) -> Term:
        if clash := taken & self.orders.keys():
            raise ModelError(f"{self.source} needs the name {min(clash)}. Rename that column.")
        return super().bound(prefix, priors, taken)

    def _parts(self) -> list[tuple[Variable, Prior, int, int]]:
        """`ar` and `ma`, each with its prior, its order and its sign."""
        pairs = zip(self._with_priors(), self.orders.items(), strict=False)
        return [(variable, prior, order, SIGNS[name]) for (variable, prior), (name, order) in pairs]

    @property
    def ranges(self) -> dict[str, Bounds]:
        free = (label for own, _, order, _ in self._parts() if order > 1 for label in own.labels)
        return super().ranges | dict.fromkeys(free, REAL)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return tuple(self.prefix + name for name in self.orders)

    @property
    def hyperpriors(self) -> tuple[Prior, ...]:
        return tuple(prior for _, prior, order, _ in self._parts() for _ in range(order))

    def report(self, hyper: np.ndarray) -> Draws:
        parts = zip(self._parts(), np.split(hyper, [self._parts()[0][2]], axis=1), strict=False)
        return {own.name: coefficients_of(x, order, sign) for (own, _, order, sign), x in parts}

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        values = {v.name: prior.draw(size, rng) for v, prior in self._with_priors() if not v.dims}
        values |= self.report(np.column_stack([own.draw(size, rng) for own in self.hyperpriors]))
        return values | self.draw_effects(values, rng)

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        partials = {v.name: partials_of(values[v.name], *form) for v, _, *form in self._parts()}
        return super().log_prior({**values, **partials})

    def declare(self, graph: Graph) -> None:
        for variable, prior, order, sign in self._parts():
            graph.declare(variable, Stationary(prior, order, sign, graph.hold))

    def timeline(self, times: Times, seen: np.ndarray) -> Timeline:
        steps = np.diff(times.time, prepend=0)[times.continued] / self.clock.step
        if self.clock.whole:
            whole = np.rint(steps)
            if (whole < 1).any() or (np.abs(steps - whole) > 2 * ROUGH).any():
                raise ModelError(
                    f"{self.source} moves in steps of {self.clock.step:g} {self.unit}, and some of "
                    "these times lie between steps. Give times that are whole steps apart."
                )
            steps = whole
        gaps, index = np.unique(steps, return_inverse=True)
        moves = np.full(len(seen), -1)
        moves[times.continued] = index
        return Timeline(moves, np.zeros(len(seen), int), seen, gaps)

    @property
    def form(self) -> Form:
        return Form(self.orders.get("ar", 0), self.orders.get("ma", 0))

    @property
    def _law(self) -> str:
        series = f", for each {self.gr.source}" if self.gr else ""
        return (
            f"arma({', '.join(self.priors)}), in steps of {self.clock.step:g} {self.unit}{series}"
        )


for _function, _lags in {"ar": "p?", "ma": "q?", "arma": "p? q?"}.items():
    TERMS[_function] = Arma
    register_term(_function, f"t gr? {_lags} cov?", f"For several series: {_function}(t, gr=g).")


@dataclass(frozen=True, eq=False, kw_only=True)
class ArmaErrors(Arma, Errors):
    @property
    def addends(self) -> list[str]:
        return []

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [("errors / sigma", self._law)]


class Placed(NamedTuple):
    """`Times`, and each row's effect: -1 at a time that was not fitted."""

    series: np.ndarray
    time: np.ndarray
    places: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class ArmaSeries(Arma):
    """It has an effect at each fitted time, and `sd` is that of its innovations."""

    name: str
    fitted: dict[str, list]  # the series' labels and the times, in order

    @cached_property
    def times(self) -> Times:
        return Times(hashed(self.fitted["series"]), np.array(self.fitted["times"]))

    @cached_property
    def line(self) -> Timeline:
        return self.timeline(self.times, np.ones(len(self.times.time), bool))

    def read(self, scope: Scope) -> Placed:
        known, asked = self.times, super().read(scope)
        index = pd.MultiIndex.from_arrays
        return Placed(asked.series, asked.time, index(known).get_indexer(index(asked)))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        sd = Parameter(f"sd({self.name})", bounds=POSITIVE, keys=("sderr", "sd"))
        pairs = zip(self.fitted["series"], self.fitted["times"], strict=True)
        levels = tuple(f"{series}, {time:.15g}".removeprefix(", ") for series, time in pairs)
        return *Arma.parameters.func(self), sd, Parameter(f"r({self.name})", levels, sd=sd.name)  # type: ignore[attr-defined]

    def defaults(self, arrays: Any, typical: Typical) -> tuple[str, ...]:
        return (weak_prior(typical.spread),)

    def value(self, values: Mapping[str, Tensor], arrays: Placed) -> Tensor:
        return values[self.parameters[-1].name][..., arrays.places] * (arrays.places >= 0)

    def draw_effects(self, values: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        sd, own = values[self.variables[-2].name], self.coefficients(values)
        return {self.effects[0].name: self._simulated(sd, own, rng)}

    def _simulated(self, sd: np.ndarray, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        series = self.filter(self.line, own)
        return sd[:, None] * series.coloured(rng.standard_normal(series.sds.shape))

    def beyond(self, values: Draws, arrays: Placed, rng: np.random.Generator) -> Beyond | None:
        if not len(rows := np.flatnonzero(arrays.places < 0)):
            return None
        new, index = Times(*arrays[:2]).take(rows).in_order()
        forecast, places = Forecast(self, self.times, new), np.zeros_like(arrays.places)
        sd, effects = (values[variable.name] for variable in self.variables[-2:])
        coefficients, table = self.coefficients(values), np.empty((len(sd), len(new.time)))
        for part in slices(len(sd), forecast.size):
            mean, _ = forecast.moments(
                coefficients[part], effects[part, forecast.needed], "nothing"
            )
            table[part] = mean + sd[part, None] * forecast.deviations(coefficients[part], rng)
        places[rows] = index
        return Beyond(table, places, (arrays.places < 0).astype(float))

    def declare(self, graph: Graph) -> None:
        super().declare(graph)
        sd = graph.declare(*list(self._with_priors())[-1])
        standardised = _Standardised(self)

        def random(sd: Any, own: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
            return self._simulated(np.reshape(sd, 1), np.reshape(own, (1, -1)), rng)[0]

        name, dims = graph.named(self.effects[0])
        graph.values[self.effects[0].name] = pm.CustomDist(
            name,
            sd,
            self.coefficients(graph.values),
            logp=standardised.logp,
            random=random,
            support_point=lambda *inputs: pt.zeros(len(self.times.time)),
            signature=f"(),(k)->({len(self.times.time)})",
            default_transform=standardised,
            dims=dims,
        )

    @property
    def addends(self) -> list[str]:
        return [self.effects[0].name]

    @property
    def populations(self) -> list[tuple[str, str]]:
        return [(self.effects[0].name, self._law)]


class _Standardised(Transform):
    """A series as its standardised innovations. PyMC's last inputs are its sd and coefficients."""

    name = "standard"

    def __init__(self, series: ArmaSeries) -> None:
        self.earlier, self.length = partial(series.earlier, series.line), len(series.times.time)

    def logp(self, x: Tensor, sd: Tensor, coefficients: Tensor) -> Tensor:
        means, sds = self.earlier(coefficients, x, feedback=True)
        return pm.logp(pm.Normal.dist(means, sd * sds), x).sum()

    def forward(self, x: Tensor, *inputs: Tensor) -> Tensor:
        means, sds = self.earlier(inputs[-1], x, feedback=True)
        return pt.specify_shape((x - means) / (inputs[-2] * sds), self.length)

    def backward(self, u: Tensor, *inputs: Tensor) -> Tensor:
        means, sds = self.earlier(inputs[-1], u, feedback=False)
        return pt.specify_shape(inputs[-2] * (means + sds * u), self.length)

    def log_jac_det(self, u: Tensor, *inputs: Tensor) -> Tensor:
        """As a difference, so that PyTensor cancels the series' own density before it compiles."""
        reported = self.logp(self.backward(u, *inputs), *inputs[-2:])
        return pm.logp(pm.Normal.dist(), u).sum() - reported


def _orders(call: Expression) -> dict[str, int]:
    if not call.option("cov", True, bool):
        raise ModelError(f"In {call.source}, leave out cov: the errors are always stationary.")
    lags = {"ar": "p", "ma": "q"}
    orders = {name: call.option(lags[name], 1, int) for name in lags if name in call.op}
    if min(orders.values()) < 0 or not 0 < max(orders.values()) <= MOST_LAGS:
        raise ModelError(f"In {call.source}, the number of lags must be from 1 to {MOST_LAGS}.")
    return {name: order for name, order in orders.items() if order}


def _clock(call: Expression, times: Times, orders: dict[str, int], scope: Scope) -> dict[str, Any]:
    ordered, t = times.in_order()[0], call.args["t"]
    gaps = np.diff(ordered.time, prepend=0)[ordered.continued]
    if len(scope) > 1 and not len(gaps):
        raise ModelError(f"No series of {call.source} has two rows. Check gr=, or drop the term.")
    clock = Clock.learn(gaps, bool(days_in(t, scope)), markov := orders == {"ar": 1})
    if not (clock.whole or markov):
        raise ModelError(
            f"{call.source} needs times that are whole steps apart, and those of {t.source} are "
            f"not. Round them, or write ar({t.source}) or gp({t.source}), which take any times."
        )
    return clock._asdict() | {"whole": float(clock.whole)}


def _labelled(gr: Expression | None, times: Times, scope: Scope) -> dict[str, list]:
    """The times in order, with their series' labels."""
    factor = series_labels(gr, scope)
    codes, ordered = times._replace(series=factor.codes).in_order()[0]
    return {"series": [factor.labels[code] for code in codes], "times": ordered.tolist()}
