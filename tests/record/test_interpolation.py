"""SciPy's interpolants, in their knots, their values and their points."""

import numpy as np
import pytest
from checks import check, normal
from scipy import interpolate as si
from scipy import ndimage

from adjoin import AdjoinError, differentiate

X, Y, AT = np.array([0.0, 0.7, 1.5, 2.1, 3.0, 4.2, 5.0]), normal(7), np.array([0.3, 1.9, 4.7])
IMAGE, SITES = normal(7, 6), normal(7, 2)


def surface(y):
    return np.outer(y, y[:6] + 1) + IMAGE


def scattered(x):
    return SITES + 0.1 * x[:, None]


def pairs(at):
    return np.stack([at, at[::-1] - 0.25], -1)


CASES = {
    "interp1d": lambda x, y, at: [si.interp1d(x, y, kind)(at) for kind in ("linear", "nearest", "quadratic", "cubic")],
    "CubicSpline": lambda x, y, at: [(s := si.CubicSpline(x, y))(at + 1, 1), s.integrate(*at[:2]), s.solve(at[0] / 9)],
    "Pchip": lambda x, y, at: si.PchipInterpolator(x, y).antiderivative(2)(at) + si.Akima1DInterpolator(x, y)(at),
    "BPoly": lambda x, y, at: si.BPoly(surface(y)[:4], x)(at, 1),
    "BSpline": lambda x, y, at: [(s := si.make_interp_spline(x, y, bc_type="natural"))(at, 2), s.integrate(*at[:2])],
    "make_lsq_spline": lambda x, y, at: si.make_lsq_spline(x, y, np.r_[[-1] * 3, at[1], [6] * 3], 2, y**2)(at),
    "splrep": lambda x, y, at: si.splev(at + 1, si.splrep(x, y, k=2), ext=3),
    "splprep": lambda x, y, at: si.splev(at / 5, si.splprep([x, y], s=0)[0], 1),
    "UnivariateSpline": lambda x, y, at: [
        (s := si.UnivariateSpline(x, y, s=0)).derivative()(at),
        s.integral(-1, at[1]),
    ],
    "a polynomial fit": lambda x, y, at: si.UnivariateSpline(x, y, s=99)(at),
    "LSQUnivariateSpline": lambda x, y, at: si.LSQUnivariateSpline(x, y, at[1:2])(at),
    "RectBivariate": lambda x, y, at: [(s := si.RectBivariateSpline(x, x[:6], surface(y)))(at, at), s.ev(at, 1, 1)],
    "interpn": lambda x, y, at: si.interpn((x, x[:6]), surface(y), pairs(at), bounds_error=False, fill_value=None),
    "a cubic grid": lambda x, y, at: si.RegularGridInterpolator((X, X[1:]), surface(y), "cubic_legacy")(pairs(at)[1]),
    "NdBSpline": lambda x, y, at: si.NdBSpline((x, x), surface(y)[:4, :4], 2)(pairs(at)),
    "griddata": lambda x, y, at: si.griddata(scattered(x), y, pairs(at) / 9, fill_value=y[0], rescale=True),
    "nearest": lambda x, y, at: si.griddata(scattered(x), y, pairs(at) / 9, "nearest"),
    "RBFInterpolator": lambda x, y, at: si.RBFInterpolator(scattered(x), y)(pairs(at)),
    "shift": lambda x, y, at: ndimage.shift(surface(y), at[:2]) + ndimage.rotate(surface(y), 20, reshape=False),
    "zoom": lambda x, y, at: ndimage.zoom(surface(y), 1.5, mode="grid-mirror", grid_mode=True),
    "affine_transform": lambda x, y, at: ndimage.affine_transform(surface(y), pairs(at)[:2] / 4, at[0], mode="mirror"),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check(CASES[name], X, Y, AT, backend="record", higher=False, step=1e-5)


@pytest.mark.parametrize("mode", "nearest wrap reflect mirror constant grid-wrap grid-constant".split())
def test_map_coordinates(mode):
    def sampled(image, at, cval):
        return [ndimage.map_coordinates(image, at, None, order, mode, cval) for order in range(6)]

    check(sampled, IMAGE, 3 + 7 * normal(2, 40), 0.4, backend="record", higher=False, step=1e-5)


def test_a_smoothing_fit_is_refused():
    with pytest.raises(AdjoinError, match="smoothed|fpcurf1"):
        differentiate(lambda y: si.UnivariateSpline(X, y, s=0.01)(AT).sum(), backend="record").grad(Y)


def test_a_mapping_in_python_is_refused():
    with pytest.raises(AdjoinError, match="geometric_transform"):
        differentiate(lambda a: ndimage.geometric_transform(a, lambda at: at).sum(), backend="record").grad(IMAGE)
