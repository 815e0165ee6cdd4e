"""Test a family against itself: its density, its CDF, its simulator, its mean and its median."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.integrate import tanhsinh

from credibly.errors import ModelError, unknown
from credibly.families.family import TRIALS, Family, Scale
from credibly.families.likelihood import Likelihood, likelihood_of
from credibly.families.links import LINKS
from credibly.families.registry import find
from credibly.families.supports import SUPPORTS
from credibly.kernels import Values
from credibly.priors import REAL, UNIT
from credibly.resources import Seed, generator

DRAWS = 100_000
TOLERANCE = 1e-3
# The Dvoretzky-Kiefer-Wolfowitz bound, which a sound simulator passes but for once in a million.
CHANCE = np.sqrt(np.log(2e6) / (2 * DRAWS))
_SETTINGS = [(0.7, 0.5), (0.3, 0.25), (2.1, 0.75)]  # linear predictor, and the priors' quantile
_FAULTS = {
    "total": "its density adds up to {:.4g} and not to {:.4g}",
    "simulation": "its simulator's CDF is up to {:.3g} away from its density's",
    "cdf": "its logcdf is up to {:.3g} away from the CDF of its density",
    "mean": "its mean= gives {:.4g} where its density has the mean {:.4g}",
    "choice": "its choice= gives {:.4g} where its density gives the upper choice {:.4g}",
    "median": "its median= has {:.3g} of the probability below it",
}


class _Masses(NamedTuple):
    """A distribution in small pieces, in order: each one's upper end, mass and share of E[y]."""

    ends: np.ndarray
    mass: np.ndarray
    moment: np.ndarray


def check_family(family: str | Family, seed: Seed = 0, **at: float) -> pd.DataFrame:
    """Test that a family's density integrates to one and agrees with its other parts.

    Parameters
    ----------
    family
        A `Family`, or its name.
    seed
        For the simulation.
    **at
        Values for the family's parameters, columns or `trials`. The rest take three settings, with
        parameters at the quartiles of their default priors.

    Returns
    -------
    DataFrame
        `found`, `expected` and `tolerance` for each setting and test. A test is left out where
        the family lacks the part. If one fails, a `ModelError` says which, and at what values.

    Examples
    --------
    >>> logistic = cr.Family(
    ...     "logistic", lambda mu, s: pm.Logistic.dist(mu, s), priors={"s": "exponential(1)"}
    ... )
    >>> table = cr.check_family(logistic, s=2)
    """
    family, rng, table = find(family), generator(seed), {}
    if family.parts or family.knots:
        raise ModelError(
            f"check_family tests a density of one number, given only its parameters. The "
            f"{family.name} family needs a model: test it with cr.calibrate."
        )
    likelihood = likelihood_of(family, levels=4 * family.categories)
    for eta, quantile in _SETTINGS:
        values = _setting(likelihood, eta, quantile, at)
        shown = {**values, **likelihood.parameters(values)}
        where = ", ".join(f"{name}={value.item():.3g}" for name, value in shown.items())
        for test, found, expected, tolerance in _tests(likelihood, values, rng):
            if not abs(found - expected) <= tolerance:
                advice = " If these values do not suit it, pass others: check_family(f, mu=2)."
                raise ModelError(
                    f"Family {family.name!r} fails at {where}: "
                    f"{_FAULTS[test].format(found, expected)}.{advice * (not found > 0)}"
                )
            table[where, test] = {"found": found, "expected": expected, "tolerance": tolerance}
    return pd.DataFrame.from_dict(table, orient="index").rename_axis(["at", "test"])


def _setting(likelihood: Likelihood, eta: float, quantile: float, at: dict[str, float]) -> Values:
    family, scale = likelihood.family, Scale(0.0, 1.0, np.linspace(0.5, 3, 20))
    if family.predictor_range != REAL and family.range(family.main) == UNIT:
        eta = float(LINKS[family.link].forward(np.asarray(quantile)))
    values = {slot: eta / (1 + k) for k, slot in enumerate(likelihood.slots)}
    for name in (name for name in family.parameters if name in likelihood.scalars):
        prior = family.default_prior(name, scale)
        prior = prior.within(family.range(name, prior), name)
        values[name] = float(np.quantile(prior.sample, quantile)) if prior.proper else quantile
    values |= {name: k - 0.8 for k, name in enumerate(likelihood.thresholds)}
    values |= {name: 10.0 if name == TRIALS else 2.0 for name in likelihood.data}
    for name, value in at.items():
        if name not in values:
            raise unknown(f"argument of {family.name!r} called", name, values)
        link = likelihood.links.get(name)
        values[name] = float(link.forward(np.asarray(value))) if link else value
    return {name: np.full((1, 1), value, dtype=float) for name, value in values.items()}


