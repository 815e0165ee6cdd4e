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
from credibly.families.mixtures import Mixture, shares_of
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
    independent: bool = False  # whether the columns plainly were; it is not saved

    def nonlinear(self, predictor: Predictor, size: float | None) -> Self:
        """For a non-linear parameter of this size. Nothing is centred, and intercepts are flat.

        These were learnt for a size of one. With no size, all that depend on it are flat.
        """

        def sized(text: str) -> str:
            if size is None:
                return "flat"
            *first, scale = text.removesuffix(")").split(", ")
            return f"{', '.join(first)}, {float(scale) * size:.6g})"

        count = len(self.coefficients)
        coefficients = tuple(
            "flat" if column in range(count)[self.centring.constant] else sized(text)
            for column, text in enumerate(self.coefficients)
        )
        terms = []
        for term, texts in zip(predictor.terms, self.terms, strict=True):
            learnt = (own for own in term.parameters if not (own.sd or own.default))
            in_units = (own.name.startswith("sd(") or "slopes" in own.keys for own in learnt)
            terms.append(tuple(sized(t) if u else t for t, u in zip(texts, in_units, strict=False)))
        centring = self.centring._replace(matrix=np.eye(count))
        return type(self)(centring, size or 1.0, coefficients, tuple(terms))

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
        owners = family.owners if isinstance(family, Mixture) else {}
        scales = {name: outcome_scale(own, rows) for name, (own, _) in owners.items()}
        priors = {k: family.default_prior(k, scales.get(k, scale)) for k in family.parameters}
        ranges = {name: family.range(name, prior) for name, prior in priors.items()}
        linked = [key for key in design.predictors if key in family.parameters]
        ranges |= {key: family.range_by_row(key, scales.get(key, scale)) for key in linked}
        predictors = {}
        for key, predictor in design.predictors.items():
            own, link = scale, family.link
            name = key or family.main
            if name in design.trees.components:
                own, link = scales[name], owners[name][0].link
            elif key in shares_of(family) or (key != MAIN and key not in linked):
                own, link = Scale(0.0, 1.0, scale.y), "identity"  # log odds, or a curve's parameter
            elif key != MAIN:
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
    return PredictorDefaults(centring, scale.spread, coefficients, terms, changes.independent)
