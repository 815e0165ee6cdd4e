"""`by=`: a term once for each level of a factor, or multiplied by a number."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from credibly.formula.expressions import Expression
from credibly.terms.codings import Coding, learn_coding
from credibly.terms.scope import Scope


@dataclass(frozen=True)
class By:
    """With neither a coding nor a number, the term is there once, in every row."""

    coding: Coding | None = None
    number: Expression | None = None
    suffixes: tuple[str, ...] = ("",)  # after the name of each copy of the term

    @classmethod
    def learn(cls, call: Expression, scope: Scope) -> Self:
        if (node := call.args.get("by")) is None:
            return cls()
        name = scope.name(node)
        if not learn_coding(node, scope):
            return cls(number=node, suffixes=(f":{name}",))
        coding = Coding.learn(node, scope)
        return cls(coding, suffixes=tuple(f":{name}[{level}]" for level in coding.levels))

    def rows(self, copy: int, scope: Scope) -> np.ndarray | slice:
        if self.coding is None:
            return slice(None)
        return np.flatnonzero(self.coding.codes(scope) == copy)

    def multiplier(self, copy: int, scope: Scope) -> np.ndarray:
        """Of one copy, in every row."""
        if self.number:
            return scope.column(self.number)
        found = np.zeros(len(scope))
        found[self.rows(copy, scope)] = 1
        return found


def coordinates(nodes: tuple[Expression, ...], scope: Scope) -> np.ndarray:
    """A column for each variable."""
    return np.column_stack([scope.column(node) for node in nodes])
