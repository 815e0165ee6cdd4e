"""What a joint model cannot be, and what to write instead."""

from collections.abc import Iterator

from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression, variables
from credibly.formula.imputing import POOL, is_polynomial
from credibly.model import dependence
from credibly.model.joint.graph import RANGES
from credibly.model.joint.parts import Part
from credibly.model.joint.spec import Joint
from credibly.priors import REAL

INSTEAD = f"Instead, {POOL}."


def check_residuals(parts: list[Part]) -> None:
    specs = [part.spec for part in parts]
    additions = [spec.design.response.additions for spec in specs]
    faults = {
        "two outcomes or more": len(parts) < 2,
        "outcomes that are all normal or all t, with no cens() or trunc()": (
            {part.noise for part in parts} not in ({"normal"}, {"student_t"})
        ),
        "mi(se) in place of se()": any(
            "se" in own and not part.measured for own, part in zip(additions, parts, strict=True)
        ),
        "the same weights for each outcome": len({own.get("weights") for own in additions}) > 1,
        "one nu for all the rows and outcomes": (
            any("nu" in spec.design.predictors for spec in specs)
            or len({spec.family.constants.get("nu") for spec in specs}) > 1
        ),
    }
    if wanted := next((text for text, faulty in faults.items() if faulty), None):
        raise ModelError(
            f"To correlate the residuals of {listing(part.name for part in parts)}, the model "
            f"needs {wanted}. For independent residuals, pass rescor=False."
        )


def check(joint: Joint) -> None:
    joint.order  # noqa: B018  (refuse a circle)
    for part in joint.parts.values():
        if fault := next(_faults(joint, part), None):
            raise ModelError(fault)


def _faults(joint: Joint, part: Part) -> Iterator[str]:
    name, spec = part.name, part.spec
    if name in joint.read and (spec.likelihood.discrete or spec.family.support not in RANGES):
        yield f"mi({name}) needs a continuous family, and {spec.family.name} is not. {INSTEAD}"
    if name in joint.read and (spec.likelihood.censored or spec.likelihood.truncated):
        yield f"mi({name}) cannot have cens() or trunc() in its formula. {INSTEAD}"
    if part.measured and part.noise != "normal":
        yield f"{name} | mi(se) needs the normal family, with no cens() or trunc()."
    if spec.likelihood.observed:
        yield (
            f"The {spec.family.name} family has several numbers in each row, so it cannot go "
            "with other outcomes, mi() or me()."
        )
    if errors := dependence.errors_of(spec):
        yield from _series_faults(joint, part, errors.source)
    for read in part.reads:
        yield from _predictor_faults(joint, part, joint.parts[read])
    for earlier in joint.ancestors([name]):
        trees = joint.parts[earlier].spec.design.trees
        used = variables(node for side in trees.sides.values() for node in side.expressions())
        if circular := [own for own in spec.design.response.variables if own in used]:
            yield (
                f"{earlier} predicts {name}, so {circular[0]!r} cannot also predict {earlier}: it "
                f"would count twice. Take it out of the formula for {earlier}. The joint model "
                "already uses the outcome to impute its predictors."
            )


def _series_faults(joint: Joint, part: Part, term: str) -> Iterator[str]:
    if part.name in joint.read or part.measured:
        yield f"The model of an uncertain predictor cannot have {term}. Use rw() or a smooth."
    if joint.is_tied(part.name):
        yield (
            f"Residuals cannot be correlated both by {term} and across outcomes. Pass "
            "rescor=False, or use rw() or a smooth for the trend."
        )
    if part.imputed:
        yield (
            f"{term} allows for gaps in {part.name} by itself. Leave out mi(), and impute the "
            "gaps by passing their rows to cr.predict."
        )


def _predictor_faults(joint: Joint, part: Part, model: Part) -> Iterator[str]:
    """A true value takes its stand-in's place only in population terms."""
    name, trees = model.name, part.spec.design.trees
    call, own = f"{part.reads[name]}({name})", (part.spec, model.spec)
    if len({spec.design.response.additions.get("weights") for spec in own}) > 1:
        yield f"{part.name} and {call} need the same weights(), since a weight is of a whole row."
    products = [term for own in part.spec.design.predictors.values() for term in own.fixed]
    factors = [node for term in products for node in term.tree if name in node.variables]
    others = [term for own in part.spec.design.predictors.values() for term in own.terms]
    elsewhere = [term.source for term in others if name in term.columns]
    rest = (
        *trees.known.values(),
        *(node for side in trees.sides.values() for node in side.offsets),
    )
    elsewhere += [node.source for node in rest if name in node.variables]
    elsewhere += [node.source for node in factors if not _is_arithmetic(node, part)]
    if elsewhere:
        yield (
            f"{call} cannot stand in {elsewhere[0]}. It can be a term, in an interaction, or in a "
            f"power, log() or sqrt() of itself. {INSTEAD}"
        )
    bent = [node.source for node in factors if not is_polynomial(node)]
    if bent and RANGES.get(model.spec.family.support) == REAL:
        yield (
            f"{bent[0]} needs {call} to be positive. Make {bent[0]} a column and use that, or give "
            f"{name} a formula with a family such as lognormal."
        )


def _is_arithmetic(node: Expression, part: Part) -> bool:
    inner = node.operands[0] if node.op in ("log", "sqrt") else node
    return is_polynomial(inner) and {*node.variables} <= part.reads.keys()
