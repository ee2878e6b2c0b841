"""Shapes, and the functions that give another view of the same elements."""

import itertools
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import (
    as_shape,
    as_tuple,
    axis_index,
    axis_tuple,
    merged,
    only,
    others,
    picked,
    replaced,
    size_of,
    unit,
)
from adjoin.compiler.library.base.core import has_extent, is_static, reshaped, same_extent, static, stretched, view
from adjoin.compiler.library.base.registry import attribute, implements
from adjoin.runtime.errors import AdjoinError

LARGEST_SIZE = 2.0**62


def check_size(shape: Any) -> None:
    """A size that overflowed would let indices past the end of an array."""
    if size_of(tuple([float(extent) for extent in shape])) > LARGEST_SIZE:
        raise ValueError("array is too big")


@implements(np.shape)
def shape_(a: Any) -> Any:
    return () if np.isscalar(a) else np.asarray(a).shape


@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(np.shape(a))


@attribute("size")
@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return size_of(picked(np.shape(a), axis_tuple(axis, np.ndim(a))))


@attribute("itemsize")
def itemsize(a: Any) -> Any:
    return a.dtype.itemsize


@attribute("T")
@implements(np.transpose, np.permute_dims, c_ordered=True)
def transpose(a: Any, axes: Any = None) -> Any:
    a = np.asarray(a)
    axes = tuple(range(a.ndim))[::-1] if axes is None else axis_tuple(axes, a.ndim)
    if len(axes) != a.ndim:
        raise ValueError("axes don't match array")
    return view(a, (0,) * a.ndim, picked(a.shape, axes), [unit(a.ndim, axis) for axis in axes])


@implements(method="transpose", c_ordered=True)
def transpose_method(a: Any, *axes: Any) -> Any:
    return transpose(a, None if not axes else axes[0] if len(axes) == 1 else axes)


@implements(np.swapaxes, method="swapaxes", c_ordered=True)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    rank = np.ndim(a)
    first, second = axis_index(axis1, rank), axis_index(axis2, rank)
    return transpose(a, [second if k == first else first if k == second else k for k in range(rank)])


@attribute("mT")
@implements(np.matrix_transpose, np.linalg.matrix_transpose, c_ordered=True)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, c_ordered=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = np.ndim(a)
    source, destination = axis_tuple(source, rank), axis_tuple(destination, rank)
    return transpose(a, merged(destination, source, others(rank, source)))


@implements(np.rollaxis, c_ordered=True)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    rank, start = np.ndim(a), static(start)
    axis, start = axis_index(axis, rank), rank if start == rank else axis_index(start, rank)
    return moveaxis(a, axis, start - 1 if axis < start else start)


@implements(method="view", c_ordered=True)
def view_method(a: Any) -> Any:
    return a if np.isscalar(a) else a[...]


@implements(np.reshape, c_ordered=True)
def reshape(a: Any, shape: Any, order: Any = "C") -> Any:
    only("order", order, "C", "F")
    a, shape = np.asarray(a), as_tuple(shape)
    if order == "F":
        return reshape(a.T, shape[::-1]).T
    unknown = tuple([k for k, extent in enumerate(shape) if has_extent(extent, -1)])
    known = picked(shape, others(len(shape), unknown))
    for extent in () if unknown else known:
        if extent == -1:
            raise AdjoinError("this extent is -1 only at run time. Write -1 in the call, or pass the true extent.")
    known = as_shape(known)
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    if unknown:
        if size_of(known) == 0:
            raise ValueError("cannot reshape an array when an unknown dimension is beside one of size 0")
        known = merged(unknown, (a.size // size_of(known),), known)
    same_extent(size_of(known), a.size, "cannot reshape an array into a shape of another size")
    if len(known) > 1 and not is_static(size_of(known) == a.size):
        check_size(known)
    return reshaped(a, known)


@implements(method="reshape", c_ordered=True)
def reshape_method(a: Any, *shape: Any, order: Any = "C") -> Any:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    only("order", order, "C", "F")
    a = np.asarray(a) if order == "C" else np.transpose(a)
    # NumPy never gives the array itself, and a deep copy can tell.
    return np.ascontiguousarray(a)[...] if a.ndim == 1 else reshaped(a, (a.size,))


@implements(method="flatten")
def flatten(a: Any, order: Any = "C") -> Any:
    return ravel(np.array(a, order=order), order)


@implements(np.expand_dims, c_ordered=True)
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    rank = a.ndim + len(as_tuple(axis))
    axes = axis_tuple(axis, rank)
    return a[tuple([None if k in axes else slice(None) for k in range(rank)])]


@implements(np.squeeze, method="squeeze", c_ordered=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    axes = (
        tuple([k for k, extent in enumerate(a.shape) if static(min(max(extent, 0), 2)) == 1])
        if axis is None
        else axis_tuple(axis, a.ndim)
    )
    for each in axes:
        same_extent(a.shape[each], 1, "cannot select an axis to squeeze out which has size not equal to one")
    return a[(*[0 if k in axes else slice(None) for k in range(a.ndim)], ...)]


@implements(np.flip, c_ordered=True)
def flip(m: Any, axis: Any = None) -> Any:
    axes = axis_tuple(axis, np.ndim(m))
    return np.asarray(m)[tuple([slice(None, None, -1 if k in axes else 1) for k in range(np.ndim(m))])]


@implements(np.fliplr, c_ordered=True)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@implements(np.flipud, c_ordered=True)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@implements(np.rot90, c_ordered=True)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    turns, (first, second) = static(k) % 4, axis_tuple(axes, np.ndim(m))
    flipped = flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


@implements(np.lib.stride_tricks.sliding_window_view, c_ordered=True)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, writeable: Any = False) -> Any:
    only("writeable", writeable, False)
    x, window = np.asarray(x), as_shape(window_shape)
    every = tuple(range(x.ndim))
    axes = every if axis is None else tuple([axis_index(each, x.ndim) for each in as_tuple(axis)])
    if len(window) != len(axes):
        raise ValueError("window_shape must have one extent for each axis")
    shape = x.shape
    for each, extent in zip(axes, window):
        if extent > shape[each]:
            raise ValueError("window shape cannot be larger than input array shape")
        shape = replaced(shape, each, max(shape[each] - extent + 1, 0))
    return view(x, (0,) * x.ndim, shape + window, [unit(x.ndim, each) for each in every + axes])


@implements(np.broadcast_to, c_ordered=True)
def broadcast_to(array: Any, shape: Any) -> Any:
    return stretched(array, as_shape(shape))


@implements(np.broadcast_arrays, c_ordered=True)
def broadcast_arrays(*args: Any) -> Any:
    shape = np.broadcast_shapes(*[np.shape(each) for each in args])
    return tuple([stretched(each, shape) for each in args])


@implements(np.ndindex)
def ndindex(*shape: Any) -> Any:
    return itertools.product(*[range(extent) for extent in (as_tuple(shape[0]) if len(shape) == 1 else shape)])


@implements(np.ndenumerate)
def ndenumerate(arr: Any) -> Any:
    return ((index, arr[index]) for index in np.ndindex(arr.shape))
