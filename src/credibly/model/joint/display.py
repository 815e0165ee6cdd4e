"""A joint model in words and equations: its parts' descriptions, under their joint names."""

import re
from collections.abc import Iterator

from credibly.model import display
from credibly.model.display import Section
from credibly.model.joint.parts import Part
from credibly.model.joint.spec import Joint, JointRows


def sections(joint: Joint, rows: JointRows) -> dict[str, Section]:
    found: dict[str, Section] = {"Formula": [(formula,) for formula in joint.formulas]}
    linked = {name: link.prior for link in joint.links for name in link.names}
    for name, part in joint.parts.items():
        own = display.sections(part.spec, rows[name].observed)
        priors = ((joint.name_of(part, key), *rest) for key, *rest in own.get("Priors", []))
        own |= {
            "Formula": [],
            "Equations": list(_equations(joint, part, own["Equations"])),
            "Priors": [line for line in priors if line[0] not in linked],
            "Data": [(f"{name}: {line}",) for (line,) in own["Data"][1:] if "levels of" not in line]
            + [line for line in own["Data"][1:] if "levels of" in line[0]],
        }
        for heading, lines in own.items():
            found[heading] = list(dict.fromkeys([*found.get(heading, []), *lines]))
    found["Equations"] += _links(joint)
    found["Priors"] += [
        (k, "~", str(prior), "default" * prior.default) for k, prior in linked.items()
    ]
    data = found.pop("Data")
    return found | {"Data": [*((line,) for line in _counts(joint, rows)), *data]}


def _equations(joint: Joint, part: Part, lines: Section) -> Iterator[tuple[str, ...]]:
    spec = part.spec
    if part.implied:
        yield part.name, "~", f"normal(me({part.name}), {spec.design.response.additions['se']})"
        yield f"me({part.name})", "~", f"normal(mean(me({part.name})), sd(me({part.name})))"
        return
    own = [*(v.name for v in spec.parameters.variables), *spec.design.predictors]
    own += [spec.family.main, *spec.family.parameters]
    spellings = {name: joint.name_of(part, name) for name in own if name}
    # A coefficient is written `β[name]·columns`, and the columns keep their names.
    for linear in part.linears:
        products = part.uncertain[linear].products if linear in part.uncertain else ()
        marked = {product.name: part.marked(product) for product in products}
        for name in (variable.name for variable in linear.fixed):
            columns = name.removeprefix(linear.prefix)
            spelt = f"β[{spellings[name]}]·{marked.get(columns, columns)}"
            spellings[f"β[{name}]·{columns}"] = spelt
    longest_first = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.·])(?:{longest_first})(?![\w.])")
    shared = [effect.name for link in joint.shared for effect in link.block.effects]
    for place, (left, sign, right) in enumerate(lines):
        left, right = (pattern.sub(lambda m: spellings[m[0]], text) for text in (left, right))
        if sign != "~" or not left.startswith(tuple(shared)):
            yield left if place else part.name, sign, right


def _links(joint: Joint) -> Iterator[tuple[str, ...]]:
    for shared in joint.shared:
        yield from ((names, "~", law) for names, law in shared.block.populations)
    for link in joint.residuals:
        implied = joint.parts[link.outcomes[0]].implied
        names = (f"me({name})" if implied else name for name in link.outcomes)
        kind = "correlated" if implied else "residuals correlated"
        yield ", ".join(names), ":", f"{kind} by {', '.join(link.names)}"


def _counts(joint: Joint, rows: JointRows) -> Iterator[str]:
    dropped = f", after dropping {joint.dropped:,} with missing values" if joint.dropped else ""
    yield f"{len(rows):,} rows{dropped}"
    for name, own in rows.parts.items():
        if missing := int((~own.seen).sum()):
            yield f"{missing:,} of them lack {name}, which is imputed"
