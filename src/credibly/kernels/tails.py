"""Rewrites that keep PyMC's tail probabilities in logs, however small they are.

A log CDF is written as the log of its smaller tail, with `log1mexp` of that for the other. Its
complement then only has to take the `log1mexp` away.
"""

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import FunctionGraph, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from scipy import special

from credibly.kernels.rare import rarely
from credibly.kernels.rewrites import Tensor, equals, factors, product, scalar_op

_FAR = 1e-60  # below this, the continued fractions reach the rounding error within `_DEPTH` terms
_DEPTH = 12


def in_logs(density: Tensor) -> Tensor:
    """The same elementwise graph, in forms that do not underflow."""
    graph = FunctionGraph(None, [density], clone=True, copy_inputs=False)
    for rewrite in (_incomplete_gamma, _incomplete_beta, _other_tail, _small_hazard, _failure):
        in2out(rewrite, ignore_newtrees=True).rewrite(graph)
    return graph.outputs[0]


def log_sum(a: Tensor, b: Tensor) -> Tensor:
    """log(exp(a) + exp(b)), with a derivative also where one of them is minus infinity."""
    large, small = pt.maximum(a, b), pt.minimum(a, b)
    return pt.switch(pt.isneginf(small), large, large + pt.softplus(small - large))


def _operands(v: Tensor, kind: Any) -> list[Tensor]:
    """The inputs of the operation that makes `v`, if it is of this kind."""
    return v.owner.inputs if isinstance(scalar_op(v), kind) else []


def _log(v: Tensor) -> Tensor:
    """log(v), without first working out the exponentials and powers among its factors."""
    if branches := _operands(v, ps.Switch):
        return pt.switch(branches[0], *map(_log, branches[1:]))
    logs, rest = [], []
    for factor, sign in factors(v):
        if exponent := _operands(factor, ps.Exp):
            logs.append(sign * exponent[0])
        elif power := _operands(factor, ps.Pow):
            logs.append(sign * power[1] * pt.log(pt.abs(power[0])))
        else:
            rest.append((factor, sign))
    return sum(logs, pt.log(product(rest)))


