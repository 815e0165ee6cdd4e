"""A model's rows arranged for sampling, and their log likelihood at many points at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from credibly.design import Rows
from credibly.families.tuned import summed
from credibly.inference.transforms import Transform
from credibly.model import Linear, Point, Spec
from credibly.priors import Prior
from credibly.resources import in_threads, slices
from credibly.terms import Groups, Operator
from credibly.terms.latents import Basis

TILE = 2048  # rows that are evaluated together
WEAK = 0.01  # the reciprocal sd of a prior that only keeps estimates finite, in typical changes


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that multiply a linear predictor's free coefficients: X = raw @ turn."""

    raw: np.ndarray
    turn: np.ndarray
    offset: np.ndarray
    ridge: np.ndarray  # |ridge @ coefficients| is WEAK times their size in typical changes

    @cached_property
    def X(self) -> np.ndarray:
        return self.raw @ sparse.csc_array(self.turn)


@dataclass(frozen=True, eq=False)
class Problem:
    spec: Spec
    rows: Rows
    weights: np.ndarray
    constant: float = 0.0  # adds to the rows' log likelihood

    @classmethod
    def of(cls, spec: Spec, rows: Rows) -> "Problem":
        """Rows of no weight are left out. Unless the outcome is normal, equal rows are merged."""
        weights = rows.weights
        if not weights.all():
            rows, weights = rows.take(weights > 0), weights[weights > 0]
        codes = None if spec.likelihood.normal_scale else equal_rows(rows)
        if codes is None:
            return cls(spec, rows, weights)
        return cls(
            spec, rows.take(np.unique(codes, return_index=True)[1]), np.bincount(codes, weights)
        )

    def with_sparse_fields(self) -> "Problem":
        """For Markov chains, which a dense `Basis` slows. Only a count of rows allows one."""
        if not any(isinstance(own.block, Basis) for own in self.spec.parameters.blocks):
            return self
        return replace(self, spec=replace(self.spec, defaults=replace(self.spec.defaults, rows=0)))

    @cached_property
    def space(self) -> Transform:
        """The population parameters: all at the top level but the blocks' own."""
        return self.space_of(list(self.spec.parameters.population.values()))

    @cached_property
    def top_level_space(self) -> Transform:
        """The population parameters, then the blocks' own."""
        return self.space_of(self.spec.parameters.top_level)

    def space_of(self, priors: Sequence[Prior]) -> Transform:
        """Thresholds hang from the one that best halves the outcomes, which the data pin down."""
        counts = self.category_counts
        anchor = np.abs(counts.cumsum()[:-1] - counts.sum() / 2).argmin() if len(counts) else 0
        return Transform(priors, self.spec.parameters.ordered, int(anchor))

    @cached_property
    def category_counts(self) -> np.ndarray:
        """The observations in each category of an ordered outcome; none for any other."""
        if not (cuts := len(self.spec.likelihood.thresholds)):
            return np.zeros(0)
        return np.bincount(np.asarray(self.rows.y, int), self.weights, cuts + 1)

    @property
    def effects(self) -> int:
        return sum(int(np.prod(block.shape)) for block, _, _ in self.spec.parameters.blocks)

    @cached_property
    def columns(self) -> tuple[Columns, ...]:
        found = []
        for linear in self.spec.parameters.linears:
            centring = self.spec.defaults.predictors[linear.key].centring
            typical = centring.scales[:, None] * centring.matrix / linear.spread
            matrices, turn = self.rows.matrices[linear.key], linear.uncentring[:, linear.free]
            ridge = WEAK * typical[linear.free] @ turn
            found.append(Columns(matrices.X, turn, matrices.offset, ridge))
        return tuple(found)

    def centred(self, linear: Linear, columns: list[int]) -> np.ndarray:
        return self.rows.matrices[linear.key].X @ linear.uncentring[:, columns]

    @cached_property
    def groups(self) -> tuple[Any, ...]:
        """The rows' share of each block: its `Groups`, or an `Operator`."""
        readings = {
            term: (own.slot, arrays)
            for own in self.spec.parameters.linears
            for term, arrays in zip(own.terms, self.rows.matrices[own.key].arrays, strict=True)
        }
        return tuple(
            Groups.single(self.centred(linear, [*linear.shrinkage.slopes]))
            if block is linear.shrinkage
            else block.share(readings)
            for block, linear, _ in self.spec.parameters.blocks
        )

    @cached_property
    def row_values(self) -> dict[str, np.ndarray]:
        return self.spec.likelihood.row_values(self.rows.y, self.rows.data)

    def inputs(self, point: Point, part: slice = slice(None)) -> dict[str, np.ndarray]:
        """The likelihood's slots and scalars on some rows."""
        parameters, found = self.spec.parameters, {}
        for linear, span, own in zip(
            parameters.linears, parameters.spans, self.columns, strict=True
        ):
            found[linear.slot] = point.top_level[:, span] @ own.X[part].T
            if own.offset[part].any():
                found[linear.slot] += own.offset[part]
        for placed, groups, effects in zip(
            parameters.blocks, self.groups, point.effects, strict=False
        ):
            if isinstance(groups, Operator):
                for slot, matrix in groups.matrices.items():
                    found[slot] += effects.reshape(len(effects), -1) @ matrix[part].T
                continue
            if effects.shape[1] == 1:
                found[placed.linear.slot] += effects[:, 0] @ groups.Z[part].T
                continue
            for column, z in zip(np.moveaxis(effects, 2, 0), groups.Z[part].T, strict=True):
                found[placed.linear.slot] += column.take(groups.codes[part], axis=1) * z
        scalars = point.top_level[:, parameters.scalar_span].T[..., None]
        return found | dict(zip(self.spec.likelihood.scalars, scalars, strict=True))

    @cached_property
    def _tiles(self) -> list[tuple[slice, Callable]]:
        return [
            (
                part,
                summed(
                    self.spec.likelihood,
                    {k: v[:, part] for k, v in self.row_values.items()},
                    self.weights[part],
                ),
            )
            for part in slices(len(self.rows), 1, TILE)
        ]

    def log_likelihood(self, point: Point) -> np.ndarray:
        """The weighted log likelihood of each draw; minus infinity where it is undefined."""
        tiles = self._tiles

        def total(draws: slice) -> np.ndarray:
            some = Point(point.top_level[draws], tuple(effects[draws] for effects in point.effects))
            with np.errstate(all="ignore"):
                parts = (function(self.inputs(some, part)) for part, function in tiles)
                return sum(parts, np.full(len(some.top_level), self.constant))

        parts = slices(len(point.top_level), min(len(self.rows), TILE))
        return defined(np.concatenate(in_threads(total, parts, "Weighing draws")))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """The log of prior times likelihood, without the blocks, at coordinates of `space`."""
        return self.log_likelihood(Point(self.space.constrain(x), ())) + self.space.log_prior(x)


def defined(log_density: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_density), log_density, -np.inf)


def equal_rows(rows: Rows) -> np.ndarray | None:
    """A code that equal rows share, or None if too few are equal to be worth merging."""
    columns = [rows.y, *(values for name, values in rows.data.items() if name != "weights")]
    for matrices in rows.matrices.values():
        columns += [*matrices.X.T, matrices.offset]
        columns += [c for own in matrices.arrays for a in own for c in (a.T if a.ndim > 1 else [a])]
    codes = np.zeros(len(rows), np.int64)
    for column in columns:
        own, values = pd.factorize(np.asarray(column))
        codes, distinct = pd.factorize(codes * len(values) + own)
        if len(distinct) >= 0.9 * len(rows):
            return None
    return codes
