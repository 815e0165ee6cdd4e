"""A model with fewer terms, and its draws as those of the whole."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from credibly.errors import ModelError, ModelWarning
from credibly.model import Spec, Variable
from credibly.model.defaults import Defaults
from credibly.regression import Model

type Draws = dict[str, np.ndarray]


def with_given(spec: Spec, given: Mapping[str, str]) -> Spec:
    """Under those of the user's priors that still name a parameter."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # that a class of parameters is empty
        for key, prior in given.items():
            with suppress(ModelError):
                spec = spec.with_priors({key: prior})
    return spec


def submodel(model: Model, names: Collection[str]) -> Model:
    """The model with only these population terms in its first formula, as if it had been typed."""
    spec, design = model.spec, model.spec.design.with_terms(names)
    frame = model.frame[list(design.variables)]
    rows = design.rows(frame)
    plain = replace(
        spec, design=design, defaults=Defaults.learn(design, rows, spec.family), given={}
    )
    return Model.of(with_given(plain, spec.given), frame, rows)


def by_name(spec: Spec, columns: np.ndarray) -> Draws:
    """Draws with a column for each row of the summary, as variables."""
    values, start = {}, 0
    for variable in spec.parameters.listed:
        own = columns[:, start : (start := start + len(variable.labels))]
        values[variable.name] = own[:, 0] if variable.levels is None else own
    return values


def thinned(count: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Evenly spaced positions among draws. A random start gives each draw the same chance."""
    return (np.arange(wanted) * count + rng.integers(count)) // max(wanted, 1)


def merged(
    variables: Iterable[Variable], size: int, parts: Iterable[tuple[np.ndarray, Draws]]
) -> Draws:
    """Put each part's draws in its places. What a part's model leaves out is exactly zero."""
    values = {v.name: np.zeros((size, *map(len, filter(None, [v.levels])))) for v in variables}
    for places, part in parts:
        for name in part.keys() & values.keys():
            values[name][places] = part[name]
    return values
