"""Priors from text, in Stan's and brms's spelling and order."""

import inspect
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from pymc.distributions import continuous

from credibly.errors import ModelError, listing
from credibly.formula import expressions
from credibly.formula.expressions import Expression
from credibly.formula.functions import arguments, evaluate, resolve
from credibly.formula.lacking import not_found
from credibly.formula.tokens import tokenise
from credibly.priors.dirichlet import Dirichlet
from credibly.priors.prior import Horseshoe, Lkj, Prior, Written

LONGEST = 300  # characters

# Stan's name -> PyMC's distribution, and its keywords in Stan's order.
_STAN = {
    "normal": ("Normal", ("mu", "sigma")),
    "student_t": ("StudentT", ("nu", "mu", "sigma")),
    "cauchy": ("Cauchy", ("alpha", "beta")),
    "laplace": ("Laplace", ("mu", "b")),
    "double_exponential": ("Laplace", ("mu", "b")),
    "logistic": ("Logistic", ("mu", "s")),
    "uniform": ("Uniform", ("lower", "upper")),
    "exponential": ("Exponential", ("lam",)),
    "gamma": ("Gamma", ("alpha", "beta")),
    "inv_gamma": ("InverseGamma", ("alpha", "beta")),
    "lognormal": ("LogNormal", ("mu", "sigma")),
    "weibull": ("Weibull", ("alpha", "beta")),
    "beta": ("Beta", ("alpha", "beta")),
    "chi_square": ("ChiSquared", ("nu",)),
    "chi_squared": ("ChiSquared", ("nu",)),  # PyMC's spelling
    "half_normal": ("HalfNormal", ("sigma",)),
    "half_cauchy": ("HalfCauchy", ("beta",)),
    "flat": ("Flat", ()),
}
_PYMC = [name for name in continuous.__all__ if name not in ("Interpolated", "PolyaGamma")]


def parse(prior: object) -> Written:
    """Read a prior from text, from a PreliZ distribution, or from another model's `priors`."""
    if isinstance(prior, Written):
        return replace(prior, default=False)
    if type(prior).__module__.startswith("preliz"):
        return _from_preliz(prior)
    if not isinstance(prior, str):
        raise ModelError(f"A prior is text such as 'normal(0, 5)', not {prior!r}.")
    if len(prior) > LONGEST:
        raise ModelError(f"A prior may have {LONGEST} characters; this one has {len(prior)}.")
    return _parse(prior.strip().replace("−", "-"))


def univariate(text: str) -> Prior:
    """Read a prior for one number."""
    prior = parse(text)
    if not isinstance(prior, Prior):
        raise ModelError(f"Expected a distribution such as 'normal(0, 1)', not {prior}.")
    return prior


def _from_preliz(distribution: Any) -> Prior:
    """PyMC's distribution of the same name, if it proves to have the same density."""
    name = type(distribution).__name__
    if not getattr(distribution, "is_frozen", False):
        raise ModelError(f"Give the PreliZ distribution {name} its parameters.")
    given = distribution.params_dict if name in _PYMC else {}
    if given and all(np.ndim(value) == 0 for value in given.values()):
        if name == "AsymmetricLaplace":  # PreliZ's b is a scale, and PyMC's a rate
            given = given | {"b": 1 / given["b"]}
        numbers = (f"{key}={value}" for key, value in given.items() if not np.isinf(value))
        prior = univariate(f"{name}({', '.join(numbers)})")
        points = prior.sample[[40, 600, 1900, 3300, 3960]]
        if np.allclose(prior.logp(points), distribution.logpdf(points), atol=1e-4):
            return prior
    raise ModelError(
        f"This PreliZ {name} is not a continuous PyMC distribution of one number. Write the prior "
        "as text, such as 'gamma(2, 0.1)' or 'TruncatedNormal(mu=0, sigma=1, lower=0)'."
    )


