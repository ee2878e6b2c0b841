"""Eigenproblems of symmetric tridiagonal matrices.

A few eigenpairs come from SciPy, and their derivatives from banded solves, so the work is linear in the size.
"""

from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import Routine, allocate, at, highest_order, invoke, on_device, refuse, static
from adjoin.compiler.library.base.matrices import constant, in_double, plus
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import gemm
from adjoin.compiler.library.linalg.spectral import over_gaps
from adjoin.compiler.library.scipy.linalg.banded import solved
from adjoin.compiler.library.scipy.linalg.spectral import asking, chosen, signed
from adjoin.compiler.library.scipy.linalg.systems import checked, handed

SIGNS = asking("scipy_eigh_tridiagonal", "d, e", "eigh_tridiagonal(d, e, False, 'i' if chosen else 'a', chosen)")


def _times(d: Any, e: Any, rows: Any) -> Any:
    """The matrix times each row, where None is zero."""
    product = np.zeros(rows.shape) if d is None else d * rows
    if e is not None:
        product[:, :-1] += e * rows[:, 1:]
        product[:, 1:] += e * rows[:, :-1]
    return product


def _across(rows: Any, vectors: Any) -> Any:
    """Each row without its parts along the vectors."""
    return rows - gemm(gemm(rows, vectors.T), vectors)


def _resolved(d: Any, e: Any, values: Any, vectors: Any, rows: Any) -> Any:
    """The pseudoinverse of `value - matrix` times each row.

    Along the known vectors it divides by the gaps. Across them it is Nelson's method: the singular system becomes
    regular when the entry in which its eigenvector is largest is held at zero.
    """
    sides, result = _across(rows, vectors), allocate(rows.shape, np.float64)
    for k in range(len(values)):
        held = np.argmax(np.abs(constant(vectors[k])))

        def entry(i: Any, j: Any, k: Any = k, held: Any = held) -> Any:
            if i == held or j == held:
                return np.float64(i == j)
            return at(values, (k,)) - at(d, (i,)) if i == j else -at(e, (min(i, j),))

        sides[k, held] = 0
        result[k] = solved(entry, 1, 1, sides[k : k + 1], False, raises=False)[0]
    return _across(result, vectors) + gemm(over_gaps(gemm(vectors, rows.T), values).T, vectors)


def _pairs_jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    (d, e), (values, vectors) = inputs[:2], outputs
    moved = _times(tangents[0], tangents[1], vectors)
    return np.sum(moved * vectors, axis=1), _resolved(d, e, values, vectors, moved)


def _pairs_vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (d, e), (values, vectors), (d_values, d_vectors) = inputs[:2], outputs, cotangents
    left = None if d_values is None else vectors * d_values[:, None]
    left = plus(left, None if d_vectors is None else _resolved(d, e, values, vectors, d_vectors))
    d_e = np.sum(left[:, :-1] * vectors[:, 1:] + left[:, 1:] * vectors[:, :-1], axis=0)
    return np.sum(left * vectors, axis=0), d_e, None, None


PAIRS = Routine(
    "tridiagonal_pairs",
    _pairs_jvp,
    _pairs_vjp,
    (
        "d, e, first, last, values, rows",
        "from scipy import linalg",
        "values[:], rows.T[:] = linalg.eigh_tridiagonal(d, e, False, 'a' if first < 0 else 'i', (first, last), False)",
    ),
)


def _pairs(d: Any, e: Any, subset: Any) -> Any:
    first, last = (-1, -1) if subset is None else subset
    if subset is not None and not 0 <= first <= last < len(d):
        raise ValueError("select_range out of bounds")
    count = len(d) if subset is None else max(last - first + 1, 0)
    values, rows = allocate((count,), np.float64), allocate((count, len(d)), np.float64)
    invoke(PAIRS, (in_double(d), in_double(e), int(first), int(last)), (values, rows))
    return values, rows.T


@implements(linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: Any = False, select: Any = "a", select_range: Any = None, check_finite: Any = True
) -> Any:
    only("select", select, "a", "i")
    d, e, subset = checked(d, check_finite), checked(e, check_finite), select_range if select == "i" else None
    dtype = np.result_type(d, e)
    if dtype.kind == "c":
        raise TypeError("Only real arrays currently supported")
    if d.ndim != 1 or e.ndim != 1:
        refuse("eigh_tridiagonal is supported for one matrix at a time", "Call it in a loop.")
    if len(d) != len(e) + 1 or select == "i" and subset is None:
        raise ValueError("d must have one more element than e, and a selection needs a range")
    # The derivatives of all the vectors are cubic work in any case.
    is_dense = on_device() or subset is None and (not static(eigvals_only) or highest_order() > 1)
    w, v = chosen(*np.linalg.eigh(np.diag(d) + np.diag(e, -1)), subset) if is_dense else _pairs(d, e, subset)
    if static(eigvals_only):
        return w.astype(dtype)
    if is_dense or dtype != np.float64:
        v = signed(v, SIGNS, (constant(d), constant(e)), subset)
    return w.astype(dtype), handed(v, dtype)


@implements(linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(d: Any, e: Any, select: Any = "a", select_range: Any = None, check_finite: Any = True) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)
