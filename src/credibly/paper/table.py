"""One or several fits side by side, as a paper prints them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.draws.rounding import MISSING, to_precision
from credibly.errors import ModelError, check_count, meant, unknown
from credibly.model import Spec, display, parts
from credibly.model.inference_data import draws_group, is_average, is_joint, is_mixed, specification
from credibly.model.joint.views import views
from credibly.paper.methods import family_name, link_name
from credibly.paper.typesetting import Typeset
from credibly.plots.captions import corner
from credibly.plots.labels import percent, short
from credibly.posterior.summary import labelled_draws, summary
from credibly.regression import Model

MODEL = "Model"
_CHANCES = {"p_greater": "P(greater)", "inclusion": "P(included)"}

type Reported = xr.DataTree | xr.DataArray | pd.DataFrame


class Block(NamedTuple):
    """The columns of one fit or answer."""

    cells: pd.DataFrame
    notes: list[str]


def table(
    fits: Reported | Mapping[str, Reported],
    prob: float = tables.PROB,
    *,
    labels: Mapping[str, str] | None = None,
    exp: bool = False,
    digits: int = 2,
) -> Typeset:
    """A table for a paper, with each number rounded to its precision.

    Parameters
    ----------
    fits
        A fit; an answer, such as the table or the draws from `contrast`; or a dict of either, to
        set side by side.
    prob
        The intervals' probability. An answer's table keeps its own.
    labels
        Your own names for rows, such as `{"mom_iq": "Mother's IQ"}`.
    exp
        Exponentiate the population's coefficients, for odds or rate ratios. Estimates are then
        medians.
    digits
        The significant digits of each sd. Its estimate and interval end at the same place.

    Returns
    -------
    Styler
        It shows in a notebook, and has `to_latex`, `to_html` and `to_markdown`. Names stay text
        in each. `.data` holds the cells.

    Examples
    --------
    >>> cr.table({"IQ": by_iq, "IQ and school": by_both}).to_latex("table.tex")
    """
    tables.tails(prob)
    digits = check_count("digits", digits)
    several = isinstance(fits, Mapping) and not isinstance(fits, xr.DataTree | xr.Dataset)
    given: Mapping[Any, Any] = fits if several else {"": fits}  # type: ignore[assignment]
    if not given:
        raise ModelError("The dict is empty. Give it a fit under each name.")
    blocks = {str(name): _block(own, prob, exp, digits) for name, own in given.items()}
    first, *others = (block.cells for block in blocks.values())
    if any(cells.index.nlevels != first.index.nlevels for cells in others):
        raise ModelError("These cannot share their rows. Set fits beside fits, or like answers.")
    cells = first
    if several:
        sides = {k: own.cells.drop(columns="SD", errors="ignore") for k, own in blocks.items()}
        cells = pd.concat(sides, axis=1, sort=False).fillna("")
    if any(isinstance(own, xr.DataTree) for own in given.values()):
        cells = _by_part(cells)
    return Typeset.of(_relabelled(cells, labels or {}), _caption(blocks))


def _block(given: object, prob: float, exp: bool, digits: int) -> Block:
    if isinstance(given, xr.DataTree):
        return _of_fit(given, prob, exp, digits)
    if isinstance(given, xr.DataArray):
        given = summary(given, prob)
    if not isinstance(given, pd.DataFrame) or not set(tables.COLUMNS) <= set(given.columns):
        raise ModelError(
            f"table takes a fit, or an answer with the columns {', '.join(tables.COLUMNS)}, or a "
            f"dict of those; not this {type(given).__name__}."
        )
    if exp:
        raise ModelError("exp= is for a fit's coefficients. For an answer, ask for how='ratio'.")
    cells = _cells(given, tables.centre(given), given.attrs.get("prob"), digits)
    levels = [_texts(given.index.get_level_values(k)) for k in range(given.index.nlevels)]
    cells.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
    cells.index.names = given.index.names
    if not cells.index.is_unique:
        raise ModelError("Some of these rows have the same name. Give each its own index label.")
    return Block(cells, [corner(given)])


def _texts(column: pd.Index) -> list[str]:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = short(list(values))
    return [texts[code] for code in codes]


def _of_fit(idata: xr.DataTree, prob: float, exp: bool, digits: int) -> Block:
    spec, found = specification(idata), summary(idata, prob)
    if found.index.nlevels > 1:
        raise ModelError("This average's members share no parameter. Give a dict of their fits.")
    part = pd.Series(parts.headings(spec))[found.index]
    if exp:
        ratios = part.index[part == parts.POPULATION]
        draws = np.exp(np.column_stack([*labelled_draws(idata, ratios).values()]))
        found.loc[ratios, tables.COLUMNS] = tables.moments(draws, prob)
        part[ratios] = f"{parts.POPULATION}, exponentiated"
    cells = _cells(found, "median" if exp else tables.centre(found), prob, digits)
    cells.index = pd.MultiIndex.from_arrays([part.to_numpy(), found.index.to_numpy()])
    if exp:
        cells = cells.drop(columns="SD")
    notes = ["these are the priors, before any data" * (draws_group(idata) == "prior")]
    notes += str(found.columns.name or "").split("; ")
    lines = [name for name in found.index if f"sd({name})" in found.index]
    notes += [f"{name} is only that smooth's straight part" for name in lines]
    about = _about(idata)
    if exp and not is_joint(idata):
        notes.append(_ratios(spec))
    if not is_joint(idata) and (response := spec.design.response).levels:
        notes.append(f"{response.name}: {spec.design.codings[response.name]}")
    index = pd.MultiIndex.from_product([[MODEL], list(about)])
    below = pd.DataFrame({cells.columns[0]: list(about.values())}, index)
    return Block(pd.concat([cells, below]).fillna(""), notes)


def _ratios(spec: Spec) -> str:
    """What exponentiated slopes are. Those of most survival models are not hazard ratios."""
    link = link_name(spec.family)
    if spec.family.knots:
        meaning = "hazard ratios"
    elif link == "logit":
        meaning = "odds ratios"
    elif link != "log":
        return ""
    elif spec.likelihood.censored and not spec.likelihood.discrete:
        meaning = f"ratios of {spec.design.response.name}, not of hazards"
    else:
        meaning = "rate ratios" if spec.likelihood.discrete else "ratios"
    return f"exponentiated slopes are {meaning}"


def _about(idata: xr.DataTree) -> dict[str, str]:
    """What was fitted, and to how much."""
    fits = views(idata).values() if is_joint(idata) else [idata]
    models = [Model.from_fit(fit) for fit in fits]
    families = [model.family for model in models if not (is_average(idata) and is_mixed(idata))]
    facts = {
        "Outcome": [model.spec.design.response.name for model in models],
        "Family": [family_name(family) for family in families],
        "Scale of effects": [link_name(family) for family in families],
        "Rows": [f"{len(model.rows):,}" for model in models],
    }
    for model in models:
        for group, count in display.group_counts(model.spec, model.rows).items():
            facts.setdefault(f"Levels of {group}", []).append(f"{count:,}")
    return {k: ", ".join(own if len({*own}) > 1 else own[:1]) for k, own in facts.items() if own}


def _cells(found: pd.DataFrame, centre: str, prob: float | None, digits: int) -> pd.DataFrame:
    columns = found[[centre, "lower", "upper"]]
    if isinstance(found["median"].dtype, pd.CategoricalDtype):
        texts, sds = columns.astype(str).fillna(MISSING).to_numpy(), {}
    else:
        numbers = np.column_stack([columns, found["sd"]])
        texts = np.reshape(to_precision(numbers, tables.spread(found), digits), (-1, 4))
        sds = {"SD": texts[:, 3]}
    ends = [f"[{row[1]}, {row[2]}]" if row[0] != MISSING else MISSING for row in texts]
    interval = f"{percent(prob)} interval" if prob else "Interval"
    cells = {centre.capitalize(): texts[:, 0], **sds, interval: ends}
    cells |= {name: [*map(_chance, found[k])] for k, name in _CHANCES.items() if k in found}
    return pd.DataFrame(cells, dtype=str)


def _chance(value: float) -> str:
    """A few thousand draws cannot show that anything is certain."""
    if np.isnan(value):
        return MISSING
    if not 0.001 <= value <= 0.999:
        return "<0.001" if value < 0.5 else ">0.999"
    return f"{value:.{2 if 0.01 <= value <= 0.99 else 3}f}"


def _by_part(cells: pd.DataFrame) -> pd.DataFrame:
    """Each part's rows together: the population first, and the family and the model last."""
    headings = cells.index.get_level_values(0)
    last = {parts.FAMILY: 1, MODEL: 2}
    rank = [last.get(name, -name.startswith(parts.POPULATION)) for name in headings]
    return cells.iloc[np.lexsort([pd.factorize(headings)[0], rank])]


def _relabelled(cells: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    if not isinstance(labels, Mapping):
        raise ModelError(f"labels is a dict such as {{'x': 'Age in years'}}, not {labels!r:.80}.")
    known, names = list(dict.fromkeys(cells.index.to_frame().to_numpy().ravel())), {}
    for typed, text in labels.items():
        if (name := meant(str(typed), known)) is None:
            raise unknown("row called", typed, known)
        names[name] = str(text)
    return cells.rename(index=names)


def _caption(blocks: dict[str, Block]) -> str:
    """What the numbers depend on. A note that some of the fits contradict names its own."""
    owners: dict[str, list[str]] = {}
    for name, block in blocks.items():
        for note in filter(None, block.notes):
            owners.setdefault(note, []).append(name)
    subjects = [note.partition(": ")[0] for note in owners]
    clauses = ["Posterior estimates, with equal-tailed intervals"]
    for (note, names), subject in zip(owners.items(), subjects, strict=True):
        shared = len(names) == len(blocks) or (subject != note and subjects.count(subject) == 1)
        clauses.append(note if shared else f"in {', '.join(names)}, {note}")
    return "; ".join(clauses) + "."
