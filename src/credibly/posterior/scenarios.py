"""What `effects` is asked: the values to set, and the rows to average over."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_list_like

from credibly.design import MAIN, as_frame
from credibly.draws import tables
from credibly.errors import ModelError, Unidentified, listing, unknown, warn
from credibly.families.family import TRIALS
from credibly.formula.expressions import variables
from credibly.model import Spec
from credibly.model.inference_data import specification
from credibly.posterior.grouping import FEW, Names, distinct, names_in, split
from credibly.posterior.measures import Measure, exposure_of, measure_of
from credibly.posterior.predictive import GROUPS, Predictive
from credibly.posterior.roles import Nest, Roles, Setting, Weighted, agree
from credibly.posterior.row_averages import Averager, shares_of
from credibly.posterior.targets import target_of
from credibly.posterior.weights import quantiles
from credibly.resources import Seed
from credibly.terms.ranks import MONOTONIC

HELD = "held"  # the groups keep their fitted effects, and only the population's terms respond
QUARTILES = (0.25, 0.75)
MOST_SETTINGS = 20_000
MOST_ROWS = 2**29  # the distinct fitted rows, counted once for each setting


@dataclass(frozen=True)
class Scenarios:
    """Each value of some columns in each stratum, and the rows to average there."""

    averager: Averager
    groups: str  # the choice, or what the default comes to
    notes: list[str]  # what else the answer depends on, in words
    frame: pd.DataFrame  # the predictors of the rows that are averaged
    weights: np.ndarray
    sets: np.ndarray  # each row's part under `by`
    parts: pd.DataFrame  # a row for each of those
    given: dict[str, list]  # the values of every column that is set, with the terms last
    terms: list[str]
    by: list[str]
    nests: list[Nest]

    @property
    def values(self) -> pd.Index | None:
        """The terms' cells, if there are any terms."""
        if not self.terms:
            return None
        return tables.crossed(*(pd.Index(self.given[term], name=term) for term in self.terms))

    @cached_property
    def strata(self) -> pd.DataFrame:
        """A row for each, with no columns if there is only the whole."""
        strata = self.parts
        for name, values in self.given.items():
            if name not in self.terms and (name in self.by or len(values) > 1):
                strata = strata.merge(pd.DataFrame({name: values}), how="cross")
        return strata[list(dict.fromkeys([*self.by, *strata]))]

    def draws(self, emphasis: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The average prediction, (draws, strata, values, categories or 1), and which exist.

        A nested level exists only beside its own relatives. What exists, but the data cannot
        identify, is NaN. `emphasis` multiplies the rows' weights.
        """
        asked = [dict(zip(self.given, v, strict=True)) for v in product(*self.given.values())]
        averages = partial(self._averages, emphasis=emphasis)
        draws, exists = self._nested(asked, averages) if self.nests else (averages(asked), True)
        exists = np.broadcast_to(exists, draws.shape[1:3]).reshape(len(self.strata), -1)
        draws = self.averager.outcome(draws).reshape(len(draws), *exists.shape, -1)
        self._tell_of(exists & np.isnan(draws).all(axis=(0, 3)), exists)
        return draws, exists

    def _averages(self, settings: Sequence[Setting], emphasis: np.ndarray | float) -> np.ndarray:
        """(draws, parts, settings, categories or 1)."""
        frame, weights, sets = self.frame.copy(deep=False), self.weights, self.sets
        roles = Roles(self.averager.source.spec)
        bars = [bar for bar in roles.bars if bar.source in self.averager.held]
        fixed = [name for name, value in settings[0].items() if not callable(value)]
        held = [name for name in fixed if any(name in bar.columns for bar in bars)]
        # A row far out on a column would be carried all the way back along a slope not its own.
        for name in set(held) - roles.groupings:
            if frame[name].dtype.kind in "iufmM":
                frame[name] = frame[name].clip(*quantiles(frame[name], QUARTILES, weights))
        rows, kept = distinct(frame.drop(columns=[k for k in fixed if k not in held]))
        if len(settings) * len(kept) > MOST_ROWS:
            raise ModelError(
                f"That is {len(settings):,} settings for each of {len(kept):,} rows, and the limit "
                f"is {MOST_ROWS:,} in all. Narrow at=, or use cr.poststratify(idata, rows, by=...)."
            )
        shares = shares_of(sets, rows, self.shares() * emphasis)
        return self.averager.under(settings, frame.iloc[kept], shares)

    def shares(self) -> np.ndarray:
        """The rows' weights. In a part that has no weight, they count equally."""
        return np.where(np.bincount(self.sets, self.weights)[self.sets] > 0, self.weights, 1.0)

    def _nested(self, asked: Sequence[Setting], average: Callable) -> tuple[np.ndarray, np.ndarray]:
        """A level's average is over the combinations that it has with its relatives."""
        cells: list[tuple[int, float, Setting]] = []
        for place, setting in enumerate(asked):
            own: Weighted = [(1.0, setting)]
            for nest in self.nests:
                own = nest.completed(own)
            cells += [(place, weight, cell) for weight, cell in own if weight]
        if not cells:
            raise ModelError(f"No fitted row has {asked[0]}, and those columns are nested.")
        _check_count(self.averager, len(cells), len(self.parts))
        found = average([cell for _, _, cell in cells])
        draws = np.zeros((*found.shape[:2], len(asked), found.shape[3]))
        totals, parts = np.zeros(draws.shape[1:3]), self.parts.to_dict("records") or [{}]
        for (place, weight, cell), averages in zip(cells, np.moveaxis(found, 2, 0), strict=True):
            agreeing = np.array([agree(part, cell) for part in parts])
            draws[:, agreeing, place] += weight * averages[:, agreeing]
            totals[agreeing, place] += weight
        return draws / np.where(totals > 0, totals, np.nan)[..., None], totals > 0

    def _tell_of(self, unidentified: np.ndarray, exists: np.ndarray) -> None:
        if not unidentified.any():
            return
        strata = self.strata.to_dict("records") or [{}]
        cells = [{}] if self.values is None else self.values.to_frame().to_dict("records")
        places = (
            ", ".join(f"{k} = {v}" for k, v in (strata[stratum] | cells[at]).items())
            for stratum, at in np.argwhere(unidentified)
        )
        message = (
            f"The data cannot identify the outcome at {listing(places)}, since that takes "
            "combinations of predictors that were not fitted. Hold the other factors at levels "
            "that occur with it, through at=, or split by them, through by=."
        )
        if (unidentified == exists).all():
            raise ModelError(message)
        warn(message)


def is_discrete(column: pd.Series) -> bool:
    labels = isinstance(column.dtype, pd.CategoricalDtype)
    return labels or (column.iloc[:1000].nunique() <= FEW and column.nunique() <= FEW)


def scenarios(
    idata: xr.DataTree,
    term: Names,
    at: object,
    by: Names,
    kind: str | Measure,
    groups: str | None,
    seed: Seed,
    spread: int | Sequence[float],
    *,
    data: object = None,
    weights: object = None,
    parameter: str | None = None,
    every_draw: bool = False,
) -> Scenarios:
    """`spread` is how many even steps a continuous term takes, or else its quantiles.

    The fitted rows decide the values, whichever rows are averaged.
    """
    measure = kind if isinstance(kind, Measure) else measure_of(idata, kind, parameter)
    spec, data = specification(idata), None if data is None else as_frame(data)
    roles, named = Roles(spec), {*np.ravel([term]), *(at if isinstance(at, Mapping) else ())}
    if groups is None:
        ungrouped = data is not None and roles.particular and not roles.particular & {*data, *named}
        groups = "marginal" if ungrouped else HELD
    if groups not in (HELD, *GROUPS):
        raise unknown("choice of groups", groups, (HELD, *GROUPS))
    source = Predictive(idata, groups="fitted" if groups == HELD else groups, seed=seed)
    frame, own_weights = _predictors(source), measure.weights(source.rows)
    column = "predictor column" + f" (under groups={groups!r})" * (source.groups != "fitted")
    terms = names_in(frame, term, column)
    given = _given(frame, terms, at, column)
    # Whoever sets the number of trials asks for a count.
    counted = spec.design.own_column(TRIALS) in [*terms, *given]
    if measure in (Measure("mean"), Measure("median")) and not counted:
        measure = replace(measure, per_trial=TRIALS in spec.likelihood.data)
    target = target_of(idata, source, measure, data, weights, [*terms, *given, *roles.serial])
    where = "column in the model" if data is None else "column in data="
    by = [name for name in names_in(target.table, by, where) if name not in terms]
    for name in by:
        if name in frame and name not in given and not is_discrete(frame[name]):
            given[name] = _values(target.frame[name], (0.1, 0.5, 0.9), target.weights)
    for name in terms:
        steps = spread
        if isinstance(spread, int) and name in _whole(spec, roles):
            steps = np.linspace(0, 1, spread).tolist()
        given[name] = given.pop(name) if name in given else _values(frame[name], steps, own_weights)
    sets, parts = split(target.table, [name for name in by if name not in given])

    related = {name: roles.relatives(frame, name) for name in [*given, *by] if name in frame}
    nests = [Nest(frame, own_weights, name, related[name]) for name in given if related[name]]
    held, notes = frozenset[str](), [*target.notes, _exposure_note(spec, measure, given)]
    if groups == HELD:
        groups, held, note = _holding(roles, terms, given, related)
        notes.insert(0, note)
        _check_own_values(roles, held, given.keys() - {*target.table})
    cells = () if nests else tuple(len(given[name]) for name in terms)
    averager = Averager(source, measure, held, every_draw, cells)
    _check_count(averager, prod(map(len, given.values())), len(parts))
    _check_values(source, frame, given)
    rows = target.frame[list(frame)], target.weights, sets, parts
    return Scenarios(averager, groups, notes, *rows, given, terms, by, nests)


def _whole(spec: Spec, roles: Roles) -> set[str | None]:
    """The numeric columns that mean nothing between their fitted values."""
    nodes = (node for own in spec.design.trees.expressions() for node in own.walk())
    ranked = variables(node for node in nodes if node.op == MONOTONIC)
    return {*roles.groupings, *ranked, spec.design.response.additions.get(TRIALS)}


def _exposure_note(spec: Spec, measure: Measure, given: dict[str, list]) -> str:
    """An expected count is easily taken for a rate."""
    if measure not in (Measure("mean"), Measure("median")) or not (exposure := exposure_of(spec)):
        return ""
    offsets = spec.design.predictors[MAIN].side.offsets
    return "" if given.keys() >= {*variables(offsets)} else f"over each row's own {exposure}"


def _holding(
    roles: Roles, terms: list[str], given: dict[str, list], related: dict[str, list[str]]
) -> tuple[str, frozenset[str], str]:
    """What the default comes to, the bar terms whose effects it holds, and any exception."""
    responding = roles.responding({*terms}, named={*related}.union(*related.values()))
    moved = {*given}.union(*(related[name] for name in given))
    held = frozenset(b.source for b in roles.bars if b.columns & moved and b not in responding)
    if responding and not held:
        return "fitted", held, ""
    sloped = {bar.group: None for bar in responding if {*terms} & bar.columns - {*bar.grouping}}
    return HELD, held, f"own slopes by {', '.join(sloped)}" if sloped else ""


def _check_own_values(roles: Roles, held: frozenset[str], absent: set[str]) -> None:
    for bar in roles.bars:
        if bar.source in held and (needed := sorted(bar.columns & absent)):
            raise ModelError(
                f"Each row keeps what {bar.source} adds to it, which needs its own "
                f"{listing(needed)}. Add that to data=, or give groups='fitted' or 'marginal'."
            )


def _check_count(averager: Averager, settings: int, parts: int) -> None:
    if settings > MOST_SETTINGS:
        raise ModelError(
            f"That is {settings:,} settings, of at most {MOST_SETTINGS:,}. Narrow at=."
        )
    averager.check_size(settings * parts, "Give fewer values in at=, or fewer groups in by=.")


def _check_values(source: Predictive, frame: pd.DataFrame, given: dict[str, list]) -> None:
    """Read each column's values on one row, so that a fault is shown at its place in at=."""
    particular = Roles(source.spec).particular
    for name, own in given.items():
        trial = frame.iloc[np.zeros(len(own), int)].set_axis([f"at[{k}]" for k in range(len(own))])
        trial[name] = own
        with suppress(Unidentified):  # on this row, which says nothing of the others
            read, complete, _ = source.read(trial)
            if not complete.all():
                raise ModelError(
                    f"at= has a missing value for {name!r}. Give a value in its place."
                )
            new = read[name][~read[name].isin(frame[name].unique())] if name in particular else ()
            if len(new) and source.groups == "fitted":
                raise ModelError(
                    f"The group {listing(new)} of {name!r} was not fitted. Name a fitted one, or "
                    f"leave {name!r} out and give groups='marginal' for the population of groups."
                )


def _predictors(source: Predictive) -> pd.DataFrame:
    """The fitted rows, with the columns that a prediction depends on."""
    frame, design = source.frame, source.spec.design
    if not len(frame):
        raise ModelError("This fit has no rows to average over. Use cr.predict on your own rows.")
    unused: set[str] = set()
    if source.groups == "marginal":
        ungrouped = design.read(frame.iloc[:1], response=False, groups=False)[0]
        unused = Roles(source.spec).groupings.difference(ungrouped)
    return frame[[k for k in source.read(frame.iloc[:1])[0] if k not in unused]]


def _given(frame: pd.DataFrame, terms: list[str], at: Any, kind: str) -> dict[str, list]:
    if at is not None and not isinstance(at, Mapping):
        if len(terms) != 1:
            example = (terms or list(frame) or ["x"])[0]
            raise ModelError(f"Say which column at= is for, as in at={{{example!r}: [...]}}.")
        at = {terms[0]: at}
    found = {}
    for key, given in (at or {}).items():
        values = list(given) if is_list_like(given) else [given]
        if not values or any(map(is_list_like, values)):
            raise ModelError(
                f"at= gives {key!r} one value or a list of them, not {listing(values)}."
            )
        found[names_in(frame, [key], kind)[0]] = values
    return found


def _values(column: pd.Series, spread: int | Sequence[float], weights: np.ndarray) -> list:
    if is_discrete(column):
        return column.drop_duplicates().sort_values().tolist()
    if isinstance(spread, int):
        return pd.Series([column.min(), column.max()]).quantile(np.linspace(0, 1, spread)).tolist()
    return spanning(column, spread, weights)


def spanning(column: pd.Series, levels: Sequence[float], weights: np.ndarray) -> list:
    """The column's distinct quantiles, or its ends if those are all equal."""
    found = list(dict.fromkeys(quantiles(column, levels, weights)))
    return found if len(found) > 1 else [column.min(), column.max()]
