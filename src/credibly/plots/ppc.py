"""Pictures of predictive checks: which one suits a fit, and a panel for each fit and group."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pandas.util import hash_pandas_object

from credibly.checks.coverage import scope_of
from credibly.checks.ppc import DRAWS, Stats, statistics
from credibly.checks.replicates import Replicates
from credibly.draws import tables
from credibly.draws.psis import LEAST_DRAWS
from credibly.errors import ModelError, check_count, unknown
from credibly.model import ROW
from credibly.model.inference_data import draws_group, specification
from credibly.model.joint.views import by_observed_outcome
from credibly.plots import ppc_panels, style
from credibly.plots.labels import label, label_figure, legend, setting
from credibly.posterior.predictive import Predictive
from credibly.resources import Seed, whole_seed

# Each kind's panel, and how many data sets it simulates.
KINDS = {
    "density": (ppc_panels.density, 50),
    "ecdf": (ppc_panels.ecdf, 50),
    "rootogram": (ppc_panels.rootogram, 500),
    "bars": (ppc_panels.bars, 500),
    "calibration": (ppc_panels.calibration, 500),
    "stats": (ppc_panels.statistic, DRAWS),
    "intervals": (ppc_panels.intervals, DRAWS),
    "errors": (ppc_panels.errors, DRAWS),
    "pit": (ppc_panels.pit, None),
}


class Cell(NamedTuple):
    """One panel of the figure."""

    subject: tuple[int, int]  # the group and the statistic, which the fits have in common
    title: str
    draw: Callable[[Any, ppc_panels.View], ppc_panels.Entries]
    view: ppc_panels.View


@by_observed_outcome
def plot_ppc(
    idata: xr.DataTree | Mapping[str, xr.DataTree],
    kind: str | None = None,
    by: object = None,
    stats: Stats = None,
    data: object = None,
    loo: bool | None = None,
    prob: float = tables.PROB,
    seed: Seed = None,
    draws: int | None = None,
    *,
    log: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw the data beside data sets that the model simulates.

    Parameters
    ----------
    idata
        A fit, prior draws, or a dict of these to set side by side.
    kind
        `"density"`, `"ecdf"`, `"rootogram"`, `"bars"`, `"calibration"`, `"stats"`, `"intervals"`,
        `"errors"` or `"pit"`. By default: a density for measurements, a rootogram for counts, bars
        for categories, a calibration curve for a binary outcome, and a cdf for censored data.
    by, stats, data, prob
        As in `ppc`. Giving `stats` chooses `kind="stats"`.
    loo
        For `"pit"`, `"intervals"` and `"errors"`: predict each row as if it had been left out.
        That is the default for the PIT of fitted rows, which is otherwise not uniform.
    draws
        How many data sets to simulate.
    log
        Whether the outcome's axis is logarithmic. By default it is if the outcome is very skewed.
    ax
        Your own axes, one for each panel.

    Examples
    --------
    >>> cr.plot_ppc({"prior": model.prior_predictive(), "posterior": idata}, by="mom_hs")
    """
    tables.tails(prob)
    named = isinstance(idata, Mapping) and not isinstance(idata, xr.DataTree | xr.Dataset)
    fits: Mapping = idata if named else {"": idata}
    kind = "stats" if kind is None and stats is not None else kind
    if kind is not None and kind not in KINDS:
        raise unknown("kind of check", kind, KINDS)
    if loo and kind not in ("pit", "intervals", "errors"):
        raise ModelError("loo=True goes with kind='pit', 'intervals' or 'errors'.")
    seed, cells = whole_seed(seed), []
    for name, fit in fits.items():
        own_rows = scope_of(fit, data, bool(loo)) == "in-sample"
        draw, count = KINDS[kind or suited(fit)]
        count = (None if loo else count) if draws is None else check_count("draws", draws)
        predictive = Predictive(fit, data, response=True, seed=seed, draws=count)
        whole = Replicates.of(predictive, by, data)
        in_sample = own_rows or (draws_group(fit) == "posterior" and _were_fitted(predictive))
        by_default = kind == "pit" and own_rows and predictive.size >= LEAST_DRAWS
        left_out = by_default if loo is None else loo
        chosen = statistics(stats, predictive.spec) if kind == "stats" else {"": None}
        for code, key in enumerate(whole.labels):
            group = "" if by is None else setting(whole.labels.names, key)
            title = ", ".join(filter(None, [str(name), group]))
            for place, stat in enumerate(chosen.items()):
                view = ppc_panels.View(whole, code, prob, left_out, in_sample, stat, log)
                cells.append(Cell((code, place), title, draw, view))
    sources = {draws_group(fit) for fit in fits.values()}
    return _drawn(cells, len(fits), kind == "stats", sources, ax)


def _were_fitted(predictive: Predictive) -> bool:
    """Whether the rows in `data=` are the fit's own, given again."""
    given, fitted = predictive.frame[predictive.complete], predictive.model.frame
    return hash_pandas_object(given).isin(hash_pandas_object(fitted[given.columns])).all()


def suited(idata: xr.DataTree) -> str:
    """The kind of check that shows most about this fit's outcome."""
    spec = specification(idata)
    if spec.family.support == "binary" and draws_group(idata) == "posterior":
        return "calibration"
    if spec.design.response.levels:
        return "bars"
    if spec.likelihood.censored or spec.likelihood.discrete:
        return "ecdf" if spec.likelihood.censored else "rootogram"
    # A density needs several rows, and cannot show a prior's many orders of magnitude.
    vague = draws_group(idata) == "prior" and spec.family.support in ("positive", "nonnegative")
    return "ecdf" if vague or idata["observed_data"].sizes[ROW] < 3 else "density"


def _align(cells: list[Cell], panels: list) -> None:
    """Give one x axis to the panels that show the same thing under different fits."""
    alike: dict[tuple, list] = {}
    for axes, cell in zip(panels, cells, strict=True):
        key = cell.subject, cell.draw, cell.view.outcome, axes.get_xscale()
        alike.setdefault(key, []).append(axes)
    for own in alike.values():
        limits = np.array([axes.get_xlim() for axes in own])
        drawn = own[0].xaxis.get_transform().transform(limits.ravel()).reshape(-1, 2)
        # Not if that would squeeze a panel's contents into a sliver.
        if np.ptp(drawn) < 4 * np.ptp(drawn, axis=1).min():
            for axes in own:
                axes.set_xlim(limits.min(), limits.max())


def _drawn(cells: list[Cell], fits: int, by_statistic: bool, sources: set[str], ax: Any) -> Any:
    """Fits lie side by side; a single fit's groups or statistics fill the rows."""
    cells.sort(key=lambda cell: cell.subject)
    per_group = sum(cell.view.code == 0 for cell in cells)
    columns = fits if 1 < fits <= 4 else 3
    if by_statistic and fits == 1 and 1 < per_group <= 6 and per_group < len(cells):
        columns = per_group  # a row for each group
    size = (2.8, 2.4) if columns > 3 else (4.0, 3.2) if len(cells) in (2, 4) else None
    figure, panels = style.panels(len(cells), columns, size, ax)
    entries: dict[str, Any] = {}
    for axes, (_, title, draw, view) in zip(panels, cells, strict=True):
        entries |= draw(axes, view)
        label(axes, title)
    if sources == {"prior"}:
        label_figure(figure, "Prior predictive check", ax=ax)
    elif "prior" not in sources:  # a prior's scale can dwarf any other
        _align(cells, panels)
    legend(figure, entries, ax=ax)
    return figure
