"""`scipy.linalg`: linear systems and triangular factorisations."""

import warnings
from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import Routine, at, build, invoke, laid_out_like, refuse, same_extent, static
from adjoin.compiler.library.base.matrices import constant, diagonal, hermitian, identity_like, in_double, lower, tied
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg import solvers
from adjoin.compiler.library.linalg.products import adjoint, gemm
from adjoin.compiler.library.linalg.solvers import MISALIGNED, factorise, pivot_row, solve_rows
from adjoin.compiler.library.scipy.linalg.overwriting import used_up, written_over
from adjoin.runtime.errors import AdjoinError

POSITIVE = ("pos", "positive definite")
CONDITION = Routine("condition", host=("a", "return np.float64(np.max(np.linalg.cond(a, 1)))"), returns=(np.float64,))


def checked(a: Any, check_finite: Any) -> Any:
    """An array of real or complex numbers, of the narrowest of LAPACK's types that holds them."""
    a = np.asarray(a)
    a = np.asarray(a, np.result_type(a, np.float32))
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def matrix(a: Any, check_finite: Any) -> Any:
    if np.ndim(a) > 2:
        refuse("this function of scipy.linalg is not supported for stacks of matrices", "Call it in a loop.")
    if np.ndim(a) < 2:
        raise ValueError("expected a matrix")
    return checked(a, check_finite)


def square(a: Any) -> Any:
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise ValueError("expected square matrix")
    return a


def handed(a: Any, dtype: Any = None) -> Any:
    """A result. Whether SciPy stores it by rows or by columns depends on its version, so neither is promised."""
    new = np.array(a, dtype, order="C")
    return new if new.ndim < 2 else laid_out_like(new, new[..., ::-1, ::2].mT)


def from_triangle(a: Any, is_lower: Any) -> Any:
    return hermitian(a if static(is_lower) else adjoint(a))


def as_rows(b: Any, n: Any, dtype: Any) -> Any:
    """Right-hand sides, one to a row, in double precision."""
    if b.ndim > 2:
        refuse("this solver is not supported for stacks of right-hand sides", "Call it in a loop.")
    if b.ndim == 0:
        raise ValueError(MISALIGNED)
    same_extent(len(b), n, MISALIGNED)
    return np.asarray(b[None] if b.ndim == 1 else b.T, np.result_type(dtype, np.float64))


def from_rows(rows: Any, b: Any, dtype: Any) -> Any:
    return handed(rows[0] if b.ndim == 1 else rows.T, dtype)


def substituted(factor: Any, rows: Any, transposed: bool = False) -> Any:
    """Solve with a new lower triangular matrix, or with its transpose."""
    factor = np.asarray(factor, rows.dtype)
    return solve_rows(factor.mT if transposed else factor, rows, (factor,), transposed)


def _assumed(a: Any, structure: Any, is_lower: Any) -> Any:
    """The matrix that SciPy takes `a` for, of which it may read only a part."""
    if structure in (None, "gen", "general", "banded"):
        return a
    if structure in ("her", "hermitian", *POSITIVE):
        return from_triangle(a, is_lower)
    if structure in ("sym", "symmetric"):
        half = lower(a if static(is_lower) else a.mT, 0.5)
        return half + half.mT
    if structure in ("lower triangular", "upper triangular"):
        return np.tril(a) if structure == "lower triangular" else np.triu(a)
    if structure not in ("diagonal", "tridiagonal"):
        raise ValueError("assume_a is not a recognized matrix structure")
    width = int(structure == "tridiagonal")
    return np.triu(np.tril(a, width), -width)


def _largest(a: Any) -> Any:
    return np.max(np.abs(constant(a)), initial=0)


def _warn_if_ill_conditioned(a: Any, dtype: Any, growth: Any) -> None:
    """`growth` is a cheap guess at the norm of the inverse. Only a large one is worth the condition number."""
    eps = float(np.finfo(dtype).eps)
    if a.shape[-1] > 1 and not _largest(a) * growth < eps ** (-2 / 3):
        (condition,) = invoke(CONDITION, (constant(in_double(a)),), ())
        if not condition * eps <= 1:
            warnings.warn("An ill-conditioned matrix detected", linalg.LinAlgWarning, stacklevel=2)


