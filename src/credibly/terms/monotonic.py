"""`mo(x)`: an effect that only rises, or only falls, along ordered levels.

With D steps between the levels, a row's value is `b * D * (the shares of the steps below it)`. So b
is the average step (Bürkner and Charpentier 2020).
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from credibly.errors import ModelError
from credibly.formula.algebra import Side
from credibly.formula.expressions import Expression
from credibly.kernels import Tensor
from credibly.priors import UNIT, Dirichlet
from credibly.terms.block import Groups
from credibly.terms.fixed import Fixed, matrix
from credibly.terms.group import GroupTerm
from credibly.terms.ranks import MONOTONIC, levels_of, name_of
from credibly.terms.scaling import column_scale
from credibly.terms.scope import Scope
from credibly.terms.simplex import FLAT, WithShares
from credibly.terms.term import Parameter, Typical, weak_prior


class Ranked(NamedTuple):
    columns: np.ndarray  # (rows, coefficients): what else is multiplied
    ranks: np.ndarray  # (rows, monotonic variables), from zero


def _rise(shares: Tensor, ranks: Tensor, steps: int) -> Tensor:
    """From zero to `steps`. Between two levels it is a straight line."""
    return steps * shares @ (ranks - np.arange(steps)[:, None]).clip(0, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Monotonic(WithShares, function=MONOTONIC, arguments="x id?"):
    """A product with `mo()` in it. As in brms, each of its coefficients has shares of its own."""

    others: Fixed  # the product's columns, without its monotonic variables
    levels: dict[Expression, tuple[str, ...]]  # of each of those

    @classmethod
    def of(cls, product: Fixed, scope: Scope) -> "Monotonic":
        """From the same product with straight lines for its monotonic variables."""
        rest = tuple(own for own in product.multipliers if own.node.op != MONOTONIC)
        return cls(
            source=product.source,
            columns=product.variables,
            others=replace(product, multipliers=rest),
            levels={node: levels_of(node, scope) for node in product.tree if node.op == MONOTONIC},
        )

    @classmethod
    def relearnt(cls, old: Any, learn: Callable[[], Any]) -> Any:
        """Levels that these rows lack keep their steps."""
        new = learn()
        if "range" in old:
            ends = [*old["range"], *new["range"]]
            return {"range": [min(ends), max(ends)]}
        return old if {*new["labels"]} <= {*old["labels"]} else new

    def read(self, scope: Scope) -> Ranked:
        ranks = np.column_stack([scope.column(node) for node in self.levels])
        return Ranked(matrix([self.others], scope), ranks)

    def shares_name(self, label: str, node: Expression) -> str:
        return f"simo({label})" if len(self.levels) == 1 else f"simo({name_of(node)} in {label})"

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        own = self.others
        shares = (
            Parameter(
                self.shares_name(label, node),
                tuple(map("{}|{}".format, levels, levels[1:])),
                UNIT,
                (f"simo({name_of(node)})", "simo"),
                Dirichlet,
                FLAT,
            )
            for label in own.labels
            for node, levels in self.levels.items()
            if len(levels) > 2
        )
        return Parameter(own.name, own.levels, keys=(own.source, "slopes")), *shares

    def defaults(self, arrays: Ranked, typical: Typical) -> tuple[str, ...]:
        lines = arrays.columns.T * arrays.ranks.prod(axis=1)
        scales = [column_scale(line - line.mean()) for line in lines if len(line)]
        return (weak_prior(typical.reach / min(scales, default=1)),)

    def value(self, values: Mapping[str, Tensor], arrays: Ranked) -> Tensor:
        own, parts = self.others, []
        for k, label in enumerate(own.labels):
            slopes = values[own.name]
            part = (slopes if own.levels is None else slopes[..., k])[..., None]
            part = part * arrays.columns[:, k]
            for at, (node, levels) in enumerate(self.levels.items()):
                shares = values.get(self.shares_name(label, node), np.ones(1))
                part = part * _rise(shares, arrays.ranks[:, at], len(levels) - 1)
            parts.append(part)
        return sum(parts[1:], parts[0])

    @property
    def addends(self) -> list[str]:
        return [f"β[{self.prefix}{self.others.name}]·{self.others.name}"]


@dataclass(frozen=True, eq=False, kw_only=True)
class MonotonicGroups(GroupTerm):
    """`(mo(x) | g)`: groups differ in the average step, and have the population's shares."""

    shares: dict[int, tuple[str, int]]  # by effect: its shares' name, and how many there are

    @property
    def restated(self) -> bool:
        return False

    def multipliers(self, values: Mapping[str, Tensor], groups: Groups) -> list[Tensor]:
        found = super().multipliers(values, groups)
        for k, (name, steps) in self.shares.items():
            found[k] = _rise(values[self.prefix + name], found[k], steps)
        return found


def split_monotonic(terms: Sequence[Fixed], scope: Scope) -> tuple[list[Fixed], list[Monotonic]]:
    """The fixed terms without `mo()`, and those with it."""
    ranked = [term for term in terms if any(node.op == MONOTONIC for node in term.tree)]
    return [t for t in terms if t not in ranked], [Monotonic.of(term, scope) for term in ranked]


def with_shares(term: GroupTerm, population: Iterable[Monotonic]) -> GroupTerm:
    """A bar term, whose monotonic effects take their shares from the population's."""
    known, shares = {own.others.tree: own for own in population}, {}
    for effect in term.coefficients:
        if not any(node.op == MONOTONIC for node in effect.tree):
            continue
        if len(effect.tree) > 1 or type(term) is not GroupTerm:
            raise ModelError(
                f"mo() cannot stand in {term.source}. It varies only by itself, in a plain bar "
                "term such as (mo(x) | g)."
            )
        if not (own := known.get(effect.tree)):
            raise ModelError(
                f"{term.source} takes the shares of its steps from the population. Add "
                f"{effect.source} to the formula."
            )
        for parameter in own.parameters[1:]:
            shares[term.labels.index(effect.name)] = parameter.name, len(parameter.levels or ())
    if not shares:
        return term
    state = {field.name: getattr(term, field.name) for field in fields(term)}
    return replace(MonotonicGroups(**state, shares=shares), means=())


def check_placement(side: Side) -> None:
    """Inside a function, `mo(x)` would be taken for the ranks of x."""
    inner = [arg for node in side.expressions() for arg in node.operands]
    inner += [node for bar in side.bars for node in bar.group]
    for node in (part for outer in inner for part in outer.walk() if part.op == MONOTONIC):
        raise ModelError(f"{node.source} cannot stand here. It is a term, or part of a product.")
