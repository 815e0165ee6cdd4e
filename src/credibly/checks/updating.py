"""How the posterior changed as the rows came in."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.refits import model_to_refit
from credibly.checks.variants import Draws, Variants, tabulate
from credibly.draws.tables import PROB, tails
from credibly.errors import ModelError, check_count
from credibly.posterior.quantities import Of
from credibly.posterior.updating import fitting_of, on_rows
from credibly.priors import Prior
from credibly.regression import JointModel, Model
from credibly.resources import Seed

STEPS = 12  # unless the user says which


def updating(
    idata: xr.DataTree | Model,
    of: Of = None,
    after: int | Sequence[int] | None = None,
    prob: float = PROB,
    *,
    executor: Executor | None = None,
    seed: Seed = None,
    **fitting: Any,
) -> pd.DataFrame:
    """The posterior after the first few of a fit's rows, then more, up to all.

    Parameters
    ----------
    idata
        A fit or a `Model`. Each step is a fit of its rows alone, made as in `update`.
    of
        As in `sensitivity`.
    after
        The size of a batch, or a list of numbers of rows, where 0 is the prior. By default, each
        row if there are at most 12, and else up to 12 batches that grow in size.

    Returns
    -------
    DataFrame
        Rows (rows, name) with `mean sd lower upper median`.

    Examples
    --------
    >>> cr.updating(idata, of="mom_iq", after=[10, 50, 434], seed=1)
    """
    tails(prob)
    return tabulate(draws_by_step(idata, of, after, executor, seed, fitting), "rows", prob)


def draws_by_step(
    idata: xr.DataTree | Model,
    of: Of,
    after: int | Sequence[int] | None,
    executor: Executor | None,
    seed: Seed,
    fitting: dict[str, Any],
) -> dict[int, Draws]:
    model = model_to_refit(idata, "updating")
    if isinstance(model, JointModel):
        raise ModelError(
            "updating takes a model of one outcome, without mi() or me(). For this one, fit the "
            "first rows, and add the others with cr.update."
        )
    fitting = fitting if isinstance(idata, Model) else fitting_of(idata, fitting)
    steps = {count: count for count in _steps(model, after)}
    return Variants(model, _on_first, fitting, "after {} rows", executor).draws(steps, of, seed)


def _steps(model: Model, after: int | Sequence[int] | None) -> list[int]:
    total = len(model.rows)
    if after is None:
        # A default prior is far wider than any posterior, and would fill the picture.
        priors = [prior for prior in model.priors.values() if isinstance(prior, Prior)]
        own = all(prior.proper and not prior.default for prior in priors)
        first = 0 if own else min(total, len(priors) + 2)
        if total <= STEPS:
            return list(range(first, total + 1))
        growing = np.geomspace(max(first, 1), total, STEPS - own).round().astype(int)
        return sorted({first, *growing.tolist()})
    if not np.iterable(after):
        batch = check_count("after", after)
        return [*range(batch, total, batch), total]
    steps = sorted({check_count("Each of after", count, least=0) for count in after})
    if not steps or steps[-1] > total:
        raise ModelError(f"after lists numbers of rows from 0 to {total}, not {after!r:.80}.")
    return steps


def _on_first(model: Model, count: int) -> Model:
    """The model of the first rows; or the whole one on them, if they cannot name its parameters."""
    frame = model.frame.iloc[:count]
    if 0 < count < len(model.rows):
        with suppress(ModelError):
            own = on_rows(model, frame, same_names=True)
            if own.spec.parameters.labels == model.spec.parameters.labels:
                return own
    return Model.of(model.spec, frame, model.rows.take(slice(count)))
