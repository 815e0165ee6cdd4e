"""Default priors: proper, weakly informative, and scaled on the link scale.

They are learnt from the rows once, when a model is made, and then travel with it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from credibly.design import MAIN, Design, Matrices, Predictor, Rows
from credibly.families import Family, Scale
from credibly.families.links import link_onto
from credibly.priors import REAL, Bounds
from credibly.spec.centring import Centring, centre, column_scale
from credibly.spec.outcome_scale import outcome_scale

WIDTH = 2.5  # a default's sd, in typical changes of the outcome; as in Gelman and others (2008)
CORRELATION = "lkj(2)"


@dataclass(frozen=True, eq=False)
class PredictorDefaults:
    centring: Centring
    spread: float  # a typical change in this linear predictor
    coefficients: tuple[str, ...]  # a prior for each centred column
    sds: tuple[tuple[str, ...], ...]  # for each varying term, a prior for each sd

    def to_dict(self) -> dict[str, Any]:
        matrix, scales, constant = self.centring
        rows, columns = np.nonzero(matrix - np.eye(len(matrix)))
        return {
            "centring": [rows.tolist(), columns.tolist(), matrix[rows, columns].tolist()],
            "scales": scales.tolist(),
            "constant": [constant.start, constant.stop],
            "spread": self.spread,
            "coefficients": self.coefficients,
            "sds": self.sds,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        matrix = np.eye(len(saved["scales"]))
        rows, columns, values = saved["centring"]
        matrix[rows, columns] = values
        centring = Centring(matrix, np.array(saved["scales"]), slice(*saved["constant"]))
        sds = tuple(map(tuple, saved["sds"]))
        return cls(centring, saved["spread"], tuple(saved["coefficients"]), sds)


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
        predictors = {}
        for key, predictor in design.predictors.items():
            own, link = scale, family.link
            if key != MAIN:
                onto = link_onto(ranges[key])
                draws = onto.forward(priors[key].within(ranges[key], key).sample)
                spread = draws.std() / WIDTH if onto.range == REAL else 0.5
                own, link = Scale(float(np.median(draws)), spread, scale.y), onto.name
            predictors[key] = _for_predictor(predictor, rows.matrices[key], own, link == "log")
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
    predictor: Predictor, matrices: Matrices, scale: Scale, log_link: bool
) -> PredictorDefaults:
    centring = centre(predictor, matrices.X, log_link)
    constant = range(len(centring.scales))[centring.constant]
    # With nothing to take up the outcome's level, the slopes have to.
    reach = scale.spread if constant else float(np.hypot(scale.centre, scale.spread))
    digits = 6 + int(np.log10(1 + abs(scale.centre) / scale.spread))
    coefficients = tuple(
        f"normal({scale.centre:.{digits}g}, {WIDTH * scale.spread:.6g})"
        if column in constant
        else f"normal(0, {WIDTH * reach / size:.6g})"
        for column, size in enumerate(centring.scales)
    )
    sds = tuple(
        (f"student_t(3, 0, {WIDTH * scale.spread:.6g})",)
        if varying.kind == "smooth"
        else tuple(f"exponential({_effect_scale(z) / reach:.6g})" for z in groups.Z.T)
        for varying, groups in zip(predictor.varying, matrices.groups, strict=True)
    )
    return PredictorDefaults(centring, scale.spread, coefficients, sds)


def _effect_scale(column: np.ndarray) -> float:
    return column_scale(column - column.mean()) if len(column) and np.ptp(column) else 1.0
