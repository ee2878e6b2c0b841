"""Integers as Python and NumPy have them: Python's never wrap, and NumPy's wrap at their width.

The IR computes in 64 bits. Each result of Python's integer arithmetic has a bound on its size, and one that may not fit
is a `Wide`, with a float estimate beside its low bits. The estimate serves where the integer becomes a float, and the
low bits under a mask or as an index. Any other use compares the two, and is refused in a run in which they differ.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from adjoin.compiler.base.errors import Unsupported
from adjoin.compiler.frontend.state.numba_frames import in_numba
from adjoin.compiler.frontend.state.values import Number, is_weak, number, type_of
from adjoin.compiler.ir.nodes import ZERO, Const, Dim, Linear, Scalar, Value, constant
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, UNSIGNED, Type
from adjoin.runtime.entry import MODERATE
from adjoin.runtime.errors import AdjoinError

if TYPE_CHECKING:
    from adjoin.compiler.frontend.state.tracer import Tracer

# No array has MODERATE elements, and no loop lives to take so many steps. So a value that a loop changes by at most
# STEP each time stays near COUNTER.
STEP = 2**8
COUNTER = MODERATE * STEP
SAFE, FULL = 2**62, 2**63
EXACT_FLOATS = 2**53
# The estimate of a difference of two larger numbers is too coarse to tell whether it fits.
COARSE, TOLERANCE = 2**90, 2.0**40
WRAPPING = "add", "sub", "mul", "neg", "abs", "pow", "lshift"
COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne"
LARGE_FACTOR = 2**16
PYTHON_LIBRARY = "builtins", "maths", "iterators", "queues"  # the rest of the library computes only indices
CURE = "Use a float, as by starting from 1.0, or take a remainder or a mask at each step."


@dataclass(frozen=True)
class Wide(Number):
    """A Python integer of at most `bound`, whose low 64 bits are `ir`, or would be if it `wraps`.

    If the `estimate` comes from a sum that `cancels`, `ir` is the better value wherever the integer fits.
    """

    estimate: Value
    bound: float
    wraps: bool = True
    cancels: bool = False


def bound(t: Tracer, value: Value) -> float:
    """The most that an int64 may be in size."""
    if isinstance(value, Const):
        return abs(int(value.value))
    if value not in t.bounds:
        t.bounds[value] = min(_derived_bound(t, value), FULL)
    return t.bounds[value]


def _derived_bound(t: Tracer, value: Value) -> float:
    op = value.op
    if isinstance(op, Linear):
        return abs(op.offset) + sum(abs(k) * bound(t, atom) for atom, k in zip(op.args, op.coefficients))
    if isinstance(op, Scalar):
        source = op.args[-1].type
        if source is not INT:
            return 1 if source is BOOL else 2 ** (8 * source.dtype.itemsize) if source.is_integer else FULL
        return _bound_of(op.name, [bound(t, arg) for arg in op.args if arg.type is INT], op.args[-1])
    if (leaf := t.inputs.leaves.get(value)) is not None and not leaf.opaque:
        if abs(leaf.example) >= MODERATE:
            return FULL
        t.inputs.interface.moderate.add(leaf)
        return MODERATE
    is_index = op is None and len(value.facts) == 2
    return MODERATE if is_index or isinstance(op, Dim) else FULL


def _bound_of(name: str, bounds: Sequence[float], last: Value) -> float:
    x, y = float(bounds[0]), float(bounds[-1])
    if name in ("add", "sub", "wrap"):
        return bounds[0] + bounds[1]
    if name == "mul":
        return x * y if x and y else 0
    if name == "pow":
        return 1 if x <= 1 else x**y if y * math.log2(x) < 1000 else math.inf
    if name == "lshift":
        return x * 2**y if y < 1000 else math.inf
    if name in ("neg", "abs", "floordiv", "rshift", "invert", "sign"):
        return bounds[0] + (name == "invert")
    if name == "mod" or name == "bitand" and isinstance(last, Const) and last.value >= 0:
        return bounds[1]
    if name in ("bitand", "bitor", "bitxor"):
        return 2 * max(bounds)
    return max(bounds) if name in ("max", "min", "select") else FULL


def size(t: Tracer, value: Any) -> float:
    """The bound of an integer that may be a constant or wide."""
    if isinstance(value, Wide):
        return value.bound
    if isinstance(value, Number):
        return bound(t, value.ir) if value.ir.type is INT else 1 if value.ir.type is BOOL else FULL
    return min(abs(int(value)), sys.float_info.max)


def note_index(t: Tracer, index: Value, start: Value, stop: Value, reverse: bool) -> None:
    """A loop's index stays within its range, and near where it began."""
    first, last = (stop, start) if reverse else (start, stop)
    reached = bound(t, first) + MODERATE
    t.bounds[index] = min(reached, max(bound(t, first), abs(last.value)) if isinstance(last, Const) else FULL)