@node_rewriter([pt.log])
def _incomplete_gamma(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    if not (inputs := _operands(node.inputs[0], ps.GammaInc | ps.GammaIncC)):
        return None
    a, x = inputs
    upper = x > a
    # Each is asked only on its own side, and returns at once from the other's.
    below, above = pt.gammainc(a, pt.switch(upper, 0, x)), pt.gammaincc(a, pt.switch(upper, x, 0))
    near = pt.switch(upper, above, below)
    tail = rarely(near < _FAR, _far_gamma, [a, _log(x)], pt.log(near))
    other = upper if _operands(node.inputs[0], ps.GammaInc) else ~upper
    return [pt.switch(other, pt.log1mexp(tail), tail)]


def _far_gamma(a: Any, log_x: Any) -> Any:
    """The smaller tail is x^a exp(-x) / Gamma(a) / |d + x / (d + 1 + 2x / (d + 2 + ...))|.

    Here d = a - x. The fraction converges to the lower tail, but for x far above a its first
    terms give the upper one (Gautschi, 1977).
    """
    x = np.exp(np.minimum(log_x, 700.0))
    fraction = a - x + _DEPTH
    for n in range(_DEPTH, 0, -1):
        fraction = a - x + n - 1 + n * x / fraction
    return a * np.minimum(log_x, 700.0) - x - special.gammaln(a) - np.log(np.abs(fraction))


@node_rewriter([pt.log])
def _incomplete_beta(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """I(a, b, x) = 1 - I(b, a, 1 - x)."""
    if not (inputs := _operands(node.inputs[0], ps.math.BetaInc)):
        return None
    a, b, odds = *inputs[:2], _log_odds(inputs[2])
    upper = odds > pt.log(a) - pt.log(b)
    x = pt.sigmoid(odds * pt.switch(upper, -1.0, 1.0))
    below, above = (
        pt.betainc(a, b, pt.switch(upper, 0, x)),
        pt.betainc(b, a, pt.switch(upper, x, 0)),
    )
    near = pt.switch(upper, above, below)
    tail = rarely(near < _FAR, _far_beta, [a, b, odds], pt.log(near))
    return [pt.switch(upper, pt.log1mexp(tail), tail)]


def _far_beta(a: Any, b: Any, odds: Any) -> Any:
    """The log of the smaller tail, by Norlund's fraction, which only changes sign with the side."""
    log_x, log_rest = -np.logaddexp(0.0, -odds), -np.logaddexp(0.0, odds)
    x, rest = np.exp(log_x), np.exp(log_rest)
    fraction = (a + _DEPTH) * rest - (b + _DEPTH) * x
    for n in range(_DEPTH - 1, -1, -1):
        fraction = (a + n) * rest - (b + n) * x + (n + 1) * (a + b + n) * x * rest / fraction
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return a * log_x + b * log_rest - log_beta - np.log(np.abs(fraction))


def _log_odds(x: Tensor) -> Tensor:
    """log(x / (1 - x)), from the parts of x where it may itself have rounded to 0 or 1."""
    if inputs := _operands(x, ps.Sigmoid):
        return inputs[0]
    if (inputs := _operands(x, ps.Sub)) and equals(inputs[0], 1):
        return -_log_odds(inputs[1])
    if (u := _students_ratio(x)) is not None:
        return 2 * pt.switch(pt.abs(u) < 1e100, pt.arcsinh(u), pt.sign(u) * pt.log(2 * pt.abs(u)))
    return pt.log(x) - pt.log1p(-x)


def _students_ratio(x: Tensor) -> Tensor | None:
    """t / sqrt(nu), if x = (t + s) / (2 s) with s = sqrt(t^2 + nu), as in the t's CDF."""
    try:
        top, bottom = _operands(x, ps.TrueDiv)
        (t, s), (two, same) = _operands(top, ps.Add), _operands(bottom, ps.Mul)
        (total,) = _operands(s, ps.Sqrt)
        square, nu = _operands(total, ps.Add)
        base, power = _operands(square, ps.Pow)
    except ValueError:  # an operation is of another kind
        return None
    matches = same is s and base is t and equals(two, 2) and equals(power, 2)
    return t / pt.sqrt(nu) if matches else None


@node_rewriter([pt.log1mexp])
def _other_tail(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    found = _complement(node.inputs[0])
    return None if found is None else [found.astype(node.outputs[0].dtype)]


def _complement(v: Tensor) -> Tensor | None:
    """log(1 - exp(v)) with nothing to cancel, or None if v has no form that allows it."""
    if v.owner and isinstance(v.owner.op, Alloc | DimShuffle):
        found = _complement(v.owner.inputs[0])
        return None if found is None else v.owner.op(found, *v.owner.inputs[1:])
    if inputs := _operands(v, ps.Log1mexp):
        return inputs[0]
    if inputs := _operands(v, ps.Log1p):
        return _log(-inputs[0])
    if (negated := _operands(v, ps.Neg)) and (inputs := _operands(negated[0], ps.Softplus)):
        return -pt.softplus(-inputs[0])
    if inputs := _operands(v, ps.Switch):
        found = [_complement(branch) for branch in inputs[1:]]
        pairs = zip(found, inputs[1:], strict=True)
        branches = (pt.log1mexp(branch) if own is None else own for own, branch in pairs)
        return None if all(own is None for own in found) else pt.switch(inputs[0], *branches)
    return _complement_of_sum(*inputs) if len(inputs := _operands(v, ps.Add)) == 2 else None


def _complement_of_sum(a: Tensor, change: Tensor) -> Tensor | None:
    """1 - (exp(a) +- exp(b)) = (1 - exp(a)) -+ exp(b), as in the Wald's CDF."""
    gap = _operands(change, ps.Softplus | ps.Log1mexp)
    parts = _operands(gap[0], ps.Sub) if gap else []
    if not parts or parts[1] is not a or (rest := _complement(a)) is None:
        return None
    if _operands(change, ps.Log1mexp):
        return log_sum(rest, parts[0])
    return rest + pt.log1mexp(parts[0] - rest)


@node_rewriter([pt.log1mexp])
def _small_hazard(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """log(1 - exp(-h)) = log(h) for a tiny h, which may be an exponential that underflows."""
    (v,) = node.inputs
    if not any(_operands(factor, ps.Exp | ps.Pow) for factor, _ in factors(v)):
        return None
    return [pt.switch(v > -1e-100, _log(-v), pt.log1mexp(v)).astype(node.outputs[0].dtype)]


@node_rewriter([pt.log1p])
def _failure(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """log(1 - sigmoid(z)) = -softplus(z), which PyTensor finds too late for the derivative."""
    negated = _operands(node.inputs[0], ps.Neg)
    odds = _operands(negated[0], ps.Sigmoid) if negated else []
    return [-pt.softplus(odds[0])] if odds else None
