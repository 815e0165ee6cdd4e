"""Data sets simulated on a joint model's own design. The gaps stay where they are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from credibly.checks.censoring import censored_like
from credibly.checks.simulation import Simulator, Values, read_truth
from credibly.errors import ModelError
from credibly.families.supports import SUPPORTS
from credibly.model.joint.likelihood import log_likelihood, simulate
from credibly.model.joint.spec import Joint, JointRows


@dataclass(frozen=True)
class JointSimulator(Simulator):
    spec: Joint  # type: ignore[assignment]
    rows: JointRows  # type: ignore[assignment]

    @classmethod
    def of(cls, spec: Any, rows: Any, truth: Mapping[str, object] | None) -> Self:
        if any("weights" in own.rows.data for own in rows.parts.values()):
            raise ModelError("A joint model is simulated row by row. Leave weights() out.")
        fixed = {} if truth is None else read_truth(spec, truth)
        stand_ins = {name: "normal(0, 1)" for name in spec.parameters.flat if name in fixed}
        return cls(spec.with_priors(stand_ins), rows, fixed)

    def _observed(self, values: Values, rng: np.random.Generator) -> Any:
        """This also adds the rows' unknown values to the others."""
        true, observed = simulate(self.spec, values, self.rows, rng)
        values |= self.spec.unknown_values(true, self.rows)
        parts = {}
        for name, part in self.spec.parts.items():
            own, y, likelihood = self.rows[name], observed[name][0], part.spec.likelihood
            if not (np.isfinite(y).all() and SUPPORTS[part.spec.family.support].holds(y).all()):
                return None
            rows = replace(own.rows, y=y)
            if likelihood.censored:
                rows = censored_like(own.rows, y, likelihood.discrete, rng)
            parts[name] = own._replace(rows=rows)
        simulated = JointRows(parts)
        return (
            simulated if np.isfinite(log_likelihood(self.spec, values, simulated)).all() else None
        )

    def _fixed(self, drawn: Values, rng: np.random.Generator) -> Values:
        joint = self.spec
        values = drawn | {
            name: np.array([self.truth[name]])
            for link in joint.links
            for name in link.names
            if name in self.truth
        }
        for name, part in joint.parts.items():
            labels = {own: joint.name_of(part, own) for own in part.spec.parameters.labels}
            truth = {own: self.truth[label] for own, label in labels.items() if label in self.truth}
            single = Simulator(part.spec, self.rows[name].rows, truth)
            values |= joint.joint_values(part, single._fixed(joint.own_values(part, values), rng))
        for shared in joint.shared:
            values |= shared.block.draw_effects(values, rng)
        return values


def simulator_of(spec: Any, rows: Any, truth: Mapping[str, object] | None) -> Simulator:
    return (JointSimulator if isinstance(spec, Joint) else Simulator).of(spec, rows, truth)
