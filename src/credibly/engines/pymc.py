"""The PyMC engine: nutpie's public interface on the PyMC model. It serves every model."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from credibly.engines import chains, direct
from credibly.engines.chains import Chains, Settings
from credibly.engines.contract import Draws, Request, Result, unknown_term
from credibly.inference.approximation import Approximation
from credibly.inference.latent.laplace import Mode
from credibly.inference.problem import Problem, defined
from credibly.kernels import COMPILING, Tensor
from credibly.model import Point, Variable, graph
from credibly.resources import waiting
from credibly.terms.declaring import Graph

OPTIONS = chains.OPTIONS
TUNE = 500
STARTS = 64  # points about a mode, of which each chain picks one


def objection(problem: Problem, automatic: bool = False) -> str | None:
    return None


def sample(problem: Problem, request: Request) -> Result:
    parameters, searched = problem.spec.parameters, not unknown_term(problem.spec)
    latent = any(term.effects for term in parameters.others)  # such as a series, with a funnel
    accept = 0.97 if latent else 0.9 if parameters.blocks else 0.8
    settings = Settings(TUNE, accept).as_requested(request)
    beginnings = [] if searched else direct.beginnings(problem, STARTS, request.rng)
    target = problem_target(problem, searched or bool(beginnings))
    if not searched:
        targets = [replace(target, starts=own, log_mass=mass) for own, mass in beginnings]
        return chains.sample(targets or [target], parameters.variables, request, settings)

    def target_at(mode: Mode) -> _Target:
        return replace(target, starts=around(problem, mode, request.rng), log_mass=mode.log_mass)

    return chains.from_modes(problem, target_at, request, settings)


def around(problem: Problem, mode: Mode, rng: np.random.Generator) -> Draws:
    """Starting values about a mode. Some lie close to it, in case the rest are impossible."""
    parameters, peak = problem.spec.parameters, mode.top_level
    steps = rng.uniform(-1, 1, (STARTS, len(peak.centre))) * rng.choice([1, 1, 0.1], (STARTS, 1))
    top = problem.top_level_space.constrain(peak.centre + steps @ peak.root.T)
    shapes = [placed.block.shape for placed in parameters.blocks]
    ends = np.cumsum([np.prod(shapes[index]) for index in mode.order], dtype=int)
    flat = dict(zip(mode.order, np.split(mode.effects, ends), strict=False))
    effects = (np.tile(flat[k].reshape(shape), (STARTS, 1, 1)) for k, shape in enumerate(shapes))
    return parameters.report(Point(top, tuple(effects)))


@dataclass(frozen=True)
class _Program:
    """A PyMC model whose numbers can be replaced. Those that compile to the same code are equal."""

    structure: Hashable
    searched: bool  # whether chains start from given values
    model: pm.Model = field(compare=False)
    held: list[Tensor] = field(compare=False)  # those that the density uses
    variables: dict[Variable, Tensor] = field(compare=False)
    lock: Any = field(compare=False, default_factory=threading.Lock)  # over the shared variables

    @cached_property
    def free(self) -> dict[Variable, Tensor]:
        return {v: rv for v, rv in self.variables.items() if rv in self.model.rvs_to_values}

    @cached_property
    def starts(self) -> dict[str, Tensor]:
        shapes = {v.name: (STARTS, len(v.labels))[: 1 + len(v.dims)] for v in self.variables}
        return {name: pytensor.shared(np.zeros(own), shape=own) for name, own in shapes.items()}

    def set(self, numbers: list[np.ndarray], starts: Draws) -> None:
        for shared, value in zip(self.held, numbers, strict=True):
            shared.set_value(value, borrow=True)
        for name, value in starts.items():
            self.starts[name].set_value(value)

    @cached_property
    def compiled(self) -> Any:
        import nutpie  # it is slow to import

        options = {}
        if self.searched:
            pick = pm.DiscreteUniform.dist(0, STARTS - 1)
            given = {rv: self.starts[v.name][pick] for v, rv in self.free.items()}
            options = {"initial_points": given, "jitter_rvs": set()}
        with COMPILING, waiting("Compiling the PyMC model"):
            return nutpie.compile_pymc_model(self.model, **options)

    @cached_property
    def coordinates(self) -> list[Tensor]:
        """Each variable's unconstrained value. Side by side they are w."""
        return [self.model.rvs_to_values[rv] for rv in self.free.values()]

    @cached_property
    def log_density(self) -> Any:
        with COMPILING:
            return self.model.compile_fn(self.model.logp(), inputs=self.coordinates, point_fn=False)


