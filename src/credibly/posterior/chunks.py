"""Some of a fit's draws on some rows: the unit of all predictive work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.posterior import centres, populations, ratings
from credibly.posterior.populations import Arrays
from credibly.spec.linear import Linear

if TYPE_CHECKING:
    from credibly.posterior.predictive import Predictive

OUTCOMES, NEW_GROUPS, SCORES, MEMBERS = range(4)  # streams of random numbers
MOST_INDICATORS = 32  # groups in a chunk, up to which a matrix product beats looking rows up


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some draws on some rows. Its arrays have shape (draws, rows), and may be read-only."""

    source: "Predictive"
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
        spec = self.source.spec
        data = {name: self.rows.data[name][None] for name in spec.likelihood.data}
        scalars = {name: value[self.which] for name, value in self.source.scalars.items()}
        return data | scalars | {own.slot: self._predictor(own) for own in spec.parameters.linears}

    def _predictor(self, linear: Linear) -> np.ndarray:
        """`Linear.evaluate`, as one matrix product where it can be, and with any new groups."""
        own, looked_up = self.rows.matrices[linear.key], []
        factors = [(X, B[:, self.which]) for X, B in self.source.factors(linear, own)]
        for effect, places, z in self._effects(linear.slot):
            if self._by_row and effect.shape[1] <= MOST_INDICATORS:
                indicators = places[:, None] == np.arange(effect.shape[1])
                factors.append((indicators * z[:, None], effect.T))
            else:
                looked_up.append((effect, places, z))
        if self._by_row and len(factors) > 1:
            columns, draws = zip(*factors, strict=True)
            factors = [(np.hstack(columns), np.vstack(draws))]
        total = reduce(np.add, ((X @ B).T if self._by_row else B.T @ X.T for X, B in factors))
        for effect, places, z in looked_up:
            total += (effect[:, places] if self._by_row else effect.take(places, axis=1)) * z
        return total + own.offset if own.offset.any() else total

    def _effects(self, slot: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each group effect's draws, the rows' places among its groups, and its column."""
        source = self.source
        for term, (own, block, groups) in enumerate(populations.bars(source.spec, self.rows)):
            if own != slot or source.groups != "fitted":
                continue
            found, places = [self.values[v.name] for v in block.effects], groups.codes
            if self._by_row:
                streams = partial(source.generator, NEW_GROUPS, term)
                found, places = populations.effects(block, self.values, places, streams)
            elif places.max(initial=0) >= block.shape[0]:  # a new group's rows are all here
                found, places = populations.effects(block, self.values, places, self.rng)
            yield from ((effect, places, z) for effect, z in zip(found, groups.Z.T, strict=True))

    @property
    def _by_row(self) -> bool:
        """Whether each row's draws lie together in memory, so that NumPy's loops are long."""
        return self.which.stop is None

    @cached_property
    def _spreads(self) -> Arrays:
        marginal = self.source.groups == "marginal"
        return populations.spreads(self.source.spec, self.values, self.rows) if marginal else {}

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        """The likelihood's inputs, without the outcome. A marginal row has a group of its own."""
        return populations.scattered(self._fixed, self._spreads, self.rng)

    def draws(self, kind: str = "response") -> np.ndarray:
        """Outcomes before any censoring, or their mean, median or linear predictor.

        Where `source.categories(kind)` has labels, there is a last axis for them: the mean of an
        ordered or categorical outcome is each category's probability.
        """
        likelihood, categories = self.source.spec.likelihood, self.source.categories(kind)
        if kind == "response":
            if not self._by_row:
                return likelihood.simulate(self.inputs, self.rng)
            return likelihood.simulate({k: v.T for k, v in self.inputs.items()}, self.rng).T
        if kind == "linear":
            slots = [self._fixed[slot] for slot in likelihood.slots]
            if categories:
                return np.stack([np.zeros_like(slots[0]), *slots[: len(categories) - 1]], axis=-1)
            return slots[0]
        if ratings.is_rating(self.source.spec, kind):
            return ratings.median(self.source.spec, self.draws("mean"))
        return self.centre(kind).values()

    def spread_evenly(self) -> np.ndarray:
        """Outcomes for one row's quantiles at a time: rows may share their random numbers.

        Normal noise is stratified, which is quicker than drawing it and leaves less to the seed.
        """
        likelihood = self.source.spec.likelihood
        if (scale := likelihood.normal_scale) is None:
            return self.draws()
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
        """The log likelihood of the rows' outcomes, with their censoring but not their weights."""
        likelihood = self.source.spec.likelihood
        return likelihood.logp(self.inputs | likelihood.row_values(self.rows.y, self.rows.data))

    def weighted_logp(self, weights: np.ndarray | None = None) -> np.ndarray:
        """`logp` times the rows' own weights, or these. A row of weight zero counts for nothing."""
        weights = self.rows.data.get("weights") if weights is None else weights
        return self.logp() if weights is None else np.where(weights > 0, self.logp(), 0) * weights

    def each(self, function: Callable[["Chunk"], np.ndarray]) -> np.ndarray:
        """Call a function that uses `inputs`, which only the chunks of a single model have."""
        return function(self)


class MixedChunk(Chunk):
    """A chunk of an average whose members have different families. Each supplies its own draws."""

    def each(self, function: Callable[[Chunk], np.ndarray]) -> np.ndarray:
        first, last, _ = self.which.indices(self.source.size)
        places, found = [], []
        for positions, member in self.source.members:
            start, stop = np.searchsorted(positions, [first, last]).tolist()
            if start < stop:
                which = self.which if self._by_row else slice(start, stop)
                places.append(positions[start:stop])
                found.append(function(Chunk(member, self.part, which)))
        return np.concatenate(found)[np.concatenate(places).argsort()]

    def draws(self, kind: str = "response") -> np.ndarray:
        families = (member.spec.family for _, member in self.source.members)
        if kind == "linear" and len({(family.link, family.log_scale) for family in families}) > 1:
            raise ModelError("This average's members have different links. Use kind='mean'.")
        return self.each(lambda chunk: chunk.draws(kind))

    def spread_evenly(self) -> np.ndarray:
        return self.each(Chunk.spread_evenly)

    def logp(self) -> np.ndarray:
        return self.each(Chunk.logp)
