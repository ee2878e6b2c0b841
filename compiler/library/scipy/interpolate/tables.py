"""`interp1d` and `RegularGridInterpolator`."""

from typing import Any

import numpy as np
from scipy import interpolate

from adjoin.compiler.library.base.common import axis_index, only, settled
from adjoin.compiler.library.base.core import (
    Index,
    Routine,
    allocate,
    at,
    build,
    invoke,
    refuse,
    same_extent,
    static,
    stretched,
)
from adjoin.compiler.library.base.matrices import constant, inexact
from adjoin.compiler.library.base.registry import implements, models
from adjoin.compiler.library.base.standins import Model
from adjoin.compiler.library.linalg.implicit import grafted
from adjoin.compiler.library.scipy.interpolate.bsplines import (
    basis,
    collocated,
    make_interp_spline,
    not_a_knot,
    spline_at,
)
from adjoin.compiler.library.scipy.interpolate.common import (
    doubles,
    interval,
    last_where,
    or_else,
    reals,
    require_increasing,
    tabulated,
)
from adjoin.runtime.errors import AdjoinError

ORDERS = "zero", "slinear", "quadratic", "cubic"
STEPS = "nearest", "nearest-up", "previous", "next"
DEGREES = (("slinear", 1), ("cubic", 3), ("quintic", 5))
# SciPy solves for those of a grid by iteration, to about six digits. So it is asked for their values.
COEFFICIENTS = Routine(
    "grid_coefficients",
    host=(
        "knots, values, rank, k, c",
        "from scipy.interpolate import RegularGridInterpolator",
        "grid = np.split(knots, np.cumsum(values.shape[: rank - 1], dtype=int))",
        "c[...] = RegularGridInterpolator(grid, values, ('slinear', 'cubic', 'quintic')[k // 2])._spline.c",
    ),
)
SINGLE = "interpolation is supported in double precision only", "Convert the table with .astype(float)."


def _in_double(a: Any) -> Any:
    a = inexact(a)
    if a.dtype not in (np.float64, np.complex128):
        refuse(*SINGLE)
    return a


def _is_double(array: Any) -> bool:
    """Of what an object from outside holds."""
    return getattr(array, "dtype", None) in (np.float64, np.complex128)


def _outside_of(x: Any, knots: Any) -> Any:
    return (settled(x) < settled(at(knots, (0,)))) | (settled(x) > settled(at(knots, (len(knots) - 1,))))


def _require_inside(points: Any, knots: Any, allows_nan: bool) -> None:
    points = constant(points)
    is_inside = (settled(knots[0]) <= points) & (points <= settled(knots[-1]))
    if not np.all(is_inside | np.isnan(points) if allows_nan else is_inside):
        raise ValueError("a point is outside the interpolation range")


class Interpolator(Model):
    """`tck` is there for the kind "spline". `fills` has the values below and above the range, or is None."""

    def __init__(self, x: Any, y: Any, axis: int, kind: str, tck: Any, bounds_error: Any, fills: Any) -> None:
        self.x, self.y, self.axis, self.bounds_error = x, y, axis, bounds_error
        self._kind, self._tck, self._fills = kind, tck, fills

    def _real_class(self) -> Any:
        return interpolate.interp1d

    def __call__(self, x: Any) -> Any:
        knots, values, fills = reals(self.x), np.moveaxis(self.y, self.axis, 0), self._fills
        rest = values.shape[1:]
        if self.bounds_error:
            _require_inside(reals(x), knots, allows_nan=True)
        is_filled = fills is not None and not self.bounds_error
        if is_filled:
            below, above = _filling(fills[0], rest), _filling(fills[1], rest)

        def element(point: Any, index: Index) -> Any:
            value = self._at(knots, values, point, index)
            if not is_filled:
                return value
            fill = or_else(settled(point) < settled(at(knots, (0,))), at(below, index), at(above, index))
            return or_else(_outside_of(point, knots), fill, value)

        return tabulated(x, rest, self.axis, element, values.dtype)

    def _at(self, knots: Any, values: Any, x: Any, index: Index) -> Any:
        kind, last, point = self._kind, len(knots) - 1, settled(x)

        def knot(k: Any) -> Any:
            return settled(at(knots, (k,)))

        if kind == "spline":
            t, c, k = self._tck
            return spline_at(t, c.reshape(len(c), *values.shape[1:]), k, x, 0, index)
        if kind == "linear" and self._fills is not None and values.ndim == 1 and values.dtype == np.float64:
            return np.interp(x, knots, values)  # as SciPy does, which matters at a repeated knot and beside NaN
        if kind == "linear":
            k = last_where(lambda j: knot(j) < point, 0, last - 1)
            after = min(k + 1, last)
            start, end = at(knots, (k,)), at(knots, (after,))
            low, high = at(values, (k, *index)), at(values, (after, *index))
            return (high - low) / (end - start) * (x - start) + low
        if kind == "previous":
            k = last_where(lambda j: not point < knot(j), 0, last)
        elif kind == "next":
            k = last_where(lambda j: not point <= knot(j - 1), 0, last)
        elif kind == "nearest":
            k = last_where(lambda j: not point <= knot(j - 1) / 2 + knot(j) / 2, 0, last)
        else:
            k = last_where(lambda j: not point < knot(j - 1) / 2 + knot(j) / 2, 0, last)
        is_beyond = point < knot(0) if kind == "previous" else point > knot(last) if kind == "next" else False
        return or_else(is_beyond, np.nan, at(values, (k, *index)))


