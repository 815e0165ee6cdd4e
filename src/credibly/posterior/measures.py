"""What is predicted on each row: a centre of the outcome, a rate, or one of the parameters."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import MAIN, Rows, as_frame
from credibly.errors import ModelError, unknown
from credibly.families.family import TRIALS
from credibly.families.mixtures import shares_of
from credibly.formula.expressions import variables
from credibly.model import Spec
from credibly.model.inference_data import is_mixed, specification, stored_frame
from credibly.posterior import ratings
from credibly.posterior.centres import Centre
from credibly.posterior.chunks import Chunk, Source
from credibly.posterior.linear_predictor import Arrays
from credibly.posterior.weights import trial_weights
from credibly.priors import UNIT

KINDS = ("mean", "median", "linear", "rate", "rating", "choice")  # that can be averaged


@dataclass(frozen=True)
class Measure:
    """One of `Chunk.draws`' kinds. A subclass predicts something else."""

    kind: str = "mean"
    per_trial: bool = False  # whether a count is divided by its trials

    def draws(self, chunk: Chunk) -> np.ndarray:
        """(draws, rows), with a last axis if there are `labels`."""
        return chunk.draws(self.kind)

    def labels(self, source: Source) -> pd.Index | None:
        categories = source.categories(self.kind)
        return pd.Index(categories, name=source.spec.design.response.name) if categories else None

    def is_rating(self, spec: Spec) -> bool:
        return ratings.is_rating(spec, self.kind)

    def is_bounded(self, source: Source) -> bool:
        return source.is_bounded(self.kind)

    def is_probability(self, source: Source) -> bool:
        counted = TRIALS in source.spec.likelihood.data and not self.per_trial
        return self.kind == "mean" and self.is_bounded(source) and not counted

    def inputs(self, spec: Spec) -> Collection[str] | None:
        """The slots and the rows' data that it depends on, or None if it may depend on any."""
        likelihood = spec.likelihood
        if self.kind == "linear":
            mains = max(1, likelihood.levels - 1 - len(likelihood.thresholds))
            return [*likelihood.slots[:mains], *_in_curve(spec)]
        if self.kind == "response" or likelihood.levels:
            return None
        return _inputs_of_centre(spec, self.kind)

    def optional(self, spec: Spec) -> Collection[str]:
        """The columns that only weigh the rows."""
        return [spec.design.own_column(TRIALS) or ""] if self.per_trial else []

    @property
    def note(self) -> str:
        """What a table's corner says of it."""
        return "per trial" * self.per_trial

    # Averages over rows, in a single model.

    def weights(self, rows: Rows) -> np.ndarray:
        return trial_weights(rows)

    def width(self, source: Source) -> int:
        """The number of `addends`."""
        return len(source.categories(self._averaged(source.spec)) or [1])

    def addends(self, chunk: Chunk) -> Iterable[np.ndarray]:
        """The arrays of shape (draws, rows) that are averaged."""
        found = chunk.draws(self._averaged(chunk.source.spec))
        found = found / chunk.rows.data[TRIALS] if self.per_trial else found
        return np.moveaxis(np.atleast_3d(found), 2, 0)

    def of_averages(self, spec: Spec, averages: np.ndarray) -> np.ndarray:
        """The answer, from the averages of the `addends` along the last axis."""
        return ratings.median(spec, averages)[..., None] if self.is_rating(spec) else averages

    def is_linear(self, source: Source) -> bool:
        """Whether it is the main linear predictor itself."""
        return self.width(source) == 1 and (self.kind == "linear" or self._centre(source).is_linear)

    def is_exact(self, source: Source) -> bool:
        """Whether it is free of the small errors of integration and interpolation."""
        return self.kind == "linear" or self._centre(source).is_exact

    def cost(self, source: Source) -> int:
        """Roughly how many times slower the `addends` are than one closed form."""
        return 1 if self.kind == "linear" else self._centre(source).cost

    def _averaged(self, spec: Spec) -> str:
        """An average of categories is no category, so their probabilities are averaged."""
        return "mean" if self.is_rating(spec) else self.kind

    def _centre(self, source: Source) -> Centre:
        """One row's, to ask what kind of function it is."""
        return Chunk(source, slice(0, 1), slice(0, None)).centre(self._averaged(source.spec))


@dataclass(frozen=True)
class Single(Measure):
    """One number for each row, which is averaged as it is."""

    def labels(self, source: Source) -> pd.Index | None:
        return None

    def width(self, source: Source) -> int:
        return 1

    def addends(self, chunk: Chunk) -> Iterable[np.ndarray]:
        return [self.draws(chunk)]

    def is_linear(self, source: Source) -> bool:
        return False


