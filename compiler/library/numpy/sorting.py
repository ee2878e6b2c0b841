"""Sorting, searching in sorted arrays, and sets.

Every sort is stable, which is one of the orders that NumPy's other kinds may give.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, inserted, only, replaced, settled, size_of
from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    dtype_of,
    elementwise,
    indices,
    invoke,
    on_device,
    primitive,
    put,
    reshaped,
    static,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.selection import along, confined
from adjoin.runtime import ordering

SEARCH_PLACES, SORT_ORDER = Routine(ordering.SEARCH_PLACES), Routine(ordering.SORT_ORDER, returns=(np.bool_,))


def precedes(x: Any, y: Any) -> Any:
    """NumPy's order: NaN is last, and complex numbers go by their real parts first."""
    kind = np.result_type(dtype_of(x), dtype_of(y)).kind
    if kind == "c":
        own, other = (2 * np.isnan(z.real) + np.isnan(z.imag) for z in (x, y))
        by_parts = precedes(x.real, y.real) | ~precedes(y.real, x.real) & precedes(x.imag, y.imag)
        return (own < other) | (own == other) & by_parts
    return np.less(x, y) | np.isnan(y) & ~np.isnan(x) if kind == "f" else np.less(x, y)


def _comes_first(x: Any, y: Any) -> Any:
    """`precedes` as 0 or 1. LLVM would make a branch of a product with one flag, but not with a sum of two."""
    if np.result_type(dtype_of(x), dtype_of(y)).kind != "f":
        return np.int64(precedes(x, y))
    return np.int64(np.less(x, y)) + np.int64(np.isnan(y) & ~np.isnan(x))


def _order(shape: Index, axis: int, before: Any) -> Any:
    """Positions along an axis, sorted by merging. `before` compares the elements at two indices."""
    if on_device():
        return _merged_in_parallel(shape, axis, before)
    count, result = shape[axis], allocate(shape, np.int64)
    runs = allocate((2, count), np.int64)
    for line in np.ndindex(replaced(shape, axis)):

        def element(side: Any, position: Any) -> Index:
            return inserted(line, axis, at(runs, (side, position)))

        for k in range(count):
            put(runs, (0, k), k)
        side, width = 0, 1
        while width < count:
            for start in range(0, count, 2 * width):
                middle, stop = min(start + width, count), min(start + 2 * width, count)
                left, right = start, middle
                for k in range(start, stop):
                    second = left == middle or right < stop and bool(before(element(side, right), element(side, left)))
                    put(runs, (1 - side, k), at(runs, (side, right if second else left)))
                    left, right = left + 1 - int(second), right + int(second)
            side, width = 1 - side, 2 * width
        for (k,) in indices((count,)):
            put(result, inserted(line, axis, k), at(runs, (side, k)))
    return result


def _merged_in_parallel(shape: Index, axis: int, before: Any) -> Any:
    """As `_order`. In each round, every place finds by bisection which element of two runs comes to it."""
    count, order, merged = shape[axis], allocate(shape, np.int64), allocate(shape, np.int64)
    for index in indices(shape):
        put(order, index, index[axis])
    width = 1
    while width < count:
        for index in indices(shape):

            def element(position: Any) -> Index:
                return replaced(index, axis, at(order, replaced(index, axis, position)))

            place = index[axis]
            start = place - primitive("mod", place, 2 * width)
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            # When the merge comes to this place, its positions in the two runs add up to `both`.
            both = place + middle
            left, last = max(start, both - stop), min(place, middle)
            while left < last:
                trial = (left + last) // 2
                is_beyond = before(element(both - trial - 1), element(trial))
                left, last = (left, trial) if is_beyond else (trial + 1, last)
            second = left == middle or both - left < stop and bool(before(element(both - left), element(left)))
            put(merged, index, element(both - left if second else left)[axis])
        order[...] = merged
        width *= 2
    return order


