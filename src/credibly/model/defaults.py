"""Default priors: proper, weakly informative, and scaled on the link scale.

Their tails are heavy, so a clear estimate far from a prior's centre is hardly pulled towards it.
They are learnt from the rows once, when a model is made, and then travel with it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from credibly.design import MAIN, Design, Groups, Matrices, Predictor, Rows
from credibly.families import Family, Scale
from credibly.families.links import link_onto
from credibly.model.centring import Centring, centre
from credibly.model.outcome_scale import outcome_scale, outcome_sides
from credibly.model.typical_changes import ALLOWANCE, Sides, effect_scale, typical_changes
from credibly.priors import REAL, Bounds

WIDTH = 2.5  # a default's scale, in typical changes of the outcome; as in Gelman and others (2008)
HEAVY = "student_t(3, {}, {:.6g})"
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
            predictors[key] = _for_predictor(predictor, rows.matrices[key], own, link, sides)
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
    predictor: Predictor, matrices: Matrices, scale: Scale, link: str, sides: Sides | None
) -> PredictorDefaults:
    X = matrices.X
    centring = centre(predictor, X, bound_outliers=link == "log")
    changes = typical_changes(predictor, X, matrices.groups, centring, sides)
    constant = range(X.shape[1])[centring.constant]
    # With nothing to take up the outcome's level, the slopes have to.
    reach = scale.spread if constant else float(np.hypot(scale.centre, scale.spread))
    # The intercept is at the columns' means, which may lie far from the rows that show the slopes.
    level = scale.spread * np.hypot(
        max(changes.between, default=1), np.linalg.norm(changes.offsets)
    )
    digits = 6 + int(np.log10(1 + abs(scale.centre) / scale.spread))
    # With no more rows than columns no slope is clear, and it is the priors' job to shrink them.
    slope = "normal({}, {:.6g})" if len(X) <= X.shape[1] else HEAVY
    coefficients = tuple(
        HEAVY.format(f"{scale.centre:.{digits}g}", WIDTH * level)
        if column in constant
        else slope.format(0, WIDTH * reach / size)
        for column, size in enumerate(changes.scales)
    )
    sds = tuple(
        (HEAVY.format(0, WIDTH * scale.spread),)
        if varying.kind == "smooth"
        else tuple(HEAVY.format(0, WIDTH * reach * size) for size in _sds(groups, between))
        for varying, groups, between in zip(
            predictor.varying, matrices.groups, changes.between, strict=True
        )
    )
    return PredictorDefaults(centring, scale.spread, coefficients, sds)


def _sds(groups: Groups, between: float) -> np.ndarray:
    """A typical size for each of a group's effects, in typical changes of the outcome.

    The groups' intercepts also have to offset what slopes predict far from where those were
    measured: at zero, or at other groups' values of the predictors.
    """
    sizes = np.array([1 / effect_scale(z, groups) for z in groups.Z.T])
    if not len(groups.Z):
        return sizes
    constant = np.ptp(groups.Z, axis=0) == 0
    origin = np.linalg.norm((groups.Z.mean(axis=0) * sizes)[~constant])
    return np.where(constant, max(between, origin / ALLOWANCE), sizes)