@dataclass(frozen=True)
class Rating(Single):
    """An ordered outcome's expected category: by its own numbers, or else counted from one."""

    def draws(self, chunk: Chunk) -> np.ndarray:
        spec = chunk.source.spec
        return chunk.draws("mean") @ (ratings.scale(spec) + (not ratings.is_numbered(spec)))

    def is_probability(self, source: Source) -> bool:
        return False

    @property
    def note(self) -> str:
        return "expected rating"


@dataclass(frozen=True)
class Choice(Single):
    """The chance of the upper boundary, where the outcome is a choice with its time."""

    def draws(self, chunk: Chunk) -> np.ndarray:
        return chunk.pooled(lambda own: own.centre("choice").values())

    def is_bounded(self, source: Source) -> bool:
        return True

    def _averaged(self, spec: Spec) -> str:
        return "choice"

    def inputs(self, spec: Spec) -> Collection[str] | None:
        return _inputs_of_centre(spec, "choice")

    @property
    def note(self) -> str:
        return "chance of the upper choice"


@dataclass(frozen=True)
class Rate(Single):
    """The mean for each unit of exposure, which is the exponential of the offset."""

    exposure: str = ""

    def draws(self, chunk: Chunk) -> np.ndarray:
        return chunk.pooled(lambda own: own.draws("mean") / _exposures(own.rows))

    def weights(self, rows: Rows) -> np.ndarray:
        return rows.weights * _exposures(rows)

    def optional(self, spec: Spec) -> Collection[str]:
        likelihood = spec.likelihood
        probe = _probe(spec) | {likelihood.slots[0]: np.array([[0.0, 1.0]])}
        means = likelihood.closed_form("mean", probe)
        if means is None or not np.isclose(means[0, 1], np.e * means[0, 0]):
            return []  # the mean is not in proportion to the exposure, as under a hurdle
        offsets = spec.design.predictors[MAIN].side.offsets
        others = (node for node in spec.design.trees.expressions() if node not in offsets)
        return {*variables(offsets)} - {*variables(others)}

    @property
    def note(self) -> str:
        return f"per unit of {self.exposure}"


@dataclass(frozen=True)
class Parameter(Single):
    """A parameter of the family or of a non-linear formula, on its own scale."""

    name: str = ""

    def draws(self, chunk: Chunk) -> np.ndarray:
        def drawn(own: Chunk) -> np.ndarray:
            centre = replace(own.centre("mean"), inputs=own.regression)
            return centre.parameter(self.name, self.inputs(own.source.spec))

        return chunk.pooled(drawn)

    def is_bounded(self, source: Source) -> bool:
        if self.name in shares_of(source.spec.family):
            return True
        link = source.spec.likelihood.links.get(self.name)
        return (link.range if link else source.spec.family.range(self.name)) == UNIT

    def is_probability(self, source: Source) -> bool:
        return self.is_bounded(source)

    def inputs(self, spec: Spec) -> Collection[str]:
        likelihood = spec.likelihood
        if self.name in likelihood.scalars:
            return []
        found = _responds_to(spec, lambda inputs: likelihood.parameters(inputs)[self.name])
        in_curve = _in_curve(spec) if self.name == likelihood.slots[0] else []
        return [*(found or [*likelihood.slots, *likelihood.data]), *in_curve]

    def is_linear(self, source: Source) -> bool:
        likelihood = source.spec.likelihood
        return self.name == likelihood.slots[0] and likelihood.links[self.name].name == "identity"

    def is_exact(self, source: Source) -> bool:
        return True

    def cost(self, source: Source) -> int:
        return 8 if source.groups == "marginal" else 1

    @property
    def note(self) -> str:
        return self.name


_FOR_SUPPORT = {
    "rating": ("ordered", "an ordered outcome, as under the cumulative family", Rating()),
    "choice": ("choice_time", "a choice with its time, as under the wiener family", Choice()),
}


def measure_of(
    idata: xr.DataTree, kind: str, parameter: str | None, kinds: Collection[str] = KINDS
) -> Measure:
    """What the keywords `kind` and `parameter` ask for."""
    specs = [specification(fit) for fit in _fits(idata)]
    if not isinstance(kind, str) or kind not in kinds:
        raise unknown("kind", kind, kinds)
    if parameter is not None:
        if kind not in ("response", "mean"):
            raise ModelError(f"parameter= is on its own scale. Leave out kind={kind!r}.")
        each = [_parameters(spec) for spec in specs]
        shared = [name for name in each[0] if all(name in own for own in each)]
        if parameter not in shared:
            raise unknown("parameter to predict called", parameter, shared)
        if len({spec.family.log_scale for spec in specs}) > 1:
            raise ModelError(f"{parameter!r} has different scales in this average's members.")
        return Parameter(name=parameter)
    if kind in _FOR_SUPPORT:
        support, needs, measure = _FOR_SUPPORT[kind]
        if any(spec.family.support != support for spec in specs):
            raise ModelError(f"kind={kind!r} needs {needs}. Use kind='mean'.")
        return measure
    if kind != "rate":
        return Measure(kind)
    if not all(map(exposure_of, specs)):
        raise ModelError(
            "kind='rate' needs a log link and an offset, as in 'events ~ x + offset(log(years))'. "
            "Use kind='mean'."
        )
    return Rate(exposure=exposure_of(specs[0]))


