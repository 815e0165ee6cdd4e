"""The grid engine: prior times likelihood at each point of a grid, normalised."""

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from credibly.engines.contract import Request, Result
from credibly.engines.quadratic import log_density
from credibly.errors import CheckFailed, ModelError, unknown
from credibly.inference.latent.laplace import Mode
from credibly.inference.modes import starts
from credibly.inference.modes.cautions import cautions
from credibly.inference.problem import Problem
from credibly.model import Point, escape
from credibly.model.review import warn_of_link_scale

OPTIONS = ("grid",)
POINTS = {1: 501, 2: 151, 3: 51, 4: 25}  # along each automatic axis, by the number of parameters
MOST_POINTS = 5_000_000
EDGE = 1e-5  # the share of the mass at which an automatic axis may end


def objection(problem: Problem, automatic: bool = False) -> str | None:
    parameters = problem.spec.parameters
    if parameters.blocks or parameters.thresholds or len(problem.space) > max(POINTS):
        return f"a grid serves at most {max(POINTS)} parameters, with no groups or thresholds"
    return "it is approximate" if automatic else None


class _Grid:
    """Axes of the user's own points, which are reported values, and of automatic cells.

    Automatic cells are evenly spaced in the engines' coordinates, where the intercept is centred.
    """

    def __init__(self, problem: Problem, given: dict[int, np.ndarray]) -> None:
        self.problem, self.given, size = problem, given, len(problem.space)
        parameters = problem.spec.parameters
        self.to_axes = np.eye(size)
        for linear, span in zip(parameters.linears, parameters.spans, strict=True):
            for index in set(given) & set(range(size)[span]):
                self.to_axes[index, span] = linear.uncentring[
                    linear.free[index - span.start], linear.free
                ]
        self.automatic = [index for index in range(size) if index not in given]
        self.edges = np.zeros((POINTS[size] + 1, size))

    def span(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.edges = np.linspace(lower, upper, len(self.edges))

    def axes(self) -> list[np.ndarray]:
        middles = self.problem.space.constrain((self.edges[1:] + self.edges[:-1]) / 2)
        return [self.given.get(index, middle) for index, middle in enumerate(middles.T)]

    def values(self, on_axes: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.to_axes, on_axes.T).T

    def weigh(self) -> tuple[np.ndarray, np.ndarray]:
        """The log density and the probability at each point."""
        mesh = np.stack(np.meshgrid(*self.axes(), indexing="ij"), axis=-1)
        density = log_density(self.problem, self.values(mesh.reshape(-1, mesh.shape[-1])))
        if np.isinf(density).all():
            raise CheckFailed("prior times likelihood is zero at every point of the grid")
        mass = np.exp(density - density.max()).reshape(mesh.shape[:-1])
        widths = np.abs(np.diff(self.problem.space.constrain(self.edges), axis=0))
        for index in self.automatic:
            np.moveaxis(mass, index, -1)[...] *= widths[:, index]
        return density, mass / mass.sum()

    def cover(self, modes: list[Mode]) -> tuple[np.ndarray, np.ndarray]:
        """Weigh a grid around the modes, widening it until little mass lies at its ends."""
        reach = [
            (m.centre + side * 5.5 * np.linalg.norm(m.root, axis=1))
            for m in modes
            for side in (-1, 1)
        ]
        lower, upper = np.min(reach, axis=0), np.max(reach, axis=0)
        for _ in range(8):
            self.span(lower, upper)
            density, mass = self.weigh()
            ends = np.zeros((2, len(lower)), bool)
            for index in self.automatic:
                ends[:, index] = [mass.take(end, index).sum() > EDGE for end in (0, -1)]
            if not ends.any():
                break
            lower, upper = (
                lower - ends[0] * (upper - lower) / 4,
                upper + ends[1] * (upper - lower) / 4,
            )
        return density, mass

    def draw(self, picks: tuple[np.ndarray, ...], rng: np.random.Generator) -> np.ndarray:
        """The picked points. In an automatic cell, a draw lies anywhere."""
        cells = np.column_stack(picks) + rng.random((len(picks[0]), len(picks)))
        on_axes = self.problem.space.constrain(
            self.edges[0] + cells * (self.edges[1] - self.edges[0])
        )
        for index, points in self.given.items():
            on_axes[:, index] = points[picks[index]]
        return self.values(on_axes)


def sample(problem: Problem, request: Request) -> Result:
    grid = _Grid(problem, _given(problem, request.options.get("grid")))
    warnings: tuple[str, ...] = ()
    if grid.automatic:
        pooled = starts.pool(problem)
        modes = starts.modes(problem, pooled)
        density, mass = grid.cover(modes)
        warnings = cautions(problem, pooled, modes)
    else:
        density, mass = grid.weigh()
    picks = request.rng.choice(mass.size, request.size, p=mass.ravel())
    point = Point(grid.draw(np.unravel_index(picks, mass.shape), request.rng), ())
    parameters = problem.spec.parameters
    centred = [own.centred[column] for own in parameters.linears for column in own.free]
    names = [
        escape(name)
        + "_centered" * bool(index in grid.automatic and centred[index : index + 1] == [True])
        for index, name in enumerate(parameters.population)
    ]
    table = xr.Dataset({"probability": (names, mass)}, dict(zip(names, grid.axes(), strict=True)))
    attrs = {"approximate": f"a grid of {mass.size:,} points"}
    return Result(point, {"lp": density[picks]}, attrs, warnings, {"grid": table})


def _given(problem: Problem, grid: object) -> dict[int, np.ndarray]:
    names, found = list(problem.spec.parameters.population), {}
    if not isinstance(grid, Mapping | None):
        raise ModelError("grid is a dict of points, such as {'Intercept': [0, 0.25, 0.5]}.")
    for name, points in (grid or {}).items():
        if name not in names:
            raise unknown("parameter for the grid", name, names)
        try:
            axis = np.asarray(points, dtype=float)
        except (TypeError, ValueError):
            axis = np.zeros(0)
        if (
            axis.ndim != 1
            or not len(axis)
            or not np.isfinite(axis).all()
            or len(np.unique(axis)) < len(axis)
        ):
            raise ModelError(f"The grid for {name} must be a list of distinct, finite numbers.")
        if name == "Intercept" and axis.min() >= 0 and axis.max() <= 1:
            warn_of_link_scale(problem.spec, "A grid from 0 to 1")
        found[names.index(name)] = axis
    size = math.prod(len(found.get(k, range(POINTS[len(names)]))) for k in range(len(names)))
    if size > MOST_POINTS:
        raise ModelError(f"The grid has {size:,} points; the limit is {MOST_POINTS:,}. Use fewer.")
    return found
