"""The root finders of `scipy.optimize` for one unknown."""

import warnings
from typing import Any

import numpy as np
from scipy import optimize

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.core import refuse, static
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.implicit import scalar_root
from adjoin.compiler.library.scipy.optimize import brackets
from adjoin.compiler.library.scipy.optimize.common import as_arguments, real, scalar, separate_roots
from adjoin.runtime.structures import stop_gradient

EPS = float(np.finfo(float).eps)
XTOL, RTOL, NEWTON_TOL = 2e-12, 4 * EPS, 1.48e-8
FAILED = "Failed to converge"
BRACKETING = "brentq", "brenth", "bisect", "ridder"
SEARCHES = brackets.brent(brackets.parabolic), brackets.brent(brackets.hyperbolic), brackets.bisection, brackets.ridders


class RootResults(Model):
    def __init__(self, root: Any, converged: Any) -> None:
        self.root, self.converged = root, converged

    @property
    def flag(self) -> Any:
        return "converged" if self.converged else "convergence error"


def _delivered(root: Any, converged: Any, full_output: Any, disp: Any) -> Any:
    if disp and not converged:
        raise RuntimeError(FAILED)
    return (root, RootResults(root, converged)) if static(full_output) else root


def _bracketed(method: str, f: Any, a: Any, b: Any, xtol: Any, rtol: Any, maxiter: Any) -> Any:
    def probe(x: Any) -> Any:
        value = stop_gradient(f(x))
        if np.isnan(value):
            raise ValueError("The function value is NaN; solver cannot continue.")
        return value

    if xtol <= 0 or rtol < RTOL or maxiter < 0:
        raise ValueError("xtol, rtol or maxiter is too small")
    a, b, xtol, rtol = stop_gradient((scalar(a), scalar(b), float(xtol), float(rtol)))
    f_a, f_b = probe(a), probe(b)
    root, converged = a if f_a == 0 else b, True
    if f_a != 0 and f_b != 0:
        if (f_a < 0) == (f_b < 0):
            raise ValueError("f(a) and f(b) must have different signs")
        root, converged = SEARCHES[BRACKETING.index(method)](probe, a, b, f_a, f_b, xtol, rtol, maxiter)
    return float(scalar_root(f, root, converged, 2 * (xtol + rtol * abs(root)))), converged


def _bracketing(method: str) -> Any:
    def find(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = XTOL,
        rtol: Any = RTOL,
        maxiter: Any = 100,
        full_output: Any = False,
        disp: Any = True,
    ) -> Any:
        root, converged = _bracketed(method, _bound(f, as_arguments(args)), a, b, xtol, rtol, maxiter)
        return _delivered(root, converged, full_output, disp)

    return find


for _method in BRACKETING:
    implements(getattr(optimize, _method))(_bracketing(_method))


def _bound(f: Any, args: Any) -> Any:
    return None if f is None else lambda x: scalar(f(x, *args))


def _newton_steps(f: Any, slope: Any, curvature: Any, x: Any, tol: Any, rtol: Any, maxiter: Any, disp: Any) -> Any:
    for _ in range(maxiter):
        value = stop_gradient(f(x))
        if value == 0:
            return x, True
        first = stop_gradient(slope(x))
        if first == 0:
            _stalled("Derivative was zero.", disp)
            return x, False
        step = value / first
        if curvature is not None:
            bend = step * stop_gradient(curvature(x)) / first / 2
            step = step / (1 - bend) if abs(bend) < 1 else step
        x, before = x - step, x
        if abs(x - before) <= tol + rtol * abs(before):
            return x, True
    return x, False


def _stalled(message: str, disp: Any) -> None:
    if disp:
        raise RuntimeError(message)
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _secant_steps(f: Any, old: Any, new: Any, tol: Any, rtol: Any, maxiter: Any, disp: Any) -> Any:
    f_old, f_new = stop_gradient((f(old), f(new)))
    if abs(f_new) < abs(f_old):
        old, new, f_old, f_new = new, old, f_new, f_old
    for _ in range(maxiter):
        if f_new == f_old:
            _stalled("The secant is level.", disp)
            return (old + new) / 2, False
        old, new, f_old = new, new - (new - old) * (f_new / (f_new - f_old)), f_new
        if abs(new - old) <= tol + rtol * abs(old):
            return new, True
        f_new = stop_gradient(f(new))
    return new, False


def _beside(x: Any, gap: float) -> Any:
    """The second point of a secant."""
    return x * (1 + gap) + np.where(x >= 0, gap, -gap)


