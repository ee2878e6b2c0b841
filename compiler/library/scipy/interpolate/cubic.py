"""Cubic interpolators. Each chooses the slopes at the knots, as SciPy does, and is then a Hermite spline."""

from typing import Any

import numpy as np
from scipy import interpolate

from adjoin.compiler.library.base.common import axis_index, only
from adjoin.compiler.library.base.core import at, is_complex, same_extent, static
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements
from adjoin.compiler.library.scipy.interpolate.common import (
    column,
    doubles,
    mode,
    reals,
    require_finite,
    require_increasing,
)
from adjoin.compiler.library.scipy.interpolate.piecewise import PiecewisePolynomial
from adjoin.compiler.library.scipy.linalg.banded import solved

NOT_A_KNOT = 3  # as the order of a condition: the third derivative is continuous


def _table(x: Any, y: Any, axis: Any) -> Any:
    """The knots, the values, their axis, the widths of the intervals, and the slopes of the chords."""
    x, y = reals(x).copy(), doubles(y)
    axis = axis_index(axis, y.ndim)
    y = np.moveaxis(y, axis, 0)
    require_increasing(x)
    if same_extent(len(x), len(y), "the length of `y` along `axis` doesn't match the length of `x`") < 2:
        raise ValueError("`x` must contain at least 2 elements.")
    require_finite(x)
    require_finite(y)
    widths = column(x[1:] - x[:-1], y)
    return x, y, axis, widths, (y[1:] - y[:-1]) / widths


def _hermite(cls: Any, table: Any, slopes: Any, extrapolate: Any) -> Any:
    x, y, axis, widths, chords = table
    bend = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
    c = np.stack((bend / widths, (chords - slopes[:-1]) / widths - bend, slopes[:-1], y[:-1]))
    return PiecewisePolynomial(cls, c, x, extrapolate, axis, 4)


