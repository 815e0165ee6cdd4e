"""What is learnt from a formula and its training rows, and replayed on new rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from credibly.data.columns import Labels
from credibly.data.frames import as_frame
from credibly.data.intake import Column, Outcome, learn_columns, read_columns, warn_of_gaps
from credibly.data.times import Times
from credibly.design import responses, stored
from credibly.design.additions import addition_values
from credibly.design.predictors import Encoder
from credibly.design.records import Predictor, Response, Rows
from credibly.errors import ModelError, Unidentified, listing
from credibly.formula.expressions import column as read_column
from credibly.formula.formulas import MAIN, Formulas, parse
from credibly.terms.codings import bare
from credibly.terms.fixed import make_namer
from credibly.terms.group import warn_of_origins
from credibly.terms.scope import Memory, Scope

_RESERVED = frozenset({"Intercept", "1", "slopes", "sd", "cor"})


@dataclass(frozen=True, eq=False)
class Design:
    """Formulas, with the codings and transforms that their training rows fixed.

    Examples
    --------
    >>> design, frame, rows = Design.learn("y ~ f", {"y": [1.0, 2.0], "f": ["a", "b"]})
    >>> design.predictors[""].labels
    ('Intercept', 'f[b]')
    """

    response: Response
    predictors: dict[str, Predictor]
    _learnt: stored.Learnt = field(repr=False)
    _parsed: Formulas = field(repr=False)
    _encoders: dict[str, Encoder] = field(repr=False)

    @classmethod
    def learn(
        cls,
        formula: str | Sequence[str] | Formulas,
        data: Any,
        *,
        outcome: Outcome = "number",
        parameters: Sequence[str] = (),
        columns: Sequence[str] = (),
        memory: Memory | None = None,
        times: Mapping[str, Times] | None = None,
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
        memory, times
            What transforms, and the units and origins of times, are to keep from an earlier design.

        Returns
        -------
        The design, a private copy of the used columns' complete rows, and those rows as numbers.
        """
        data, parameters, columns = as_frame(data), tuple(parameters), tuple(columns)
        if isinstance(formula, Formulas):
            parsed = formula
        else:
            texts = tuple(formula) if isinstance(formula, list | tuple) else (formula,)
            if not texts or not all(isinstance(text, str) for text in texts):
                raise ModelError("The formula must be text such as 'y ~ x', or a list of such.")
            parsed = parse(texts, tuple(data.columns.tolist()), parameters, columns)
        types, arrays, index, dropped = learn_columns(data, parsed, outcome)
        types |= times or {}
        memory = memory or Memory({}, learning=True)
        learnt = stored.Learnt(
            parsed.texts, outcome, parameters, columns, parsed.names, types, memory, dropped
        )
        scope = learnt.scope(arrays, index)
        design = cls._build(learnt, parsed, scope)
        rows = design._rows(scope)
        for predictor in design.predictors.values():
            warn_of_origins(predictor.groups, scope)
        memory.learning = False
        return design, design._private_frame(arrays, index, rows), rows

    def _private_frame(
        self, arrays: Mapping[str, Any], index: pd.Index, rows: Rows
    ) -> pd.DataFrame:
        """The columns, apart from the caller's memory. Those that X holds need no other copy."""
        X = rows.matrices[MAIN].X
        plain = self._encoders[MAIN].plain_columns()
        shared = {n: X[:, at] for n, at in plain.items() if arrays[n].dtype == np.float64}
        if 2 * len(shared) < X.shape[1]:  # a fit keeps the frame, which would keep all of X
            shared = {}
        columns = {n: shared[n] if n in shared else values.copy() for n, values in arrays.items()}
        return pd.DataFrame(columns, index=index, copy=False)

    @classmethod
    def _build(cls, learnt: stored.Learnt, parsed: Formulas, scope: Scope) -> Self:
        column = learnt.types.get(bare(parsed.left.y).value)
        ordered = isinstance(column, Labels) and column.ordered
        response = responses.learn_response(parsed.left, learnt.outcome, scope, ordered=ordered)
        prefixes = ("sd(", "cor(", "r(", *(f"{name}_" for name in parsed.sides if name))
        scope.name = make_namer(_RESERVED | set(learnt.parameters), prefixes)
        encoders = {
            name: Encoder.learn(side, scope, learnt.aliases.get(name, {}))
            for name, side in parsed.sides.items()
        }
        predictors = {name: encoder.predictor for name, encoder in encoders.items()}
        return cls(response, predictors, learnt, parsed, encoders)

    @property
    def formulas(self) -> tuple[str, ...]:
        """The formulas as typed."""
        return self._learnt.formulas

    @property
    def outcome(self) -> Outcome:
        """What kind of value the family models."""
        return self._learnt.outcome

    @property
    def trees(self) -> Formulas:
        """The formulas as trees."""
        return self._parsed

    @property
    def left_out(self) -> tuple[str, ...]:
        """The coefficients whose columns empty cells or nesting made redundant."""
        found = self._learnt.aliases.items()
        return tuple(f"{key}_{label}" if key else label for key, own in found for label in own)

    @property
    def variables(self) -> tuple[str, ...]:
        """Every column used."""
        return tuple(self._learnt.types)

    @property
    def dropped(self) -> int:
        """How many training rows were dropped for missing values, wholly empty ones aside."""
        return self._learnt.dropped

    @cached_property
    def codings(self) -> dict[str, str]:
        """A line of plain words for each coded outcome, factor and column of times."""
        lines = {}
        if self.response.levels:
            lines[self.response.name] = responses.describe(
                self.response.levels, self._learnt.outcome
            )
        for encoder in self._encoders.values():
            for name, line in encoder.codings():
                lines.setdefault(name, line)
        return lines | {name: times.coding for name, times in self._learnt.times.items()}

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
        if node := self._parsed.left.additions.get("weights"):
            weights = weights or all(name in data.columns for name in node.variables)
        needed = self._parsed.variables(response=response, groups=groups, weights=weights)
        types = {name: self._learnt.types[name] for name in needed}
        arrays, complete, scope = self._read(data, types)
        frame = pd.DataFrame(arrays, index=data.index, copy=True)
        self._check_identified(scope)
        return frame, complete, self._rows(scope, response=response, groups=groups, weights=weights)

    def _check_identified(self, scope: Scope) -> None:
        if faults := [
            fault for encoder in self._encoders.values() for fault in encoder.unidentified(scope)
        ]:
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

    def _read(
        self, data: pd.DataFrame, types: Mapping[str, Column]
    ) -> tuple[dict[str, Any], np.ndarray, Scope]:
        """Some columns in the fit's types, which rows are complete, and those rows' scope."""
        arrays, complete = read_columns(data, types, self._parsed.optional)
        if complete.all():
            return arrays, complete, self._learnt.scope(arrays, data.index)
        kept = {name: values[complete] for name, values in arrays.items()}
        return arrays, complete, self._learnt.scope(kept, data.index[complete])

    def own_column(self, addition: str) -> str | None:
        """The column that an addition such as `trials(n)` is, if it has no other role."""
        node = self._parsed.left.additions.get(addition)
        if node and node.op == "column" and node.value in self._parsed.only_in(addition):
            return node.value
        return None

    def warn_of_gaps(self, data: Any, frame: pd.DataFrame) -> None:
        """Tell of the rows that are dropped from `data`, given the frame that `read` made of it."""
        needed = [name for name in frame if name not in self._parsed.optional]
        warn_of_gaps(as_frame(data), {name: pd.isna(frame[name].array) for name in needed})

    def rows(self, frame: pd.DataFrame) -> Rows:
        """The numbers of a frame that is already normalised and complete."""
        return self._rows(self._scope(frame, self.variables))

    def _scope(self, frame: pd.DataFrame, names: Sequence[str]) -> Scope:
        return self._learnt.scope({name: frame[name].array for name in names}, frame.index)

    def _rows(
        self, scope: Scope, *, response: bool = True, groups: bool = True, weights: bool = True
    ) -> Rows:
        left = self._parsed.left
        y = responses.outcome_values(left, self.response.levels, scope) if response else None
        additions = left.needed(response=response, weights=weights)
        data = addition_values(left, additions, y, scope)
        for name in self._learnt.columns:
            data[name] = scope.column(read_column(name)).copy()
        matrices = {
            name: encoder.matrices(scope, groups=groups) for name, encoder in self._encoders.items()
        }
        return Rows(y, data, matrices)

    def grown(self, data: Any) -> Self:
        """The same design, with the new groups of the data's complete rows after the known ones.

        The outcome, weights and censoring count towards completeness if the data have them. New
        rows may fill an empty cell, so no column is left out.
        """
        data = as_frame(data)
        needed = self._parsed.variables(response=False)
        types = {n: c for n, c in self._learnt.types.items() if n in needed or n in data.columns}
        arrays, _, scope = self._read(data, types)
        bars = [bar for predictor in self.predictors.values() for bar in predictor.groups]
        levels = {bar.key: [*bar.levels, *bar.codes(scope)[1]] for bar in bars}
        extended: dict[str, Column] = {
            name: column.extended(arrays[name].categories.tolist())
            for name, column in types.items()
            if isinstance(column, Labels)
        }
        memory = Memory(self._learnt.memory.values | levels)
        learnt = replace(
            self._learnt, types=self._learnt.types | extended, memory=memory, aliases={}
        )
        return self._replay(learnt, self._parsed)

    def without_redundant(self, loose: Mapping[str, Collection[str]], frame: pd.DataFrame) -> Self:
        """Less the columns that empty cells or nesting make redundant in these rows.

        `loose` has, by formula, the labels of the columns that no prior of the user's identifies.
        """
        scope, aliases = self._scope(frame, self.variables), dict(self._learnt.aliases)
        for key, labels in loose.items():
            if found := self._encoders[key].redundant({*labels, *aliases.get(key, ())}, scope):
                aliases[key] = found
        return self._replay(replace(self._learnt, aliases=aliases), self._parsed)

    def with_terms(self, names: Collection[str]) -> Self:
        """With only these population terms in the first formula, and the same transforms."""
        terms, shown = [b.term for b in self._encoders[MAIN].fixed], self.predictors[MAIN].columns
        kept = [term for term in terms if term.name in names]
        # A term that lost all its columns still decides how its interactions are coded.
        hidden = [t for t in terms if t.name not in shown and t.name not in names]
        kept += [t for t in hidden if any(t.factors < other.factors for other in kept)]
        dropped = {term.tree for term in terms if term not in kept}
        products = (own for own in self._parsed.sides[MAIN].terms if own not in dropped)
        return self._derived(self._parsed.with_terms(products))

    def unlogged(self) -> Self | None:
        """With `y` on the left in place of `log(y)`, or None if the left side is no plain log."""
        if (left := self._parsed.left.unlogged()) is None:
            return None
        return self._derived(self._parsed.with_parts(left, self._parsed.sides))

    def _derived(self, parsed: Formulas) -> Self:
        """A column stays left out if it and those that stand in for it are still as they were."""
        types = {name: self._learnt.types[name] for name in parsed.variables()}
        learnt = replace(self._learnt, formulas=parsed.texts, types=types, aliases={})
        whole, aliases = self._replay(learnt, parsed), {}
        for key in self._learnt.aliases.keys() & parsed.sides.keys():
            before = {built.term for built in self._encoders[key].fixed}
            same = {
                c for term in whole.predictors[key].fixed if term in before for c in term.labels
            }
            old = self._learnt.aliases[key].items()
            if still := {label: own for label, own in old if same >= {label, *own.weights}}:
                aliases[key] = still
        return self._replay(replace(learnt, aliases=aliases), parsed) if aliases else whole

    @classmethod
    def _replay(cls, learnt: stored.Learnt, parsed: Formulas) -> Self:
        """Rebuild the terms from what was learnt, by running the formulas on no rows."""
        scope = learnt.empty_scope()
        design = cls._build(learnt, parsed, scope)
        design._rows(scope)
        return design

    def to_dict(self) -> dict[str, Any]:
        """Everything that was learnt, as plain JSON values."""
        return stored.dump(self._learnt)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Rebuild a design. The formulas are checked like typed ones, and nothing in them runs."""
        try:
            learnt = stored.load(saved)
            return cls._replay(learnt, learnt.parsed())
        except ModelError:
            raise
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            RecursionError,
        ) as error:
            raise ModelError(
                f"The saved design is damaged or was edited ({error!r:.200}). Fit the model again."
            ) from None

    def pack(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """A normalised frame as numeric arrays: factors as codes, times as microseconds."""
        types = self._learnt.types
        return {name: types[name].pack(frame[name].array) for name in types if name in frame}

    def unpack(self, arrays: Mapping[str, np.ndarray]) -> pd.DataFrame:
        """The frame that `pack` was given, on a range index."""
        types = self._learnt.types
        try:
            columns = {name: types[name].unpack(arrays[name]) for name in types if name in arrays}
            return pd.DataFrame(columns, copy=False)
        except (TypeError, ValueError) as error:
            raise ModelError(f"The saved data do not match their model: {error}.") from None

    def log_jacobian(self, frame: pd.DataFrame) -> np.ndarray:
        """log |d response / d column| for each row: what puts `log(y)`'s density on y's scale."""
        y = self._parsed.left.y
        if self.response.levels:
            return np.zeros(len(frame))
        return responses.log_jacobian(y, self._scope(frame, y.variables))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._learnt == other._learnt

    def __hash__(self) -> int:
        return hash(self.formulas)
