"""Predictions averaged over sets of rows, in each draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.design import Rows
from credibly.errors import Unidentified
from credibly.families.family import TRIALS
from credibly.model import Spec
from credibly.model.joint.uncertain import Cells, Uncertain
from credibly.posterior.chunks import Chunk
from credibly.posterior.linear_predictor import bar_terms, bars
from credibly.posterior.measures import Measure
from credibly.posterior.predictive import Predictive
from credibly.posterior.roles import Setting
from credibly.resources import check_memory, progress, slices

BATCH = 2**25  # draws × rows whose partial sums are held at once
SAMPLE, LEAST_SAMPLE = 1024, 64  # rows that first stand for a large set: fewer if each costs more
ANCHORS = 16  # draws that meet every row, to correct and to check that sample
NOISE = 0.2  # the sample's error in posterior sds, which widens an interval by 2%
LITTLE_WORK = 2**26  # draws × rows × settings × cost, up to which every row is used
FEW_UNKNOWN = 5000  # rows with uncertain predictors, whose draws are held at once
COPIES = 4  # of the averages' draws, on their way to a table


def shares_of(sets: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Each row's share of its set's weight: (sets, rows). Repeated pairs add up."""
    return sparse.csr_array((weights / np.bincount(sets, weights)[sets], (sets, rows)))


def is_matrix_product(spec: Spec, rows: Rows) -> bool:
    """Whether the linear predictor is a product of the rows' columns and the stored draws.

    New groups' effects, and the values of any other term, would be held for all the rows at once.
    """
    new = (groups.codes.max(initial=0) >= bar.shape[0] for _, bar, groups in bars(spec, rows))
    arrays = (arrays for own in rows.matrices.values() for arrays in own.arrays)
    few = sum(own.unknown.sum() for own in arrays if isinstance(own, Cells)) <= FEW_UNKNOWN
    others = (term for term in spec.parameters.others if not (few and isinstance(term, Uncertain)))
    return not (any(others) or spec.curve or any(new))


class _Averaged(NamedTuple):
    draws: np.ndarray  # (draws, columns)
    loads: np.ndarray | sparse.csr_array  # (sets, columns)
    averages: np.ndarray  # (draws, sets)

    @classmethod
    def of(cls, draws: np.ndarray, loads: np.ndarray | sparse.csr_array) -> Self:
        parts = slices(len(draws), draws.shape[1], 2**18)
        return cls(draws, loads, np.vstack([(loads @ draws[part].T).T for part in parts]))

    def is_of(self, draws: np.ndarray, loads: np.ndarray | sparse.csr_array) -> bool:
        alike = draws is self.draws and loads.shape == self.loads.shape
        return alike and not (loads != self.loads).sum()


