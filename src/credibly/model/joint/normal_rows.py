"""Rows whose values are jointly normal given the parameters, so that unknown ones integrate out.

A part's true value is its linear predictor, which is linear in the values that it reads, plus
noise. So a row's values are `mean + loading @ e` for standard normal e. Observations then condition
them one at a time, by the square-root update of Potter (see Bierman 1977). Correlated t residuals
are the same with e divided by one shared scale.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln

from credibly.model.dependence import errors_of
from credibly.model.joint.parts import Part, PartRows
from credibly.model.joint.spec import Joint, JointRows

type Arrays = Mapping[str, np.ndarray]

NONE: Arrays = {}


def is_normal(joint: Joint) -> bool:
    """Whether the values of all these parts are jointly normal, or jointly t, in each row."""
    parts = joint.parts.values()
    if any(errors_of(part.spec) for part in parts):
        return False
    if all(part.noise == "student_t" for part in parts):
        return not joint.read and [len(own) for own in joint.correlated] == [len(parts)]
    return all(part.noise == "normal" and _is_linear(part) for part in parts)


def _is_linear(part: Part) -> bool:
    family = part.spec.family
    return all(
        linear.slot == family.main and family.link == "identity" and term.is_linear
        for linear, term in part.uncertain.items()
    )


def location_and_scale(part: Part, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Of a part's true values. An `se` that is no error of measurement is part of the scale."""
    likelihood, family = part.spec.likelihood, part.spec.family
    plain = all(link.name == "identity" for link in likelihood.links.values())
    found: dict[str, Any] = {**family.constants, **inputs}
    found |= {} if plain else likelihood.parameters(inputs)
    scale = np.atleast_2d(found.get("sigma", 0.0))
    if "se" in inputs and not part.measured:
        scale = np.hypot(scale, inputs["se"])
    return found[family.main], scale


def freedom(part: Part, values: Arrays) -> np.ndarray | None:
    """A t's degrees of freedom for each draw, as a column."""
    if part.noise != "student_t":
        return None
    return np.reshape(values["nu"] if "nu" in values else part.spec.family.constants["nu"], (-1, 1))


