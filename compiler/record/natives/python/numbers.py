"""Conversions of numbers, `math` and `cmath`, and the builtins that add or compare."""

import cmath
import fractions
import functools
import math
import statistics
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from adjoin.compiler.record import operations
from adjoin.compiler.record.natives.numpy.arrays import decimal_step, graft
from adjoin.compiler.record.natives.numpy.conversion import FROM_TEXT, TEXT_CURE
from adjoin.compiler.record.operations import NUMBERS, bare, is_complex, is_inexact, is_tracked, renewed
from adjoin.compiler.record.python.calls import MISSING, bound, callee, lookup, special, usual
from adjoin.compiler.record.python.iteration import iterate
from adjoin.compiler.record.python.operators import BINARY, hashed, note_key, tested
from adjoin.compiler.record.python.reach import holds, spells
from adjoin.compiler.record.python.unknown import LARGEST_STATUS
from adjoin.compiler.record.registry import handles, harmless, reads, stands_in
from adjoin.compiler.record.state import ACTIVE, plain

_class: Any
_function: Any
INEXACT_TYPES = [cls for cls in NUMBERS if issubclass(cls, np.inexact)]
harmless(*(cls for cls in NUMBERS if cls not in (bool, int, float, complex, *INEXACT_TYPES)), float.is_integer)
for _class in (float, *INEXACT_TYPES):
    harmless(*(vars(_class)[name] for name in {"__int__", "__bool__", "is_integer"} & vars(_class).keys()))


def _discrete(native: Any, *methods: str) -> None:
    """Its result has no derivative, but a method that it calls may keep one."""

    @handles(native)
    def call(*args: Any, **keywords: Any) -> Any:
        own = len(args) == 1 and type(args[0]) not in NUMBERS and special(args[0], *methods)
        return native(own()) if own else native(*args, **keywords)


for _function in (math.isnan, math.isinf, math.isfinite):
    _discrete(_function, "__float__")
for _function in (cmath.isnan, cmath.isinf, cmath.isfinite):
    _discrete(_function, "__complex__", "__float__")


def _rounding(native: Any) -> None:
    """To an integer."""

    @handles(native)
    def call(x: Any = 0, /, *args: Any, **keywords: Any) -> Any:
        tape = ACTIVE.tape
        if type(x) not in NUMBERS and not args and (own := special(x, f"__{native.__name__}__")):
            return int(own()) if native is int else own()
        result = native(x, *args, **keywords)
        if not isinstance(x, str):
            tape.edges.rounded(tape, bare(x))
        elif abs(result) > LARGEST_STATUS and spells(tape, x):  # fewer digits may be an exponent or a label
            tape.refuse(FROM_TEXT, TEXT_CURE)
        return result


for _function in (int, math.floor, math.ceil, math.trunc):
    _rounding(_function)


def number_of(value: Any, method: str = "__float__") -> Any:
    """What C code gets when it asks an object for a double. Text is left as it is."""
    if isinstance(value, (float, int, complex, np.number)) and not hasattr(lookup(type(value), method), "__code__"):
        return value
    convert = lookup(type(value), method)
    convert = lookup(type(value), "__float__") if convert is MISSING else convert
    return value if convert is MISSING or isinstance(value, (str, bytes)) else bound(convert, value)()


def _converted(source: Any, result: Any) -> Any:
    tape = ACTIVE.tape
    if isinstance(source, (str, bytes, bytearray)):
        return tape.lose(result, FROM_TEXT, TEXT_CURE) if holds(tape, source) else result
    return tape.copied(source, result)


@handles(float)
def _float(x: Any = 0.0, /) -> Any:
    return x if type(x) is float else _converted(source := number_of(x), float(source))


@handles(float.__new__)
def _new_float(cls: Any, x: Any = 0.0, /, *args: Any, **keywords: Any) -> Any:
    return _converted(source := number_of(x), float.__new__(cls, source))


@handles(complex)
def _complex(real: Any = 0, imag: Any = MISSING) -> Any:
    first = number_of(real, "__complex__")
    if imag is MISSING:
        return _converted(first, complex(first))
    result = complex(first, second := number_of(imag))
    if is_complex(first) or is_complex(second):
        return graft(result, BINARY["add"](first, BINARY["mul"](1j, second)))
    return operations.elementwise(ACTIVE.tape, "complex", (first, second), result)


