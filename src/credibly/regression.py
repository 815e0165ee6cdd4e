"""`Model`: a formula, its rows, a family and priors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from credibly import engines
from credibly.design import MAIN, Rows
from credibly.errors import check_count, warn
from credibly.families import Family, registry
from credibly.model import Spec, Variable, dependence, display, graph, inference_data
from credibly.model.defaults import Defaults
from credibly.model.review import reviewed
from credibly.priors.prior import Written
from credibly.resources import Seed, check_memory, generator, slices, whole_seed


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Model:
    """A Bayesian regression. It is immutable, and shows its equations and priors when printed.

    Parameters
    ----------
    formula
        As in lme4 and brms, or a list with formulas for other parameters too:
        `["y ~ x + (1 | g)", "sigma ~ g"]`.
    data
        A pandas, Polars or Arrow table. Rows that miss a value the formula needs are dropped.
    family
        A built-in family's name, or a `Family`.
    priors
        Text such as `"normal(0, 5)"`, keyed by a parameter's name or by `"slopes"`, `"sd"` or
        `"cor"`. The rest get scaled defaults.
    center
        Whether your prior on `Intercept` applies at the predictors' means, or else at zero.
    matrices
        Matrices that the formula names, as in `(1 | gr(g, cov=A))`. Their labels are matched to
        the levels.
    nonlinear
        Whether the first formula is arithmetic, in parameters that have formulas of their own.

    Examples
    --------
    >>> kids = cr.datasets.load("kidiq")
    >>> model = cr.Model("kid_score ~ mom_iq", kids, priors={"mom_iq": "normal(1, 5)"})
    >>> idata = model.fit(seed=1)
    """

    spec: Spec
    frame: pd.DataFrame
    rows: Rows

    def __init__(
        self,
        formula: str | Sequence[str],
        data: object,
        family: str | Family = "normal",
        priors: Mapping[str, object] | None = None,
        center: bool = True,
        *,
        matrices: Mapping[str, object] | None = None,
        nonlinear: bool = False,
    ) -> None:
        spec, frame, rows = Spec.learn(
            formula,
            data,
            registry.find(family),
            bool(center),
            matrices=matrices,
            nonlinear=bool(nonlinear),
        )
        spec, rows = reviewed(spec.with_priors(priors), frame, rows)
        vars(self).update(spec=spec, frame=frame, rows=rows)

    @classmethod
    def of(cls, spec: Spec, frame: pd.DataFrame, rows: Rows | None = None) -> Self:
        """The model with this specification, on rows that its design has already read."""
        model = object.__new__(cls)
        rows = spec.design.rows(frame) if rows is None else rows
        vars(model).update(spec=spec, frame=frame, rows=rows)
        return model

    @classmethod
    def from_fit(cls, idata: xr.DataTree) -> Self:
        """The model that a fit was made from."""
        return cls.of(inference_data.specification(idata), inference_data.stored_frame(idata))

    def with_priors(self, priors: Mapping[str, object]) -> Self:
        """This model with `priors` laid over its own, as if `Model` had been given them."""
        spec, rows = self.spec, self.rows
        if spec.design.left_out:  # a prior may identify a column that an empty cell left out
            design = replace(spec.design, aliases={})
            rows = design.rows(self.frame)
            spec = replace(spec, design=design, defaults=Defaults.learn(design, rows, spec.family))
        spec, rows = reviewed(spec.with_priors(priors), self.frame, rows)
        if spec.design.aliases == self.spec.design.aliases:
            spec = replace(self.spec, given=spec.given)  # an update may have moved its centring
        return self.of(spec, self.frame, rows)

    @property
    def formula(self) -> str | list[str]:
        formulas = self.spec.design.formulas
        return formulas[0] if len(formulas) == 1 else list(formulas)

    @property
    def family(self) -> Family:
        return self.spec.family

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the rows and columns used."""
        return self.frame.copy()

    @property
    def priors(self) -> Mapping[str, Written]:
        """Every prior by name. `prior.default` says whether Credibly chose it."""
        return MappingProxyType(self.spec.parameters.priors)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns behind the formulas' population terms."""
        terms = (term for own in self.spec.design.predictors.values() for term in own.fixed)
        return tuple(dict.fromkeys(name for term in terms for name in sorted(term.variables)))

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns that group the rows in the first formula's varying terms."""
        varying = self.spec.design.predictors[MAIN].groups
        return tuple(dict.fromkeys(name for term in varying for name in term.grouping))

    @property
    def slopes(self) -> tuple[str, ...]:
        """The names of the first formula's coefficients, other than intercepts."""
        linears = (linear for linear in self.spec.parameters.linears if linear.key == MAIN)
        return tuple(label for own in linears for label in own.labels[own.has_intercept :])

    def __repr__(self) -> str:
        return display.as_text(self.spec, self.rows)

    def _repr_html_(self) -> str:
        return display.as_html(self.spec, self.rows)

    def to_pymc(self) -> pm.Model:
        """The PyMC model. Its free variables are those of a fit, so PyMC's functions read one.

        Examples
        --------
        >>> pm.sample_posterior_predictive(idata, model=model.to_pymc())
        """
        return graph.build(self.spec, self.rows)

    def prior_predictive(self, draws: int = 500, seed: Seed = None) -> xr.DataTree:
        """Draw parameters from the priors, and outcomes from those, for the model's own rows.

        Returns InferenceData with the groups `prior` and `prior_predictive`, which `summary`,
        `predict`, `ppc` and `plot_ppc` take.
        """
        spec, rng, draws = self.spec, generator(seed), check_count("draws", draws)
        check_memory(draws * len(self.rows), "The prior predictive draws", "Ask for fewer draws.")
        values = spec.parameters.draw(draws, rng)
        prior = inference_data.draws_dataset(spec.parameters.variables, values, chains=1)
        predictive = inference_data.rows_dataset(spec, (1, draws), len(self.rows), outcomes=True)
        simulated = predictive[inference_data.observed_name(spec)].values[0]
        for part in slices(draws, len(self.rows)):
            some = {name: value[part] for name, value in values.items()}
            simulated[part] = dependence.simulate(spec, some, replace(self.rows, y=None), rng)
        groups = {"prior": prior, "prior_predictive": predictive}
        return inference_data.assemble(spec, self.frame, self.rows, groups)

    def fit(
        self,
        method: str = "auto",
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        **options: Any,
    ) -> xr.DataTree:
        """Draw from the posterior, check the draws, and return them as ArviZ InferenceData.

        Parameters
        ----------
        method
            `"auto"` takes the fastest engine that is exact for this model and passes its check:
            `"collapsed"`, `"importance"`, `"nuts"`, or last `"pymc"`, which samples `to_pymc()`.
            `"quadratic"` and `"grid"` are approximations for teaching. `attrs["method"]` and
            `attrs["reason"]` record the choice.
        draws, chains
            The posterior holds `draws` draws for each chain.
        seed
            Repeats a fit. Without one, the seed that was used is in `attrs["seed"]`.
        **options
            `tune` and `target_accept` for NUTS and PyMC;
            `grid={"Intercept": points}` for the grid.
        """
        seed, parameters = whole_seed(seed), self.spec.parameters
        result = engines.sample(self.spec, self.rows, method, draws, chains, seed, options)
        for message in result.warnings:
            warn(message)
        values = result.report(parameters)
        groups = {
            "posterior": inference_data.draws_dataset(parameters.variables, values, chains),
            "sample_stats": inference_data.draws_dataset(
                map(Variable, result.stats), result.stats, chains
            ),
            **result.groups,
        }
        request = json.dumps(
            {"method": method, **options}, default=lambda v: np.asarray(v).tolist()
        )
        attrs = {
            **result.attrs,
            "request": request,
            "seed": seed,
            "warnings": "\n".join(result.warnings),
        }
        return inference_data.assemble(self.spec, self.frame, self.rows, groups, **attrs)
