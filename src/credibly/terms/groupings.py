"""The groups that a bar term has, and which of them each row is in."""

import numpy as np

from credibly.data.factors import Factor, cross, positions
from credibly.errors import ModelError, unknown
from credibly.formula.bars import Bar
from credibly.formula.expressions import bare
from credibly.terms import membership, relations
from credibly.terms.relations import Relation
from credibly.terms.scope import Scope


def name(bar: Bar, stratum: str = "") -> str:
    """As it stands in its parameters' names."""
    if bar.spelt_out:
        return bar.population_source
    names = [node.source if ":" in node.name else node.name for node in map(bare, bar.group)]
    if bar.multiple:
        return f"mm({', '.join(names)})"
    return ":".join([*names, f"{bare(bar.by).name}[{stratum}]"] if bar.by and stratum else names)


def key(bar: Bar, stratum: str = "") -> str:
    """Of the fitted groups in the memory."""
    return f"groups {bar.grouping_source}" + (f" at {bar.by.source} {stratum}" if bar.by else "")


def strata(bar: Bar, scope: Scope) -> list[str]:
    """The levels of `by`, or one blank."""
    if (by := bar.by) is None:
        return [""]
    if scope.memory.learning:
        cells = cross([_factor(bar, scope), scope.factor(by)])
        if len(scope) and len(cells.present()) > len(_factor(bar, scope).present()):
            raise ModelError(
                f"In {bar.source}, each group must have one level of {by.source}, but some have "
                f"several. For an effect at each level, write (0 + {by.source} | "
                f"{bar.grouping_source})."
            )
    return scope.memory.recall(f"groups {by.source}", scope.factor(by).present)


def in_stratum(bar: Bar, scope: Scope, stratum: str) -> np.ndarray:
    assert bar.by is not None
    known = scope.memory.positions(f"groups {bar.by.source}")
    found, unseen = scope.factor(bar.by).recode(known)
    if unseen:
        raise unknown(f"level of {bar.by.name} called", unseen[0], known)
    return found == known[stratum]


def _factor(bar: Bar, scope: Scope) -> Factor:
    if bar.multiple:
        return membership.stacked(bar, scope)
    return cross([scope.factor(node) for node in bar.group])


def _own(bar: Bar, scope: Scope, stratum: str) -> Factor:
    """On the stratum's rows alone."""
    whole = _factor(bar, scope)
    return Factor(whole.codes[in_stratum(bar, scope, stratum)], whole.labels) if bar.by else whole


def fitted(bar: Bar, scope: Scope, stratum: str) -> tuple[str, ...]:
    return tuple(
        scope.memory.recall(key(bar, stratum), lambda: _own(bar, scope, stratum).present())
    )


def levels(bar: Bar, scope: Scope, stratum: str) -> tuple[str, ...]:
    """The fitted groups, and after them any others that its matrix has."""
    found = fitted(bar, scope, stratum)
    if bar.matrix is None:
        return found
    labels = relations.labels_of(bar.matrix.source, scope.matrix(bar.matrix))
    _check_covers(bar, labels, relations.in_order([*set(found) - set(labels)]))
    return *found, *relations.in_order([*set(labels) - set(found)])


def relation(bar: Bar, scope: Scope, levels: tuple[str, ...]) -> Relation | None:
    if bar.matrix is None:
        return None
    return relations.kinship(bar.matrix.source, scope.matrix(bar.matrix), levels, bar.inverse)


def codes(bar: Bar, scope: Scope, stratum: str) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and the labels of the new groups. Another stratum's rows have zero."""
    if bar.matrix:
        known = levels(bar, scope, stratum)
        found, unseen = _factor(bar, scope).recode(positions(known))
        _check_covers(bar, known, unseen)
        return found, []
    found, unseen = _own(bar, scope, stratum).recode(scope.memory.positions(key(bar, stratum)))
    if bar.by:
        own, found = found, np.zeros(len(scope), np.int64)
        found[in_stratum(bar, scope, stratum)] = own
    return found, unseen


def _check_covers(bar: Bar, labels: tuple[str, ...], unseen: list[str]) -> None:
    assert bar.matrix is not None
    relations.check_covers(bar.matrix.source, labels, bar.grouping_source, unseen)
