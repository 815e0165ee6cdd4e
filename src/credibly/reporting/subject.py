"""The fit that a report is about, and the facts that its sections share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd
import xarray as xr

from credibly.model.inference_data import is_joint
from credibly.model.joint.views import views
from credibly.posterior.summary import summary
from credibly.regression import Model

BUDGET = 10**8  # draws × rows, beyond which the checks use fewer draws
FEWEST_DRAWS = 1000
SIMULATED, FEWEST_SETS = 10**7, 40  # outcomes in a predictive check, and its data sets at least


@dataclass(frozen=True)
class Subject:
    idata: xr.DataTree
    prob: float
    seed: int
    data: object = None  # the user's whole table

    @cached_property
    def model(self) -> Model:
        return Model.from_fit(self.idata)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The summary, with each row's label in the column `name`."""
        table = summary(self.idata, self.prob)
        names = [": ".join(key) if isinstance(key, tuple) else key for key in table.index]
        return table.assign(name=names)

    @property
    def outcome(self) -> str:
        return self.model.spec.design.response.name

    @property
    def level(self) -> str:
        return f"{100 * self.prob:g}%"

    @property
    def formulas(self) -> Sequence[str]:
        formula = self.model.formula
        return [formula] if isinstance(formula, str) else formula

    @property
    def has_one_link(self) -> bool:
        """Whether all the draws' linear predictors are on one scale."""
        return True

    @property
    def term_weights(self) -> dict[str, float] | None:
        """The probability of each term that may be left out, if any may be."""
        return None

    @property
    def approximation(self) -> str | None:
        return self.idata.attrs.get("approximate")

    @property
    def draws(self) -> int:
        sizes = self.idata["posterior"].sizes
        return sizes["chain"] * sizes["draw"]

    @cached_property
    def step(self) -> int:
        """The checks use every `step`-th draw."""
        return max(1, self.draws // max(FEWEST_DRAWS, BUDGET // max(len(self.model.rows), 1)))

    @property
    def sets(self) -> int:
        """How many data sets a predictive check simulates."""
        return min(FEWEST_DRAWS, max(FEWEST_SETS, SIMULATED // max(len(self.model.rows), 1)))

    @cached_property
    def thinned(self) -> xr.DataTree:
        return thinned(self.idata, self.step)

    @cached_property
    def pictured(self) -> xr.DataTree:
        """With as many draws as a picture can show."""
        return thinned(self.idata, max(self.step, self.draws // FEWEST_DRAWS))

    def each_outcome(self) -> list[Self]:
        """As ordinary fits."""
        fits = views(self.idata).values() if is_joint(self.idata) else ()
        return [replace(self, idata=own) for own in fits] or [self]

    @property
    def skipped(self) -> tuple[str, ...]:
        """The checks that other sections make in their own way."""
        return ()


def thinned(idata: xr.DataTree, step: int) -> xr.DataTree:
    return idata.isel(draw=slice(0, None, step))
