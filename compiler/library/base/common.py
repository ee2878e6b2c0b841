"""Helpers for axes, shapes and keywords that the whole library shares."""

import warnings
from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import Index, convert, dtype_of, in_loop, on_device, primitive, refuse, static


def axis_index(axis: Any, rank: int) -> Any:
    """An axis as a constant that is not negative."""
    axis = static(axis)
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return axis % rank


def axis_tuple(axis: Any, rank: int) -> Any:
    """None, an axis or several, as a tuple in the order given."""
    if axis is None:
        return tuple(range(rank))
    axis = static(axis)
    axes = tuple([axis_index(each, rank) for each in (axis if isinstance(axis, tuple) else (axis,))])
    if len(set(axes)) < len(axes):
        raise ValueError("repeated axis")
    return axes


def as_tuple(values: Any) -> Any:
    """One integer or a sequence of them, as a tuple."""
    single = np.isscalar(values) or isinstance(values, np.ndarray) and values.ndim == 0
    return (values,) if single else tuple(values)


def is_python_number(x: Any) -> Any:
    """Such a number takes on any dtype of its own kind or a higher one."""
    return np.isscalar(x) and not isinstance(x, np.generic)


def in_range(x: Any, dtype: Any) -> Any:
    """What is about to be converted to a dtype. NumPy raises for a Python integer that it cannot hold."""
    if dtype is not None and np.dtype(dtype).kind in "iu" and np.dtype(dtype) != np.int64 and isinstance(x, int):
        return np.add(convert(0, np.dtype(dtype)), x)  # which makes the same test
    return x


def settled(x: Any) -> Any:
    """A number to compare where either outcome of a tie gives the right derivative, so that none needs confirming."""
    return primitive("stop", x) if dtype_of(x).kind in "fc" else x


def whole(n: Any) -> Any:
    """An integer of any type as Python's own, so that arithmetic on it does not wrap at a narrow width."""
    if dtype_of(n).kind in "fc":
        raise TypeError("a float cannot be interpreted as an integer")
    return int(n)


def as_shape(shape: Any) -> Any:
    shape = tuple([whole(extent) for extent in as_tuple(shape)])
    for extent in shape:
        if extent < 0:
            raise ValueError("negative dimensions are not allowed")
    return tuple([max(extent, 0) for extent in shape])


def replaced(items: Index, axis: int, *values: Any) -> Index:
    """A shape or an index with `values` in place of one entry."""
    return items[:axis] + values + items[axis + 1 :]


def inserted(items: Index, axis: int, *values: Any) -> Index:
    return items[:axis] + values + items[axis:]


def picked(items: Index, axes: Index) -> Index:
    return tuple([items[axis] for axis in axes])


def others(rank: int, axes: Index) -> Index:
    return tuple([axis for axis in range(rank) if axis not in axes])


def merged(axes: Index, inner: Index, outer: Index) -> Index:
    """The index that has `inner` at these axes, and `outer` at the others."""
    rest = others(len(inner) + len(outer), axes)
    return tuple([inner[axes.index(k)] if k in axes else outer[rest.index(k)] for k in range(len(inner) + len(outer))])


def unit(rank: int, axis: int, step: int = 1) -> Index:
    """The move of a view along one axis of its base."""
    return tuple([step if each == axis else 0 for each in range(rank)])


def size_of(shape: Index) -> Any:
    size = 1
    for extent in shape:
        size = size * extent
    return size


def require_cast(source: Any, target: Any, casting: Any = "same_kind") -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast from {np.dtype(source)} to {np.dtype(target)} with the rule {casting!r}")


def deliver(result: Any, out: Any, casting: Any = "unsafe") -> Any:
    """The result, written to `out` if there is one."""
    if out is None:
        return result
    if np.shape(result) != out.shape:
        raise ValueError("out has the wrong shape")
    require_cast(dtype_of(result), out.dtype, casting)
    out[...] = result
    return out


def caution(condition: Any, message: str, category: Any = RuntimeWarning) -> None:
    """Warn if the condition holds anywhere. Not from a loop, which the call would keep from threads and fusion."""
    if not in_loop() and not on_device() and (condition if np.isscalar(condition) else np.any(condition)):
        warnings.warn(message, category, stacklevel=2)


def only(name: str, value: Any, *allowed: Any) -> None:
    """Refuse a keyword's other values."""
    if static(value) not in allowed:
        refuse(f"{name}={static(value)!r} is not supported here")
