"""Choose an engine: the first that suits the model and passes its own check."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credibly.design import Rows
from credibly.engines import (
    collapsed,
    compile_folder,
    gibbs,
    grid,
    hmc,
    importance,
    nuts,
    pymc,
    quadratic,
    quadrature,
)
from credibly.engines.contract import Engine, Request, Result, unknown_field, unknown_term
from credibly.errors import CheckFailed, ModelError, check_count, listing, unknown
from credibly.inference import exact_fits
from credibly.inference.latent.normal_rows import condensed
from credibly.inference.problem import Problem
from credibly.model import Spec, Variable
from credibly.resources import Seed, check_memory, generator, one_blas_thread

compile_folder.ensure_writable()

ENGINES: dict[str, Engine] = {
    "collapsed": collapsed,
    "importance": importance,
    "quadrature": quadrature,
    "gibbs": gibbs,
    "hmc": hmc,
    "nuts": nuts,
    "pymc": pymc,
    "quadratic": quadratic,
    "grid": grid,
}


def sample(
    spec: Spec,
    rows: Rows,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    options: Mapping[str, Any] | None = None,
    effects: bool = True,
) -> Result:
    """Posterior draws. The attributes `method` and `reason` say which engine ran, and why.

    Without `effects`, an engine may leave out group effects that it has integrated over.
    """
    request = checked_request(spec.parameters.variables, method, draws, chains, seed, options)
    request = replace(request, effects=effects)
    if not rows.weights.any() and (method == "auto" or spec.parameters.blocks):
        point = spec.parameters.draw(request.size, request.rng)
        result = Result(point, {"lp": np.zeros(request.size)}, {})
        return _labelled(result, "prior", "With no rows, the posterior is the prior.")
    # Far proposals overflow, and count as impossible.
    with np.errstate(all="ignore"), one_blas_thread():
        problem = prepared(spec, rows)
        run = automatic if method == "auto" else partial(_named, method)
        result = run(problem, request)
        exact_fits.check_draws(problem, result.point)
    return result


def checked_request(
    variables: Iterable[Variable],
    method: str,
    draws: int,
    chains: int,
    seed: Seed,
    options: Mapping[str, Any] | None,
) -> Request:
    """The arguments of `fit`, once they make sense and the draws would fit in memory."""
    if not isinstance(method, str) or method not in ("auto", *ENGINES):
        raise unknown("method", method, ["auto", *ENGINES])
    options = dict(options or {})
    counts = check_count("draws", draws), check_count("chains", chains)
    request = Request(*counts, generator(seed), options)
    numbers = request.size * sum(len(v.levels or [v]) for v in variables)
    check_memory(numbers, "The posterior", "Ask for fewer draws or chains.")
    check_options(method, options)
    return request


def prepared(spec: Spec, rows: Rows) -> Problem:
    """As few rows as have the same likelihood. An unknown term may depend on each as it stands."""
    if unknown_term(spec):
        return Problem(spec, rows, rows.weights)
    problem = condensed(Problem.of(spec, rows))
    exact_fits.check_many_columns(problem)
    return problem


def check_options(method: str, options: dict[str, Any]) -> None:
    known = list(dict.fromkeys(option for engine in ENGINES.values() for option in engine.OPTIONS))
    for option in options:
        readers = [name for name, engine in ENGINES.items() if option in engine.OPTIONS]
        if not readers:
            raise unknown(
                "option of fit called", option, ["method", "draws", "chains", "seed", *known]
            )
        if ("nuts" if method == "auto" else method) not in readers:
            methods = " or ".join(map(repr, readers))
            raise ModelError(f"{option}= is for method={methods}, not {method!r}.")


def objection(name: str, problem: Problem, automatic: bool = False) -> str | None:
    """Why an engine declines. All but PyMC's restate the model, so they must know its terms."""
    engine, spec = ENGINES[name], problem.spec
    known = getattr(engine, "KNOWS", ())
    why_not = None if engine is pymc else unknown_term(spec, known) or unknown_field(spec, known)
    return why_not or engine.objection(problem, automatic)


def automatic(problem: Problem, request: Request) -> Result:
    passed_over: list[str] = []
    for name, engine in ENGINES.items():
        why_not = objection(name, problem, automatic=True)
        if why_not is None:
            try:
                result = engine.sample(problem, request)
            except CheckFailed as failure:
                why_not = f"it failed its check, as {failure}"
            else:
                reason = " ".join([*passed_over, f"So {name} was the fastest exact engine."])
                return _labelled(result, name, reason.removeprefix("So "))
        passed_over.append(f"Not {name}: {why_not}.")
    raise ModelError(f"No engine could fit this model. {' '.join(passed_over)}")


def _named(name: str, problem: Problem, request: Request) -> Result:
    why_not = objection(name, problem)
    if why_not is None:
        try:
            return _labelled(
                ENGINES[name].sample(problem, request), name, "It was asked for by name."
            )
        except CheckFailed as failure:
            why_not = f"it failed its check, as {failure}"
    able = [other for other in ENGINES if other != name and not objection(other, problem)]
    raise ModelError(
        f"The {name} engine cannot serve this model: {why_not}. "
        f"These can: {listing(['auto', *able])}."
    )


def _labelled(result: Result, method: str, reason: str) -> Result:
    return replace(result, attrs={"method": method, "reason": reason, **result.attrs})
