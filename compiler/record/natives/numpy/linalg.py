"""Decompositions that the compiler's library lacks, or that need care at repeated eigenvalues."""

from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as gufuncs

from adjoin.compiler.record.compiled import compiled
from adjoin.compiler.record.equations import assume_fixed, confirm, constant, lost, orders, settled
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


def eigenpairs(a: Any, b: Any, w0: Any, v0: Any, is_hermitian: bool) -> Any:
    """All those of `a @ v == b @ v * w`. The vectors of a repeated eigenvalue do not turn within their space."""
    is_standard, eye = b is None, np.eye(a.shape[-1])
    basis = v0 if is_standard else constant(b) @ v0
    if not is_hermitian and not (np.isfinite(w0).all() and (np.linalg.cond(basis) < 1e12).all()):
        return [lost(x, "this matrix has no basis of eigenvectors with finite eigenvalues") for x in (w0, v0)]
    left = adjoint(v0) if is_hermitian else np.linalg.inv(basis)
    gaps, size = w0[..., None, :] - w0[..., None], abs(w0).max(-1, initial=0)[..., None, None]
    is_tied = abs(gaps) <= 100 * np.finfo(w0.dtype).eps * size + 1e-10 * abs(w0[..., None])
    weights, w, v = np.where(is_tied, 0, 1 / np.where(is_tied, 1, gaps)), w0, v0
    for order in orders():
        error = left @ (a @ v - (v if is_standard else b @ v) * w[..., None, :])
        change = np.diagonal(error, 0, -2, -1)
        if order == 0 and (is_tied & (eye == 0)).any():
            assume_fixed(error + change[..., None] - change[..., None, :], is_tied & (eye == 0), 1e-7 * size)
        w, v = graft(constant(w0), w + change), v + v0 @ (error * weights)
        if is_hermitian:
            v = v @ (1.5 * eye - 0.5 * adjoint(v) @ (v if is_standard else b @ v))
        else:
            v = v / np.sqrt((v.conj() * v).real.sum(-2, keepdims=True) / (abs(v0) ** 2).sum(-2, keepdims=True))
        v = graft(constant(v0), v)
    return w, v


def in_phase(v: Any, is_largest: bool = False) -> Any:
    """LAPACK makes one entry of a complex vector real: the largest, or the one in a fixed row."""
    if (v0 := constant(v)).dtype.kind != "c":
        return v
    rows = np.flatnonzero(~v0.imag.any((*range(v.ndim - 2), -1)))
    index = abs(v0).argmax(-2, keepdims=True) if is_largest or len(rows) != 1 else np.full(v0[..., :1, :].shape, rows)
    entries = np.take_along_axis(v0, index, -2)
    if entries.imag.any() or not is_largest and len(rows) != 1:
        confirm()
        return v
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


def singular_triplets(a: Any, u: Any, s: Any, vh: Any) -> Any:
    """They are eigenpairs of `[[0, a], [adjoint(a), 0]]`, and so are the vectors that complete either basis."""
    (m, n), k = a.shape, len(s)
    both = np.block([[np.zeros((m, m)), a], [adjoint(a), np.zeros((n, n))]])
    w, basis = eigenpairs(both, None, *np.linalg.eigh(constant(both)), True)
    vectors = np.zeros((m + n, u.shape[1] + len(vh) - k), u.dtype)
    vectors[:m, : u.shape[1]], columns = u, np.r_[:k, u.shape[1] : vectors.shape[1]]
    vectors[m:, columns] = adjoint(vh)
    s, vectors = selected(w, basis, s, vectors)
    if vectors.shape[1] > k + (u.dtype.kind == "f"):
        confirm()
    vectors = np.concatenate([in_phase(vectors[:, :k]), vectors[:, k:]], 1)
    return vectors[:m, : u.shape[1]].copy(), s, adjoint(vectors[m:, columns]).copy()


def _decomposer(gufunc: Any) -> None:
    @stands_in(gufunc)
    def svd(a: Any, **keywords: Any) -> Any:
        u, s, vh = plain(gufuncs.svd_s if gufunc is gufuncs.svd else gufunc, a, signature=_SVD[a.dtype.kind == "c"])
        if gufunc is gufuncs.svd and len(orders()) == 1:
            return graft(s, (u.conj() * (a @ adjoint(vh))).real.sum(-2))
        for k in np.ndindex(a.shape[:-2]):
            u[k], s[k], vh[k] = singular_triplets(a[k], constant(u[k]), constant(s[k]), constant(vh[k]))
        return s if gufunc is gufuncs.svd else (u, s, vh)


_SVD = "d->ddd", "D->DdD"
for _gufunc in (gufuncs.svd, gufuncs.svd_s, gufuncs.svd_f):
    _decomposer(_gufunc)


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
    if (a := np.asarray(a)).dtype.kind != "c" or mode not in ("reduced", "r") and a.shape[-2] > a.shape[-1]:
        return compiled(np.linalg.qr, [a], {"mode": mode})
    q0, r0 = found = plain(np.linalg.qr, a)
    k = q0.shape[-1]
    # The columns are orthonormal to start with, so Cholesky's method loses no accuracy.
    q = a[..., :k] @ np.linalg.inv(r0[..., :k])
    q = graft(q0, q @ np.linalg.inv(adjoint(np.linalg.cholesky(adjoint(q) @ q))))
    r = graft(r0, np.triu(adjoint(q) @ a))
    return r if mode == "r" else type(found)(q, r)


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
    "eig": _eig,
    "eigvals": lambda a: _eig(a)[0],
}.items():
    _alias(_name, _function)
