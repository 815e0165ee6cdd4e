"""One part's view of a multinomial or Dirichlet fit, which is an ordinary fit of one number."""

import xarray as xr

from credibly.design import MAIN, Design
from credibly.errors import ModelError, unknown
from credibly.families.compositions import marginal
from credibly.formula.left_side import TOTAL
from credibly.model.defaults import Defaults
from credibly.model.inference_data import (
    assemble,
    draws_dataset,
    draws_group,
    is_mixed,
    specification,
    stored_draws,
    stored_frame,
)
from credibly.model.linear import Linear
from credibly.model.spec import Spec


def as_asked(idata: xr.DataTree, outcome: str | None, observed: bool) -> xr.DataTree:
    """What a function sees of a fit in parts. One that reads the outcomes needs a single part."""
    response = specification(idata).design.response
    if outcome not in (None, response.name):
        return part_view(idata, str(outcome))
    if observed:
        raise ModelError(
            f"{response.name} has several numbers in each row, and this looks at one. Choose a "
            f"part, as in outcome={(response.levels or [''])[0]!r}."
        )
    return idata


def part_view(idata: xr.DataTree, name: str) -> xr.DataTree:
    """The fit's draws, as those of a model of this part: a count of the total, or a share."""
    if is_mixed(idata):
        raise ModelError("A part of the outcome is viewed in one fit. Pass one of the members.")
    whole, (values, (chains, _)) = specification(idata), stored_draws(idata)
    parts = whole.design.response.levels or ()
    if name not in parts:
        raise unknown("part of the outcome called", name, parts)
    own, family = parts.index(name), marginal(whole.family, len(parts))
    # Each part's log odds becomes a formula. The first part's is zero.
    order = [own, *(k for k in range(len(parts)) if k != own)]
    keys = dict(zip([MAIN, *family.parameters], order, strict=False))
    design, frame = _design(whole, keys, family.parameters), stored_frame(idata)
    rows = design.rows(frame)
    spec = Spec(design, family, whole.center, Defaults.learn(design, rows, family), {})
    *logits, last = whole.parameters.linears[: len(parts) - 1] + whole.parameters.linears[-1:]
    values = dict(values)
    for linear in spec.parameters.linears:
        if keys.get(linear.key) != 0:
            old = logits[keys[linear.key] - 1] if linear.key in keys else last
            values |= {
                new: values[was] for new, was in zip(_names(linear), _names(old), strict=True)
            }
    group = draws_group(idata)
    draws = draws_dataset(spec.parameters.variables, values, chains)
    kept = {key: idata.attrs[key] for key in ("method", "seed") if key in idata.attrs}
    return assemble(spec, frame, rows, {group: draws}, **kept)


def _names(linear: Linear) -> list[str]:
    variables = [*linear.fixed, *(own for term in linear.terms for own in term.variables)]
    return [variable.name for variable in variables]


def _design(whole: Spec, keys: dict[str, int], parameters: tuple[str, ...]) -> Design:
    trees, design = whole.design.trees, whole.design
    left, side = trees.left, trees.sides[MAIN].source
    part, added = left.y.operands[keys[MAIN]].source, []
    total = " + ".join(f"({own.source})" for own in left.y.operands)
    if whole.family.parts == "count":
        added.append(
            f"trials({left.additions[TOTAL].source if TOTAL in left.additions else total})"
        )
    else:
        part = f"I(({part}) / ({total}))"
    if "weights" in left.additions:
        added.append(
            f"weights({left.additions['weights'].source}, scale={bool(left.scales_weights)})"
        )
    first = " | ".join([part, " + ".join(added)]) if added else part
    texts = [f"{key or first} ~ {side if index else 0}" for key, index in keys.items()]
    texts += [f"{key} ~ {own.source}" for key, own in trees.sides.items() if key != MAIN]
    saved = design.to_dict()
    aliases = {
        key: saved["aliases"][MAIN] for key in keys if keys[key] and MAIN in saved["aliases"]
    }
    aliases |= {key: own for key, own in saved["aliases"].items() if key != MAIN}
    changed = {"formulas": texts, "outcome": "number", "parameters": parameters, "aliases": aliases}
    return Design.from_dict(saved | changed)
