"""What every engine is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr

from credibly.inference.problem import Problem
from credibly.model import Parameters, Point, Spec
from credibly.terms.block import Field
from credibly.terms.term import Draws, Term


@dataclass(frozen=True)
class Request:
    draws: int
    chains: int
    rng: np.random.Generator
    options: Mapping[str, Any] = field(default_factory=dict)
    evidence: bool = False  # whether the result must have `log_evidence`, even at a cost
    effects: bool = True  # if not, a block's effects may come back with no levels

    @property
    def size(self) -> int:
        return self.draws * self.chains


@dataclass(frozen=True)
class Result:
    point: Point | Draws  # chain after chain; read it through `report`
    stats: dict[str, np.ndarray]  # a number for each draw
    attrs: dict[str, Any]  # numbers and text for the fit's attributes
    warnings: tuple[str, ...] = ()
    groups: dict[str, xr.Dataset] = field(default_factory=dict)

    def report(self, parameters: Parameters) -> Draws:
        """The draws by variable name, whichever form the engine gave them in."""
        return parameters.report(self.point) if isinstance(self.point, Point) else self.point


def unknown_term(spec: Spec, known: tuple[type, ...] = ()) -> str | None:
    """Why only the PyMC model can serve, if a term is neither a block nor of a `known` kind."""
    return _first_unknown(spec.parameters.others, known)


def unknown_field(spec: Spec, known: tuple[type, ...]) -> str | None:
    """The same for blocks whose levels depend on each other."""
    return _first_unknown([b for b, _, _ in spec.parameters.blocks if isinstance(b, Field)], known)


def _first_unknown(terms: Sequence[Term], known: tuple[type, ...]) -> str | None:
    unknown = [term for term in terms if not isinstance(term, known)]
    return f"it does not know the term {unknown[0].source}" if unknown else None


class Engine(Protocol):
    """An engine is a module with these names.

    If it restates `Field`, or kinds of term that are not blocks, it lists those classes in `KNOWS`.
    """

    @property
    def OPTIONS(self) -> tuple[str, ...]:
        """The keywords of `Model.fit` that it reads."""

    def objection(self, problem: Problem, automatic: bool = False) -> str | None:
        """Why it cannot serve this model or, if `automatic`, should be passed over; or None."""

    def sample(self, problem: Problem, request: Request) -> Result:
        """Draws from the posterior. Raises `CheckFailed` if they cannot be trusted."""
