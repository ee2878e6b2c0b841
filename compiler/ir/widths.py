"""Arithmetic on the integers that are not int64: narrow and unsigned ones, which wrap at their own width.

Numba widens their operands, so each operation is done in 64 bits and cast back. What is left on these types is casts,
selects, comparisons, extremes, and most arithmetic of uint64.
"""

from typing import TYPE_CHECKING

import numpy as np

from adjoin.compiler.ir.affine import Affine, affine
from adjoin.compiler.ir.nodes import ZERO, Value, applied, constant, filler
from adjoin.compiler.ir.types import BOOL, FLOAT, INT, UNSIGNED, Type

if TYPE_CHECKING:
    from adjoin.compiler.ir.builder import Builder


def lower(b: "Builder", name: str, args: list[Value], type: Type) -> Value | None:
    """A primitive on such integers in terms of int64, or None if it stays as it is."""
    if type is UNSIGNED and name in ("max", "min"):
        return b.apply("select", b.apply("gt" if name == "max" else "lt", *args), *args)
    if type is BOOL or name in ("max", "min", "stop", "graft"):
        return None
    if type is UNSIGNED and name in ("add", "sub", "mul", "floordiv", "mod", "bitand", "bitor", "bitxor"):
        return None
    if type.dtype.kind == "u" and name == "mul":  # LLVM takes it that a signed product does not overflow
        return b.cast(b.apply(name, *(b.cast(arg, UNSIGNED) for arg in args)), type)
    if type is UNSIGNED and name == "abs":
        return args[0]
    if type is UNSIGNED and name == "sign":
        return b.cast(b.cast(args[0], BOOL), type)
    wide = [b.cast(arg, INT) for arg in args]
    if type is UNSIGNED and name == "rshift":
        return b.cast(_logical_shift(b, *wide), type)
    return b.cast(b.apply(name, *wide), type)


def _logical_shift(b: "Builder", bits: Value, count: Value) -> Value:
    """A shift of int64 copies the sign bit, so the bits that come in are masked off."""
    incoming = b.apply("lshift", constant(-1), b.linear(-affine(count) + 64))
    shifted = b.apply("bitand", b.apply("rshift", bits, count), b.apply("invert", incoming))
    within = b.apply("and", b.apply("ge", count, ZERO), b.apply("lt", count, constant(64)))
    return b.apply("select", within, shifted, ZERO)


def cast(b: "Builder", value: Value, type: Type) -> Value | None:
    """A simpler cast to an integer. A float goes by way of int64."""
    if value.type.inexact and type is not INT:
        number = b.cast(value, FLOAT)
        if type is UNSIGNED:
            large = b.apply("ge", number, constant(2.0**63, FLOAT))
            number = b.apply("sub", number, b.apply("select", large, constant(2.0**64, FLOAT), filler(FLOAT)))
        return b.cast(b.cast(number, INT), type)
    source = applied(value, "cast")
    holds_all_bits = value.type.is_integer and value.type.dtype.itemsize >= type.dtype.itemsize
    if source and source[0].type.is_integer and holds_all_bits:
        return b.cast(source[0], type)
    return None


def bounds(source: Type, result: Value) -> tuple[Affine, ...]:
    """What is known of an int64 that was cast from this type."""
    if source is BOOL:
        return affine(result), -affine(result) + 1
    if source.dtype.kind == "u" and source is not UNSIGNED:
        return affine(result), -affine(result) + int(np.iinfo(source.dtype).max)
    return ()
