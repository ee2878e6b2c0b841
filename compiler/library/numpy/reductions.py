"""Sums, products, extremes and moments, over any axes."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import (
    axis_index,
    axis_tuple,
    caution,
    deliver,
    in_range,
    inserted,
    merged,
    others,
    picked,
    replaced,
    require_cast,
    settled,
    size_of,
)
from adjoin.compiler.library.base.core import (
    Index,
    allocate,
    at,
    build,
    convert,
    elementwise,
    highest_order,
    indices,
    on_device,
    primitive,
    put,
    static,
    stretched,
)
from adjoin.compiler.library.base.registry import implements


def reduced_axes(axis: Any, rank: int) -> Any:
    """A ufunc's reduction lets a number have the axis 0 or -1."""
    return () if rank == 0 and np.isscalar(axis) and static(axis) in (0, -1) else axis_tuple(axis, rank)


def over(a: Any, axis: Any, keepdims: Any, reduce: Any, dtype: Any = None) -> Any:
    """`reduce(shape, element)` for each part of `a` that spans the axes; `element` takes an index of that shape."""
    axes = reduced_axes(axis, a.ndim)
    inner, outer = picked(a.shape, axes), picked(a.shape, others(a.ndim, axes))

    def one(index: Index) -> Any:
        return reduce(inner, lambda i: at(a, merged(axes, i, index)))

    result = (
        build(outer, one, dtype) if outer else one(()) if dtype is None else convert(one(()), np.result_type(dtype))
    )
    return with_axes(result, axes, a.ndim) if static(keepdims) else result


def with_axes(result: Any, axes: Index, rank: int) -> Any:
    """A reduction's result, with axes of length 1 where the reduced ones were."""
    return (
        np.asarray(result)[tuple([None if axis in axes else slice(None) for axis in range(rank)])] if rank else result
    )


def as_rows(a: Any, axes: Index) -> Any:
    """The array with these axes merged into one, which comes last."""
    kept = others(a.ndim, axes)
    moved = np.transpose(a, kept + axes)
    return moved if len(axes) == 1 else np.array(moved, order="C").reshape(*picked(a.shape, kept), count_of(a, axes))


def folding(combine: Any, initial: Any) -> Any:
    def reduce(shape: Index, element: Any) -> Any:
        total = initial
        for index in indices(shape):
            total = combine(total, element(index))
        return total

    return reduce


def summed_type(own: Any, dtype: Any = None, out: Any = None) -> Any:
    """The type in which elements of the type `own` are added or multiplied."""
    if dtype is not None:
        return np.dtype(dtype)
    if out is not None:
        return np.result_type(own, out.dtype)
    return np.dtype(np.uint64) if own.kind == "u" else np.dtype(np.int64) if own.kind in "bi" else own


def _masked(a: Any, where: Any, neutral: Any) -> Any:
    a = np.asarray(a)
    return a if where is True else np.asarray(np.where(stretched(where, a.shape), a, a.dtype.type(neutral)))


@implements(np.sum, method="sum")
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = 0,
    where: Any = True,
) -> Any:
    a = _masked(np.asarray(a, dtype), where, 0)
    dtype, axes = summed_type(a.dtype, dtype, out), reduced_axes(axis, a.ndim)
    initial = in_range(initial, dtype) if out is None else convert(initial, out.dtype)
    if a.ndim - 1 in axes or not axes or dtype.kind == "b":
        # One running total in single precision would lose what NumPy's pairwise sum keeps. Kernels compensate.
        wide = dtype.kind in "fc" and not on_device()
        total = convert(initial, np.result_type(dtype, np.float64) if wide else dtype)
        return deliver(over(a, axes, keepdims, folding(np.add, total), dtype), out)
    # Adding whole rows reads memory in order.
    kept = others(a.ndim, axes)
    result = np.full(picked(a.shape, kept), initial, dtype)
    for index in np.ndindex(a.shape):
        put(result, picked(index, kept), at(a, index), True)
    return deliver(with_axes(result, axes, a.ndim) if static(keepdims) else result, out)


@implements(np.prod, method="prod")
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = 1,
    where: Any = True,
) -> Any:
    a = _masked(np.asarray(a, dtype), where, 1)
    dtype = summed_type(a.dtype, dtype, out)
    start = convert(in_range(initial, dtype) if out is None else convert(initial, out.dtype), dtype)
    axes = reduced_axes(axis, a.ndim)
    if on_device() and len(axes) > 1:  # the derivative of one loop is a scan, and that of a nest is not
        result = over(as_rows(a, axes), -1, False, folding(np.multiply, start))
        return deliver(with_axes(result, axes, a.ndim) if static(keepdims) else result, out)
    return deliver(over(a, axis, keepdims, folding(np.multiply, start)), out)


