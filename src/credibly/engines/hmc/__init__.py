"""The HMC engine: short Hamiltonian paths, in the coordinates that NUTS uses.

Where those make the posterior near standard normal, the best length of a path is known, and NUTS
spends most of its gradients on finding it again. Anywhere else, this engine declines.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from credibly.draws.mixing import mixing
from credibly.engines import chains, nuts
from credibly.engines.chains import Chains, Settings
from credibly.engines.contract import Request, Result
from credibly.engines.diagnosis import diagnose
from credibly.engines.hmc.mass import mass
from credibly.errors import CheckFailed
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem

if TYPE_CHECKING:
    from credibly.engines.hmc.sampler import Sampler

OPTIONS = chains.OPTIONS
KNOWS = nuts.KNOWS
TUNE = 100
TARGET_ACCEPT = 0.85
ENOUGH = 0.28  # effective draws per draw, short of which the chains run on and are thinned
MOST_THINNING = 4


def objection(problem: Problem, automatic: bool = False) -> str | None:
    parameters = problem.spec.parameters
    if automatic and not parameters.blocks:
        return "it is for models with group effects or smooths"
    if automatic and any(linear.shrinkage for linear in parameters.linears):
        return "the horseshoe is too far from normal for it"
    return nuts.objection(problem, automatic)


def sample(problem: Problem, request: Request) -> Result:
    problem = problem.with_sparse_fields()
    targets: list[_Target] = []

    def target_at(mode: Mode) -> _Target:
        targets.append(_Target(problem, mode, request.evidence))
        return targets[-1]

    settings = Settings(TUNE, TARGET_ACCEPT).as_requested(request)
    result = chains.from_modes(problem, target_at, replace(request, evidence=False), settings)
    # Several modes are always weighed, and then the evidence is their sum.
    return replace(result, attrs=targets[0].evidence | result.attrs | {"thin": targets[0].thin})


class _Target(nuts.Transported):
    """A `chains.Target` that gives up where NUTS would try again."""

    def __init__(self, problem: Problem, mode: Mode, weighed: bool) -> None:
        super().__init__(problem, mode)
        self.weighed, self.evidence = weighed, dict[str, float]()
        self.thin = 0  # of its one run

    @nuts.private_interfaces()
    def chains(self, request: Request, settings: Settings) -> Chains:
        if self.thin:
            raise CheckFailed("its chains stop short of a long tail")
        sampler, self.thin = self._sampler(request), 1
        sampler.warm_up(settings.tune, settings.target_accept)
        run = sampler.draw(request.draws, self.thin)
        while not run.diverged:
            w, stats = run.w.reshape(request.size, -1), run.named_stats()
            values = self.parameters.report(point := self.transport.forward(w)[0])
            found = diagnose(self.parameters.variables, values, stats["diverging"], request.chains)
            if found.mixed and (self.weighed or _is_enough(point.top_level, request)):
                if self.weighed:
                    draws = w, stats["lp"], sampler.gradients(w), len(self.transport.space)
                    log, error = mass(self.log_density, *draws, request.rng)
                    self.evidence = {"log_evidence": log, "log_evidence_error": error}
                return Chains(w, values, stats)
            if self.thin == MOST_THINNING:
                raise CheckFailed(f"its chains mix slowly for {found.slowest}")
            run = run.thinned_with(sampler.draw(request.draws, self.thin))
            self.thin *= 2
        raise CheckFailed("some of its paths diverged")

    def _sampler(self, request: Request) -> "Sampler":
        from credibly.engines.hmc.sampler import Sampler  # Numba is slow to import

        w = request.rng.uniform(-1.7, 1.7, (request.chains, self.transport.size))
        for _ in range(20):
            if (possible := np.isfinite(self.log_density(w))).all():
                return Sampler(self.transport, w, request.rng)
            w[~possible] /= 2
        raise CheckFailed("it found no finite density")


def _is_enough(top_level: np.ndarray, request: Request) -> bool:
    """By the bulk effective sample size, which short chains cannot measure."""
    if request.draws < 100:
        return True
    return bool(mixing(top_level, request.chains)[:, 0].min() > ENOUGH * request.size)
