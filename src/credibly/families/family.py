"""A family: one function that returns a PyMC distribution, and what the function cannot say."""

import inspect
import linecache
import pickle
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cache, cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pymc as pm

from credibly.errors import ModelError, listing, unknown
from credibly.families.links import LINKS
from credibly.families.supports import CHOICE_TIME, SUPPORTS
from credibly.formula.lacking import not_found
from credibly.formula.left_side import TOTAL
from credibly.formula.specific import SPECIFIC
from credibly.priors import POSITIVE, REAL, UNIT, Bounds, Prior, univariate

TRIALS = "trials"
THRESHOLDS = "thresholds"
LINK = "link"
DISC = "disc"
DEC = "dec"
# An ordered outcome has these only where they have formulas, for which these priors set the scale.
_OPTIONAL = {DISC: "lognormal(0, 0.5)", SPECIFIC: "normal(0, 2.5)"}
_RESERVED = {"y", "lb", "ub", "cens", "cens_upper"}  # among a likelihood's values
_LIBRARIES = {"credibly", "pymc", "pytensor", "numpy", "scipy", "functools", "contextlib", "math"}


class Scale(NamedTuple):
    """Where the outcome lies on the link scale, and the outcome itself, for default priors."""

    centre: float
    spread: float
    y: np.ndarray
    coefficients: int = 0  # of the main parameter; no more outcomes than this can be fitted exactly


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """A likelihood. The one function gives the fit, the log likelihood and the simulations.

    Parameters
    ----------
    name
        What the family is called in output, and in a saved fit.
    dist
        A function that returns an unnamed PyMC distribution. Its first argument is the main
        parameter, with the inverse link applied. Each other argument is a key of `priors`,
        `columns` or `constants`, or is `trials`. For ordered outcomes the first argument is the
        linear predictor itself, and `thresholds` and `link` are there to be taken.
    link
        `"identity"`, `"log"`, `"softplus"`, `"sqrt"`, `"inverse"`, `"1/mu^2"`, `"logit"`,
        `"probit"`, `"cloglog"`, `"cauchit"` or `"tan_half"`.
    priors
        The default prior of each other parameter: text, or a function from a `Scale` to text.
    mean, median
        Functions of the same arguments as `dist`. Without them, these come from simulation.
    probabilities
        For categories, such a function that lists each one's probability. It only saves time.
    choice
        For a choice and a time, such a function for the probability of the upper choice.
    support
        The outcomes allowed: `"real"`, `"positive"`, `"nonnegative"`, `"unit"`, `"unit_or_zero"`,
        `"closed_unit"`, `"circular"`, `"integer"`, `"count"`, `"binary"`, `"ordered"` or
        `"categorical"`. Under `"choice_time"` the outcome is `time | dec(choice)`, and `dist` is
        that of the time with a sign: positive for the upper choice, and negative for the lower.
    bounds
        (lower, upper) for a parameter. Without it, a parameter has its default prior's support.
    columns
        Numeric data columns that `dist` takes, by name.
    constants
        Fixed numbers that `dist` takes, by name.
    log_scale
        The main parameter is the location of log y, so default priors are scaled on log y.
    rising
        An ordered outcome's thresholds must be in order. If not, its formula may have `cs()`.

    Examples
    --------
    >>> robust = cr.Family(
    ...     "robust",
    ...     lambda mu, sigma, nu: pm.StudentT.dist(nu=nu, mu=mu, sigma=sigma),
    ...     priors={"sigma": "exponential(0.05)", "nu": "gamma(2, 0.1)"},
    ... )
    >>> idata = cr.Model("kid_score ~ mom_iq", kids, family=robust).fit()
    """

    name: str
    dist: Callable[..., Any]
    link: str = "identity"
    priors: Mapping[str, Any] = field(default_factory=dict)
    mean: Callable[..., Any] | None = None
    _: KW_ONLY
    median: Callable[..., Any] | None = None
    probabilities: Callable[..., Any] | None = None
    choice: Callable[..., Any] | None = None
    support: str = "real"
    bounds: Mapping[str, Bounds] = field(default_factory=dict)
    columns: Sequence[str] = ()
    constants: Mapping[str, float] = field(default_factory=dict)
    log_scale: bool = False
    rising: bool = True
    parts: str = ""  # the support of each part, where the categories share out a whole
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # the same after pickling
    effort: ClassVar[int] = 1  # how many times slower its mean is than a short formula

    def __post_init__(self) -> None:
        for name in ("priors", "bounds", "constants"):
            if not isinstance(given := getattr(self, name) or {}, Mapping):
                raise ModelError(f"A family's {name} is a dict by argument's name, not {given!r}.")
            object.__setattr__(self, name, MappingProxyType(dict(given)))
        columns = (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)
        object.__setattr__(self, "columns", columns)
        self._check()
        DEFINED[self.token] = self

    def _check(self) -> None:
        if not isinstance(self.name, str):
            raise ModelError("A family's first argument is its name: cr.Family('name', dist).")
        if self.link not in LINKS:
            raise not_found("link", self.link, LINKS)
        if self.support not in SUPPORTS:
            raise unknown("support", self.support, SUPPORTS)
        if not callable(self.dist) or not self.arguments:
            raise ModelError(
                f"The dist of family {self.name!r} must be a function of the main parameter, "
                "such as lambda mu: pm.Poisson.dist(mu)."
            )
        if any(np.shape(ends) != (2,) for ends in self.bounds.values()):
            raise ModelError(f"Bounds are pairs such as (0, None), not {dict(self.bounds)}.")
        taken = _RESERVED & {self.main, *self.priors, *self.columns}
        if taken := taken | {"weights"} & {*self.columns}:
            raise ModelError(
                f"Family {self.name!r} takes {listing(sorted(taken))}, which stands for a part of "
                "the formula's left side. Give the argument another name."
            )
        declared = [*self.priors, *self.columns, *self.constants]
        for name in [*declared, *(name for name in self.bounds if name != self.main)]:
            if name not in self.arguments[1:]:
                raise unknown(f"further argument of {self.name!r} called", name, self.arguments[1:])
        supplied = {*declared, TRIALS, *([THRESHOLDS, LINK] if self.support == "ordered" else [])}
        supplied |= {TOTAL} if self.parts else set()
        if missing := [name for name in self.arguments[1:] if name not in supplied]:
            raise ModelError(
                f"Family {self.name!r} takes {listing(missing)}. Give each a default in priors=, "
                "or list it in columns= or constants=."
            )

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        """The arguments of `dist`, less those that keep a default value of their own."""
        declared = {*self.priors, *self.columns, *self.constants, TRIALS}
        found = inspect.signature(self.dist).parameters.values()
        named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        needed = [p for p in named[1:] if p.default is p.empty or p.name in declared]
        return tuple(p.name for p in named[:1] + needed)

    @property
    def built_in(self) -> bool:
        return self.token.startswith("credibly.")

    @property
    def categories(self) -> bool:
        """Whether the outcome is one of several categories, with or without an order."""
        return self.support in ("ordered", "categorical")

    @property
    def chooses(self) -> bool:
        """Whether the outcome is a time together with one of two choices."""
        return self.support == CHOICE_TIME

    @property
    def knots(self) -> tuple[str, ...]:
        """The keys in `Rows.data` of the knots of a baseline hazard, if it has one."""
        return ()

    @property
    def main(self) -> str:
        return self.arguments[0]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters other than the main one."""
        return *(name for name in self.arguments if name in self.priors), *self.optional

    @property
    def optional(self) -> tuple[str, ...]:
        """The parameters that act on thresholds before `dist` gets them, if they have formulas."""
        if self.support != "ordered" or THRESHOLDS not in self.arguments:
            return ()
        names = [DISC] if self.rising else [DISC, SPECIFIC]
        return tuple(name for name in names if name not in self.arguments)

    @property
    def predictor_range(self) -> Bounds:
        """The values of the linear predictor that keep the main parameter in its range."""
        return LINKS[self.link].domain(self.range(self.main))

    def call(self, function: str, values: Mapping[str, Any]) -> Any:
        """Call `dist`, `mean` or the like on tensors, and report a mistake at the user's line."""
        # PyTensor would work with a plain 4.0 in single precision.
        fixed = {k: np.float64(v) if isinstance(v, float) else v for k, v in self.constants.items()}
        others = {name: {**values, **fixed}[name] for name in self.arguments[1:]}
        try:
            with pm.Model(model=None) as stray:
                result = getattr(self, function)(values[self.main], **others)
        except Exception as error:
            raise self.mistake(function, error) from None
        if stray.named_vars:
            raise ModelError(
                f"Family {self.name!r} makes a named variable. Write pm.Normal.dist(mu, sigma) in "
                "place of pm.Normal('y', mu, sigma)."
            )
        return result

    def mistake(self, function: str, error: Exception) -> ModelError:
        """The error for a failure in one of the user's functions, at their last line in it."""
        frames = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
        ]
        where = "".join(
            f" at {file}, line {line}: {linecache.getline(file, line).strip()}"
            for file, line in frames[-1:]
        )
        advice = (
            "Its arguments are NumPy arrays, then rng= and size=."
            if function == "random"
            else "Its arguments are PyTensor tensors: use pm.math functions on them."
        )
        return ModelError(
            f"The {function} of family {self.name!r} failed{where}\n"
            f"{type(error).__name__}: {error}\n{advice}"
        )

    def default_prior(self, name: str, scale: Scale) -> Prior:
        given = _OPTIONAL[name] if name in self.optional else self.priors[name]
        return univariate(given(scale) if callable(given) else given)

    def range(self, name: str, default: Prior | None = None) -> Bounds:
        """The values that a parameter can take."""
        lower, upper = self.bounds.get(name, default.support if default else REAL)
        return float(-np.inf if lower is None else lower), float(np.inf if upper is None else upper)

    def range_by_row(self, name: str, scale: Scale) -> Bounds:
        """The range of a parameter with a formula, less any end that the outcomes set.

        One shift for all rows lies below the least outcome, but a row's own only below its own.
        """
        ends = self.range(name, self.default_prior(name, scale))
        if ends in (REAL, POSITIVE):
            return ends
        smaller = Scale(scale.centre / 2, scale.spread / 2, scale.y / 2)
        halved = self.range(name, self.default_prior(name, smaller))
        lower, upper = np.where(np.equal(ends, halved), ends, REAL).tolist()
        return lower, upper

    def __call__(self, link: str | None = None, **fixed: float) -> "Family":
        """This family with another link, or with parameters fixed.

        Examples
        --------
        >>> probit = cr.families.binomial(link="probit")
        >>> upper_decile = cr.families.asymmetric_laplace(quantile=0.9)
        """
        for name, value in fixed.items():
            self._check_fixed(name, value)
        changed = {k: float(v) for k, v in sorted(fixed.items()) if v != self.constants.get(k)}
        family = self if link in (None, self.link) else _relinked(self, link)
        return _fixed(family, tuple(changed.items())) if changed else family

    def _check_fixed(self, name: str, value: object) -> None:
        if name.startswith("link_") or name in ("threshold", "refcat"):
            raise ModelError(
                f"Credibly does not have brms's {name}=. A parameter with a formula gets a link to "
                "suit its range, thresholds are flexible, and C(y, ref=...) sets the reference."
            )
        if name not in (known := [*self.priors, *self.constants]):
            raise unknown(f"parameter of the {self.name} family called", name, known)
        example = Scale(0.0, 1.0, np.array([1e77]))  # so that no outcome bounds the parameter
        prior = self.default_prior(name, example) if name in self.priors else None
        lower, upper = self.range(name, prior)
        if not (isinstance(value, Real) and lower < float(value) < upper):
            limit = f" and below {upper:g}" if upper < 1e70 else ""
            raise ModelError(f"{name} must be a number above {lower:g}{limit}, not {value!r}.")

    def __repr__(self) -> str:
        fixed = {name: f"{name}={value}" for name, value in self.constants.items()}
        shown = (fixed.get(name, name) for name in self.arguments if name != LINK)
        return f"Family({self.name}({', '.join(shown)}), link={self.link!r})"

    def __reduce__(self) -> tuple:
        import cloudpickle  # unlike pickle, it takes functions from a notebook cell

        state = {f.name: getattr(self, f.name) for f in fields(self)}
        state = {key: dict(v) if isinstance(v, Mapping) else v for key, v in state.items()}
        return _unpickled, (self.token, cloudpickle.dumps(state))


