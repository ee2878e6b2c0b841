"""SciPy's root finders, minimisers and fitters. Each is described by the equations that its solution satisfies."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import _minpack_py, elementwise

from adjoin.compiler.library.linalg.regularity import LOOSE
from adjoin.compiler.library.scipy.optimize.minima import cost_of
from adjoin.compiler.record import implicit
from adjoin.compiler.record.callbacks import Solve, arguments
from adjoin.compiler.record.implicit import Function
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.operations import renewed
from adjoin.compiler.record.registry import stands_in, unread
from adjoin.compiler.record.state import plain

Given = dict[str, Any]
# From the solve, the callback as a function of x alone, the arguments and x, to x and other outputs by their keys.
Description = Callable[[Solve, Function, Given, Any, bool], tuple[Any, dict[Any, Any]]]
# These take anything but a tuple for a single extra argument. The others unpack it.
WRAPPING = "brentq brenth bisect ridder toms748 root_scalar fsolve root minimize minimize_scalar leastsq".split()
MOST_COLUMNS = 30  # of a fit's Jacobian, if it is to have derivatives itself


def _describes(*functions: Any) -> Callable[[Description], Description]:
    def register(description: Description) -> Description:
        for function in functions:
            stands_in(function)(lambda *args, _f=function, **keywords: _solved(_f, description, args, keywords))
        return description

    return register


@unread
def _watched(callback: Any, trials: list[Any]) -> Any:
    def call(x: Any, *args: Any, **keywords: Any) -> Any:
        trials[:] = [copy.copy(x)]
        return callback(x, *args, **keywords)

    return call


@unread
def _outcome(result: Any) -> tuple[Any, bool]:
    """The solution, and whether the solver is content with it, as far as it says."""
    parts = result if isinstance(result, tuple) else (result,)
    report = next((x for x in parts if isinstance(x, dict)), {})
    x = report.get("x", report.get("root")) if parts[0] is report else parts[0]
    return np.float64(x) if isinstance(x, int) else x, bool(np.any(report.get("success", report.get("converged", 1))))


def _callback(name: str, given: Given) -> Function:
    function, extra = next(iter(given.values())), given.get("args", ())
    if not isinstance(extra, tuple) and (name in WRAPPING or not np.iterable(extra)):
        extra = (extra,)
    flags = [given.get(key) for key in ("jac", "fprime", "fprime2")]
    has_slope = any([flag is True for flag in flags]) or not (given.get("approx_grad", True) or given["fprime"])

    def call(x: Any) -> Any:
        found = function(x, *extra, **(given.get("kwargs") or {}))
        return found[0] if has_slope else found

    return call


def _solved(function: Any, description: Description, args: tuple[Any, ...], keywords: Given) -> Any:
    name, given, trials = function.__name__, arguments(function, args, keywords), list[Any]()
    solve, callback = Solve(f"scipy.optimize.{name}", [args, keywords]), _callback(name, given)
    has_callback = callable(next(iter(given.values())))
    if args and has_callback and given.get("workers") in (None, 1):
        args = (_watched(args[0], trials), *args[1:])
    result = solve.run(function, *args, **keywords)
    x, is_converged = _outcome(result)
    if x is None or not np.size(x):
        return result
    if not solve.is_reached and (not has_callback or not solve.returns_tracked(callback, copy.copy(x))):
        return result
    x, outputs = solve.replay(description, solve, callback, given, plain(renewed, x), is_converged)
    if solve.leaves_state:  # programs read what the last call has left, and that was at the solution or next to it
        last = trials[0] if trials else plain(renewed, x)
        if np.shape(last) == np.shape(x) and plain(np.allclose, last, x, LOOSE, LOOSE):
            callback(graft(plain(renewed, last), x))
    return _grafted(solve.unknown(result), {0: x, "x": x, "root": x} | outputs, x)


def _grafted(result: Any, outputs: dict[Any, Any], whole: Any = None) -> Any:
    if isinstance(result, tuple):
        return tuple([_grafted(x, outputs, outputs.get(k)) for k, x in enumerate(result)])
    if isinstance(result, dict):
        result.update({key: _grafted(x, {}, outputs[key]) for key, x in result.items() if key in outputs})
    elif whole is not None and isinstance(result, (float, complex, np.inexact, np.ndarray)):
        return graft(plain(renewed, result), whole) if np.size(result) == np.size(whole) else result
    return result


@_describes(
    *[getattr(optimize, name) for name in "brentq brenth bisect ridder toms748 newton root_scalar fsolve root".split()],
    *[getattr(optimize, name) for name in "broyden1 broyden2 anderson newton_krylov diagbroyden".split()],
    elementwise.find_root,
)
def _root(solve: Solve, function: Function, given: Given, x: Any, is_converged: bool) -> Any:
    if given.get("method") == "lm":
        return _fit(solve, function, given, x, is_converged)
    zeros = np.zeros(np.shape(x))
    return implicit.root(solve, function, x, is_converged), dict.fromkeys(("fun", "fvec", "f_x"), zeros)


@_describes(optimize.fixed_point)
def _fixed_point(solve: Solve, function: Function, given: Given, x: Any, is_converged: bool) -> Any:
    return implicit.root(solve, lambda y: function(copy.copy(y)) - y, x, is_converged), {}


def _limits(bounds: Any, is_pair: bool) -> Any:
    """The lower and the upper, from either of SciPy's conventions."""
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    if is_pair:
        return bounds
    return [[end if pair[k] is None else pair[k] for pair in bounds] for k, end in enumerate((-np.inf, np.inf))]


