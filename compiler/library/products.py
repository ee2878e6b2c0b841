"""Products of vectors and matrices. Those with a vector are loops, which fuse; those of two matrices go to BLAS."""

from typing import Any

import numpy as np

from adjoin.compiler.library.common import deliver, size_of
from adjoin.compiler.library.core import (
    Routine,
    allocate,
    at,
    build,
    indices,
    invoke,
    is_static,
    put,
    same_extent,
    stretched,
    unit_axis,
)
from adjoin.compiler.library.registry import implements

MISALIGNED = "matmul: the operands' inner dimensions do not match"
MOST_IN_LOOPS = 128  # multiplications in a product of constant size that is not worth a call


def _gemm_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (a, b), (d_a, d_b) = inputs, tangents
    return (gemm(a, d_b) if d_a is None else gemm(d_a, b) if d_b is None else gemm(d_a, b) + gemm(a, d_b),)


def _gemm_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (a, b), (d_out,) = inputs, cotangents
    return gemm(d_out, b.conj().T) if wanted[0] else None, gemm(a.conj().T, d_out) if wanted[1] else None


GEMM = Routine("matmul", _gemm_jvp, _gemm_vjp)


def gemm(a: Any, b: Any) -> Any:
    """The product of two matrices of one inexact type, whose sizes fit."""
    out = allocate((a.shape[0], b.shape[1]), a.dtype)
    invoke(GEMM, tuple([x.copy() if unit_axis(x) is None else x for x in (a, b)]), (out,))
    return out


def _inner(length: Any, term: Any, dtype: Any) -> Any:
    total = dtype.type(0)
    for (k,) in indices((length,)):
        total = total + term(k)
    return total


def _vector_matrix(v: Any, m: Any, dtype: Any) -> Any:
    length = same_extent(v.shape[0], m.shape[0], MISALIGNED)
    if unit_axis(m) == 0 or dtype.kind == "b":
        return build(m.shape[1:], lambda j: _inner(length, lambda k: at(v, (k,)) * at(m, (k, *j)), dtype), dtype)
    result = allocate(m.shape[1:], dtype, True)
    for k in range(length):
        for (j,) in indices(m.shape[1:]):
            put(result, (j,), at(v, (k,)) * at(m, (k, j)), True)
    return result


def _matrices(a: Any, b: Any, dtype: Any) -> Any:
    """Stacks of matrices with the same leading axes."""
    length = same_extent(a.shape[-1], b.shape[-2], MISALIGNED)
    shape, sizes = (*a.shape[:-1], b.shape[-1]), (a.shape[-2], length, b.shape[-1])
    if dtype.kind not in "fc" or is_static(sizes) and size_of(sizes) <= MOST_IN_LOOPS:
        return build(
            shape, lambda i: _inner(length, lambda k: at(a, (*i[:-1], k)) * at(b, (*i[:-2], k, i[-1])), dtype), dtype
        )
    a, b = np.asarray(a, dtype), np.asarray(b, dtype)
    if a.ndim == 2:
        return gemm(a, b)
    result = allocate(shape, dtype)
    for index in np.ndindex(shape[:-2]):
        result[index] = gemm(a[index], b[index])
    return result


@implements(np.matmul, np.linalg.matmul, c_ordered=True)
def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = np.asarray(x1), np.asarray(x2)
    dtype = np.result_type(a, b)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul: an operand has no dimensions")
    if a.ndim <= 2 and b.ndim <= 2 and a.ndim + b.ndim == 3:
        return deliver(_vector_matrix(a, b, dtype) if a.ndim == 1 else _vector_matrix(b, a.T, dtype), out)
    if b.ndim == 1:
        length = same_extent(a.shape[-1], b.shape[0], MISALIGNED)
        result = build(a.shape[:-1], lambda i: _inner(length, lambda k: at(a, (*i, k)) * at(b, (k,)), dtype), dtype)
        return deliver(result if a.ndim > 1 else result[()], out)
    if a.ndim == 1:
        return matmul(b.mT, a, out)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return deliver(_matrices(stretched(a, stack + a.shape[-2:]), stretched(b, stack + b.shape[-2:]), dtype), out)


@implements(np.dot, method="dot", c_ordered=True)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return deliver(np.multiply(a, b), out)
    if np.ndim(b) <= 2 or np.ndim(a) == 1:
        return matmul(a, b, out)
    rows, b = np.reshape(a, (-1, np.shape(a)[-1])), np.moveaxis(b, -2, 0)
    return deliver((rows @ b.reshape(len(b), -1)).reshape(np.shape(a)[:-1] + b.shape[1:]), out)
