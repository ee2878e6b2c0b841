"""Joining arrays, splitting them, and adding or removing slices."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, deliver, replaced, require_cast, whole
from adjoin.compiler.library.base.core import (
    allocate,
    at,
    build,
    indices,
    is_sized,
    primitive,
    put,
    refuse,
    same_extent,
    specimen,
    stretched,
)
from adjoin.compiler.library.base.registry import implements, method_of
from adjoin.compiler.library.numpy.selection import along, confined, index_array

UNEQUAL = "the arrays must have the same extents, except along the axis that they are joined on"


def _raised(arrays: Any, subscripts: Any) -> Any:
    """Each array with the subscript for its rank, if there is one."""
    arrays = tuple([np.asarray(each) for each in arrays])
    views = tuple([each[subscripts[each.ndim]] if each.ndim < len(subscripts) else each for each in arrays])
    return views[0] if len(views) == 1 else views


@implements(np.atleast_1d, c_ordered=True)
def atleast_1d(*arys: Any) -> Any:
    return _raised(arys, (None,))


@implements(np.atleast_2d, c_ordered=True)
def atleast_2d(*arys: Any) -> Any:
    return _raised(arys, ((None, None), None))


@implements(np.atleast_3d, c_ordered=True)
def atleast_3d(*arys: Any) -> Any:
    return _raised(arys, ((None, None, None), (None, ..., None), (..., None)))


def _parts(items: Any) -> Any:
    """The items, and a tuple of arrays that has every rank and dtype among them and starts with the first."""
    if not isinstance(items, (list, tuple, np.ndarray)):
        raise TypeError("the arrays to join must be passed as a sequence, such as a list or a tuple")
    if len(items) == 0:
        raise ValueError("need at least one array to join")
    if is_sized(items):
        arrays = tuple([np.asarray(item) for item in items])
        return arrays, arrays
    return items, (np.asarray(items[0] if isinstance(items, np.ndarray) else specimen(items)),)


def _common_type(samples: Any, dtype: Any) -> Any:
    if dtype is None:
        return np.result_type(*samples)
    for each in samples:
        require_cast(each.dtype, dtype)
    return dtype


def _requested_type(dtype: Any, out: Any) -> Any:
    if dtype is not None and out is not None:
        raise TypeError("only one of out and dtype may be given")
    return dtype if out is None else out.dtype


def _joined(items: Any, shaped: Any, axis: Any, dtype: Any = None) -> Any:
    """`shaped(item)` for each item, end to end. An axis of None is the one that `hstack` takes."""
    items, samples = _parts(items)
    shape = shaped(samples[0]).shape
    if not shape:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, length = min(len(shape) - 1, 1) if axis is None else axis_index(axis, len(shape)), 0
    for item in items:
        extents = shaped(np.asarray(item)).shape
        if len(extents) != len(shape):
            raise ValueError("the arrays must have the same number of dimensions")
        for own, wanted in zip(replaced(extents, axis), replaced(shape, axis)):
            same_extent(own, wanted, UNEQUAL)
        length += extents[axis]
    result, start = allocate(replaced(shape, axis, max(length, 0)), _common_type(samples, dtype)), 0
    for item in items:
        part = shaped(np.asarray(item))
        for index in indices(replaced(shape, axis, part.shape[axis])):
            put(result, replaced(index, axis, start + index[axis]), at(part, index))
        start += part.shape[axis]
    return result


@implements(np.concatenate, np.concat)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    dtype = _requested_type(dtype, out)
    if axis is None:
        return deliver(_joined(arrays, lambda a: a.flatten(), 0, dtype), out)
    return deliver(_joined(arrays, lambda a: a, axis, dtype), out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    dtype = _requested_type(dtype, out)
    items, samples = _parts(arrays)
    shape = samples[0].shape
    axis = axis_index(axis, len(shape) + 1)
    result = allocate((*shape[:axis], len(items), *shape[axis:]), _common_type(samples, dtype))
    for position, item in enumerate(items):
        part = np.asarray(item)
        if part.ndim != len(shape):
            raise ValueError("all input arrays must have the same shape")
        for own, wanted in zip(part.shape, shape):
            same_extent(own, wanted, "all input arrays must have the same shape")
        for index in indices(shape):
            put(result, (*index[:axis], position, *index[axis:]), at(part, index))
    return deliver(result, out)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return _joined(tup, atleast_2d, 0, dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    return _joined(tup, atleast_1d, None, dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return _joined(tup, atleast_3d, 2)


def _as_columns(a: Any) -> Any:
    return atleast_2d(a).T if a.ndim < 2 else a


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return _joined(tup, _as_columns, 1)


def _nesting(blocks: Any) -> Any:
    """The depth of the lists, and the highest rank of what is in them."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    found = tuple([_nesting(each) for each in (blocks if is_sized(blocks) else (specimen(blocks),))])
    if len(set([depth for depth, _ in found])) != 1:
        raise ValueError("the lists of blocks must not be empty, and must be equally deep")
    return found[0][0] + 1, max([rank for _, rank in found])


