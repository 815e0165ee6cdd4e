"""Each group's prior times likelihood at nodes and at proposals, compiled once by Numba.

A group's effects are `root @ v`, with v standard normal under the prior. A quadratic in place of
its log likelihood makes v about `mean + spread @ z`, with z standard normal. That only places the
nodes and proposals: the rows' density is exact. A group with one effect has a second of sd zero.
"""

from typing import NamedTuple

import numpy as np

from credibly.engines.nuts.densities import call
from credibly.engines.nuts.machine_code import jit
from credibly.kernels.vectorised import exp, log

MOST_ROUNDS = 2000  # of proposals for one draw of a group


class Rows(NamedTuple):
    """Whole groups' rows, group after group, along the last axis."""

    density: int  # the address of a `family_density` by row
    predictors: np.ndarray  # for each slot, without the effects
    Z: np.ndarray  # what multiplies each effect
    z_slots: np.ndarray
    data: np.ndarray  # the weights, then the likelihood's row values
    owners: np.ndarray  # each row's group
    edges: np.ndarray  # where each group begins, and where the last ends


class Tile(NamedTuple):
    """Rows whose `predictors` are the offsets, and their groups' quadratics in the effects."""

    rows: Rows
    X: np.ndarray
    x_slots: np.ndarray
    levels: np.ndarray  # each group's place among the factor's
    centre: np.ndarray  # the population parameters at which the next two hold
    scores: np.ndarray  # (2, groups), at effects of zero
    information: np.ndarray  # (2, 2, groups)
    couplings: np.ndarray  # (population, width, groups): minus the scores' derivatives


