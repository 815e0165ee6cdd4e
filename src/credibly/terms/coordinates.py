"""A term's variables as a function of numbers that have independent priors.

With its `value`, that is all that an engine needs in order to sample a term that it does not know.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credibly.priors import Dirichlet, Prior, univariate
from credibly.terms.block import Block, Field
from credibly.terms.errors import Errors
from credibly.terms.horseshoe import Shrinkage
from credibly.terms.monotonic import MonotonicGroups
from credibly.terms.simplex import Shares, WithShares
from credibly.terms.term import Draws, Term


class Coordinates(NamedTuple):
    priors: tuple[Prior, ...]
    report: Callable[[np.ndarray], Draws]  # from (draws, priors)


def coordinates_of(term: Term) -> Coordinates | None:
    """None for a term whose joint prior is its own business. Normal effects are non-centred."""
    if isinstance(term, Shares):
        return Coordinates(term.prior.sticks, lambda u: term.by_name(Dirichlet.shares(u)))
    if isinstance(term, Errors | Field | Shrinkage):
        return None
    if isinstance(term, Block):
        plain = [own is term for own in term.latents] == [True] or type(term) is MonotonicGroups
        return _of_block(term) if plain else None
    declared = type(term).declare in (Term.declare, WithShares.declare)
    effects = type(term).declare_effects is Term.declare_effects
    effects &= type(term).draw_effects is Term.draw_effects
    return _of_parameters(term) if declared and effects else None


def _of_block(block: Block) -> Coordinates:
    count = len(block.hyperpriors)

    def report(u: np.ndarray) -> Draws:
        hyper, scores = u[:, :count], u[:, count:].reshape(-1, *block.shape)
        return block.report(hyper, scores @ block.root(hyper).mT)

    scores = [univariate("normal(0, 1)")] * int(np.prod(block.shape))
    return Coordinates((*block.hyperpriors, *scores), report)


def _of_parameters(term: Term) -> Coordinates | None:
    priors: list[Prior] = []
    spans = []
    for own, variable in zip(term.parameters, term.variables, strict=False):
        prior = univariate("normal(0, 1)") if own.sd else term.priors[variable.name]
        if not isinstance(prior, Prior | Dirichlet):
            return None
        added = prior.sticks if isinstance(prior, Dirichlet) else [prior] * len(variable.labels)
        spans.append((variable, prior, slice(len(priors), len(priors) + len(added))))
        priors += added

    def report(u: np.ndarray) -> Draws:
        values = {}
        for variable, prior, span in spans:
            own = Dirichlet.shares(u[:, span]) if isinstance(prior, Dirichlet) else u[:, span]
            values[variable.name] = own if variable.dims else own[:, 0]
        sds = (term.prefix + own.sd for own in term.parameters if own.sd)
        for effect, sd in zip(term.effects, sds, strict=True):
            values[effect.name] = values[effect.name] * values[sd].reshape(len(u), -1)
        return values

    return Coordinates(tuple(priors), report)
