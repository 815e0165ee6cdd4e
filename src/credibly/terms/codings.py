"""How a factor's levels become columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from credibly.data.factors import Factor, label
from credibly.data.text import as_number
from credibly.errors import ModelError, listing, unknown
from credibly.formula import limits
from credibly.formula.expressions import Expression, bare
from credibly.formula.functions import CONTRASTS
from credibly.terms import bases
from credibly.terms.own_contrasts import Contrasts, own_contrasts
from credibly.terms.scope import Scope

_CONTRASTS = {  # what a coefficient means
    "treatment": "differences from the reference {!r}",
    "sum": "differences from their mean; {!r} is implied",
    "helmert": "the k-th level's difference from the mean of those before it, divided by k",
    "successive": "each level's difference from the one before",
    "poly": "orthonormal polynomials of each degree, on even steps",
}
_BRIEF = {
    "treatment": "against {!r}",
    "sum": "sum coding, each level against their mean",
    "helmert": "Helmert coding",
    "successive": "each level against the one before",
    "poly": "polynomial coding",
}
_OWN = "own"
_MOST_DEGREES = 20  # beyond which the polynomials are lost to rounding


def known_codes(scope: Scope, node: Expression, key: str) -> np.ndarray:
    """Each row's position among the remembered levels, of which it must be one."""
    codes, unseen = scope.factor(node).recode(scope.memory.positions(key))
    if unseen:
        raise ModelError(
            f"{bare(node).name!r} has the level {listing(unseen)}, which the model does not know. "
            f"Its levels are {listing(scope.memory.values[key], 24)}. Recode or drop those rows."
        )
    return codes


@dataclass(frozen=True)
class Coding:
    """A population factor: its levels, and the contrast that is used beside an intercept."""

    node: Expression
    levels: tuple[str, ...]
    contrast: str
    omitted: int  # the level without a column of its own
    own: Contrasts | None = None

    @classmethod
    def learn(cls, node: Expression, scope: Scope) -> Self:
        name = bare(node).source
        declared = node.option("levels", None, list)
        key = f"levels {node.source}"
        levels = tuple(scope.memory.recall(key, lambda: _levels(node, declared, scope)))
        advice = f"If they are groups, write (1 | {name}); if they are ids, leave the column out."
        limits.within(len(levels), limits.COLUMNS, f"levels in {name}", advice)
        if len(set(levels)) < len(levels):
            raise ModelError(f"{node.source} lists a level twice.")
        if len(levels) < 2:
            found = f"only one level, {levels[0]!r}," if levels else "no level"
            raise ModelError(
                f"The factor {name} has {found} in the rows used. Leave it out, or declare its "
                f"levels, as C({name}, levels=[...]), and give it a prior of your own."
            )
        contrast = _contrast(node, len(levels))
        default = levels[-1 if contrast == "sum" else 0]
        ref = label(node.option("ref", default, str, int, float, bool))
        if scope.memory.new:
            _check_position(node, levels)
        if ref not in levels:
            raise unknown(f"level of {name} called", ref, levels)
        own = own_contrasts(node, levels, scope) if contrast == _OWN else None
        return cls(node, levels, contrast, levels.index(ref), own)

    @property
    def kept(self) -> list[int]:
        return [at for at in range(len(self.levels)) if at != self.omitted]

    def describe(self, *, reduced: bool) -> str:
        levels, omitted = listing(self.levels), self.levels[self.omitted]
        if not reduced:
            return f"a column for each of {levels}"
        if self.own:
            return f"your own coding of {levels}: {self._codes_in_words}"
        return f"{self.contrast} coding of {levels}: {_CONTRASTS[self.contrast].format(omitted)}"

    @property
    def brief(self) -> str:
        """What the contrast's coefficients are, in a few words."""
        if not self.own:
            return _BRIEF[self.contrast].format(self.levels[self.omitted])
        return f"{listing(self.levels)} coded {self._codes_in_words}"

    @property
    def _codes_in_words(self) -> str:
        assert self.own is not None
        names, columns = self.own
        shown = [", ".join(f"{round(code, 12) + 0:.3g}" for code in own) for own in columns]
        named = (f"{name} ({codes})" for name, codes in zip(names, shown, strict=True))
        return shown[0] if len(names) == 1 else ", ".join(named)

    def labels(self, *, reduced: bool) -> dict[int, str | None]:
        """The label of each column, by the position of its level."""
        if not reduced:
            return dict(enumerate(self.levels))
        if self.own:
            return dict(zip(self.kept, self.own.names, strict=True))
        return {at: f"^{at}" if self.contrast == "poly" else self.levels[at] for at in self.kept}

    def codes(self, scope: Scope) -> np.ndarray:
        return known_codes(scope, self.node, f"levels {self.node.source}")

    def columns(self, scope: Scope, levels: np.ndarray, *, reduced: bool) -> np.ndarray:
        """A column for each of the given levels, contiguous like the design matrix's."""
        if reduced and self._matrix is not None:
            return self._matrix[self.codes(scope), levels[:, None]].T
        return (self.codes(scope) == levels[:, None]).T

    @cached_property
    def _matrix(self) -> np.ndarray | None:
        """R's contrast, with a column for each level. Treatment coding needs none."""
        count = len(self.levels)
        if self.own:
            return np.column_stack([np.zeros(count), *self.own.codes])
        if self.contrast == "treatment":
            return None
        row, column = np.arange(count)[:, None], np.arange(count)
        if self.contrast == "sum":
            return 1.0 * (row == column) - (row == self.omitted)
        if self.contrast == "helmert":
            return 1.0 * column * (row == column) - (row < column)
        if self.contrast == "successive":
            return column / count - (row < column)
        steps, degree = column.astype(float), count - 1
        curves = bases.polynomial(steps, degree, bases.learn_polynomial(steps, degree))
        return np.column_stack([np.zeros(count), curves])