def has_routines(dtype: Any) -> Any:
    """Whether the runtime sorts and searches these numbers. Otherwise the loops here do."""
    return dtype.kind != "c" and not on_device()


def order_at(a: Any, axis: int, ranks: Any = None) -> Any:
    """The stable order along an axis. With a vector of `ranks`, it need only partition at those."""
    if not has_routines(a.dtype):
        return _order(a.shape, axis, lambda i, j: precedes(at(a, i), at(a, j)))
    moved = np.moveaxis(a, axis, -1)
    shape = size_of(moved.shape[:-1]), a.shape[axis]
    rows = moved if a.ndim == 2 else reshaped(moved if a.ndim == 1 else moved.copy(), shape)
    order = allocate(shape, np.int64)
    invoke(SORT_ORDER, (rows, allocate((0,), np.int64) if ranks is None else ranks), (order,))
    order = reshaped(order, moved.shape)
    return order if axis == a.ndim - 1 else np.moveaxis(order, -1, axis).copy()


def _arranged(a: Any, axis: int, order: Any) -> Any:
    return build(order.shape, lambda index: at(a, replaced(index, axis, at(order, index))), a.dtype)


@implements(np.argsort, method="argsort", c_ordered=True)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    only("kind", kind, None, "quicksort", "mergesort", "heapsort", "stable")
    return order_at(*along(np.atleast_1d(a), axis))


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = along(a, axis)
    return _arranged(a, axis, argsort(a, axis, kind, stable=stable))


@implements(method="sort")
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = sort(a, axis_index(axis, a.ndim), kind, stable=stable)


@implements(np.argpartition, method="argpartition", c_ordered=True)
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    only("kind", kind, "introselect")
    a, axis = along(a, axis)
    places = confined(kth, 0, "raise")
    if a.size and np.any((places < -a.shape[axis]) | (places >= a.shape[axis])):
        raise ValueError("kth is out of bounds")
    return order_at(a, axis, np.where(places < 0, places + a.shape[axis], places).flatten())


