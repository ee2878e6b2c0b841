"""Indexing with arrays of integers and with masks, and the functions that take, put and choose elements."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, deliver, merged, only, others, picked, replaced, settled
from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    indices,
    invoke,
    is_sized,
    on_device,
    primitive,
    put,
    same_extent,
    stretched,
    unit_axis,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.runtime import ordering

TRUE_PLACES = Routine(ordering.TRUE_PLACES)


def index_array(items: Any) -> Any:
    """A list or a range that is used as an index. An empty one has no type of its own."""
    return np.zeros(0, np.int64) if is_sized(items) and len(items) == 0 else np.asarray(items)


def along(a: Any, axis: Any) -> Any:
    """An array to read and a constant axis of it. Without an axis, the array is flattened."""
    a = np.asarray(a)
    if axis is None:
        return (a if a.ndim == 1 else a.flatten()), 0
    return a, axis_index(axis, a.ndim)


def _check_range(places: Any, extent: Any) -> None:
    """A loop that cannot raise gets vector instructions. But a device would have to wait for its result."""
    strays = np.int64(0)
    for index in indices(places.shape):
        place = int(at(places, index))
        is_stray = (place < -extent) | (place >= extent)
        strays += is_stray
        if on_device() and is_stray:
            raise IndexError("index is out of bounds")
    if not on_device() and strays:
        raise IndexError("index is out of bounds")


def _checked(a: Any, axes: Index, arrays: Index, masked: bool) -> Any:
    """The common shape of the index arrays, and a function from an index of that shape to positions in `a`.

    If they are all from one mask, they are in range and of one length.
    """
    if masked:
        return arrays[0].shape, lambda index: tuple([int(at(each, index)) for each in arrays])
    arrays = tuple([np.asarray(each) for each in arrays])
    for axis, each in zip(axes, arrays):
        _check_range(each, a.shape[axis])
    for one, other in tuple([(one, other) for k, one in enumerate(arrays) for other in arrays[:k]]):
        for own, theirs in zip(one.shape[::-1], other.shape[::-1]):
            if own != theirs and own != 1 and theirs != 1:
                raise IndexError("shape mismatch: indexing arrays could not be broadcast together")
    shape = np.broadcast_shapes(*[each.shape for each in arrays])
    wide = tuple([stretched(each, shape) for each in arrays])
    return shape, lambda index: tuple(
        [primitive("wrap", int(at(each, index)), a.shape[axis]) for axis, each in zip(axes, wide)]
    )


def _selected(a: Any, axes: Index, arrays: Index, apart: bool, masked: bool) -> Any:
    """The shape of the selection, and a function from its index to that of `a`."""
    shape, positions = _checked(a, axes, arrays, masked)
    rest = picked(a.shape, others(a.ndim, axes))
    start = 0 if apart else axes[0]
    stop = start + len(shape)
    return rest[:start] + shape + rest[start:], lambda i: merged(axes, positions(i[start:stop]), i[:start] + i[stop:])


def gather(a: Any, axes: Index, arrays: Index, apart: bool, masked: bool = False) -> Any:
    shape, source = _selected(a, axes, arrays, apart, masked)
    return build(shape, lambda index: at(a, source(index)), a.dtype)


def scatter(a: Any, axes: Index, arrays: Index, apart: bool, masked: bool, value: Any, combine: Any) -> None:
    """Where an element is named twice, the last value stays. Indices and values are read before anything is written."""
    shape, target = _selected(a, axes, arrays if masked else tuple([np.array(each) for each in arrays]), apart, masked)
    values = np.array(value)
    if values.ndim > len(shape):
        values = np.squeeze(values, tuple(range(values.ndim - len(shape))))
    values = stretched(values, shape)
    for index in indices(shape) if masked else np.ndindex(shape):
        place = target(index)
        if combine is np.add:
            put(a, place, at(values, index), True)
        elif combine is np.subtract and values.dtype.kind in "fc":  # a sum's derivative needs no tape, and no order
            put(a, place, -at(values, index), True)
        elif (combine is np.maximum or combine is np.minimum) and a.dtype.kind == values.dtype.kind == "f":
            old, new = at(a, place), at(values, index)
            loses = np.less if combine is np.maximum else np.greater
            if not loses(settled(new), settled(old)):  # most do, and leave nothing to reverse
                put(a, place, combine(old, new))
        else:
            put(a, place, at(values, index) if combine is None else combine(at(a, place), at(values, index)))


def fill_where(a: Any, mask: Any, value: Any) -> None:
    for own, other in zip(a.shape, mask.shape):
        if own != other:
            raise IndexError("boolean index did not match indexed array")
    a[...] = np.where(stretched(mask, a.shape), a.dtype.type(value), a)


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> Any:
    a = np.array(a, bool, copy=None, ndmin=1)
    return unravelled(flatnonzero(a), a.shape)


def unravelled(places: Any, shape: Index) -> Any:
    """As `np.unravel_index`, for places that are in range."""
    found: Index = ()
    for extent in shape[:0:-1]:
        outer = places // max(extent, 1)
        places, found = outer, (places - outer * extent, *found)
    return places, *found


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), axis=1)[:, : np.ndim(a)]


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask = along(np.asarray(a, bool), None)[0]
    mask = mask if unit_axis(mask) == 0 else mask.copy()
    places = allocate((max(int(np.sum(mask)), 0),), np.int64)
    if not on_device():
        invoke(TRUE_PLACES, (mask,), (places,))
        return places
    places[...] = np.searchsorted(np.cumsum(mask), np.arange(len(places)), "right")
    return places


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(np.asarray(a, bool), axis, keepdims=keepdims)


def confined(places: Any, length: Any, mode: Any) -> Any:
    """Integers wrapped or clipped into a range. With mode "raise", they are left for the caller to check."""
    only("mode", mode, "raise", "wrap", "clip")
    places = index_array(places)
    if places.dtype.kind not in "biu":
        raise TypeError("indices must be integers")
    places = np.asarray(places, np.int64)
    if mode == "raise":
        return places
    return np.asarray(places % max(length, 1) if mode == "wrap" else np.clip(places, 0, length - 1))


@implements(np.take, method="take", c_ordered=True)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = along(a, axis)
    result = gather(a, (axis,), (confined(indices, a.shape[axis], mode),), False)
    return deliver(result if result.ndim else result[()], out)


def _lined_up(shape: Index, places: Any, axis: int) -> Any:
    """The subscript that has `places` on one axis and runs along all the others."""
    if places.ndim != len(shape):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if places.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    return replaced(np.indices(shape, sparse=True), axis, places)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a, axis = along(arr, axis)
    return a[_lined_up(a.shape, indices, axis)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put_flat(arr, indices, stretched(values, indices.shape))
    else:
        arr[_lined_up(arr.shape, indices, axis_index(axis, arr.ndim))] = values


@implements(np.put, method="put")
def put_flat(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    places, size = confined(ind, a.size, mode).flatten(), a.size
    if np.size(v) or size == 0:
        if np.any((places < -size) | (places >= size)):
            raise IndexError("index is out of bounds")
        a[np.unravel_index(np.where(places < 0, places + size, places), a.shape)] = np.resize(v, places.shape)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    if np.size(values):
        a[...] = np.where(
            np.array(mask, order="C").reshape(a.shape), np.resize(np.asarray(values, a.dtype), a.shape), a
        )


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    same_extent(np.size(mask), arr.size, "mask and data must be the same size")
    if np.size(vals) == 0 and np.any(mask):
        raise ValueError("Cannot insert from an empty array")
    put_flat(arr, flatnonzero(mask), vals)


@implements(np.compress, c_ordered=True)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return take(a, flatnonzero(condition), axis, out)


@implements(method="compress", c_ordered=True)
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, a, axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


def _operands(items: Any) -> Any:
    """Numbers stay as they are, since Python's own do not widen a result."""
    return tuple([item if np.isscalar(item) else np.asarray(item) for item in items])


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("the lists of conditions and of choices must have one length, which is not 0")
    choices = _operands((*choicelist, default))
    result = np.asarray(choices[-1], np.result_type(*choices))
    for condition, choice in zip(_operands(condlist)[::-1], choices[-2::-1]):
        if np.result_type(condition).kind != "b":
            raise TypeError("the conditions must be boolean")
        result = np.asarray(np.where(condition, choice, result))
    return result


@implements(np.choose, method="choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    if not isinstance(choices, np.ndarray):
        given = _operands(choices)
        choices = np.stack(np.broadcast_arrays(*[np.asarray(each, np.result_type(*given)) for each in given]))
    which = confined(a, len(choices), mode)
    if np.any((which < 0) | (which >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return deliver(choices[(which[()], *np.indices(choices.shape[1:], sparse=True))].copy(), out)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    single = np.isscalar(condlist) or isinstance(condlist, np.ndarray) and 0 < condlist.ndim == x.ndim
    masks = tuple([np.array(each, bool, ndmin=1) for each in ((condlist,) if single else tuple(condlist))])
    if len(funclist) == len(masks) + 1:
        masks = (*masks, ~np.any(np.stack(masks), axis=0))
    if len(funclist) != len(masks):
        raise ValueError("there must be as many functions as conditions, or one more")
    points = np.atleast_1d(x)
    result = np.zeros_like(points)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif np.any(mask):
            result[mask] = piece(points[mask], *args, **kw)
    return result.reshape(x.shape)
