"""The outcome's mean and median under each draw, in a group or over a population of groups."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException

from credibly.families.likelihood import Likelihood
from credibly.families.nonlinear import Nonlinear
from credibly.kernels import Kernel
from credibly.posterior import populations
from credibly.posterior.integration import Outcomes, integrated
from credibly.posterior.interpolation import between_ends, interpolated
from credibly.posterior.linear_predictor import Arrays, on_rows
from credibly.priors import REAL

_SPREAD = "sd|"  # before a slot's name, among the arguments that are interpolated


@dataclass(frozen=True)
class Centre:
    """The `"mean"` or `"median"`. The slots in `spreads` vary normally, with those sds."""

    likelihood: Likelihood
    what: str
    inputs: Arrays
    spreads: Arrays
    rng: np.random.Generator

    def values(self) -> np.ndarray:
        """(draws, rows), or (draws, rows, levels) for the probabilities of categories."""
        if self.likelihood.levels:
            return self._chances()
        if self.likelihood.normal_scale:
            mu, sigma = normal_parts(self.likelihood, self.inputs, self.spreads)
            if self.likelihood.normal_scale.name == "identity":
                return mu
            return np.exp(mu + sigma**2 / 2 if self.what == "mean" else mu)
        if self.spreads and self.is_linear:
            return self.inputs[self.likelihood.slots[0]]
        if self.what != "median" and self.spreads:
            means = (w * replace(self, inputs=own, spreads={}).values() for w, own in self._nodes())
            return sum(means, np.zeros(()))
        if not self._is_closed:
            sds = {_SPREAD + slot: sd for slot, sd in self.spreads.items()}
            return self._numerically({**self.inputs, **sds})
        turned = {name: value.T for name, value in self.inputs.items()}  # for long loops
        found = self.likelihood.closed_form(self.what, turned)
        return np.asarray(_pymc_mean(self.likelihood)(turned)[0] if found is None else found).T

    def parameter(self, name: str, slots: Collection[str]) -> np.ndarray:
        """A parameter on its own scale, which depends on these slots: (draws, rows)."""
        likelihood, shape = self.likelihood, self.inputs[self.likelihood.slots[0]].shape
        if name in likelihood.scalars:
            return np.broadcast_to(self.inputs[name], shape)
        spreads = {slot: sd for slot, sd in self.spreads.items() if slot in slots}
        nodes = (self if len(spreads) > 1 else replace(self, spreads=spreads))._nodes()
        return sum((w * likelihood.parameters(own)[name] for w, own in nodes), np.zeros(shape))

    @cached_property
    def is_linear(self) -> bool:
        """Whether this is the main linear predictor itself, whatever the other inputs are."""
        likelihood, family = self.likelihood, self.likelihood.family
        if likelihood.normal_scale:
            return likelihood.normal_scale.name == "identity"
        if likelihood.levels or family.range(family.main) != REAL:
            return False
        probe = np.sinh(np.linspace(-20, 20, 41))[None]
        others = dict.fromkeys(self.inputs, np.linspace(0.1, 3.1, 41)[None])
        # A mean that is the location averages to it. So does a median, if it is also the mean.
        found = (
            likelihood.closed_form(what, others | {likelihood.slots[0]: probe})
            for what in {self.what, "mean" if self.spreads else self.what}
        )
        return all(centre is not None and np.array_equal(centre, probe) for centre in found)

    @property
    def cost(self) -> int:
        """Roughly how many times slower `values` is than a closed form."""
        if self.likelihood.levels:
            return sum(1 for _ in self._nodes()) * self.likelihood.levels
        if self.likelihood.normal_scale:
            return 1
        if self._is_closed:
            nodes = max(8, sum(1 for _ in self._nodes()) // 4) if self.spreads else 1
            return nodes * self.likelihood.family.effort
        return (64 if self._is_stepped else 8) * (16 if self.spreads else 1)

    @property
    def is_exact(self) -> bool:
        return bool(self.likelihood.levels or self.likelihood.normal_scale or self._is_closed)

    @property
    def _is_closed(self) -> bool:
        """Whether a formula gives it, or gives what is averaged over the groups."""
        likelihood = self.likelihood
        if likelihood.truncated or (self.what == "median" and self.spreads):
            return False
        stated = getattr(likelihood.family, self.what) is not None
        return stated or (self.what == "mean" and _pymc_knows_mean(likelihood))

    @property
    def _is_stepped(self) -> bool:
        return self.what == "median" and self.likelihood.discrete

    def _nodes(self) -> Iterator[tuple[float, Arrays]]:
        """An inverse link bends within one unit of its predictor, so the sds set the step."""
        sds = [min(spread.max(), 12) for spread in self.spreads.values()]
        if isinstance(self.likelihood, Nonlinear):  # whose parameters have units of their own
            sds = [1.4] * len(sds)
        # Under a log link the mass lies at z = sd.
        far = 0 if self.likelihood.levels else min(max(sds, default=0), 5)
        return populations.nodes(self.inputs, self.spreads, sds, reach=5 + far)

    def _chances(self) -> np.ndarray:
        main = self.inputs[self.likelihood.slots[0]]
        total = np.zeros((self.likelihood.levels, *main.shape[::-1]))
        for weight, own in self._nodes():
            found = self.likelihood.probabilities({name: value.T for name, value in own.items()})
            for level, chances in zip(total, found, strict=True):
                level += weight * chances
        return total.T

    def _numerically(self, arrays: Arrays) -> np.ndarray:
        """Integrate on one grid for all the rows, or else on one for each, or else at each draw."""
        draws, rows = arrays[self.likelihood.slots[0]].shape
        # Trials and other columns need not make sense between their values.
        alike = all((arrays[name] == arrays[name][0, 0]).all() for name in self.likelihood.data)
        smooth = alike and not self._is_stepped
        if smooth and (found := interpolated(self._integrated, arrays)) is not None:
            return found
        if smooth and (found := between_ends(self._integrated, arrays)) is not None:
            return found
        if rows == 1 or draws < 100:  # then a row's grid saves nothing
            return self._integrated(arrays).reshape(draws, rows)
        return np.hstack([self._numerically(on_rows(arrays, [row])) for row in range(rows)])

    def _integrated(self, arrays: Arrays) -> np.ndarray:
        columns = (array.reshape(-1, 1) for array in np.broadcast_arrays(*arrays.values()))
        inputs = dict(zip(arrays, columns, strict=True))
        spreads = {slot: inputs.pop(_SPREAD + slot) for slot in self.spreads}
        return integrated(Outcomes(self.likelihood, inputs, spreads, self.rng), self.what)


@cache
def _pymc_mean(likelihood: Likelihood) -> Kernel:
    return Kernel(lambda values: [mean(likelihood.distribution(values)).astype("float64")])


@cache
def _pymc_knows_mean(likelihood: Likelihood) -> bool:
    """It does for its own distributions and their mixtures, though not for their transforms."""
    names = *likelihood.slots, *likelihood.scalars, *likelihood.data
    try:
        _pymc_mean(likelihood)(dict.fromkeys(names, np.full((2, 2), 0.5)))
    except (NotImplementedError, UndefinedMomentException):
        return False
    return True


def normal_parts(
    likelihood: Likelihood, inputs: Arrays, spreads: Arrays
) -> tuple[np.ndarray, np.ndarray]:
    """The location and sd under a `normal_scale`, where normal effects only add to the noise."""
    slot, sigma = likelihood.slots[0], inputs["se" if "se" in inputs else likelihood.scalars[0]]
    return inputs[slot], np.sqrt(sigma**2 + spreads[slot] ** 2) if spreads else sigma
