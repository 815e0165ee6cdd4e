"""Which outcomes, or which links among them, each of the user's priors is for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from credibly.errors import ModelError, meant, unknown, warn
from credibly.model.assign import CLASSES
from credibly.priors import parse

if TYPE_CHECKING:
    from credibly.model.joint.spec import Joint


def sorted_out(
    joint: "Joint", priors: Mapping[str, object] | None, link_keys: Iterable[str]
) -> tuple[dict[str, str], dict[str, dict]]:
    """The links' priors, and each part's under its own keys."""
    if not isinstance(priors, Mapping | None):
        raise ModelError(f"priors is a dict such as {{'x': 'normal(0, 1)'}}, not {priors!r}.")
    keys, links = _keys(joint, link_keys), {}
    by_part: dict[str, dict] = {name: {} for name in joint.parts}
    # A class for all the outcomes gives way to that of one.
    for typed, prior in sorted((priors or {}).items(), key=lambda own: own[0] not in CLASSES):
        if (key := meant(typed, keys)) is None:
            _refuse(joint, typed, keys)
        elif not (getattr(prior, "default", False) and prior == joint.parameters.priors.get(key)):
            for name, own in keys[key]:
                if name is None:
                    links[own] = str(parse(prior))
                else:
                    by_part[name][own] = prior
    return links, by_part


def _keys(joint: "Joint", link_keys: Iterable[str]) -> dict[str, list[tuple[str | None, str]]]:
    """For each key of a prior, the parts that it reaches and their own keys. None is a link.

    A key without an outcome is for the main ones, since a predictor's model has other units.
    """
    found: dict[str, list[tuple[str | None, str]]] = defaultdict(list)
    found |= {key: [(None, key)] for key in link_keys}
    linked, main = {name for link in joint.links for name in link.names}, joint.main_outcomes
    for name, part in joint.parts.items():
        for own in part.spec.prior_keys:
            if (key := joint.name_of(part, own)) not in linked:
                found[key].append((name, own))
    for name in (name for name in main if joint.parts[name].prefix):
        part = joint.parts[name]
        for own in part.spec.prior_keys:
            if own in CLASSES:
                found[own].append((name, own))
            elif len(main) == 1 and joint.name_of(part, own) not in linked:
                for key in (own, part.joint_name(own).removeprefix(part.prefix)):
                    found.setdefault(key, [(name, own)])
    return found


def _refuse(joint: "Joint", typed: object, keys: Iterable[str]) -> None:
    prefixes = ["", *(part.prefix for part in joint.parts.values())]
    if typed not in [prefix + name for prefix in prefixes for name in CLASSES]:
        raise unknown("parameter for the prior", typed, [*joint.parameters.priors, *keys])
    warn(f"The prior for {typed!r} is not used: the model has no such parameters.")
