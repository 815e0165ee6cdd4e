"""One linear predictor: its population terms, varying terms and offsets as matrices."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from credibly.data.factors import Factor, cross
from credibly.design.aliasing import Alias, find_aliases
from credibly.design.records import Groups, Matrices, Predictor, Term, Varying
from credibly.errors import ModelError, warn
from credibly.formula import limits
from credibly.formula.algebra import Bar, Product, Side
from credibly.formula.expressions import Expression, variables
from credibly.terms.codings import Coding, bare
from credibly.terms.fixed import Interaction, Namer, Part, Smooth, check_size, learn_terms
from credibly.terms.scope import Scope


@dataclass(frozen=True)
class Grouped:
    """A bar term."""

    varying: Varying
    effects: list[Interaction | Smooth]
    group: Product
    key: str  # of its levels in the memory

    @classmethod
    def learn(cls, bar: Bar, scope: Scope, namer: Namer) -> Self:
        effects = learn_terms(bar.effects, scope, namer, intercept="1")
        labels = tuple(label for effect in effects for label in effect.term.labels)
        group = ":".join(node.source for node in bar.group)
        if scope.memory.learning:
            advice = f"For a factor f with many levels, write (1 | {group}) + (1 | {group}:f)."
            limits.within(len(labels), limits.EFFECTS, f"effects in {bar.source:.200}", advice)
        key = f"groups {group}"
        levels = scope.memory.recall(key, lambda: _grouping(bar.group, scope).present())
        names = [bare(node).name for node in bar.group]
        varying = Varying(
            group=":".join(
                bare(node).source if ":" in name else name
                for node, name in zip(bar.group, names, strict=True)
            ),
            effects=labels,
            levels=tuple(levels),
            kind="correlated" if bar.correlated and len(labels) > 1 else "independent",
            variables=frozenset(variables(n for p in (*bar.effects, bar.group) for n in p)),
            source=bar.source,
            grouping=tuple(bare(node).value for node in bar.group if bare(node).op == "column"),
        )
        return cls(varying, effects, bar.group, key)

    def codes(self, scope: Scope) -> tuple[np.ndarray, list[str]]:
        """Each row's group, and the labels of the groups that are new."""
        return _grouping(self.group, scope).recode(scope.memory.positions(self.key))

    def groups(self, scope: Scope) -> Groups:
        return Groups(_matrix(self.effects, scope)[0], self.codes(scope)[0])

    def warn_of_origin(self, scope: Scope) -> None:
        """Warn where zero is further from x's range than that range is wide."""
        for effect in self.effects:
            if isinstance(effect, Smooth) or len(effect.parts) != 1 or effect.term.levels:
                continue
            x, name = scope.column(effect.parts[0].node), effect.term.source
            low, high = float(x.min()), float(x.max())
            if max(low, -high) > high - low > 0:
                warn(
                    f"In {self.varying.source}, the groups' intercepts are those at {name} = 0, "
                    f"far outside its range of {low:g} to {high:g}, and the priors on their sd "
                    f"and correlation apply there. Write center({name}) in its place."
                )


def _grouping(group: Product, scope: Scope) -> Factor:
    return cross([scope.factor(node) for node in group])


