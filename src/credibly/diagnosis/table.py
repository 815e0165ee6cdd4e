"""`diagnose`: every check, with causes put before their symptoms."""

from collections.abc import Collection

import pandas as pd
import xarray as xr

from credibly.design import MAIN, as_frame
from credibly.diagnosis import trust
from credibly.diagnosis.case import Case, Sample
from credibly.diagnosis.causes import OF_RESIDUALS, Row, by_cause, checked, symptom
from credibly.diagnosis.display import COLUMNS, Diagnosis
from credibly.diagnosis.findings import ALARM, Finding, guarded
from credibly.diagnosis.outcomes import Outcome, outcomes
from credibly.diagnosis.proposals import Proposal
from credibly.errors import ModelError
from credibly.model.inference_data import draws_group, is_pooled
from credibly.posterior.predictive import Predictive
from credibly.regression import Model
from credibly.resources import Seed, one_blas_thread, whole_seed

CHECKS = ("computation", "priors", "coverage", *OF_RESIDUALS)
MOST_CATEGORIES = 6  # whose linear predictors are examined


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
        One of several. Without it, the table's index has a first level for them all, but for
        those that only supply a predictor.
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
    whole = pd.concat(tables, names=["outcome"]) if len(tables) > 1 else tables.popitem()[1]
    return Diagnosis(whole)


def tabulated(rows: dict[str, Row]) -> pd.DataFrame:
    cells = [
        (own.verdict, own.text, mend and mend.arguments.formula, mend and mend.arguments.family)
        for own, mend in rows.values()
    ]
    index = pd.Index(list(rows), name="check")
    return pd.DataFrame(cells, index, COLUMNS, dtype=object)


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
        sample = Sample.of(single, data, is_pooled(outcome.whole))
        case, findings = _first_look(sample, _as_it_stands(outcome, sample, data))
        rows = by_cause(case, findings)
        whole = {
            "computation": guarded(lambda: trust.computation(outcome.whole)),
            "priors": guarded(lambda: trust.priors(outcome.whole)),
            "coverage": guarded(lambda: trust.coverage(fitted)),
        }
    failed = [name for name, row in rows.items() if row.proposal]
    last = rows[failed[-1]].proposal if failed else case.proposal
    for name, finding in whole.items():
        proposal = case.proposal if name == "computation" else last
        rows[name] = Row(finding, proposal if finding.verdict == "fail" else None)
    if failed and rows["coverage"].proposal:
        rows["coverage"] = Row(symptom(whole["coverage"], failed[0]), last)
    # Draws that cannot be trusted undermine every other check.
    failed = ["computation", *failed, "coverage", "priors"]
    order = [*(name for name in failed if rows[name].proposal), *CHECKS]
    return {name: rows[name] for name in dict.fromkeys(order) if name not in skipped}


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
    looks = [(case, {name: checked(name, case) for name in OF_RESIDUALS}) for case in cases]
    return max(looks, key=lambda look: max(own.strength for own in look[1].values()))
