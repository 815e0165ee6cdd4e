"""One prior's scale, swept from tight to wide, and where the conclusion changes."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from credibly.checks.refits import model_to_refit
from credibly.checks.variants import Variants, only_draws, tabulate, with_spec
from credibly.draws.tables import PROB, median_last, spread, tails
from credibly.errors import ModelError, ModelWarning, listing
from credibly.model.joint.spec import Joint
from credibly.posterior.quantities import Of
from credibly.priors import Horseshoe, Prior, Written
from credibly.regression import Model
from credibly.resources import Seed, generator

STEPS = 11  # scales, unless the user gives them
CLOSER = 3  # further scales between two whose conclusions differ

NOISE = 0.1  # in sds: twice the Monte Carlo error of an interval's end
SCALES = {
    **dict.fromkeys(["Normal", "StudentT", "HalfNormal", "HalfStudentT", "LogNormal"], "sigma"),
    **{"Cauchy": "beta", "HalfCauchy": "beta", "Laplace": "b", "Logistic": "s"},
}
_MARK = "normal(0.125, 8.125)"  # to see which parameters a key reaches


def sweep_prior(
    model: Model,
    name: str,
    scales: Sequence[float] | None = None,
    of: Of = None,
    prob: float = PROB,
    *,
    prior: str | None = None,
    executor: Executor | None = None,
    seed: Seed = None,
    **fitting: Any,
) -> pd.DataFrame:
    """Refit over a range of one prior's scale, and find where the interval comes to exclude zero.

    Parameters
    ----------
    model
        A `Model`, or a fit of one.
    name
        The prior's key: a parameter, a factor, `"slopes"` or `"sd"`.
    scales
        By default, from a scale that overrules the data to one that leaves them free, with more
        near a change of conclusion.
    of
        As in `sensitivity`. By default, the parameters that have this prior.
    prior
        Text with `{}` for the scale, such as `"cauchy(0, {})"`. Without it, your own prior keeps
        its shape and centre, and a default one is swept as a normal.

    Returns
    -------
    DataFrame
        Rows (scale, name) with `mean sd lower upper` and `excludes_zero`. Where that differs from
        the scale before, `changes_at` has the scale between the two at which the interval touches
        zero. The `median` comes last.

    Examples
    --------
    >>> swept = cr.sweep_prior(model, "mom_iq", seed=1)
    >>> swept["changes_at"].dropna()
    """
    model, rng, _ = model_to_refit(model, "sweep_prior"), generator(seed), tails(prob)
    marked = model.spec.with_priors({name: _MARK}).parameters.priors
    names = [label for label, own in marked.items() if str(own) == _MARK]
    if not names:
        raise ModelError(
            f"No parameter takes its prior from {name!r}. Name one of {listing(model.priors)}."
        )
    at_scale = _template(prior) if prior is not None else _rescaler(model.priors[names[0]], name)
    of = names if of is None else of

    def fitted(some: np.ndarray) -> pd.DataFrame:
        jobs = {own: model.with_priors({name: at_scale(own)}).spec for own in some.tolist()}
        with warnings.catch_warnings():  # the tight end of a sweep is meant to fight the data
            warnings.filterwarnings("ignore", "Under .*: Prior and data conflict", ModelWarning)
            draws = Variants(model, with_spec, fitting, "under {!r}", executor).draws(jobs, of, rng)
        return tabulate(draws, "scale", prob)

    if scales is not None:
        return _with_changes(fitted(_checked(scales)))
    table = fitted(_default_scales(model, names, rng))
    brackets = {(low, high) for _, low, high, _ in _changes(table)}
    if closer := [np.geomspace(*bracket, CLOSER + 2)[1:-1] for bracket in sorted(brackets)]:
        table = pd.concat([table, fitted(_rounded(np.concatenate(closer)))])
    order = np.argsort(table.index.get_level_values("scale"), kind="stable")
    return _with_changes(table.iloc[order])


def _template(prior: str) -> Callable[[float], str]:
    if not isinstance(prior, str) or "{}" not in prior:
        raise ModelError(f"prior needs {{}} for the scale, as in 'cauchy(0, {{}})', not {prior!r}.")
    return lambda scale: prior.replace("{}", repr(scale))


def _rescaler(prior: Written, name: str) -> Callable[[float], str]:
    if isinstance(prior, Horseshoe):
        return _template(f"horseshoe(scale={{}}, slab={prior.slab}, df={prior.df})")
    if isinstance(prior, Prior) and prior.default and prior.distribution == "StudentT":
        # A default's heavy tails yield to clear data at any scale, so there would be no sweep.
        return _template(f"normal({prior.arguments['mu']}, {{}})")
    if isinstance(prior, Prior) and prior.distribution == "Exponential":
        return _template("exponential(1 / {})")
    if not isinstance(prior, Prior) or SCALES.get(prior.distribution) not in prior.keywords:
        raise ModelError(
            f"The prior {prior} on {name} has no scale to sweep. Say what to vary, as in "
            "prior='normal(0, {})'."
        )
    numbers = prior.arguments | {SCALES[prior.distribution]: "{}"}
    return _template(f"{prior.distribution}({', '.join(f'{k}={v}' for k, v in numbers.items())})")


def _checked(scales: Sequence[float]) -> np.ndarray:
    try:
        found = np.unique(np.asarray(scales, dtype=float))
    except (TypeError, ValueError):
        found = np.zeros(0)
    if len(found) < 2 or not (np.isfinite(found) & (found > 0)).all():
        raise ModelError(f"scales is a list of two or more numbers above zero, not {scales!r:.80}.")
    return found


def _under_defaults(spec: Any) -> Any:
    if isinstance(spec, Joint):
        spec = spec.with_specs({k: _under_defaults(part.spec) for k, part in spec.parts.items()})
    return replace(spec, given={})


def _default_scales(model: Model, names: list[str], rng: np.random.Generator) -> np.ndarray:
    """From well inside the data's own uncertainty to well beyond the estimate."""
    draws = np.array(
        [*only_draws(with_spec(model, _under_defaults(model.spec)).fit(seed=rng), names).values()]
    )
    centres = np.array([getattr(model.priors[name], "median", 0.0) for name in names])
    sds, far = draws.std(axis=1), np.abs(draws.mean(axis=1) - centres)
    return _rounded(np.geomspace(sds.min() / 30, 10 * (far + sds).max(), STEPS))


