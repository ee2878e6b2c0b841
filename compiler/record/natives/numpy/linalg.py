"""Decompositions that the compiler's library lacks, or that need care at repeated eigenvalues."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as gufuncs

from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import arbitrary, assume_fixed, constant, followed, lost, opaque, orders, settled
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.registry import stands_in, unread
from adjoin.compiler.record.state import plain


def own(name: str) -> Any:
    return getattr(np.linalg, name)._implementation


def adjoint(a: Any) -> Any:
    return a.conj().mT


def hermitian(a: Any, lower: Any = True) -> Any:
    """The matrix that one triangle stands for."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + adjoint(half) + np.eye(a.shape[-1]) * a.real


def eigenpairs(a: Any, b: Any, w0: Any, v0: Any, is_hermitian: bool, checks: bool = True) -> Any:
    """All those of `a @ v == b @ v * w`. The vectors of a repeated eigenvalue do not turn within their space."""
    is_standard, eye = b is None, np.eye(a.shape[-1])
    basis = v0 if is_standard else constant(b) @ v0
    if not is_hermitian and not (np.isfinite(w0).all() and (np.linalg.cond(basis) < 1e12).all()):
        return [lost(x, "this matrix has no basis of eigenvectors with finite eigenvalues") for x in (w0, v0)]
    left = adjoint(v0) if is_hermitian else np.linalg.inv(basis)
    gaps, size = w0[..., None, :] - w0[..., None], abs(w0).max(-1, initial=0)[..., None, None]
    is_tied = abs(gaps) <= 100 * np.finfo(w0.dtype).eps * size + 1e-10 * abs(w0[..., None])
    # Rounding in a second derivative grows as the inverse square of a gap.
    is_close = (is_tied | (len(orders()) > 1) & (abs(gaps) <= 1e-6 * abs(w0[..., None]))) & (eye == 0)
    weights, w, v = np.where(is_tied, 0, 1 / np.where(is_tied, 1, gaps)), w0, v0
    for order in orders():
        error = left @ (a @ v - (v if is_standard else b @ v) * w[..., None, :])
        change = np.diagonal(error, 0, -2, -1)
        if order == 0 and is_close.any():
            scale = np.where(abs(w0[..., None]) > 1e-12 * size, abs(w0[..., None]) + 1e-6 * size, size)
            assume_fixed(error + change[..., None] - change[..., None, :], is_close, 1e-7 * scale)
        w, v = graft(constant(w0), w + change), v + v0 @ (error * weights)
        if is_hermitian:
            v = v @ (1.5 * eye - 0.5 * adjoint(v) @ (v if is_standard else b @ v))
        else:
            v = v / np.sqrt((v.conj() * v).real.sum(-2, keepdims=True) / (abs(v0) ** 2).sum(-2, keepdims=True))
        v = graft(constant(v0), v)
    return w, arbitrary(v, is_tied & (eye == 0)) if checks else v


def in_phase(v: Any, is_largest: bool = False) -> Any:
    """LAPACK makes one entry of a complex vector real: the largest, or the one in a fixed row."""
    if (v0 := constant(v)).dtype.kind != "c":
        return v
    rows = np.flatnonzero(~v0.imag.any((*range(v.ndim - 2), -1)))
    index = abs(v0).argmax(-2, keepdims=True) if is_largest or len(rows) != 1 else np.full(v0[..., :1, :].shape, rows)
    entries = np.take_along_axis(v0, index, -2)
    if entries.imag.any() or not is_largest and len(rows) != 1:
        return arbitrary(v, np.eye(v.shape[-1], dtype=bool))
    slope = np.take_along_axis(v, index, -2) / np.where(abs(entries) > 1e-12, entries, np.inf)
    return graft(v0, v * np.exp(-1j * np.arctan(slope.imag / np.where(abs(entries) > 1e-12, slope.real, 1))))


@unread
def _matched(found: Any, values: Any) -> Any:
    """The position of each value that was found among all."""
    distances, places = abs(found[:, None] - values), []
    for row in distances:
        places.append(row.argmin())
        distances[:, places[-1]] = np.inf
    return np.array(places, np.intp)


def selected(w: Any, v: Any, found: Any, vectors: Any = None) -> Any:
    """Some of these eigenpairs, in another routine's order and basis."""
    values = graft(constant(found), w[_matched(found, constant(w))])
    if vectors is None:
        return values
    return values, graft(constant(vectors), v @ np.linalg.solve(constant(v), vectors))


@stands_in(own("eigh"))
def _eigh(a: Any, UPLO: str = "L") -> Any:
    a = np.asarray(a)
    found = plain(np.linalg.eigh, a, UPLO)
    w, v = eigenpairs(hermitian(a, UPLO.upper() == "L"), None, found[0], found[1], True)
    return type(found)(w, in_phase(v))


@stands_in(own("eig"))
def _eig(a: Any) -> Any:
    a = np.asarray(a)
    found = plain(np.linalg.eig, a)
    w, v = eigenpairs(a, None, found[0], found[1], False)
    return type(found)(w, in_phase(v, is_largest=True))


def completed(first: Any, basis: Any) -> Any:
    """An orthonormal basis from its first columns. The others turn no more than they must."""
    if (k := first.shape[-1]) == basis.shape[-1]:
        return first

    def step(x: Any) -> Any:
        x = x - first @ (adjoint(first) @ x)
        return 1.5 * x - 0.5 * x @ (adjoint(x) @ x) if len(orders()) > 1 else x

    return np.concatenate([first, arbitrary(settled(basis[..., k:], step), np.True_)], -1)


