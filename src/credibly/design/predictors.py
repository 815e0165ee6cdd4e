"""One linear predictor: its population terms, varying terms and offsets as matrices."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from credibly.design.aliasing import Alias
from credibly.design.rows import Matrices
from credibly.errors import ModelError, listing
from credibly.formula.algebra import MULTIPLIED, Side
from credibly.formula.expressions import bare, variables
from credibly.terms import TERMS, Block, Fixed, Groups, GroupTerm, Term
from credibly.terms.codings import Coding
from credibly.terms.errors import Errors
from credibly.terms.fixed import check_size, column_labels, learn_fixed, matrix
from credibly.terms.monotonic import check_placement, split_monotonic, with_shares
from credibly.terms.scope import Scope


@dataclass(frozen=True)
class Predictor:
    """The right side of one formula. The intercept, if any, is the first fixed term."""

    fixed: tuple[Fixed, ...]
    terms: tuple[Term, ...]  # with parameters of their own; those for groups come first
    offsets: tuple[str, ...]  # formula text: `offset(log(t))`
    side: Side = field(compare=False, repr=False)
    whole: list[Fixed] = field(compare=False, repr=False)  # `fixed`, with no column left out
    aliases: Mapping[str, Alias] = field(compare=False, repr=False)  # the columns that are

    @classmethod
    def learn(cls, side: Side, scope: Scope, aliases: Mapping[str, Alias]) -> Self:
        check_placement(side)
        alone = (p for p in side.terms if p and p[0].op in TERMS and p[0].op not in MULTIPLIED)
        calls = {p: TERMS[p[0].op].learn(p[0], scope) for p in alone}
        others = [own for made in calls.values() for own in made if isinstance(own, Term)]
        given = {p: [own for own in made if own not in others] for p, made in calls.items()}
        whole, ranked = split_monotonic(learn_fixed(side.terms, scope, "Intercept", given), scope)
        others += ranked
        _check_errors(others)
        bars, width = [], _width(whole, others)
        for bar in side.bars:
            added = [with_shares(term, ranked) for term in GroupTerm.each(bar, scope)]
            bars += added
            width += sum(len(term.labels) for term in added)
            check_size(width, len(scope))
        _check_effects(bars)
        others.sort(key=lambda term: not isinstance(term, GroupTerm))
        offsets = tuple(node.source for node in side.offsets)
        return cls(_without(whole, aliases), (*bars, *others), offsets, side, whole, aliases)

    @property
    def groups(self) -> list[GroupTerm]:
        return [term for term in self.terms if isinstance(term, GroupTerm)]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return column_labels(self.fixed)

    @property
    def columns(self) -> dict[str, slice]:
        """Where each term lies in the design matrix."""
        ends = np.cumsum([len(term.labels) for term in self.fixed]).tolist()
        spans = zip(self.fixed, ends, strict=True)
        return {term.name: slice(end - len(term.labels), end) for term, end in spans}

    def matrices(self, scope: Scope, *, groups: bool) -> Matrices:
        """Without `groups`, their terms read no column, and are zero."""
        n = len(scope)
        check_size(_width(self.whole, self.terms), n)
        X = matrix(self.whole, scope)
        if self.aliases:
            X = np.asfortranarray(X[:, [k not in self.aliases for k in column_labels(self.whole)]])
        offset = sum((scope.number(node.args["x"]) for node in self.side.offsets), np.zeros(n))
        arrays = (
            Groups.single(np.zeros((n, term.shape[1])))
            if isinstance(term, GroupTerm) and not groups
            else term.read(scope)
            for term in self.terms
        )
        return Matrices(X, offset, tuple(arrays))

    def unidentified(self, scope: Scope) -> Iterator[tuple[np.ndarray, tuple[str, ...]]]:
        """For each left-out column that some rows would need: those rows, and its variables."""
        if not self.aliases:
            return
        columns = dict(zip(column_labels(self.whole), matrix(self.whole, scope).T, strict=True))
        for label, alias in self.aliases.items():
            if not (holds := alias.holds(columns[label], columns)).all():
                involved = (t for t in self.whole if {label, *alias.weights} & {*t.labels})
                yield ~holds, variables(node for term in involved for node in term.tree)

    def codings(self) -> Iterator[tuple[str, str]]:
        """Each factor's name and coding, first where it first appears."""
        varying = (term for bar in self.groups for term in bar.coefficients)
        for own in (own for term in (*self.whole, *varying) for own in term.multipliers):
            if isinstance(own.coding, Coding):
                yield bare(own.node).name, own.coding.describe(reduced=own.reduced)


def _width(fixed: Iterable[Fixed], terms: Iterable[Term]) -> int:
    """The columns of X and of every block."""
    return len(column_labels(fixed)) + sum(t.shape[1] for t in terms if isinstance(t, Block))


def _without(terms: list[Fixed], aliases: Mapping[str, Alias]) -> tuple[Fixed, ...]:
    """The terms less the columns that are left out. One that keeps none goes."""
    if not aliases:
        return tuple(terms)
    owners = {label: term.name for term in terms for label in term.labels}
    gone = [term for term in terms if aliases.keys() >= set(term.labels)]
    kept = []
    for term in terms:
        if term in gone:
            continue
        # A margin that went is there only through the terms that stand in for it.
        within = [term, *(margin for margin in gone if margin.factors < term.factors)]
        lost = [aliases[label] for own in within for label in own.labels if label in aliases]
        leans_on = {owners[label] for alias in lost for label in alias.weights} - {term.name}
        pairs = zip(term.levels or (), term.labels, strict=False)
        levels = tuple(level for level, label in pairs if label not in aliases)
        kept.append(replace(term, levels=levels or None, leans_on=frozenset(leans_on)))
    return tuple(kept)


def _check_errors(terms: Iterable[Term]) -> None:
    if len(sources := [term.source for term in terms if isinstance(term, Errors)]) > 1:
        raise ModelError(
            f"A model has one kind of dependent errors. Keep one of {listing(sources)}; "
            "arma(t, p=, q=) joins ar and ma."
        )


def _check_effects(bars: list[GroupTerm]) -> None:
    counts = Counter(
        (frozenset(map(bare, own.bar.group)), own.variety, label)
        for own in bars
        for label in own.labels
    )
    for (group, _, effect), count in counts.items():
        if count > 1:
            name = ":".join(sorted(node.source for node in group))
            raise ModelError(
                f"The effect ({effect} | {name}) is in the formula twice. A bar term includes an "
                f"intercept unless it starts with 0: write (1 | {name}) + (0 + x | {name})."
            )
