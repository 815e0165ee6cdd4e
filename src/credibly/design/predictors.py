"""One linear predictor: its population terms, varying terms and offsets as matrices."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from credibly.design.aliasing import Alias, find_aliases
from credibly.design.records import Matrices, Predictor
from credibly.errors import ModelError
from credibly.formula.algebra import Side
from credibly.formula.expressions import Expression, variables
from credibly.terms import TERMS, Block, Fixed, Groups, GroupTerm, Term
from credibly.terms.codings import Coding, bare
from credibly.terms.fixed import Columns, Interaction, Part, check_size, learn_fixed, matrix
from credibly.terms.scope import Scope


@dataclass(frozen=True)
class Encoder:
    """How rows become the matrices of one linear predictor."""

    predictor: Predictor
    fixed: list[Columns]
    offsets: tuple[Expression, ...]
    width: int  # the columns of X and of every block
    aliases: Mapping[str, Alias]  # the columns of `fixed` that X leaves out

    @classmethod
    def learn(cls, side: Side, scope: Scope, aliases: Mapping[str, Alias]) -> Self:
        calls = {p: TERMS[p[0].op].learn(p[0], scope) for p in side.terms if p and p[0].op in TERMS}
        others = [part for parts in calls.values() for part in parts if isinstance(part, Term)]
        columns = {p: [part for part in parts if part not in others] for p, parts in calls.items()}
        fixed = learn_fixed(side.terms, scope, "Intercept", columns)
        width = sum(len(own.term.labels) for own in fixed)
        width += sum(term.shape[1] for term in others if isinstance(term, Block))
        bars = []
        for bar in side.bars:
            bars.append(GroupTerm.of(bar, scope))
            check_size(width := width + len(bars[-1].labels), len(scope))
        _check_effects(bars)
        offsets = tuple(node.source for node in side.offsets)
        predictor = Predictor(
            _without([own.term for own in fixed], aliases), (*bars, *others), offsets
        )
        return cls(predictor, fixed, side.offsets, width, aliases)

    def matrices(self, scope: Scope, *, groups: bool) -> Matrices:
        """Without `groups`, their terms read no column, and are zero."""
        n = len(scope)
        check_size(self.width, n)
        X = matrix(self.fixed, scope)
        if self.aliases:
            X = np.asfortranarray(X[:, [label not in self.aliases for label in self.labels]])
        offset = np.zeros(n)
        for node in self.offsets:
            offset += scope.number(node.args["x"])
        arrays = (
            Groups.single(np.zeros((n, term.shape[1])))
            if isinstance(term, GroupTerm) and not groups
            else term.read(scope)
            for term in self.predictor.terms
        )
        return Matrices(X, offset, tuple(arrays))

    @property
    def labels(self) -> list[str]:
        """Those of all the formula's columns, left out or not."""
        return [label for built in self.fixed for label in built.term.labels]

    def redundant(self, loose: set[str], scope: Scope) -> dict[str, Alias]:
        """The columns among `loose` that empty cells or nesting leave with nothing of their own."""
        return find_aliases(self.fixed, matrix(self.fixed, scope), loose, scope)

    def unidentified(self, scope: Scope) -> Iterator[tuple[np.ndarray, tuple[str, ...]]]:
        """For each left-out column that some rows would need: those rows, and its variables."""
        if not self.aliases:
            return
        columns = dict(zip(self.labels, matrix(self.fixed, scope).T, strict=True))
        for label, alias in self.aliases.items():
            if not (holds := alias.holds(columns[label], columns)).all():
                involved = {label, *alias.weights}
                trees = (b.term.tree for b in self.fixed if involved.intersection(b.term.labels))
                yield ~holds, variables(node for tree in trees for node in tree)

    def plain_columns(self) -> dict[str, int]:
        """Where X holds a data column's numbers as they are."""
        found, columns = {}, self.predictor.columns
        for built in self.fixed:
            match built:
                case Interaction(parts=[Part(node=Expression(op="column") as node, coding=None)]):
                    found[node.value] = columns[built.term.name].start
        return found

    def codings(self) -> Iterator[tuple[str, str]]:
        """Each factor's name and coding, first where it first appears."""
        for built in (
            *self.fixed,
            *(own for bar in self.predictor.groups for own in bar.coefficients),
        ):
            if isinstance(built, Interaction):
                for part in built.parts:
                    if isinstance(part.coding, Coding):
                        yield bare(part.node).name, part.coding.describe(reduced=part.reduced)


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


def _check_effects(bars: list[GroupTerm]) -> None:
    counts = Counter(
        (frozenset(map(bare, own.bar.group)), label) for own in bars for label in own.labels
    )
    for (group, effect), count in counts.items():
        if count > 1:
            name = ":".join(sorted(node.source for node in group))
            raise ModelError(
                f"The effect ({effect} | {name}) is in the formula twice. A bar term includes an "
                f"intercept unless it starts with 0: write (1 | {name}) + (0 + x | {name})."
            )
