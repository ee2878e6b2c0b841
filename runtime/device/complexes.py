"""The overrides for complex numbers, from real functions of their parts. Numba's own compute in float64, or raise.

`F` is the type of the parts. The inverse functions are Kahan's, so the sign of a zero chooses the side of a cut.
"""

import math
from typing import Any

from adjoin.runtime.device import maths as m

LN2, LN10 = math.log(2), math.log(10)


def isnan(z: Any) -> Any:
    return m.isnan(z.real) or m.isnan(z.imag)


def isinf(z: Any) -> Any:
    return m.isinf(z.real) or m.isinf(z.imag)


def isfinite(z: Any) -> Any:
    return m.isfinite(z.real) and m.isfinite(z.imag)


def absolute(z: Any) -> Any:
    return m.hypot(z.real, z.imag)


def conj(z: Any) -> Any:
    return complex(z.real, -z.imag)


def chain(derivative: Any, partial: Any) -> Any:
    zero = type(partial.real)(0)
    if derivative.real == zero and derivative.imag == zero:
        return derivative
    return partial if partial.real == zero and partial.imag == zero else derivative * partial


def divide(a: Any, b: Any) -> Any:
    """Smith's method, in which no square can overflow."""
    zero = type(a.real)(0)
    if b.real == zero and b.imag == zero:
        return complex(a.real / zero, a.imag / zero)
    if m.absolute(b.real) >= m.absolute(b.imag):
        ratio = b.imag / b.real
        size = b.real + b.imag * ratio
        return complex((a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size)
    ratio = b.real / b.imag
    size = b.imag + b.real * ratio
    return complex((a.real * ratio + a.imag) / size, (a.imag * ratio - a.real) / size)


def power(a: Any, b: Any) -> Any:
    """As in NumPy, a small whole exponent is multiplied out."""
    F = type(a.real)
    one = complex(F(1), F(0))
    if b.real == F(0) and b.imag == F(0):
        return one
    if a.real == F(0) and a.imag == F(0):
        return complex(F(0), F(0)) if b.real > F(0) else complex(F(math.nan), F(math.nan))
    if b.imag != F(0) or b.real != m.floor(b.real) or m.absolute(b.real) >= F(100):
        return m.exp(b * m.log(a))
    result, n = one, int(m.absolute(b.real))
    while n:
        if n & 1:
            result = result * a
        a, n = a * a, n >> 1
    return result if b.real > F(0) else m.divide(one, result)


def sqrt(z: Any) -> Any:
    F, x, y = type(z.real), z.real, z.imag
    if x == F(0) and y == F(0):
        return complex(F(0), y)
    if m.isinf(y):
        return complex(F(math.inf), y)
    large = m.sqrt(F(0.5) * m.absolute(x) + m.hypot(F(0.5) * x, F(0.5) * y))
    small = F(0.5) * m.absolute(y) / large
    return complex(large, m.copysign(small, y)) if x >= F(0) else complex(small, m.copysign(large, y))


def exp(z: Any) -> Any:
    size = m.exp(z.real)
    return complex(size * m.cos(z.imag), m.chain(m.sin(z.imag), size))


def exp2(z: Any) -> Any:
    scale = type(z.real)(LN2)
    return m.exp(complex(z.real * scale, z.imag * scale))


def expm1(z: Any) -> Any:
    F = type(z.real)
    half = m.sin(F(0.5) * z.imag)
    return complex(m.expm1(z.real) * m.cos(z.imag) - F(2) * half * half, m.exp(z.real) * m.sin(z.imag))


def log(z: Any) -> Any:
    F, size = type(z.real), m.absolute(z)
    angle = m.arctan2(z.imag, z.real)
    if F(0.7) < size < F(1.4):  # the logarithm of a rounded size would lose digits
        large, small = m.absolute(z.real), m.absolute(z.imag)
        large, small = m.maximum(large, small), m.minimum(large, small)
        return complex(F(0.5) * m.log1p((large - F(1)) * (large + F(1)) + small * small), angle)
    return complex(m.log(size), angle)


def log2(z: Any) -> Any:
    w, scale = m.log(z), type(z.real)(LN2)
    return complex(w.real / scale, w.imag / scale)


def log10(z: Any) -> Any:
    w, scale = m.log(z), type(z.real)(LN10)
    return complex(w.real / scale, w.imag / scale)


def log1p(z: Any) -> Any:
    return m.log(complex(type(z.real)(1) + z.real, z.imag))


def sinh(z: Any) -> Any:
    return complex(m.sinh(z.real) * m.cos(z.imag), m.chain(m.sin(z.imag), m.cosh(z.real)))


def cosh(z: Any) -> Any:
    return complex(m.cosh(z.real) * m.cos(z.imag), m.chain(m.sin(z.imag), m.sinh(z.real)))


def tanh(z: Any) -> Any:
    one = type(z.real)(1)
    a, b, shrink = m.tanh(z.real), m.tan(z.imag), one / m.cosh(z.real)
    size = one + (a * b) * (a * b)
    return complex(a * (one + b * b) / size, b / size * shrink * shrink)


def sin(z: Any) -> Any:
    w = m.sinh(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)


def cos(z: Any) -> Any:
    return m.cosh(complex(-z.imag, z.real))


def tan(z: Any) -> Any:
    w = m.tanh(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)


def arcsin(z: Any) -> Any:
    one = type(z.real)(1)
    a, b = m.sqrt(complex(one - z.real, -z.imag)), m.sqrt(complex(one + z.real, z.imag))
    return complex(m.arctan2(z.real, a.real * b.real - a.imag * b.imag), m.arcsinh(a.real * b.imag - a.imag * b.real))


def arccos(z: Any) -> Any:
    F = type(z.real)
    a, b = m.sqrt(complex(F(1) - z.real, -z.imag)), m.sqrt(complex(F(1) + z.real, z.imag))
    return complex(F(2) * m.arctan2(a.real, b.real), m.arcsinh(b.real * a.imag - b.imag * a.real))


def arccosh(z: Any) -> Any:
    F = type(z.real)
    a, b = m.sqrt(complex(z.real - F(1), z.imag)), m.sqrt(complex(z.real + F(1), z.imag))
    return complex(m.arcsinh(a.real * b.real + a.imag * b.imag), F(2) * m.arctan2(a.imag, b.real))


def arcsinh(z: Any) -> Any:
    w = m.arcsin(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)


def arctanh(z: Any) -> Any:
    F, x, y = type(z.real), m.absolute(z.real), z.imag
    gap = m.hypot(F(1) - x, y)
    real = F(0.25) * m.log1p(F(4) * (x / gap) / gap)
    return complex(m.copysign(real, z.real), F(0.5) * m.arctan2(F(2) * y, (F(1) - x) * (F(1) + x) - y * y))


def arctan(z: Any) -> Any:
    w = m.arctanh(complex(-z.imag, z.real))
    return complex(w.imag, -w.real)
