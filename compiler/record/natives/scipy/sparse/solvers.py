"""`scipy.sparse.linalg`. The real routine solves, and each derivative is one more solve with the same factors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse import linalg
from scipy.sparse.linalg._dsolve import _superlu

from adjoin.compiler.record.equations import Map, arbitrary, followed, linear, lost, opaque, solved, state_of
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.natives.numpy.linalg import eigenpairs, lu_factors, selected, singular_triplets
from adjoin.compiler.record.natives.scipy.sparse.kernels import add_product, rows_of
from adjoin.compiler.record.python.calls import callee
from adjoin.compiler.record.registry import reads, stands_in, unread
from adjoin.compiler.record.state import plain

LARGEST_DENSE = 3000  # rows of a matrix that is made dense for the sake of a derivative
SOLVE = linalg.SuperLU.solve


@unread
def _factoriser(data: Any, rows: Any, columns: Any, n: int) -> Callable[[], Any]:
    triplets = np.array(data[: len(rows)]), (np.array(rows), np.array(columns))
    return functools.cache(lambda: linalg.splu(sparse.csc_array(triplets, (n, n))))


@unread
def _substitutions(factors: Callable[[], Any], dtype: Any, trans: str = "N") -> tuple[Map, Map]:
    """A solve and its adjoint."""

    def solve(how: str, b: Any) -> Any:
        if b.dtype.kind == "c" and dtype.kind != "c":
            return solve(how, b.real) + 1j * solve(how, b.imag)
        return factors().solve(b.astype(dtype), how)

    if trans == "T":
        return functools.partial(solve, "T"), lambda b: solve("N", b.conj()).conj()
    return functools.partial(solve, trans), functools.partial(solve, "H" if trans == "N" else "N")


@stands_in(_superlu.gssv)
def _gssv(n: int, nnz: int, data: Any, indices: Any, indptr: Any, b: Any, csc: int = 0, **keywords: Any) -> Any:
    x, info = plain(_superlu.gssv, n, nnz, data, indices, indptr, b, csc, **keywords)
    if info:
        return lost(x, "this matrix is singular"), info
    i, j = (indices[:nnz], rows_of(indptr)) if csc else (rows_of(indptr), indices[:nnz])
    minus = -np.asarray(b, x.dtype).reshape(x.shape)
    solves = _substitutions(_factoriser(data, i, j, n), data.dtype)
    return solved(x, lambda x: add_product(minus.copy(), i, j, data, x), *solves), info


@stands_in(_superlu.gstrf)
def _gstrf(n: int, nnz: int, data: Any, indices: Any, indptr: Any, **keywords: Any) -> Any:
    factors = plain(_superlu.gstrf, n, nnz, data, indices, indptr, **keywords)
    if keywords.get("ilu"):
        data = lost(data, "the result depends on an incomplete factorisation, which has no rule")
    state_of(factors, indices[:nnz].copy(), rows_of(indptr), data[:nnz].copy())
    return factors


@stands_in(SOLVE)
def _substitute(factors: Any, rhs: Any, trans: str = "N") -> Any:
    if (triplets := state_of(factors)) is factors:
        return opaque(SOLVE, factors, rhs, trans)
    b = np.asarray(rhs)
    x = plain(SOLVE, factors, b, trans)

    def residual(x: Any) -> Any:
        i, j, data = triplets if trans == "N" else (triplets[1], triplets[0], triplets[2])
        return add_product(-b.astype(x.dtype), i, j, data.conj() if trans == "H" else data, x)

    if triplets is None:
        return linear(*_substitutions(lambda: factors, x.dtype, trans), b, x)
    return solved(x, residual, *_substitutions(lambda: factors, x.dtype, trans))


def _factor(name: str, factors: Any) -> Any:
    found, triplets = plain(getattr, factors, name), state_of(factors)
    if triplets is factors or triplets is not None and found.shape[0] > LARGEST_DENSE:
        found.data = lost(found.data, "the factors of this decomposition have no rule")
    elif triplets is not None:
        a, (rows, columns, lower, upper) = np.zeros(found.shape, found.dtype), plain(_parts, factors)
        np.add.at(a, (rows[triplets[0]], columns[triplets[1]]), triplets[2])
        both = lu_factors(a, lower, upper)
        found = type(found)(np.triu(both) if name == "U" else np.tril(both, -1) + np.eye(len(a), dtype=a.dtype))
    return found


def _parts(factors: Any) -> Any:
    return factors.perm_r, factors.perm_c, factors.L.toarray(), factors.U.toarray()


for _name in "LU":
    reads(vars(linalg.SuperLU)[_name])(lambda factors, name=_name: callee(_factor)(name, factors))


@stands_in(linalg.spsolve_triangular)
def _triangular(
    A: Any, b: Any, lower: bool = True, overwrite_A: Any = 0, overwrite_b: Any = 0, unit_diagonal: Any = 0
) -> Any:
    x = plain(linalg.spsolve_triangular, A, b := np.asarray(b), lower, unit_diagonal=unit_diagonal)
    half = sparse.tril(A, -bool(unit_diagonal), "csc") if lower else sparse.triu(A, bool(unit_diagonal), "csc")
    return graft(x, linalg.spsolve(half + sparse.eye_array(len(b)) if unit_diagonal else half, b))


def _frozen(a: Any) -> Any:
    """The solves with a matrix or an operator, or None if it is singular."""
    if not (sparse.issparse(a) or isinstance(a, np.ndarray)):
        a = sparse.hstack([sparse.csc_array((a @ np.eye(1, a.shape[0], k)[0])[:, None]) for k in range(a.shape[0])])
    try:
        factors = linalg.splu(sparse.csc_array(a, dtype=np.result_type(a.dtype, float), copy=True))
    except RuntimeError:
        return None
    pivots = abs(factors.U.diagonal())
    return _substitutions(lambda: factors, factors.U.dtype) if pivots.min() > 1e-13 * np.median(pivots) else None


def _iterative(solver: Any) -> None:
    """One that has not found the only solution is followed step by step."""

    @stands_in(solver)
    def solve(A: Any, b: Any, *args: Any, **keywords: Any) -> Any:
        x, info = plain(solver, A, b := np.asarray(b), *args, **keywords)
        if info or keywords.get("shift") or (solves := plain(_frozen, A)) is None:
            return followed(solver, A, b, *args, **keywords | {"callback": None})
        return solved(x, lambda x: np.asarray(A @ x).ravel() - b.ravel(), *solves), info


for _name in "bicg bicgstab cg cgs gcrotmk gmres lgmres minres qmr tfqmr".split():
    _iterative(getattr(linalg, _name))


def _dense(a: Any) -> Any:
    return a.toarray() if sparse.issparse(a) else a if a is None else np.asarray(a @ np.eye(a.shape[1]))


def _spectral(solver: Any) -> None:
    @stands_in(solver)
    def solve(A: Any, *args: Any, **keywords: Any) -> Any:
        named = plain(inspect.signature(solver).bind, A, *args, **keywords).arguments
        if max(A.shape) > LARGEST_DENSE or named.get("return_singular_vectors") in ("u", "vh"):
            return opaque(solver, A, *args, **keywords)
        found = plain(solver, A, *args, **keywords)
        a, b, is_values = _dense(A), _dense(named.get("M")), type(found) is not tuple
        if solver is linalg.svds and is_values:
            return selected(np.linalg.svd(a, compute_uv=False), None, found)
        if solver is linalg.svds:
            return singular_triplets(a, *found)
        is_hermitian = solver is linalg.eigsh and named.get("mode", "normal") != "buckling"
        w, v = plain(scipy.linalg.eigh if is_hermitian else scipy.linalg.eig, a, b)
        found = selected(*eigenpairs(a, b, w, v, is_hermitian), *([found] if is_values else found))
        return found if is_values else (found[0], arbitrary(found[1], np.eye(len(found[0]), dtype=bool)))


for _solver in (linalg.eigsh, linalg.eigs, linalg.svds):
    _spectral(_solver)


@stands_in(linalg.expm)
def _expm(A: Any) -> Any:
    found = scipy.linalg.expm(_dense(A))
    return sparse.csc_array(found) if isinstance(A, sparse.sparray) else type(A)(found) if sparse.issparse(A) else found
