"""Types that are asked for, points where a derivative is finite although a formula's is not, and NumPy's warnings."""

import math
import warnings

import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, normal, positive, refused, table

from adjoin import AdjoinError, differentiate

X, COUNTS = positive(3), np.array([1, 2, 2])
Z = normal(2, 3) + 1j * normal(2, 3, seed=1)


def into(function, x, shape, dtype):
    out = np.zeros(shape, dtype)
    function(x, out=out)
    return out


test_requested_types = table(
    (lambda x, n: x * np.mean(n, dtype=int), X, COUNTS),
    (lambda x, n: x * np.var(7 * n, dtype=int) * np.std(7 * n, dtype=int), X, COUNTS),
    (lambda x, n: x * np.sum(n, dtype=bool), X, COUNTS),
    (lambda x, n: x * np.mean(n * 2**61), X, COUNTS),
    (lambda x, n: x * into(np.mean, n, (), int), X, COUNTS),
    (lambda x: x * np.arange(0.5, 4.0, 1.25, dtype=int), X),
    (lambda x, n: x * np.less(n, 1.5, dtype=bool), X, COUNTS),
    (lambda z: np.abs(z, dtype=float), Z),
)

test_complex_order = table(
    (lambda z: (np.max(z), z.min(axis=0), np.argmax(z), np.argmin(z, axis=1), np.ptp(z)), Z),
    (lambda z: (np.maximum(z[0], z[1]), np.fmin(z, 0.1j), z[0] < z[1], np.sort(z), np.clip(z, -0.5, 0.5)), Z),
    (lambda x: np.max(np.array([1 + 1j * x[0], 1 + 2j * x[0], 9j * x[1]])), X),
)


def test_a_conversion_to_an_array_of_that_type_is_no_copy():
    def f(x):
        y = 2 * x
        np.float64(y)[0] = x[1] ** 2
        return y

    check(f, X)


def test_a_mask_without_axes_is_refused():
    refused(lambda x, flag: x[flag], X, np.array(True), match="a single boolean")


def test_compiled():
    def f(z, n):
        return np.max(z, axis=1) * np.mean(n, dtype=int) * math.fsum(z[0].real) * math.dist(z[0].imag, z[1].imag)

    check(f, Z, COUNTS, backend="cpu")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate((x, x), out=np.zeros(6, int)),
        lambda x: np.copyto(np.zeros(3, int), x),
        lambda x: np.nanmean(x, dtype=int),
        lambda x: np.asarray(x, np.float32, copy=False),
    ],
)
def test_a_cast_that_numpy_rejects(function):
    fails_alike(function, X)


def assert_derivatives(function, x, gradient, hessian, backend=BACKEND):
    f, v = differentiate(function, backend=backend), np.arange(1.0, len(x) + 1)
    np.testing.assert_allclose(f.grad(x), gradient, atol=1e-12)
    np.testing.assert_allclose(f.hvp((x,), v), np.dot(hessian, v), atol=1e-12)
    np.testing.assert_allclose(f.taylor((x,), v, 2)[1:], [v @ gradient, v @ np.dot(hessian, v)], atol=1e-12)


def test_equal_bounds_pin_a_number():
    low, high = np.array([2.0, 0.0]), np.array([2.0, 1.0])
    assert_derivatives(lambda x: np.sum(np.clip(x, low, high) ** 2), np.array([2.0, 0.5]), [0, 1], np.diag([0, 2]))
    assert_derivatives(lambda x: np.clip(x[0], x[1], x[1]) ** 2, np.array([2.0, 2.0]), [0, 4], np.diag([0, 2]), "cpu")


@pytest.mark.parametrize("spread", [np.std, np.nanstd, np.var])
def test_the_spread_of_one_number_is_flat(spread):
    assert_derivatives(lambda x: spread(x[:1]) + x[1] ** 2, np.array([0.3, 2.0]), [0, 4], np.diag([0, 2]))


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_equal_numbers_have_a_deviation_of_slope_zero(backend):
    rows = np.array([[2.0, 2.0], [1.0, 3.0]])
    gradient = differentiate(lambda a: np.sum(np.std(a, axis=1)), backend=backend).grad(rows)
    np.testing.assert_array_equal(gradient, [[0, 0], [-0.5, 0.5]])


