"""`Model`: a formula, its rows, a family and priors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from credibly import engines
from credibly.design import MAIN, Rows, as_frame
from credibly.engines import joint as joint_engine
from credibly.engines.resolution import resolved
from credibly.errors import check_count, warn
from credibly.families import Family, registry
from credibly.model import Spec, Variable, dependence, display, graph, inference_data
from credibly.model.defaults import Defaults
from credibly.model.joint import (
    display as joint_display,
    graph as joint_graph,
    learning,
    likelihood,
    splitting,
    views,
)
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.splitting import Families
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
        `["y ~ x + (1 | g)", "sigma ~ g"]`. The list may also have several outcomes.
    data
        A pandas, Polars or Arrow table. Rows that miss a value the formula needs are dropped.
    family
        A built-in family's name, or a `Family`; or a list, with one for each outcome.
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
    rescor
        Whether the outcomes' residuals are correlated. By default those of an `mvbind` are.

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
        family: Families = "normal",
        priors: Mapping[str, object] | None = None,
        center: bool = True,
        *,
        matrices: Mapping[str, object] | None = None,
        nonlinear: bool = False,
        rescor: bool | None = None,
    ) -> None:
        learn = partial(Spec.learn, center=bool(center), matrices=matrices)
        if splitting.may_be_joint(formula) or rescor or isinstance(family, list | tuple):
            data, texts = (table := as_frame(data)), splitting.texts_of(formula)
            outcomes = splitting.split(texts, table.columns, family, bool(nonlinear))
            if splitting.is_joint(outcomes) or (rescor and outcomes):
                learnt = learning.learn(texts, outcomes, table, priors, rescor, nonlinear, learn)
                object.__setattr__(self, "__class__", JointModel)
                vars(self).update(zip(("spec", "frame", "rows"), learnt, strict=True))
                return
            family = outcomes[0].family if outcomes else family
        found = registry.find(family)  # type: ignore[arg-type]
        spec, frame, rows = learn(formula, data, found, nonlinear=bool(nonlinear))
        spec, rows = reviewed(spec.with_priors(priors), frame, rows)
        vars(self).update(spec=spec, frame=frame, rows=rows)

    @classmethod
    def of(cls, spec: Spec, frame: pd.DataFrame, rows: Rows | None = None) -> Self:
        """The model with this specification, on rows that its design has already read."""
        model = object.__new__(JointModel if isinstance(spec, Joint) else cls)
        rows = spec.design.rows(frame) if rows is None else rows
        vars(model).update(spec=spec, frame=frame, rows=rows)
        return model

    @classmethod
    def from_fit(cls, idata: xr.DataTree) -> Self:
        """The model that a fit was made from."""
        if inference_data.is_joint(idata):
            return cls.of(*views.stored_model(idata))  # type: ignore[arg-type]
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
        return self.spec.design.general

    @property
    def groups(self) -> tuple[str, ...]:
        """The columns that group the rows in the first formula's varying terms."""
        design, curve = self.spec.design, self.spec.curve
        keys = (MAIN, *design.trees.components, *(curve.parameters if curve else ()))
        varying = (
            term for key, own in design.predictors.items() if key in keys for term in own.groups
        )
        return tuple(dict.fromkeys(name for term in varying for name in term.grouping))

    @property
    def slopes(self) -> tuple[str, ...]:
        """The names of the first formula's coefficients, other than intercepts."""
        linears = (linear for linear in self.spec.parameters.linears if linear.key == MAIN)
        return tuple(label for own in linears for label in own.labels[own.has_intercept :])

    def mi_formulas(self, data: object) -> list[str]:
        """This model's formulas, with `mi()` on each column that has gaps in `data` and allows it.

        Examples
        --------
        >>> cr.Model(model.mi_formulas(table), table)
        """
        return learning.mi_formulas(self.spec, as_frame(data))

    def sections(self) -> dict[str, display.Section]:
        """What printing shows, as tables of text under their headings."""
        return display.sections(self.spec, self.rows)

    def __repr__(self) -> str:
        return display.text_of(self.sections())

    def _repr_html_(self) -> str:
        return display.html_of(self.sections())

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
        blank, chunks = replace(self.rows, y=None), []
        for part in slices(draws, len(blank)):
            some = {name: value[part] for name, value in values.items()}
            if spec.likelihood.parts:
                chunks.append(spec.likelihood.observe(spec.row_inputs(some, blank), rng))
            else:
                chunks.append({"y": dependence.simulate(spec, some, blank, rng)})
        simulated = {key: np.concatenate([own[key] for own in chunks]) for key in chunks[0]}
        predictive = inference_data.simulated_dataset({spec: simulated})
        return self._assembled({"prior": prior, "prior_predictive": predictive})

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
            `"collapsed"`, `"importance"`, `"quadrature"`, `"hmc"`, `"nuts"`, or last `"pymc"`,
            which samples `to_pymc()`.
            `"quadratic"` and `"grid"` are approximations for teaching. `attrs["method"]` and
            `attrs["reason"]` record the choice.
        draws, chains
            The posterior holds `draws` draws for each chain.
        seed
            Repeats a fit. Without one, the seed that was used is in `attrs["seed"]`.
        **options
            `tune` and `target_accept` for HMC, NUTS and PyMC;
            `grid={"Intercept": points}` for the grid.
        """
        seed = whole_seed(seed)
        model, result = self._sampled(method, draws, chains, seed, options)
        for message in result.warnings:
            warn(message)
        parameters = model.spec.parameters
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
        return model._assembled(groups, **attrs)

    def _sampled(self, *request: Any) -> tuple["Model", engines.Result]:
        """Draws, and the model that they are of: a Gaussian process's basis may have grown."""
        spec, rows, result = resolved(
            self.spec, self.frame, self.rows, lambda *own: engines.sample(*own, *request)
        )
        return self.of(spec, self.frame, rows), result

    def _assembled(self, groups: dict[str, xr.Dataset], **attrs: Any) -> xr.DataTree:
        return inference_data.assemble(self.spec, self.frame, self.rows, groups, **attrs)


