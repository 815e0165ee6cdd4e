"""Draws from a joint model. Outcomes that nothing links are fitted apart, each by its own engine.

Linked normal outcomes have their unknown values integrated out, which leaves few enough parameters
for importance sampling; one outcome of another family may read them. The rest go to PyMC.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from credibly.engines import chains, choice, pymc
from credibly.engines.chains import Settings
from credibly.engines.contract import Draws, Request, Result, unknown_term
from credibly.engines.resolution import resolved
from credibly.errors import CheckFailed, ModelError, check_count, listing, unknown
from credibly.inference.importance.resampling import resample
from credibly.inference.joint import Marginal, Start, start_of
from credibly.inference.joint_quadrature import QuadratureRows, reader_of
from credibly.inference.modes.cautions import rivals
from credibly.model import Spec
from credibly.model.joint import graph
from credibly.model.joint.likelihood import draw_unknown, in_chunks
from credibly.model.joint.normal_rows import NormalRows, is_normal
from credibly.model.joint.parts import Part
from credibly.model.joint.spec import Joint, JointRows
from credibly.resources import Seed, check_memory, generator, one_blas_thread
from credibly.terms.gp import SpectralProcess

METHODS = ("auto", "importance", "pymc")  # for outcomes that are linked
MOST = 80  # parameters, beyond which the search for a mode by differences is too slow
NODES = (7, 15, 31)  # of quadrature, for an outcome that is not normal
PROBES, ROUGH = 40, 0.02  # draws, and the sd over them of its error in the log likelihood
_MERGED = {"divergences": sum, "lowest_ess": min, "highest_r_hat": max, "pareto_k": max}


def sample(
    joint: Joint,
    rows: JointRows,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    options: Mapping[str, Any] | None = None,
    effects: bool = True,
) -> Result:
    """`choice.sample`, for a joint model. It always gives the group effects."""
    if not isinstance(method, str) or method not in ("auto", *choice.ENGINES):
        raise unknown("method", method, ["auto", *choice.ENGINES])
    counts = check_count("draws", draws), check_count("chains", chains)
    request = Request(*counts, generator(seed), dict(options or {}))
    numbers = request.size * sum(len(v.levels or [v]) for v in joint.parameters.variables)
    check_memory(numbers, "The posterior", "Ask for fewer draws or chains.")
    choice.check_options(method, dict(request.options))
    results = {}
    with np.errstate(all="ignore"), one_blas_thread():
        for piece in joint.pieces:
            result = (_linked if len(piece.parts) > 1 else _alone)(piece, rows, method, request)
            values = result.report(piece.parameters)  # type: ignore[arg-type]
            values = values | draw_unknown(piece, values, rows, request.rng)
            results[listing(piece.outcomes)] = replace(result, point=values)
    return _merged(results)


def resolved_specs(
    joint: Joint, frames: Mapping[str, pd.DataFrame], rows: JointRows, seed: Seed
) -> dict[str, Spec]:
    """The parts whose Gaussian processes have a basis, with the size that each needs by itself."""
    sampler = partial(choice.sample, seed=seed)
    return {
        name: resolved(part.spec, frames[name][rows[name].seen], rows[name].observed, sampler)[0]
        for name, part in joint.parts.items()
        if any(isinstance(term, SpectralProcess) for term in part.spec.parameters.terms)
    }


def _alone(piece: Joint, rows: JointRows, method: str, request: Request) -> Result:
    ((name, part),) = piece.parts.items()
    asked = method, request.draws, request.chains, request.rng, request.options
    result = choice.sample(part.spec, rows[name].observed, *asked)
    values = piece.joint_values(part, result.report(part.spec.parameters))
    return Result(values, result.stats, result.attrs, _about(part, result.warnings))


def _about(part: Part, messages: Sequence[str]) -> tuple[str, ...]:
    return tuple(part.preamble + message for message in messages)


def _linked(piece: Joint, rows: JointRows, method: str, request: Request) -> Result:
    if method not in METHODS:
        raise ModelError(
            f"The {method} engine cannot serve this model: it takes one outcome, with no mi() or "
            f"me(). These can: {listing(METHODS[:: 1 + bool(objection(piece, rows))])}."
        )
    starts = _starts(piece, rows)
    reason, why_not = "It was asked for by name.", objection(piece, rows)
    result = None
    if method != "pymc" and not why_not:
        try:
            result, name = _importance(piece, rows, starts, request), "importance"
        except CheckFailed as failure:
            why_not = f"it failed its check, as {failure}"
    if result is None and method == "importance":
        raise ModelError(
            f"The importance engine cannot serve this model: {why_not}. These can: 'auto', 'pymc'."
        )
    if result is None:
        try:
            result, name = _pymc(piece, rows, starts, request), "pymc"
        except CheckFailed as failure:
            raise ModelError(f"No engine could fit this model: {failure}.") from None
    if method == "auto":
        reason = f"Not importance: {why_not}. So " * bool(why_not)
        reason += f"{name} was the fastest exact engine."
    noted = [text for k, own in starts.items() for text in _about(piece.parts[k], own.cautions)]
    attrs = {"method": name, "reason": reason, **result.attrs}
    return replace(result, attrs=attrs, warnings=(*noted, *result.warnings))


def objection(piece: Joint, rows: JointRows) -> str | None:
    """Why importance sampling cannot serve some linked outcomes."""
    every = [part.spec.parameters for part in piece.parts.values()]
    if terms := [term for own in every for term in own.terms]:
        return f"it does not integrate over {terms[0].source} in linked outcomes"
    if any(unknown_term(part.spec) for part in piece.parts.values()):
        return "it does not know these formulas"
    if not (is_normal(piece) or reader_of(piece)):
        return "the unknown values are not normal, or do not enter one outcome linearly"
    if (piece.read or piece.latents) and any(
        "weights" in rows[name].rows.data for name in piece.parts
    ):
        return "weights keep the unknown values from being integrated out"
    if len(piece.parameters.labels) > MOST:
        return f"there are more than {MOST} parameters"
    return None


def _starts(piece: Joint, rows: JointRows) -> dict[str, Start]:
    """The modes of each part by itself, if the search knows all their terms."""
    if any(unknown_term(part.spec) for part in piece.parts.values()):
        return {}
    return {
        name: start_of(choice.prepared(part.spec, rows[name].observed), exact=not part.reads)
        for name, part in piece.parts.items()
    }


def _importance(
    piece: Joint, rows: JointRows, starts: Mapping[str, Start], request: Request
) -> Result:
    reader = None if is_normal(piece) else reader_of(piece)
    if reader is None:
        return _resampled(Marginal(piece, starts, NormalRows(piece, piece.order, rows)), request)
    for nodes in NODES:
        system, finer = (QuadratureRows(piece, reader, rows, own) for own in (nodes, 2 * nodes + 1))
        marginal = Marginal(piece, starts, system)
        peaks = marginal.peaks()
        spread = 2 * request.rng.standard_normal((PROBES, len(marginal.space)))
        if peaks and _agree(
            system, finer, marginal.values(peaks[0].centre + spread @ peaks[0].root.T)
        ):
            result = _resampled(marginal, request, peaks)
            values = dict(result.point)  # type: ignore[arg-type]
            if _agree(system, finer, {k: v[:: 1 + len(v) // PROBES] for k, v in values.items()}):
                return replace(result, point=values | system.unknown_values(values, request.rng))
    raise CheckFailed("quadrature cannot follow the rows' likelihoods")


def _agree(system: QuadratureRows, finer: QuadratureRows, values: Draws) -> bool:
    """Whether the error of quadrature is all but the same for these draws, and so changes none."""
    errors = [system.total(own) - finer.total(own) for own in in_chunks(values, system.size)]
    return bool(np.concatenate(errors).std() < ROUGH)


def _resampled(marginal: Marginal, request: Request, peaks: list | None = None) -> Result:
    peaks = peaks or marginal.peaks()
    drawn = resample(marginal.log_density, peaks, marginal.space, request.size, request.rng)
    values, warnings = marginal.values(drawn.points[drawn.picks]), filter(None, [rivals(peaks)])
    return Result(values, {"lp": drawn.log_density}, drawn.attrs, tuple(warnings))


def _pymc(piece: Joint, rows: JointRows, starts: Mapping[str, Start], request: Request) -> Result:
    parts, variables = piece.parts.values(), graph.sampled(piece)
    likelihoods = tuple(part.spec.likelihood for part in parts)
    target = pymc.target_of(partial(graph.build, piece, rows), variables, likelihoods, bool(starts))
    if starts:
        values: Draws = {}
        for part in parts:
            own = starts[part.name]
            values |= piece.joint_values(part, pymc.around(own.problem, own.modes[0], request.rng))
        values |= {name: np.zeros(pymc.STARTS) for link in piece.links for name in link.names}
        given = {name: np.tile(rows[name].y, (pymc.STARTS, 1)) for name in piece.parts}
        values |= piece.unknown_values(given, rows)
        target = replace(target, starts={own.name: values[own.name] for own in variables})
    settings = Settings(pymc.TUNE, 0.9).as_requested(request)
    return chains.sample([target], variables, request, settings)


def _merged(results: Mapping[str, Result]) -> Result:
    """Independent posteriors as one. It is named for the most general engine that ran."""
    every = list(results.values())
    if len(every) == 1:
        return every[0]
    attrs: dict[str, Any] = {
        "method": max((own.attrs["method"] for own in every), key=["prior", *choice.ENGINES].index),
        "reason": " ".join(f"For {name}: {own.attrs['reason']}" for name, own in results.items()),
    }
    for key, merge in (_MERGED | {"approximate": min}).items():
        if found := [own.attrs[key] for own in every if key in own.attrs]:
            attrs[key] = merge(found)
    stats = {"lp": sum(own.stats["lp"] for own in every)}
    if diverging := [own.stats["diverging"] for own in every if "diverging" in own.stats]:
        stats["diverging"] = np.logical_or.reduce(diverging)
    values = {name: draws for own in every for name, draws in dict(own.point).items()}  # type: ignore[arg-type]
    return Result(values, stats, attrs, tuple(text for own in every for text in own.warnings))
