"""Allocation and views, as Numba compiles them fastest."""

import functools
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numpy.typing import DTypeLike, NDArray

from adjoin.runtime.codegen.native import (
    BYTES,
    WORD,
    ArrayFields,
    call_apart,
    call_c,
    fail_if,
    make_array,
    native,
    size_of,
)

ALIGNMENT, TOO_BIG = 64, 2**63 - 64
SMALL, MOST_ON_THE_STACK = 512, 1 << 14  # bytes of one array, and of a function's
HUGE = 1 << 22  # bytes of an array that is worth huge pages
Shape = tuple[int, ...]


def array_type(shape: Any, dtype: Any = None) -> Any:
    return types.Array(types.float64 if dtype is None else dtype.instance_type, len(shape), "C")


def byte_count(context: Any, builder: Any, kind: Any, shape: Sequence[Any]) -> Any:
    """The size of an array, or TOO_BIG where that overflows."""
    size, overflow = WORD(size_of(context.get_data_type(kind.dtype))), cgutils.false_bit
    for extent in shape:
        product = builder.smul_with_overflow(size, extent)
        size, overflow = builder.extract_value(product, 0), builder.or_(overflow, builder.extract_value(product, 1))
    return builder.select(overflow, WORD(TOO_BIG), size)


def check_size(context: Any, builder: Any, size: Any) -> None:
    fail_if(context, builder, builder.icmp_signed(">=", size, WORD(TOO_BIG)), ValueError, "array is too big")


def _ask_for_huge_pages(builder: Any, address: Any, size: Any) -> None:
    """As NumPy does: they take far fewer faults to fill, and fewer look-ups to read. Linux may say no."""
    skipped = builder.and_(builder.neg(address), WORD(mmap.PAGESIZE - 1))
    pages = builder.add(address, skipped), builder.sub(size, skipped)
    call_c(builder, "madvise", ir.IntType(32), *pages, ir.IntType(32)(mmap.MADV_HUGEPAGE))


def _on_the_heap(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    def allocate(builder: Any, size: Any) -> Any:
        check_size(context, builder, size)
        owner = context.nrt.meminfo_alloc_aligned(builder, size, ALIGNMENT)
        if hasattr(mmap, "MADV_HUGEPAGE"):
            with builder.if_then(builder.icmp_signed(">=", size, WORD(HUGE)), likely=False):
                _ask_for_huge_pages(builder, builder.ptrtoint(context.nrt.meminfo_data(builder, owner), WORD), size)
        return builder.ptrtoint(owner, WORD)

    owner = builder.inttoptr(call_apart(context, builder, "allocate", allocate, size), BYTES)
    return context.nrt.meminfo_data(builder, owner), owner


def _on_the_stack_if_small(context: Any, builder: Any, size: Any) -> tuple[Any, Any]:
    """The address of some bytes, and their owner. `malloc` takes longer than most loops over a small array."""
    with builder.goto_entry_block():
        slot = builder.alloca(BYTES.pointee, size=WORD(SMALL))
        slot.align = 16
    start = builder.block
    with builder.if_then(builder.icmp_unsigned(">", size, WORD(SMALL))):
        large, end = _on_the_heap(context, builder, size), builder.block
    data, owner = builder.phi(BYTES), builder.phi(BYTES)
    for joined, small, other in zip((data, owner), (slot, BYTES(None)), large):
        joined.add_incoming(small, start)
        joined.add_incoming(other, end)
    return data, owner


def _allocate(context: Any, builder: Any, signature: Any, args: Sequence[Any], zeroed: bool = False) -> Any:
    shape = cgutils.unpack_tuple(builder, args[0], len(signature.args[0]))
    size = byte_count(context, builder, signature.return_type, shape)
    if getattr(builder, "is_private", False) and builder.stack_bytes + SMALL <= MOST_ON_THE_STACK:
        builder.stack_bytes += SMALL
        data, owner = _on_the_stack_if_small(context, builder, size)
    else:
        data, owner = _on_the_heap(context, builder, size)
    if zeroed:
        cgutils.memset(builder, data, size, 0)
    return make_array(context, builder, signature.return_type, data, shape, owner=owner)


@native(array_type, _allocate)
def empty(shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    return np.empty(shape, dtype)


@native(array_type, functools.partial(_allocate, zeroed=True))
def zeros(shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    return np.zeros(shape, dtype)


def _nothing(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    return context.get_constant_null(signature.return_type)


@native(array_type, _nothing, allocates=False)
def nothing(shape: Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Stands in for an array on a path where it is never used."""
    return np.empty(shape, dtype)


def _reshape(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    base = ArrayFields(builder, args[0])
    shape = cgutils.unpack_tuple(builder, args[1], len(signature.args[1]))
    result = make_array(context, builder, signature.return_type, base.data, shape, owner=base.meminfo)
    return impl_ret_borrowed(context, builder, signature.return_type, result)


@native(lambda base, shape: types.Array(base.dtype, len(shape), "C"), _reshape, allocates=False)
def reshape(base: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """A view of an array that is known to be contiguous, whatever its Numba type says."""
    return base.reshape(shape)


def _view(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    def integers(value: Any, kind: Any) -> list[Any]:
        items = cgutils.unpack_tuple(builder, value, len(kind))
        return [context.cast(builder, item, source, types.int64) for item, source in zip(items, kind)]

    def distance(steps: Sequence[Any]) -> Any:
        total = WORD(0)
        for step, stride in zip(steps, strides):
            total = builder.add(total, builder.mul(step, stride))
        return total

    base = ArrayFields(builder, args[0])
    strides = cgutils.unpack_tuple(builder, base.strides, signature.args[0].ndim)
    origin, shape, *moves = (integers(value, kind) for value, kind in zip(args[1:], signature.args[1:]))
    data = builder.gep(builder.bitcast(base.data, BYTES), [distance(origin)])
    result = make_array(context, builder, signature.return_type, data, shape, map(distance, moves), base.meminfo)
    return impl_ret_borrowed(context, builder, signature.return_type, result)


@native(lambda base, origin, shape, *moves: types.Array(base.dtype, len(shape), "A"), _view, allocates=False)
def view(base: NDArray[Any], origin: Shape, shape: Shape, *moves: Shape) -> NDArray[Any]:
    """The view that starts at `base[origin]`; one step along its axis k adds `moves[k]` to the index in `base`."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    index: Any = (*(slice(start, None) for start in origin), ...)
    corner = base[index]
    strides = [sum(step * stride for step, stride in zip(move, base.strides)) for move in moves]
    return np.lib.stride_tricks.as_strided(corner, shape, strides)


def _bytes(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any]:
    array = ArrayFields(builder, value)
    return array.data, builder.mul(array.nitems, array.itemsize)


def _clear(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    cgutils.memset(builder, *_bytes(context, builder, signature.args[0], args[0]), 0)
    return context.get_dummy_value()


@native(lambda array: types.none, _clear)
def clear(array: NDArray[Any]) -> None:
    """Fill a C-ordered array with zeros."""
    array.fill(0)


def _copy(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    (source, size), (target, _) = (_bytes(context, builder, kind, arg) for kind, arg in zip(signature.args, args))
    cgutils.raw_memmove(builder, target, source, size, 1)
    return context.get_dummy_value()


@native(lambda source, target: types.none, _copy)
def copy_to(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Both are C-ordered, and of one shape and type."""
    target[...] = source