@lru_cache(maxsize=1024)
def _parse(text: str) -> Written:
    call = _call(text)
    name, named = call.value.removeprefix("pm."), {key for key in call.args if not key.isdigit()}
    key, in_order = name.lower().replace("_", ""), len(named) < len(call.args)
    if key in ("lkj", "lkjcorr", "lkjcorrcholesky"):
        return Lkj(text, _positive(text, _in_order(call, ("eta",)))["eta"])
    if key == "dirichlet" and call.args:
        given = _positive(text, {place: float(arg.value) for place, arg in call.args.items()})
        return Dirichlet(text, tuple(given.values()))
    if key == "horseshoe":
        given = _by_name(call, ["scale", "slab", "df"])
        return Horseshoe(text, default=False, **_positive(text, given))
    stan = {spelling.replace("_", ""): meaning for spelling, meaning in _STAN.items()}
    pymc = {spelling.lower(): spelling for spelling in _PYMC}
    if key in stan and (in_order or named <= set(stan[key][1]) or key not in pymc):
        distribution, given = stan[key][0], _in_order(call, stan[key][1])
    elif key in pymc:
        keywords = inspect.signature(getattr(continuous, pymc[key]).dist).parameters
        known = [word for word in keywords if word not in ("args", "kwargs", "size")]
        distribution, given = pymc[key], _by_name(call, known)
    else:
        known = [*_STAN, "lkj", "dirichlet", "horseshoe", *_PYMC]
        raise not_found("prior distribution", name, known)
    if distribution == "HalfFlat":
        return Prior(text, "Flat", limits=(0.0, np.inf))
    return _checked(Prior(text, distribution, tuple(given), tuple(given.values())))


def _call(text: str) -> Expression:
    """The distribution's name, with a finite number as each argument's `value`."""
    try:
        call = expressions.parse(tokenise(text))
        listed = [arg for arg in call.operands if arg.op == "list" or arg.value == "c"]
        if len(call.args) == len(listed) == 1 and str(call.value).lower() == "dirichlet":
            call = replace(call, args=listed[0].args)  # as in R's dirichlet(c(2, 1, 1))
        args = {
            key: replace(arg, value=_number(resolve(arg, ()))) for key, arg in call.args.items()
        }
        if call.op in ("name", "call"):
            return replace(call, args=args)
    except ModelError:
        pass
    raise ModelError(
        f"The prior {text!r} cannot be read. Write a name and finite numbers, with decimal "
        "points: 'normal(0, 2.5)'."
    )


def _number(node: Expression) -> np.ndarray:
    if not np.isfinite(value := evaluate(node, _number).astype(np.float64)):
        raise ModelError(f"{node.source} is not finite.")
    return value


def _in_order(call: Expression, keys: tuple[str, ...]) -> dict[str, float]:
    given = arguments(call, keys)
    if given is None or len(given) < len(keys):
        bounded = {"lb", "ub", "lower", "upper"} & (set(call.args) - set(keys))
        hint = " For bounds, write TruncatedNormal(mu=0, sigma=1, lower=0)." * bool(bounded)
        raise ModelError(f"The prior {call.source!r} takes the numbers ({', '.join(keys)}).{hint}")
    return {key: float(arg.value) for key, arg in given.items()}


def _by_name(call: Expression, keys: list[str]) -> dict[str, float]:
    if not set(call.args) <= set(keys):
        raise ModelError(f"Name the numbers in the prior {call.source!r}, from {listing(keys)}.")
    return {key: float(arg.value) for key, arg in call.args.items()}


def _positive(text: str, given: dict[str, float]) -> dict[str, float]:
    if any(value <= 0 for value in given.values()):
        raise ModelError(f"The numbers in the prior {text!r} must be above zero.")
    return given


def _checked(prior: Prior) -> Prior:
    """Let PyMC judge the numbers: a valid distribution has a finite density somewhere."""
    lower, upper = prior.support
    points = np.array([*prior.values, 0.5, 1.0, lower + 1, lower / 2 + upper / 2])
    try:
        valid = lower < upper and np.isfinite(prior.whole("logp", points)).any()
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ModelError(f"The prior {prior.text!r} is incomplete: {error}") from None
    if not valid:
        raise ModelError(
            f"The numbers in the prior {prior.text!r} are not valid for "
            f"({', '.join(prior.keywords)}). Scales, rates and shapes must be above zero, and a "
            "lower end below the upper."
        )
    return prior
