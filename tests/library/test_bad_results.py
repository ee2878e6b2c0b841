"""Results that SciPy and NumPy warn of, and numbers that are not finite in a part of the data that is left out."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from checks import BACKEND, normal, positive
from numpy.polynomial import polynomial
from scipy import linalg
from scipy.sparse.linalg import spsolve

from adjoin import differentiate

NEARLY_SINGULAR = np.array([[1.0, 1.0], [1.0, 1.0 + 3e-16]])
STEEP = np.eye(60) - np.triu(np.ones((60, 60)), 1)  # ill-conditioned, though every pivot is 1


def categories(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [each.category for each in caught]


def solved(a):
    return np.sum(linalg.solve(a, np.arange(1.0, len(a) + 1)))


@pytest.mark.parametrize(
    "function, x, count",
    [
        (solved, NEARLY_SINGULAR, 1),
        (solved, STEEP, 1),
        (solved, linalg.hilbert(13), 1),
        (solved, linalg.hilbert(10), 0),
        (solved, np.diag([1, 1e-8]).astype(np.float32), 0),
        (lambda a: linalg.solve(a, a[0], assume_a="pos")[0], np.diag([1, 1e-8]).astype(np.float32), 1),
        (lambda a: linalg.inv(a)[0, 0], NEARLY_SINGULAR, 1),
        (lambda a: np.linalg.inv(a)[0, 0], NEARLY_SINGULAR, 0),
        (lambda a: linalg.lu_factor(a)[0][0, 0], np.ones((2, 2)), 1),
        (lambda a: linalg.lu(a)[2][0, 0], np.ones((2, 2)), 0),
        (lambda y: np.polyfit(np.ones(4), y, 2)[0], np.arange(4.0), 1),
        (lambda y: polynomial.polyfit(y, y, 4)[0], np.arange(4.0), 1),
        (lambda a: spsolve(sp.csc_array(a), a[0])[0], np.ones((2, 2)), 1),
    ],
)
def test_a_call_warns_as_the_plain_one_does(function, x, count):
    expected, f = categories(lambda: function(x)), differentiate(function, backend=BACKEND)
    assert len(expected) == count
    assert categories(lambda: f.grad(x)) == expected
    assert categories(lambda: f.jvp((x,), x)) == expected


def test_compiled_code_warns():
    f = differentiate(solved)
    assert categories(lambda: f.grad(NEARLY_SINGULAR)) == [linalg.LinAlgWarning]
    assert categories(lambda: f.grad(np.eye(2))) == []


def fit_to_known_rows(weights, data):
    return np.nansum(np.abs(data @ weights) ** 2)


def fit_to_known_columns(weights, data):
    outputs = weights.T @ data.T
    return np.sum(np.where(np.isfinite(outputs), outputs, 0) ** 2)


def solve_for_known_columns(weights, data):
    return np.nansum(np.linalg.solve(weights + 3 * np.eye(2), data.T) ** 2)


def solve_with_known_matrices(weights, data):
    stack = weights + 3 * np.eye(2) + data[:, None] * data[:, :, None]
    return np.nansum(np.linalg.inv(stack) ** 2) + np.nansum(np.linalg.slogdet(stack)[1])


def sparse_solve_for_known_columns(weights, data):
    return np.nansum(spsolve(sp.csr_array(weights + 3 * np.eye(2)), data.T) ** 2)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "function, missing, backend",
    [
        (fit_to_known_rows, np.nan, "cpu"),
        (fit_to_known_rows, complex(np.nan, 1), BACKEND),
        (fit_to_known_columns, np.inf, "cpu"),
        (solve_for_known_columns, np.nan, BACKEND),
        (solve_with_known_matrices, np.nan, BACKEND),
        (sparse_solve_for_known_columns, np.nan, BACKEND),
    ],
)
def test_a_row_that_is_left_out_does_no_harm(function, missing, backend):
    known, weights, direction = positive(3, 2).astype(type(missing)), normal(2, 2), normal(2, 2, seed=1)
    data = np.insert(known, 2, [1, missing], axis=0)
    f = differentiate(function, wrt=0, backend=backend)
    slope = (function(weights + 1e-6 * direction, known) - function(weights - 1e-6 * direction, known)) / 2e-6
    assert np.sum(f.grad(weights, data) * direction) == pytest.approx(slope)
    f = differentiate(function, wrt=0, backend=BACKEND)
    assert f.jvp((weights, data), direction)[1] == pytest.approx(slope)
    bend = (f.grad(weights + 1e-6 * direction, known) - f.grad(weights - 1e-6 * direction, known)) / 2e-6
    assert f.hvp((weights, data), direction) == pytest.approx(bend, rel=1e-5)


def test_a_row_that_is_used_spoils_the_gradient():
    gradient = differentiate(lambda w, data: np.sum(data @ w), wrt=0, backend=BACKEND).grad
    np.testing.assert_array_equal(gradient(np.ones((2, 2)), np.array([[np.nan, 1], [1, 1]])), [[np.nan] * 2, [2, 2]])


def test_a_scaled_norm_stays_in_range():
    f = differentiate(lambda x: linalg.norm(x))
    for size in (1e-300, 1e-170, 1.0, 1e170, 1e300):
        x = size * np.array([3.0, 4.0])
        value, gradient = f.value_and_grad(x)
        assert value / size == pytest.approx(5.0)
        assert gradient == pytest.approx([0.6, 0.8])
        bend = differentiate(lambda x: linalg.norm(x), backend=BACKEND).hvp((x,), size * np.array([1.0, 0.0]))
        assert bend == pytest.approx([0.128, -0.096])