@pytest.mark.parametrize("square, hessian", [(lambda x: np.std(x) ** 2, 0.5), (lambda x: np.ptp(x) ** 2, 2.0)])
def test_the_square_of_a_spread_is_smooth(square, hessian):
    found = differentiate(square, backend=BACKEND).hessian(np.array([2.0, 2.0]))
    np.testing.assert_allclose(found, hessian * np.array([[1, -1], [-1, 1]]), atol=1e-6)


def test_a_maximum_is_no_shortcut():
    """Its element ties with it in every call, which must not make each call confirm its derivative."""
    ordinary = differentiate(lambda x: np.max(x) * x[0]).source("grad", X)
    shortcut = differentiate(lambda x: x[0] if x[1] == 0 else x[0] + x[1]).source("grad", X)
    assert "singular.Watch" in shortcut and "singular.Watch" not in ordinary


def test_a_perfect_correlation_is_no_kink():
    times = np.array([0.0, 1.0, 2.0])
    check(lambda x: np.corrcoef(x, times)[0, 1], 2 * times, higher=True)


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("length", [lambda x: math.hypot(x[0], x[1], x[2]), lambda x: math.dist(x, np.zeros(3))])
def test_lengths_are_scaled(length, size):
    value, gradient = differentiate(length, backend=BACKEND).value_and_grad(size * np.array([0.0, 3.0, 4.0]))
    np.testing.assert_allclose([value / size, *gradient], [5, 0, 0.6, 0.8])


def test_a_length_is_smooth_where_some_sides_are_zero():
    x = np.array([0.0, 0.0, 2.0])
    assert_derivatives(lambda x: math.hypot(x[0], x[1], x[2]), x, [0, 0, 1], np.diag([0.5, 0.5, 0]))


def test_fsum_is_exact():
    x = np.array([1e100, 1.0, -1e100, 1e-100, 1e50, -1.0, -1e50])
    value, gradient = differentiate(lambda x: math.fsum(x), backend="cpu").value_and_grad(x)
    assert value == 1e-100 and np.all(gradient == 1)


@pytest.mark.parametrize(
    "count, fits, too_large",
    [
        (lambda n: math.factorial(n), 20, 21),
        (lambda n: math.comb(n, n // 2), 66, 67),
        (lambda n: math.perm(n, 10), 80, 90),
        (lambda n: math.lcm(n, n + 1, n + 2), 2 * 10**6, 10**7),
    ],
)
def test_integers_are_exact_or_refused(count, fits, too_large):
    f = differentiate(lambda x, n: (x, count(n)), backend=BACKEND)
    assert f.jvp((1.0, fits), 1.0)[0][1] == count(fits)
    with pytest.raises(AdjoinError, match="64 bits"):
        f.jvp((1.0, too_large), 1.0)


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_large_counts_serve_in_floats(backend):
    def series(x, n):
        return sum(x**k / math.factorial(k) + math.comb(n, k) * 0.5**n * x for k in range(n + 1))

    check(series, 1.5, 80, backend=backend)


@pytest.mark.parametrize(
    "function, message, backend",
    [
        (lambda x: np.mean(x[x > 0]), "Mean of empty slice", "cpu"),
        (lambda x: np.std(x[x > -2], ddof=1), "Degrees of freedom", BACKEND),
        (lambda x: np.nanmax(np.where(x > 0, x, np.nan)), "All-NaN", BACKEND),
        (lambda x: np.nanmedian(np.where(x > 0, x, np.nan)), "All-NaN", BACKEND),
    ],
)
def test_a_bad_result_warns(function, message, backend):
    f = differentiate(function, backend=backend)
    with pytest.warns(RuntimeWarning, match=message), np.errstate(all="ignore"):
        assert np.isnan(f.value_and_grad(np.array([-1.0, -3.0]))[0])
    with warnings.catch_warnings(action="error"):
        f.grad(np.array([1.0, 3.0]))


def test_a_lost_imaginary_part_warns():
    with pytest.warns(np.exceptions.ComplexWarning):
        differentiate(lambda x: np.sum((x * (1 + 1j)).astype(float)), backend=BACKEND).grad(X)
