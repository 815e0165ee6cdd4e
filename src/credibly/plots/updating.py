"""The posterior after each observation or batch."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import xarray as xr

from credibly.checks.updating import draws_by_step
from credibly.checks.variants import tabulate
from credibly.draws.tables import PROB, centre, tails
from credibly.plots.labels import label, label_figure
from credibly.plots.shapes import draw_shape, names_in
from credibly.plots.style import BLUE, GREY, INK, panels
from credibly.posterior.quantities import Of
from credibly.regression import Model
from credibly.resources import Seed

MOST_LABELS = 25


def plot_updating(
    idata: xr.DataTree | Model,
    of: Of = None,
    after: int | Sequence[int] | None = None,
    prob: float = PROB,
    *,
    executor: Executor | None = None,
    seed: Seed = None,
    ax: Any = None,
    **fitting: Any,
) -> Any:
    """Draw the posterior, with its mean and interval, as a fit's rows come in.

    Parameters
    ----------
    idata, of, after, prob, executor, seed, **fitting
        As in `updating`, which gives the same as a table.

    Examples
    --------
    >>> cr.plot_updating(idata, of="mom_iq", after=50, seed=1)
    """
    tails(prob)
    draws = draws_by_step(idata, of, after, executor, seed, fitting)
    table, names = tabulate(draws, "rows", prob), names_in(draws.values())
    size = (6.4 if len(names) == 1 else 3.6, min(1.6 + 0.35 * len(draws), 9))
    figure, axes = panels(len(names), size=size, ax=ax)
    labels = [f"{count:,}" if count else "prior" for count in draws]
    every = len(labels) // MOST_LABELS + 1
    for panel, name in zip(axes, names, strict=True):
        own = table.xs(name, level="name")
        for place, (count, step) in enumerate(draws.items()):
            draw_shape(panel, step[name], BLUE if count else GREY, base=place, height=-0.8)
        places = range(len(own))
        panel.hlines(places, own["lower"], own["upper"], color=INK, linewidth=1)
        panel.plot(own[centre(own)], places, "o", color=INK, markersize=3)
        low, high = own["lower"].min(), own["upper"].max()
        if low < high:
            panel.set_xlim(low - 0.08 * (high - low), high + 0.08 * (high - low))
        panel.set_yticks(places[::every], labels[::every])
        panel.set_ylim(len(own) - 0.6, -1)
        label(panel, x=name + " (points are medians)" * (centre(own) == "median"))
    label_figure(figure, y="Rows seen", ax=ax)
    return figure
