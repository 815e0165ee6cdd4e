"""Other families for the outcome, each tried on a small stand-in for the model.

The stand-in has two predictors: the fit's own linear predictor, and its fit to the outcome's
ranks, which suits any scale. So trying a family takes milliseconds, whatever the model.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse, special

from credibly.design import MAIN
from credibly.diagnosis.case import Case
from credibly.diagnosis.findings import Finding
from credibly.diagnosis.proposals import Proposal, scatter_of
from credibly.diagnosis.residuals import central_inputs, quantile_residuals, scores
from credibly.diagnosis.working import Effects, Working
from credibly.errors import CheckFailed, ModelError, ModelWarning
from credibly.families import Family
from credibly.families.builtin import BUILT_IN
from credibly.families.family import TRIALS
from credibly.families.mixtures import Mixture
from credibly.formula.expressions import variables
from credibly.inference.modes import starts
from credibly.inference.problem import Problem
from credibly.model import Point
from credibly.posterior.predictive import Predictive
from credibly.regression import Model

MOST_ROWS = 800  # that a stand-in is fitted to
PLAINER = 3.0  # in log likelihood, what a normal or log-normal model is worth for being simple
FEW = 10  # a median up to which whole numbers that have no zero are taken for counts
MOST_CATEGORIES = 11  # of whole numbers that could be ratings
NO_RESIDUALS = Finding("not settled", "This family cannot say where an outcome ranks among others.")
ROBUST = ("student_t", "negative_binomial", "zero_inflated_negative_binomial", "beta_binomial")
_WITH_SCATTER = {
    "poisson": "negative_binomial",
    "zero_inflated_poisson": "zero_inflated_negative_binomial",
    "hurdle_poisson": "hurdle_negative_binomial",
    "binomial": "beta_binomial",
    "exponential": "gamma",
}
_QUICK_TO_TRUNCATE = ("normal", "lognormal", "weibull", "poisson", "negative_binomial")
_FITTED, _RANKS, _OFFSET = "fitted value", "fitted rank", "fitted offset"


def excuse(case: Case) -> Finding | None:
    """Why a fit has no shape or scatter to check, if it has none."""
    family = case.sample.model.family
    if family.support in ("binary", "categorical"):
        return Finding("pass", "Categories have no shape or scatter beyond their probabilities.")
    if "quantile" in family.constants:
        return Finding(
            "not settled", "A quantile regression makes no claim about shape or scatter."
        )
    return NO_RESIDUALS if case.quantiles is None else None


def with_scatter(family: Family) -> Family:
    """The nearest family that has a parameter for its scatter, or else this one."""
    wider = BUILT_IN.get(_WITH_SCATTER.get(family.name, "")) if family.built_in else None
    return wider(family.link) if wider else family


@dataclass(frozen=True, eq=False)
class Rival:
    """A family, with any new left side, at its best on the stand-in."""

    family: Family
    left: str | None
    predictive: Predictive  # one draw, on the sample's rows
    score: float  # the log likelihood of the outcome as it was, less a price for each parameter

    @property
    def is_normal(self) -> bool:
        return self.predictive.normal_scale is not None

    def applied(self, proposal: Proposal) -> Proposal:
        proposal = proposal.with_family(self.family)
        return proposal.with_left(self.left) if self.left else proposal

    def case(self, case: Case) -> Case:
        """The case under this family, with the same columns and groups."""
        source, old = self.predictive, case.working
        case = replace(case, quantiles=quantile_residuals(source)).mending(
            "distribution", self.applied
        )
        if case.unfiltered or source.spec.likelihood.levels:
            return case
        inputs, likelihood = central_inputs(source), source.spec.likelihood
        slot, rng = likelihood.slots[0], np.random.default_rng(old.seed)
        u, w = scores(likelihood, inputs, source.rows, slot, rng)
        fitted, before = inputs[slot][0], old.lift.diagonal()
        response = fitted - source.rows.matrices[MAIN].offset + u / w
        # Groups keep their size beside the noise.
        Z = sparse.diags_array(np.sqrt(np.mean(before**2) / w.mean()) / before) @ old.effects.Z
        unit = sparse.eye_array(len(u), format="csr")
        working = Working(response, unit, old.X / before[:, None], Effects(Z), old.noise, old.seed)
        working = working.transformed(sparse.diags_array(np.sqrt(w) * old.noise)).standardised()
        return replace(case, working=working, fitted=fitted, information=float(w.mean()))


@dataclass(frozen=True, eq=False)
class Contest:
    case: Case
    skew: int = 0  # the side to which the residuals are skewed, if they are
    ends: tuple[float | None, float | None] = (None, None)  # at which outcomes pile up

    @cached_property
    def _table(self) -> pd.DataFrame:
        sample, working = self.case.sample, self.case.unfiltered or self.case.working
        left = variables(sample.model.spec.design.trees.left.expressions())
        table = sample.model.frame[[*left, *sample.model.family.columns]].iloc[sample.places]
        rates = (sample.y + 0.5) / (sample.predictive.rows.data.get(TRIALS, 0) + 1)
        rates = rates / np.exp(sample.offset) if self._on_logs(sample.model.family) else rates
        ranks = special.ndtri((pd.Series(rates).rank().to_numpy() - 0.5) / len(rates))
        scales = working.lift.diagonal()
        likely = ranks - working.project(working.lift @ ranks) / scales
        columns = {_FITTED: self.case.fitted - sample.offset, _RANKS: likely}
        others = [key for key in sample.model.spec.design.predictors if key in sample.inputs]
        columns |= {f"fitted {key}": sample.inputs[key][0] for key in others}
        return table.reset_index(drop=True).assign(**columns, **{_OFFSET: sample.offset})

    @staticmethod
    def _on_logs(family: Family) -> bool:
        return family.log_scale or family.link == "log"

    def _formulas(self, family: Family, left: str | None) -> list[str]:
        table, own = self._table, self.case.sample.model.family
        terms = [
            name for name in (_FITTED, _RANKS) if table[name].std() > 1e-9 * table[name].abs().max()
        ]
        if len(terms) == 2 and abs(table[terms].corr().iloc[0, 1]) > 0.9999:
            terms = terms[:1]
        right = ["1", *(f"`{name}`" for name in terms)]
        if np.ptp(table[_OFFSET]):
            same = self._on_logs(family) == self._on_logs(own) or bool(left)
            right.append(f"offset(`{_OFFSET}`)" if same else f"`{_OFFSET}`")
        found = [f"{left or self.case.proposal.trees.left.source} ~ {' + '.join(right)}"]
        for key in own.parameters:
            target = scatter_of(family) if key == scatter_of(own) else key
            if (
                f"fitted {key}" in table
                and target in family.parameters
                and np.ptp(table[f"fitted {key}"])
            ):
                found.append(f"{target} ~ `fitted {key}`")
        return found

    def tried(self, family: Family, left: str | None = None) -> Rival | None:
        """None if the family cannot give these outcomes."""
        if (family, left) not in self.case.rivals:
            self.case.rivals[family, left] = self._fitted(family, left)
        return self.case.rivals[family, left]

    def _fitted(self, family: Family, left: str | None) -> Rival | None:
        sample = self.case.sample
        if isinstance(family, Mixture):
            return None
        with (
            suppress(ModelError, CheckFailed, np.linalg.LinAlgError),
            warnings.catch_warnings(action="ignore", category=ModelWarning),
            np.errstate(all="ignore"),
        ):
            model = Model(self._formulas(family, left), self._table, family)
            rows = replace(model.rows, data=model.rows.data | {"weights": sample.weights})
            some = np.random.default_rng(0).permutation(len(rows))[:MOST_ROWS]
            values = starts.pool(Problem.of(model.spec, rows.take(some))).values
            drawn = model.spec.parameters.report(Point(values[None], ()))
            predictive = Predictive.of(model, drawn, seed=self.case.working.seed)
            logs = predictive.stack(lambda chunk: chunk.logp()[0])
            if left and left.startswith("log("):
                logs = logs - np.log(sample.y)
            step = np.diff(np.unique(sample.y)).min()
            if not model.spec.likelihood.discrete:  # rounded outcomes have a chance of one at most
                logs = np.minimum(logs, max(-np.log(step), 0))
            if left and "cens(" in left:  # a probability there, set against densities
                piled = np.isin(sample.y, [end for end in self.ends if end is not None])
                logs = logs - piled * np.log(step)
            score = sample.weights @ logs - len(values) * np.log(len(logs)) / 2
            return Rival(model.family, left, predictive, score) if np.isfinite(score) else None
        return None

    @cached_property
    def own(self) -> Rival | None:
        return self.tried(self.case.proposal.family)

    def best(self, among: tuple[str, ...] | None = None) -> tuple[Rival | None, float]:
        """The rival that does best, if it beats the model's own family, and by how much."""
        if self.case.hurried:
            return None, 0.0
        choices = [(f, left) for f, left in self._choices() if among is None or f.name in among]
        found = list(filter(None, (self.tried(*own) for own in choices)))
        if not found or self.own is None:
            return max(found, key=lambda own: own.score, default=None), 0.0
        proposal = self.case.proposal
        for rival in sorted(found, key=lambda own: -own.score - PLAINER * own.is_normal):
            if rival.score <= self.own.score:
                break
            if proposal.first_valid(rival.applied) is not proposal:
                return rival, rival.score - self.own.score
        return None, 0.0

    def _choices(self) -> Iterator[tuple[Family, str | None]]:
        own, left = self.case.proposal.family, self.case.proposal.trees.left
        if own.categories or isinstance(own, Mixture):
            return
        truncated = self.case.sample.model.spec.likelihood.truncated
        names = [name for name in self._names() if not truncated or name in _QUICK_TO_TRUNCATE]
        for family in (BUILT_IN[name] for name in names if name in BUILT_IN):
            family = family(own.link) if TRIALS in own.arguments else family
            if family is not own:
                yield family, None
        y, plain = self.case.sample.y, not left.additions.keys() - {"weights"}
        joint = " + " if left.additions else " | "
        if plain and self._on_logs(own) and y.min() > 0 and not self.discrete:
            logged = left.source.replace(left.y.source, f"log({left.y.source})", 1)
            for name in ("student_t", *self._skewed):
                yield BUILT_IN[name], logged
        if plain and self.discrete and y.min() == 1:
            for name in ("poisson", "negative_binomial"):
                yield BUILT_IN[name], f"{left.source}{joint}trunc(lb=1)"
        if plain and self.ends != (None, None):
            yield own, f"{left.source}{joint}cens({_censoring(left.y.source, *self.ends)})"

    @property
    def discrete(self) -> bool:
        return self.case.sample.model.spec.likelihood.discrete

    def _names(self) -> Iterator[str]:
        """The families that could give these outcomes."""
        y, rows = self.case.sample.y, self.case.sample.predictive.rows
        whole, distinct, zeros = not (y % 1).any(), len(np.unique(y)), 0 in y
        if TRIALS in rows.data:
            yield from ("binomial", "beta_binomial")
            yield from ("zero_inflated_binomial",) * zeros
            return
        if whole and distinct == 2 and not self.discrete:
            yield "bernoulli"
            return
        if whole and y.min() >= 0 and (self.discrete or zeros or np.median(y) <= FEW):
            yield from ("poisson", "negative_binomial")
            yield from ("zero_inflated_poisson", "zero_inflated_negative_binomial") * zeros
            yield from ("hurdle_poisson", "hurdle_negative_binomial") * zeros
        if whole and distinct <= MOST_CATEGORIES and not self.case.sample.offset.any():
            yield "cumulative"
        if self.discrete:
            yield from ("normal",) * int(y.min() > 0)
            return
        if whole and distinct <= MOST_CATEGORIES:  # a density could pile onto the few values
            return
        if y.min() >= 0 and y.max() <= 1:
            yield f"{'zero_one_inflated_' if y.max() == 1 else 'zero_inflated_' * zeros}beta"
        if y.min() == 0 and not whole:
            yield from ("hurdle_lognormal", "hurdle_gamma")
        if y.min() > 0:
            yield from ("lognormal", "gamma", "weibull")
        too_mild = self.skew > 0 and self._on_logs(self.case.proposal.family)
        if np.unique(y, return_counts=True)[1].max() < 0.2 * len(y) and not too_mild:
            yield from ("normal", "student_t")
            if "cens" not in rows.data:
                yield from self._skewed

    @property
    def _skewed(self) -> tuple[str, ...]:
        """The families that can lean to the residuals' side."""
        return {0: (), -1: ("skew_normal",), 1: ("skew_normal", "exgaussian")}[self.skew]


def _censoring(y: str, lower: float | None, upper: float | None) -> str:
    above = f"{y} >= {upper!r}" if upper is not None else "0"
    if lower is None:
        return above
    return f"ifelse({y} <= {lower!r}, -1, {f'ifelse({above}, 1, 0)' if upper is not None else 0})"