def _rounded(scales: np.ndarray) -> np.ndarray:
    return np.array([float(f"{scale:.3g}") for scale in scales])


def _changes(table: pd.DataFrame) -> list[tuple[str, float, float, float]]:
    """Each name, two scales that differ in their conclusion, and the crossing between them.

    An end that only jitters about zero, never clear of it on both sides, makes no change.
    """
    found = []
    table = table.assign(clear=np.maximum(table["lower"], -table["upper"]))
    for name, own in table.groupby(level="name", sort=False):
        scales, clear = own.index.get_level_values("scale"), own["clear"].to_numpy()
        for first, last in pairwise(np.flatnonzero(np.abs(clear) > NOISE * spread(own))):
            if clear[first] * clear[last] < 0:
                flips = first + np.flatnonzero(np.diff(clear[first : last + 1] > 0))
                at = flips[len(flips) // 2]
                (low, high), (before, after) = scales[at : at + 2], clear[at : at + 2]
                found.append((name, low, high, low * (high / low) ** (before / (before - after))))
    return found


def _with_changes(table: pd.DataFrame) -> pd.DataFrame:
    crossings = {(high, name): scale for name, _, high, scale in _changes(table)}
    table = table.assign(
        excludes_zero=(table["lower"] > 0) | (table["upper"] < 0),
        changes_at=[crossings.get(row, np.nan) for row in table.index],
    )
    return median_last(table)