def _tests(
    likelihood: Likelihood, values: Values, rng: np.random.Generator
) -> Iterator[tuple[str, float, float, float]]:
    """Each test's name, what it found, what it expected, and its tolerance."""
    family, whole = likelihood.family, likelihood
    if family.chooses:  # its density and simulator are those of the time with a sign
        whole = likelihood_of(_signed(family))
    drawn = _simulated(whole, values, rng)
    ends, mass, moment = _masses(whole, values, drawn)
    yield "total", mass.sum(), 1, TOLERANCE
    last = np.append(ends[1:] > ends[:-1], True) & (mass > 1e-12)
    points, cdf = ends[last], np.cumsum(mass)[last]
    if len(drawn):
        seen = np.searchsorted(drawn, points, "right") / DRAWS
        yield "simulation", np.abs(seen - cdf).max(), 0, CHANCE
    with suppress(ModelError):  # a family needs no CDF
        stated = np.exp(whole.logcdf({**values, "y": points[None]})[0])
        yield "cdf", np.abs(stated - cdf).max(), 0, TOLERANCE
    if family.choice:
        found = np.asarray(likelihood.closed_form("choice", values)).item()
        yield "choice", found, mass[ends > 0].sum(), TOLERANCE
    if family.support == "circular":  # the centres of angles are directions
        return
    size = np.abs(moment).sum()
    converges = np.abs(moment[np.abs(ends) > 1e9]).sum() < TOLERANCE * size / 10
    if (mean := likelihood.closed_form("mean", values)) is not None and converges:
        yield "mean", mean.item(), size if family.chooses else moment.sum(), TOLERANCE * size
    if (median := likelihood.closed_form("median", values)) is None:
        return
    if family.chooses:
        ends, mass, _ = _masses(whole, values, drawn, -median.item(), median.item())
        yield (
            "median",
            mass[(-median.item() < ends) & (ends <= median.item())].sum(),
            0.5,
            TOLERANCE,
        )
    else:
        ends, mass, _ = _masses(likelihood, values, drawn, median.item())
        upto = mass[ends <= median.item()]
        atom = upto[-1] if len(upto) and (likelihood.discrete or median.item() in drawn) else 0
        yield "median", np.clip(0.5, upto.sum() - atom, upto.sum()), 0.5, TOLERANCE


@cache
def _signed(family: Family) -> Family:
    return replace(family, support="real", token=f"{family.token}/signed")


def _simulated(likelihood: Likelihood, values: Values, rng: np.random.Generator) -> np.ndarray:
    """Sorted draws, or none from a family that has only a density."""
    first = likelihood.slots[0]
    try:
        many = {**values, first: np.repeat(values[first], DRAWS, axis=1)}
        return np.sort(likelihood.simulate(many, rng)[0])
    except ModelError as error:
        if "cannot simulate" not in str(error):
            raise
        return np.empty(0)


def _masses(likelihood: Likelihood, values: Values, drawn: np.ndarray, *knots: float) -> _Masses:
    least, most = SUPPORTS[likelihood.family.support].ends
    most = likelihood.levels - 1 if likelihood.levels else most

    def density(y: np.ndarray) -> np.ndarray:
        found = likelihood.logp({**values, "y": y.reshape(1, -1)}).reshape(y.shape)
        return np.where((y < least) | (y > most), 0, np.nan_to_num(np.exp(found), posinf=0))

    if likelihood.discrete:
        counts = np.arange(
            max(least, -(2**17)), min(most, max(2**17, 2 * drawn.max(initial=0))) + 1
        )
        return _Masses(counts, density(counts), counts * density(counts))
    distinct, repeats = np.unique(drawn, return_counts=True)
    atoms = distinct[repeats > 2] if len(drawn) else np.zeros(1)
    if len(atoms):  # such as a hurdle's zero, or a censoring limit
        atoms = atoms[likelihood.has_mass({**values, "y": atoms[None]})]
    steps = np.geomspace(1e-30, 1e12, 170)
    centre = likelihood.parameters(values)[likelihood.slots[0]].item()
    around = [origin + side * steps for origin in (0, 1, centre) for side in (-1, 1)]
    ends = np.unique(
        np.concatenate([*around, drawn[::500], atoms, knots, np.clip([least, most], -1e12, 1e12)])
    )
    mass = tanhsinh(density, ends[:-1], ends[1:], atol=1e-8).integral
    moment = tanhsinh(lambda y: y * density(y), ends[:-1], ends[1:], atol=1e-8, rtol=1e-6).integral
    pieces = np.nan_to_num([ends[1:], mass, moment])  # neighbouring floats have nothing between
    whole = np.hstack([pieces, [atoms, density(atoms), atoms * density(atoms)]])
    return _Masses(*whole[:, np.argsort(whole[0], kind="stable")])
