"""custom_root, and SciPy's minimisers and fitters, against the plain call and finite differences."""

import numpy as np
import pytest
from checks import BACKEND, THOROUGH, check, refused, sample
from scipy import optimize, sparse
from scipy.linalg import solve_banded

from adjoin import AdjoinError, custom_root, differentiate
from adjoin.compiler.library.linalg.regularity import sparse_jacobian
from adjoin.runtime.sparse import coloured

P = np.array([1.3, 0.7])
T = np.linspace(0.0, 2.0, 7)
Y = np.exp(-T) + 0.05 * np.cos(9 * T)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
BACKENDS = BACKEND, "record"


def bisection(f, bracket):
    low, high = bracket
    for _ in range(60):
        middle = (low + high) / 2
        if f(middle) < 0:
            low = middle
        else:
            high = middle
    return low


def bisected(p):
    return custom_root(lambda x: x**3 + p[0] * x - p[1], (0.0, 3 * p[0]), bisection)


def interpreted(p):
    return custom_root(lambda x: x**3 + p[0] * x - p[1], 2.0, lambda f, end: optimize.toms748(f, 0.0, end, xtol=1e-15))


def structured(p):
    def residual(z):
        return z["u"] - np.cos(p * z["k"]) / 3, z["k"] - np.sin(z["u"][0] + p[1]) / 2

    def iterate(f, z):
        for _ in range(40):
            of_u, of_k = f(z)
            z = {"u": z["u"] - of_u, "k": z["k"] - of_k}
        return z

    return custom_root(residual, {"u": p, "k": 0.0}, iterate)


class Tank:
    def __init__(self, p):
        self.p, self.level = p, 0.0

    def balance(self, x):
        self.level = x * x
        return x**3 + self.p[0] * x - self.p[1]


def state_left_behind(p):
    tank = Tank(p)
    custom_root(tank.balance, (0.0, 2.0), bisection)
    return tank.level


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [bisected, interpreted, structured, state_left_behind])
def test_custom_root(function, backend):
    check(function, P, backend=backend, higher=THOROUGH or function is bisected, slow=function is structured)


def bratu(source):
    def residual(u):
        r = 3 * u + u**3 - source
        r[1:] -= u[:-1]
        r[:-1] -= 0.5 * u[1:]
        return r

    def newton(f, u):
        for _ in range(7):
            bands = np.stack([np.full(len(u), -0.5), 3 + 3 * u**2, np.full(len(u), -1.0)])
            u = u - solve_banded((1, 1), bands, f(u))
        return u

    return np.sum(custom_root(residual, np.zeros(len(source)), newton) ** 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_many_unknowns(backend):
    check(bratu, np.linspace(0.2, 1.0, 110), backend=backend, slow=True)


def test_a_sparse_jacobian_is_found_from_few_products():
    side, calls = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(100, 100)), []
    matrix = sparse.kronsum(side, side, "csr")
    data, rows, columns = sparse_jacobian(lambda v: calls.append(v) or matrix @ v, 10**4, coloured)
    assert abs(sparse.csr_array((data, (rows, columns))) - matrix).max() < 1e-14
    assert len(calls) < 300