@implements(linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    dtype = np.result_type(np.result_type(np.asarray(a), np.asarray(b)), 1.0)
    matrices, sides = checked(np.asarray(a, dtype), check_finite), checked(b, check_finite)
    x = _solved(matrices, sides, lower, assume_a, transposed)
    if assume_a == "banded":
        return x
    used_up(a, overwrite_a, x.dtype)
    return written_over(b, overwrite_b, x)


def _solved(a: Any, b: Any, lower: Any, assume_a: Any, transposed: Any) -> Any:
    a, b = square(np.atleast_2d(a)), np.atleast_1d(b)
    dtype, a = np.result_type(a, b), _assumed(a, static(assume_a), lower)
    if static(transposed) and dtype.kind == "c":
        raise NotImplementedError("scipy.linalg.solve cannot solve transposed systems of complex numbers")
    a = np.asarray(a.mT if static(transposed) else a, np.result_type(dtype, np.float64))
    if assume_a in POSITIVE:
        factor = solvers.cholesky(a)  # raises if it is not
    if assume_a in POSITIVE and a.ndim == 2 and b.ndim <= 2:
        x = from_rows(_through_cholesky(factor, as_rows(b, len(a), dtype)), b, dtype)
        pivots = diagonal(factor) ** 2
    else:
        x, packed = solvers.solution_and_factors(a, b)
        x, pivots = handed(x, dtype), diagonal(packed)
    _warn_if_ill_conditioned(a, dtype, np.fmax(_largest(1 / pivots), _largest(x) / _largest(b)))
    return x


@implements(linalg.inv)
def inv(a: Any, overwrite_a: Any = False, check_finite: Any = True, *, assume_a: Any = None, lower: Any = False) -> Any:
    read = _assumed(square(checked(a, check_finite)), static(assume_a), lower)
    if assume_a in POSITIVE:
        solvers.cholesky(read)  # raises if it is not
    result = handed(solvers.inv(read))
    _warn_if_ill_conditioned(read, read.dtype, _largest(result))
    return written_over(a, overwrite_a, result)


@implements(linalg.det)
def det(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    read = square(checked(a, check_finite))
    result = solvers.det(in_double(read))
    used_up(a, overwrite_a, read.dtype, by_rows=True)
    return result


def _transposition(trans: Any) -> Any:
    """Whether a matrix is to be transposed, and whether it is to be conjugated."""
    only("trans", trans, 0, 1, 2, "N", "T", "C")
    return static(trans) not in (0, "N"), static(trans) in (2, "C")


def _unit_lower(a: Any) -> Any:
    return lower(a, 0) + identity_like(a)


@implements(linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a, sides = square(matrix(a, check_finite)), checked(b, check_finite)
    dtype, (transposed, conjugated) = np.result_type(a, sides), _transposition(trans)
    rows, a = as_rows(sides, len(a), dtype), a.conj() if conjugated else a
    factor = np.tril(a if static(lower) else a.T, -1 if static(unit_diagonal) else 0)
    if static(unit_diagonal):
        factor = factor + identity_like(a)
    elif np.any(diagonal(a) == 0):
        raise np.linalg.LinAlgError("singular matrix")
    x = from_rows(substituted(factor, rows, transposed == bool(static(lower))), sides, dtype)
    return written_over(b, overwrite_b, x)


@implements(linalg.cholesky)
def cholesky(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    factor = solvers.cholesky(square(np.atleast_2d(checked(a, check_finite))), upper=not static(lower))
    return written_over(a, overwrite_a, handed(factor))


@implements(linalg.cho_factor)
def cho_factor(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    """The other triangle is left as it was."""
    read = matrix(a, check_finite)
    both = cholesky(read, lower, False, False) + (np.triu(read, 1) if static(lower) else np.tril(read, -1))
    return written_over(a, overwrite_a, handed(both)), lower


def _through_cholesky(factor: Any, rows: Any) -> Any:
    return substituted(factor, substituted(factor, rows).conj(), True).conj()


@implements(linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, sides = square(matrix(c_and_lower[0], check_finite)), checked(b, check_finite)
    dtype, factor = np.result_type(c, sides), lower(c if static(c_and_lower[1]) else adjoint(c))
    x = from_rows(_through_cholesky(factor, as_rows(sides, len(c), dtype)), sides, dtype)
    return written_over(b, overwrite_b, x)


def _right_transposed(packed: Any) -> Any:
    """The upper factor for a derivative. That does not depend on the last pivot, which is 0 in a singular matrix."""
    last = packed.shape[-1] - 1
    return np.where(build(packed.shape, lambda i: i[0] == last and i[1] == last), 1, lower(packed.mT))


def _lu_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    left, right = _unit_lower(outputs[0]), _right_transposed(outputs[0])
    inner = substituted(right, substituted(left, tangents[0].mT).mT)
    return (gemm(left, lower(inner, 0)) + gemm(np.triu(inner), right.mT),)


def _lu_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    left, right, (d_lu,) = _unit_lower(outputs[0].conj()), _right_transposed(outputs[0].conj()), cotangents
    inner = lower(gemm(left.mT, d_lu), 0) + np.triu(gemm(d_lu, right))
    return substituted(right, substituted(left, inner.mT, True).mT, True), None


LU = Routine("tie", _lu_jvp, _lu_vjp)


def _row_order(exchanges: Any) -> Any:
    order = np.arange(len(exchanges))
    for k in range(len(exchanges)):
        order[k], order[exchanges[k]] = order[exchanges[k]], order[k]
    return order


def _packed_factors(a: Any) -> Any:
    """Both triangles in one matrix, the exchanges of rows, and whether a pivot is zero."""
    if a.shape[0] != a.shape[1]:
        raise AdjoinError("LU factors are supported for square matrices only")
    wide = in_double(a)
    (packed, pivots), singular = factorise(wide)
    exchanges = build(pivots.shape, lambda i: pivot_row(pivots, (), i[0]), np.int32)
    return handed(tied(LU, (wide[_row_order(exchanges)],), packed.T), a.dtype), exchanges, singular


@implements(linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    packed, exchanges, singular = _packed_factors(matrix(a, check_finite))
    if singular:
        warnings.warn("A diagonal number is exactly zero. Singular matrix.", linalg.LinAlgWarning, stacklevel=2)
    return written_over(a, overwrite_a, packed), exchanges


@implements(linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    packed, sides = square(matrix(lu_and_piv[0], False)), checked(b, check_finite)
    dtype, (transposed, conjugated) = np.result_type(packed, sides), _transposition(trans)
    packed, order = packed.conj() if conjugated else packed, _row_order(lu_and_piv[1])
    left, right = _unit_lower(packed), lower(packed.T)
    rows = as_rows(sides, same_extent(len(packed), len(order), "the pivots do not match the factors"), dtype)
    if transposed:
        x = from_rows(substituted(left, substituted(right, rows), True)[:, np.argsort(order)], sides, dtype)
    else:
        x = from_rows(substituted(right, substituted(left, rows[:, order].copy()), True), sides, dtype)
    return written_over(b, overwrite_b, x)


@implements(linalg.lu)
def lu(
    a: Any, permute_l: Any = False, overwrite_a: Any = False, check_finite: Any = True, p_indices: Any = False
) -> Any:
    packed, exchanges, _ = _packed_factors(matrix(a, check_finite))
    left, right, places = _unit_lower(packed), handed(np.triu(packed)), np.argsort(_row_order(exchanges))
    right = written_over(a, overwrite_a, right, by_rows=True)
    if static(permute_l):
        return handed(left[places]), right
    permutation = build(packed.shape, lambda i: at(places, i[:1]) == i[1], np.finfo(packed.dtype).dtype)
    return places.astype(np.int32) if static(p_indices) else handed(permutation), handed(left), right
