"""Families for ordered and unordered categories, which are coded 0, 1, ..."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate, pairwise

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor.basic import Join

from credibly.families.builtin import built_in, custom
from credibly.families.family import Family
from credibly.families.links import Link
from credibly.kernels import Tensor
from credibly.kernels.tails import log_sum


def entries_of(table: Tensor) -> list[Tensor]:
    """The tensors that were stacked along the last axis."""
    if table.owner and isinstance(table.owner.op, Join):
        parts = [part.owner.inputs[0] for part in table.owner.inputs if part.owner]
        if [part.ndim + 1 for part in parts] == [table.ndim] * table.type.shape[-1]:
            return parts  # taken before the stacking, the graph stays elementwise
    return [table[..., k] for k in range(table.type.shape[-1])]


def _pick(entries: list[Tensor], y: Tensor) -> Tensor:
    """The entry that y names, by one look-up where all rows share their entries."""
    if (
        y.ndim
        and all(y.broadcastable[:-1])
        and all(e.broadcastable[-1:] == (True,) for e in entries)
    ):
        codes = pt.clip(y.flatten(), 0, len(entries) - 1).astype("int64")
        return pt.concatenate(entries, axis=-1)[..., codes]
    codes = pt.clip(y, 0, len(entries) - 1)
    return pt.add(*(pt.switch(pt.eq(codes, k), entry, 0) for k, entry in enumerate(entries)))


def _among(count: int, y: Tensor, density: Tensor) -> Tensor:
    return pt.switch((y >= 0) & (y < count), density, -np.inf)


def _cumulative(mu: Tensor, thresholds: Tensor, link: Link) -> Tensor:
    """P(y <= k) = inverse link of (thresholds[k] - mu)."""

    def draw(mu: Tensor, thresholds: Tensor) -> Tensor:
        u = pm.Uniform.dist(pt.zeros_like(mu + thresholds[..., 0]), 1)
        return sum((u > link.inverse(cut - mu)).astype("int64") for cut in entries_of(thresholds))

    def logp(y: Tensor, mu: Tensor, thresholds: Tensor) -> Tensor:
        # With log odds a < b: sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)).
        cuts = entries_of(thresholds)
        lowers, uppers = [cuts[0] - 1, *cuts], [*cuts, cuts[-1] + 1]  # the ends are stand-ins
        a, b = (link.log_odds(_pick(ends, y) - mu) for ends in (lowers, uppers))
        gap = pt.log1mexp(a - b)
        if link.name == "logit":  # mu cancels
            gap = _pick([pt.log1mexp(lo - up) for lo, up in zip(lowers, uppers, strict=True)], y)
        first, last = y <= 0, y >= len(cuts)
        density = pt.switch(first | last, 0, gap)
        density -= pt.switch(first, 0, pt.softplus(a)) + pt.switch(last, 0, pt.softplus(-b))
        ordered = [lower < upper for lower, upper in zip(lowers, uppers, strict=True)]
        return check_parameters(_among(len(cuts) + 1, y, density), *ordered)

    def logcdf(y: Tensor, mu: Tensor, thresholds: Tensor) -> Tensor:
        cuts = entries_of(thresholds)
        below = -pt.softplus(-link.log_odds(_pick(cuts, y) - mu))
        return pt.switch(y < 0, -np.inf, pt.switch(y < len(cuts), below, 0))

    return custom(draw, mu, thresholds, logp=logp, logcdf=logcdf, signature="(),(k)->()")


def log_total(entries: list[Tensor]) -> Tensor:
    """The log of the sum of their exponentials."""
    top = reduce(pt.maximum, entries).astype("int64")  # whole, so it has no derivative
    # Written so that PyTensor does not take the maximum off a second time.
    rest = sum(pt.exp(entry - top) for entry in entries[1:])
    return top + pt.log1p(rest + pt.expm1(entries[0] - top))


def _categorical(mu: Tensor) -> Tensor:
    def logp(y: Tensor, logits: Tensor) -> Tensor:
        entries = entries_of(logits)
        return _among(len(entries), y, _pick(entries, y) - log_total(entries))

    return custom(lambda mu: pm.Categorical.dist(logit_p=mu), mu, logp=logp, signature="(k)->()")


def _steps(mu: Tensor, thresholds: Tensor, link: Link) -> list[Tensor]:
    below = [link.inverse(cut - mu) for cut in entries_of(thresholds)]
    return [upper - lower for lower, upper in pairwise([0, *below, 1])]


def softmax(mu: Tensor) -> list[Tensor]:
    top = reduce(pt.maximum, entries_of(mu))
    odds = [pt.exp(entry - top) for entry in entries_of(mu)]
    total = pt.add(*odds)
    return [own / total for own in odds]


def _adjacent(mu: Tensor, thresholds: Tensor, link: Link) -> list[Tensor]:
    """P(y = k + 1 | y is k or k + 1) = inverse link of (mu - thresholds[k])."""
    odds = [link.log_odds(mu - cut) for cut in entries_of(thresholds)]
    logits = [pt.zeros_like(odds[0]), *accumulate(odds)]
    total = log_total(logits)
    return [logit - total for logit in logits]


def _sequential(side: int, mu: Tensor, thresholds: Tensor, link: Link) -> list[Tensor]:
    """Given y >= k, the link gives the chance of going on (side 1) or of stopping (side -1)."""
    odds = [side * link.log_odds(side * (mu - cut)) for cut in entries_of(thresholds)]
    reached = [0, *accumulate(-pt.softplus(-own) for own in odds)]
    return [*(a - pt.softplus(own) for a, own in zip(reached, odds, strict=False)), reached[-1]]


def _with_free_thresholds(name: str, logs: Callable[..., list[Tensor]]) -> Family:
    """An ordered family whose thresholds may be in any order, from each category's log chance."""

    def chances(mu: Tensor, thresholds: Tensor, link: Link) -> list[Tensor]:
        return [pt.exp(own) for own in logs(mu, thresholds, link)]

    def dist(mu: Tensor, thresholds: Tensor, link: Link) -> Tensor:
        def draw(mu: Tensor, thresholds: Tensor) -> Tensor:
            u = pm.Uniform.dist(pt.zeros_like(mu + thresholds[..., 0]), 1)
            ends = accumulate(chances(mu, thresholds, link)[:-1])
            return sum((u > end).astype("int64") for end in ends)

        def logp(y: Tensor, mu: Tensor, thresholds: Tensor) -> Tensor:
            each = logs(mu, thresholds, link)
            return _among(len(each), y, _pick(each, y))

        def logcdf(y: Tensor, mu: Tensor, thresholds: Tensor) -> Tensor:
            each = logs(mu, thresholds, link)
            below, above = [*accumulate(each[:-1], log_sum)], [*accumulate(each[:0:-1], log_sum)]
            share = -pt.softplus(_pick(above[::-1], y) - _pick(below, y))
            return pt.switch(y < 0, -np.inf, pt.switch(y < len(below), share, 0))

        return custom(draw, mu, thresholds, logp=logp, logcdf=logcdf, signature="(),(k)->()")

    def mean(mu: Tensor, thresholds: Tensor, link: Link) -> Tensor:
        return sum(k * own for k, own in enumerate(chances(mu, thresholds, link)))

    return built_in(
        name, dist, link="logit", mean=mean, probabilities=chances, support="ordered", rising=False
    )


cumulative = built_in(
    "cumulative",
    _cumulative,
    link="logit",
    mean=lambda mu, thresholds, link: sum(1 - link.inverse(t - mu) for t in entries_of(thresholds)),
    probabilities=_steps,
    support="ordered",
)

acat = _with_free_thresholds("acat", _adjacent)
sratio = _with_free_thresholds("sratio", partial(_sequential, -1))
cratio = _with_free_thresholds("cratio", partial(_sequential, 1))

categorical = built_in("categorical", _categorical, probabilities=softmax, support="categorical")