@implements(interpolate.CubicHermiteSpline)
def cubic_hermite_spline(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    table, slopes = _table(x, y, axis), doubles(dydx)
    if slopes.shape != np.shape(y):
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    require_finite(slopes)
    return _hermite(interpolate.CubicHermiteSpline, table, np.moveaxis(slopes, table[2], 0), mode(extrapolate, True))


def _tridiagonal(bands: Any, sides: Any) -> Any:
    """Row i has `bands[:, i]` before, on and after the diagonal. The system runs along the first axis of `sides`."""
    rows = sides.reshape(len(sides), sides[0].size).T
    return solved(lambda i, j: at(bands, (j - i + 1, i)), 1, 1, rows, False).T.reshape(sides.shape)


def _continuity(before: Any, after: Any, left: Any, right: Any) -> Any:
    """The equations that make the curvature continuous, from the widths and the chords on both sides of each knot."""
    sides = 3 * (column(after, left) * left + column(before, left) * right)
    return np.stack((after, 2 * (before + after), before)), sides


def _periodic_slopes(h: Any, chords: Any) -> Any:
    """The last unknown of the cyclic system is eliminated."""
    n = len(h)
    slopes = np.empty((n + 1, *chords.shape[1:]), chords.dtype)
    if n == 1:
        slopes[:] = chords[0]
        return slopes
    bands, sides = _continuity(np.roll(h, 1), h, np.roll(chords, 1, axis=0), chords)
    coupling = np.zeros(n - 1)
    coupling[0] -= bands[0, 0]
    coupling[-1] -= bands[2, n - 2]
    free, driven = _tridiagonal(bands, sides[:-1]), _tridiagonal(bands, coupling)
    before, own, after = bands[0, -1], bands[1, -1], bands[2, -1]
    last = (sides[-1] - after * free[0] - before * free[-1]) / (own + after * driven[0] + before * driven[-1])
    slopes[:-2] = free + last * column(driven, free)
    slopes[-2] = last
    slopes[-1] = slopes[0]
    return slopes


def _condition(given: Any, shape: Any) -> Any:
    """The order of the derivative that is given at an end, and its value."""
    if isinstance(given, str):
        name = static(given)
        if name not in ("clamped", "natural", "not-a-knot"):
            raise ValueError("this bc_type is not allowed")
        return 1 + ("clamped", "natural", "not-a-knot").index(name), np.zeros(shape)
    order, value = static(given[0]), doubles(given[1])
    if order not in (1, 2) or value.shape != shape:
        raise ValueError("a derivative at an end must have the order 1 or 2, and the shape of a value")
    return order, value


def _end(condition: Any, h: Any, chords: Any, sign: int, is_parabola: Any) -> Any:
    """The equation at an end, from which `h` and `chords` run: its two coefficients, and its right-hand side."""
    order, value = condition
    if order == 1:
        return 1.0, 0.0, value[()]
    if order == 2:
        return 2.0, 1.0, 3 * chords[0] - sign * 0.5 * value * h[0]
    if len(h) == 1:
        return 1.0, 0.0, 1 * chords[0]
    if is_parabola:
        return 1.0, 1.0, 2 * chords[0]
    both = h[0] + h[1]
    return float(h[1]), float(both), ((h[0] + 2 * both) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / both


def _spline_slopes(h: Any, chords: Any, bc_type: Any) -> Any:
    given = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if len(given) != 2:
        raise ValueError("`bc_type` must contain 2 elements to specify start and end conditions.")
    first, last = _condition(given[0], chords.shape[1:]), _condition(given[1], chords.shape[1:])
    is_parabola = first[0] == NOT_A_KNOT and last[0] == NOT_A_KNOT and len(h) == 2
    bands = np.zeros((3, len(h) + 1))
    sides = np.empty((len(h) + 1, *chords.shape[1:]), np.result_type(chords, first[1], last[1]))
    bands[:, 1:-1], sides[1:-1] = _continuity(h[:-1], h[1:], chords[:-1], chords[1:])
    bands[1, 0], bands[2, 0], sides[0] = _end(first, h, chords, 1, is_parabola)
    bands[1, -1], bands[0, -1], sides[-1] = _end(last, h[::-1], chords[::-1], -1, is_parabola)
    return _tridiagonal(bands, sides)


@implements(interpolate.CubicSpline)
def cubic_spline(x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    table = _table(x, y, axis)
    x, y, _, _, chords = table
    if isinstance(bc_type, str) and static(bc_type) == "periodic":
        if not np.allclose(constant(y[0]), constant(y[-1]), rtol=1e-15, atol=1e-15):
            raise ValueError("The first and last `y` point must be identical when bc_type='periodic'.")
        slopes, default = _periodic_slopes(x[1:] - x[:-1], chords), "periodic"
        return _hermite(interpolate.CubicSpline, table, slopes, mode(extrapolate, default))
    slopes = _spline_slopes(x[1:] - x[:-1], chords, bc_type)
    return _hermite(interpolate.CubicSpline, table, slopes, mode(extrapolate, True))


def _real_table(x: Any, y: Any, axis: Any) -> Any:
    """The table, and slopes that suit it if it has only two knots."""
    table = _table(x, y, axis)
    if is_complex(table[1]):
        raise ValueError("this interpolator only works with real values for `y`")
    return table, np.zeros(table[1].shape) + table[4][0]


def _monotone_end(h: Any, chords: Any) -> Any:
    slope = ((2 * h[0] + h[1]) * chords[0] - h[0] * chords[1]) / (h[0] + h[1])
    own, first, second = constant(slope), constant(chords[0]), constant(chords[1])
    overshoots = (np.sign(first) != np.sign(second)) & (np.abs(own) > 3 * np.abs(first))
    return np.where(np.sign(own) != np.sign(first), 0.0, np.where(overshoots, 3 * chords[0], slope))


@implements(interpolate.PchipInterpolator)
def pchip_interpolator(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    table, slopes = _real_table(x, y, axis)
    h, chords = table[3:]
    if len(h) > 1:
        signs = np.sign(constant(chords))
        is_monotone = signs[:-1] * signs[1:] > 0
        left, right = np.where(is_monotone, chords[:-1], 1.0), np.where(is_monotone, chords[1:], 1.0)
        of_left, of_right = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
        slopes[1:-1] = np.where(is_monotone, (of_left + of_right) / (of_left / left + of_right / right), 0.0)
        slopes[0], slopes[-1] = _monotone_end(h, chords), _monotone_end(h[::-1], chords[::-1])
    return _hermite(interpolate.PchipInterpolator, table, slopes, mode(extrapolate, True))


@implements(interpolate.Akima1DInterpolator)
def akima_interpolator(x: Any, y: Any, axis: Any = 0, *, method: Any = "akima", extrapolate: Any = None) -> Any:
    only("method", method, "akima", "makima")
    table, slopes = _real_table(x, y, axis)
    chords = table[4]
    if len(chords) > 1:
        m = np.empty((len(chords) + 4, *chords.shape[1:]))
        m[2:-2] = chords
        m[1], m[-2] = 2 * chords[0] - chords[1], 2 * chords[-1] - chords[-2]
        m[0], m[-1] = 2 * m[1] - m[2], 2 * m[-2] - m[-3]
        weights = np.abs(m[1:] - m[:-1])
        if method == "makima":
            weights = weights + 0.5 * np.abs(m[1:] + m[:-1])
        total = weights[2:] + weights[:-2]
        is_bent = constant(total) > 1e-9 * np.max(constant(total), initial=0.0)
        share = weights[:-2] / np.where(is_bent, total, 1.0)
        slopes[:] = np.where(is_bent, m[1:-2] + share * (m[2:-1] - m[1:-2]), 0.5 * (m[3:] + m[:-3]))
    return _hermite(interpolate.Akima1DInterpolator, table, slopes, mode(extrapolate, False))
