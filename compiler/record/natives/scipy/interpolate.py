"""The compiled routines beneath `scipy.interpolate`, whose own Python is read."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate, sparse
from scipy.sparse.linalg import spsolve

from adjoin.compiler.record.callbacks import arguments, lost
from adjoin.compiler.record.equations import constant, settled
from adjoin.compiler.record.natives.numpy.arrays import graft
from adjoin.compiler.record.registry import F, stands_in, unread
from adjoin.compiler.record.splines import basis, combined, interval, matched, written
from adjoin.compiler.record.state import plain

NAME = "a spline"
SMOOTHED = "the result depends on a spline that FITPACK has smoothed or made periodic, which has no rule"
CURE = "Interpolate, with s=0, or use make_interp_spline or make_lsq_spline."


@unread
def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"scipy.interpolate.{module}"), name, None)
    except ImportError:
        return None


def _quietly(function: Any, /, *args: Any, **keywords: Any) -> Any:
    with np.errstate(all="ignore"):  # as compiled code is
        return function(*args, **keywords)


def _replaces(module: str, *names: str) -> Callable[[F], F]:
    """The function is given the routine first."""

    def register(function: F) -> F:
        for routine in filter(None, [_private(module, name) for name in names]):
            stands_in(routine)(lambda *args, _f=routine, **keywords: _quietly(function, _f, *args, **keywords))
        return function

    return register


# Piecewise polynomials, whose coefficients have the axes: power, interval, and value


def _polynomial(c: Any, s: Any, nu: int) -> Any:
    """A negative `nu` integrates."""
    total = np.zeros(c.shape[1:])
    for row, power in zip(c, range(len(c) - 1, max(nu, 0) - 1, -1)):
        total = total * s[:, None] + row * (math.factorial(power) / math.factorial(power - nu))
    return total * s[:, None] if nu < 0 else total


@_replaces("_ppoly", "evaluate")
def _evaluate(routine: Any, c: Any, x: Any, xp: Any, dx: int, extrapolate: bool, out: Any) -> None:
    k = interval(x, xp)
    written(routine, (c, x, xp, dx, extrapolate, out), 5, _polynomial(c[:, k], xp - x[k], dx), NAME)


@_replaces("_ppoly", "evaluate_bernstein")
def _bernstein(routine: Any, c: Any, x: Any, xp: Any, nu: int, extrapolate: bool, out: Any) -> None:
    k = interval(x, xp)
    terms, width = c[:, k], (x[k + 1] - x[k])[:, None]
    s = (xp - x[k])[:, None] / width
    for step in range(len(c) - 1):  # de Casteljau's
        change = terms[1:] - terms[:-1]
        terms = (len(terms) - 1) * change / width if step < nu else terms[:-1] + s * change
    written(routine, (c, x, xp, nu, extrapolate, out), 5, terms[0] * (nu < len(c)), NAME)


@_replaces("_ppoly", "integrate")
def _integrate(routine: Any, c: Any, x: Any, a: Any, b: Any, extrapolate: bool, out: Any) -> None:
    ends = np.array([a, b], float)
    first, last = k = interval(x, ends)
    pieces, parts = _polynomial(c, np.diff(x), -1), _polynomial(c[:, k], ends - x[k], -1)
    total = pieces[first:last].sum(0) - pieces[last:first].sum(0) + parts[1] - parts[0]
    written(routine, (c, x, a, b, extrapolate, out), 5, total, NAME)


@_replaces("_ppoly", "fix_continuity")
def _fix_continuity(routine: Any, c: Any, x: Any, order: int) -> None:
    fixed, widths = c.copy(), np.diff(x)[:-1]
    for nu in range(order, -1, -1):
        fixed[-1 - nu, 1:] = 0
        fixed[-1 - nu, 1:] = np.cumsum(_polynomial(fixed[:, :-1], widths, nu), 0) / math.factorial(nu)
    written(routine, (c, x, order), 0, fixed, NAME)


@_replaces("_ppoly", "real_roots")
def _real_roots(routine: Any, c: Any, x: Any, y: Any, *options: Any) -> Any:
    def follow(roots: Any, column: int) -> Any:
        k = interval(x, roots)
        own = c[:, k, column, None]
        slope = constant(_polynomial(own, roots - x[k], 1))[:, 0]
        misfit = constant(_polynomial(own, roots - x[k], 0)[:, 0] - y)
        found = settled(roots, lambda z: z - (_polynomial(own, z - x[k], 0)[:, 0] - y) / slope)
        is_simple = abs(misfit) < 1e-8 * abs(slope * np.diff(constant(x))[k])
        if is_simple.all():
            return found
        return np.where(is_simple, found, lost(roots, "this root of a spline is at a jump, or is not simple"))

    return [follow(roots, column) for column, roots in enumerate(plain(routine, c, x, y, *options))]


# B-splines


@_replaces("_dierckx", "evaluate_spline")
def _evaluate_spline(routine: Any, t: Any, c: Any, k: int, x: Any, nu: int, extrapolate: bool) -> Any:
    return matched(plain(routine, t, c, k, x, nu, extrapolate), combined(c, [basis(t, k, x, nu)]), NAME)


@_replaces("_dierckx", "evaluate_ndbspline")
def _evaluate_nd(routine: Any, *args: Any) -> Any:
    x, t, lengths, k, nu, _, c = args[:7]
    stencils = [basis(t[j, :n], int(k[j]), x[:, j], nu[j]) for j, n in enumerate(lengths)]
    return matched(plain(routine, *args), combined(c.reshape(*(lengths - k - 1), -1), stencils), NAME)


@_replaces("_dierckx", "evaluate_all_bspl")
def _evaluate_all(routine: Any, t: Any, k: int, x: Any, left: int, nu: int = 0) -> Any:
    return matched(plain(routine, t, k, x, left, nu)[: k + 1], basis(t, k, x, nu, left)[1], NAME)


@_replaces("_dierckx", "find_interval")
def _find_interval(routine: Any, *args: Any) -> Any:
    return plain(routine, *args)


@_replaces("_dierckx", "_coloc")
def _collocation(routine: Any, x: Any, t: Any, k: int, band: Any, offset: int = 0) -> None:
    (columns, weights), filled = basis(t, k, x), band.copy()
    filled[columns, 2 * k + offset + np.arange(len(x))[:, None] - columns] = weights
    written(routine, (x, t, k, band, offset), 3, filled, NAME)


def _fitted(x: Any, y: Any, t: Any, k: int, w: Any = None) -> Any:
    """The coefficients of least squares, along the first axis."""
    (columns, weights), shape = basis(t, k, x), (len(x), len(t) - k - 1)
    values = np.reshape(y, (len(x), -1))
    if w is not None and shape[0] > shape[1]:
        weights, values = weights * np.asarray(w)[:, None], values * np.asarray(w)[:, None]
    matrix = sparse.csr_array((weights.ravel(), columns.ravel(), np.arange(len(x) + 1) * (k + 1)), shape)
    found = spsolve(matrix, values) if shape[0] == shape[1] else spsolve(matrix.T @ matrix, matrix.T @ values)
    return found.reshape(shape[1], *np.shape(y)[1:])


@stands_in(interpolate.make_lsq_spline)
def _make_lsq_spline(*args: Any, **keywords: Any) -> Any:
    given = arguments(interpolate.make_lsq_spline, args, keywords)
    found, t = plain(interpolate.make_lsq_spline, *args, **keywords), np.array(given["t"], float)
    c = _fitted(given["x"], np.moveaxis(np.asarray(given["y"]), found.axis, 0), t, found.k, given["w"])
    return type(found).construct_fast(t, matched(found.c, c, NAME), found.k, found.extrapolate, found.axis)


# FITPACK


def _knots(x: Any, k: int, low: Any, high: Any, count: int, inner: Any = None) -> Any:
    """Those that it takes to interpolate, unless there are none inside or they are given."""
    if inner is None:
        inner = (x if k % 2 else (x[1:] + x[:-1]) / 2)[(k + 1) // 2 :][: count - 2 * k - 2]
    low, high = x[0] if low is None else low, x[-1] if high is None else high
    return np.concatenate([[low] * (k + 1), inner, [high] * (k + 1)])


def _padded(c: Any, like: Any) -> Any:
    """FITPACK's arrays are longer than their contents, and the rest is undefined."""
    return np.concatenate([matched(like[: len(c)], c, NAME), np.zeros(len(like) - len(c))])


