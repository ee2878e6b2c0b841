"""Lists where a mask is true, eight elements at a time and with no branch on them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.native import WORD, ArrayFields, compiled_as, native

LANES = 8
BYTE = ir.IntType(8)
FLAGS, PLACES = ir.VectorType(BYTE, LANES), ir.VectorType(WORD, LANES)
# For each pattern of bits, the positions of those that are set.
SET_BITS = b"".join(bytes(k for k in range(LANES) if bits >> k & 1).ljust(LANES, b"\0") for bits in range(1 << LANES))


def _append_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    def vector_at(data: Any, index: Any, kind: Any) -> Any:
        return builder.bitcast(builder.gep(data, [index]), kind.as_pointer())

    mask, start, places, count = args
    flags = builder.load(vector_at(ArrayFields(builder, mask).data, start, FLAGS), align=1)
    bits = builder.zext(builder.bitcast(builder.icmp_unsigned("!=", flags, FLAGS(None)), BYTE), WORD)
    table = context.insert_unique_const(builder.module, "adjoin.set_bits", cgutils.make_bytearray(SET_BITS))
    offsets = builder.load(vector_at(builder.bitcast(table, WORD.as_pointer()), bits, FLAGS), align=1)
    first = builder.insert_element(PLACES(None), start, WORD(0))
    starts = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))
    found = builder.add(starts, builder.zext(offsets, PLACES))
    builder.store(found, vector_at(ArrayFields(builder, places).data, count, PLACES), align=8)
    return builder.add(count, builder.ctpop(bits))


@native(lambda *args: types.int64, _append_code)
def _append(mask: NDArray[np.bool_], start: int, places: NDArray[np.int64], count: int) -> int:
    """Lists the next LANES elements after `count` others, and gives the new count. It may write LANES places."""
    found = start + np.flatnonzero(mask[start : start + LANES])
    places[count : count + len(found)] = found
    return count + len(found)


@routine(exact=True)
def _list(mask: NDArray[np.bool_], places: NDArray[np.int64]) -> None:
    start = 0
    count: Any = 0
    while start + LANES <= mask.shape[0] and count + LANES <= places.shape[0]:
        count = _append(mask, start, places, count)
        start += LANES
    while start < mask.shape[0] and count < places.shape[0]:
        places[count] = start
        count += np.int64(mask[start])
        start += 1


@compiled_as(_list)
def true_places(mask: NDArray[np.bool_], places: NDArray[np.int64]) -> None:
    """As `np.flatnonzero`. Both are contiguous vectors, and there is one place for each true element."""
    places[...] = np.flatnonzero(mask)
