"""The rules for samples."""

from typing import Any

import numpy as np
from scipy import integrate

from adjoin.compiler.library.base.common import only
from adjoin.compiler.library.base.matrices import in_double, plain
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.differences import trapezoid

implements(integrate.trapezoid)(trapezoid)


def _samples(y: Any, x: Any, dx: Any, axis: Any) -> Any:
    """The samples and the widths of the intervals between them, both along the last axis."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if y.shape[-1] == 0:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        return y, np.full(y.shape[-1] - 1, dx, np.result_type(y, dx, 1.0))
    x = np.asarray(x) if np.ndim(x) == 1 else np.moveaxis(np.asarray(x), axis, -1)
    if x.ndim not in (1, y.ndim) or x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, x must be 1-D or like y, and as long as y along the axis.")
    return y, np.diff(x)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    only("initial", initial, None, 0)
    y, widths = _samples(y, x, dx, axis)
    totals = np.cumsum(widths * (y[..., 1:] + y[..., :-1]) / 2.0, axis=-1)
    totals = totals if initial is None else np.pad(totals, ((0, 0),) * (y.ndim - 1) + ((1, 0),))
    return np.moveaxis(totals, -1, axis).copy()


def _ratio(top: Any, bottom: Any) -> Any:
    """SciPy drops the terms in which an interval has no width."""
    return np.where(bottom != 0, top / bottom, 0)


@implements(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    """A parabola for each pair of intervals. One that is left over gets the parabola through the last three points."""
    if x is None and np.shape(y)[axis] == 0:
        raise IndexError("there are no samples along the axis")
    y, widths = _samples(y, x, dx, axis)
    n, widths = y.shape[-1], widths if x is None else in_double(widths)
    end = (n - 1) // 2 * 2
    g, h = widths[..., 0:end:2], widths[..., 1:end:2]
    first, middle, last = y[..., 0:end:2], y[..., 1:end:2], y[..., 2 : end + 1 : 2]
    terms = (2 - _ratio(h, g)) * first + _ratio((g + h) ** 2, g * h) * middle + (2 - _ratio(g, h)) * last
    total = np.sum((g + h) / 6 * terms, axis=-1, keepdims=True)
    g, h = widths[..., -2:-1], widths[..., -1:]
    if n == 2:
        total += h * (y[..., :1] + y[..., 1:]) / 2
    elif n % 2 == 0:
        total += _ratio(h * (2 * h + 3 * g), 6 * (g + h)) * y[..., -1:] + _ratio(h * (h + 3 * g), 6 * g) * y[..., -2:-1]
        total -= _ratio(h**3, 6 * g * (g + h)) * y[..., -3:-2]
    return plain(total[..., 0])
