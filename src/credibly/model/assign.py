"""Give each parameter its prior: the user's most specific one, or else the default."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from credibly.design import MAIN, Design
from credibly.errors import ModelError, meant, unknown
from credibly.families.likelihood import Likelihood
from credibly.families.mixtures import SHARE, Mixture, shares_of
from credibly.formula.specific import SPECIFIC
from credibly.model.defaults import Defaults, PredictorDefaults
from credibly.model.linear import Linear
from credibly.model.ordering import Ordering
from credibly.model.parameters import Parameters
from credibly.priors import (
    REAL,
    UNIT,
    Bounds,
    Dirichlet,
    Lkj,
    Prior,
    Written,
    parse,
    univariate,
)
from credibly.terms import Fixed, Term
from credibly.terms.horseshoe import Shrinkage
from credibly.terms.names import INTERCEPT, Variable
from credibly.terms.sharing import arranged
from credibly.terms.simplex import FLAT, Shares
from credibly.terms.term import WIDTH, weak_prior

CLASSES = ("slopes", "sd", "cor")
_WANTED: dict[type, str] = {Lkj: "'lkj(eta)'", Dirichlet: "'dirichlet(1)' or 'dirichlet(2, 1, 1)'"}


class Assignment:
    """One pass over a model's parameters, which notes every key that could have set a prior."""

    def __init__(
        self,
        design: Design,
        likelihood: Likelihood,
        center: bool,
        defaults: Defaults,
        given: Mapping[str, str],
    ) -> None:
        self.design, self.likelihood, self.center = design, likelihood, center
        self.defaults, self.given = defaults, given
        self.components, curve = design.trees.components, design.trees.curve
        self.nonlinear = curve.parameters if curve else ()
        self.keys: dict[str, None] = {}
        self.parameters = self._parameters()

    def key_for(self, typed: object) -> str | None:
        """The key that the user meant, or None for a class that this model lacks."""
        if (key := meant(typed, self.keys)) or typed in CLASSES:
            return key
        raise unknown("parameter for the prior", typed, [*self.parameters.priors, *self.keys])

    def _choose[P](self, keys: list[str], default: str, kind: type[P], limits: Bounds = REAL) -> P:
        self.keys |= dict.fromkeys(keys)
        key = next((key for key in keys if key in self.given), None)
        prior = parse(self.given[key]) if key else replace(parse(default), default=True)
        if not isinstance(prior, kind):
            wanted = _WANTED.get(kind, "a distribution such as 'normal(0, 1)'")
            raise ModelError(f"The prior for {key} cannot be {prior}. Write {wanted}.")
        return cast(P, prior.within(limits, keys[0]) if isinstance(prior, Prior) else prior)

    def _parameters(self) -> Parameters:
        likelihood = self.likelihood
        levels = self.design.response.levels or ()
        others = {slot: name for name, _ in likelihood.linked for slot in likelihood.slots_of(name)}
        slots = [slot for slot in likelihood.slots if slot not in others]
        prefixes = (
            [f"{level}_" for level in levels[1:]] if slots != [likelihood.family.main] else [""]
        )
        prefixes = [f"{name}_" for name in self.components[:1]] or prefixes
        linears = [self._linear(*pair, MAIN) for pair in zip(slots, prefixes, strict=True)]
        between = tuple(map("{}|{}".format, levels, levels[1:])) if likelihood.thresholds else ()
        specific = dict(zip(likelihood.slots_of(SPECIFIC), between, strict=False))
        linears += [
            self._specific(slot, specific[slot])
            if key == SPECIFIC and key in likelihood.family.optional
            else self._linear(slot, f"{key}_", key)
            for slot, key in others.items()
        ]
        linears = self._arranged(linears)
        scalars = {
            name: self._choose(self._names(name), default, Prior, self.defaults.ranges[name])
            for name, default in self.defaults.parameters.items()
            if name in likelihood.scalars and name not in shares_of(likelihood.family)
        }
        if not likelihood.thresholds:
            shares, ordering = self._shares(), self._ordering(linears)
            return Parameters(tuple(linears), scalars, shares=shares, ordering=ordering)
        cuts = Variable(INTERCEPT, between)
        intercept = univariate(self.defaults.predictors[MAIN].coefficients[0])
        prior = self._choose([INTERCEPT], weak_prior(intercept.arguments["sigma"] / WIDTH), Prior)
        return Parameters(tuple(linears), scalars, (cuts, prior), likelihood.family.rising)

    def _names(self, scalar: str) -> list[str]:
        """`sigma` sets the prior of each component's sigma."""
        family = self.likelihood.family
        return [scalar, family.owners[scalar][1]] if isinstance(family, Mixture) else [scalar]

    def _shares(self) -> Shares | None:
        names = tuple(k for k in shares_of(self.likelihood.family) if k in self.likelihood.scalars)
        if not names:
            return None
        priors = {SHARE: self._choose([SHARE], FLAT, Dirichlet).of(len(names), SHARE)}
        return Shares(source=SHARE, columns=frozenset(), priors=priors, names=names)

    def _ordering(self, linears: list[Linear]) -> Ordering | None:
        """A mixture has one even if it is empty, since no engine may take it for a plain family."""
        if not isinstance(family := self.likelihood.family, Mixture):
            return None
        rising = (own for own in linears if own.slot in family.in_order)
        intercepts = {own.labels[0]: cast(Prior, own.priors[0]) for own in rising}
        return Ordering(source=family.name, columns=frozenset(), intercepts=intercepts)

    def _scaled_by_intercept(self, key: str) -> PredictorDefaults:
        """The data do not show a non-linear parameter's size, but its intercept's prior does."""
        predictor, defaults = self.design.predictors[key], self.defaults.predictors[key]
        columns = [(term, label) for term in predictor.fixed for label in term.labels]
        intercepts = [
            self._coefficient([f"{key}_"], *own, "flat", key)
            for own in columns[defaults.centring.constant]
        ]
        samples = [own.sample for own in intercepts if isinstance(own, Prior) and own.proper]
        if not samples:
            return defaults.nonlinear(predictor, None)
        low, middle, high = np.quantile(samples, [0.16, 0.5, 0.84])
        return defaults.nonlinear(predictor, max(high - low, abs(middle)) / 2)

    def _specific(self, slot: str, cut: str) -> Linear:
        """The `cs()` terms' coefficients at one threshold, which takes their intercept's place."""
        linear = self._linear(slot, f"{SPECIFIC}[{cut}]_", SPECIFIC, cut)
        fixed = tuple(
            replace(term, name=f"{SPECIFIC}({term.name})[{cut}]") if term.factors else term
            for term in linear.predictor.fixed
        )
        return replace(linear, prefix="", predictor=replace(linear.predictor, fixed=fixed))

    def _arranged(self, linears: list[Linear]) -> list[Linear]:
        """With the group terms that share their effects' covariance joined."""
        met = arranged(
            {own.slot: own.terms for own in linears},
            lambda keys: self._choose(keys, "lkj(2)", Lkj),
            self.defaults.rows if self.likelihood.normal_scale else 0,
            not self.design.response.additions,
        )
        return [replace(own, terms=met[own.slot]) for own in linears]

    def _linear(self, slot: str, prefix: str, key: str, cut: str = "") -> Linear:
        predictor, defaults = self.design.predictors[key], self.defaults.predictors[key]
        if key in self.nonlinear:
            defaults = self._scaled_by_intercept(key)
        # An outcome's categories, and a mixture's components, share their formula and their keys.
        prefixes = list(dict.fromkeys([prefix, "" if key in (MAIN, *self.components) else prefix]))
        columns = [(term, label) for term in predictor.fixed for label in term.labels]
        priors = [
            self._specific_coefficient(cut, term, label, default)
            if cut
            else self._coefficient(prefixes, term, label, default, key)
            for (term, label), default in zip(columns, defaults.coefficients, strict=True)
        ]
        at_means = [
            (prior is not None and prior.default) or (not term.factors and self._centres(prior))
            for (term, _), prior in zip(columns, priors, strict=True)
        ]
        centring = np.where(np.c_[at_means], defaults.centring.matrix, np.eye(len(columns)))
        pairs = zip(predictor.terms, defaults.terms, strict=True)
        terms = tuple(self._bound(prefixes, *pair) for pair in pairs)
        shrinkage = Shrinkage.of(prefix, priors, defaults.spread / defaults.centring.scales)
        spread = defaults.spread
        return Linear(slot, key, prefix, predictor, (*priors,), centring, spread, terms, shrinkage)

    def _specific_coefficient(
        self, cut: str, term: Fixed, label: str, default: str
    ) -> Prior | None:
        call = f"{SPECIFIC}({term.name})"
        keys = [f"{call}[{cut}]{label.removeprefix(term.name)}", f"{call}[{cut}]", call, "slopes"]
        return self._choose(keys, default, Prior) if term.factors else None

    def _centres(self, intercept: Written | None) -> bool:
        return self.center or (intercept is None and INTERCEPT not in self.given)

    def _coefficient(
        self, prefixes: list[str], term: Fixed, label: str, default: str, key: str
    ) -> Written | None:
        family, whole = self.likelihood.family, [key] * (key in self.nonlinear)
        if term.factors:
            names = (label, term.name, term.source, "slopes")
            keys = [prefix + name for name in names for prefix in prefixes] + whole
            prior = self._choose(keys, default, Written)
            joint = isinstance(prior, Lkj | Dirichlet)
            return self._choose(keys, default, Prior) if joint else prior
        if key == MAIN and self.likelihood.thresholds:
            return None
        limits = family.predictor_range if key == MAIN else REAL
        alone = len(self.design.predictors[key].fixed) == 1
        if not (self.center or alone or INTERCEPT not in self.given):
            limits = REAL  # the value at zero may lie outside the parameter's range
        default = "uniform(0, 1)" if limits == UNIT else default
        return self._choose([prefix + label for prefix in prefixes] + whole, default, Prior, limits)

    def _bound(self, prefixes: list[str], term: Term, learnt: tuple[str, ...]) -> Term:
        priors, defaults = {}, iter(learnt)
        for own in (parameter for parameter in term.parameters if not parameter.sd):
            names = own.keys if own.name in own.keys else (own.name, *own.keys)
            keys = [prefix + name for name in names for prefix in prefixes]
            # These have no units, so they reach into any formula.
            keys += ["cor"] * (own.kind is Lkj) + ["simo"] * ("simo" in own.keys)
            priors[own.name] = self._choose(
                keys, own.default or next(defaults), own.kind, own.bounds
            )
        fixed = (
            own.name for predictor in self.design.predictors.values() for own in predictor.fixed
        )
        taken = frozenset([*fixed, *self.likelihood.family.parameters, INTERCEPT])
        return term.bound(prefixes[0], priors, taken)
