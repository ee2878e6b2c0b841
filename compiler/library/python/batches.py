"""`adjoin.vmap` inside traced code: a loop over the members. `frontend.extensions.batches` takes structures apart."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import allocate, dtype_of, same_extent
from adjoin.runtime.errors import AdjoinError


def member(array: Any, axis: int, k: int) -> Any:
    """A copy shares its memory with no other argument, so the function may write to it."""
    part = np.moveaxis(array, axis, 0)[k]
    return part.copy() if array.ndim > 1 else part


def stacked(results_of: Any, count: int, unequal: str) -> Any:
    """`results_of(k)` gives a tuple of numbers and arrays. The first member's tell the shapes."""
    first = results_of(0)
    stacks = tuple(allocate((count, *np.shape(each)), dtype_of(each)) for each in first)
    _put(stacks, 0, first, unequal)
    for k in range(1, count):
        _put(stacks, k, results_of(k), unequal)
    return stacks


def _put(stacks: Any, k: int, results: Any, unequal: str) -> None:
    for stack, result in zip(stacks, results):
        for wanted, extent in zip(stack.shape[1:], np.shape(result)):
            same_extent(wanted, extent, unequal)
        stack[k] = result


def placed(stack: Any, axis: int) -> Any:
    return stack if axis == 0 else np.ascontiguousarray(np.moveaxis(stack, 0, axis))


def shared(stack: Any, unequal: str) -> Any:
    if np.any((stack != stack[0]) & (stack == stack)):
        raise AdjoinError(unequal)
    return stack[0]
