"""Whether Markov chains can be trusted, by the rules of Vehtari and others (2021)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credibly.draws.mixing import mixing
from credibly.engines.contract import Draws
from credibly.model import Variable

EFFECTS = 4  # of each varying variable that are checked
WORST_R_HAT = 1.01


class Diagnosis(NamedTuple):
    divergences: int
    ess: float  # the lowest bulk or tail effective sample size
    r_hat: float  # the highest
    slowest: str
    mixed: bool
    cut_tail: bool = False  # whether the draws stop short of a long tail

    @property
    def attrs(self) -> dict[str, float]:
        return {
            "divergences": self.divergences,
            "lowest_ess": self.ess,
            "highest_r_hat": self.r_hat,
        }

    @property
    def complaint(self) -> str | None:
        faults = []
        if self.divergences:
            faults.append(
                f"{self.divergences} of its paths diverged, so it may have missed a narrow part "
                "of the posterior"
            )
        if not self.mixed:
            faults.append(
                f"its chains mix slowly for {self.slowest} ({self.ess:.0f} effective draws; "
                f"R-hat up to {self.r_hat:.3f})"
            )
        if self.cut_tail:
            faults.append("its chains stop short of a long tail, so an interval may be too narrow")
        if not faults:
            return None
        return (
            f"Do not rely on this fit yet. NUTS tried to mend it, but {' and '.join(faults)}. "
            "Tighter priors, or fewer varying terms, usually help."
        )


def diagnose(
    variables: Sequence[Variable], values: Draws, diverging: np.ndarray, chains: int
) -> Diagnosis:
    names, draws = _watched(variables, values)
    length = len(draws) // chains
    if length < 8:
        return Diagnosis(int(diverging.sum()), np.nan, np.nan, "", True)
    bulk, tail, r_hats = mixing(draws, chains).T
    ess, r_hat = np.nan_to_num(np.fmin(bulk, tail)), r_hats.max() if chains > 1 else 1.0
    # Short chains, which the user asked for, are held to what their length allows.
    allowance = 1 + (WORST_R_HAT - 1) * max(1, 1000 / length)
    mixed = bool(ess.min() >= min(400, len(draws) / 10) and r_hat <= allowance)
    return Diagnosis(int(diverging.sum()), ess.min(), float(r_hat), names[ess.argmin()], mixed)


def _watched(variables: Sequence[Variable], values: Draws) -> tuple[list[str], np.ndarray]:
    """The names and draws of all that a summary lists, and of a few of each set of effects."""
    names, columns = list[str](), []
    for variable in variables:
        draws = values[variable.name].reshape(len(values[variable.name]), -1)
        step = draws.shape[1] // EFFECTS + 1 if variable.varying else 1
        names += variable.labels[::step]
        columns.append(draws[:, ::step])
    return names, np.hstack(columns)