@dataclass
class Belief:
    """Arrays broadcast to (draws, rows), and a loading has a first axis for the parts of e."""

    means: dict[str, np.ndarray]
    loadings: dict[str, np.ndarray]
    count: int = 0  # of the observations so far
    distance: np.ndarray | float = 0.0  # their squared Mahalanobis distance
    log_determinant: np.ndarray | float = 0.0

    def through(self, part: Part, values: Arrays, own: PartRows) -> Any:
        """The loading that a part's linear predictor has from the values that it reads."""
        return sum(
            slope * self.loadings[name]
            for linear, term in part.uncertain.items()
            for name, slope in term.linear_slopes(values, own.cells[linear.key])
            if name in self.loadings
        )

    def draw(
        self, names: Sequence[str], size: tuple, nu: np.ndarray | None, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        e = rng.standard_normal((len(names), *size))
        if nu is not None:
            e *= np.sqrt((nu + self.distance) / rng.chisquare(nu + self.count, size))
        return {name: self.means[name] + (self.loadings[name] * e).sum(axis=0) for name in names}

    def observe(self, name: str, y: np.ndarray, error: np.ndarray | None, kept: list[str]) -> None:
        """Condition the `kept` values on a measurement of one."""
        loading, residual = self.loadings[name], y - self.means[name]
        variance = np.square(loading).sum(axis=0)
        variance = variance if error is None else variance + error**2
        self.count += 1
        self.distance = self.distance + np.square(residual) / variance
        self.log_determinant = self.log_determinant + np.log(variance)
        for other in kept:
            covariance = (self.loadings[other] * loading).sum(axis=0)
            damped = variance if error is None else variance + np.sqrt(variance) * error
            self.means[other] = self.means[other] + covariance / variance * residual
            self.loadings[other] = self.loadings[other] - covariance / damped * loading

    def log_density(self, nu: np.ndarray | None) -> np.ndarray:
        if nu is None:
            return -(self.count * np.log(2 * np.pi) + self.log_determinant + self.distance) / 2
        constant = gammaln((nu + self.count) / 2) - gammaln(nu / 2)
        constant = constant - (self.count * np.log(nu * np.pi) + self.log_determinant) / 2
        return constant - (nu + self.count) / 2 * np.log1p(self.distance / nu)


@dataclass(frozen=True, eq=False)
class NormalRows:
    """Some parts of a joint model. The true values of any others that they read are given."""

    joint: Joint
    names: tuple[str, ...]  # in the joint model's order
    rows: JointRows

    @cached_property
    def patterns(self) -> list[tuple[np.ndarray | slice, list[str], JointRows]]:
        """The rows that have the same parts observed. Those have the same algebra."""
        rows = JointRows({name: self.rows[name] for name in self.names})
        seen = np.column_stack([rows[name].seen for name in self.names])
        if seen.all():
            return [(slice(None), list(self.names), rows)]
        patterns, codes = np.unique(seen, axis=0, return_inverse=True)
        places = (np.flatnonzero(codes == code) for code in range(len(patterns)))
        return [
            (
                at,
                [name for name, own in zip(self.names, pattern, strict=True) if own],
                rows.take(at),
            )
            for at, pattern in zip(places, patterns, strict=True)
        ]

    def _roots(self, values: Arrays) -> dict[str, np.ndarray]:
        """Each part's standardised noise as a combination of e: (parts, draws or 1, 1)."""
        width = len(self.names)
        roots = dict(zip(self.names, np.eye(width)[..., None, None], strict=True))
        for link in self.joint.residuals:
            if kept := [k for k, name in enumerate(link.outcomes) if name in roots]:
                matrix = link.correlation.matrix(values)[:, kept][:, :, kept]
                root = np.linalg.cholesky(np.nan_to_num(matrix) + 1e-12 * np.eye(len(kept)))
                own = [link.outcomes[k] for k in kept]
                spread = np.eye(width)[:, [self.names.index(name) for name in own]]
                roots |= {n: (spread @ root[:, k].T)[..., None] for k, n in enumerate(own)}
        return roots

    def beliefs(
        self, values: Arrays, true: Arrays, posterior: bool
    ) -> Iterator[tuple[np.ndarray | slice, Belief]]:
        """Each pattern's rows once observed. Only with `posterior` are all the values updated."""
        roots = self._roots(values)
        for at, seen, rows in self.patterns:
            if not (seen or posterior):
                continue
            belief, given = Belief({}, {}), {name: own[:, at] for name, own in true.items()}
            for name in self.names:
                part = self.joint.parts[name]
                own = self.joint.own_values(part, values)
                inputs = part.inputs(own, rows[name], given | belief.means)
                belief.means[name], scale = location_and_scale(part, inputs)
                belief.loadings[name] = scale * roots[name] + belief.through(part, own, rows[name])
            for place, name in enumerate(seen):
                error = rows[name].rows.data["se"] if self.joint.parts[name].measured else None
                kept = list(self.names) if posterior else seen[place + 1 :]
                belief.observe(name, rows[name].y, error, kept)
            yield at, belief

    def _freedom(self, values: Arrays) -> np.ndarray | None:
        first = self.joint.parts[self.names[0]]
        return freedom(first, self.joint.own_values(first, values))

    def log_density(self, values: Arrays, true: Arrays = NONE) -> np.ndarray:
        """Of each row's observed values: (draws, rows)."""
        found = np.zeros((len(next(iter(values.values()))), len(self.rows)))
        for at, belief in self.beliefs(values, true, posterior=False):
            found[:, at] = belief.log_density(self._freedom(values))
        return found

    def total(self, values: Arrays) -> np.ndarray:
        """Each draw's log likelihood, with the rows' weights."""
        return self.log_density(values) @ self.rows[self.names[0]].rows.weights

    def draw(self, values: Arrays, rng: np.random.Generator, true: Arrays = NONE) -> dict:
        """The parts' true values, given those observed: (draws, rows) for each."""
        shape, nu = (len(next(iter(values.values()))), len(self.rows)), self._freedom(values)
        found = {name: np.empty(shape) for name in self.names}
        for at, belief in self.beliefs(values, true, posterior=True):
            size = found[self.names[0]][:, at].shape
            for name, drawn in belief.draw(self.names, size, nu, rng).items():
                found[name][:, at] = drawn
        return found
