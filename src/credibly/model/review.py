"""What can be seen to be wrong with a model before it is fitted."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from credibly.design import Rows
from credibly.errors import ModelError, listing, warn
from credibly.model.defaults import Defaults
from credibly.model.linear import Linear
from credibly.model.spec import Spec
from credibly.model.typical_changes import cross_products
from credibly.priors import UNIT, Prior
from credibly.resources import one_blas_thread

DEPENDENT = 1e-13  # the share of a column's variance that is rounding error


def reviewed(spec: Spec, frame: pd.DataFrame, rows: Rows) -> tuple[Spec, Rows]:
    """The model less its redundant columns, if the rows and the user's own priors identify it."""
    _check_nonlinear_priors(spec)
    if doubtful := _doubtful_columns(spec, rows):
        with one_blas_thread():
            design = spec.design.without_redundant(doubtful, frame) if len(rows) else spec.design
        if design != spec.design:
            rows = design.rows(frame)
            spec = replace(spec, design=design, defaults=Defaults.learn(design, rows, spec.family))
        _check_all_columns(spec, rows)
    _check_model(spec, rows)
    if labels := spec.design.left_out:
        warn(
            f"Left out {listing(labels)}: with empty cells or nested factors, the other columns "
            "already say all that the data do. Their coefficients are those with these at zero, "
            "and predictions that the data cannot identify are refused."
        )
    return spec, rows


def _check_nonlinear_priors(spec: Spec) -> None:
    """The search for a curve's modes starts from its intercepts' priors, and defaults use them."""
    parameters, names = spec.parameters, spec.curve.parameters if spec.curve else ()
    missing = []
    for linear in (own for own in parameters.linears if own.key in names):
        own = [*linear.labels, *(name for term in linear.terms for name in term.priors)]
        intercepts = linear.labels[spec.defaults.predictors[linear.key].centring.constant]
        missing += [k for k in intercepts or own if k in parameters.flat]
    if missing:
        raise ModelError(
            f"A non-linear formula needs proper priors for {listing(missing)}, since the data do "
            f"not show their scale. Say roughly where each lies: priors={{{missing[0]!r}: "
            "'normal(0, 10)'}, or 'lognormal(0, 1)' for one that must be positive."
        )


def _check_names(spec: Spec) -> None:
    parameters = spec.parameters
    owners = dict.fromkeys(parameters.scalars, "the family")
    named = [(v.name, v.name) for linear in parameters.linears for v in linear.fixed]
    named += [(v.name, term.source) for term in parameters.terms for v in term.variables]
    for name, owner in named:
        if name in owners:
            raise ModelError(
                f"{owners[name]} and {owner} both need the name {name!r}. Keep one, or rename a "
                "column."
            )
        owners[name] = owner


def _check_model(spec: Spec, rows: Rows) -> None:
    parameters = spec.parameters
    if not parameters.variables:
        raise ModelError("The model has no parameters. Add an intercept or a predictor.")
    _check_names(spec)
    if parameters.ordering:
        parameters.ordering.check()
    defaults = [name for name, prior in parameters.priors.items() if prior.default]
    if len(rows) == 0 and defaults:
        raise ModelError(
            f"There are no complete rows to scale default priors on. Add rows, or give priors "
            f"for {listing(defaults)}."
        )
    _check_outcome_varies(spec, rows)
    _check_varies_within_groups(spec, rows)
    _warn_of_probability_prior(spec)
    _warn_of_empty_grouping(spec, rows)


def _check_all_columns(spec: Spec, rows: Rows) -> None:
    for linear in spec.parameters.linears:
        if fault := _fault(linear, rows.matrices[linear.key].X):
            raise ModelError(fault)


def _doubtful_columns(spec: Spec, rows: Rows) -> dict[str, set[str]]:
    """For each formula that its rows may not identify, the labels that could be left out."""
    found: dict[str, set[str]] = {}
    for linear in spec.parameters.linears:
        if spec.defaults.predictors[linear.key].independent and spec.defaults.rows == len(rows):
            continue
        X = rows.matrices[linear.key].X
        # With more columns than rows `_fault` sees only copies, and so may miss an empty cell.
        crowded = len(_loose(linear)) + linear.has_intercept > len(X)
        crossed = crowded and any(len(term.tree) > 1 for term in linear.predictor.fixed)
        if linear.key in found or crossed or _fault(linear, X):
            labels = linear.predictor.labels
            loose = {labels[column] for column in [0] * linear.has_intercept + _loose(linear)}
            found[linear.key] = found.get(linear.key, loose) & loose
    return found


def _loose(linear: Linear) -> list[int]:
    """The slopes that have no proper prior from the user."""
    return [
        column
        for column, prior in enumerate(linear.priors)
        if isinstance(prior, Prior) and (prior.default or not prior.proper)
        if column or not linear.has_intercept
    ]


