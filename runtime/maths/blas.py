"""Matrix products through SciPy's BLAS."""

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

from adjoin.runtime.codegen.native import BYTES, WORD, ArrayFields, call_c, fail_if, native
from adjoin.runtime.maths.mathlib import chain

PREFIXES = {types.float32: "s", types.float64: "d", types.complex64: "c", types.complex128: "z"}
CHAR, INT = ir.IntType(8), ir.IntType(32)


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


def _matmul(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    def layout(array: Stack) -> tuple[Any, Any]:
        """BLAS sees a C-ordered matrix as its transpose, so it is asked for b.T @ a.T."""
        (rows, columns), (down, across) = array.shape[-2:], array.strides[-2:]
        by_rows = builder.icmp_signed("==", across, array.itemsize)
        step = builder.sdiv(builder.select(by_rows, down, across), array.itemsize)
        leading = at_least(builder, at_least(builder, step, builder.select(by_rows, columns, rows)), WORD(1))
        return builder.select(by_rows, CHAR(ord("N")), CHAR(ord("T"))), narrow(context, builder, leading)

    a, b, out = (Stack(context, builder, kind, arg) for kind, arg in zip(signature.args, args))
    (flip_a, step_a), (flip_b, step_b), (_, step_out) = layout(a), layout(b), layout(out)
    m, k, n = (narrow(context, builder, extent) for extent in (*a.shape[-2:], b.shape[-1]))
    one, zero = (context.get_constant_generic(builder, out.dtype, value) for value in (1.0, 0.0))
    with each(builder, out.shape[:-2]) as index:
        operands = b.address(index), step_b, a.address(index), step_a, zero, out.address(index), step_out
        call_fortran(context, builder, "blas", PREFIXES[out.dtype] + "gemm", flip_b, flip_a, n, m, k, one, *operands)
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
