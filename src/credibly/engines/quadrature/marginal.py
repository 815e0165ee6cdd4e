"""The likelihood of the top-level parameters, with group effects integrated out by quadrature.

The nodes are adaptive, but no mode is sought at each point. Each group has a quadratic in the
population parameters and its effects, which is matched to its posterior's mean and variance at one
point (Naylor and Smith 1982), and says where its mass has moved at any other.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from credibly.draws.quadrature import Rule
from credibly.engines.nuts import densities, private_interfaces
from credibly.engines.quadrature import compiled, split
from credibly.engines.quadrature.compiled import Rows, Tile
from credibly.errors import CheckFailed
from credibly.inference.latent.curvature import Curvature
from credibly.inference.latent.effect_modes import difference_units
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem, defined
from credibly.resources import in_threads, slices

TILE, GROUP = 4096, 4  # rows that are evaluated together, and as how many more a group counts
BLOCK = 2**22  # draws times nodes times rows in one job
NARROWEST = 0.05  # times a variance, to which one matching can shrink it


class Marginal:
    def __init__(self, problem: Problem, mode: Mode) -> None:
        self.problem, self.blocks = problem, problem.spec.parameters.blocks
        self.width = sum(placed.block.shape[1] for placed in self.blocks)
        self.tiles, self._rest = _tiles(problem, mode), split.rest(problem)

    def root(self, top_level: np.ndarray) -> np.ndarray:
        """Of the covariance of a group's effects: (draws, 2, 2)."""
        root, start = np.zeros((len(top_level), 2, 2)), 0
        for block, _, span in self.blocks:
            own = slice(start, start := start + block.shape[1])
            root[:, own, own] = block.root(top_level[:, span])
        return root

    def log_likelihood(self, top_level: np.ndarray, rule: Rule) -> np.ndarray:
        top_level, roots = np.ascontiguousarray(top_level), self.root(top_level)

        def total(job: tuple[Tile, slice]) -> np.ndarray:
            tile, part = job
            with np.errstate(all="ignore"):
                terms = _log_terms(tile, top_level[part], roots[part], rule)
                terms -= (top := terms.max(axis=1))[:, None]
                return (top + np.log(np.exp(terms, out=terms).sum(axis=1))).sum(axis=1)

        jobs = [
            (tile, part)
            for tile in self.tiles
            for part in slices(len(top_level), len(rule.nodes) * len(tile.rows.owners), BLOCK)
        ]
        totals = np.concatenate(in_threads(total, jobs, "Integrating"))
        integrals = totals.reshape(len(self.tiles), -1).sum(axis=0)
        return defined(integrals + self._rest(top_level) + self.problem.constant)

    def adapt(self, top_level: np.ndarray, rule: Rule) -> None:
        """Match each quadratic to its group's posterior at one point."""
        root, own = self.root(top_level[None])[0], slice(self.width)
        inverse = np.linalg.inv(root[own, own])

        def matched(tile: Tile) -> Tile:
            mean, covariance = _moments(tile, top_level, root, rule)
            information = _clipped(np.linalg.inv(covariance) - np.eye(self.width), 0)
            scores = (mean + np.matvec(information, mean)) @ inverse
            return tile._replace(
                centre=top_level[: len(tile.centre)].copy(),
                **_padded(scores, inverse.T @ information @ inverse),
            )

        self.tiles = in_threads(matched, self.tiles, "Integrating")


def _log_terms(tile: Tile, top_level: np.ndarray, roots: np.ndarray, rule: Rule) -> np.ndarray:
    """What each node adds to each group's likelihood: (draws, nodes, groups)."""
    nodes = np.zeros((len(rule.nodes), 2))
    nodes[:, : rule.nodes.shape[1]] = rule.nodes
    terms = compiled.at_nodes(tile, top_level, roots, nodes)
    terms += (np.log(rule.weights) + np.square(nodes).sum(axis=1) / 2)[:, None]
    return terms


