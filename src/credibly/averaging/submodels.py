"""Models made from another's parts: with fewer terms, or without its priors."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from credibly.design import MAIN, Predictor
from credibly.errors import ModelError, ModelWarning
from credibly.model import Model
from credibly.priors import REAL
from credibly.spec import Spec, Variable
from credibly.spec.defaults import Defaults

type Draws = dict[str, np.ndarray]


def written(left: str, predictors: Mapping[str, Predictor]) -> list[str]:
    """The formulas that give these predictors."""
    formulas = []
    for key, predictor in predictors.items():
        intercept = any(not term.factors for term in predictor.terms)
        parts = [term.source for term in predictor.terms if term.factors]
        parts += [own.source for own in predictor.varying if own.kind != "smooth"]
        parts = [*dict.fromkeys(parts), *predictor.offsets]
        right = " + ".join((parts or ["1"]) if intercept else ["0", *parts])
        formulas.append(f"{left if key == MAIN else key} ~ {right}")
    return formulas


def with_given(spec: Spec, given: Mapping[str, str]) -> Spec:
    """Under those of the user's priors that still name a parameter."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # that a class of parameters is empty
        for key, prior in given.items():
            with suppress(ModelError):
                spec = spec.with_priors({key: prior})
    return spec


def submodel(model: Model, names: Collection[str]) -> Model:
    """The model with only these population terms in its first formula."""
    spec, main = model.spec, model.spec.design.predictors[MAIN]
    kept = replace(main, terms=tuple(term for term in main.terms if term.name in names))
    formulas = written(spec.design.response.source, spec.design.predictors | {MAIN: kept})
    design = spec.design.rewritten(formulas)
    frame = model.frame[list(design.variables)]
    rows = design.rows(frame)
    plain = replace(
        spec, design=design, defaults=Defaults.learn(design, rows, spec.family), given={}
    )
    return Model.of(with_given(plain, spec.given), frame, rows)


def flattened(spec: Spec) -> Spec:
    """Flat priors on the coefficients, and defaults elsewhere.

    Each slope is then its own top-level parameter, on a column that is only moved to mean zero.
    """
    plain = replace(spec, center=True, given={})
    given = {
        label: "flat"
        for linear in plain.parameters.linears
        for label, prior in zip(linear.labels, linear.priors, strict=True)
        if getattr(prior, "support", None) == REAL
    }
    return replace(plain, given=given)


def parameter_count(model: Model) -> int:
    """Coefficients, family parameters, sds and correlations, whatever their priors."""
    return len(replace(model.spec, given={}).parameters.top)


def by_name(spec: Spec, columns: np.ndarray) -> Draws:
    """Draws with a column for each row of the summary, as variables."""
    values, start = {}, 0
    for variable in spec.parameters.listed:
        own = columns[:, start : (start := start + len(variable.labels))]
        values[variable.name] = own[:, 0] if variable.levels is None else own
    return values


def merged(
    variables: Iterable[Variable], size: int, parts: Iterable[tuple[np.ndarray, Draws]]
) -> Draws:
    """Put each part's draws in its places. What a part's model leaves out is exactly zero."""
    values = {v.name: np.zeros((size, *map(len, filter(None, [v.levels])))) for v in variables}
    for places, part in parts:
        for name in part.keys() & values.keys():
            values[name][places] = part[name]
    return values
