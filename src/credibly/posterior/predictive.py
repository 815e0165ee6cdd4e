"""Where a fit's draws meet rows. The work is cut into chunks, so draws × rows is never held."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.special import ndtri

from credibly.design import Matrices, Rows, as_frame
from credibly.errors import ModelError, check_count, unknown
from credibly.families.family import TRIALS
from credibly.inference_data import is_mixed, specification, stored_draws
from credibly.model import Model
from credibly.posterior import populations
from credibly.posterior.chunks import MEMBERS, SCORES, Chunk, MixedChunk
from credibly.spec import Spec
from credibly.spec.linear import Linear
from credibly.work import Seed, blocks, in_threads, whole_seed

KINDS = ("response", "mean", "median", "linear")
GROUPS = ("fitted", "zero", "marginal")
CHUNK = 2**17  # numbers in a chunk: small enough for the cache, large beside Python's overhead
MANY_GROUPS, MOST_COPIED = 500, 2**25  # when sorting rows by group pays for their copy
_ALL = slice(0, None)

# Having freed one large block, glibc keeps smaller ones for reuse. Otherwise each of a chunk's
# temporaries gets fresh pages, which cost several times more than the arithmetic on them.
np.empty(16 * CHUNK)


class Predictive:
    """A fit's posterior draws, or else its prior draws, on its own rows or on new ones.

    Parameters
    ----------
    data
        New rows. Without them, the fitted ones.
    groups
        `"fitted"` gives known groups their effects, and each new group one draw from the
        population. `"zero"` leaves group effects out. `"marginal"` integrates them out.
    response
        Whether new rows must have the outcome, as `logp` needs.
    draws
        Use at most this many draws, evenly spaced.

    Examples
    --------
    >>> predictive = Predictive(idata, new_rows, seed=1)
    >>> means = predictive.stack(lambda chunk: chunk.draws("mean").mean(axis=0))
    >>> pd.Series(predictive.expand(means), predictive.index)
    """

    spec: Spec
    values: Mapping[str, np.ndarray]  # the draws by name
    shape: tuple[int, int]  # chains, draws
    frame: pd.DataFrame  # the columns used, on every row that was given
    complete: np.ndarray  # which of those rows miss nothing
    rows: Rows  # the complete rows
    members: tuple[tuple[np.ndarray, "Predictive"], ...] = ()  # of an average, with their draws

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
        self._idata = idata
        spec = specification(idata)
        values, shape = _member_draws(idata) if is_mixed(idata) else stored_draws(idata)
        self._start(spec, values, shape, groups, seed)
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
    ) -> Self:
        """Draws by name on a model's rows, with no InferenceData between them."""
        self = object.__new__(cls)
        self._start(model.spec, values, (1, len(next(iter(values.values())))), groups, seed)
        self.model = model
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

    def thinned(self, draws: int) -> Self:
        """At most this many of a single model's draws, on the same rows."""
        thinned = copy(self)
        thinned._thin(draws)
        return thinned

    def _keep(self, kept: np.ndarray) -> None:
        """Keep these draws: as a view where they are evenly spaced, since effects can be large."""
        steps = np.unique(np.diff(kept))
        which = slice(kept[0], kept[-1] + 1, steps[0]) if len(steps) == 1 else kept
        self.values = {name: value[which] for name, value in self.values.items()}
        self.shape = (1, len(kept))
        for cached in ("scores", "_coefficients", "scalars"):
            vars(self).pop(cached, None)

    def _add_members(self, kept: np.ndarray, data: object) -> None:
        owners, response = self.values["member"], self.rows.y is not None
        for owner in np.unique(owners).astype(int).tolist():
            fit, seed = self._idata["members"].children[str(owner)], self.generator(MEMBERS, owner)
            member = type(self)(fit, data, groups=self.groups, response=response, seed=seed)
            member._keep(kept[owners == owner])
            self.members += ((np.flatnonzero(owners == owner), member),)

    def _use(self, model: Model) -> None:
        self.frame, self.rows = model.frame, model.rows
        self.complete = np.ones(len(model.rows), dtype=bool)

    @cached_property
    def model(self) -> Model:
        """The model on its fitted rows, which a prediction for new rows has no need to read."""
        return Model.from_fit(self._idata)

    def read(self, data: object, *, response: bool) -> tuple[pd.DataFrame, np.ndarray, Rows]:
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
        """A single model's draws on rows that `read` gave. Only chunks see the change."""
        moved = copy(self)
        moved.rows = rows
        return moved

    @property
    def index(self) -> pd.Index:
        """The labels of all the rows, complete or not."""
        return self.frame.index

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def categories(self, kind: str = "mean") -> tuple[str, ...] | None:
        """The labels of the last axis that draws of this kind have, if they have one."""
        if kind not in KINDS:
            raise unknown("kind", kind, KINDS)
        unordered = self.spec.family.support == "categorical"
        if kind == "median" and unordered:
            raise ModelError("Unordered categories have no median. Use kind='mean'.")
        by_level = kind == "mean" or (kind == "linear" and unordered)
        return (
            self.spec.design.response.levels if by_level and self.spec.likelihood.levels else None
        )

    def map[T](self, function: Callable[[Chunk], T], label: str = "Predicting") -> list[T]:
        """Call `function` in threads on chunks with all draws and some rows, in row order."""
        # Each chunk reads every coefficient's draws, so many columns call for more rows in each.
        columns = sum(matrices.X.shape[1] for matrices in self.rows.matrices.values())
        numbers = CHUNK * int(np.clip(columns // 64, 1, 8))
        width = self.size * max(1, self.spec.likelihood.levels // 4)
        parts = blocks(len(self.rows), width, numbers)
        return in_threads(lambda part: function(self._chunk(part, _ALL)), parts, label)

    def stack(self, function: Callable[[Chunk], Any], label: str = "Predicting") -> np.ndarray:
        """`map`, for a function that returns an array with rows first."""
        return np.concatenate(self.map(function, label) or [np.empty(0)])

    def map_draws[T](self, function: Callable[[Chunk], T], label: str = "Simulating") -> list[T]:
        """Call `function` in threads on chunks with some draws and all rows, in draw order."""
        parts = blocks(self.size, len(self.rows), CHUNK)
        return in_threads(lambda part: function(self._chunk(_ALL, part)), parts, label)

    def _chunk(self, rows: slice, draws: slice) -> Chunk:
        return (MixedChunk if self.members else Chunk)(self, rows, draws)

    def by_largest_group(self) -> tuple[Self, np.ndarray | slice]:
        """The rows in a quicker order, and the positions that put their results back.

        Among thousands of groups, fetching each row's effects from memory is most of the work,
        unless neighbouring rows share them.
        """
        matrices = self.rows.matrices.values()
        shares = [groups for own in matrices for groups in own.groups]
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

    def generator(self, *key: int) -> np.random.Generator:
        """The random numbers that belong to `key`, whichever thread asks, and whenever."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def factors(self, linear: Linear, own: Matrices) -> list[tuple[np.ndarray, np.ndarray]]:
        """What does not depend on a row's groups, as pairs (rows, columns) and (columns, draws)."""
        pairs = zip(linear.blocks, own.groups, strict=True)
        smooths = [(g.Z, self.values[b.effects[0].name].T) for b, g in pairs if b.kind == "smooth"]
        return [(own.X, self._coefficients[linear.slot]), *smooths]

    def products(self, rows: Rows) -> list[tuple[Any, np.ndarray]]:
        """The main linear predictor as a sum of products of (rows, columns) and (columns, draws).

        A group effect's columns are sparse. The rows must have no new groups.
        """
        linear = self.spec.parameters.linears[0]
        own = rows.matrices[linear.key]
        found = [(own.offset[:, None], np.ones((1, self.size))), *self.factors(linear, own)]
        for slot, block, groups in populations.bars(self.spec, rows):
            if slot == linear.slot and self.groups == "fitted":
                at, shape = (np.arange(len(rows)), groups.codes), (len(rows), block.shape[0])
                for effect, z in zip(block.effects, groups.Z.T, strict=True):
                    found.append((sparse.csr_array((z, at), shape), self.values[effect.name].T))
        return found

    @cached_property
    def _coefficients(self) -> dict[str, np.ndarray]:
        """By slot, gathered once for all chunks. Thresholds leave the intercept at zero."""
        found = {}
        for linear in self.spec.parameters.linears:
            found[linear.slot] = own = np.zeros((len(linear.priors), self.size))
            for variable, columns in linear.terms.items():
                own[columns] = self.values[variable.name].T
        return found

    @cached_property
    def scalars(self) -> dict[str, np.ndarray]:
        """The likelihood's inputs that all rows share, each of shape (draws, 1)."""
        inputs = self.spec.inputs(self.values, self.rows.take(slice(0)))
        return {name: np.ascontiguousarray(inputs[name]) for name in self.spec.likelihood.scalars}

    @cached_property
    def scores(self) -> np.ndarray:
        """Evenly spaced normal quantiles with variance one, dealt out at random to the draws."""
        scores = ndtri((self.generator(SCORES).permutation(self.size) + 0.5) / self.size)
        return scores / (scores.std() or 1)


def _count(codes: np.ndarray) -> int:
    return int(codes.max(initial=-1)) + 1


def with_stand_ins(spec: Spec, data: object, kind: str) -> pd.DataFrame:
    """New rows need no standard errors or trials for a prediction that does not depend on them."""
    table, scale = as_frame(data), spec.likelihood.normal_scale
    centred = kind != "response" and scale is not None and scale.name == "identity"
    idle = ["se", TRIALS] if kind == "linear" else ["se"] if centred else []
    columns = filter(None, map(spec.design.own_column, idle))
    return table.assign(**{name: 1 for name in columns if name not in table}) if idle else table


def check_any_draws(shape: tuple[int, int]) -> None:
    if 0 in shape:
        raise ModelError("This fit has no draws left. Select at least one.")


def _member_draws(idata: xr.DataTree) -> tuple[dict[str, np.ndarray], tuple[int, int]]:
    stats = idata["sample_stats"].variables
    return {"member": stats["member"].values.ravel()}, (stats["chain"].size, stats["draw"].size)
