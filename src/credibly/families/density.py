"""One row's log density and CDF as graphs, with truncation and censoring."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import le

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from credibly.design.additions import part_names
from credibly.errors import ModelError
from credibly.families.family import DEC, TRIALS, Family
from credibly.families.parts import components, limits_of, only_value, untruncated
from credibly.kernels import Tensor, checked_by_element, sized
from credibly.kernels.tails import in_logs, log_sum
from credibly.kernels.variables import is_random

LEFT, RIGHT, INTERVAL = -1, 1, 2
_RARE = 1e-6  # an upper tail below this is summed for itself, as one minus the CDF is mostly noise


@dataclass(frozen=True)
class Density:
    """The outcome's distribution, given tensors by name. `make` leaves truncation out."""

    family: Family
    make: Callable[[Mapping[str, Tensor]], Tensor]
    values: Mapping[str, Tensor]
    discrete: bool

    def logp(self, code: int | None = None) -> Tensor:
        """The log likelihood of `y`, or of what its censoring says.

        With `code`, all rows are censored in that way, and the graph holds no other.
        """
        y = self.values["y"]
        density = self._between(*self._censored_to(code)) if code else self._at(y)
        if code is None and "cens" in self.values:
            density = pt.switch(pt.eq(self.values["cens"], 0), density, self._censored())
        return self._truncating(density, y) if self._truncated else density

    def _at(self, y: Tensor) -> Tensor:
        if (whole := self._untruncated) is None:
            return self._derived(pm.logp, y)
        return whole._truncating(whole._at(y), y)

    def _truncating(self, density: Tensor, y: Tensor) -> Tensor:
        inside = (y >= self.values.get("lb", -np.inf)) & (y <= self.values.get("ub", np.inf))
        return pt.switch(inside, density - self._between(*self._ends), -np.inf)

    def logcdf(self) -> Tensor:
        y = pt.floor(self.values["y"]) if self.discrete else self.values["y"]
        if not self._truncated:
            return self._derived(pm.logcdf, y)
        lower, upper = self._ends
        y = y if upper is None else pt.minimum(y, upper)
        share = self._between(lower, y) - self._between(lower, upper)
        return share if lower is None else pt.switch(y > lower, share, -np.inf)

    @property
    def _truncated(self) -> bool:
        return "lb" in self.values or "ub" in self.values

    def _before(self, y: Tensor) -> Tensor:
        """A limit includes itself: "5 or more" is "above 4", and "0 or more" takes in zeros."""
        if self.family.support == "closed_unit":
            return pt.minimum(y - 1e-300, np.nextafter(1, 0))
        return pt.ceil(y) - 1 if self.discrete else y - 1e-300

    @property
    def _ends(self) -> tuple[Tensor | None, Tensor | None]:
        lower = self._before(self.values["lb"]) if "lb" in self.values else None
        return lower, self.values.get("ub")

    def _censored_to(self, code: int) -> tuple[Tensor | None, Tensor | None]:
        y, (lower, upper) = self.values["y"], self._ends
        if code == LEFT:
            return lower, y
        return self._before(y), self.values["cens_upper"] if code == INTERVAL else upper

    def _censored(self) -> Tensor:
        """Rows censored in any way. Their limits are chosen first, so that they share the CDFs."""
        codes = (LEFT, RIGHT, INTERVAL) if "cens_upper" in self.values else (LEFT, RIGHT)
        lower = upper = pt.constant(np.float64(np.inf))
        for code in codes:
            rows, (start, end) = pt.eq(self.values["cens"], code), self._censored_to(code)
            lower = pt.switch(rows, -np.inf if start is None else start, lower)
            upper = pt.switch(rows, np.inf if end is None else end, upper)
        if self._truncated or INTERVAL in codes:
            return self._between(lower, upper)
        left = pt.eq(self.values["cens"], LEFT)
        limit = pt.switch(left, upper, lower)
        return pt.switch(left, self._between(None, limit), self._between(limit, None))

    def _between(self, lower: Tensor | None, upper: Tensor | None) -> Tensor:
        """log P(lower < Y <= upper), from whichever tail leaves less to cancel."""
        if (found := self._from_parts(lower, upper)) is not None:
            return found
        if upper is None:
            return self._above(lower)
        if lower is None:
            return self._below(upper)
        right = (above := self._above(lower)) < (below := self._below(upper))
        whole = pt.switch(right, above, below)
        beyond = pt.switch(right, self._above(upper), self._below(lower))
        return pt.switch(pt.isneginf(beyond), whole, whole + pt.log1mexp(beyond - whole))

    def _from_parts(self, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        """The same, if the outcome is a mixture, a point mass or a `pm.Truncated`."""
        if parts := components(self._variable):
            shares = (
                weight + self._part(lambda v, k=k: components(v)[k][1])._between(lower, upper)
                for k, (weight, _) in enumerate(parts)
            )
            return reduce(log_sum, shares)
        if (value := only_value(self._variable)) is not None:
            start, end = -np.inf if lower is None else lower, np.inf if upper is None else upper
            return pt.switch((value > start) & (value <= end), 0, np.float64(-np.inf))
        if (whole := self._untruncated) is None:
            return None
        least, most = whole._ends
        lower, upper = _tighter(pt.maximum, lower, least), _tighter(pt.minimum, upper, most)
        share = whole._between(lower, upper) - whole._between(least, most)
        empty = (-np.inf if lower is None else lower) >= (np.inf if upper is None else upper)
        return pt.switch(empty, -np.inf, share)

    @property
    def _untruncated(self) -> "Density | None":
        """What the family's own `pm.Truncated` holds, with its limits as `lb` and `ub`."""
        if not (limits := limits_of(self._variable)):
            return None
        values = {name: value for name, value in self.values.items() if name not in ("lb", "ub")}
        return replace(self._part(untruncated), values=values | limits)

    def _part(self, taken: Callable) -> "Density":
        return replace(self, make=lambda values: taken(self.make(values)))

    @cached_property
    def _variable(self) -> Tensor:
        return self.make(self.values)

    def _below(self, limit: Tensor) -> Tensor:
        """log P(Y <= limit)."""
        return pt.switch(pt.isinf(limit), pt.minimum(limit, 0), self._tail(pm.logcdf, limit))

    def _above(self, limit: Tensor) -> Tensor:
        """log P(Y > limit)."""
        return pt.switch(pt.isinf(limit), pt.minimum(-limit, 0), self._tail(pm.logccdf, limit))

    def _tail(self, what: Callable, limit: Tensor) -> Tensor:
        # An infinite limit needs no CDF, and gets a stand-in at which a slow one returns at once.
        idle, limit = (-1, pt.floor(limit)) if self.discrete else (np.nan, limit)
        limit = pt.switch(pt.isinf(limit), idle, limit)
        try:
            return self._derived(what, limit)
        except ModelError:
            if self.family.support != "count":
                raise
        return self._summed_below(limit) if what is pm.logcdf else self._summed_above(limit)

    def _summed_below(self, limit: Tensor) -> Tensor:
        """The log CDF of a count that has no formula for it, by adding up its probabilities."""
        last = pt.minimum(limit, self.values.get(TRIALS, np.inf))
        return self._summed(pt.zeros((1,) * limit.ndim), last, last.max() + 1)

    def _summed_above(self, limit: Tensor) -> Tensor:
        """One minus that, unless a sum of the tail itself is needed and has all of its mass."""
        below = self._summed_below(limit)
        rest, last = -pt.expm1(below), self.values.get(TRIALS, reach(limit))
        tail = self._summed(limit + 1, last, pt.switch(rest < _RARE, last - limit, 0).max())
        return pt.switch((rest < _RARE) & (rest - pt.exp(tail) < 1e-9), tail, pt.log1mexp(below))

    def _summed(self, first: Tensor, last: Tensor, terms: Tensor) -> Tensor:
        """log P(first <= Y <= last), from at most this number of terms."""
        counts = first[..., None] + pt.arange(pt.maximum(terms, 1))
        values = {name: value[..., None] for name, value in self.values.items()}
        each = replace(self, values=values)._derived(pm.logp, counts)
        each = pt.switch(counts <= last[..., None], each, -np.inf)
        top = pt.maximum(each.max(axis=-1), -1e18).astype("int64")  # whole, so it has no derivative
        return pt.minimum(top + pt.log(pt.exp(each - top[..., None]).sum(axis=-1)), 0)

    def _from_pymc(self, what: Callable, variable: Tensor, y: Tensor) -> Tensor:
        """PyMC may need a variable for each outcome: to invert `mu + noise`, or in a mixture."""
        given = [value for name, value in self.values.items() if name != "y"]
        alike = any(all(map(le, value.broadcastable, y.broadcastable)) for value in given)
        if alike or isinstance(variable.owner.op, pm.Discrete):
            with suppress(RuntimeError):
                return _fixed(what(variable, y, warn_rvs=False))
        shape = pt.broadcast_shape(y, *given)
        whole = sized(variable, pt.stack(shape))
        return _fixed(what(whole, pt.broadcast_to(y, shape), warn_rvs=False))

    def _derived(self, what: Callable, y: Tensor) -> Tensor:
        variable = self._variable
        y = y.astype(variable.dtype)
        wanted = "logp" if what is pm.logp else "logcdf"
        try:
            # PyMC logs a traceback for each of its rewrites that turns out not to apply.
            with pytensor.config.change_flags(on_opt_error="ignore"):
                found = in_logs(checked_by_element(self._from_pymc(what, variable, y)))
        except Exception as error:
            # PyMC's CDFs by summation take one value only, and say so with a TypeError.
            if not isinstance(error, RuntimeError) and "expects a scalar" not in str(error):
                raise self.family.mistake(wanted, error) from None
            if self.family.built_in:
                raise ModelError(
                    f"The {self.family.name} family has no {wanted}, which censoring and "
                    "truncation need. Choose another family."
                ) from None
            use = "" if what is pm.logp else ", which censoring and truncation need"
            summed = ', or state support="count"' * (self.discrete and what is not pm.logp)
            raise ModelError(
                f"PyMC cannot derive the {wanted} of family {self.family.name!r}{use}: {error}. "
                f"Return pm.CustomDist.dist(..., {wanted}=...) from its dist{summed}."
            ) from None
        if found.ndim < y.ndim:
            raise ModelError(
                f"The {wanted} of family {self.family.name!r} gives one number for all rows. It "
                "must give one for each: remove the sum."
            )
        return found


class ChoiceDensity(Density):
    """That of a time and its choice `dec`, or without one that of the time whatever the choice.

    `make` gives the time with the choice as its sign.
    """

    def logp(self, code: int | None = None) -> Tensor:
        y = self.values["y"]
        if DEC in self.values:
            density = self._at(pt.switch(self.values[DEC] > 0, y, -y))
        else:
            density = log_sum(self._at(y), self._at(-y))
        return pt.switch(y > 0, density, -np.inf)

    def logcdf(self) -> Tensor:
        y = self.values["y"]
        return pt.switch(y > 0, self._between(-y, y), -np.inf)


class PartsDensity(Density):
    """That of all of a row's parts together."""

    def logp(self, code: int | None = None) -> Tensor:
        names = [name for name in part_names(len(self.values)) if name in self.values]
        parts = pt.stack([self.values[name] for name in names], axis=-1)
        return checked_by_element(pm.logp(self._variable, parts))

    def logcdf(self) -> Tensor:
        raise ModelError(f"The parts of a {self.family.name} outcome have no joint logcdf.")


def _tighter(choose: Callable, one: Tensor | None, other: Tensor | None) -> Tensor | None:
    return other if one is None else one if other is None else choose(one, other)


def reach(limit: Tensor) -> Tensor:
    """The count up to which a far tail beyond `limit` is summed, where there are no trials."""
    return 3 * limit + 100


def _fixed(density: Tensor) -> Tensor:
    """Given a sum of two random variables, PyMC treats one as a parameter, and leaves it random."""
    if is_random(density):
        raise RuntimeError("it has a random variable that would have to be integrated out")
    return density
