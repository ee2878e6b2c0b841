"""Averages, covariances and order statistics."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_tuple, caution, deliver, only, others, picked
from adjoin.compiler.library.base.core import (
    Index,
    at,
    build,
    convert,
    dtype_of,
    elementwise,
    is_static,
    primitive,
    static,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.reductions import as_rows, count_of, with_axes
from adjoin.compiler.library.numpy.sorting import order_at
from adjoin.runtime.errors import AdjoinError

# Quantile q of n sorted values lies at the position q (n + 1 - alpha - beta) + alpha - 1.
PLOTTING_POSITIONS = (
    ("interpolated_inverted_cdf", 0.0, 1.0),
    ("hazen", 0.5, 0.5),
    ("weibull", 0.0, 0.0),
    ("median_unbiased", 1 / 3, 1 / 3),
    ("normal_unbiased", 3 / 8, 3 / 8),
)
CHOOSING = ("lower", "higher", "nearest", "inverted_cdf")
METHODS = ("linear", "midpoint", *CHOOSING, *(row[0] for row in PLOTTING_POSITIONS))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, out, keepdims), np.min(a, axis, keepdims=keepdims), out=out)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    axes = axis_tuple(axis, a.ndim)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = convert(a.size / result.size, result.dtype)
    else:
        weights = np.asarray(weights)
        if weights.ndim != a.ndim:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ")
            if weights.shape != picked(a.shape, axes):
                raise ValueError("Shape of weights must be consistent with shape of a along specified axis")
            rest = others(a.ndim, axes)
            weights = np.moveaxis(weights[(..., *(None,) * len(rest))], tuple(range(len(axes))), axes)
        elif weights.shape != a.shape:
            raise (TypeError if axis is None else ValueError)("the shapes of a and weights differ")
        weights = np.asarray(weights, np.result_type(a, weights, np.float64 if a.dtype.kind in "biu" else a.dtype))
        total = np.sum(weights, axis, keepdims=keepdims)
        if np.any(total == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, total + np.zeros_like(result)) if static(returned) else result


def _variables(m: Any, rowvar: Any, dtype: Any) -> Any:
    m = np.asarray(m, dtype)
    if m.ndim > 2:
        raise ValueError("the observations have more than 2 dimensions")
    return np.array(m, copy=None, ndmin=2) if m.ndim < 2 or static(rowvar) else m.T


def _weights(weights: Any, count: Any) -> Any:
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 1 or len(weights) != count:
        raise RuntimeError("there must be one weight for each observation")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if dtype is None:
        dtype = np.result_type(np.float64, *[np.asarray(each) for each in (m, y) if each is not None])
    x = _variables(m, rowvar, dtype)
    if y is not None:
        # NumPy takes a y of one row for one variable, whatever rowvar says.
        y = _variables(y, True, dtype)
        x = np.concatenate((x, y if static(rowvar) or len(y) == 1 else y.T))
    count, ddof = x.shape[1], (0 if bias else 1) if ddof is None else ddof
    if ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if fweights is None and aweights is None:
        weighted = gaps = x - np.mean(x, 1, keepdims=True)
        freedom = count - int(ddof)
    else:
        frequencies = 1.0 if fweights is None else _weights(fweights, count)
        if np.any(frequencies != np.rint(frequencies)):
            raise TypeError("fweights must be integer")
        reliabilities = 1.0 if aweights is None else _weights(aweights, count)
        weights = frequencies * reliabilities
        gaps = x - np.average(x, 1, weights, keepdims=True).astype(dtype)
        weighted, freedom = gaps * weights, np.sum(weights) - ddof * np.sum(weights * reliabilities) / np.sum(weights)
    caution(freedom <= 0, "Degrees of freedom <= 0 for slice")
    result = gaps @ weighted.conj().T / (abs(freedom) * (freedom > 0))
    if is_static(len(x)) and len(x) == 1:
        return result[0, 0, ...]
    if len(x) == 1:
        raise AdjoinError("the covariance of a single variable has no axes: pass its observations as a vector")
    return result


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = build((len(c),), lambda index: np.sqrt(at(c, index * 2).real))
    result = c / deviations[:, None] / deviations
    if result.dtype.kind == "c":
        return result
    # Only rounding takes a correlation beyond 1, so the bounds are no kinks.
    return elementwise(lambda r: primitive("graft", np.clip(primitive("stop", r), -1, 1), r), result)


def _position(q: Any, count: Any, method: str) -> Any:
    for name, alpha, beta in PLOTTING_POSITIONS:
        if method == name:
            return q * (count + 1 - alpha - beta) + (alpha - 1)
    if method == "inverted_cdf":
        return np.ceil(q * count - 1)
    exact = q * (count - 1)
    if method == "midpoint":
        return 0.5 * (np.floor(exact) + np.ceil(exact))
    if method == "linear":
        return exact
    return (np.floor if method == "lower" else np.ceil if method == "higher" else np.rint)(exact)


def _order_statistic(
    rank: Any, pick: Any, lead: Index, a: Any, axis: Any, keepdims: Any, skip_nan: Any, dtype: Any
) -> Any:
    """`pick(index, count, element)` of each sorted part of `a`, for each index of the leading shape.

    It reads only the element at `rank(index, count)` and the next.
    """
    axes = axis_tuple(axis, a.ndim)
    rows = as_rows(a, axes)
    width = rows.shape[-1]
    ranks = None
    if not skip_nan:  # the last is wanted too, since it shows a NaN
        pairs = build((*lead, 2), lambda index: rank(index[:-1], width) + index[-1], np.int64)
        ranks = np.append(pairs, width - 1)
    order = order_at(rows, rows.ndim - 1, ranks)
    counts = np.asarray(np.sum(~np.isnan(rows), -1)) if skip_nan else None
    if counts is not None:
        caution(counts == 0, "All-NaN slice encountered")

    def one(index: Index) -> Any:
        row = index[len(lead) :]
        count = width if counts is None else int(at(counts, row))

        def element(k: Any) -> Any:
            return at(rows, (*row, order[(*row, k)]))

        if dtype.kind in "fc" and (count == 0 or np.isnan(element(count - 1))):
            return dtype.type(np.nan)
        return convert(pick(index[: len(lead)], count, element), dtype)

    shape = lead + rows.shape[:-1]
    result = build(shape, one, dtype) if shape else one(())
    return with_axes(result, tuple([len(lead) + k for k in axes]), len(lead) + a.ndim) if static(keepdims) else result


def _median(a: Any, axis: Any, keepdims: Any, skip_nan: Any) -> Any:
    def rank(index: Index, count: Any) -> Any:
        return (count - 1) // 2

    def pick(index: Index, count: Any, element: Any) -> Any:
        return 0.5 * element(rank(index, count)) + 0.5 * element(count // 2)

    a = np.asarray(a)
    if not skip_nan:
        caution(count_of(a, axis) == 0, "Mean of empty slice")
    return _order_statistic(rank, pick, (), a, axis, keepdims, skip_nan, np.result_type(a, 1.0))


@implements(np.median)
def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False) -> Any:
    return deliver(_median(a, axis, keepdims, False), out)


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False) -> Any:
    return deliver(_median(a, axis, keepdims, True), out)


def _quantile_function(unit: Any, skip_nan: Any) -> Any:
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Any:
        only("method", method, *METHODS)
        a, method = np.asarray(a), static(method)
        if method == "linear" and unit == 1 and dtype_of(q).kind in "biu":
            method = "lower"
        if a.dtype.kind == "c":
            raise TypeError("a must be an array of real numbers")
        if not skip_nan and count_of(a, axis) == 0:
            raise IndexError("a quantile of no elements")
        if skip_nan and (np.ndim(q) or a.dtype.kind != "f") and a.size == 0:
            raise AdjoinError("NumPy gives these quantiles of no elements another shape or type. Test the size first.")
        dtype = a.dtype if method in CHOOSING else np.result_type(a, q if np.isscalar(q) else np.asarray(q), 1.0)
        fractions = np.asarray(np.asarray(q, np.float64) / unit)
        if not np.all((fractions >= 0) & (fractions <= 1)):
            raise ValueError("quantiles must be in the range [0, 1], and percentiles in [0, 100]")

        def place(index: Index, count: Any) -> Any:
            return max(_position(at(fractions, index), count, method), 0.0)

        def rank(index: Index, count: Any) -> Any:
            return min(int(np.floor(place(index, count))), count - 1)

        def pick(index: Index, count: Any, element: Any) -> Any:
            position, below = place(index, count), rank(index, count)
            if method in CHOOSING:
                return element(below)
            low, high, part = element(below), element(min(below + 1, count - 1)), position - below
            return low + (high - low) * part if part < 0.5 else high - (high - low) * (1 - part)

        result = _order_statistic(rank, pick, fractions.shape, a, axis, keepdims, skip_nan, dtype)
        return deliver(result, out, "same_kind")

    return quantile


implements(np.quantile)(_quantile_function(1, False))
implements(np.percentile)(_quantile_function(100, False))
implements(np.nanquantile)(_quantile_function(1, True))
implements(np.nanpercentile)(_quantile_function(100, True))
