"""A model's formulas and family, as trees that a mend changes."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import pandas as pd

from credibly.design import MAIN, Formulas
from credibly.errors import ModelError, ModelWarning
from credibly.families import Family, registry
from credibly.families.builtin import BUILT_IN
from credibly.families.mixtures import Mixture
from credibly.formula import expressions
from credibly.formula.algebra import Bar, Product, Side
from credibly.formula.expressions import Expression
from credibly.formula.functions import resolve
from credibly.formula.left_side import parse_left
from credibly.formula.tokens import tokenise
from credibly.regression import Model

SCATTER = ("sigma", "shape", "phi", "alpha", "kappa", "disc")
_INTERCEPT = Side(((),), (), ())


def scatter_of(family: Family) -> str | None:
    """The parameter that sets the scatter. A user's family is taken to list it first."""
    own = () if family.built_in or isinstance(family, Mixture) else family.parameters
    return next((name for name in (*SCATTER, *own) if name in family.parameters), None)


class Arguments(NamedTuple):
    """A whole model, as `Model` takes it."""

    texts: tuple[str, ...]
    families: tuple[Family, ...]  # one for each outcome
    nonlinear: bool = False

    @property
    def formula(self) -> str | list[str]:
        return self.texts[0] if len(self.texts) == 1 else list(self.texts)

    @property
    def family(self) -> Any:
        """Each by its name, if that says everything."""
        named = [own.name if _is_named(own) else own for own in self.families]
        return named[0] if len(named) == 1 else named

    @property
    def lines(self) -> tuple[str, ...]:
        names = (
            own.name + f" ({own.link} link)" * (BUILT_IN.get(own.name, own).link != own.link)
            for own in self.families
        )
        return *self.texts, f"family: {', '.join(names)}"


def _is_named(family: Family) -> bool:
    if family.built_in or isinstance(family, Mixture):
        with suppress(ModelError):
            return registry.find(family.name) is family
    return False


def alone(proposal: "Proposal") -> Arguments:
    return Arguments(proposal.texts, (proposal.family,), proposal.trees.curve is not None)


@dataclass(frozen=True, eq=False)
class Proposal:
    """One outcome's formulas and family. `write` puts them in the whole model."""

    trees: Formulas
    family: Family
    table: pd.DataFrame
    write: Callable[["Proposal"], Arguments]
    priors: Mapping[str, str]  # those without which a non-linear model is refused
    is_mended: bool = False

    @property
    def texts(self) -> tuple[str, ...]:
        return self.trees.texts

    @property
    def arguments(self) -> Arguments:
        return self.write(self)

    @property
    def bars(self) -> list[Bar]:
        """Of the first formula, or of a non-linear one's parameters."""
        keys = self.trees.curve.parameters if self.trees.curve else [MAIN]
        return [bar for key in keys for bar in self.trees.sides[key].bars]

    @property
    def main(self) -> Side:
        return self.trees.sides[self._key]

    @property
    def _key(self) -> str:
        """Where terms are added: the first formula, or a non-linear one's first parameter."""
        return self.trees.curve.parameters[0] if self.trees.curve else MAIN

    def node(self, text: str) -> Expression:
        return resolve(expressions.parse(tokenise(text)), self.table.columns)

    def _changed(self, change: Callable[[Side], Side], key: str | None) -> Self:
        """One parameter's formula, or else the main one with a mixture's copies of it."""
        sides, key = self.trees.sides, key or self._key
        shared = [own for own in self.trees.components[1:] if sides.get(own) == sides.get(key)]
        keys = [key, *shared] if key == MAIN else [key]
        changed = sides | dict.fromkeys(keys, change(sides.get(key, _INTERCEPT)))
        return replace(self, trees=self.trees.with_parts(self.trees.left, changed))

    def with_terms(
        self,
        added: Iterable[Product],
        without: Callable[[Product], bool] = lambda term: False,
        key: str | None = None,
    ) -> Self:
        def change(side: Side) -> Side:
            kept = [term for term in side.terms if not (term and without(term))]
            return side.joined([*kept, *added], side.bars)

        return self._changed(change, key)

    def with_bar(self, bar: Bar, old: Bar | None = None, key: str | None = None) -> Self:
        def change(side: Side) -> Side:
            bars = [bar if own == old else own for own in side.bars] if old else [*side.bars, bar]
            return side.joined(side.terms, bars)

        return self._changed(change, key)

    def with_side(self, key: str, side: Side) -> Self:
        return self._changed(lambda _: side, key)

    def with_left(self, text: str) -> Self:
        left = parse_left(expressions.parse(tokenise(text)), self.table.columns)
        return replace(self, trees=self.trees.with_parts(left, self.trees.sides))

    def with_family(self, family: Family) -> Self:
        """A formula for the scatter passes to the new family's own. Others stay if it has them."""
        moved = {scatter_of(self.family): scatter_of(family)}
        sides = {moved.get(key, key): side for key, side in self.trees.sides.items()}
        lost = {None, *self.family.parameters} - {*family.parameters}
        kept = {str(key): side for key, side in sides.items() if key not in lost}
        same = kept.keys() == self.trees.sides.keys()
        trees = self.trees if same else self.trees.with_parts(self.trees.left, kept)
        return replace(self, family=family, trees=trees)

    def first_valid(self, *changes: Callable[[Self], Self]) -> Self:
        """After the first of these changes that `Model` accepts, or as it is if it accepts none."""
        for change in changes:
            with (
                suppress(ModelError),
                warnings.catch_warnings(action="ignore", category=ModelWarning),
            ):
                own = (changed := change(self)).arguments
                if own != self.arguments:
                    options = {"matrices": self.trees.matrices, "nonlinear": own.nonlinear}
                    Model(own.formula, self.table, own.family, self.priors, **options)  # type: ignore[arg-type]
                    return replace(changed, is_mended=True)
        return self
