"""B-splines, as objects and as FITPACK's tuples. The degree is a constant."""

from typing import Any

import numpy as np
from scipy import interpolate

from adjoin.compiler.library.base.common import axis_index, only, settled
from adjoin.compiler.library.base.core import Index, allocate, at, put, refuse, same_extent, static
from adjoin.compiler.library.base.matrices import constant
from adjoin.compiler.library.base.registry import implements, models
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.scipy.interpolate.common import (
    column,
    doubles,
    interval,
    is_between,
    mode,
    or_else,
    periodic_integral,
    reals,
    require_finite,
    require_increasing,
    tabulated,
    wrapped,
)
from adjoin.compiler.library.scipy.linalg.banded import solved
from adjoin.runtime.errors import AdjoinError

ZEROS, RAISE, ENDS = 1, 2, 3  # what FITPACK does beyond the knots, other than extrapolate


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Any:
    """The index of the first B-spline that is not zero at a point, and the values or derivatives of those there."""
    last = len(t) - k - 2
    left = interval(t, x, k, last)
    weights: tuple[Any, ...] = (float(nu <= k),)
    for degree in tuple(range(1, k + 1)):  # de Boor's recurrence
        higher: tuple[Any, ...] = (0.0,)
        for j in tuple(range(degree)):
            low, high = at(t, (left + j + 1 - degree,)), at(t, (left + j + 1,))
            share = weights[j] / or_else(settled(high) == settled(low), np.inf, high - low)
            falling, rising = (-degree, degree) if degree > k - nu else (high - x, x - low)
            higher = (*higher[:j], higher[j] + share * falling, share * rising)
        weights = higher
    return left - k, weights


def spline_at(t: Any, c: Any, k: int, x: Any, nu: int, rest: Index) -> Any:
    first, weights = basis(t, k, x, nu)
    total = weights[0] * at(c, (first, *rest))
    for j in tuple(range(1, k + 1)):
        total = total + weights[j] * at(c, (first + j, *rest))
    return total if nu < k else or_else(np.isnan(x), np.nan, total)


def _clamped(x: Any, start: Any, end: Any) -> Any:
    return or_else(settled(x) < settled(start), start, or_else(settled(x) > settled(end), end, x))


class BSpline(Model):
    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis

    def _real_class(self) -> Any:
        return interpolate.BSpline

    def _remade(self) -> Any:
        return interpolate.BSpline.construct_fast, self.t, self.c, self.k, self.extrapolate, self.axis

    @property
    def tck(self) -> Any:
        return self.t, self.c, self.k

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        (t, c, k), nu, how = self.tck, static(nu), mode(extrapolate, self.extrapolate)
        if nu < 0:
            refuse("a derivative's order must not be negative", "Use antiderivative.")
        start, end = t[k], t[-k - 1]

        def element(point: Any, rest: Index) -> Any:
            value = spline_at(t, c, k, wrapped(point, start, end) if how == "periodic" else point, nu, rest)
            return or_else(is_between(point, start, end), value, np.nan) if how is False else value

        return tabulated(x, c.shape[1:], self.axis, element, c.dtype)

    def derivative(self, nu: Any = 1) -> Any:
        (t, c, k), nu = self.tck, static(nu)
        if nu < 0:
            refuse("a derivative's order must not be negative", "Use antiderivative.")
        if nu > k:
            raise ValueError("Order of derivative must be <= order of spline")
        if nu == 0:
            return BSpline(t, _padded(c, len(t)), k, self.extrapolate, self.axis)
        n, spans = len(t) - k - 1, t[k + 1 : -1] - t[1 : -k - 1]
        if np.any(constant(spans) == 0):
            raise ValueError("The spline has internal repeated knots and is not differentiable so many times")
        lower = (c[1:n] - c[: n - 1]) * k / column(spans, c)
        return BSpline(t[1:-1], lower, k - 1, self.extrapolate, self.axis).derivative(nu - 1)

    def antiderivative(self, nu: Any = 1) -> Any:
        (t, c, k), nu = self.tck, static(nu)
        how = False if self.extrapolate == "periodic" else self.extrapolate
        if nu <= 0:
            return BSpline(t, c, k, how, self.axis).derivative(-nu)
        n = len(t) - k - 1
        higher = np.zeros((len(t) + 2, *c.shape[1:]), c.dtype)
        higher[1 : n + 1] = np.cumsum(c[:n] * column(t[k + 1 :] - t[:n], c), axis=0) / (k + 1)
        higher[n + 1 :] = higher[n]
        once = BSpline(np.concatenate((t[:1], t, t[-1:])), higher, k + 1, how, self.axis)
        return once if nu == 1 else once.antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        how, total = mode(extrapolate, self.extrapolate), self.antiderivative()
        a, b, start, end = np.float64(a), np.float64(b), self.t[self.k], self.t[-self.k - 1]
        if how == "periodic":
            return np.asarray(periodic_integral(lambda x: total(x, 0, True), a, b, start, end))
        if how is False:
            if self.c.ndim > 1:
                refuse("the integral of a spline of arrays is supported only where it extrapolates")
            a, b = _clamped(a, start, end), _clamped(b, start, end)
        return np.asarray(total(b, 0, True) - total(a, 0, True))


