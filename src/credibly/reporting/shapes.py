"""Effects that no one difference tells: a curve, many levels, and an interaction."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, product

import numpy as np
import pandas as pd
from scipy import special

from credibly.posterior.effects import effects
from credibly.posterior.grouping import FEW
from credibly.posterior.scenarios import QUARTILES, spanning
from credibly.posterior.weights import trial_weights
from credibly.reporting import wording
from credibly.reporting.subject import Subject
from credibly.reporting.wording import POINTS, Estimate

STEPS = 41  # along a curve
MOST_LEGS = 3  # of a curve, that are each told
MOST_TOLD = 4  # levels of one predictor at which another's effect is told


def compared_values(subject: Subject, name: str) -> list:
    """A factor's levels, or a number's quartiles."""
    column = subject.model.frame[name]
    if column.dtype == "category":
        return column.drop_duplicates().sort_values().tolist()
    return spanning(column, QUARTILES, trial_weights(subject.model.rows))


def _draws(subject: Subject, at: Mapping[str, list]) -> tuple[np.ndarray, str]:
    """(draws, *values) and what they are of. Cells that the data cannot identify are NaN.

    Ordered categories are told by the highest, and others by the one that changes most.
    """
    found = effects(
        subject.thinned, [*at], at, kind=wording.compared(subject), seed=subject.seed, summary=False
    )
    places = [
        pd.Index(found[dim].values).get_indexer(at[k])
        for k, dim in zip(at, found.dims[2:], strict=False)
    ]
    draws = found.values.reshape(-1, *found.shape[2:]) * (100 if wording.in_points(subject) else 1)
    for axis, own in enumerate(places, 1):
        if draws.shape[axis] < len(own):  # nested levels that have no rows
            draws = np.insert(draws, draws.shape[axis], np.nan, axis).take(own, axis)
    if not wording.by_category(subject):
        return draws.reshape(draws.shape[: 1 + len(at)]), wording.measure(subject)
    ordered = subject.model.family.support == "ordered"
    at_most = -1 if ordered else np.nanstd(draws.mean(0).reshape(-1, draws.shape[-1]), 0).argmax()
    return draws[..., at_most], wording.measure(subject, str(found[found.dims[-1]].values[at_most]))


def _along(column: pd.Series) -> list:
    """Values across all but the column's extremes."""
    if len(values := column.drop_duplicates().sort_values()) <= STEPS:
        return values.tolist()
    ends = column.quantile([0.01, 0.99], interpolation="nearest")
    ends = ends if ends.nunique() > 1 else values.iloc[[0, -1]]
    wanted = ends.quantile(np.linspace(0, 1, STEPS))
    return values.iloc[np.unique(values.searchsorted(wanted).clip(max=len(values) - 1))].tolist()


def curve(subject: Subject, name: str) -> str:
    values = _along(subject.model.frame[name])
    draws, measure = _draws(subject, {name: values})
    shown = wording.labels([values[0], values[-1]])
    course = _course(subject, draws, values)
    return f"As {name} goes from {shown[0]} to {shown[1]}, {measure} {course}."


def turns(draws: np.ndarray, prob: float) -> list[int]:
    """The places where a curve starts, turns and ends. Each leg between them is a clear change.

    Turns are picked by looking, so a leg must be clear at a fifth of the usual error rate.
    """
    centre, tail = np.median(draws, axis=0), (1 - prob) / 10
    slopes = np.sign(np.diff(centre))
    places = [0, *(1 + np.flatnonzero(slopes[1:] != slopes[:-1])).tolist(), len(centre) - 1]
    while len(places) > 2:
        legs = np.diff(draws[:, places], axis=1)
        doubts = np.minimum((legs >= 0).mean(axis=0), (legs <= 0).mean(axis=0))
        slight = np.abs(np.diff(centre[places])) < np.ptp(centre) / 20
        if not (unclear := (doubts > tail) | slight).any():
            break
        at = int(np.where(unclear, np.abs(np.diff(centre[places])), np.inf).argmin())
        places = [p for k, p in enumerate(places) if k not in (at, at + 1) or p in (0, places[-1])]
    return places


def _course(subject: Subject, draws: np.ndarray, values: list) -> str:
    places, points = turns(draws, subject.prob), wording.in_points(subject)
    shown = dict(zip(places, wording.labels([values[at] for at in places]), strict=True))
    if len(places) > MOST_LEGS + 1:
        low, high = (pick(places, key=lambda at: np.median(draws[:, at])) for pick in (min, max))
        gap = Estimate.of(draws[:, high] - draws[:, low], subject.prob)
        return (
            f"turns {len(places) - 2} times. Near {shown[high]}, where it is highest, it "
            f"{gap.as_change(subject.level, points)} than near {shown[low]}, where it is lowest"
        )
    legs: list[str] = []
    for start, end in pairwise(places):
        change = Estimate.of(draws[:, end] - draws[:, start], subject.prob)
        if not change.is_clear:
            return change.as_change(subject.level, points)
        size = Estimate(abs(change.centre), *sorted(np.abs(change[1:])))
        centre, interval = size.as_value(subject.level * (not legs)).split(" ", 1)
        turn = f" to a {'peak' if change.centre > 0 else 'low'} near {shown[end]}"
        verb = "rises" if change.centre > 0 else "falls"
        legs.append(f"{verb} by {centre}{POINTS * points} {interval}{turn * (end != places[-1])}")
    return ", then ".join(legs)


