"""`scipy.sparse.linalg`. SciPy solves on the host, and each derivative is one more solve with the same matrix."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import linalg

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import (
    Routine,
    allocate,
    at,
    build,
    has_extent,
    invoke,
    is_static,
    on_device,
    refuse,
    same_extent,
    static,
)
from adjoin.compiler.library.base.matrices import chained, constant, inexact, plus, tied, zero_rows_kept
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.sparse import triplets
from adjoin.compiler.library.scipy.sparse.construction import as_sparse
from adjoin.compiler.library.scipy.sparse.matrix import SparseMatrix
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.sparse import METHODS, ORDERINGS, SINGULAR
from adjoin.runtime.structures import stop_gradient

MISALIGNED = "the right-hand side does not match the matrix"


def _solve(data: Any, row: Any, col: Any, b: Any, transposed: Any, *how: Any) -> Any:
    """A solve in a derivative, for each row of `b`. A row of zeros stays one, even if the matrix is singular.

    `how` has the ordering of a direct solve, or else the preconditioner's triplets, the method and the first `info`.
    """
    x = allocate(b.shape, b.dtype)
    invoke(SOLVE if len(how) == 1 else REFINE, (data, row, col, b, transposed, *how), (x,))
    return zero_rows_kept(x, b)


def _oriented(inputs: Any) -> Any:
    _, row, col, _, transposed = inputs[:5]
    return np.where(transposed, col, row), np.where(transposed, row, col)


def _series(inputs: Any, outputs: Any) -> Any:
    (data, row, col, b, transposed), (i, j), change = inputs[0][:5], _oriented(inputs[0]), inputs[-1][3]
    for given, found in zip(inputs[1:], outputs[::-1]):
        if given[0] is not None:
            change = plus(change, -triplets.times(given[0], i, j, b.shape[1], found[0].T, chained).T)
    return (None if change is None else _solve(data, row, col, change, transposed, *inputs[0][5:10]),)


def _jvp(inputs: Any, outputs: Any, tangents: Any) -> Any:
    return _series((inputs, tangents), (outputs,))


def _vjp(inputs: Any, outputs: Any, cotangents: Any, wanted: Any) -> Any:
    (data, row, col, _, transposed), (i, j), x = inputs[:5], _oriented(inputs), outputs[0]
    d_b = _solve(data, row, col, cotangents[0].conj(), not transposed, *inputs[5:10]).conj()
    d_data = None
    if wanted[0]:

        def term(k: Any) -> Any:
            return chained(at(d_b, (k[0], at(i, k[1:]))), at(x, (k[0], at(j, k[1:]))).conj())

        d_data = -build((len(x), len(i)), term).sum(axis=0)
    return (d_data, None, None, d_b if wanted[3] else None) + (None,) * (len(inputs) - 4)


def _host(parameters: str, line: str) -> tuple[str, ...]:
    return f"data, row, col, {parameters}", "from adjoin.runtime import sparse", line


SOLVE = Routine(
    "sparse_solve",
    _jvp,
    _vjp,
    _host("b, transposed, ordering, x", "return sparse.substitute((data, row, col), b, transposed, ordering, x)"),
    returns=(bool,),
    series=_series,
)
REFINE = Routine(
    "solve_for_derivative",
    _jvp,
    _vjp,
    _host(
        "b, transposed, m_data, m_row, m_col, method, info, x",
        "sparse.refine((data, row, col), (m_data, m_row, m_col), method, info, b, transposed, x)",
    ),
    series=_series,
)
ITERATE = Routine(
    "iterate",
    host=_host(
        "m_data, m_row, m_col, method, b, x0, rtol, atol, maxiter, restart, x",
        "return sparse.iterate((data, row, col), (m_data, m_row, m_col), method, b, x0, x, rtol=rtol, atol=atol, "
        "maxiter=maxiter, restart=restart)",
    ),
    returns=(np.int64,),
)
ITERATED = Routine("tie", _jvp, _vjp, series=_series)
IS_SINGULAR = Routine(
    "factorise",
    host=_host("n, ordering", "return sparse.factors((data, row, col), n, ordering) is None"),
    returns=(bool,),
)


def _square(a: Any) -> Any:
    if on_device():
        refuse("sparse solvers run on the CPU only", 'Use backend="cpu", or a dense solver.')
    a = as_sparse(a)
    if a.shape[0] != a.shape[1]:
        raise ValueError("matrix must be square")
    return a


def _right_side(b: Any, n: Any) -> Any:
    if isinstance(b, Model):
        refuse("the right-hand side must be an array", "Convert it with .toarray() or np.asarray.")
    b = np.asarray(b)
    if b.ndim not in (1, 2):
        raise ValueError(MISALIGNED)
    same_extent(n, len(b), MISALIGNED)
    return b


def _by_columns(data: Any, row: Any, col: Any, b: Any, transposed: bool, ordering: int) -> Any:
    """The solution, and whether the matrix is singular."""
    rows = np.asarray(b[None] if b.ndim == 1 else b.T, data.dtype)
    x = allocate(rows.shape, rows.dtype)
    (singular,) = invoke(SOLVE, (data, row, col, rows, transposed, ordering), (x,))
    return x[0].copy() if b.ndim == 1 else x.copy().T, singular


def _ordering(permc_spec: Any) -> int:
    """It changes only the rounding, but that decides whether a matrix is found singular."""
    name = ORDERINGS[0] if permc_spec is None else static(permc_spec).upper()
    only("permc_spec", name, *ORDERINGS)
    return ORDERINGS.index(name)


@implements(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    a = _square(A)
    b, data = _right_side(b, a.shape[0]), inexact(a._data)
    b = b[:, 0] if b.ndim == 2 and _is_column(b) else b
    by_rows = is_static(a._format) and a._format == "csr"  # SciPy then factorises the transpose
    row, col = (a._col, a._row) if by_rows else (a._row, a._col)
    x, singular = _by_columns(np.asarray(data, np.result_type(data, b)), row, col, b, by_rows, _ordering(permc_spec))
    if singular:
        warnings.warn(SINGULAR, linalg.MatrixRankWarning, stacklevel=2)
    return x


def _is_column(b: Any) -> Any:
    """SciPy gives a vector for one column, and a rank must be known at compile time."""
    if (known := has_extent(b.shape[1], 1)) is None and b.shape[1] == 1:
        raise AdjoinError("spsolve is given one column, where the number of columns is known only at run time")
    return bool(known)


class SuperLU(Model):
    def __init__(self, a: Any, ordering: int) -> None:
        self._ordering = ordering
        self._data, self._row, self._col, self.shape = inexact(a._data).copy(), a._row, a._col, a.shape
        (singular,) = invoke(IS_SINGULAR, (constant(self._data), self._row, self._col, a.shape[0], ordering), ())
        if singular:
            raise RuntimeError("Factor is exactly singular")

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        only("trans", trans, "N", "T", "H")
        b = _right_side(rhs, self.shape[0])
        if not np.can_cast(b.dtype, self._data.dtype):
            raise TypeError("Cannot cast the right-hand side to the type of the matrix")
        if trans == "H":
            return self.solve(b.conj(), "T").conj()
        return _by_columns(self._data, self._row, self._col, b, trans == "T", self._ordering)[0]


@implements(linalg.splu)
def splu(A: Any, permc_spec: Any = None) -> Any:
    return SuperLU(_square(A), _ordering(permc_spec))


@implements(linalg.factorized)
def factorized(A: Any) -> Any:
    return splu(A).solve


def _iterative(name: str, A: Any, b: Any, x0: Any, M: Any, rtol: Any, atol: Any, maxiter: Any, restart: Any) -> Any:
    a, method = _square(A), METHODS.index(name)
    b, n = _right_side(b, a.shape[0]), a.shape[0]
    dtype = np.result_type(inexact(a._data), b)
    if rtol < 0 or atol is not None and atol < 0:
        raise ValueError("a tolerance must not be negative")
    m = SparseMatrix((np.zeros(0), np.zeros(0, int), np.zeros(0, int)), a.shape, "", True) if M is None else _square(M)
    same_extent(n, m.shape[0], "matrix and preconditioner have different shapes")
    data, b, how = np.asarray(a._data, dtype), np.asarray(b, dtype).reshape(n), (constant(m._data), m._row, m._col)
    start = np.zeros(0, dtype) if x0 is None else constant(np.asarray(x0, dtype).reshape(n))
    limits = stop_gradient(tuple([-1 if each is None else each for each in (rtol, atol, maxiter, restart)]))
    x = allocate((n,), dtype)
    (info,) = invoke(ITERATE, (constant(data), a._row, a._col, *how, method, constant(b), start, *limits), (x,))
    return tied(ITERATED, (data, a._row, a._col, b[None], False, *how, method, info), x[None])[0].copy(), int(info)


def _plain_method(name: str) -> Any:
    def method(
        A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, atol: Any = 0.0, maxiter: Any = None, M: Any = None
    ) -> Any:
        return _iterative(name, A, b, x0, M, rtol, atol, maxiter, None)

    return method


implements(linalg.cg)(_plain_method("cg"))
implements(linalg.bicgstab)(_plain_method("bicgstab"))


@implements(linalg.gmres)
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    return _iterative("gmres", A, b, x0, M, rtol, atol, maxiter, restart)


@implements(linalg.minres)
def minres(A: Any, b: Any, x0: Any = None, *, rtol: Any = 1e-5, maxiter: Any = None, M: Any = None) -> Any:
    return _iterative("minres", A, b, x0, M, rtol, None, maxiter, None)
