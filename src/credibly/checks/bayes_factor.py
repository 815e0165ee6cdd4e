"""Bayes factors for one term, as ratios of marginal likelihoods."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.refits import Failure, map_refits, model_to_refit
from credibly.design import Rows
from credibly.draws.tables import labelled_texts
from credibly.engines.evidence import Evidence, evidence
from credibly.errors import ModelError, listing, meant, unknown, warn
from credibly.model import Linear, Spec
from credibly.priors import Prior
from credibly.regression import Model
from credibly.resources import Seed
from credibly.terms import Block, Fixed

PRECISION = 0.02  # the Monte Carlo sd of a log marginal likelihood that is good enough
SIZES = (4000, 16_000)  # draws for a first try, and for a second if that falls short
_ANY_SCALE = "lognormal(0, 0.1)"


class Tested(NamedTuple):
    """What the null model holds at zero."""

    key: str  # of the formula
    labels: tuple[str, ...]  # the priors' keys
    columns: tuple[int, ...] = ()  # of X
    effects: tuple[tuple[int, int | slice], ...] = ()  # varying terms' places, and columns of Z
    scales: tuple[str, ...] = ()  # of its varying parts, which go with it and keep their own priors


def bayes_factor(
    model: Model | xr.DataTree,
    term: str,
    priors: str | Sequence[str] | Mapping[str, str] | None = None,
    executor: Executor | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """The evidence for a term against the same model with that term held at zero.

    Both marginal likelihoods are integrated, so the answer stays accurate far into the tails.
    Every other prior is the same in both models.

    Parameters
    ----------
    model
        A model, or a fit of one.
    term
        A population term such as `x` or `f`, one coefficient such as `f[b]`, or a scale such as
        `sd(x|g)`. A smooth `s(x)` goes whole, and `priors` are for its linear part.
    priors
        The priors to try on the term: text, a list, or a dict from row labels to text. Without
        them, the model's own. A Bayes factor depends on this prior however many rows there are.
    executor
        Where the integrals run.

    Returns
    -------
    DataFrame
        A row for each prior: `bf10`, its Monte Carlo error `mcse`, `bf01` and `log_bf10`.

    Examples
    --------
    >>> cr.bayes_factor(model, "mom_age", priors=["normal(0, 0.5)", "normal(0, 2)"], seed=1)
    """
    model = model_to_refit(model, "bayes_factor")
    tested = _find(model.spec, term)
    names, specs = _alternatives(model.spec, tested, priors)
    jobs = [(_null(model.spec, tested), tested), *((spec, None) for spec in specs)]
    found = map_refits(_integrate, model.rows, jobs, seed=seed, executor=executor, label="Evidence")
    for name, result in zip([f"{term} = 0", *names], found, strict=True):
        if isinstance(result, Failure) or not np.isfinite(result.log):
            cause = result.message if isinstance(result, Failure) else "The data are impossible."
            raise ModelError(f"There is no marginal likelihood under {name}. {cause}")
    logs, errors = np.array(found).T
    log, error = logs[1:] - logs[0], np.hypot(errors[1:], errors[0])
    if error.max() > 0.1:
        warn(f"A Bayes factor here is known only to within about {error.max():.0%}: see mcse.")
    with np.errstate(over="ignore", invalid="ignore"):
        columns = {"bf10": np.exp(log), "mcse": np.exp(log) * error, "bf01": np.exp(-log)}
    table = pd.DataFrame(columns | {"log_bf10": log}, pd.Index(names, name="prior"))
    table.attrs["term"] = term
    return table


def _find(spec: Spec, term: str) -> Tested:
    known: dict[str, Tested] = {}
    for key in spec.design.predictors:
        known |= _testable([linear for linear in spec.parameters.linears if linear.key == key])
    if name := meant(str(term), known):
        return known[name]
    raise unknown("term to test called", term, known)


def _testable(linears: list[Linear]) -> dict[str, Tested]:
    """One formula's terms and sds. An outcome's categories are tested together."""
    first, found = linears[0], {}
    labels = first.predictor.labels
    blocks = {at: own for at, own in enumerate(first.predictor.terms) if isinstance(own, Block)}

    def prefixed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(own.prefix + name for name in names for own in linears)

    def coefficients(term: Fixed, columns: tuple[int, ...]) -> Tested:
        """These, with any varying part that the term declares for them, as a smooth does."""
        own = [labels[column] for column in columns]
        sds = {f"sd({label})" for label in own}
        parts = [at for at, b in blocks.items() if b.source == term.source and sds >= {*b.sd_names}]
        scales = prefixed(sd for at in parts for sd in blocks[at].sd_names)
        effects = tuple((at, slice(None)) for at in parts)
        return Tested(first.key, prefixed(own), columns, effects, scales)

    for term in first.predictor.fixed:
        columns = tuple(range(len(labels))[first.predictor.columns[term.name]])
        if first.priors[columns[0]] is not None:  # thresholds leave no intercept to test
            found[term.name] = coefficients(term, columns)
            found.setdefault(term.source, found[term.name])
            found |= {labels[column]: coefficients(term, (column,)) for column in columns}
    for at, part in blocks.items():
        names = part.sd_names
        for column, name in enumerate(names):
            effect = (at, column if len(names) > 1 else slice(None))  # one sd may serve them all
            found[name] = Tested(first.key, prefixed([name]), effects=(effect,))
    return {first.prefix * (len(linears) == 1) + name: tested for name, tested in found.items()}


def _alternatives(spec: Spec, tested: Tested, priors: object) -> tuple[list, list[Spec]]:
    if priors is None:
        own = {label: spec.parameters.priors[label] for label in tested.labels}
        names = [", ".join(dict.fromkeys(map(str, own.values())))]
        specs = [_with(spec, {label: str(prior) for label, prior in own.items()})]
    else:
        names, texts = labelled_texts(priors)
        specs = [_with(spec, dict.fromkeys(tested.labels, text)) for text in texts]
    every = (*tested.labels, *tested.scales)
    if flat := {label for own in specs for label in own.parameters.flat if label in every}:
        raise ModelError(
            f"A flat prior on {listing(sorted(flat))} makes the Bayes factor zero whatever the "
            "data. Say what sizes you expect, as in priors=['normal(0, 1)']."
        )
    unchanged = every if priors is None else tested.scales
    if defaults := [label for label in unchanged if spec.parameters.priors[label].default]:
        warn(
            f"The default prior on {listing(defaults)} is wide, which favours the null. Say what "
            "sizes you expect, in the model's priors or with priors=[...]."
        )
    return names, specs


def _with(spec: Spec, priors: Mapping[str, object]) -> Spec:
    """As text, so that a default too applies to the coefficient that the null holds at zero."""
    return spec.with_priors({k: str(v) if isinstance(v, Prior) else v for k, v in priors.items()})


def _null(spec: Spec, tested: Tested) -> Spec:
    """The tested parameters stay, cut off from the rows, so that their prior integrates to one.

    Any proper prior will do for them. One of a typical size is the easiest to integrate.
    """
    if not tested.columns:
        return spec.with_priors(dict.fromkeys(tested.labels, _ANY_SCALE))
    defaults = spec.defaults.predictors[tested.key]
    sizes = defaults.spread / defaults.centring.scales[[*tested.columns]]
    pairs = zip(tested.labels, sizes.repeat(len(tested.labels) // len(sizes)), strict=True)
    slopes = {label: f"normal(0, {size:.6g})" for label, size in pairs}
    return spec.with_priors(slopes | dict.fromkeys(tested.scales, _ANY_SCALE))


def _cut_off(spec: Spec, rows: Rows, tested: Tested) -> Rows:
    """The rows, changed so that their likelihood does not depend on what is tested."""
    own, columns = rows.matrices[tested.key], [*tested.columns]
    linears = [linear for linear in spec.parameters.linears if linear.key == tested.key]
    groups = list(own.arrays)
    for place, effects in tested.effects:
        groups[place] = groups[place]._replace(Z=groups[place].Z.copy())
        groups[place].Z[:, effects] = cast(Block, linears[0].terms[place]).origin[effects]
    # Priors are on centred coefficients, whose columns are X @ uncentring. Zero those.
    changes = [linear.uncentring[:, columns] @ linear.centring[columns] for linear in linears]
    if not np.allclose(changes, changes[0]):
        raise ModelError("To test a term, give all of the outcome's categories the same priors.")
    changed = replace(own, X=own.X - own.X @ changes[0], arrays=tuple(groups))
    return replace(rows, matrices=rows.matrices | {tested.key: changed})


def _integrate(rows: Rows, job: tuple[Spec, Tested | None], seed: int) -> Evidence:
    spec, tested = job
    rows = _cut_off(spec, rows, tested) if tested else rows
    for size in SIZES:
        if (found := evidence(spec, rows, seed, size)).error < PRECISION:
            break
    return found
