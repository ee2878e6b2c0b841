"""Applies a log of atomic operations to an array in parallel, with the results that its entries give one by one.

An entry's key is the position of its element in C order, from 1. An empty entry has 0 for its key and its operand.
"""

from typing import Any

from adjoin.runtime.device.kernels import grid, kernel, launch
from adjoin.runtime.device.memory import copy_to, empty, reshape
from adjoin.runtime.device.scans import scan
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


@cuda.jit(device=True)
def _first_from(keys: Any, low: int, high: int, key: int) -> int:
    """The place of the first key that is at least this one, in a range where they are sorted."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low


@kernel
def _merge(width: int, keys: Any, order: Any, operands: Any, new_keys: Any, new_order: Any, new_operands: Any) -> None:
    """Merges each pair of sorted runs. `order` has where each entry first was, unless this is the first round."""
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        start = i - i % (2 * width)
        middle, stop = min(start + width, len(keys)), min(start + 2 * width, len(keys))
        if i < middle:
            place = i - middle + _first_from(keys, middle, stop, keys[i])
        else:
            place = i - middle + _first_from(keys, start, middle, keys[i] + 1)
        new_keys[place], new_order[place], new_operands[place] = keys[i], order[i] if width > 1 else i, operands[i]


@kernel
def _add_to_one(operands: Any, sums: Any, before: Any, results: Any, after: Any) -> None:
    for i in range(cuda.grid(1), len(sums), cuda.gridsize(1)):
        results[i] = before[0] + sums[i] - operands[i]
        if i == len(sums) - 1:
            after[0] = before[0] + sums[i]


@kernel
def _add_in_order(keys: Any, order: Any, operands: Any, sums: Any, before: Any, results: Any, after: Any) -> None:
    for i in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        if keys[i] > 0:
            first = _first_from(keys, 0, i, keys[i])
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


def _flat(array: Any) -> Any:
    return reshape(array, (array.size,))


def _copy(array: Any) -> Any:
    copy = empty(array.shape, array.dtype)
    copy_to(array, copy)
    return copy


def _sorted(keys: Any, operands: Any) -> list[Any]:
    """The keys in order, where each came from, and their operands. The sort is stable."""
    entries, width = [keys, keys, operands], 1
    while width == 1 or width < len(keys):
        merged = [empty(each.shape, each.dtype) for each in entries]
        launch(_merge, *grid(len(keys)), width, *entries, *merged)
        entries, width = merged, 2 * width
    return entries


def _sums(operands: Any) -> Any:
    sums = empty(operands.shape, operands.dtype)
    scan("add", operands, sums)
    return sums


def apply_extremes(name: str, keys: Any, operands: Any, before: Any, after: Any) -> None:
    """`name` is "max" or "min"."""
    copy_to(before, after)
    chosen = _raise_elements if name == "max" else _lower_elements
    launch(chosen, *grid(keys.size), _flat(keys), _flat(operands), _flat(after))


def apply_in_order(name: str, keys: Any, operands: Any, before: Any, results: Any, after: Any) -> None:
    """`name` is "add" or "exch", on integers. Each entry's result is what its element held just before it."""
    copy_to(before, after)
    if not keys.size:
        return
    keys, operands, *arrays = map(_flat, (keys, operands, _copy(before), results, after))
    if name == "exch":
        launch(_exchange_in_order, *grid(len(keys)), *_sorted(keys, operands), *arrays)
    elif before.size == 1:  # a single counter needs no sort
        launch(_add_to_one, *grid(len(keys)), operands, _sums(operands), *arrays)
    else:
        keys, order, operands = _sorted(keys, operands)
        launch(_add_in_order, *grid(len(keys)), keys, order, operands, _sums(operands), *arrays)
