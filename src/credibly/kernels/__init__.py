"""Elementwise PyTensor graphs: simplify them, differentiate them, and run them on NumPy arrays."""

from credibly.kernels.kernel import COMPILING, Kernel, Values
from credibly.kernels.rewrites import Tensor, checked_by_element
from credibly.kernels.ufuncs import softplus
from credibly.kernels.variables import is_drawn, sized

__all__ = [
    "COMPILING",
    "Kernel",
    "Tensor",
    "Values",
    "checked_by_element",
    "is_drawn",
    "sized",
    "softplus",
]
