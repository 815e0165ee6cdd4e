"""Default priors: proper, weakly informative, and scaled on the link scale.

Their tails are heavy, so a clear estimate far from a prior's centre is hardly pulled towards it.
They are learnt from the rows once, when a model is made, and then travel with it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from credibly.design import MAIN, Design, Matrices, Predictor, Rows
from credibly.families import Family, Scale
from credibly.families.links import link_onto
from credibly.model.centring import Centring, centre
from credibly.model.outcome_scale import outcome_scale, outcome_sides
from credibly.model.typical_changes import Sides, typical_changes
from credibly.priors import REAL, Bounds
from credibly.resources import one_blas_thread
from credibly.terms.term import WIDTH, Typical, weak_prior


@dataclass(frozen=True, eq=False)
class PredictorDefaults:
    centring: Centring
    spread: float  # a typical change in this linear predictor
    coefficients: tuple[str, ...]  # a prior for each centred column
    terms: tuple[tuple[str, ...], ...]  # what each term's `defaults` gave

    def to_dict(self) -> dict[str, Any]:
        matrix, scales, constant = self.centring
        rows, columns = np.nonzero(matrix - np.eye(len(matrix)))
        return {
            "centring": [rows.tolist(), columns.tolist(), matrix[rows, columns].tolist()],
            "scales": scales.tolist(),
            "constant": [constant.start, constant.stop],
            "spread": self.spread,
            "coefficients": self.coefficients,
            "sds": self.terms,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        matrix = np.eye(len(saved["scales"]))
        rows, columns, values = saved["centring"]
        matrix[rows, columns] = values
        centring = Centring(matrix, np.array(saved["scales"]), slice(*saved["constant"]))
        terms = tuple(map(tuple, saved["sds"]))
        return cls(centring, saved["spread"], tuple(saved["coefficients"]), terms)


@dataclass(frozen=True, eq=False)
class Defaults:
    predictors: dict[str, PredictorDefaults]
    parameters: dict[str, str]  # a prior for each of the family's other parameters
    ranges: dict[str, Bounds]  # and the values that each can take
    rows: int  # how many rows all this was learnt from

    @classmethod
    def learn(cls, design: Design, rows: Rows, family: Family) -> Self:
        scale = outcome_scale(family, rows)
        priors = {name: family.default_prior(name, scale) for name in family.parameters}
        ranges = {name: family.range(name, prior) for name, prior in priors.items()}
        ranges |= {key: family.range_by_row(key, scale) for key in design.predictors if key != MAIN}
        predictors = {}
        for key, predictor in design.predictors.items():
            own, link = scale, family.link
            if key != MAIN:
                onto = link_onto(ranges[key])
                draws = onto.forward(priors[key].within(ranges[key], key).sample)
                spread = draws.std() / WIDTH if onto.range == REAL else 0.5
                own, link = Scale(float(np.median(draws)), spread, scale.y), onto.name
            sides = outcome_sides(family, rows) if key == MAIN else None
            spare = len(rows) - len(predictor.labels) - bool(family.parameters)
            predictors[key] = _for_predictor(predictor, rows.matrices[key], own, link, sides, spare)
        return cls(predictors, {name: str(p) for name, p in priors.items()}, ranges, len(rows))

    def to_dict(self) -> dict[str, Any]:
        return {
            "predictors": {key: own.to_dict() for key, own in self.predictors.items()},
            "parameters": self.parameters,
            "ranges": {name: list(map(str, bounds)) for name, bounds in self.ranges.items()},
            "rows": self.rows,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        predictors = {k: PredictorDefaults.from_dict(v) for k, v in saved["predictors"].items()}
        ranges = {name: (float(low), float(high)) for name, (low, high) in saved["ranges"].items()}
        return cls(predictors, saved["parameters"], ranges, saved["rows"])


def _for_predictor(
    predictor: Predictor,
    matrices: Matrices,
    scale: Scale,
    link: str,
    sides: Sides | None,
    spare: int,
) -> PredictorDefaults:
    """`spare` is the rows that are left after one for each coefficient, and one for a scatter."""
    X = matrices.X
    centring = centre(predictor, X, bound_outliers=link == "log")
    with one_blas_thread():
        changes = typical_changes(predictor, matrices, centring, sides)
    constant = range(X.shape[1])[centring.constant]
    # With nothing to take up the outcome's level, the slopes have to.
    reach = scale.spread if constant else float(np.hypot(scale.centre, scale.spread))
    # The intercept is at the columns' means, which may lie far from the rows that show the slopes.
    apart = np.hypot(max(changes.between.values(), default=1), np.linalg.norm(changes.offsets))
    digits = 6 + int(np.log10(1 + abs(scale.centre) / scale.spread))
    intercept = weak_prior(scale.spread * apart, f"{scale.centre:.{digits}g}")
    # With too few rows no slope is clear, and it is the priors' job to shrink them.
    slope = weak_prior if spare >= 0 else lambda size: f"normal(0, {WIDTH * size:.6g})"
    coefficients = tuple(
        intercept if column in constant else slope(reach / size)
        for column, size in enumerate(changes.scales)
    )
    terms = tuple(
        term.defaults(arrays, Typical(scale.spread, reach, changes.between.get(term, 1.0)))
        for term, arrays in zip(predictor.terms, matrices.arrays, strict=True)
    )
    return PredictorDefaults(centring, scale.spread, coefficients, terms)