@_replaces("_dfitpack", "fpcurf0", "fpcurfm1")
def _curve(routine: Any, x: Any, y: Any, k: int, t: Any = None, w: Any = None, **given: Any) -> Any:
    found = plain(routine, x, y, k, *([] if t is None else [t]), w=w, **given)
    data, (n, status) = list(lost(found, SMOOTHED, CURE)), (found[7], found[-1])
    x, inner = np.asarray(x, float), None if t is None else t[k + 1 : n - k - 1]
    if status in (-1, -2) or t is not None and status == 0:
        knots = _knots(x, k, given.get("xb"), given.get("xe"), n, inner)
        data[8:10] = _padded(knots, found[8]), _padded(_fitted(x, y, knots, k, w), found[9])
        data[:2], data[3:5], data[6] = (x, y), (knots[0], knots[-1]), found[6]
    return tuple(data)


@_replaces("_fitpack_impl", "splrep")
def _splrep(routine: Any, *args: Any, **keywords: Any) -> Any:
    given = arguments(routine, args, keywords)
    found = plain(routine, *args, **keywords)
    t, c, k = found[0] if given["full_output"] else found
    x, inner = np.asarray(given["x"], float), given["t"]
    interpolates = given["s"] == 0 or given["s"] is None and given["w"] is None
    if given["per"] or not (interpolates or inner is not None):
        return lost(found, SMOOTHED, CURE)
    knots = _knots(x, k, given["xb"], given["xe"], len(t), inner)
    spline = matched(t, knots, NAME), _padded(_fitted(x, given["y"], knots, k, given["w"]), c), k
    return (spline, *lost(found[1:], SMOOTHED, CURE)) if given["full_output"] else spline


