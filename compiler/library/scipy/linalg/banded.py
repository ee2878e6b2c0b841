"""Banded systems, by elimination in plain loops: the work and the tape grow only with the size of the band."""

from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.core import allocate, at, put, static
from adjoin.compiler.library.base.matrices import constant, inexact
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.scipy.linalg.overwriting import used_up, written_over
from adjoin.compiler.library.scipy.linalg.systems import as_rows, checked, from_rows, matrix


def _exchange(a: Any, first: Any, second: Any) -> None:
    one, other = at(a, first), at(a, second)
    put(a, first, other)
    put(a, second, one)


def _pivot(band: Any, x: Any, below: Any, k: Any, rows_end: Any, columns_end: Any) -> None:
    """Bring the largest entry of column k to the diagonal."""
    best = k
    for i in range(k + 1, rows_end):
        if abs(constant(at(band, (i, k - i + below)))) > abs(constant(at(band, (best, k - best + below)))):
            best = i
    if best != k:
        for j in range(k, columns_end):
            _exchange(band, (k, j - k + below), (best, j - best + below))
        for side in range(len(x)):
            _exchange(x, (side, k), (side, best))


def solved(entry: Any, below: Any, above: Any, rows: Any, positive: bool, raises: bool = True) -> Any:
    """`entry(i, j)` is asked for within the band. A `positive` matrix needs no exchanges, which would widen it."""
    n, reach, x = rows.shape[1], above if positive else above + below, rows.copy()
    band = allocate((n, below + reach + 1), x.dtype, True)  # entry (i, j) is at (i, j - i + below)
    for i in range(n):
        for j in range(max(i - below, 0), min(i + above + 1, n)):
            put(band, (i, j - i + below), entry(i, j))
    for k in range(n):
        rows_end, columns_end = min(k + below + 1, n), min(k + reach + 1, n)
        if not positive:
            _pivot(band, x, below, k, rows_end, columns_end)
        pivot = at(band, (k, below))
        if raises and (pivot.real <= 0 if positive else pivot == 0):
            raise np.linalg.LinAlgError("the matrix is not positive definite" if positive else "singular matrix")
        for i in range(k + 1, rows_end):
            factor = -at(band, (i, k - i + below)) / pivot
            for j in range(k + 1, columns_end):
                put(band, (i, j - i + below), factor * at(band, (k, j - k + below)), True)
            for side in range(len(x)):
                put(x, (side, i), factor * at(x, (side, k)), True)
    for side in range(len(x)):
        for k in range(n - 1, -1, -1):
            rest = at(x, (side, k))
            for j in range(k + 1, min(k + reach + 1, n)):
                rest = rest - at(band, (k, j - k + below)) * at(x, (side, j))
            put(x, (side, k), rest / at(band, (k, below)))
    return x


@implements(linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    given = ab
    (below, above), ab, sides = l_and_u, matrix(inexact(ab), check_finite), checked(inexact(b), check_finite)
    if below < 0 or above < 0 or below + above + 1 != len(ab):
        raise ValueError("invalid values for the number of lower and upper diagonals")
    dtype = np.result_type(ab, sides)
    rows = as_rows(sides, ab.shape[1], dtype)
    x = solved(lambda i, j: at(ab, (above + i - j, j)), below, above, rows, False)
    if overwrite_ab and isinstance(given, np.ndarray):  # only three diagonals go to LAPACK without a copy
        used_up(given[above], True, dtype, when=below == 1 and above == 1 and ab.shape[1] > 1)
    return written_over(b, overwrite_b, from_rows(x, sides, dtype))


@implements(linalg.solveh_banded)
def solveh_banded(
    ab: Any, b: Any, overwrite_ab: Any = False, overwrite_b: Any = False, lower: Any = False, check_finite: Any = True
) -> Any:
    given = ab
    ab, sides, is_lower = matrix(ab, check_finite), checked(b, check_finite), bool(static(lower))
    if len(ab) == 0:
        raise ValueError("the band has no diagonal")
    dtype, width = np.result_type(ab, sides), len(ab) - 1

    def entry(i: Any, j: Any) -> Any:
        x = at(ab, (abs(i - j), min(i, j)) if is_lower else (width - abs(i - j), max(i, j)))
        return x if ab.dtype.kind == "f" else x.real + 1j * (x.imag * np.sign(i - j if is_lower else j - i))

    x = solved(entry, width, width, as_rows(sides, ab.shape[1], dtype), True)
    if overwrite_ab and isinstance(given, np.ndarray):  # two diagonals go to LAPACK as rows, and others as a matrix
        used_up(given[0], True, dtype, when=width == 1)
        used_up(given, True, dtype, when=width != 1)
    return written_over(b, overwrite_b, from_rows(x, sides, dtype))
