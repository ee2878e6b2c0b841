"""The minimisers and fitters of `scipy.optimize`. SciPy finds the minimum, in the interpreter.

It is differentiated as a root: of the gradient for the unknowns that are free, and of the distance to their bounds for
those that are held.
"""

from typing import Any

import numpy as np
from scipy import optimize

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import (
    differentiate,
    highest_order,
    interpreted,
    is_sized,
    parameter_count,
    refuse,
    static,
    undifferentiated,
)
from adjoin.compiler.library.base.registry import implements, models
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.implicit import IRREGULAR, followed, grafted, is_regular, largest, with_jacobian
from adjoin.compiler.library.linalg.regularity import LOOSE
from adjoin.compiler.library.linalg.solvers import factorise, inverse
from adjoin.compiler.library.scipy.optimize.common import Report, as_arguments, real
from adjoin.runtime import foreign
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import stop_gradient

COUNTS = "status", "nit", "nfev", "njev", "nhev"
MOST_EXCHANGES = 10


@implements(optimize.Bounds)
class Bounds(Model):
    def __init__(self, lb: Any = -np.inf, ub: Any = np.inf, keep_feasible: Any = False) -> None:
        lb, ub = np.atleast_1d(lb), np.atleast_1d(ub)
        self.lb, self.ub = lb + np.zeros(ub.shape, lb.dtype), ub + np.zeros(lb.shape, ub.dtype)
        self._keep_feasible = keep_feasible

    def _real_class(self) -> Any:
        return optimize.Bounds

    def _remade(self) -> Any:
        return optimize.Bounds, self.lb, self.ub, self._keep_feasible


@models(optimize.Bounds)
def _outside_bounds(part: Any, _: Any) -> Any:
    return Bounds, {"lb": part(".lb"), "ub": part(".ub")}


class OptimizeResult(Report):
    """`report` is SciPy's own."""

    def __init__(self, x: Any, fun: Any, success: Any, report: Any) -> None:
        self.x, self.fun, self.success, self._report = x, fun, success, report

    def _get_attribute(self, name: str) -> Any:
        if name in COUNTS:
            return interpreted(0, getattr, self._report, name)
        if name not in ("message", "active_mask"):
            refuse(f"`.{name}` of this result has no derivative, so it is not given", "Compute it from `.x`.")
        return undifferentiated(getattr, self._report, name)


class Fit(OptimizeResult):
    def __init__(self, x: Any, fun: Any, success: Any, report: Any, cost: Any, slopes: Any) -> None:
        super().__init__(x, fun, success, report)
        self.cost, self._slopes = cost, slopes

    @property
    def jac(self) -> Any:
        if self._slopes is None:
            refuse("`.jac` is supported for the linear loss only", "Use adjoin.jacobian.")
        value = interpreted(self._slopes, foreign.dense_field, self._report, "jac")
        return grafted(stop_gradient(value).reshape(self._slopes.shape), self._slopes)


def _solved(solver: Any, n: Any, /, *args: Any, **keywords: Any) -> Any:
    """The solution as a vector, whether SciPy is content with it, and SciPy's result."""
    x, success, report = interpreted((np.zeros(0), True, None), foreign.optimised, solver, *args, **keywords)
    return stop_gradient(x).reshape(n), success, report


def _binding(hessian: Any, slope: Any, x: Any, limit: Any, inward: Any, is_fixed: Any) -> Any:
    """Which limits bind, and whether that is settled. Solvers stop short of limits, so Newton's steps tell."""
    gap = x - limit
    held = np.abs(gap) <= LOOSE * max(largest(x), 1.0)
    for _ in range(MOST_EXCHANGES):
        error = hessian.holding(held).solver()(np.where(held, gap, slope))
        presses = (slope - hessian.times(error)) * inward >= 0
        wanted = np.where(held, presses, (gap - error) * inward < 0) | is_fixed
        if np.all(wanted == held):
            return held, True
        held = wanted
    return held, False


def _minimum(objective: Any, x: Any, limits: Any, success: Any) -> Any:
    """`limits` is None, or has the lower and the upper."""
    slope = differentiate(objective).grad

    def follow(hessian: Any) -> Any:
        value = undifferentiated(lambda: stop_gradient(slope(x)))
        conditions, is_settled = slope, True
        if limits is not None:
            lower, upper = np.broadcast_to(real(limits[0]), x.shape), np.broadcast_to(real(limits[1]), x.shape)
            low, high = stop_gradient((lower, upper))
            inward = np.where(x - low <= high - x, 1.0, -1.0)
            limit = np.where(inward > 0, lower, upper)
            held, is_settled = _binding(hessian, value, x, stop_gradient(limit), inward, low == high)
            hessian, value = hessian.holding(held), np.where(held, x - stop_gradient(limit), value)

            def conditions(y: Any) -> Any:
                return np.where(held, y - limit, slope(y))

        solve = hessian.solver()
        if not (is_settled and is_regular(conditions, x, value, hessian, solve, success)):
            raise AdjoinError(IRREGULAR)
        return followed(x, lambda y: solve(conditions(y)))

    return x if highest_order() == 0 else with_jacobian(slope, x, follow)