def exposure_of(spec: Spec) -> str:
    """What an offset makes the outcome proportional to, in words. It may be nothing."""
    if spec.family.link != "log" and not spec.family.log_scale:
        return ""
    offsets = (node.args["x"] for node in spec.design.predictors[MAIN].side.offsets)
    return " * ".join(x.args["x"].name if x.op == "log" else f"exp({x.name})" for x in offsets)


def with_stand_ins(
    idata: xr.DataTree, data: object, measure: Measure, replaced: Collection[str] = ()
) -> Any:
    """New rows, with a fitted row's values in the columns that the measure does not depend on.

    Columns that are about to be `replaced` may be absent too.
    """
    if data is None:
        return None
    table, fits = as_frame(data), _fits(idata)
    specs = [specification(fit) for fit in fits]
    used = {name for spec in specs for name in _columns_used(spec, measure)}
    for fit, spec in zip(fits, specs, strict=True):
        optional = {*replaced, *measure.optional(spec)}.difference(table.columns)
        read = spec.design.trees.variables(response=False, weights=False)
        if idle := [name for name in read if name not in used or name in optional]:
            frame, first = stored_frame(fit), np.zeros(len(table), int)
            table = table.copy(deep=False)
            for name in idle:
                if len(frame) and name != spec.design.own_column(TRIALS):
                    table[name] = frame[name].array.take(first)
                elif name not in table:
                    table[name] = 1
    return table


def _fits(idata: xr.DataTree) -> list[xr.DataTree]:
    specification(idata)
    return list(idata["members"].children.values()) if is_mixed(idata) else [idata]


def _parameters(spec: Spec) -> list[str]:
    likelihood = spec.likelihood
    names = dict.fromkeys([*likelihood.parameters(_probe(spec)), *likelihood.scalars])
    return [name for name in names if name not in likelihood.thresholds]


def _columns_used(spec: Spec, measure: Measure) -> Collection[str]:
    trees, inputs = spec.design.trees, measure.inputs(spec)
    if inputs is None:
        return trees.variables(response=False, weights=False)
    keys = {linear.key for linear in spec.parameters.linears if linear.slot in inputs}
    nodes = [node for key in keys for node in trees.sides[key].expressions()]
    nodes += [node for k, node in (trees.left.additions | trees.known).items() if k in inputs]
    return [*variables(nodes), *(name for name in trees.family_columns if name in inputs)]


def _probe(spec: Spec) -> dict[str, np.ndarray]:
    """Unremarkable values, all different, for the likelihood's inputs."""
    likelihood = spec.likelihood
    names = [*likelihood.slots, *likelihood.scalars, *likelihood.data]
    found = {name: np.array([[0.3 + 0.1 * np.sin(k)]]) for k, name in enumerate(names)}
    return found | {name: found[name] + 2 for name in likelihood.data}


def _responds_to(spec: Spec, function: Callable[[Arrays], np.ndarray | None]) -> list[str] | None:
    """The inputs that move a function of them all, unless that has no formula."""
    probe = _probe(spec)
    steps = np.eye(len(probe), len(probe) + 1)
    found = function({name: value + steps[k] for k, (name, value) in enumerate(probe.items())})
    if found is None or not np.isfinite(found).all():
        return None
    return [name for k, name in enumerate(probe) if found[0, k] != found[0, -1]]


def _inputs_of_centre(spec: Spec, what: str) -> list[str] | None:
    """What a user has written may act in steps, which a probe would miss, so all of that counts."""
    likelihood = spec.likelihood
    if len(likelihood.slots) == 1 and not likelihood.data:
        return None
    found = _responds_to(spec, lambda inputs: likelihood.closed_form(what, inputs))
    written = [likelihood.slots[0], *spec.family.columns, *_in_curve(spec)]
    return None if found is None else found + written


def _in_curve(spec: Spec) -> list[str]:
    return [*spec.curve.parameters, *spec.curve.known] if spec.curve else []


def _exposures(rows: Rows) -> np.ndarray:
    return np.exp(rows.matrices[MAIN].offset)
