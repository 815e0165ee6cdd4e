"""The transport's arithmetic and its gradient, compiled once by Numba for every model.

Nothing here depends on a formula, a prior or a family, so the machine code is kept on disk.
`transport.py` explains the coordinates w and fills in their `Coordinates`.

`parameters` are the top-level ones: the population's, then the blocks' hyperparameters. Each
`forward` function keeps on a `tape` what its `backward` twin needs, and `d_x` is the derivative of
the log posterior in x.
"""

from typing import NamedTuple

import numpy as np

from credibly.engines.nuts.machine_code import Float, Floats, Indices, Integer, Integers, jit

KINDS = ("diagonal", "correlated", "shared", "local")  # of covariance
DIAGONAL, CORRELATED, SHARED, LOCAL = range(len(KINDS))
PER_UNIT, REACH = 64, 12
KNOTS = np.linspace(-REACH, REACH, 2 * REACH * PER_UNIT + 1)  # asinh of the distance in sds
KNOT_COUNT = len(KNOTS)

# The columns of the parameters' tape: d value / d x, d log prior / d x, and a threshold's step.
VALUE_SLOPE, PRIOR_SLOPE, GAP = range(3)
# Of the effects' tape: the standardised effect, its score, and its conditional sd over its prior's.
STANDARD, SCORE, SD_RATIO = range(3)


class Coordinates(NamedTuple):
    """The map from w to parameters and effects, and their priors."""

    log_constant: Float
    population: Integer  # how many parameters are the population's
    first_ordered: Integer  # where its thresholds begin
    anchor: Integer  # the threshold from which the others are measured, each from its neighbour
    population_root: Floats  # of its covariance, by rows
    # For each parameter:
    centres: Floats
    sds: Floats
    lower: Floats
    upper: Floats
    knot_centres: Floats
    # For each parameter and knot:
    knot_offsets: Floats
    log_priors: Floats
    log_prior_slopes: Floats
    # For each block:
    kinds: Integers
    levels: Integers
    widths: Integers
    first_hyper: Integers  # where its hyperparameters begin
    slabs: Floats  # of a horseshoe
    # For each effect:
    units: Floats  # under a horseshoe
    precisions: Floats  # that the data give it
    scores: Floats  # the likelihood's, with it and all before it at zero
    # The precision between each effect and all before it, as a sparse matrix by rows:
    cross_precisions: Floats
    cross_starts: Indices
    cross_columns: Indices


@jit
def _log_prior(coords: Coordinates, index: int, x: float) -> tuple[float, float]:
    """A tabulated log prior and its slope, by cubic Hermite interpolation."""
    offset = x - coords.knot_centres[index]
    place = (np.arcsinh(offset / coords.sds[index]) + REACH) * PER_UNIT
    if not 0 <= place < KNOT_COUNT - 1:
        return -np.inf, 0.0
    left = index * KNOT_COUNT + int(place)
    gap = coords.knot_offsets[left + 1] - coords.knot_offsets[left]
    t = (offset - coords.knot_offsets[left]) / gap
    first, last = coords.log_prior_slopes[left], coords.log_prior_slopes[left + 1]
    chord = (coords.log_priors[left + 1] - coords.log_priors[left]) / gap
    square, cube = 3 * chord - 2 * first - last, first + last - 2 * chord
    height = coords.log_priors[left] + gap * t * (first + t * (square + t * cube))
    return height, first + t * (2 * square + 3 * t * cube)


@jit
def _bounded(x: float, lower: float, upper: float) -> tuple[float, float]:
    """The value within these bounds that x stands for, and its derivative."""
    if lower > -np.inf and upper < np.inf:
        share = 1 / (1 + np.exp(-x))
        return lower + (upper - lower) * share, (upper - lower) * share * (1 - share)
    if lower > -np.inf:
        return lower + np.exp(x), np.exp(x)
    if upper < np.inf:
        return upper - np.exp(x), -np.exp(x)
    return x, 1.0


@jit
def _in_turn(coords: Coordinates, turn: int) -> tuple[int, int]:
    """The parameter to work out next, and for a threshold its side of the anchor: -1 or 1.

    The anchor comes first, then the thresholds below it, and then those above.
    """
    if not coords.first_ordered <= turn < coords.population:
        return turn, 0
    index = coords.first_ordered + coords.anchor - turn if turn <= coords.anchor else turn
    return index, np.sign(index - coords.anchor)


