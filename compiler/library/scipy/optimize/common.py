"""What SciPy's solvers share. `linalg.implicit` has the derivatives of what they find."""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.core import refuse
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.implicit import followed, jvp_of, largest, last_call, system_root
from adjoin.compiler.library.linalg.regularity import DENSE, irregular, is_near
from adjoin.runtime.errors import AdjoinError

NEGLIGIBLE = 1e-20


class Report(Model):
    """A dict of SciPy's that has fewer keys here."""

    def __getitem__(self, key: Any) -> Any:
        return getattr(self, key)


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


def _diagonal(f: Any, root: Any) -> Any:
    """The values, the slopes, and whether each element of `f(x)` depends on that of `x` alone, by two directions."""
    weights = np.sqrt(np.arange(2.0, root.size + 2)).reshape(root.shape)
    (value, slope), (_, weighted) = jvp_of(f)(root, np.ones(root.shape)), jvp_of(f)(root, weights)
    return value, slope, not np.any(np.abs(weighted - weights * slope) > 1e-7 * np.abs(weighted))


def separate_roots(f: Any, root: Any, converged: Any, reach: Any) -> Any:
    """An element that is no regular root has NaN for its derivative, so that the others keep theirs."""
    value, slope, is_separate = _diagonal(f, root)
    if not is_separate:
        raise AdjoinError("newton is given equations that depend on one another, which need fsolve or root")
    is_regular = is_near(root, value / slope, lambda y: y / slope, jvp_of(f), np.abs, True, reach)
    held = np.where(converged & is_regular, slope, np.nan)
    return last_call(f, followed(root, lambda x: f(x) / held))


def _steps_to_forget(f: Any, root: Any, slope: Any) -> Any:
    """How many steps of `x - f(x) / slope` shrink an error to nothing. Zero if the Jacobian would cost less."""
    error = irregular(len(root))
    for count in range(1, len(root)):
        error = error - jvp_of(f)(root, error)[1] / slope
        size = largest(error)
        if size < NEGLIGIBLE:
            return count
        if not size < 1 / NEGLIGIBLE:
            break
    return 0


def fixed_root(f: Any, root: Any, reach: Any) -> Any:
    """Where `f` is a map less the identity. If that contracts, or is diagonal, many unknowns need no Jacobian."""
    if len(root) > DENSE:
        _, slope, is_separate = _diagonal(f, root)
        slope = np.where(is_separate, slope, -1.0)
        if (count := _steps_to_forget(f, root, slope)) > 0:
            return last_call(f, followed(root, lambda x: f(x) / slope, count))
    return system_root(f, root, True, reach)
