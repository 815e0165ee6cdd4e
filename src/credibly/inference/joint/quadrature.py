"""An outcome of any family, whose uncertain predictors are jointly normal.

They reach it through one linear predictor, which is therefore normal given a row's other columns.
So each row's likelihood is an integral in one dimension, however many predictors it lacks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from credibly.draws.quadrature import gauss_hermite
from credibly.model.joint.likelihood import in_chunks
from credibly.model.joint.normal_rows import NONE, Arrays, NormalRows, is_normal
from credibly.model.joint.parts import Part, PartRows
from credibly.model.joint.spec import Joint, JointRows
from credibly.terms.term import Draws

CANDIDATES = 12  # the fewest values of a row's linear predictor, of which one is drawn
_ETA = ""  # its name among the parts


def reader_of(joint: Joint) -> Part | None:
    """The one part that is not normal, if it reads the others in this way."""
    for name, part in joint.parts.items():
        if len(part.uncertain) == 1 and not (joint.is_tied(name) or part.measured):
            others, (term,) = joint.only(joint.parts.keys() - {name}), part.uncertain.values()
            if term.is_linear and is_normal(others):
                return part
    return None


@dataclass(frozen=True, eq=False)
class QuadratureRows:
    joint: Joint
    reader: Part
    rows: JointRows
    nodes: int  # of Gauss-Hermite quadrature

    @cached_property
    def _normal(self) -> NormalRows:
        names = tuple(name for name in self.joint.order if name != self.reader.name)
        return NormalRows(self.joint, names, self.rows)

    @cached_property
    def _patterns(self) -> list[tuple[PartRows, bool]]:
        """The reader's rows in each pattern of gaps, and whether all its predictors are known."""
        exact = {name for name, part in self.joint.parts.items() if not part.measured}
        return [
            (self.rows[self.reader.name].take(at), self.reader.reads.keys() <= exact & {*seen})
            for at, seen, _ in self._normal.patterns
        ]

    def _each(self, values: Arrays) -> Iterator[tuple]:
        """By pattern: the belief with the linear predictor in it, and the likelihood of that."""
        own, ((linear, _),) = (
            self.joint.own_values(self.reader, values),
            self.reader.uncertain.items(),
        )
        beliefs = self._normal.beliefs(values, NONE, posterior=True)
        for (at, belief), (rows, known) in zip(beliefs, self._patterns, strict=True):
            inputs = self.reader.inputs(own, rows, belief.means)
            belief.means[_ETA] = mean = inputs[linear.slot]
            belief.loadings[_ETA] = belief.through(self.reader, own, rows)
            sd = None if known else np.sqrt(np.square(belief.loadings[_ETA]).sum(axis=0))

            def logp(eta: np.ndarray, inputs: dict = inputs, rows: PartRows = rows) -> np.ndarray:
                found = self.reader.spec.likelihood.logp(inputs | {linear.slot: eta})
                return found if rows.seen.all() else np.where(rows.seen, found, 0)

            yield at, belief, mean, sd, logp

    def total(self, values: Arrays) -> np.ndarray:
        """Each draw's log likelihood."""
        points, weights = gauss_hermite(1, self.nodes)
        total = np.zeros(len(next(iter(values.values()))))
        for at, belief, mean, sd, logp in self._each(values):
            if sd is None:
                logs = logp(mean)
            else:
                terms = np.array([logp(mean + sd * point) for point in points])
                most = terms.max(axis=0)
                masses = np.tensordot(weights, np.exp(terms - most), 1)
                logs = most + np.log(masses)
            total += (logs + belief.log_density(None)) @ self.rows[self.reader.name].rows.weights[
                at
            ]
        return total

    def unknown_values(self, values: Arrays, rng: np.random.Generator) -> Draws:
        """The normal parts' unknown values, given all that was observed."""
        each = [self.joint.unknown_rows(name, self.rows) for name in self._normal.names]
        if not len(used := np.unique(np.concatenate(each))):
            return {}
        few = replace(self, rows=self.rows.take(used))
        chunks = [few._drawn(some, rng) for some in in_chunks(values, len(used))]
        return {name: np.concatenate([own[name] for own in chunks]) for name in chunks[0]}

    def _drawn(self, values: Arrays, rng: np.random.Generator) -> Draws:
        names = self._normal.names
        true = {
            name: np.empty((len(next(iter(values.values()))), len(self.rows))) for name in names
        }
        for at, belief, mean, sd, logp in self._each(values):
            if sd is not None:
                # Evenly spaced quantiles under a random shift, and one picked by its likelihood.
                count = max(CANDIDATES, self.nodes + 1)
                places = np.arange(count)[:, None, None] + rng.random(mean.shape)
                etas = mean + sd * special.ndtri(places / count)
                masses = special.softmax([logp(eta) for eta in etas], axis=0).cumsum(axis=0)
                picks = (masses[:-1] < rng.random(mean.shape)).sum(axis=0)
                eta = np.take_along_axis(etas, picks[None], axis=0)[0]
                belief.observe(_ETA, eta, np.asarray(1e-150), list(names))  # a slope may be zero
            for name, drawn in belief.draw(names, mean.shape, None, rng).items():
                true[name][:, at] = drawn
        return self.joint.only(names).unknown_values(true, self.rows)
