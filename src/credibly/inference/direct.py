"""A model's density straight from its terms' own `value` and priors, at many points at once.

Nothing is restated or compiled, so it serves any term whose parameters have `Coordinates`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from credibly.families.tuned import summed
from credibly.inference import search
from credibly.inference.approximation import Approximation, Density, ascend, weighty
from credibly.inference.problem import TILE, Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Spec
from credibly.priors import parse
from credibly.resources import in_threads, slices
from credibly.terms import Term
from credibly.terms.coordinates import coordinates_of
from credibly.terms.term import Draws

MOST = 48  # parameters
CLIMBERS = 16  # where the likelihood may have several modes
ROWS = 600  # enough to show where they lie
FAINT = 0.01  # the power of the user's priors at which the data alone speak


def objection(problem: Problem) -> str | None:
    parameters = problem.spec.parameters
    size = len(parameters.population)
    for term in parameters.terms:
        if (own := coordinates_of(term)) is None:
            return f"it does not know the term {term.source}"
        size += len(own.priors)
    if size > MOST:
        return f"for a model of this kind it takes {MOST} parameters and effects, not {size}"
    return None


def is_wavy(problem: Problem) -> bool:
    """Whether the likelihood may well have several modes."""
    return bool(problem.spec.curve or problem.spec.parameters.ordering)


class Direct:
    """Its coordinates are the population's, then each term's. A mixture's intercepts come first.

    Without `effects`, the terms that have any, or have no coordinates, are held with those at zero.
    """

    def __init__(self, problem: Problem, effects: bool = True) -> None:
        self.problem, self.effects, parameters = problem, effects, problem.spec.parameters
        every = {term: coordinates_of(term) for term in parameters.terms}
        self.terms = {t: own for t, own in every.items() if own and (effects or not t.effects)}
        self.held = _without_effects(problem.spec) if len(self.terms) < len(every) else {}
        first, count = parameters.intercepts, len(parameters.population)
        order = [*first, *(index for index in range(count) if index not in first)]
        self.population = np.argsort(order)  # where each of its parameters lies
        priors = [[*parameters.population.values()][index] for index in order]
        self.spans: dict[Term, slice] = {}
        for term, own in self.terms.items():
            self.spans[term] = slice(len(priors), len(priors) + len(own.priors))
            priors += own.priors
        self.space = Transform(priors, slice(0, len(first))) if first else problem.space_of(priors)
        # The transform allows for the order of exchangeable values, which these may not be.
        ordering = parameters.ordering
        self.constant = problem.constant
        self.constant -= ordering.log_mass + self.space.log_orderings if ordering and first else 0

    def values(self, x: np.ndarray) -> Draws:
        """The model's variables by name."""
        parameters, own = self.problem.spec.parameters, self.space.constrain(x)
        found = {name: value.repeat(len(x), axis=0) for name, value in self.held.items()}
        for term, coordinates in self.terms.items():
            found |= coordinates.report(own[:, self.spans[term]])
        shrunk = {
            linear: np.zeros((len(x), len(linear.shrinkage.slopes)))
            for linear in parameters.linears
            if linear.shrinkage
        }
        return parameters.with_population(found, own[:, self.population], shrunk)

    @cached_property
    def _tiles(self) -> list:
        problem, likelihood = self.problem, self.problem.spec.likelihood
        kept = problem.weights > 0
        rows, weights = problem.rows.take(kept), problem.weights[kept]
        parts = [(rows.take(part), weights[part]) for part in slices(len(rows), 1, TILE)]
        return [
            (own, summed(likelihood, likelihood.row_values(own.y, own.data), weights))
            for own, weights in parts
        ]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Of prior times likelihood; minus infinity where it is undefined."""
        return defined(self.log_likelihood(x) + self.space.log_prior(x) + self.constant)

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        spec, tiles, values = self.problem.spec, self._tiles, self.values(x)

        def total(draws: slice) -> np.ndarray:
            some, found = (
                {name: own[draws] for name, own in values.items()},
                np.zeros(len(x[draws])),
            )
            with np.errstate(all="ignore"):
                for rows, function in tiles:
                    inputs = spec.inputs(some, rows).items()
                    found += function({k: v if v.ndim > 1 else v[None].copy() for k, v in inputs})
            return found

        parts = slices(len(x), min(len(self.problem.rows), TILE))
        return np.concatenate(in_threads(total, parts, "Weighing draws"))

    def modes(self) -> list[Approximation]:
        """Heaviest first. They are looked for on some of the rows, and then climbed on all."""
        problem, few = self.problem, self
        if len(problem.rows) > ROWS:
            kept = np.random.default_rng(0).choice(len(problem.rows), ROWS, replace=False)
            some = replace(problem, rows=problem.rows.take(kept), weights=problem.weights[kept])
            few = Direct(some, self.effects)
            few.space = self.space
        count = max(2, min(CLIMBERS, 4000 // len(self.space) ** 2) * is_wavy(problem))
        found = search.modes(few.log_density, self.space, count)
        if few is self:
            return found
        climbed: list[Approximation] = []
        for centre, root, _ in found:
            peak = ascend(self.log_density, centre, root * np.sqrt(ROWS / len(problem.rows)))
            if np.isfinite(peak.log_mass) and not any(own.holds(peak.centre) for own in climbed):
                climbed.append(peak)
        return weighty(climbed)

    def rough_modes(self) -> list[Approximation]:
        """`modes`, or where those cost too much or are not found, the best places to start from."""
        if len(self.space) <= MOST and (found := self.modes()):
            return found
        x, scales = search.starts(self.log_density, self.space, search.candidates(self.space), 2)
        return weighty([*map(Approximation, x, [np.diag(scales)] * 2, self.log_density(x))], np.inf)

    def estimates(
        self, peak: Approximation, density: Density | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The population's values and errors near a mode, with the user's priors all but gone.

        `density` is the mode's, if it has other coordinates for the effects.
        """
        space, whole = self.space, density or self.log_density
        given = [index for index in self.population if not space.priors[index].default]

        def faint(x: np.ndarray) -> np.ndarray:
            priors = space.log_priors(x)[:, given].sum(axis=1)
            return defined(whole(x) - (1 - FAINT) * priors)

        centre, root, _ = peak
        if given and len(space) <= MOST:
            centre, root, _ = ascend(faint, centre, root, tolerance=0.1)
        errors = np.linalg.norm(space.jacobian(centre) @ root, axis=1)
        return space.constrain(centre)[self.population], errors[self.population]


def _without_effects(spec: Spec) -> Draws:
    """A draw from the priors, with defaults for any that are flat, and all effects at zero."""
    proper = {key: text for key, text in spec.given.items() if getattr(parse(text), "proper", True)}
    parameters = replace(spec, given=proper).parameters if spec.parameters.flat else spec.parameters
    drawn = parameters.draw(1, np.random.default_rng(0))
    return drawn | {own.name: 0 * drawn[own.name] for t in parameters.terms for own in t.effects}
