"""Give each parameter its prior: the user's most specific one, or else the default."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from credibly.design import MAIN, Term, Varying
from credibly.errors import ModelError, meant, unknown
from credibly.model.blocks import Block, Shrinkage, cor_names, sd_names
from credibly.model.defaults import CORRELATION, HEAVY
from credibly.model.linear import Linear
from credibly.model.parameters import Parameters
from credibly.priors import (
    POSITIVE,
    REAL,
    UNIT,
    Bounds,
    Horseshoe,
    Lkj,
    Prior,
    Written,
    parse,
    univariate,
)
from credibly.terms.names import INTERCEPT, Variable, dimension_of, escape

if TYPE_CHECKING:
    from credibly.model.spec import Spec

CLASSES = ("slopes", "sd", "cor")
_WANTED = {Prior: "a distribution such as 'normal(0, 1)'", Lkj: "'lkj(eta)'"}


class Assignment:
    """One pass over a model's parameters, which notes every key that could have set a prior."""

    def __init__(self, spec: "Spec", given: Mapping[str, str]) -> None:
        self.spec, self.given = spec, given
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
            wanted = _WANTED[Lkj if kind is Lkj else Prior]
            raise ModelError(f"The prior for {key} cannot be {prior}. Write {wanted}.")
        return cast(P, prior.within(limits, keys[0]) if isinstance(prior, Prior) else prior)

    def _parameters(self) -> Parameters:
        spec, likelihood = self.spec, self.spec.likelihood
        levels = spec.design.response.levels or ()
        slots = [slot for slot in likelihood.slots if slot not in spec.design.predictors]
        prefixes = [f"{level}_" for level in levels[1:]] if slots != [spec.family.main] else [""]
        linears = [self._linear(*pair, MAIN) for pair in zip(slots, prefixes, strict=True)]
        linears += [self._linear(name, f"{name}_", name) for name, _ in likelihood.linked]
        scalars = {
            name: self._choose([name], default, Prior, spec.defaults.ranges[name])
            for name, default in spec.defaults.parameters.items()
            if name in likelihood.scalars
        }
        if not likelihood.thresholds:
            return Parameters(tuple(linears), scalars)
        cuts = Variable(INTERCEPT, tuple(map("{}|{}".format, levels, levels[1:])))
        intercept = univariate(spec.defaults.predictors[MAIN].coefficients[0])
        prior = self._choose([INTERCEPT], HEAVY.format(0, intercept.arguments["sigma"]), Prior)
        return Parameters(tuple(linears), scalars, (cuts, prior))

    def _linear(self, slot: str, prefix: str, key: str) -> Linear:
        spec = self.spec
        predictor, defaults = spec.design.predictors[key], spec.defaults.predictors[key]
        # The categories of an outcome share their formula, and so they share keys.
        prefixes = list(dict.fromkeys([prefix, "" if key == MAIN else prefix]))
        columns = [(term, label) for term in predictor.terms for label in term.labels]
        priors = [
            self._coefficient(prefixes, term, label, default, key)
            for (term, label), default in zip(columns, defaults.coefficients, strict=True)
        ]
        at_means = [
            (prior is not None and prior.default) or (not term.factors and self._centres(prior))
            for (term, _), prior in zip(columns, priors, strict=True)
        ]
        centring = np.where(np.c_[at_means], defaults.centring.matrix, np.eye(len(columns)))
        pairs = zip(predictor.varying, defaults.sds, strict=True)
        blocks = tuple(self._block(prefixes, *pair) for pair in pairs)
        shrinkage = _shrinkage(prefix, priors, defaults.spread / defaults.centring.scales)
        spread = defaults.spread
        return Linear(slot, key, prefix, predictor, (*priors,), centring, spread, blocks, shrinkage)

    def _centres(self, intercept: Written | None) -> bool:
        return self.spec.center or (intercept is None and INTERCEPT not in self.given)

    def _coefficient(
        self, prefixes: list[str], term: Term, label: str, default: str, key: str
    ) -> Written | None:
        spec, family = self.spec, self.spec.family
        if term.factors:
            names = (label, term.name, term.source, "slopes")
            keys = [prefix + name for name in names for prefix in prefixes]
            prior = self._choose(keys, default, Written)
            return self._choose(keys, default, Prior) if isinstance(prior, Lkj) else prior
        if key == MAIN and spec.likelihood.thresholds:
            return None
        limits = family.range(family.main) if key == MAIN and family.link == "identity" else REAL
        alone = len(spec.design.predictors[key].terms) == 1
        if not (spec.center or alone or INTERCEPT not in self.given):
            limits = REAL  # the value at zero may lie outside the parameter's range
        default = "uniform(0, 1)" if limits == UNIT else default
        return self._choose([prefix + label for prefix in prefixes], default, Prior, limits)

    def _block(self, prefixes: list[str], varying: Varying, defaults: tuple[str, ...]) -> Block:
        def keys(names: tuple[str, ...], kind: str) -> list[str]:
            specific = (*names, f"{kind}({varying.group})", kind)
            return [prefix + name for name in specific for prefix in prefixes]

        sds = tuple(
            self._choose(keys((name,), "sd"), default, Prior, POSITIVE)
            for name, default in zip(sd_names("", varying), defaults, strict=True)
        )
        lkj = None
        if pairs := cor_names("", varying):
            lkj = self._choose([*keys(pairs, "cor"), "cor"], CORRELATION, Lkj)
        taken = {term.name for own in self.spec.design.predictors.values() for term in own.terms}
        clash = varying.group in {*taken, *self.spec.family.parameters, INTERCEPT}
        dimension = dimension_of(f"{varying.group}_group") if clash else escape(varying.group)
        return Block(varying, prefixes[0], sds, lkj, dimension)


def _shrinkage(prefix: str, priors: list[Written | None], units: np.ndarray) -> Shrinkage | None:
    shrunk = {column: p for column, p in enumerate(priors) if isinstance(p, Horseshoe)}
    if len(set(shrunk.values())) > 1:
        raise ModelError(
            "Slopes share one horseshoe. Write the same one for each, or key 'slopes'."
        )
    if not shrunk:
        return None
    return Shrinkage(f"{prefix}sd(slopes)", shrunk[min(shrunk)], (*shrunk,), units[[*shrunk]])
