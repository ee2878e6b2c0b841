"""Matrix products through SciPy's BLAS."""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from adjoin.runtime.codegen.native import (
    BYTES,
    WORD,
    ArrayFields,
    array_words,
    call_apart,
    call_c,
    fail_if,
    make_array,
    native,
)
from adjoin.runtime.maths.mathlib import chain

PREFIXES = {types.float32: "s", types.float64: "d", types.complex64: "c", types.complex128: "z"}
CHAR, INT = ir.IntType(8), ir.IntType(32)
STRIP = 64  # rows of a triangle in one call: with more, more of its zeros are multiplied; with fewer, BLAS copies more
Range = tuple[Any, Any]  # a start and a stop, in generated code


@dataclass(frozen=True)
class _Symbol:
    """Calling it tells LLVM where a routine is; Numba does so again when it loads cached code."""

    module: str
    name: str

    def __call__(self) -> None:
        importlib.import_module(self.module)
        llvmlite.binding.add_symbol(f"adjoin_{self.name}", get_cython_function_address(self.module, self.name))


def call_fortran(context: Any, builder: Any, library: str, name: str, *args: Any) -> None:
    """Call a routine of `library`, "blas" or "lapack". Arguments that are not pointers are passed by reference."""
    symbol = _Symbol(f"scipy.linalg.cython_{library}", name)
    symbol()
    context.active_code_library._reload_init.add(symbol)
    pointers = [
        arg if isinstance(arg.type, ir.PointerType) else cgutils.alloca_once_value(builder, arg) for arg in args
    ]
    call_c(builder, f"adjoin_{name}", ir.VoidType(), *(builder.bitcast(pointer, BYTES) for pointer in pointers))


def narrow(context: Any, builder: Any, size: Any) -> Any:
    """A size as the 32-bit integer that BLAS takes."""
    fail_if(context, builder, builder.icmp_signed(">", size, WORD(2**31 - 1)), OverflowError, "too large for BLAS")
    return builder.trunc(size, INT)


def at_least(builder: Any, size: Any, least: Any) -> Any:
    return builder.select(builder.icmp_signed(">", size, least), size, least)


def at_most(builder: Any, size: Any, most: Any) -> Any:
    return builder.select(builder.icmp_signed("<", size, most), size, most)


