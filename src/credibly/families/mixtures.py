"""A mixture of families: each row comes from one of them, and which is summed out."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.errors import ModelError, listing
from credibly.families.builtin import custom
from credibly.families.family import TRIALS, Family
from credibly.families.likelihood import Likelihood, likelihood_of
from credibly.families.links import LINKS, Link, link_onto
from credibly.formula import expressions
from credibly.formula.expressions import Expression
from credibly.formula.functions import resolve
from credibly.formula.tokens import tokenise
from credibly.kernels import Tensor, Values
from credibly.kernels.tails import log_sum
from credibly.priors import POSITIVE

SHARE = "theta"
MOST = 10  # components
_WIDEST_LAST = ("unit", "positive", "nonnegative", "real", "binary", "count", "integer")


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Family):
    """Its parameters are its components' with their numbers, as `sigma2`, and their shares."""

    components: tuple[Family, ...] = field(kw_only=True)
    order: bool = field(kw_only=True)

    @cached_property
    def mains(self) -> tuple[str, ...]:
        return tuple(f"{own.main}{k}" for k, own in enumerate(self.components, 1))

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        given = (name for own in self.components for name in _given(own))
        return tuple(dict.fromkeys([*self.mains, *self.priors, *given]))

    @cached_property
    def owners(self) -> dict[str, tuple[Family, str]]:
        """Each parameter's component, and its name there."""
        return _owners(self.components)

    @cached_property
    def in_order(self) -> tuple[str, ...]:
        """The main parameters whose intercepts rise: those that are on the commonest scale."""
        scales = ["log" if own.log_scale else own.link for own in self.components]
        (commonest, count), *rest = Counter(scales).most_common()
        if self.order and rest and rest[0][1] > 1:
            raise ModelError(
                f"The intercepts of {self.name} are on different scales, so they have no one "
                "order. Add order=FALSE, and tell the components apart by their priors."
            )
        pairs = zip(self.mains, scales, strict=True)
        return tuple(name for name, own in pairs if own == commonest and count > 1 and self.order)

    def __call__(self, link: str | None = None, **fixed: float) -> Family:
        if link not in (None, self.link) or fixed:
            raise ModelError(
                "Change a mixture's components before mixing them, as in "
                "'mixture(normal, student_t(nu=4))'."
            )
        return self

    def __reduce__(self) -> tuple:
        return mixture_of, (self.components, self.order)


def shares_of(family: Family) -> tuple[str, ...]:
    """The names of a mixture's shares; none for another family."""
    return _shares(family.components) if isinstance(family, Mixture) else ()


def _shares(components: Sequence[Family]) -> tuple[str, ...]:
    return tuple(f"{SHARE}{k + 1}" for k in range(len(components)))


def _given(family: Family) -> list[str]:
    """The arguments that come from the rows."""
    taken = {family.main, *family.priors, *family.constants}
    return [name for name in family.arguments if name not in taken]


def _owners(components: Sequence[Family]) -> dict[str, tuple[Family, str]]:
    return {
        f"{name}{k}": (own, name)
        for k, own in enumerate(components, 1)
        for name in (own.main, *own.parameters)
    }


@cache
def mixture_of(components: tuple[Family, ...], order: bool) -> Mixture:
    _check(components)
    owners, shares = _owners(components), _shares(components)
    first, *others = owners
    # A later component's main parameter always has a formula, so its prior here is never used.
    priors = {
        name: owners[name][0].priors.get(owners[name][1], "normal(0, 2.5)") for name in others
    }
    priors |= dict.fromkeys(shares, f"beta(1, {len(components) - 1})")
    bounds = {
        name: LINKS[own.link].range if inner == own.main else own.bounds[inner]
        for name, (own, inner) in owners.items()
        if inner == own.main or inner in own.bounds
    }

    def dist(main: Tensor, **values: Tensor) -> Tensor:
        return _distribution(components, {first: main, **values})

    def mean(main: Tensor, **values: Tensor) -> Tensor:
        means = _each(components, "mean", {first: main, **values})
        return sum(values[share] * own for share, own in zip(shares, means, strict=True))

    options = "" if order else ", order=FALSE"
    origin = "credibly." if all(own.built_in for own in components) else ""
    return Mixture(
        f"mixture({', '.join(own.name for own in components)}{options})",
        dist,
        components[0].link,
        priors,
        mean if all(own.mean for own in components) else None,
        support=max((own.support for own in components), key=_WIDEST_LAST.index),
        bounds=bounds,
        columns=tuple(dict.fromkeys(name for own in components for name in own.columns)),
        log_scale=all(own.log_scale for own in components),
        token=f"{origin}mixture/{[own.token for own in components]}/{order}",
        components=components,
        order=order,
    )


def _check(components: Sequence[Family]) -> None:
    if not 2 <= len(components) <= MOST:
        raise ModelError(
            f"A mixture has from 2 to {MOST} components, as 'mixture(normal, normal)'."
        )
    for own in components:
        plain = {*_given(own)} <= {TRIALS, *own.columns} and not isinstance(own, Mixture)
        if own.support not in _WIDEST_LAST or not plain or SHARE in own.arguments:
            raise ModelError(
                f"The {own.name} family cannot be part of a mixture. A component gives one number "
                f"for each row, and has no categories, and no parameter called {SHARE}."
            )
        if link_onto(LINKS[own.link].range).name != own.link:
            raise ModelError(f"A mixture's links are identity, log or logit, and not {own.link}.")
    counts = [own.name for own in components if likelihood_of(own).discrete]
    if 0 < len(counts) < len(components):
        raise ModelError(
            f"{listing(counts)} gives probabilities and the other components give densities, so "
            "they cannot be mixed. For a point mass at zero, use a hurdle family."
        )


