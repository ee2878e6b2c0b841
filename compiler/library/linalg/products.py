"""Products of vectors and matrices. Those with a vector are loops, which fuse; those of two matrices go to BLAS."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import as_tuple, axis_index, axis_tuple, deliver, others, picked, size_of
from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    indices,
    invoke,
    is_static,
    on_device,
    put,
    reshaped,
    same_extent,
    static,
    stretched,
    unit_axis,
)
from adjoin.compiler.library.base.matrices import chained, constant, plus, tied
from adjoin.compiler.library.base.registry import implements
from adjoin.runtime.errors import AdjoinError

MISALIGNED = "matmul: the operands' inner dimensions do not match"
MOST_IN_LOOPS = 128  # multiplications in a product of constant size that is not worth a call


def adjoint(a: Any) -> Any:
    """The conjugate transpose of each matrix."""
    return a.conj().mT


def products(lefts: Any, rights: Any) -> Any:
    """The sum of the products of pairs of matrices in a derivative, where None is zero."""
    total = None
    for left, right in zip(lefts, rights):
        if left is not None and right is not None:
            total = plus(total, chain_gemm(left, right))
    return total


def _gemm_series(inputs: Any, outputs: Any) -> Any:
    return (products(tuple([each[0] for each in inputs])[::-1], tuple([each[1] for each in inputs])),)


def _gemm_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    return _gemm_series((inputs, tangents), (outputs,))


def _ordered_like(operand: Any, a: Any, b: Any) -> Any:
    """A product in a derivative, whose elements are in the order of the operand's memory."""
    is_transposed = unit_axis(operand) == operand.ndim - 2 and not on_device()
    return chain_gemm(b.mT, a.mT).mT if is_transposed else chain_gemm(a, b)


def _gemm_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (a, b), (d_out,) = inputs[:2], cotangents
    d_a = _ordered_like(a, d_out, adjoint(b)) if wanted[0] else None
    d_b = _ordered_like(b, adjoint(a), d_out) if wanted[1] else None
    return (d_a, d_b) + (None,) * (len(inputs) - 2)


GEMM = Routine("matmul", _gemm_jvp, _gemm_vjp, series=_gemm_series)
CHAIN_GEMM = Routine("chain_matmul", _gemm_jvp, _gemm_vjp, series=_gemm_series)
MENDED = Routine("tie", _gemm_jvp, _gemm_vjp, series=_gemm_series)


def gemm(a: Any, b: Any, routine: Routine = GEMM) -> Any:
    """The product of two stacks of matrices of one inexact type, whose sizes fit."""
    out = allocate((*a.shape[:-1], b.shape[-1]), a.dtype)
    invoke(routine, tuple([x if unit_axis(x) in (x.ndim - 2, x.ndim - 1) else x.copy() for x in (a, b)]), (out,))
    return out


def chain_gemm(a: Any, b: Any) -> Any:
    """A product in a derivative, where zero times anything is zero: a row of NaN that is left out does no harm."""

    def term(i: Index, k: Any) -> Any:
        return chained(at(a, (*i[:-1], k)), at(b, (*i[:-2], k, i[-1])))

    if is_static(a.shape[-1]) and a.shape[-1] == 1:
        return build((*a.shape[:-1], b.shape[-1]), lambda i: term(i, 0))
    if not on_device():
        return gemm(a, b, CHAIN_GEMM)
    # A kernel mends the product, since to look for a NaN first would keep the host waiting.
    found = gemm(a, b)

    def mended(i: Index) -> Any:
        return _inner(a.shape[-1], lambda k: term(i, k), a.dtype) if np.isnan(at(found, i)) else at(found, i)

    return tied(MENDED, (a, b), constant(build(found.shape, mended, a.dtype)))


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
    return gemm(np.asarray(a, dtype), np.asarray(b, dtype))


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
    if a.ndim > 2 and b.ndim == 2:
        return deliver(contract(a, b, (a.ndim - 1,), (0,)), out)
    if a.ndim == 2 and b.ndim > 2 and not is_static(a.shape):
        same_extent(a.shape[1], b.shape[-2], MISALIGNED)
        return deliver(contract(b, a, (b.ndim - 2,), (1,)).mT.copy(), out)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return deliver(_matrices(stretched(a, stack + a.shape[-2:]), stretched(b, stack + b.shape[-2:]), dtype), out)


