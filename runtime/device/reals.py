"""The overrides for floats that libdevice lacks.

Numba widens a float32 that meets a Python number, so every constant goes through `F`, the type of the arguments.
"""

import math
from typing import Any

from adjoin.runtime.device import maths as m


def chain(derivative: Any, partial: Any) -> Any:
    zero = type(partial)(0)
    return zero if derivative == zero or partial == zero else derivative * partial


def sech2(x: Any) -> Any:
    F = type(x)
    small = m.exp(F(-2) * m.absolute(x))
    return F(4) * small / ((F(1) + small) * (F(1) + small))


def divide(x: Any, y: Any) -> Any:
    return x / y


def conj(x: Any) -> Any:
    return x


def join(real: Any, imag: Any) -> Any:
    return complex(real, imag)


def truncate(x: Any) -> int:
    return int(x) if m.absolute(x) < type(x)(2.0**63) else -(2**63)


def whole(x: Any) -> int:
    return 2**62 if x >= type(x)(2.0**63) else m.truncate(x)


def sign(x: Any) -> Any:
    F = type(x)
    return F(1) if x > F(0) else F(-1) if x < F(0) else m.absolute(x)


def maximum(x: Any, y: Any) -> Any:
    return x if x > y or x != x else y


def minimum(x: Any, y: Any) -> Any:
    return x if x < y or x != x else y


def remainder(x: Any, y: Any) -> Any:
    zero, rest = type(x)(0), m.fmod(x, y)
    if rest == zero:
        return m.copysign(zero, y)
    return rest + y if (rest < zero) != (y < zero) else rest


def floor_divide(x: Any, y: Any) -> Any:
    """`floor(x / y)` would be wrong where the quotient rounds up to an integer."""
    F = type(x)
    if y == F(0):
        return x / y
    rest = m.fmod(x, y)
    whole = (x - rest) / y
    if rest != F(0) and (rest < F(0)) != (y < F(0)):
        whole -= F(1)
    if whole == F(0):
        return m.copysign(F(0), x / y)
    below = m.floor(whole)
    return below + F(1) if whole - below > F(0.5) else below


def expit(x: Any) -> Any:
    one = type(x)(1)
    return one / (one + m.exp(-x))


def logit(x: Any) -> Any:
    F = type(x)
    if F(0.3) < x < F(0.65):  # the quotient is near 1 here, and its logarithm would lose digits
        return F(2) * m.arctanh(F(2) * x - F(1))
    return m.log(x / (F(1) - x))


def logaddexp(x: Any, y: Any) -> Any:
    if x == y:  # infinities too
        return x + type(x)(0.6931471805599453)
    return m.maximum(x, y) + m.log1p(m.exp(-m.absolute(x - y)))


def log_ndtr(x: Any) -> Any:
    F = type(x)
    t = x * F(0.7071067811865476)
    if x < F(-1):
        return m.log(F(0.5) * m.erfcx(-t)) - t * t
    return m.log1p(F(-0.5) * m.erfc(t))


def gammasgn(x: Any) -> Any:
    F = type(x)
    if x >= F(0):
        return m.copysign(F(1), x)
    below = m.floor(x)
    if not below < x:
        return F(math.nan)
    return F(1) if m.fmod(below, F(2)) == F(0) else F(-1)


def rgamma(x: Any) -> Any:
    F = type(x)
    return F(0) if x < F(0) and x == m.floor(x) else F(1) / m.gamma(x)


def digamma(x: Any) -> Any:
    F = type(x)
    one, total = F(1), F(0)
    if x <= F(0):
        if x == m.floor(x):
            return -one / x if x == F(0) else F(math.nan)
        total, x = -F(math.pi) / m.tan(F(math.pi) * (x - m.rint(x))), one - x
    while x < F(10):
        total, x = total - one / x, x + one
    z = one / (x * x)
    tail = F(1 / 240) - z * (F(1 / 132) - z * (F(691 / 32760) - z * F(1 / 12)))
    tail = F(1 / 12) - z * (F(1 / 120) - z * (F(1 / 252) - z * tail))
    return total + m.log(x) - F(0.5) / x - z * tail


def zeta(s: Any, x: Any) -> Any:
    """Hurwitz's zeta function for s > 1, by Euler-Maclaurin summation."""
    F = type(x)
    one, total = F(1), F(0)
    if x <= F(0) and x == m.floor(x):
        return F(math.inf)
    while x < s + F(12):
        step = m.power(x, -s)
        total, x = total + step, x + one
        if x > one and step <= F(1e-18) * m.absolute(total):  # a huge s would keep the thread here
            return total
    term = s * m.power(x, -s - one)
    total += m.power(x, one - s) / (s - one) + F(0.5) * m.power(x, -s)
    for divisor in (F(12), F(-720), F(30240), F(-1209600), F(47900160), F(-1307674368000 / 691), F(74724249600)):
        total += term / divisor
        term, s = term * (s + one) * (s + F(2)) / (x * x), s + F(2)
    return total
