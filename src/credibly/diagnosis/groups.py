"""Is a grouping, or a slope that varies between groups, missing?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np
import pandas as pd
from scipy import sparse, special

from credibly.design import MAIN
from credibly.diagnosis.case import Case
from credibly.diagnosis.columns import Variable, crossed
from credibly.diagnosis.findings import Evidence, Finding, series
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.working import NOTHING, Test, Working, indicators
from credibly.formula.algebra import Bar
from credibly.formula.expressions import bare, variables

FEWEST_LEVELS = 5  # of a grouping: a column with fewer is a predictor
MOST_VARYING_LEVELS = 4  # of a factor whose effects each get a slope
MOST_SLOPES = 20
MOST_SHOWN = 60


@dataclass(frozen=True, eq=False)
class Effect:
    """An intercept, or with `x` a slope, for each combination of the columns `by`."""

    by: tuple[Variable, ...]
    x: Variable | None = None
    bar: Bar | None = None  # the model's term for this grouping

    @property
    def name(self) -> str:
        return ":".join(own.name for own in self.by)

    @property
    def label(self) -> str:
        return f"({self.x.name if self.x else 1} | {self.name})"

    @cached_property
    def codes(self) -> np.ndarray:
        return crossed(list(self.by))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """Slopes are on departures from each group's own mean, which its intercept cannot take."""
        ones = indicators(self.codes, np.ones((len(self.codes), 1)))
        if self.x is None:
            return ones
        centres = ones.T @ self.x.columns / np.bincount(self.codes)[:, None]
        within = self.x.columns - centres[self.codes]
        return indicators(self.codes, np.where(np.abs(within) > 1e-9, within, 0))


def groups(case: Case) -> Finding:
    effects = [own for own in _candidates(case) if own.label not in case.settled]
    if not effects:
        if case.sample.whole or case.proposal.bars:
            return Finding(
                "pass", "There is no grouping or varying slope left to try." + _more(case)
            )
        return Finding("not settled", "The model has no groups." + _more(case))
    found = [_tested(case, own, len(effects)) for own in effects]
    failing = [at for at, (test, _) in enumerate(found) if case.matters(test, len(effects))]
    gains = [case.gain(test, _price(test)) for test, _ in found]
    at = max(failing, key=gains.__getitem__) if failing else int(np.argmin([t.p for t, _ in found]))
    effect, (test, sd) = effects[at], found[at]

    def evidence() -> Evidence:
        return _sorted_means(case.working, effect)

    if not failing:
        tried = series((own.label for own in effects), 4, "or")
        return Finding("pass", f"No need was found for {tried}.{_more(case)}", evidence)

    def mended(case: Case) -> Case:
        working = case.working.with_effects(sd * effect.matrix)
        return case.refitted(working).mending(effect.label, *_terms(effect))

    return Finding("fail", _told(case, effect, test, sd), evidence, gains[at], test.chi2, mended)


def _more(case: Case) -> str:
    return "" if case.sample.whole else " Pass data= to try the columns that the formula left out."


def _told(case: Case, effect: Effect, test: Test, sd: float) -> str:
    wider = f"{np.sqrt(test.chi2 / test.df):.1f} times"
    if (x := effect.x) is None:
        return (
            f"Rows of one {effect.name} are alike: those groups differ with an sd of "
            f"{case.on_link_scale(sd)}, which the model lacks. Intervals for what differs between "
            f"them may need to be {wider} as wide."
        )
    per_unit = sd if x.levels else sd / x.values.std()
    return (
        f"The effect of {x.name} differs from one {effect.name} to another, with an sd of "
        f"{case.on_link_scale(per_unit)}, which the model lacks. Its interval may need to be "
        f"{wider} as wide."
    )


def _price(test: Test) -> float:
    """What integrating the effects out takes from the likelihood, and the price of their sd."""
    return test.df * np.log(max(test.chi2 / test.df, 1)) / 2 + test.df / 2 + 2 if test.df else 1


