"""Where a fit's draws meet rows. The work is cut into chunks, so draws × rows is never held."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import Rows, as_frame
from credibly.errors import ModelError, check_count, unknown
from credibly.model import Spec, dependence
from credibly.model.inference_data import is_mixed, specification, stored_draws
from credibly.posterior import own_effects, populations
from credibly.posterior.chunks import MEMBERS, Chunk, MixedChunk, Source
from credibly.posterior.linear_predictor import Product, bar_terms, bars
from credibly.regression import Model
from credibly.resources import Seed, in_threads, keep_freed_memory, slices, whole_seed

GROUPS = ("fitted", "zero", "marginal")
CHUNK = 2**17  # numbers in a chunk: small enough for the cache, large beside Python's overhead
MANY_GROUPS, MOST_COPIED = 500, 2**25  # when sorting rows by group pays for their copy
MOST_WORK, LEAST_DRAWS = 2**29, 1000  # draws × rows past which fewer draws are used
_ALL = slice(0, None)


class Predictive(Source):
    """A fit's posterior draws, or else its prior draws, on its own rows or on new ones.

    Parameters
    ----------
    data
        New rows. Without them, the fitted ones.
    groups
        `"fitted"` gives known groups their effects, and each new group one draw from the
        population. `"zero"` leaves group effects out. `"marginal"` integrates them out.
    response
        Whether new rows must have the outcome, as `logp` needs. Under dependent errors, a fitted
        row is then predicted from the earlier ones.
    draws
        Use at most this many draws, evenly spaced.

    Examples
    --------
    >>> predictive = Predictive(idata, new_rows, seed=1)
    >>> means = predictive.stack(lambda chunk: chunk.draws("mean").mean(axis=0))
    >>> pd.Series(predictive.expand(means), predictive.index)
    """

    frame: pd.DataFrame  # the columns used, on every row that was given
    complete: np.ndarray  # which of those rows miss nothing: they are `rows`
    members: tuple[tuple[np.ndarray, "Predictive"], ...] = ()
    _fitted: Rows | None = None

    def __init__(
        self,
        idata: xr.DataTree,
        data: object = None,
        *,
        groups: str = "fitted",
        response: bool = False,
        seed: Seed = None,
        draws: int | None = None,
    ) -> None:
        self._idata, spec = idata, specification(idata)
        values, shape = _member_draws(idata) if is_mixed(idata) else stored_draws(idata)
        self._start(spec, values, shape, groups, seed)
        self.given = "earlier" if response else "nothing"
        kept = self._thin(self.size if draws is None else check_count("draws", draws))
        if data is None:
            self._use(self.model)
        else:
            self.frame, self.complete, self.rows = self.read(data, response=response)
        if response and data is not None:
            self.spec.check_outcome(self.rows, self.index[self.complete])
        if is_mixed(idata):
            self._add_members(kept, None if data is None else as_frame(data)[self.complete])

    @classmethod
    def of(
        cls,
        model: Model,
        values: Mapping[str, np.ndarray],
        *,
        groups: str = "fitted",
        seed: Seed = None,
        fitted: Rows | None = None,
    ) -> Self:
        """Draws by name on a model's rows, which are the `fitted` ones unless those are given."""
        self = object.__new__(cls)
        self._start(model.spec, values, (1, len(next(iter(values.values())))), groups, seed)
        self.model, self._fitted = model, fitted
        self._use(model)
        return self

    def _start(
        self, spec: Spec, values: Mapping, shape: tuple[int, int], groups: str, seed: Seed
    ) -> None:
        if groups not in GROUPS:
            raise unknown("choice of groups", groups, GROUPS)
        check_any_draws(shape)
        self.spec, self.values, self.shape = spec, values, shape
        self.groups, self.seed = groups, whole_seed(seed)

    def _thin(self, draws: int) -> np.ndarray:
        """Keep at most this many draws, evenly spaced, and give their positions."""
        kept = np.arange(min(draws, self.size)) * max(draws, self.size) // draws
        if draws < self.size:
            self._keep(kept)
        return kept

    def affordable_draws(self, rows: int) -> int:
        """How many draws can meet this many rows in a few seconds: a thousand, if there are."""
        return min(self.size, max(LEAST_DRAWS, MOST_WORK // max(rows, 1)))

    def thinned(self, draws: int) -> "Predictive":
        """At most this many draws of a single model: this one, or an average's first member."""
        thinned = copy(self.members[0][1] if self.members else self)
        thinned._thin(draws)
        return thinned

    def _keep(self, kept: np.ndarray) -> None:
        """Keep these draws: as a view where they are evenly spaced, since effects can be large."""
        steps = np.unique(np.diff(kept))
        which = slice(kept[0], kept[-1] + 1, steps[0]) if len(steps) == 1 else kept
        self.values = {name: value[which] for name, value in self.values.items()}
        self.shape = (1, len(kept))
        for cached in ("scores", "coefficients", "scalars"):
            vars(self).pop(cached, None)

    def _add_members(self, kept: np.ndarray, data: object) -> None:
        owners, response = self.values["member"], self.rows.y is not None
        for owner in np.unique(owners).astype(int).tolist():
            fit, seed = self._idata["members"].children[str(owner)], self.generator(MEMBERS, owner)
            member = type(self)(fit, data, groups=self.groups, response=response, seed=seed)
            member._keep(kept[owners == owner] % member.size)
            self.members += ((np.flatnonzero(owners == owner), member),)

    def _use(self, model: Model) -> None:
        self.frame, self.rows = model.frame, model.rows
        self.complete = np.ones(len(model.rows), dtype=bool)

    @cached_property
    def model(self) -> Model:
        """The model on its fitted rows, which a prediction for new rows has no need to read."""
        return Model.from_fit(self._idata)

    @property
    def past(self) -> Rows | None:
        """A group's errors say nothing once its effects are set aside."""
        if self.groups != "fitted" and bar_terms(self.spec):
            return None
        return self.model.rows if self._fitted is None else self._fitted

    def read(self, data: object, response: bool = False) -> tuple[pd.DataFrame, np.ndarray, Rows]:
        """`Design.read`, with only the columns that this choice of `groups` needs."""
        if self.groups == "marginal":
            return populations.read(self.model, data, response)
        fitted = self.groups == "fitted"
        return self.spec.design.read(data, response=response, groups=fitted, weights=False)

    def warn_of_gaps(self, data: object) -> None:
        """For a check, which leaves out the incomplete rows of the data that were given."""
        if not self.complete.all():
            self.spec.design.warn_of_gaps(data, self.frame)

    def take(self, positions: np.ndarray) -> Self:
        """The same draws on some of the complete rows, which may repeat."""
        taken = copy(self)
        taken.frame = self.frame.iloc[np.flatnonzero(self.complete)[positions]]
        taken.rows, taken.complete = self.rows.take(positions), np.ones(len(positions), dtype=bool)
        taken.members = tuple((draws, member.take(positions)) for draws, member in self.members)
        return taken

    def on(self, rows: Rows) -> Self:
        """A single model's draws on rows that `read` gave. Only chunks see the change.

        They are rows that might have been, so they continue no fitted series of errors.
        """
        moved = copy(self)
        moved.rows, moved._fitted = rows, rows.take(slice(0))
        return moved

    def as_left_out(self) -> Self:
        """The fitted rows as each would meet a fit without it: a group of one row is then new."""
        moved = copy(self)
        moved.given = "others"
        if not dependence.errors_of(self.spec):
            moved.rows = own_effects.as_new_groups(self.spec, self.rows, self.model.rows, most=1)
        moved.members = tuple((draws, member.as_left_out()) for draws, member in self.members)
        return moved

    @property
    def index(self) -> pd.Index:
        """The labels of all the rows, complete or not."""
        return self.frame.index

    def map[T](self, function: Callable[[Chunk], T], label: str = "Predicting") -> list[T]:
        """Call `function` in threads on chunks with all draws and some rows, in row order."""
        # Each chunk reads every coefficient's draws, so many columns call for more rows in each.
        columns = sum(matrices.X.shape[1] for matrices in self.rows.matrices.values())
        numbers = CHUNK * int(np.clip(columns // 64, 1, 8))
        width = self.size * max(1, self.spec.likelihood.levels // 4)
        parts = slices(len(self.rows), width, numbers)
        return self._mapped(function, [(part, _ALL) for part in parts], label)

    def stack(self, function: Callable[[Chunk], Any], label: str = "Predicting") -> np.ndarray:
        """`map`, for a function that returns an array with rows first, and ignores `chunk.part`."""
        ordered, back = self.by_largest_group()
        return np.concatenate(ordered.map(function, label) or [np.empty(0)])[back]

    def map_draws[T](self, function: Callable[[Chunk], T], label: str = "Simulating") -> list[T]:
        """Call `function` in threads on chunks with all rows, and some draws of a single model.

        The draws come in order, or for an average of unlike models, member after member.
        """
        if self.members:
            return [found for _, own in self.members for found in own.map_draws(function, label)]
        parts = slices(self.size, len(self.rows), CHUNK)
        return self._mapped(function, [(_ALL, part) for part in parts], label)

    def _mapped[T](
        self, function: Callable[[Chunk], T], parts: list[tuple[slice, slice]], label: str
    ) -> list[T]:
        keep_freed_memory()
        for source in [own for _, own in self.members] or [self]:
            source.beyond, source.errors  # noqa: B018  (once, and not in each thread)
        kind = MixedChunk if self.members else Chunk
        return in_threads(lambda part: function(kind(self, *part)), parts, label)

    def products(self) -> list[Product]:
        """A single model's main linear predictor, on all the draws and rows."""
        return list(Chunk(self, _ALL, _ALL).products(self.spec.parameters.linears[0]))

    def pooled(self, function: Callable[["Predictive"], np.ndarray]) -> np.ndarray:
        """A function of a single model's draws. An average pools its members' results."""
        if not self.members:
            return function(self)
        found = ((function(member), member.size) for _, member in self.members)
        return np.concatenate([np.resize(own, (size, *own.shape[1:])) for own, size in found])

    def by_largest_group(self) -> tuple[Self, np.ndarray | slice]:
        """The rows in a quicker order, and the positions that put their results back.

        Among thousands of groups, fetching each row's effects from memory is most of the work,
        unless neighbouring rows share them.
        """
        matrices = self.rows.matrices.values()
        shares = [groups for _, _, groups in bars(self.spec, self.rows)]
        codes = max((groups.codes for groups in shares), key=_count, default=np.empty(0, int))
        copied = sum(own.X.size for own in matrices) + sum(groups.Z.size for groups in shares)
        if _count(codes) < MANY_GROUPS or copied > MOST_COPIED:
            return self, _ALL
        order = codes.argsort(kind="stable")
        return self.take(order), order.argsort()

    def expand(self, by_row: np.ndarray) -> np.ndarray:
        """Results for the complete rows, with NaN put in for the others."""
        if self.complete.all():
            return by_row
        full = np.full((len(self.complete), *by_row.shape[1:]), np.nan)
        full[self.complete] = by_row
        return full


def _count(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1


def check_any_draws(shape: tuple[int, int]) -> None:
    if 0 in shape:
        raise ModelError("This fit has no draws left. Select at least one.")


def _member_draws(idata: xr.DataTree) -> tuple[dict[str, np.ndarray], tuple[int, int]]:
    stats = idata["sample_stats"].variables
    return {"member": stats["member"].values.ravel()}, (stats["chain"].size, stats["draw"].size)