def _each(
    components: Sequence[Family], function: str, values: Mapping[str, Tensor]
) -> list[Tensor]:
    """Each component's `dist` or `mean`, from the mixture's arguments."""
    found = []
    for k, own in enumerate(components, 1):
        numbered = {name: values[f"{name}{k}"] for name in (own.main, *own.parameters)}
        found.append(own.call(function, {**values, **numbered}))
    return found


def _distribution(components: Sequence[Family], values: Mapping[str, Tensor]) -> Tensor:
    def parts(*tensors: Tensor) -> list[tuple[Tensor, Tensor]]:
        named = dict(zip(values, tensors, strict=True))
        shares = (named[name] for name in _shares(components))
        return list(zip(shares, _each(components, "dist", named), strict=True))

    def draw(*tensors: Tensor) -> Tensor:
        (total, drawn), *rest = parts(*pt.broadcast_arrays(*tensors))
        for share, variable in rest:  # each replaces those before it, in proportion to its share
            total = total + share
            drawn = pt.switch(
                pm.Uniform.dist(0, pt.ones_like(total)) * total < share, variable, drawn
            )
        return drawn

    def summed(what: Callable) -> Callable[..., Tensor]:
        def function(y: Tensor, *tensors: Tensor) -> Tensor:
            pairs = parts(*tensors)
            terms = (pt.log(share) + what(own, y.astype(own.dtype)) for share, own in pairs)
            return check_parameters(reduce(log_sum, terms), *(share >= 0 for share, _ in pairs))

        return function

    variable = custom(draw, *values.values(), logp=summed(pm.logp), logcdf=summed(pm.logcdf))
    variable.tag.components = [(pt.log(share), own) for share, own in parts(*values.values())]
    return variable


class Gated(Likelihood):
    """All shares but one have formulas, each for the log of its ratio to that one."""

    @cached_property
    def links(self) -> dict[str, Link]:
        links, shares = Likelihood.links.func(self), shares_of(self.family)  # type: ignore[attr-defined]
        name = "logit" if len(shares) == 2 else "log_ratio"
        return links | {own: Link(name, np.log, pt.exp, POSITIVE) for own in shares if own in links}

    @cached_property
    def scalars(self) -> tuple[str, ...]:
        every = Likelihood.scalars.func(self)  # type: ignore[attr-defined]
        return tuple(name for name in every if name not in shares_of(self.family))

    def _arguments(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        logs = {name: values.get(name, np.float64(0)) for name in shares_of(self.family)}
        total = reduce(log_sum, logs.values())
        return super()._arguments(values) | {k: pt.exp(own - total) for k, own in logs.items()}

    def parameters(self, values: Values) -> dict[str, np.ndarray]:
        logs = {name: values.get(name, 0.0) for name in shares_of(self.family)}
        total = reduce(np.logaddexp, logs.values())
        return super().parameters(values) | {k: np.exp(own - total) for k, own in logs.items()}


@cache
def gated(plain: Likelihood) -> Gated:
    return Gated(**{own.name: getattr(plain, own.name) for own in fields(plain)})


def read_mixture(text: str, find: Callable[[str], Family]) -> Mixture:
    """From text such as `mixture(normal, student_t(nu=4))` or `mixture(poisson, nmix=3)`."""
    call = expressions.parse(tokenise(text))
    options = {key: arg for key, arg in call.args.items() if not key.isdigit()}
    if call.op != "call" or not set(options) <= {"nmix", "order"}:
        raise ModelError(f"Cannot read {text!r}. Write mixture(normal, normal, nmix=, order=).")
    components = [_component(arg, find) for key, arg in call.args.items() if key not in options]
    return mixed(components, **{key: resolve(arg, ()).literal() for key, arg in options.items()})


def _component(node: Expression, find: Callable[[str], Family]) -> Family:
    if not isinstance(node.value, str):
        raise ModelError(f"{node.source} is not a family's name.")
    options = {key: arg.literal() for key, arg in node.args.items()}
    return find(node.value)(options.pop("link", options.pop("0", None)), **options)


def mixed(components: Sequence[Family], nmix: Any = 1, order: Any = True) -> Mixture:
    """`nmix` copies of each component. The options are spelt as in brms."""
    counts = nmix if isinstance(nmix, list | tuple) else [nmix] * len(components)
    whole = all(type(count) is int and 0 < count <= MOST for count in counts)
    if len(counts) != len(components) or not whole:
        raise ModelError(f"nmix is a number of copies from 1 to {MOST}, or one for each family.")
    if order not in (True, False, "mu", "none"):
        raise ModelError(f"A mixture's order is TRUE or FALSE, not {order!r}.")
    copies = (own for own, count in zip(components, counts, strict=True) for _ in range(count))
    return mixture_of(tuple(copies), order in (True, "mu"))
