"""Takes, fills, differences, and statistics of groups and windows.

The value is always Cython's. A formula gives the derivative, and only where it is seen to give that value too.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from pandas._libs import algos, groupby, hashtable, join, lib, reshape
from pandas._libs.window import aggregations

from adjoin.compiler.record.natives.numpy.arrays import graft, moves
from adjoin.compiler.record.natives.numpy.conversion import store
from adjoin.compiler.record.natives.pandas import statistics
from adjoin.compiler.record.operations import is_inexact, renewed
from adjoin.compiler.record.python.calls import callee, unknown
from adjoin.compiler.record.python.reach import holds
from adjoin.compiler.record.registry import handles, stands_in
from adjoin.compiler.record.state import ACTIVE, plain

Formula = Callable[..., Any]


def _follows(module: Any, name: str, formula: Formula, out: str = "out") -> None:
    """The formula takes the routine's arguments by name. It gives what that returns, or leaves in `out`."""
    if (native := getattr(module, name, None)) is None:
        return

    @handles(native)
    def call(*args: Any, **keywords: Any) -> Any:
        tape, given = ACTIVE.tape, [*args, *keywords.values()]
        if any(isinstance(x, np.ndarray) and x.dtype.hasobject for x in given):
            return unknown(native)(*args, **keywords)
        named = _signature(native).bind(*args, **keywords).arguments
        if out in named:
            tape.will_write(named[out])
        if not any(holds(tape, x) for x in given):
            return native(*args, **keywords)
        given = [x for x in given if x is not named.get(out)]
        with np.errstate(all="ignore"):
            surrogate = callee(formula)(**named)
        result = native(*args, **keywords)
        value = named.get(out, result)
        value = renewed(value) if isinstance(value, float) else np.array(value)
        known = np.isfinite(value)
        if named.get("result_mask") is not None:
            known &= named["result_mask"] == 0
        surrogate = callee(np.reshape)(surrogate, np.shape(value))
        if _agree(np.asarray(value)[known], surrogate[known], given):
            value = graft(value, surrogate if known.all() else callee(np.where)(known, surrogate, 0.0))
        else:
            tape.lose(value, f"the result depends on differentiated data through a case of {name} that has no rule")
        if out not in named:
            return value
        store(named[out], ..., value)
        return result


_signature = functools.cache(inspect.signature)


def _agree(value: Any, surrogate: Any, arguments: list[Any]) -> bool:
    """A result may be nothing but the rounding of large arguments."""
    tolerance = np.finfo(value.dtype).eps ** 0.4
    arrays = [np.abs(x) for x in arguments if is_inexact(x) and holds(ACTIVE.tape, x)]
    scale = max([1, *(np.max(x, initial=0, where=np.isfinite(x)) for x in arrays)])
    return bool(np.all(abs(value - surrogate) <= tolerance * (tolerance * scale + abs(value).max(initial=0))))


# Moving elements


def _take(axes: tuple[int, ...], values: Any, indexer: Any, fill_value: Any = np.nan, **_: Any) -> Any:
    for axis, index in zip(axes, indexer if len(axes) == 2 else [indexer]):
        if np.any(index < 0):
            fill = np.broadcast_to(fill_value, (*values.shape[:axis], 1, *values.shape[axis + 1 :]))
            values = np.concatenate([values, fill], axis)
        values = values[:, index] if axis else values[index]
    return values


for _kind, _axes in {"1d": (0,), "2d_axis0": (0,), "2d_axis1": (1,), "2d_multi": (0, 1)}.items():
    for _name in dir(algos):
        if _name.startswith(f"take_{_kind}") and _name.endswith(("float32", "float64")):
            _follows(algos, _name, functools.partial(_take, _axes))


def _padded(name: str, values: Any, mask: Any, limit: Any = None) -> Any:
    places = np.arange(values.size).reshape(values.shape)
    plain(getattr(algos, name), places, mask.copy(), limit)
    return values.ravel()[places]


def _filled(values: Any, fill_val: Any, mask: Any = None, limit: Any = None, **_: Any) -> Any:
    missing = np.isnan(values) if mask is None else mask != 0
    return np.where(missing & (np.cumsum(missing, -1) <= (limit or values.size)), fill_val, values)