@implements(np.block)
def block(arrays: Any) -> Any:
    depth, rank = _nesting(arrays)

    def assembled(blocks: Any, level: Any) -> Any:
        if level == 0:
            return np.array(blocks, copy=None, ndmin=max(depth, rank))
        return concatenate([assembled(each, level - 1) for each in blocks], -level)

    return assembled(arrays, depth) if depth else np.array(arrays)


def spaced(cut: Any) -> Any:
    """The numbers that a slice stands for in `np.r_` and `np.mgrid`. An imaginary step is their count."""
    start = 0 if cut.start is None else cut.start
    if isinstance(cut.step, (complex, np.complexfloating)):
        return np.linspace(start, cut.stop, int(np.abs(cut.step)))
    return np.arange(start, cut.stop, 1 if cut.step is None else cut.step)


@method_of(type(np.r_), "__getitem__")
@method_of(type(np.c_), "__getitem__")
def joined_subscript(joiner: Any, key: Any) -> Any:
    key = key if isinstance(key, tuple) else (key,)
    if isinstance(key[0], str):
        refuse("a string is not supported in np.r_ and np.c_", "Use np.concatenate or np.stack.")
    items = tuple([spaced(x) if isinstance(x, slice) else x if np.isscalar(x) else np.asarray(x) for x in key])
    dtype = np.result_type(*items)
    return _joined(items, atleast_1d, 0, dtype) if joiner is np.r_ else _joined(items, _as_columns, -1, dtype)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = along(arr, axis)
    length, before = a.shape[axis], (slice(None),) * axis
    places = np.arange(length)[obj] if isinstance(obj, slice) else index_array(obj)
    places = np.flatnonzero(places) if places.dtype.kind == "b" else confined(places, 0, "raise")
    if places.ndim > 1:
        raise ValueError("the index argument of insert must be one dimensional or scalar")
    if np.any((places < -length) | (places > length)):
        raise IndexError("index is out of bounds")
    values = np.array(values, a.dtype, ndmin=a.ndim)
    if places.ndim == 0:
        values = np.moveaxis(values, 0, axis)
    # One place takes any number of slices.
    count = max(values.shape[axis] if places.size == 1 else places.size, 0)
    places = stretched(np.where(places < 0, places + length, places), (count,))
    if np.isscalar(obj):
        targets = places + np.arange(count)
    else:
        order, targets = np.argsort(places), places.copy()
        targets[order] += np.arange(count)
    kept = np.ones(length + count, bool)
    kept[targets] = False
    result = allocate(replaced(a.shape, axis, length + count), a.dtype)
    result[(*before, targets)] = values
    result[(*before, kept)] = a
    return result


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = along(arr, axis)
    length = a.shape[axis]
    if isinstance(obj, (int, np.integer)):
        if not -length <= whole(obj) < length:
            raise IndexError("index is out of bounds")
        gap = primitive("wrap", whole(obj), length)
        shape = replaced(a.shape, axis, max(length - 1, 0))
        return build(shape, lambda i: at(a, replaced(i, axis, i[axis] + int(i[axis] >= gap))), a.dtype)
    kept, places = np.ones(length, bool), obj if isinstance(obj, slice) else index_array(obj)
    if isinstance(places, np.ndarray) and places.dtype.kind == "b" and places.shape != (length,):
        raise ValueError("a mask for delete must be one dimensional and match the axis")
    kept[places] = False
    return a[(*(slice(None),) * axis, kept)]


@implements(np.array_split, c_ordered=True)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    a, cuts = np.asarray(ary), indices_or_sections
    axis = axis_index(axis, a.ndim)
    length, before = a.shape[axis], (slice(None),) * axis
    if not np.isscalar(cuts):
        last = len(cuts)
        return [
            a[(*before, slice(whole(cuts[k - 1]) if k else 0, whole(cuts[k]) if k < last else length))]
            for k in range(last + 1)
        ]
    count = int(indices_or_sections)
    if count <= 0:
        raise ValueError("number sections must be larger than 0")
    size, longer = divmod(length, count)
    return [a[(*before, slice(k * size + min(k, longer), (k + 1) * size + min(k + 1, longer)))] for k in range(count)]


@implements(np.split, c_ordered=True)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    sections = indices_or_sections
    if isinstance(sections, (int, float, np.integer)) and np.shape(ary)[axis_index(axis, np.ndim(ary))] % int(sections):
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


@implements(np.hsplit, c_ordered=True)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if np.ndim(ary) > 1 else 0)


@implements(np.vsplit, c_ordered=True)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if np.ndim(ary) < 2:
        raise ValueError("vsplit only works on arrays of 2 or more dimensions")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit, c_ordered=True)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


@implements(*[np.unstack] if hasattr(np, "unstack") else [], c_ordered=True)  # new in NumPy 2.1
def unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))