@implements(np.dot, method="dot", c_ordered=True)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return deliver(np.multiply(np.asarray(a), np.asarray(b)), out)
    if np.ndim(b) <= 2 or np.ndim(a) == 1:
        return matmul(a, b, out)
    return deliver(tensordot(a, b, (-1, -2)), out)


def _grouped(a: Any, stack: Index, groups: Index) -> Any:
    """The axes in `stack`, and then one axis for each group of axes that is not empty."""
    sizes = [size_of(picked(a.shape, group)) for group in groups if group]
    moved = np.transpose(a, stack + groups[0] + groups[1])
    return moved if len(stack) + len(sizes) == a.ndim else reshaped(moved, (*picked(a.shape, stack), *sizes))


def contract(a: Any, b: Any, summed_a: Index, summed_b: Index, stack_a: Index = (), stack_b: Index = ()) -> Any:
    """A sum over pairs of axes as one matrix product. The result has the stack's axes, then `a`'s, then `b`'s.

    With a stack, each operand must have an axis of its own.
    """
    for one, other in zip(summed_a, summed_b):
        same_extent(a.shape[one], b.shape[other], "shape-mismatch for sum")
    own_a, own_b = others(a.ndim, stack_a + summed_a), others(b.ndim, stack_b + summed_b)
    product = matmul(_grouped(a, stack_a, (own_a, summed_a)), _grouped(b, stack_b, (summed_b, own_b)))
    shape = picked(a.shape, stack_a + own_a) + picked(b.shape, own_b)
    return product if np.ndim(product) == len(shape) else reshaped(product, shape)


@implements(np.tensordot, c_ordered=True)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = np.asarray(a), np.asarray(b), static(axes)
    first, second = axes if isinstance(axes, tuple) else (range(-axes, 0), range(axes))
    summed_a, summed_b = axis_tuple(as_tuple(first), a.ndim), axis_tuple(as_tuple(second), b.ndim)
    if len(summed_a) != len(summed_b):
        raise ValueError("shape-mismatch for sum")
    if not summed_a:
        return build(a.shape + b.shape, lambda i: at(a, i[: a.ndim]) * at(b, i[a.ndim :]))
    return np.asarray(contract(a, b, summed_a, summed_b))


@implements(np.linalg.tensordot, c_ordered=True)
def linalg_tensordot(x1: Any, x2: Any, *, axes: Any = 2) -> Any:
    return tensordot(x1, x2, axes)


@implements(np.inner, c_ordered=True)
def inner(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else contract(a, b, (a.ndim - 1,), (b.ndim - 1,))


def _flat(a: Any) -> Any:
    a = np.asarray(a)
    return a if a.ndim == 1 else reshaped(a, (a.size,))


@implements(np.outer, c_ordered=True)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(tensordot(_flat(a), _flat(b), 0), out)


@implements(np.linalg.outer, c_ordered=True)
def linalg_outer(x1: Any, x2: Any) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return outer(x1, x2)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Any:
    return matmul(_flat(a).conj(), _flat(b))


def _row_products(a: Any, b: Any) -> Any:
    """The sums of products along the last axes; the other axes broadcast."""
    length, dtype = same_extent(a.shape[-1], b.shape[-1], MISALIGNED), np.result_type(a, b)
    shape = np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
    a, b = stretched(a, (*shape, length)), stretched(b, (*shape, length))
    result = build(shape, lambda i: _inner(length, lambda k: at(a, (*i, k)) * at(b, (*i, k)), dtype), dtype)
    return result if shape else result[()]


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, out: Any = None, *, axis: Any = -1) -> Any:
    return deliver(_row_products(np.moveaxis(x1, axis, -1).conj(), np.moveaxis(x2, axis, -1)), out)