class Stack:
    """An array in generated code, whose leading axes count matrices or vectors."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = ArrayFields(builder, value)
        self.builder, self.dtype, self.data, self.itemsize = builder, kind.dtype, array.data, array.itemsize
        self.shape = cgutils.unpack_tuple(builder, array.shape, kind.ndim)
        self.strides = cgutils.unpack_tuple(builder, array.strides, kind.ndim)

    def address(self, index: Sequence[Any]) -> Any:
        """Where the part with these leading indices starts."""
        builder, start = self.builder, self.builder.bitcast(self.data, BYTES)
        for position, stride in zip(index, self.strides):
            start = builder.gep(start, [builder.mul(position, stride)])
        return builder.bitcast(start, self.data.type)


def each(builder: Any, shape: Sequence[Any]) -> Any:
    """A context in which code runs once for each index of a shape."""
    return cgutils.loop_nest(builder, shape, WORD)


def _gemm(context: Any, builder: Any, arrays: Sequence[Stack], at: Sequence[Any], ranges: Sequence[Range]) -> None:
    """One block of the product of the matrices at an index of the stacks. `ranges` are for i, j and k."""

    def block(array: Stack, first: Range, second: Range) -> tuple[Any, Any, Any]:
        """BLAS sees a C-ordered matrix as its transpose, so it is asked for b.T @ a.T."""
        (rows, columns), (down, across) = array.shape[-2:], array.strides[-2:]
        by_rows = builder.icmp_signed("==", across, array.itemsize)
        step = builder.sdiv(builder.select(by_rows, down, across), array.itemsize)
        leading = at_least(builder, at_least(builder, step, builder.select(by_rows, columns, rows)), WORD(1))
        flip = builder.select(by_rows, CHAR(ord("N")), CHAR(ord("T")))
        return flip, array.address([*at, first[0], second[0]]), narrow(context, builder, leading)

    i, j, k = ranges
    (flip_a, *a), (flip_b, *b), (_, *out) = map(block, arrays, (i, k, i), (k, j, j))
    sizes = [narrow(context, builder, builder.sub(stop, start)) for start, stop in (j, i, k)]
    kind = arrays[2].dtype
    one, zero = (context.get_constant_generic(builder, kind, value) for value in (1.0, 0.0))
    call_fortran(context, builder, "blas", PREFIXES[kind] + "gemm", flip_b, flip_a, *sizes, one, *b, *a, zero, *out)


def _whole(a: Stack, b: Stack) -> list[Range]:
    return [(WORD(0), extent) for extent in (a.shape[-2], b.shape[-1], a.shape[-1])]


def _matmul(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    a, b, out = (Stack(context, builder, kind, arg) for kind, arg in zip(signature.args, args))
    with each(builder, out.shape[:-2]) as index:
        _gemm(context, builder, (a, b, out), index, _whole(a, b))
    return context.get_dummy_value()


@native(lambda *args: types.none, _matmul)
def matmul(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    """`a` and `b` are equal stacks of blocks of C-ordered matrices or of their transposes, and `out` is C-ordered."""
    np.matmul(a, b, out=out)


def _chain_matmul(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    a, b, out = (Stack(context, builder, kind, arg) for kind, arg in zip(signature.args, args))
    kind, (m, n) = out.dtype, out.shape[-2:]
    closed, zero = kind(kind, kind), context.get_constant_null(kind)
    add, times = context.get_function(operator.add, closed), context.get_function(chain, closed)
    differ = context.get_function(operator.ne, types.boolean(kind, kind))

    def element(array: Stack, *index: Any) -> Any:
        return builder.load(array.address(index))

    def total(length: Any, summand: Callable[[Any], Any]) -> Any:
        cell = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, length) as loop:
            builder.store(add(builder, [builder.load(cell), summand(loop.index)]), cell)
        return builder.load(cell)

    _matmul(context, builder, signature, args)
    is_filled = builder.icmp_signed(">", builder.mul(m, n), WORD(0))
    with builder.if_then(is_filled), each(builder, out.shape[:-2]) as at:
        # An operand that is not finite spoils a whole row or column, so the first of each will show it.
        edges = total(n, lambda j: element(out, *at, WORD(0), j)), total(m, lambda i: element(out, *at, i, WORD(0)))
        probe = context.get_function(operator.mul, closed)(builder, [add(builder, edges), zero])
        with builder.if_then(differ(builder, [probe, probe]), likely=False), each(builder, (m, n)) as (i, j):
            found = element(out, *at, i, j)
            with builder.if_then(differ(builder, [found, found])):
                mended = total(a.shape[-1], lambda k: times(builder, [element(a, *at, i, k), element(b, *at, k, j)]))
                builder.store(mended, out.address([*at, i, j]))
    return context.get_dummy_value()


@native(lambda *args: types.none, _chain_matmul)
def chain_matmul(a: NDArray[Any], b: NDArray[Any], out: NDArray[Any]) -> None:
    """As `matmul`, but a term is zero if either of its factors is, as for `chain`."""
    np.matmul(a, b, out=out)
    for *at, i, j in np.argwhere(np.isnan(out)):
        row, column = a[(*at, i)], b.mT[(*at, j)]
        out[(*at, i, j)] = np.sum(row * column, where=(row != 0) & (column != 0))


class _Triangle:
    """The terms `a[i, k] * b[k, j]` for which `signs` times (i, j, k), plus `offset`, is not negative."""

    def __init__(self, builder: Any, signs: Sequence[Any], offset: Any) -> None:
        self.builder, self.signs, self.offset = builder, signs, offset

    def has(self, axis: int) -> Any:
        return self.builder.icmp_signed("!=", self.signs[axis], WORD(0))

    def narrowed(self, axis: int, ranges: Sequence[Range]) -> Range:
        """The part of one of the ranges that has any terms."""
        builder, slack, (start, stop) = self.builder, self.offset, ranges[axis]
        for other in {0, 1, 2} - {axis}:
            sign, (first, last) = self.signs[other], ranges[other]
            farthest = builder.select(builder.icmp_signed(">", sign, WORD(0)), builder.sub(last, WORD(1)), first)
            slack = builder.add(slack, builder.mul(sign, farthest))

        def within(index: Any) -> Any:
            return at_least(builder, at_most(builder, index, stop), start)

        rises, falls = (builder.icmp_signed(order, self.signs[axis], WORD(0)) for order in "><")
        first = builder.select(rises, within(builder.neg(slack)), start)
        return first, builder.select(falls, within(builder.add(slack, WORD(1))), stop)

    def columns(self, ranges: Sequence[Range]) -> Range:
        """Those of the result that are wanted. A sum of no terms is wanted too."""
        first, last = map(self.builder.select, [self.has(2)] * 2, ranges[1], self.narrowed(1, ranges))
        return first, last


def _triangular(is_chain: bool, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    kind = types.Array(signature.args[-1].dtype, 2, "A")
    pointer = context.get_data_type(kind.dtype).as_pointer()

    def build(builder: Any, *words: Any) -> None:
        def stack(address: Any, *sizes: Any) -> Stack:
            array = make_array(context, builder, kind, builder.inttoptr(address, pointer), sizes[:2], sizes[2:])
            return Stack(context, builder, kind, array)

        arrays = [stack(*words[k : k + 5]) for k in (0, 5, 10)]
        triangle = _Triangle(builder, words[15:18], words[18])
        _in_strips(context, builder, arrays, triangle, cgutils.is_not_null(builder, words[19]))

    given = [word for k in (0, 1, -1) for word in array_words(context, builder, signature.args[k], args[k])]
    call_apart(context, builder, f"triangular_matmul.{kind.dtype}", build, *given, *args[2:6], WORD(int(is_chain)))
    return context.get_dummy_value()


def _in_strips(context: Any, builder: Any, arrays: Sequence[Stack], triangle: _Triangle, is_chain: Any) -> None:
    a, b, out = arrays
    (rows, columns, terms), zero = _whole(a, b), context.get_constant_null(out.dtype)

    def loop(limits: Range, step: int = 1) -> Any:
        return cgutils.for_range_slice(builder, *limits, WORD(step))

    def part(start: Any, size: int, whole: Range) -> Range:
        return start, at_most(builder, builder.add(start, WORD(size)), whole[1])

    def either(first: Range, second: Range) -> Range:
        """The strips are of rows, unless the triangle is the same for all rows."""
        start, stop = map(builder.select, [triangle.has(0)] * 2, first, second)
        return start, stop

    with loop(cut := either(rows, columns), STRIP) as (start, _):
        strip = part(start, STRIP, cut)
        ranges = [either(strip, rows), either(columns, strip), terms]
        _gemm(context, builder, arrays, (), [ranges[0], triangle.columns(ranges), triangle.narrowed(2, ranges)])
    with loop(rows) as (i, _):
        first, last = wanted = triangle.columns([part(i, 1, rows), columns, terms])
        for start, stop in ((columns[0], first), (last, columns[1])):
            cgutils.memset(builder, out.address([i, start]), builder.mul(builder.sub(stop, start), out.itemsize), 0)
        # An infinity may have met one of the zeros that stand for no term.
        with loop(wanted) as (j, _):
            found = builder.load(place := out.address([i, j]))
            with builder.if_then(builder.fcmp_unordered("uno", found, found), likely=False):
                builder.store(zero, place)
                with loop(triangle.narrowed(2, [part(i, 1, rows), part(j, 1, columns), terms])) as (k, _):
                    factors = builder.load(a.address([i, k])), builder.load(b.address([k, j]))
                    has_zero = builder.or_(*(builder.fcmp_ordered("==", x, zero) for x in factors))
                    with builder.if_then(builder.not_(builder.and_(is_chain, has_zero))):
                        builder.store(builder.fadd(builder.load(place), builder.fmul(*factors)), place)


def _interpreted(is_chain: bool, a: NDArray[Any], b: NDArray[Any], cut: Sequence[int], out: NDArray[Any]) -> None:
    (by_i, by_j, by_k, offset), k = cut, np.arange(len(b))
    with np.errstate(invalid="ignore"):
        np.matmul(a, b, out=out)
    if not by_k:
        out[np.add.outer(by_i * np.arange(len(a)), by_j * np.arange(b.shape[1])) + offset < 0] = 0
    for i, j in np.argwhere(np.isnan(out)):
        kept = by_i * i + by_j * j + by_k * k + offset >= 0
        kept &= (a[i] != 0) & (b[:, j] != 0) | (not is_chain)
        out[i, j] = np.sum(a[i, kept] * b[kept, j])


@native(lambda *args: types.none, functools.partial(_triangular, False))
def triangular_matmul(a: NDArray[Any], b: NDArray[Any], i: int, j: int, k: int, offset: int, out: NDArray[Any]) -> None:
    """As `matmul` for two real matrices, with only those terms whose row, column and summed index make a triangle.

    The three indices times `i`, `j` and `k`, plus `offset`, must not be negative. One of those factors is 1, one is -1
    and one is 0. An operand that has both of the indices that count must be zero outside the triangle.
    """
    _interpreted(False, a, b, (i, j, k, offset), out)


@native(lambda *args: types.none, functools.partial(_triangular, True))
def chain_triangular_matmul(
    a: NDArray[Any], b: NDArray[Any], i: int, j: int, k: int, offset: int, out: NDArray[Any]
) -> None:
    """As `triangular_matmul`, but a term is zero if either of its factors is."""
    _interpreted(True, a, b, (i, j, k, offset), out)
