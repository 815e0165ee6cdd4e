"""Averages as an answer: their index, and the caption that says what they describe."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.posterior import ratings
from credibly.posterior.answers import Answer
from credibly.posterior.linear_predictor import bar_terms
from credibly.posterior.measures import Parameter
from credibly.posterior.row_averages import Averager
from credibly.posterior.scenarios import HELD

_GROUPS = {
    HELD: "groups held",
    "fitted": "fitted groups",
    "zero": "groups at zero",
    "marginal": "marginal groups",
}


def answer(
    averager: Averager, draws: np.ndarray, index: pd.Index, groups: str, *notes: str
) -> Answer:
    """Averages, with a caption that says what they describe."""
    measure, source = averager.measure, averager.source
    grouped = bool(bar_terms(source.spec))
    caption = "; ".join(filter(None, [measure.note, _GROUPS[groups] * grouped, *notes]))
    attrs: dict[str, Any] = {"groups": "fitted" if groups == HELD and not grouped else groups}
    attrs["per_trial"] = measure.per_trial
    attrs |= {"parameter": measure.name} if isinstance(measure, Parameter) else {}
    kind = measure.is_bounded(source), measure.is_rating(source.spec)
    return Answer(draws.reshape(len(draws), -1), index, caption, attrs, *kind)


def presented(
    idata: xr.DataTree, averager: Averager, found: Answer, prob: float, summary: bool
) -> Any:
    """The table, or the draws."""
    spec = averager.source.spec
    if not summary:
        return found.array(idata, found.attrs.get("parameter", spec.design.response.name))
    return ratings.labelled(spec, found.table(prob)) if found.discrete else found.table(prob)


def crossed(averager: Averager, strata: pd.DataFrame, values: pd.Index | None = None) -> pd.Index:
    """Every stratum with every value and category, in the order of the draws' axes."""
    axes = [pd.MultiIndex.from_frame(strata)] if len(strata.columns) else []
    axes += [
        axis for axis in (values, averager.measure.labels(averager.source)) if axis is not None
    ]
    return tables.crossed(*axes)