@jit
def forward_parameters(
    coords: Coordinates, w: np.ndarray, parameters: np.ndarray, tape: np.ndarray
) -> float:
    """Fill in `parameters`. Returns their log prior, with the Jacobian."""
    population, total = coords.population, coords.log_constant
    for turn in range(len(parameters)):
        i, side = _in_turn(coords, turn)
        x = coords.centres[i]
        if i < population:
            for j in range(population):
                x += coords.population_root[i * population + j] * w[j]
        else:
            x += coords.sds[i] * w[i]
        if side:
            total += x
            tape[i, GAP] = side * np.exp(x)
            x = parameters[i - side] + tape[i, GAP]
        log_prior, tape[i, PRIOR_SLOPE] = _log_prior(coords, i, x)
        total += log_prior
        parameters[i], tape[i, VALUE_SLOPE] = _bounded(x, coords.lower[i], coords.upper[i])
    return total


@jit
def backward_parameters(
    coords: Coordinates, tape: np.ndarray, d_parameters: np.ndarray, d_w: np.ndarray
) -> None:
    population = coords.population
    for turn in range(len(d_parameters) - 1, -1, -1):
        i, side = _in_turn(coords, turn)
        d_x = d_parameters[i] * tape[i, VALUE_SLOPE] + tape[i, PRIOR_SLOPE]
        if side:
            d_parameters[i - side] += d_x
            d_x = d_x * tape[i, GAP] + 1
        if i < population:
            for j in range(population):
                d_w[j] += coords.population_root[i * population + j] * d_x
        else:
            d_w[i] = coords.sds[i] * d_x


@jit
def _root(coords: Coordinates, block: int, parameters: np.ndarray, first_effect: int) -> np.ndarray:
    """The Cholesky factor of a block's covariance: each row's diagonal, then any other entries."""
    kind, width, first = coords.kinds[block], coords.widths[block], coords.first_hyper[block]
    root = np.empty((width, width if kind == CORRELATED else 1))
    for row in range(width):
        if kind == LOCAL:
            raw = parameters[first] * parameters[first + 1 + row]
            capped = raw / np.sqrt(1 + (raw / coords.slabs[block]) ** 2)
            root[row, 0] = coords.units[first_effect + row] * capped
        else:
            root[row, 0] = parameters[first if kind == SHARED else first + row]
    pair = first + width
    for column in range(root.shape[1] - 1):
        for row in range(column + 1, width):
            partial = parameters[pair]  # a partial correlation, moved to (0, 1)
            root[row, 1 + column] = root[row, 0] * (2 * partial - 1)
            root[row, 0] *= 2 * np.sqrt(partial * (1 - partial))
            pair += 1
    return root


@jit
def _backward_root(
    coords: Coordinates,
    block: int,
    parameters: np.ndarray,
    root: np.ndarray,
    d_root: np.ndarray,
    d_parameters: np.ndarray,
) -> None:
    kind, width, first = coords.kinds[block], coords.widths[block], coords.first_hyper[block]
    for row in range(width):
        # The row's entries from a column on are all proportional to their joint `length`.
        length, d_log_length = root[row, 0], d_root[row, 0] * root[row, 0]
        for column in range(min(row, root.shape[1] - 1) - 1, -1, -1):
            earlier_pairs = column * (2 * width - column - 1) // 2 + row - column - 1
            pair = first + width + earlier_pairs
            partial, d_entry = parameters[pair], d_root[row, 1 + column]
            product = partial * (1 - partial)
            length /= 2 * np.sqrt(product)
            d_parameters[pair] += 2 * d_entry * length + d_log_length * (0.5 - partial) / product
            d_log_length += d_entry * root[row, 1 + column]
        if kind == LOCAL:
            local = first + 1 + row
            d_log_length /= 1 + (parameters[first] * parameters[local] / coords.slabs[block]) ** 2
            d_parameters[local] += d_log_length / parameters[local]
        sd = first if kind in (SHARED, LOCAL) else first + row
        d_parameters[sd] += d_log_length / parameters[sd]


