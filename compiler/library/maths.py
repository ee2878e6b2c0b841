"""Python's `math` and `cmath` modules. A domain error gives NaN or infinity, as in NumPy."""

import cmath
import functools
import math
from typing import Any

import numpy as np

from adjoin.compiler.library.core import convert, primitive, same_extent
from adjoin.compiler.library.registry import implements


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


@implements(math.hypot)
def hypot(*coordinates: Any) -> Any:
    sides = [float(x) for x in coordinates]
    return float(np.hypot(sides[0], sides[1]) if len(sides) == 2 else functools.reduce(np.hypot, sides, 0.0))


@implements(math.dist)
def dist(p: Any, q: Any) -> Any:
    same_extent(len(p), len(q), "both points must have the same number of dimensions")
    return float(np.linalg.norm(np.asarray(p, float) - np.asarray(q, float)))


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
    rest = np.fmod(float(x), 2.0 * y)
    turns = np.rint(rest / y)
    return float(rest if turns == 0 else rest - y * turns)


@implements(math.ldexp)
def ldexp(x: Any, i: Any) -> Any:
    return float(np.ldexp(float(x), i))


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    return bool(a == b or math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@implements(math.factorial)
def factorial(n: Any) -> Any:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    if n > 20:
        raise OverflowError("this factorial does not fit in 64 bits; math.gamma gives a float")
    return math.prod(range(2, n + 1))


@implements(math.comb)
def comb(n: Any, k: Any) -> Any:
    if n < 0 or k < 0:
        raise ValueError("n and k must not be negative")
    count = 1 if k <= n else 0
    for i in range(min(k, n - k)):
        if count * float(n - i) >= 2.0**63:
            raise OverflowError("this binomial coefficient does not fit in 64 bits")
        count = count * (n - i) // (i + 1)
    return count


@implements(math.isqrt)
def isqrt(n: Any) -> Any:
    root = int(math.sqrt(n))
    return root - 1 if root * root > n else root


@implements(math.gcd)
def gcd(*integers: Any) -> Any:
    return int(functools.reduce(np.gcd, integers, 0))


@implements(math.lcm)
def lcm(*integers: Any) -> Any:
    return int(functools.reduce(np.lcm, integers, 1))


@implements(math.perm)
def perm(n: Any, k: Any = None) -> Any:
    if k is None:
        return factorial(n)
    ways = comb(n, k)
    orders = factorial(k if ways else 0)
    if float(ways) * orders >= 2.0**63:
        raise OverflowError("this number of permutations does not fit in 64 bits")
    return ways * orders


@implements(math.fsum)
def fsum(iterable: Any) -> Any:
    """Compensated, so that it is as good as exact for all but extreme cancellation."""
    total = lost = 0.0
    for item in iterable:
        x = float(item)
        new = total + x
        lost += (total - new) + x if abs(total) >= abs(x) else (x - new) + total
        total = new
    return total + lost if math.isfinite(total) else total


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
