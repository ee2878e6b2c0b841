"""Example arguments, made from annotations and from Numba's types."""

import typing
from typing import Any

import numba
import numpy as np
from numba.np.numpy_support import as_dtype

EXAMPLE_EXTENT = 5
NUMPY_NUMBERS = [np.dtype(code).type for code in "?bhilqBHILQfdFD"]


def example_of(kind: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        items = tuple(map(example_of, parts))
        return None if any(item is None for item in items) else items
    if origin is np.ndarray and len(parts) == 2:
        shape, number = example_of(parts[0]), example_of(next(iter(typing.get_args(parts[1])), None))
        return None if not shape or number is None else np.full((EXAMPLE_EXTENT,) * len(shape), number)
    if isinstance(kind, numba.types.Array):
        return np.ones((EXAMPLE_EXTENT,) * kind.ndim, as_dtype(kind.dtype), "F" if kind.layout == "F" else "C")
    if isinstance(kind, numba.types.BaseTuple):
        return tuple(map(example_of, kind))
    if isinstance(kind, (numba.types.Number, numba.types.Boolean)):
        value = as_dtype(kind).type(1)
        return value if value.dtype.char in "fF" else value.item()
    return kind(1) if isinstance(kind, type) and kind in (bool, int, float, complex, *NUMPY_NUMBERS) else None
