"""Sparse linear systems, solved by SciPy on the host. A matrix comes as triplets, and each right-hand side is a row."""

import collections
import hashlib
import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from adjoin.runtime.sparsity import colouring

Array = np.ndarray[Any, Any]
Triplets = tuple[Array, Array, Array]
METHODS = "cg", "bicgstab", "gmres", "minres"
ORDERINGS = "COLAMD", "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A"
SINGULAR = "Matrix is exactly singular"
TIGHT, LOOSE = 1e-12, 1e-9  # the relative residual that a derivative asks for, and the one that it accepts

# Compiled code cannot hold SuperLU's objects, so the latest are found again by their matrices. A time loop, the
# reverse sweep and each direction of a batch then share one factorisation.
_recent = collections.deque[tuple[tuple[Any, ...], Any]](maxlen=4)
_colourings = collections.deque[tuple[tuple[int, bytes], Array]](maxlen=32)  # a time loop meets its patterns again


def _matrix(entries: Triplets, n: int) -> Any:
    matrix = sp.csc_array((entries[0], entries[1:]), shape=(n, n))
    matrix.eliminate_zeros()
    return matrix


def factors(entries: Triplets, n: int, ordering: int = 0) -> Any:
    """The LU factors, or None if the matrix is singular."""
    key = n, ordering, entries[0].dtype, *(each.tobytes() for each in entries)
    for known, found in reversed(tuple(_recent)):
        if known == key:
            return found
    try:
        found = linalg.splu(_matrix(entries, n), ORDERINGS[ordering])
    except RuntimeError:
        found = None
    _recent.append((key, found))
    return found


def substitute(entries: Triplets, b: Array, transposed: bool, ordering: int, x: Array) -> bool:
    """Whether the matrix is singular. The solution is then NaN."""
    lu = factors(entries, b.shape[1], ordering)
    x[...] = np.nan if lu is None else lu.solve(b.T, "T" if transposed else "N").T
    return lu is None


def solve(entries: Triplets, b: Array, transposed: bool, x: Array) -> None:
    if substitute(entries, b, transposed, 0, x):
        warnings.warn(SINGULAR, linalg.MatrixRankWarning, stacklevel=2)


def iterate(
    entries: Triplets, inverse: Triplets, method: int, b: Array, x0: Array, x: Array, **options: float
) -> np.int64:
    """What SciPy's method gives, and its `info`. An empty `x0` or `inverse`, or a negative option, is not given."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value >= 0}
    given["M"] = _matrix(inverse, len(b)) if len(inverse[0]) else None
    x[...], info = getattr(linalg, METHODS[method])(_matrix(entries, len(b)), b, x0 if len(x0) else None, **given)
    return np.int64(info)


def refine(entries: Triplets, inverse: Triplets, method: int, info: int, b: Array, transposed: bool, x: Array) -> None:
    """A solve for the derivative of an iterative one, whose `info` is given. Where the method stalls, LU takes over."""
    n, run = b.shape[1], getattr(linalg, METHODS[method])
    a, m = (_matrix(each, n).T if transposed else _matrix(each, n) for each in (entries, inverse))
    for k, size in enumerate(np.linalg.norm(b, axis=1)):
        if size == 0:
            x[k] = 0
        elif info != 0:
            warnings.warn(f"{METHODS[method]} did not converge, so its derivative is NaN", RuntimeWarning, stacklevel=2)
            x[k] = np.nan
        else:
            with np.errstate(all="ignore"):
                x[k] = size * run(a, b[k] / size, rtol=TIGHT, M=m if m.nnz else None, maxiter=n + 100)[0]
            if not np.linalg.norm(a @ x[k] - b[k]) <= LOOSE * size:
                solve(entries, b[k : k + 1], transposed, x[k : k + 1])


def coloured(rows: Array, columns: Array, count: int) -> tuple[Array, Array, Array]:
    """For a pattern's entries: a colour for each column, the entries by colour, and where each one starts."""
    key = count, hashlib.sha256(rows.tobytes() + columns.tobytes()).digest()
    colours = next((found for known, found in tuple(_colourings) if known == key), None)
    if colours is None:
        lengths = np.bincount(rows)
        if 2 * lengths.max(initial=0) > count:  # a row is nearly full, so there is little to gain
            colours = np.arange(count)
        else:
            pattern = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), (len(lengths), count))
            colours = colouring.of_columns(pattern)
        _colourings.append((key, colours))
    lanes = colours[columns]
    return colours, np.argsort(lanes, kind="stable"), np.append(0, np.cumsum(np.bincount(lanes, minlength=count)))
