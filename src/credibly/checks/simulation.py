"""Data sets simulated on a model's own design, from its priors or from values that are given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from credibly.checks.censoring import censored_like
from credibly.design import Rows
from credibly.errors import ModelError, meant, unknown
from credibly.families.supports import SUPPORTS
from credibly.model import Linear, Spec, dependence
from credibly.model.joint.spec import over_parts
from credibly.posterior.weights import are_counts
from credibly.priors import REAL, Bounds
from credibly.resources import check_memory

TRIES = 200  # for a data set that the model could have given

type Values = dict[str, np.ndarray]


class Simulated(NamedTuple):
    values: Values  # one draw of each variable
    rows: Rows
    tries: int


@dataclass(frozen=True)
class Simulator:
    spec: Spec
    rows: Rows
    truth: dict[str, float]

    @classmethod
    def of(cls, spec: Spec, rows: Rows, truth: Mapping[str, object] | None) -> Self:
        fixed = {} if truth is None else read_truth(spec, truth)
        # Nothing can be drawn from a flat prior, and nothing need be where the truth replaces it.
        stand_ins = {name: "normal(0, 1)" for name in spec.parameters.flat if name in fixed}
        return cls(spec.with_priors(stand_ins or None), _unweighted(rows), fixed)

    def simulate(self, rng: np.random.Generator) -> Simulated:
        """Parameters and rows. Those that the model calls impossible are drawn again.

        That leaves ranks uniform. Parameters that put an identity link out of range have no
        posterior mass either, and an outcome that overflows is rejected on the data alone.
        """
        spec, reason = self.spec, "the outcomes overflow or lie outside the family's range"
        for tries in range(1, TRIES + 1):
            values = spec.parameters.draw(1, rng)
            try:
                with np.errstate(all="ignore"):
                    values = self._fixed(values, rng) if self.truth else values
                    rows = self._observed(values, rng)
            except ModelError:
                raise
            except ValueError as error:  # NumPy refuses to draw, say, a count beyond 2**63
                reason = str(error)
                continue
            if rows is not None:
                return Simulated(values, rows, tries)
        raise ModelError(
            f"{TRIES} tries gave no data set that the model allows: {reason}. "
            f"{'Check the values in truth=.' if self.truth else 'Narrow the priors.'}"
        )

    def _observed(self, values: Values, rng: np.random.Generator) -> Rows | None:
        spec, likelihood = self.spec, self.spec.likelihood
        if likelihood.observed:  # a choice or parts, which come with the outcome
            drawn = likelihood.observe(spec.row_inputs(values, self.rows), rng)
        else:
            drawn = {"y": dependence.simulate(spec, values, self.rows, rng)}
        seen = {name: own[0] for name, own in drawn.items()}
        y = seen.pop("y")
        if not (np.isfinite(y).all() and SUPPORTS[spec.family.support].holds(y).all()):
            return None
        rows = replace(self.rows, y=y, data=self.rows.data | seen)
        if likelihood.censored:
            rows = censored_like(replace(rows, y=self.rows.y), y, likelihood.discrete, rng)
        return rows if np.isfinite(likelihood.logp(spec.row_inputs(values, rows))).all() else None

    def _fixed(self, drawn: Values, rng: np.random.Generator) -> Values:
        """A prior draw with the truth laid over it, and group effects drawn to match."""
        parameters = self.spec.parameters
        values = {name: value.copy() for name, value in drawn.items()}
        for linear in parameters.linears:
            if linear.fixed:
                self._move_coefficients(linear, values)
        for variable in parameters.listed:
            for column, label in enumerate(variable.labels):
                if label in self.truth:
                    values[variable.name].flat[column] = self.truth[label]
        cuts = parameters.thresholds
        if cuts and parameters.rising and (np.diff(values[cuts[0].name]) <= 0).any():
            raise ValueError("the thresholds are not in rising order")
        for term in parameters.terms:
            values |= term.draw_effects(values, rng)
        return values

    def _move_coefficients(self, linear: Linear, values: Values) -> None:
        """Move the fixed coefficients, while the others keep their centred values."""
        beta = linear.coefficients(values)[0]
        first = len(linear.labels) - len(beta)  # thresholds take the intercept's column
        target = np.array([self.truth.get(label, np.nan) for label in linear.labels[first:]])
        system = np.where(
            np.isnan(target)[:, None], linear.centring[first:, first:], np.eye(len(beta))
        )
        step = np.linalg.solve(system, np.nan_to_num(target - beta))
        for variable, span in linear.fixed.items():
            values[variable.name] += step[span.start - first : span.stop - first]
        if first and (thresholds := self.spec.parameters.thresholds):
            moved = self.spec.parameters.absorbed[linear]
            values[thresholds[0].name] += moved * (linear.centring[0, 1:] @ step)


@over_parts(links=(-1.0, 1.0))
def ranges(spec: Spec) -> dict[str, Bounds]:
    """The values that each parameter other than a group effect can take."""
    parameters = spec.parameters
    coefficients = {label for linear in parameters.linears for label in linear.labels}
    known = dict.fromkeys([*coefficients, *parameters.population], REAL)
    known |= {name: spec.defaults.ranges[name] for name in parameters.scalars}
    known |= {name: bounds for term in parameters.terms for name, bounds in term.ranges.items()}
    return {label: known[label] for label in parameters.labels}


def read_truth(spec: Spec, truth: Mapping[str, object]) -> dict[str, float]:
    if not hasattr(truth, "items") or len(truth) == 0:
        raise ModelError(f"truth is a dict such as {{'x': 0.3, 'sigma': 1}}, not {truth!r:.80}.")
    limits, fixed = ranges(spec), {}
    for typed, value in truth.items():
        if (name := meant(typed, limits)) is None:
            raise unknown("parameter for the truth", typed, limits)
        lower, upper = limits[name]
        number = isinstance(value, int | float | np.number)
        if not (number and np.isfinite(value) and lower <= value <= upper):  # type: ignore[call-overload,operator]
            raise ModelError(
                f"The truth for {name} must be a number from {lower:g} to {upper:g}, "
                f"not {value!r:.80}."
            )
        fixed[name] = float(value)  # type: ignore[arg-type]
    return fixed


def _unweighted(rows: Rows) -> Rows:
    """A row of weight w stands for w rows, each with an outcome of its own."""
    if (weights := rows.data.get("weights")) is None:
        return rows
    if not are_counts(weights):
        raise ModelError(
            "No process generates data for a likelihood with fractional weights, so there is "
            "nothing to simulate. Use whole weights, which count rows, or leave weights() out."
        )
    width = sum(matrices.X.shape[1] + 2 for matrices in rows.matrices.values())
    check_memory(int(weights.sum()) * width, "A row for each unit of weight", "Use fewer.")
    copies = rows.take(np.repeat(np.arange(len(rows)), weights.astype(int)))
    return replace(copies, data={k: v for k, v in copies.data.items() if k != "weights"})