def _unstacked(values: Any, new_values: Any, **others: Any) -> Any:
    def unstack(source: Any, old: Any) -> Any:
        reshape.unstack(values=source, new_values=(new := old.copy()), **others)
        return new

    return moves(unstack, values, new_values)


for _name in ("pad_inplace", "pad_2d_inplace", "backfill_inplace", "backfill_2d_inplace"):
    _follows(algos, _name, functools.partial(_padded, _name), "values")
for _name in ("scalar_fillna_inplace", "scalar_fillna_2d_inplace"):
    _follows(algos, _name, _filled, "values")
_follows(reshape, "unstack", _unstacked, "new_values")
_follows(algos, "diff_2d", lambda arr, periods, axis, **_: arr - np.roll(arr, periods, axis))


@stands_in(algos.kth_smallest)
def _kth_smallest(arr: Any, k: int) -> Any:
    arr.partition(k)
    return float(arr[k])


def _picker(native: Any) -> None:
    """Each real number that it returns is one of those that it was given."""

    @handles(native)
    def pick(*args: Any, **keywords: Any) -> Any:
        result, arrays = native(*args, **keywords), [x for x in args if is_inexact(x) and np.ndim(x)]
        if any(holds(ACTIVE.tape, x) for x in arrays):
            for each in filter(is_inexact, result if isinstance(result, tuple) else [result]):
                graft(each, callee(_found)(each, arrays))
        return result


def _found(wanted: Any, arrays: list[Any]) -> Any:
    pool = np.sort(np.concatenate(arrays))
    np.equal(pool[1:], pool[:-1])  # the tape must know of the ties, since they were merged
    return pool[np.searchsorted(pool, wanted)]


for _class in (*hashtable.HashTable.__subclasses__(), *hashtable.Factorizer.__subclasses__()):
    for _name in vars(_class).keys() & {"unique", "factorize"}:
        _picker(vars(_class)[_name])
for _native in (join.left_join_indexer, join.inner_join_indexer, join.outer_join_indexer):
    _picker(_native)
_picker(hashtable.value_count)
_picker(hashtable.mode)


def _equivalent(left: Any, right: Any) -> bool:
    if is_equal := plain(lib.array_equivalent_float, left, right):
        np.equal(left, right)  # which may be a memo's test
    return bool(is_equal)


if hasattr(lib, "array_equivalent_float"):
    stands_in(lib.array_equivalent_float)(_equivalent)


# Statistics

for _name, _statistic in statistics.BY_NAME.items():
    _follows(groupby, f"group_{_name}", functools.partial(statistics.of_groups, _statistic))
    _follows(aggregations, f"roll_{_name}", functools.partial(statistics.of_windows, _statistic))
    for _prefix in ("scalar", "axis"):
        _follows(algos, f"{_prefix}_{_name}", functools.partial(statistics.along_axis, _statistic))
for _name, _ufunc in {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}.items():
    _follows(groupby, f"group_cum{_name}", functools.partial(statistics.accumulated, _ufunc))
for _name in ("sum", "mean"):
    _follows(aggregations, f"roll_weighted_{_name}", functools.partial(statistics.weighted, _name == "mean"))
for _name in ("cov", "corr"):
    _follows(aggregations, f"roll_{_name}", functools.partial(statistics.of_window_pairs, _name == "corr"))
_follows(groupby, "group_quantile", statistics.group_quantiles)
_follows(aggregations, "roll_quantile", functools.partial(statistics.of_windows, statistics.Samples.quantile))
_follows(algos, "nancorr", statistics.correlations)
_follows(aggregations, "ewm", statistics.exponential_mean)
_follows(aggregations, "ewmcov", statistics.exponential_covariance)


@stands_in(aggregations.roll_apply)
def _roll_apply(obj: Any, start: Any, end: Any, minp: int, function: Any, raw: bool, args: Any, kwargs: Any) -> Any:
    values, result = np.ascontiguousarray(obj), np.full(len(start), np.nan)
    for k, (low, high) in enumerate(zip(start, end)):
        if np.isfinite(values[low:high]).sum() >= minp:
            result[k] = function(values[low:high] if raw else obj.iloc[low:high], *args, **kwargs)
    return result
