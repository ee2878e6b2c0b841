"""`scipy.linalg`: the equations of Sylvester, Lyapunov and Riccati."""

from typing import Any

import numpy as np
from scipy import linalg

from adjoin.compiler.library.base.chord import solving
from adjoin.compiler.library.base.core import Routine, allocate, invoke, same_extent
from adjoin.compiler.library.base.matrices import constant, identity_like, inexact
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.products import adjoint, gemm
from adjoin.compiler.library.linalg.solvers import inv, solve
from adjoin.compiler.library.scipy.linalg.schur import on_the_host_only, schur_form, triangular_sylvester
from adjoin.compiler.library.scipy.linalg.systems import handed, matrix, square
from adjoin.runtime.errors import AdjoinError

MISFIT = "the shapes of the matrices do not fit one another"


def _alike(*given: Any) -> Any:
    """Finite matrices of one type, in double precision."""
    matrices = tuple([matrix(np.atleast_2d(inexact(each)), True) for each in given])
    dtype = np.result_type(np.float64, *matrices)
    return tuple([np.asarray(each, dtype) for each in matrices])


def _sylvester_solver(left: Any, right: Any) -> Any:
    """From the Schur forms of `a` and `b`, the function that takes `a @ x + x @ adjoint(b)` to `x`."""
    (t, u), (s, v) = left, right

    def solver(q: Any) -> Any:
        y, failed = triangular_sylvester(t, False, s, True, gemm(gemm(adjoint(u), q), v))
        if failed:
            raise AdjoinError("this matrix equation is singular, so its solution has no derivative")
        return gemm(gemm(u, y), adjoint(v))

    return solver


def _lyapunov_solver(a: Any) -> Any:
    """The function that takes `a @ x + x @ adjoint(a)` to `x`, for a constant `a`."""
    form = schur_form(a)
    return _sylvester_solver(form, form)


def _stein_solver(a: Any) -> Any:
    """Likewise for `x - a @ x @ adjoint(a)`, which Cayley's transform makes a Lyapunov equation."""
    back = inv(constant(a) + identity_like(a))
    continuous = _lyapunov_solver(identity_like(a) - 2 * back)
    return lambda q: continuous(-2 * gemm(gemm(back, q), adjoint(back)))


def _require_shape(a: Any, rows: Any, columns: Any) -> None:
    same_extent(a.shape[0], rows, MISFIT)
    same_extent(a.shape[1], columns, MISFIT)


def _linear(operator: Any, solver: Any, q: Any) -> Any:
    return solving(solver(constant(q)), lambda x: operator(x) - q, solver)


@implements(linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    dtype = np.result_type(inexact(a), inexact(b), inexact(q))
    a, b, q = _alike(a, b, q)
    _require_shape(q, len(square(a)), len(square(b)))
    solver = _sylvester_solver(schur_form(a), schur_form(adjoint(b)))
    return handed(_linear(lambda x: gemm(a, x) + gemm(x, b), solver, q), dtype)


@implements(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    dtype = np.result_type(inexact(a), inexact(q))
    a, q = _alike(a, q)
    _require_shape(q, *square(a).shape)
    return handed(_linear(lambda x: gemm(a, x) + gemm(x, adjoint(a)), _lyapunov_solver(a), q), dtype)


@implements(linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    """Both of SciPy's methods give this solution."""
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError("Unknown solver")
    a, q = _alike(a, q)
    _require_shape(q, *square(a).shape)
    return handed(_linear(lambda x: x - gemm(gemm(a, x), adjoint(a)), _stein_solver(a), q))


def _by_scipy(name: str) -> Routine:
    call = f"x[...] = linalg.{name}(a, b, q, r, e, s, balanced)"
    return Routine(f"scipy_{name}", host=("a, b, q, r, e, s, balanced, x", "from scipy import linalg", call))


CONTINUOUS, DISCRETE = _by_scipy("solve_continuous_are"), _by_scipy("solve_discrete_are")


def _riccati(is_discrete: bool, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any, balanced: Any) -> Any:
    """SciPy finds the solution. The Jacobian of the equation is the Lyapunov operator of the closed loop."""
    on_the_host_only()
    is_standard, shape = e is None, np.atleast_2d(b).shape
    a, b, q, r, e, s = _alike(a, b, q, r, np.eye(shape[0]) if is_standard else e, np.zeros(shape) if s is None else s)
    found = allocate(a.shape, a.dtype)
    problem = tuple([constant(each) for each in (a, b, q, r, e, s)])
    invoke(DISCRETE if is_discrete else CONTINUOUS, (*problem, bool(balanced)), (found,))
    if not is_standard:
        back = inv(e)
        a, q, s = gemm(a, back), gemm(gemm(adjoint(back), q), back), gemm(adjoint(back), s)

    def coupling_and_gain(x: Any) -> Any:
        driven = gemm(x, b)
        coupling = s + (gemm(adjoint(a), driven) if is_discrete else driven)
        return coupling, solve(r + gemm(adjoint(b), driven) if is_discrete else r, adjoint(coupling))

    def residual(x: Any) -> Any:
        drift = gemm(adjoint(a), gemm(x, a)) - x if is_discrete else 2 * gemm(x, a)
        error = drift + q - gemm(*coupling_and_gain(x))
        return (error + adjoint(error)) * (-0.5 if is_discrete else 0.5)

    closed_loop = adjoint(a - gemm(b, coupling_and_gain(found)[1]))
    solver = _stein_solver(closed_loop) if is_discrete else _lyapunov_solver(closed_loop)
    return handed(solving(found, residual, solver))


@implements(linalg.solve_continuous_are)
def solve_continuous_are(a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True) -> Any:
    return _riccati(False, a, b, q, r, e, s, balanced)


@implements(linalg.solve_discrete_are)
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: Any = True) -> Any:
    return _riccati(True, a, b, q, r, e, s, balanced)
