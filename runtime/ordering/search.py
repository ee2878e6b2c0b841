"""Searches a sorted table for many keys.

A guide table (Chen and Asau, 1974) cuts the table's range into equal cells, and has the first entry of each. Keys and
entries get their cells from one monotonic formula, so rounding cannot mislead it. What is left is a bisection over the
fullest cell's width. It has no branches, and a block of keys takes each step together, so that their loads overlap.

Evenly spaced entries need not be read at all. Two monotonic formulas are shown to bound the place of each entry, from
below and from above. Where they agree, which is everywhere but very near an entry, they give a key's place.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from adjoin.runtime.codegen.arrays import zeros
from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.loops import independent
from adjoin.runtime.codegen.native import WORD, compiled_as, native
from adjoin.runtime.maths.mathlib import larger, right_shift, smaller

BLOCK = 512  # keys
CELLS_PER_ENTRY, MOST_CELLS, MOST_ENTRIES = 8, 1 << 18, 1 << 30
MARGIN = 1.5  # cells before the second entry: the first has its own, and even entries fall in the middles of theirs
BELOW, ABOVE = 2 - 2.0**-16, 2 + 2.0**-16  # the places of keys just below and just above the second entry


def _cell_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    x, last = args[0], builder.sitofp(args[1], args[0].type)
    x = builder.select(builder.fcmp_ordered("<", x, last), x, last)
    x = builder.select(builder.fcmp_ordered(">", x, x.type(0)), x, x.type(0))
    return builder.zext(builder.fptosi(x, ir.IntType(32)), WORD)  # to 64 bits, AVX2 converts only one at a time


@native(lambda x, last: types.int64, _cell_code)
def _cell(x: float, last: int) -> int:
    """The whole part of a number, held between zero and `last`. A NaN is last."""
    return int(max(x, 0) if x < last else last)


@routine(exact=True)
def _search(table: NDArray[Any], keys: NDArray[Any], right: bool, places: NDArray[np.int64]) -> None:
    length, count = table.shape[0], keys.shape[0]
    while length > 0 and table[length - 1] != table[length - 1]:
        length -= 1

    low, density, scale, last = 0.0, 0.0, 0.0, 0
    if 3 < length < smaller(8 * count, MOST_ENTRIES):
        # The ends are left out, since they are often infinite.
        low = np.float64(table[1])
        density = float(length - 3) / (np.float64(table[length - 2]) - low)
        cells = smaller(CELLS_PER_ENTRY * length, smaller(count, MOST_CELLS))
        scale = float(cells) / (np.float64(table[length - 2]) - low)
        last = cells + 2 if 0.0 < scale < np.inf else 0

    guide, width, is_even = zeros((last + 1,), np.int64), length, last > 0
    if last > 0:
        for k in range(length):
            offset = np.float64(table[k]) - low
            guide[_cell(offset * scale + MARGIN, last)] += 1
            is_even &= _cell(offset * density + BELOW, length) <= k < _cell(offset * density + ABOVE, length)
        before, width = 0, 0
        for cell in range(last + 1):
            entries = guide[cell]
            guide[cell] = before
            before += entries
            width = larger(width, entries)

    for start in range(0, count, BLOCK):
        stop = smaller(start + BLOCK, count)
        if is_even:
            doubts = 0
            for k in independent(range(start, stop)):
                position = (np.float64(keys[k]) - low) * density
                place = places[k] = _cell(position + BELOW, length)
                doubts |= place ^ _cell(position + ABOVE, length)
            if doubts == 0:
                continue
        for k in independent(range(start, stop)):
            places[k] = smaller(guide[_cell((np.float64(keys[k]) - low) * scale + MARGIN, last)], length - width)
        choices = width + 1
        while choices > 1:
            half = right_shift(choices, 1)
            for k in independent(range(start, stop)):
                entry = table[places[k] + half - 1]
                is_before = keys[k] < entry if right else keys[k] <= entry
                places[k] += half & (np.int64(is_before) - 1)
            choices -= half

    if right and length < table.shape[0]:
        for k in range(count):
            if keys[k] != keys[k]:
                places[k] = table.shape[0]


@compiled_as(_search)
def search_places(table: NDArray[Any], keys: NDArray[Any], right: bool, places: NDArray[np.int64]) -> None:
    """As `np.searchsorted`, for vectors of one real type. The places are in range even if the table is not sorted."""
    places[...] = np.searchsorted(table, keys, "right" if right else "left")
