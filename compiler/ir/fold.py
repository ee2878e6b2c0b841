"""Simplifies scalar operations as they are built. No rule changes a float's value, but for the sign of a zero."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from adjoin.compiler.ir import widths
from adjoin.compiler.ir.affine import Affine, affine, ordering
from adjoin.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Const, Scalar, Value, applied, constant
from adjoin.compiler.ir.primitives import PRIMITIVES
from adjoin.compiler.ir.types import BOOL, INT, Type

if TYPE_CHECKING:
    from adjoin.compiler.ir.builder import Builder

OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def fold(b: "Builder", name: str, args: list[Value], type: Type) -> Value | None:
    """A simpler value for this primitive, if there is one."""
    if isinstance(args[0], Const) and all(isinstance(arg, Const) for arg in args):
        if (result := _evaluated(name, type, *args)) is not None:
            return result
    if name == "cast":
        if args[0].type is type:
            return args[0]
        return widths.cast(b, args[0], type) if type.is_integer else None
    if name == "select":
        return _select(b, *args)
    if len(args) > 2:
        return None
    kind = args[0].type
    if kind.is_sized:
        return widths.lower(b, name, args, type)
    return (_integer if kind is INT else _boolean if kind is BOOL else _inexact)(b, name, *args)


@functools.lru_cache(maxsize=4096)
def _evaluated(name: str, type: Type, *args: Const) -> Const | None:
    with np.errstate(all="ignore"):
        result = PRIMITIVES[name].evaluate(*[arg.type.dtype.type(arg.value) for arg in args])
    return constant(result, type) if not type.is_integer or math.isfinite(result) else None


def _is(value: Value | None, number: float) -> bool:
    return isinstance(value, Const) and value.value == number


def _select(b: "Builder", condition: Value, yes: Value, no: Value) -> Value | None:
    if isinstance(condition, Const) or yes is no:
        return no if condition is FALSE else yes
    if negated := applied(condition, "not"):
        return b.apply("select", negated[0], no, yes)
    for chosen, position in ((yes, 1), (no, 2)):
        if (inner := applied(chosen, "select")) and inner[0] is condition:
            return b.apply("select", condition, *((inner[1], no) if position == 1 else (yes, inner[2])))
    if yes.type is BOOL and isinstance(no, Const):
        return b.apply("and", condition, yes) if no is FALSE else b.apply("or", b.apply("not", condition), yes)
    if yes.type is BOOL and isinstance(yes, Const):
        return b.apply("or", condition, no) if yes is TRUE else b.apply("and", b.apply("not", condition), no)
    return None


def _boolean(b: "Builder", name: str, x: Value, y: Value | None = None) -> Value | None:
    if name == "not":
        if inner := applied(x, "not"):
            return inner[0]
        for test, opposite in OPPOSITE.items():
            if (sides := applied(x, test)) and (sides[0].type is INT or test in ("eq", "ne")):
                return b.apply(opposite, *sides)
    elif name in ("and", "or") and y is not None:
        neutral = TRUE if name == "and" else FALSE
        for one, other in ((x, y), (y, x)):
            if isinstance(one, Const) or one is other:
                return other if one is neutral else one
    return None


def _integer(b: "Builder", name: str, x: Value, y: Value = ZERO) -> Value | None:
    left, right = affine(x), affine(y)
    if name in ("add", "sub", "neg"):
        return b.linear(left + right if name == "add" else left - right if name == "sub" else -left)
    if name == "mul" and (left.constant is not None or right.constant is not None):
        return b.linear(left * right.offset if left.terms else right * left.offset)
    if name == "mul" and x.serial > y.serial:
        return b.apply("mul", y, x)
    if name in ("lt", "le", "gt", "ge"):
        form = ordering(name, x, y)
        return TRUE if b.proves(form) else FALSE if b.proves(-form - 1) else None
    if name in ("eq", "ne"):
        if x is y or b.proves(left - right - 1) or b.proves(right - left - 1):
            return constant((x is y) == (name == "eq"), BOOL)
        if (choice := applied(x, "select")) and all(isinstance(each, Const) for each in (y, *choice[1:])):
            return b.apply("select", choice[0], *(b.apply(name, each, y) for each in choice[1:]))
    elif name in ("max", "min"):
        return _extreme(b, name, x, y)
    elif name == "abs":
        return x if b.proves(left) else None
    elif name == "wrap":
        return x if b.proves(left) else b.linear(left + right) if b.proves(-left - 1) else None
    elif name == "floordiv":
        return _quotient(b, x, y)
    elif name == "mod":
        return ZERO if y is ONE else x if b.proves(left) and b.proves(right - left - 1) else None
    elif name == "pow" and isinstance(y, Const) and y.value in (0, 1, 2):
        return (ONE, x)[y.value] if y.value < 2 else b.apply("mul", x, x)
    return None


def _extreme(b: "Builder", name: str, x: Value, y: Value) -> Value | None:
    sign = 1 if name == "max" else -1
    for one, other in ((x, y), (y, x)):
        gap = (affine(one) - affine(other)) * sign
        if b.proves(gap):
            return one
        # max(max(n - 1, 0) - 1, 0) is max(n - 2, 0): drop an inner choice that never wins.
        for atom, factor in affine(one).terms:
            for loser, winner in _pairs(applied(atom, name) if factor == 1 else None):
                if b.proves(-gap.substitute(atom, affine(loser))):
                    return b.apply(name, b.linear(affine(one).substitute(atom, affine(winner))), other)
    return None


def _pairs(args: list[Value] | None) -> list[tuple[Value, Value]]:
    return [(args[0], args[1]), (args[1], args[0])] if args else []


def _quotient(b: "Builder", x: Value, y: Value) -> Value | None:
    if isinstance(y, Const) and y.value > 0:
        form = affine(x)
        if all(factor % y.value == 0 for _, factor in form.terms):
            terms = tuple((atom, factor // y.value) for atom, factor in form.terms)
            return b.linear(Affine(terms, form.offset // y.value))
    return None


def _inexact(b: "Builder", name: str, x: Value, y: Value | None = None) -> Value | None:
    negated = applied(x, "neg")
    if y is None:
        if name == "neg" and negated:
            return negated[0]
        if name in ("real", "imag") and (parts := applied(x, "complex")):
            return parts[name == "imag"]
        return None
    rule = _ARITHMETIC.get(name)
    return rule(b, x, y) if rule else None


def _add(b: "Builder", x: Value, y: Value) -> Value | None:
    first, second = applied(x, "select"), applied(y, "select")
    if first and second and first[0] is second[0] and _is(first[2], 0) and _is(second[1], 0):
        return b.apply("select", first[0], first[1], second[2])
    for one, other in ((y, x), (x, y)):
        if _is(one, 0):
            return other
        if negated := applied(one, "neg"):
            return b.apply("sub", other, negated[0])
    return None


def _sub(b: "Builder", x: Value, y: Value) -> Value | None:
    if negated := applied(y, "neg"):
        return b.apply("add", x, negated[0])
    return x if _is(y, 0) else b.apply("neg", y) if _is(x, 0) else None


def _without_signs(b: "Builder", name: str, x: Value, y: Value) -> Value | None:
    """Moves a negation outward, where a sum can take it in."""
    if negated := applied(x, "neg"):
        return b.apply("neg", b.apply(name, negated[0], y))
    if negated := applied(y, "neg"):
        return b.apply("neg", b.apply(name, x, negated[0]))
    return None


def _mul(b: "Builder", x: Value, y: Value) -> Value | None:
    for one, other in ((x, y), (y, x)):
        # Scaling by a power of two is exact, so two such factors are one.
        if isinstance(one, Const) and (inner := applied(other, "mul")) and isinstance(inner[0], Const):
            if all(
                isinstance(c.value, float) and abs(math.frexp(c.value)[0]) == 0.5 and 1e-3 < abs(c.value) < 1e3
                for c in (one, inner[0])
            ):
                return b.apply("mul", b.apply("mul", one, inner[0]), inner[1])
        if _is(one, 1) or _is(one, -1):
            return other if _is(one, 1) else b.apply("neg", other)
    return _without_signs(b, "mul", x, y)


def _div(b: "Builder", x: Value, y: Value) -> Value | None:
    return x if _is(y, 1) else _without_signs(b, "div", x, y)


def _chain(b: "Builder", x: Value, y: Value) -> Value | None:
    if _is(x, 0) or _is(y, 0):
        return constant(0, x.type)
    for one, other in ((x, y), (y, x)):
        if isinstance(one, Const) and np.isfinite(one.value):
            return b.apply("mul", one, other)
    if (mask := applied(y, "cast")) and mask[0].type is BOOL:
        return b.apply("select", mask[0], x, constant(0, x.type))
    return _without_signs(b, "chain", x, y)


def _pow(b: "Builder", x: Value, y: Value) -> Value | None:
    if not isinstance(y, Const) or isinstance(y.value, complex) and y.value.imag:
        return None
    exponent = y.value.real
    if exponent == 0.5 and not x.type.is_complex:
        return b.apply("sqrt", x)
    return b.apply("powi", x, constant(exponent)) if abs(exponent) <= 64 and exponent == int(exponent) else None


def _powi(b: "Builder", x: Value, y: Value) -> Value | None:
    return x if y is ONE else constant(1, x.type) if y is ZERO else None


_ARITHMETIC: dict[str, Callable[["Builder", Value, Value], Value | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "chain": _chain,
    "pow": _pow,
    "powi": _powi,
}


def bounds(b: "Builder", name: str, args: list[Value], result: Value) -> tuple[Affine, ...]:
    """What is known of an integer result: forms that are never negative."""
    own = affine(result)
    if name == "cast":
        return widths.bounds(args[0].type, result)
    if name == "abs":
        return (own,)
    if name not in ("max", "min", "mul", "floordiv", "mod", "bitand"):
        return ()
    left, right = map(affine, args)
    if name in ("max", "min"):
        return (own - left, own - right) if name == "max" else (left - own, right - own)
    if not b.proves(right):
        return ()
    if name == "bitand":
        return own, right - own
    if name == "mod":
        return (own, right - own - 1) if b.proves(right - 1) else (own,)
    if name == "floordiv" and right.constant:
        return left - own * right.offset, own * right.offset - left + (right.offset - 1), *[own][: b.proves(left)]
    return () if not b.proves(left) else (own,) if name == "mul" else (own, left - own)


def is_never_negative(x: Value, depth: int = 6) -> bool:
    """Of a real number, by the look of its last operations."""
    if x.type.is_complex:
        return False
    if isinstance(x, Const):
        return bool(x.value >= 0)
    if not isinstance(op := x.op, Scalar) or not depth:
        return False
    if op.name == "mul" and op.args[0] is op.args[1] or op.name in ("abs", "exp", "sqrt", "hypot", "cosh"):
        return True
    if op.name == "powi" and isinstance(op.args[1], Const) and op.args[1].value % 2 == 0:
        return True
    return op.name in ("add", "mul", "div") and all(is_never_negative(arg, depth - 1) for arg in op.args)
