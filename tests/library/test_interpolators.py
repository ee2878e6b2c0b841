"""scipy.interpolate, in the knots, the values and the points, and its objects from outside the function."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from checks import BACKEND, check, fails_alike, normal, refused, sample
from scipy import interpolate as si
from scipy.sparse.linalg import spsolve

from adjoin import differentiate

X = np.array([0.0, 0.7, 1.1, 2.0, 2.6, 3.5, 4.0])
Y, TABLE, GRID = normal(7), normal(2, 7), normal(7, 5)
INSIDE, BEYOND = np.array([0.3, 1.6, 3.8]), np.array([-0.4, 1.6, 3.8, 4.5])
PAIRS = np.array([[0.3, 0.4], [3.7, 1.7], [4.4, 0.2]])


def closed(y):
    return np.append(y[:-1], y[0])


def calculus(spline, z):
    return spline(z, 1), spline.derivative(2)(z), spline.antiderivative()(z), spline.integrate(z[-1], z[0])


MADE = {
    "cubic": lambda x, y, z: calculus(si.CubicSpline(x, y), z),
    "ends": lambda x, y, z: si.CubicSpline(x, y * TABLE, 1, ((1, y[:2]), (2, z[:2])))(z),
    "natural": lambda x, y, z: si.CubicSpline(x, y + 1j * x, bc_type=("not-a-knot", "natural"))(z[1]),
    "few knots": lambda x, y, z: (si.CubicSpline(x[:2], y[:2])(z), si.CubicSpline(x[:3], y[:3])(z)),
    "periodic": lambda x, y, z: si.CubicSpline(x, closed(y), bc_type="periodic").integrate(z[0], 3 * z[-1]),
    "hermite": lambda x, y, z: si.CubicHermiteSpline(x, y, x * y)(z),
    "pchip": lambda x, y, z: si.PchipInterpolator(x, np.cumsum(y + 0.5))(z),
    "akima": lambda x, y, z: si.Akima1DInterpolator(x, y * TABLE, 1, method="makima", extrapolate=True)(z),
    "B-spline": lambda x, y, z: calculus(si.make_interp_spline(x, y), z),
    "B-spline with ends": lambda x, y, z: si.make_interp_spline(x, y, bc_type=([(1, z[0])], "natural"))(z),
    "periodic B-spline": lambda x, y, z: si.make_interp_spline(x, closed(y), bc_type="periodic")(z),
    "coefficients": lambda x, y, z: si.BSpline(x, y, 2)(z),
    "splrep": lambda x, y, z: si.splev(z, si.splrep(x, y, k=2, s=0), ext=3),
    "interp1d": lambda x, y, z: si.interp1d(x[::-1], y * TABLE, bounds_error=False, fill_value=(y[0], 2.0))(z),
    "kinds": lambda x, y, z: [
        si.interp1d(x, y, kind, fill_value="extrapolate")(z[1:3]) for kind in ("nearest", "previous", "next", "cubic")
    ],
    "grid": lambda x, y, z: si.RegularGridInterpolator((x, -x[:5]), y[:, None] * GRID, "linear", False, None)(
        (z, -1.3)
    ),
}
OUTSIDE = {
    "cubic": si.CubicSpline(X, TABLE, axis=1),
    "periodic": si.CubicSpline(X, closed(Y), bc_type="periodic"),
    "descending": si.PPoly(normal(3, 6), X[::-1]),
    "B-spline": si.make_interp_spline(X, Y, 5),
    "smoothed": si.UnivariateSpline(X, Y, s=0.5, ext="zeros"),
    "interp1d": si.interp1d(X, Y, bounds_error=False, fill_value=(1, 2)),
    "quadratic": si.interp1d(X, TABLE, "quadratic", fill_value="extrapolate"),
}


@pytest.mark.parametrize("name", sample(list(MADE), 6, 1))
def test_made_inside(name):
    check(MADE[name], X, Y, BEYOND, step=1e-5)


@pytest.mark.parametrize("name", sample(list(OUTSIDE), 2, 1))
def test_made_outside(name):
    table = OUTSIDE[name]
    check(lambda z: (table(z), table(z[1])), BEYOND)


@pytest.mark.parametrize("method", sample(["linear", "nearest", "cubic"], 3))
def test_a_grid_made_outside(method):
    table = si.RegularGridInterpolator((X, X[:5]), GRID, method, bounds_error=False, fill_value=3.0)
    check(lambda points: table(points), PAIRS)


def test_a_cubic_grid_has_the_derivative_of_the_exact_spline():
    def sampled(values, **options):
        return si.RegularGridInterpolator((X, X[:5]), values, "cubic", **options)(PAIRS[:2])

    value, tangent = differentiate(lambda values: sampled(values), backend=BACKEND).jvp((GRID,), GRID**2)
    np.testing.assert_allclose(value, sampled(GRID), 1e-12)
    np.testing.assert_allclose(tangent, sampled(GRID**2, solver=spsolve), 1e-10)


@dataclass
class Forced:
    gain: float
    forcing: object


def test_another_table_is_seen():
    f = differentiate(lambda model, t: model.gain * model.forcing(t)[()], wrt=(0, 1), backend=BACKEND)
    for table in si.CubicSpline(X, Y), si.CubicSpline(X[:4], Y[3:]), si.CubicSpline(X, Y).derivative():
        d_model, d_t = f.grad(Forced(2.0, table), 0.9)
        assert (d_model.gain, d_t) == pytest.approx((float(table(0.9)), 2 * table(0.9, 1)))


def test_columns_of_a_dataframe():
    frame = pd.DataFrame({"t": X, "rate": Y})
    check(lambda z: si.PchipInterpolator(frame.t, frame.rate)(z), INSIDE)


def test_methods_that_are_left_to_the_interpreter():
    table = si.CubicSpline(X, Y)
    check(lambda a: a * table.roots()[0], 2.0)


def test_failures():
    table = si.interp1d(X, Y)
    fails_alike(lambda z: table(z), BEYOND)
    fails_alike(lambda x: si.PchipInterpolator(x[::-1], Y)(1.0), X)
    refused(lambda y: si.splev(1.0, si.splrep(X, y, s=0.5)), Y, match="smoothing")
