"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import as_shape, axis_tuple, merged, others, picked, unit, whole
from adjoin.compiler.library.base.core import allocate, at, build, indices, primitive, put, same_extent, stretched, view
from adjoin.compiler.library.base.registry import implements

NOT_SQUARE = "All dimensions of input must be of equal length"


@implements(np.diagonal, method="diagonal", c_ordered=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = np.asarray(a)
    axes = axis_tuple((axis1, axis2), a.ndim)
    (rows, columns), rest = picked(a.shape, axes), others(a.ndim, axes)
    row, column = max(-whole(offset), 0), max(whole(offset), 0)
    shape = (*picked(a.shape, rest), max(min(rows - row, columns - column), 0))
    step = tuple([int(axis in axes) for axis in range(a.ndim)])
    return view(a, merged(axes, (row, column), (0,) * len(rest)), shape, [*[unit(a.ndim, k) for k in rest], step])


@implements(np.linalg.diagonal, c_ordered=True)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return diagonal(x, offset, -2, -1)


@implements(np.trace, method="trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag, c_ordered=True)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = np.asarray(v), whole(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    row, column = max(-k, 0), max(k, 0)
    result = allocate(as_shape((len(v) + abs(k),) * 2), v.dtype, True)
    for (i,) in indices(v.shape):
        put(result, (row + i, column + i), at(v, (i,)))
    return result


@implements(np.diagflat, c_ordered=True)
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(np.asarray(v).flatten(), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    for extent in a.shape[1:] if a.ndim > 2 else ():
        same_extent(extent, len(a), NOT_SQUARE)
    values, columns = np.asarray(val).flatten(), a.shape[1]
    count = len(a) - len(a) // (columns + 1) if wrap else min(len(a), columns)
    for k in range(count if len(values) else 0):
        # A diagonal that wraps starts again after a row's gap.
        row, column = (k + k // columns, k % columns) if wrap else (k, k)
        put(a, (row, *(column,) * (a.ndim - 1)), at(values, (k % len(values),)))


@implements(np.tri, c_ordered=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    shape = max(whole(N), 0), max(whole(N if M is None else M), 0)
    return build(shape, lambda index: index[1] - index[0] <= k, dtype)


def _triangle(m: Any, keeps: Any) -> Any:
    """`keeps` takes the number of a diagonal. A vector stands for a square matrix of such rows."""
    m = np.asarray(m)
    m = stretched(m, m.shape * 2) if m.ndim == 1 else m
    zero = m.dtype.type(0)
    return build(m.shape, lambda i: primitive("select", keeps(i[-1] - i[-2]), at(m, i), zero), m.dtype)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    return _triangle(m, lambda offset: offset <= k)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    return _triangle(m, lambda offset: offset >= k)


@implements(np.vander, c_ordered=True)
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    x = np.asarray(x)
    if x.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    shape, dtype = as_shape((len(x), len(x) if N is None else N)), np.result_type(x, np.int64)
    result = allocate(shape, dtype)
    for row in range(len(x)):
        power = dtype.type(1)
        for k in range(shape[1]):
            put(result, (row, k if increasing else shape[1] - 1 - k), power)
            power = power * at(x, (row,))
    return result


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (np.arange(n),) * ndim


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    for extent in arr.shape[1:]:
        same_extent(extent, len(arr), NOT_SQUARE)
    return diag_indices(len(arr), arr.ndim)


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, bool))


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~tri(n, m, whole(k) - 1, bool))


@implements(np.tril_indices_from)
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return tril_indices(rows, k, columns)


@implements(np.triu_indices_from)
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    rows, columns = arr.shape
    return triu_indices(rows, k, columns)