def _filling(fill: Any, shape: Index) -> Any:
    fill = doubles(fill)
    return stretched(fill, shape) if shape else fill.reshape(())


@implements(interpolate.interp1d)
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Any:
    x, y, kind = np.asarray(x), _in_double(y), static(kind)
    axis, order = axis_index(axis, y.ndim), ORDERS.index(kind) if kind in ORDERS else kind
    if x.ndim != 1 or same_extent(len(x), y.shape[axis], "x and y arrays must be equal in length") < 1:
        raise ValueError("x must be a vector that is not empty")
    if not static(assume_sorted):
        places = np.argsort(constant(reals(x)), kind="stable")
        x, y = x[places], np.take(y, places, axis=axis)
    elif copy is None or static(copy):
        x, y = x.copy(), y.copy()
    tck = None
    if isinstance(order, int):
        if np.any(np.isnan(y)):
            raise AdjoinError("interp1d is given NaN for a spline, which is not supported\nLeave those points out.")
        kind, tck = "spline", make_interp_spline(x, y, order, axis=axis, check_finite=False).tck
    else:
        only("kind", kind, "linear", *STEPS)
    if isinstance(fill_value, str):
        only("fill_value", fill_value, "extrapolate")
        if bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        return Interpolator(x, y, axis, kind, tck, False, None)
    fills = fill_value if isinstance(fill_value, tuple) and len(fill_value) == 2 else (fill_value, fill_value)
    return Interpolator(x, y, axis, kind, tck, bounds_error is None or bool(static(bounds_error)), fills)


@models(interpolate.interp1d)
def _outside_table(part: Any, fixed: Any) -> Any:
    kind, y = fixed("._kind"), part(".y")
    if not _is_double(y) or fixed("._call.__name__") == "_call_nan_spline":
        return None
    tck = (part("._spline.t"), part("._spline.c"), fixed("._spline.k")) if kind == "spline" else None
    fills = None if fixed("._extrapolate") else (part("._fill_value_below"), part("._fill_value_above"))
    if y.ndim > 2 and fills is not None and not fixed(".bounds_error"):  # SciPy has flattened them
        return None
    fields = {"x": part(".x"), "y": y, "axis": fixed(".axis"), "bounds_error": fixed(".bounds_error")}
    return Interpolator, fields | {"_kind": kind, "_tck": tck, "_fills": fills}


def _linear(knots: Any, x: Any) -> Any:
    k = interval(knots, x, 0, len(knots) - 2)
    share = (x - at(knots, (k,))) / (at(knots, (k + 1,)) - at(knots, (k,)))
    return k, (1 - share, share)


def _nearest(knots: Any, x: Any) -> Any:
    k, (_, share) = _linear(knots, x)
    return k + int(settled(share) > 0.5), (1.0,)


def _combined(c: Any, stencils: Any, index: Index, rest: Index) -> Any:
    """A tensor product. Each stencil has its first index and its weights."""
    if not stencils:
        return at(c, index + rest)
    first, weights = stencils[0]
    total = weights[0] * _combined(c, stencils[1:], (*index, first), rest)
    for j in tuple(range(1, len(weights))):
        total = total + weights[j] * _combined(c, stencils[1:], (*index, first + j), rest)
    return total


