"""The engines for outcomes that are linked, and the choice among them.

Normal outcomes are collapsed. Without groups, t residuals and one outcome of any family that reads
normal predictors have their unknown values integrated out, for importance sampling. The rest go to
PyMC.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import special

from credibly.engines import chains, choice, pymc
from credibly.engines.chains import Settings
from credibly.engines.contract import Draws, Request, Result, unknown_term
from credibly.errors import CheckFailed, ModelError, listing
from credibly.inference.approximation import Approximation, Density
from credibly.inference.importance.resampling import Resampled, resample
from credibly.inference.joint import collapsed
from credibly.inference.joint.patterns import pattern_codes
from credibly.inference.joint.quadrature import QuadratureRows, reader_of
from credibly.inference.joint.top_level import Start, TopLevel, start_of
from credibly.inference.latent.stand_ins import StandIns, corrected
from credibly.inference.modes.cautions import rivals
from credibly.inference.problem import defined
from credibly.inference.stand_in.sampling import by_stand_in
from credibly.inference.transforms import Transform
from credibly.model import Point
from credibly.model.joint import graph
from credibly.model.joint.likelihood import in_chunks
from credibly.model.joint.normal_rows import NormalRows, is_normal
from credibly.model.joint.spec import Joint, JointRows

FEW = 25  # parameters, which are as quickly sampled as integrated out of unlike rows
DEAR, MOST_COST = 3e5, 5e6  # nanoseconds for a point: worth a polynomial, and slower than PyMC
MOST = 80  # parameters, beyond which the search for a mode by differences is too slow
NODES = (7, 15, 31)  # of quadrature, for an outcome that is not normal
PROBES, ROUGH = 40, 0.02  # draws, and the sd over them of its error in the log likelihood


def sample(piece: Joint, rows: JointRows, method: str, request: Request) -> Result:
    if method not in ("auto", *ENGINES):
        _refuse(method, "it takes one outcome, with no mi() or me()", piece, rows)
    starts, passed_over = _starts(piece, rows), []
    for name in ENGINES if method == "auto" else [method]:
        if (why_not := objection(name, piece, rows, method == "auto")) is None:
            try:
                result = ENGINES[name](piece, rows, starts, request)
                break
            except CheckFailed as failure:
                why_not = f"it failed its check, as {failure}"
        if method != "auto":
            _refuse(name, why_not, piece, rows)
        passed_over.append(f"Not {name}: {why_not}.")
    else:
        raise ModelError(f"No engine could fit this model. {' '.join(passed_over)}")
    reason = " ".join([*passed_over, f"So {name} was the fastest exact engine."]).removeprefix(
        "So "
    )
    attrs = {"method": name, "reason": reason if method == "auto" else "It was asked for by name."}
    noted = [piece.parts[k].preamble + text for k, own in starts.items() for text in own.cautions]
    return replace(result, attrs=attrs | result.attrs, warnings=(*noted, *result.warnings))


def _refuse(method: str, why_not: str, piece: Joint, rows: JointRows) -> NoReturn:
    names = (own for own in ENGINES if own != method)
    able = listing(["auto", *(name for name in names if not objection(name, piece, rows))])
    raise ModelError(f"The {method} engine cannot serve this model: {why_not}. These can: {able}.")


def objection(name: str, piece: Joint, rows: JointRows, automatic: bool = False) -> str | None:
    """Why an engine cannot serve some linked outcomes or, if `automatic`, is passed over."""
    if name == "pymc":
        return graph.obstacle(piece, rows)
    specs = [part.spec for part in piece.parts.values()]
    if why_not := next(filter(None, map(unknown_term, specs)), None):
        return why_not
    first, *others = (rows[own].rows.weights for own in piece.parts)
    if any((own != first).any() for own in others):
        return "the outcomes have different weights"
    terms, count = (
        [term for own in specs for term in own.parameters.terms],
        len(piece.parameters.labels),
    )
    if name == "importance":
        if terms:
            return f"it does not integrate over {terms[0].source} in linked outcomes"
        if not (is_normal(piece) or reader_of(piece)):
            return "the unknown values are not normal, or do not enter one outcome linearly"
        return f"there are more than {MOST} parameters" if count > MOST else None
    if not is_normal(piece):
        return "the outcomes are not jointly normal"
    if why_not := collapsed.obstacle(piece):
        return why_not
    if automatic and not terms and count < FEW and pattern_codes(piece, rows).max() > len(rows) / 5:
        return "few rows have the same variances"
    return None


def _starts(piece: Joint, rows: JointRows) -> dict[str, Start]:
    """The modes of each part by itself, of those whose terms the search knows."""
    return {
        name: start_of(choice.prepared(part.spec, rows[name].observed), exact=not part.reads)
        for name, part in piece.parts.items()
        if not unknown_term(part.spec)
    }


def _collapsed(
    piece: Joint, rows: JointRows, starts: Mapping[str, Start], request: Request
) -> Result:
    """Coefficients whose stand-in priors prove unfaithful are drawn again, beside the scales."""
    top, exact = TopLevel(piece, starts), dict[str, list[int]]({name: [] for name in starts})
    coefficients = sum(len(part.linears[0].free) for part in piece.parts.values())
    if collapsed.Layout.of(top.blocks).cost(coefficients) > MOST_COST:
        raise CheckFailed("its dense matrix is too large")
    while True:
        stand_ins = {name: StandIns(own.problem, exact[name]) for name, own in starts.items()}
        priors = {top.places[k][at]: v.priors[at] for k, v in stand_ins.items() for at in v.places}
        marginal = collapsed.Collapsed(top, rows, priors)
        if len(marginal.kept) > MOST:
            raise CheckFailed(f"more than {MOST} parameters cannot be integrated out")
        peaks = top.peaks(marginal.log_likelihood, marginal.space, marginal.kept)
        drawn = _drawn(marginal.log_likelihood, peaks, marginal.space, marginal.cost, request)
        point = marginal.complete(drawn.points, drawn.picks, request.rng)
        ratios = {k: v.log_ratios(point.top_level[:, top.places[k]]) for k, v in stand_ins.items()}
        unfaithful = {name: stand_ins[name].unfaithful(own) for name, own in ratios.items()}
        if not any(unfaithful.values()):
            break
        exact = {name: own + unfaithful[name] for name, own in exact.items()}
    log_weights = np.hstack([*ratios.values()]).sum(axis=1)
    sources = corrected(point, log_weights, request.rng)
    evidence = drawn.attrs["log_evidence"] + special.logsumexp(log_weights, b=1 / request.size)
    stats, attrs = {"lp": (drawn.log_density + log_weights)[sources]}, {"log_evidence": evidence}
    return Result(top.report(point), stats, drawn.attrs | attrs, _rivals(peaks))


def _importance(
    piece: Joint, rows: JointRows, starts: Mapping[str, Start], request: Request
) -> Result:
    top, reader = TopLevel(piece, starts), None if is_normal(piece) else reader_of(piece)
    space = top.space

    def values(x: np.ndarray) -> Draws:
        return top.report(Point(space.constrain(x), ()))

    def log_likelihood(system: NormalRows | QuadratureRows, x: np.ndarray) -> np.ndarray:
        return defined(np.concatenate([*map(system.total, in_chunks(values(x), len(rows)))]))

    def agree(system: QuadratureRows, x: np.ndarray) -> bool:
        """Whether quadrature's error is all but the same at these points, and so moves no draw."""
        finer = replace(system, nodes=2 * system.nodes + 1)
        return bool(np.std(log_likelihood(system, x) - log_likelihood(finer, x)) < ROUGH)

    for nodes in NODES:
        system: Any = NormalRows(piece, piece.order, rows)
        system = QuadratureRows(piece, reader, rows, nodes) if reader else system
        likelihood = partial(log_likelihood, system)
        peaks = top.peaks(likelihood, space, range(len(space)))
        spread = 2 * request.rng.standard_normal((PROBES, len(space)))
        if reader and peaks and not agree(system, peaks[0].centre + spread @ peaks[0].root.T):
            continue
        drawn = _drawn(likelihood, peaks, space, 20 * len(rows) * len(piece.parts), request)
        x = drawn.points[drawn.picks]
        if not reader or agree(system, x[:: 1 + len(x) // PROBES]):
            found = values(x)
            found |= system.unknown_values(found, request.rng) if reader else {}
            return Result(found, {"lp": drawn.log_density}, drawn.attrs, _rivals(peaks))
    raise CheckFailed("quadrature cannot follow the rows' likelihoods")


def _drawn(
    likelihood: Density, peaks: list[Approximation], space: Transform, cost: float, request: Request
) -> Resampled:
    """Where a point is dear, a polynomial stands in for the likelihood if it passes its check."""
    asked = space, request.size, request.rng
    if len(peaks) == 1 and cost > DEAR and (found := by_stand_in(likelihood, peaks[0], *asked)):
        return found
    return resample(lambda x: defined(likelihood(x) + space.log_prior(x)), peaks, *asked)


def _rivals(peaks: list[Approximation]) -> tuple[str, ...]:
    return tuple(filter(None, [rivals(peaks)]))


def _pymc(piece: Joint, rows: JointRows, starts: Mapping[str, Start], request: Request) -> Result:
    parts, variables = piece.parts.values(), graph.sampled(piece)
    likelihoods = tuple(part.spec.likelihood for part in parts)
    target = pymc.target_of(partial(graph.build, piece, rows), variables, likelihoods, True)
    values: Draws = {}
    for part in parts:
        if start := starts.get(part.name):
            own = pymc.around(start.problem, start.modes[0], request.rng)
        else:
            alone = choice.sample(
                part.spec, rows[part.name].observed, "auto", pymc.STARTS, 1, request.rng
            )
            own = alone.report(part.spec.parameters)
        values |= piece.joint_values(part, own)
    values |= {name: np.zeros(pymc.STARTS) for link in piece.links for name in link.names}
    given = {name: np.tile(rows[name].y, (pymc.STARTS, 1)) for name in piece.parts}
    values |= piece.unknown_values(given, rows)
    first = {own.name: values[own.name] for own in variables}
    target = replace(target, starts=first, constant=graph.log_units(piece, rows))
    settings = Settings(pymc.TUNE, 0.9).as_requested(request)
    return chains.sample([target], variables, request, settings)


ENGINES = {"collapsed": _collapsed, "importance": _importance, "pymc": _pymc}
