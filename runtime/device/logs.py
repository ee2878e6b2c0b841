"""Applies a log of atomic operations to an array in parallel, with the results that its entries give one by one.

An entry's key is the position of its element in C order, from 1. An entry whose key is 0 is empty.
"""

from typing import Any

from adjoin.runtime.device.kernels import grid, kernel, launch
from adjoin.runtime.device.machine import allocating, current
from adjoin.runtime.device.toolkit import cuda


@kernel
def _raise_elements(keys: Any, operands: Any, array: Any) -> None:
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        if keys[i] > 0 and operands[i] == operands[i]:  # the simulator's atomics would not pass over a NaN
            cuda.atomic.max(array, keys[i] - 1, operands[i])


@kernel
def _lower_elements(keys: Any, operands: Any, array: Any) -> None:
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        if keys[i] > 0 and operands[i] == operands[i]:
            cuda.atomic.min(array, keys[i] - 1, operands[i])


@kernel
def _add_in_order(keys: Any, order: Any, operands: Any, sums: Any, before: Any, results: Any, after: Any) -> None:
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        if keys[i] > 0:
            first, last = 0, i
            while first < last:
                middle = (first + last) // 2
                first, last = (middle + 1, last) if keys[middle] < keys[i] else (first, middle)
            total = before[keys[i] - 1] + operands[first] + (sums[i] - sums[first])
            results[order[i]] = total - operands[i]
            if i == len(keys) - 1 or keys[i + 1] != keys[i]:
                after[keys[i] - 1] = total


@kernel
def _exchange_in_order(keys: Any, order: Any, operands: Any, before: Any, results: Any, after: Any) -> None:
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        if keys[i] > 0:
            results[order[i]] = operands[i - 1] if i > 0 and keys[i - 1] == keys[i] else before[keys[i] - 1]
            if i == len(keys) - 1 or keys[i + 1] != keys[i]:
                after[keys[i] - 1] = operands[i]


def apply_extremes(name: str, keys: Any, operands: Any, before: Any, after: Any) -> None:
    """`name` is "max" or "min"."""
    after[...] = before
    chosen = _raise_elements if name == "max" else _lower_elements
    launch(chosen, *grid(keys.size), keys.ravel(), operands.ravel(), after.ravel())


@allocating
def apply_in_order(name: str, keys: Any, operands: Any, before: Any, results: Any, after: Any) -> None:
    """`name` is "add" or "exch", on integers. Each entry's result is what its element held just before it."""
    after[...] = before
    order = current().xp.argsort(keys.ravel(), kind="stable")
    keys, operands, arrays = (
        keys.ravel()[order],
        operands.ravel()[order],
        (before.ravel(), results.ravel(), after.ravel()),
    )
    if name == "add":
        launch(_add_in_order, *grid(keys.size), keys, order, operands, operands.cumsum(dtype=operands.dtype), *arrays)
    else:
        launch(_exchange_in_order, *grid(keys.size), keys, order, operands, *arrays)