def _fault(linear: Linear, X: np.ndarray) -> str | None:
    """Columns without a proper prior from the user must be linearly independent."""
    flat = sum(isinstance(prior, Prior) and not prior.proper for prior in linear.priors)
    if flat > len(X):
        return f"{len(X)} rows cannot identify {flat} flat priors. Give proper ones."
    if not (loose := _loose(linear)) or not len(X):
        return None
    advice = "or give your own proper prior to say what the data cannot."
    labels = np.array(linear.labels)[loose]
    low, high = X.min(axis=0)[loose], X.max(axis=0)[loose]
    constant = (low == high) & (linear.has_intercept | (low == 0))
    if constant.any():
        return f"{listing(labels[constant])} is the same in every row. Remove it, {advice}"
    with one_blas_thread():
        gram = _correlations(X, loose, linear)
        tangle = _dependent(gram, pairs_only=len(loose) + linear.has_intercept > len(X))
    if not tangle:
        return None
    others = "simpler terms" if len(tangle) == 1 else "one another"
    return (
        f"The columns {listing(labels[tangle])} repeat {others}"
        f"{' or the intercept' * linear.has_intercept}: one is an exact combination of the "
        f"rest, so the data cannot tell their effects apart. Remove one, {advice}"
    )


def _correlations(X: np.ndarray, columns: list[int], linear: Linear) -> np.ndarray:
    """The centred columns' normalised cross-products. Centring keeps `year^2` apart from `year`."""
    centred = linear.uncentring[:, columns]
    if linear.has_intercept:
        centred[0] = -X.mean(axis=0)[1:] @ centred[1:]
    gram, raw = cross_products(X, centred), np.einsum("ij,ij->j", X, X)[columns]
    # A column that centring reduced to rounding error has nothing of its own.
    sizes = np.where(np.diag(gram) > raw * 1e-27, np.sqrt(np.diag(gram)), np.inf)
    return gram / np.outer(sizes, sizes)


def _dependent(gram: np.ndarray, pairs_only: bool) -> list[int]:
    """Some columns that are linearly dependent. With too few rows, only exact copies count."""
    copies = np.argwhere(np.triu(np.abs(gram) > 1 - DEPENDENT, 1))
    if len(copies) or pairs_only:
        return copies[:1].ravel().tolist()
    values, vectors = linalg.eigh(gram, subset_by_index=(0, 0))
    return np.flatnonzero(np.abs(vectors[:, 0]) > 1e-4).tolist() if values[0] < DEPENDENT else []


def _check_outcome_varies(spec: Spec, rows: Rows) -> None:
    assert rows.y is not None
    sigma = spec.parameters.scalars.get("sigma")
    if sigma and sigma.default and len(rows) > 1 and np.ptp(rows.y) == 0 and "se" not in rows.data:
        raise ModelError(
            f"{spec.design.response.name} is {rows.y[0]:g} in every row, so there is no variation "
            "to model. Check the column."
        )


def _check_varies_within_groups(spec: Spec, rows: Rows) -> None:
    """If each group's own intercept fits its rows exactly, their scale runs to zero."""
    linear, y = spec.parameters.linears[0], np.asarray(rows.y)
    scales = [prior for prior in spec.parameters.scalars.values() if prior.default]
    if spec.likelihood.discrete or not scales or "se" in rows.data:
        return
    for block, groups in zip(linear.groups, rows.matrices[linear.key].arrays, strict=False):
        one_each = np.empty(block.shape[0])
        one_each[groups.codes] = y
        intercepts = (groups.Z[:, 0] == 1).all() and len(y) > block.shape[0]
        intercepts = intercepts and block.exchangeable
        if intercepts and block.shape[0] > 1 and np.array_equal(one_each[groups.codes], y):
            raise ModelError(
                f"{spec.design.response.name} never varies within a level of "
                f"{block.group}, so the rows' own scatter has no posterior above zero. "
                "Keep one row for each level, and remove that group term."
            )


def _warn_of_empty_grouping(spec: Spec, rows: Rows) -> None:
    """With one group, or a group for each normal row, only the priors tell two parameters apart."""
    for block in spec.parameters.linears[0].groups:
        levels, group = block.shape[0], block.group
        if len(rows) < 3 or not block.exchangeable:
            continue
        if levels == 1:
            warn(f"{group} has one level, so the data say nothing of {block.sd_names[0]}.")
        elif levels == len(rows) and "sigma" in spec.parameters.scalars and "se" not in rows.data:
            warn(
                f"Each row has its own level of {group}, so the data cannot tell "
                f"{block.sd_names[0]} from sigma. Remove that term, or check the column."
            )


def _warn_of_probability_prior(spec: Spec) -> None:
    linear = spec.parameters.linears[0]
    prior = linear.priors[0] if linear.has_intercept else None
    if isinstance(prior, Prior) and prior.support[0] >= 0 and prior.support[1] <= 1:
        warn_of_link_scale(spec, f"The prior {prior}")


def warn_of_link_scale(spec: Spec, subject: str) -> None:
    """Say that values between 0 and 1 for the intercept are not probabilities under this link."""
    family = spec.family
    if spec.likelihood.links[spec.likelihood.slots[0]].range == UNIT:
        scale = "log odds" if family.link == "logit" else f"the {family.link} scale"
        warn(
            f"{subject} on Intercept applies to {scale}, not to a probability. For a probability, "
            f'use family=cr.families.{family.name}(link="identity").'
        )
