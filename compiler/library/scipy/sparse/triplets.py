"""Sparse matrices as three vectors: `data`, `row` and `col`. Entries in the same place add up.

Every index is known to be in range. Which entries are stored never depends on a real value, since an entry that
happens to be zero still has a derivative.
"""

import operator
from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import Index, allocate, at, build, put


def gathered(values: Any, positions: Any) -> Any:
    return build(positions.shape, lambda k: at(values, (at(positions, k),)), values.dtype)


def summed(values: Any, positions: Any, count: Any) -> Any:
    """For each of `count` positions, the sum of the values that have it."""
    total = allocate((count,), values.dtype, True)
    for k in range(len(positions)):
        put(total, (at(positions, (k,)),), at(values, (k,)), True)
    return total


def pointers(keys: Any, count: Any) -> Any:
    """Where the run of each key below `count` would start if they were sorted, and where the last would end."""
    starts = allocate((count + 1,), np.int64, True)
    for k in range(len(keys)):
        put(starts, (at(keys, (k,)) + 1,), 1, True)
    return np.cumsum(starts)


def grouped(keys: Any, count: Any) -> Any:
    """A stable counting sort: the permutation, and the pointers into it."""
    starts, order = pointers(keys, count), allocate(keys.shape, np.int64)
    free = starts.copy()
    for k in range(len(keys)):
        key = at(keys, (k,))
        place = at(free, (key,))
        put(order, (place,), k)
        put(free, (key,), place + 1)
    return order, starts


def ordering(row: Any, col: Any, shape: Index) -> Any:
    """The stable permutation that sorts by row, and then by column."""
    by_column = grouped(col, shape[1])[0]
    return gathered(by_column, grouped(gathered(row, by_column), shape[0])[0])


def places(row: Any, col: Any, shape: Index) -> Any:
    """The number of each entry's place, and the rows and columns of the distinct places, in order."""
    order, count, last_row, last_col = ordering(row, col, shape), 0, -1, -1
    numbers, rows, cols = allocate(row.shape, np.int64), allocate(row.shape, np.int64), allocate(row.shape, np.int64)
    for position in range(len(order)):
        k = at(order, (position,))
        i, j = int(at(row, (k,))), int(at(col, (k,)))
        if i != last_row or j != last_col:
            put(rows, (count,), i)
            put(cols, (count,), j)
            count, last_row, last_col = count + 1, i, j
        put(numbers, (k,), count - 1)
    return numbers, rows[:count].copy(), cols[:count].copy()


def merged(data: Any, row: Any, col: Any, shape: Index) -> Any:
    """In order, and with one entry for each place."""
    numbers, rows, cols = places(row, col, shape)
    return summed(data, numbers, len(rows)), rows, cols


def looked_up(data: Any, row: Any, col: Any, shape: Index, rows: Any, cols: Any) -> Any:
    """The elements at these rows and columns."""
    numbers, distinct, _ = places(np.concatenate((row, rows)), np.concatenate((col, cols)), shape)
    return gathered(summed(data, numbers[: len(row)], len(distinct)), numbers[len(row) :])


def matches(left: Any, right: Any, count: Any) -> Any:
    """Every i and j for which `left[i] == right[j]`, as two vectors. The keys are below `count`."""
    order, starts = grouped(right, count)
    total, filled = max(int(np.sum(gathered(starts[1:] - starts[:-1], left))), 0), 0
    first, second = allocate((total,), np.int64), allocate((total,), np.int64)
    for i in range(len(left)):
        key = at(left, (i,))
        for position in range(at(starts, (key,)), at(starts, (key + 1,))):
            put(first, (filled,), i)
            put(second, (filled,), at(order, (position,)))
            filled += 1
    return first, second


def times(data: Any, row: Any, col: Any, height: Any, x: Any, multiply: Any = operator.mul) -> Any:
    """The product with a dense vector or matrix."""
    result = allocate((height, *x.shape[1:]), np.result_type(data, x), True)
    for k in range(len(row)):
        i, j, entry = at(row, (k,)), at(col, (k,)), at(data, (k,))
        if x.ndim == 1:
            put(result, (i,), multiply(entry, at(x, (j,))), True)
        else:
            for column in range(x.shape[1]):
                put(result, (i, column), multiply(entry, at(x, (j, column))), True)
    return result


def to_dense(data: Any, row: Any, col: Any, shape: Index) -> Any:
    result = allocate(shape, data.dtype, True)
    for k in range(len(row)):
        put(result, (at(row, (k,)), at(col, (k,))), at(data, (k,)), True)
    return result


def from_dense(a: Any) -> Any:
    if a.dtype.kind in "fc":
        return a.flatten(), np.repeat(np.arange(a.shape[0]), a.shape[1]), np.tile(np.arange(a.shape[1]), a.shape[0])
    row, col = np.nonzero(a)
    return a[row, col], row, col
