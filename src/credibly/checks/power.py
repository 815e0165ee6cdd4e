"""Power from a pilot study, as a curve over the numbers of its groups or rows."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.calibration import calibrate
from credibly.checks.refits import model_to_refit
from credibly.checks.simulation import ranges, read_truth
from credibly.design import resizing
from credibly.draws.tables import PROB, Table, tails
from credibly.errors import ModelError, check_count
from credibly.model import parts
from credibly.posterior.summary import summary
from credibly.regression import Model
from credibly.resources import Seed, generator

COLUMNS = ["power", "mcse", "truth", "wrong_sign", "exaggeration", "width", "failed"]
MOST_ROWS = 5_000_000  # in one simulated study


def power(
    model: Model | xr.DataTree,
    sizes: Mapping[str, int | Sequence[int]] | Sequence[int],
    truth: Mapping[str, float] | None = None,
    simulations: int = 200,
    *,
    prob: float = PROB,
    executor: Executor | None = None,
    seed: Seed = None,
    **fitting: Any,
) -> pd.DataFrame:
    """How often a study of each size would give an interval that excludes zero.

    Each simulated study has the pilot's design and priors, with new groups and new outcomes.

    Parameters
    ----------
    model
        The pilot's fit, or its `Model`, which is fitted if `truth` leaves any value open.
    sizes
        The numbers of groups to try, such as `{"Subject": [20, 40, 80]}`. Several columns are
        crossed. The key `"rows"`, or a plain list, gives numbers of rows.
    truth
        Values to simulate from, by name. The other parameters have the pilot's posterior means.
    simulations
        For each size.
    prob, executor, **fitting
        As in `calibrate`.

    Returns
    -------
    DataFrame
        Rows (size, name) for each parameter that could be negative or positive, with `power`, its
        standard error `mcse`, and `truth wrong_sign exaggeration width failed` as in `calibrate`.
        With several columns in `sizes`, each has a level of the index in place of `size`.
        `attrs["truth"]` has every value that was simulated from.

    Examples
    --------
    >>> cr.power(pilot, {"Subject": [10, 20, 40]}, truth={"Days": 4}, seed=1)
    """
    tails(prob)
    pilot, rng = model_to_refit(model, "power"), generator(seed)
    asked = _sizes(pilot, sizes)
    studies = {key: dict(zip(asked, key, strict=True)) for key in product(*asked.values())}
    values = _truth(pilot, model, truth, rng)
    signed = [name for name, (low, high) in ranges(pilot.spec).items() if low < 0 < high]
    found = {
        key: calibrate(
            _study(pilot, own),
            simulations,
            values,
            prob=prob,
            executor=executor,
            seed=rng,
            **fitting,
        ).loc[signed, COLUMNS]
        for key, own in studies.items()
    }
    levels = ["names" if unit == "name" else unit for unit in asked]
    table = Table(pd.concat(found, names=[*(levels if len(asked) > 1 else ["size"]), "name"]))
    kinds = parts.kinds(pilot.spec)
    table.attrs = {
        "prob": prob,
        "simulations": simulations,
        "truth": values,
        "units": list(asked),
        "coefficients": [name for name in signed if kinds[name] == parts.COEFFICIENT],
    }
    return table if len(asked) > 1 else table.rename_axis(columns=f"size: {next(iter(asked))}")


def _sizes(pilot: Model, sizes: Any) -> dict[str, list[int]]:
    given = sizes if isinstance(sizes, Mapping) else {resizing.ROWS: sizes}
    asked = {}
    for unit, counts in given.items():
        resizing.check_unit(pilot.spec.design, unit)
        listed = counts if np.iterable(counts) and not isinstance(counts, str) else [counts]
        asked[unit] = sorted({check_count(f"A number of {unit}", k, 2) for k in listed})
    if not asked or not all(asked.values()):
        raise ModelError("Give the sizes to try, as in {'Subject': [20, 40]} or {'rows': [50]}.")
    if resizing.ROWS in asked and "weights" in pilot.rows.data:
        raise ModelError("These rows have weights. Write each observation as a row of its own.")
    frame = pilot.frame
    now = (frame[unit].nunique() if unit in frame else len(frame) for unit in asked)
    most = len(frame) * prod(own[-1] / k for own, k in zip(asked.values(), now, strict=True))
    if most > MOST_ROWS:
        raise ModelError(
            f"The largest study would have about {most:,.0f} rows, and the limit is "
            f"{MOST_ROWS:,}. Try smaller sizes: an interval's width falls as their square root."
        )
    return asked


def _truth(
    pilot: Model, given: Model | xr.DataTree, truth: Any, rng: np.random.Generator
) -> dict[str, float]:
    stated = read_truth(pilot.spec, truth) if truth else {}
    if len(stated) == len(pilot.spec.parameters.labels):
        return stated
    table = summary(given.fit(seed=rng) if isinstance(given, Model) else given)
    return table["mean"].fillna(table["median"]).to_dict() | stated


def _study(pilot: Model, sizes: dict[str, int]) -> Model:
    """The pilot's codings, transforms and priors stay, so that the truth keeps its meaning."""
    design = pilot.spec.design
    frame = pilot.frame
    # Outer groups first, since copies of them bring more of the inner ones; rows come last.
    for unit in sorted(sizes, key=lambda k: frame[k].nunique() if k in frame else np.inf):
        frame = resizing.resized(design, frame, unit, sizes[unit])
    design = design.grown(frame)
    frame = design.read(frame, response=True)[0]
    return Model.of(replace(pilot.spec, design=design), frame)
