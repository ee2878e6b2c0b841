"""exp, log, tanh, sin and cos as straight-line LLVM IR, so that the loops that call them vectorise.

Each is within 2 ulp, and right for NaN, infinities, subnormals and huge arguments.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir

from adjoin.runtime.codegen.native import WORD, call_c

DOUBLE = ir.DoubleType()
ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
BIAS = 1023  # of a double's exponent
EXP_TERMS = 10
SATURATED = 354.0  # exp of twice as much is about to overflow
REDUCIBLE = 2.0**20  # the largest angle that is reduced here; libm takes the rest


def _pieces(number: Fraction, count: int) -> list[float]:
    """Floats that add up to the number. All but the last have 32 bits, so their small multiples are exact."""
    pieces = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - 32)
        pieces.append(float(number // unit * unit))
        number -= Fraction(pieces[-1])
    return [*pieces, float(number)]


@dataclass
class Real:
    """A double in the function that is being built."""

    builder: Any
    value: Any

    def _of(self, other: "Real | float") -> Any:
        return other.value if isinstance(other, Real) else DOUBLE(other)

    def new(self, value: Any) -> "Real":
        return Real(self.builder, value)

    def __add__(self, other: "Real | float") -> "Real":
        return self.new(self.builder.fadd(self.value, self._of(other)))

    def __sub__(self, other: "Real | float") -> "Real":
        return self.new(self.builder.fsub(self.value, self._of(other)))

    def __mul__(self, other: "Real | float") -> "Real":
        return self.new(self.builder.fmul(self.value, self._of(other)))

    def __truediv__(self, other: "Real | float") -> "Real":
        return self.new(self.builder.fdiv(self.value, self._of(other)))

    def call(self, name: str, *others: "Real | float") -> "Real":
        return self.new(call_c(self.builder, f"llvm.{name}.f64", DOUBLE, self.value, *map(self._of, others)))

    def fma(self, factor: "Real | float", term: "Real | float") -> "Real":
        return self.call("fmuladd", factor, term)

    def test(self, symbol: str, other: float) -> Any:
        return self.builder.fcmp_ordered(symbol, self.value, DOUBLE(other))

    def choose(self, condition: Any, yes: "Real | float", no: "Real | float") -> "Real":
        return self.new(self.builder.select(condition, self._of(yes), self._of(no)))

    @property
    def bits(self) -> Any:
        return self.builder.bitcast(self.value, WORD)

    def from_bits(self, bits: Any) -> "Real":
        return self.new(self.builder.bitcast(bits, DOUBLE))

    def polynomial(self, coefficients: Sequence["Real | float"]) -> "Real":
        """Lowest first. Pairing the terms (Estrin's scheme) keeps the chain of dependent operations short."""
        pairs = [self.fma(high, low) for low, high in zip(coefficients[::2], coefficients[1::2])]
        terms = [*pairs, *coefficients[2 * len(pairs) :]]
        return pairs[0] if len(terms) == 1 else (self * self).polynomial(terms)


@functools.cache
def _exp_series() -> list[float]:
    """(exp(r) - 1 - r) / r² for |r| up to log(2) / 2. Cut off as a Chebyshev series, it needs two terms fewer."""
    half = math.log(2) / 2
    taylor = np.polynomial.Polynomial([1 / math.factorial(n) for n in range(2, 2 + EXP_TERMS + 4)])
    tail = (taylor - taylor.truncate(EXP_TERMS)).convert([-half, half], np.polynomial.Chebyshev)
    folded = tail.truncate(EXP_TERMS).convert(kind=np.polynomial.Polynomial)
    return [float(x) for x in (taylor.truncate(EXP_TERMS) + folded).coef]


def _reduced_exp(x: Real, bias: int) -> tuple[Real, Any]:
    """exp(x) as a number near 1, and a word whose low bits are the power of two that scales it, plus `bias`."""
    high, low = _pieces(LN2, 2)
    rounded = x.fma(1 / math.log(2), ROUNDER + bias)
    k = rounded - (ROUNDER + bias)
    r = k.fma(-low, k.fma(-high, x))
    return (r * r).fma(r.polynomial(_exp_series()), r) + 1.0, rounded.bits


def exp(x: Real) -> Real:
    builder, x = x.builder, x.choose(x.test(">", 710.0), 710.0, x)
    near_one, power = _reduced_exp(x.choose(x.test("<", -746.0), -746.0, x), 2 * BIAS)
    # Two factors reach the subnormals and infinity with one rounding.
    half = builder.shl(builder.lshr(power, WORD(1)), WORD(52))
    return near_one * x.from_bits(half) * x.from_bits(builder.sub(builder.shl(power, WORD(52)), half))


def _tanh_parts(x: Real) -> tuple[Real, Real]:
    """tanh |x| as a leading term, and what is added to that.

    Near zero, Lambert's continued fraction cut off after nine terms; elsewhere 1 - 2 / (exp(2x) + 1).
    """
    size, z = x.call("fabs"), x * x
    small = size.test("<", 0.9)
    above, below = [34459425, 4729725, 135135, 990, 1], [34459425, 16216200, 945945, 13860, 45]
    gap = z.polynomial([float(a - b) for a, b in zip(above[1:], below[1:])])
    near_one, power = _reduced_exp(size.choose(size.test(">", SATURATED), SATURATED, size) * 2.0, BIAS)
    scale = x.from_bits(x.builder.shl(power, WORD(52)))
    top = x.choose(small, size * z * gap, -2.0)
    bottom = x.choose(small, z.polynomial([float(b) for b in below]), near_one.fma(scale, 1.0))
    return x.choose(small, size, 1.0), top / bottom


def tanh(x: Real) -> Real:
    leading, rest = _tanh_parts(x)
    return (leading + rest).call("copysign", x)


def sech2(x: Real) -> Real:
    """(1 - tanh) (1 + tanh), from the parts of tanh, which LLVM then computes once for both."""
    leading, rest = _tanh_parts(x)
    slope = (x.new(DOUBLE(1)) - leading - rest) * (leading + rest + 1.0)
    return x.choose(x.call("fabs").test(">", SATURATED), 0.0, slope)


def log(x: Real) -> Real:
    builder, tiny = x.builder, x.test("<", 2.0**-1022)
    scaled = x.choose(tiny, x * 2.0**54, x)
    # x = 2**k * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    offset = builder.sub(scaled.bits, builder.bitcast(DOUBLE(math.sqrt(0.5)), WORD))
    f = x.from_bits(builder.sub(scaled.bits, builder.and_(offset, WORD(-(1 << 52))))) - 1.0
    upper = builder.trunc(builder.lshr(offset, WORD(32)), ir.IntType(32))
    k = x.new(builder.sitofp(builder.ashr(upper, upper.type(20)), DOUBLE)) - x.choose(tiny, 54.0, 0.0)
    s, half_square = f / (f + 2.0), f * f * 0.5
    tail = (s * s) * (s * s).polynomial([2 / (2 * n + 1) for n in range(1, 11)])
    high, low = _pieces(LN2, 2)
    result = k.fma(high, f - (half_square - s.fma(half_square + tail, k * low)))
    special = x.choose(x.test("==", 0.0), -math.inf, x.choose(x.test("<", 0.0), math.nan, x))
    return x.choose(builder.and_(x.test(">", 0.0), x.test("<", math.inf)), result, special)


def _sine(x: Real, quarter_turns: int, name: str) -> Real:
    builder, (first, *middle, last) = x.builder, _pieces(HALF_PI, 4)
    rounded = x.fma(2 / math.pi, ROUNDER)
    k = rounded - ROUNDER
    r, lost = k.fma(-first, x), k * -last
    for piece in middle:
        nearer = k.fma(-piece, r)
        r, lost = nearer, lost + k.fma(-piece, r - nearer)
    z = r * r
    odd = (z * r).fma(z.polynomial([(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]), lost) + r
    even = (
        z.fma(z.fma(z.polynomial([(-1) ** n / math.factorial(2 * n) for n in range(2, 9)]), -0.5), r * lost * -1.0)
        + 1.0
    )
    quadrant = builder.add(rounded.bits, WORD(quarter_turns))
    value = x.choose(builder.icmp_signed("==", builder.and_(quadrant, WORD(1)), WORD(0)), odd, even)
    value = x.from_bits(builder.xor(value.bits, builder.shl(builder.and_(quadrant, WORD(2)), WORD(62))))
    value = value if quarter_turns else x.choose(x.test("==", 0.0), x, value)
    usual = builder.block
    with builder.if_then(x.call("fabs").test(">", REDUCIBLE), likely=False):
        exact, rare = libm(builder, name, x.value), builder.block
    result = builder.phi(DOUBLE)
    result.add_incoming(value.value, usual)
    result.add_incoming(exact, rare)
    return x.new(result)


def sin(x: Real) -> Real:
    return _sine(x, 0, "sin")


def cos(x: Real) -> Real:
    return _sine(x, 1, "cos")


def expit(x: Real) -> Real:
    return x.new(DOUBLE(1)) / (exp(x * -1.0) + 1.0)


def libm(builder: Any, name: str, *args: Any) -> Any:
    """A function of C's math library, which LLVM may move or drop."""
    call = call_c(builder, name, DOUBLE, *args)
    call.callee.attributes.add("readnone")
    call.callee.attributes.add("nounwind")
    return call
