"""The ufuncs that are not primitives, their keywords, and other elementwise functions."""

import math
from typing import Any

import numpy as np

from adjoin.compiler.library.common import deliver, only
from adjoin.compiler.library.core import dtype_of, elementwise, maybe_shared, primitive, refuse
from adjoin.compiler.library.registry import attribute, implements, kernel


def with_options(
    ufunc: Any, *args: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    only("casting", casting, "same_kind", "unsafe")
    operands = args[: ufunc.nin]
    if len(args) > ufunc.nin:
        out = args[ufunc.nin]
    if isinstance(out, tuple):
        (out,) = out
    result = ufunc(*(operands if dtype is None else [np.asarray(x).astype(dtype) for x in operands]))
    if out is None:
        if where is not True:
            refuse("where= without out= leaves some elements undefined", "Pass out=, or use np.where.")
        return result
    if not np.can_cast(dtype_of(result), np.int64 if out.dtype.kind == "u" else out.dtype, casting):
        raise TypeError("Cannot cast the ufunc's output to the type of out")
    out[...] = result if where is True else np.where(where, result, out)
    return out


@kernel(np.square)
def square(x: Any) -> Any:
    return x * x


@kernel(np.reciprocal)
def reciprocal(x: Any) -> Any:
    return 1 / x


@kernel(np.float_power)
def float_power(x: Any, y: Any) -> Any:
    return x**y


@kernel(np.sign)
def sign(x: Any) -> Any:
    return x / abs(x) if dtype_of(x).kind == "c" and x != 0 else x * 0 + int(x.real > 0) - int(x.real < 0)


@kernel(np.logical_and)
def logical_and(x: Any, y: Any) -> Any:
    return bool(x) & bool(y)


@kernel(np.logical_or)
def logical_or(x: Any, y: Any) -> Any:
    return bool(x) | bool(y)


@kernel(np.logical_xor)
def logical_xor(x: Any, y: Any) -> Any:
    return bool(x) != bool(y)


@kernel(np.logical_not)
def logical_not(x: Any) -> Any:
    return not x


@kernel(np.deg2rad, np.radians)
def radians(x: Any) -> Any:
    return x * (math.pi / 180.0)


@kernel(np.rad2deg, np.degrees)
def degrees(x: Any) -> Any:
    return x * (180.0 / math.pi)


@kernel(np.fmax)
def fmax(x: Any, y: Any) -> Any:
    return y if np.isnan(x) else x if np.isnan(y) else np.maximum(x, y)


@kernel(np.fmin)
def fmin(x: Any, y: Any) -> Any:
    return y if np.isnan(x) else x if np.isnan(y) else np.minimum(x, y)


@kernel(np.heaviside)
def heaviside(x: Any, at_zero: Any) -> Any:
    return at_zero if x == 0 else 0.5 * (np.sign(x) + 1)


@kernel(np.logaddexp2)
def logaddexp2(x: Any, y: Any) -> Any:
    return np.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    x, y = [each if np.isscalar(each) else np.asarray(each) for each in choices]
    return elementwise(lambda c, a, b: primitive("select", c, a, b), condition, x, y, dtype=np.result_type(x, y))


@implements(np.clip, method="clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    raised = np.positive(a) if low is None else np.maximum(a, low)
    return deliver(raised if high is None else np.minimum(raised, high), out)


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    if decimals == 0 or dtype_of(a).kind in "iu" and decimals > 0:
        return deliver(np.positive(a) if dtype_of(a).kind in "iu" else np.rint(a), out)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(np.multiply(a, scale)) / scale if decimals > 0 else np.rint(np.divide(a, scale)) * scale
    return deliver(rounded.astype(dtype_of(a)), out)


def _part(name: str, z: Any) -> Any:
    part = elementwise(lambda x: primitive(name, x), z)
    if isinstance(part, np.ndarray):
        return maybe_shared(part, z, f"the {name} part of a complex array is not a view here")
    return part.item() if isinstance(z, complex) and not isinstance(z, np.generic) else part


@attribute("real")
@implements(np.real)
def real(val: Any) -> Any:
    return _part("real", val) if dtype_of(val).kind == "c" else val if np.isscalar(val) else np.asarray(val)


@attribute("imag")
@implements(np.imag)
def imag(val: Any) -> Any:
    return _part("imag", val) if dtype_of(val).kind == "c" else elementwise(lambda x: 0, val, dtype=dtype_of(val))


@implements(method=("conj", "conjugate"))
def conjugate(z: Any) -> Any:
    return np.conjugate(z) if dtype_of(z).kind == "c" else z


@implements(np.vectorize)
def vectorize(function: Any, *args: Any, _call: bool = False) -> Any:
    """With `_call`, applies the function; the front end turns vectorised functions from outside into such calls."""
    if not _call:
        if args:
            refuse("np.vectorize is supported without options only")
        return lambda *operands: vectorize(function, *operands, _call=True)
    return elementwise(function, *args)