def _numpys(cls: type) -> None:
    @handles(cls)
    def convert(*args: Any) -> Any:
        if len(args) == 2:
            return convert(_complex(*args))
        if args and type(args[0]) not in NUMBERS:
            array = callee(np.asarray)(args[0], cls)
            return array if array.ndim else operations.item(ACTIVE.tape, array, ())
        return _converted(args[0], cls(*args)) if args else cls()


def _slot(native: Any) -> None:
    """One that gives the same number, as another object."""

    @handles(native)
    def convert(value: Any, *args: Any) -> Any:
        result = native(value, *args)
        if isinstance(value, np.ndarray):
            return _converted(number_of(callee(np.ndarray.item)(value), native.__name__), result)
        return _converted(value, result)


def _part(descriptor: Any) -> None:
    @reads(descriptor)
    def get(number: Any) -> Any:
        result, tape = descriptor.__get__(number), ACTIVE.tape
        if result is number or id(number) not in tape.numbers:
            return result
        if is_complex(number) and descriptor.__name__ != "T":
            return operations.elementwise(tape, descriptor.__name__, (number,), result)
        return result if descriptor.__name__ == "imag" else tape.copied(number, result)


for _class in (float, complex, np.generic, np.ndarray, *INEXACT_TYPES):
    if _class in INEXACT_TYPES:
        _numpys(_class)
    for _name in {"__float__", "__complex__"} & vars(_class).keys():
        _slot(vars(_class)[_name])
    for _name in {"real", "imag", "T"} & vars(_class).keys() if _class is not np.ndarray else ():
        _part(vars(_class)[_name])
_slot(float.conjugate)
handles(complex.conjugate)(lambda z: operations.elementwise(ACTIVE.tape, "conj", (z,), complex.conjugate(z)))


@handles(bool)
def _bool(x: Any = False, /) -> bool:
    return bool(tested(x))


