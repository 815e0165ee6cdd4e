"""What `effects` is asked: the values to set, and the fitted rows to average over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_list_like

from credibly.design import MAIN
from credibly.errors import ModelError, listing
from credibly.inference_data import specification
from credibly.posterior.grouping import FEW, Names, distinct, names_in, split
from credibly.posterior.predictive import Predictive
from credibly.posterior.row_averages import Averager, shares_of
from credibly.spec import Spec
from credibly.work import Seed

LEAST_GROUPS = 10  # that pin down their population's mean under a log link
MOST_SETTINGS = 20_000
MOST_ROWS = 2**29  # the distinct fitted rows, counted once for each setting


@dataclass(frozen=True)
class Scenarios:
    """Each value of one column in each stratum, and the rows to average there."""

    averager: Averager
    strata: pd.DataFrame  # a row for each, with no columns if there is only the whole
    values: pd.Index  # named after the term
    held: dict[str, list]  # the values of every column that is set, with the term last
    others: pd.DataFrame  # the other columns of the fitted rows
    sets: np.ndarray  # each fitted row's group under `by`

    def draws(self) -> np.ndarray:
        """The average prediction: (draws, strata, values, categories or 1)."""
        settings = [dict(zip(self.held, v, strict=True)) for v in product(*self.held.values())]
        weights, (rows, kept) = self.averager.source.rows.weights, distinct(self.others)
        if len(settings) * len(kept) > MOST_ROWS:
            raise ModelError(
                f"That is {len(settings):,} settings for each of {len(kept):,} rows, and the limit "
                f"is {MOST_ROWS:,} in all. Narrow at=, or use cr.poststratify(idata, rows, by=...)."
            )
        weights = np.where(np.bincount(self.sets, weights)[self.sets] > 0, weights, 1.0)
        shares = shares_of(self.sets, rows, weights)
        draws = self.averager.under(settings, self.others.iloc[kept], shares)
        return draws.reshape(len(draws), len(self.strata), len(self.values), -1)


def is_discrete(column: pd.Series) -> bool:
    labels = isinstance(column.dtype, pd.CategoricalDtype)
    return labels or (column.iloc[:1000].nunique() <= FEW and column.nunique() <= FEW)


def scenarios(
    idata: xr.DataTree,
    term: str,
    at: object,
    by: Names,
    kind: str,
    groups: str | None,
    seed: Seed,
    spread: int | Sequence[float],
) -> Scenarios:
    """`spread` is how many even steps a continuous term takes, or else its quantiles."""
    spec = specification(idata)
    groups = _groups_for(spec, kind, term, at, by) if groups is None else groups
    averager = Averager(Predictive(idata, groups=groups, seed=seed), kind)
    fitted, frame = averager.source.frame, _predictors(averager)
    if is_list_like(term) or term is None:
        raise ModelError(f"term is one column's name, not {term!r}. Put other columns in by=.")
    column = "predictor column" + (f" (under groups={groups!r})" if groups != "fitted" else "")
    term = names_in(frame, term, column)[0]
    held = _held(frame, term, at, column)
    by = [name for name in names_in(fitted, by, "column in the model") if name != term]
    for name in by:
        if name in frame and name not in held and not is_discrete(frame[name]):
            held[name] = _values(frame[name], (0.1, 0.5, 0.9))
    if isinstance(spread, int) and term in _groupings(spec):  # as in year + (1 | year)
        spread = np.linspace(0, 1, spread).tolist()
    values = held.pop(term) if term in held else _values(frame[term], spread)
    sets, strata = split(fitted, [name for name in by if name not in held])
    _check(averager, frame, settled := {**held, term: values}, len(strata))
    for name in held:
        if name in by or len(held[name]) > 1:
            strata = strata.merge(pd.DataFrame({name: held[name]}), how="cross")
    strata, others = strata[list(dict.fromkeys([*by, *strata]))], frame.drop(columns=[*settled])
    return Scenarios(averager, strata, pd.Index(values, name=term), settled, others, sets)


def _check(averager: Averager, frame: pd.DataFrame, held: dict[str, list], sets: int) -> None:
    count = prod(map(len, held.values()))
    if count > MOST_SETTINGS:
        raise ModelError(f"That is {count:,} settings, of at most {MOST_SETTINGS:,}. Narrow at=.")
    averager.check_size(count * sets, "Give fewer values in at=, or fewer groups in by=.")
    for name, own in held.items():  # so that a fault is shown at its place in at=
        trial = frame.iloc[np.zeros(len(own), int)].set_axis([f"at[{k}]" for k in range(len(own))])
        trial[name] = own
        if not averager.read(trial)[1].all():
            raise ModelError(f"at= has a missing value for {name!r}. Give a value in its place.")


def _predictors(averager: Averager) -> pd.DataFrame:
    """The fitted rows, with the columns that a prediction depends on."""
    frame, design = averager.source.frame, averager.source.spec.design
    if not len(frame):
        raise ModelError("This fit has no rows to average over. Use cr.predict on your own rows.")
    unused: set[str] = set()
    if averager.source.groups == "marginal":
        ungrouped = design.read(frame.iloc[:1], response=False, groups=False)[0]
        unused = _groupings(averager.source.spec).difference(ungrouped)
    return frame[[name for name in averager.read(frame.iloc[:1])[0] if name not in unused]]


def _groups_for(spec: Spec, kind: str, term: object, at: object, by: Any) -> str:
    """An effect is read as a general claim, unless the question is about particular groups."""
    named = [term, *(at if isinstance(at, Mapping) else ()), *(by if is_list_like(by) else [by])]
    predictors = spec.design.predictors.values()
    alone = {bar.grouping[0] for own in predictors for bar in own.varying if len(bar.grouping) == 1}
    # In cond + (1 | subject:cond), a question about cond is not about particular groups.
    general = {name for own in predictors for term in own.terms for name in term.variables} - alone
    groupings = _groupings(spec)
    particular = (groupings - general) & {k.strip("`") for k in named if isinstance(k, str)}
    return "marginal" if groupings and not particular and _is_tame(spec, kind) else "fitted"


def _is_tame(spec: Spec, kind: str) -> bool:
    """Whether the population's centre has a closed form, and is not ruled by a few draws.

    Under a log link its mean is exp(mu + sd² / 2), which is at the mercy of the sd's far tail.
    """
    family, likelihood = spec.family, spec.likelihood
    if kind == "linear" or likelihood.levels:
        return True
    if kind == "median":
        return likelihood.normal_scale is not None
    wild = (family.log_scale or family.link == "log") and any(
        bar.grouping and (key != MAIN or len(bar.levels) < LEAST_GROUPS)
        for key, predictor in spec.design.predictors.items()
        for bar in predictor.varying
    )
    return bool(family.mean) and not (likelihood.truncated or wild)


def _groupings(spec: Spec) -> set[str]:
    predictors = spec.design.predictors.values()
    return {name for predictor in predictors for bar in predictor.varying for name in bar.grouping}


def _held(frame: pd.DataFrame, term: str, at: Any, kind: str) -> dict[str, list]:
    held = {}
    for key, given in ({} if at is None else at if isinstance(at, Mapping) else {term: at}).items():
        values = list(given) if is_list_like(given) else [given]
        if not values or any(map(is_list_like, values)):
            raise ModelError(
                f"at= gives {key!r} one value or a list of them, not {listing(values)}."
            )
        held[names_in(frame, [key], kind)[0]] = values
    return held


def _values(column: pd.Series, spread: int | Sequence[float]) -> list:
    if is_discrete(column):
        return column.drop_duplicates().sort_values().tolist()
    if isinstance(spread, int):
        return pd.Series([column.min(), column.max()]).quantile(np.linspace(0, 1, spread)).tolist()
    found = column.quantile(list(spread), interpolation="nearest").drop_duplicates().tolist()
    return found if len(found) > 1 else [column.min(), column.max()]