def matvec(x1: Any, x2: Any, out: Any = None) -> Any:
    a, v = np.asarray(x1), np.asarray(x2)
    if a.ndim < 2 or v.ndim < 1:
        raise ValueError("an operand does not have enough dimensions")
    return matmul(a, v, out) if v.ndim == 1 else deliver(_row_products(a, v[..., None, :]), out)


def vecmat(x1: Any, x2: Any, out: Any = None) -> Any:
    return matvec(np.matrix_transpose(x2), np.asarray(x1).conj(), out)


if hasattr(np, "matvec"):  # since NumPy 2.2
    implements(np.matvec)(matvec)
    implements(np.vecmat)(vecmat)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    a, b = np.array(a, copy=None, ndmin=rank), np.array(b, copy=None, ndmin=rank)
    pairs = tuple(zip(a.shape, b.shape))
    blocks = build(tuple([n for pair in pairs for n in pair]), lambda i: at(a, i[::2]) * at(b, i[1::2]))
    return reshaped(blocks, tuple([m * n for m, n in pairs])) if rank else blocks[()]


def _components(a: Any) -> Any:
    """How many the vectors have. It decides the rank of a cross product, so it is fixed at compile time."""
    if not 2 <= a.shape[-1] <= 3:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    np.broadcast_shapes(a.shape[-1] - 1, 2)  # this fixes the extent wherever it follows from the arguments
    count = 2 if is_static(a.shape[-1]) and a.shape[-1] == 2 else 3
    if a.shape[-1] != count:
        raise AdjoinError("np.cross was compiled for vectors of 3 components. For 2, write out the products.")
    return count


@implements(np.cross, c_ordered=True)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa, axisb, axisc = axis, axis, axis
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    m, n = _components(a), _components(b)
    shape, dtype = np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), np.result_type(a, b)
    a, b = stretched(a, (*shape, m)), stretched(b, (*shape, n))

    def term(index: Index, j: int, k: int) -> Any:
        return at(a, (*index, j)) * at(b, (*index, k)) if j < m and k < n else 0

    if m == 2 and n == 2:
        return build(shape, lambda index: term(index, 0, 1) - term(index, 1, 0), dtype)
    result = allocate((*shape, 3), dtype)
    for index in indices(shape):
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            put(result, (*index, i), term(index, j, k) - term(index, k, j))
    return result if axis_index(axisc, result.ndim) == len(shape) else np.moveaxis(result, -1, axisc)


@implements(np.linalg.cross, c_ordered=True)
def linalg_cross(x1: Any, x2: Any, *, axis: Any = -1) -> Any:
    for x in (x1, x2):
        same_extent(np.shape(x)[static(axis)], 3, "Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(x1, x2, axis=axis)


def _chain(arrays: Index) -> Any:
    """A vector at either end is multiplied first, so that every product has one."""
    if len(arrays) == 1:
        return arrays[0]
    if arrays[-1].ndim == 1:
        return matmul(arrays[0], _chain(arrays[1:]))
    if len(arrays) == 3 and arrays[0].ndim == 2:
        (p, q), (r, s) = arrays[0].shape, arrays[2].shape
        if q * s * (p + r) < p * r * (q + s):
            return matmul(arrays[0], matmul(arrays[1], arrays[2]))
    return matmul(_chain(arrays[:-1]), arrays[-1])


@implements(np.linalg.multi_dot, c_ordered=True)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    arrays = tuple([np.asarray(each) for each in tuple(arrays)])
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return dot(arrays[0], arrays[1], out)
    for position, each in enumerate(arrays):
        if each.ndim != 2 and (each.ndim != 1 or 0 < position < len(arrays) - 1):
            raise np.linalg.LinAlgError("Array must be two-dimensional")
    return deliver(_chain(arrays), out)
