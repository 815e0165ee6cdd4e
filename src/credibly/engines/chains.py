"""Run nutpie's chains from each mode, diagnose and mend them, and weigh the modes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from credibly.engines.contract import Draws, Request, Result
from credibly.engines.diagnosis import Diagnosis, diagnose
from credibly.errors import CheckFailed, ModelError, check_count
from credibly.inference.approximation import Approximation
from credibly.inference.importance.bridge import Evidence, bridge
from credibly.inference.importance.tails import cut_short
from credibly.inference.latent.laplace import Mode
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.model import Variable
from credibly.resources import cores, progress

OPTIONS = ("tune", "target_accept")
ATTEMPTS = 4
MOST_STEPS = 1_000_000  # gradients in a mending attempt, after which no harder one is made
WEIGHING = 8000  # draws from which a mass is estimated
FEWEST = 50  # draws near a mode, to weigh it by
MISSED = 0.004  # of the mass in a tail, which is more than chance leaves out of 1,000 draws
MOST_COORDINATES = 200  # in which tails are followed
# ArviZ's name for each statistic, and nutpie's.
_STATS = {
    "lp": "logp",
    "diverging": "diverging",
    "energy": "energy",
    "step_size": "step_size",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "reached_max_treedepth": "maxdepth_reached",
    "acceptance_rate": "mean_tree_accept",
}


class Settings(NamedTuple):
    tune: int
    target_accept: float
    thin: int = 1

    def as_requested(self, request: Request) -> "Settings":
        """These defaults, with the user's options in their place."""
        accept = request.options.get("target_accept", self.target_accept)
        if not isinstance(accept, float) or not 0 < accept < 1:
            raise ModelError(f"target_accept must lie between 0 and 1, not {accept!r}.")
        return Settings(check_count("tune", request.options.get("tune", self.tune), 20), accept)

    def mended(self, diagnosis: Diagnosis) -> "Settings":
        """Smaller steps for divergences; a longer run, thinned, for slow mixing or a cut tail."""
        accept = 1 - (1 - self.target_accept) / 5 if diagnosis.divergences else self.target_accept
        thin = self.thin * (1 if diagnosis.mixed and not diagnosis.cut_tail else 3)
        return Settings(max(self.tune, 500), min(accept, max(0.998, self.target_accept)), thin)


class Chains(NamedTuple):
    """Thinned draws, chain after chain."""

    w: np.ndarray  # the coordinates that NUTS moves in
    values: Draws
    stats: dict[str, np.ndarray]


class Target(Protocol):
    """A posterior in coordinates w, with chains that start in one of its modes."""

    def chains(self, request: Request, settings: Settings) -> Chains: ...

    def log_density(self, w: np.ndarray) -> np.ndarray:
        """Of prior times likelihood, with every constant."""

    def position(self, w: np.ndarray) -> np.ndarray:
        """Where w lies, in coordinates that all the modes' targets share."""

    def peak(self, w: np.ndarray) -> Approximation:
        """The mode's normal approximation in those coordinates, given the chains' draws."""


class _Run(NamedTuple):
    chains: Chains
    complaint: str | None
    attrs: dict[str, Any]


def from_modes(
    problem: Problem, target_at: Callable[[Mode], Target], request: Request, settings: Settings
) -> Result:
    """The posterior, from chains that start in each of its modes, with the search's cautions."""
    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    warnings = cautions(problem, pooled, modes)
    targets = [target_at(mode) for mode in modes]
    result = sample(targets, problem.spec.parameters.variables, request, settings)
    return replace(result, warnings=(*warnings, *result.warnings))


