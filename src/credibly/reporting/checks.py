"""The diagnosis, as findings: each failure with its picture and the model to fit instead."""

from credibly.diagnosis.causes import Row
from credibly.diagnosis.outcomes import outcomes
from credibly.diagnosis.table import examine
from credibly.plots.diagnosis import draw_findings
from credibly.reporting.parts import Finding, Picture, Section
from credibly.reporting.subject import Subject

HEADINGS = {
    "computation": "Computation",
    "priors": "Priors",
    "coverage": "Prediction intervals",
    "distribution": "Shape of the outcome",
    "spread": "Scatter",
    "curve": "Curves",
    "interaction": "Interactions",
    "groups": "Groups",
    "serial": "Errors along time",
    "outliers": "Outliers",
}
_OF_THE_WHOLE = ("computation", "priors")
_TONES = {"pass": "passed", "fail": "failed", "not settled": "unchecked"}
_CAPTION = (
    "The model's errors. Under a right model, bars cross the line and points stay in the band."
)


def diagnosis(section: Section, subject: Subject) -> None:
    found, skipped = outcomes(subject.idata), subject.skipped
    for outcome, own in found.items():
        for name, row in examine(own, subject.data, subject.seed, skipped).items():
            whose = f", for {outcome}" * (len(found) > 1 and name not in _OF_THE_WHOLE)
            section.findings.append(_finding(name, row, HEADINGS[name] + whose))
        skipped = _OF_THE_WHOLE


def _finding(name: str, row: Row, heading: str) -> Finding:
    own, picture = row.finding, None
    mend: tuple[str, ...] = ()
    if own.verdict == "fail" and own.evidence:
        picture = Picture.of(_CAPTION, draw_findings({name: own}, titles=False))
    if (proposal := row.proposal) and proposal.is_mended and name != "priors":
        mend = proposal.arguments.lines
    # A doubt about the draws themselves bears on every result.
    doubt = name == "computation" and own.verdict == "not settled"
    tone = "caution" if doubt else _TONES[own.verdict]
    return Finding(tone, own.text, heading, picture, mend)  # type: ignore[arg-type]
