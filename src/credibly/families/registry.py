"""Find a family by its name, and by the fingerprint that a fit keeps in place of its function."""

from functools import cache
from typing import Any

import numpy as np

from credibly.design import Outcome, Response
from credibly.errors import ModelError, unknown
from credibly.families.builtin import BUILT_IN
from credibly.families.family import DEFINED, TRIALS, Family
from credibly.families.hazards import with_knots
from credibly.families.likelihood import likelihood_of
from credibly.families.mixtures import Mixture, mixed, mixture_of, read_mixture
from credibly.families.supports import SUPPORTS
from credibly.formula import expressions
from credibly.formula.lacking import is_lacking, not_found
from credibly.formula.tokens import tokenise


def find(family: str | Family) -> Family:
    """The family itself, the built-in one of that name, or else the newest of that name.

    A name may have its link and fixed parameters after it, as in `"student_t(log, nu=4)"`.
    """
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise ModelError(f"A family is a name or a cr.Family, not {family!r}.")
    if family.replace(" ", "").startswith("mixture("):
        return read_mixture(family, find)
    known = {f.name: f for f in DEFINED.values() if "/" not in f.token} | BUILT_IN
    found = known.get(family) or BUILT_IN.get(_built_in_name(family))
    if found is None and "(" in family:
        return _called(family)
    if found is None:
        lacking = _built_in_name(family)
        raise not_found("family", lacking if is_lacking("family", lacking) else family, known)
    return found


def _called(text: str) -> Family:
    call = expressions.parse(tokenise(text))
    if call.op != "call" or "(" in call.value or any(key.isdigit() for key in [*call.args][1:]):
        raise ModelError(f"Cannot read the family {text!r:.200}. Write student_t(link=log, nu=4).")
    given = {"link" if key == "0" else key: arg for key, arg in call.args.items()}
    link = given.pop("link", None)
    fixed = {key: arg.literal() for key, arg in given.items()}
    return find(call.value)(str(link.value or link.source) if link else None, **fixed)


def mixture(*components: str | Family, nmix: Any = 1, order: bool = True) -> Family:
    """A mixture of families, with `nmix` copies of each. Their intercepts rise if `order`.

    Examples
    --------
    >>> two = cr.families.mixture("normal", cr.families.student_t(nu=4))
    """
    return mixed([find(own) for own in components], nmix, order)


def _built_in_name(typed: str) -> str:
    """brms's spellings are understood too."""
    name = typed.strip().lower().replace("negbinomial", "negative_binomial").replace(".", "_")
    name = name.replace("asym_laplace", "asymmetric_laplace")
    return "student_t" if name == "student" else name


def outcome_of(family: Family) -> Outcome:
    """How to read the outcome's column. A binomial's is binary unless the formula has trials()."""
    if family.parts or family.knots:
        return "parts" if family.parts else "survival"
    return "binary" if _is_binomial(family) else SUPPORTS[family.support].outcome


def for_response(family: Family, response: Response) -> Family:
    """The family, but a binomial without trials() is a Bernoulli, as in R's glm.

    A baseline hazard gets the number of knots that were placed for it.
    """
    if family.knots:
        return with_knots(response.knots)
    if not _is_binomial(family) or TRIALS in response.additions:
        return family
    levels = set(response.levels or ())
    counts = levels != {"0", "1"} and all(level.isdecimal() for level in levels)
    return family if counts else BUILT_IN["bernoulli"](family.link)


def _is_binomial(family: Family) -> bool:
    return family.built_in and family.name == "binomial"


def describe(family: Family) -> dict[str, Any]:
    """What a fit records of its family."""
    if isinstance(family, Mixture):
        parts = [describe(own) for own in family.components]
        return {"name": family.name, "components": parts, "order": family.order}
    if family.knots:
        return {"name": family.name, "knots": len(family.knots)}
    built_in = family.built_in
    fingerprint = None if built_in else [f"{value:.10g}" for value in _fingerprint(family)]
    found = {"name": family.name, "link": family.link, "fingerprint": fingerprint}
    return found | ({"constants": dict(family.constants)} if built_in else {})


def recall(description: dict[str, Any]) -> Family:
    """The family that `describe` described, which must be defined in this process."""
    if "components" in description:
        return mixture_of(tuple(map(recall, description["components"])), bool(description["order"]))
    if "knots" in description:
        return with_knots(int(description["knots"]))
    name, link, fingerprint = (description[key] for key in ("name", "link", "fingerprint"))
    if fingerprint is None:
        if name not in BUILT_IN:
            raise unknown("built-in family", name, BUILT_IN)
        return BUILT_IN[name](link, **description.get("constants", {}))
    recorded = np.array(fingerprint, dtype=float)
    namesakes = [family for family in reversed(DEFINED.values()) if family.name == name]
    for family in namesakes:
        if family.link == link and _matches(family, recorded):
            return family
    problem = "has changed since this fit was made" if namesakes else "is not defined here"
    raise ModelError(
        f"The family {name!r} {problem}. A fit cannot hold a function: run the cr.Family(...) "
        f"that it was fitted with, under the {link} link, or fit the model again."
    )


def _matches(family: Family, recorded: np.ndarray) -> bool:
    """Far in a tail, the recorded density may have underflowed where today's does not."""
    try:
        found = _fingerprint(family)
        unreliable = ~(recorded < np.inf) | (np.maximum(found, recorded) < -20)
    except ValueError:  # a broken namesake is no match
        return False
    return bool((unreliable | np.isclose(found, recorded, rtol=1e-6, atol=1e-9)).all())


@cache
def _fingerprint(family: Family) -> np.ndarray:
    """The log density at fixed points of many sizes.

    Numbers outlast a change of Python or PyMC, which a hash of the code or the graph would not.
    These points are part of the file format.
    """
    likelihood = likelihood_of(family, levels=3 if family.categories else 0)
    count = 96
    size = np.resize([1.0, 1.0, 10.0, 1.0, 300.0, 1e4], count)

    def wave(index: int) -> np.ndarray:
        return (np.arange(1, count + 1) * np.sqrt(2.0 + 3 * index + index**2) + 0.1) % 1

    y = size * np.resize([1.0, 1.0, 1.0, 3.0, -1.0], count) * wave(0)
    y = np.where(np.arange(count) % 7 < 3, np.round(y), y)
    if likelihood.discrete:
        y = np.round(y) % 3 if family.categories else np.round(y)
    values = {"y": y}
    for index, name in enumerate([*likelihood.slots, *likelihood.scalars, *likelihood.data], 1):
        values[name] = wave(index) * np.where(np.arange(count) % 11 < 6, size, 1.0)
    for index, name in enumerate(likelihood.thresholds):
        values[name] = wave(index) + index
    if family.link != "identity":
        values[likelihood.slots[0]] = np.log(values[likelihood.slots[0]])
    values |= {name: np.arange(count) % 2 for name in likelihood.observed}
    if "trials" in values:
        values["trials"] = np.round(np.abs(y) + 3 * values["trials"])
    return likelihood.logp({name: value[None] for name, value in values.items()})[0]