class GridInterpolator(Model):
    """For the methods that are splines, `spline` has the knots along each axis, the coefficients and the degree."""

    def __init__(self, grid: Any, values: Any, method: str, bounds_error: bool, fill_value: Any, spline: Any) -> None:
        self.grid, self.values, self.method, self.bounds_error = grid, values, method, bounds_error
        self.fill_value, self._spline = fill_value, spline

    def _real_class(self) -> Any:
        return interpolate.RegularGridInterpolator

    def _points(self, xi: Any) -> Any:
        """With their coordinates along the last axis."""
        if isinstance(xi, tuple) and len(xi) > 1:
            return np.stack(np.broadcast_arrays(*[reals(each) for each in xi]), axis=-1)
        xi = reals(xi[0] if isinstance(xi, tuple) else xi)
        if xi.ndim == 0:
            refuse("the points must be an array, or a tuple of coordinates")
        return xi.reshape(-1, len(self.grid)) if xi.ndim == 1 else xi

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        grid, points, method = self.grid, self._points(xi), self.method if method is None else static(method)
        only("method", method, "linear", "nearest", self.method)
        axes, rank, is_spline = tuple(range(len(grid))), points.ndim - 1, method not in ("linear", "nearest")
        same_extent(points.shape[-1], len(grid), "the points do not have the dimension of the grid")
        if nu is not None and not is_spline:
            raise ValueError("Can only compute derivatives for the methods that are splines")
        orders = (0,) * len(grid) if nu is None else static(nu)
        for axis in axes:
            if len(grid[axis]) < 2:
                raise AdjoinError("a grid with one point along an axis is not supported\nLeave that axis out.")
            if self.bounds_error:
                _require_inside(points[..., axis], grid[axis], allows_nan=False)

        def stencil(axis: int, x: Any) -> Any:
            if is_spline:
                return basis(self._spline[0][axis], self._spline[2], x, orders[axis])
            return _linear(grid[axis], x) if method == "linear" else _nearest(grid[axis], x)

        def element(i: Index) -> Any:
            point = tuple([at(points, (*i[:rank], axis)) for axis in axes])
            stencils = tuple([stencil(axis, point[axis]) for axis in axes])
            value = _combined(self._spline[1] if is_spline else self.values, stencils, (), i[rank:])
            for axis in axes if not self.bounds_error and self.fill_value is not None else ():
                value = or_else(_outside_of(point[axis], grid[axis]), self.fill_value, value)
            for axis in () if self.bounds_error else axes:
                value = or_else(np.isnan(point[axis]), np.nan, value)
            return value

        return build(points.shape[:-1] + self.values.shape[len(grid) :], element, self.values.dtype)


@implements(interpolate.RegularGridInterpolator)
def regular_grid_interpolator(
    points: Any, values: Any, method: Any = "linear", bounds_error: Any = True, fill_value: Any = np.nan
) -> Any:
    method, values = static(method), _in_double(values)
    grid: tuple[Any, ...] = ()
    only("method", method, "linear", "nearest", *[pair[0] for pair in DEGREES])
    if static(len(points)) > values.ndim:
        raise ValueError("there are more point arrays than the values have dimensions")
    for axis in tuple(range(static(len(points)))):
        knots = reals(points[axis])
        n = same_extent(len(knots), values.shape[axis], "the points and the values differ in number")
        if n > 1 and settled(knots[0]) > settled(knots[-1]):
            knots, values = knots[::-1].copy(), np.flip(values, axis).copy()
        require_increasing(knots)
        grid += (knots,)
    spline = None
    for name, k in DEGREES:
        if method == name:
            t, c = tuple([not_a_knot(knots, k) for knots in grid]), values
            for axis in tuple(range(len(grid))):
                c = np.moveaxis(collocated(t[axis], k, grid[axis], np.moveaxis(c, axis, 0)), 0, axis)
            own = allocate(c.shape, c.dtype)
            invoke(COEFFICIENTS, (constant(np.concatenate(grid)), constant(values), len(grid), k), (own,))
            spline = t, grafted(own, c), k
    return GridInterpolator(grid, values, method, bool(static(bounds_error)), fill_value, spline)


@models(interpolate.RegularGridInterpolator)
def _outside_grid(part: Any, fixed: Any) -> Any:
    method, values, spline = fixed(".method"), part(".values"), None
    axes = range(fixed(".grid.__len__()"))
    if not _is_double(values) or method not in ("linear", "nearest", *dict(DEGREES)):
        return None
    if method in dict(DEGREES):
        spline = tuple(part(f"._spline.t[{axis}]") for axis in axes), part("._spline.c"), dict(DEGREES)[method]
    fields = {"grid": tuple(part(f".grid[{axis}]") for axis in axes), "values": values, "method": method}
    fields |= {"bounds_error": fixed(".bounds_error"), "fill_value": part(".fill_value"), "_spline": spline}
    return GridInterpolator, fields
