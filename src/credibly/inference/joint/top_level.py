"""Linked outcomes' top-level parameters side by side, and the search for their modes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from credibly.inference.approximation import Approximation, Density, explore, weighty
from credibly.inference.latent.laplace import Mode
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.model.joint.spec import Joint
from credibly.priors import Prior
from credibly.terms import Block
from credibly.terms.term import Draws


class Start(NamedTuple):
    """One part by itself, with stand-ins for its uncertain predictors."""

    problem: Problem
    modes: list[Mode]
    cautions: tuple[str, ...]


def start_of(problem: Problem, exact: bool) -> Start:
    """Estimates from stand-ins are biased, so only an `exact` part's can give cause for caution."""
    pooled = starts.pool(problem)
    modes = starts.modes(problem, pooled)
    return Start(problem, modes, cautions(problem, pooled, modes) if exact else ())


class Placed(NamedTuple):
    """A block of normal effects, and where its hyperparameters lie."""

    block: Block
    places: list[int]
    members: list[
        tuple[str, int]
    ]  # each part whose effects it has, and its place among their blocks


class TopLevel:
    """Each part's population parameters, the blocks' own, and the residuals' partial correlations.

    A parameter that several parts have, such as `nu`, has one place.
    """

    def __init__(self, joint: Joint, alone: Mapping[str, Start]) -> None:
        self.joint, self.alone, self.priors = joint, alone, list[Prior]()
        self._known: dict[Hashable, int] = {}
        self.population = {
            name: self._placed(joint.joint_values(part, part.spec.parameters.population))
            for name, part in joint.parts.items()
        }
        self.blocks = [
            Placed(own.block, self._hyper(own.block, own.block.sd_names), [])
            for own in joint.shared
        ]
        self.places = {name: self._with_blocks(name) for name in joint.parts}
        self.partials = [
            self._placed(dict(zip(link.names, link.correlation.priors, strict=True)))
            for link in joint.residuals
        ]

    def _placed(self, priors: Mapping) -> list[int]:
        for key, prior in priors.items():
            if self._known.setdefault(key, len(self.priors)) == len(self.priors):
                self.priors.append(prior)
        return [self._known[key] for key in priors]

    def _hyper(self, block: Block, sds: Sequence[str]) -> list[int]:
        others = ((sds[0], k) for k in range(len(block.hyperpriors) - len(sds)))
        return self._placed(dict(zip([*sds, *others], block.hyperpriors, strict=True)))

    def _with_blocks(self, name: str) -> np.ndarray:
        """Where a part's own top level lies. Correlations within a shared block have -1."""
        part, found = self.joint.parts[name], [*self.population[name]]
        for at, (block, _, _) in enumerate(part.spec.parameters.blocks):
            sds = [self.joint.name_of(part, own) for own in block.sd_names]
            shared = self.blocks[: len(self.joint.shared)]
            if whole := next((own for own in shared if sds[0] in own.block.sd_names), None):
                whole.members.append((name, at))
                found += [*map(self._known.__getitem__, sds)]
                found += [-1] * (len(block.hyperpriors) - len(sds))
            else:
                self.blocks.append(Placed(block, self._hyper(block, sds), [(name, at)]))
                found += self.blocks[-1].places
        return np.array(found, int)

    @property
    def space(self) -> Transform:
        ordered, anchor = slice(0, 0), 0
        for name, at in self.population.items():
            if (own := self.alone[name].problem.space).ordered.stop > own.ordered.start:
                ordered = slice(at[own.ordered.start], at[own.ordered.stop - 1] + 1)
                anchor = own.anchor - own.ordered.start
        return Transform(self.priors, ordered, anchor)

    def report(self, point: Point) -> Draws:
        """Draws by their joint names."""
        joint, top, found = self.joint, point.top_level, dict[str, np.ndarray]()
        for at, ((block, places, members), effects) in enumerate(
            zip(self.blocks, point.effects, strict=True)
        ):
            own, part = block.report(top[:, places], effects), joint.parts[members[0][0]]
            found |= own if at < len(joint.shared) else joint.joint_values(part, own)
        for name, part in joint.parts.items():
            own, population = joint.own_values(part, found), top[:, self.population[name]]
            own = part.spec.parameters.with_population(own, population, {})
            found |= joint.joint_values(part, own)
        for link, places in zip(joint.residuals, self.partials, strict=True):
            found |= link.correlation.report(top[:, places])
        return found

    def peaks(
        self, likelihood: Density, space: Transform, kept: Sequence[int]
    ) -> list[Approximation]:
        """The posterior's modes in the `kept` parameters, from those of the parts by themselves."""

        def density(x: np.ndarray) -> np.ndarray:
            return defined(likelihood(x) + space.log_prior(x))

        rows = max(own.problem.weights.sum() for own in self.alone.values())
        # The last place takes what has none. Correlations start at zero.
        centre = np.zeros(len(self.priors) + 1)
        root = np.eye(len(centre)) * min(0.5, 2 / np.sqrt(rows + 1))
        for name, at in self.places.items():
            root[at] = 0
            centre[at], root[np.ix_(at, at)], _ = self.alone[name].modes[0].top_level
        firsts = [centre]
        for name, at in self.places.items():
            for mode in self.alone[name].modes[1:]:
                firsts.append(centre.copy())
                firsts[-1][at] = mode.top_level.centre
        found, root = list[Approximation](), np.linalg.qr(root[kept].T, mode="r").T
        explore(found, density, [own[kept] for own in firsts], root, space.one)
        return weighty(found)