def singular_triplets(a: Any, u0: Any, s0: Any, vh0: Any) -> Any:
    """The compiler's rule serves for distinct values. All are eigenpairs of a larger one."""
    (m, n), k, tolerance = a.shape[-2:], s0.shape[-1], 100 * np.finfo(s0.dtype).eps * s0[..., :1]
    u, v, is_null = u0[..., :k], adjoint(vh0)[..., :k], s0 <= tolerance
    is_tied = (abs(s0[..., None] - s0[..., None, :]) <= tolerance[..., None]) & ~np.eye(k, dtype=bool)
    is_close = is_null.any() or (abs(np.diff(s0)) < 1e-3 * s0[..., 1:]).any()
    if k == min(m, n) and (m + n > 2000 or not (is_tied.any() or is_close)):
        left, s, right = compiled(np.linalg.svd, [a, False], {})
        u, v = left @ (adjoint(constant(left)) @ u), adjoint(right) @ (constant(right) @ v)
    elif a.ndim > 2:
        parts = zip(*[singular_triplets(*each) for each in zip(a, u0, s0, vh0)])
        return tuple([np.stack(each) for each in parts])
    else:
        both = np.block([[np.zeros((m, m)), a], [adjoint(a), np.zeros((n, n))]])
        w, basis = eigenpairs(both, None, *np.linalg.eigh(constant(both)), True, False)
        s, vectors = selected(w, basis, s0, np.concatenate([u, v]))
        vectors = arbitrary(in_phase(vectors), is_tied & ~is_null)
        u, v = (arbitrary(x, is_null & is_null[:, None]) for x in (vectors[:m], vectors[m:]))
    u, v = completed(u, u0), completed(v, adjoint(vh0))
    return graft(constant(u0), u), graft(constant(s0), s), graft(constant(vh0), adjoint(v))


@stands_in(own("svd"))
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    a = np.asarray(a)
    if hermitian or not a.size:
        return followed(own("svd"), a, full_matrices, compute_uv, hermitian)
    found = plain(np.linalg.svd, a, full_matrices and compute_uv)
    if compute_uv:
        return type(found)(*singular_triplets(a, *found))
    u, s, vh = found
    if len(orders()) > 1 or (np.diff(s) > -1e-12 * s[..., :1]).any():
        return singular_triplets(a, u, s, vh)[1]
    return graft(s, (u.conj() * (a @ adjoint(vh))).real.sum(-2))


@stands_in(gufuncs.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any, **keywords: Any) -> Any:
    x, squares, rank, s = plain(gufuncs.lstsq, a, b, rcond, **keywords)
    x = graft(x, least_squares(a, b, rank))
    error = a @ x - b
    return x, graft(squares, (error.conj() * error).real.sum(-2)), rank, graft(s, np.linalg.svd(a, compute_uv=False))


def least_squares(a: Any, b: Any, rank: Any) -> Any:
    if rank == a.shape[1]:
        q, r = np.linalg.qr(a)
        return np.linalg.solve(r, adjoint(q) @ b)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return adjoint(vh[:rank]) / s[:rank] @ (adjoint(u[:, :rank]) @ b)


@stands_in(own("qr"))
def _qr(a: Any, mode: str = "reduced") -> Any:
    a = np.asarray(a)
    if mode not in ("reduced", "complete", "r"):
        return opaque(np.linalg.qr, a, mode)
    q0, r0 = found = plain(np.linalg.qr, a, "reduced" if mode == "r" else mode)
    k = min(a.shape[-2:])
    q, r = compiled(np.linalg.qr, [a], {})
    r = graft(r0, np.concatenate([r, r0[..., k:, :]], -2))
    return r if mode == "r" else type(found)(graft(constant(q0), completed(q, q0)), r)


def lu_factors(a: Any, lower: Any, upper: Any) -> Any:
    """Of a square matrix whose rows are in the order of the pivots, in one array."""
    left, right, eye = np.linalg.inv(lower), np.linalg.inv(upper), np.eye(len(a))

    def step(x: Any) -> Any:
        error = left @ (a - (np.tril(x, -1) + eye) @ np.triu(x)) @ right
        return x + lower @ np.tril(error, -1) + np.triu(error) @ upper

    return settled(lower - eye + upper, step)


def _alias(name: str, function: Any) -> None:
    """A gufunc that is called directly."""
    gufunc = getattr(gufuncs, name)

    @stands_in(gufunc)
    def call(*args: Any, signature: Any = None) -> Any:
        found = plain(gufunc, *args, **({"signature": signature} if signature else {}))
        return tuple(map(graft, found, function(*args))) if type(found) is tuple else graft(found, function(*args))


def _solution(a: Any, b: Any) -> Any:
    inverse = np.linalg.inv(constant(a))
    return settled(inverse @ constant(b), lambda x: x - inverse @ (a @ x - b))


stands_in(own("eigvalsh"))(lambda a, UPLO="L": graft(plain(np.linalg.eigvalsh, np.asarray(a), UPLO), _eigh(a, UPLO)[0]))
for _name, _function in {
    "solve": _solution,
    "solve1": lambda a, b: _solution(a, b[..., None]),
    "inv": lambda a: _solution(a, np.eye(a.shape[-1])),
    "eigh_lo": _eigh,
    "eigh_up": lambda a: _eigh(a, "U"),
    "eigvalsh_lo": lambda a: _eigh(a)[0],
    "eigvalsh_up": lambda a: _eigh(a, "U")[0],
    "svd": lambda a: _svd(a, compute_uv=False),
    "svd_s": lambda a: _svd(a, False),
    "svd_f": _svd,
    "eig": _eig,
    "eigvals": lambda a: _eig(a)[0],
}.items():
    _alias(_name, _function)
