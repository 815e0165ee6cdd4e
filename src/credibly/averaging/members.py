"""Fits that can be averaged: on the same rows, and with their densities on one scale."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly.averaging.submodels import Draws
from credibly.errors import ModelError
from credibly.families import lognormal, normal
from credibly.model import inference_data
from credibly.model.inference_data import is_average
from credibly.posterior.masses import check_same_masses, mass_rows
from credibly.posterior.predictive import Predictive
from credibly.regression import Model


class Member(NamedTuple):
    name: str
    model: Model
    values: Draws
    chains: int

    @property
    def fit(self) -> xr.DataTree:
        spec, frame, rows = self.model.spec, self.model.frame, self.model.rows
        draws = inference_data.draws_dataset(spec.parameters.variables, self.values, self.chains)
        return inference_data.assemble(spec, frame, rows, {"posterior": draws}, name=self.name)


def members_of(fits: Mapping) -> list[Member]:
    if not fits or len({str(name) for name in fits}) < len(fits):
        raise ModelError("Pass fits under different names: {'small': idata, 'large': other}.")
    members = [_member(str(name), fit) for name, fit in fits.items()]
    if len({member.model.spec.design.response.name for member in members}) > 1:
        members = [member._replace(model=_unlogged(member.model)) for member in members]
    for member in members[1:]:
        _check_alike(members[0], member)
    masses = {own.name: mass_rows(Predictive.of(own.model, own.values)) for own in members}
    check_same_masses(masses, members[0].model.frame.index)
    return members


def _member(name: str, fit: xr.DataTree) -> Member:
    if inference_data.draws_group(fit) != "posterior" or is_average(fit):
        raise ModelError(f"{name!r} must be a single fit, as model.fit() returns it.")
    values, (chains, draws) = inference_data.stored_draws(fit)
    if not chains * draws:
        raise ModelError(f"The fit {name!r} has no draws left. Select at least one.")
    return Member(name, Model.from_fit(fit), values, chains)


def _unlogged(model: Model) -> Model:
    """`log(y)` under the normal family is `y` under the log-normal, with the same parameters."""
    design = model.spec.design.unlogged() if model.family is normal else None
    if design is None:
        return model
    return Model.of(replace(model.spec, design=design, family=lognormal), model.frame)


def _check_alike(first: Member, other: Member) -> None:
    a, b, pair = first.model, other.model, f"{first.name!r} and {other.name!r}"
    if len(a.rows) != len(b.rows):
        raise ModelError(
            f"The fits {pair} have different rows ({len(a.rows)} and {len(b.rows)}). Drop the rows "
            "that miss any model's columns, and fit both to the rest."
        )
    left, right = (model.spec.design.response for model in (a, b))
    same = np.allclose(np.asarray(a.rows.y), np.asarray(b.rows.y), rtol=1e-12, atol=0)
    if left.name != right.name or left.levels != right.levels:
        raise ModelError(
            f"The fits {pair} predict different outcomes, {left.name} and {right.name}, so their "
            "predictions cannot be mixed. Give both one left side. If these are transforms of one "
            "column, cr.compare can rank them."
        )
    added = [
        np.all(a.rows.data.get(key, plain) == b.rows.data.get(key, plain))
        for key, plain in {"weights": 1, "trials": 1, "cens": 0}.items()
    ]
    columns = [_same(a.frame[name], b.frame[name]) for name in a.frame if name in b.frame]
    if not (same and all(added) and all(columns)):
        raise ModelError(
            f"The fits {pair} have different rows: their values, order, weights, trials or "
            "censoring differ. Fit both to the same table."
        )


def _same(a: pd.Series, b: pd.Series) -> bool:
    """A column may be a number in one model and a factor in the other."""
    return bool(((a.to_numpy() == b.to_numpy()) | a.isna().to_numpy()).all())
