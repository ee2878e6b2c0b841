"""LAPACK and BLAS as packages call them. The names of the parameters are SciPy's."""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import spsolve

from adjoin.compiler.record.equations import constant
from adjoin.compiler.record.natives.numpy.linalg import (
    adjoint,
    eigenpairs,
    hermitian,
    in_phase,
    lu_factors,
    singular_triplets,
)
from adjoin.compiler.record.natives.scipy.linalg.models import LOST, models
from adjoin.compiler.record.registry import harmless

ROUTINES = vars(blas) | vars(lapack)
solve = np.linalg.solve


def routines(names: str, prefixes: Any = "sdcz") -> list[Any]:
    return [ROUTINES[p + name] for name in names.split() for p in prefixes if p + name in ROUTINES]


harmless(linalg.get_lapack_funcs, linalg.get_blas_funcs, linalg.find_best_blas_type, *routines("amax", ["is", "id"]))
harmless(*(x for name, x in ROUTINES.items() if name.endswith("_lwork") and type(x).__name__ == "fortran"))


def oriented(a: Any, trans: Any) -> Any:
    return adjoint(a) if trans == 2 else a.mT if trans else a


def triangle(a: Any, lower: Any, is_unit: Any = False) -> Any:
    half = np.tril(a, -bool(is_unit)) if lower else np.triu(a, bool(is_unit))
    return half + np.eye(a.shape[-1]) if is_unit else half


def symmetric(a: Any, lower: Any) -> Any:
    return np.where(np.tri(a.shape[-1], dtype=bool), a if lower else a.mT, a.mT if lower else a)


def _in_triangle(new: Any, old: Any, lower: Any) -> Any:
    return np.where(triangle(np.ones(new.shape), lower), new, 0.0 if old is None else old)


def _updated(new: Any, beta: Any, old: Any) -> Any:
    return new if old is None else new + beta * old


def _gram(c: Any, lower: Any) -> Any:
    half = np.tril(c if lower else adjoint(c))
    return half @ adjoint(half)


def _rows(piv: Any, n: int) -> Any:
    rows = np.arange(n)
    for i, j in enumerate(piv):
        rows[[i, j]] = rows[[j, i]]
    return rows


def _from_factors(lu: Any, piv: Any) -> Any:
    return (triangle(lu, True, True) @ np.triu(lu))[np.argsort(_rows(piv, len(lu)))]


@models(*routines("getrf"))
def _getrf(found: Any, a: Any) -> Any:
    lu, piv, info = found
    if info or len(a) != a.shape[1]:
        return [LOST]
    return [lu_factors(a[_rows(piv, len(a))], triangle(lu, True, True), np.triu(lu))]


@models(*routines("potrf"))
def _potrf(found: Any, a: Any, lower: Any = 0, clean: Any = 1) -> Any:
    if found[1]:
        return [LOST]
    c = np.linalg.cholesky(hermitian(a, lower))
    return [_in_triangle(c if lower else adjoint(c), None if clean else a, lower)]


def _banded(ab: Any, above: int) -> Any:
    return sparse.dia_array((ab, above - np.arange(len(ab))), (ab.shape[1],) * 2).tocsc()


def _half_band(ab: Any, lower: Any) -> Any:
    """As a lower triangle."""
    return _banded(ab, 0) if lower else _banded(ab, len(ab) - 1).conj().T


def hermitian_band(ab: Any, lower: Any) -> Any:
    half = _half_band(ab, lower)
    return (half + half.conj().T - sparse.diags_array(half.diagonal().real)).tocsc()


@models(*routines("pbtrf"))
def _pbtrf(found: Any, ab: Any, lower: Any = 0) -> Any:
    if found[1]:
        return [LOST]
    c, packed = np.linalg.cholesky(hermitian_band(ab, lower).toarray()), ab.astype(found[0].dtype)
    for k in range(min(ab.shape)):
        packed[(k, slice(len(c) - k)) if lower else (-1 - k, slice(k, None))] = (c if lower else c.conj()).diagonal(-k)
    return [packed]


def _tridiagonal(dl: Any, d: Any, du: Any, b: Any) -> Any:
    return spsolve(sparse.diags_array([dl, d, du], offsets=[-1, 0, 1], format="csc"), b)


def _eigenproblem(found: Any, a: Any, compute_v: Any = 1, lower: Any = 0) -> Any:
    a = hermitian(a, lower)
    w, v = found[:2] if compute_v else np.linalg.eigh(constant(a))
    w, v = eigenpairs(a, None, w, v, True)
    return w, in_phase(v) if compute_v else None


def _svd(found: Any, a: Any, compute_uv: Any = 1, full_matrices: Any = 1) -> Any:
    return singular_triplets(a, *found[:3]) if compute_uv else (None, np.linalg.svd(a, compute_uv=False))


def _product(a: Any, b: Any, is_right: Any) -> Any:
    return b @ a if is_right else a @ b


