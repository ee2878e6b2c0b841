"""Where NumPy's result follows from how it computes: infinities, and the dtype of `out`."""

import numba
import numpy as np
import pytest
from checks import check, normal
from scipy import special, stats

from adjoin import differentiate

INF = np.inf


def same_value(function, *args, backend="python"):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(differentiate(function, wrt=(0,), backend=backend).vjp(*args)[0], function(*args))


@pytest.mark.parametrize("x", [0.5, np.arange(5.0), np.array([0.0, 1.0, 2.0, 4.0, 7.0])])
def test_gradient_reads_each_infinity_once(x):
    same_value(lambda f, x: np.gradient(f, x, edge_order=2), np.array([1.0, INF, 2.0, 3.0, -INF]), x)


@pytest.mark.parametrize("x", [np.arange(5.0), np.array([0.0, 1.0, 2.5, 4.0, 7.0])])
def test_gradient_in_its_coordinates(x):
    check(lambda f, x: np.gradient(f, x, edge_order=2), normal(5), x, higher=False)


def test_a_reduction_starts_from_what_out_can_hold():
    def f(a):
        largest = np.max(a, 1, out=np.zeros(2, bool))
        return a[:, 0] * largest + np.subtract.reduce(a, 1, out=np.zeros(2, np.int64))

    same_value(f, np.array([[-2.5, 0.0, -1.25], [3.75, 0.5, 0.0]]), backend="cpu")


def test_pseudo_huber_of_numbers_that_are_not_finite():
    points = np.array([-1.0, 0.0, 3.0, INF, -INF, np.nan])
    same_value(lambda r: special.pseudo_huber(r[:, None], r), points)


def test_laplace_keeps_its_slope_where_its_value_underflows():
    x = np.array([-800.0, 1.0, 743.0, 800.0])
    value, slopes = differentiate(lambda x: stats.laplace.logpdf(x), backend="cpu").jvp((x,), np.ones(4))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(value, stats.laplace.logpdf(x))
    np.testing.assert_array_equal(slopes, -np.sign(x))


def test_numba_s_diag_is_a_copy():
    @numba.njit
    def f(a):
        d = np.diag(a)
        d[0] = 5.0
        return d * a[0, 0]

    check(f, normal(2, 2), higher=False)
