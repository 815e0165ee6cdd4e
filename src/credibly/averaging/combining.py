"""Weighted fits as one InferenceData.

If one formula contains them all, the mixture is an ordinary fit of that formula, with zeros for
what a member leaves out. Otherwise the members are kept as child trees of the same shape, and
`sample_stats["member"]` says which of them each draw comes from.
"""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr

from credibly.averaging import results
from credibly.averaging.members import Member
from credibly.averaging.scoring import Moments
from credibly.averaging.submodels import merged, thinned, with_given
from credibly.design import MAIN
from credibly.errors import ModelError, ModelWarning
from credibly.model import Spec, Variable, inference_data
from credibly.model.review import reviewed
from credibly.regression import Model


def combined(
    members: list[Member],
    weights: np.ndarray,
    models: xr.Dataset,
    chains: int,
    size: int,
    rng: np.random.Generator,
    attrs: dict,
) -> xr.DataTree:
    whole = _union(members, members[weights.argmax()].model)
    variables = [v for v in whole.spec.parameters.variables if _mixes(v, whole, members)]
    plain = len(variables) == len(whole.spec.parameters.variables)
    plain = plain and all(_nested(member.model, whole) for member in members)
    # Systematic sampling gives each member its share to within one draw.
    marks = (rng.permutation(size) + rng.random()) / size
    which = np.minimum(weights.cumsum().searchsorted(marks), len(members) - 1)
    places = [np.flatnonzero(which == index) for index in range(len(members))]
    resampled = [
        _resampled(m, own, size, chains, rng) for m, own in zip(members, places, strict=True)
    ]
    parts = [
        (own, {v.name: member.values[v.name][own] for v in variables if v.name in member.values})
        for member, own in zip(resampled, places, strict=True)
    ]
    values, stats = merged(variables, size, parts), {"member": which}
    chosen = inference_data.draws_dataset(map(Variable, stats), stats, chains)
    posterior = inference_data.draws_dataset(variables, values, chains) if variables else chosen
    groups = {
        "posterior": posterior,
        "sample_stats": chosen,
        "inclusion": _inclusion([v for v in variables if not v.varying], members, weights),
        "models": models,
    }
    tree = inference_data.assemble(whole.spec, whole.frame, whole.rows, groups, **attrs)
    if not plain:
        tree["members"] = xr.DataTree(children={str(k): m.fit for k, m in enumerate(resampled)})
    return tree


def _resampled(
    member: Member, own: np.ndarray, size: int, chains: int, rng: np.random.Generator
) -> Member:
    """`size` draws. Those that the mixture uses are evenly spaced among themselves."""
    count = len(next(iter(member.values.values())))
    picks = thinned(count, size, rng)
    picks[own] = thinned(count, len(own), rng)
    return member._replace(values={k: v[picks] for k, v in member.values.items()}, chains=chains)


def _union(members: list[Member], heaviest: Model) -> Model:
    """The heaviest member, with every member's columns and, if a formula can, with their terms."""
    frames = [member.model.frame.set_axis(heaviest.frame.index) for member in members]
    columns = {name: frame[name].array for frame in (*frames, heaviest.frame) for name in frame}
    frame, design = pd.DataFrame(columns, heaviest.frame.index), heaviest.spec.design
    for bars in (True, False):
        formulas = design.trees.union([own.model.spec.design.trees for own in members], bars=bars)
        # Group terms can overlap, as (1 | g) and (x | g) do. The members gave their own warnings.
        with suppress(ModelError), warnings.catch_warnings(action="ignore", category=ModelWarning):
            spec, used, rows = Spec.learn(formulas, frame, heaviest.family, heaviest.spec.center)
            spec, rows = reviewed(with_given(spec, heaviest.spec.given), used, rows)
            return Model.of(spec, used, rows)
    return heaviest


def _scale(model: Model) -> tuple:
    """What a coefficient's value depends on, besides its column."""
    family, offsets = model.family, model.spec.design.predictors[MAIN].offsets
    return family.link, family.log_scale, model.spec.likelihood.levels, set(offsets)


def _mixes(variable: Variable, whole: Model, members: list[Member]) -> bool:
    """Whether a variable means the same in every member. One that lacks a term has it at zero."""
    for model in (member.model for member in members):
        known = {own.name: own for own in model.spec.parameters.variables}
        if _scale(model) != _scale(whole) or _codings_differ(model, whole):
            return False
        if variable.name in known:
            own = _of_family(variable, whole) and model.family.name != whole.family.name
            if own or known[variable.name].levels != variable.levels:
                return False
        elif sorted(variable.name.split(":")) in (sorted(name.split(":")) for name in known):
            return False  # the member spells this interaction in another order
        elif variable.name in whole.spec.parameters.scalars or any(
            variable.name.startswith(f"{key}_")
            for key in whole.spec.design.predictors.keys() - model.spec.design.predictors.keys()
        ):
            return False
    return True


def _of_family(variable: Variable, model: Model) -> bool:
    """Such as sigma, which is an sd in one family and another kind of scale in the next."""
    return any(f"{variable.name}_".startswith(f"{name}_") for name in model.family.parameters)


def _codings_differ(model: Model, whole: Model) -> bool:
    theirs = whole.spec.design.codings
    return any(theirs.get(name, own) != own for name, own in model.spec.design.codings.items())


def _nested(model: Model, whole: Model) -> bool:
    """Whether `whole`, with zeros for what it adds, is this model on any rows."""
    ours, theirs = model.spec.design, whole.spec.design
    if model.spec.likelihood is not whole.spec.likelihood or ours.response != theirs.response:
        return False
    for key, own in ours.predictors.items():
        other = theirs.predictors[key]
        if set(own.offsets) != set(other.offsets) or not set(own.terms) <= set(other.terms):
            return False
        if not set(own.fixed) <= set(other.fixed):
            return False
        columns = [k for term in own.fixed for k in np.r_[other.columns[term.name]]]
        if not np.array_equal(model.rows.matrices[key].X, whole.rows.matrices[key].X[:, columns]):
            return False  # a transform was learnt from other rows
    return True


def _inclusion(variables: list[Variable], members: list[Member], weights: np.ndarray) -> xr.Dataset:
    """Probabilities from the weights, and moments from all of each member's draws."""
    names = [label for variable in variables for label in variable.labels]
    sums = [np.zeros((3, len(variable.labels))) for variable in variables]
    for variable, own in zip(variables, sums, strict=True):
        for member, weight in zip(members, weights, strict=True):
            if (draws := member.values.get(variable.name)) is not None:
                own += weight * np.vstack([(draws**power).mean(axis=0) for power in range(3)])
    included, mean, square = np.hstack([np.zeros((3, 0)), *sums])
    return results.inclusion_group(names, included.clip(max=1), 0 * included, Moments(mean, square))
