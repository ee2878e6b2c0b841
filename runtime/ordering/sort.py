"""The stable order of real numbers, from NumPy's sort of integers, which has vector instructions.

Each word that is sorted has a number's position in its low bits, and as many of the number's leading bits as fit above
those. The few numbers that agree in all of these are sorted again, by the bits that follow.
If only some ranks are wanted, the words are first partitioned, and the parts that have none are left as they are.
"""

import ctypes
import importlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from adjoin.runtime.codegen.arrays import reshape, view
from adjoin.runtime.codegen.jit import routine
from adjoin.runtime.codegen.linking import kept, linked
from adjoin.runtime.codegen.native import BYTES, WORD, ArrayFields, compiled_as, native
from adjoin.runtime.maths.mathlib import larger, left_shift, smaller

LARGEST = 2**63 - 1
SHORT, SAMPLE = 512, 31  # so many words are sorted whatever ranks are wanted; the median of so many is a pivot
# In the C API of NumPy 2: the slot of PyDataType_GetArrFuncs, and that of the default sort in what it gives.
FUNCTIONS_OF_DTYPE, DEFAULT_SORT = 365, 33
SORT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64), ctypes.c_ssize_t, ctypes.c_void_p)
SLOTS = ctypes.POINTER(ctypes.c_void_p)
Words = NDArray[np.int64]


def _through_python(words: Any, count: int, unused: Any) -> int:
    np.ctypeslib.as_array(words, (count,)).sort()
    return 0