@implements(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    a, axis = along(a, axis)
    return _arranged(a, axis, argpartition(a, kth, axis, kind))


@implements(method="partition")
def partition_in_place(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    a[...] = partition(a, kth, axis_index(axis, a.ndim), kind)


def _by_keys(keys: Any, shape: Index, axis: int) -> Any:
    """The order that a sequence of arrays gives, of which the last counts most."""

    def before(i: Index, j: Index) -> Any:
        found = np.False_
        for key in keys:
            found = precedes(key[i], key[j]) | found & ~precedes(key[j], key[i])
        return found

    return _order(shape, axis, before)


@implements(np.lexsort, c_ordered=True)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    keys = keys if isinstance(keys, np.ndarray) else tuple([np.asarray(key) for key in keys])
    if len(keys) == 0:
        raise TypeError("lexsort needs at least one key")
    shape = keys[0].shape
    for key in keys:
        if key.shape != shape:
            raise ValueError("all keys need to be the same shape")
    axis = axis_index(axis, len(shape))
    if on_device():
        return _by_keys(keys, shape, axis)
    order = order_at(keys[0], axis)
    for key in keys[1:]:  # a stable sort leaves its ties in the order of the keys before
        order = _arranged(order, axis, order_at(_arranged(key, axis, order), axis))
    return order


@implements(np.searchsorted, method="searchsorted", c_ordered=True)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right") or np.ndim(a) != 1:
        raise ValueError("searchsorted needs a one-dimensional array, and a side that is 'left' or 'right'")
    table = np.asarray(a) if sorter is None else np.take(a, sorter)
    keys = np.asarray(v)
    dtype = np.result_type(table, keys)
    if keys.ndim and has_routines(dtype):
        dtype = np.dtype(np.int64) if np.can_cast(dtype, np.int64) else dtype
        places, flat = allocate((keys.size,), np.int64), along(np.asarray(keys, dtype), None)[0]
        invoke(SEARCH_PLACES, (np.asarray(table, dtype), flat, static(side) == "right"), (places,))
        return reshaped(places, keys.shape)

    def place(x: Any) -> Any:
        """It takes the same steps for every key, so no branch is mispredicted."""
        low, choices = np.int64(0), len(table) + 1
        while choices > 1:
            half = choices >> 1
            entry = settled(at(table, (low + half - 1,)))
            beyond = _comes_first(entry, x) if side == "left" else 1 - _comes_first(x, entry)
            low, choices = low + half * beyond, choices - half
        return low

    return elementwise(lambda x: place(settled(x)), keys)


@implements(np.digitize, c_ordered=True)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins = np.asarray(bins)
    falling = np.any(bins[1:] < bins[:-1])
    if falling and np.any(bins[1:] > bins[:-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    places = searchsorted(np.where(falling, bins[::-1], bins), x, "left" if static(right) else "right")
    return places + falling * (len(bins) - 2 * places)


def _groups(a: Any, axis: Any, equal_nan: Any) -> Any:
    """The order of the slices along an axis, and for each in that order whether it differs from the one before."""
    if a.ndim == 1:
        order = argsort(a)

        def differs(i: Any, j: Any) -> Any:
            x, y = at(a, (i,)), at(a, (j,))
            return (x != y) & ~(np.isnan(x) & np.isnan(y) & equal_nan)
    else:
        slices = np.moveaxis(a, axis, -1).copy()
        keys = slices.reshape((np.prod(slices.shape[:-1]), slices.shape[-1]))
        order = _by_keys(keys[::-1], keys.shape[1:], 0)

        def differs(i: Any, j: Any) -> Any:
            return np.any(keys[:, i] != keys[:, j])

    return order, build(order.shape, lambda k: k[0] == 0 or differs(at(order, k), at(order, (k[0] - 1,))), bool)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    a, own_axis = along(ar, axis)
    order, is_new = _groups(a, own_axis, equal_nan)
    starts = np.flatnonzero(is_new)
    first = order[starts]
    results: Index = (a[(*(slice(None),) * own_axis, first)],)
    if static(return_index):
        results += (first,)
    if static(return_inverse):
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(is_new) - 1
        results += (inverse.reshape(np.shape(ar)) if axis is None else inverse,)
    if static(return_counts):
        results += (np.append(starts, len(order))[1:] - starts,)
    return results if len(results) > 1 else results[0]


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


def _unique_record(function: Any, *wanted: bool) -> None:
    record = type(function(np.zeros(0)))  # NumPy does not export these named tuples
    implements(function)(lambda x: record(*unique(x, *wanted, equal_nan=False)))


_unique_record(np.unique_counts, False, False, True)
_unique_record(np.unique_inverse, False, True, False)
_unique_record(np.unique_all, True, True, True)


@implements(np.isin, c_ordered=True)
def isin(element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Any:
    values, table = np.asarray(element), sort(test_elements, None)
    places = np.asarray(searchsorted(table, values))

    def found(index: Index) -> Any:
        return at(places, index) < len(table) and at(table, (at(places, index),)) == at(values, index)

    return build(values.shape, lambda index: found(index) != bool(invert), bool)


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = along(ar1, None)[0] if static(assume_unique) else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), axis=None))


def _side_by_side(ar1: Any, ar2: Any) -> Any:
    """Both arrays' distinct values in order, where each came from, and whether each but the last equals the next."""
    (one, first), (other, second) = unique(ar1, True), unique(ar2, True)
    both = np.concatenate((one, other))
    order = argsort(both)
    values = both[order]
    return values, np.concatenate((first, second))[order], values[1:] == values[:-1]


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    values, sources, paired = _side_by_side(ar1, ar2)
    places = np.flatnonzero(paired)
    return (values[places], sources[places], sources[places + 1]) if static(return_indices) else values[places]


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values, _, paired = _side_by_side(ar1, ar2)
    alone = np.ones(len(values), bool)
    alone[1:] &= ~paired
    alone[:-1] &= ~paired
    return values[alone]
