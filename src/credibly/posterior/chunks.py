"""Some of a fit's draws on some rows: the unit of all predictive work."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from credibly.design import Rows
from credibly.errors import ModelError, unknown
from credibly.families.family import TRIALS
from credibly.families.links import Link
from credibly.model import Spec, dependence
from credibly.model.linear import Linear
from credibly.posterior import centres, linear_predictor, own_effects, populations, ratings
from credibly.posterior.linear_predictor import Arrays, Product, on_rows
from credibly.posterior.series import RowErrors
from credibly.terms.series.prediction import Given
from credibly.terms.term import Beyond

KINDS = ("response", "mean", "median", "linear")
OUTCOMES, NEW_GROUPS, SCORES, MEMBERS, BEYOND, ERRORS = range(6)  # streams of random numbers


class Source:
    """All the draws and rows, and what their chunks share."""

    spec: Spec
    values: Mapping[str, np.ndarray]  # the draws by name
    shape: tuple[int, int]  # chains, draws
    rows: Rows
    groups: str
    seed: int
    members: tuple[tuple[np.ndarray, "Source"], ...] = ()  # of an average, with their draws
    given: Given = "nothing"  # what a fitted row's error is predicted from, if errors are dependent

    def __copy__(self) -> Self:
        """A copy is made in order to change its rows or draws, so it drops what depends on both."""
        copied = object.__new__(type(self))
        vars(copied).update({k: v for k, v in vars(self).items() if k not in ("beyond", "errors")})
        return copied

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

    @property
    def normal_scale(self) -> Link | None:
        """The scale on which every draw's outcome is normal, if there is one."""
        return None if self.members else self.spec.likelihood.normal_scale

    @property
    def has_closed_mean(self) -> bool:
        return bool(self.spec.family.mean) and not (self.spec.likelihood.truncated or self.members)

    def is_bounded(self, kind: str) -> bool:
        """Whether draws of this kind lie in a finite range, as probabilities do."""
        finite = self.spec.family.support in ("binary", "ordered", "categorical", "unit")
        return kind != "linear" and (finite or TRIALS in self.spec.likelihood.data)

    def check_one_scale(self, kind: str) -> None:
        families = (member.spec.family for _, member in self.members)
        if kind == "linear" and len({(family.link, family.log_scale) for family in families}) > 1:
            raise ModelError("This average's members have different links. Use kind='mean'.")

    def generator(self, *key: int) -> np.random.Generator:
        """The random numbers that belong to `key`, whichever thread asks, and whenever."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    @cached_property
    def coefficients(self) -> dict[str, np.ndarray]:
        """By slot, gathered once for all chunks."""
        return {
            linear.slot: linear_predictor.coefficients(linear, self.values, self.size)
            for linear in self.spec.parameters.linears
        }

    @property
    def past(self) -> Rows | None:
        """The rows whose errors are known."""
        return None

    @cached_property
    def errors(self) -> RowErrors | None:
        if not dependence.errors_of(self.spec):
            return None
        return RowErrors(self.spec, self.values, self.rows, self.past)

    @cached_property
    def beyond(self) -> list[tuple[str, Beyond]]:
        """What terms add to each slot where the rows lie beyond the fitted times or places."""
        found = []
        for at, linear in enumerate(self.spec.parameters.linears):
            pairs = zip(linear.terms, self.rows.matrices[linear.key].arrays, strict=True)
            for place, (term, arrays) in enumerate(pairs):
                if own := term.beyond(dict(self.values), arrays, self.generator(BEYOND, at, place)):
                    found.append((linear.slot, own))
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


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some draws on some rows. Its arrays have shape (draws, rows), and may be read-only."""

    source: Source
    part: slice  # of `source.rows`
    which: slice  # of the draws

    @cached_property
    def rows(self) -> Rows:
        return self.source.rows.take(self.part)

    @cached_property
    def values(self) -> Arrays:
        values = self.source.values
        return values if self._by_row else {name: v[self.which] for name, v in values.items()}

    @cached_property
    def rng(self) -> np.random.Generator:
        return self.source.generator(OUTCOMES, self.part.start, self.which.start)

    @cached_property
    def _fixed(self) -> Arrays:
        """The likelihood's inputs, before any group effects that are integrated out."""
        return self._given(self.source.given)

    def _given(self, given: Given) -> Arrays:
        if not (errors := self.source.errors):
            return self.regression
        moments = errors.moments(given, self.which, self.part)
        return dependence.conditioned(self.source.spec, self.regression, *moments)

    @cached_property
    def regression(self) -> Arrays:
        """The same, before other rows' errors are taken into account."""
        spec = self.source.spec
        data = {name: self.rows.data[name][None] for name in spec.likelihood.data}
        scalars = {name: value[self.which] for name, value in self.source.scalars.items()}
        slots = {
            linear.slot: linear_predictor.total(list(self.products(linear)), self._by_row)
            for linear in spec.parameters.linears
        }
        return data | scalars | slots

    def products(self, linear: Linear) -> Iterator[Product]:
        """The parts of one linear predictor, with a draw from the population for each new group."""
        source, own = self.source, self.rows.matrices[linear.key]
        slopes = source.coefficients[linear.slot][self.which]
        yield from linear_predictor.population_products(linear, own, slopes, self.values)
        for slot, (draws, places, multipliers) in source.beyond:
            if slot == linear.slot:
                yield Product(multipliers[self.part], draws[self.which], places[self.part])
        if source.groups == "fitted":
            streams = partial(source.generator, NEW_GROUPS, self.which.start)
            spec, all_rows = source.spec, self.part.stop is None
            yield from populations.products(spec, linear, self.rows, self.values, streams, all_rows)

    @property
    def _by_row(self) -> bool:
        """Whether each row's draws lie together in memory, so that NumPy's loops are long."""
        return self.which.stop is None

    @cached_property
    def _spreads(self) -> Arrays:
        marginal = self.source.groups == "marginal"
        return populations.group_sds(self.source.spec, self.values, self.rows) if marginal else {}

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        """The likelihood's inputs, without the outcome. A marginal row has a group of its own."""
        return populations.in_own_groups(self._fixed, self._spreads, self.rng)

    def draws(self, kind: str = "response") -> np.ndarray:
        """Outcomes before any censoring, or their mean, median or linear predictor.

        Where `source.categories(kind)` has labels, there is a last axis for them: the mean of an
        ordered or categorical outcome is each category's probability.
        """
        likelihood, categories = self.source.spec.likelihood, self.source.categories(kind)
        if kind == "response":
            if errors := self.source.errors:
                drawn = errors.draws(partial(self.source.generator, ERRORS), self.which, self.part)
                inputs = populations.in_own_groups(self.regression, self._spreads, self.rng)
                return dependence.outcomes(self.source.spec, inputs, drawn)
            if not self._by_row:
                return likelihood.simulate(self.inputs, self.rng)
            return likelihood.simulate({k: v.T for k, v in self.inputs.items()}, self.rng).T
        if kind == "linear":
            if categories:
                slots = [self._fixed[slot] for slot in likelihood.slots]
                return np.stack([np.zeros_like(slots[0]), *slots[: len(categories) - 1]], axis=-1)
            if self.source.spec.curve and self._spreads:
                raise ModelError(
                    "A non-linear formula's average over groups is not its value at their mean. "
                    "Use kind='mean'."
                )
            return self.source.spec.predictor(self._fixed)
        if ratings.is_rating(self.source.spec, kind):
            return ratings.median(self.source.spec, self.draws("mean"))
        return self.centre(kind).values()

    def spread_evenly(self) -> np.ndarray:
        """Outcomes for one row's quantiles at a time: rows may share their random numbers.

        Normal noise is stratified, which is quicker than drawing it and leaves less to the seed.
        """
        likelihood = self.source.spec.likelihood
        if (scale := likelihood.normal_scale) is None:
            return (
                likelihood.simulate(self.inputs, self.rng) if self.source.errors else self.draws()
            )
        mu, sigma = self.normal_parts()
        outcomes = mu + sigma * self.source.scores[self.which, None]
        return np.exp(outcomes) if scale.name == "log" else outcomes

    def normal_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """The location and the noise's sd, for a likelihood that has a `normal_scale`."""
        return centres.normal_parts(self.source.spec.likelihood, self._fixed, self._spreads)

    def centre(self, what: str) -> centres.Centre:
        return centres.Centre(
            self.source.spec.likelihood, what, self._fixed, self._spreads, self.rng
        )

    def chances(self) -> np.ndarray:
        """(draws, rows, levels): the probabilities of a binary, ordered or categorical outcome."""
        mean = self.draws("mean")
        return mean if mean.ndim == 3 else np.stack([1 - mean.T, mean.T]).T

    def logp(self) -> np.ndarray:
        """The log likelihood of the rows' outcomes, with their censoring but not their weights.

        Under dependent errors it is given the earlier rows, so that its sum is the joint one.
        """
        likelihood, inputs = self.source.spec.likelihood, self.inputs
        if self.source.errors and self.source.given == "nothing":
            inputs = populations.in_own_groups(self._given("earlier"), self._spreads, self.rng)
        return likelihood.logp(inputs | likelihood.row_values(self.rows.y, self.rows.data))

    def weighted_logp(self, once: bool = False) -> np.ndarray:
        """`logp` times the weights, or with each row `once`. Weight zero counts for nothing."""
        if (weights := self.rows.data.get("weights")) is None:
            return self.logp()
        return np.where(weights > 0, self.logp(), 0) * (1 if once else weights)

    def logp_left_out(self, once: bool) -> np.ndarray:
        """`weighted_logp` for the rows of `as_left_out`, with their new groups integrated out."""
        spec, rows = self.source.spec, self.rows
        alone = np.flatnonzero(own_effects.in_new_group(spec, rows) & (rows.weights > 0))
        if not len(alone):
            return self.weighted_logp(once)
        everywhere = len(alone) == len(rows)
        logs = np.empty((len(rows), self.source.size)).T if everywhere else self.weighted_logp(once)
        logs[:, alone] = own_effects.integrated_logp(spec, self.values, rows.take(alone), self.rng)
        return logs

    def pooled(self, method: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        """A function of a single model's chunk, with draws first. An average pools its members'."""
        return method(self, *arguments)

    def cdf(self, rows: np.ndarray) -> np.ndarray:
        """At the outcomes of some of the rows."""
        inputs = on_rows(self.inputs | {"y": np.atleast_2d(np.asarray(self.rows.y))}, rows)
        return np.exp(self.source.spec.likelihood.logcdf(inputs))


class MixedChunk(Chunk):
    """All the draws of an average of unlike models, on some rows. Each member supplies its own."""

    def pooled(self, method: Callable[..., np.ndarray], *arguments: object) -> np.ndarray:
        positions, members = zip(*self.source.members, strict=True)
        found = [method(Chunk(member, self.part, self.which), *arguments) for member in members]
        return np.concatenate(found)[np.concatenate(positions).argsort()]

    def draws(self, kind: str = "response") -> np.ndarray:
        self.source.check_one_scale(kind)
        return self.pooled(Chunk.draws, kind)

    def spread_evenly(self) -> np.ndarray:
        return self.pooled(Chunk.spread_evenly)

    def logp(self) -> np.ndarray:
        return self.pooled(Chunk.logp)

    def logp_left_out(self, once: bool) -> np.ndarray:
        return self.pooled(Chunk.logp_left_out, once)

    def cdf(self, rows: np.ndarray) -> np.ndarray:
        return self.pooled(Chunk.cdf, rows)
