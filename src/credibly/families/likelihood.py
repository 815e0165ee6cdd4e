"""The density, CDF and simulator of a row's outcome, on NumPy arrays."""

from contextlib import suppress
from dataclasses import fields
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from credibly.errors import ModelError
from credibly.families.density import INTERVAL, LEFT, RIGHT, reach
from credibly.families.distribution import CENSORING, Distribution
from credibly.families.family import DEC, TRIALS, Family
from credibly.families.outcomes import check_outcomes
from credibly.families.truncation import draw_within
from credibly.kernels import COMPILING, Kernel, Tensor, Values
from credibly.kernels.rewrites import stabilised
from credibly.kernels.slopes import slopes
from credibly.priors import POSITIVE, REAL, UNIT
from credibly.resources import slices

_SUMMED = 2**20  # probabilities that are added up together
_WITNESSES = 32  # draws that are enough to show an atom


class Likelihood(Distribution):
    """A `Distribution` whose methods take named arrays that broadcast to (draws, rows).

    Make one with `likelihood_of`, which keeps the prepared graphs.
    """

    def __reduce__(self) -> tuple:
        return _kept, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _kernels(self) -> dict[Any, Kernel]:
        def logp(code: int, values: dict[str, Tensor]) -> list[Tensor]:
            return [self._density(values).logp(code)]

        def gradient(code: int, values: dict[str, Tensor]) -> list[Tensor]:
            density = stabilised(self._density(values).logp(code))
            inputs = [values[name] for name in self._free]
            if self._forward:
                return [density, *slopes(density, inputs)]
            return [density, *pt.grad(density.sum(), inputs, disconnected_inputs="ignore")]

        def centre(what: str) -> Kernel:
            return Kernel(lambda values: [pt.as_tensor(self._call(what, values)).astype("float64")])

        def parameters(values: dict[str, Tensor]) -> list[Tensor]:
            return [link.inverse(values[name]) for name, link in self.links.items()]

        def parts(values: dict[str, Tensor]) -> list[Tensor]:
            variable = self._variable(values)
            return [variable[..., k] for k in range(self.levels)]

        codes = (0, LEFT, RIGHT, INTERVAL)
        return {
            **{("logp", code): Kernel(partial(logp, code)) for code in codes},
            **{("gradient", code): Kernel(partial(gradient, code)) for code in codes},
            ("logcdf", 0): Kernel(lambda values: [self._density(values).logcdf()]),
            "probabilities": Kernel(partial(self._call, "probabilities")),
            "parameters": Kernel(parameters),
            "draw": Kernel(self._draw),
            "parts": Kernel(parts),
            "mean": centre("mean"),
            "median": centre("median"),
            "choice": centre("choice"),
        }

    def _by_rows(self, what: str, values: Values) -> list[np.ndarray]:
        """Run a kernel for each kind of censoring on its own rows, so that only they need a CDF."""
        codes, terms = values.get("cens", np.zeros((1, 1))), self._terms(values)
        if not ((codes.any() or terms) and values["y"].size):
            return self._kernels[what, 0](values)
        draws, rows = np.broadcast_shapes(*(value.shape for value in values.values()))
        (codes,) = np.broadcast_to(codes, (1, rows))
        results: list[np.ndarray] = []
        for code in np.unique(codes):
            alike = np.flatnonzero(codes == code)
            for part in (alike[span] for span in slices(len(alike), draws * terms, _SUMMED)):
                own = {k: v.take(part, axis=1) if v.shape[1] > 1 else v for k, v in values.items()}
                found = self._kernels[what, int(code)](own)
                results = results or [np.empty((draws, rows)) for _ in found]
                for result, piece in zip(results, found, strict=True):
                    result[:, part] = piece
        return results

    def _terms(self, values: Values) -> int:
        """The most probabilities that are added up for one CDF; none if it has a formula."""
        if not (self.censored or self.truncated) or self.family.support != "count" or self._has_cdf:
            return 0
        limits = (values[name] for name in ("y", "cens_upper", "lb", "ub") if name in values)
        most = max(np.max(limit, initial=0, where=np.isfinite(limit)) for limit in limits)
        return int(np.max(values.get(TRIALS, reach(most)), initial=0)) + 1

    @cached_property
    def _has_cdf(self) -> bool:
        try:
            with COMPILING:
                self._density(self._example[0] | {"y": pt.vector()}).logcdf()
        except ModelError:
            return False
        return True

    def logp(self, values: Values) -> np.ndarray:
        return self._by_rows("logp", values)[0]

    def logcdf(self, values: Values) -> np.ndarray:
        """log P(Y <= y). A `ModelError` says so if PyMC has none for this family."""
        return self._by_rows("logcdf", {k: v for k, v in values.items() if k not in CENSORING})[0]

    def gradient(self, values: Values) -> list[np.ndarray]:
        """Each row's log density, then its derivative in each slot and each scalar."""
        return self._by_rows("gradient", values if self._forward else _spread(values, self._free))

    def probabilities(self, values: Values) -> list[np.ndarray]:
        """The probability of each category."""
        if self.family.probabilities and not self.truncated:
            return self._kernels["probabilities"](values)
        each = ({**values, "y": np.full((1, 1), level)} for level in range(self.levels))
        return [np.exp(self._kernels["logp", 0](own)[0]) for own in each]

    def parameters(self, values: Values) -> dict[str, np.ndarray]:
        """The slots with their inverse links applied."""
        return dict(zip(self.slots, self._kernels["parameters"](values), strict=True))

    def simulate(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        """One outcome for each draw and row, before any censoring."""
        return self.observe(values, rng)["y"]

    def observe(self, values: Values, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The same as `"y"`, with all else that is `observed` beside it."""
        if self.parts:
            parts = self._kernels["parts"](self._drawable(values), rng)
            return {
                "y": 1.0 * np.argmax(parts, axis=0),
                **dict(zip(self.parts, parts, strict=True)),
            }
        drawn = self._drawn(values, rng)
        return {"y": np.abs(drawn), DEC: 1.0 * (drawn > 0)} if self.family.chooses else {"y": drawn}

    def _drawn(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        def draw(values: Values) -> np.ndarray:
            return self._kernels["draw"](values, rng)[0].astype(float, copy=False)

        values = self._drawable(self._valid(values))
        try:
            if self.truncated:
                return draw_within(draw, self.logcdf, values, rng, self.discrete)
            return draw(values)
        except NotImplementedError:
            raise ModelError(
                f"Family {self.family.name!r} has a density but cannot simulate. Add random= or "
                "dist= to its pm.CustomDist.dist(...)."
            ) from None
        except (TypeError, ValueError, NameError, AttributeError) as error:
            if self.family.built_in or isinstance(error, ModelError):
                raise
            raise self.family.mistake("random", error) from None

    def has_mass(self, values: Values) -> np.ndarray:
        """Whether each row's likelihood is a probability, which has no units, and not a density.

        It is for counts and censored rows, and at an atom such as a hurdle's zero. There the
        density differs from that on both sides, or the simulator gives that very outcome.
        """
        y = values["y"]
        if self.discrete:
            return np.ones(y.shape[1], dtype=bool)
        values = {name: value[:: 1 + len(value) // _WITNESSES] for name, value in values.items()}
        exact = {name: value for name, value in values.items() if name not in CENSORING}
        step = 1e-14 * np.abs(y) + 1e-300
        below, at, above = (self.logp({**exact, "y": y + side * step}) for side in (-1, 0, 1))
        found = (
            np.isfinite(at) & ~np.isclose(at, below, atol=1e-3) & ~np.isclose(at, above, atol=1e-3)
        )
        if not self.family.built_in:
            with suppress(ModelError):  # a family needs no simulator
                found |= self.simulate(exact, np.random.default_rng(0)) == y
        return (found | (values.get("cens", 0) != 0)).any(axis=0)

    def closed_form(self, what: str, values: Values) -> np.ndarray | None:
        """The outcome's `"mean"`, `"median"` or `"choice"`, or None if it has no formula."""
        if what == "choice" and self.family.choice is None:
            raise ModelError(
                f"Family {self.family.name!r} does not give the probability of the upper choice. "
                "Add it as choice=, a function of the same arguments as its dist."
            )
        if getattr(self.family, what) is None or self.truncated:
            return None
        return self._kernels[what](self._valid(values))[0]

    def _valid(self, values: Values) -> Values:
        """Some links can leave their parameter's range on new rows: hold it at the edge."""
        if (bounds := self.family.predictor_range) == REAL:
            return values
        main, lower = self.slots[0], max(np.nextafter(bounds[0], 1), bounds[0] + 1e-300)
        return {**values, main: np.clip(values[main], lower, bounds[1])}

    def _drawable(self, values: Values) -> Values:
        """Hold parameters from a vague prior where NumPy can still draw: counts end near 1e13."""
        held = dict(values)
        for name in self.scalars:
            if self.family.range(name) == POSITIVE:  # a gamma(0.01, 0.01) draw can underflow
                held[name] = np.maximum(values[name], 1e-100)
        for slot, link in self.links.items():
            bounds = self.family.range(slot) if link.range == REAL else link.range
            bounds = UNIT if self.family.range(slot) == UNIT else bounds
            if bounds in (UNIT, POSITIVE):
                most = 1 - 1e-15 if bounds == UNIT else 1e13 if self.discrete else 1e100
                held[slot] = np.clip(values[slot], *np.sort(link.forward(np.array([1e-100, most]))))
        return held

    def check(self, y: pd.Series, data: Values) -> None:
        """Refuse outcomes that the family cannot give."""
        plain = likelihood_of(self.family, levels=self.levels)
        check_outcomes(plain, plain.logp, y, data)


def _spread(values: Values, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Give the named values an element for each draw and row."""
    shape = np.broadcast_shapes(*(value.shape for value in values.values()))
    return {k: np.broadcast_to(v, shape) if k in names else v for k, v in values.items()}


def likelihood_of(family: Family, **options: Any) -> Likelihood:
    """The one `Likelihood` with these fields, so that its graphs are prepared once."""
    return _kept(*Likelihood(family, **options).__reduce__()[1])


_kept = cache(Likelihood)
