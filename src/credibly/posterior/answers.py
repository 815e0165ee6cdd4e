"""An answer's draws, as a table or as a labelled array."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.model.inference_data import draws_group
from credibly.resources import check_memory

SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True)
class Answer:
    draws: np.ndarray  # (draws, rows of the table)
    index: pd.Index
    caption: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    bounded: bool = False
    discrete: bool = False

    def table(self, prob: float) -> pd.DataFrame:
        kind = {"discrete": self.discrete, "bounded": self.bounded}
        table = tables.describe(self.draws, self.index, prob, **kind)
        table.attrs |= self.attrs
        return table.rename_axis(columns=self.caption or None)

    def array(self, idata: xr.DataTree, name: str) -> xr.DataArray:
        """With a dimension for each level of the index. Combinations that it lacks are NaN."""
        index = self.index
        varied = [k for k, own in enumerate(index.names) if own is not None]  # and not just `all`
        levels = [pd.factorize(index.get_level_values(k), use_na_sentinel=False) for k in varied]
        shape = [len(labels) for _, labels in levels]
        check_memory(len(self.draws) * prod(shape), "These draws", "Vary fewer columns at once.")
        array = np.full((len(self.draws), *shape), np.nan)
        array[:, *(codes for codes, _ in levels)] = self.draws if varied else self.draws[:, 0]
        dims = [
            f"{own}_dim" if own in SAMPLE_DIMS else own for own in index.names if own is not None
        ]
        coords = {dim: plain(labels) for dim, (_, labels) in zip(dims, levels, strict=True)}
        return labelled(idata, array, coords, name, self.caption, self.bounded)


def labelled(
    idata: xr.DataTree,
    draws: np.ndarray,
    coords: Mapping[Any, Any],
    name: str,
    caption: str = "",
    bounded: bool = False,
) -> xr.DataArray:
    """(draws, ...) under the fit's own chains and draws, or as one chain if it was thinned."""
    samples = draw_labels(idata)
    if prod(map(len, samples.values())) != len(draws):
        samples = {"chain": np.arange(1), "draw": np.arange(len(draws))}
    shaped = draws.reshape(*map(len, samples.values()), *draws.shape[1:])
    attrs = {"caption": caption, "bounded": int(bounded)}
    return xr.DataArray(shaped, [*{**samples, **coords}.items()], name=name, attrs=attrs)


def draw_labels(idata: xr.DataTree) -> dict[str, np.ndarray]:
    stored = idata[draws_group(idata)].variables
    return {name: np.atleast_1d(stored[name].values) for name in SAMPLE_DIMS}


def plain(labels: pd.Index) -> Any:
    """Labels that xarray can select by, and netCDF can hold."""
    return labels.to_flat_index().to_numpy()
