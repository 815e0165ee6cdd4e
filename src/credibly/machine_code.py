"""Numba's machine code, kept on disk where there is a place to write it."""

from collections.abc import Callable
from typing import Any


def cached(compiler: Callable, function: Callable) -> Any:
    try:
        return compiler(cache=True)(function)
    except (RuntimeError, OSError):
        return compiler(cache=False)(function)