@_replaces("_fitpack_impl", "splprep")
def _splprep(routine: Any, *args: Any, **keywords: Any) -> Any:
    given, found = arguments(routine, args, keywords), plain(routine, *args, **keywords)
    if given["per"] or given["s"] != 0 or given["task"] or given["full_output"]:
        return lost(found, SMOOTHED, CURE)
    ((t, c, k), own), points, u = found, np.array(given["x"], float).T, given["u"]
    if u is None:
        u = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1)))
        u = u / u[-1]
    knots = _knots(u := np.asarray(u, float), k, given["ub"], given["ue"], len(t))
    return [matched(t, knots, NAME), list(matched(c, _fitted(u, points, knots, k).T, NAME)), k], matched(own, u, NAME)


@_replaces("_dfitpack", "splev", "splder")
def _splev(routine: Any, t: Any, c: Any, k: int, x: Any, *options: int) -> Any:
    (value, status), t, c = plain(routine, t, c, k, x, *options), np.asarray(t, float), np.asarray(c, float)
    nu, mode = (0, *options)[-2:]
    below, above = constant(x) < constant(t[k]), constant(x) > constant(t[-k - 1])
    if mode == 3 and not nu:
        x = np.where(below, t[k], np.where(above, t[-k - 1], x))
    formula = combined(c, [basis(t, k, x, nu)])
    return value if status else matched(
        value, np.where(below | above, 0, formula) if mode == 1 else formula, NAME
    ), status


@_replaces("_fitpack_impl", "splint")
def _splint(routine: Any, a: Any, b: Any, tck: Any, full_output: Any = 0) -> Any:
    found, (t, c, k) = plain(routine, a, b, tck, full_output), tck
    if full_output or np.ndim(c) > 1:
        return lost(found, "only a plain integral of one spline has a rule")
    t, ends = np.asarray(t, float), np.array([a, b], float)
    areas = np.asarray(c)[: len(t) - k - 1] * (t[k + 1 :] - t[: -k - 1]) / (k + 1)
    ends = np.where(constant(ends - t[k]) < 0, t[k], np.where(constant(ends - t[-k - 1]) > 0, t[-k - 1], ends))
    totals = combined(np.append(0, np.cumsum(areas)), [basis(np.concatenate([t[:1], t, t[-1:]]), k + 1, ends)])
    return float(matched(found, totals[1] - totals[0], NAME))


@_replaces("_dfitpack", "regrid_smth")
def _surface(routine: Any, x: Any, y: Any, z: Any, *options: Any) -> Any:
    found, (xb, xe, yb, ye, kx, ky, s) = plain(routine, x, y, z, *options), options[:7]
    if s != 0:
        return lost(found, SMOOTHED, CURE)
    nx, tx, ny, ty, c, *rest = found
    rows, columns = _knots(x, kx, xb, xe, nx), _knots(y, ky, yb, ye, ny)
    fitted = _fitted(y, _fitted(x, z.reshape(len(x), -1), rows, kx).T, columns, ky).T
    return nx, _padded(rows, tx), ny, _padded(columns, ty), _padded(fitted.ravel(), c), *rest


