"""Making arrays, and converting them."""

import itertools
from typing import Any

import numba
import numpy as np

from adjoin.compiler.library.base.common import as_shape, caution, in_range, is_python_number, only, require_cast, whole
from adjoin.compiler.library.base.core import (
    allocate,
    at,
    build,
    common_dtype,
    convert,
    dtype_of,
    indices,
    is_c_ordered,
    is_sized,
    laid_out_like,
    maybe_shared,
    put,
    refuse,
    same_extent,
    specimen,
    stretched,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.python.iterators import is_stream

NUMBER_TYPES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
RAGGED = "setting an array element with a sequence: the shapes are not all the same"


def _or_float(dtype: Any) -> Any:
    return np.float64 if dtype is None else dtype


def _in_order(make: Any, shape: Any, order: Any) -> Any:
    only("order", order, "C", "F")
    shape = as_shape(shape)
    return make(shape) if order == "C" else make(shape[::-1]).T


@implements(np.empty, c_ordered=True)
def empty(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _in_order(lambda extents: allocate(extents, _or_float(dtype)), shape, order)


@implements(np.zeros, c_ordered=True)
def zeros(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return _in_order(lambda extents: allocate(extents, _or_float(dtype), True), shape, order)


@implements(np.full, c_ordered=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    value, extents = in_range(fill_value, dtype), as_shape(shape)
    if np.ndim(value) > len(extents):
        value = np.squeeze(value, tuple(range(np.ndim(value) - len(extents))))
    values = stretched(value, extents)
    flip = 1 if order == "C" else -1
    return _in_order(
        lambda extents: build(extents, lambda i: at(values, i[::flip]), dtype or values.dtype), shape, order
    )


@implements(np.ones, c_ordered=True)
def ones(shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    return full(shape, 1, _or_float(dtype), order)


def _like(make: Any, a: Any, dtype: Any, order: Any, shape: Any) -> Any:
    a = np.asarray(a)
    new = make(a.shape if shape is None else shape, a.dtype if dtype is None else dtype, "C" if order == "K" else order)
    return laid_out_like(new, a) if order == "K" else new


@implements(np.empty_like, c_ordered=True)
def empty_like(prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(empty, prototype, dtype, order, shape)


@implements(np.zeros_like, c_ordered=True)
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(zeros, a, dtype, order, shape)


@implements(np.ones_like, c_ordered=True)
def ones_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(ones, a, dtype, order, shape)


@implements(np.full_like, c_ordered=True)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(lambda extents, kind, layout: full(extents, fill_value, kind, layout), a, dtype, order, shape)


def _caution_if_real(own: Any, dtype: Any) -> None:
    if dtype is not None and own.kind == "c" and np.dtype(dtype).kind in "iuf":
        caution(True, "Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning)


def _copied(a: Any, dtype: Any, order: Any) -> Any:
    only("order", order, "C", "F", "K")
    if order == "F":
        return _copied(a.T, dtype, "C").T
    _caution_if_real(a.dtype, dtype)
    new = build(a.shape, lambda index: at(a, index), a.dtype if dtype is None else dtype)
    return laid_out_like(new, a) if order == "K" else new


def _from_sequence(items: Any, dtype: Any) -> Any:
    if isinstance(items, range):
        return np.arange(items.start, items.stop, items.step, dtype=dtype)
    if not isinstance(items, (list, tuple)):
        refuse("an array can be made only from numbers, arrays, lists, tuples and ranges", "Make a list first.")
    if is_sized(items):
        rows: Any = tuple([np.asarray(item) if not np.isscalar(item) else item for item in items])
        common = common_dtype(rows) if rows else np.float64
        shape = np.shape(rows[0]) if rows else ()
    else:
        rows = items
        first = specimen(items)
        first = first if np.isscalar(first) else np.asarray(first)
        common, shape = dtype_of(first), np.shape(first)
    _caution_if_real(np.dtype(common), dtype)
    result = allocate((len(rows), *shape), common if dtype is None else dtype)
    for position, row in enumerate(rows):
        if not np.isscalar(row):
            row = np.asarray(row)
        if np.ndim(row) != len(shape):
            raise ValueError(RAGGED)
        for own, wanted in zip(np.shape(row), shape):
            same_extent(own, wanted, RAGGED)
        for index in indices(shape):
            put(result, (position, *index), in_range(row, dtype) if np.isscalar(row) else at(row, index))
    return result


@implements(np.array, c_ordered=True)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Any:
    is_new = not isinstance(object, np.ndarray) or dtype is not None and np.result_type(dtype) != object.dtype
    if is_new and copy is not None and not copy:
        raise ValueError("Unable to avoid copy while creating an array as requested")
    if np.isscalar(object):
        _caution_if_real(dtype_of(object), dtype)
        result = build((), lambda index: in_range(object, dtype), dtype_of(object) if dtype is None else dtype)
    elif not isinstance(object, np.ndarray):
        result = _from_sequence(object, dtype)
        result = _copied(result, None, "F") if order == "F" else result
    elif copy or is_new:
        result = _copied(object, dtype, order)
    elif order == "K" or is_c_ordered(object if order == "C" else object.T):
        result = object
    else:
        result = maybe_shared(
            _copied(object, None, order), object, "whether this is a copy depends on the array's strides"
        )
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.asarray, np.asanyarray, c_ordered=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order or "K")


@implements(np.ascontiguousarray, c_ordered=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray, c_ordered=True)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy, c_ordered=True)
def copy(a: Any, order: Any = "K") -> Any:
    return array(a, order=order)


@implements(method="copy", c_ordered=True)
def copy_method(a: Any, order: Any = "C") -> Any:
    return a if np.isscalar(a) else array(a, order=order)


@implements(np.astype, method="astype", c_ordered=True)
def astype(a: Any, dtype: Any, *, copy: Any = True) -> Any:
    if not np.isscalar(a):
        return array(a, dtype, copy=copy or None)
    _caution_if_real(dtype_of(a), dtype)
    return convert(a, np.result_type(dtype))


@implements(method="fill")
def fill(a: Any, value: Any) -> None:
    a[...] = value


@implements(np.copyto)
def copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    require_cast(np.result_type(src, dst) if is_python_number(src) else dtype_of(src), dst.dtype)
    dst[...] = src if where is True else np.where(where, np.asarray(src, dst.dtype), dst)


@implements(method="item")
def item(a: Any, *index: Any) -> Any:
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    if not np.isscalar(a):
        if not index and a.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        a = a.ravel()[index[0]] if len(index) == 1 else a[index or (0,) * a.ndim]
    return convert(a, {"b": bool, "i": int, "u": int, "f": float, "c": complex}[dtype_of(a).kind])


@implements(method="tolist")
def tolist(a: Any) -> Any:
    return a.item() if np.ndim(a) == 0 else [row.tolist() for row in a]


def _constructor(dtype: Any) -> Any:
    def construct(x: Any = 0) -> Any:
        if np.isscalar(x):
            return convert(in_range(x, dtype), dtype)
        converted = np.asarray(x, dtype)
        return converted if converted.ndim else converted[()]

    return construct


for _name in NUMBER_TYPES.split():
    implements(getattr(np, _name), getattr(numba, _name))(_constructor(getattr(np, _name)))


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    kind = np.result_type(np.int64, dtype_of(start), dtype_of(stop), dtype_of(step))
    if step == 0:
        raise ZeroDivisionError("division by zero")
    if kind.kind == "i":
        count = len(range(0, whole(stop - start), whole(step)))
        return build((count,), lambda index: whole(start) + index[0] * whole(step), dtype or kind)
    count = max(int(np.ceil((stop - start) / step)), 0)
    # NumPy steps by the distance between the first two elements, once they have the result's type.
    first = convert(start, np.dtype(dtype or kind))
    stride = convert(start + step, first.dtype) - first
    return build((count,), lambda index: first + convert(index[0], first.dtype) * stride, first.dtype)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None, axis: Any = 0
) -> Any:
    (num,) = as_shape(num)
    start, stop = [x if np.isscalar(x) else np.asarray(x) for x in (start, stop)]
    kind, intervals = np.result_type(start, stop, 1.0), num - 1 if endpoint else num
    step = np.subtract(stop, start, dtype=kind) / max(intervals, 1)
    counts = np.arange(num)[(slice(None),) + (None,) * np.ndim(step)]
    points = np.where((counts == num - 1) & (endpoint and num > 1), stop, counts.astype(kind) * step + start)
    points = (
        points if dtype is None else (np.floor(points) if np.result_type(dtype).kind in "iu" else points).astype(dtype)
    )
    points = np.moveaxis(points, 0, axis)
    return (points, step * (1.0 if intervals > 0 else np.nan)) if retstep else points


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None) -> Any:
    if np.ndim(base):
        refuse("np.logspace is supported with a single base only", "Write base ** np.linspace(...).")
    return np.asarray(np.power(base, linspace(start, stop, num, endpoint)), dtype)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    kind = np.result_type(dtype_of(start), dtype_of(stop), 1.0, _or_float(dtype))
    first, last = np.asarray(start, kind), np.asarray(stop, kind)
    if np.any(first == 0) or np.any(last == 0):
        raise ValueError("Geometric sequence cannot include zero")
    sign = np.sign(first)
    points = sign * logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint)
    # The ends are exact.
    points[:1] = first
    if endpoint and num > 1:
        points[-1] = last
    return np.asarray(points, dtype)


@implements(np.fromfunction, c_ordered=True)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*np.indices(shape, dtype), **kwargs)


@implements(np.fromiter, c_ordered=True)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    values = array(list(itertools.islice(iter, None if count < 0 else count) if is_stream(iter) else iter), dtype)
    if values.ndim != 1 or count > len(values):
        raise ValueError("the iterator is too short, or gives sequences")
    return values[: len(values) if count < 0 else count]


@implements(np.eye, c_ordered=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return build(as_shape((N, N if M is None else M)), lambda index: index[1] - index[0] == whole(k), dtype)


@implements(np.identity, c_ordered=True)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=_or_float(dtype))
