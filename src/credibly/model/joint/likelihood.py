"""A joint model's density of its rows, and its simulator, on arrays of draws."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from credibly.design import Rows
from credibly.model import Spec, dependence
from credibly.model.joint.normal_rows import (
    NONE,
    Arrays,
    NormalRows,
    freedom,
    is_normal,
    location_and_scale,
)
from credibly.model.joint.spec import Joint, JointRows
from credibly.resources import slices
from credibly.terms.term import Draws

CHUNK = 2**16  # draws × rows that are evaluated together


def in_chunks(values: Arrays, rows: int) -> Iterator[Draws]:
    """Some of the draws at a time."""
    for part in slices(len(next(iter(values.values()))), rows, CHUNK):
        yield {name: value[part] for name, value in values.items()}


def log_density(
    joint: Joint, values: Arrays, rows: JointRows, of: Collection[str], true: Arrays
) -> np.ndarray:
    """The log density of some parts' observed values in each row, given those that they read.

    Unknown values are integrated out where that has a closed form, and are otherwise `true`.
    """
    total = np.zeros((len(next(iter(values.values()))), len(rows)))
    for piece in joint.pieces:
        if not (own := [name for name in piece.order if name in of]):
            continue
        before = piece.ancestors(own)
        if is_normal(piece.only({*own, *before})):
            total += _normal_density(piece, {*own, *before}, values, rows)
            total -= _normal_density(piece, before - {*own}, values, rows)
            continue
        sets = [{*link.outcomes} & {*own} for link in piece.residuals]
        for names in sets:
            total += _normal_density(piece, names, values, rows, true)
        for name in (name for name in own if not any(name in names for names in sets)):
            part = joint.parts[name]
            own_values = joint.own_values(part, values)
            inputs = part.inputs(own_values, rows[name], true)
            if dependence.errors_of(part.spec):
                inputs = _given_earlier(part.spec, own_values, rows[name].rows, inputs)
            total += np.where(rows[name].seen, part.spec.likelihood.logp(inputs), 0)
    return total


def _given_earlier(spec: Spec, values: Arrays, rows: Rows, inputs: Arrays) -> Draws:
    """The inputs under dependent errors, whose densities then add up to the joint one."""
    errors, order, timeline = dependence.Sequenced.of(spec, rows)
    series, back = errors.filter(timeline, errors.coefficients(values)), order.argsort()
    means = series.forward(dependence.standardised(spec, inputs, inputs["y"])[:, order], True)
    return dependence.conditioned(spec, inputs, means[:, back], series.sds[:, back])


def _normal_density(
    joint: Joint, names: Collection[str], values: Arrays, rows: JointRows, true: Arrays = NONE
) -> np.ndarray | float:
    if not names:
        return 0.0
    ordered = tuple(name for name in joint.order if name in names)
    return NormalRows(joint, ordered, rows).log_density(values, true)


def log_likelihood(joint: Joint, values: Arrays, rows: JointRows) -> np.ndarray:
    """Each draw's log likelihood of all that was observed, with any weights."""

    def total(some: Draws) -> np.ndarray:
        true, found = joint.true_values(some, rows, joint.read), 0.0
        for piece in joint.pieces:
            tied = [name for name, part in piece.parts.items() if part.reads or piece.is_tied(name)]
            for names in filter(
                None, [tied, *([name] for name in piece.parts if name not in tied)]
            ):
                density = log_density(joint, some, rows, names, true)
                found = found + density @ rows[names[0]].rows.weights
        return np.asarray(found)

    return np.concatenate([total(some) for some in in_chunks(values, len(rows))])


def simulate(
    joint: Joint, values: Arrays, rows: JointRows, rng: np.random.Generator
) -> tuple[Draws, Draws]:
    """Each part's true values on every row, and what would be observed of them."""
    noise = standard_noise(joint, values, len(rows), rng)
    true: Draws = {}
    observed: Draws = {}
    for name in joint.order:
        part = joint.parts[name]
        own, blank = joint.own_values(part, values), replace(rows[name].rows, y=None)
        inputs = part.inputs(own, rows[name]._replace(rows=blank), true)
        if name in noise:
            location, scale = location_and_scale(part, inputs)
            true[name] = location + scale * noise[name]
        elif dependence.errors_of(part.spec):
            plain = part.spec.row_inputs(own, blank)
            drawn = dependence.simulate(part.spec, own, blank, rng)
            errors = dependence.standardised(part.spec, plain, drawn)
            true[name] = dependence.outcomes(part.spec, inputs, errors)
        else:
            true[name] = part.spec.likelihood.simulate(inputs, rng)
        observed[name] = rng.normal(true[name], blank.data["se"]) if part.measured else true[name]
    return true, observed


def standard_noise(joint: Joint, values: Arrays, rows: int, rng: np.random.Generator) -> Draws:
    """For the parts whose own simulators would leave out a correlation, or add an error."""
    shape = len(next(iter(values.values()))), rows
    noise = {name: rng.standard_normal(shape) for name, p in joint.parts.items() if p.measured}
    for link in joint.residuals:
        first = joint.parts[link.outcomes[0]]
        drawn = rng.standard_normal((*shape, link.width)) @ link.root(values).mT
        if (nu := freedom(first, joint.own_values(first, values))) is not None:
            drawn *= np.sqrt(nu / rng.chisquare(nu, shape))[..., None]
        noise |= dict(zip(link.outcomes, np.moveaxis(drawn, -1, 0), strict=True))
    return noise


def draw_unknown(joint: Joint, values: Arrays, rows: JointRows, rng: np.random.Generator) -> Draws:
    """The unknown values that an engine has integrated out, given those that it drew."""
    wanted = [name for name, own in joint.latents.items() if own.name not in values]
    if not wanted:
        return {}
    at = {name: joint.unknown_rows(name, rows) for name in wanted}
    used = np.unique(np.concatenate(list(at.values())))
    some_rows, given = rows.take(used), [name for name in joint.read if name not in wanted]
    tied = any(map(joint.is_tied, wanted))
    sets = [joint.order] if tied else [(name,) for name in wanted if joint.parts[name].measured]
    systems = [NormalRows(joint, names, some_rows) for names in sets]

    def drawn(some: Draws) -> Draws:
        true = joint.true_values(some, rows, given, used)
        for system in systems:
            true |= system.draw(some, rng, true)
        for name in (name for name in wanted if name not in true):
            part = joint.parts[name]
            inputs = part.inputs(joint.own_values(part, some), some_rows[name], true)
            true[name] = part.spec.likelihood.simulate(inputs, rng)
        return {name: true[name][:, np.searchsorted(used, at[name])] for name in wanted}

    chunks = [drawn(some) for some in in_chunks(values, len(used))]
    return {joint.latents[k].name: np.concatenate([own[k] for own in chunks]) for k in wanted}
