"""The transport's arithmetic and its gradient, compiled once by Numba for every model.

Nothing here depends on a formula, a prior or a family, so the machine code is kept on disk.
`transport.py` explains the coordinates w and fills in their `Coordinates`.

`parameters` are the top-level ones: the population's, then the blocks' hyperparameters. Each
`forward` function keeps on a `tape` what its `backward` twin needs, and `d_x` is the derivative of
the log posterior in x.
"""

import math
from typing import NamedTuple

import numpy as np

from credibly.engines.nuts import roots, stretch
from credibly.engines.nuts.machine_code import Float, Floats, Indices, Integer, Integers, jit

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
    # For each axis along which it stretches:
    axes: Floats
    axis_priors: Floats
    axis_shares: Floats  # and each hyperparameter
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
    hyper_counts: Integers
    related: Integers  # whether its levels depend on those before them
    heavy_tailed: Integers
    constants: Floats  # a horseshoe's slab, a spectrum's decay, or the place of a split
    powers: Floats  # of a spectrum's length scales
    first_square: Integers
    squares: Floats  # for each function of a spectral basis, of its frequency along each length
    # For each effect:
    units: Floats  # of its sd: under a horseshoe, in a spectrum, or given related levels
    precisions: Floats  # that the data give it
    scores: Floats  # the likelihood's, with it and all before it at zero
    # The precision between each effect and all before it, as a sparse matrix by rows:
    cross_precisions: Floats
    cross_starts: Indices
    cross_columns: Indices
    # Its prior mean, from related levels before it, in the same form:
    mean_weights: Floats
    mean_starts: Indices
    mean_columns: Indices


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
def _log_t_constant(df: float, width: int) -> float:
    """Of a multivariate t's density, over a normal's."""
    return math.lgamma((df + width) / 2) - math.lgamma(df / 2) - width / 2 * np.log(df / 2)


@jit
def _squares(tape: np.ndarray, first: int, count: int) -> float:
    total = 0.0
    for e in range(first, first + count):
        total += tape[e, STANDARD] ** 2
    return total


@jit
def forward_effects(
    coords: Coordinates, w: np.ndarray, parameters: np.ndarray, state: np.ndarray, tape: np.ndarray
) -> float:
    """Fill in `state`: the population's w, then the effects. Returns the effects' log prior.

    An effect is mean + sd * v, with v standard normal under the prior. Given the likelihood's
    score and precision, v's posterior has variance k = 1 / (1 + precision sd²) and mean sd score k.
    """
    population, e = coords.population, 0
    total, jacobian = 0.0, 1.0
    for i in range(population):
        state[i] = w[i]
    for block in range(len(coords.kinds)):
        hyper, related = parameters[coords.first_hyper[block] :], coords.related[block]
        root = roots.forward(coords, block, hyper, coords.units[e:])
        df = hyper[coords.hyper_counts[block] - 1] if coords.heavy_tailed[block] else 0.0
        for _ in range(coords.levels[block]):
            squares = 0.0
            for row in range(len(root)):
                mean, sd = 0.0, root[row, 0]
                for column in range(min(row, root.shape[1] - 1)):
                    mean += root[row, 1 + column] * tape[e - row + column, STANDARD]
                if related:
                    mean, sd = mean * coords.units[e], sd * coords.units[e]
                    for entry in range(coords.mean_starts[e], coords.mean_starts[e + 1]):
                        mean += coords.mean_weights[entry] * state[coords.mean_columns[entry]]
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
                    total, jacobian = total + np.log(jacobian), 1.0
                e += 1
            total -= (df + len(root)) / 2 * np.log1p(squares / df) if df else squares / 2
        if df:
            total += coords.levels[block] * _log_t_constant(df, len(root))
    return total + np.log(jacobian)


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
        levels, width, related = coords.levels[block], coords.widths[block], coords.related[block]
        first, last = coords.first_hyper[block], coords.hyper_counts[block] - 1
        hyper, d_hyper = parameters[first:], d_parameters[first:]
        root = roots.forward(coords, block, hyper, coords.units[e - levels * width :])
        df, pull = hyper[last] if coords.heavy_tailed[block] else 0.0, 1.0
        d_root = np.zeros_like(root)
        d_through_means = np.zeros(width)  # what each v owes to its level's later effects
        for _ in range(levels):
            if df:
                squares = _squares(tape, e - width, width)
                pull = (df + width) / (df + squares)
                d_hyper[last] += (pull * squares / df - np.log1p(squares / df)) / 2
            for row in range(width - 1, -1, -1):
                e -= 1
                v, score, ratio = tape[e, STANDARD], tape[e, SCORE], tape[e, SD_RATIO]
                unit = coords.units[e] if related else 1.0
                sd, precision, k = root[row, 0] * unit, coords.precisions[e], ratio * ratio
                d_effect = d_state[population + e]
                d_v = d_through_means[row] + d_effect * sd - pull * v
                d_through_means[row] = 0.0
                d_log_ratio = 1 + d_v * (2 * sd * score * k + ratio * w[len(parameters) + e])
                d_sd = d_effect * v + k * (d_v * score - d_log_ratio * precision * sd)
                d_root[row, 0] += d_sd * unit
                d_w[len(parameters) + e] = d_v * ratio
                d_score = d_v * sd * k
                for entry in range(coords.cross_starts[e], coords.cross_starts[e + 1]):
                    d_state[coords.cross_columns[entry]] -= coords.cross_precisions[entry] * d_score
                d_mean = d_effect - precision * d_score
                if related:
                    for entry in range(coords.mean_starts[e], coords.mean_starts[e + 1]):
                        d_state[coords.mean_columns[entry]] += coords.mean_weights[entry] * d_mean
                for column in range(min(row, root.shape[1] - 1)):
                    d_root[row, 1 + column] += unit * d_mean * tape[e - row + column, STANDARD]
                    d_through_means[column] += unit * d_mean * root[row, 1 + column]
        if df:  # Numba has no digamma function
            rise = _log_t_constant(df * (1 + 1e-4), width) - _log_t_constant(df * (1 - 1e-4), width)
            d_hyper[last] += levels * rise / (2e-4 * df)
        roots.backward(coords, block, hyper, root, d_root, d_hyper)
    for i in range(population):
        d_w[i] = d_state[i]


@jit
def forward_all(coords: Coordinates, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row of w: the parameters, the `state` of `forward_effects`, and the log prior."""
    count, effects = len(coords.centres), len(coords.scores)
    parameters = np.empty((len(w), count))
    state = np.empty((len(w), coords.population + effects))
    log_prior = np.empty(len(w))
    parameter_tape, effect_tape = np.empty((count, 3)), np.empty((effects, 3))
    for i in range(len(w)):
        own = w[i].copy()
        log_prior[i] = stretch.forward(coords, own)
        log_prior[i] += forward_parameters(coords, own, parameters[i], parameter_tape)
        log_prior[i] += forward_effects(coords, own, parameters[i], state[i], effect_tape)
    return parameters, state, log_prior
