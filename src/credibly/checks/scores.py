"""Rows' log scores: on the outcome's own scale, summed, and labelled with what they score."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import xarray as xr

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.model import ROW
from credibly.posterior.masses import check_same_masses, mass_rows
from credibly.posterior.predictive import Predictive
from credibly.regression import Model


def log_likelihood(source: Predictive) -> np.ndarray:
    """Each draw's log likelihood of all the rows."""
    totals = source.map_draws(lambda chunk: chunk.weighted_logp().sum(axis=1), "Scoring")
    return np.concatenate(totals)


def total_and_error(scores: np.ndarray, counts: np.ndarray, ddof: int) -> tuple[float, float]:
    """The sum of rows' scores and its standard error, where a row is `counts` observations."""
    total, n = scores.sum(), counts.sum()
    with np.errstate(invalid="ignore"):
        squares = counts @ (scores / counts.clip(1) - total / n) ** 2
    return float(total), float(np.sqrt(squares * n / max(n - ddof, 1)))


def _outcome(model: Model) -> np.ndarray:
    """The values whose density or mass is scored, in a form that no coding changes."""
    response, y = model.spec.design.response, model.rows.y
    assert y is not None
    if response.levels:
        try:
            return np.array(response.levels, dtype=float)[y.astype(int)]
        except ValueError:  # words, numbered in the order that they first appear
            first = np.full(len(response.levels), len(y))
            np.minimum.at(first, y.astype(int), np.arange(len(y)))
            return y if len(response.levels) == 2 else first[y.astype(int)].astype(float)
    column = model.frame[min(response.variables)]
    if not model.spec.likelihood.discrete and column.dtype.kind in "iuf":
        with suppress(ModelError):  # unless the left side is no smooth transform of one column
            model.spec.design.log_jacobian(model.frame)
            return column.to_numpy(dtype=float) if len(response.variables) == 1 else y
    return y


def _censoring(rows: Rows) -> np.ndarray:
    """Each row's kind of censoring, or for an interval 2 plus its end's rank among the outcomes."""
    assert rows.y is not None
    kinds = rows.data.get("cens", np.zeros(len(rows)))
    if "cens_upper" not in rows.data:
        return kinds
    return kinds + (kinds == 2) * np.searchsorted(np.sort(rows.y), rows.data["cens_upper"])


def by_row(model: Model, values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, {ROW: model.frame.index.to_flat_index().to_numpy()}, ROW)


def with_outcomes(source: Predictive, scores: np.ndarray) -> xr.DataArray:
    """The rows' scores, with all that `check_comparable` reads."""
    facts = {
        "outcome": _outcome(source.model),
        "weight": source.rows.weights,
        "censored": _censoring(source.rows),
        "mass": mass_rows(source),
    }
    coords = {name: (ROW, fact) for name, fact in facts.items()}
    return by_row(source.model, scores).assign_coords(coords).assign_attrs(whole_groups=False)


def check_comparable(scores: Mapping[object, xr.DataArray]) -> None:
    """Refuse scores that are not of the same outcomes in the same sense."""
    (first, a), *others = scores.items()
    for name, b in others:
        both = f"{first!r} and {name!r}"
        if len(a) != len(b):
            raise ModelError(
                f"{both} were fitted to different rows: {len(a):,} and {len(b):,}. Fit each model "
                "to the same rows; drop those with missing values in any model's columns first."
            )
        if not np.allclose(a.outcome, b.outcome, rtol=1e-9, atol=0):
            raise ModelError(
                f"{both} have different outcomes, or different rows. Fit the same rows in the same "
                "order, and write any transform in the formula, as in 'log(y) ~ x'."
            )
        if not all(np.array_equal(a[fact], b[fact]) for fact in ("weight", "censored")):
            raise ModelError(f"{both} differ in weights() or cens(). Give both the same ones.")
        check_same_masses({first: a.mass.values, name: b.mass.values}, a[ROW].values)
        if a.whole_groups != b.whole_groups:
            raise ModelError(
                f"Of {both}, one predicts new groups and the other new rows of known groups. "
                "Give each to cr.kfold with the same by=."
            )
