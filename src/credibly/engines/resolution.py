"""Fit until no Gaussian process's basis is too coarse for what the draws show.

A basis leaves out the highest frequencies. Their variance matters if the rows could detect it, and
that is judged in two ways: from the draws' own length scales, and from the likeness of neighbouring
residuals, which shows a wiggle so quick that the basis never saw it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from credibly.design import Rows
from credibly.engines.contract import Result
from credibly.model import Linear, Spec
from credibly.model.dependence import errors_of
from credibly.terms.frequencies import MOST, Frequencies
from credibly.terms.gp import Located, SpectralProcess
from credibly.terms.scope import Memory
from credibly.terms.term import Draws

DETECTABLE = 0.25  # times the root of the functions left out: a divergence of 0.016 nats
ALIKE = 4  # the z score of neighbours' correlation
SHARE = 0.9  # of the draws that a basis has to serve
MOST_PLACES = 1500  # that get an effect each, if no basis is enough
STEP = 1.15  # between the highest frequencies that are tried


def resolved(
    spec: Spec, frame: pd.DataFrame, rows: Rows, sample: Callable[[Spec, Rows], Result]
) -> tuple[Spec, Rows, Result]:
    """The last fit, with the specification and rows that it has."""
    while True:
        result, larger, cautions = sample(spec, rows), {}, []
        for term, linear in spec.parameters.terms.items():
            if isinstance(term, SpectralProcess) and rows.weights.any():
                arrays = rows.matrices[linear.key].arrays[linear.terms.index(term)]
                values = result.report(spec.parameters)
                basis, enough = _needed(term, arrays, values, linear, spec, rows)
                grown = len(basis.volumes) > term.width
                places = np.unique(arrays.X[arrays.Z.any(axis=1)], axis=0)
                most = 0.6 * len(basis.volumes) * grown if enough else MOST_PLACES
                if len(places) <= most and _may_be_exact(spec, result):
                    larger[term.key] = {"places": places.tolist()}
                elif grown:
                    larger[term.key] = basis.state
                elif not enough:
                    cautions.append(_too_rough(term))
        if not larger:
            return spec, rows, replace(result, warnings=(*result.warnings, *cautions))
        memory = Memory(spec.design.memory.values | larger)
        spec = replace(spec, design=replace(spec.design, memory=memory))
        rows = spec.design.rows(frame)


def _may_be_exact(spec: Spec, result: Result) -> bool:
    """Only where one Cholesky factor serves the exact process."""
    return result.attrs["method"] == "collapsed" and not errors_of(spec)


def _needed(
    term: SpectralProcess, arrays: Located, values: Draws, linear: Linear, spec: Spec, rows: Rows
) -> tuple[Frequencies, bool]:
    """The basis that the draws call for, within the limit of size, and whether that is enough."""
    basis, (sd, *lengths) = term.frequencies, term.hyper(values)
    relative = np.column_stack(lengths) / basis.rulers
    # A row's multiplier is its first basis function, over that function alone.
    scores = _scores(linear, spec, rows, values) * arrays.Z[:, 0] / basis.columns(arrays.X)[:, 0]
    information = np.square(scores) @ rows.weights

    def serves(candidate: Frequencies, margin: float) -> bool:
        lost = term.function.share_above(relative.min(axis=1) * candidate.state["highest"])
        functions = min(len(rows), len(candidate.volumes))
        detected = np.quantile(sd**2 * lost, SHARE) * information
        return bool(margin * detected < DETECTABLE * np.sqrt(functions))

    highest, longest = basis.state["highest"], basis.state["longest"]
    if (needed := np.quantile(relative.max(axis=1), SHARE)) > longest:
        longer = basis.with_sizes(highest, 3 * needed)
        basis = longer if len(longer.volumes) <= MOST else basis
    unseen = not errors_of(spec) and _likeness(arrays.X / basis.rulers, scores) > ALIKE
    if serves(basis, 1) and not unseen:
        return basis, True
    least = highest * 4 ** (unseen / len(term.nodes))
    while basis.state["highest"] < least or not serves(basis, 3):
        finer = basis.with_sizes(basis.state["highest"] * STEP, basis.state["longest"])
        if len(finer.volumes) > MOST:
            break
        basis = finer
    return basis, serves(basis, 1)


def _scores(linear: Linear, spec: Spec, rows: Rows, values: Draws) -> np.ndarray:
    """The slope of each row's log likelihood in a linear predictor, under the last draw."""
    last, step = {name: own[-1:] for name, own in values.items()}, 1e-4 * linear.spread

    def logp(shift: float) -> np.ndarray:
        own = rows.matrices[linear.key]
        matrices = rows.matrices | {linear.key: replace(own, offset=own.offset + shift)}
        return spec.likelihood.logp(spec.row_inputs(last, replace(rows, matrices=matrices)))[0]

    return np.nan_to_num((logp(step) - logp(-step)) / (2 * step), posinf=0, neginf=0)


def _likeness(X: np.ndarray, scores: np.ndarray) -> float:
    """The z score of the correlation between each place's scores and its nearest neighbour's."""
    from scipy.spatial import KDTree

    places, index = np.unique(X[scores != 0], axis=0, return_inverse=True)
    if len(places) < 2:
        return 0.0
    totals = np.bincount(index, scores[scores != 0])
    products = totals * totals[KDTree(places).query(places, k=2)[1][:, 1]]
    return float(products.sum() / np.sqrt(2 * products @ products))  # a pair may count twice


def _too_rough(term: SpectralProcess) -> str:
    return (
        f"{term.name} is rougher than {MOST:,} basis functions can follow, so its finest detail "
        "counts as noise, and its length scale may be too long. Fit a smaller region, choose a "
        "smoother cov=, or model what repeats with a cyclic smooth."
    )
