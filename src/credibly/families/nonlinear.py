"""The likelihood of a non-linear formula, whose parameters are linear predictors of their own.

The curve lies inside the density. So engines and predictions see only a family with more slots, as
they do with a formula for `sigma`, and need nothing new to integrate over groups.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from credibly.families.likelihood import Likelihood, likelihood_of
from credibly.formula.curves import Curve
from credibly.formula.expressions import Expression
from credibly.kernels import Kernel, Tensor, Values
from credibly.priors import REAL

VAST = 1e100  # stands for infinity, whose ratios in a derivative would be undefined


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """A dose of zero makes a base of zero or infinity, whose power has a limit but no slope."""
    if isinstance(exponent, pt.TensorConstant) and exponent.data >= 1:
        return base**exponent
    edge = pt.eq(base, 0) | pt.isinf(base)
    limit = pt.switch(pt.eq(pt.eq(base, 0), exponent > 0), 0, np.float64(VAST))
    return pt.switch(
        edge, pt.switch(pt.eq(exponent, 0), 1, limit), pt.switch(edge, 1, base) ** exponent
    )


def _truth(function: Any) -> Any:
    return lambda *operands: function(*operands).astype("float64")


_OPERATIONS: dict[str, Any] = {
    **{name: getattr(pt, name) for name in ("log", "log2", "log10", "log1p", "exp", "expm1")},
    **{name: getattr(pt, name) for name in ("sqrt", "abs", "sign", "floor", "ceil", "round")},
    **{"sin": pt.sin, "cos": pt.cos, "tan": pt.tan, "tanh": pt.tanh, "atanh": pt.arctanh},
    **{"asin": pt.arcsin, "acos": pt.arccos, "atan": pt.arctan, "as.integer": pt.trunc},
    **{"logit": lambda p: pt.log(p) - pt.log1p(-p), "inv_logit": pt.sigmoid},
    **{"Phi": lambda z: pt.erfc(-z / np.sqrt(2)) / 2, "pmin": pt.minimum, "pmax": pt.maximum},
    **{"+": pt.add, "*": pt.mul, "/": pt.true_div, "^": _power, "%%": pt.mod, "negative": pt.neg},
    **dict.fromkeys(("I", "positive", "as.numeric"), pt.as_tensor),
    **{"<": _truth(pt.lt), "<=": _truth(pt.le), ">": _truth(pt.gt), ">=": _truth(pt.ge)},
    **{"==": _truth(pt.eq), "!=": _truth(pt.neq), "!": _truth(lambda x: pt.eq(x, 0))},
    "&": _truth(lambda x, y: pt.neq(x, 0) & pt.neq(y, 0)),
    **dict.fromkeys(("|", "||"), _truth(lambda x, y: pt.neq(x, 0) | pt.neq(y, 0))),
}


def _value(node: Expression, values: Mapping[str, Tensor]) -> Tensor:
    if node.op in ("parameter", "known"):
        return values[node.value]
    if node.op == "literal":
        return pt.constant(np.float64(node.value))
    parts = [_value(operand, values) for operand in node.operands]
    if node.op == "ifelse":
        return pt.switch(pt.neq(parts[0], 0), *parts[1:])
    function = _OPERATIONS[node.op]
    return function(*parts) if len(parts) == 1 else reduce(function, parts)


@dataclass(frozen=True)
class Nonlinear(Likelihood):
    """The curve's parameters are among the `linked`. It adds to the first slot, which is zero."""

    curve: Curve = field(kw_only=True)

    @cached_property
    def _plain(self) -> Likelihood:
        """Of the same model, with the curve's value as its first slot."""
        given = {own.name: getattr(self, own.name) for own in fields(Likelihood)}
        given["linked"] = self.linked[len(self.curve.parameters) :]
        return likelihood_of(**given)

    @cached_property
    def data(self) -> tuple[str, ...]:
        return *self._plain.data, *self.curve.known

    def _main(self, values: Mapping[str, Tensor]) -> Tensor:
        return values[self.slots[0]] + _value(self.curve.tree, values)

    def _arguments(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._plain._arguments({**values, self.slots[0]: self._main(values)})

    @cached_property
    def _curve(self) -> Kernel:
        return Kernel(lambda values: [self._main(values)])

    def predictor(self, values: Values) -> np.ndarray:
        """The curve's value, which is on the link scale."""
        names = (self.slots[0], *self.curve.parameters, *self.curve.known)
        return self._curve({name: values[name] for name in names})[0]

    def _evaluated(self, values: Values) -> Values:
        inner = {*self.curve.parameters, *self.curve.known}
        others = {name: value for name, value in values.items() if name not in inner}
        return others | {self.slots[0]: self.predictor(values)}

    def parameters(self, values: Values) -> dict[str, np.ndarray]:
        found = self._plain.parameters(self._evaluated(values))
        return found | {name: values[name] for name in self.curve.parameters}

    def _drawn(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        return self._plain._drawn(self._evaluated(values), rng)

    def closed_form(self, what: str, values: Values) -> np.ndarray | None:
        return self._plain.closed_form(what, self._evaluated(values))


@cache
def with_curve(plain: Likelihood, curve: Curve) -> Nonlinear:
    given = {own.name: getattr(plain, own.name) for own in fields(Likelihood)}
    given["linked"] = (*((name, REAL) for name in curve.parameters), *plain.linked)
    return Nonlinear(**given, curve=curve)
