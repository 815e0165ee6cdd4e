"""One outcome of a joint model: an ordinary specification, and how it meets the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from credibly.design import Rows
from credibly.formula.expressions import Expression, bare
from credibly.formula.tokens import quote, spell, tokenise
from credibly.kernels import Tensor
from credibly.model import Linear, Spec
from credibly.model.joint.uncertain import Cells, Uncertain
from credibly.terms import Fixed
from credibly.terms.names import INTERCEPT


class PartRows(NamedTuple):
    rows: Rows  # with a stand-in for each value that is missing
    seen: np.ndarray  # which rows have the outcome
    cells: dict[str, Cells]  # by formula, where that has uncertain predictors

    def take(self, rows: np.ndarray | slice) -> Self:
        cells = {key: Cells(*(array[rows] for array in own)) for key, own in self.cells.items()}
        return type(self)(self.rows.take(rows), self.seen[rows], cells)

    @property
    def y(self) -> np.ndarray:
        return np.asarray(self.rows.y)

    @property
    def observed(self) -> Rows:
        """The rows that have the outcome."""
        return self.rows if self.seen.all() else self.rows.take(np.flatnonzero(self.seen))


@dataclass(frozen=True, eq=False)
class Part:
    spec: Spec
    prefix: str  # before its parameters' names
    reads: Mapping[str, str] = field(default_factory=dict)  # "mi" or "me", by column
    imputed: bool = False  # whether its outcome may have gaps
    measured: bool = False  # whether its `se` is an error in measuring a true value
    implied: bool = False  # whether it is the population behind a `me()`, and so no outcome

    def __reduce__(self) -> tuple:
        return type(self), tuple(getattr(self, own.name) for own in fields(self))

    @property
    def name(self) -> str:
        return self.spec.design.response.name

    @property
    def preamble(self) -> str:
        """What goes before a message that uses its own names."""
        return f"In me({self.name}): " if self.implied else f"For {self.name}: " * bool(self.prefix)

    @property
    def noise(self) -> str | None:
        """`"normal"` or `"student_t"`, if each row is a location plus such noise."""
        family, likelihood = self.spec.family, self.spec.likelihood
        whole = family.built_in and not (likelihood.censored or likelihood.truncated)
        return family.name if whole and family.name in ("normal", "student_t") else None

    @cached_property
    def uncertain(self) -> dict[Linear, Uncertain]:
        found = ((own, Uncertain.within(own.predictor, self.reads)) for own in self.linears)
        return {linear: replace(term, prefix=linear.prefix) for linear, term in found if term}

    @property
    def linears(self) -> tuple[Linear, ...]:
        return self.spec.parameters.linears

    def rows_of(self, frame: pd.DataFrame, seen: np.ndarray, rows: Rows | None = None) -> PartRows:
        """The numbers of a frame that its design has read."""
        design = self.spec.design
        scope = design.scope({name: frame[name].array for name in design.variables}, frame.index)
        cells = {linear.key: term.read(scope) for linear, term in self.uncertain.items()}
        return PartRows(design.rows(frame) if rows is None else rows, seen, cells)

    def shifted(
        self,
        inputs: Mapping[str, Tensor],
        values: Mapping[str, Tensor],
        cells: Mapping[str, Cells],
        true: Mapping[str, Tensor],
    ) -> dict[str, Tensor]:
        """The likelihood's inputs, with these true values in the place of their stand-ins."""
        return dict(inputs) | {
            linear.slot: inputs[linear.slot] + term.shift(values, cells[linear.key], true)
            for linear, term in self.uncertain.items()
        }

    def inputs(
        self, values: Mapping[str, np.ndarray], own: PartRows, true: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """`Spec.row_inputs`, given the uncertain predictors' true values."""
        return self.shifted(self.spec.row_inputs(values, own.rows), values, own.cells, true)

    def joint_name(self, own: str) -> str:
        """What the joint model calls one of its variables, summary rows or prior keys."""
        return self.prefix + self._marked.get(own, own)

    @cached_property
    def _marked(self) -> dict[str, str]:
        """The names that show a `mi` or `me`."""
        if self.implied:
            return {INTERCEPT: f"mean(me({self.name}))", "sigma": f"sd(me({self.name}))"}
        found = {}
        for linear, term in self.uncertain.items():
            for product in term.products:
                marked = self.marked(product)
                for prefix in ("", linear.prefix):
                    labels = zip(product.labels, replace(product, name=marked).labels, strict=True)
                    for old, new in [(product.source, marked), (product.name, marked), *labels]:
                        found[prefix + old] = prefix + new
        return found

    def marked(self, product: Fixed) -> str:
        return ":".join(self._marked_factor(node) for node in product.tree)

    def _marked_factor(self, node: Expression) -> str:
        if not self.reads.keys() & node.variables:
            return bare(node).name
        tokens = tokenise(node.source)
        calls = (
            tokenise(f"{self.reads[t.text]}({quote(t.text)})") if t.text in self.reads else [t]
            for t in tokens
        )
        return spell([token for own in calls for token in own], ticks=False)
