"""Each group's own coefficients: the population's, plus the group's effects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.data.factors import label as label_of
from credibly.draws import tables
from credibly.errors import ModelError, listing, meant, unknown
from credibly.model.joint.views import by_outcome
from credibly.model.linear import Linear
from credibly.posterior.answers import Answer
from credibly.posterior.linear_predictor import bar_terms
from credibly.posterior.predictive import Predictive
from credibly.resources import check_memory
from credibly.terms import GroupTerm
from credibly.terms.names import INTERCEPT


@by_outcome
def coefficients(
    idata: xr.DataTree, group: str | None = None, prob: float = tables.PROB, *, summary: bool = True
) -> Any:
    """For each group, the coefficients that vary: the population's value plus the group's effect.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    group
        The grouping after the bar, such as `"Subject"` or `"school:class"`. It may be left out if
        the model has only one.
    prob
        The probability inside `lower` and `upper`.
    summary
        If false, give the draws, as a DataArray.

    Returns
    -------
    DataFrame
        `mean sd lower upper median` on the link scale, indexed by the group and `term`.

    Examples
    --------
    >>> cr.coefficients(idata, "Subject").xs("Days", level="term")
    """
    tables.tails(prob)
    source = Predictive(idata)
    source.check_one_scale("linear")
    names = list(dict.fromkeys(map(_name, bar_terms(source.spec))))
    if not names:
        raise ModelError("This model has no varying terms, such as (1 | g). Use cr.summary.")
    if group is None and len(names) > 1:
        raise ModelError(f"Say which grouping you mean: {listing(names)}.")
    if (name := names[0] if group is None else meant(group, names)) is None:
        raise unknown("grouping", group, names)
    members = source.members or ((np.arange(source.size), source),)
    each = [dict(_by_level(own, name)) for _, own in members]
    if any(own.keys() != each[0].keys() for own in each):
        raise ModelError(f"This average's members vary different terms by {name!r}. Ask each fit.")
    levels = {level: place for place, level in enumerate(dict.fromkeys(k for k, _ in each[0]))}
    keys = sorted(each[0], key=lambda key: levels[key[0]])
    check_memory(source.size * len(keys), "The groups' draws", "Thin the fit with idata.isel.")
    draws = np.empty((len(keys), source.size)).T
    for (places, _), own in zip(members, each, strict=True):
        for column, key in zip(draws.T, keys, strict=True):
            column[places] = np.add(*own[key])
    typed = _as_in_data(source.frame, name)
    rows = [(typed.get(level, level), term) for level, term in keys]
    index = pd.MultiIndex.from_tuples(rows, names=[name + "_dim" * (name == "term"), "term"])
    found = Answer(draws, index, "population plus group effect")
    return found.table(prob) if summary else found.array(idata, "coefficients")


def _name(bar: GroupTerm) -> str:
    """Terms that share out one column's groups, as under `gr(g, by=f)`, make one grouping."""
    return bar.grouping[0] if len(bar.grouping) == len(bar.bar.group) == 1 else bar.group


def _by_level(
    source: Predictive, name: str
) -> Iterator[tuple[tuple[str, str], tuple[np.ndarray, np.ndarray]]]:
    """For each level and term, the draws of the population's value and of the group's effect."""
    for linear in source.spec.parameters.linears:
        if not (own := [(k, b) for k, b in enumerate(linear.groups) if _name(b) == name]):
            continue
        population = _in_varying_columns(source, linear, own)
        for _, bar in own:
            for label, effect in zip(bar.labels, bar.effects, strict=True):
                term = linear.prefix + (INTERCEPT if label == "1" else label)
                for level, draws in zip(bar.levels, source.values[effect.name].T, strict=True):
                    yield (level, term), (population[label], draws)


def _in_varying_columns(
    source: Predictive, linear: Linear, bars: list[tuple[int, GroupTerm]]
) -> dict[str, np.ndarray]:
    """The population's coefficients for the columns that vary, which may be coded in another way.

    In `f + (0 + f | g)`, the population's value for `f[b]` is the intercept plus its own `f[b]`.
    """
    matrices, beta = source.rows.matrices[linear.key], source.coefficients[linear.slot]
    columns: dict[str, np.ndarray] = {}
    for place, bar in bars:
        for label, z in zip(bar.labels, matrices.arrays[place].Z.T, strict=True):
            columns[label] = columns.get(label, 0) + z
    labels = ["1" if label == INTERCEPT else label for label in linear.predictor.labels]
    weights = np.array([[own == label for label in labels] for own in columns], float)
    Z, X = np.column_stack([*columns.values()]), matrices.X
    sizes = np.linalg.norm(Z, axis=0)
    if len(Z) and sizes.all():
        solved, left, rank, _ = np.linalg.lstsq(Z / sizes, X)
        if rank == len(columns) < len(Z):
            weights = solved / sizes[:, None] * (left <= 1e-18 * (X**2).sum(axis=0))
    return dict(zip(columns, weights @ beta.T, strict=True))


def _as_in_data(frame: pd.DataFrame, name: str) -> dict[str, Any]:
    """A column's own values by their labels, so that subject 308 is found as the number 308."""
    values = frame[name].drop_duplicates().tolist() if name in frame else []
    return {label_of(value): value for value in values}
