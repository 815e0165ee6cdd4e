"""Refuse outcomes that a family cannot give."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from credibly.errors import ModelError, rows_at_fault, warn
from credibly.families.density import INTERVAL, RIGHT
from credibly.families.distribution import Distribution
from credibly.families.family import TRIALS
from credibly.families.supports import SUPPORTS
from credibly.kernels import Values
from credibly.resources import slices

type LogDensity = Callable[[Values], np.ndarray]

_ROUNDS, _PROBES = 16, 32
_TOGETHER = 2**16  # densities that are found at once
_ROUNDING = 0.0301  # how far rounded shares may add up from the whole
_LOW_NU = 2 / 3  # a free nu readily falls this far


def check_outcomes(plain: Distribution, logp: LogDensity, y: pd.Series, data: Values) -> None:
    """`plain` is the family's own distribution, with nothing added by a formula."""
    family, values = plain.family, y.to_numpy()
    if family.parts:
        _check_parts(plain, y, np.column_stack([data[name] for name in plain.parts]))
    support = SUPPORTS[family.support]
    code = data.get("cens", np.zeros(len(y)))
    from_zero = np.isin(code, (RIGHT, INTERVAL)) & (values == 0)  # "somewhere above zero"

    def refuse(rule: str, faulty: np.ndarray) -> None:
        if faulty.any():
            raise ModelError(
                f"The {family.name} family {rule}, but {y.name} has "
                f"{rows_at_fault(y, faulty)}. Mend those rows, or choose another family."
            )

    refuse(f"takes {support.words}", ~support.holds(values) & ~from_zero)
    refuse("takes whole numbers", plain.discrete & (values % 1 != 0))
    if TRIALS in plain.data:
        refuse("takes no more successes than trials", values > data[TRIALS])
    if family.built_in and family.name == "student_t" and "se" not in data and len(y) >= 20:
        _warn_of_ties(y, code == 0, family.constants.get("nu", _LOW_NU))
    if family.support == "circular" and len(y):
        _warn_of_wrapping(y)
    if not family.built_in and len(y):
        _check_elementwise(plain, logp, values, data)
        impossible = _impossible(plain, logp, values, data, np.flatnonzero(code == 0))
        refuse("gives no finite density to some outcomes, whatever its parameters", impossible)


def _check_parts(plain: Distribution, y: pd.Series, parts: np.ndarray) -> None:
    if plain.family.parts == "count":
        rule, good = "whole numbers from zero up", SUPPORTS["count"].holds(parts).all(axis=1)
    elif not (good := (parts > 0).all(axis=1)).all():
        rule = "shares above zero (join a rare part to another, or model the counts)"
    else:
        totals = parts.sum(axis=1)
        whole = 100 if len(totals) and np.median(totals) > 10 else 1
        rule, good = "shares that add up to 1 or to 100", np.abs(totals / whole - 1) <= _ROUNDING
    if not good.all():
        shown = pd.Series(parts.tolist(), y.index)
        raise ModelError(
            f"The {plain.family.name} family takes {rule}, but {y.name} has "
            f"{rows_at_fault(shown, ~good, most=3)}."
        )


def _warn_of_ties(y: pd.Series, seen: np.ndarray, nu: float) -> None:
    """With k of n rows tied, a t's likelihood goes as sigma^(nu (n - k) - k) near sigma = 0."""
    values, counts = np.unique(y.to_numpy()[seen], return_counts=True)
    tied = counts.max(initial=0)
    if tied < len(y) and tied > nu * (len(y) - tied):
        safe = max(4, math.ceil(2 * tied / (len(y) - tied)))
        warn(
            f"{tied} of the {len(y)} values of {y.name} are {values[counts.argmax()]:g}. The "
            "student_t family can take all the others for outliers, and then sigma collapses to "
            f"zero. Fix its tails with cr.families.student_t(nu={safe}), or choose a family for "
            "tied outcomes: a count, a hurdle or 'cumulative'."
        )


def _warn_of_wrapping(y: pd.Series) -> None:
    """The link, and every average of angles, breaks where the circle is cut."""
    resultant = np.exp(1j * y.to_numpy()).mean()
    if abs(direction := np.angle(resultant)) > 0.75 * np.pi and len(y) * abs(resultant) ** 2 > 3:
        warn(
            f"{y.name} centres on {direction:.3g}, near where -pi meets pi. No mean direction can "
            f"cross that point, so turn the circle half round: I(({y.name}) %% (2 * pi) - pi)."
        )


def _check_elementwise(plain: Distribution, logp: LogDensity, y: np.ndarray, data: Values) -> None:
    """A sum or a mean in a user's function would mix rows and draws, with no sign of it."""
    rows = np.linspace(0, len(y) - 1, 7).astype(int)
    values = plain.row_values(y[rows], {k: data[k][rows] for k in plain.data})
    values |= _probes(plain, y[rows], y.std() or 1.0, _PROBES, np.random.default_rng(0))
    corner = np.s_[: _PROBES // 2, :4]
    try:
        whole = logp(values)[corner]
        part = logp({name: value[corner] for name, value in values.items()})
    except ModelError:
        raise
    except (ValueError, IndexError, AssertionError):  # its arrays' shapes do not match
        pass
    else:
        if np.allclose(whole, part, equal_nan=True):
            return
    raise ModelError(
        f"Family {plain.family.name!r} does not work element by element: one row's density "
        "depends on other rows. Take no sum or mean over its arguments, pass data in columns=, "
        "and stack any components with pm.math.stack([a, b], axis=-1)."
    )


def _impossible(
    plain: Distribution, logp: LogDensity, y: np.ndarray, data: Values, pending: np.ndarray
) -> np.ndarray:
    """Which of the pending rows have no finite density under any of 512 varied parameter values."""
    rng, spread = np.random.default_rng(0), y.std() or 1.0
    for attempt in range(_ROUNDS):
        kept = [pending[:0]]
        for rows in (pending[span] for span in slices(len(pending), _PROBES, _TOGETHER)):
            values = plain.row_values(y[rows], {k: data[k][rows] for k in plain.data})
            probes = _probes(plain, y[rows], spread, _PROBES if attempt else 2, rng)
            kept.append(rows[~np.isfinite(logp(values | probes)).any(axis=0)])
        pending = np.concatenate(kept)
    return np.isin(np.arange(len(y)), pending)


def _probes(
    plain: Distribution, y: np.ndarray, spread: float, count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Values of the kinds that parameters take: shares, shapes, and on the outcome's scale."""

    def varied(y: np.ndarray) -> np.ndarray:
        u, wide = rng.random((count, 1)), np.exp(rng.normal(0, 2, (count, 1)))
        size = np.abs(y) + spread
        kinds = [u, u, 1 + wide, wide * size, u * np.abs(y), y + spread * (u - 0.5), -wide * size]
        return np.choose(rng.integers(len(kinds), size=(count, 1)), kinds)

    found = {name: varied(y[[np.abs(y).argmax()]]) for name in plain.scalars}
    found |= {name: np.full((count, 1), float(k)) for k, name in enumerate(plain.thresholds)}
    for slot, link in plain.links.items():
        with np.errstate(all="ignore"):
            found[slot] = np.nan_to_num(link.forward(varied(y)), posinf=0, neginf=0)
    return found
