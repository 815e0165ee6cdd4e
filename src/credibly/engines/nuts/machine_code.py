"""Numba's compilers with a cache that can be trusted, and records of arrays passed by address."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, get_args

import numba
import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from credibly.kernels import vectorised
from credibly.machine_code import cached
from credibly.resources import waiting

# The types that a record's fields may have. Arrays are flat.
Float = Annotated[float, np.float64, "scalar"]
Integer = Annotated[int, np.int64, "scalar"]
Floats = Annotated[np.ndarray, np.float64, "array"]
Integers = Annotated[np.ndarray, np.int64, "array"]
Indices = Annotated[np.ndarray, np.uint32, "array"]  # unsigned, so indexing checks no sign

_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(vectorised.__file__)]
_TEXTS = (path.read_bytes() for path in _SOURCES)
_STAMP = sha256(b"".join(text for text in _TEXTS if b"@jit" in text or b"@intrinsic" in text))


def _cached(compiler: Callable, function: Callable) -> Any:
    """Keep machine code on disk, if there is a place to write it.

    Numba notices a change only in a function's own file, and not in those that it calls. It names
    the cache after the function, so the name carries a digest of every file that it could call.
    """
    function.__qualname__ += f"_{_STAMP.hexdigest()[:12]}"
    return cached(compiler, function)


def jit(function: Callable) -> Any:
    # Sums may be reordered, so that loops use vector instructions. Infinities keep their meaning.
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp"}}
    return _cached(partial(numba.njit, **options), function)


def c_function(signature: Any) -> Callable:
    def compiled(function: Callable) -> Any:
        with waiting("Compiling the sampler, once for this installation"):
            return _cached(partial(numba.cfunc, signature), function)

    return compiled


def typed[R](record: type[R], **values: Any) -> R:
    """A named tuple whose fields have been given the types that it declares."""
    fields = {}
    for name, annotation in record.__annotations__.items():
        _, dtype, form = get_args(annotation)
        array = np.array(values[name], dtype).ravel()
        fields[name] = array if form == "array" else array.item()
    return record(**fields)


def addresses(record: Any) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each field's address and length, and the arrays, which must outlive their use."""
    arrays = [np.atleast_1d(field) for field in record]
    return np.array([(array.ctypes.data, array.size) for array in arrays], np.int64), arrays


@intrinsic
def _pointer(typing: Any, address: Any) -> tuple[Any, Callable]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


def reader(record: type) -> Any:
    """A function for compiled code, which rebuilds such a record from its `addresses`."""

    def field(index: int, dtype: type, form: str) -> tuple[Any, Callable]:
        element = numba.from_dtype(np.dtype(dtype))
        if form == "scalar":
            return element, lambda at: carray(_pointer(at[index, 0]), 1, dtype)[0]
        return element[::1], lambda at: carray(_pointer(at[index, 0]), at[index, 1], dtype)

    declared = map(get_args, record.__annotations__.values())
    fields = [field(index, dtype, form) for index, (_, dtype, form) in enumerate(declared)]
    whole = types.BaseTuple.from_types([kind for kind, _ in fields], record)

    @intrinsic
    def read(typing: Any, at: Any) -> tuple[Any, Callable]:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.compile_internal(builder, fetch, kind(at), arguments)
                for kind, fetch in fields
            ]
            return context.make_tuple(builder, whole, values)

        return whole(at), emit

    return read