@lru_cache(maxsize=8)
def _first_alike(program: _Program) -> _Program:
    return program


def problem_target(problem: Problem, searched: bool) -> "_Target":
    spec = problem.spec
    rows = replace(problem.rows, data={**problem.rows.data, "weights": problem.weights})
    build = partial(graph.build, spec, rows)
    target = target_of(build, spec.parameters.variables, spec.likelihood, searched)
    return replace(target, constant=problem.constant)


def target_of(
    build: Callable[[Graph], pm.Model],
    variables: Sequence[Variable],
    likelihood: Hashable,
    searched: bool = False,
) -> "_Target":
    """The first program that had the structure of the model built, with this one's numbers."""
    declared = Graph(replaceable=True)
    with COMPILING:
        model = build(declared)
        nodes = list(ancestors([model.logp()]))
    held = [node for node in nodes if node in declared.held]
    structure = likelihood, tuple(declared.values), _structure(nodes)
    tensors = {variable: declared.values[variable.name] for variable in variables}
    program = _first_alike(_Program(structure, searched, model, held, tensors))
    return _Target(program, [shared.get_value(borrow=True) for shared in held])


def _structure(nodes: list[Tensor]) -> Hashable:
    """All that compiled code depends on: a graph's operations, types, names and constants."""
    places = {variable: place for place, variable in enumerate(nodes)}

    def origin(variable: Tensor) -> Hashable:
        if variable.owner:
            return str(variable.owner.op), *(places[part] for part in variable.owner.inputs)
        return variable.signature() if isinstance(variable, Constant) else variable.name

    return tuple((variable.type, origin(variable)) for variable in places)


@dataclass
class _Target:
    """A `chains.Target` in the PyMC model's own unconstrained coordinates."""

    program: _Program
    numbers: list[np.ndarray]
    constant: float = 0.0  # of the log likelihood, which the graph leaves out
    starts: Draws = field(default_factory=dict)
    log_mass: float = 0.0
    shapes: list[tuple[int, ...]] = field(default_factory=list)  # of the parts of w

    def chains(self, request: Request, settings: Settings) -> Chains:
        program = self.program
        with program.lock:
            program.set(self.numbers, self.starts)
            numbers = {shared.name: shared.get_value(borrow=True) for shared in program.held}
            model = program.compiled.with_data(**numbers)
            trace = chains.run_nutpie(
                model,
                request,
                settings,
                # Slow mixing mostly comes from ridges, which a diagonal mass matrix cannot follow.
                adaptation="low_rank" if settings.thin > 1 else "diag",
                store_unconstrained=True,
                save_warmup=False,
            )
        groups = [group for group in ("posterior", "unconstrained_posterior") if group in trace]
        drawn = {name: v.values for group in groups for name, v in trace[group].data_vars.items()}

        def kept(name: str) -> np.ndarray:
            return drawn[name][:, :: settings.thin].reshape(request.size, *drawn[name].shape[2:])

        parts = [kept(value.name) for value in program.coordinates]
        self.shapes = [part.shape[1:] for part in parts]
        stats = chains.thinned_stats(lambda name: trace["sample_stats"][name].values, settings.thin)
        stats["lp"] = stats["lp"] + self.constant
        values = {variable.name: kept(rv.name) for variable, rv in program.variables.items()}
        return Chains(np.column_stack(parts), values, stats)

    def _parts(self, w: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([np.prod(shape) for shape in self.shapes], dtype=int)
        return np.split(w, ends[:-1], axis=1)

    def log_density(self, w: np.ndarray) -> np.ndarray:
        with self.program.lock:
            self.program.set(self.numbers, self.starts)
            points = (
                map(np.reshape, own, self.shapes) for own in zip(*self._parts(w), strict=True)
            )
            densities = [self.program.log_density(*point) for point in points]
        return defined(np.array(densities) + self.constant)

    def position(self, w: np.ndarray) -> np.ndarray:
        pairs = zip(self.program.free, self._parts(w), strict=True)
        return np.hstack([part for variable, part in pairs if not variable.varying])

    def peak(self, w: np.ndarray) -> Approximation:
        x = self.position(w)
        return Approximation(x.mean(axis=0), np.diag(x.std(axis=0)), self.log_mass)
