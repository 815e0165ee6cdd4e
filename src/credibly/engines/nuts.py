"""The NUTS engine: nutpie, in coordinates where the posterior is near standard normal."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from credibly.engines import starts
from credibly.engines.bridge import Evidence, bridge
from credibly.engines.contract import Request, Result
from credibly.engines.findings import findings
from credibly.engines.laplace import Mode
from credibly.engines.problem import Problem
from credibly.errors import ModelError, check_count
from credibly.spec import Point

if TYPE_CHECKING:
    from credibly.engines.chains import Run
    from credibly.engines.transport import Transport

OPTIONS = ("tune", "target_accept")
TUNE = 200  # enough, since the coordinates are already whitened
FEW, MANY = 40, 1000  # group effects. A few leave their sds with long tails
WEIGHING = 8000  # draws from which a mass is estimated
FEWEST = 50  # draws near a mode, to weigh it by


def objection(problem: Problem, automatic: bool = False) -> str | None:
    return None


def sample(problem: Problem, request: Request) -> Result:
    from credibly.engines import chains  # nutpie and Numba are slow to import
    from credibly.engines.transport import Transport

    settings, pooled = chains.Settings(*_options(problem, request)), starts.pool(problem)
    modes = starts.modes(problem, pooled)
    warnings = findings(problem, pooled, modes)
    transports = [Transport(problem, mode) for mode in modes]
    weighing = request.evidence or len(modes) > 1
    asked = replace(request, draws=max(request.draws, weighing * WEIGHING // request.chains))
    runs = [chains.run(transport, asked, settings) for transport in transports]
    result = Result(runs[0].point, runs[0].stats, runs[0].attrs)
    if weighing:
        result = _mixed(modes, transports, runs, request)
    complaint = next((run.diagnosis.complaint for run in runs if run.diagnosis.complaint), None)
    return replace(result, warnings=(*warnings, *filter(None, [complaint])))


def _options(problem: Problem, request: Request) -> tuple[int, float]:
    # In very many dimensions the best rate falls towards 0.65 (Beskos and others 2013).
    usual = 0.7 if problem.effects > MANY else 0.95 if 0 < problem.effects <= FEW else 0.8
    if any(linear.shrinkage for linear in problem.spec.parameters.linears):
        usual = 0.97
    accept = request.options.get("target_accept", usual)
    if not isinstance(accept, float) or not 0 < accept < 1:
        raise ModelError(f"target_accept must lie between 0 and 1, not {accept!r}.")
    return check_count("tune", request.options.get("tune", TUNE), 20), accept


def _mixed(
    modes: list[Mode], transports: list["Transport"], runs: list["Run"], request: Request
) -> Result:
    """Chains seldom cross between modes, so each mode's run serves only the region nearest it.

    Bridge sampling gives each region's mass, and each draw comes from a region in proportion.
    """
    own = [
        np.flatnonzero(_nearest(modes, t, run.w) == k)
        for k, (t, run) in enumerate(zip(transports, runs, strict=True))
    ]
    masses = np.array(
        [_mass(modes, k, transports[k], runs[k].w[own[k]], request.rng) for k in range(len(modes))]
    )
    shares = special.softmax(masses[:, 0])
    regions = request.rng.choice(len(modes), request.size, p=shares)
    places = [np.resize(own[k], (regions == k).sum()) for k in range(len(modes))]
    order = np.argsort(np.argsort(regions, kind="stable"))

    def merged(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([array[at] for array, at in zip(arrays, places, strict=True)])[order]

    effects = (merged([*parts]) for parts in zip(*(run.point.effects for run in runs), strict=True))
    attrs = {
        **runs[0].attrs,
        "modes": len(modes),
        "log_evidence": special.logsumexp(masses[:, 0]),
        "log_evidence_error": np.linalg.norm(shares * masses[:, 1]),
    }
    stats = {name: merged([run.stats[name] for run in runs]) for name in runs[0].stats}
    return Result(Point(merged([run.point.top for run in runs]), tuple(effects)), stats, attrs)


def _nearest(modes: list[Mode], transport: "Transport", w: np.ndarray) -> np.ndarray:
    """The mode whose normal approximation is highest at each point."""
    own, peaks = transport.mode.top, [mode.top for mode in modes]
    x = own.centre + w[:, : len(own.centre)] @ own.root.T
    distances = [np.square(np.linalg.solve(p.root, (x - p.centre).T)).sum(axis=0) for p in peaks]
    heights = [peak.log_mass - np.linalg.slogdet(peak.root)[1] for peak in peaks]
    return np.argmax(np.c_[heights] - np.array(distances) / 2, axis=0)


def _mass(
    modes: list[Mode], index: int, transport: "Transport", w: np.ndarray, rng: np.random.Generator
) -> Evidence:
    if len(w) < FEWEST:  # the chains left for good, so next to nothing is there
        return Evidence(-np.inf, 0.0)

    def density(w: np.ndarray) -> np.ndarray:
        return np.where(_nearest(modes, transport, w) == index, transport.log_density(w), -np.inf)

    return bridge(density, w, rng)
