"""A fit's outcomes as ordinary fits, and how a mend to one is written in the whole model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import xarray as xr

from credibly.design import MAIN
from credibly.diagnosis.proposals import Arguments, Proposal, alone
from credibly.errors import ModelError, unknown
from credibly.formula.formulas import halves
from credibly.formula.tokens import spell, tokenise
from credibly.model import Spec
from credibly.model.inference_data import is_joint, joint_specification, specification
from credibly.model.joint.spec import Joint
from credibly.model.joint.splitting import Written, split
from credibly.model.joint.views import view
from credibly.model.part_views import part_view


class Outcome(NamedTuple):
    whole: xr.DataTree
    fit: xr.DataTree  # of this outcome alone
    write: Callable[[Proposal], Arguments] = alone


def outcomes(idata: xr.DataTree, chosen: str | None = None) -> dict[str, Outcome]:
    """The chosen outcome, or else the main ones. A first part follows from the other parts."""
    if is_joint(idata):
        joint = joint_specification(idata)
        names = joint.scored(chosen)
        return {k: Outcome(idata, view(idata, k), partial(_in_joint, joint, k)) for k in names}
    spec = specification(idata)
    response = spec.design.response
    if spec.likelihood.parts:
        names = [*(response.levels or ())[1:]] if chosen in (None, response.name) else [str(chosen)]
        return {k: Outcome(idata, part_view(idata, k), partial(_in_parts, spec)) for k in names}
    if chosen not in (None, response.name):
        raise unknown("outcome", chosen, [response.name])
    return {response.name: Outcome(idata, idata)}


def _in_parts(whole: Spec, part: Proposal) -> Arguments:
    """All parts share the first formula's terms, so only those can be mended."""
    trees = whole.design.trees
    if part.main != trees.sides[MAIN] and part.main.terms:
        trees = trees.with_parts(trees.left, trees.sides | {MAIN: part.main})
    return Arguments(trees.texts, (whole.family,))


def _in_joint(joint: Joint, name: str, part: Proposal) -> Arguments:
    """The outcome's formulas give way to the mended ones. Those in one `mvbind` change together."""
    specs, at = [joint.parts[own].spec for own in joint.outcomes], joint.outcomes.index(name)
    texts, families = joint.formulas, [own.family for own in specs]
    nonlinear = any(own.curve for own in specs)
    if part.texts != specs[at].design.formulas:
        outcome = split(texts, part.table.columns, families, nonlinear)[at]
        lefts = [halves(text)[0] for text in texts]
        known = {own.design.trees.left.y.source for own in specs}
        starts = [
            k for k, left in enumerate(lefts) if known & {node.source for node in left.walk()}
        ]
        start = next(k for k in starts if outcome.y in lefts[k].walk())
        end = next((k for k in starts if k > start), len(texts))
        pairs = [[side.source for side in halves(text)] for text in part.texts]
        if part.trees.left.source == specs[at].design.trees.left.source:
            pairs[0][0] = lefts[start].source
        elif outcome.imputed or outcome.bound is not None:
            raise ModelError("This left side cannot be rewritten.")
        mended = (f"{left} ~ {_uncertain(right, outcome)}" for left, right in pairs)
        texts = (*texts[:start], *mended, *texts[end:])
    return Arguments(texts, (*families[:at], part.family, *families[at + 1 :]), nonlinear)


def _uncertain(right: str, outcome: Written) -> str:
    """With `mi(x)` or `me(x, se)` back in the place of `x`."""
    calls = {name: tokenise(call.source) for name, call in outcome.reads.items()}
    return spell([own for token in tokenise(right) for own in calls.get(token.text, [token])])
