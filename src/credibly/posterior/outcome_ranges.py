"""Where new outcomes lie at each row of an `effects` table: a mixture over the fitted rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from credibly.design import MAIN
from credibly.draws import tables
from credibly.families.family import TRIALS
from credibly.model.dependence import errors_of, times_of
from credibly.posterior.measures import Measure
from credibly.posterior.predictive import Predictive
from credibly.posterior.roles import Roles
from credibly.posterior.targets import target_of
from credibly.resources import Seed, whole_seed
from credibly.terms.errors import Times

MOST_ROWS = 500
OUTCOMES = 100_000  # for each setting, which puts a 97.5% point within about 0.01 sd


def outcome_ranges(
    idata: xr.DataTree,
    settings: Sequence[Mapping[str, Any]],
    selecting: Sequence[str],
    *,
    data: object = None,
    weights: object = None,
    groups: str = "fitted",
    per_trial: bool = False,
    prob: float = tables.PROB,
    seed: Seed = None,
) -> np.ndarray:
    """(settings, 2): the ends of an interval for the outcome of a row that is drawn at random.

    Rows weigh as they do in `effects`. The row is given the setting's values. But a column in
    `selecting`, or one that is nested in another, chooses the rows instead. Every setting meets the
    same random numbers, so that a band through the ends is smooth.
    """
    seed, source = whole_seed(seed), Predictive(idata, groups=groups)
    given = [name for name in settings[0] if name not in selecting]
    target = target_of(idata, source, Measure("response"), data, weights, given)
    frame = target.frame.assign(**{name: target.table[name].array for name in selecting})
    chosen = {*selecting, *(k for k in given if Roles(source.spec).relatives(source.frame, k))}
    order = np.random.default_rng(0).permutation(len(frame))  # so that no period is sampled
    frame, sizes = frame.iloc[order], target.weights[order]
    found = np.full((len(settings), 2), np.nan)
    for place, setting in enumerate(settings):
        shares = sizes * np.prod([frame[k] == setting[k] for k in chosen], axis=0)
        if not shares.any():
            continue
        rows = frame.iloc[_evenly(shares)].assign(
            **{k: setting[k] for k in setting.keys() - chosen}
        )
        predictive = Predictive(idata, rows, groups=groups, seed=seed, draws=OUTCOMES // len(rows))
        outcomes = _apart(predictive).stack(lambda chunk: chunk.draws().T)
        if per_trial:
            outcomes = outcomes / predictive.rows.data[TRIALS][:, None]
        found[place] = np.nanquantile(outcomes, tables.tails(prob), method="inverted_cdf")
    return found


def _apart(predictive: Predictive) -> Predictive:
    """Under dependent errors, with each row in a new series of its own."""
    if not errors_of(predictive.spec) or predictive.members:
        return predictive
    rows, main = predictive.rows, predictive.rows.matrices[MAIN]
    alone = Times(np.arange(len(rows)), times_of(predictive.spec, rows).time)
    arrays = tuple(alone if isinstance(own, Times) else own for own in main.arrays)
    return predictive.on(
        replace(rows, matrices=rows.matrices | {MAIN: replace(main, arrays=arrays)})
    )


def _evenly(shares: np.ndarray) -> np.ndarray:
    """Positions that stand for all the rows: each as often as its share says."""
    count = np.count_nonzero(shares)
    size = MOST_ROWS if count > MOST_ROWS else count * (MOST_ROWS // count)
    return shares.cumsum().searchsorted((np.arange(size) + 0.5) / size * shares.sum())
