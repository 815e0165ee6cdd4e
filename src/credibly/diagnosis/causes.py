"""The checks of the residuals, and which of their failures are causes and which are symptoms."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from credibly.diagnosis.case import Case
from credibly.diagnosis.distribution import distribution
from credibly.diagnosis.findings import Finding, guarded
from credibly.diagnosis.groups import groups
from credibly.diagnosis.mean import curve, interaction
from credibly.diagnosis.outliers import outliers
from credibly.diagnosis.proposals import Proposal
from credibly.diagnosis.serial import serial
from credibly.diagnosis.spread import spread

OF_RESIDUALS: dict[str, Callable[[Case], Finding]] = {
    "distribution": distribution,
    "spread": spread,
    "curve": curve,
    "interaction": interaction,
    "groups": groups,
    "serial": serial,
    "outliers": outliers,
}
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
EXPLAINED = 0.3  # a fault is a symptom if an earlier mend leaves less than this share of it
MARGIN = 0.75  # a mend goes on until this share of a slight misfit is left, so that a refit passes


class Row(NamedTuple):
    finding: Finding
    proposal: Proposal | None = None


def checked(name: str, case: Case) -> Finding:
    return guarded(lambda: OF_RESIDUALS[name](case))


def by_cause(case: Case, findings: dict[str, Finding]) -> dict[str, Row]:
    """Mend the likeliest cause, see which faults remain, and go on."""
    failing = {name: own for name, own in findings.items() if own.verdict == "fail"}
    rows: dict[str, Row] = {}
    symptoms: dict[str, Row] = {}
    made: list[Proposal | None] = [case.proposal]
    while failing and len(made) <= MOST_MENDS:
        name, case = _likeliest(case, failing)
        cause = failing.pop(name)
        if name in rows:
            first = rows[name].finding
            rows[name] = Row(replace(first, text=f"{first.text} {cause.gist}"), case.proposal)
        else:
            stuck = " No formula or family was found that mends this." * (case.proposal is made[-1])
            rows[name] = Row(replace(cause, text=cause.text + stuck), case.proposal)
        made.append(case.proposal)
        rival = 1 if name == "outliers" else RIVAL  # a term can always be bent to meet one far row
        for other, before in list(failing.items()):
            if before.family and before.family == cause.family:  # heavy tails and outliers
                rows[other] = Row(failing.pop(other), case.proposal)
            elif _remains(after := checked(other, case), before):
                failing[other] = after
            elif other in rows or before.gain < rival * cause.gain:
                doubt = replace(failing.pop(other), verdict="not settled")
                symptoms[other] = Row(symptom(doubt, name))
        if (again := checked(name, replace(case, tolerance=MARGIN))).verdict == "fail":
            failing[name] = again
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


def _likeliest(case: Case, failing: dict[str, Finding]) -> tuple[str, Case]:
    """The cause, and the case once that is mended.

    It is the fault that costs most likelihood, unless that explains no other, and another explains
    it. A few far rows explain a bend or a product better than the reverse.
    """

    @cache
    def mended(name: str) -> Case:
        mend = failing[name].mended
        assert mend is not None
        return mend(case)

    def after(cause: str, other: str) -> Finding:
        return checked(other, replace(mended(cause), hurried=True))

    first, *others = sorted(failing, key=lambda name: -failing[name].gain)
    family = failing[first].family
    apart = [name for name in others if not family or failing[name].family != family]
    for other in (name for name in apart if failing[name].gain > EXPLAINED * failing[first].gain):
        local = other == "outliers" and first in ("curve", "interaction")
        if after(other, first).verdict == "pass" and (
            local or all(_remains(after(first, name), failing[name]) for name in apart)
        ):
            return other, mended(other)
    return first, mended(first)


def _remains(after: Finding, before: Finding) -> bool:
    return after.verdict == "fail" and after.strength > EXPLAINED * before.strength


def symptom(finding: Finding, cause: str) -> Finding:
    text = f"{finding.gist} That may follow from the {_FAULTS[cause]}: mend that, and check again."
    return replace(finding, text=text)
