"""Several chains of Hamiltonian Monte Carlo, which share one warm-up and what it learns."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.engines.hmc import paths
from credibly.engines.nuts import gradient
from credibly.engines.nuts.transport import Transport
from credibly.errors import CheckFailed
from credibly.resources import cores, progress, slices

SHORTEST, LONGEST = 0.4 * np.pi, 0.7 * np.pi  # a path's angle: about a quarter turn
FIRST_STEP, WIDEST_STEP = 0.5, 1.2
FINEST_STEP = 0.06  # below which NUTS, which can take longer paths, does better
HEAVY = 1.35  # tails that take a longer warm-up to measure, by the ratio that lengthens paths
PIECE = 2**24  # rows times gradients, between chances to show progress and heed Ctrl-C


class Run(NamedTuple):
    """Arrays of shape (chains, draws, ...). Only a warm-up keeps its gradients."""

    w: np.ndarray
    gradients: np.ndarray
    stats: np.ndarray  # of every path, thinned out or not

    @property
    def diverged(self) -> bool:
        return bool(self.stats[..., paths.DIVERGING].any())

    def thinned_with(self, later: "Run") -> "Run":
        """Every other draw of the two runs together."""
        skipped = self.w.shape[1] % 2
        w = np.concatenate([self.w[:, 1::2], later.w[:, 1 - skipped :: 2]], axis=1)
        return Run(w, self.gradients, np.concatenate([self.stats, later.stats], axis=1))

    def named_stats(self) -> dict[str, np.ndarray]:
        """For each draw, chain after chain."""
        thin = self.stats.shape[1] // self.w.shape[1]
        columns = np.vstack([*self.stats[:, thin - 1 :: thin]]).T
        pairs = zip(paths.STATS.items(), columns, strict=True)
        return {name: column.astype(kind) for (name, kind), column in pairs}


class Sampler:
    def __init__(self, transport: Transport, starts: np.ndarray, rng: np.random.Generator) -> None:
        self.w, self.top_level = starts, slice(len(transport.space))
        self.work = max(len(transport.problem.rows), transport.size)  # in one gradient
        self.model, self._alive = gradient.model_addresses(transport.coordinates, transport.table())
        self.rngs = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=len(starts))]
        self.scales, self.step, self.lengthening = np.ones(transport.size), FIRST_STEP, 1.0

    def warm_up(self, length: int, target_accept: float) -> None:
        """Reach the posterior, learn its shape, and then settle the step for that shape."""

        def adapt(share: float, shape: bool) -> None:
            run = self._run(int(share * length) + 1, 1, "Warming up", gradients=shape)
            self._adapt_step(run.stats[..., paths.ACCEPTANCE_RATE].mean(), target_accept)
            if shape:
                self._adapt_shape(run)

        for share, shape in [(0.1, False), (0.15, True), (0.45, True)]:
            adapt(share, shape)
        if self.lengthening > HEAVY:  # refusals gather in the tails, where they cost the most
            target_accept = (1 + target_accept) / 2
            adapt(1, shape=True)
            adapt(0.3, shape=False)
        adapt(0.3, shape=False)

    def _adapt_step(self, accepted: float, target: float) -> None:
        """The rate is 2 Φ(-s / 2), where the energy error's sd s grows as the step squared."""
        now, wanted = special.ndtri(np.clip([accepted, target], 0.01, 0.9999) / 2)
        self.step = min(self.step * np.clip(np.sqrt(wanted / now), 0.4, 1.35), WIDEST_STEP)
        if self.step < FINEST_STEP:
            raise CheckFailed("the posterior is too far from normal for short paths")

    def _adapt_shape(self, run: Run) -> None:
        """Scales that minimise the Fisher divergence, as nutpie's do. Heavy tails get longer paths.

        The sds of a coordinate and of its gradient multiply to one for a normal, and else to more.
        """
        sds, stiffness = run.w.std(axis=(0, 1)), run.gradients.std(axis=(0, 1))
        if (sds > 0).all() and (stiffness > 0).all():
            self.scales = np.sqrt(sds / stiffness)
            self.lengthening = np.clip((sds * stiffness)[self.top_level].max(), 1, 2.5)

    def draw(self, length: int, thin: int) -> Run:
        return self._run(length, thin, "Sampling", gradients=False)

    def gradients(self, w: np.ndarray) -> np.ndarray:
        found = np.empty_like(w)
        for point, slopes in zip(w, found, strict=True):
            gradient.evaluate(self.model, point, slopes)
        return found

    def _run(self, length: int, thin: int, label: str, gradients: bool) -> Run:
        count, size = self.w.shape
        run = Run(
            np.empty((count, length, size)),
            np.empty((count, length * gradients, size)),
            np.empty((count, length * thin, len(paths.STATS))),
        )
        work = int(thin * self.work * LONGEST * self.lengthening / self.step)
        with ThreadPoolExecutor(min(cores(), count)) as pool, progress(None, label, length) as bar:
            for part in slices(length, work, PIECE):
                list(pool.map(partial(self._fill, run, part, thin), range(count)))
                bar.update(part.stop - part.start)
        return run

    def _fill(self, run: Run, part: slice, thin: int, chain: int) -> None:
        rng, w = self.rngs[chain], self.w[chain]
        stats = run.stats[chain, part.start * thin : part.stop * thin]
        angles = rng.uniform(SHORTEST, LONGEST * self.lengthening, len(stats))
        steps, bars = np.ceil(angles / self.step), rng.standard_exponential(len(stats))
        draws = rng.standard_normal((len(stats), len(w)))
        gradients, density = np.empty_like(draws), gradient.log_posterior.ctypes
        paths.advance(
            *(density, self.model, self.scales, w),
            *(angles, steps.astype(np.int64), bars, draws, gradients, stats),
        )
        w[:], run.w[chain, part] = draws[-1], draws[thin - 1 :: thin]
        if run.gradients.size:
            run.gradients[chain, part] = gradients