# fmt: off
MODELS: dict[str, Any] = {
    "gesv": lambda r, a, b: [LOST, None, LOST] if r[3] else [*_getrf((*r[:2], 0), a), None, solve(a, b)],
    "getrs": lambda r, lu, piv, b, trans=0: [solve(oriented(_from_factors(lu, piv), trans), b)],
    "getri": lambda r, lu, piv: [LOST if r[1] else np.linalg.inv(_from_factors(lu, piv))],
    "posv": lambda r, a, b, lower=0: [*_potrf(r[::2], a, lower, 0), LOST if r[2] else solve(hermitian(a, lower), b)],
    "potrs": lambda r, c, b, lower=0: [solve(_gram(c, lower), b)],
    "potri": lambda r, c, lower=0: [LOST if r[1] else _in_triangle(np.linalg.inv(_gram(c, lower)), c, lower)],
    "sysv": lambda r, a, b, lower=0: [LOST, None, LOST if r[3] else solve(symmetric(a, lower), b)],
    "trtrs": lambda r, a, b, lower=0, trans=0, unitdiag=0: [
        LOST if r[1] else solve(oriented(triangle(a, lower, unitdiag), trans), b)],
    "trtri": lambda r, c, lower=0: [LOST if r[1] else _in_triangle(np.linalg.inv(triangle(c, lower)), c, lower)],
    "gtsv": lambda r, dl, d, du, b: [LOST, LOST, LOST, LOST if r[4] else _tridiagonal(dl, d, du, b)],
    "ptsv": lambda r, d, e, b: [LOST, LOST, LOST if r[3] else _tridiagonal(e, d, e.conj(), b)],
    "gbsv": lambda r, kl, ku, ab, b: [LOST, None, LOST if r[3] else spsolve(_banded(ab[kl:], ku), b)],
    "pbsv": lambda r, ab, b, lower=0: [LOST, LOST if r[2] else spsolve(hermitian_band(ab, lower), b)],
    "pbtrs": lambda r, ab, b, lower=0: [spsolve(((c := _half_band(ab, lower)) @ c.conj().T).tocsc(), b)],
    "syev syevd heev heevd": _eigenproblem,
    "gesdd gesvd": _svd,
    "gemm": lambda r, alpha, a, b, beta=0, c=None, trans_a=0, trans_b=0: _updated(
        alpha * (oriented(a.reshape(len(a), -1), trans_a) @ oriented(b.reshape(len(b), -1), trans_b)), beta, c),
    "gemv": lambda r, alpha, a, x, beta=0, y=None, trans=0: _updated(alpha * (oriented(a, trans) @ x), beta, y),
    "symm": lambda r, alpha, a, b, beta=0, c=None, side=0, lower=0: _updated(
        alpha * _product(symmetric(a, lower), b, side), beta, c),
    "symv": lambda r, alpha, a, x, beta=0, y=None, lower=0: _updated(alpha * (symmetric(a, lower) @ x), beta, y),
    "syrk": lambda r, alpha, a, beta=0, c=None, trans=0, lower=0: _in_triangle(
        _updated(alpha * _product(a, a.T, trans), beta, c), c, lower),
    "trmm": lambda r, alpha, a, b, side=0, lower=0, trans_a=0, diag=0: (
        alpha * _product(oriented(triangle(a, lower, diag), trans_a), b, side)),
    "trsm": lambda r, alpha, a, b, side=0, lower=0, trans_a=0, diag=0: (
        alpha * _product(np.linalg.inv(oriented(triangle(a, lower, diag), trans_a)), b, side)),
    "trmv": lambda r, a, x, lower=0, trans=0, diag=0: oriented(triangle(a, lower, diag), trans) @ x,
    "trsv": lambda r, a, x, lower=0, trans=0, diag=0: solve(oriented(triangle(a, lower, diag), trans), x),
    "ger gerc": lambda r, alpha, x, y, a=None: _updated(alpha * np.outer(x, y.conj()), 1, a),
    "dot dotu": lambda r, x, y, n=None: x.ravel("F")[:n] @ y.ravel("F")[:n],
    "dotc": lambda r, x, y, n=None: np.vdot(x.ravel("F")[:n], y.ravel("F")[:n]),
    "nrm2 znrm2 cnrm2": lambda r, x: np.linalg.norm(x),
    "asum": lambda r, x: abs(x).sum(),
    "axpy": lambda r, x, y, n=None, a=1: np.concatenate([y[: len(x[:n])] + a * x[:n], y[len(x[:n]) :]]),
    "scal": lambda r, a, x: a * x,
    "copy": lambda r, x, y: x,
    "lange": lambda r, norm, a: np.linalg.norm(a, {"1": 1, "O": 1, "I": np.inf}.get(norm.upper()))
        if norm.upper() != "M" else abs(a).max(),
}
# fmt: on
for _names, _model in MODELS.items():
    models(*routines(_names))(_model)
