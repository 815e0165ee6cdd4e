"""The modes of a density about which only the priors are known, as for a curve or a mixture.

Separate climbers each start from the best of some draws from the priors. They climb side by side,
since a call of the density costs far more than a point.
"""

import numpy as np

from credibly.inference.approximation import (
    NEGLIGIBLE,
    Approximation,
    Density,
    derivatives,
    stencil_of,
    weighty,
)
from credibly.inference.newton import STRIDE
from credibly.inference.transforms import Transform
from credibly.priors import REAL
from credibly.terms.term import WIDTH

TRIES, ROUNDS = 24, 4  # points that each climber looks at, and how often, before it climbs
SCANS = 3  # for rival modes, while each finds a better one
MOST_STEPS = 80
WIDTH_OF_DIFFERENCES = 0.3  # in sds
TOLERANCE = 0.02  # of twice the rise that a step promises
_LENGTHS = np.array([0, 0.004, 0.02, 0.08, 0.25, 0.55, 1, 2])  # of a step


def candidates(space: Transform) -> np.ndarray:
    """Likely values of each parameter: (draws, parameters). Its typical value comes first.

    Defaults are far wider than what they expect. And a user's vague prior may be thousands of
    times too wide, so some draws are shrunk towards zero.
    """
    rng, columns = np.random.default_rng(0), []
    for prior in space.priors:
        lower, upper = prior.support
        if prior.proper:
            drawn, typical = rng.choice(prior.sample, 512), prior.median
        else:
            drawn, typical = rng.standard_cauchy(512), 0.0
        if prior.default and prior.support == REAL and "mu" in prior.keywords:
            typical = prior.arguments["mu"]
            drawn = typical + (drawn - typical) / WIDTH
        elif lower <= 0 <= upper and (
            not prior.proper or prior.sample[400] < np.ptp(prior.sample[[400, -400]])
        ):
            drawn[::2] *= 10 ** rng.uniform(-4, 0, 256)
        columns.append(np.append(typical, drawn))
    return np.column_stack(columns)


def modes(density: Density, space: Transform, climbers: int) -> list[Approximation]:
    """The modes that matter, heaviest first."""
    pool = candidates(space)
    x, scales = starts(density, space, pool, climbers)
    found = _climb(density, space, x, scales, [])
    for _ in range(SCANS):
        if not found or not len(x := _rivals(density, _placed(space, pool.copy()), found)):
            break
        best, found = found[0], _climb(density, space, x, scales, found)
        if found[0] is best:
            break
    return found


def _rivals(density: Density, pool: np.ndarray, found: list[Approximation]) -> np.ndarray:
    """The tops of other hills along each axis through the best mode, such as a period has."""
    centre, size = found[0].centre, pool.shape[1]
    along = np.sort(np.vstack([pool[:: 1 + size // 4], centre]), axis=0)
    points = np.where(np.eye(size, dtype=bool)[:, None], along, centre)
    heights = density(points.reshape(-1, size)).reshape(size, -1)
    inner = heights[:, 1:-1]
    tops = inner > np.maximum(heights[:, :-2], heights[:, 2:]).clip(heights.max() - NEGLIGIBLE)
    best = points[:, 1:-1][tops][np.argsort(-inner[tops])[:8]]
    return best[[not any(known.holds(point) for known in found) for point in best]]


def _placed(space: Transform, values: np.ndarray) -> np.ndarray:
    """The coordinates of values, which are first put in any order that they must have."""
    values[..., space.ordered].sort(axis=-1)
    return np.nan_to_num(space.unconstrain(values, 0.1), neginf=-9, posinf=9)


def starts(
    density: Density, space: Transform, pool: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """A start for each climber, and a rough scale for each coordinate."""
    rng, size = np.random.default_rng(0), len(space)
    best = np.tile(pool[0], (count, 1))
    for turn in range(ROUNDS):
        shape = count, TRIES, size
        changed = rng.random(shape) < (min(2 / size, 0.5) if turn else 0.8)
        changed[:, 0] = False
        drawn = pool[rng.integers(len(pool), size=shape), np.arange(size)]
        tries = np.where(changed, drawn, best[:, None])
        heights = density(_placed(space, tries).reshape(-1, size)).reshape(count, TRIES)
        best = tries[np.arange(count), heights.argmax(axis=1)]
    low, high = np.quantile(_placed(space, pool.copy()), [0.3, 0.7], axis=0)
    return _placed(space, best), np.where(high > low, high - low, 1) / 30


def _climb(
    density: Density,
    space: Transform,
    x: np.ndarray,
    scales: np.ndarray,
    found: list[Approximation],
) -> list[Approximation]:
    """The modes that matter among those found and those reached from each row of x.

    This is `approximation.ascend` for many at once. A climb that never ends has found no mode, as
    when a component of a mixture shrinks onto equal outcomes.
    """
    size, found = x.shape[1], [*found]
    offsets, pairs = stencil_of(size)
    roots = np.tile(np.diag(scales), (len(x), 1, 1))
    for _ in range(MOST_STEPS):
        around = x[:, None] + WIDTH_OF_DIFFERENCES * offsets @ roots.mT
        values = density(around.reshape(-1, size)).reshape(len(x), -1)
        heights, smooth = values[:, 0].copy(), np.isfinite(values).all(axis=1)
        values[~smooth] = 0
        gradient, curvature = derivatives(values, pairs, WIDTH_OF_DIFFERENCES)
        sizes, axes = np.linalg.eigh(curvature)
        whitening = axes / np.sqrt(np.maximum(np.abs(sizes), 1e-2))[:, None]
        whitening[~smooth] = np.eye(size) / 8
        roots, gradient = roots @ whitening, np.vecmat(gradient, whitening)
        moves = np.matvec(roots, gradient)
        moves /= np.abs(moves[:, space.bounded]).max(axis=1, initial=STRIDE)[:, None] / STRIDE
        tries = x[:, None] + _LENGTHS[:, None] * moves[:, None]
        along = density(tries.reshape(-1, size)).reshape(len(x), -1)
        x, reached = tries[np.arange(len(x)), along.argmax(axis=1)], along.max(axis=1)
        promise = np.minimum(np.vecdot(gradient, gradient), 20 * (reached - heights))
        settled = smooth & (np.abs(np.log(np.abs(sizes) + 1e-9)) < 1.5).all(axis=1)
        done = settled & (promise < TOLERANCE)
        for own in np.flatnonzero(done & (sizes > 0).all(axis=1)):
            if not any(known.holds(x[own]) for known in found):
                volume = np.linalg.slogdet(roots[own])[1]
                found.append(Approximation(x[own], roots[own], reached[own] + volume))
        going = ~done & np.isfinite(reached) & ~_joined(x, roots, reached, settled, found)
        if not going.any():
            break
        x, roots = x[going], roots[going]
    return weighty(found)


def _joined(
    x: np.ndarray, roots: np.ndarray, heights: np.ndarray, settled: np.ndarray, found: list
) -> np.ndarray:
    """The climbers that are on the same hill as a mode that is found, or as a higher climber."""
    joined = np.array([any(known.holds(point) for known in found) for point in x])
    for leader in np.flatnonzero(settled):
        gaps = np.linalg.solve(roots[leader], (x - x[leader]).T)
        joined |= (heights < heights[leader]) & (np.square(gaps).sum(axis=0) < 1)
    return joined
