"""Linear systems, inverses, determinants and Cholesky factors. Each matrix is factorised once, for all derivatives."""

import math
from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    indices,
    invoke,
    is_static,
    maybe_shared,
    primitive,
    same_extent,
    static,
    stretched,
)
from adjoin.compiler.library.base.matrices import (
    as_square,
    chained,
    constant,
    diagonal,
    hermitian,
    identity_like,
    in_double,
    inexact,
    lower,
    plain,
    plus,
    tied,
    zero_rows_kept,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import adjoint, chain_gemm, gemm, matmul, products

MISALIGNED = "solve: the right-hand side does not match the matrix"


def _solve_change(a: Any, change: Any, factors: Index, transposed: Any) -> Any:
    return zero_rows_kept(solve_rows(a, change, factors, transposed), change)


def _solve_series(inputs: Any, outputs: Any) -> Any:
    a, _, transposed = inputs[0][:3]
    changes = tuple([None if each[0] is None else each[0].mT for each in inputs[1:]])
    known = products(tuple([each[0] for each in outputs])[::-1], changes)
    change = plus(inputs[-1][1], None if known is None else -known)
    return (None if change is None else _solve_change(a, change, inputs[0][3:], transposed),)


def _solve_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    return _solve_series((inputs, tangents), (outputs,))


def _solve_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (a, _, transposed), factors, (x,), (d_x,) = inputs[:3], inputs[3:], outputs, cotangents
    d_b = _solve_change(a.mT, d_x.conj(), factors, not transposed).conj()
    d_a = chain_gemm(d_b.mT, -x.conj()) if wanted[0] else None
    return (d_a, d_b if wanted[1] else None, None) + (None,) * len(factors)


GETRF, GETRS = Routine("getrf", returns=(bool,)), Routine("getrs", _solve_jvp, _solve_vjp, series=_solve_series)
TRSM = Routine("trsm", _solve_jvp, _solve_vjp, series=_solve_series)


def solve_rows(a: Any, b: Any, factors: Index, transposed: Any = False) -> Any:
    """`b @ inv(a).mT`. The factors are those of `a` or of its transpose: LU's two arrays, or one lower triangle.

    The derivative goes through `a`, and never through the factors.
    """
    x = allocate(b.shape, b.dtype)
    invoke(GETRS if len(factors) == 2 else TRSM, (a, b, transposed, *factors), (x,))
    return x


def factorise(a: Any) -> Any:
    """The LU factors, and whether any matrix is singular."""
    factors = allocate(a.shape, a.dtype), allocate(a.shape[:-1], np.int64)
    (singular,) = invoke(GETRF, (constant(a),), factors)
    return factors, singular


def regular_factors(a: Any) -> Any:
    factors, singular = factorise(a)
    if singular:
        raise np.linalg.LinAlgError("Singular matrix")
    return factors


@implements(np.linalg.solve, c_ordered=True)
def solve(a: Any, b: Any) -> Any:
    return solution_and_factors(a, b)[0]


def solution_and_factors(a: Any, b: Any) -> Any:
    a, b = inexact(as_square(a)), inexact(b)
    if b.ndim == 0:
        raise ValueError(MISALIGNED)
    dtype = np.result_type(a, b)
    wide = np.result_type(dtype, np.float64)
    a, rows = np.asarray(a, wide), np.asarray(b[None] if b.ndim == 1 else b.mT, wide)
    n, stack = same_extent(a.shape[-1], rows.shape[-1], MISALIGNED), np.broadcast_shapes(a.shape[:-2], rows.shape[:-2])
    lu, pivots = regular_factors(a)
    factors = stretched(lu, stack + lu.shape[-2:]), stretched(pivots, stack + pivots.shape[-1:])
    x = solve_rows(stretched(a, stack + a.shape[-2:]), stretched(rows, (*stack, rows.shape[-2], n)), factors)
    return np.array(x[..., 0, :] if b.ndim == 1 else x.mT, dtype, order="C"), lu


def inverse(a: Any, factors: Index) -> Any:
    return solve_rows(a.mT, identity_like(a), factors, True)


@implements(np.linalg.inv, c_ordered=True)
def inv(a: Any) -> Any:
    a = inexact(as_square(a))
    wide = in_double(a)
    return np.asarray(inverse(wide, regular_factors(wide)), a.dtype)


@implements(np.linalg.matrix_power, c_ordered=True)
def matrix_power(a: Any, n: Any) -> Any:
    a = as_square(a)
    if not isinstance(n, (int, np.integer)):
        raise TypeError("exponent must be an integer")
    if is_static(n) and 1 <= n <= 4:
        return a if n == 1 else matmul(matrix_power(a, n - 1), a)
    # The inverse of a matrix of integers has another type.
    negative = n < 0 if a.dtype.kind in "fc" else static(n < 0)
    square, rest = inv(a) if negative else a.copy(), abs(int(n))
    result = square.copy() if rest % 2 == 1 else identity_like(square)
    while rest > 1:
        square, rest = matmul(square, square), rest // 2
        if rest % 2 == 1:
            result = matmul(result, square)
    return result if is_static(n) else maybe_shared(result, a, "a matrix to the power 1 is that same array")


def pivot_row(pivots: Any, index: Index, k: Any) -> Any:
    """The row that row k of one matrix was exchanged with. A word holds two of LAPACK's integers."""
    return ((at(pivots, (*index, k >> 1)) >> 32 * (k & 1)) & 0xFFFFFFFF) - 1


def _over_pivots(lu: Any, pivots: Any, term: Any, combine: Any, initial: Any) -> Any:
    """For each matrix, `term(pivot, sign)` combined over the pivots. The sign is -1 where rows were exchanged."""

    def one(index: Index) -> Any:
        total = initial
        for (k,) in indices(lu.shape[-1:]):
            total = combine(total, term(at(lu, (*index, k, k)), 1 - 2 * int(pivot_row(pivots, index, k) != k)))
        return total

    return build(lu.shape[:-2], one)


def _cofactors(a: Any, lu: Any, pivots: Any) -> Any:
    """`det(a) * inv(a).mT`, and its limit where `a` is singular.

    If m pivots are zero, putting t in their place gives the factors of a regular matrix whose cofactors are polynomials
    of degree m in t. Interpolation at Chebyshev points gives their value at 0, and all their derivatives.
    """
    zeros = int(np.max(np.sum(diagonal(lu) == 0, axis=-1), initial=0))
    count, total = zeros + 1 + (zeros > 0 and zeros % 2 == 0), np.zeros(a.shape, a.dtype)
    for j in range(count):
        angle = math.pi * (j + 0.5) / count
        weight = math.tan(angle) / count * (1 if (count // 2 + j) % 2 == 1 else -1) if zeros else 1.0
        shifted = _with_pivots(lu, math.cos(angle))
        total += weight * _det(a, shifted, pivots)[..., None, None] * inverse(a, (shifted, pivots)).mT
    return total


def _with_pivots(lu: Any, t: Any) -> Any:
    """Zero pivots are replaced by `t` times the size of their column."""
    result = lu.copy()
    for index in np.ndindex(lu.shape[:-1]):
        if at(lu, (*index, index[-1])) == 0:
            size = np.sum(np.abs(lu[index]))
            result[(*index, index[-1])] = t * primitive("select", size == 0, 1, size)
    return result


def _pairing(slopes: Any, change: Any) -> Any:
    return (np.asarray(np.sum(chained(change, slopes), axis=(-2, -1))),)


def _spread(slopes: Any, cotangent: Any) -> Any:
    return chained(cotangent[..., None, None], slopes.conj()), None, None, None


DET = Routine(
    "tie",
    lambda inputs, outputs, tangents: _pairing(_cofactors(*inputs[:3]), tangents[0]),
    lambda inputs, outputs, cotangents, wanted: _spread(_cofactors(*inputs[:3]), cotangents[0]),
)
LOG_DET = Routine(
    "tie",
    lambda inputs, outputs, tangents: _pairing(inverse(inputs[0], inputs[1:3]).mT, tangents[0]),
    lambda inputs, outputs, cotangents, wanted: _spread(inverse(inputs[0], inputs[1:3]).mT, cotangents[0]),
)


def _log_det(lu: Any, pivots: Any) -> Any:
    """The sign and the logarithm of the size."""
    sign = _over_pivots(lu, pivots, lambda x, flip: flip * np.sign(x), np.multiply, lu.dtype.type(1))
    return sign, _over_pivots(lu, pivots, lambda x, flip: np.log(abs(x)), np.add, np.float64(0))


def _det(a: Any, lu: Any, pivots: Any) -> Any:
    sign, size = _log_det(lu, pivots)  # a running product could overflow on its way
    return tied(DET, (a, lu, pivots), sign * np.exp(size))


def _expanded(a: Any, index: Index, columns: Index) -> Any:
    """The determinant of the last rows and these columns, by minors."""
    row = a.shape[-2] - len(columns)
    if len(columns) == 1:
        return at(a, (*index, row, columns[0]))
    terms = [
        at(a, (*index, row, j)) * _expanded(a, index, columns[:k] + columns[k + 1 :]) for k, j in enumerate(columns)
    ]
    return terms[0] - terms[1] if len(columns) == 2 else terms[0] - terms[1] + terms[2]


@implements(np.linalg.det)
def det(a: Any) -> Any:
    a = inexact(as_square(a))
    wide = in_double(a)
    if is_static(a.shape[-2:]) and 1 <= a.shape[-1] <= 3:
        return plain(build(a.shape[:-2], lambda index: _expanded(wide, index, tuple(range(a.shape[-1]))), a.dtype))
    return plain(np.asarray(_det(wide, *factorise(wide)[0]), a.dtype))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    a = inexact(as_square(a))
    wide = in_double(a)
    factors, _ = factorise(wide)
    sign, size = _log_det(*factors)
    logarithm = plain(np.asarray(tied(LOG_DET, (wide, *factors), np.asarray(size, wide.dtype)), a.dtype))
    sign = plain(sign.astype(a.dtype))
    # The imaginary part is 0, but has the derivative of the phase.
    return SlogdetResult(sign * np.exp(1j * logarithm.imag) if a.dtype.kind == "c" else sign, logarithm.real)


def _cholesky_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    factor = outputs[0]
    half = solve_rows(factor, hermitian(tangents[0]).mT, (factor,))
    return gemm(factor, lower(solve_rows(factor, adjoint(half), (factor,)).mT, 0.5)), None


def _cholesky_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    factor = outputs[0]
    half = solve_rows(factor.mT, hermitian(gemm(adjoint(factor), cotangents[0])), (factor,), True)
    return (lower(solve_rows(factor.mT, adjoint(half), (factor,), True), 0.5),)


POTRF = Routine("potrf", _cholesky_jvp, _cholesky_vjp, returns=(bool,))


@implements(np.linalg.cholesky, c_ordered=True)
def cholesky(a: Any, *, upper: Any = False) -> Any:
    a = inexact(as_square(a))
    read = lower(in_double(a.mT if static(upper) else a))
    factor = allocate(a.shape, read.dtype)
    (failed,) = invoke(POTRF, (read,), (factor,))
    if failed:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return np.asarray(factor.mT.copy() if static(upper) else factor, a.dtype)