def _sort_address() -> int:
    """Of the C function behind `sort` for int64. A dtype may leave its slot empty, and then the method is called."""
    contents = ctypes.PYFUNCTYPE(SLOTS, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    api = contents(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    functions = ctypes.PYFUNCTYPE(SLOTS, ctypes.py_object)(api[FUNCTIONS_OF_DTYPE])(np.dtype(np.int64))
    return int(functions[DEFAULT_SORT] or ctypes.cast(kept(SORT(_through_python)), ctypes.c_void_p).value or 0)


def _sort_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    words, start, stop = args
    first = builder.gep(ArrayFields(builder, words).data, [start])
    prototype = ir.FunctionType(ir.IntType(32), [first.type, WORD, BYTES])
    function = builder.bitcast(linked(context, builder, _sort_address, []), prototype.as_pointer())
    builder.call(function, [first, builder.sub(stop, start), BYTES(None)])
    return context.get_dummy_value()


@native(lambda words, start, stop: types.none, _sort_code)
def _sort(words: Words, start: int, stop: int) -> None:
    words[start:stop].sort()


def _ordinal_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    [kind], [x] = signature.args, args
    if not isinstance(kind, types.Float):
        word = context.cast(builder, x, kind, types.int64)
        return builder.xor(word, WORD(-LARGEST - 1)) if kind == types.uint64 else word
    x = context.cast(builder, x, kind, types.float64)
    bits = builder.bitcast(x, WORD)
    size = builder.and_(bits, WORD(LARGEST))
    signed = builder.select(builder.icmp_signed("<", bits, WORD(0)), builder.neg(size), size)
    return builder.select(builder.fcmp_unordered("uno", x, x), WORD(LARGEST), signed)


@native(lambda x: types.int64, _ordinal_code)
def _ordinal(x: Any) -> int:
    """An integer that compares as NumPy sorts: both zeros are one, and all NaNs are the largest."""
    if not isinstance(x, np.floating):
        return int(x) - 2**63 * isinstance(x, np.uint64)
    return LARGEST if np.isnan(x) else int(np.float64(abs(x)).view(np.int64)) * (-1 if x < 0 else 1)


def _bit_length_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.sub(WORD(64), builder.ctlz(builder.sub(args[1], args[0]), ir.IntType(1)(0)))


@native(lambda low, high: types.int64, _bit_length_code)
def _bits_between(low: int, high: int) -> int:
    return (high - low).bit_length()


@native(lambda *args: types.int64, lambda context, builder, _, args: builder.lshr(builder.sub(*args[:2]), args[2]))
def _leading(x: int, low: int, shift: int) -> int:
    """The difference may need all 64 bits."""
    return (x - low) >> shift


@routine(exact=True)
def _partition(words: Words, start: int, stop: int, mask: int) -> types.int64:
    """Gives the boundary. Words that agree above the `mask` stay on one side."""
    step = (stop - start) // SAMPLE
    for k in range(SAMPLE):
        words[start + k], words[start + k * step] = words[start + k * step], words[start + k]
    _sort(words, start, start + SAMPLE)
    pivot = words[start + SAMPLE // 2] & (-1 - mask)
    middle: Any = start
    for k in range(start, stop):
        word = words[k]
        words[k] = words[middle]
        words[middle] = word
        middle += np.int64(word < pivot)
    return middle


@routine(exact=True)
def _arrange(values: NDArray[Any], words: Words, start: int, stop: int, mask: int, ranks: Words) -> types.boolean:
    """Orders the positions that some words have under the `mask`. Gives whether two of their numbers tie."""
    low, high = LARGEST, -LARGEST - 1
    for k in range(start, stop):
        ordinal = _ordinal(values[words[k] & mask])
        low, high = smaller(low, ordinal), larger(high, ordinal)
    if low == high:
        return values[words[start] & mask] == values[words[start] & mask]
    bits = _bits_between(0, mask)
    shift = larger(_bits_between(low, high) + bits - 63, 0)
    for k in range(start, stop):
        position = words[k] & mask
        words[k] = left_shift(_leading(_ordinal(values[position]), low, shift), bits) | position
    return _select(values, words, start, stop, mask, ranks)


@routine(exact=True)
def _select(values: NDArray[Any], words: Words, start: int, stop: int, mask: int, ranks: Words) -> types.boolean:
    if ranks.shape[0] > 0 and stop - start > SHORT:
        wanted = np.int64(0)
        for k in range(ranks.shape[0]):
            wanted += np.int64((start <= ranks[k]) & (ranks[k] < stop))
        if wanted == 0:
            return False
        middle = _partition(words, start, stop, mask) if wanted <= SAMPLE else start
        if smaller(middle - start, stop - middle) > (stop - start) // 16:  # which bounds the depth
            before = _select(values, words, start, middle, mask, ranks)
            return before | _select(values, words, middle, stop, mask, ranks)
    _sort(words, start, stop)
    ties, first = False, start
    for k in range(start + 1, stop + 1):
        if k == stop or (words[k] ^ words[k - 1]) > mask:
            if k - first > 1:
                ties |= _arrange(values, words, first, k, mask, ranks)
            first = k
    return ties


@routine(exact=True)
def _sort_rows(rows: NDArray[Any], ranks: Words, order: Words) -> types.boolean:
    count, ties = rows.shape[1], False
    mask = left_shift(1, _bits_between(0, count)) - 1
    for row in range(rows.shape[0]):
        values = view(rows, (row, 0), (count,), (0, 1))
        words = reshape(view(order, (row, 0), (count,), (0, 1)), (count,))
        for k in range(count):
            words[k] = k
        if count > 1:
            ties |= _arrange(values, words, 0, count, mask, ranks)
        for k in range(count):
            words[k] = words[k] & mask
    return ties


@compiled_as(_sort_rows)
def sort_order(rows: NDArray[Any], ranks: Words, order: Words) -> bool:
    """As a stable `np.argsort` of a matrix of real numbers, or `np.argpartition` if there are any `ranks`.

    Gives whether a row has a tie. That may be missed where it affects none of the ranks. `order` is C-ordered.
    """
    order[...] = np.argsort(rows, kind="stable")
    ordered = np.take_along_axis(rows, order, 1)
    return bool(np.any(ordered[:, 1:] == ordered[:, :-1]))
