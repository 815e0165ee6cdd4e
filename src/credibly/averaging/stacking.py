"""The weights whose mixture best predicts each row without it (Yao and others 2018)."""

import numpy as np
from scipy import special

from credibly.averaging.members import Member
from credibly.draws.psis import WORST_K
from credibly.errors import warn
from credibly.posterior.leaving_out import loo_scores
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import observations


def stacking_weights(members: list[Member], rng: np.random.Generator) -> np.ndarray:
    scores = np.column_stack([_left_out(member, rng) for member in members])
    weights = members[0].model.rows.weights
    # A row of fractional weight is scored whole, and its share is then that weight.
    each = weights / np.maximum(observations(weights), 1)
    return best_mixture(scores / np.where(each > 0, each, 1)[:, None], weights)


def best_mixture(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The models' weights, from (rows, models) log densities and how often each row counts."""
    from scipy.optimize import minimize

    densities, models = special.softmax(scores[counts > 0], axis=1), scores.shape[1]
    shares = counts[counts > 0] / counts.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """With their sum added, the minimum over positive weights lies where they sum to one."""
        mixed = densities @ weights
        return weights.sum() - shares @ np.log(mixed), 1 - (shares / mixed) @ densities

    limits, options = [(1e-12, 1)] * models, {"ftol": 1e-15, "gtol": 1e-9}
    found = minimize(loss, np.full(models, 1 / models), jac=True, bounds=limits, options=options).x
    found[found <= limits[0][0]] = 0
    return found / found.sum()


def _left_out(member: Member, rng: np.random.Generator) -> np.ndarray:
    """Each row's log predictive density, by Pareto-smoothed importance sampling."""
    scores, _, k = loo_scores(Predictive.of(member.model, member.values, seed=rng)).T
    if bad := int((k > WORST_K).sum()):
        warn(
            f"For {bad:,} of {len(k):,} rows, the leave-one-out score of {member.name!r} is "
            f"unreliable (Pareto k above {WORST_K}), so stacking may weigh that fit too highly."
        )
    return scores