def _padded(c: Any, length: Any) -> Any:
    """FITPACK keeps a coefficient for each knot."""
    whole = np.zeros((max(length, len(c)), *c.shape[1:]), c.dtype)
    whole[: len(c)] = c
    return whole


@implements(interpolate.BSpline)
def bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> Any:
    t, c, k = reals(t), doubles(c), int(static(k))
    axis = axis_index(axis, c.ndim)
    c = np.moveaxis(c, axis, 0) if axis else c
    require_increasing(t, strictly=False)
    require_finite(t)
    if k < 0 or len(t) < 2 * k + 2 or len(c) < len(t) - k - 1 or settled(t[k]) == settled(t[-k - 1]):
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    return BSpline(t, c, k, mode(extrapolate, False), axis)


@models(interpolate.BSpline)
def _outside(part: Any, fixed: Any) -> Any:
    return BSpline, {"t": part(".t"), "c": part(".c")} | {key: fixed(f".{key}") for key in ("k", "extrapolate", "axis")}


# Interpolation


def _between_ends(inner: Any, start: Any, end: Any, k: int) -> Any:
    t = np.empty(len(inner) + 2 * k + 2)
    t[: k + 1], t[k + 1 : -k - 1], t[-k - 1 :] = start, inner, end
    return t


def not_a_knot(x: Any, k: int) -> Any:
    if len(x) <= k:
        raise ValueError("a spline needs more points than its degree")
    inner, cut = (x, (k + 1) // 2) if k % 2 else ((x[1:] + x[:-1]) / 2, k // 2)
    return _between_ends(inner[cut : len(inner) - cut], x[0], x[-1], k)


def collocated(t: Any, k: int, x: Any, y: Any, before: Any = (), after: Any = ()) -> Any:
    """The coefficients that fit the values, and at each end some pairs of a derivative's order and its value."""
    n = same_extent(len(t) - k - 1, len(before) + len(x) + len(after), "the number of conditions does not match")
    band = allocate((n, 2 * k + 1), np.float64, True)  # entry (i, j) is at (i, j - i + k)
    sides = np.empty((n, *y.shape[1:]), y.dtype)

    def fill(row: Any, point: Any, nu: int) -> None:
        first, weights = basis(t, k, point, nu)
        if first > row or first + k < row:
            raise np.linalg.LinAlgError("Colocation matrix is singular.")
        for j in tuple(range(k + 1)):
            put(band, (row, first + j - row + k), weights[j])

    for i in range(len(x)):
        fill(len(before) + i, at(x, (i,)), 0)
    sides[len(before) : len(before) + len(x)] = y
    for start, point, conditions in ((0, x[0], before), (n - len(after), x[-1], after)):
        for i in tuple(range(len(conditions))):
            fill(start + i, point, conditions[i][0])
            sides[start + i] = conditions[i][1]
    rows = sides.reshape(n, sides[0].size).T
    return solved(lambda i, j: at(band, (i, j - i + k)), k, k, rows, False).T.copy().reshape(sides.shape)


def _conditions(given: Any, k: int) -> Any:
    if isinstance(given, str):
        only("bc_type", given, "clamped", "natural")
        given = ((1 if given == "clamped" else 2, 0.0),)
    pairs = () if given is None else tuple([(static(pair[0]), reals(pair[1])) for pair in given])
    if any([not 0 <= pair[0] <= k for pair in pairs]):
        raise ValueError("Bad boundary conditions")
    return pairs


def _periodic(x: Any, y: Any, k: int) -> Any:
    """The knots and the coefficients, of which the last k repeat the first."""
    if not np.allclose(constant(y[0]), constant(y[-1]), atol=1e-15):
        raise ValueError("First and last points does not match while periodic case expected")
    if k % 2 == 0:
        refuse("a periodic spline is supported for an odd degree only")
    n, period = len(x) - 1, x[-1] - x[0]
    places = np.arange(-k, n + k + 1)
    t = x[places % n] + period * (places // n)
    matrix = np.zeros((n, n))
    for i in range(n):
        first, weights = basis(t, k, at(x, (i,)))
        for j in tuple(range(k + 1)):
            put(matrix, (i, (first + j) % n), weights[j], True)
    c = np.linalg.solve(matrix, y[:n].reshape(n, y[0].size)).reshape(n, *y.shape[1:])
    return t, c[np.arange(n + k) % n]


@implements(interpolate.make_interp_spline)
def make_interp_spline(
    x: Any, y: Any, k: Any = 3, t: Any = None, bc_type: Any = None, axis: Any = 0, check_finite: Any = True
) -> Any:
    x, y, k = reals(x), doubles(y), int(static(k))
    axis = axis_index(axis, y.ndim)
    y = np.moveaxis(y, axis, 0) if axis else y
    name = static(bc_type) if isinstance(bc_type, str) else ""
    ends = (None, None) if bc_type is None or name in ("not-a-knot", "periodic") else (name, name) if name else bc_type
    before, after = _conditions(ends[0], k), _conditions(ends[1], k)
    require_increasing(x)
    if same_extent(len(x), len(y), "Shapes of x and y are incompatible") < 1 or k < 0:
        raise ValueError("Expect some points, and non-negative k.")
    if check_finite:
        require_finite(x)
        require_finite(y)
    if k < 2 and (name == "periodic" or before or after or t is not None) or name == "periodic" and t is not None:
        refuse("this combination of k, t and bc_type is not supported")
    if k < 2:
        return BSpline(np.concatenate((x[:k], x, x[-1:])), y, k, True, axis)
    if name == "periodic":
        if len(x) <= k:
            raise AdjoinError("a periodic spline is supported only with more points than its degree")
        t, c = _periodic(x, y, k)
        return BSpline(t, c, k, "periodic", axis)
    if t is None:
        t = _between_ends(x[1:-1], x[0], x[-1], k) if before or after else not_a_knot(x, k)
    else:
        t = reals(t)
        require_increasing(t, strictly=False)
        if len(t) < max(len(x), k + 1) + k + 1 or x[0] < t[k] or x[-1] > t[-k]:
            raise ValueError("the knots are too few, or do not cover x")
    return BSpline(t, collocated(t, k, x, y, before, after), k, True, axis)


# FITPACK


@implements(interpolate.splrep)
def splrep(x: Any, y: Any, *, k: Any = 3, s: Any = None) -> Any:
    x, y, k = reals(x), reals(y), int(static(k))
    if s is not None and s != 0:
        raise AdjoinError("a smoothing spline has no rule\nInterpolate, with s=0, or use make_lsq_spline.")
    if not 1 <= k <= 5 or len(x) <= k or y.ndim != 1 or len(x) != len(y):
        raise TypeError("the degree must be from 1 to 5, and x and y must be vectors of one length greater than that")
    require_increasing(x)
    t = not_a_knot(x, k)
    return t, _padded(collocated(t, k, x, y), len(t)), k


@implements(interpolate.splev)
def splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    der, ext = static(der), static(ext)
    if isinstance(tck, BSpline):
        if tck.c.ndim > 1 or ext != 0:
            raise ValueError("splev takes a BSpline only if it is of numbers, and ext is 0")
        return tck(x, der, True)
    t, c, k = reals(tck[0]), reals(tck[1]), int(static(tck[2]))
    if c.ndim > 1:
        return [splev(x, (t, c[j], k), der, ext) for j in tuple(range(static(len(c))))]
    if not 0 <= der <= k or ext not in (0, ZEROS, RAISE, ENDS) or len(t) < 2 * k + 2 or len(c) < len(t) - k - 1:
        raise ValueError("Invalid input data")
    start, end = t[k], t[-k - 1]
    if ext == RAISE and np.any((constant(reals(x)) < settled(start)) | (constant(reals(x)) > settled(end))):
        raise ValueError("Found x value not in the domain")

    def element(point: Any, _: Index) -> Any:
        value = spline_at(t, c, k, _clamped(point, start, end) if ext == ENDS and der == 0 else point, der, ())
        return or_else(is_between(point, start, end) | np.isnan(point), value, 0.0) if ext == ZEROS else value

    return tabulated(x, (), 0, element, np.float64)


class UnivariateSpline(Model):
    def __init__(self, tck: Any, ext: int) -> None:
        self._tck, self.ext = tck, ext

    def __call__(self, x: Any, nu: Any = 0) -> Any:
        return splev(x, self._tck, nu, self.ext)


@models(interpolate.UnivariateSpline, interpolate.InterpolatedUnivariateSpline, interpolate.LSQUnivariateSpline)
def _outside_fitpack(part: Any, fixed: Any) -> Any:
    tck = part("._eval_args[0]"), part("._eval_args[1]"), fixed("._eval_args[2]")
    return UnivariateSpline, {"_tck": tck, "ext": fixed(".ext")}
