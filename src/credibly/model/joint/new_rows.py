"""What is unknown in new rows: their predictors' true values, and new groups' effects."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from credibly.data.frames import plain
from credibly.design import Design
from credibly.errors import ModelError
from credibly.model.joint.likelihood import in_chunks
from credibly.model.joint.normal_rows import NormalRows, is_normal
from credibly.model.joint.parts import Part, PartRows
from credibly.model.joint.spec import Joint, JointRows
from credibly.resources import check_memory


class Grown(NamedTuple):
    """A part's design with some new groups after its own, and draws of their effects by name."""

    design: Design
    effects: dict[str, np.ndarray]


def new_groups(
    joint: Joint, values: Mapping[str, np.ndarray], data: pd.DataFrame, rng: np.random.Generator
) -> dict[str, Grown]:
    """By part. A new group's effects on all the outcomes are drawn at once."""
    drawn, found = dict[tuple[str, str], np.ndarray](), {}
    for name, part in joint.parts.items():
        found[name] = grown = Grown(part.spec.design.grown(data), {})
        for linear in part.linears:
            for old, new in zip(
                linear.groups, grown.design.predictors[linear.key].groups, strict=True
            ):
                if labels := new.levels[len(old.levels) :]:
                    first = joint.name_of(part, old.sd_names[0])
                    whole = next((s.block for s in joint.shared if first in s.block.sd_names), None)
                    block = whole or old.leader
                    if old.relation or old.bar.student:
                        raise ModelError(f"New groups of {old.source} need outcome=.")
                    own = values if whole else joint.own_values(part, values)
                    root = (whole or old).reported_root(own)
                    at = whole.sd_names.index(first) if whole else 0
                    key = block.sd_names[0] if whole else joint.name_of(part, block.sd_names[0])
                    for label in labels:
                        drawn.setdefault((key, label), rng.standard_normal(root.shape[::2]))
                    effects = root @ np.stack([drawn[key, label] for label in labels], axis=-1)
                    grown.effects.update(
                        (v.name, effects[:, at + k]) for k, v in enumerate(old.effects)
                    )
    return found


def uncertain_predictors(
    joint: Joint,
    part: Part,
    values: Mapping[str, np.ndarray],
    data: pd.DataFrame,
    rng: np.random.Generator,
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By column that a part reads: the rows where it is missing or has an error, and its draws.

    They are drawn given the rows' other predictors, and never their outcomes. Without its standard
    errors a column is exact. A gap stays if the column's own model is not normal.
    """
    models = joint.only(joint.ancestors([part.name]))
    measured = [name for name, own in models.parts.items() if _has_errors(own, data)]
    if any(name not in data for name in models.parts):
        return {}
    gaps = {name: plain(data, name).isna().to_numpy() for name in models.parts}
    if not (measured or any(gaps[name].any() for name in part.reads)):
        return {}
    exact = {name: 1.0 for own in models.parts.values() for name in _error_columns(own)}
    filled = data.assign(**{name: 1.0 for name in exact if name not in data})
    needed = {name for own in models.parts.values() for name in own.spec.design.variables}
    if not (is_normal(models) and needed <= {*filled.columns}):
        return _refused(measured)
    for name, own in models.parts.items():
        columns = (name, *_error_columns(own))
        filled = filled.assign(**{c: plain(filled, c).mask(gaps[name], 1.0) for c in columns})
    read = {k: v.spec.design.read(filled, response=True)[:2] for k, v in models.parts.items()}
    usable = np.flatnonzero(np.logical_and.reduce([complete for _, complete in read.values()]))
    parts = {}
    for name, own in models.parts.items():
        parts[name] = own.rows_of(read[name][0].iloc[usable], ~gaps[name][usable])
        if own.measured and name not in measured:
            parts[name].rows.data["se"] = np.zeros(len(usable))
        if _has_new_groups(own, parts[name]):
            return _refused(measured)
    size = len(next(iter(values.values()))) * len(usable) * len(parts)
    check_memory(size, "The draws of the new rows' true values", "Pass fewer rows at a time.")
    system = NormalRows(models, models.order, JointRows(parts))
    chunks = [system.draw(some, rng) for some in in_chunks(values, len(usable))]
    unknown = {name: gaps[name][usable] | (name in measured) for name in part.reads}
    return {
        name: (usable[at], np.concatenate([own[name][:, at] for own in chunks]))
        for name, at in unknown.items()
        if at.any()
    }


def _error_columns(part: Part) -> frozenset[str]:
    return part.spec.design.trees.only_in("se") if part.measured else frozenset()


def _has_errors(part: Part, data: pd.DataFrame) -> bool:
    return part.measured and all(name in data for name in _error_columns(part))


def _has_new_groups(part: Part, own: PartRows) -> bool:
    return any(
        groups.codes.max(initial=0) >= term.shape[0]
        for linear in part.linears
        for term, groups in zip(linear.groups, own.rows.matrices[linear.key].arrays, strict=False)
    )


def _refused(measured: list[str]) -> dict:
    if measured:
        raise ModelError(
            f"The true values of {measured[0]!r} cannot be drawn for these rows, which lack a "
            "column of its formula or have new groups. To take the values as exact, leave out "
            "their standard errors."
        )
    return {}
