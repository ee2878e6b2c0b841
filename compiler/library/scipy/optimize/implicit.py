"""The derivatives of a root, by the implicit function theorem.

The root is found with no derivative flowing. A Newton step with the slope held at its value there leaves the value
alone and makes one more order of derivative right, so there are as many steps as orders. Where the search failed, the
slope is NaN, and so is the derivative.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import derivative, differentiate, elementwise, highest_order, primitive, refuse
from adjoin.compiler.library.linalg.solvers import factorise, solve_rows
from adjoin.runtime.errors import AdjoinError
from adjoin.runtime.structures import stop_gradient

DENSE = 100  # unknowns up to which the Jacobian is always formed
NEGLIGIBLE = 1e-20


def real(value: Any) -> Any:
    """A new array of doubles."""
    value = np.asarray(value)
    if value.dtype.kind == "c":
        refuse("complex roots are not supported", "Solve for the real and imaginary parts with fsolve.")
    return value.astype(np.float64)


def scalar(value: Any) -> Any:
    return real(value).item()


def as_arguments(args: Any) -> Any:
    return args if isinstance(args, tuple) else (args,)


def slope_at(f: Any, x: Any, direction: Any) -> Any:
    return stop_gradient(derivative(f, x, direction, 1))


def _attached(root: Any, step: Any, repeats: Any = 1) -> Any:
    x = root
    for _ in range(highest_order() * repeats):
        x = elementwise(lambda value, moved: primitive("graft", value, moved), root, x - step(x))
    return x


def scalar_root(f: Any, root: Any, slope: Any, converged: Any) -> Any:
    slope = slope if converged else np.nan
    return _attached(np.float64(root), lambda x: f(x) / slope)


def _diagonal(f: Any, root: Any) -> Any:
    """The slopes, and whether each element of `f(x)` depends on that of `x` alone. Two directions test that."""
    weights = np.sqrt(np.arange(2.0, root.size + 2)).reshape(root.shape)
    slope, weighted = slope_at(f, root, np.ones(root.shape)), slope_at(f, root, weights)
    return slope, not np.any(np.abs(weighted - weights * slope) > 1e-7 * np.abs(weighted))


def separate_roots(f: Any, root: Any, converged: Any) -> Any:
    slope, is_separate = _diagonal(f, root)
    if not is_separate:
        raise AdjoinError("newton is given equations that depend on one another, which need fsolve or root")
    slope = np.where(converged, slope, np.nan)
    return _attached(root, lambda x: f(x) / slope)


def system_root(f: Any, root: Any, converged: Any) -> Any:
    """For a function from vectors to vectors."""
    slopes = stop_gradient(differentiate(f).jacobian(root)) * (1.0 if converged else np.nan)
    factors, _ = factorise(slopes)
    return _attached(root, lambda x: solve_rows(slopes, f(x)[None], factors)[0])


def _steps_to_forget(f: Any, root: Any, slope: Any) -> Any:
    """How many steps of `x - f(x) / slope` shrink an error to nothing. Zero if the Jacobian would cost less."""
    error = np.sin(np.arange(1.0, len(root) + 1) ** 2)
    for count in range(1, len(root)):
        error = error - slope_at(f, root, error) / slope
        largest = np.max(np.abs(error))
        if largest < NEGLIGIBLE:
            return count
        if not largest < 1 / NEGLIGIBLE:
            break
    return 0


def fixed_root(f: Any, root: Any) -> Any:
    """Where `f` is a map less the identity. If that contracts, or is diagonal, many unknowns need no Jacobian."""
    if len(root) > DENSE:
        slope, is_separate = _diagonal(f, root)
        slope = np.where(is_separate, slope, -1.0)
        if (count := _steps_to_forget(f, root, slope)) > 0:
            return _attached(root, lambda x: f(x) / slope, count)
    return system_root(f, root, True)
