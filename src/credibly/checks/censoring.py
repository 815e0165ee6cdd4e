"""Censored outcomes in checks: what is known of them, filling them in, and censoring new ones."""

from dataclasses import replace

import numpy as np

from credibly.design import Rows
from credibly.posterior.chunks import Chunk

type Window = tuple[float, float]

EVERYWHERE = (-np.inf, np.inf)
FOLLOWED = 0.2  # the least chance of escaping censoring at which the data still speak
TRIES = 256  # to simulate a censored outcome, before its limit stands in for it


def limits(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the range in which each outcome is known to lie."""
    assert rows.y is not None
    code = rows.data.get("cens", np.zeros(1))
    upper = np.where(code == 2, rows.data.get("cens_upper", rows.y), rows.y)
    return np.where(code == -1, -np.inf, rows.y), np.where(code == 1, np.inf, upper)


def window(rows: Rows) -> Window:
    """The range outside which nearly every outcome would be censored."""
    if "cens" not in rows.data:
        return EVERYWHERE
    assert rows.y is not None
    ends = []
    for side in (-1, 1):
        places, hazard = _censoring_hazard(side * rows.y, rows.data["cens"] == side)
        ends.append(side * places[np.searchsorted(hazard[1:], -np.log(FOLLOWED))])
    return (ends[0], ends[1]) if ends[0] < ends[1] else EVERYWHERE


def _censoring_hazard(y: np.ndarray, censored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The upper limits and infinity, with the cumulative hazard of being censored before each.

    This is the Kaplan-Meier estimate with the roles of event and censoring swapped.
    """
    places, counts = np.unique(y[censored], return_counts=True)
    beyond = len(y) - np.searchsorted(np.sort(y), places, side="right")
    with np.errstate(divide="ignore"):
        return np.r_[places, np.inf], np.r_[0, np.log1p(counts / beyond).cumsum()]


def paired(chunk: Chunk, within: Window) -> np.ndarray:
    """(2, draws, rows): the outcomes, with each censored one filled in, and a simulated set.

    A censored outcome is drawn from within its limits by rejection, and the first try is the
    simulated set's own value. Under a right model the two sets stay exchangeable, whatever set
    the limits. What nobody saw then cancels in their comparison, where its noise would hide misfit.
    Both sets are clipped to the window.
    """
    likelihood, (low, high) = chunk.source.spec.likelihood, limits(chunk.rows)
    simulated = chunk.draws()
    fits = (low <= simulated) & (simulated <= high)
    outcomes = np.where(fits, simulated, np.where(np.isinf(low), high, low))
    draw, row = np.nonzero(~fits & (low.clip(*within) < high.clip(*within)))
    inputs = {name: np.broadcast_to(value, fits.shape) for name, value in chunk.inputs.items()}
    for _ in range(TRIES):
        if not len(row):
            break
        own = {name: value[draw, row][None] for name, value in inputs.items()}
        tried = likelihood.simulate(own, chunk.rng)[0]
        fits = (low[row] <= tried) & (tried <= high[row])
        outcomes[draw[fits], row[fits]] = tried[fits]
        draw, row = draw[~fits], row[~fits]
    return np.stack([outcomes, simulated]).clip(*within)


def censored_like(seen: Rows, y: np.ndarray, discrete: bool, rng: np.random.Generator) -> Rows:
    """Censor the outcomes y as the real ones were. No limit depends on y, so ranks stay uniform."""
    assert seen.y is not None
    kinds, data = seen.data["cens"], dict(seen.data)
    plain = kinds != 2
    upper, lower = np.full(len(y), np.inf), np.full(len(y), -np.inf)
    upper[plain] = _drawn_limits(seen.y[plain], kinds[plain] == 1, rng)
    lower[plain] = -_drawn_limits(-seen.y[plain], kinds[plain] == -1, rng)
    data["cens"] = np.select([y >= upper, y <= lower], [1.0, -1.0], 0.0)
    y = np.clip(y, lower, upper)
    if not plain.all():
        # Rows known only to an interval fall in the bins that all such intervals' ends make.
        edges = np.union1d(seen.y[~plain] - discrete, data["cens_upper"][~plain])
        at = np.searchsorted(edges, y)
        binned = np.select([at == 0, at == len(edges)], [-1.0, 1.0], 2.0)
        data["cens"] = np.where(plain, data["cens"], binned)
        data["cens_upper"] = np.where(data["cens"] == 2, edges[at % len(edges)], np.nan)
        y = np.where(plain, y, np.where(at == 0, edges[0], edges[at - 1] + discrete))
    return replace(seen, y=y, data=data)


def _drawn_limits(y: np.ndarray, censored: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's upper limit: its own if it met it, and else one drawn from beyond its outcome.

    A limit is drawn by letting the cumulative hazard rise by a standard exponential.
    """
    places, hazard = _censoring_hazard(y, censored)
    reached = hazard[np.searchsorted(places, y, side="right")] + rng.exponential(size=len(y))
    return np.where(censored, y, places[np.searchsorted(hazard[1:], reached)])
