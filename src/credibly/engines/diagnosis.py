"""Whether Markov chains can be trusted, by the rules of Vehtari and others (2021)."""

from typing import NamedTuple

import numpy as np

from credibly.draws.mixing import mixing
from credibly.spec import Block, Parameters, Point

EFFECTS = 4  # of each block that are checked
WORST_R_HAT = 1.01


class Diagnosis(NamedTuple):
    divergences: int
    ess: float  # the lowest bulk or tail effective sample size
    r_hat: float  # the highest
    slowest: str
    mixed: bool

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
        if not faults:
            return None
        return (
            f"Do not rely on this fit yet. NUTS tried to mend it, but {' and '.join(faults)}. "
            "Tighter priors, or fewer varying terms, usually help."
        )


def diagnose(parameters: Parameters, point: Point, diverging: np.ndarray, chains: int) -> Diagnosis:
    names, draws = _watched(parameters, point)
    length = len(draws) // chains
    if length < 8:
        return Diagnosis(int(diverging.sum()), np.nan, np.nan, "", True)
    bulk, tail, r_hats = mixing(draws, chains).T
    ess, r_hat = np.nan_to_num(np.fmin(bulk, tail)), r_hats.max() if chains > 1 else 1.0
    # Short chains, which the user asked for, are held to what their length allows.
    allowance = 1 + (WORST_R_HAT - 1) * max(1, 1000 / length)
    mixed = bool(ess.min() >= min(400, len(draws) / 10) and r_hat <= allowance)
    return Diagnosis(int(diverging.sum()), ess.min(), float(r_hat), names[ess.argmin()], mixed)


def _watched(parameters: Parameters, point: Point) -> tuple[list[str], np.ndarray]:
    """The names and draws of every top-level parameter, and of a few effects in each block."""
    names, effect_names, columns = list(parameters.population), [], [point.top]
    for (block, _, _), effects in zip(parameters.blocks, point.effects, strict=True):
        flat = effects.reshape(len(effects), -1)
        columns.append(some := flat[:, :: flat.shape[1] // EFFECTS + 1])
        if isinstance(block, Block):
            names += [*block.sd_names, *block.cor_names]
            effect_names += [block.effects[0].name] * some.shape[1]
        else:
            names += [block.name] * len(block.hyperpriors)
            effect_names += ["the slopes"] * some.shape[1]
    return names + effect_names, np.hstack(columns)
