"""The root finders of scipy.optimize."""

import numpy as np
import pytest
from checks import BACKEND, check, fails_alike, positive, refused, sample, table
from scipy import optimize

from adjoin import differentiate

P = positive(3)


def kepler(x, e, m):
    return x - e * np.sin(x) - m


def kepler_slope(x, e, m):
    return 1 - e * np.cos(x)


def circuit(v, p):
    return [v[0] + p[0] * (v[0] - v[1]) ** 3 - 1, p[1] * (v[1] - v[0]) ** 3 + v[1] - p[2]]


test_scalar = table(
    (lambda e, m: optimize.brentq(kepler, 0, 4 * m, args=(e, m)), 0.4, 1.1),
    (lambda e: optimize.newton(kepler, e, kepler_slope, (e, 1.0), fprime2=lambda x, e, m: e * np.sin(x)), 0.4),
    (lambda m: optimize.newton(kepler, m, args=(0.3, m), tol=1e-12), P),
    (lambda a: optimize.root_scalar(lambda x: (x * x - a, 2 * x), x0=1, fprime=True).root, 2.0),
    (lambda a: optimize.root_scalar(lambda x: x * x - a, x0=1).root, 2.0),
    higher=False,
)

test_systems = table(
    (lambda p: optimize.fsolve(circuit, [0, 0], p, xtol=1e-13), P),
    (lambda p: optimize.fixed_point(lambda x: np.cos(p * x[::-1]) / 3, p, xtol=1e-13), P),
    higher=False,
)


def test_higher_derivatives():
    check(lambda e, m: optimize.newton(kepler, m, args=(e, m), tol=1e-12), 0.4, 1.1, higher=True)


@pytest.mark.parametrize("method", ["brentq", "brenth", "bisect", "ridder"])
def test_a_bracket_with_many_roots_gives_the_one_that_scipy_finds(method):
    def find(w):
        return optimize.root_scalar(lambda x: np.sin(w * x) + x / 9, bracket=[-10, 11], method=method, xtol=1e-4).root

    f = differentiate(find, backend=BACKEND)
    for w in np.linspace(1.0, 9.0, 20):
        assert f.jvp((w,), 1.0)[0] == pytest.approx(find(w), abs=1e-10)


def test_a_system_with_many_roots_gives_the_one_that_scipy_finds():
    def find(start):
        found = optimize.root(lambda v: [v[0] ** 2 + v[1] - 11, v[0] + v[1] ** 2 - 7], start)
        return found.x, found["success"]

    f = differentiate(find, backend=BACKEND)
    for start in np.random.default_rng(0).uniform(-5, 5, (25, 2)):
        (x, success), (expected, solved) = f.jvp((start,), start)[0], find(start)
        assert success == solved
        assert not solved or x == pytest.approx(expected, abs=1e-7)


def test_failures():
    fails_alike(lambda a: optimize.brentq(lambda x: x * x + a, -1, 1), 1.0)
    fails_alike(lambda a: optimize.bisect(lambda x: x * x - a, 0, 2, maxiter=3), 2.0)
    fails_alike(lambda a: optimize.newton(lambda x: x * x + a, 0.3, lambda x: 2 * x), 1.0)
    fails_alike(lambda a: optimize.fixed_point(lambda x: x + a, 0.0, maxiter=5), 1.0)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        assert np.isnan(differentiate(lambda a: optimize.fsolve(lambda x: x * x + a, 1)[0], backend=BACKEND).grad(1.0))


def test_refusals():
    refused(lambda a: optimize.brentq(lambda x: np.sign(x - a), 0, 1), 0.3, match="jump")
    refused(lambda p: optimize.newton(lambda x: x - p + x[::-1] / 9, p, lambda x: 1.0), P, match="one another")
    refused(lambda p: optimize.root(circuit, [0, 0], p, "lm").x, P, match="method='lm'")
    refused(lambda a: optimize.newton(lambda x: x * x + a, 1j), 1.0, match="complex roots")


MAPS = {
    "contracting": lambda x, p: np.cos(p * np.roll(x, 1)) / 3 + p[::-1],
    "diagonal": lambda x, p: p - 3 * x + 0.1 * np.sin(x),
    "neither": lambda x, p: p + 0.1 * np.sin(np.roll(x, 1)) * (np.arange(len(x)) > 1) - 3 * x * (np.arange(len(x)) < 1),
}


@pytest.mark.parametrize("name", sample(list(MAPS), 2))
def test_a_fixed_point_of_many_unknowns(name):
    following, method = MAPS[name], "iteration" if name == "contracting" else "del2"

    def solved(p):
        return np.sum(optimize.fixed_point(following, p, (p,), 1e-12, method=method) ** 2)

    check(solved, np.linspace(0.5, 1.0, 120))