def count_of(a: Any, axis: Any, keepdims: Any = False, where: Any = True) -> Any:
    if where is True:
        return size_of(picked(a.shape, axis_tuple(axis, a.ndim)))
    return np.sum(stretched(where, a.shape), axis, keepdims=keepdims).astype(np.result_type(a.real, 1.0))


def _share(a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, where: Any, count: Any) -> Any:
    """A sum over a count. The quotient keeps the type of the sum, even if that is one of integers."""
    total = np.sum(a, axis, dtype, out, keepdims, 0, where)
    return deliver((total / count).astype(total.dtype, copy=False), out)


def _averaged_type(a: Any, dtype: Any) -> Any:
    return np.float64 if dtype is None and a.dtype.kind in "biu" else dtype


def root_of_variance(variance: Any) -> Any:
    """Where all the numbers are equal its derivative is 0, as a norm's is at the origin."""
    if variance.dtype.kind != "f":
        return np.sqrt(variance * 1.0).astype(variance.dtype)
    return elementwise(lambda x: primitive("select", x == 0, 0, np.sqrt(primitive("select", x == 0, 1, x))), variance)


@implements(np.mean, method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    a = np.asarray(a)
    count = count_of(a, axis, keepdims, where)
    caution(count == 0, "Mean of empty slice")
    return _share(a, axis, _averaged_type(a, dtype), out, keepdims, where, count)


@implements(np.var, method="var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    a = np.asarray(a)
    dtype = _averaged_type(a, dtype)
    freedom = count_of(a, axis, keepdims, where) - (ddof if correction is None else correction)
    caution(freedom <= 0, "Degrees of freedom <= 0 for slice")
    gap = a - _share(a, axis, dtype, None, True, where, count_of(a, axis, True, where))
    squares = gap.real**2 + gap.imag**2 if gap.dtype.kind == "c" else gap * gap
    return _share(squares, axis, dtype, out, keepdims, where, abs(freedom) * (freedom > 0))


@implements(np.std, method="std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    variance = var(a, axis, dtype, out, ddof, keepdims, where=where, correction=correction)
    if isinstance(variance, np.ndarray) and variance.dtype.kind in "biu":
        raise TypeError("Cannot cast the square roots to integers")
    return deliver(root_of_variance(variance), out)


def through_out(start: Any, dtype: Any, out: Any) -> Any:
    """NumPy writes what a reduction starts from to `out`, and reads it back from there."""
    if out is not None and out.dtype.kind == "b":
        start = start != 0
    elif out is not None and out.dtype.kind in "iu" and dtype.kind != "c":
        start = convert(start, out.dtype)
    return convert(start, dtype)


def _worst(dtype: Any, choose: Any) -> Any:
    """The number that every other is chosen over."""
    sign = -1 if choose is np.maximum else 1
    if dtype.kind in "fc":
        return dtype.type(complex(sign * np.inf, sign * np.inf) if dtype.kind == "c" else sign * np.inf)
    if dtype.kind == "b":
        return dtype.type(sign > 0)
    return dtype.type(np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min)


def _extreme(choose: Any, a: Any, axis: Any, out: Any, keepdims: Any, initial: Any, where: Any) -> Any:
    """Elements that tie share the derivative equally."""
    a = np.asarray(a)
    a = a if out is None else np.asarray(a, np.result_type(a, out))
    dtype, axis = a.dtype, reduced_axes(axis, a.ndim)
    if initial is None and (where is not True or count_of(a, axis) == 0):
        raise ValueError("a maximum or a minimum of no elements needs initial=")
    worst = _worst(dtype, choose)
    if out is not None and out.dtype.kind == "b":  # other conversions keep the order, and so change no choice
        if initial is None:
            a, first = a.copy(), tuple([slice(1) if k in axis else slice(None) for k in range(a.ndim)])
            a[first] = a[first] != 0
        else:
            initial = through_out(initial, dtype, out)

    def reduce(shape: Index, element: Any) -> Any:
        best = worst
        # Threads cannot share the search among complex numbers.
        for index in np.ndindex(shape) if dtype.kind == "c" else indices(shape):
            best = choose(best, element(index))
        if dtype.kind not in "fc":
            return best
        best, ties, total = settled(best), 0, dtype.type(0)
        for index in indices(shape):
            x = element(index)
            is_best = settled(x) == best
            ties, total = ties + is_best, total + primitive("select", is_best, x, 0)
        shared = total / int(ties)
        if highest_order() > 1 and dtype.kind == "f":
            # Sharing is right only to first order. A tie of two numbers has higher derivatives confirmed.
            shared = np.maximum(shared, primitive("select", ties > 1, shared, shared - 1))
        return primitive("graft", best, shared)

    result = over(_masked(a, where, worst), axis, keepdims, reduce, dtype)
    return deliver(result if initial is None else choose(result, dtype.type(initial)), out)


@implements(np.max, np.amax, method="max")
def max_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme(np.maximum, a, axis, out, keepdims, initial, where)


@implements(np.min, np.amin, method="min")
def min_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
) -> Any:
    return _extreme(np.minimum, a, axis, out, keepdims, initial, where)


@implements(np.any, method="any")
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return deliver(
        over(_masked(np.asarray(a, bool), where, False), axis, keepdims, folding(np.bitwise_or, np.False_)), out
    )


@implements(np.all, method="all")
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return deliver(
        over(_masked(np.asarray(a, bool), where, True), axis, keepdims, folding(np.bitwise_and, np.True_)), out
    )


def _place_of_extreme(wins: Any, a: Any, axis: Any, out: Any, keepdims: Any) -> Any:
    """The first of the best; a NaN beats every number."""

    def reduce(shape: Index, element: Any) -> Any:
        best, place = element((0,)), 0
        for k in range(1, shape[0]):
            x = element((k,))
            if not np.isnan(best) and (wins(x, best) or np.isnan(x)):
                best, place = x, k
        return place

    a = np.asarray(a)
    axis = axis if reduced_axes(axis, a.ndim) else None
    if count_of(a, axis) == 0:
        raise ValueError("attempt to get argmax or argmin of an empty sequence")
    if out is not None:
        require_cast(out.dtype, np.int64, "safe")
    if axis is not None:
        return deliver(over(a, axis_index(axis, a.ndim), keepdims, reduce, np.int64), out)
    place = over(a.flatten(), 0, False, reduce, np.int64)
    return deliver(with_axes(place, tuple(range(a.ndim)), a.ndim) if static(keepdims) else place, out)


@implements(np.argmax, method="argmax")
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return _place_of_extreme(np.greater, a, axis, out, keepdims)


@implements(np.argmin, method="argmin")
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    return _place_of_extreme(np.less, a, axis, out, keepdims)


def sliced(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return a[(slice(None),) * axis + (slice(start, stop),)]


def running(combine: Any, a: Any, axis: Any, dtype: Any, out: Any = None) -> Any:
    """Each element combined with all before it along an axis."""
    a = np.asarray(a, dtype)
    a = a.flatten() if axis is None or a.ndim == 0 else a
    axis = axis_index(axis or 0, a.ndim)
    result = allocate(a.shape, summed_type(a.dtype, dtype, out) if combine in (np.add, np.multiply) else a.dtype)
    if on_device() and combine in (np.add, np.multiply, np.maximum, np.minimum):
        return _scanned(combine, a, axis, result)
    sliced(result, axis, 0, 1)[...] = sliced(a, axis, 0, 1)
    for index in np.ndindex(replaced(a.shape, axis, max(a.shape[axis] - 1, 0))):
        following = replaced(index, axis, index[axis] + 1)
        put(result, following, combine(at(result, index), at(a, following)))
    return result


def _scanned(combine: Any, a: Any, axis: int, result: Any) -> Any:
    """Each line carries its total, which is the form that `parallel.scans` knows."""
    dtype = result.dtype
    for line in indices(replaced(a.shape, axis)):
        total = dtype.type(combine.identity) if combine in (np.add, np.multiply) else _worst(dtype, combine)
        for k in range(a.shape[axis]):
            total = convert(combine(total, at(a, inserted(line, axis, k))), dtype)
            put(result, inserted(line, axis, k), total)
    return result


@implements(np.cumsum, method="cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return deliver(running(np.add, a, axis, dtype, out), out)


@implements(np.cumprod, method="cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return deliver(running(np.multiply, a, axis, dtype, out), out)


def _cumulative(combine: Any, x: Any, axis: Any, dtype: Any, out: Any, include_initial: Any) -> Any:
    x = np.array(x, copy=None, ndmin=1)
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension axis argument is required")
    axis = axis_index(axis or 0, x.ndim)
    totals = running(combine, x, axis, dtype, out)
    if not static(include_initial):
        return totals
    result = np.full(replaced(x.shape, axis, x.shape[axis] + 1), combine.identity, totals.dtype)
    sliced(result, axis, 1, None)[...] = totals
    return result


@implements(*[np.cumulative_sum] if hasattr(np, "cumulative_sum") else [])
def cumulative_sum(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Any:
    return deliver(_cumulative(np.add, x, axis, dtype, out, include_initial), out)


@implements(*[np.cumulative_prod] if hasattr(np, "cumulative_prod") else [])
def cumulative_prod(
    x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Any:
    return deliver(_cumulative(np.multiply, x, axis, dtype, out, include_initial), out)