def _limits(bounds: Any) -> Any:
    """From a pair for each unknown."""
    if isinstance(bounds, Bounds):
        return bounds.lb, bounds.ub
    if isinstance(bounds, np.ndarray):
        return bounds[:, 0], bounds[:, 1]
    lower = np.array([-np.inf if pair[0] is None else np.float64(pair[0]) for pair in bounds])
    upper = np.array([np.inf if pair[1] is None else np.float64(pair[1]) for pair in bounds])
    return lower, upper


def _sides(bounds: Any) -> Any:
    """From the lower limits and the upper."""
    return (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else bounds


@implements(optimize.minimize)
def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    if constraints is not None and not (is_sized(constraints) and len(constraints) == 0):
        refuse("constraints other than bounds are not supported here", 'Use backend="auto" or "record".')
    has_slope = isinstance(jac, bool) and static(jac)

    def objective(x: Any) -> Any:
        value = fun(x.copy(), *as_arguments(args))
        return np.float64(real(value[0] if has_slope else value).item())

    given = fun, x0, args, method, jac, hess, hessp, bounds, (), tol, callback, options
    x, success, report = _solved(optimize.minimize, np.asarray(x0).size, *given)
    x = _minimum(objective, x, None if bounds is None else _limits(bounds), success)
    return OptimizeResult(x, objective(x), success, report)


@implements(optimize.minimize_scalar)
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    def objective(x: Any) -> Any:
        value = fun(x[0], *as_arguments(args))
        if np.ndim(value) > 0:
            refuse("the function must return a number, not an array", "Take its element with .item().")
        return np.float64(value)

    x, success, report = _solved(optimize.minimize_scalar, 1, fun, bracket, bounds, args, method, tol, options)
    x = _minimum(objective, x, bounds, success)
    return OptimizeResult(x[0], objective(x), success, report)


def cost_of(misfit: Any, loss: Any, scale: Any) -> Any:
    """This runs as it is, and is traced too."""
    z = (misfit / scale) ** 2
    if callable(loss):
        z = loss(z)[0]
    elif loss == "soft_l1":
        z = 2 * (np.sqrt(1 + z) - 1)
    elif loss == "huber":
        z = np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1)
    elif loss == "cauchy":
        z = np.log1p(z)
    elif loss == "arctan":
        z = np.arctan(z)
    return 0.5 * scale**2 * np.sum(z)


@implements(optimize.least_squares)
def least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = None,
    method: Any = "trf",
    *,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    def residuals(x: Any) -> Any:
        return real(fun(x.copy(), *args, **({} if kwargs is None else kwargs))).ravel()

    options.update(loss=loss, f_scale=f_scale, args=args, kwargs={} if kwargs is None else kwargs)
    sides = (-np.inf, np.inf) if bounds is None else bounds
    x, success, report = _solved(optimize.least_squares, np.asarray(x0).size, fun, x0, jac, sides, method, **options)
    x = _minimum(lambda y: cost_of(residuals(y), loss, f_scale), x, _sides(bounds), success)
    slopes = differentiate(residuals).jacobian(x) if not callable(loss) and static(loss) == "linear" else None
    misfit = residuals(x)
    return Fit(x, misfit, success, report, cost_of(misfit, loss, f_scale), slopes)


def _whitened(misfit: Any, sigma: Any) -> Any:
    if sigma is None:
        return misfit
    sigma = real(sigma)
    return np.linalg.solve(np.linalg.cholesky(sigma), misfit) if sigma.ndim == 2 else misfit / sigma


@implements(optimize.curve_fit)
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = None,
    method: Any = None,
    jac: Any = None,
    **options: Any,
) -> Any:
    only("full_output", options.get("full_output", False), False)
    only("nan_policy", options.get("nan_policy"), None, "raise")
    only("loss", options.get("loss", "linear"), "linear")
    n = parameter_count(f) - 1 if p0 is None else static(np.asarray(p0).size)
    if n < 1:
        refuse("the number of parameters of this function is not known", "Give p0.")
    points, values = real(xdata) if isinstance(xdata, (list, tuple, np.ndarray)) else xdata, real(ydata)

    def residuals(x: Any) -> Any:
        return _whitened(real(f(points, *[x[k] for k in tuple(range(n))]) - values).ravel(), sigma)

    sides = (-np.inf, np.inf) if bounds is None else bounds
    given = f, xdata, ydata, p0, sigma, absolute_sigma, check_finite, sides, method, jac
    x, covariance = stop_gradient(interpreted((np.zeros(0), np.zeros((0, 0))), foreign.fitted, *given, **options))
    x = _minimum(lambda y: 0.5 * np.sum(residuals(y) ** 2), x.reshape(n), _sides(bounds), True)
    slopes, misfit = differentiate(residuals).jacobian(x), residuals(x)
    square = slopes.T @ slopes
    variance = np.float64(1) if absolute_sigma else np.sum(misfit**2) / (len(misfit) - n)
    return x, grafted(covariance.reshape(n, n), variance * inverse(square, factorise(square)[0]))
