"""`diagnose`: every check, with causes put before their symptoms."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import pandas as pd
import xarray as xr

from credibly.design import MAIN, as_frame
from credibly.diagnosis import trust
from credibly.diagnosis.case import Case, Sample
from credibly.diagnosis.distribution import distribution
from credibly.diagnosis.findings import ALARM, Finding
from credibly.diagnosis.groups import groups
from credibly.diagnosis.mean import curve, interaction
from credibly.diagnosis.outcomes import Outcome, outcomes
from credibly.diagnosis.outliers import outliers
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.serial import serial
from credibly.diagnosis.spread import spread
from credibly.errors import ModelError
from credibly.model.inference_data import draws_group
from credibly.posterior.predictive import Predictive
from credibly.regression import Model
from credibly.resources import Seed, one_blas_thread, whole_seed

_OF_RESIDUALS: dict[str, Callable[[Case], Finding]] = {
    "distribution": distribution,
    "spread": spread,
    "curve": curve,
    "interaction": interaction,
    "groups": groups,
    "serial": serial,
    "outliers": outliers,
}
CHECKS = ("computation", "priors", "coverage", *_OF_RESIDUALS)
_FAULTS = {
    "distribution": "wrong family",
    "spread": "uneven scatter",
    "curve": "missing curve",
    "interaction": "missing interaction",
    "groups": "missing varying effect",
    "serial": "correlated errors",
    "outliers": "outliers",
}
MOST_MENDS = 7
RIVAL = 0.7  # a fault that costs this share of the likeliest cause's could as well be the cause
MOST_CATEGORIES = 6  # whose linear predictors are examined
EXPLAINED = 0.3  # a fault is a symptom if an earlier mend leaves less than this share of it


class Row(NamedTuple):
    finding: Finding
    proposal: Proposal | None = None


def diagnose(
    idata: xr.DataTree, data: object = None, *, outcome: str | None = None, seed: Seed = None
) -> pd.DataFrame:
    """What is wrong with a model, and what to fit instead.

    Parameters
    ----------
    idata
        A fit, or an average.
    data
        The whole table that the model was fitted to. Its other columns are then tried as groups
        and as times.
    outcome
        One of several. Without it, the table's index has a first level for them all.
    seed
        For the checks' simulations. By default the fit's own, so a fit always gives one table.

    Returns
    -------
    DataFrame
        A row for each check: failures first, led by the likeliest cause. `verdict` is `"pass"`,
        `"fail"` or `"not settled"`, and `finding` says why. For a failure, `formula` and `family`
        mend that row and those above it, and `Model` takes them as they stand.

    Examples
    --------
    >>> found = cr.diagnose(idata, table)
    >>> first = found.iloc[0]
    >>> mended = cr.Model(first["formula"], table, first["family"]).fit()
    """
    found = outcomes(idata, outcome)
    tables = {name: tabulated(examine(own, data, seed)) for name, own in found.items()}
    return pd.concat(tables, names=["outcome"]) if len(tables) > 1 else tables.popitem()[1]


def tabulated(rows: dict[str, Row]) -> pd.DataFrame:
    cells = [
        (own.verdict, own.text, mend and mend.arguments.formula, mend and mend.arguments.family)
        for own, mend in rows.values()
    ]
    index = pd.Index(list(rows), name="check")
    return pd.DataFrame(cells, index, ["verdict", "finding", "formula", "family"], dtype=object)


def examine(
    outcome: Outcome, data: object = None, seed: Seed = None, skipped: Collection[str] = ()
) -> dict[str, Row]:
    """Each check's finding, with its evidence, in the order of the table."""
    idata = outcome.fit
    if draws_group(idata) != "posterior":
        raise ModelError(
            "A diagnosis needs a posterior, but these are prior draws. Pass model.fit()."
        )
    seed = whole_seed(int(idata.attrs.get("seed", 0)) if seed is None else seed)
    fitted = Predictive(idata, response=True, seed=seed)
    # Unlike models have no one formula to mend, so the heaviest stands for them.
    single = max(fitted.members, key=lambda own: len(own[0]))[1] if fitted.members else fitted
    with one_blas_thread():
        sample = Sample.of(single, data)
        case, findings = _first_look(sample, _as_it_stands(outcome, sample, data))
        rows = _by_cause(case, findings)
        whole = {
            "computation": _guarded(lambda: trust.computation(outcome.whole)),
            "priors": _guarded(lambda: trust.priors(outcome.whole)),
            "coverage": _guarded(lambda: trust.coverage(fitted)),
        }
    failed = [name for name, row in rows.items() if row.proposal]
    last = rows[failed[-1]].proposal if failed else case.proposal
    for name, finding in whole.items():
        proposal = case.proposal if name == "computation" else last
        rows[name] = Row(finding, proposal if finding.verdict == "fail" else None)
    if failed and rows["coverage"].proposal:
        rows["coverage"] = _symptom(whole["coverage"], failed[0])
    # Draws that cannot be trusted undermine every other check.
    failed = ["computation", *failed, "coverage", "priors"]
    order = [*(name for name in failed if rows[name].proposal), *CHECKS]
    return {name: rows[name] for name in dict.fromkeys(order) if name not in skipped}