def _constrained(constraint: Any, x: Any) -> Any:
    """Its value and its limits."""
    if isinstance(constraint, dict):
        value = constraint["fun"](x, *constraint.get("args", ()))
        return value, 0.0, 0.0 if constraint["type"].lower() == "eq" else np.inf
    if isinstance(constraint, optimize.LinearConstraint):
        return constraint.A @ x, constraint.lb, constraint.ub
    return x if isinstance(constraint, optimize.Bounds) else constraint.fun(x), constraint.lb, constraint.ub


def _slacks(limits: Any, constraints: Any = None) -> Function:
    constraints = constraints if isinstance(constraints, (tuple, list)) else [constraints] if constraints else []

    def slacks(x: Any) -> Any:
        parts = [_constrained(each, x) for each in constraints] + ([] if limits is None else [(x, *limits)])
        rows = [[np.ravel(y) - np.ravel(low), np.ravel(high) - np.ravel(y)] for y, low, high in parts]
        return np.concatenate([np.zeros((2, 0)), *rows], axis=1)

    return slacks


@_describes(
    *[getattr(optimize, name) for name in "minimize minimize_scalar fminbound brent golden fmin fmin_bfgs".split()],
    *[getattr(optimize, name) for name in "fmin_cg fmin_ncg fmin_powell fmin_l_bfgs_b fmin_tnc".split()],
    *(optimize.differential_evolution, optimize.dual_annealing, optimize.shgo, elementwise.find_minimum),
)
def _minimum(solve: Solve, function: Function, given: Given, x: Any, is_converged: bool) -> Any:
    bounds = (given["x1"], given["x2"]) if "x2" in given else given.get("bounds")
    limits = None if bounds is None else _limits(bounds, "x2" in given or "bracket" in given)
    x = implicit.minimum(solve, function, _slacks(limits, given.get("constraints")), x, is_converged)
    solve.rewind()
    value = function(copy.copy(x))
    return x, dict.fromkeys(("fun", "f_x"), value) | ({} if "tnc" in solve.name else {1: value})


@_describes(optimize.least_squares, optimize.leastsq)
def _fit(solve: Solve, function: Function, given: Given, x: Any, is_converged: bool) -> Any:
    loss, scale = given.get("loss", "linear"), given.get("f_scale", 1.0)

    def residuals(y: Any) -> Any:
        return implicit.flat(function(y))

    def cost(misfit: Any) -> Any:
        return cost_of(misfit, loss, scale)

    limits = _limits(given["bounds"], True) if "bounds" in given else None
    x = implicit.minimum(solve, lambda y: cost(residuals(y)), _slacks(limits), x, is_converged)
    solve.rewind()
    run = implicit.recorded(residuals, x)
    outputs: dict[Any, Any] = {"fun": run.values[0], "fvec": run.values[0], "cost": cost(run.values[0])}
    if x.size <= MOST_COLUMNS and loss == "linear" and given.get("full_output", True):
        outputs["jac"] = slopes = implicit.jacobian(run)
        if "full_output" in given and plain(np.linalg.matrix_rank, square := slopes.T @ slopes, 0.0) == x.size:
            outputs[1] = np.linalg.inv(square)
    return x, outputs


@_describes(optimize.nnls, optimize.lsq_linear)
def _linear_fit(solve: Solve, _: Function, given: Given, x: Any, is_converged: bool) -> Any:
    matrix, target = given["A"] if hasattr(given["A"], "tocsr") else np.asarray(given["A"]), np.ravel(given["b"])
    limits = _limits(given.get("bounds", (0.0, np.inf)), True)
    x = implicit.minimum(solve, lambda y: (matrix @ y - target) ** 2, _slacks(limits), x, is_converged)
    misfit = matrix @ x - target
    return x, {"fun": misfit, "cost": 0.5 * misfit @ misfit, 1: np.sqrt(misfit @ misfit)}


@_describes(optimize.linprog)
def _linear_program(solve: Solve, _: Function, given: Given, x: Any, is_converged: bool) -> Any:
    if np.any(given["integrality"]):
        return solve.unknown(x), {}
    constraints, costs = [], np.ravel(given["c"])
    for kind in ("ub", "eq"):
        if (matrix := given[f"A_{kind}"]) is not None:
            high = np.ravel(given[f"b_{kind}"])
            constraints.append(optimize.LinearConstraint(matrix, high if kind == "eq" else -np.inf, high))
    bounds: Any = (0, None) if given["bounds"] is None else given["bounds"]
    limits = _limits([bounds] if np.ndim(bounds) == 1 else bounds, False)
    x = implicit.minimum(solve, lambda y: costs @ y, _slacks(limits, constraints), x, is_converged)
    return x, {"fun": costs @ x}


if hasattr(_minpack_py, "_lightweight_memoizer"):  # `curve_fit` is read, and needs no cache
    stands_in(_minpack_py._lightweight_memoizer)(lambda function: function)
