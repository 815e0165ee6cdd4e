"""The table of a fit's parameters."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import mixing, tables
from credibly.errors import unknown
from credibly.model import Variable
from credibly.model.inference_data import is_mixed, specification, stored_draws
from credibly.posterior.predictive import check_any_draws
from credibly.resources import in_threads, slices


def summary(idata: xr.DataTree, prob: float = tables.PROB, groups: bool = False) -> pd.DataFrame:
    """A row for each parameter: its mean, sd, equal-tailed interval and diagnostics.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    prob
        The probability inside `lower` and `upper`.
    groups
        Whether to add a row for each group's effect, such as `r(1|g)[a]`.

    Returns
    -------
    DataFrame
        `mean sd lower upper ess_bulk ess_tail r_hat median`. An average also has `inclusion`, and
        its exact means and sds where they are known. A mean or sd that a few draws rule is NaN.

    Examples
    --------
    >>> cr.summary(idata, prob=0.9).loc["mom_iq", ["lower", "upper"]]
    """
    tables.tails(prob)
    specification(idata)
    if is_mixed(idata) and not held_draws(idata)[0]:
        members = idata["members"].children.values()
        return pd.concat({fit.attrs["name"]: summary(fit, prob, groups) for fit in members})
    held, (chains, draws) = held_draws(idata)
    check_any_draws((chains, draws))
    shown = [variable for variable in held if groups or not variable.varying]
    arrays = [held[v].reshape(chains * draws, -1) for v in shown]
    # The few population parameters make one array. Group effects are too large to copy.
    few = sum(not variable.varying for variable in shown)
    arrays = [np.hstack(arrays[:few]), *arrays[few:]]
    parts = [array[:, part] for array in arrays for part in slices(array.shape[1], len(array))]
    found = in_threads(
        lambda part: np.hstack([tables.moments(part, prob), mixing.mixing(part, chains)]),
        parts,
        "Summarising",
    )
    labels = [label for variable in shown for label in variable.labels]
    table = pd.DataFrame(np.vstack(found), labels, [*tables.COLUMNS, *mixing.COLUMNS])
    if (exact := inclusion(idata)) is not None:
        table.update(exact.filter(["mean", "sd"]))
        table["inclusion"] = exact["probability"].reindex(labels, fill_value=1.0)
    return tables.median_last(table)


def inclusion(idata: xr.DataTree) -> pd.DataFrame | None:
    """An average's `probability`, `mean` and `sd` by label. They do not depend on the draws."""
    if "inclusion" not in idata.children:
        return None
    stored = idata["inclusion"].variables
    columns = {k: stored[k].values for k in ("probability", "mean", "sd") if k in stored}
    return pd.DataFrame(columns, index=stored["label"].values.astype(str))


def labelled_draws(
    idata: xr.DataTree, names: str | Iterable[str] | None = None
) -> dict[str, np.ndarray]:
    """Draws by summary row: of these rows or whole variables, or else of all but group effects."""
    rows = {
        variable.name: dict(zip(variable.labels, np.atleast_2d(draws.T), strict=True))
        for variable, draws in held_draws(idata)[0].items()
        if names is not None or not variable.varying
    }
    every = {label: draws for own in rows.values() for label, draws in own.items()}
    if names is None:
        return every
    chosen: dict[str, np.ndarray] = {}
    for name in [names] if isinstance(names, str) else names:
        if name not in rows and name not in every:
            raise unknown("parameter", name, [*rows, *every])
        chosen |= rows.get(name) or {name: every[name]}
    return chosen


def held_draws(idata: xr.DataTree) -> tuple[dict[Variable, np.ndarray], tuple[int, int]]:
    """Draws by variable. An average over families holds only those that its members share."""
    variables = specification(idata).parameters.variables
    if not is_mixed(idata):
        values, shape = stored_draws(idata)
        return {variable: values[variable.name] for variable in variables}, shape
    stored = idata["posterior"].variables
    held = {
        v: stored[v.stored].values.reshape(-1, *[len(v.labels)] * len(v.dims))
        for v in variables
        if v.stored in stored
    }
    return held, (stored["chain"].size, stored["draw"].size)