def _guarded(check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except ModelError as error:
        return Finding("not settled", f"This could not be checked. {error}")


def _as_it_stands(outcome: Outcome, sample: Sample, data: object) -> Proposal:
    table = sample.table
    if outcome.whole is not outcome.fit:  # the other outcomes need their own columns and rows
        table = Model.from_fit(outcome.whole).data if data is None else as_frame(data)
    spec = sample.model.spec
    priors = {k: v for k, v in spec.given.items() if spec.curve and k.endswith("_Intercept")}
    return Proposal(spec.design.trees, spec.family, table, outcome.write, priors)


def _first_look(sample: Sample, proposal: Proposal) -> tuple[Case, dict[str, Finding]]:
    """Unordered categories have a linear predictor each, and the worst is followed up."""
    slots = [own.slot for own in sample.model.spec.parameters.linears if own.key == MAIN]
    slots = slots[:MOST_CATEGORIES] or list(sample.model.spec.likelihood.slots[:1])
    cases = [Case.of(sample, proposal, slot, ALARM / len(slots)) for slot in slots]
    looks = [(case, {name: _checked(name, case) for name in _OF_RESIDUALS}) for case in cases]
    return max(looks, key=lambda look: max(own.strength for own in look[1].values()))


def _checked(name: str, case: Case) -> Finding:
    return _guarded(lambda: _OF_RESIDUALS[name](case))


def _by_cause(case: Case, findings: dict[str, Finding]) -> dict[str, Row]:
    """Mend the fault that costs the most likelihood, see which others remain, and go on."""
    failing = {name: own for name, own in findings.items() if own.verdict == "fail"}
    rows: dict[str, Row] = {}
    symptoms: dict[str, Row] = {}
    made: list[Proposal | None] = [case.proposal]
    for _ in range(MOST_MENDS):
        if not failing:
            break
        name = max(failing, key=lambda name: failing[name].gain)
        cause = failing[name]
        assert cause.mended is not None
        case = cause.mended(case)
        made.append(case.proposal)
        if case.proposal is made[-2] and name not in rows:
            cause = replace(cause, text=f"{cause.text} No mend could be written for this.")
        if name in rows:
            first = rows[name].finding
            rows[name] = Row(replace(first, text=f"{first.text} {_gist(cause)}"), case.proposal)
        else:
            rows[name] = Row(cause, case.proposal)
        for other, before in list(failing.items()):
            if other != name and before.family and before.family == cause.family:
                rows[other] = Row(failing.pop(other), case.proposal)  # heavy tails and outliers
                continue
            after = _checked(other, case)
            least = 0 if other == name else EXPLAINED * before.strength
            if after.verdict == "fail" and after.strength > least:
                failing[other] = after
            elif other in rows or before.gain < RIVAL * cause.gain:
                symptoms[other] = _symptom(failing.pop(other), name)
    rows |= {name: Row(own, case.proposal) for name, own in failing.items() if name not in rows}
    # A row's mend includes those above it, which may have been taken up again after it.
    latest = accumulate(
        (row.proposal for row in rows.values()), lambda *two: max(two, key=made.index)
    )
    rows = {
        name: Row(row.finding, own) for (name, row), own in zip(rows.items(), latest, strict=True)
    }
    rest = {name: symptoms.get(name, Row(own)) for name, own in findings.items()}
    return rows | {name: row for name, row in rest.items() if name not in rows}


def _gist(finding: Finding) -> str:
    """Its first sentence."""
    return finding.text.partition(". ")[0].removesuffix(".") + "."


def _symptom(finding: Finding, cause: str) -> Row:
    text = (
        f"{_gist(finding)} That may follow from the {_FAULTS[cause]}: mend that, and check again."
    )
    return Row(Finding("not settled", text, finding.evidence))
