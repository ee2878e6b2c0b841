"""Solutions of SciPy's root finders, minimisers and fitters, in what their callbacks capture or are given."""

import numpy as np
import pytest
from checks import check
from scipy import optimize as so
from scipy.optimize import elementwise

from adjoin import AdjoinError, differentiate

P = np.array([1.3, 0.7])
T = np.linspace(0.0, 2.0, 7)
Y = np.exp(-T) + 0.05 * np.cos(9 * T)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def cubic(x, p):
    return x**3 + p[0] * x - p[1]


def system(x, p):
    return [x[0] ** 3 + p[0] * x[1] - 1, np.sinh(x[1]) - p[1] * x[0]]


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + 0.2 * x[0] * x[1], np.sinh(x - p) + 0.2 * x[::-1]


def decay(t, a, b):
    return a * np.exp(-b * t)


def decay_slopes(t, a, b):
    return np.stack([np.exp(-b * t), -a * t * np.exp(-b * t)], -1)


class Column:
    """Keeps its last state, in a number and in an array, and a cache of its last result."""

    def __init__(self, p):
        self.p, self.profile, self.last = p, np.zeros(2), None

    def balance(self, x):
        if x != self.last:
            self.last, self.profile[:] = x, x * self.p
            self.misfit = self.profile.sum() + x**3 - 1
        return self.misfit


class Reactor:
    def __init__(self, p):
        self.p, self.profile, self.calls = p, np.zeros(2), []

    def balance(self, x):
        self.calls.append(x)
        self.level, self.profile[:] = x**2, x * self.p
        return self.profile.sum() + x**3 - 1


def state_left_behind(p):
    reactor = Reactor(p)
    so.brentq(reactor.balance, 0, 2, xtol=1e-15)
    return reactor.level + reactor.profile


def constrained(p):
    disc = {"type": "ineq", "fun": lambda x: p[1] - x @ x}
    found = so.minimize(bowl, [0.0, 0.0], (p,), "SLSQP", True, constraints=disc, tol=1e-15)
    return found.x, found.fun


def robust_fit(p):
    found = so.least_squares(
        lambda x: decay(T, *x) - Y * p[0],
        [1.0, 0.5],
        lambda x: decay_slopes(T, *x),
        ([0, 0], [9, p[1]]),
        loss="soft_l1",
        **TIGHT,
    )
    return found.x, found.cost


CASES = {
    "brentq": lambda p: so.brentq(cubic, 0, p[0], args=p),
    "toms748": lambda p: so.toms748(cubic, 0, 2, args=(p,), full_output=True)[1].root,
    "newton of arrays": lambda p: so.newton(lambda x: cubic(x, p) - T, T * p[0], tol=1e-13),
    "complex newton": lambda p: so.newton(cubic, 1j, args=(p,), tol=1e-13),
    "root_scalar": lambda p: so.root_scalar(lambda x: (cubic(x, p), 3 * x**2 + p[0]), x0=1, fprime=True).root,
    "find_root": lambda p: elementwise.find_root(lambda x, t: cubic(x, p) - t, (0, 3), args=(T,)).x,
    "fsolve": lambda p: so.fsolve(system, p, p, xtol=1e-13),
    "root": lambda p: so.root(system, [1, 1], (p,), "lm", tol=1e-14).x,
    "fixed_point": lambda p: so.fixed_point(lambda x: np.cos(x * p) / 2, p, xtol=1e-13),
    "nested": lambda p: so.brentq(lambda y: so.brentq(cubic, -3, 3, args=([p[0], y],)) - p[1], 0, 3),
    "state": state_left_behind,
    "cache": lambda p: so.brentq(Column(p).balance, 0, 2),
    "minimize_scalar": lambda p: so.minimize_scalar(lambda x: np.cosh(x - p[0]) + p[1] * x).fun,
    "minimize": lambda p: so.minimize(bowl, p, (p,), jac=True, tol=1e-12).x,
    "active bound": lambda p: so.minimize(bowl, [0, 0], (p,), jac=True, bounds=[(None, p[1]), (0, 9)], tol=1e-15).x,
    "constraint": constrained,
    "curve_fit": lambda p: so.curve_fit(decay, T * p[0], Y + p[1] * T / 9, jac=decay_slopes, **TIGHT),
    "least_squares": robust_fit,
    "linprog": lambda p: so.linprog([-1, -p[0]], [[1, 2], [3, p[1]]], [4, 4 * p[0]]).fun,
    "nnls": lambda p: so.nnls(np.stack([T**0, T * p[0], np.exp(-p[1] * T)], -1), Y),
}


@pytest.mark.parametrize("name", CASES)
def test_solution(name):
    check(CASES[name], P, backend="record", higher=False, step=3e-3)


@pytest.mark.parametrize("name", ["brentq", "fsolve", "active bound"])
def test_second_derivatives(name):
    gradient = differentiate(lambda p: np.sum(CASES[name](p) ** 2), backend="record")
    slopes = [(gradient.grad(P + step) - gradient.grad(P - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(gradient.hessian(P), slopes, atol=1e-5)


def first_trial(p):
    reactor = Reactor(p)
    so.newton(reactor.balance, 1.0)
    return reactor.calls[2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda p: so.fsolve(lambda x: x**2 + p[0], 1.0)[0],
        lambda p: so.newton(cubic, 5.0, args=(p,), maxiter=2, disp=False),
        lambda p: so.brentq(lambda x: x - 0.6 + (x > p[1]) - 0.5, 0, 2),
        lambda p: so.minimize_scalar(lambda x: abs(x - p[0])).x,
        lambda p: so.minimize(lambda x: (x[0] + x[1] - p[0]) ** 2, p).x[0],
        lambda p: so.minimize(bowl, p, (p,), jac=True).hess_inv[0, 0],
        first_trial,
    ],
)
def test_what_is_no_regular_solution_is_refused(function):
    with pytest.raises(AdjoinError, match="scipy.optimize"):
        differentiate(function, backend="record").grad(P)
