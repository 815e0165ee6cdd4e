"""An average's layout as InferenceData."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from credibly.averaging.scoring import Moments
from credibly.draws.moments import mean_and_sd
from credibly.errors import ModelError
from credibly.model.inference_data import is_average, specification


def inclusion_group(
    labels: Sequence[str],
    probability: np.ndarray,
    error: np.ndarray,
    moments: Moments,
    draws: np.ndarray | None = None,
) -> xr.Dataset:
    """Means and sds are from the `moments` where those are known, and else from the `draws`."""
    mean, variance = moments.mean, moments.square - moments.mean**2
    sd = np.sqrt(np.where(variance >= 1e-9 * mean**2, variance, np.nan))  # or else, rounding
    if draws is not None:
        mean, sd = np.where(np.isnan([mean, sd]), mean_and_sd(draws.T), [mean, sd])
    columns = {"probability": probability, "error": error, "mean": mean, "sd": sd}
    return xr.Dataset({k: ("label", v) for k, v in columns.items()}, {"label": texts(labels)})


def models_group(
    terms: Sequence[str],
    included: np.ndarray,
    by_model: Mapping[str, np.ndarray],
    by_term: Mapping[str, np.ndarray],
) -> xr.Dataset:
    """The best models, in order, over every term but the constant."""
    arrays: dict = {"included": (("model", "term"), included.astype(np.int8))}
    arrays |= {name: ("model", values) for name, values in by_model.items()}
    arrays |= {name: ("term", values) for name, values in by_term.items()}
    return xr.Dataset(arrays, {"model": np.arange(len(included)), "term": texts(terms)})


def texts(names: Sequence[str]) -> np.ndarray:
    return np.array(names, dtype=object if len(names) else str)


def stored_models(idata: xr.DataTree) -> xr.Dataset:
    specification(idata)
    if not is_average(idata) or "models" not in idata.children:
        raise ModelError("This is a single fit. Pass what cr.average(model) returns.")
    return idata["models"].to_dataset()
