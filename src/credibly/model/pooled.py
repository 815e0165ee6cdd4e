"""Fits of one model to several imputed tables, as one fit. Each draw keeps its own table."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from credibly.model import Variable
from credibly.model.inference_data import POOLED, draws_dataset, specification, stored_draws

MEMBERS = "members"


def members_of(idata: xr.DataTree) -> list[xr.DataTree]:
    members = idata[MEMBERS].children
    return [members[str(place)] for place in range(len(members))]


def pooled(fits: Sequence[xr.DataTree]) -> xr.DataTree:
    """All the draws of fits that have the same variables and as many draws each.

    The draw in place p is its member's draw p modulo their number. The members are dealt out at
    random, so that any thinning keeps them all, and every chain sees every table.
    """
    each = [stored_draws(fit) for fit in fits]
    chains, size = each[0][1][0], int(np.prod(each[0][1]))
    order = np.tile(np.arange(len(fits))[:, None], size)
    owners = np.random.default_rng(0).permuted(order, axis=0).ravel()
    places = owners * size + np.arange(len(owners)) % size
    common = set.intersection(*({*specification(fit).parameters.variables} for fit in fits))
    variables = [own for own in specification(fits[0]).parameters.variables if own in common]
    values = {v.name: np.concatenate([own[v.name] for own, _ in each])[places] for v in variables}
    groups = {
        node.path: node.to_dataset(inherit=False)
        for node in fits[0].subtree
        if node.path.startswith(("/observed_data", "/constant_data", "/outcomes"))
    }
    groups["posterior"] = draws_dataset(variables, values, chains)
    groups["sample_stats"] = draws_dataset([Variable("member")], {"member": owners}, chains)
    tree = xr.DataTree.from_dict(groups)
    tree[MEMBERS] = xr.DataTree(children={str(k): fit.copy() for k, fit in enumerate(fits)})
    kept = ("credibly", "credibly_version", "pymc_version", "outcomes", "seed", "approximate")
    tree.attrs = {key: fits[0].attrs[key] for key in kept if key in fits[0].attrs}
    tree.attrs |= {"method": POOLED, "tables": len(fits), "warnings": ""}
    return tree
