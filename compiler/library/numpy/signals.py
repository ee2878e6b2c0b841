"""Convolution, windows and linear interpolation."""

import math
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import only, settled, whole
from adjoin.compiler.library.base.core import Index, at, build, convert, elementwise, indices, same_extent, static
from adjoin.compiler.library.base.registry import implements


def vector(a: Any, dtype: Any = None) -> Any:
    a = np.array(a, dtype, copy=None, ndmin=1)
    if a.ndim > 1:
        raise ValueError("object too deep for desired array")
    return a


def _convolved(a: Any, v: Any, mode: Any, late: Any) -> Any:
    """With `late`, a middle part that cannot be centred starts one element later."""
    only("mode", mode, "full", "same", "valid")
    n, m, dtype, mode = len(a), len(v), np.result_type(a, v), static(mode)
    if n == 0 or m == 0:
        raise ValueError("the arrays cannot be empty")
    short, long = min(n, m), max(n, m)
    start = 0 if mode == "full" else (short - 1 + late) // 2 if mode == "same" else short - 1
    count = n + m - 1 if mode == "full" else long if mode == "same" else long - short + 1

    def one(index: Index) -> Any:
        k, total = start + index[0], convert(0, dtype)
        low = max(k - n + 1, 0)
        for (j,) in indices((short if mode == "valid" else min(k + 1, m) - low,)):
            total = total + at(a, (k - low - j,)) * at(v, (low + j,))
        return total

    return build((count,), one, dtype)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolved(vector(a), vector(v), mode, 0)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = vector(a), vector(v)
    return _convolved(a, v[::-1].conj(), mode, int(len(a) < len(v)))


def sliding(padded: Any, weights: Any, axes: Index, shape: Index, times: Any) -> Any:
    """At each index, the sum of `times(element, weight)` over the window that starts there, which must fit."""
    dtype = np.result_type(padded, weights)

    def one(index: Index) -> Any:
        total = convert(0, dtype)
        for offsets in indices(weights.shape):
            moved = tuple([i + offsets[axes.index(k)] if k in axes else i for k, i in enumerate(index)])
            total = total + times(at(padded, moved), at(weights, offsets))
        return total

    return build(shape, one, dtype)


def _window(size: Any, shape: Any) -> Any:
    """`shape` at evenly spaced points from -1 to 1."""
    size = whole(size)
    return build((max(size, 0),), lambda index: shape((2 * index[0] + 1 - size) / max(size - 1, 1)), np.float64)


@implements(np.hanning)
def hanning(M: Any) -> Any:
    return _window(M, lambda x: 0.5 + 0.5 * np.cos(math.pi * x))


@implements(np.hamming)
def hamming(M: Any) -> Any:
    return _window(M, lambda x: 0.54 + 0.46 * np.cos(math.pi * x))


@implements(np.blackman)
def blackman(M: Any) -> Any:
    return _window(M, lambda x: 0.42 + 0.5 * np.cos(math.pi * x) + 0.08 * np.cos(2 * math.pi * x))


@implements(np.bartlett)
def bartlett(M: Any) -> Any:
    return _window(M, lambda x: 1 - abs(x))


@implements(np.kaiser)
def kaiser(M: Any, beta: Any) -> Any:
    return np.i0(beta * _window(M, lambda x: np.sqrt(1 - x * x))) / np.i0(float(beta))


def _periodic(xp: Any, fp: Any, period: Any) -> Any:
    """The table within one period, and one more knot at each end."""
    xp, count = xp % period, len(xp)
    order = np.argsort(xp)
    return (
        build((count + 2,), lambda i: xp[order[(i[0] - 1) % count]] + (i[0] - 1) // count * period),
        build((count + 2,), lambda i: fp[order[(i[0] - 1) % count]]),
    )


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """At a knot, the derivative is that of the interval on its right; at the last, of the one on its left."""
    dtype = np.complex128 if np.iscomplexobj(fp) else np.float64
    xp, fp = vector(xp, np.float64), vector(fp, dtype)
    if same_extent(len(xp), len(fp), "fp and xp are not of the same length") == 0:
        raise ValueError("array of sample points is empty")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        x = np.asarray(x, np.float64) % abs(period)
        xp, fp = _periodic(xp, fp, abs(period))
    last = len(xp) - 1

    def one(point: Any, place: Any) -> Any:
        if settled(point) > settled(at(xp, (last,))):
            return at(fp, (last,)) if right is None else convert(right, dtype)
        if settled(point) < settled(at(xp, (0,))):
            return at(fp, (0,)) if left is None else convert(left, dtype)
        low = max(min(int(place), last) - 1, 0)
        high = min(low + 1, last)
        x0, x1, f0, f1 = at(xp, (low,)), at(xp, (high,)), at(fp, (low,)), at(fp, (high,))
        weight = (point - x0) / (x1 - x0)
        value = f0 + weight * (f1 - f0)
        if np.isnan(value):  # an empty interval, or an end that is not finite
            return f1 if point == x1 or last == 0 else f0 if point == x0 else f0 + f1 + weight
        return value

    return elementwise(one, x, np.searchsorted(xp, x, "right"), dtype=dtype)
