"""Grids of coordinates, and the functions that make and convert indices."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import as_shape, only, replaced, size_of
from adjoin.compiler.library.base.core import build, static, stretched
from adjoin.compiler.library.base.registry import implements, method_of
from adjoin.compiler.library.numpy.joining import spaced
from adjoin.compiler.library.numpy.selection import confined, index_array


def _crossed(vectors: Any) -> Any:
    """Views of vectors, each along an axis of its own."""
    return tuple([each[replaced((None,) * len(vectors), axis, slice(None))] for axis, each in enumerate(vectors)])


def _dense(vectors: Any) -> Any:
    shape = tuple([len(each) for each in vectors])
    return tuple([stretched(each, shape) for each in _crossed(vectors)])


@implements(np.ix_, c_ordered=True)
def ix_(*args: Any) -> Any:
    vectors = tuple([index_array(each) for each in args])
    if any([each.ndim != 1 for each in vectors]):
        raise ValueError("Cross index must be 1 dimensional")
    return _crossed(tuple([np.flatnonzero(each) if each.dtype.kind == "b" else each for each in vectors]))


@implements(np.indices, c_ordered=True)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    shape = as_shape(dimensions)
    vectors = tuple([build((extent,), lambda k: k[0], dtype) for extent in shape])
    return _crossed(vectors) if static(sparse) else np.stack(_dense(vectors)) if shape else np.zeros(0, dtype)


@implements(np.meshgrid, c_ordered=True)
def meshgrid(*xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")

    def swapped(items: Any) -> Any:
        return (items[1], items[0], *items[2:]) if indexing == "xy" and len(items) > 1 else items

    vectors = swapped(tuple([np.reshape(x, (np.size(x),)) for x in xi]))
    grids = swapped(_crossed(vectors) if static(sparse) else _dense(vectors))
    return tuple([grid.copy() for grid in grids]) if static(copy) else grids


@method_of(type(np.mgrid), "__getitem__")
@method_of(type(np.ogrid), "__getitem__")
def grid_subscript(grid: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return spaced(key)
    vectors = tuple([spaced(cut) for cut in key])
    vectors = tuple([np.asarray(each, np.result_type(*vectors)) for each in vectors])
    return _crossed(vectors) if grid is np.ogrid else np.stack(_dense(vectors))


@method_of(type(np.s_), "__getitem__")
def subscript_itself(maker: Any, key: Any) -> Any:
    return key if maker is np.s_ or isinstance(key, tuple) else (key,)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> Any:
    only("order", order, "C", "F")
    extents, places = as_shape(shape), confined(indices, 0, "raise")
    if np.any((places < 0) | (places >= size_of(extents))):
        raise ValueError("index is out of bounds for an array of this size")
    strides = [size_of(extents[k + 1 :] if order == "C" else extents[:k]) for k in range(len(extents))]
    return tuple([places // stride % extent for stride, extent in zip(strides, extents)])


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    only("order", order, "C", "F")
    extents, flat = as_shape(dims), 0
    modes = (mode,) * len(extents) if isinstance(mode, str) else mode
    if len(multi_index) != len(extents):
        raise ValueError("multi_index must have one entry for each dimension")
    for axis in tuple(range(len(extents)))[:: 1 if order == "C" else -1]:
        places = confined(multi_index[axis], extents[axis], modes[axis])
        if np.any((places < 0) | (places >= extents[axis])):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * extents[axis] + places
    return flat