def is_counter(t: Tracer, value: Any) -> bool:
    """Whether a number that is carried to the next iteration, or to a join, keeps the bound of a counter."""
    return type_of(value) is INT and is_checked(t) and size(t, value) <= COUNTER + STEP


def note_counter(t: Tracer, value: Value) -> None:
    t.bounds[value] = min(bound(t, value), COUNTER)


def _is_huge(value: Any) -> bool:
    return isinstance(value, int) and not -FULL <= value < FULL


def _low_bits(t: Tracer, value: Any) -> Value:
    return t.b.cast(value.ir, INT) if isinstance(value, Number) else constant(value)


def _estimate(t: Tracer, value: Any) -> Value:
    return value.estimate if isinstance(value, Wide) else t.scalar(value, FLOAT)


def _has_overflowed(t: Tracer, value: Wide, type: Type = INT) -> Value:
    b = t.b
    gap = b.apply("abs", b.apply("sub", value.estimate, b.cast(b.cast(value.ir, type), FLOAT)))
    return b.apply("not", b.apply("le", gap, constant(TOLERANCE, FLOAT)))


def fitted(t: Tracer, value: Any) -> Any:
    """The same value, which is no longer wide."""
    if _is_huge(value):
        raise Unsupported("this integer does not fit in 64 bits, and here it meets one that is not a constant", CURE)
    if not isinstance(value, Wide):
        return value
    t.check(AdjoinError, f"an integer on this line does not fit in 64 bits. {CURE}", _has_overflowed(t, value))
    return number(value.ir, True)


def converted(t: Tracer, value: Wide, type: Type) -> Value:
    b = t.b
    if type is BOOL:
        return b.apply("or", b.cast(value.ir, BOOL), _has_overflowed(t, value))
    if type is UNSIGNED:
        t.check(OverflowError, "Python integer out of bounds for uint64", _has_overflowed(t, value, UNSIGNED))
        return b.cast(value.ir, UNSIGNED)
    if not type.inexact:
        return t.scalar(fitted(t, value), type)
    if not value.cancels:
        return b.cast(value.estimate, type)
    return b.cast(b.apply("select", _has_overflowed(t, value), value.estimate, b.cast(value.ir, FLOAT)), type)


def as_constant(t: Tracer, value: int, type: Type) -> Value:
    """A Python integer of any size, as a constant of this type."""
    if type is BOOL:
        return constant(bool(value), BOOL)
    if type.inexact and abs(value) > sys.float_info.max:
        t.fail(OverflowError, "int too large to convert to float")
    if type.is_integer and not (type is UNSIGNED and 0 <= value < 2 * FULL):
        fitted(t, value)
    return constant(float(value) if type.inexact else value, type)


def as_index(value: Any) -> Any:
    """For an index, a size or the end of a range. Sums and products of indices that overflow are no indices."""
    if _is_huge(value):
        return SAFE if value > 0 else -SAFE
    if isinstance(value, Wide) and value.bound < math.inf:
        return number(value.ir, True)
    return value


