"""The prior over models. It covers the free terms, and is normalised over the allowed models."""

import json
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.averaging.candidates import Candidates, find_term
from credibly.design import MAIN
from credibly.errors import ModelError, unknown
from credibly.formula import expressions
from credibly.formula.functions import arguments
from credibly.formula.tokens import tokenise

_ARGUMENTS = {"uniform": (), "bernoulli": ("p",), "beta_binomial": ("a", "b")}


class ModelPrior(NamedTuple):
    text: str  # as typed; JSON for a probability per term
    odds: np.ndarray  # the log odds of each free term
    by_size: np.ndarray  # added for the number of free terms

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        """Each model's log prior, up to a constant."""
        return masks @ self.odds + self.by_size[masks.sum(axis=1)]


def model_prior_of(given: object, candidates: Candidates) -> ModelPrior:
    odds, sizes = np.zeros(len(candidates)), np.arange(len(candidates) + 1)
    if isinstance(given, Mapping):
        return _per_term(given, candidates)
    name, numbers = _read(given)
    if name == "beta_binomial":
        if not all(0 < number < np.inf for number in numbers):
            raise ModelError(f"In the model prior {given!r}, a and b must be above zero.")
        by_size = special.betaln(numbers[0] + sizes, numbers[1] + sizes[::-1])
        return ModelPrior(str(given), odds, by_size)
    if name == "bernoulli":
        odds += _log_odds(numbers[0], repr(given))
    return ModelPrior(str(given), odds, 0.0 * sizes)


def _read(given: object) -> tuple[str, list[float]]:
    tree = None
    with suppress(ModelError):
        tree = expressions.parse(tokenise(given)) if isinstance(given, str) else None
    if not tree or tree.op not in ("name", "call") or tree.value not in _ARGUMENTS:
        raise unknown("model prior", given, ["uniform", "bernoulli(0.2)", "beta_binomial(1, 1)"])
    name, keys = tree.value, _ARGUMENTS[tree.value]
    bound = arguments(tree, keys)
    numbers = [argument.literal() for argument in (bound or {}).values()]
    if bound is None or [type(number) in (int, float) for number in numbers] != [True] * len(keys):
        form = f"{name}({', '.join(keys)})".removesuffix("()")
        raise ModelError(f"The model prior {given!r} cannot be read. Write {form!r}.")
    return name, numbers


def _per_term(given: Mapping, candidates: Candidates) -> ModelPrior:
    terms, odds = candidates.model.spec.design.predictors[MAIN].fixed, np.zeros(len(candidates))
    for typed, probability in given.items():
        if (name := find_term(typed, terms)) not in candidates.terms:
            raise ModelError(f"{name} is in every model, so take it out of model_prior.")
        odds[candidates.terms.index(name)] = _log_odds(probability, f"for {name}")
    text = json.dumps({str(name): float(probability) for name, probability in given.items()})
    return ModelPrior(text, odds, np.zeros(len(candidates) + 1))


def _log_odds(probability: object, where: str) -> float:
    if not isinstance(probability, Real) or not 0 < float(probability) < 1:
        raise ModelError(
            f"The model prior {where} needs a probability between 0 and 1, not {probability!r}. "
            "Force a term in with always=, or take it out of the formula."
        )
    return float(special.logit(float(probability)))
