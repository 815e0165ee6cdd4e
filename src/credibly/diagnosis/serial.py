"""Are errors correlated along time, in one series or within groups?"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from credibly.diagnosis.case import Case
from credibly.diagnosis.columns import Variable, crossed
from credibly.diagnosis.findings import Evidence, Finding, series
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.working import Test, Working
from credibly.formula.algebra import Product
from credibly.formula.expressions import bare, variables

SLIGHT = 0.15  # an autocorrelation that widens an interval by a sixth at most
TESTED_LAGS, MOST_ORDER, SHOWN_LAGS = 2, 3, 14
FEWEST_PAIRS = 15
MOST_SERIES = 12
BEFORE_GROUPS = 0.6  # a series mimics its group's missing effects, which are the plainer mend
_SERIAL = ("ar", "ma", "arma")


@dataclass(frozen=True, eq=False)
class Series:
    """Rows in the order of `time`, within each combination of the columns `by`."""

    time: Variable
    by: tuple[Variable, ...] = ()

    @property
    def label(self) -> str:
        return self.time.name + f" within {':'.join(x.name for x in self.by)}" * bool(self.by)

    @cached_property
    def codes(self) -> np.ndarray:
        return crossed(list(self.by)) if self.by else np.zeros(len(self.time.values), int)

    @cached_property
    def order(self) -> np.ndarray:
        return np.lexsort((self.time.values, self.codes))

    def pairs(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        earlier, later = self.order[:-lag], self.order[lag:]
        same = self.codes[earlier] == self.codes[later]
        return earlier[same], later[same]

    @cached_property
    def steps(self) -> np.ndarray:
        earlier, later = self.pairs(1)
        return self.time.values[later] - self.time.values[earlier]

    def autocorrelation(self, working: Working, lag: int) -> tuple[float, float]:
        """The residuals', less what fitting alone would give them; and its standard error."""
        earlier, later = self.pairs(lag)
        if len(later) < FEWEST_PAIRS:
            return 0.0, np.inf
        seen, null = working.residuals, working.null
        simulated = np.einsum("rs,rs->s", null[earlier], null[later])
        scale = np.linalg.norm(seen[earlier]) * np.linalg.norm(seen[later]) + 1e-300
        found = (seen[earlier] @ seen[later] - simulated.mean()) / scale
        return float(np.clip(found, -0.99, 0.99)), float(simulated.std() / scale + 1e-12)


def serial(case: Case) -> Finding:
    if "serial" in case.settled or not (found := _candidates(case)):
        if case.sample.whole:
            return Finding("pass", "No column puts the rows in an order of time.")
        return Finding(
            "not settled",
            "No predictor puts the rows in order. Pass data= to try the other columns.",
        )
    trials = [(own, lag) for own in found for lag in range(1, TESTED_LAGS + 1)]
    sizes, errors = np.transpose([own.autocorrelation(case.working, lag) for own, lag in trials])
    # A latent series or a flexible trend takes up noise, which makes neighbours look opposed.
    scores = (sizes if _has_other_terms(case) else np.abs(sizes)) / errors
    clear = scores > -special.ndtri(case.alarm / len(trials) / 2)
    failing = clear & (np.abs(sizes) >= SLIGHT * case.tolerance)
    at = int(np.argmax(np.where(failing, scores, 0) if failing.any() else scores))
    own, lag = trials[at]

    def evidence() -> Evidence:
        lags = range(1, SHOWN_LAGS + 1)
        value, error = np.transpose([own.autocorrelation(case.working, k) for k in lags])
        table = pd.DataFrame({"x": lags, "value": value, "lower": -2 * error, "upper": 2 * error})
        table = table[np.isfinite(error)].assign(line="")
        return Evidence("band", table, f"steps apart along {own.label}", "residuals' correlation")

    if not failing.any():
        names = series((own.label for own in found), 3, "or")
        return Finding("pass", f"No correlation that matters was found along {names}.", evidence)
    size, apart = sizes[at], "Neighbouring errors" if lag == 1 else f"Errors {lag} steps apart"
    text = f"{apart} along {own.label} have a correlation of {size:.2f}, which the model lacks."
    if size > 0:
        text += " Its intervals for trends and forecasts are too narrow."
    chi2 = size**2 * len(own.pairs(lag)[0])
    grouped = {x.name for x in own.by} <= {*case.sample.model.groups}
    gain = case.gain(Test(0, chi2, 1)) * (1 if grouped else BEFORE_GROUPS)
    return Finding("fail", text, evidence, gain, chi2, lambda case: _whitened(case, own, lag))


def _has_other_terms(case: Case) -> bool:
    return any(not x.plain for x in case.sample.predictors)


