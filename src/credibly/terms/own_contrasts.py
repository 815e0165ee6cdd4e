"""The user's own contrasts: `C(f, [-0.5, 0.5])` and `C(f, M)`."""

from typing import NamedTuple

import numpy as np

from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, bare
from credibly.terms.scope import Scope


class Contrasts(NamedTuple):
    names: tuple[str, ...]
    codes: tuple[tuple[float, ...], ...]  # a column for each name, with a number for each level


def own_contrasts(node: Expression, levels: tuple[str, ...], scope: Scope) -> Contrasts:
    """As in R, too few columns are made up by orthonormal ones, so each level keeps its mean."""
    given = node.args["contrast"]
    names, codes = (_listed if given.op == "list" else _matched)(node, levels, scope)
    spanned = np.column_stack([np.ones(len(levels)), codes])
    sizes = np.linalg.norm(spanned, axis=0)
    if not sizes.all() or np.linalg.matrix_rank(spanned / sizes) < spanned.shape[1]:
        raise ModelError(
            f"The contrasts in {node.source} are redundant among {listing(levels)}. Give at most "
            f"{len(levels) - 1}, none of them constant or a combination of the others."
        )
    rest = np.linalg.qr(spanned, mode="complete").Q[:, spanned.shape[1] :]
    names += tuple(f"rest {k + 1}" for k in range(rest.shape[1]))
    return Contrasts(names, tuple(map(tuple, np.hstack([codes, rest]).T.tolist())))


def _listed(
    node: Expression, levels: tuple[str, ...], scope: Scope
) -> tuple[tuple[str, ...], np.ndarray]:
    """Of two levels, the one with the greater code names the coefficient."""
    given = node.args["contrast"]
    if given.variables or any(own.op == "list" for own in given.operands):
        raise ModelError(
            f"In {node.source}, the list holds one number for each level. Give several contrasts "
            f"as a table: C({bare(node).source}, M), with matrices={{'M': frame}}."
        )
    if len(given.args) != len(levels):
        raise ModelError(
            f"{node.source} has {len(given.args)} codes for {len(levels)} levels. Give one for "
            f"each of {listing(levels, 24)}, in that order."
        )
    codes = np.array([float(scope.number(own)) for own in given.operands])
    return (levels[codes.argmax()] if len(levels) == 2 else "contrast",), codes[:, None]


def _matched(
    node: Expression, levels: tuple[str, ...], scope: Scope
) -> tuple[tuple[str, ...], np.ndarray]:
    given = node.args["contrast"]
    matrix = scope.matrix(given)
    rows, (count, width) = matrix.rows, matrix.values.shape
    if rows is None and "levels" in node.args and count == len(levels):
        rows = levels
    if missing := [level for level in levels if level not in (rows or ())]:
        raise ModelError(
            f"The matrix {given.source} has no row labelled {listing(missing)}. Give a DataFrame "
            f"with a column for each contrast, whose index is the levels {listing(levels, 24)}."
        )
    assert rows is not None
    names = matrix.columns or tuple(str(k + 1) for k in range(width))
    return names, matrix.values[[rows.index(level) for level in levels]].toarray()
