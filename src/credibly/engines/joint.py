"""Draws from a joint model. Outcomes that nothing links are fitted apart, each by its engine."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from credibly.engines import choice, linked
from credibly.engines.contract import Request, Result
from credibly.engines.evidence import Evidence, evidence as single_evidence
from credibly.engines.resolution import resolved
from credibly.errors import listing
from credibly.model import Spec
from credibly.model.joint.likelihood import draw_unknown
from credibly.model.joint.spec import Joint, JointRows
from credibly.resources import Seed, generator, one_blas_thread
from credibly.terms.gp import SpectralProcess

_MERGED: dict[str, Callable] = {
    "divergences": sum,
    "lowest_ess": min,
    "highest_r_hat": max,
    "pareto_k": max,
    "approximate": min,
}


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
    variables = joint.parameters.variables
    request = choice.checked_request(variables, method, draws, chains, seed, options)
    results = {}
    with np.errstate(all="ignore"), one_blas_thread():
        for piece in joint.pieces:
            result = (linked.sample if len(piece.parts) > 1 else _alone)(
                piece, rows, method, request
            )
            values = result.report(piece.parameters)  # type: ignore[arg-type]
            values = values | draw_unknown(piece, values, rows, request.rng)
            results[listing(piece.outcomes)] = replace(result, point=values)
    return _merged(results)


def evidence(joint: Joint, rows: JointRows, seed: Seed, size: int) -> Evidence:
    """The marginal likelihood of all that was observed, the uncertain predictors included."""
    request, found = Request(size // 4, 4, generator(seed), evidence=True), []
    for piece in joint.pieces:
        if len(piece.parts) == 1:
            ((name, part),) = piece.parts.items()
            found.append(single_evidence(part.spec, rows[name].observed, request.rng, size))
            continue
        with np.errstate(all="ignore"), one_blas_thread():
            attrs = linked.sample(piece, rows, "auto", request).attrs
        found.append(Evidence(attrs["log_evidence"], attrs["log_evidence_error"]))
    logs, errors = np.transpose(found)
    return Evidence(logs.sum(), float(np.linalg.norm(errors)))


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
    return Result(
        values, result.stats, result.attrs, tuple(part.preamble + m for m in result.warnings)
    )


def _merged(results: Mapping[str, Result]) -> Result:
    """Independent posteriors as one. It is named for the most general engine that ran."""
    every = list(results.values())
    if len(every) == 1:
        return every[0]
    attrs: dict[str, Any] = {
        "method": max((own.attrs["method"] for own in every), key=["prior", *choice.ENGINES].index),
        "reason": " ".join(f"For {name}: {own.attrs['reason']}" for name, own in results.items()),
    }
    for key, merge in _MERGED.items():
        if found := [own.attrs[key] for own in every if key in own.attrs]:
            attrs[key] = merge(found)
    stats = {"lp": np.sum([own.stats["lp"] for own in every], axis=0)}
    if diverging := [own.stats["diverging"] for own in every if "diverging" in own.stats]:
        stats["diverging"] = np.logical_or.reduce(diverging)
    values = {name: draws for own in every for name, draws in dict(own.point).items()}  # type: ignore[arg-type]
    return Result(values, stats, attrs, tuple(text for own in every for text in own.warnings))
