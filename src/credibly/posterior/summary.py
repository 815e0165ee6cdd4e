"""The table of a fit's parameters."""

from collections.abc import Iterable
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import mixing, tables
from credibly.errors import ModelError, listing, unknown
from credibly.formula.expressions import bare
from credibly.model import Variable
from credibly.model.inference_data import is_mixed, specification, stored_draws
from credibly.posterior.answers import SAMPLE_DIMS
from credibly.posterior.predictive import check_any_draws
from credibly.resources import in_threads, slices
from credibly.terms.codings import Coding


def summary(
    idata: xr.DataTree | xr.DataArray | xr.Dataset, prob: float = tables.PROB, groups: bool = False
) -> pd.DataFrame:
    """A row for each parameter: its mean, sd, equal-tailed interval and diagnostics.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws. Or any array with the dimensions `chain` and `draw`, such
        as an answer under `summary=False`, or a Dataset of those.
    prob
        The probability inside `lower` and `upper`.
    groups
        Whether to add a row for each group's effect, such as `r(1|g)[a]`.

    Returns
    -------
    DataFrame
        `mean sd lower upper ess_bulk ess_tail r_hat median`. An average also has `inclusion`, and
        its exact means and sds where they are known. A mean or sd that a few draws rule is NaN.
        `columns.name`, which prints as a caption, says how the factors are coded.

    Examples
    --------
    >>> cr.summary(idata, prob=0.9).loc["mom_iq", ["lower", "upper"]]
    >>> cr.summary(idata.posterior["mom_iq"] * 15)
    """
    tables.tails(prob)
    if isinstance(idata, xr.DataArray):
        return _of_array(idata, prob)
    if isinstance(idata, xr.Dataset):
        return _of_dataset(idata, prob)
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
    labels = [label for variable in shown for label in variable.labels]
    table = _described([np.hstack(arrays[:few]), *arrays[few:]], labels, chains, prob)
    if (exact := inclusion(idata)) is not None:
        table.update(exact.filter(["mean", "sd"]))
        table["inclusion"] = exact["probability"].reindex(labels, fill_value=1.0)
    return tables.median_last(table).rename_axis(columns=_codings(idata) or None)


def _codings(idata: xr.DataTree) -> str:
    """`f[b]` is a difference from a reference only under some codings, so the table says which."""
    found: dict[str, dict[str, str]] = {}  # each factor's codings, by where they apply
    for linear in specification(idata).parameters.linears:
        varying = [(f" by {bar.group}", term) for bar in linear.groups for term in bar.coefficients]
        for where, term in [*(("", term) for term in linear.predictor.fixed), *varying]:
            for own in term.multipliers:
                if isinstance(own.coding, Coding):
                    name = bare(own.node).name
                    words = own.coding.brief if own.reduced else "a coefficient for each level"
                    found.setdefault(name, {}).setdefault(words, f"{linear.prefix}{name}{where}")
    return "; ".join(
        f"{place if len(codings) > 1 else name}: {words}"
        for name, codings in found.items()
        for words, place in codings.items()
    )


def _described(
    arrays: list[np.ndarray], index: object, chains: int, prob: float, bounded: bool = False
) -> pd.DataFrame:
    def describe(part: np.ndarray) -> np.ndarray:
        found = tables.moments(part, prob, bounded=bounded)
        return np.hstack(
            [found, np.where(np.isnan(found[:, -1:]), np.nan, mixing.mixing(part, chains))]
        )

    width = len(tables.COLUMNS) + len(mixing.COLUMNS)
    parts = [array[:, part] for array in arrays for part in slices(array.shape[1], len(array))]
    found = in_threads(describe, parts, "Summarising") or [np.empty((0, width))]
    return tables.of_moments(np.vstack(found), index, prob, mixing.COLUMNS)


def _of_array(array: xr.DataArray, prob: float) -> pd.DataFrame:
    """Rows follow the dimensions other than the draws'."""
    samples = [dim for dim in (*SAMPLE_DIMS, "sample") if dim in array.dims]
    if not {"draw", "sample"} & {*samples} or array.dtype.kind not in "biuf":
        raise ModelError(
            f"summary takes numbers with the dimensions 'chain' and 'draw', but this array has "
            f"{array.dtype} along {listing(array.dims) or 'none'}. Do not average the draws first."
        )
    array, chains = array.transpose(*samples, ...), array.sizes.get("chain", 1)
    size = prod(array.shape[: len(samples)])
    check_any_draws((chains, size))
    axes = [array.get_index(dim) for dim in array.dims[len(samples) :]]
    axes = [
        axis if axis.nlevels > 1 else axis.rename(dim)
        for axis, dim in zip(axes, array.dims[len(samples) :], strict=True)
    ]
    index = tables.crossed(*axes) if axes else pd.Index([array.name or "value"])
    draws = array.values.reshape(size, len(index)).astype(float)
    # Arithmetic keeps an array's attributes, though it may take probabilities out of their bounds.
    bounded = array.dtype == bool or bool(array.attrs.get("bounded") and not (abs(draws) > 1).any())
    table = tables.median_last(_described([draws], index, chains, prob, bounded))
    return table.rename_axis(columns=array.attrs.get("caption") or None)


def _of_dataset(dataset: xr.Dataset, prob: float) -> pd.DataFrame:
    parts = []
    for name, array in dataset.data_vars.items():
        part = _of_array(array, prob)
        if set(array.dims).difference(SAMPLE_DIMS, ["sample"]):
            cells = part.index.to_frame().map(tables.brief).to_numpy()
            part.index = pd.Index([f"{name}[{', '.join(cell)}]" for cell in cells])
        parts.append(part)
    if not parts:
        raise ModelError("This Dataset has no variables to summarise.")
    return pd.concat(parts)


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
