"""Simulation-based calibration of each term, family and engine. Each module lists its `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    model: Callable  # takes nothing, and returns the Model
    options: dict = field(default_factory=dict)  # for `calibrate`, such as its method
    exact: bool = True  # an approximate engine's row only shows how far off it is
