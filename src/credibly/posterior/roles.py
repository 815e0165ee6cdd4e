"""Whether a question about a column is a general claim, or is about particular groups."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from credibly.model import Spec
from credibly.posterior import nesting
from credibly.posterior.linear_predictor import bar_terms
from credibly.terms import Fixed, GroupTerm


@dataclass(frozen=True)
class Roles:
    """The parts that the data's columns play in a model's formulas."""

    spec: Spec

    @cached_property
    def bars(self) -> list[GroupTerm]:
        return bar_terms(self.spec)

    @cached_property
    def _terms(self) -> list[Fixed]:
        return [term for own in self.spec.design.predictors.values() for term in own.fixed]

    @cached_property
    def groupings(self) -> set[str]:
        return {name for bar in self.bars for name in bar.grouping}

    @cached_property
    def general(self) -> set[str]:
        """The columns of the population's terms, unless they are also a grouping by themselves.

        In `cond + (1 | subject:cond)`, a question about cond is not about particular groups.
        """
        alone = {bar.grouping[0] for bar in self.bars if len(bar.grouping) == 1}
        return {name for term in self._terms for name in term.variables} - alone

    @cached_property
    def particular(self) -> set[str]:
        return self.groupings - self.general

    def relatives(self, frame: pd.DataFrame, name: str) -> list[str]:
        """Groupings nest in groupings, and the population's factors in each other.

        A treatment given to whole groups has no relatives: every group might have had either.
        """
        if name in self.particular:
            return nesting.relatives(frame, name, self.groupings, self.particular)
        factors = set(frame.select_dtypes("category")) - self.particular
        return nesting.relatives(frame, name, factors, factors) if name in factors else []

    def responding(self, term: str, named: set[str]) -> list[GroupTerm]:
        """The bar terms whose groups are named, or that alone hold the effect of `term`."""
        return [
            bar
            for bar in self.bars
            if named & self.particular & set(bar.grouping) or term in bar.columns - self.general
        ]
