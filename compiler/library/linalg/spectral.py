"""Eigenvalues and eigenvectors.

Where eigenvalues are repeated, their vectors have no derivative: a result that depends on them gets NaN or infinity.
"""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, EigResult

from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    invoke,
    primitive,
    static,
)
from adjoin.compiler.library.base.matrices import (
    as_square,
    constant,
    diagonal,
    hermitian,
    identity_like,
    imaginary_part,
    in_double,
    inexact,
    plus,
    quotient,
    real_part,
    real_type,
    tied,
)
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import adjoint, gemm
from adjoin.compiler.library.linalg.solvers import factorise, solve_rows

DIVERGED = "Eigenvalues did not converge"


def over_gaps(a: Any, values: Any) -> Any:
    """`a[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""

    def element(i: Index) -> Any:
        gap = at(values, (*i[:-2], i[-1])) - at(values, i[:-1])
        return quotient(primitive("select", i[-2] == i[-1], 0, at(a, i)), gap)

    return build(a.shape, element)


def _real_entries(vectors: Any, rows: Any) -> Any:
    """A mask of the entry of each eigenvector that LAPACK makes real, which fixes its phase."""
    return build(vectors.shape, lambda i: i[-2] == rows(i))


def _column_sums(a: Any) -> Any:
    return np.sum(a, axis=-2, keepdims=True)


def _in_phase(v: Any, d_v: Any, real: Any) -> Any:
    """The tangent, turned so that the real entries stay real."""
    return d_v - 1j * v * quotient(_column_sums(real * imaginary_part(d_v)), _column_sums(real * real_part(v)))


def _in_phase_transposed(v: Any, d_v: Any, real: Any) -> Any:
    return d_v + 1j * (real * quotient(_column_sums(imaginary_part(d_v.conj() * v)), _column_sums(real * real_part(v))))


def _end_entries(v: Any, upper: Any) -> Any:
    return _real_entries(v, lambda i: int(upper) * (v.shape[-1] - 1))


def _eigh_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    w, v = outputs[0], outputs[1].mT
    moved = gemm(tangents[0], v)
    d_v = gemm(v, over_gaps(gemm(adjoint(v), moved), w))
    if v.dtype.kind == "c":
        d_v = _in_phase(v, d_v, _end_entries(v, inputs[1]))
    return np.sum(real_part(v.conj() * moved), axis=-2), d_v.mT, None


def _eigh_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    w, v, (d_w, d_rows) = outputs[0], outputs[1].mT, cotangents[:2]
    left = None if d_w is None else v * d_w[..., None, :]
    if d_rows is not None:
        d_v = _in_phase_transposed(v, d_rows.mT, _end_entries(v, inputs[1])) if v.dtype.kind == "c" else d_rows.mT
        left = plus(left, gemm(v, over_gaps(gemm(adjoint(v), d_v), w)))
    return gemm(left, adjoint(v)), None


SYEVD = Routine("syevd", _eigh_jvp, _eigh_vjp, returns=(bool,))


@implements(np.linalg.eigh, c_ordered=True)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    a, upper = inexact(as_square(a)), static(UPLO.upper() == "U")
    read = hermitian(in_double(adjoint(a) if upper else a))
    values, rows = allocate(a.shape[:-1], np.float64), allocate(a.shape, read.dtype)
    (failed,) = invoke(SYEVD, (read, upper), (values, rows))
    if failed:
        raise np.linalg.LinAlgError(DIVERGED)
    return EighResult(np.asarray(values, real_type(a)), np.array(rows.mT, a.dtype, order="C"))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return eigh(a, UPLO)[0]


def _largest_entries(v: Any) -> Any:
    rows = np.argmax(np.abs(v), axis=-2)
    return _real_entries(v, lambda i: at(rows, (*i[:-2], i[-1])))


def _eig_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    w, v = outputs[0][..., 0, :], outputs[0][..., 1:, :]
    inner = solve_rows(v, gemm(tangents[0], v).mT, factorise(v)[0]).mT
    d_v = gemm(v, over_gaps(inner, w))
    d_v = _in_phase(v, d_v - v * _column_sums(real_part(v.conj() * d_v)), _largest_entries(v))
    return (_joined(diagonal(inner), d_v),)


def _eig_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    w, v = outputs[0][..., 0, :], outputs[0][..., 1:, :]
    d_v = _in_phase_transposed(v, cotangents[0][..., 1:, :], _largest_entries(v))
    d_v = d_v - v * _column_sums(real_part(v.conj() * d_v))
    inner = over_gaps(gemm(adjoint(v), d_v), w.conj()) + identity_like(v) * cotangents[0][..., :1, :]
    return adjoint(solve_rows(v.mT, gemm(v, adjoint(inner)), factorise(v)[0], True)), None


GEEV, EIG = Routine("geev", returns=(bool,)), Routine("tie", _eig_jvp, _eig_vjp)


def _joined(w: Any, v: Any) -> Any:
    """One array, with the eigenvalues above their vectors."""
    both = allocate((*w.shape[:-1], w.shape[-1] + 1, w.shape[-1]), w.dtype)
    both[..., 0, :], both[..., 1:, :] = w, v
    return both


def _unpacked(parts: Any, rows: Any) -> Any:
    """Complex eigenvalues and eigenvectors from LAPACK's real form."""

    def entry(i: Index) -> Any:
        stack, k, j = i[:-2], i[-2], i[-1]
        side = at(parts, (*stack, 1, j))
        first = max(j - int(side < 0), 0)
        second = min(first + 1, rows.shape[-1] - 1)
        return at(rows, (*stack, first, k)) + 1j * (np.sign(side) * at(rows, (*stack, second, k)))

    return parts[..., 0, :] + 1j * parts[..., 1, :], build(rows.shape, entry)


def complex_eig(a: Any) -> Any:
    """The eigenvalues and eigenvectors as complex arrays, and whether they and the matrices are all real."""
    a = inexact(as_square(a))
    if not np.all(np.isfinite(a)):
        raise np.linalg.LinAlgError("Array must not contain infs or NaNs")
    a, dtype, is_real = in_double(a), np.result_type(a, np.complex64), a.dtype.kind == "f"
    parts, rows = allocate((*a.shape[:-2], 1 + is_real, a.shape[-1]), a.dtype), allocate(a.shape, a.dtype)
    (failed,) = invoke(GEEV, (constant(a),), (parts, rows))
    if failed:
        raise np.linalg.LinAlgError(DIVERGED)
    found = _joined(*(_unpacked(parts, rows) if is_real else (parts[..., 0, :], rows.mT)))
    both = tied(EIG, (np.asarray(a, found.dtype),), found)
    return both[..., 0, :].astype(dtype), both[..., 1:, :].astype(dtype), is_real and not np.any(parts[..., 1, :])


@implements(np.linalg.eig, c_ordered=True)
def eig(a: Any) -> Any:
    w, v, is_real = complex_eig(a)
    return EigResult(real_part(w), real_part(v)) if is_real else EigResult(w, v)


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    w, _, is_real = complex_eig(a)
    return real_part(w) if is_real else w
