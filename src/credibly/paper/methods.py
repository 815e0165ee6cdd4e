"""How a fit was made, as a paragraph for a paper's methods."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.errors import ModelError
from credibly.families import Family
from credibly.model import Spec, display
from credibly.model.inference_data import draws_group, is_average, is_joint, is_mixed, is_pooled
from credibly.model.joint import display as joint_display
from credibly.plots.labels import short
from credibly.posterior.summary import summary
from credibly.regression import Model

type Line = tuple[str, str, str]  # a parameter, its prior, and where that applies

MOST_LISTED = 12  # names
MOST_DEFAULTS = 6  # that are each given with their own scale
_NUTS = "the No-U-Turn sampler (Hoffman and Gelman 2014), as implemented in nutpie"
_ENGINES = {
    "collapsed": "by integrating the normal coefficients out exactly, importance sampling the "
    "remaining parameters, and drawing the coefficients given those",
    "importance": "by adaptive importance sampling",
    "quadrature": "by integrating the group effects out with adaptive quadrature, sampling the "
    "remaining parameters, and drawing the effects given those",
    "hmc": "with Hamiltonian Monte Carlo (Neal 2011)",
    "nuts": f"with {_NUTS}",
    "pymc": f"with {_NUTS}",
    "prior": "from the priors, since there were no rows",
}
_PROPER = re.compile(
    r"\b(bernoulli|cox|dirichlet|gaussian|laplace|mises|poisson|student|tweedie|weibull|wiener)\b"
)
_EVIDENCE = {
    "bic": "the Bayesian information criterion",
    "aic": "Akaike's information criterion",
    "marginal": "its marginal likelihood",
    "g": "its marginal likelihood under Zellner's g-prior",
    "hyper_g": "its marginal likelihood under the hyper-g prior",
    "zellner_siow": "its marginal likelihood under the Zellner-Siow prior",
    "eb_local": "its marginal likelihood under a g-prior with a local empirical-Bayes g",
    "stacking": "stacking of the leave-one-out predictions",
}


def methods(idata: xr.DataTree) -> str:
    """The model, priors, computation, diagnostics and versions, as a paragraph of plain text.

    It says only what the fit records, and repeats any warning that the fit gave.

    Parameters
    ----------
    idata
        A fit or an average.

    Returns
    -------
    str

    Examples
    --------
    >>> print(cr.methods(idata))
    """
    if draws_group(idata) != "posterior":
        raise ModelError("These are prior draws. Pass the result of model.fit().")
    attrs = dict(idata.attrs)
    if is_average(idata):
        sentences = [*_average(idata, attrs)]
    else:
        sentences = [*_model(idata, "We fitted a Bayesian regression"), _computation(idata, attrs)]
    sentences += [*_diagnostics(idata, attrs), _versions(attrs)]
    return " ".join(" ".join(sentences).split())


def _and(items: Iterable[str], comma: str = ",") -> str:
    *first, last = items
    final = ";" * (comma == ";" and (len(first) > 1 or " and " in "".join(first)))
    return f"{f'{comma} '.join(first)}{final} and {last}" if first else last


def _model(idata: xr.DataTree, subject: str, priors: bool = True) -> Iterator[str]:
    model: Any = Model.from_fit(idata)
    if is_joint(idata):
        described = joint_display.sections(model.spec, model.rows)
        parts = model.spec.parts
        words = {name: _family(parts[name].spec) for name in model.spec.outcomes}
        families = [f"{text} for {name}" for name, text in words.items()]
        families = families if len(alike := {*words.values()}) > 1 else [*alike]
    else:
        described, families = display.sections(model.spec, model.rows), [_family(model.spec)]
    formulas = _and((line for (line,) in described["Formula"]), ";")
    yield f"{subject}, {formulas}, with {_and(families, ';')}."
    rows, *counts = (line for (line,) in described["Data"])
    yield f"The data were {rows}{f' ({"; ".join(counts)})' if counts else ''}."
    if codings := [f"{name} ({coding})" for name, _, coding in described.get("Codings", ())]:
        brief = (re.sub(r" of .*: differences from the (?=reference)", ", ", k) for k in codings)
        yield f"Columns were coded as follows: {_some(brief)}.".replace("(your own", "(our own")
    if left_out := described.get(display.LEFT_OUT):
        yield f"Empty cells or nesting left out {_some(name for (name,) in left_out)}."
    yield from _priors(described.get("Priors", [])) if priors else ()


def family_name(family: Family) -> str:
    """As prose spells it."""
    return _PROPER.sub(lambda name: name[0].capitalize(), family.name.replace("_", " "))


def link_name(family: Family) -> str:
    """The scale of the coefficients. An unordered category's are log odds against the first."""
    if family.support == "categorical":
        return "logit"
    return "log hazard" if family.knots else "log" if family.log_scale else family.link


def _family(spec: Spec) -> str:
    family = spec.family
    scale = link_name(family)
    link = f"the {scale} link" if scale == family.link else f"effects on the {scale} scale"
    return f"the {family_name(family)} family and {link}"


