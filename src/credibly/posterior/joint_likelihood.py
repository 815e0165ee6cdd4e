"""A joint fit's likelihood of each row: that of its outcomes, given its other columns."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from credibly.errors import ModelError
from credibly.model import ROW, dependence, escape
from credibly.model.inference_data import draws_dataset, draws_group, is_pooled, stored_draws
from credibly.model.joint.likelihood import log_density
from credibly.model.joint.spec import Joint, JointRows
from credibly.model.joint.views import on_view, stored_model, view
from credibly.posterior.masses import log_jacobian
from credibly.posterior.predictive import CHUNK, Predictive
from credibly.resources import check_memory, slices
from credibly.terms.term import Draws


@dataclass(frozen=True, eq=False)
class Scored:
    """The outcomes whose density is taken. The predictors that they read are given."""

    idata: xr.DataTree
    joint: Joint
    rows: JointRows
    names: list[str]

    @classmethod
    def of(cls, idata: xr.DataTree, outcome: object) -> "Scored":
        joint, _, rows = stored_model(idata)
        return cls(idata, joint, rows, joint.scored(outcome))

    @property
    def stands_alone(self) -> bool:
        """Whether one outcome's view has all that there is to score."""
        alone = any(list(piece.parts) == self.names for piece in self.joint.pieces)
        return is_pooled(self.idata) or (alone and len(self.names) == 1)

    def check(self) -> None:
        for name in self.names:
            weighted = "weights" in self.rows[name].rows.data
            if weighted or dependence.errors_of(self.joint.parts[name].spec):
                raise ModelError(
                    f"The rows of {name} are weighted or depend on each other, so they have no "
                    "score together with other outcomes or with uncertain predictors."
                )

    @cached_property
    def places(self) -> np.ndarray:
        """The rows that have any of the outcomes."""
        return np.flatnonzero(np.logical_or.reduce([self.rows[name].seen for name in self.names]))

    @cached_property
    def held_out(self) -> list[str]:
        """What goes when a row is left out: these outcomes, and others that could betray them."""
        pieces = [own for own in self.joint.pieces if own.parts.keys() & self.names]
        given = self.joint.ancestors(self.names)
        linked = (name for own in pieces for name in own.parts)
        return list(dict.fromkeys([*self.names, *(name for name in linked if name not in given)]))

    @cached_property
    def sources(self) -> dict[str, Predictive]:
        """Each outcome by itself, on the rows that have it."""
        return {name: Predictive(view(self.idata, name)) for name in self.names}

    def summed(self, by_row: Callable[[Predictive], np.ndarray]) -> np.ndarray:
        """The sum over the outcomes of a number for each of their rows, on `places`."""
        total = np.zeros(len(self.rows))
        for name, source in self.sources.items():
            total[self.rows[name].seen] += by_row(source)
        return total[self.places]

    def log_densities(
        self, values: Draws, places: np.ndarray, of: Collection[str] = ()
    ) -> Iterator[np.ndarray]:
        """(rows, draws), for a few of these rows at a time."""
        joint = self.joint
        given = joint.ancestors(of or self.names)
        for part in slices(len(places), len(next(iter(values.values()))), CHUNK):
            true = joint.true_values(values, self.rows, given, places[part])
            yield log_density(joint, values, self.rows.take(places[part]), of or self.names, true).T


def log_likelihood(
    single: Callable[..., xr.DataTree], idata: xr.DataTree, outcome: object, arguments: dict
) -> xr.DataTree:
    """`cr.log_likelihood`. Its one variable holds all the outcomes, so that ArviZ scores rows."""
    scored, copy = Scored.of(idata, outcome), idata.copy(deep=False)
    values, (chains, draws) = stored_draws(idata)
    labels = {name: idata[draws_group(idata)][name].values for name in ("chain", "draw")}
    if scored.stands_alone or arguments.get("data") is not None:
        found = on_view(single, idata, outcome, arguments, observed=True)["log_likelihood"]
        copy["log_likelihood"] = xr.DataTree(found.to_dataset())
    else:
        scored.check()
        advice = "Use cr.loo, which works in blocks, or thin the fit."
        check_memory(chains * draws * len(scored.places), "The log likelihood", advice)
        logs = np.concatenate(list(scored.log_densities(values, scored.places)))
        logs = (logs.T + scored.summed(log_jacobian)).reshape(chains, draws, -1)
        variables = {escape(", ".join(scored.names)): (("chain", "draw", ROW), logs)}
        attrs = {"sample_dims": ["chain", "draw"]}
        copy["log_likelihood"] = xr.Dataset(variables, labels | {ROW: scored.places}, attrs)
    if not is_pooled(idata):
        parameters = scored.joint.parameters
        densities = draws_dataset(parameters.variables, parameters.log_prior(values), chains)
        copy["log_prior"] = densities.assign_coords(labels)
    return copy