@jit
def normals(tile: Tile, top_level: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean (2, groups), and its spread's upper triangle (3, groups)."""
    groups, means, information = len(tile.levels), tile.scores.copy(), tile.information
    for index, couplings in enumerate(tile.couplings):
        shift = top_level[index] - tile.centre[index]
        for k in range(len(couplings)):
            for g in range(groups):
                means[k, g] -= shift * couplings[k, g]
    spreads, a, b, c = np.empty((3, groups)), root[0, 0], root[1, 0], root[1, 1]
    for g in range(groups):
        # The spread is the inverse of the Cholesky factor of 1 + root' information root.
        mixed = a * information[0, 1, g] + b * information[1, 1, g]
        own = a * information[0, 0, g] + b * information[0, 1, g]
        first = 1 / np.sqrt(1 + a * own + b * mixed)
        last = 1 / np.sqrt(1 + c * c * information[1, 1, g] - (c * mixed * first) ** 2)
        between, score = -c * mixed * first * first * last, a * means[0, g] + b * means[1, g]
        second = between * score + last * c * means[1, g]
        means[0, g], means[1, g] = first * first * score + between * second, last * second
        spreads[0, g], spreads[1, g], spreads[2, g] = first, between, last
    return means, spreads


@jit
def _rows_at(tile: Tile, top_level: np.ndarray) -> Rows:
    rows, predictors = tile.rows, tile.rows.predictors.copy()
    for column, slot in enumerate(tile.x_slots):
        eta, x, coefficient = predictors[slot], tile.X[column], top_level[column]
        for row in range(len(eta)):
            eta[row] += coefficient * x[row]
    return Rows(rows.density, predictors, rows.Z, rows.z_slots, rows.data, rows.owners, rows.edges)


@jit
def _columns(matrix: np.ndarray, which: np.ndarray) -> np.ndarray:
    taken = np.empty((len(matrix), len(which)))
    for line in range(len(matrix)):
        for place in range(len(which)):
            taken[line, place] = matrix[line, which[place]]
    return taken


@jit
def _rows_of(rows: Rows, groups: np.ndarray) -> Rows:
    edges = np.zeros(len(groups) + 1, np.uint32)
    for k, g in enumerate(groups):
        edges[k + 1] = edges[k] + rows.edges[g + 1] - rows.edges[g]
    which, owners = np.empty(edges[-1], np.uint32), np.empty(edges[-1], np.uint32)
    for k, g in enumerate(groups):
        for row in range(edges[k], edges[k + 1]):
            which[row], owners[row] = rows.edges[g] + row - edges[k], k
    predictors, Z = _columns(rows.predictors, which), _columns(rows.Z, which)
    return Rows(
        rows.density, predictors, Z, rows.z_slots, _columns(rows.data, which), owners, edges
    )


@jit
def _heights(rows: Rows, scalars: np.ndarray, root: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The log of each group's prior times likelihood, without the prior's constant."""
    etas, each, owners = rows.predictors.copy(), np.empty(v.shape[1]), rows.owners
    for k, slot in enumerate(rows.z_slots):
        eta, z, first, second = etas[slot], rows.Z[k], root[k, 0], root[k, 1]
        for g in range(len(each)):
            each[g] = first * v[0, g] + second * v[1, g]
        for row in range(len(eta)):
            eta[row] += z[row] * each[owners[row]]
    fault = call(
        rows.density, len(owners), etas.ctypes.data, scalars.ctypes.data, rows.data.ctypes.data, 0
    )
    densities, edges = etas[0], rows.edges
    for g in range(len(each)):
        total = -(v[0, g] ** 2 + v[1, g] ** 2) / 2
        for row in range(edges[g], edges[g + 1]):
            total += densities[row]
        each[g] = np.nan if fault else total if total > -np.inf else -np.inf
    return each


@jit
def at_nodes(tile: Tile, top_level: np.ndarray, roots: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The log integrand in z, at (nodes, 2) values of it: (draws, nodes, groups)."""
    groups = len(tile.levels)
    found, v = np.empty((len(top_level), len(nodes), groups)), np.empty((2, groups))
    volumes = np.empty(groups)
    for d, values in enumerate(top_level):
        rows, (means, spreads) = _rows_at(tile, values), normals(tile, values, roots[d])
        for g in range(groups):
            volumes[g] = log(spreads[0, g] * spreads[2, g])
        for n in range(len(nodes)):
            first, second = nodes[n, 0], nodes[n, 1]
            for g in range(groups):
                v[0, g] = means[0, g] + spreads[0, g] * first + spreads[1, g] * second
                v[1, g] = means[1, g] + spreads[2, g] * second
            heights = _heights(rows, values[len(tile.X) :], roots[d], v)
            for g in range(groups):
                found[d, n, g] = heights[g] + volumes[g]
    return found


@jit
def _proposals(width: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Independent t variables with two degrees of freedom, and a multiple of 1 / their density."""
    z, reciprocals = np.zeros((2, count)), np.ones(count)
    for own in z[:width]:
        for k in range(count):
            own[k] = rng.random()
        for k in range(count):
            root = 1 / np.sqrt(2 * own[k] * (1 - own[k]))
            own[k] = (2 * own[k] - 1) * root
            reciprocals[k] *= root * root * root
    return z, reciprocals


@jit
def draw(
    tile: Tile,
    top_level: np.ndarray,
    roots: np.ndarray,
    peaks: np.ndarray,
    rng: np.random.Generator,
    bounds: np.ndarray,
    effects: np.ndarray,
) -> float:
    """Fill in `effects`, and give the most draws that any group's bound has cost it.

    A proposal's weight, over exp(`peaks`), is measured against its group's bound, and raises it.
    """
    width, missed = effects.shape[2], np.zeros(len(bounds))
    for d, values in enumerate(top_level):
        whole, (means, spreads) = _rows_at(tile, values), normals(tile, values, roots[d])
        rows, waiting, root = whole, np.arange(len(bounds)), roots[d]
        for _ in range(MOST_ROUNDS):
            v, weights = _proposals(width, len(waiting), rng)
            for k, g in enumerate(waiting):
                v[0, k] = means[0, g] + spreads[0, g] * v[0, k] + spreads[1, g] * v[1, k]
                v[1, k] = means[1, g] + spreads[2, g] * v[1, k]
                weights[k] *= spreads[0, g] * spreads[2, g]
            heights = _heights(rows, values[len(tile.X) :], root, v)
            for k, g in enumerate(waiting):
                heights[k] -= peaks[d, g]
            for k in range(len(waiting)):
                weights[k] *= exp(heights[k])
            refused = 0
            for k, g in enumerate(waiting):
                if weights[k] > bounds[g]:
                    missed[g] += weights[k] / bounds[g] - 1
                    bounds[g] = weights[k]
                for e in range(width):
                    effects[d, tile.levels[g], e] = root[e, 0] * v[0, k] + root[e, 1] * v[1, k]
                waiting[refused] = g
                refused += not rng.random() * bounds[g] < weights[k]
            if not refused:
                break
            waiting = waiting[:refused]
            rows = _rows_of(whole, waiting)
        else:
            return np.inf
    return missed.max()
