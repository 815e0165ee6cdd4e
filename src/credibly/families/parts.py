"""Take apart a distribution that is made from others.

The CDF of a mixture or of a truncated distribution adds and subtracts its parts' CDFs, and a far
tail is lost in their rounding. So probabilities are found in the parts.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor.random.op import RandomVariable

from credibly.kernels import Tensor
from credibly.kernels.rewrites import equals


def components(variable: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The log weight and the variable of each part of a mixture, and otherwise nothing."""
    if type(variable.owner.op).__module__ != pm.Mixture.__module__:  # where hurdles are too
        return getattr(variable.tag, "components", [])
    _, weights, *parts = variable.owner.inputs
    if len(parts) == 1:
        parts = _unstacked(parts[0], weights.type.shape[-1] or 0)
    return [(pt.log(weights[..., k]), part) for k, part in enumerate(parts)]


def _unstacked(variable: Tensor, count: int) -> list[Tensor]:
    """The variables along the last axis, if they can be made singly."""
    op, (rng, _, *parameters) = variable.owner.op, variable.owner.inputs
    if not isinstance(op, RandomVariable) or any(op.ndims_params):
        return []
    each = ([p[..., 0 if p.broadcastable[-1] else k] for p in parameters] for k in range(count))
    return [op.make_node(rng, None, *own).default_output() for own in each]


def limits_of(variable: Tensor) -> dict[str, Tensor]:
    """The `lb` and `ub` that a `pm.Truncated` was given; nothing for another variable."""
    if not isinstance(variable.owner.op, TruncatedRV):
        return {}
    given = zip(("lb", "ub"), variable.owner.inputs[-2:], (-np.inf, np.inf), strict=True)
    return {
        name: pt.atleast_Nd(limit.astype("float64"), n=variable.ndim)
        for name, limit, end in given
        if not equals(limit, end)
    }


def untruncated(variable: Tensor) -> Tensor:
    """The variable that `pm.Truncated` was given."""
    op, inputs = variable.owner.op.base_rv_op, variable.owner.inputs[:-2]
    if isinstance(op, RandomVariable):
        inputs[1] = None  # the size, which the outcomes need not have
    return op.make_node(*inputs).default_output()


def only_value(variable: Tensor) -> Tensor | None:
    """Where a point mass lies."""
    return variable.owner.inputs[-1] if isinstance(variable.owner.op, DiracDeltaRV) else None
