"""The specification: all that a fit needs in order to describe itself."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from credibly.design import MAIN, Design, Formulas, Rows
from credibly.errors import ModelError, warn
from credibly.families import Family, registry
from credibly.families.family import TRIALS
from credibly.families.formulas import check_formulas
from credibly.families.likelihood import Likelihood, likelihood_of
from credibly.families.mixtures import Mixture, gated, shares_of
from credibly.families.nonlinear import Nonlinear, with_curve
from credibly.families.supports import SUPPORTS
from credibly.formula.curves import Curve
from credibly.kernels import Tensor
from credibly.model.assign import Assignment
from credibly.model.defaults import Defaults
from credibly.model.forms import check_curve, check_mixture
from credibly.model.parameters import Parameters
from credibly.priors import parse

FORMAT = 2


@dataclass(frozen=True, eq=False)
class Spec:
    design: Design
    family: Family
    center: bool
    defaults: Defaults
    given: Mapping[str, str]  # the user's priors

    @classmethod
    def learn(
        cls,
        formula: str | Sequence[str] | Formulas,
        data: object,
        family: Family,
        center: bool,
        *,
        matrices: Mapping[str, Any] | None = None,
        nonlinear: bool = False,
    ) -> tuple[Self, pd.DataFrame, Rows]:
        """The specification with default priors, the rows that it uses, and their numbers."""
        design, frame, rows = Design.learn(
            formula,
            data,
            outcome=registry.outcome_of(family),
            parameters=family.parameters,
            columns=family.columns,
            normal=family.built_in
            and (family.name, family.link) in (("normal", "identity"), ("lognormal", "identity")),
            matrices=matrices,
            nonlinear=nonlinear,
            components=family.mains if isinstance(family, Mixture) else (),
        )
        family = registry.for_response(family, design.response)
        _check_left_side(design, family)
        check_formulas(design, family)
        check_curve(design, family)
        check_mixture(design, family)
        plain = likelihood_of(family, levels=_levels(design, family))
        plain.check(pd.Series(rows.y, frame.index, name=design.response.name), rows.data)
        return cls(design, family, center, Defaults.learn(design, rows, family), {}), frame, rows

    def __reduce__(self) -> tuple:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def with_priors(self, priors: Mapping[str, object] | None) -> Self:
        """These priors laid over the ones already given."""
        if priors is None:
            return self
        if not isinstance(priors, Mapping):
            raise ModelError(f"priors is a dict such as {{'x': 'normal(0, 1)'}}, not {priors!r}.")
        given = dict(self.given)
        for typed, prior in priors.items():
            key = self._assignment.key_for(typed)
            if key is None:
                warn(f"The prior for {typed!r} is not used: the model has no such parameters.")
            elif getattr(prior, "default", False) and prior == self.parameters.priors.get(key):
                continue  # a default from `model.priors` keeps its centring
            else:
                given[key] = _readable(typed, prior)
        return replace(self, given=given)

    @cached_property
    def likelihood(self) -> Likelihood:
        response, curve = self.design.response, self.curve
        linked = [name for name in self.design.predictors if name in self.family.parameters]
        plain = likelihood_of(
            self.family,
            additions=frozenset(response.additions) - {"weights", TRIALS},
            linked=tuple((name, self.defaults.ranges[name]) for name in linked),
            levels=_levels(self.design, self.family),
            keeps_sigma=response.keeps_sigma,
        )
        if {*linked} & {*shares_of(self.family)}:
            return gated(plain)
        return with_curve(plain, curve) if curve else plain

    @property
    def curve(self) -> Curve | None:
        """The first formula, if it is non-linear. Then no `Linear` is the outcome's predictor."""
        return self.design.trees.curve

    def predictor(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The main parameter on the link scale, from the likelihood's inputs."""
        likelihood = self.likelihood
        if isinstance(self.family, Mixture):
            raise ModelError(
                "A mixture has a linear predictor for each component. Ask for kind='mean', or for "
                f"one of them with parameter={self.family.main!r}."
            )
        if isinstance(likelihood, Nonlinear):
            return likelihood.predictor(inputs)
        return inputs[likelihood.slots[0]]

    @cached_property
    def _assignment(self) -> Assignment:
        return Assignment(self.design, self.likelihood, self.center, self.defaults, self.given)

    @property
    def parameters(self) -> Parameters:
        return self._assignment.parameters

    @property
    def prior_keys(self) -> tuple[str, ...]:
        """Every key that sets a prior of this model."""
        return tuple(self._assignment.keys)

    def check_outcome(self, rows: Rows, index: pd.Index) -> None:
        """Refuse new rows whose outcome the family cannot give."""
        self.likelihood.check(pd.Series(rows.y, index, name=self.design.response.name), rows.data)

    def inputs(self, values: Mapping[str, Tensor], rows: Rows) -> dict[str, Tensor]:
        """The likelihood's slots and scalars, from the variables' draws or tensors by name."""
        parameters = self.parameters
        found = {
            own.slot: own.evaluate(values, rows.matrices[own.key]) for own in parameters.linears
        }
        found |= {name: values[name][..., None] for name in parameters.scalars}
        if parameters.shares:
            found |= {name: values[name][..., None] for name in parameters.shares.names}
        if parameters.thresholds:
            cuts = values[parameters.thresholds[0].name]
            found |= {name: cuts[..., k, None] for k, name in enumerate(self.likelihood.thresholds)}
        return found

    def row_inputs(self, values: Mapping[str, np.ndarray], rows: Rows) -> dict[str, np.ndarray]:
        """All that the likelihood's numeric methods take, for these draws on these rows."""
        found = {name: np.atleast_2d(value) for name, value in self.inputs(values, rows).items()}
        return found | self.likelihood.row_values(rows.y, rows.data)

    @cached_property
    def json(self) -> str:
        return json.dumps(
            {
                "format": FORMAT,
                "design": self.design.to_dict(),
                "family": registry.describe(self.family),
                "center": self.center,
                "defaults": self.defaults.to_dict(),
                "priors": dict(self.given),
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            saved = read_json(text)
            family = registry.recall(saved["family"])
            design, defaults = (
                Design.from_dict(saved["design"]),
                Defaults.from_dict(saved["defaults"]),
            )
            spec = cls(design, family, bool(saved["center"]), defaults, dict(saved["priors"]))
            spec.parameters  # noqa: B018  (read every prior now)
        except ModelError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"This fit's specification is damaged: {error!r}.") from None
        return spec


def _readable(key: object, prior: object) -> str:
    try:
        return str(parse(prior))
    except ModelError as error:
        raise ModelError(f"In the prior for {key!r}: {error}") from None


def read_json(text: str) -> dict[str, Any]:
    """A specification's fields, if this release can read its format."""
    try:
        saved = json.loads(text)
        version = int(saved["format"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ModelError(f"This fit's specification is damaged: {error!r}.") from None
    if version > FORMAT:
        raise ModelError(
            f"This fit has format {version}, from a newer Credibly; this one reads up to format "
            f"{FORMAT}. Upgrade Credibly to open it."
        )
    return saved


def _levels(design: Design, family: Family) -> int:
    levelled = SUPPORTS[family.support].outcome in ("ordered", "categorical")
    return len(design.response.levels or ()) if levelled else 0


def _check_left_side(design: Design, family: Family) -> None:
    name, added = design.response.name, design.response.additions
    if TRIALS in family.arguments and TRIALS not in {*added, *family.columns}:
        raise ModelError(
            f"The {family.name} family needs each row's number of trials. Write "
            f"'{name} | trials(n) ~ ...'."
        )
    if TRIALS in added and TRIALS not in family.arguments:
        raise ModelError(f"The {family.name} family takes no trials(). Use family='binomial'.")
    if "se" in added and "sigma" not in family.parameters:
        raise ModelError(f"se() stands for sigma, which the {family.name} family does not have.")
    if "se" in added and "sigma" in design.predictors and not design.response.keeps_sigma:
        raise ModelError("se() replaces sigma. Write se(s, sigma=True) to model sigma as well.")
    if family.support == "ordered" and all(t.factors for t in design.predictors[MAIN].fixed):
        raise ModelError("An ordered outcome's thresholds are its intercepts: remove the '0 +'.")
