"""Which terms an average's best models have, and how probable each term is."""

from typing import Any

import numpy as np
import xarray as xr

from credibly.averaging.results import stored_models
from credibly.errors import ModelError, check_count
from credibly.plots import style
from credibly.plots.labels import MARGIN, label, name_ticks, room
from credibly.plots.style import BLUE, GREY, INK, PALE


def plot_models(idata: xr.DataTree, n: int = 20, *, ax: Any = None) -> Any:
    """Terms by models, with the best model on the left.

    A term that a model leaves out is black. The rest of its column is coloured by the model's log
    probability. Of more than 60 terms, the most probable are shown.

    Parameters
    ----------
    idata
        An average.
    n
        The number of models.

    Examples
    --------
    >>> cr.plot_models(cr.average(model), n=10)
    """
    from matplotlib import colormaps, colors

    models = _shown(idata).isel(model=slice(check_count("n", n)))
    included, count = models["included"].values.T > 0, models.sizes["model"]
    logs = np.log(np.maximum(models["probability"].values, np.finfo(float).tiny))
    figure, axes = _by_term(models, max(5.4, 2 + 0.24 * min(count, 40)), ax)
    if ax is None:
        figure.set_figheight(max(figure.get_figheight(), 2.8))
    # Viridis without its dark end, which could be taken for an excluded cell.
    shades = colors.ListedColormap(colormaps["viridis"](np.linspace(0.35, 1, 256)))
    cells = axes.pcolormesh(
        np.arange(count + 1) - 0.5,
        np.arange(len(included) + 1) - 0.5,
        np.ma.masked_array(np.broadcast_to(logs, included.shape), ~included),
        cmap=shades.with_extremes(bad="black"),
        vmin=min(logs.min(), logs.max() - 1),
        vmax=logs.max(),
        edgecolors="white",
        linewidth=0.5,
    )
    if "name" in models:
        name_ticks(axes, models["name"].values.tolist())
    else:
        ranks = np.arange(1, count + 1) if count <= 20 else np.r_[1, 10 : count + 1 : 10]
        axes.set_xticks(ranks - 1, ranks)
    axes.set_xlabel("Models, best first (black: term left out)")
    axes.spines[:].set_visible(False)
    slim = 4 * (room(axes)[1] + MARGIN)
    axes.figure.colorbar(cells, ax=axes, label="Log probability of the model", aspect=slim)
    return figure


def plot_inclusion(idata: xr.DataTree, *, ax: Any = None) -> Any:
    """Each term's posterior probability of inclusion, with any Monte Carlo error.

    Parameters
    ----------
    idata
        An average.

    Examples
    --------
    >>> cr.plot_inclusion(cr.average(model))
    """
    models = _shown(idata)
    probability, error = models["inclusion"].values, models["error"].values
    figure, axes = _by_term(models, 5.4, ax)
    places, forced = np.arange(len(probability)), models["forced"].values > 0
    fills = np.where(forced, PALE, np.where(probability >= 0.5, BLUE, GREY))
    bars = axes.barh(places, probability, 0.65, color=fills)
    if error.any():
        axes.errorbar(probability, places, xerr=2 * error, fmt="none", color=INK, linewidth=1)
    texts = np.where(forced, "always", [f"{value:.2f}" for value in probability])
    axes.bar_label(bars, texts, padding=6, fontsize="small")
    axes.axvline(0.5, color=GREY, linestyle=":", linewidth=1, zorder=0)
    axes.set(xlim=(0, 1.12), xticks=np.linspace(0, 1, 5), xlabel="Probability of inclusion")
    return figure


def _shown(idata: xr.DataTree) -> xr.Dataset:
    models = stored_models(idata)
    if not models.sizes["term"]:
        raise ModelError("These models have no terms to plot. Read cr.top_models instead.")
    likeliest = style.foremost(models["inclusion"].values)
    return models.isel(term=likeliest).assign_attrs(terms=models.sizes["term"])


def _by_term(models: xr.Dataset, width: float, ax: Any) -> tuple[Any, Any]:
    figure, (axes,) = style.rows(models["term"].values, width=width, pitch=0.24, ax=ax)
    if (count := models.sizes["term"]) < models.attrs["terms"]:
        label(axes, f"The {count} most probable of {models.attrs['terms']} terms")
    return figure, axes
