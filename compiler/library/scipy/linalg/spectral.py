"""`scipy.linalg`: eigenproblems, orthogonal factorisations and what is computed from them."""

from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import Index, Routine, allocate, invoke, is_c_ordered, on_device, refuse, static
from adjoin.compiler.library.base.matrices import constant, in_double, inexact, real_type
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.spectral import complex_eig
from adjoin.compiler.library.scipy.linalg.overwriting import used_up
from adjoin.compiler.library.scipy.linalg.systems import checked, from_triangle, handed, matrix, square, substituted


def asking(name: str, arrays: str, call: str) -> Routine:
    lines = "from scipy import linalg", "chosen = None if first < 0 else (first, last)", f"v[...] = linalg.{call}[1]"
    return Routine(name, host=(f"{arrays}, first, last, v", *lines))


STANDARD = asking("scipy_eigh", "a, lower", "eigh(a, lower=lower, subset_by_index=chosen)")
GENERALISED = asking("scipy_eigh_pair", "a, b, lower", "eigh(a, b, lower=lower, subset_by_index=chosen)")


def signed(v: Any, routine: Routine, problem: Index, subset: Any) -> Any:
    """Eigenvectors with SciPy's signs. Each of its drivers has others, so the only way to know them is to ask it."""
    if on_device():
        return v
    theirs, (first, last) = allocate(v.shape, v.dtype), (-1, -1) if subset is None else subset
    invoke(routine, (*problem, int(first), int(last)), (theirs,))
    return v * np.where(np.sum(constant(v).conj() * theirs, axis=0).real < 0, -1.0, 1.0)


def chosen(w: Any, v: Any, subset: Any) -> Any:
    if subset is None:
        return w, v
    first, last = subset
    if not 0 <= first <= last < len(w):
        raise ValueError("Requested eigenvalue indices are not valid.")
    return w[first : last + 1], v[:, first : last + 1]


@implements(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    first, second = square(matrix(a, check_finite)), None if b is None else square(matrix(b, check_finite))
    dtype = first.dtype if b is None else np.result_type(first, second)
    result = _eigh(first, second, dtype, bool(static(lower)), eigvals_only, subset_by_index)
    used_up(a, overwrite_a, dtype)
    used_up(b, overwrite_b, dtype)
    return result


def _eigh(a: Any, b: Any, dtype: Any, lower: bool, eigvals_only: Any, subset_by_index: Any) -> Any:
    reduced = from_triangle(in_double(np.asarray(a, dtype)), lower)
    if b is not None:
        if len(a) != len(b):
            raise ValueError("wrong b dimensions")
        factor = np.linalg.cholesky(from_triangle(np.asarray(b, reduced.dtype), lower))
        reduced = substituted(factor, substituted(factor, reduced.T).T.conj()).T
    w, v = chosen(*np.linalg.eigh(reduced, "L" if lower else "U"), subset_by_index)
    w = w.astype(np.finfo(dtype).dtype)
    if static(eigvals_only):
        return w
    if b is None:
        return w, handed(signed(v, STANDARD, (constant(a), lower), subset_by_index), dtype)
    v = substituted(factor, v.T.conj(), True).T.conj()
    return w, handed(signed(v, GENERALISED, (constant(a), constant(b), lower), subset_by_index), dtype)


@implements(linalg.eigvalsh)
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        overwrite_a=overwrite_a,
        overwrite_b=overwrite_b,
        check_finite=check_finite,
        subset_by_index=subset_by_index,
    )


@implements(linalg.eig)
def eig(a: Any, *, right: Any = True, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    """Unlike NumPy's, the eigenvalues are complex even where the vectors are real."""
    read = square(checked(a, check_finite))
    w, v, is_real = complex_eig(read)
    used_up(a, overwrite_a, read.dtype)
    if not static(right):
        return w
    return w, handed(v.real) if is_real else handed(v)


@implements(linalg.eigvals)
def eigvals(a: Any, *, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return eig(a, right=False, overwrite_a=overwrite_a, check_finite=check_finite)


@implements(linalg.qr)
def qr(a: Any, overwrite_a: Any = False, *, mode: Any = "full", check_finite: Any = True) -> Any:
    only("mode", mode, "full", "economic", "r")
    read = matrix(a, check_finite)
    q, r = np.linalg.qr(read, "complete" if mode == "full" else "reduced")
    used_up(a, overwrite_a, r.dtype)
    return (handed(np.pad(r, ((0, len(q) - len(r)), (0, 0)))),) if mode == "r" else (handed(q), handed(r))


@implements(linalg.svd)
def svd(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    if not static(compute_uv):
        return svdvals(a, overwrite_a, check_finite)
    u, s, vh = np.linalg.svd(checked(a, check_finite), full_matrices)
    used_up(a, overwrite_a, s.dtype)
    return handed(u), s, handed(vh)


@implements(linalg.svdvals)
def svdvals(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    s = np.linalg.svdvals(checked(a, check_finite))
    used_up(a, overwrite_a, s.dtype)
    return s


@implements(linalg.pinv)
def pinv(a: Any, *, rtol: Any = None, check_finite: Any = True) -> Any:
    if rtol is not None and rtol < 0:
        raise ValueError("atol and rtol values must be positive.")
    return handed(np.linalg.pinv(checked(a, check_finite), rtol=rtol))


@implements(linalg.lstsq)
def lstsq(
    a: Any, b: Any, cond: Any = None, overwrite_a: Any = False, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    a, b = matrix(a, check_finite), checked(b, check_finite)
    if b.ndim > 2:
        refuse("lstsq is not supported for stacks of right-hand sides", "Call it in a loop.")
    ratio = float(np.finfo(np.result_type(a, b)).eps) if cond is None else cond
    x, squares, rank, s = np.linalg.lstsq(a, b, ratio)
    x, rank = handed(x), int(rank)
    # For a vector, the residue is a number or an empty array, depending on the rank. So it is refused if it is read.
    return (x, squares[0], rank, s) if b.ndim == 1 and len(squares) == 1 else (x, squares, rank, s)


def _scaled_length(a: Any, check_finite: Any) -> Any:
    """As BLAS has it: a power of two keeps the squares in range, and changes no digit."""
    wide = in_double(a)
    squares = np.sum(np.real(wide * np.conj(wide)))
    if 2.0**-800 < constant(squares) < 2.0**800:
        length = np.sqrt(squares)
    else:
        checked(a, check_finite)
        factor = 2.0**600 if constant(squares) < 1 else 2.0**-600
        length = np.linalg.norm(wide * factor) / factor
    return real_type(a).type(length)


@implements(linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: Any = False, check_finite: Any = True) -> Any:
    a = inexact(a)
    if a.ndim == 1 and axis is None and not static(keepdims) and (ord is None or ord == 2):
        return float(_scaled_length(a, check_finite))
    a = checked(a, check_finite)
    if a.ndim == 2 and axis is None and not static(keepdims) and static(ord) in (1, np.inf) and is_c_ordered(a):
        return float(np.linalg.norm(a, ord))  # SciPy asks LAPACK, and so has Python's type
    return np.linalg.norm(a, ord, axis, keepdims)