def sample(
    targets: Sequence[Target], variables: Sequence[Variable], request: Request, settings: Settings
) -> Result:
    """The posterior, from a target for each of its modes, heaviest first."""
    weighing = request.evidence or len(targets) > 1
    asked = replace(request, draws=max(request.draws, weighing * WEIGHING // request.chains))
    runs = [_mended_run(target, variables, asked, settings) for target in targets]
    result = Result(runs[0].chains.values, runs[0].chains.stats, runs[0].attrs)
    if weighing:
        result = _weighed(targets, runs, request)
    return replace(result, warnings=tuple(run.complaint for run in runs if run.complaint)[:1])


def _mended_run(
    target: Target, variables: Sequence[Variable], request: Request, settings: Settings
) -> _Run:
    """Sample and diagnose. While that finds fault and a harder try may help, try again."""
    before = np.inf  # the divergences that smaller steps were last taken for
    for attempt in range(1, ATTEMPTS + 1):
        chains = target.chains(request, settings)
        found = diagnose(variables, chains.values, chains.stats["diverging"], request.chains)
        found = found._replace(cut_tail=_cuts_a_tail(target, chains))
        stuck = found.divergences > max(0.7 * before, 20) or (settings.thin > 3 and not found.mixed)
        costly = chains.stats["n_steps"].sum() * settings.thin > MOST_STEPS
        if found.complaint is None or attempt == ATTEMPTS or stuck or (costly and attempt > 1):
            break
        settings, before = settings.mended(found), found.divergences or np.inf
    return _Run(chains, found.complaint, {**settings._asdict(), "attempts": attempt, **found.attrs})


def _cuts_a_tail(target: Target, chains: Chains) -> bool:
    """R-hat cannot see a tail that no chain enters, but the density can."""
    w = chains.w
    if len(w) < 1000 or w.shape[1] > MOST_COORDINATES:
        return False
    tails = cut_short(target.log_density, w, chains.stats["lp"], target.position(w))
    return any(tail.missed > MISSED for tail in tails)


def _weighed(targets: Sequence[Target], runs: list[_Run], request: Request) -> Result:
    """Chains seldom cross between modes, so each mode's run serves only the region nearest it.

    Bridge sampling gives each region's mass, and each draw comes from a region in proportion.
    """
    peaks = [target.peak(run.chains.w) for target, run in zip(targets, runs, strict=True)]
    inside, masses = [], np.empty((len(runs), 2))
    for index, (target, run) in enumerate(zip(targets, runs, strict=True)):
        inside.append(np.flatnonzero(_nearest(peaks, target.position(run.chains.w)) == index))
        masses[index] = _mass(peaks, index, target, run.chains.w[inside[index]], request.rng)
    log_masses, errors = masses.T
    shares = special.softmax(log_masses)
    regions = request.rng.choice(len(runs), request.size, p=shares)
    picks = [np.resize(own, (regions == index).sum()) for index, own in enumerate(inside)]
    order = np.argsort(np.argsort(regions, kind="stable"))

    def merged(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        pairs = list(zip(parts, picks, strict=True))
        return {k: np.concatenate([part[k][own] for part, own in pairs])[order] for k in parts[0]}

    attrs = {
        **runs[0].attrs,
        "modes": len(runs),
        "log_evidence": special.logsumexp(log_masses),
        "log_evidence_error": np.linalg.norm(shares * errors),
    }
    every = [run.chains for run in runs]
    return Result(merged([c.values for c in every]), merged([c.stats for c in every]), attrs)


def _nearest(peaks: list[Approximation], x: np.ndarray) -> np.ndarray:
    """The mode whose normal approximation is highest at each point."""
    distances = [np.square(np.linalg.solve(p.root, (x - p.centre).T)).sum(axis=0) for p in peaks]
    heights = [peak.log_mass - np.linalg.slogdet(peak.root)[1] for peak in peaks]
    return np.argmax(np.c_[heights] - np.array(distances) / 2, axis=0)


def _mass(
    peaks: list[Approximation], index: int, target: Target, w: np.ndarray, rng: np.random.Generator
) -> Evidence:
    if len(w) < FEWEST:  # the chains left for good, so next to nothing is there
        return Evidence(-np.inf, 0.0)
    centre, sds = w[: len(w) // 2].mean(axis=0), w[: len(w) // 2].std(axis=0)

    def density(standard: np.ndarray) -> np.ndarray:
        w = centre + standard * sds
        inside = _nearest(peaks, target.position(w)) == index
        return np.where(inside, target.log_density(w) + np.log(sds).sum(), -np.inf)

    return bridge(density, (w - centre) / sds, rng)


def run_nutpie(model: Any, request: Request, settings: Settings, **options: Any) -> Any:
    """nutpie's trace of a compiled model, before thinning."""
    import nutpie  # it is slow to import

    length = request.draws * settings.thin
    with progress(None, "Sampling", request.chains * (settings.tune + length)) as bar:
        sampler = nutpie.sample(
            model,
            draws=length,
            tune=settings.tune,
            chains=request.chains,
            cores=min(cores(), request.chains),
            seed=int(request.rng.integers(2**32)),
            target_accept=settings.target_accept,
            progress_bar=False,
            progress_callback=lambda each: bar.update(sum(c.finished_draws for c in each) - bar.n),
            blocking=False,
            **options,
        )
        try:
            return sampler.wait()
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            raise CheckFailed(f"it found no finite density and gradient ({cause})") from None


def thinned_stats(read: Callable[[str], np.ndarray], thin: int) -> dict[str, np.ndarray]:
    """The statistics under ArviZ's names, from a function that reads them by nutpie's."""
    every = {name: read(own).reshape(-1, thin) for name, own in _STATS.items()}
    # A divergence counts even if thinning drops its draw.
    return {name: v.any(axis=1) if v.dtype == bool else v[:, 0] for name, v in every.items()}