def _tested(case: Case, effect: Effect, tried: int) -> tuple[Test, float]:
    """A column's own trend or levels are a missing predictor, so they do not count as groups."""
    working, Z, last = case.working, effect.matrix, effect.by[-1]
    test, sd = _variance_test(working, Z, working.even_null)
    if not case.matters(test, tried):
        return test, sd
    if effect.x is None:
        if len(effect.by) > 1 and last.distinct <= MOST_SHOWN:
            working = working.with_columns(working.lift @ replace(last, levels=[]).columns)
        elif not last.is_label:
            working = working.with_columns(working.lift @ last.spline(min(4, last.distinct // 3)))
        test, sd = _variance_test(working, Z, working.even_null)
    # It must also hold with each row's own scatter. That is taken with the effects fitted, or
    # else they would pass for scatter.
    fitted = working.with_effects(sd * Z)
    sizes = fitted.error_sizes(fitted.variance)
    uneven, sd = _variance_test(working, Z, working.simulate(sizes))
    return uneven._replace(p=max(test.p, uneven.p)), sd


def _variance_test(working: Working, Z: sparse.csr_array, null: np.ndarray) -> tuple[Test, float]:
    """The score test of a variance (Lin 1997), and that variance's root by the method of moments.

    The statistic is a weighted sum of the groups' squared scores, as a share of the most that it
    could be. A beta distribution with the mean and variance of its simulations gives p.
    """
    lifted = working.lift @ Z
    information = (lifted**2).sum(axis=0)
    if not (information > 0).any():
        return NOTHING, 0.0
    weights = 1 / (information + np.median(information[information > 0]))
    seen, simulated = (weights @ np.square(lifted.T @ v) for v in (working.residuals, null))
    most = (weights * information).max() * np.diff(Z.indptr).max()
    shares = simulated / (most * np.einsum("rs,rs->s", null, null))
    mean, sd = shares.mean(), shares.std()
    if simulated.mean() < 1e-6 * (weights @ information) or sd < 1e-9 * mean:
        return NOTHING, 0.0
    size = max(mean * (1 - mean) / sd**2 - 1, 1)
    found = min(seen / (most * np.square(working.residuals).sum()), 1)
    p = special.betaincc(mean * size, (1 - mean) * size, found)
    # For the misfit's size, each group keeps the same share of its information after the fit.
    parts = weights * information
    kept = min(simulated.mean() / parts.sum(), 1)
    df = kept * parts.sum() ** 2 / np.square(parts).sum()
    variance = max(seen - simulated.mean(), 0) / (kept**2 * parts @ information)
    return Test(float(p), df * seen / simulated.mean(), df), float(np.sqrt(variance))


def _candidates(case: Case) -> Iterator[Effect]:
    sample, bars = case.sample, case.proposal.bars
    fitted: dict[tuple[Variable, ...], Bar] = {}
    for bar in bars:
        names = [bare(node).value if bare(node).op == "column" else None for node in bar.group]
        if all(name in sample.columns for name in names) and not bar.multiple:
            fitted.setdefault(tuple(sample.columns[str(name)] for name in names), bar)
    for by, bar in fitted.items():
        yield from _slopes(case, by, bar)
    known, labels = [crossed(list(by)) for by in fitted], []
    for by in _groupings(case, list(fitted)):
        codes = (effect := Effect(by)).codes
        if _is_grouping(case, codes) and not any(np.array_equal(codes, k) for k in known):
            known.append(codes)
            labels += [by] * (len(by) == 1 and by[0].is_label)
            yield effect
    # Groups that start alike may still differ in a slope.
    yield from islice((own for by in labels for own in _slopes(case, by, None)), MOST_SLOPES)


def _slopes(case: Case, by: tuple[Variable, ...], bar: Bar | None) -> Iterator[Effect]:
    """Of the predictors that change within these groups, and do not yet vary between them."""
    varying = [
        p for own in case.proposal.bars if bar and own.group == bar.group for p in own.effects
    ]
    held = set(variables(node for product in varying for node in product))
    slopes = [x for x in case.sample.predictors if x.plain and not held >= {*x.node.variables}]
    for x in () if case.proposal.trees.curve else slopes[:MOST_SLOPES]:
        few = x.levels is None or x.distinct <= MOST_VARYING_LEVELS
        if few and (effect := Effect(by, x, bar)).matrix.data.any():
            yield effect


def _groupings(case: Case, fitted: list[tuple[Variable, ...]]) -> Iterator[tuple[Variable, ...]]:
    """Columns that no term reads, times that rows share, and cells within the model's groups."""
    sample, main = case.sample, case.proposal.main
    nodes = [*(x.node for x in sample.predictors), *main.offsets]
    read = set(variables([*nodes, *(node for bar in case.proposal.bars for node in bar.group)]))
    plain = {name for x in sample.predictors if x.plain for name in x.node.variables}
    free = [own for name, own in sample.columns.items() if name not in read]
    times = [own for name, own in sample.columns.items() if name in plain and own.is_time]
    yield from ((own,) for own in free if own.is_label or own.could_be_codes or own.is_time)
    yield from ((own,) for own in times)
    many = [x for x in sample.predictors if x.levels and x.distinct > MOST_VARYING_LEVELS]
    inner = [*(own for own in free if own.is_label), *(replace(x, node=bare(x.node)) for x in many)]
    yield from ((*by, own) for by in fitted for own in inner if own.node.op == "column")
    yield from ((*a, *b) for a, b in combinations(fitted, 2) if not {*a} & {*b})


def _is_grouping(case: Case, codes: np.ndarray) -> bool:
    """Whether enough levels have several rows, and the levels are not classes of the outcome."""
    sample = case.sample
    sizes = np.bincount(codes[np.diff(sample.places, prepend=-1) > 0], minlength=codes.max() + 1)
    if (sizes > 1).sum() < FEWEST_LEVELS or sizes[sizes > 1].sum() < 0.2 * sizes.sum():
        return False
    spans = pd.Series(sample.y).groupby(codes).agg(["min", "max"]).sort_values(["min", "max"])
    return bool((spans["min"].to_numpy()[1:] < spans["max"].to_numpy()[:-1]).any())


def _with_intercepts(proposal: Proposal, bar: Bar) -> Proposal:
    """In a non-linear formula, every parameter may differ between the groups."""
    for key in proposal.trees.curve.parameters if proposal.trees.curve else [MAIN]:
        proposal = proposal.with_bar(bar, key=key)
    return proposal


def _terms(effect: Effect) -> Iterator[Callable[[Proposal], Proposal]]:
    plain = Bar(((),), tuple(x.node for x in effect.by), True)
    if effect.x is None:
        yield lambda own: _with_intercepts(own, plain)
        return
    x, bar = effect.x, effect.bar or plain
    far = x.levels is None and max(x.values.min(), -x.values.max()) > np.ptp(x.values)

    def widened(own: Proposal) -> Proposal:
        node = own.node(f"center({x.node.source})") if far else x.node
        old = next((other for other in own.main.bars if other.group == bar.group), None)
        return own.with_bar(replace(old or bar, effects=(*(old or bar).effects, (node,))), old)

    yield widened


def _sorted_means(working: Working, effect: Effect) -> Evidence:
    """The groups' mean residuals or slopes in order, each in its standard errors."""
    lifted = working.lift @ effect.matrix
    errors = np.sqrt(np.square(lifted.T @ working.null).mean(axis=1))
    scores = np.sort((lifted.T @ working.residuals)[errors > 1e-9] / errors[errors > 1e-9])
    count = len(scores)
    ranks = np.unique(np.linspace(1, count, min(count, MOST_SHOWN)).round().astype(int))
    lower, upper = (
        special.ndtri(special.betaincinv(ranks, count + 1 - ranks, p)) for p in (0.01, 0.99)
    )
    columns = {"x": ranks, "value": scores[ranks - 1], "lower": lower, "upper": upper, "line": ""}
    what = f"residual slope on {effect.x.name}" if effect.x else "mean residual"
    return Evidence(
        "band", pd.DataFrame(columns), f"{effect.name}, in order", f"{what} / its error"
    )
