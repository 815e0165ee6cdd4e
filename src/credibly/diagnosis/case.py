"""A fit under examination: its residuals, its columns, and the mends that have been made so far."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.design import MAIN
from credibly.diagnosis import columns
from credibly.diagnosis.columns import Variable
from credibly.diagnosis.findings import rounded, share
from credibly.diagnosis.proposals import Proposal, scatter_of
from credibly.diagnosis.residuals import Quantiles, central_inputs, quantile_residuals, scores
from credibly.diagnosis.working import Effects, Test, Working, indicators, inverse_root
from credibly.errors import ModelError
from credibly.families.supports import CHOICE_TIME
from credibly.posterior.linear_predictor import Arrays, bars
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, row_weights
from credibly.regression import Model

NUMBERS = 400_000  # draws × rows, within these many draws
FEWEST_DRAWS, MOST_DRAWS = 16, 100
MOST_COPIES = 20_000  # of rows that whole weights stand for
MOST_DISTINCT = 0.75  # a table of frequencies repeats its predictors, and its outcomes
SLIGHT = 0.1  # the root mean square of a misfit that is too small to matter, in noise sds
LEAST_INFORMATION = 0.25  # that of an even binary outcome: rarer events' misfits matter no less
_SCALES = {"logit": "log odds", "log": "the log scale"}


def is_tabulated(model: Model) -> bool:
    """Whether the weights count observations, as in a table with a row for each cell and outcome.

    Other whole weights would turn each row into copies that share one error, and so into a group.
    """
    rows, named = model.rows, {*model.predictors, *model.groups} & {*model.frame}
    if rows.y is None or "weights" not in rows.data or not are_counts(rows.weights):
        return False
    cells = len(model.frame[[*named]].drop_duplicates()) if named else 1
    return max(cells, len(np.unique(rows.y))) <= MOST_DISTINCT * len(rows)


@dataclass(frozen=True, eq=False)
class Sample:
    """The fitted rows, each as often as a table of frequencies says, and some draws on them."""

    model: Model
    predictive: Predictive
    places: np.ndarray  # among the model's rows
    weights: np.ndarray  # what is left of them, with a mean of one
    table: pd.DataFrame  # the user's, on the model's rows
    whole: bool  # whether that has the columns that the formula left out

    @classmethod
    def of(cls, fitted: Predictive, data: object, imputed: bool = False) -> Self:
        model, weights = fitted.model, row_weights(fitted.rows)
        together = np.ceil(weights.sum() / max(MOST_COPIES, 2 * len(weights)))
        copies = np.ceil(weights / together) if is_tabulated(model) else np.sign(weights)
        places = np.arange(len(weights)).repeat(copies.astype(int))
        left = weights[places] / copies[places]
        draws = fitted.thinned(int(np.clip(NUMBERS // len(places), FEWEST_DRAWS, MOST_DRAWS)))
        table = columns.table_of(model, data, imputed)
        return cls(model, draws.take(places), places, left / left.mean(), table, data is not None)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def y(self) -> np.ndarray:
        return np.asarray(self.predictive.rows.y)

    @property
    def outcome(self) -> str:
        return self.model.spec.design.response.name

    @cached_property
    def atoms(self) -> np.ndarray:
        """Censored rows and extra zeros, whose residuals follow a predictor in their own way."""
        zeros = (self.y == 0) & bool({"zi", "hu"} & {*self.model.family.parameters})
        return zeros | (self.predictive.rows.data.get("cens", 0) != 0)

    @cached_property
    def predictors(self) -> list[Variable]:
        return columns.predictors(self.model, self.places)

    @cached_property
    def columns(self) -> dict[str, Variable]:
        return columns.all_columns(self.model, self.table, self.places)

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return central_inputs(self.predictive)

    @cached_property
    def quantiles(self) -> Quantiles | None:
        """None for outcomes that have no order, and for a family with no CDF and no simulator."""
        if self.model.family.support in ("binary", "categorical", "circular", CHOICE_TIME):
            return None
        try:
            return quantile_residuals(self.predictive)
        except ModelError:
            return None

    def predictor(self, inputs: Arrays, slot: str) -> np.ndarray:
        spec = self.model.spec
        return spec.predictor(inputs) if spec.curve else inputs[slot]

    def structure(self, slot: str) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
        """A predictor's columns as `Working` takes them, and its groups' fitted part.

        Independent groups have the covariance that their draws show. Whatever else varies from
        draw to draw, such as a smooth, enters by its principal components. If too few draws span
        it, it is left out: the scores already allow for it, so tests only err towards a pass.
        """
        source, blocks = self.predictive, [sparse.csr_array((len(self), 0))]
        X, effects = source.rows.matrices[MAIN].X, np.zeros(len(self))
        if X.shape[1] > 1 and not np.ptp(X[:, 0]):
            X = np.column_stack([X[:, 0], X[:, 1:] - X[:, 1:].mean(axis=0)])
        rest = source.stack(lambda chunk: self.predictor(chunk.inputs, slot).T)
        rest = rest - self.offset[:, None]
        total = np.square(rest - rest.mean(axis=1, keepdims=True)).sum()
        for own, term, groups in bars(source.spec, source.rows):
            if own == slot and term.exchangeable:
                drawn = term.contribution(source.values, groups).T
                rest, effects = rest - drawn, effects + drawn.mean(axis=1)
                root = _root(np.stack([source.values[v.name] for v in term.effects], axis=-1))
                columns = [
                    np.atleast_2d(z).mean(0) for z in term.multipliers(source.values, groups)
                ]
                blocks.append(indicators(groups.codes, np.column_stack(columns) @ root))
        basis = X @ inverse_root(X.T @ X, np.square(X).sum(axis=0))
        rest -= basis @ (basis.T @ rest)
        sizes, axes = np.linalg.eigh(rest.T @ rest)
        kept = np.flatnonzero(sizes > 1e-4 * total / max(X.shape[1], 10))
        kept = kept[: len(kept) * (len(kept) < min(len(sizes), len(self) / 2))]
        return (
            np.column_stack([X, rest @ axes[:, kept]]),
            sparse.hstack(blocks, format="csr"),
            effects,
        )

    @property
    def offset(self) -> np.ndarray:
        return self.predictive.rows.matrices[MAIN].offset


def _root(effects: np.ndarray) -> np.ndarray:
    """Of the covariance of (draws, levels, width). Among few levels, wild draws are left out."""
    squares = np.square(effects).sum(axis=(1, 2))
    usual = effects[squares <= 10 * np.median(squares)].reshape(-1, effects.shape[2])
    sizes, axes = np.linalg.eigh(usual.T @ usual / len(usual))
    return axes * np.sqrt(sizes.clip(0))


@dataclass(frozen=True, eq=False)
class Case:
    sample: Sample
    proposal: Proposal
    working: Working
    quantiles: Quantiles | None
    fitted: np.ndarray  # the linear predictor
    information: float  # a typical row's, about that
    alarm: float
    settled: frozenset[object] = frozenset()  # what the mends have dealt with
    unfiltered: Working | None = None  # the working model before any whitening along time
    tolerance: float = 1.0  # the share of the usual slight misfit that is let pass
    hurried: bool = False  # whether a verdict is all that is wanted, so that no family is tried

    @classmethod
    def of(cls, sample: Sample, proposal: Proposal, slot: str, alarm: float) -> Self:
        model, source = sample.model, sample.predictive
        rng, fitted = np.random.default_rng(source.seed), sample.predictor(sample.inputs, slot)[0]
        u, w = scores(model.spec.likelihood, sample.inputs, source.rows, slot, rng)
        X, Z, effects = sample.structure(slot)
        response, noise = effects + u / w, np.sqrt(sample.weights)
        unit = sparse.eye_array(len(sample), format="csr")
        working = Working(response, unit, X, Effects(Z), noise, source.seed)
        working = working.transformed(sparse.diags_array(np.sqrt(w) * noise))
        case = cls(sample, proposal, working, sample.quantiles, fitted, float(w.mean()), alarm)
        return replace(case, working=case._standardised(working))

    def _standardised(self, working: Working) -> Working:
        """Categories have no scatter beyond what their probabilities say."""
        return working if self.sample.model.spec.design.response.levels else working.standardised()

    @cached_property
    def rivals(self) -> dict:
        """The families that have been tried on this case, since two checks may try the same."""
        return {}

    @property
    def has_free_scatter(self) -> bool:
        return scatter_of(self.proposal.family) is not None

    def size(self, test: Test) -> float:
        """A misfit's root mean square, in noise sds."""
        rarity = LEAST_INFORMATION / self.information
        discrete = self.sample.model.spec.likelihood.discrete
        return float(np.sqrt(test.excess / len(self.sample) * (max(rarity, 1) if discrete else 1)))

    def matters(self, test: Test, tried: int) -> bool:
        return test.p < self.alarm / tried and self.size(test) >= SLIGHT * self.tolerance

    def gain(self, test: Test, price: float | None = None) -> float:
        """The rise in the log likelihood, less `price` or else BIC's penalty."""
        rows, price = self.working.freedom, price or test.df * np.log(len(self.sample)) / 2
        if self.has_free_scatter:
            return -rows / 2 * np.log1p(-min(test.chi2 / rows, 1 - 1e-6)) - price
        return self.working.dispersion * test.chi2 / 2 - price

    def on_link_scale(self, size: float) -> str:
        """A size on the linear predictor's scale, in words."""
        family = self.proposal.family
        link = "log" if family.log_scale else "logit" if family.categories else family.link
        link = family.link if family.support == "ordered" else link
        if link == "identity":
            return rounded(size)
        return f"{rounded(size)} {'in' if link == 'logit' else 'on'} " + _SCALES.get(
            link, f"the {link} scale"
        )

    def extent(self, test: Test) -> str:
        """How large a misfit in the linear predictor is."""
        size = np.sqrt(test.excess / np.square(self.scales).sum())
        words = f"predictions are typically off by {self.on_link_scale(size)}"
        if self.sample.model.spec.design.response.levels:
            return words
        explained = min(test.excess / self.working.freedom, 0.99)
        return f"{words}, which is {share(explained)} of the unexplained variance"

    def mending(self, key: object, *changes: Callable[[Proposal], Proposal]) -> Self:
        """With the first of these changes to the formulas that `Model` accepts."""
        proposal = self.proposal.first_valid(*changes)
        return replace(self, proposal=proposal, settled=self.settled | {key})

    def refitted(self, working: Working) -> Self:
        """With more terms in the working model. The quantile residuals lose what those explain."""
        change, quantiles = self.working.residuals - working.residuals, self.quantiles
        if quantiles is not None:
            powers = np.vander(change / (change.std() or 1), 4)
            scores, shift = quantiles.draws.mean(axis=0), np.zeros(len(change))
            for rows in (own for own in (self.sample.atoms, ~self.sample.atoms) if own.any()):
                fitted = powers[rows] @ np.linalg.lstsq(powers[rows], scores[rows])[0]
                shift[rows] = fitted - fitted.mean() + scores.mean()
            quantiles = self.rescaled(quantiles.draws - shift, quantiles.mildest - shift)
        working, fitted = self._standardised(working), self.fitted + change / self.scales
        return replace(self, working=working, quantiles=quantiles, fitted=fitted)

    @property
    def scales(self) -> np.ndarray:
        """The reciprocal of each row's noise sd, on the linear predictor's scale."""
        return self.working.lift.diagonal()

    def whitened(self, filtering: sparse.sparray, sds: np.ndarray) -> Self:
        """With each row's error predicted from earlier ones, which leaves these sds."""
        foreseen = self.working.residuals - filtering @ self.working.residuals
        case = replace(self, fitted=self.fitted + foreseen / self.scales, unfiltered=self.working)
        return case.transformed(sparse.diags_array(1 / sds) @ filtering)

    def transformed(self, by: sparse.sparray) -> Self:
        own = self.quantiles
        quantiles = own and self.rescaled((by @ own.draws.T).T, by @ own.mildest)
        working = self._standardised(self.working.transformed(by))
        return replace(self, working=working, quantiles=quantiles)

    def rescaled(self, draws: np.ndarray, mildest: np.ndarray) -> Quantiles:
        """As a refit would leave them. A count's chance of zero is no longer known."""
        sd = draws.std() if self.has_free_scatter else min(draws.std(), 1)
        return Quantiles(draws / sd, mildest / sd, draws[:0])