DEFINED: dict[str, Family] = {}  # every family made in this process, by token


def _unpickled(token: str, state: bytes) -> Family:
    return DEFINED.get(token) or Family(**pickle.loads(state))


@cache
def _relinked(family: Family, link: str) -> Family:
    if link not in LINKS:
        raise not_found("link", link, LINKS)
    if (family.support, link) == ("categorical", "logit"):  # as its log odds already are
        return family
    own = family.bounds.get(family.main, LINKS[family.link].range)
    onto, bounds = LINKS[link].range, {**family.bounds, family.main: own}
    fits = link == "identity" or own == onto or (own, link) == (UNIT, "log")
    if own in (REAL, POSITIVE) and link != "identity":
        fits = onto in (REAL, POSITIVE) and not family.log_scale
    if family.categories:
        fits, bounds = LINK in family.arguments and onto == UNIT, {**family.bounds}
    if not fits:
        raise ModelError(f"The {link} link does not suit the {family.name} family.")
    return replace(family, link=link, bounds=bounds, token=f"{family.token}/{link}")


@cache
def _fixed(family: Family, values: tuple[tuple[str, float], ...]) -> Family:
    constants = {**family.constants, **dict(values)}
    priors = {name: prior for name, prior in family.priors.items() if name not in constants}
    return replace(family, priors=priors, constants=constants, token=f"{family.token}/{values}")