@dataclass(frozen=True, eq=False)
class Averager:
    """Averages one kind of prediction. Results are (draws, sets, categories or 1)."""

    source: Predictive
    measure: Measure
    held: frozenset[str] = frozenset()  # the bar terms whose effects no setting changes
    every_draw: bool = False  # however long the work is
    cells: tuple[int, ...] = ()  # the shape of the settings that are to be contrasted together

    @cached_property
    def _width(self) -> int:
        return self.measure.width(self.source)

    def outcome(self, averages: np.ndarray) -> np.ndarray:
        """The prediction that was asked for, from the results of `under` or `of_table`."""
        return self.measure.of_averages(self.source.spec, averages)

    def check_size(self, averages: int, advice: str) -> None:
        numbers = self.source.size * averages * self._width
        advice += " Or thin the fit: idata.isel(draw=slice(0, 100))."
        check_memory(COPIES * numbers, f"The draws of {averages:,} averages", advice)

    def of_table(self, data: pd.DataFrame, shares: sparse.csr_array) -> np.ndarray:
        """The exact average of each set of some complete rows."""
        return self._pooled(lambda own: own._over(own.source.read(data)[2], shares))

    def _pooled(self, function: Callable[[Self], np.ndarray]) -> np.ndarray:
        self.source.check_one_scale(self.measure.kind)
        found = self.source.pooled(lambda source: function(replace(self, source=source)))
        places = [draws for draws, _ in self.source.members]
        return found[np.concatenate(places).argsort()] if places else found

    def _over(self, rows: Rows, shares: sparse.csr_array) -> np.ndarray:
        shape = self.source.size, shares.shape[0], self._width
        if self._is_linear and is_matrix_product(self.source.spec, rows):
            return self._at_average_row(rows, shares)[..., None]
        if self.measure.per_trial:
            # A median is one trial's, and a row of no trials has a probability.
            most = 1 if self.measure.kind == "median" else None
            rows = replace(rows, data=rows.data | {TRIALS: rows.data[TRIALS].clip(1, most)})
        total, by_row = np.zeros((shape[1], shape[2], shape[0])), sparse.csc_array(shares)
        for batch in slices(len(rows), shape[0] * shape[2], BATCH):
            for sets, sums in self._partial_sums(rows.take(batch), by_row[:, batch]):
                total[sets] += sums
        return total.transpose(2, 0, 1)

    def _partial_sums(self, rows: Rows, shares: sparse.csc_array) -> list[tuple[Any, np.ndarray]]:
        def sums(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            ends = shares.indptr[chunk.part.start : chunk.part.stop + 1]
            entries = slice(ends[0], ends[-1])
            sets, place = np.unique(shares.indices[entries], return_inverse=True)
            own: Any = shares.data[entries][None]
            if len(sets) > 1 or len(place) < len(ends) - 1:
                own = sparse.csc_array((own[0], place, ends - ends[0]), (len(sets), len(ends) - 1))
            return sets, np.stack([own @ each.T for each in self.measure.addends(chunk)], axis=1)

        return self.source.on(rows).map(sums)

    @cached_property
    def _is_linear(self) -> bool:
        source = self.source
        return is_matrix_product(source.spec, source.rows) and self.measure.is_linear(source)

    def _at_average_row(self, rows: Rows, shares: sparse.csr_array) -> np.ndarray:
        """The average of a linear predictor is the predictor at the average row."""
        total = np.zeros((self.source.size, shares.shape[0]))
        for place, product in enumerate(self.source.on(rows).products()):
            loads, last = shares @ product.matrix, self._last.get(place)
            if not (last and last.is_of(product.draws, loads)):
                last = self._last[place] = _Averaged.of(product.draws, loads)
            total += last.averages
        return total

    @cached_property
    def _last(self) -> dict[int, _Averaged]:
        """For each product. Most settings do not change the groups' parts, which cost most."""
        return {}

    def thinned(self, draws: int) -> Self:
        return replace(self, source=self.source.thinned(draws))

    def under(
        self, settings: Sequence[Setting], frame: pd.DataFrame, shares: sparse.csr_array
    ) -> np.ndarray:
        """The averages under each setting of some columns: (draws, sets, settings, categories)."""
        return self._pooled(lambda own: own._sampled(settings, frame, shares))

    def _sampled(
        self, settings: Sequence[Setting], frame: pd.DataFrame, shares: sparse.csr_array
    ) -> np.ndarray:
        """`under`, from a sample of each large set.

        A few anchor draws meet every row, and their gap from the sample corrects it (a difference
        estimator; Särndal and others 1992, section 6.3). That gap must be nearly the same in all
        the anchors, or else the sample grows, at last to all the rows.
        """
        if self._is_linear:
            return self._exactly(settings, frame, shares)
        cost = len(settings) * self.measure.cost(self.source)
        size = max(LEAST_SAMPLE, SAMPLE * len(settings) // cost)
        anchors, exact, correction = self.thinned(ANCHORS), None, 0.0
        quick = self.source.size * len(frame) * cost <= LITTLE_WORK
        while not quick and 3 * size * shares.shape[0] < len(frame):
            exact = anchors._exactly(settings, frame, shares) if exact is None else exact
            sample = _sample(frame, shares, size)
            gaps = exact - anchors._exactly(settings, *sample)
            if _steady(gaps, exact, self.cells, NOISE * min(1, (size / SAMPLE) ** 0.25)):
                (frame, shares), correction = sample, gaps.mean(axis=0)
                break
            size *= 4
        draws = self.source.affordable_draws(len(frame) * cost)
        averager = self.thinned(self.source.size if self.every_draw else draws)
        return averager._exactly(settings, frame, shares) + correction

    def _exactly(
        self, settings: Sequence[Setting], frame: pd.DataFrame, shares: sparse.csr_array
    ) -> np.ndarray:
        grouped = self.source.groups == "fitted" and bar_terms(self.source.spec)
        own = self.source.read(frame)[2] if grouped else None
        found = [self._at(one, frame, own, shares) for one in progress(settings, "Averaging")]
        return np.stack(found, axis=2)

    def _at(
        self, setting: Setting, frame: pd.DataFrame, own: Rows | None, shares: sparse.csr_array
    ) -> np.ndarray:
        """The averages at one setting: NaN for a set with a row that the data cannot identify."""
        try:
            rows = self.source.read(_with(frame, setting))[2]
        except Unidentified as error:
            refused = np.asarray(error.rows)
            lost = shares @ refused > 0
            found = np.full((self.source.size, len(lost), self._width), np.nan)
            if not lost.all():
                kept = np.flatnonzero(~refused)
                rest = frame.iloc[kept], own and own.take(kept), shares[~lost][:, kept]
                found[:, ~lost] = self._at(setting, *rest)
            return found
        if own is None:
            return self._over(rows, shares)
        for _, bar, groups in bars(self.source.spec, rows):
            named = bar.source not in self.held and setting.keys() >= set(bar.grouping)
            if named and groups.codes[0] >= len(bar.levels):  # one group, which was not fitted
                return np.full((self.source.size, shares.shape[0], self._width), np.nan)
        return self._over(self._regrouped(rows, own), shares)

    def _regrouped(self, rows: Rows, own: Rows) -> Rows:
        """Rows keep their own effects where those are held, or where their new group has none."""
        matrices = {}
        for key, moved in rows.matrices.items():
            terms, groups = self.source.spec.design.predictors[key].groups, []
            for term, new, old in zip(terms, moved.arrays, own.matrices[key].arrays, strict=False):
                groups.append(old if term.source in self.held else term.regrouped(new, old))
            matrices[key] = moved.with_first(groups)
        return replace(rows, matrices=matrices)


def _with(frame: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    changed, first = frame.copy(deep=False), np.zeros(len(frame), int)
    for name, value in setting.items():
        if callable(value):
            changed[name] = value(frame[name])
        else:
            one = pd.Series([value], dtype="category" if isinstance(value, str) else None)
            changed[name] = one.array.take(first)
    return changed


def _sample(
    frame: pd.DataFrame, shares: sparse.csr_array, size: int
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """`size` rows of each set, in proportion to their shares: one from each equal slice.

    Slices follow the factor with most levels, so each group's uncertain effect gets its due share.
    """
    factors = [column.array for _, column in frame.items() if column.dtype == "category"]
    order = np.arange(len(frame))
    if factors:
        order = max(factors, key=lambda factor: len(factor.categories)).codes.argsort(kind="stable")
        shares = shares[:, order].sorted_indices()
    sets = np.arange(shares.shape[0]).repeat(size)
    points = (np.arange(len(sets)) + np.random.default_rng(0).random(len(sets))) / size
    entries = np.searchsorted(shares.data.cumsum(), points)
    entries = entries.clip(shares.indptr[sets], shares.indptr[sets + 1] - 1)
    kept, place = np.unique(shares.indices[entries], return_inverse=True)
    return frame.iloc[order[kept]], shares_of(sets, place, np.ones(len(sets)))


def _steady(gaps: np.ndarray, draws: np.ndarray, cells: tuple[int, ...], noise: float) -> bool:
    """Whether the gaps vary little beside the draws, and likewise their steps between settings.

    Where the settings end in a grid of `cells`, so must their differences of differences.
    """
    gaps, draws = np.nan_to_num(gaps), np.nan_to_num(draws)
    rounding = 1e-9 * np.abs(draws).max()
    both = np.stack([gaps, draws]).reshape(2, *gaps.shape[:2], -1, *cells, gaps.shape[3])
    checked = [both]
    for axis in range(-2, -2 - len(cells), -1):
        checked.append(np.diff(checked[-1], axis=axis))
    checked.append(np.diff([gaps, draws], axis=3))
    return all((a.std(axis=0) <= noise * b.std(axis=0) + rounding).all() for a, b in checked)
