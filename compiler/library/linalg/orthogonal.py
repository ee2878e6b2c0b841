"""QR and singular value decompositions, and what is computed from them."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult, SVDResult

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import Index, Routine, allocate, at, build, invoke, is_static, static
from adjoin.compiler.library.base.matrices import (
    as_square,
    chained,
    constant,
    hermitian,
    identity_like,
    imaginary_part,
    in_double,
    inexact,
    inexact_matrices,
    lower,
    plain,
    plus,
    quotient,
    real_part,
    real_type,
    tied,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import adjoint, gemm, matmul
from adjoin.compiler.library.linalg.solvers import factorise, inverse, solve_rows
from adjoin.compiler.library.linalg.spectral import over_gaps


def _completed(basis: Any, d_first: Any) -> Any:
    """The tangent of an orthonormal basis from that of its first columns.

    One more real column is determined by them. Several are not, nor is a complex one's phase: their derivative is NaN.
    """
    k = d_first.shape[-1]
    d_basis = np.full(basis.shape, np.nan, basis.dtype)
    d_basis[..., :k] = d_first
    if basis.dtype.kind == "f" and basis.shape[-1] == k + 1:
        d_basis[..., k:] = -gemm(basis[..., :k], gemm(d_first.mT, basis[..., k:]))
    return d_basis


def _completed_transposed(basis: Any, d_basis: Any, k: Any) -> Any:
    d_first = d_basis[..., :k].copy()
    if basis.dtype.kind == "f" and basis.shape[-1] == k + 1:
        d_first -= gemm(basis[..., k:], gemm(d_basis[..., k:].mT, basis[..., :k]))
    elif basis.shape[-1] > k:
        d_first += np.where(np.sum(np.abs(d_basis[..., k:])) != 0, np.nan, 0.0)  # no branch, for a batch's sake
    return d_first


def _upper(a: Any) -> Any:
    return lower(a.mT).mT


def _skew(a: Any) -> Any:
    """The skew-Hermitian matrix that has the strict lower triangle of `a`, and the imaginary part of its diagonal."""
    half = lower(a, 0.5)
    return half - adjoint(half)


def _qr_parts(outputs: Any) -> Any:
    """The thin factors, and the transpose of the square part of R."""
    rows, packed = outputs
    k = min(packed.shape[-2], packed.shape[-1])
    return rows.mT[..., :k], _upper(packed.mT[..., :k, :]), lower(packed[..., :k, :k]), k


def _qr_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (q, r, square, k), (d_a,) = _qr_parts(outputs), tangents
    moved = solve_rows(square, d_a[..., :k], (square,))
    inner = gemm(adjoint(q), moved)
    turn = _skew(inner)  # LAPACK keeps the diagonal of R real
    d_r = np.zeros(d_a.shape, d_a.dtype)
    d_r[..., :k, :] = gemm(adjoint(q), d_a) - gemm(turn, r)
    return _completed(outputs[0].mT, moved + gemm(q, turn - inner)).mT, d_r.mT


def _qr_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (q, r, square, k), (d_rows, d_packed) = _qr_parts(outputs), cotangents
    d_q = np.zeros(q.shape, q.dtype) if d_rows is None else _completed_transposed(outputs[0].mT, d_rows.mT, k)
    d_r = np.zeros(r.shape, r.dtype) if d_packed is None else d_packed.mT[..., :k, :]
    inner = gemm(adjoint(q), d_q)
    turn = inner - gemm(d_r, adjoint(r))
    d_moved = d_q + gemm(q, lower(turn - adjoint(turn), 0.5) - inner)
    d_a = gemm(q, d_r)
    d_a[..., :k] += solve_rows(square.mT, d_moved.conj(), (square,), True).conj()
    return (d_a,)


GEQRF = Routine("geqrf", _qr_jvp, _qr_vjp)


@implements(np.linalg.qr, c_ordered=True)
def qr(a: Any, mode: Any = "reduced") -> Any:
    only("mode", mode, "reduced", "complete", "r")
    a = inexact_matrices(a)
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    wide = in_double(a)
    rows, packed = allocate((*stack, k, m), wide.dtype), allocate((*stack, n, m), wide.dtype)
    invoke(GEQRF, (wide,), (rows, packed))
    r = np.array(_upper(packed.mT[..., :k, :]), a.dtype, order="C")
    return r if mode == "r" else QRResult(np.array(rows.mT, a.dtype, order="C"), r)


def _svd_parts(outputs: Any) -> Any:
    """Both bases as LAPACK gave them, then the thin factors."""
    left, s, right = outputs[0].mT, outputs[1], outputs[2].conj()
    return left, right, left[..., : s.shape[-1]], s, right[..., : s.shape[-1]]


def _vectors_tangent(u: Any, s: Any, moved: Any, inner: Any) -> Any:
    """`moved` is `d_a @ v` and `inner` is `adjoint(u) @ moved`, or both are those of the adjoint matrix."""
    scaled = inner * s[..., None, :]
    d_u = gemm(u, over_gaps(scaled + adjoint(scaled), s * s))
    if u.shape[-2] > u.shape[-1]:
        d_u += (moved - gemm(u, inner)) / s[..., None, :]
    return d_u


def _phase_shares(u: Any, v: Any) -> Any:
    """Of a change in the phase between two complex singular vectors, the share by which each turns.

    LAPACK keeps the first row of `v` real, or that of `u` if the matrix is wide.
    """
    is_wide = float(u.shape[-2] < v.shape[-2])
    return 1 - is_wide, is_wide


def _first_row_inverse(u: Any) -> Any:
    """An entry that is zero fixes no phase. Only a result that ignores that phase has a derivative, so any will do."""
    first = u[..., :1, :]
    return np.where(np.abs(constant(first)) > 1e-12, 1 / first, 0)


def _svd_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (left, right, u, s, v), (d_a,) = _svd_parts(outputs), tangents
    moved = gemm(d_a, v)
    inner = gemm(adjoint(u), moved)
    d_u, d_v = _vectors_tangent(u, s, moved, inner), _vectors_tangent(v, s, gemm(adjoint(d_a), u), adjoint(inner))
    along = np.sum(u.conj() * moved, axis=-2)
    if u.dtype.kind == "c":
        (u_share, v_share), between = _phase_shares(u, v), quotient(imaginary_part(along), s)[..., None, :]
        drift = chained(v_share, d_u[..., :1, :] * _first_row_inverse(u))
        drift = drift + chained(u_share, d_v[..., :1, :] * _first_row_inverse(v))
        d_u = d_u + 1j * u * (chained(u_share, between) - imaginary_part(drift))
        d_v = d_v - 1j * v * (chained(v_share, between) + imaginary_part(drift))
    return _completed(left, d_u).mT, real_part(along), _completed(right, d_v).conj(), None


def _vectors_cotangent(u: Any, s: Any, d_u: Any) -> Any:
    """The cotangent of `moved` in `_vectors_tangent`."""
    inner = gemm(adjoint(u), d_u)
    turn = over_gaps(inner, s * s)
    d_moved = gemm(u, (turn + adjoint(turn)) * s[..., None, :])
    if u.shape[-2] > u.shape[-1]:
        d_moved += quotient(d_u - gemm(u, inner), s[..., None, :])
    return d_moved


def _phases_transposed(u: Any, s: Any, v: Any, d_u: Any, d_v: Any) -> Any:
    """What the turns of the phases in `_svd_jvp` make of the cotangents of `u` and `v`, and add to that of `moved`."""
    u_share, v_share = _phase_shares(u, v)
    d_u, d_v = plus(d_u, np.zeros(u.shape, u.dtype)), plus(d_v, np.zeros(v.shape, v.dtype))
    u_turn = np.sum(imaginary_part(u.conj() * d_u), axis=-2, keepdims=True)
    v_turn = np.sum(imaginary_part(v.conj() * d_v), axis=-2, keepdims=True)
    d_u[..., :1, :] -= 1j * v_share * (u_turn + v_turn) * _first_row_inverse(u).conj()
    d_v[..., :1, :] -= 1j * u_share * (u_turn + v_turn) * _first_row_inverse(v).conj()
    return d_u, d_v, 1j * u * quotient(u_share * u_turn - v_share * v_turn, s[..., None, :])


def _svd_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (left, right, u, s, v), (d_rows, d_s, d_right) = _svd_parts(outputs), cotangents[:3]
    d_u = None if d_rows is None else _completed_transposed(left, d_rows.mT, s.shape[-1])
    d_v = None if d_right is None else _completed_transposed(right, d_right.conj(), s.shape[-1])
    d_moved = None if d_s is None else u * d_s[..., None, :]
    if u.dtype.kind == "c" and not (d_u is None and d_v is None):
        d_u, d_v, of_phases = _phases_transposed(u, s, v, d_u, d_v)
        d_moved = plus(d_moved, of_phases)
    d_moved = plus(d_moved, None if d_u is None else _vectors_cotangent(u, s, d_u))
    d_a = None if d_moved is None else gemm(d_moved, adjoint(v))
    return (plus(d_a, None if d_v is None else gemm(u, adjoint(_vectors_cotangent(v, s, d_v)))),)


GESDD = Routine("gesdd", _svd_jvp, _svd_vjp, returns=(bool,))


def _decomposed(a: Any, full: bool = False) -> Any:
    """`u`, `s` and `v`, where `a` is `u * s @ v.mT`."""
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k, wide = min(m, n), in_double(a)
    rows, s = allocate((*stack, m if full else k, m), wide.dtype), allocate((*stack, k), np.float64)
    v = allocate((*stack, n, n if full else k), wide.dtype)
    if np.any(np.isnan(a)):
        raise np.linalg.LinAlgError("SVD did not converge")
    (failed,) = invoke(GESDD, (wide,), (rows, s, v))
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return np.asarray(rows, a.dtype).mT, np.asarray(s, real_type(a)), np.asarray(v, a.dtype)


@implements(np.linalg.svd, c_ordered=True)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    if not static(compute_uv):
        return svdvals(_read(a, hermitian))
    only("hermitian", hermitian, False)
    u, s, v = _decomposed(inexact_matrices(a), static(full_matrices))
    if not static(full_matrices):
        return SVDResult(u.copy(), s, v.mT.copy())
    empty = s.shape[-1] == 0
    return SVDResult(np.where(empty, identity_like(u), u.copy()), s, np.where(empty, identity_like(v), v.mT.copy()))


def _read(a: Any, is_hermitian: Any) -> Any:
    """The matrices as NumPy reads them: from the lower triangle, if it is told that they are Hermitian."""
    return hermitian(as_square(inexact_matrices(a))) if static(is_hermitian) else inexact_matrices(a)


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return _decomposed(inexact_matrices(x))[1]


def _pinv_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    a, (p,), d_a = inputs[0], outputs, tangents[0]
    left, right = gemm(gemm(p, adjoint(p)), adjoint(d_a)), gemm(adjoint(gemm(p, d_a)), p)
    return (left + right - gemm(gemm(left, a) + gemm(p, d_a), p) - gemm(gemm(p, a), right),)


def _pinv_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    a, (p,), (d_p,) = inputs[0], outputs, cotangents
    inner = gemm(d_p, adjoint(p))
    left, right = d_p - gemm(inner, adjoint(a)), d_p - gemm(adjoint(gemm(p, a)), d_p)
    return gemm(adjoint(left), gemm(p, adjoint(p))) + gemm(adjoint(p), gemm(p, adjoint(right)) - inner), None


PINV = Routine("tie", _pinv_jvp, _pinv_vjp)


def _pseudoinverse(a: Any, ratio: Any) -> Any:
    """With the singular values, and which of them are above `ratio` times the largest; the rest count as zero."""
    u, s, v = _decomposed(a)
    largest = np.max(constant(s), axis=-1, keepdims=True, initial=0)
    kept = constant(s) > np.asarray(_default_ratio(a) if ratio is None else ratio)[..., None] * largest

    def product(u: Any, s: Any, v: Any) -> Any:
        return gemm(v * np.where(kept, 1 / s, 0)[..., None, :], u.mT).conj()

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
    dtype, wide = np.result_type(a, b), in_double(a)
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
    a, p = inexact_matrices(x), static(p)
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