class JointModel(Model):
    """What `Model` gives for several outcomes, or for predictors under `mi()` or `me()`."""

    spec: Joint  # type: ignore[assignment]
    frame: Mapping[str, pd.DataFrame]  # type: ignore[assignment]
    rows: JointRows  # type: ignore[assignment]

    @cached_property
    def parts(self) -> dict[str, Model]:
        """Each outcome's model by itself, with stand-ins for the values that are unknown."""
        specs = {name: part.spec for name, part in self.spec.parts.items()}
        return {k: Model.of(spec, self.frame[k], self.rows[k].rows) for k, spec in specs.items()}

    def with_spec(self, joint: Joint) -> Self:
        """The same table under a specification of the same outcomes."""
        rows = {k: v.rows_of(self.frame[k], self.rows[k].seen) for k, v in joint.parts.items()}
        return self.of(joint, self.frame, JointRows(rows))  # type: ignore[arg-type]

    def with_priors(self, priors: Mapping[str, object]) -> Self:
        joint, by_part = self.spec.own_priors(priors)
        specs = {}
        for name, own in by_part.items():
            with learning.naming(joint.parts[name]):
                specs[name] = self.parts[name].with_priors(own).spec
        return self.with_spec(joint.with_specs(specs))

    @property
    def formula(self) -> str | list[str]:
        formulas = self.spec.formulas
        return formulas[0] if len(formulas) == 1 else list(formulas)

    @property
    def family(self) -> Family | list[Family]:  # type: ignore[override]
        families = [self.parts[name].family for name in self.spec.outcomes]
        return families[0] if len(families) == 1 else families

    @property
    def data(self) -> pd.DataFrame:
        seen = {name: own.seen for name, own in self.rows.parts.items()}
        return inference_data.joined_frame(self.spec, self.frame, seen)

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(n for own in self.parts.values() for n in own.predictors))

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for own in self.parts.values() for name in own.groups))

    @property
    def slopes(self) -> tuple[str, ...]:
        pairs = zip(self.spec.parts.values(), self.parts.values(), strict=True)
        return tuple(part.joint_name(name) for part, own in pairs for name in own.slopes)

    def sections(self) -> dict[str, display.Section]:
        return joint_display.sections(self.spec, self.rows)

    def to_pymc(self) -> pm.Model:
        return joint_graph.build(self.spec, self.rows)

    def prior_predictive(self, draws: int = 500, seed: Seed = None) -> xr.DataTree:
        joint, rng, draws = self.spec, generator(seed), check_count("draws", draws)
        numbers = 3 * draws * len(self.rows) * len(joint.parts)
        check_memory(numbers, "The prior predictive draws", "Ask for fewer draws.")
        values = joint.parameters.draw(draws, rng)
        true, observed = likelihood.simulate(joint, values, self.rows, rng)
        values |= joint.unknown_values(true, self.rows)
        prior = inference_data.draws_dataset(joint.parameters.variables, values, chains=1)
        simulated = {joint.parts[name].spec: {"y": observed[name]} for name in joint.outcomes}
        predictive = inference_data.simulated_dataset(simulated)
        return self._assembled({"prior": prior, "prior_predictive": predictive})

    def _sampled(self, *request: Any) -> tuple[Model, engines.Result]:
        specs = joint_engine.resolved_specs(self.spec, self.frame, self.rows, seed=request[3])
        model = self.with_spec(self.spec.with_specs(specs)) if specs else self
        return model, joint_engine.sample(model.spec, model.rows, *request)

    def _assembled(self, groups: dict[str, xr.Dataset], **attrs: Any) -> xr.DataTree:
        return inference_data.assemble_joint(self.spec, self.frame, self.rows, groups, **attrs)