def _matrix(
    terms: Sequence[Interaction | Smooth], scope: Scope
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The terms' columns side by side, and the penalised columns of each smooth."""
    widths = [len(built.term.levels or (None,)) for built in terms]
    X, start, penalised = np.empty((len(scope), sum(widths)), order="F"), 0, []
    for built, width in zip(terms, widths, strict=True):
        penalised += built.fill(X[:, start : start + width], scope) or []
        start += width
    return X, penalised


@dataclass(frozen=True)
class Plan:
    """How rows become the matrices of one linear predictor."""

    predictor: Predictor
    terms: list[Interaction | Smooth]
    bars: list[Grouped]
    offsets: tuple[Expression, ...]
    width: int  # the columns of X and of every Z
    aliases: Mapping[str, Alias]  # the columns of `terms` that X leaves out

    @classmethod
    def learn(cls, side: Side, scope: Scope, namer: Namer, aliases: Mapping[str, Alias]) -> Self:
        terms = learn_terms(side.terms, scope, namer, intercept="Intercept")
        curves = [v for built in terms if isinstance(built, Smooth) for v in built.varying]
        width = sum(len(built.term.labels) for built in terms) + sum(len(v.effects) for v in curves)
        bars = []
        for bar in side.bars:
            bars.append(Grouped.learn(bar, scope, namer))
            check_size(width := width + len(bars[-1].varying.effects), len(scope))
        _check_effects(bars)
        predictor = Predictor(
            terms=_without([built.term for built in terms], aliases),
            varying=(*(bar.varying for bar in bars), *curves),
            offsets=tuple(node.source for node in side.offsets),
        )
        return cls(predictor, terms, bars, side.offsets, width, aliases)

    def matrices(self, scope: Scope, *, groups: bool) -> Matrices:
        n = len(scope)
        check_size(self.width, n)
        X, penalised = _matrix(self.terms, scope)
        if self.aliases:
            X = np.asfortranarray(X[:, [label not in self.aliases for label in self.labels]])
        offset = np.zeros(n)
        for node in self.offsets:
            offset += scope.number(node.args["x"])
        if groups:
            shares = [bar.groups(scope) for bar in self.bars]
        else:
            shares = [_ungrouped(np.zeros((n, len(bar.varying.effects)))) for bar in self.bars]
        return Matrices(X, offset, (*shares, *map(_ungrouped, penalised)))

    @property
    def labels(self) -> list[str]:
        """Those of all the formula's columns, left out or not."""
        return [label for built in self.terms for label in built.term.labels]

    def redundant(self, loose: set[str], scope: Scope) -> dict[str, Alias]:
        """The columns among `loose` that empty cells or nesting leave with nothing of their own."""
        return find_aliases(self.terms, _matrix(self.terms, scope)[0], loose, scope)

    def unidentified(self, scope: Scope) -> Iterator[tuple[np.ndarray, tuple[str, ...]]]:
        """For each left-out column that some rows would need: those rows, and its variables."""
        if not self.aliases:
            return
        columns = dict(zip(self.labels, _matrix(self.terms, scope)[0].T, strict=True))
        for label, alias in self.aliases.items():
            if not (holds := alias.holds(columns[label], columns)).all():
                involved = {label, *alias.weights}
                trees = (b.term.tree for b in self.terms if involved.intersection(b.term.labels))
                yield ~holds, variables(node for tree in trees for node in tree)

    def plain_columns(self) -> dict[str, int]:
        """Where X holds a data column's numbers as they are."""
        found, columns = {}, self.predictor.columns
        for built in self.terms:
            match built:
                case Interaction(parts=[Part(node=Expression(op="column") as node, coding=None)]):
                    found[node.value] = columns[built.term.name].start
        return found

    def warn_of_origins(self, scope: Scope) -> None:
        """Varying intercepts are the groups' spread at x = 0, so it matters where zero is."""
        with_intercept = {bar.key for bar in self.bars if "1" in bar.varying.effects}
        for bar in self.bars:
            if bar.key in with_intercept and len(scope):
                bar.warn_of_origin(scope)

    def codings(self) -> Iterator[tuple[str, str]]:
        """Each factor's name and coding, first where it first appears."""
        for built in (*self.terms, *(effect for bar in self.bars for effect in bar.effects)):
            if isinstance(built, Interaction):
                for part in built.parts:
                    if isinstance(part.coding, Coding):
                        yield bare(part.node).name, part.coding.describe(reduced=part.reduced)


def _without(terms: list[Term], aliases: Mapping[str, Alias]) -> tuple[Term, ...]:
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


def _ungrouped(Z: np.ndarray) -> Groups:
    return Groups(Z, np.zeros(len(Z), dtype=np.int64))


def _check_effects(bars: list[Grouped]) -> None:
    counts = Counter(
        (frozenset(map(bare, bar.group)), effect) for bar in bars for effect in bar.varying.effects
    )
    for (group, effect), count in counts.items():
        if count > 1:
            name = ":".join(sorted(node.source for node in group))
            raise ModelError(
                f"The effect ({effect} | {name}) is in the formula twice. A bar term includes an "
                f"intercept unless it starts with 0: write (1 | {name}) + (0 + x | {name})."
            )
