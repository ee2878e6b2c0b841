"""QR and singular value decompositions of real matrices, and what is computed from them."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult, SVDResult

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import Index, Routine, allocate, at, build, invoke, is_static, static
from adjoin.compiler.library.base.matrices import (
    as_matrices,
    as_real_matrices,
    as_square,
    constant,
    hermitian,
    identity_like,
    in_double,
    inexact,
    lower,
    plain,
    plus,
    quotient,
    real_type,
    tied,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import gemm, matmul
from adjoin.compiler.library.linalg.solvers import factorise, inverse, solve_rows
from adjoin.compiler.library.linalg.spectral import over_gaps


def _completed(basis: Any, d_first: Any) -> Any:
    """The tangent of an orthonormal basis from that of its first columns.

    One more column is determined by them. Several are not, so their derivative is NaN.
    """
    k = d_first.shape[-1]
    d_basis = np.full(basis.shape, np.nan, basis.dtype)
    d_basis[..., :k] = d_first
    if basis.shape[-1] == k + 1:
        d_basis[..., k:] = -gemm(basis[..., :k], gemm(d_first.mT, basis[..., k:]))
    return d_basis


def _completed_transposed(basis: Any, d_basis: Any, k: Any) -> Any:
    d_first = d_basis[..., :k].copy()
    if basis.shape[-1] == k + 1:
        d_first -= gemm(basis[..., k:], gemm(d_basis[..., k:].mT, basis[..., :k]))
    elif basis.shape[-1] > k:
        d_first += np.where(np.sum(np.abs(d_basis[..., k:])) != 0, np.nan, 0.0)  # no branch, for a batch's sake
    return d_first


def _upper(a: Any) -> Any:
    return lower(a.mT).mT


def _qr_parts(outputs: Any) -> Any:
    """The thin factors, and the transpose of the square part of R."""
    rows, packed = outputs
    k = min(packed.shape[-2], packed.shape[-1])
    return rows.mT[..., :k], _upper(packed.mT[..., :k, :]), lower(packed[..., :k, :k]), k


def _qr_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (q, r, square, k), (d_a,) = _qr_parts(outputs), tangents
    moved = solve_rows(square, d_a[..., :k], (square,))
    inner = gemm(q.mT, moved)
    turn = lower(inner, 0) - lower(inner, 0).mT
    d_r = np.zeros(d_a.shape, d_a.dtype)
    d_r[..., :k, :] = gemm(q.mT, d_a) - gemm(turn, r)
    return _completed(outputs[0].mT, moved + gemm(q, turn - inner)).mT, d_r.mT


def _qr_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (q, r, square, k), (d_rows, d_packed) = _qr_parts(outputs), cotangents
    d_q = np.zeros(q.shape, q.dtype) if d_rows is None else _completed_transposed(outputs[0].mT, d_rows.mT, k)
    d_r = np.zeros(r.shape, r.dtype) if d_packed is None else d_packed.mT[..., :k, :]
    inner = gemm(q.mT, d_q)
    turn = inner - gemm(d_r, r.mT)
    d_a = gemm(q, d_r)
    d_a[..., :k] += solve_rows(square.mT, d_q + gemm(q, lower(turn - turn.mT, 0) - inner), (square,), True)
    return (d_a,)


GEQRF = Routine("geqrf", _qr_jvp, _qr_vjp)


@implements(np.linalg.qr, c_ordered=True)
def qr(a: Any, mode: Any = "reduced") -> Any:
    only("mode", mode, "reduced", "complete", "r")
    a = as_real_matrices(a)
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    rows, packed = allocate((*stack, k, m), np.float64), allocate((*stack, n, m), np.float64)
    invoke(GEQRF, (in_double(a),), (rows, packed))
    r = np.array(_upper(packed.mT[..., :k, :]), a.dtype, order="C")
    return r if mode == "r" else QRResult(np.array(rows.mT, a.dtype, order="C"), r)


def _svd_parts(outputs: Any) -> Any:
    """Both bases as LAPACK gave them, then the thin factors."""
    left, s, right = outputs[0].mT, outputs[1], outputs[2]
    return left, right, left[..., : s.shape[-1]], s, right[..., : s.shape[-1]]


def _basis_tangent(basis: Any, u: Any, s: Any, moved: Any, inner: Any) -> Any:
    """`moved` is `d_a @ v` and `inner` is `u.mT @ moved`, or both are those of the transposed matrix."""
    scaled = inner * s[..., None, :]
    d_u = gemm(u, over_gaps(scaled + scaled.mT, s * s))
    if u.shape[-2] > u.shape[-1]:
        d_u += (moved - gemm(u, inner)) / s[..., None, :]
    return _completed(basis, d_u)


def _svd_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (left, right, u, s, v), (d_a,) = _svd_parts(outputs), tangents
    moved = gemm(d_a, v)
    inner = gemm(u.mT, moved)
    d_left, d_right = _basis_tangent(left, u, s, moved, inner), _basis_tangent(right, v, s, gemm(d_a.mT, u), inner.mT)
    return d_left.mT, np.sum(u * moved, axis=-2), d_right, None


def _basis_cotangent(basis: Any, u: Any, s: Any, d_basis: Any) -> Any:
    """The cotangent of `moved` in `_basis_tangent`."""
    d_u = _completed_transposed(basis, d_basis, s.shape[-1])
    inner = gemm(u.mT, d_u)
    turn = over_gaps(inner, s * s)
    d_moved = gemm(u, (turn + turn.mT) * s[..., None, :])
    if u.shape[-2] > u.shape[-1]:
        d_moved += quotient(d_u - gemm(u, inner), s[..., None, :])
    return d_moved


def _svd_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (left, right, u, s, v), (d_rows, d_s, d_right) = _svd_parts(outputs), cotangents[:3]
    d_moved = None if d_s is None else u * d_s[..., None, :]
    d_moved = plus(d_moved, None if d_rows is None else _basis_cotangent(left, u, s, d_rows.mT))
    d_a = None if d_moved is None else gemm(d_moved, v.mT)
    return (plus(d_a, None if d_right is None else gemm(u, _basis_cotangent(right, v, s, d_right).mT)),)


GESDD = Routine("gesdd", _svd_jvp, _svd_vjp, returns=(bool,))


def _decomposed(a: Any, full: bool = False) -> Any:
    """`u`, `s` and `v`, where `a` is `u * s @ v.mT`."""
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k = min(m, n)
    rows, s = allocate((*stack, m if full else k, m), np.float64), allocate((*stack, k), np.float64)
    v = allocate((*stack, n, n if full else k), np.float64)
    if np.any(np.isnan(a)):
        raise np.linalg.LinAlgError("SVD did not converge")
    (failed,) = invoke(GESDD, (in_double(a),), (rows, s, v))
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return np.asarray(rows, a.dtype).mT, np.asarray(s, a.dtype), np.asarray(v, a.dtype)


@implements(np.linalg.svd, c_ordered=True)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if not static(compute_uv):
        return svdvals(_read(a, hermitian))
    only("hermitian", hermitian, False)
    u, s, v = _decomposed(as_real_matrices(a), static(full_matrices))
    if not static(full_matrices):
        return SVDResult(u.copy(), s, v.mT.copy())
    empty = s.shape[-1] == 0
    return SVDResult(np.where(empty, identity_like(u), u.copy()), s, np.where(empty, identity_like(v), v.mT.copy()))


def _read(a: Any, is_hermitian: Any) -> Any:
    """The matrices as NumPy reads them: from the lower triangle, if it is told that they are Hermitian."""
    return hermitian(as_square(as_real_matrices(a))) if static(is_hermitian) else as_real_matrices(a)


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return _decomposed(as_real_matrices(x))[1]


def _pinv_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    a, (p,), d_a = inputs[0], outputs, tangents[0]
    left, right = gemm(gemm(p, p.mT), d_a.mT), gemm(gemm(d_a.mT, p.mT), p)
    return (left + right - gemm(gemm(left, a) + gemm(p, d_a), p) - gemm(gemm(p, a), right),)


def _pinv_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    a, (p,), (d_p,) = inputs[0], outputs, cotangents
    inner = gemm(d_p, p.mT)
    left, right = d_p - gemm(inner, a.mT), d_p - gemm(gemm(p, a).mT, d_p)
    return gemm(left.mT, gemm(p, p.mT)) + gemm(p.mT, gemm(p, right.mT) - inner), None


PINV = Routine("tie", _pinv_jvp, _pinv_vjp)


def _pseudoinverse(a: Any, ratio: Any) -> Any:
    """With the singular values, and which of them are above `ratio` times the largest; the rest count as zero."""
    u, s, v = _decomposed(a)
    largest = np.max(constant(s), axis=-1, keepdims=True, initial=0)
    kept = constant(s) > np.asarray(_default_ratio(a) if ratio is None else ratio)[..., None] * largest

    def product(u: Any, s: Any, v: Any) -> Any:
        return gemm(v * np.where(kept, 1 / s, 0)[..., None, :], u.mT)

    # The rule holds at repeated singular values, as the SVD's does not, but only if what is dropped is rounding error.
    is_small = ratio is None or is_static(ratio) and ratio <= 1e-14
    if not is_small and np.any(~kept & (constant(s) > 4 * _default_ratio(a) * largest)):
        return product(u, s, v), s, kept
    # The rule has products as large as the square of the width, so a wide matrix is transposed for it.
    (m, n), p = a.shape[-2:], product(constant(u), constant(s), constant(v))
    long, short = max(m, n), min(m, n)
    tall = tied(PINV, (_turned(a, long, short, m < n),), _turned(p, short, long, m < n))
    return _turned(tall, n, m, m < n), s, kept


def _turned(a: Any, rows: Any, columns: Any, is_transposed: Any) -> Any:
    def element(i: Index) -> Any:
        return at(a, (*i[:-2], i[-1], i[-2])) if is_transposed else at(a, i)

    return build((*a.shape[:-2], rows, columns), element)


def _default_ratio(a: Any) -> Any:
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


@implements(np.linalg.pinv, c_ordered=True)
def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = ...) -> Any:
    a = _read(a, hermitian)
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    ratio = rcond if rcond is not None else 1e-15 if rtol is ... else rtol
    return _pseudoinverse(a, ratio)[0]


@implements(np.linalg.lstsq, c_ordered=True)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    if len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    # NumPy works in double precision, which decides the rank.
    dtype, wide = np.result_type(a, b), np.asarray(as_real_matrices(a), np.float64)
    ratio = rcond if rcond is None or 0 < rcond < 1 else 2.0**-53
    p, s, kept = _pseudoinverse(wide, ratio)
    x, rank = matmul(p, b), np.int32(np.sum(kept))
    misfit = np.abs(b - matmul(wide, x)) if dtype.kind == "c" else b - matmul(wide, x)
    squares = np.sum((misfit[:, None] if b.ndim == 1 else misfit) ** 2, axis=0)
    count, real = len(squares) if rank == a.shape[1] and len(a) > rank else 0, np.finfo(dtype).dtype
    return x.astype(dtype), squares[:count].astype(real), rank, s.astype(real)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if np.ndim(A) < 2:
        return int(np.any(A))
    a = _read(A, hermitian)
    s = svdvals(constant(a))
    if tol is None:
        tol = np.max(s, axis=-1, initial=0) * (_default_ratio(a) if rtol is None else np.asarray(rtol))
    return np.sum(s > np.asarray(tol)[..., None], axis=-1)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    a, p = inexact(as_matrices(x)), static(p)
    if a.shape[-2] * a.shape[-1] == 0:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        wide = in_double(as_square(a))
        back = inverse(wide, factorise(wide)[0])
        ratio = (np.linalg.matrix_norm(wide, ord=p) * np.linalg.matrix_norm(back, ord=p)).astype(real_type(a))
    return plain(np.where(np.isnan(ratio) & ~np.any(np.isnan(a), axis=(-2, -1)), np.inf, ratio))
