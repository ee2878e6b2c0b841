"""Data that looks like plain numbers and arrays, and means something else or more."""

import argparse
import dataclasses
import functools
import numbers
import sys
from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np

from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import fields, is_trusted

# What a subclass may define and still compute as its base does.
HARMLESS = {
    f"__{name}__"
    for name in "annotations dict doc firstlineno format getnewargs init module new orig_bases parameters reduce repr"
    " slotnames slots static_attributes str weakref".split()
}


def has_own_arithmetic(cls: type) -> bool:
    """Whether this is a class of numbers that may not compute as Python's or NumPy's do."""
    bases = [base for base in cls.__mro__ if base.__module__ not in ("builtins", "numpy", "typing")]
    names = (name for base in bases for name in vars(base) if name not in HARMLESS)
    return any(name.startswith("__") or hasattr(np.float64, name) or hasattr(int, name) for name in names)


def holds_reals(value: Any, around: tuple[int, ...] = ()) -> bool:
    """Whether there are numbers in this that could have a derivative. A function's own do not count."""
    if isinstance(value, (str, bytes, bytearray, range, type)) or id(value) in around:
        return False
    if isinstance(value, numbers.Number) or type(value).__name__ == "Decimal":
        return not isinstance(value, numbers.Integral)
    inside = functools.partial(holds_reals, around=(*around, id(value)))
    dtype = getattr(value, "dtype", None)
    if isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.names:
            return any(inside(cast(Any, value)[name]) for name in value.dtype.names)
        return any(map(inside, value.flat)) if value.dtype.kind == "O" else value.dtype.kind in "fc"
    if dtype is not None and str(dtype) != "object":  # each library has its own, but they are named alike
        return any(word in str(dtype).lower() for word in ("float", "complex", "double", "decimal"))
    if hasattr(value, "columns") and hasattr(value, "items"):
        return any(inside(column) for _, column in value.items())
    if isinstance(value, Mapping):
        return any(map(inside, value.values()))
    if hasattr(value, "__array__"):
        return inside(np.asarray(value))
    if isinstance(value, Collection) and any(map(inside, value)):
        return True
    is_record = isinstance(value, argparse.Namespace) or dataclasses.is_dataclass(value) or not is_trusted(type(value))
    return is_record and any(inside(getattr(value, name)) for name in fields(value))


def _has_masked(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(_has_masked(item) for item in value if type(item) is not float)
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def unmasked(value: Any, path: str) -> Any:
    """The value, which is about to be read as a plain array."""
    if type(value) is not np.ndarray and "numpy.ma" in sys.modules and _has_masked(value):
        raise AdjoinError(f"{path} has masked elements.\nSay which numbers they stand for, as with np.ma.filled(x, 0).")
    return value


def require_differentiable(value: Any, whole: bool, line: str) -> None:
    """For what a function with a rule returns, or for a part of that, if compiled code cannot look into it."""
    if (whole or hasattr(value, "__array__") or isinstance(value, numbers.Number)) and holds_reals(value):
        reason = f"this function has a rule, and returns a {type(value).__name__}, which a rule cannot be applied to"
        raise AdjoinError(f"{line}: {reason}.\nHave it return NumPy's numbers and arrays, or a tuple of them.")


def optimised(solver: Any, /, *args: Any, **keywords: Any) -> tuple[Any, bool, Any]:
    """What one of SciPy's minimisers finds, as a new vector; whether it is content with that; and its whole result."""
    result = solver(*args, **keywords)
    return np.array(result.x, np.float64).flatten(), bool(result.success), result


def fitted(*args: Any, **keywords: Any) -> tuple[Any, ...]:
    """What `curve_fit` gives, as new arrays."""
    from scipy.optimize import curve_fit  # slow to import

    return tuple(np.array(each, np.float64, order="C") for each in curve_fit(*args, **keywords))


def dense_field(result: Any, name: str) -> Any:
    return np.array(result[name], np.float64, order="C")
