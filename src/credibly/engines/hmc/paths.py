"""Hamiltonian paths for a density that is near standard normal, compiled once by Numba.

The standard normal's own dynamics are a rotation, which is exact at any step. Only what is left of
the gradient has to be integrated (Shahbaba and others 2014), so a few steps make the quarter turn
that gives an independent draw.
"""

from typing import Any

import numpy as np

from credibly.engines.nuts.machine_code import jit

TOLERANCE = 6.0  # of the error in energy, beyond which a path is taken again in finer steps
FINER, REFINEMENTS = 3, 4
STATS = {"lp": float, "energy": float, "n_steps": int, "acceptance_rate": float, "diverging": bool}
LP, ENERGY, N_STEPS, ACCEPTANCE_RATE, DIVERGING = range(len(STATS))

# The lines of a state.
POSITION, GRADIENT, MOMENTUM = range(3)


@jit
def _evaluate(density: Any, model: np.ndarray, state: np.ndarray) -> float:
    """The log density at a state's position. Its gradient is filled in."""
    result, w, slopes = np.empty(1), state[POSITION], state[GRADIENT]
    failed = density(len(w), w.ctypes, slopes.ctypes, result.ctypes, model.ctypes)
    return -np.inf if failed else result[0]


@jit
def _kinetic(state: np.ndarray) -> float:
    total = 0.0
    for momentum in state[MOMENTUM]:
        total += momentum * momentum
    return total / 2


@jit
def _follow(
    density: Any, model: np.ndarray, scales: np.ndarray, state: np.ndarray, angle: float, steps: int
) -> float:
    """Move a state along its path, turn it about, and give the log density there.

    With kicks of tan(h / 2) in place of h / 2, a normal is followed exactly wherever its centre is.
    """
    w, slopes, momenta = state[POSITION], state[GRADIENT], state[MOMENTUM]
    cos, sin, kick = np.cos(angle / steps), np.sin(angle / steps), np.tan(angle / steps / 2)
    log_density = -np.inf
    for _ in range(steps):
        for i, scale in enumerate(scales):
            x = w[i] / scale
            momentum = momenta[i] + kick * (scale * slopes[i] + x)
            x, momentum = cos * x + sin * momentum, cos * momentum - sin * x
            w[i], momenta[i] = scale * x, momentum + kick * x
        log_density = _evaluate(density, model, state)
        if log_density == -np.inf:
            break
        for i, scale in enumerate(scales):
            momenta[i] += kick * scale * slopes[i]
    for i in range(len(momenta)):
        momenta[i] = -momenta[i]
    return log_density


@jit
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@jit
def _refine(
    density: Any,
    model: np.ndarray,
    scales: np.ndarray,
    start: np.ndarray,
    energy: float,
    end: np.ndarray,
    angle: float,
    steps: int,
    tries: int,
) -> tuple[int, float, float]:
    """The first refinement whose path keeps its energy, or `tries`; its density and its error."""
    log_density = error = np.nan
    for refinement in range(tries):
        _copy(start.ravel(), end.ravel())
        log_density = _follow(density, model, scales, end, angle, steps * FINER**refinement)
        error = _kinetic(end) - log_density - energy
        if abs(error) < TOLERANCE:
            return refinement, log_density, error
    return tries, log_density, error


@jit
def advance(
    density: Any,
    model: np.ndarray,
    scales: np.ndarray,
    w: np.ndarray,
    angles: np.ndarray,
    steps: np.ndarray,
    bars: np.ndarray,
    draws: np.ndarray,
    gradients: np.ndarray,
    stats: np.ndarray,
) -> None:
    """A chain from w. `density` is a C function of nutpie's kind, and `model` what it reads.

    `draws` come holding the momenta, and `bars` are standard exponential.

    A path that had to be refined counts only if the way back would be refined as often, which
    keeps detailed balance (Biron-Lattes and others 2024). One that no refinement mends diverges.
    """
    here, end, back = np.empty((3, len(w))), np.empty((3, len(w))), np.empty((3, len(w)))
    _copy(w, here[POSITION])
    log_density = _evaluate(density, model, here)
    for t, angle in enumerate(angles):
        _copy(draws[t], here[MOMENTUM])
        energy = _kinetic(here) - log_density
        finer, there, error = _refine(
            density, model, scales, here, energy, end, angle, steps[t], REFINEMENTS
        )
        if finer < REFINEMENTS and error < bars[t]:
            again = _refine(
                density, model, scales, end, energy + error, back, angle, steps[t], finer
            )[0]
            if again == finer:
                here, end, log_density = end, here, there
        _copy(here[POSITION], draws[t])
        _copy(here[GRADIENT], gradients[t])
        stats[t, LP], stats[t, ENERGY] = log_density, energy
        stats[t, N_STEPS] = steps[t] * (FINER**finer * (FINER + 1) - 2) // (FINER - 1)
        stats[t, ACCEPTANCE_RATE] = 0.0 if finer else np.exp(-max(error, 0.0))
        stats[t, DIVERGING] = finer == REFINEMENTS