def _candidates(case: Case) -> list[Series]:
    """Each column that could be a time, in the coarsest groups where no time repeats."""
    sample, main = case.sample, case.proposal.main
    if (np.diff(sample.places) == 0).any():  # a row that stands for several has no one place
        return []
    read, columns = set(variables(main.expressions())), sample.columns
    groups = [variables(map(bare, bar.group)) for bar in case.proposal.bars]
    fitted = [tuple(columns[k] for k in names) for names in groups if {*names} <= columns.keys()]
    grouped = {x for by in fitted for x in by}
    factors = {k for x in sample.predictors if x.levels for k in x.node.variables}
    labels = [x for k, x in columns.items() if (x.is_label or k in factors) and x not in grouped]
    unnamed = [x for k, x in columns.items() if k not in read and not (x.is_label or x.is_time)]
    whole = [x for x in unnamed if x.could_be_codes]
    choices = [*fitted, *((x,) for x in (*labels, *whole))]
    choices += [(*by, x) for by in fitted for x in labels]
    found: list[Series] = []
    for name, time in columns.items():
        if time.is_label or time in grouped or time.distinct < 3:
            continue
        usable = (Series(time, by) for by in [(), *choices] if time not in by)
        valid = [own for own in usable if _is_series(case, own, name in read)]
        within_fitted = [own for own in valid if own.by in fitted]
        coarsest = sorted(valid, key=lambda own: own.codes.max())[:1]
        found += dict.fromkeys([*within_fitted[:2], *coarsest])
    distinct = {
        (own.order.tobytes(), own.codes.max()): own for own in sorted(found, key=_rank)[::-1]
    }
    return sorted(distinct.values(), key=_rank)[:MOST_SERIES]


def _rank(own: Series) -> tuple[bool, bool]:
    return own.time.shown is None, not own.time.is_time


def _is_series(case: Case, own: Series, is_predictor: bool) -> bool:
    """A column that is not called a time must be evenly spaced, and no ranking of the outcome."""
    rows, time = len(own.codes), own.time
    if time.distinct * (own.codes.max() + 1) < rows or 3 * (own.codes.max() + 1) > rows:
        return False
    if len(own.steps) < FEWEST_PAIRS or not own.steps.all():
        return False
    if time.is_time:
        return True
    earlier, later = own.pairs(1)
    change = np.sign(case.sample.y[later] - case.sample.y[earlier])
    ranked = not is_predictor and min((change > 0).mean(), (change < 0).mean()) < 0.02
    return not ranked and np.isclose(own.steps, np.median(own.steps), rtol=0.02).mean() > 0.8


def _whitened(case: Case, own: Series, lag: int) -> Case:
    """With an autoregression of the highest order whose last coefficient matters."""
    lags = range(1, MOST_ORDER + 1)
    sizes, errors = np.transpose([own.autocorrelation(case.working, k) for k in lags])
    weights = [np.zeros(0)]
    weights += [np.linalg.lstsq(linalg.toeplitz([1, *sizes[: k - 1]]), sizes[:k])[0] for k in lags]
    needed = [k for k in lags if abs(weights[k][-1]) > max(SLIGHT, 2.5 * errors[k - 1])]
    even = np.median(own.steps) < 1.2 * own.steps.min()  # or else these lags are not the model's
    order, rows = max(needed, default=lag) if even else 1, len(own.codes)
    history = np.bincount(np.concatenate([own.pairs(k)[1] for k in lags[:order]]), minlength=rows)
    left = np.array([max(1 - w @ sizes[: len(w)], 0.02) for w in weights[: order + 1]])
    filtering = sparse.eye_array(rows, format="csr")
    for k in lags[:order]:
        earlier, later = own.pairs(k)
        each = np.array([w[k - 1] if len(w) >= k else 0 for w in weights])[history[later]]
        filtering -= sparse.csr_array((each, (later, earlier)), (rows, rows))
    whitened = case.whitened(filtering, np.sqrt(left[history]))
    return whitened.mending(
        "serial", *(lambda p, t=t: _with_ar(p, own, t, order) for t in _times(own))
    )  # type: ignore[misc]


def _times(own: Series) -> Iterator[str]:
    """The column, and then its number of typical steps, which serves if they are uneven."""
    yield own.time.node.source
    yield f"round({own.time.node.source} / {own.steps.min():.6g})"


def _with_ar(proposal: Proposal, own: Series, time: str, order: int) -> Proposal:
    def is_serial(term: Product) -> bool:
        return term[0].op in _SERIAL

    old = [term[0] for term in proposal.main.terms if term and is_serial(term)]
    order += sum(node.option("p", int(node.op != "ma"), int) for node in old)
    within = f", gr={':'.join(x.node.source for x in own.by)}" * bool(own.by)
    call = f"ar({time}{within}{f', p={order}' * (order > 1)})"
    return proposal.with_terms([(proposal.node(call),)], without=is_serial)