def _some(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - MOST_LISTED // 2
    return _and(names if len(names) <= MOST_LISTED else [*names[:-more], f"{more:,} others"])


def _priors(section: display.Section) -> Iterator[str]:
    """The user's own priors, and then the defaults."""
    own, defaults = [], []
    for name, _, prior, remarks in section:
        notes = [note for note in remarks.split("; ") if note and note != "default"]
        if remarks.startswith("default"):
            defaults.append((name, _rounded(prior), ", ".join(notes)))
        else:
            own.append((name, prior, ", ".join(notes)))
    if own:
        yield f"The priors were {_together(own)}."
    if len({line[1:] for line in defaults}) > MOST_DEFAULTS:
        defaults = _by_form(defaults)
    if defaults:
        yield f"Weakly informative defaults, with scales from the data, were {_together(defaults)}."


def _together(lines: list[Line]) -> str:
    """Each prior once, with the parameters that have it."""
    shared: dict[tuple[str, str], list[str]] = {}
    for name, prior, notes in lines:
        shared.setdefault((prior, notes), []).append(name)
    phrases = (
        f"{prior} on {_some(names)}{f' ({notes})' if notes else ''}"
        for (prior, notes), names in shared.items()
    )
    return _and(phrases, ";")


def _by_form(lines: list[Line]) -> list[Line]:
    """Priors that differ only in their last number, the scale, become one with a range."""
    parts = [re.fullmatch(r"(student_t\(.*, )(.*)\)", prior) for _, prior, _ in lines]
    scales: dict[tuple[str, str], list[str]] = {}
    for part, (_, _, notes) in zip(parts, lines, strict=True):
        if part:
            scales.setdefault((part[1], notes), []).append(part[2])
    merged = []
    for part, (name, prior, notes) in zip(parts, lines, strict=True):
        if part and len(own := sorted({*scales[part[1], notes]}, key=float)) > 1:
            prior = f"{part[1]}s), with s from {own[0]} to {own[-1]},"
        merged.append((name, prior, notes))
    return merged


def _rounded(prior: str) -> str:
    return re.sub(r"\d+\.\d+(e[+-]\d+)?", lambda found: short([float(found[0])])[0], prior)


def _computation(idata: xr.DataTree, attrs: Mapping) -> str:
    chains, draws = (idata["posterior"].sizes.get(name, 1) for name in ("chain", "draw"))
    if is_pooled(idata):
        members = list(idata["members"].children.values())
        each = _computation(members[0], members[0].attrs).removesuffix(".")
        return f"{each}, for each of {len(members)} imputed tables, and pooled those draws."
    how = _ENGINES.get(attrs.get("method", ""), f"by the {attrs.get('method')} method")
    if "approximate" in attrs:
        how = f"from an approximation to it, {attrs['approximate']}"
    if "tune" in attrs:
        how += f", in {chains} chain{'s' * (chains > 1)} with {attrs['tune']:,} warm-up steps each"
    return f"We took {chains * draws:,} draws of the posterior {how}."


def _average(idata: xr.DataTree, attrs: Mapping) -> Iterator[str]:
    if attrs.get("search") == "given" or is_mixed(idata):
        names = idata["models"].variables["name"].values
        yield f"We averaged the Bayesian regressions {_some(names)}."
    else:
        subject = "We averaged over subsets of the terms of a model"
        yield from _model(idata, subject, priors=attrs["evidence"] == "marginal")
        listed = attrs["search"] == "enumeration"
        yield f"The models were {'enumerated' if listed else 'sampled by a Markov chain'}."
    g = f" with g = {attrs['g']:g}" if "g" in attrs else ""
    prior = f", and the prior over models was {attrs['model_prior']}"
    weighted = f"Each model was weighted by {_EVIDENCE[attrs['evidence']]}{g}"
    yield f"{weighted}{prior * (attrs['evidence'] != 'stacking')}."


def _diagnostics(idata: xr.DataTree, attrs: Mapping) -> Iterator[str]:
    """Rounded against the fit, so that a bound which is claimed does hold."""
    fits = list(idata["members"].children.values()) if is_pooled(idata) else [idata]
    table, found = pd.concat(map(summary, fits)), []
    ess, r_hat = table[["ess_bulk", "ess_tail"]].min(axis=None), table["r_hat"].max()
    if np.isfinite(ess) and not is_average(idata):
        found.append(f"the smallest effective sample size was {int(ess):,}")
    if any("divergences" in fit.attrs for fit in fits):
        if np.isfinite(r_hat):
            found.append(f"the largest R-hat was {np.ceil(1000 * r_hat) / 1000:.3f}")
        count = int(attrs.get("divergences", 0))
        found.append(f"{count or 'no'} transition{'s' * (count > 1)} diverged")
    if np.isfinite(k := attrs.get("pareto_k", np.nan)):
        found.append(f"the importance weights had a Pareto k of {k:z.2f}")
    if found:
        yield f"{_and(found)[0].upper()}{_and(found)[1:]}."
    for warning in str(attrs.get("warnings", "")).splitlines():
        yield f"The fit warned: “{warning}”"


def _versions(attrs: Mapping) -> str:
    pymc = f"PyMC {attrs.get('pymc_version', '')}".strip()
    seed = f", with the seed {attrs['seed']}" if "seed" in attrs else ""
    return f"We used Credibly {attrs.get('credibly_version', '')}, which builds on {pymc}{seed}."
