"""A design learnt again from more rows or fewer, apart from the codings that have to stay."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from credibly.data.columns import Labels
from credibly.data.factors import factorise, labels_of
from credibly.data.frames import as_frame
from credibly.data.intake import read_columns
from credibly.design.design import Design
from credibly.design.rows import Rows
from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, variables
from credibly.terms import TERMS, Term
from credibly.terms.ranks import MONOTONIC
from credibly.terms.scope import Memory


def joined(design: Design, frame: pd.DataFrame, data: Any) -> pd.DataFrame:
    """A design's frame, and below it the complete rows of new data, which may have new levels."""
    data, types = as_frame(data), design.types
    arrays, complete = read_columns(data, types, design.trees.optional)
    added = pd.DataFrame(arrays, index=data.index)
    design.warn_of_gaps(data, added)
    columns = {}
    for name, column in types.items():
        if isinstance(column, Labels):
            column = _in_order(column, added[name][complete], data[name])
        parts = [part for part in (frame[name], added[name][complete]) if len(part)]
        packed = [column.pack(part.array) for part in parts or [frame[name]]]
        columns[name] = column.unpack(np.concatenate(packed))
    return pd.DataFrame(columns, _joined_index(frame.index, data.index[complete]))


def _in_order(known: Labels, values: pd.Series, given: pd.Series) -> Labels:
    """The known levels and the new ones, in the order that one table of all the rows would give."""
    extended = known.extended(values.unique().dropna().tolist())
    if extended == known:
        return known
    if isinstance(given.dtype, pd.CategoricalDtype):
        declared = factorise(given)[1]
        labels = labels_of(declared)
        if [label for label in labels if label in known.labels] == known.labels:
            return replace(known, levels=tuple(declared))
    if known.ordered:
        raise ModelError(
            f"{given.name!r} has no place in its order for "
            f"{listing(extended.labels[len(known.levels) :])}. Give the new rows' column as an "
            "ordered Categorical of all the levels."
        )
    if _sorted(known).levels != known.levels:  # the user chose their order
        return extended
    return _sorted(extended)


def _sorted(column: Labels) -> Labels:
    return replace(column, levels=tuple(factorise(pd.Series(column.levels, dtype=object))[1]))


def _joined_index(old: pd.Index, new: pd.Index) -> pd.Index:
    """Rows that were only numbered from zero go on being numbered."""
    if all(part.equals(pd.RangeIndex(len(part))) for part in (old, new)):
        return pd.RangeIndex(len(old) + len(new), name=old.name)
    return old.append(new) if len(old) else new


def relearnt(
    design: Design, frame: pd.DataFrame, kept: Iterable[Expression], same_names: bool = False
) -> tuple[Design, pd.DataFrame, Rows]:
    """`Design.learn` on this frame. The `kept` expressions' coefficients keep their meaning.

    With `same_names`, so do the groups that the frame lacks, and the units of time.
    """
    ranked = (node for node in design.trees.expressions() if node.op == MONOTONIC)
    nodes = [part for node in (*kept, *ranked) for part in node.walk()]
    keys = {key for node in nodes for key in _keys(node)}
    if design.outcome == "categorical" and design.trees.left.y in nodes:
        keys.add("outcome levels")
    if same_names:
        keys |= {key for key in design.memory.values if key.startswith("groups ")}
    earlier = {key: value for key, value in design.memory.values.items() if key in keys}
    terms = {node.source: TERMS[node.op] for node in nodes if node.op in TERMS}
    # Times that meet in an expression share a unit, so all stay if one does.
    timed = same_names or design.times.keys() & variables(nodes)
    new, frame, rows = Design.learn(
        design.trees,
        frame,
        outcome=design.outcome,
        parameters=design.parameters,
        normal=design.normal,
        memory=_Keeping({}, learning=True, earlier=earlier, terms=terms),
        times=design.times if timed else {},
    )
    return replace(new, memory=Memory(new.memory.values), dropped=design.dropped), frame, rows


def _keys(node: Expression) -> list[str]:
    """Those under which an expression may have learnt something."""
    if node.op in ("center", "scale"):
        return [f"{summary}({node.args['x'].source})" for summary in ("mean", "sd")]
    return [node.source, f"levels {node.source}"]


@dataclass
class _Keeping(Memory):
    earlier: Mapping[str, Any] = field(default_factory=dict)
    terms: Mapping[str, type[Term]] = field(default_factory=dict)  # that own some of those keys

    @property
    def new(self) -> bool:
        return False

    def recall(self, key: str, learn: Callable[[], Any]) -> Any:
        def merged() -> Any:
            old = self.earlier[key]
            if key in self.terms:
                return self.terms[key].relearnt(old, learn)
            if isinstance(old, list) and all(isinstance(level, str) for level in old):
                return list(dict.fromkeys([*old, *learn()]))  # new levels go last
            return old

        return super().recall(key, merged if key in self.earlier else learn)
