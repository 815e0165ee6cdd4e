"""Stationary autoregressions, by their partial autocorrelations, which are each free in (-1, 1).

See Barndorff-Nielsen and Schou (1973). With a `sign` of -1 the same gives invertible moving
averages. Each function takes arrays or tensors, with lags last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms.laws import Independent


def coefficients_of(partials: Tensor, order: int, sign: int) -> Tensor:
    """By Levinson's recursion."""
    found: list[Tensor] = []
    for last in (partials[..., lag] for lag in range(order)):
        found = [own - sign * last * far for own, far in zip(found, found[::-1], strict=True)]
        found.append(last)
    return _stacked(found)


def partials_of(coefficients: Tensor, order: int, sign: int) -> Tensor:
    left, found = [coefficients[..., lag] for lag in range(order)], list[Tensor]()
    while left:
        found.insert(0, last := left.pop())
        pairs = zip(left, left[::-1], strict=True)
        left = [(own + sign * last * far) / (1 - last**2) for own, far in pairs]
    return _stacked(found)


def _stacked(parts: list[Tensor]) -> Tensor:
    return (np if isinstance(parts[0], np.ndarray) else pt).stack(parts, axis=-1)


class Stationary(Independent):
    """Coefficients whose partial autocorrelations are independent draws from one prior."""

    def __init__(self, prior: Prior, order: int, sign: int, hold: Callable[[Any], Tensor]) -> None:
        super().__init__(prior, order, hold)
        self.form = order, sign

    def draw(self, scale: Tensor) -> Tensor:
        return coefficients_of(super().draw(scale), *self.form)

    def typical(self, scale: Tensor) -> Tensor:
        return coefficients_of(super().typical(scale), *self.form)

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        partials, lags = partials_of(x, *self.form), np.arange(self.length)
        signed = self.form[1] * partials
        jacobian = (lags + 1) // 2 * pt.log1p(-signed) + lags // 2 * pt.log1p(signed)
        return pt.switch(abs(partials) < 1, self._unscaled_logp(partials) - jacobian, -np.inf)

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return coefficients_of(super().constrain(u, scale), *self.form)

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return super().unconstrain(partials_of(x, *self.form), scale)

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        assert self.bounds is not None
        return self._unscaled_logp(self.bounds.backward(u)) + self.bounds.log_jac_det(u)