def is_checked(t: Tracer) -> bool:
    """Whether the integers of the code that is being traced are Python's."""
    if in_numba(t):
        return False
    return not t.frame.library or str(getattr(t.frame.actual, "__module__", "")).rpartition(".")[2] in PYTHON_LIBRARY


def of_number(t: Tracer, value: Any) -> Any:
    """`int(value)`, for a finite one."""
    b = t.b
    if not isinstance(value, Number):
        return int(value.real) if isinstance(value, int) or np.isfinite(value) else 0
    if isinstance(value, Wide):
        return value
    if value.ir.type is UNSIGNED:
        return Wide(b.cast(value.ir, INT), True, b.cast(value.ir, FLOAT), 2 * FULL)
    if not value.ir.type.inexact:
        return number(b.cast(value.ir, INT), True)
    x = b.cast(value.ir, value.ir.type.real)
    return Wide(b.apply("whole", x), True, b.apply("trunc", b.cast(x, FLOAT)), 2 * FULL, wraps=False)


def operate(t: Tracer, name: str, operands: Sequence[Any]) -> Any:
    """An operator on Python's integers, if it has to do with overflow. Otherwise None."""
    if not is_checked(t):
        return None
    if (mask := _mask(name, operands)) is not None:
        value = operands[0] if not isinstance(operands[1], Number) else operands[1]
        if isinstance(value, Wide) and value.wraps:
            low = t.b.apply("bitand", value.ir, constant(mask))
            return number(low, True) if mask < FULL else of_number(t, number(t.b.cast(low, UNSIGNED), False))
    if name in COMPARISONS and any(map(_is_huge, operands)):
        # No integer that fits lies between a larger constant and infinity.
        sides = [(math.inf if x > 0 else -math.inf) if _is_huge(x) else fitted(t, x) for x in operands]
        return number(t.b.apply(name, *(t.scalar(side, FLOAT) for side in sides)), True)
    if name not in WRAPPING:
        return None
    sizes = [size(t, each) for each in operands]
    if name in ("pow", "lshift"):
        operands = [operands[0], fitted(t, operands[1])]
    if name in ("abs", "add", "sub") and min(sizes) > (FULL if name == "abs" else COARSE):
        operands, sizes = [fitted(t, each) for each in operands], [FULL] * len(sizes)
    bits = [_low_bits(t, each) for each in operands]
    limit = _bound_of(name, sizes, bits[-1])
    if limit <= SAFE and not any(isinstance(each, Wide) for each in operands):
        return None
    wide = [each for each in operands if isinstance(each, Wide)]
    cancels = any(each.cancels for each in wide) or _may_cancel(t, name, bits, sizes)
    result = wrapped(t, name, bits)
    if name in ("pow", "lshift") and isinstance(bits[1], Const) and bits[1].value < 0:
        return None
    # A power is soon too large for an index, in a program that is right.
    limit = math.inf if name == "lshift" or name == "pow" and not isinstance(bits[1], Const) else limit
    return Wide(result, True, _estimated(t, name, operands), limit, all(each.wraps for each in wide), cancels)


def _mask(name: str, operands: Sequence[Any]) -> int | None:
    """The low bits that an operation keeps, if it reads no others."""
    fixed = next((each for each in operands[name == "mod" :] if isinstance(each, int)), None)
    if fixed is None or name not in ("and", "mod"):
        return None
    if name == "mod":
        return fixed - 1 if 0 < fixed <= 2 * FULL and fixed & (fixed - 1) == 0 else None
    return fixed if 0 <= fixed < 2 * FULL else None


def _may_cancel(t: Tracer, name: str, bits: Sequence[Value], sizes: Sequence[float]) -> bool:
    if name not in ("add", "sub") or min(sizes) <= EXACT_FLOATS:
        return False
    return name == "sub" or not all(map(t.b.proves, bits))


def wrapped(t: Tracer, name: str, bits: Sequence[Value]) -> Value:
    """adjoin's proofs and LLVM's take int64 arithmetic to be exact. So a product that is meant to wrap is unsigned."""
    if name == "mul" and any(isinstance(each, Const) and abs(each.value) > LARGE_FACTOR for each in bits):
        if bound(t, bits[0]) * bound(t, bits[1]) > SAFE:
            return t.b.cast(t.b.apply(name, *(t.b.cast(each, UNSIGNED) for each in bits)), INT)
    return t.b.apply(name, *bits)