def _moments(
    tile: Tile, top_level: np.ndarray, root: np.ndarray, rule: Rule
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and covariance of each group's standardised effects."""
    terms, z = _log_terms(tile, top_level[None], root[None], rule)[0], rule.nodes
    if not np.isfinite(terms.max(axis=0)).all():
        raise CheckFailed("some group has no density at any node")
    shares, own = special.softmax(terms, axis=0).T, slice(z.shape[1])
    mean = shares @ z
    covariance = (
        np.tensordot(shares, z[:, None] * z[..., None], 1) - mean[:, None] * mean[..., None]
    )
    centres, (first, between, last) = compiled.normals(tile, top_level, root)
    spread = np.array([[first, between], [0 * last, last]])[own, own].transpose(2, 0, 1)
    covariance = spread @ _clipped(covariance, NARROWEST) @ spread.mT
    return centres[own].T + np.matvec(spread, mean), covariance


def _clipped(matrices: np.ndarray, least: float) -> np.ndarray:
    """With no eigenvalue below `least`."""
    sizes, axes = np.linalg.eigh(matrices)
    return axes * sizes.clip(least)[:, None] @ axes.mT


def _padded(scores: np.ndarray, information: np.ndarray) -> dict[str, Any]:
    """From a line for each group to a `Tile`'s fields."""
    own, groups = slice(scores.shape[1]), len(scores)
    fields = {"scores": np.zeros((2, groups)), "information": np.zeros((2, 2, groups))}
    fields["scores"][own], fields["information"][own, own] = scores.T, information.T
    return fields


def _tiles(problem: Problem, mode: Mode) -> list[Tile]:
    """Runs of neighbouring levels, each in order of size, so that its loops are predictable."""
    parameters, codes = problem.spec.parameters, problem.groups[0].codes
    slots = problem.spec.likelihood.slots
    Z = np.hstack([own.Z for own in problem.groups]).T
    z_slots = np.array(
        [slots.index(own.slot) for b, own, _ in parameters.blocks for _ in range(b.shape[1])]
    )
    x_slots = np.array([slots.index(own.slot) for own in parameters.linears for _ in own.free], int)
    X = np.vstack([own.X.T for own in problem.columns])
    offsets = np.vstack([own.offset for own in problem.columns])
    data = np.vstack([problem.weights, *problem.row_values.values()])
    with private_interfaces():
        density = densities.family_density(
            problem.spec.likelihood, (*problem.row_values,), split.moving
        )
    centre = problem.space.constrain(mode.centre)
    scores, information, couplings = _expansion(problem, mode, Z, z_slots)
    sizes = np.bincount(codes)
    runs = (sizes.cumsum() - sizes + GROUP * np.arange(len(sizes))) // TILE
    order = np.lexsort((codes, sizes[codes], runs[codes]))
    tiles = []
    for start, stop in pairwise(np.flatnonzero(np.diff(runs[codes[order]], prepend=-1, append=-1))):
        which = order[start:stop]
        edges = np.flatnonzero(np.diff(codes[which], prepend=-1, append=-1)).astype(np.uint32)
        levels = codes[which[edges[:-1]]].astype(np.uint32)
        owners = np.arange(len(levels), dtype=np.uint32).repeat(np.diff(edges))
        own_X, own_offsets, own_Z, own_data = (
            own.take(which, 1).astype(float) for own in (X, offsets, Z, data)
        )
        rows = Rows(density.address, own_offsets, own_Z, z_slots, own_data, owners, edges)
        quadratic = _padded(scores[levels], information[levels])
        own = couplings.take(levels, 2)
        tiles.append(Tile(rows, own_X, x_slots, levels, centre, **quadratic, couplings=own))
    return tiles


def _expansion(
    problem: Problem, mode: Mode, Z: np.ndarray, z_slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each level's log likelihood to second order about the mode, and made concave."""
    curvature, codes = Curvature(problem, with_blocks=True), problem.groups[0].codes
    values, levels = problem.space.constrain(mode.centre), curvature.shapes[0][0]
    scores, hessians = curvature.by_row(values, mode.effects, difference_units(problem, values))

    def totals(by_row: np.ndarray) -> np.ndarray:
        """Over each level's rows, from (width, rows) to (width, levels)."""
        return np.array([np.bincount(codes, own, levels) for own in by_row * Z * problem.weights])

    designs = [own.X.T for own in problem.columns]
    designs += [np.ones((1, 1))] * (len(hessians) - len(designs))
    couplings = [totals(hessians[z_slots, k] * x) for k, X in enumerate(designs) for x in X]
    pairs = zip(z_slots, Z, strict=True)
    information = _clipped(np.array([totals(hessians[z_slots, k] * z) for k, z in pairs]).T, 0)
    ends = np.cumsum([levels * width for _, width in curvature.shapes])
    each = dict(zip(curvature.order, np.split(mode.effects, ends[:-1]), strict=True))
    effects = np.hstack([each[index].reshape(levels, -1) for index in sorted(each)])
    at_zero = totals(scores[z_slots]).T + np.matvec(information, effects)
    return at_zero, information, np.reshape(couplings, (len(values), len(Z), levels))
