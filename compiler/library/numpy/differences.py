"""Finite differences, and the trapezoidal rule."""

import math
from typing import Any

import numpy as np

from adjoin.compiler.library.base.common import axis_index, axis_tuple, only, replaced
from adjoin.compiler.library.base.core import allocate, refuse, same_extent, static
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.numpy.reductions import sliced


def _steps(a: Any, axis: int) -> Any:
    return (np.not_equal if a.dtype.kind == "b" else np.subtract)(sliced(a, axis, 1, None), sliced(a, axis, None, -1))


def _along(values: Any, axis: int, rank: int) -> Any:
    """A vector that broadcasts along one axis."""
    return values[(slice(None),) + (None,) * (rank - axis - 1)]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = static(n)
    if n == 0:
        return a
    a = np.asarray(a)
    if n < 0 or a.ndim == 0:
        raise ValueError("diff needs an order that is not negative, and at least one dimension")
    axis = axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [np.asarray(part) for part in (prepend, a, append) if part is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, replaced(a.shape, axis, 1)) for x in parts], axis)
    for _ in tuple(range(n)):
        a = _steps(a, axis)
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = _steps(np.ravel(ary), 0)
    parts = [np.ravel(part) for part in (to_begin, steps, to_end) if part is not None]
    for part in parts:
        if not np.can_cast(part.dtype, steps.dtype, "same_kind"):
            raise TypeError("to_begin and to_end must be compatible with the array under the same_kind rule")
    return steps if len(parts) == 1 else np.concatenate([part.astype(steps.dtype) for part in parts])


def _three_point(f: Any, axis: int, start: Any, weights: Any) -> Any:
    """A weighted sum of three neighbours, for the first three or the last three."""
    points = sliced(f, axis, start, None)
    first, second, third = [weight * sliced(points, axis, k, k + 1) for k, weight in enumerate(weights)]
    return first + second + third


def _edge_weights(near: Any, far: Any) -> Any:
    """For the slope of a parabola at the first of three points. `near` and `far` are the steps from there."""
    span = near + far
    return -(near + span) / (near * span), span / (near * far), -near / (far * span)


def _inner_slope(f: Any, widths: Any, axis: int) -> Any:
    """Of the parabola through each point and its two neighbours."""
    before, after, middle = widths[:-1], widths[1:], sliced(f, axis, 1, -1)
    # With even steps NumPy does not read the middle point, whose weight is then zero.
    is_even = np.all(constant(widths) == constant(widths[:1]))
    middle = np.where(is_even & ~np.isfinite(middle), 0, middle)
    return (
        -after / (before * (before + after)) * sliced(f, axis, None, -2)
        + (after - before) / (before * after) * middle
        + before / (after * (before + after)) * sliced(f, axis, 2, None)
    )


def _slope(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """Each point is read once in a sum, as in NumPy, so that an infinity does not cancel against itself."""
    if f.shape[axis] <= edge_order:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    result = allocate(f.shape, f.dtype)
    if np.ndim(spacing) == 0:
        inner = (sliced(f, axis, 2, None) - sliced(f, axis, None, -2)) / (2.0 * spacing)
        left = right = [spacing * 1.0] * edge_order
    elif np.ndim(spacing) == 1:
        same_extent(len(spacing), f.shape[axis], "distances must match the length of the corresponding dimension")
        widths = np.diff(np.multiply(spacing, 1.0))
        inner = _inner_slope(f, _along(widths, axis, f.ndim), axis)
        left = [widths[k] for k in tuple(range(edge_order))]
        right = [widths[-1 - k] for k in tuple(range(edge_order))]
    else:
        raise ValueError("distances must be either scalars or 1d")
    sliced(result, axis, 1, -1)[...] = inner
    if edge_order == 1:
        first = _steps(sliced(f, axis, None, 2), axis) / left[0]
        last = _steps(sliced(f, axis, -2, None), axis) / right[0]
    else:
        first = _three_point(f, axis, 0, _edge_weights(*left))
        last = -_three_point(f, axis, -3, _edge_weights(*right)[::-1])
    sliced(result, axis, None, 1)[...] = first
    sliced(result, axis, -1, None)[...] = last
    return result


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    only("edge_order", edge_order, 1, 2)
    f = np.asarray(f)
    f, axes = np.asarray(f, np.result_type(f, 1.0)), axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = tuple([_slope(f, spacing, each, static(edge_order)) for spacing, each in zip(spacings, axes)])
    return slopes[0] if len(axes) == 1 else slopes


@implements(np.trapezoid, *[vars(np)["trapz"]] if "trapz" in vars(np) else [])
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    along = axis_index(axis, y.ndim)
    if x is not None:
        dx = _along(np.diff(x), along, y.ndim) if np.ndim(x) == 1 else np.diff(x, axis=axis)
    return np.sum(dx * (sliced(y, along, 1, None) + sliced(y, along, None, -1)) / 2.0, axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.asarray(p)
    result, axis = np.array(p, np.result_type(p, period)), axis_index(axis, p.ndim)
    if result.dtype.kind != "f":
        refuse("np.unwrap is supported for real numbers only", "Give the period as a float.")
    steps = _steps(p, axis).astype(result.dtype, copy=False)
    # A step of an odd number of half periods keeps its sign.
    turns = np.sign(steps) * np.ceil(np.abs(steps) / period - 0.5)
    if discont is not None:
        turns = np.where(np.abs(steps) < discont, 0, turns)
    turns = np.where(np.isinf(steps), np.nan, turns)
    later = sliced(result, axis, 1, None)
    later -= period * np.cumsum(turns, axis)
    return result
