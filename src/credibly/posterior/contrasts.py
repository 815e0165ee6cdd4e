"""Differences and ratios between averages, and between those differences."""

from dataclasses import replace
from itertools import combinations, pairwise, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from credibly.draws import tables
from credibly.errors import ModelError, listing, unknown
from credibly.posterior import ratings
from credibly.posterior.answers import Answer
from credibly.posterior.captions import answer, crossed
from credibly.posterior.scenarios import Scenarios

_PAIRS: dict[str, Any] = {
    "first": lambda places: ((places[0], place) for place in places[1:]),
    "successive": pairwise,
    "all": lambda places: combinations(places, 2),
}
_HOW: dict[str, Any] = {
    "difference": ("vs", np.subtract),
    "ratio": ("/", np.divide),
    "odds_ratio": ("/", np.divide),
}
_INTERACTIONS = {
    "difference": "differences of differences",
    "ratio": "ratios of ratios",
    "odds_ratio": "ratios of odds ratios",
}
ROUNDING = 1e-12  # two averages this close, in proportion, are the same


def contrasted(
    asked: Scenarios, how: str, pairs: str, prob: float
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The table of `contrast`, and the places among the values that each pair goes from and to."""
    found, ends = contrasts(asked, how, pairs)
    greater = (found.draws > (how != "difference")).mean(axis=0)
    table = tables.median_last(found.table(prob).assign(p_greater=greater))
    return table, ends[:, -1, 0], ends[:, -1, 1]


def contrasts(asked: Scenarios, how: str, pairs: str) -> tuple[Answer, np.ndarray]:
    """With (contrasts, terms, 2): the places among each term's values that it goes from and to."""
    averager, sizes = asked.averager, [len(asked.given[term]) for term in asked.terms]
    in_steps = _check_contrast(asked, how, pairs)
    count = prod(size**2 // 2 if pairs == "all" else size for size in sizes) * 2 ** (len(sizes) - 1)
    averager.check_size(
        count * len(asked.strata), "Give fewer values in at=, or ask for fewer pairs."
    )
    draws = asked.draws()[0]
    draws = draws.reshape(*draws.shape[:2], *sizes, -1)
    strata, ends = _identified_pairs(draws, pairs, asked.terms)
    # The corners of each contrast's cells: (draws, 2, ..., 2, contrasts, categories).
    corners = np.indices([2] * len(sizes))
    places: tuple = slice(None), strata, *(ends[:, k].T[own] for k, own in enumerate(corners))
    draws, (sign, operation) = _on_scale(draws[places], how), _HOW[how]
    rows, null = asked.strata.iloc[strata], float(how != "difference")
    size = null or abs(draws).max(axis=tuple(range(1, len(sizes) + 1)))
    for k, term in enumerate(asked.terms):
        draws, shown = operation(draws[:, 1], draws[:, 0]), _shown(asked.given[term])
        rows[term] = [f"{shown[b]} {sign} {shown[a]}" for a, b in ends[:, k]]
    draws = np.where(abs(draws - null) <= ROUNDING * size, null, draws)
    meaning = _INTERACTIONS[how] if len(sizes) > 1 else "odds ratios" * (how == "odds_ratio")
    notes = *asked.notes, "in categories" * in_steps, meaning
    found = answer(averager, draws, crossed(averager, rows), asked.groups, *notes)
    return replace(found, bounded=found.bounded and how == "difference"), ends


def _check_contrast(asked: Scenarios, how: str, pairs: str) -> bool:
    """Refuse what has no meaning, and say whether differences count steps between categories."""
    for keyword, choice, known in (("how", how, _HOW), ("pairs", pairs, _PAIRS)):
        if not isinstance(choice, str) or choice not in known:
            raise unknown(f"choice of {keyword}", choice, known)
    measure, source = asked.averager.measure, asked.averager.source
    in_steps = measure.is_rating(source.spec) and not ratings.is_numbered(source.spec)
    if in_steps and how == "ratio":
        raise ModelError("Categories that are not numbers have no ratio. Use how='difference'.")
    if how == "odds_ratio" and not measure.is_probability(source):
        raise ModelError(
            "An odds ratio compares probabilities, such as the means of a binary outcome, and "
            "these are none. Use how='ratio'."
        )
    for term in asked.terms:
        if len(asked.given[term]) < 2:
            raise ModelError(
                f"A contrast needs two values of {term!r}. Give them as at={{{term!r}: [a, b]}}."
            )
    return in_steps


def _on_scale(draws: np.ndarray, how: str) -> np.ndarray:
    if how == "odds_ratio":
        tiny = np.finfo(float).epsneg  # within which of one a probability is rounded
        return draws.clip(np.finfo(float).tiny) / (1 - draws).clip(tiny)
    last: tuple = (slice(None), *[1] * (draws.ndim - 3))  # the corner that is no denominator
    low = draws <= 0
    low[last] = False
    if how == "ratio" and low.any():
        raise ModelError(
            "A ratio needs a positive denominator, but the outcome is at or below zero in some "
            "draws. Use how='difference'."
        )
    return draws


def _shown(values: list) -> list[str]:
    values = pd.Index(values).tolist()
    digits = 6 if len({tables.brief(value, 6) for value in values}) == len(values) else 15
    return [tables.brief(value, digits) for value in values]


def _identified_pairs(
    draws: np.ndarray, pairs: str, terms: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The stratum and the ends of each contrast whose cells are all known."""
    found = []
    for stratum, known in enumerate(~np.isnan(draws).all(axis=(0, -1))):
        each = (_PAIRS[pairs](np.unique(places)) for places in np.nonzero(known))
        if known.any():
            found += [(stratum, ends) for ends in product(*each) if known[np.ix_(*ends)].all()]
    if not found:
        raise ModelError(
            f"The data identify no two values of {listing(terms)} at the same levels of the other "
            "predictors. Hold those at levels that occur with both, through at=."
        )
    return np.array([stratum for stratum, _ in found]), np.array([ends for _, ends in found])
