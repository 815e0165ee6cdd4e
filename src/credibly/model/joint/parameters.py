"""A joint model's parameters, under the names that users see."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from credibly.errors import ModelError, listing
from credibly.model.linear import Linear
from credibly.model.parameters import Summarised
from credibly.priors import Written
from credibly.terms.names import Variable
from credibly.terms.term import Draws

if TYPE_CHECKING:
    from credibly.model.joint.spec import Joint


@dataclass(frozen=True, eq=False)
class JointParameters(Summarised):
    """What of `Parameters` a summary or a check reads."""

    joint: "Joint"

    # One outcome's specification would answer these. A joint one says why it cannot.
    terms = blocks = others = scalars = thresholds = property(lambda self: self.joint.design)

    @property
    def linears(self) -> tuple[Linear, ...]:
        """Every part's, for their codings. They name their outcome only if those differ."""
        parts = self.joint.parts.values()
        told = {(k, v) for own in parts for p in own.linears for k, v in p.predictor.codings()}
        differ = len(told) > len(dict(told))
        return tuple(
            replace(own, prefix=p.prefix * differ + own.prefix) for p in parts for own in p.linears
        )

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        joint = self.joint
        linked = [Variable(name) for link in joint.links for name in link.names]
        own = [
            joint.variable_of(part, variable)
            for part in joint.parts.values()
            for variable in part.spec.parameters.variables
        ]
        found = dict.fromkeys([*(v for v in own if v not in linked), *linked])
        return *sorted(found, key=lambda variable: variable.varying), *joint.latents.values()

    @cached_property
    def priors(self) -> dict[str, Written]:
        found: dict[str, Written] = {}
        for part in self.joint.parts.values():
            for name, prior in self.joint.joint_values(part, part.spec.parameters.priors).items():
                found.setdefault(name, prior)
        return found | {name: link.prior for link in self.joint.links for name in link.names}

    def draw(self, size: int, rng: np.random.Generator) -> Draws:
        """Draws from the prior, of all but the unknown values in the rows."""
        if self.flat:
            raise ModelError(
                f"Nothing can be drawn from the flat prior on {listing(self.flat)}. Give a proper "
                "one, such as 'normal(0, 10)'."
            )
        values: Draws = {}
        for part in self.joint.parts.values():
            values = self.joint.joint_values(part, part.spec.parameters.draw(size, rng)) | values
        for link in self.joint.links:
            values |= link.draw(size, rng)
        for shared in self.joint.shared:
            values |= shared.block.draw_effects(values, rng)
        return values

    def log_prior(self, values: Mapping[str, np.ndarray]) -> Draws:
        joint, densities = self.joint, dict[str, np.ndarray]()
        for part in joint.parts.values():
            own = part.spec.parameters.log_prior(joint.own_values(part, values))
            densities = joint.joint_values(part, own) | densities
        for link in joint.links:
            densities |= link.correlation.log_prior(values)
        return densities