IRREGULAR = {
    "far": lambda p: custom_root(lambda x: x * x - p[0], 2.0, lambda f, x: x),
    "jump": lambda p: custom_root(lambda x: x - 1.1 + (x > p[1]), (0.0, 2.0), bisection),
    "double": lambda p: custom_root(lambda x: (x - 1) ** 2 - (p[0] - 1.3), 1 + 1e-8, lambda f, x: x),
    "singular": lambda p: custom_root(lambda x: np.array([0.1, 0.3]) * (x @ P - p @ P), P, lambda f, x: x)[0],
    "valley": lambda p: optimize.minimize(lambda x: (x[0] + x[1] - p[0]) ** 2, p).x[0],
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", IRREGULAR)
def test_what_is_no_regular_root_is_refused(name, backend):
    with pytest.raises(AdjoinError, match="test_implicit.py:.*regular solution"):
        differentiate(IRREGULAR[name], backend=backend).grad(P)


def test_the_refusal_of_a_search_names_the_cure():
    with pytest.raises(AdjoinError, match="adjoin.custom_root"):
        differentiate(lambda a: bisection(lambda x: x * x - a, (0.0, 2.0)), backend=BACKEND).grad(2.0)


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + 0.2 * x[0] * x[1], np.sinh(x - p) + 0.2 * x[::-1]


def decay(t, a, b):
    return a * np.exp(-b * t)


def decay_slopes(t, a, b):
    return np.stack([np.exp(-b * t), -a * t * np.exp(-b * t)], -1)


def bounded(p):
    found = optimize.minimize(bowl, [0, 0], (p,), jac=True, bounds=[(None, p[1]), (0, 9)], tol=1e-15)
    return found.x, found["fun"], found.success


def near_a_bound(p):
    """The minimum is inside, but closer to the bound than a solver may stop from one."""
    limits = optimize.Bounds(p - 1e-4 * p**2, 9)
    return optimize.minimize(lambda x: (np.sum((x - p) ** 2), 2 * (x - p)), p + 1, jac=True, bounds=limits, tol=1e-15).x


def fit(p, **options):
    return optimize.least_squares(
        lambda x: decay(T, *x) - Y * p[0], [1.0, 0.5], lambda x: decay_slopes(T, *x), **TIGHT, **options
    )


def plain_fit(p):
    found = fit(p)
    return found.x, found.fun, found.jac, found.cost, found.nfev


MINIMA = {
    "bounds": bounded,
    "curve_fit": lambda p: optimize.curve_fit(decay, T * p[0], Y, sigma=1 + p[1] * T, jac=decay_slopes, **TIGHT),
    "minimize_scalar": lambda p: optimize.minimize_scalar(lambda x: np.cosh(x - p[0]) + p[1] * x).fun,
    "least_squares": plain_fit,
    "near a bound": near_a_bound,
    "robust": lambda p: fit(p, bounds=([0, 0], [9, p[1]]), loss="soft_l1").x,
}


@pytest.mark.parametrize("name", sample(list(MINIMA), 6))
def test_minimum(name):
    check(MINIMA[name], P, step=3e-3, higher=THOROUGH)


@pytest.mark.skipif(not THOROUGH, reason="slow")
def test_second_derivatives_of_a_minimum():
    f = differentiate(lambda p: np.sum(bounded(p)[0] ** 2), backend=BACKEND)
    slopes = [(f.grad(P + step) - f.grad(P - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(f.hessian(P), slopes, atol=1e-5)


@pytest.mark.skipif(not THOROUGH, reason="slow")
def test_a_minimum_of_many_unknowns_with_bounds():
    def smoothed(y):
        def roughness(x):
            steps = x[1:] - x[:-1]
            return np.sum((x - y) ** 2) + np.sum(steps**2), 2 * (x - y) - 2 * np.diff(steps, prepend=0.0, append=0.0)

        return optimize.minimize(roughness, y, jac=True, bounds=optimize.Bounds(0, 9), tol=1e-15).x @ y

    y, step = np.sin(np.arange(120) / 5), 1e-3 * np.cos(np.arange(120.0))
    expected = (smoothed(y + step) - smoothed(y - step)) / 2
    assert differentiate(smoothed, backend=BACKEND).grad(y) @ step == pytest.approx(expected, rel=1e-3)


def test_what_has_no_derivative_is_refused():
    refused(lambda a: optimize.minimize_scalar(lambda x: (x - a) ** 2).jac, 1.0, match="`.jac`")
    refused(
        lambda p: optimize.minimize(np.sum, p, constraints={"type": "eq", "fun": np.prod}).x, P, match="constraints"
    )