def _on_surface(is_grid: bool, routine: Any, tx: Any, ty: Any, c: Any, kx: int, ky: int, *rest: Any) -> Any:
    (value, status), (nux, nuy, x, y) = plain(routine, tx, ty, c, kx, ky, *rest), (0, 0, *rest)[-4:]
    stencils, points = [], np.meshgrid(x, y, indexing="ij") if is_grid else (x, y)
    for t, k, nu, z in zip((tx, ty), (kx, ky), (nux, nuy), points):
        z = np.where(constant(z - t[k]) < 0, t[k], np.where(constant(z - t[-k - 1]) > 0, t[-k - 1], z))
        stencils.append(basis(t, k, z, nu))
    return value if status else matched(value, combined(c.reshape(len(tx) - kx - 1, -1), stencils), NAME), status


_replaces("_dfitpack", "bispev", "parder")(lambda *args: _on_surface(True, *args))
_replaces("_dfitpack", "bispeu", "pardeu")(lambda *args: _on_surface(False, *args))


# Grids and scattered points


@_replaces("_rgi_cython", "find_indices")
def _find_indices(routine: Any, grid: Any, xi: Any) -> Any:
    indices, shares = plain(routine, grid, xi)
    rows = [(x - g[k]) / (g[k + 1] - g[k]) if len(g) > 1 else np.zeros(len(x)) for g, k, x in zip(grid, indices, xi)]
    return indices, matched(shares, np.array(rows), "a grid")


@_replaces("_rgi_cython", "evaluate_linear_2d")
def _bilinear(routine: Any, values: Any, indices: Any, shares: Any, grid: Any, out: Any) -> Any:
    stencils = [(k[:, None] + [0, 1], np.stack([1 - s, s], 1)) for k, s in zip(indices, shares)]
    written(routine, (values, indices, shares, grid, out), 4, combined(values, stencils), "a grid")
    return out


@stands_in(interpolate.LinearNDInterpolator.__init__)
def _triangulate(self: Any, points: Any, values: Any, fill_value: Any = np.nan, rescale: bool = False) -> None:
    plain(interpolate.LinearNDInterpolator.__init__, self, points, constant(values), constant(fill_value)[()], rescale)
    self.values, self.fill_value = graft(self.values.copy(), np.asarray(values)), fill_value
    if points is not self.tri:  # barycentric coordinates do not depend on the scale
        self.points = graft(constant(self.points), _coordinates(points) / (1 if self.scale is None else self.scale))


@stands_in(interpolate.NearestNDInterpolator.__init__)
def _neighbours(self: Any, x: Any, y: Any, *args: Any, **keywords: Any) -> None:
    plain(interpolate.NearestNDInterpolator.__init__, self, x, y, *args, **keywords)
    self.values = np.asarray(y)


def _coordinates(points: Any) -> Any:
    points = points[0] if isinstance(points, tuple) and len(points) == 1 else points
    return np.stack(np.broadcast_arrays(*points), -1) if isinstance(points, tuple) else np.asarray(points)


@_replaces("_interpnd", "_ndim_coords_from_arrays")
def _as_coordinates(routine: Any, points: Any, ndim: Any = None) -> Any:
    return graft(constant(plain(routine, points, ndim)), _coordinates(points))


@stands_in(interpolate.LinearNDInterpolator.__call__)
def _barycentric(self: Any, *args: Any) -> Any:
    value = plain(interpolate.LinearNDInterpolator.__call__, self, *args)
    if not isinstance(self, interpolate.LinearNDInterpolator):
        return lost(value, f"the result depends on a {type(self).__name__}, which has no rule", "Interpolate linearly.")
    x = _coordinates(args).reshape(-1, self.points.shape[1])
    x = x if self.scale is None else (x - self.offset) / self.scale
    simplices = plain(self.tri.find_simplex, constant(x))
    corners = self.tri.simplices[simplices]
    last = self.points[corners[:, -1]]
    shares = np.linalg.solve((self.points[corners[:, :-1]] - last[:, None]).mT, (x - last)[..., None])[..., 0]
    inside = combined(self.values, [(corners, np.column_stack([shares, 1 - shares.sum(1)]))])
    return matched(value, np.where(simplices[:, None] < 0, self.fill_value, inside), "a triangulation")


@_replaces("_rbfinterp_np", "_build_system")
def _radial_system(routine: Any, *args: Any) -> Any:
    formulas = _private("_rbfinterp_xp", "_build_system")(*args)
    return tuple([matched(x, formula, "a radial basis") for x, formula in zip(plain(routine, *args), formulas)])


@_replaces("_rbfinterp_np", "_build_evaluation_coefficients")
def _radial_weights(routine: Any, *args: Any) -> Any:
    formula = _private("_rbfinterp_xp", "_build_evaluation_coefficients")(*args)
    return matched(plain(routine, *args), formula, "a radial basis")