@jit
def forward_effects(
    coords: Coordinates, w: np.ndarray, parameters: np.ndarray, state: np.ndarray, tape: np.ndarray
) -> float:
    """Fill in `state`: the population's w, then the effects. Returns the effects' log prior.

    An effect is mean + sd * v, with v standard normal under the prior. Given the likelihood's
    score and precision, v's posterior has variance k = 1 / (1 + precision sd²) and mean sd score k.
    """
    population, e = coords.population, 0
    squares, jacobian, log_jacobian = 0.0, 1.0, 0.0
    for i in range(population):
        state[i] = w[i]
    for block in range(len(coords.kinds)):
        root = _root(coords, block, parameters, e)
        for _ in range(coords.levels[block]):
            for row in range(len(root)):
                mean, sd = 0.0, root[row, 0]
                for column in range(min(row, root.shape[1] - 1)):
                    mean += root[row, 1 + column] * tape[e - row + column, STANDARD]
                score = coords.scores[e] - coords.precisions[e] * mean
                for entry in range(coords.cross_starts[e], coords.cross_starts[e + 1]):
                    score -= coords.cross_precisions[entry] * state[coords.cross_columns[entry]]
                ratio = 1 / np.sqrt(1 + coords.precisions[e] * sd * sd)
                v = ratio * (sd * score * ratio + w[len(parameters) + e])
                tape[e, STANDARD], tape[e, SCORE], tape[e, SD_RATIO] = v, score, ratio
                state[population + e] = mean + sd * v
                squares += v * v
                jacobian *= ratio
                if jacobian < 1e-200:  # one logarithm serves many effects
                    log_jacobian, jacobian = log_jacobian + np.log(jacobian), 1.0
                e += 1
    return log_jacobian + np.log(jacobian) - squares / 2


@jit
def backward_effects(
    coords: Coordinates,
    w: np.ndarray,
    parameters: np.ndarray,
    tape: np.ndarray,
    d_state: np.ndarray,
    d_parameters: np.ndarray,
    d_w: np.ndarray,
) -> None:
    population, e = coords.population, len(tape)
    for block in range(len(coords.kinds) - 1, -1, -1):
        levels, width = coords.levels[block], coords.widths[block]
        root = _root(coords, block, parameters, e - levels * width)
        d_root = np.zeros_like(root)
        d_through_means = np.zeros(width)  # what each v owes to its level's later effects
        for _ in range(levels):
            for row in range(width - 1, -1, -1):
                e -= 1
                v, score, ratio = tape[e, STANDARD], tape[e, SCORE], tape[e, SD_RATIO]
                sd, precision, k = root[row, 0], coords.precisions[e], ratio * ratio
                d_effect = d_state[population + e]
                d_v = d_through_means[row] + d_effect * sd - v
                d_through_means[row] = 0.0
                d_log_ratio = 1 + d_v * (2 * sd * score * k + ratio * w[len(parameters) + e])
                d_root[row, 0] += d_effect * v + k * (d_v * score - d_log_ratio * precision * sd)
                d_w[len(parameters) + e] = d_v * ratio
                d_score = d_v * sd * k
                for entry in range(coords.cross_starts[e], coords.cross_starts[e + 1]):
                    d_state[coords.cross_columns[entry]] -= coords.cross_precisions[entry] * d_score
                d_mean = d_effect - precision * d_score
                for column in range(min(row, root.shape[1] - 1)):
                    d_root[row, 1 + column] += d_mean * tape[e - row + column, STANDARD]
                    d_through_means[column] += d_mean * root[row, 1 + column]
        _backward_root(coords, block, parameters, root, d_root, d_parameters)
    for i in range(population):
        d_w[i] = d_state[i]


@jit
def forward_all(coords: Coordinates, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parameters, the effects and the log prior of each row of w."""
    count, effects = len(coords.centres), len(coords.scores)
    parameters = np.empty((len(w), count))
    state = np.empty((len(w), coords.population + effects))
    log_prior = np.empty(len(w))
    parameter_tape, effect_tape = np.empty((count, 3)), np.empty((effects, 3))
    for i in range(len(w)):
        log_prior[i] = forward_parameters(coords, w[i], parameters[i], parameter_tape)
        log_prior[i] += forward_effects(coords, w[i], parameters[i], state[i], effect_tape)
    return parameters, state[:, coords.population :], log_prior
