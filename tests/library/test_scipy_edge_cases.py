"""Where SciPy's result follows from how it computes: empty arrays, integers that wrap, and its choice of method."""

import numpy as np
import pytest
from checks import check, normal, refused
from scipy import fft, linalg, ndimage, signal, stats

from adjoin import differentiate


@pytest.mark.parametrize(
    "function, a",
    [
        (lambda a: ndimage.sobel(a), np.zeros((0, 3))),
        (lambda a: ndimage.uniform_filter(a, mode="wrap"), np.zeros((3, 0))),
        (lambda a: fft.irfftn(a), normal(2, 1)),
        (lambda a: fft.idct(a * (1 + 2j), orthogonalize=True), normal(3)),
        (lambda a: stats.norm.logpdf(np.uint8([1, 5]), np.uint8(3), a), np.array([40.0, 2.0])),
    ],
)
def test_value(function, a):
    np.testing.assert_allclose(differentiate(function, backend="python").vjp(a)[0], function(a), strict=True)


def test_an_empty_khatri_rao_of_two_dtypes():
    refused(lambda b: linalg.khatri_rao(np.ones((2, 3), np.int64), b), np.zeros((0, 3)), match="one dtype")


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolve_by_fft(mode):
    check(lambda a, v: signal.convolve(a, v * (1 + 2j), mode, "fft"), normal(4, 3), normal(2, 3), higher=True)


@pytest.mark.parametrize("size", [1e-300, 1e-160, 1.0, 1e160, 1e300])
def test_norm_at_any_scale(size):
    slopes = differentiate(lambda a: linalg.norm(a), backend="cpu").grad(np.array([3.0, -4.0]) * size)
    np.testing.assert_allclose(np.ravel(slopes), [0.6, -0.8])
