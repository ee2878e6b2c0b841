"""How many rows a tile has, where consecutive nests run a few rows at a time."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types

from adjoin.runtime.codegen.native import WORD, call_c, native
from adjoin.runtime.codegen.stored import has_threads

ALONE, SHARED = 1 << 18, 1 << 23  # bytes of all windows: in one core's cache, or enough to be worth several threads


def _room() -> int:
    return SHARED if has_threads() else ALONE


def _window(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    row_bytes, kept = args
    fitting = builder.udiv(WORD(_room()), call_c(builder, "llvm.smax.i64", WORD, row_bytes, WORD(1)))
    least = call_c(builder, "llvm.smax.i64", WORD, fitting, kept)
    zeros = builder.ctlz(least, ir.IntType(1)(0))
    return builder.shl(WORD(1), builder.sub(WORD(64), zeros))


@native(lambda *args: types.int64, _window)
def tile_window(row_bytes: int, kept: int) -> int:
    """The rows that an array needs at a time: a power of two, above the number that are `kept` from earlier tiles."""
    return 1 << int(max(_room() // max(row_bytes, 1), kept)).bit_length()
