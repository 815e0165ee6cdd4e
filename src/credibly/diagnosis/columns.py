"""The model's predictors, and the columns of the user's table that could be groups or times."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from credibly.data.columns import is_text
from credibly.data.frames import as_frame, plain
from credibly.data.times import parse_dates
from credibly.design import MAIN
from credibly.diagnosis.findings import bins
from credibly.errors import ModelError
from credibly.formula.expressions import Expression, bare, column, variables
from credibly.model.joint.uncertain import PLACE
from credibly.regression import Model
from credibly.terms import bases
from credibly.terms.scope import Scope

MOST_MISSING = 0.2  # the share of a left-out column's cells
_TIME_WORDS = (
    "t time times date day days week weeks month months year years yr quarter hour minute period "
    "wave visit session trial occasion step order"
)
_LABEL_WORDS = (
    "id ids rownames unnamed no nr num code subject subj participant patient person item group grp "
    "g cluster site school class classroom block plot batch family firm centre center unit"
)


@dataclass(frozen=True, eq=False)
class Variable:
    """An expression's values on the rows: numbers, or the codes of its `levels`."""

    node: Expression
    values: np.ndarray
    levels: list[str] | None = None
    shown: pd.Series | None = None  # dates, where the values are elapsed time
    plain: bool = True  # whether ordinary terms read it, so that others can be made of it

    @property
    def name(self) -> str:
        return bare(self.node).name

    @cached_property
    def codes(self) -> np.ndarray:
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def columns(self) -> np.ndarray:
        """Its standardised values, or centred indicators of all levels but the first."""
        if self.levels is None:
            return ((self.values - self.values.mean()) / (self.values.std() or 1))[:, None]
        found = self.codes[:, None] == np.arange(1, self.distinct)
        return found - found.mean(axis=0)

    def spline(self, df: int) -> np.ndarray:
        """A natural spline with knots at quantiles of the distinct values, as `s()` has."""
        x = self.columns[:, 0]
        knots = np.quantile(np.unique(x), np.linspace(0, 1, min(df + 1, self.distinct)))
        return bases.natural(x, knots.tolist())

    def binned(self, most: int) -> np.ndarray | pd.Categorical | pd.Index:
        """Each row's place on a picture's axis."""
        if self.levels is not None:
            return pd.Categorical.from_codes(self.values, self.levels)
        middles = bins(self.values, most)
        if self.shown is None:
            return middles
        return pd.Index(self.shown.groupby(middles).transform("mean"))

    @cached_property
    def _words(self) -> list[str]:
        """Of its name. A single letter among other words is a unit or a suffix."""
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())
        return [own for own in words if len(own) > 1 or len(words) == 1]

    @property
    def is_time(self) -> bool:
        named = bool({*self._words} & {*_TIME_WORDS.split()})
        return self.levels is None and (self.shown is not None or named)

    @property
    def is_label(self) -> bool:
        named = "id" in self._words or bool({*self._words[-1:]} & {*_LABEL_WORDS.split()})
        return self.levels is not None or (named and not self.is_time)

    @cached_property
    def could_be_codes(self) -> bool:
        """Whole numbers that count up from one, come in runs, or are about equally common."""
        sizes, runs = np.bincount(self.codes), 1 + np.count_nonzero(np.diff(self.codes))
        numbered = self.values.min() in (0, 1) and self.values.max() <= 2 * self.distinct
        alike = sizes.mean() >= 2 and sizes.var() <= 1.5 * (sizes.mean() - 1)
        whole = not (self.values % 1).any()
        return whole and bool(numbered or alike or runs <= 1.5 * self.distinct)


def predictors(model: Model, places: np.ndarray) -> list[Variable]:
    """The variables of the first formula's terms. `x` stands for `I(x^2)` and `s(x)` beside it."""
    design, frame = model.spec.design, model.frame.iloc[places]
    scope = design.scope({name: frame[name].array for name in design.variables}, frame.index)
    predictor, found = design.predictors[MAIN], dict[Expression | tuple[str, ...], Variable]()
    coded = {bare(own.node): own.node for term in predictor.whole for own in term.multipliers}
    for term in predictor.whole:
        for node in sorted(term.categorical, key=lambda node: node.source):
            found[node] = _factor(coded.get(node, node), scope)
        for node in sorted(term.numeric, key=lambda node: node.source):
            node = node.args["x"] if getattr(scope.value(node), "ndim", 1) > 1 else node
            if (key := node.variables) not in found or node.height < found[key].node.height:
                found[key] = _number(node, scope, frame)
    read = set(variables(own.node for own in found.values()))
    nodes = [node for term in predictor.side.terms for node in term]
    if curve := design.trees.curve:  # its columns can bend and interact beyond what it allows
        terms = (term for key in curve.parameters for term in design.trees.sides[key].terms)
        names = variables([*curve.known.values(), *(node for term in terms for node in term)])
        return [own for own in (_of_column(frame[name]) for name in names) if own.distinct > 1]
    read.update(variables(node.args["gr"] for node in nodes if "gr" in node.args))
    others = [name for name in variables(nodes) if name not in read]
    rest = (_of_column(frame[name], plain=False) for name in others if not frame[name].hasnans)
    return [own for own in (*found.values(), *rest) if own.distinct > 1]


