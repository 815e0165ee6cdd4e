"""What a Bayes factor needs of a joint model. A narrow prior holds a tested term at zero."""

from collections.abc import Iterable

import numpy as np

from credibly.checks.nulls import NO_CORRELATIONS, Tested, named, testable
from credibly.errors import ModelError
from credibly.model import Spec
from credibly.model.joint.spec import Joint
from credibly.priors import Lkj, Prior

NARROW = 1e-6  # of a parameter's typical size


def find(joint: Joint, terms: Iterable[object]) -> list[Tested]:
    known, links = dict[str, Tested](), {name for link in joint.links for name in link.names}
    for part in (joint.parts[name] for name in joint.outcomes):
        for name, own in testable(part.spec).items():
            labels, scales = (
                tuple(joint.name_of(part, k) for k in v) for v in (own.labels, own.scales)
            )
            if not (own.pair or links & {*labels}):
                known[joint.name_of(part, name)] = Tested(part.name, labels, scales=scales)
    for link in joint.links:
        whole = getattr(link, "block", None)
        key = f"cor({whole.group})" if whole else "rescor" * link.names[0].startswith("rescor")
        for name in filter(None, [key, *link.names[: len(link.names) == 1]]):
            known[name] = Tested("", (*(known[name].labels if name in known else ()), *link.names))
    return named(known, terms)


def null_spec(joint: Joint, tested: list[Tested]) -> Joint:
    priors, sizes = {}, _typical_sizes(joint)
    for label in (label for own in tested for label in (*own.labels, *own.scales)):
        prior = joint.parameters.priors[label]
        if isinstance(prior, Lkj):
            priors[label] = NO_CORRELATIONS
        elif label in sizes:
            priors[label] = f"normal(0, {NARROW * sizes[label]:.6g})"
        elif isinstance(prior, Prior) and prior.support[0] >= 0 and prior.proper:
            priors[label] = f"lognormal({np.log(NARROW * prior.median):.6g}, 0.1)"
        else:
            raise ModelError(f"To test {label} here, give the model without it in place of a term.")
    return joint.with_priors(priors)


def _typical_sizes(joint: Joint) -> dict[str, float]:
    sizes: dict[str, float] = {}
    for part in joint.parts.values():
        for linear in part.linears:
            defaults = part.spec.defaults.predictors[linear.key]
            own = dict(zip(linear.labels, defaults.spread / defaults.centring.scales, strict=True))
            sizes |= joint.joint_values(part, own)
    return sizes


def unshared_predictors(*specs: Spec | Joint) -> list[Joint | None]:
    """For each of two models, that of its uncertain predictors, unless both model the same columns.

    Its evidence is then taken off, which leaves that of the outcomes given the predictors.
    """
    columns = [{*own.parts} if isinstance(own, Joint) else set() for own in specs]
    return [
        own.only(own.read)
        if isinstance(own, Joint) and own.read and columns[0] != columns[1]
        else None
        for own in specs
    ]


def outcomes(spec: Spec | Joint, predictors: Joint | None) -> dict[str | None, Spec]:
    """Those whose evidence is compared, in an order that two models of the same columns share."""
    if not isinstance(spec, Joint):
        return {None: spec}
    names = spec.main_outcomes if predictors else spec.outcomes
    pairs = [(name, spec.parts[name].spec) for name in names]
    return dict(sorted(pairs, key=lambda own: own[1].design.response.variables))