@handles(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    """A rounded number is a constant, and must not be the same object."""
    own = lookup(type(number), "__round__")
    if hasattr(own, "__code__"):
        return bound(own, number)(*([] if ndigits is None else [ndigits]))
    result, tape = round(number, ndigits), ACTIVE.tape
    if id(number) not in tape.numbers:
        return result
    tape.edges.rounded(tape, number, decimal_step(ndigits or 0))
    return renewed(result) if is_inexact(result) else result


@handles(hash)
def _hash(value: Any, /) -> int:
    if own := special(value, "__hash__"):
        whole: int = own()
        return whole if abs(whole) <= sys.maxsize and whole != -1 else hash(whole)
    note_key(hashed(value))
    return hash(value)


def _as_integers(native: Any) -> None:
    @handles(native)
    def ratio(number: Any) -> Any:
        if id(number) in ACTIVE.tape.numbers:
            ACTIVE.tape.refuse("a differentiated number is turned into integers, which carry no derivative", TEXT_CURE)
        return native(number)


for _class in (float, *INEXACT_TYPES):
    if "as_integer_ratio" in vars(_class):
        _as_integers(vars(_class)["as_integer_ratio"])


@handles(fractions.Fraction.__new__)
def _fraction(cls: Any, numerator: Any = 0, *args: Any, **keywords: Any) -> Any:
    if isinstance(numerator, str) and holds(ACTIVE.tape, numerator):
        ACTIVE.tape.refuse(FROM_TEXT, TEXT_CURE)
    return usual(fractions.Fraction.__new__)(cls, numerator, *args, **keywords)


def _elementary(function: Callable[..., Any], name: str, method: str) -> None:
    @handles(function)
    def call(*args: Any) -> Any:
        operands = [x if type(x) is float else number_of(x, method) for x in args]
        return operations.elementwise(ACTIVE.tape, name, operands, function(*operands))


for _name in "sqrt exp log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split():
    _elementary(getattr(cmath, _name), _name.replace("a", "arc", 1) if _name[0] == "a" else _name, "__complex__")
    _elementary(getattr(math, _name), _name.replace("a", "arc", 1) if _name[0] == "a" else _name, "__float__")
for _name in "cbrt exp2 expm1 log2 log1p erf erfc gamma lgamma copysign fmod nextafter pow".split():
    _elementary(getattr(math, _name), _name, "__float__")
_elementary(math.atan2, "arctan2", "__float__")
_elementary(math.fabs, "abs", "__float__")


def _logarithm(function: Callable[..., Any], method: str) -> None:
    @handles(function)
    def log(x: Any, base: Any = MISSING, /) -> Any:
        x = x if type(x) is float else number_of(x, method)
        result = operations.elementwise(ACTIVE.tape, "log", (x,), function(x))
        return result if base is MISSING else BINARY["truediv"](result, log(base))


_logarithm(math.log, "__float__")
_logarithm(cmath.log, "__complex__")


def _by_formula(function: Callable[..., Any], formula: Callable[..., Any]) -> None:
    stands_in(function)(lambda *args: graft(plain(function, *args), formula(*args)))


_by_formula(math.radians, lambda x: float(x) * (math.pi / 180))
_by_formula(math.degrees, lambda x: float(x) * (180 / math.pi))
_by_formula(math.hypot, lambda *sides: functools.reduce(np.hypot, map(float, sides), 0.0))
_by_formula(math.dist, lambda p, q: math.hypot(*[float(a) - float(b) for a, b in zip(p, q)]))
_by_formula(math.ldexp, lambda x, power: float(x) * 2.0**power)
_by_formula(math.remainder, lambda x, y: x - y * round(x / y))
_by_formula(cmath.phase, lambda z: math.atan2(complex(z).imag, complex(z).real))
_by_formula(cmath.rect, lambda r, phi: r * cmath.exp(1j * phi))
stands_in(cmath.polar)(lambda z: (abs(complex(z)), cmath.phase(z)))
stands_in(math.modf)(lambda x: (graft((parts := plain(math.modf, x))[0], float(x)), parts[1]))
stands_in(math.frexp)(lambda x: (math.ldexp(x, -(power := plain(math.frexp, x)[1])), power))


def _statistic(function: Callable[..., Any], formula: Callable[..., Any]) -> None:
    """It computes with exact fractions."""

    @stands_in(function)
    def call(data: Any, *args: Any, **keywords: Any) -> Any:
        data = list(data)
        result = plain(function, data, *args, **keywords)
        if not isinstance(result, (float, np.floating)):
            return result
        return graft(plain(renewed, result), formula(np.array(data, float), *args, **keywords))


def _spread(x: Any, centre: Any, lost: int) -> Any:
    return np.sum((x - (x.mean() if centre is None else centre)) ** 2) / (len(x) - lost)


_statistic(statistics.mean, np.mean)
_statistic(statistics.harmonic_mean, lambda x, weights=None: 1 / np.average(1 / x, weights=weights))
_statistic(statistics.variance, lambda x, xbar=None: _spread(x, xbar, 1))
_statistic(statistics.pvariance, lambda x, mu=None: _spread(x, mu, 0))
_statistic(statistics.stdev, lambda x, xbar=None: np.sqrt(_spread(x, xbar, 1)))
_statistic(statistics.pstdev, lambda x, mu=None: np.sqrt(_spread(x, mu, 0)))


@stands_in(statistics.NormalDist.inv_cdf)
def _quantile(self: Any, p: float) -> Any:
    """Newton's steps from the answer have its derivatives: two have them to the third order."""
    standard = statistics.NormalDist()
    z = plain(standard.inv_cdf, p)
    for _ in range(2):
        z = z - (standard.cdf(z) - p) / standard.pdf(z)
    return graft(plain(self.inv_cdf, p), self.mean + self.stdev * z)


@handles(math.fsum)
def _fsum(items: Any, /) -> Any:
    terms = [number_of(x) for x in iterate(items)]
    return graft(math.fsum(terms), _sum(terms, 0.0))


@handles(math.prod)
def _prod(items: Any, /, *, start: Any = 1) -> Any:
    return functools.reduce(BINARY["mul"], iterate(items), start)


@handles(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    return sum((), start) if isinstance(start, str) else functools.reduce(BINARY["add"], iterate(items), start)


@handles(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    tape, a, b = ACTIVE.tape, number_of(a), number_of(b)
    if (result := math.isclose(a, b, rel_tol=rel_tol, abs_tol=abs_tol)) and (
        is_tracked(tape, a) or is_tracked(tape, b)
    ):
        tape.edges.note(tape, a, b, max(rel_tol * abs(b), abs_tol))
    return result


def _extreme(native: Callable[..., Any], wins: Callable[[Any, Any], Any]) -> None:
    @handles(native)
    def choose(*args: Any, key: Any = None, **default: Any) -> Any:
        items = list(iterate(args[0])) if len(args) == 1 else args
        if not items:
            return native(*args[:1] and [items], **default)
        ranks = items if key is None else list(map(callee(key), items))
        best = 0
        for position in range(1, len(items)):
            if wins(ranks[position], ranks[best]):
                best = position
        return items[best]


_extreme(max, BINARY["gt"])
_extreme(min, BINARY["lt"])