@dataclass(frozen=True)
class Truth:
    """A boolean. As in R it is a factor, but its one column beside an intercept needs no label."""

    node: Expression
    omitted: int = 0

    def labels(self, *, reduced: bool) -> dict[int, str | None]:
        return {1: None} if reduced else {0: "False", 1: "True"}

    def columns(self, scope: Scope, levels: np.ndarray, *, reduced: bool) -> np.ndarray:
        # New rows may hold a share between 0 and 1.
        share = scope.column(self.node)
        return np.where(levels[:, None] == 1, share, 1 - share).T


def learn_coding(node: Expression, scope: Scope) -> Coding | Truth | None:
    """How a variable is coded, unless it is numbers."""
    if isinstance(value := scope.value(node), Factor):
        return Coding.learn(node, scope)
    return Truth(node) if value.dtype == bool else None


def _check_position(node: Expression, levels: tuple[str, ...]) -> None:
    """In `relevel(f, ref=2)`, R takes the second level. Refuse unless that is the one called 2."""
    position = node.option("position", None, str, int, float, bool)
    if type(position) not in (int, float):
        return
    nth = levels[int(position) - 1] if 1 <= position <= len(levels) else None
    if nth != label(position):
        meant = [level for level in (nth, label(position)) if level in levels] or levels[:1]
        choices = " or ".join(f"ref={level!r}" for level in meant)
        raise ModelError(
            f"In {node.source}, R would take {position} for a position among {listing(levels)}, "
            f"and not for a label. Name the level in quotes: {choices}."
        )


def _named_contrast(node: Expression) -> str | None:
    if "contrast" in node.args and node.args["contrast"].op in ("list", "matrix"):
        return _OWN
    return CONTRASTS.get(node.option("contrast", "treatment", str))


def _contrast(node: Expression, levels: int) -> str:
    if (contrast := _named_contrast(node)) is None:
        error = unknown("contrast", node.args["contrast"].literal(), _CONTRASTS)
        raise ModelError(f"{error} Give your own as [-0.5, 0.5], or by name in matrices=.")
    if "ref" in node.args and contrast not in ("treatment", "sum"):
        raise ModelError(f"{node.source} has no reference. Set its order with levels=[...].")
    if contrast == "poly":
        limits.within(levels - 1, _MOST_DEGREES, f"degrees in {node.source}", "Use poly(x, 3).")
    return contrast


def _levels(node: Expression, declared: list | None, scope: Scope) -> list[str]:
    if declared is not None:
        return [label(level) for level in declared]
    levels = scope.factor(node).present()
    stepped = _named_contrast(node) in ("helmert", "successive", "poly", _OWN)
    if stepped and levels == sorted(levels) and None not in map(as_number, levels):
        return sorted(levels, key=float)  # as text, 10 would come between 1 and 2
    return levels
