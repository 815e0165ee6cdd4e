"""The log posterior and its gradient as C functions, which nutpie calls without the GIL.

One function, kept on disk, serves every formula and prior. It is handed the model as a table of
addresses, one of which is that of the family's own density, compiled by PyTensor.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import carray, types

from credibly.engines.nuts import compiled, stretch
from credibly.engines.nuts.compiled import Coordinates
from credibly.engines.nuts.densities import DOUBLES, call
from credibly.engines.nuts.machine_code import (
    Floats,
    Indices,
    Integer,
    Integers,
    addresses,
    c_function,
    jit,
    reader,
)

TILE = 1024  # rows whose linear predictors stay in the fastest cache


class Table(NamedTuple):
    """The rows and their likelihood. Rows are the last axis of each flattened array."""

    density: Integer  # the address of a `family_density`
    rows: Integer
    slots: Integer
    X: Floats
    x_slots: Integers  # the slot that each column of X adds to
    offsets: Floats
    Z: Floats
    z_slots: Integers
    z_effects: Indices  # the effect that each element of Z multiplies
    bases: Floats  # the columns of the blocks that have one level
    basis_slots: Integers
    basis_effects: Integers
    # For each of these slots, a sparse matrix from the effects to the rows:
    mixed_slots: Integers
    mixed_weights: Floats
    mixed_starts: Indices
    mixed_effects: Indices
    data: Floats  # tile after tile: the weights, then the likelihood's row values
    data_per_row: Integer


_read_coordinates, _read_table = reader(Coordinates), reader(Table)
_FIRST_OF_TABLE = len(Coordinates._fields)
_FIELDS = len(Coordinates._fields) + len(Table._fields)


def model_addresses(coords: Coordinates, table: Table) -> tuple[np.ndarray, list[np.ndarray]]:
    """What `log_posterior` reads, and the arrays that the caller must keep alive meanwhile."""
    return addresses((*coords, *table))


@jit
def _forward_predictors(
    table: Table, start: int, parameters: np.ndarray, effects: np.ndarray, etas: np.ndarray
) -> None:
    """Fill in the (slots, rows) linear predictors of the tile that begins at row `start`."""
    rows = etas.shape[1]
    for slot in range(len(etas)):
        eta, offset = etas[slot], table.offsets[slot * table.rows + start :]
        for row in range(rows):
            eta[row] = offset[row]
    for column, slot in enumerate(table.x_slots):
        eta, x, coefficient = etas[slot], table.X[column * table.rows + start :], parameters[column]
        for row in range(rows):
            eta[row] += coefficient * x[row]
    for column, slot in enumerate(table.z_slots):
        first = column * table.rows + start
        eta, z, which = etas[slot], table.Z[first:], table.z_effects[first:]
        for row in range(rows):
            eta[row] += effects[which[row]] * z[row]
    for column, slot in enumerate(table.basis_slots):
        eta, z = etas[slot], table.bases[column * table.rows + start :]
        effect = effects[table.basis_effects[column]]
        for row in range(rows):
            eta[row] += effect * z[row]
    for matrix, slot in enumerate(table.mixed_slots):
        eta, starts = etas[slot], table.mixed_starts[matrix * table.rows + start :]
        for row in range(rows):
            for entry in range(starts[row], starts[row + 1]):
                eta[row] += table.mixed_weights[entry] * effects[table.mixed_effects[entry]]


@jit
def _backward_predictors(
    table: Table, start: int, d_parameters: np.ndarray, d_effects: np.ndarray, d_etas: np.ndarray
) -> None:
    rows = d_etas.shape[1]
    for column, slot in enumerate(table.x_slots):
        d_eta, x, total = d_etas[slot], table.X[column * table.rows + start :], 0.0
        for row in range(rows):
            total += d_eta[row] * x[row]
        d_parameters[column] += total
    for column, slot in enumerate(table.z_slots):
        first = column * table.rows + start
        d_eta, z, which = d_etas[slot], table.Z[first:], table.z_effects[first:]
        for row in range(rows):
            d_effects[which[row]] += d_eta[row] * z[row]
    for column, slot in enumerate(table.basis_slots):
        d_eta, z, total = d_etas[slot], table.bases[column * table.rows + start :], 0.0
        for row in range(rows):
            total += d_eta[row] * z[row]
        d_effects[table.basis_effects[column]] += total
    for matrix, slot in enumerate(table.mixed_slots):
        d_eta, starts = d_etas[slot], table.mixed_starts[matrix * table.rows + start :]
        for row in range(rows):
            for entry in range(starts[row], starts[row + 1]):
                d_effects[table.mixed_effects[entry]] += table.mixed_weights[entry] * d_eta[row]


@jit
def _log_likelihood(
    table: Table,
    parameters: np.ndarray,
    effects: np.ndarray,
    d_parameters: np.ndarray,
    d_effects: np.ndarray,
) -> float:
    """Its derivatives are added to the last two arguments."""
    coefficients, total = len(table.x_slots), 0.0  # the family's scalars follow the coefficients
    scalars, d_scalars = parameters[coefficients:].ctypes, d_parameters[coefficients:].ctypes
    for start in range(0, table.rows, TILE):
        rows = min(TILE, table.rows - start)
        etas, data = np.empty((table.slots, rows)), table.data[start * table.data_per_row :].ctypes
        _forward_predictors(table, start, parameters, effects, etas)
        total += call(
            table.density, rows, etas.ctypes.data, scalars.data, data.data, d_scalars.data
        )
        _backward_predictors(table, start, d_parameters, d_effects, etas)
    return total


@jit
def evaluate(model: np.ndarray, w: np.ndarray, d_w: np.ndarray) -> float:
    """The log posterior at w, given `model_addresses`. Its gradient is written to `d_w`."""
    coords, table = _read_coordinates(model), _read_table(model[_FIRST_OF_TABLE:])
    count, population, effects = len(coords.centres), coords.population, len(coords.scores)
    parameters, d_parameters = np.empty(count), np.zeros(count)
    state, d_state = np.empty(population + effects), np.zeros(population + effects)
    parameter_tape, effect_tape = np.empty((count, 3)), np.empty((effects, 3))

    w = w.copy()
    total = stretch.forward(coords, w)
    total += compiled.forward_parameters(coords, w, parameters, parameter_tape)
    total += compiled.forward_effects(coords, w, parameters, state, effect_tape)
    total += _log_likelihood(
        table, parameters, state[population:], d_parameters, d_state[population:]
    )
    compiled.backward_effects(coords, w, parameters, effect_tape, d_state, d_parameters, d_w)
    compiled.backward_parameters(coords, parameter_tape, d_parameters, d_w)
    stretch.backward(coords, w, d_w)
    return total


@c_function(types.int64(types.uint64, DOUBLES, DOUBLES, DOUBLES, types.voidptr))
def log_posterior(size: int, w: Any, gradient: Any, result: Any, model: Any) -> int:
    """nutpie's calling convention: a positive status marks a point to step back from."""
    d_w = carray(gradient, size)
    result[0] = evaluate(carray(model, (_FIELDS, 2), np.int64), carray(w, size), d_w)
    total = result[0]
    for slope in d_w:
        total += slope
    return 0 if np.isfinite(total) else 4


@c_function(types.int64(types.uint64, types.uint64, DOUBLES, DOUBLES, types.voidptr))
def keep(size: int, kept: int, w: Any, out: Any, model: Any) -> int:
    """nutpie records the coordinates as they are."""
    for index in range(size):
        out[index] = w[index]
    return 0
