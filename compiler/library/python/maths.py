"""Python's `math` and `cmath` modules. A domain error gives NaN or infinity, as in NumPy."""

import cmath
import functools
import math
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import whole
from adjoin.compiler.library.base.core import convert, primitive, same_extent
from adjoin.compiler.library.base.registry import implements
from adjoin.runtime.errors import AdjoinError

FITS = 9.2e18  # in 64 bits, with room for the rounding of an estimate


def _in_floats(name: str) -> Any:
    return lambda *args: convert(primitive(name, *[float(x) for x in args]), bool if name.startswith("is") else float)


for _name in "sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh erf erfc gamma lgamma".split():
    implements(getattr(math, _name))(_in_floats(_name))
for _name in "copysign fmod nextafter pow isnan isinf isfinite".split():
    implements(getattr(math, _name))(_in_floats(_name))
for _name in "sin cos tan tan2 sinh cosh tanh".split():
    implements(getattr(math, f"a{_name}"))(_in_floats(f"arc{_name}"))
implements(math.fabs)(_in_floats("abs"))


@implements(math.log)
def log(x: Any, base: Any = None) -> Any:
    return float(np.log(float(x)) if base is None else np.log(float(x)) / np.log(float(base)))


@implements(math.floor)
def floor(x: Any) -> Any:
    return int(np.floor(x))


@implements(math.ceil)
def ceil(x: Any) -> Any:
    return int(np.ceil(x))


def _length(sides: Any, total_of: Any) -> Any:
    """`total_of(term, sides)` sums a term of each side. Squares that would leave the range of floats are scaled."""
    rough = primitive("stop", total_of(lambda x: x * x, sides))
    scale = 2.0**-600 if rough > 1e280 else 2.0**600 if rough < 1e-280 else 1.0
    total = total_of(lambda x: (x * scale) ** 2, sides)
    if np.isnan(rough) and total_of(np.isinf, sides):
        return math.inf
    return float(primitive("select", total == 0, 0, np.sqrt(primitive("select", total == 0, 1, total))) / scale)


@implements(math.hypot)
def hypot(*coordinates: Any) -> Any:
    sides = tuple([float(x) for x in coordinates])
    if len(sides) == 2:
        return float(np.hypot(sides[0], sides[1]))
    return _length(sides, lambda term, sides: sum([term(x) for x in sides], np.float64(0)))


@implements(math.dist)
def dist(p: Any, q: Any) -> Any:
    same_extent(len(p), len(q), "both points must have the same number of dimensions")
    return _length(np.asarray(p, float) - np.asarray(q, float), lambda term, sides: np.sum(term(sides)))


@implements(math.degrees)
def degrees(x: Any) -> Any:
    return float(x) * (180.0 / math.pi)


@implements(math.radians)
def radians(x: Any) -> Any:
    return float(x) * (math.pi / 180.0)


@implements(math.modf)
def modf(x: Any) -> Any:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@implements(math.frexp)
def frexp(x: Any) -> Any:
    fraction, exponent = np.frexp(float(x))
    return float(fraction), int(exponent)


@implements(math.remainder)
def remainder(x: Any, y: Any) -> Any:
    # The first reduction is exact, and keeps the parity of the quotient.
    y = float(y)
    rest = np.fmod(float(x), 2.0 * y)
    turns = np.rint(rest / y)
    rest = rest if turns == 0 else rest - y * turns
    return float(primitive("graft", np.copysign(0.0, float(x)), rest) if rest == 0 else rest)


@implements(math.ldexp)
def ldexp(x: Any, i: Any) -> Any:
    return float(np.ldexp(float(x), whole(i)))


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    return bool(a == b or math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def _ways(n: Any, k: Any, is_ordered: Any) -> Any:
    """Of picking k among n. A count beyond 64 bits is known to rounding, which serves where it meets a float."""
    n, k = whole(n), whole(k)
    if n < 0 or k < 0:
        raise ValueError("n and k must not be negative")
    count, estimate = int(k <= n), 1.0
    for i in range(count * k if is_ordered else min(k, n - k)):
        divisor = 1 if is_ordered else i + 1
        estimate *= (n - i) / divisor
        if estimate == math.inf:
            raise AdjoinError("this integer is too large even for a float. Use math.lgamma, which gives its logarithm.")
        if estimate < FITS:
            # The remainder is taken apart, so that no number on the way exceeds the result.
            count = count // divisor * (n - i) + count % divisor * (n - i) // divisor
    return (count if estimate < FITS else 1) * int(1.0 if estimate < FITS else estimate)


@implements(math.factorial)
def factorial(n: Any) -> Any:
    return _ways(n, n, True)


@implements(math.perm)
def perm(n: Any, k: Any = None) -> Any:
    return _ways(n, n if k is None else k, True)


@implements(math.comb)
def comb(n: Any, k: Any) -> Any:
    return _ways(n, k, False)


@implements(math.isqrt)
def isqrt(n: Any) -> Any:
    n = whole(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - 1 if root > n // max(root, 1) else root


@implements(math.gcd)
def gcd(*integers: Any) -> Any:
    return int(functools.reduce(np.gcd, [whole(each) for each in integers], 0))


@implements(math.lcm)
def lcm(*integers: Any) -> Any:
    multiple = 1
    for each in integers:
        n = abs(whole(each))
        multiple = multiple // max(gcd(multiple, n), 1) * n
    return multiple


@implements(math.fsum)
def fsum(iterable: Any) -> Any:
    """By Shewchuk's method: `parts` adds up to the exact sum, and no two of them have a binary digit in common."""
    plain, parts = 0.0, [0.0]
    for item in iterable:
        plain += float(item)
        x, kept = float(primitive("stop", float(item))), 0
        for k in range(len(parts)):
            rounded = x + parts[k]
            lost = (x - rounded) + parts[k] if abs(x) >= abs(parts[k]) else (parts[k] - rounded) + x
            x = rounded
            if lost != 0 and math.isfinite(lost):
                parts[kept] = lost
                kept += 1
        while len(parts) > kept:
            parts.pop()
        parts.append(x)
    return float(primitive("graft", sum(parts), plain))


@implements(math.prod)
def prod(iterable: Any, /, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def _in_complex(name: str) -> Any:
    return lambda z: convert(primitive(name, complex(z)), complex)


for _name in "sqrt exp log log10 sin cos tan sinh cosh tanh".split():
    implements(getattr(cmath, _name))(_in_complex(_name))


@implements(cmath.phase)
def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


@implements(cmath.polar)
def polar(z: Any) -> Any:
    return float(abs(z)), phase(z)


@implements(cmath.rect)
def rect(r: Any, phi: Any) -> Any:
    return complex(r * math.cos(phi), r * math.sin(phi))
