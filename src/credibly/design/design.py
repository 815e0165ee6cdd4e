"""A model's formulas as terms, which make numbers of its training rows and of new ones."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from credibly.data.columns import Labels
from credibly.data.frames import as_frame
from credibly.data.intake import Outcome, learn_columns, read_columns, warn_of_gaps
from credibly.data.times import Times
from credibly.design import responses
from credibly.design.additions import addition_values
from credibly.design.aliasing import find_aliases
from credibly.design.learnt import Learnt
from credibly.design.matrices import matrix_names, read_matrix
from credibly.design.predictors import Predictor
from credibly.design.rows import Rows
from credibly.errors import ModelError, Unidentified, listing
from credibly.formula.expressions import bare, column as read_column, variables
from credibly.formula.formulas import MAIN, Formulas, named_in, parse
from credibly.terms import TERMS
from credibly.terms.fixed import column_labels
from credibly.terms.group import warn_of_origins
from credibly.terms.monotonic import Monotonic
from credibly.terms.scope import Memory, Scope


@dataclass(frozen=True, eq=False)
class Design(Learnt):
    """Formulas, with the codings and transforms that their training rows fixed.

    Examples
    --------
    >>> design, frame, rows = Design.learn("y ~ f", {"y": [1.0, 2.0], "f": ["a", "b"]})
    >>> design.predictors[""].labels
    ('Intercept', 'f[b]')
    """

    training: InitVar[Scope | None] = None
    response: responses.Response = field(init=False)
    predictors: dict[str, Predictor] = field(init=False)

    def __post_init__(self, training: Scope | None) -> None:
        """Without training rows, the terms are made from what was learnt, on no rows."""
        scope = self.scope_of_no_rows() if training is None else training
        left = self.trees.left
        column = self.types.get(bare(left.y).value)
        ordered = isinstance(column, Labels) and column.ordered
        response = responses.learn_response(left, self.outcome, scope, ordered=ordered)
        sides = self.trees.sides
        if self.trees.curve and self.outcome == "ordered":  # thresholds stand for an intercept
            sides = sides | {MAIN: replace(sides[MAIN], terms=((),))}
        predictors = {
            key: Predictor.learn(side, self._scope_for(key, scope), self.aliases.get(key, {}))
            for key, side in sides.items()
        }
        vars(self).update(response=response, predictors=predictors)
        if training is None:
            self._rows(scope)  # which fails now if something was not remembered

    @classmethod
    def learn(
        cls,
        formula: str | Sequence[str] | Formulas,
        data: Any,
        *,
        outcome: Outcome = "number",
        parameters: Sequence[str] = (),
        columns: Sequence[str] = (),
        nonlinear: bool = False,
        components: Sequence[str] = (),
        normal: bool = False,
        matrices: Mapping[str, Any] | None = None,
        memory: Memory | None = None,
        times: Mapping[str, Times] = {},
    ) -> tuple[Self, pd.DataFrame, Rows]:
        """Read formulas against their training data.

        Parameters
        ----------
        formula
            The outcome's formula, then any for the family's other parameters; or their trees.
        data
            Anything that `as_frame` takes.
        outcome
            What kind of value the family models.
        parameters
            The family's other parameters, which may have formulas.
        columns
            Numeric columns that the family wants in `Rows.data`.
        nonlinear
            Whether the first formula is arithmetic.
        components
            A mixture's main parameters, each of which has the first formula unless it has its own.
        normal
            Whether the family adds normal errors to the first formula, or to its log.
        matrices
            What the formulas' text names besides columns. Trees carry their own.
        memory, times
            What transforms, and the units and origins of times, are to keep from an earlier design.

        Returns
        -------
        The design, a private copy of the used columns' complete rows, and those rows as numbers.
        """
        data, parameters = as_frame(data), tuple(parameters)
        if not isinstance(formula, Formulas):
            texts = tuple(formula) if isinstance(formula, list | tuple) else (formula,)
            if not texts or not all(isinstance(text, str) for text in texts):
                raise ModelError("The formula must be text such as 'y ~ x', or a list of such.")
            named = () if matrices is None else named_in(texts, matrix_names(matrices))
            names, form = tuple(data.columns.tolist()), (nonlinear, tuple(components))
            formula = parse(texts, names, parameters, tuple(columns), named, *form)
            if matrices:
                formula = replace(formula, matrices={k: read_matrix(k, matrices[k]) for k in named})
        types, arrays, index, dropped = learn_columns(data, formula, outcome)
        memory = memory or Memory({}, learning=True)
        # Only a term of its own can ask, so other designs are the same under any family.
        normal = normal and any(node.op in TERMS for node in formula.sides[MAIN].expressions())
        types = {**types, **times}
        learnt = Learnt(formula, outcome, parameters, types, memory, dropped, {}, normal)
        scope = learnt.scope(arrays, index)
        design = cls(**vars(learnt), training=scope)
        rows = design._rows(scope)
        for predictor in design.predictors.values():
            warn_of_origins(predictor.groups, scope)
        memory.learning = False
        return design, _private_frame(arrays, index, design.predictors[MAIN], rows), rows

    @cached_property
    def general(self) -> tuple[str, ...]:
        """The columns behind the population's terms, and those that a non-linear formula reads."""
        names = [*variables(self.trees.known.values())]
        for own in self.predictors.values():
            names += [name for term in own.fixed for name in sorted(term.variables)]
            ranked = (term for term in own.terms if isinstance(term, Monotonic))
            names += [name for term in ranked for name in sorted(term.columns)]
        return tuple(dict.fromkeys(names))

    @property
    def left_out(self) -> tuple[str, ...]:
        """The coefficients whose columns empty cells or nesting made redundant."""
        found = self.aliases.items()
        return tuple(f"{key}_{label}" if key else label for key, own in found for label in own)

    @cached_property
    def codings(self) -> dict[str, str]:
        """A line of plain words for each coded outcome, factor and column of times."""
        lines = {}
        if self.response.levels:
            lines[self.response.name] = responses.describe(self.response.levels, self.outcome)
        for own in self.predictors.values():
            for name, line in own.codings():
                lines.setdefault(name, line)
        return lines | {name: times.coding for name, times in self.times.items()}

    def read(
        self, data: Any, *, response: bool, groups: bool = True, weights: bool = True
    ) -> tuple[pd.DataFrame, np.ndarray, Rows]:
        """Read new data as the training data were read.

        Parameters
        ----------
        data
            Anything that `as_frame` takes.
        response
            Whether to read the outcome, with its weights and censoring.
        groups
            If false, bar terms need no columns and are zero.
        weights
            If false, the data may lack the weights.

        Returns
        -------
        The needed columns with all rows, which rows are complete, and those rows as numbers.
        """
        data = as_frame(data)
        if node := self.trees.left.additions.get("weights"):
            weights = weights or all(name in data.columns for name in node.variables)
        needed = self.trees.variables(response=response, groups=groups, weights=weights)
        arrays, complete, scope = self._read(data, needed)
        frame = pd.DataFrame(arrays, index=data.index, copy=True)
        return frame, complete, self._rows(scope, response=response, groups=groups, weights=weights)

    def _read(
        self, data: pd.DataFrame, names: Iterable[str]
    ) -> tuple[dict[str, Any], np.ndarray, Scope]:
        """Some columns in the fit's types, which rows are complete, and those rows' scope."""
        types = {name: self.types[name] for name in names}
        arrays, complete = read_columns(data, types, self.trees.optional)
        if complete.all():
            scope = self.scope(arrays, data.index)
        else:
            scope = self.scope({k: v[complete] for k, v in arrays.items()}, data.index[complete])
        self._check_identified(scope)
        return arrays, complete, scope

    def _check_identified(self, scope: Scope) -> None:
        if faults := [f for own in self.predictors.values() for f in own.unidentified(scope)]:
            rows, names = faults[0]
            first = int(rows.argmax())
            setting = ", ".join(f"{name} = {scope.cells(name).iloc[first]}" for name in names)
            raise Unidentified(
                f"The fitted rows do not identify a prediction at {setting} (row "
                f"{scope.index[first]}), since they have no such combination. Leave out such rows, "
                f"fit a simpler formula, or make the model with your own priors for "
                f"{listing(self.left_out)}.",
                np.logical_or.reduce([rows for rows, _ in faults]),
            )

    def own_column(self, addition: str) -> str | None:
        """The column that an addition such as `trials(n)` is, if it has no other role."""
        node = self.trees.left.additions.get(addition)
        if node and node.op == "column" and node.value in self.trees.only_in(addition):
            return node.value
        return None

    def warn_of_gaps(self, data: Any, frame: pd.DataFrame) -> None:
        """Tell of the rows that are dropped from `data`, given the frame that `read` made of it."""
        needed = [name for name in frame if name not in self.trees.optional]
        warn_of_gaps(as_frame(data), {name: pd.isna(frame[name].array) for name in needed})

    def rows(self, frame: pd.DataFrame) -> Rows:
        """The numbers of a frame that is already normalised and complete."""
        return self._rows(self._scope(frame, self.variables))

    def _scope(self, frame: pd.DataFrame, names: Sequence[str]) -> Scope:
        return self.scope({name: frame[name].array for name in names}, frame.index)

    def _rows(
        self, scope: Scope, *, response: bool = True, groups: bool = True, weights: bool = True
    ) -> Rows:
        left = self.trees.left
        y = responses.outcome_values(left, self.response.levels, scope) if response else None
        additions = left.needed(response=response, weights=weights)
        data = addition_values(left, additions, y, scope)
        for name in self.trees.family_columns:
            data[name] = scope.column(read_column(name)).copy()
        data |= {key: scope.column(node).copy() for key, node in self.trees.known.items()}
        matrices = {
            key: own.matrices(self._scope_for(key, scope), groups=groups)
            for key, own in self.predictors.items()
        }
        return Rows(y, data, matrices)

    def _scope_for(self, key: str, scope: Scope) -> Scope:
        residual = self.normal and key == MAIN and not self.trees.left.additions
        return replace(scope, residual=True) if residual else scope

    def grown(self, data: Any) -> Self:
        """The same design, with the new groups of the data's complete rows after the known ones.

        The outcome, weights and censoring count towards completeness if the data have them.
        """
        data, needed = as_frame(data), self.trees.variables(response=False)
        arrays, _, scope = self._read(data, (n for n in self.types if n in needed or n in data))
        bars = [bar for predictor in self.predictors.values() for bar in predictor.groups]
        levels = {bar.key: [*bar.levels, *bar.codes(scope)[1]] for bar in bars}
        extended = {
            name: column.extended(values.categories.tolist())
            for name, values in arrays.items()
            if isinstance(column := self.types[name], Labels)
        }
        memory = Memory(self.memory.values | levels)
        return replace(self, types={**self.types, **extended}, memory=memory)

    def without_redundant(self, loose: Mapping[str, Collection[str]], frame: pd.DataFrame) -> Self:
        """Less the columns that empty cells or nesting make redundant in these rows.

        `loose` has, by formula, the labels of the columns that no prior of the user's identifies.
        """
        scope, aliases = self._scope(frame, self.variables), dict(self.aliases)
        for key, labels in loose.items():
            own = self.predictors[key]
            if found := find_aliases(own.whole, {*labels, *own.aliases}, scope):
                aliases[key] = found
        return replace(self, aliases=aliases)

    def with_terms(self, names: Collection[str]) -> Self:
        """With only these population terms in the first formula, and the same transforms."""
        terms, shown = self.predictors[MAIN].whole, self.predictors[MAIN].columns
        kept = [term for term in terms if term.name in names]
        # A term that lost all its columns still decides how its interactions are coded.
        hidden = [t for t in terms if t.name not in shown and t.name not in names]
        kept += [t for t in hidden if any(t.factors < other.factors for other in kept)]
        dropped = {term.tree for term in terms if term not in kept}
        products = (own for own in self.trees.sides[MAIN].terms if own not in dropped)
        return self._derived(self.trees.with_terms(products))

    def unlogged(self) -> Self | None:
        """With `y` on the left in place of `log(y)`, or None if the left side is no plain log."""
        if (left := self.trees.left.unlogged()) is None:
            return None
        return self._derived(self.trees.with_parts(left, self.trees.sides))

    def _derived(self, trees: Formulas) -> Self:
        """A column stays left out if it and those that stand in for it are still as they were."""
        types = {name: self.types[name] for name in trees.variables()}
        design, aliases = replace(self, trees=trees, types=types, aliases={}), {}
        for key, old in self.aliases.items():
            same = {*column_labels({*self.predictors[key].whole} & {*design.predictors[key].whole})}
            if still := {label: own for label, own in old.items() if same >= {label, *own.weights}}:
                aliases[key] = still
        return replace(design, aliases=aliases) if aliases else design

    def log_jacobian(self, frame: pd.DataFrame) -> np.ndarray:
        """log |d response / d column| for each row: what puts `log(y)`'s density on y's scale."""
        y = self.trees.left.y
        if self.response.levels:
            return np.zeros(len(frame))
        return responses.log_jacobian(y, self._scope(frame, y.variables))


def _private_frame(
    arrays: Mapping[str, Any], index: pd.Index, predictor: Predictor, rows: Rows
) -> pd.DataFrame:
    """The columns, apart from the caller's memory. Those that X holds need no other copy."""
    X, places, shared = rows.matrices[MAIN].X, predictor.columns, {}
    for term in predictor.fixed:
        if [(own.node.op, own.coding) for own in term.multipliers] == [("column", None)]:
            (name,) = term.variables
            if arrays[name].dtype == np.float64:
                shared[name] = X[:, places[term.name].start]
    if 2 * len(shared) < X.shape[1]:  # a fit keeps the frame, which would keep all of X
        shared = {}
    columns = {n: shared[n] if n in shared else values.copy() for n, values in arrays.items()}
    return pd.DataFrame(columns, index=index, copy=False)
