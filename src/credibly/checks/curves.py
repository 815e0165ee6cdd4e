"""The shapes that plots of predictive checks compare: densities, cdfs and tallies."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from credibly.draws import tables

type Curve = tuple[np.ndarray, np.ndarray]

GRID = 512
LEVELS = np.linspace(0, 1, GRID)


def spaced(y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The quantiles at `LEVELS`, which trace the empirical cdf at any number of rows."""
    if weights is None:
        return tables.quantiles(np.sort(y)[None], LEVELS, discrete=True)[0]
    return np.quantile(y, LEVELS, weights=weights, method="inverted_cdf")


def bulk(y: np.ndarray) -> tuple[float, float]:
    """The range of the finite values, less any that lie so far out as to hide the rest."""
    finite = y[np.isfinite(y)]
    if not finite.size:
        return 0.0, 1.0
    least, low, high, most = tables.quantiles(np.sort(finite)[None], [0, 0.05, 0.95, 1])[0]
    reach = 3 * (high - low) or np.inf
    return max(least, low - reach), min(most, high + reach)


def density(
    y: np.ndarray, weights: np.ndarray | None = None, bounds: tuple[float, float] | None = None
) -> Curve:
    """A binned kernel density with Silverman's bandwidth, reflected at the bounds.

    Where those are not known, the ends of the data stand in for them.
    """
    low, high = bulk(y)
    if high - low <= 1e-12 * abs(high):
        return np.full(GRID, low), np.zeros(GRID)
    counts, edges = np.histogram(y, GRID, (low, high), weights=weights)
    total, places = len(y) if weights is None else weights.sum(), np.arange(GRID)
    shares = counts / counts.sum()
    sd = np.sqrt(shares @ (places - shares @ places) ** 2)
    quartiles = np.ptp(np.searchsorted(shares.cumsum(), [0.25, 0.75])) / 1.349
    width = max(0.9 * min(sd, quartiles or sd) * len(y) ** -0.2, 1) * (high - low) / GRID
    if bounds is not None:
        low, high = np.clip(bounds, [low - 3 * width, high], [low, high + 3 * width])
        counts, edges = np.histogram(y, GRID, (low, high), weights=weights)
    step = edges[1] - edges[0]
    smooth = gaussian_filter1d(counts / total, width / step, mode="reflect")
    return (edges[:-1] + edges[1:]) / 2, smooth / step


def count_edges(y: np.ndarray, simulated: np.ndarray, most: int = 40) -> np.ndarray:
    """Edges between whole numbers, for at most `most` bars over the data and most simulations."""
    (low, high), middle = bulk(y), np.nanquantile(simulated, [0.01, 0.99], method="nearest")
    reach = high - low + 2
    low, high = np.clip(middle[0], low - reach, low), np.clip(middle[1], high, high + reach)
    step = np.ceil((high - low + 1) / most)
    first = 1 - step if low == 0 else np.floor(low)  # zero gets a bar of its own
    return np.arange(first, high + step + 0.5, step) - 0.5


def bar_places(edges: np.ndarray) -> Curve:
    """The middles and widths of the bars between `count_edges`."""
    drawn = edges.clip(-0.5) if edges[1] == 0.5 else edges
    return (drawn[:-1] + drawn[1:]) / 2, 0.85 * np.diff(drawn)


def tally(y: np.ndarray, edges: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """(data sets, bars): the counts between even edges. The end bars take what lies beyond."""
    bars = len(edges) - 1
    places = np.nan_to_num((y - edges[0]) / (edges[1] - edges[0])).clip(0, bars - 1).astype(int)
    return np.array([np.bincount(own, weights, bars) for own in places])


def kaplan_meier(
    y: np.ndarray, censored: np.ndarray, weights: np.ndarray | None, entry: np.ndarray | None = None
) -> Curve:
    """The cdf of right-censored outcomes, as far as they reach. A row is at risk after `entry`."""
    weights = np.ones(len(y)) if weights is None else weights
    times, place = np.unique(y, return_inverse=True)
    leaving = np.bincount(place, weights)
    if entry is not None:
        joined = np.minimum(times.searchsorted(entry, side="right"), place)
        leaving = leaving - np.bincount(joined, weights, len(times) + 1)[1:]
    at_risk = leaving[::-1].cumsum()[::-1]
    return times, 1 - np.cumprod(1 - np.bincount(place, weights * ~censored) / at_risk)
