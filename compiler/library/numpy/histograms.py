"""Counting into bins. Weights and edges have derivatives; which bin a value falls in has none."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import settled, whole
from adjoin.compiler.library.base.core import (
    Index,
    allocate,
    at,
    elementwise,
    indices,
    is_sized,
    put,
    refuse,
    same_extent,
    static,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.signals import vector


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x = vector(x)
    if x.dtype.kind in "fc" or weights is not None and np.iscomplexobj(weights):
        raise TypeError("bincount takes integers, and real weights")
    least, largest = np.int64(0), np.int64(-1)
    for index in indices(x.shape):
        least, largest = np.minimum(least, np.int64(at(x, index))), np.maximum(largest, np.int64(at(x, index)))
    if minlength < 0 or least < 0:
        raise ValueError("neither the elements nor minlength may be negative")
    if weights is not None:
        weights = vector(weights)
        same_extent(len(weights), len(x), "The weights and list don't have the same length")
    if largest >= 2**59:
        raise ValueError("array is too big")
    counts = allocate((max(int(largest) + 1, whole(minlength), 0),), np.int64 if weights is None else np.float64, True)
    for k in range(len(x)):
        put(counts, (int(at(x, (k,))),), 1 if weights is None else at(weights, (k,)), True)
    return counts


def _edges(values: Any, bins: Any, limits: Any, is_alone: bool = True) -> Any:
    """Given limits take the precision of the values only if those are the one coordinate."""
    if isinstance(bins, str):
        refuse("a rule for choosing the number of bins is not supported", "Pass the number, or the edges.")
    if np.ndim(bins):
        edges = vector(bins)
        if len(edges) == 0 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("bins must increase monotonically")
        return edges
    if limits is not None:
        low, high = limits
    elif len(values) == 0:
        low, high = values.dtype.type(0), values.dtype.type(1)
    else:
        low, high = np.min(values), np.max(values)
    if bins < 1 or not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError("the number of bins must be positive, and their range finite and in order")
    margin = 0.5 if low == high else 0.0
    dtype = np.result_type(low, high, values if is_alone else 1.0, 1.0)
    return np.linspace(low - margin, high + margin, whole(bins) + 1, dtype=dtype)


def _bins(values: Any, edges: Any) -> Any:
    """The bin of each value. One more bin at each end takes what is outside, so that counting needs no branch."""
    dtype, last = np.result_type(edges, values), len(edges) - 1
    if dtype.kind != "f":
        return np.where(values == at(edges, (last,)), last, np.searchsorted(edges, values, "right"))
    starts = elementwise(settled, edges, dtype=dtype)
    end = at(starts, (last,))
    put(starts, (last,), np.nextafter(end, dtype.type(np.inf)) if end < np.inf else np.nan)  # a NaN sorts last
    return np.searchsorted(starts, values, "right")


def _counted(columns: Index, edges: Index, weights: Any, density: Any, dtype: Any) -> Any:
    """`columns` has each coordinate of the points. The last bin is closed, and the others are open on the right."""
    for each in columns[1:] if weights is None else (*columns[1:], weights):
        same_extent(len(each), len(columns[0]), "the coordinates and the weights must have the same length")
    bins = tuple([_bins(column, each) for column, each in zip(columns, edges)])
    padded = allocate(tuple([len(each) + 1 for each in edges]), dtype, True)
    for k in range(len(columns[0])):
        put(padded, tuple([int(at(each, (k,))) for each in bins]), 1 if weights is None else at(weights, (k,)), True)
    counts = padded[(slice(1, -1),) * len(edges)].copy()
    if not static(density):
        return counts
    result = counts / np.sum(counts)
    for axis, each in enumerate(edges):
        result = result / np.diff(each).astype(np.float64)[(slice(None),) + (None,) * (len(edges) - axis - 1)]
    return result


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(np.ravel(a), bins, range)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None:
        if np.shape(weights) != np.shape(a):
            raise ValueError("weights should have the same shape as a")
        weights = np.ravel(weights)
    values = np.ravel(a)
    edges = _edges(values, bins, range)
    return _counted((values,), (edges,), weights, density, np.int64 if weights is None else weights.dtype), edges


@implements(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if np.isscalar(bins):
        bins = bins, bins
    elif isinstance(bins, (list, tuple)) and is_sized(bins) or isinstance(bins, np.ndarray):
        bins = (bins[0], bins[1]) if static(len(bins)) == 2 else (bins, bins)
    else:
        refuse("the length of bins must be known at compile time", "Pass a tuple or an array.")
    counts, edges = histogramdd((x, y), bins, range, density, weights)
    return counts, edges[0], edges[1]


def _coordinates(sample: Any) -> Any:
    """An array has a row for each point, but a sequence has an item for each coordinate."""
    if isinstance(sample, (list, tuple)) and not np.isscalar(sample[0]):
        common = np.result_type(*[np.asarray(each) for each in sample])
        return tuple([vector(each, common) for each in sample])
    if np.ndim(sample) == 2:
        return tuple([sample[:, k] for k in tuple(range(static(sample.shape[1])))])
    return (vector(sample),)


@implements(np.histogramdd)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    columns = _coordinates(sample)
    bins = (bins,) * len(columns) if np.isscalar(bins) else bins
    limits = (None,) * len(columns) if range is None else range
    if len(bins) != len(columns) or len(limits) != len(columns):
        raise ValueError("bins and range must have one entry for each coordinate")
    edges = tuple([_edges(column, bins[k], limits[k], False) for k, column in enumerate(columns)])
    return _counted(columns, edges, None if weights is None else vector(weights), density, np.float64), list(edges)
