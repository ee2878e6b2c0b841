"""Indexing with arrays of integers and with masks."""

from typing import Any

import numpy as np

from adjoin.compiler.library.common import merged, others, picked
from adjoin.compiler.library.core import Index, allocate, at, build, indices, is_sized, primitive, put, stretched
from adjoin.compiler.library.registry import implements


def index_array(items: Any) -> Any:
    """A list or a range that is used as an index. An empty one has no type of its own."""
    return np.zeros(0, np.int64) if is_sized(items) and len(items) == 0 else np.asarray(items)


def _checked(a: Any, axes: Index, arrays: Index) -> Any:
    """The common shape of the index arrays, and a function from an index of that shape to positions in `a`."""
    arrays = tuple([np.asarray(each) for each in arrays])
    for axis, each in zip(axes, arrays):
        for index in indices(each.shape):
            if not -a.shape[axis] <= at(each, index) < a.shape[axis]:
                raise IndexError("index is out of bounds")
    shape = np.broadcast_shapes(*[each.shape for each in arrays])
    wide = tuple([stretched(each, shape) for each in arrays])
    return shape, lambda index: tuple(
        [primitive("wrap", at(each, index), a.shape[axis]) for axis, each in zip(axes, wide)]
    )


def _selected(a: Any, axes: Index, arrays: Index, apart: bool) -> Any:
    """The shape of the selection, and a function from its index to that of `a`."""
    shape, positions = _checked(a, axes, arrays)
    rest = picked(a.shape, others(a.ndim, axes))
    start = 0 if apart else axes[0]
    stop = start + len(shape)
    return rest[:start] + shape + rest[start:], lambda i: merged(axes, positions(i[start:stop]), i[:start] + i[stop:])


def gather(a: Any, axes: Index, arrays: Index, apart: bool) -> Any:
    shape, source = _selected(a, axes, arrays, apart)
    return build(shape, lambda index: at(a, source(index)), a.dtype)


def scatter(a: Any, axes: Index, arrays: Index, apart: bool, value: Any, combine: Any) -> None:
    """Where an element is named twice, the last value stays. Indices and values are read before anything is written."""
    shape, target = _selected(a, axes, tuple([np.array(each) for each in arrays]), apart)
    values = stretched(np.array(value), shape)
    for index in np.ndindex(shape):
        place = target(index)
        if combine is np.add:
            put(a, place, at(values, index), True)
        else:
            put(a, place, at(values, index) if combine is None else combine(at(a, place), at(values, index)))


def fill_where(a: Any, mask: Any, value: Any) -> None:
    for own, other in zip(a.shape, mask.shape):
        if own != other:
            raise IndexError("boolean index did not match indexed array")
    a[...] = np.where(stretched(mask, a.shape), a.dtype.type(value), a)


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> Any:
    a = np.array(a, bool, ndmin=1)
    found = allocate((a.ndim, max(int(np.sum(a)), 0)), np.int64)
    count = 0
    for index in np.ndindex(a.shape):
        if at(a, index):
            for axis, position in enumerate(index):
                put(found, (axis, count), position)
            count += 1
    return tuple([found[axis] for axis in range(a.ndim)])