def _from_guess(f: Any, slope: Any, curvature: Any, x0: Any, x1: Any, tol: Any, rtol: Any, most: Any, disp: Any) -> Any:
    x0 = stop_gradient(real(x0)[()])
    if slope is not None:
        root, converged = _newton_steps(f, slope, curvature, x0, tol, rtol, most, disp)
    else:
        x1 = _beside(x0, 1e-4) if x1 is None else stop_gradient(real(x1)[()])
        if x1 == x0:
            raise ValueError("x1 and x0 must be different")
        root, converged = _secant_steps(f, x0, x1, tol, rtol, most, disp)
    return scalar_root(f, root, converged, stop_gradient(tol + rtol * abs(root))), converged


def _together(f: Any, fprime: Any, fprime2: Any, args: Any, x: Any, tol: Any, maxiter: Any) -> Any:
    """Newton's, Halley's or the secant method on each element. An element whose slope is zero stays where it is."""
    failed, moving = np.full(x.shape, True), np.full(x.shape, True)
    if fprime is None:
        old, f_old, x = x, stop_gradient(f(x)), _beside(x, EPS**0.33)
    for _ in range(maxiter):
        value = stop_gradient(f(x))
        if fprime is None:
            moving, step = value != f_old, value * (x - old) / (value - f_old)
            old, f_old = x, value
        else:
            first = stop_gradient(fprime(x, *args)) + np.zeros(x.shape)
            moving, step = first != 0, value / first
            if fprime2 is not None:
                step = step / (1 - step * stop_gradient(fprime2(x, *args)) / first / 2)
        x, failed = np.where(moving, x - step, x), np.where(moving, ~(np.abs(step) < tol), failed & (value != 0))
        if not np.any(failed & moving):
            break
    if np.all(failed & moving) and x.size > 0:
        raise RuntimeError("all failed to converge")
    if np.any(failed):
        warnings.warn("some failed to converge, or had a derivative of zero", RuntimeWarning, stacklevel=2)
    return separate_roots(f, x, ~failed, stop_gradient(tol))


@implements(optimize.newton)
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = NEWTON_TOL,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    if tol <= 0 or maxiter < 1:
        raise ValueError("tol and maxiter must be greater than 0")
    if np.ndim(x0) > 0:
        if static(full_output) or x1 is not None:
            refuse("full_output and x1 are not supported when x0 is an array")
        return _together(lambda x: real(func(x, *args)), fprime, fprime2, args, stop_gradient(real(x0)), tol, maxiter)
    f, slope, curvature = _bound(func, args), _bound(fprime, args), _bound(fprime2, args)
    root, converged = _from_guess(f, slope, curvature, x0, x1, tol, rtol, maxiter, disp)
    return _delivered(root, converged, full_output, disp)


def _difference(f: Any, x: Any) -> Any:
    step = (x + EPS**0.5 * (1.0 if x >= 0 else -1.0) * max(1.0, abs(x))) - x
    return (f(x + step) - f(x)) / step


def _parts(f: Any, fprime: Any, fprime2: Any, args: Any) -> Any:
    """The function and its two derivatives. Where one of those is True, `f` returns it too."""
    flags = tuple([each is not None and not callable(each) and static(each) for each in (fprime, fprime2)])
    if flags[0] or flags[1]:
        parts = tuple([_bound(lambda x, k=k: f(x, *args)[k], ()) for k in (0, 1, 2)])
        return parts[0], parts[1], parts[2] if flags[1] else None
    return tuple([_bound(each if each is not None and callable(each) else None, args) for each in (f, fprime, fprime2)])


@implements(optimize.root_scalar)
def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
) -> Any:
    value, slope, curvature = _parts(f, fprime, fprime2, as_arguments(args))
    if method is None and bracket is None:
        method = "secant" if slope is None and x1 is not None else "halley" if slope and curvature else "newton"
    method = static(method or "brentq").lower()
    only("method", method, *BRACKETING, "newton", "secant", "halley")
    if (bracket if method in BRACKETING else x0) is None or method == "halley" and not (slope and curvature):
        raise ValueError("this method needs a bracket, a starting point or a derivative that is not given")
    if method in BRACKETING:
        limits = XTOL if xtol is None else xtol, RTOL if rtol is None else rtol, 100 if maxiter is None else maxiter
        return RootResults(*_bracketed(method, value, bracket[0], bracket[1], *limits))
    limits = NEWTON_TOL if xtol is None else xtol, 0.0 if rtol is None else rtol, 50 if maxiter is None else maxiter
    if limits[0] <= 0 or limits[2] < 1:
        raise ValueError("xtol and maxiter must be greater than 0")
    slope = None if method == "secant" else slope or (lambda x: _difference(value, x))
    return RootResults(*_from_guess(value, slope, curvature if method == "halley" else None, x0, x1, *limits, False))
