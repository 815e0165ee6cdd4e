"""A model with some terms held at zero, and every other prior as it was."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np

from credibly.design import Rows
from credibly.errors import ModelError, meant, unknown
from credibly.model import Linear, Spec
from credibly.model.parameters import Parameters
from credibly.priors import Lkj, Prior, univariate
from credibly.terms import Block, Fixed, GroupTerm, Term
from credibly.terms.correlation import Correlation
from credibly.terms.group import CentredGroupTerm

_ANY_SCALE = "lognormal(0, 0.1)"
# These hold a correlation within about 0.001 of zero.
NO_CORRELATIONS, _NO_PARTIAL, _NO_CORRELATION = "lkj(1e6)", "beta(1e6, 1e6)", "normal(0, 0.0007)"


class Tested(NamedTuple):
    """What the null model holds at zero."""

    key: str  # of the formula
    labels: tuple[str, ...]  # the priors' keys
    columns: tuple[int, ...] = ()  # of X
    effects: tuple[tuple[int, int | slice], ...] = ()  # varying terms' places, and columns of Z
    scales: tuple[str, ...] = ()  # of its varying parts, which go with it and keep their own priors
    pair: tuple[int, int, int] | None = None  # a varying term's place, and two of its effects


def testable(spec: Spec) -> dict[str, Tested]:
    known: dict[str, Tested] = {}
    for key in spec.design.predictors:
        if linears := [linear for linear in spec.parameters.linears if linear.key == key]:
            known |= _testable(linears)
    return known


def find(spec: Spec, terms: Iterable[object]) -> list[Tested]:
    return named(testable(spec), terms)


def named(known: dict[str, Tested], terms: Iterable[object]) -> list[Tested]:
    found = []
    for term in terms:
        if (name := meant(str(term), known)) is None:
            error = unknown("term to test called", term, known)
            raise ModelError(f"{error} For any other null, give its model in place of a term.")
        found += [known[name]] * (known[name] not in found)
    if len(found) > 1 and any(own.pair for own in found):
        raise ModelError(
            "One correlation among several is tested alone. For all of a grouping's, write cor(g)."
        )
    return found


def _testable(linears: list[Linear]) -> dict[str, Tested]:
    """One formula's terms and sds. An outcome's categories are tested together."""
    first, found = linears[0], {}
    labels = first.predictor.labels
    blocks = {at: own for at, own in enumerate(first.predictor.terms) if isinstance(own, Block)}

    def prefixed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(own.prefix + name for name in names for own in linears)

    def coefficients(term: Fixed, columns: tuple[int, ...]) -> Tested:
        """These, with any varying part that the term declares for them, as a smooth does."""
        own = [labels[column] for column in columns]
        sds = {f"sd({label})" for label in own}
        parts = [at for at, b in blocks.items() if b.source == term.source and sds >= {*b.sd_names}]
        scales = prefixed(sd for at in parts for sd in blocks[at].sd_names)
        effects = tuple((at, slice(None)) for at in parts)
        return Tested(first.key, prefixed(own), columns, effects, scales)

    for term in first.predictor.fixed:
        columns = tuple(range(len(labels))[first.predictor.columns[term.name]])
        if first.priors[columns[0]] is not None:  # thresholds leave no intercept to test
            found[term.name] = coefficients(term, columns)
            found.setdefault(term.source, found[term.name])
            found |= {labels[column]: coefficients(term, (column,)) for column in columns}
    for at, part in blocks.items():
        names = part.sd_names
        for column, name in enumerate(names):
            effect = (at, column if len(names) > 1 else slice(None))  # one sd may serve them all
            found[name] = Tested(first.key, prefixed([name]), effects=(effect,))
        if not isinstance(part, GroupTerm):  # one with a linear part is there already
            found.setdefault(
                part.source, Tested(first.key, prefixed(names), (), ((at, slice(None)),))
            )
    found |= _correlations(linears)
    return {first.prefix * (len(linears) == 1) + name: tested for name, tested in found.items()}


def _correlations(linears: list[Linear]) -> dict[str, Tested]:
    """Each correlation, and each whole matrix of a varying term."""
    first, found = linears[0], {}
    for at, term in enumerate(first.terms):
        bounded = (v for v in term.variables if term.ranges.get(v.labels[0]) == (-1, 1))
        own = {v.name.removeprefix(first.prefix): v for v in bounded if v.name in term.priors}
        matrix = [name for name, v in own.items() if isinstance(term.priors[v.name], Lkj)]
        for name, variable in own.items():
            tested = Tested(first.key, tuple(linear.prefix + name for linear in linears))
            if matrix[:1] == [name]:
                grouping = f"({term.group})" if isinstance(term, GroupTerm) else ""
                found[name.partition("(")[0] + grouping] = tested
            if len(matrix) < 2 or name not in matrix:
                found[name] = tested
            if variable.levels and len(variable.levels) == 1:
                found[f"{name}[{variable.levels[0]}]"] = tested
        if len(matrix) > 1 and len(linears) == 1 and type(term) in (GroupTerm, CentredGroupTerm):
            term = cast(GroupTerm, term)
            whole, pairs = (
                found[f"cor({term.group})"],
                zip(matrix, combinations(range(term.shape[1]), 2), strict=True),
            )
            found |= {name: whole._replace(pair=(at, *pair)) for name, pair in pairs}
    return found


def null_spec(spec: Spec, tested: list[Tested]) -> Spec:
    """The tested parameters stay, cut off from the rows, so that their prior integrates to one.

    Any proper prior will do for them. One of a typical size is the easiest to integrate. A
    correlation cannot be cut off, so a narrow prior holds it.
    """
    if tested[0].pair:
        return _with_one_uncorrelated(spec, tested[0])
    priors: dict[str, str] = {}
    for own in tested:
        if own.columns:
            defaults = spec.defaults.predictors[own.key]
            sizes = defaults.spread / defaults.centring.scales[[*own.columns]]
            pairs = zip(own.labels, sizes.repeat(len(own.labels) // len(sizes)), strict=True)
            priors |= {label: f"normal(0, {size:.6g})" for label, size in pairs}
            priors |= dict.fromkeys(own.scales, _ANY_SCALE)
        elif own.effects:
            priors |= dict.fromkeys(own.labels, _ANY_SCALE)
        else:
            matrix = isinstance(spec.parameters.priors[own.labels[0]], Lkj)
            priors |= dict.fromkeys(own.labels, NO_CORRELATIONS if matrix else _NO_CORRELATION)
    return spec.with_priors(priors)


def null_rows(spec: Spec, rows: Rows, tested: list[Tested]) -> Rows:
    """The rows, changed so that their likelihood does not depend on what is tested."""
    matrices = dict(rows.matrices)
    for key in {own.key for own in tested}:
        own, parts = matrices[key], [part for part in tested if part.key == key]
        linears = [linear for linear in spec.parameters.linears if linear.key == key]
        groups, columns = list(own.arrays), sorted({k for part in parts for k in part.columns})
        for place, effects in (effect for part in parts for effect in part.effects):
            groups[place] = groups[place]._replace(Z=groups[place].Z.copy())
            groups[place].Z[:, effects] = cast(Block, linears[0].terms[place]).origin[effects]
        if pair := parts[0].pair:
            Z = groups[pair[0]].Z
            groups[pair[0]] = groups[pair[0]]._replace(Z=Z[:, _pair_first(pair, Z.shape[1])])
        # Priors are on centred coefficients, whose columns are X @ uncentring. Zero those.
        changes = [linear.uncentring[:, columns] @ linear.centring[columns] for linear in linears]
        if not np.allclose(changes, changes[0]):
            raise ModelError(
                "To test a term, give all of the outcome's categories the same priors."
            )
        matrices[key] = replace(own, X=own.X - own.X @ changes[0], arrays=tuple(groups))
    return replace(rows, matrices=matrices)


# The LKJ prior is the same in any order of the effects. With the tested pair first, its correlation
# is the first of the independent partial correlations, and the others keep their priors.


def _pair_first(pair: tuple[int, int, int], width: int) -> list[int]:
    return list(dict.fromkeys([*pair[1:], *range(width)]))


def _with_one_uncorrelated(spec: Spec, tested: Tested) -> Spec:
    assert tested.pair is not None
    linear = next(own for own in spec.parameters.linears if own.key == tested.key)
    names, priors = cast(Block, linear.terms[tested.pair[0]]).sd_names, spec.parameters.priors
    order = _pair_first(tested.pair, len(names))
    moved = spec.with_priors(
        {k: str(priors[names[at]]) for k, at in zip(names, order, strict=True)}
    )
    given = {field.name: getattr(moved, field.name) for field in fields(moved)}
    return _FirstUncorrelated(**given, matrix=tested.labels[0])


class _FirstAtZero(Correlation):
    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        return univariate(_NO_PARTIAL), *Correlation(self.names, self.width, self.eta).priors[1:]


@dataclass(frozen=True, eq=False)
class _FirstUncorrelated(Spec):
    matrix: str = ""  # the name of its first correlation

    @cached_property
    def parameters(self) -> Parameters:
        def held(term: Any) -> Term:
            own, old = replace(term), term.correlation
            vars(own)["correlation"] = _FirstAtZero(old.names, old.width, old.eta)
            return own

        whole = super().parameters
        linears = (
            replace(own, terms=tuple(held(t) if self.matrix in t.priors else t for t in own.terms))
            for own in whole.linears
        )
        return replace(whole, linears=tuple(linears))
