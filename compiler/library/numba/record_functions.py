"""NumPy's functions, for when they are given records or a structured dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index
from adjoin.compiler.library.base.core import static
from adjoin.compiler.library.base.registry import F
from adjoin.compiler.library.numba import records
from adjoin.compiler.library.numba.records import Record, Records, unsupported

VERSIONS: dict[int, Any] = {}  # by the id of NumPy's function


def for_records(*targets: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        VERSIONS.update(dict.fromkeys(map(id, targets), function))
        return function

    return register


@for_records(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any) -> Any:
    return records.zeros(shape, dtype)


@for_records(np.recarray)
def recarray(shape: Any, dtype: Any) -> Any:
    return records.zeros(shape, dtype, True)


@for_records(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    result = records.zeros(shape, fill_value.dtype if dtype is None else dtype)
    result[...] = fill_value
    return result


@for_records(np.ones)
def ones(shape: Any, dtype: Any) -> Any:
    return full(shape, 1, dtype)


@for_records(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    if dtype is not None and np.dtype(dtype).names is None:
        return np.zeros(np.shape(a), dtype)
    return records.zeros(np.shape(a), a.dtype if dtype is None else dtype, isinstance(a, Records) and a._dotted)


@for_records(np.array)
def array(object: Any, dtype: Any = None) -> Any:
    if dtype is None:
        dtype = object[0].dtype if isinstance(object, list) else object.dtype
    if np.dtype(dtype).names is None:
        unsupported("converting records to plain numbers")
    if isinstance(object, Records) and object.dtype == dtype:
        return object.copy().view(np.ndarray)
    return records.from_rows(object, dtype)


@for_records(np.asarray)
def asarray(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, (Records, Record)) and (dtype is None or dtype == a._dtype):
        return (a._alone() if isinstance(a, Record) else a).view(np.ndarray)
    return array(a, dtype)


@for_records(np.copy)
def copy(a: Any) -> Any:
    return array(a)


@for_records(np.rec.array)
def rec_array(obj: Any, dtype: Any = None) -> Any:
    if isinstance(obj, list) and not isinstance(obj[0], tuple):
        return from_arrays(obj, dtype)
    return array(obj, dtype).view(np.recarray)


@for_records(np.rec.fromarrays)
def from_arrays(arrayList: Any, dtype: Any = None, *, names: Any = None) -> Any:
    columns = tuple([np.asarray(each) for each in arrayList])
    if dtype is None:
        listed = static(names.split(",") if isinstance(names, str) else names)
        dtype = np.dtype([(name.strip(), column.dtype) for name, column in zip(listed, columns, strict=True)])
    result = records.zeros(columns[0].shape[: columns[0].ndim - dtype[0].ndim], dtype, True)
    result[...] = columns
    return result


@for_records(np.shape)
def shape(a: Any) -> Any:
    return asarray(a).shape


@for_records(np.ndim)
def ndim(a: Any) -> Any:
    return asarray(a).ndim


@for_records(np.size)
def size(a: Any) -> Any:
    return asarray(a).size


@for_records(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    return a.reshape(shape)


@for_records(np.ravel)
def ravel(a: Any) -> Any:
    return asarray(a).ravel()


@for_records(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0) -> Any:
    parts = tuple([asarray(each) for each in arrays])
    first = parts[0]
    if axis is None or any([each.dtype != first.dtype for each in parts]):
        unsupported("joining records in this way")
    axis = axis_index(axis, first.ndim)
    columns = tuple([np.concatenate([each._column(name) for each in parts], axis) for name in first.dtype.names])
    return Records(columns, first.dtype, first.ndim, False)


@for_records(np.append)
def append(arr: Any, values: Any) -> Any:
    return concatenate((ravel(arr), ravel(values)))


@for_records(np.argsort)
def argsort(a: Any, *, kind: Any = None, order: Any = ()) -> Any:
    """The fields that `order` leaves out break ties."""
    first = (order,) if isinstance(order, str) else static(order)
    names = (*first, *[name for name in a.dtype.names if name not in first])
    if a.ndim != 1 or any([a.dtype[name].kind not in "biuf" for name in names]):
        unsupported("sorting such records")
    return np.lexsort(tuple([a[name] for name in names[::-1]]))


@for_records(np.sort)
def sort(a: Any, *, kind: Any = None, order: Any = ()) -> Any:
    return a[argsort(a, order=order)]