def _chance_of(contrasts: np.ndarray) -> float:
    """How often chance would put (draws, contrasts) this far from zero: Wald's test."""
    contrasts = contrasts[:, ~np.isnan(contrasts).any(axis=0)]
    sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(contrasts.T)))
    kept = sizes > 1e-8 * sizes.max()
    scores = contrasts.mean(axis=0) @ axes[:, kept] / np.sqrt(sizes[kept])
    return float(special.chdtrc(kept.sum(), scores @ scores)) if kept.any() else 1.0


def levels(subject: Subject, name: str) -> str:
    values = compared_values(subject, name)
    draws, measure = _draws(subject, {name: values})
    order = np.argsort(np.median(draws, axis=0))[: (~np.isnan(draws[0])).sum()]
    shown, unit = wording.labels(values), "%" * wording.in_points(subject)
    low, high = (Estimate.of(draws[:, at], subject.prob) for at in order[[0, -1]])
    text = (
        f"Across the {len(values)} levels of {name}, {measure} runs from "
        f"{low.as_value(subject.level, unit)} for {shown[order[0]]} to {high.as_value(unit=unit)} "
        f"for {shown[order[-1]]}."
    )
    if _chance_of(draws[:, order[1:]] - draws[:, order[:1]]) > 1 - subject.prob:
        return f"{text} Chance alone could put so many levels that far apart."
    return text + " The extremes of so many tend to be overstated." * (len(values) > FEW)


def interaction(subject: Subject, names: list[str], bent: bool) -> tuple[str, bool]:
    """How the first predictor's effect changes with the others, and whether that is clear."""
    name, *others = names
    at = {own: compared_values(subject, own) for own in names}
    if bent:
        at[name] = _along(subject.model.frame[name])
    draws, measure = _draws(subject, at)
    differences = draws
    for axis in range(1, draws.ndim):
        differences = np.diff(differences, axis=axis)
    if bent:  # a few long steps, since neighbouring short ones say the same
        differences = np.add.reduceat(differences, np.arange(0, len(at[name]) - 1, FEW), axis=1)
    differences = differences.reshape(len(draws), -1)
    known = ~np.isnan(differences).any(axis=0)
    if not known.any():
        return f"The data cannot tell whether the effect of {name} depends on {others[0]}.", False
    single = Estimate.of(differences[:, known][:, 0], subject.prob) if known.sum() == 1 else None
    clear = single.is_clear if single else _chance_of(differences) < 1 - subject.prob
    depends = "depends" if clear else "shows no clear sign of depending"
    joined = " and ".join(others) + " together" * (len(others) > 1)
    parts = [f"The effect of {name} {depends} on {joined}."]
    parts += _in_each_cell(subject, at, draws.reshape(*draws.shape[:2], -1), measure, bent)
    if single and len(names) == 2:
        parts.append(f"The second of these changes, less the first, is {single.as_value()}.")
    return " ".join(parts), clear


def _in_each_cell(
    subject: Subject, at: Mapping[str, list], draws: np.ndarray, measure: str, bent: bool
) -> Iterator[str]:
    """From (draws, values, cells). Of many values or cells, those that differ most are told."""
    (name, values), *others = at.items()
    named = ([f"{key} is {label}" for label in wording.labels(own)] for key, own in others)
    cells = [" and ".join(own) for own in product(*named)]
    centres = np.median(draws, axis=0)
    gaps = np.nan_to_num(centres - centres[:1])
    last = len(values) - 1 if bent else 1 + int(np.ptp(gaps[1:], axis=1).argmax())
    told = np.flatnonzero(~np.isnan(centres[last] - centres[0]))
    if len(told) > MOST_TOLD:
        told = told[np.argsort(gaps[last, told])[[0, -1]]]
        yield f"These are the two extremes of {len(cells)}."
    ends = wording.labels([values[0], values[last]])
    start = f"Take {name} from {ends[0]} to {ends[1]}: where"
    for place, cell in enumerate(told):
        change = Estimate.of(draws[:, last, cell] - draws[:, 0, cell], subject.prob)
        words = change.as_change(subject.level, wording.in_points(subject))
        words = _course(subject, draws[:, :, cell], values) if bent else words
        yield (
            f"Where {cells[cell]}, it {words}."
            if place
            else f"{start} {cells[cell]}, {measure} {words}."
        )
