"""The filter inside a PyMC model."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op

from credibly.kernels import Tensor
from credibly.terms.series.filter import Filter, Timeline

STEP = 1e-6  # of differences in a coefficient


class _OnTimeline(Op):
    """It has two vectors for results. `filter` takes the coefficients, as (draws, coefficients)."""

    def __init__(
        self, label: str, filter: Callable[[np.ndarray], Filter], times: Timeline, feedback: bool
    ) -> None:
        self.label, self.filter, self.times, self.feedback = label, filter, times, feedback

    def __str__(self) -> str:
        """Compiled models are reused where their operations are spelt alike."""
        digest = sha256(b"".join(array.tobytes() for array in self.times)).hexdigest()
        return f"{type(self).__name__}{{{self.label}, {self.feedback}, {digest[:16]}}}"

    def make_node(self, *inputs: Any) -> Apply:
        vectors = [pt.as_tensor(own).astype("float64") for own in inputs]
        return Apply(self, vectors, [pt.dvector(), pt.dvector()])

    def filtered(self, coefficients: np.ndarray, x: np.ndarray) -> tuple[Filter, np.ndarray]:
        own = self.filter(coefficients)
        return own, own.forward(x[None] if self.feedback else own.sds * x, self.feedback)


class Earlier(_OnTimeline):
    """Each time's mean and sd given the earlier ones: from values, or else standard normals."""

    def infer_shape(self, *arguments: Any) -> list:
        return [arguments[-1][1]] * 2

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        with np.errstate(all="ignore"):
            own, means = self.filtered(inputs[0][None], inputs[1])
            outputs[0][0], outputs[1][0] = means[0], own.sds[0]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        given = (
            pt.zeros_like(inputs[1]) if isinstance(own.type, DisconnectedType) else own
            for own in cotangents
        )
        gradient = _Gradient(self.label, self.filter, self.times, self.feedback)
        return list(gradient(*inputs, *given))


class _Gradient(_OnTimeline):
    """Exact in the series, where the filter is linear, and by differences in the coefficients."""

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        coefficients, x, of_means, of_sds = inputs
        steps = STEP * np.eye(len(coefficients))
        with np.errstate(all="ignore"):
            own, means = self.filtered(coefficients + np.vstack([0 * steps[0], steps, -steps]), x)
            heights = (means @ of_means + own.sds @ of_sds)[1:].reshape(2, -1)
            slopes = own.backward(np.tile(of_means, (len(means), 1)), self.feedback)[0]
            outputs[0][0] = (heights[0] - heights[1]) / (2 * STEP)
            outputs[1][0] = slopes * self.times.seen * (1 if self.feedback else own.sds[0])
