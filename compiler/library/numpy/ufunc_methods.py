"""The methods of binary ufuncs. `at` is the front end's."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, deliver, in_range, replaced
from adjoin.compiler.library.base.core import Index, at, build, dtype_of, indices, static, stretched
from adjoin.compiler.library.base.registry import method_of
from adjoin.compiler.library.numpy.reductions import (
    as_rows,
    over,
    reduced_axes,
    running,
    summed_type,
    through_out,
    with_axes,
)


@method_of(np.ufunc, "outer")
def outer(ufunc: Any, A: Any, B: Any, /, **options: Any) -> Any:
    A, B = np.asarray(A), np.asarray(B)
    return ufunc(A[(..., *(None,) * B.ndim)], B, **options)


def _operand(ufunc: Any, array: Any, dtype: Any, out: Any) -> Any:
    """The array in the type that the ufunc folds in."""
    array = np.asarray(array)
    if dtype is not None or ufunc is np.add or ufunc is np.multiply:
        return np.asarray(array, summed_type(array.dtype, dtype, out))
    one = np.result_type(array, array if out is None else out).type(1)
    return np.asarray(array, dtype_of(ufunc(one, one)))


def _fold(ufunc: Any, total: Any, element: Any, start: Any, stop: Any) -> Any:
    for k in range(start, stop):
        total = ufunc(total, element((k,)))
    return total


@method_of(np.ufunc, "reduce")
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _operand(ufunc, array, dtype, out)
    axes = reduced_axes(axis, a.ndim)
    if ufunc is np.add or ufunc is np.multiply:
        whole = np.sum if ufunc is np.add else np.prod
        return whole(a, axes, a.dtype, out, keepdims, ufunc.identity if initial is None else initial, where)
    if ufunc is np.maximum or ufunc is np.minimum:
        return (np.max if ufunc is np.maximum else np.min)(a, axes, out, keepdims, initial, where)
    if len(axes) > 1 and ufunc.identity is None and ufunc is not np.fmax and ufunc is not np.fmin:
        raise ValueError("this reduction is not reorderable, so at most one axis may be specified")
    start, rows = ufunc.identity if initial is None else in_range(initial, a.dtype), as_rows(a, axes)
    if start is None and (where is not True or rows.shape[-1] == 0):
        raise ValueError("a reduction that has no identity needs initial= for no elements, and with where=")

    def one(shape: Index, element: Any) -> Any:
        if start is None:
            return _fold(ufunc, through_out(element((0,)), a.dtype, out), element, 1, shape[0])
        return _fold(ufunc, through_out(start, a.dtype, out), element, 0, shape[0])

    def masked(index: Index) -> Any:
        total = through_out(start, a.dtype, out)
        for k in range(rows.shape[-1]):
            if at(mask, (*index, k)):
                total = ufunc(total, at(rows, (*index, k)))
        return total

    if where is True:
        result = over(rows, -1, False, one, a.dtype)
    else:
        mask = as_rows(stretched(where, a.shape), axes)
        result = build(rows.shape[:-1], masked, a.dtype) if rows.ndim > 1 else masked(())
    return deliver(with_axes(result, axes, a.ndim) if static(keepdims) else result, out)


@method_of(np.ufunc, "accumulate")
def accumulate(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = _operand(ufunc, array, dtype, out)
    if a.ndim == 0:
        raise TypeError("cannot accumulate on a scalar")
    return deliver(running(ufunc, a, axis, a.dtype), out)


def _starts(starts: Any, extent: Any) -> Any:
    starts = np.asarray(starts)
    if starts.ndim != 1 or starts.dtype.kind not in "iu":
        raise TypeError("the indices of reduceat must be a sequence of integers")
    for index in indices(starts.shape):
        if not 0 <= int(at(starts, index)) < extent:
            raise IndexError("index out of bounds in reduceat")
    return starts


@method_of(np.ufunc, "reduceat")
def reduceat(ufunc: Any, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = _operand(ufunc, array, dtype, out)
    axis = axis_index(axis, a.ndim)
    starts = _starts(indices, a.shape[axis])

    def one(index: Index) -> Any:
        def element(position: Index) -> Any:
            return at(a, replaced(index, axis, *position))

        first = int(at(starts, (index[axis],)))
        stop = int(at(starts, (index[axis] + 1,))) if index[axis] + 1 < len(starts) else a.shape[axis]
        return _fold(ufunc, element((first,)), element, first + 1, stop)

    return deliver(build(replaced(a.shape, axis, len(starts)), one, a.dtype), out)
