"""A family together with what a formula adds to it, as PyMC graphs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.random.basic import LogNormalRV, NormalRV

from credibly.design.additions import part_names
from credibly.errors import ModelError
from credibly.families.density import ChoiceDensity, Density, PartsDensity
from credibly.families.family import DEC, DISC, LINK, THRESHOLDS, TRIALS, Family
from credibly.families.links import LINKS, Link, link_onto
from credibly.families.truncation import drawing_within
from credibly.formula.left_side import TOTAL
from credibly.formula.specific import SPECIFIC
from credibly.kernels import Kernel, Tensor, Values, sized
from credibly.kernels.rewrites import stabilised
from credibly.kernels.slopes import with_slopes
from credibly.kernels.variables import batched, is_random
from credibly.priors import Bounds

CENSORING = ("cens", "cens_upper")
_FROM_THE_LEFT_SIDE = ("se", "lb", "ub")


@dataclass(frozen=True)
class Distribution:
    """The distribution of a row's outcome, as a function of named tensors.

    They are the `slots` (linear predictors, on the link scale), the `scalars` (parameters without
    a formula), the row's `data` and its outcome `y`.
    """

    family: Family
    additions: frozenset[str] = frozenset()
    linked: tuple[tuple[str, Bounds], ...] = ()  # the parameters that have formulas
    levels: int = 0  # of an ordered or categorical outcome
    keeps_sigma: bool = False

    @cached_property
    def links(self) -> dict[str, Link]:
        """The link of each slot. A categorical outcome has a main slot for each later level."""
        main = [self.family.main]
        if self.family.support == "categorical":
            main = [f"{self.family.main}[{level}]" for level in range(1, self.levels)]
        others = {
            slot: link_onto(bounds) for name, bounds in self.linked for slot in self.slots_of(name)
        }
        link = "identity" if self.family.support == "ordered" else self.family.link
        return dict.fromkeys(main, LINKS[link]) | others

    def slots_of(self, parameter: str) -> tuple[str, ...]:
        """The slots that another parameter's formula fills: `cs` has one for each threshold."""
        if parameter == SPECIFIC and parameter in self.family.optional:
            return tuple(f"{SPECIFIC}[{index}]" for index in range(1, self.levels))
        return (parameter,)

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple(self.links)

    @property
    def thresholds(self) -> tuple[str, ...]:
        count = self.levels - 1 if self.family.support == "ordered" else 0
        return tuple(f"{THRESHOLDS}[{index}]" for index in range(count))

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        known = {"sigma"} if "se" in self.additions and not self.keeps_sigma else set()
        known |= {*self.links, *self.family.optional}
        free = [name for name in self.family.parameters if name not in known]
        return (*free, *self.thresholds)

    @cached_property
    def data(self) -> tuple[str, ...]:
        """The keys of `Rows.data` that shape the distribution."""
        trials = [TRIALS] if TRIALS in self.family.arguments else []
        added = [name for name in _FROM_THE_LEFT_SIDE if name in self.additions]
        return tuple(dict.fromkeys([*trials, *self.family.columns, *self.family.knots, *added]))

    @property
    def observed(self) -> tuple[str, ...]:
        """The keys of `Rows.data` that are part of the outcome, beside y."""
        return (DEC,) if self.family.chooses else self.parts

    @property
    def parts(self) -> tuple[str, ...]:
        """Those of an outcome in several parts. Its y only says which of them is the largest."""
        return part_names(self.levels if self.family.parts else 0)

    @property
    def truncated(self) -> bool:
        return bool(self.additions & {"lb", "ub"})

    @property
    def censored(self) -> bool:
        return "cens" in self.additions

    def row_values(self, y: np.ndarray | None, data: Values) -> dict[str, np.ndarray]:
        """The values that come from the rows, each of shape (1, rows)."""
        names = (*self.data, *CENSORING, *self.observed)
        values = {name: data[name][None] for name in names if name in data}
        return values if y is None else values | {"y": y[None]}

    def _arguments(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The values under the names, and on the scales, that the family's functions take."""
        found = {LINK: LINKS[self.family.link], **values}
        found |= {name: link.inverse(values[name]) for name, link in self.links.items()}
        if self.family.support == "categorical":
            later = _alike([found[slot] for slot in self.slots[: self.levels - 1]])
            found[self.family.main] = pt.stack([pt.zeros_like(later[0]), *later], axis=-1)
        if self.parts:  # only a count has a total, and its categories' probabilities need none
            found[TOTAL] = sum(values.get(name, np.float64(1)) for name in self.parts)
        if self.thresholds:
            found |= self._ordinal(found)
        if TRIALS in values:
            found[TRIALS] = values[TRIALS].astype("int64")
        if "se" in self.additions:
            se = values["se"]
            found["sigma"] = pt.sqrt(se**2 + found["sigma"] ** 2) if self.keeps_sigma else se
        return found

    def _ordinal(self, found: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The predictor and thresholds whose differences are disc (threshold - cs - mu)."""
        mu, cuts = found[self.family.main], [found[name] for name in self.thresholds]
        given = {*self.family.optional} & {name for name, _ in self.linked}
        if SPECIFIC in given:
            cuts = [cut - found[k] for cut, k in zip(cuts, self.slots_of(SPECIFIC), strict=True)]
        if DISC in given:
            mu, *cuts = (found[DISC] * part for part in (mu, *cuts))
        return {self.family.main: mu, THRESHOLDS: pt.stack(_alike(cuts), axis=-1)}

    def distribution(self, values: Mapping[str, Tensor]) -> Tensor:
        """The unnamed PyMC distribution of the outcome, before truncation and censoring."""
        variable = self._variable(values)
        if self.parts:
            return pt.argmax(variable, axis=-1)
        return pt.abs(variable) if self.family.chooses else variable

    def _variable(self, values: Mapping[str, Tensor]) -> Tensor:
        """What the family's own function returns."""
        if self._stacked is not None:
            singles, variable = self._stacked
            return batched(variable, {singles[name]: values[name] for name in singles})
        variable = self._call("dist", values)
        if not (hasattr(variable, "owner") and is_random(variable)):
            raise ModelError(
                f"The dist of family {self.family.name!r} returned {variable!r}. It must return "
                "a PyMC distribution, such as pm.Normal.dist(mu, sigma)."
            )
        if variable.ndim - bool(self.parts) > max(value.ndim for value in values.values()):
            raise ModelError(
                f"The dist of family {self.family.name!r} gives several numbers for each row. It "
                "must give one: stack any components along the last axis, with axis=-1."
            )
        return variable

    def log_density(
        self,
        values: Mapping[str, Tensor],
        portable: bool = False,
        slopes: bool = True,
        unknown: tuple[str, ...] = (),
    ) -> Tensor:
        """Each row's log likelihood, with its censoring and without its weight, for `pt.grad`.

        It is written for Numba, unless `portable`. Without `slopes` it has only its value. It has
        derivatives for the parameters, and for those of the data that are `unknown`.
        """
        from credibly.kernels.loops import fused  # it imports Numba

        own = {
            name: pt.tensor(
                dtype=value.dtype, shape=[1 if b else None for b in value.broadcastable]
            )
            for name, value in values.items()
        }
        density = stabilised(self._density(own).logp())
        inputs = [own[name] for name in (*self._free, *unknown) if slopes]
        if not portable and (loop := fused(density, inputs, bool(self.levels))) is not None:
            density = loop
        elif self._forward:
            density = with_slopes(density, inputs)
        return clone_replace(density, {own[name]: values[name] for name in own})

    @property
    def _free(self) -> tuple[str, ...]:
        return (*self.slots, *self.scalars)

    @property
    def _forward(self) -> bool:
        """Forward derivatives take a pass for each input, and categories bring many inputs."""
        return not self.levels or self.censored or self.truncated

    def _density(self, values: Mapping[str, Tensor]) -> Density:
        kind = ChoiceDensity if self.family.chooses else PartsDensity if self.parts else Density
        return kind(self.family, self._variable, values, self.discrete)

    def _call(self, function: str, values: Mapping[str, Tensor]) -> Tensor:
        return self.family.call(function, self._arguments(values))

    def _draw(self, values: Mapping[str, Tensor]) -> list[Tensor]:
        """An independent outcome for each element, before truncation and censoring."""
        size = pt.stack(pt.broadcast_shape(*values.values()))
        return [drawing_within(sized(self._variable(values), size), self.family)]

    @property
    def _inputs(self) -> tuple[str, ...]:
        return (*self._free, *(name for name in self.data if name not in ("lb", "ub")))

    @cached_property
    def _stacked(self) -> tuple[dict[str, Tensor], Tensor] | None:
        """The distribution of single numbers, if it puts them in a list, such as `[w, 1 - w]`.

        PyMC would stack a list of arrays along the first axis, and read it along the last.
        """
        if self.family.built_in or self.levels:
            return None
        singles = {name: pt.scalar(name) for name in self._inputs}
        with suppress(Exception):  # the function is then given arrays, and its mistakes reported
            variable = self._call("dist", singles)
            lists = (v for v in ancestors([variable]) if getattr(v, "dtype", "") == "float64")
            if is_random(variable) and any(
                v.owner and type(v.owner.op) is MakeVector for v in lists
            ):
                batched(variable, {single: pt.vector() for single in singles.values()})
                return singles, variable
        return None

    @cached_property
    def _example(self) -> tuple[dict[str, Tensor], Tensor]:
        values = {name: pt.vector(name) for name in self._inputs}
        return values, self.distribution(values)

    @cached_property
    def discrete(self) -> bool:
        if self.family.categories or self.family.support in ("binary", "count", "integer"):
            return True
        variable = self._example[1]
        if self.family.built_in or isinstance(variable.owner.op, pm.Continuous):
            return False
        return not variable.dtype.startswith("float") or self._draws_whole_numbers()

    def _draws_whole_numbers(self) -> bool:
        """A `pm.CustomDist` of counts, or a rounded variable, has floats as its type."""
        values = {
            name: np.full((1, 256), 0.7 if name in self._free else 9) for name in self._inputs
        }
        try:
            (drawn,) = Kernel(self._draw)(values, np.random.default_rng(0))
        except Exception:  # it has no simulator, or these values do not suit it
            return False
        return bool((drawn % 1 == 0).all() and 0 < np.ptp(drawn) < 1e9)

    @cached_property
    def normal_scale(self) -> Link | None:
        """The scale (of y or of log y) on which the outcome is its one slot plus normal noise."""
        values, variable = self._example
        kinds = {NormalRV: "identity", LogNormalRV: "log"}
        op = variable.owner and variable.owner.op
        if type(op) not in kinds or self.censored or self.truncated or len(self.slots) > 1:
            return None
        noise = [values[name] for name in (*self.scalars, "se") if name in values]
        plain = list(op.dist_params(variable.owner)) == [values[self.slots[0]], *noise]
        return LINKS[kinds[type(op)]] if plain else None


def _alike(parts: list[Tensor]) -> Sequence[Tensor]:
    return parts if len({p.broadcastable for p in parts}) == 1 else pt.broadcast_arrays(*parts)