def _factor(node: Expression, scope: Scope) -> Variable:
    factor = scope.factor(node)
    return Variable(node, np.asarray(factor.codes, int), list(factor.labels))


def _number(node: Expression, scope: Scope, frame: pd.DataFrame) -> Variable:
    dated = node.op == "column" and frame[node.value].dtype.kind == "M"
    shown = frame[node.value].reset_index(drop=True) if dated else None
    return Variable(node, np.asarray(scope.column(node), float), shown=shown)


def _of_column(values: pd.Series, plain: bool = True) -> Variable:
    """A missing label is a level of its own, and a missing number is the median."""
    node, values = column(str(values.name)), values.reset_index(drop=True)
    if is_text(values) or values.dtype.kind == "b":
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        return Variable(node, codes, [str(level) for level in levels], plain=plain)
    values = values.fillna(values.median()) if values.hasnans else values
    if values.dtype.kind in "mM":
        days = ((values - values.min()) / pd.Timedelta(days=1)).to_numpy(float)
        return Variable(node, days, shown=values if values.dtype.kind == "M" else None, plain=plain)
    return Variable(node, values.to_numpy(float), plain=plain)


def table_of(model: Model, data: object, imputed: bool = False) -> pd.DataFrame:
    """The user's table on the fitted rows: matched by their index, or else by their order."""
    if data is None:
        return model.frame
    whole, fitted, design = as_frame(data), model.frame, model.spec.design
    if imputed or PLACE in fitted:  # the fit holds stand-ins for some of the table's values
        table = _by_index(whole, fitted)
        return table.assign(**fitted) if imputed else table
    absent = [name for name in design.variables if name not in whole.columns]

    def matches() -> Iterator[pd.DataFrame]:
        if whole.index.is_unique and (places := whole.index.get_indexer(fitted.index)).min() >= 0:
            yield whole.iloc[places]
        yield whole[design.read(whole, response=True)[1]]

    for table in () if absent else matches():
        again = design.read(table, response=True)[0]
        if len(again) == len(fitted) and all(_same(again[k], fitted[k]) for k in again):
            return table
    raise ModelError(
        "data must be the table that the model was fitted to, with any columns that the formula "
        + (f"left out. It lacks {absent[0]!r}." if absent else "left out. These rows are others.")
    )


def _by_index(data: pd.DataFrame, fitted: pd.DataFrame) -> pd.DataFrame:
    if not data.index.is_unique or (places := data.index.get_indexer(fitted.index)).min() < 0:
        raise ModelError("data must be the table that the model was fitted to, with its index.")
    return data.iloc[places]


def _same(a: pd.Series, b: pd.Series) -> bool:
    if a.dtype.kind == "f":  # a table may have been through a file since
        return np.allclose(a.to_numpy(), b.to_numpy(float), rtol=1e-6, atol=0, equal_nan=True)
    return np.array_equal(pd.factorize(a)[0], pd.factorize(b)[0])


def all_columns(model: Model, table: pd.DataFrame, places: np.ndarray) -> dict[str, Variable]:
    """Every readable column that varies, but for those on the formula's left side."""
    left, found = variables(model.spec.design.trees.left.expressions()), {}
    for name in table.columns.difference([*left, PLACE], sort=False):
        with suppress(ModelError):
            values = plain(table, name).iloc[places]
            if values.isna().mean() <= MOST_MISSING:
                found[name] = _of_column(parse_dates(values) if is_text(values) else values)
    return {k: v for k, v in found.items() if np.isfinite(v.values).all() and v.distinct > 1}


def crossed(parts: list[Variable]) -> np.ndarray:
    """A code for each combination."""
    codes = np.zeros(len(parts[0].values), np.int64)
    for own in parts:
        codes = pd.factorize(codes * own.distinct + own.codes)[0]
    return codes
