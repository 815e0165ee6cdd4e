"""The models to average over. Each is a row of booleans, one for each free term."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice, permutations
from typing import Self

import numpy as np

from credibly.averaging.criteria import parameter_count
from credibly.averaging.submodels import submodel
from credibly.design import MAIN
from credibly.errors import ModelError, check_count, meant, unknown
from credibly.formula.limits import within
from credibly.regression import Model
from credibly.resources import slices
from credibly.terms import Fixed

MOST_TERMS = 1000
_MOST_COUNTED = 2**17  # sets of main effects, when interactions make the count a sum over them
_MOST_ORDERS = 720  # of an interaction's factors: all those of six
_BATCH = 2**21  # booleans in a batch of models


@dataclass(frozen=True, eq=False)
class Candidates:
    model: Model
    constant: tuple[str, ...]  # the intercept, or the cell means that stand for it
    forced: tuple[str, ...]  # the other terms that every model has
    terms: tuple[str, ...]  # the free ones, each after those that it needs
    needs: np.ndarray  # [a, b]: term a enters only with term b
    cap: int  # the most free terms in a model

    @classmethod
    def of(cls, model: Model, always: str | Iterable[str] | None, max_size: int | None) -> Self:
        if (trees := model.spec.design.trees).curve or trees.components:
            kind = "non-linear parameter" if trees.curve else "component of a mixture"
            raise ModelError(
                f"Each {kind} has terms of its own, so there is no one set to take subsets of. "
                "Fit the rivals and average those, as in cr.average({'a': fit_a, 'b': fit_b})."
            )
        predictor = model.spec.design.predictors[MAIN]
        terms, constant = predictor.fixed, constant_terms(model)
        within(len(terms) - 1, MOST_TERMS, "terms to average over", "Try a horseshoe prior.")
        named = [always] if not isinstance(always, Iterable) or isinstance(always, str) else always
        kept = {find_term(name, terms) for name in named if name is not None}
        # A smooth's curve is a group term, so its straight part stays with it.
        curves = {own.source for own in predictor.terms}
        kept |= {term.name for term in terms if term.source in curves}
        needs = _needs(model, terms)
        held = np.array([term.name in {*kept, *constant} for term in terms], bool)
        held |= needs[held].any(axis=0)
        free = np.flatnonzero(~held)
        cap = len(free) if max_size is None else check_count("max_size", max_size, 0)
        forced = tuple(term.name for term in compress(terms, held) if term.name not in constant)
        names = tuple(terms[index].name for index in free)
        return cls(model, constant, forced, names, needs[np.ix_(free, free)], min(cap, len(free)))

    def __len__(self) -> int:
        return len(self.terms)

    def submodel(self, mask: np.ndarray) -> Model:
        return submodel(self.model, {*self.constant, *self.forced, *compress(self.terms, mask)})

    @cached_property
    def _owners(self) -> dict[str, int]:
        places = {name: index for index, name in enumerate(self.terms)}
        return {
            linear.prefix + label: places[term.name]
            for linear in self.model.spec.parameters.linears
            for term in linear.predictor.fixed
            for label in term.labels
            if linear.key == MAIN and term.name in places
        }

    def owners(self, labels: Iterable[str]) -> np.ndarray:
        """The free term that each label belongs to, or -1 if it is in every model."""
        return np.array([self._owners.get(label, -1) for label in labels], int)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many parameters each free term brings."""
        return np.bincount(np.fromiter(self._owners.values(), int), minlength=len(self))

    def parameters(self, masks: np.ndarray) -> np.ndarray:
        """How many each model has, or on average if given inclusion probabilities."""
        return self._fewest + masks @ self.widths

    @cached_property
    def _fewest(self) -> int:
        return parameter_count(self.model) - self.widths.sum()

    def allows(self, masks: np.ndarray) -> np.ndarray:
        orphans = masks & _lacking(masks, self.needs)
        return ~orphans.any(axis=1) & (masks.sum(axis=1) <= self.cap)

    def models(self) -> Iterator[np.ndarray]:
        """Every model, in batches of bounded size."""
        held: list[np.ndarray] = []
        for masks in _subsets(self.needs, self.cap):
            if sum(own.size for own in held) > _BATCH:
                yield np.vstack(held)
                held = []
            held.append(masks)
        yield np.vstack(held)

    @cached_property
    def count(self) -> float:
        """How many models there are, or infinity if they are too many to count.

        Given the terms that others need, the rest enter independently.
        """
        needed, choices = self.needs.any(axis=0), Counter[tuple[int, int]]()
        for masks in _subsets(self.needs[np.ix_(needed, needed)], self.cap):
            able = (~_lacking(masks, self.needs[np.ix_(~needed, needed)])).sum(axis=1)
            choices.update(zip(able.tolist(), (self.cap - masks.sum(axis=1)).tolist(), strict=True))
            if choices.total() > _MOST_COUNTED:
                return math.inf
        return float(
            sum(
                times * math.comb(able, size)
                for (able, room), times in choices.items()
                for size in range(min(able, room) + 1)
            )
        )

    def scattered(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Models of many sizes, for chains to start from."""
        masks = np.zeros((count, len(self)), bool)
        sizes = np.linspace(0, min(self.cap, len(self.model.rows) // 4, 40), count)
        for mask, size in zip(masks, sizes, strict=True):
            for _ in range(int(size)):
                able = ~mask & ~_lacking(mask[None], self.needs)[0]
                mask[rng.choice(np.flatnonzero(able))] = True
        return masks


def constant_terms(model: Model) -> tuple[str, ...]:
    """The intercept, or the cell means that stand for it, or neither."""
    span = model.spec.defaults.predictors[MAIN].centring.constant
    return tuple(k for k, own in model.spec.design.predictors[MAIN].columns.items() if own == span)


def null_model(model: Model) -> Model:
    return submodel(model, constant_terms(model))


def spread(by_term: np.ndarray, owners: np.ndarray, fill: float | bool = True) -> np.ndarray:
    """From a value for each free term to one for each label. Labels in every model get `fill`."""
    edge = np.full((*by_term.shape[:-1], 1), fill)
    return np.concatenate([by_term, edge], axis=-1)[..., owners]


def find_term(typed: object, terms: Sequence[Fixed]) -> str:
    """The name of the term that the user meant, as named or as written, in any order."""
    names = {term.source: term.name for term in terms} | {term.name: term.name for term in terms}
    for order in islice(permutations(str(typed).split(":")), _MOST_ORDERS):
        if spelling := meant(":".join(order), names):
            return names[spelling]
    raise unknown("term", typed, names.values())


def _needs(model: Model, terms: Sequence[Fixed]) -> np.ndarray:
    """A term needs its margins, and any earlier term that its columns lean on."""
    pairs = [b.factors < a.factors or b.name in a.leans_on for a in terms for b in terms]
    needs = np.array(pairs, bool).reshape(len(terms), len(terms))
    present = {term.factors for term in terms}
    for index, term in enumerate(terms):
        whole = all(term.factors - {name} in present for name in term.factors)
        if term.levels and len(term.factors) > 1 and not whole:
            alone = submodel(model, {term.name, *(t.name for t in compress(terms, needs[index]))})
            if term not in alone.spec.design.predictors[MAIN].fixed:
                needs[index, :index] |= [bool(t.factors & term.factors) for t in terms[:index]]
        needs[index] |= needs[needs[index]].any(axis=0)
    return needs


def _lacking(masks: np.ndarray, needs: np.ndarray) -> np.ndarray:
    """For each model and term, whether the model lacks something that the term needs."""
    needed = needs.any(axis=0)
    return (~masks[:, needed]).astype(np.float32) @ needs[:, needed].T > 0


def _subsets(needs: np.ndarray, cap: int) -> Iterator[np.ndarray]:
    """Each set arises once, from the set without its last term."""
    size = len(needs)

    def grown(masks: np.ndarray, last: np.ndarray) -> Iterator[np.ndarray]:
        yield masks
        if masks[0].sum() < cap:
            rows, added = np.nonzero((np.arange(size) > last[:, None]) & ~_lacking(masks, needs))
            for part in slices(len(rows), size, _BATCH):
                yield from grown(
                    masks[rows[part]] | (np.arange(size) == added[part, None]), added[part]
                )

    return grown(np.zeros((1, size), bool), np.array([-1]))
