"""Bayes factors for terms, or between two models, as ratios of marginal likelihoods."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks import joint_nulls, nulls as single_nulls
from credibly.checks.nulls import Tested, null_rows
from credibly.checks.refits import Failure, map_refits, model_to_refit
from credibly.checks.scores import check_comparable, with_outcomes
from credibly.draws.tables import labelled_texts
from credibly.engines import joint as joint_engine
from credibly.engines.evidence import Evidence, evidence
from credibly.errors import ModelError, listing, warn
from credibly.model import Spec
from credibly.model.joint.spec import Joint
from credibly.model.joint.views import view
from credibly.posterior.masses import log_jacobian
from credibly.posterior.predictive import Predictive
from credibly.priors import Written
from credibly.regression import Model
from credibly.resources import Seed, generator

PRECISION = 0.035  # the Monte Carlo sd of a log marginal likelihood, so that a ratio has 5%
SIZE, MOST = 4000, 16_000  # draws for a first try, and for both tries if that falls short

type Job = tuple[Any, int, list[Tested]]  # a model, which rows are its own, and what is at zero


def bayes_factor(
    model: Model | xr.DataTree,
    term: str | Sequence[str] | Model | xr.DataTree,
    priors: str | Sequence[str] | Mapping[str, str] | None = None,
    executor: Executor | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """The evidence for a model against the same one with a term at zero, or against another.

    Both marginal likelihoods are integrated, so the answer stays accurate far into the tails.
    In the test of a term, every other prior is the same in both models.

    Parameters
    ----------
    model
        A model, or a fit of one.
    term
        A population term such as `x` or `f`, one coefficient such as `f[b]`, a scale such as
        `sd(x|g)`, or a correlation such as `cor(1,x|g)`. A smooth `s(x)` goes whole, and `priors`
        are for its linear part. A list of terms is held at zero together. Or a second model of the
        same rows, or a fit of one, which is then the null.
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
    >>> cr.bayes_factor(with_age, without_age, seed=1)
    """
    if isinstance(term, Model | xr.DataTree):
        if priors is not None:
            raise ModelError("priors= is for a term. Two models are compared under their own.")
        return _between(model, term, executor, seed)
    model, terms = model_to_refit(model, "bayes_factor"), labelled_texts(term)[1]
    testing: Any = joint_nulls if isinstance(model.spec, Joint) else single_nulls
    tested, title = testing.find(model.spec, terms), ", ".join(map(str, terms))
    names, specs = _alternatives(model.spec, tested, priors)
    # One correlation's null keeps the prior on the rest of its matrix, so each prior has its own.
    nulls = [testing.null_spec(own, tested) for own in (specs if tested[0].pair else [model.spec])]
    jobs = [(f"{title} = 0", (spec, 0, tested)) for spec in nulls]
    jobs += [(name, (spec, 0, [])) for name, spec in zip(names, specs, strict=True)]
    found = _evidences([model.rows], jobs, executor, seed)
    table = _table(found[len(nulls) :], found[: len(nulls)], pd.Index(names, name="prior"))
    table.attrs["term"] = title
    return table


def _between(
    first: Model | xr.DataTree, null: Model | xr.DataTree, executor: Executor | None, seed: Seed
) -> pd.DataFrame:
    given = {"the first model": first, "the second": null}
    models = [model_to_refit(own, "bayes_factor") for own in given.values()]
    apart = joint_nulls.unshared_predictors(*(model.spec for model in models))
    each = [joint_nulls.outcomes(model.spec, own) for model, own in zip(models, apart, strict=True)]
    kinds = [[(own.family, own.design.trees.left.y) for own in specs.values()] for specs in each]
    if len(kinds[0]) != len(kinds[1]):
        raise ModelError("The two models have different outcomes. Give both the same ones.")
    _check_priors(models[0].spec, models[1].spec, alike=kinds[0] == kinds[1])
    fits = (
        own.prior_predictive(32, 0) if isinstance(own, Model) else own for own in given.values()
    )
    sources = [
        [Predictive(fit if name is None else view(fit, name)) for name in names]
        for fit, names in zip(fits, each, strict=True)
    ]
    for pair in zip(*sources, strict=True):
        outcomes = (with_outcomes(source, np.zeros(len(source.rows))) for source in pair)
        check_comparable(dict(zip(given, outcomes, strict=True)))
    jobs: list[tuple[str, Job]] = [(name, (models[k].spec, k, [])) for k, name in enumerate(given)]
    jobs += [("its predictors' model", (own, k, [])) for k, own in enumerate(apart) if own]
    found = _evidences([model.rows for model in models], jobs, executor, seed)
    for (_, (_, k, _)), (log, error) in zip(jobs[2:], found[2:], strict=True):
        found[k] = found[k, 0] - log, np.hypot(found[k, 1], error)
    found = found[:2]
    found[:, 0] += [sum(log_jacobian(source).sum() for source in own) for own in sources]
    table = _table(found[:1], found[1:], pd.Index(["the models' own"], name="prior"))
    table.attrs["term"] = "the first model"
    return table


def _check_priors(first: Spec, null: Spec, alike: bool) -> None:
    """The priors of what only one model has decide the answer. Those of the rest nearly cancel."""
    priors = first.parameters.priors, null.parameters.priors
    shared = priors[0].keys() & priors[1].keys() if alike else set()
    flat = {*first.parameters.flat}, {*null.parameters.flat}
    _refuse_flat((flat[0] | flat[1]) - (flat[0] & flat[1] & shared), "with the model's priors=")
    defaults = {k: None for own in priors for k, v in own.items() if v.default and k not in shared}
    if defaults:
        warn(
            f"The default prior on {listing(defaults)} is wide, which counts against the model "
            "that has it. Say what sizes you expect, in each model's priors."
        )


def _refuse_flat(flat: set[str], advice: str) -> None:
    if flat:
        raise ModelError(
            f"A flat prior on {listing(sorted(flat))} makes the Bayes factor zero whatever the "
            f"data. Say what sizes you expect, {advice}."
        )


def _alternatives(spec: Spec, tested: list[Tested], priors: object) -> tuple[list, list[Spec]]:
    labels = [label for own in tested for label in own.labels]
    scales = [label for own in tested for label in own.scales]
    if priors is None:
        own = {label: spec.parameters.priors[label] for label in labels}
        names, specs = [", ".join(dict.fromkeys(map(str, own.values())))], [_with(spec, own)]
    else:
        names, texts = labelled_texts(priors)
        specs = [_with(spec, dict.fromkeys(labels, text)) for text in texts]
    flat = {label for own in specs for label in own.parameters.flat} & {*labels, *scales}
    _refuse_flat(flat, "as in priors=['normal(0, 1)']")
    unchanged = [*labels, *scales] if priors is None else scales
    if defaults := [label for label in unchanged if spec.parameters.priors[label].default]:
        warn(
            f"The default prior on {listing(defaults)} is wide, which favours the null. Say what "
            "sizes you expect, in the model's priors or with priors=[...]."
        )
    return names, specs


def _with(spec: Spec, priors: Mapping[str, object]) -> Spec:
    """As text, so that a default too applies to the coefficient that the null holds at zero."""
    return spec.with_priors({k: str(v) if isinstance(v, Written) else v for k, v in priors.items()})


def _evidences(
    rows: list, jobs: list[tuple[str, Job]], executor: Executor | None, seed: Seed
) -> np.ndarray:
    """(jobs, 2): each log marginal likelihood, and its error."""
    work = [job for _, job in jobs]
    found = map_refits(_integrate, rows, work, seed=seed, executor=executor, label="Evidence")
    for (name, _), result in zip(jobs, found, strict=True):
        if isinstance(result, Failure) or not np.isfinite(result.log):
            cause = result.message if isinstance(result, Failure) else "The data are impossible."
            raise ModelError(f"There is no marginal likelihood under {name}. {cause}")
    return np.array(found)


def _integrate(tables: list, job: Job, seed: int) -> Evidence:
    spec, place, tested = job
    joint = isinstance(spec, Joint)
    rows: Any = tables[place] if joint else null_rows(spec, tables[place], tested)
    integral: Any = joint_engine.evidence if joint else evidence
    first = integral(spec, rows, rng := generator(seed), SIZE)
    if not first.error > PRECISION:
        return first
    needed = min(1.3 * SIZE * (first.error / PRECISION) ** 2, MOST)
    second = integral(spec, rows, rng, int(max(needed - SIZE, SIZE / 2)))
    return _pooled(first, second)


def _pooled(*tries: Evidence) -> Evidence:
    logs, errors = np.transpose(tries)
    precisions = errors.clip(1e-9) ** -2
    return Evidence(precisions @ logs / precisions.sum(), precisions.sum() ** -0.5)


def _table(models: np.ndarray, nulls: np.ndarray, index: pd.Index) -> pd.DataFrame:
    log, error = models[:, 0] - nulls[:, 0], np.hypot(models[:, 1], nulls[:, 1])
    if error.max() > 0.1:
        warn(f"A Bayes factor here is known only to within about {error.max():.0%}: see mcse.")
    with np.errstate(over="ignore", invalid="ignore"):
        columns = {"bf10": np.exp(log), "mcse": np.exp(log) * error, "bf01": np.exp(-log)}
    return pd.DataFrame(columns | {"log_bf10": log}, index)
