"""`report`: the sections in order, laid out as one page."""

import warnings
from collections.abc import Callable
from importlib.resources import files

import xarray as xr

from credibly.diagnosis.columns import table_of
from credibly.diagnosis.findings import series
from credibly.draws import tables
from credibly.errors import ModelError, ModelWarning
from credibly.model.inference_data import draws_group, is_average, is_pooled
from credibly.model.joint.spec import Joint
from credibly.plots.style import unshown
from credibly.posterior.storage import Location, destination, replacing
from credibly.reporting import averages, description, estimates, predictions
from credibly.reporting.checks import diagnosis
from credibly.reporting.comparisons import comparisons
from credibly.reporting.computation import computation
from credibly.reporting.parts import Finding, Section
from credibly.reporting.sensitivity import sensitivity
from credibly.reporting.subject import Subject
from credibly.reporting.variation import correlations, variation
from credibly.resources import Seed, whole_seed

type Writer = Callable[[Section, Subject], None]

_SECTIONS: dict[str, Writer | None] = {
    "Diagnosis": diagnosis,
    "Models weighed": None,
    "Comparisons": comparisons,
    "Variation": variation,
    "Correlations": correlations,
    "Estimates": estimates.estimates,
    "Predictive checks": predictions.checks,
    "Computation": computation,
    "Sensitivity": sensitivity,
    "Model and priors": description.model,
    "Seed and versions": description.provenance,
}
_OF_AVERAGE = _SECTIONS | {
    "Model and priors": averages.largest_model,
    "Models weighed": averages.weighed,
    "Sensitivity": averages.other_weightings,
}
_OF_FITS = _OF_AVERAGE | {
    "Variation": None,
    "Model and priors": averages.each_model,
    "Computation": averages.pooled_computation,
    "Sensitivity": averages.no_sensitivity,
}
_TONES = ("result", "failed", "caution", "unchecked", "passed")
_BY_OUTCOME = (comparisons, variation)
_NEED_ROWS = (diagnosis, comparisons, predictions.checks, sensitivity)


def report(
    idata: xr.DataTree,
    path: Location,
    data: object = None,
    *,
    title: str | None = None,
    prob: float = tables.PROB,
    seed: Seed = None,
) -> None:
    """Write a fit, its checks and its findings in plain words to one HTML file.

    The file has no scripts and loads nothing. A failed write leaves an older file whole.

    Parameters
    ----------
    idata
        A fit or an average.
    path
        The file to write.
    data
        The whole table that the model was fitted to, as for `diagnose`.
    title
        The page's heading. By default it names the outcome.
    prob
        The intervals' probability.
    seed
        For the checks' simulations. By default the fit's own, so a fit always gives one report.

    Examples
    --------
    >>> cr.report(idata, "kids.html", title="Children's test scores")
    """
    if draws_group(idata) != "posterior":
        raise ModelError("A report needs a posterior, but these are prior draws. Pass model.fit().")
    tables.tails(prob)
    destination(path)  # refuse a bad path before the work
    own = int(idata.attrs.get("seed", 0))
    kind, writers = Subject, _SECTIONS
    if is_average(idata):
        of_fits = "name" in idata["models"]
        kind, writers = (
            (averages.AverageOfFits, _OF_FITS) if of_fits else (averages.Average, _OF_AVERAGE)
        )
    subject = kind(idata, prob, whole_seed(own if seed is None else seed), data)
    subject.summary  # noqa: B018  (a fit that cannot be summarised is an error, not a gap)
    parts = subject.each_outcome()
    table_of(parts[0].model, data, is_pooled(idata))  # as are other rows than the fitted ones
    with unshown():
        sections = [
            _written(heading, own, parts if own in _BY_OUTCOME else [subject])
            for heading, own in writers.items()
            if own
        ]
    title = title or f"A Bayesian regression of {series(own.outcome for own in parts)}"
    page = _rendered(title, subject, sections)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="xmlcharrefreplace")


def _written(heading: str, writer: Writer, subjects: list[Subject]) -> Section:
    """A section. What the library refuses or warns of is for the reader, so it goes on the page."""
    section = Section(heading)
    with warnings.catch_warnings(record=True, action="always", category=ModelWarning) as caught:
        try:
            for subject in subjects:
                if writer in _NEED_ROWS and not len(subject.model.rows):
                    raise ModelError("The fit has no rows.")
                section.outcome = subject.outcome if len(subjects) > 1 else ""
                writer(section, subject)
        except ModelError as error:
            section.decline(f"{heading} could not be completed. {error}")
    for kind, text in dict.fromkeys((one.category, str(one.message)) for one in caught or ()):
        if issubclass(kind, ModelWarning):
            section.say(text)
            section.findings.append(Finding("unchecked", text, heading))
        else:
            warnings.warn(text, kind, stacklevel=3)
    return section


def _rendered(title: str, subject: Subject, sections: list[Section]) -> str:
    import jinja2

    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda part: type(part).__name__
    model, findings = subject.model, [own for one in sections for own in one.findings]
    dropped = (model.spec if isinstance(model.spec, Joint) else model.spec.design).dropped
    families = model.family if isinstance(model.family, list) else [model.family]
    by_tone = {tone: [own for own in findings if own.tone == tone] for tone in _TONES}
    return environment.from_string(source).render(
        title=title,
        formulas=subject.formulas,
        family=series(own.name for own in families) if subject.formulas else "",
        rows=f"{len(subject.model.rows):,}",
        dropped=f"{dropped:,}" if dropped else "",
        sections=[own for own in sections if own.parts],
        **by_tone,
    )
