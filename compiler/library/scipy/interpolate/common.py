"""What the interpolators share: their checks, the search for an interval, and the layout of their results.

Tables have the axis of their knots first. Which interval holds a point is decided with no derivative flowing, so at a
knot the derivative is that of one piece.
"""

from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import settled
from adjoin.compiler.library.base.core import Index, at, build, convert, is_complex, primitive, refuse, static
from adjoin.compiler.library.base.matrices import constant


def doubles(a: Any) -> Any:
    """An array of real or complex numbers in double precision. It is the same array if it can be."""
    a = np.asarray(a)
    return np.asarray(a, np.complex128 if is_complex(a) else np.float64)


def reals(a: Any) -> Any:
    a = np.asarray(a)
    if is_complex(a):
        refuse("knots and points must be real")
    return np.asarray(a, np.float64)


def require_finite(a: Any) -> None:
    if not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")


def require_increasing(x: Any, strictly: bool = True) -> None:
    if x.ndim != 1:
        raise ValueError("the knots must be 1-dimensional")
    for k in range(len(x) - 1):
        one, other = settled(at(x, (k,))), settled(at(x, (k + 1,)))
        if not (one < other if strictly else one <= other):
            raise ValueError("the knots must be increasing")


def column(x: Any, like: Any) -> Any:
    """A vector that broadcasts along the first axis of another array."""
    return x[(slice(None),) + (None,) * (like.ndim - 1)]


def mode(extrapolate: Any, default: Any) -> Any:
    """True, False or "periodic"."""
    extrapolate = default if extrapolate is None else static(extrapolate)
    return extrapolate if extrapolate == "periodic" else bool(extrapolate)


def last_where(holds: Any, low: Any, high: Any) -> Any:
    """The last integer from `low` to `high` for which a condition holds, by bisection. `low` is not tried."""
    while low < high:
        middle = (low + high + 1) // 2
        if holds(middle):
            low = middle
        else:
            high = middle - 1
    return low


def interval(knots: Any, x: Any, first: Any, last: Any) -> Any:
    """Of those that start at the knots from `first` to `last`, the one that holds a point or is nearest to it."""
    point = settled(x)
    return last_where(lambda k: settled(at(knots, (k,))) <= point, first, last)


def is_between(x: Any, one: Any, other: Any) -> Any:
    x, one, other = settled(x), settled(one), settled(other)
    return (one <= x) & (x <= other) | (other <= x) & (x <= one)


def wrapped(x: Any, start: Any, end: Any) -> Any:
    return start + np.mod(x - start, end - start)


def or_else(condition: Any, value: Any, otherwise: Any) -> Any:
    return primitive("select", condition, value, otherwise)


def tabulated(points: Any, rest: Index, axis: int, element: Any, dtype: Any) -> Any:
    """`element(point, index)` for each point and each index of the shape `rest`. The points' axes come at `axis`."""
    if np.isscalar(points) and not is_complex(points):
        return build(rest, lambda i: element(convert(points, np.float64), i), dtype)
    points = reals(points)
    end = axis + points.ndim
    shape = rest[:axis] + points.shape + rest[axis:]
    return build(shape, lambda i: element(at(points, i[axis:end]), i[:axis] + i[end:]), dtype)


def periodic_integral(primitive_at: Any, a: Any, b: Any, start: Any, end: Any) -> Any:
    """Of a periodic function, from its antiderivative within one period."""

    def up_to(x: Any) -> Any:
        turns = np.floor(constant((x - start) / (end - start)))
        return turns * (primitive_at(end) - primitive_at(start)) + primitive_at(x - turns * (end - start))

    return up_to(b) - up_to(a)
