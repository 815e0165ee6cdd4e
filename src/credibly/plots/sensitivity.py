"""Posteriors under several priors, a sweep of one prior's scale, and power-scaling."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.checks.power_scaling import NOTABLE
from credibly.checks.sensitivity import draws_by_fit, sensitivity
from credibly.draws.tables import centre
from credibly.errors import ModelError
from credibly.model.inference_data import is_average
from credibly.plots import scales, style
from credibly.plots.labels import label, label_figure, legend
from credibly.plots.shapes import draw_shape, names_in
from credibly.plots.style import BLUE, GREY, ORANGE, PALE, RED
from credibly.posterior.quantities import Of
from credibly.resources import Seed


def plot_sensitivity(
    fits: Mapping[Any, xr.DataTree] | xr.DataTree | pd.DataFrame,
    of: Of = None,
    *,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Show how the posterior depends on the priors.

    Parameters
    ----------
    fits
        Fits by name, whose posteriors are overlaid; one fit, for its power-scaling; an average,
        for its terms' inclusion; or the table from `sweep_prior`.
    of, seed
        As in `sensitivity`. Of very many parameters, the most sensitive are drawn.

    Examples
    --------
    >>> cr.plot_sensitivity(cr.vary_priors(model, priors), of="mom_iq")
    >>> cr.plot_sensitivity(cr.sweep_prior(model, "mom_iq"))
    """
    if isinstance(fits, pd.DataFrame):
        if "changes_at" not in fits or of is not None:
            raise ModelError("Pass the fits themselves. The one table drawn is sweep_prior's.")
        return _sweep(fits, ax)
    if not isinstance(fits, xr.DataTree):
        return _overlaid(fits, of, ax)
    table = sensitivity(fits, of, seed=seed)
    return _inclusion(table, ax) if is_average(fits) else _power_scaling(table, ax)


def _overlaid(fits: Mapping[Any, xr.DataTree], of: Of, given: Any) -> Any:
    draws, artists = draws_by_fit(fits, of), {}
    names, title = names_in(draws.values()), ""
    if len(names) > (most := style.FIRST_PANELS if of is None else style.MOST_PANELS):
        shifts = sensitivity(fits, of)["shift"].abs().groupby(level="name").max()[names]
        title = f"The {most} of {len(names)} that shift most; choose others with of="
        names = [names[place] for place in style.foremost(shifts, most)]
    figure, axes = style.panels(len(names), ax=given)
    for ax, name in zip(axes, names, strict=True):
        for (prior, own), colour in zip(draws.items(), style.colours(len(draws)), strict=True):
            if name in own:
                artists[prior] = draw_shape(ax, own[name], colour)
        ax.set_ylim(0, None)
        style.without_y(ax)
        label(ax, name)
    label_figure(figure, title, ax=given)
    legend(figure, artists, title="Prior", ax=given)
    return figure


def _sweep(table: pd.DataFrame, given: Any) -> Any:
    by_name = table.groupby(level="name", sort=False)
    figure, axes = style.panels(by_name.ngroups, ax=given)
    for ax, (name, own) in zip(axes, by_name, strict=True):
        widths = own.index.get_level_values("scale")
        ax.fill_between(widths, own["lower"], own["upper"], color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(widths, own[centre(own)], "o-", color=BLUE, markersize=3)
        if own["changes_at"].notna().any() or not own["excludes_zero"].all():
            ax.axhline(0, color=GREY, linewidth=0.8)
        changes = own["changes_at"].dropna()
        for scale in changes:
            ax.axvline(scale, color=RED, linestyle="--", linewidth=1)
        where = ", ".join(f"{scale:.2g}" for scale in changes)
        title = f"The interval touches zero at {where}" if where else "The conclusion never changes"
        scales.set_log(ax, "x", 0)
        label(ax, title, "scale of the prior", name + ", median" * (centre(own) == "median"))
    return figure


def _by_row(table: pd.DataFrame, scores: pd.Series, given: Any) -> tuple[Any, Any, pd.DataFrame]:
    """A figure for the most sensitive of a table's rows, its axes, and those rows."""
    shown = table.iloc[style.foremost(scores)]
    figure, (ax,) = style.rows(shown.index, ax=given)
    if len(shown) < len(table):
        label(ax, f"The {len(shown)} most sensitive of {len(table):,}")
    return figure, ax, shown


def _power_scaling(table: pd.DataFrame, given: Any) -> Any:
    figure, ax, table = _by_row(table, table["prior"], given)
    places = np.arange(len(table))
    entries = {
        part: ax.barh(places + offset, table[part], 0.36, color=shade)
        for part, offset, shade in (("prior", -0.18, ORANGE), ("likelihood", 0.18, BLUE))
    }
    entries["notable"] = ax.axvline(NOTABLE, color=GREY, linestyle="--", linewidth=1)
    ax.set_xlabel("Sensitivity to power-scaling")
    legend(figure, entries, "upper", ax=given)
    return figure


def _inclusion(table: pd.DataFrame, given: Any) -> Any:
    figure, ax, terms = _by_row(table.T, table.max() - table.min(), given)
    if given is None:
        figure.set_figheight(max(figure.get_figheight(), 3))
    entries, places, colours = {}, np.arange(len(terms)), style.colours(len(table))
    for index, (choice, row) in enumerate(terms.items()):
        offset = 0.6 * ((index + 0.5) / len(table) - 0.5)
        name = ", ".join(map(str, choice)) if isinstance(choice, tuple) else choice
        (entries[name],) = ax.plot(row, places + offset, "o", color=colours[index], markersize=4)
    for place in places[::2]:
        ax.axhspan(place - 0.5, place + 0.5, color=PALE, alpha=0.4, linewidth=0, zorder=0)
    ax.axvline(0.5, color=GREY, linestyle=":", linewidth=1, zorder=1)
    ax.set(xlim=(-0.02, 1.02), xlabel="Probability of inclusion")
    legend(figure, entries, "right", ax=given)
    return figure
