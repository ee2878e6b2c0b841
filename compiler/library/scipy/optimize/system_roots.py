"""The root finders of `scipy.optimize` for several unknowns."""

import warnings
from typing import Any

import numpy as np
from scipy import optimize

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import refuse, static
from adjoin.compiler.library.base.matrices import plain
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.linalg.implicit import largest, system_root
from adjoin.compiler.library.scipy.optimize import powell
from adjoin.compiler.library.scipy.optimize.common import Report, as_arguments, fixed_root, real
from adjoin.runtime.structures import stop_gradient

XTOL = 1.49012e-8
SOLVED, UNSOLVED = "The solution converged.", "The iteration did not converge."


class SolverOutput(Report):
    def __init__(self, residual: Any) -> None:
        self.fvec = residual


class OptimizeResult(Report):
    def __init__(self, x: Any, residual: Any, status: Any) -> None:
        self.x, self.fun, self.status, self.success = x, residual, status, status == powell.CONVERGED
        self.message = SOLVED if self.success else UNSOLVED


def _hybr(
    func: Any,
    fprime: Any,
    x0: Any,
    args: Any,
    col_deriv: Any = 0,
    xtol: Any = XTOL,
    maxfev: Any = 0,
    eps: Any = None,
    factor: Any = 100,
) -> Any:
    """The root, the status, and the function on vectors."""
    start = stop_gradient(real(x0).flatten())
    n, noise, factor = len(start), stop_gradient(0.0 if eps is None else eps), stop_gradient(factor)

    def f(x: Any) -> Any:
        value = real(func(x.copy(), *args)).flatten()
        if len(value) != n:
            raise TypeError("there is a mismatch between the input and output shape of the function")
        return value.reshape(n)

    def probe(x: Any) -> Any:
        return stop_gradient(f(x))

    def jacobian(x: Any, value: Any) -> Any:
        if fprime is None:
            return powell.differences(probe, x, value, noise)
        slopes = stop_gradient(real(fprime(x.copy(), *args))).reshape(n, n)
        return slopes.T if static(col_deriv) else slopes

    if n == 0 or xtol < 0 or factor <= 0 or maxfev < 0:
        raise TypeError("Improper input parameters were entered.")
    cost, usual = (n, 200) if fprime is None else (0, 100)
    x, status = powell.hybrid(probe, jacobian, cost, start, xtol, maxfev if maxfev else usual * (n + 1), factor)
    reach = stop_gradient(xtol) * largest(x)
    return system_root(f, x, status == powell.CONVERGED, reach, is_dense=True), status, f


@implements(optimize.fsolve)
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = XTOL,
    maxfev: Any = 0,
    *,
    epsfcn: Any = None,
    factor: Any = 100,
) -> Any:
    x, status, f = _hybr(func, fprime, x0, as_arguments(args), col_deriv, xtol, maxfev, epsfcn, factor)
    if static(full_output):
        return x, SolverOutput(f(x)), status, SOLVED if status == powell.CONVERGED else UNSOLVED
    if status != powell.CONVERGED:
        warnings.warn(UNSOLVED, RuntimeWarning, stacklevel=2)
    return x


@implements(optimize.root)
def root(
    fun: Any, x0: Any, args: Any = (), method: Any = "hybr", jac: Any = None, tol: Any = None, *, options: Any = None
) -> Any:
    only("method", method.lower(), "hybr")
    settings, given = ({} if tol is None else {"xtol": tol}), (fun, jac)
    settings.update({} if options is None else options)
    if jac is not None and not callable(jac):
        given = (lambda *args: fun(*args)[0], lambda *args: fun(*args)[1]) if static(jac) else (fun, None)
    x, status, f = _hybr(*given, x0, as_arguments(args), **settings)
    return OptimizeResult(x, f(x), status)


@implements(optimize.fixed_point)
def fixed_point(func: Any, x0: Any, args: Any = (), xtol: Any = 1e-8, maxiter: Any = 500, method: Any = "del2") -> Any:
    only("method", method, "del2", "iteration")
    x, converged = stop_gradient(real(x0)), False
    if not np.all(np.isfinite(x)):
        raise ValueError("array must not contain infs or NaNs")
    shape = x.shape

    def following(point: Any) -> Any:
        value = real(func(point.reshape(shape).copy(), *args))
        if value.ndim != len(shape):
            refuse("the function must return as many axes as x0 has", "Give x0 the shape of the result.")
        return value.flatten()

    x = x.flatten()
    for _ in range(maxiter):
        new = stop_gradient(following(x))
        if method == "del2":
            again = stop_gradient(following(new))
            bend = again - 2.0 * new + x
            new = np.where(bend != 0, x - (new - x) ** 2 / bend, again)
        converged = bool(np.all(np.abs(np.where(x != 0, (new - x) / x, new)) < xtol))
        x[:] = new
        if converged:
            break
    if not converged:
        raise RuntimeError("Failed to converge")
    x = fixed_root(lambda point: following(point) - point, x, 10 * stop_gradient(xtol) * largest(x)).reshape(shape)
    return x if method == "del2" else plain(x)
