"""The ufuncs that are not primitives, their keywords, and other elementwise functions."""

import math
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import deliver, is_python_number, only, require_cast, whole
from adjoin.compiler.library.base.core import (
    convert,
    dtype_of,
    elementwise,
    is_complex,
    maybe_shared,
    primitive,
    refuse,
    static,
)
from adjoin.compiler.library.base.registry import attribute, implements, kernel

SINC_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6, -1, -1))


def _operands_for(ufunc: Any, operands: Any, dtype: Any, casting: Any) -> Any:
    """The operands in the types from which the ufunc gives a `dtype`."""
    if dtype_of(ufunc(*(np.int64(1),) * ufunc.nin)).kind == "b":
        return operands

    def converted(x: Any, target: Any) -> Any:
        require_cast(np.result_type(x, target) if is_python_number(x) else dtype_of(x), target, casting)
        return convert(x, target) if np.isscalar(x) else np.asarray(x, target)

    if ufunc is np.ldexp:
        return converted(operands[0], dtype), operands[1]
    if ufunc is np.absolute and np.iscomplexobj(operands[0]):
        return (converted(operands[0], np.result_type(dtype, np.complex64)),)
    return tuple([converted(x, dtype) for x in operands])


def with_options(
    ufunc: Any, *args: Any, out: Any = None, where: Any = True, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    only("casting", casting, "same_kind", "unsafe")
    operands = args[: ufunc.nin]
    if len(args) > ufunc.nin:
        out = args[ufunc.nin]
    if isinstance(out, tuple):
        (out,) = out
    result = ufunc(*(operands if dtype is None else _operands_for(ufunc, operands, np.dtype(dtype), casting)))
    if dtype is not None and result.dtype != np.dtype(dtype):
        raise TypeError("No loop matching the specified signature and casting was found")
    if out is None:
        if where is not True:
            refuse("where= without out= leaves some elements undefined", "Pass out=, or use np.where.")
        return result
    require_cast(result.dtype, out.dtype, casting)
    out[...] = result if where is True else np.where(where, result.astype(out.dtype, copy=False), out)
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
    """Of a complex number; a real one's is a primitive."""
    return x / abs(x) if x != 0 else 0j


def _lexicographic(strict: Any, compare: Any) -> Any:
    """An order of complex numbers. That of the others is a primitive."""

    def in_order(x: Any, y: Any) -> Any:
        by_real_parts = strict(x.real, y.real) & ~np.isnan(x.imag) & ~np.isnan(y.imag)
        return by_real_parts | (x.real == y.real) & compare(x.imag, y.imag)

    return in_order


kernel(np.less)(_lexicographic(np.less, np.less))
kernel(np.less_equal)(_lexicographic(np.less, np.less_equal))
kernel(np.greater)(_lexicographic(np.greater, np.greater))
kernel(np.greater_equal)(_lexicographic(np.greater, np.greater_equal))


def _complex_extreme(wins: Any) -> Any:
    def extreme(x: Any, y: Any) -> Any:
        if x == y:
            return primitive("graft", x, 0.5 * x + 0.5 * y)
        return x if np.isnan(x) or wins(x, y) else y

    return extreme


kernel(np.maximum)(_complex_extreme(np.greater))
kernel(np.minimum)(_complex_extreme(np.less))


@kernel(np.rint)
def rint(z: Any) -> Any:
    """Of a complex number."""
    return primitive("complex", np.rint(z.real), np.rint(z.imag))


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


@kernel(np.ldexp)
def ldexp(x: Any, exponent: Any) -> Any:
    """In three steps, since the power of two may be out of range when the result is not."""
    exponent = min(max(int(exponent), -2200), 2200)
    third = 2.0 ** float(exponent // 3)
    return np.float64(x) * 2.0 ** float(exponent - 2 * (exponent // 3)) * third * third


def _exponent(x: Any) -> Any:
    if x == 0 or not np.isfinite(x):
        return 0
    guess = np.floor(np.log2(np.float64(abs(x)))).astype(np.int64) + 1
    fraction = abs(ldexp(x, -guess))
    return guess + (fraction >= 1) - (fraction < 0.5)


@implements(np.frexp)
def frexp(x: Any, /) -> Any:
    exponent = elementwise(_exponent, x, dtype=np.int32)
    return np.ldexp(x, -exponent), exponent


@implements(np.modf)
def modf(x: Any, /) -> Any:
    def fraction(each: Any) -> Any:
        part = 0 * np.sign(each) if np.isinf(each) else each - np.trunc(each)
        return primitive("graft", np.copysign(part, each), part)

    x = np.asarray(x, dtype_of(np.fabs(x)))
    return elementwise(fraction, x), np.trunc(x)


@implements(np.divmod)
def divmod_(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@kernel(np.spacing)
def spacing(x: Any) -> Any:
    return primitive("stop", np.nextafter(x, np.copysign(np.inf, np.sign(x))) - x)


@kernel(np.fmod)
def fmod(x: Any, y: Any) -> Any:
    """Of integers, which Numba's takes as unsigned."""
    rest = x % y
    return rest - y if rest != 0 and (x < 0) != (y < 0) else rest


@kernel(np.gcd)
def gcd(x: Any, y: Any) -> Any:
    while y != 0:
        x, y = y, x % y
    return abs(x)


@kernel(np.lcm)
def lcm(x: Any, y: Any) -> Any:
    return x * y if x == 0 else abs(x) // gcd(x, y) * abs(y)


@kernel(np.bitwise_count)
def bitwise_count(x: Any) -> Any:
    x, count = abs(x), 0
    while x != 0:
        x, count = x & (x - 1), count + 1
    return count


def horner(coefficients: Any, x: Any) -> Any:
    """A polynomial from a tuple, highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@implements(np.sinc)
def sinc(x: Any) -> Any:
    # The quotient's derivatives cancel near zero.
    return elementwise(
        lambda y: horner(SINC_SERIES, y * y) if abs(y) < 0.25 else np.sin(y) / y, np.multiply(math.pi, x)
    )


@implements(np.i0)
def i0(x: Any) -> Any:
    if is_complex(x):
        raise TypeError("i0 not supported for complex values")
    return np.asarray(elementwise(lambda each: primitive("i0", each * 1.0), x))


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    radians = elementwise(lambda each: np.arctan2(each.imag, each.real), z)
    return np.degrees(radians) if deg else radians


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    dtype = dtype_of(x)

    def finite(part: Any) -> Any:
        largest = np.finfo(dtype).max
        high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
        return part if np.isfinite(part) else part.dtype.type(nan if np.isnan(part) else high if part > 0 else low)

    def one(each: Any) -> Any:
        if dtype.kind == "c":
            return primitive("complex", finite(each.real), finite(each.imag))
        return finite(each) if dtype.kind == "f" else each

    result = elementwise(one, np.asarray(x), dtype=dtype)
    return result if static(copy) or not isinstance(x, np.ndarray) else deliver(result, x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def one(x: Any, y: Any, relative: Any, absolute: Any) -> Any:
        near = (abs(x - y * 1.0) <= absolute + relative * abs(y)) & np.isfinite(y)
        return near | (x == y) | (bool(equal_nan) & np.isnan(x) & np.isnan(y))

    return elementwise(one, a, b, rtol, atol)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return bool(np.all(isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    if a1.ndim != a2.ndim or a1.shape != a2.shape:
        return False
    return bool(np.all((a1 == a2) | (bool(equal_nan) & np.isnan(a1) & np.isnan(a2))))


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return deliver(np.equal(x, np.inf), out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return deliver(np.equal(x, -np.inf), out)


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return elementwise(lambda each: each.imag == 0, x)


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return elementwise(lambda each: each.imag != 0, x)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return is_complex(x)


@implements(np.isrealobj)
def isrealobj(x: Any) -> Any:
    return not iscomplexobj(x)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(condition)
    x, y = [each if np.isscalar(each) else np.asarray(each) for each in choices]
    return elementwise(lambda c, a, b: primitive("select", c, a, b), condition, x, y, dtype=np.result_type(x, y))


def _bound_for(dtype: Any, bound: Any, lower: Any) -> Any:
    """A Python integer beyond the range of an integer type bounds nothing."""
    if dtype.kind not in "iu" or dtype == np.int64 or not isinstance(bound, int) or isinstance(bound, bool):
        return bound
    return max(bound, np.iinfo(dtype).min) if lower else min(bound, np.iinfo(dtype).max, np.iinfo(np.int64).max)


def _between(x: Any, low: Any, high: Any) -> Any:
    raised = np.maximum(x, low)
    if raised.dtype.kind == "f":
        # Equal bounds leave x no say, although it ties with both.
        fixed = primitive("stop", low)
        pinned = (fixed == primitive("stop", high)) & (fixed == primitive("stop", x))
        raised = primitive("select", pinned, low, raised)
    return np.minimum(raised, high)


@implements(np.clip, method="clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    dtype = dtype_of(a)
    a = convert(a, dtype) if np.isscalar(a) else a
    low = _bound_for(dtype, a_min if min is None else min, True)
    high = _bound_for(dtype, a_max if max is None else max, False)
    if low is None:
        return np.positive(a, out=out) if high is None else np.minimum(a, high, out=out)
    if high is None:
        return np.maximum(a, low, out=out)
    common = np.result_type(*[x if np.isscalar(x) else dtype_of(x) for x in (a, low, high)])
    result = elementwise(lambda *numbers: _between(*[convert(x, common) for x in numbers]), a, low, high)
    return result if out is None else deliver(np.broadcast_to(result, out.shape), out, "same_kind")


@implements(np.round, np.around, method="round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    decimals, is_whole = whole(decimals), dtype_of(a).kind in "iu"
    if decimals == 0 or is_whole and decimals > 0:
        return deliver(np.positive(a) if is_whole else np.rint(a), out, "same_kind")
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(np.multiply(a, scale)) / scale if decimals > 0 else np.rint(np.divide(a, scale)) * scale
    return deliver(rounded.astype(dtype_of(a)), out, "same_kind")


def _part(name: str, z: Any) -> Any:
    part = elementwise(lambda x: primitive(name, x), z)
    if isinstance(part, np.ndarray):
        return maybe_shared(part, z, f"the {name} part of a complex array is not a view here")
    return part.item() if isinstance(z, complex) and not isinstance(z, np.generic) else part


@attribute("real")
@implements(np.real)
def real(val: Any) -> Any:
    if isinstance(val, bool):
        return int(val)
    return _part("real", val) if is_complex(val) else val if np.isscalar(val) else np.asarray(val)


@attribute("imag")
@implements(np.imag)
def imag(val: Any) -> Any:
    if isinstance(val, bool):
        return 0
    return _part("imag", val) if is_complex(val) else elementwise(lambda x: 0, val, dtype=dtype_of(val))


@implements(method=("conj", "conjugate"))
def conjugate(z: Any) -> Any:
    return np.conjugate(z) if is_complex(z) else z
