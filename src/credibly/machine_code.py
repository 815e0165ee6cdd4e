"""Numba's machine code, kept on disk where there is a place to write it."""

from collections.abc import Callable
from typing import Any

from credibly.resources import waiting


def cached(compiler: Callable, function: Callable) -> Any:
    """A long wait for the compiler, at the function's first call, says what it is for."""
    try:
        compiled = compiler(cache=True)(function)
    except (RuntimeError, OSError):
        compiled = compiler(cache=False)(function)
    compiled.compile = waiting("Compiling, once for this installation")(compiled.compile)
    return compiled