def _estimated(t: Tracer, name: str, operands: Sequence[Any]) -> Value:
    b, floats = t.b, [_estimate(t, each) for each in operands]
    if name == "lshift":
        return b.apply("chain", floats[0], b.apply("exp2", floats[1]))
    return b.apply(name, *floats)


def compare_with_float(t: Tracer, name: str, operands: Sequence[Any]) -> Value | None:
    """Python compares an integer with a float exactly. None where rounding the integer comes to the same."""
    types = [type_of(each) for each in operands]
    if set(types) != {INT, FLOAT} or not is_checked(t):
        return None
    b, whole, real = t.b, operands[types.index(INT)], operands[types.index(FLOAT)]
    rounds = size(t, whole) > 2 * COUNTER if isinstance(real, Number) else EXACT_FLOATS <= abs(real) < FULL
    if not rounds or _is_huge(whole):
        return None
    floats = [t.scalar(each, FLOAT) for each in operands]
    exact = [_low_bits(t, each) if each is whole else b.cast(t.scalar(each), INT) for each in operands]
    fits = b.apply("within", b.apply("abs", t.scalar(real)), constant(SAFE, FLOAT))
    return b.apply(
        "select", b.apply("and", b.apply("ties", *floats), fits), b.apply(name, *exact), b.apply(name, *floats)
    )


# NumPy's integers


def meet_numpy(t: Tracer, name: str, operands: Sequence[Any], types: Sequence[Type]) -> None:
    """For a ufunc with some operand of NumPy's, which computes in these types."""
    for value, type in zip(operands, types):
        _check_range(t, value, type)
    numbers = [each for each in operands if isinstance(each, Number) and each.ir.type is INT]
    if numbers and is_checked(t) and types[0].is_integer:
        narrow = any(type_of(each).is_sized for each in operands)
        # A Python integer in the place of an int64 argument would not have wrapped, or would have been narrowed.
        t.inputs.interface.sees_integers |= narrow or name in ("mul", "pow", "lshift")


def _check_range(t: Tracer, value: Any, type: Type) -> None:
    """NumPy rejects a Python integer that a narrower type cannot hold."""
    if not (type.is_integer and is_weak(value) and type_of(value) is INT) or in_numba(t):
        return
    limits, message = np.iinfo(type.dtype), f"Python integer out of bounds for {type}"
    if not isinstance(value, Number):
        if not limits.min <= value <= limits.max:
            t.fail(OverflowError, message)
    elif type.is_sized and not (type is UNSIGNED and isinstance(value, Wide)):
        b, whole = t.b, t.scalar(value)
        above = b.apply("gt", whole, constant(min(limits.max, FULL - 1)))
        t.check(OverflowError, message, b.apply("or", b.apply("lt", whole, constant(limits.min)), above))


def compare(t: Tracer, name: str, left: Any, right: Any) -> Value:
    """NumPy compares integers of any two types exactly."""
    b, sides = t.b, (left, right)
    for position, side in enumerate(sides):
        if _is_huge(side) and not (type_of(sides[1 - position]) is UNSIGNED and 0 < side < 2 * FULL):
            beyond = [1 if side > 0 else -1, 0]
            return b.apply(name, *map(constant, beyond[::-1] if position else beyond))
    if UNSIGNED not in map(type_of, sides):
        return b.apply(name, *(t.scalar(side, INT) for side in sides))
    result = b.apply(name, *(t.scalar(side, UNSIGNED) for side in sides))
    for position, side in enumerate(sides):
        if type_of(side).dtype.kind == "i" and not _is_huge(side):
            below = [constant(-1), ZERO]
            answer = b.apply(name, *(below[::-1] if position else below))
            result = b.apply("select", b.apply("lt", t.scalar(side, INT), ZERO), answer, result)
    return result
