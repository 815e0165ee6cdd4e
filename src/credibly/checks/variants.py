"""Fits of several variants of one model, such as under other priors or on fewer rows."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.refits import Failure, WithWarnings, map_refits
from credibly.draws.tables import describe
from credibly.errors import ModelError, warn
from credibly.model import Spec
from credibly.posterior.quantities import Of, quantities
from credibly.regression import JointModel, Model
from credibly.resources import Seed

type Draws = dict[str, np.ndarray]


@dataclass(frozen=True)
class Variants:
    """`vary(model, job)` makes each. Their warnings are passed on, and the failed are left out."""

    model: Model
    vary: Callable[[Model, Any], Model]
    fitting: Mapping[str, Any]  # the keywords of `Model.fit`
    described: str  # for messages, with `{}` for a job's key
    executor: Executor | None

    def draws[K](self, jobs: Mapping[K, Any], of: Of, seed: Seed) -> dict[K, Draws]:
        return self.fits(jobs, seed, keep=partial(only_draws, of=of))

    def fits(self, jobs: Mapping, seed: Seed, keep: Callable | None = None) -> dict:
        """Each job's fit by its key, or what `keep` makes of that where it ran."""
        shared = (replace(self, executor=None), keep)
        results = map_refits(_fit, shared, [*jobs.values()], seed=seed, executor=self.executor)
        failures = [result for result in results if isinstance(result, Failure)]
        if len(failures) == len(results):
            raise ModelError(failures[-1].message)
        kept = {}
        for key, result in zip(jobs, results, strict=True):
            which = self.described.format(key)
            if isinstance(result, Failure):
                warn(f"The fit {which} failed and is left out. {result.message}")
                continue
            kept[key], messages = result
            for message in messages:
                warn(f"{which[0].upper()}{which[1:]}: {message}")
        return kept


def _fit(shared: tuple[Variants, Callable | None], job: Any, seed: int) -> WithWarnings[Any]:
    variants, keep = shared
    fit = variants.vary(variants.model, job).fit(seed=seed, **variants.fitting)
    return keep(fit) if keep else fit, fit.attrs["warnings"].splitlines()


def only_draws(fit: xr.DataTree, of: Of) -> Draws:
    """Some quantities' draws. The fit is emptied, or its cycles would keep its group effects."""
    draws = quantities(fit, of)
    fit.children = {}
    return draws


def with_spec(model: Model, spec: Spec) -> Model:
    """The same rows under another specification, whose priors may have restored a column."""
    if isinstance(model, JointModel):
        return model.with_spec(spec)  # type: ignore[arg-type]
    return Model.of(spec, model.frame, model.rows if spec.design == model.spec.design else None)


def tabulate(draws: Mapping[Any, Draws], key: str, prob: float) -> pd.DataFrame:
    """`mean sd lower upper median` on rows (key, name)."""
    tables = [describe(np.column_stack([*own.values()]), list(own), prob) for own in draws.values()]
    outer = pd.Index(list(draws), name=key, tupleize_cols=False).repeat([*map(len, tables)])
    table = pd.concat(tables).rename_axis("name")
    return table.set_index([outer, table.index])
