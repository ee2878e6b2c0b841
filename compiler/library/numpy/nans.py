"""Reductions that skip NaN. The order statistics are in `statistics`."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import caution, deliver
from adjoin.compiler.library.base.core import dtype_of, elementwise
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.reductions import count_of, root_of_variance


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), value, a) if a.dtype.kind in "fc" else a


def _present(a: Any, where: Any) -> Any:
    return ~np.isnan(a) & where


def _with_fill(reduce: Any, value: Any) -> Any:
    return lambda a, *args, **keywords: reduce(_filled(a, value), *args, **keywords)


implements(np.nansum)(_with_fill(np.sum, 0))
implements(np.nanprod)(_with_fill(np.prod, 1))
implements(np.nancumsum)(_with_fill(np.cumsum, 0))
implements(np.nancumprod)(_with_fill(np.cumprod, 1))


def _require_inexact(dtype: Any, out: Any) -> None:
    if dtype is not None and np.dtype(dtype).kind not in "fc" or out is not None and out.dtype.kind not in "fc":
        raise TypeError("If a is inexact, then dtype and out must be inexact")


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    if dtype_of(a).kind in "fc":
        _require_inexact(dtype, out)
        where = _present(a, where)
    return np.mean(a, axis, dtype, out, keepdims, where=where)


def _spread_function(plain: Any, finish: Any) -> Any:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Any:
        a, ddof = np.asarray(a), ddof if correction is None else correction
        if a.dtype.kind not in "fc":
            return plain(a, axis, dtype, out, ddof, keepdims, where=where)
        _require_inexact(dtype, out)
        present = _present(a, where)
        variance = np.var(_filled(a, 0), axis, dtype, None, ddof, keepdims, where=present)
        return deliver(finish(_nan_unless(count_of(a, axis, keepdims, present) > ddof, variance)), out)

    return spread


def _nan_unless(condition: Any, values: Any) -> Any:
    return elementwise(lambda keep, x: x if keep else np.nan, condition, values, dtype=values.dtype)


implements(np.nanvar)(_spread_function(np.var, lambda variance: variance))
implements(np.nanstd)(_spread_function(np.std, root_of_variance))


def _extreme_function(reduce: Any, worst: Any) -> Any:
    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        a = np.asarray(a)
        a = a if out is None else np.asarray(a, np.result_type(a, out))
        result = reduce(_filled(a, worst), axis, None, keepdims, initial, where)
        if initial is None and result.dtype.kind in "fc":
            found = np.any(~np.isnan(a), axis, keepdims=keepdims)
            caution(~found, "All-NaN slice encountered")
            result = _nan_unless(found, result)
        return deliver(result, out)

    return extreme


implements(np.nanmax)(_extreme_function(np.max, -np.inf))
implements(np.nanmin)(_extreme_function(np.min, np.inf))


def _place_function(find: Any, worst: Any) -> Any:
    def place(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        if np.size(a) and np.any(np.all(np.isnan(a), axis)):
            raise ValueError("All-NaN slice encountered")
        return find(_filled(a, worst), axis, out, keepdims=keepdims)

    return place


implements(np.nanargmax)(_place_function(np.argmax, -np.inf))
implements(np.nanargmin)(_place_function(np.argmin, np.inf))
