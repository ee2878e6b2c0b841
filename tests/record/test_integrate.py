"""SciPy's integrals and differential equations, in their functions, their limits and their initial values."""

import numpy as np
import pytest
from checks import check
from scipy import integrate as si

from adjoin import AdjoinError, differentiate

P = np.array([1.3, 0.7])
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def pendulum(t, y, p):
    return [y[1], -p[0] * np.sin(y[0]) + 0.1 * t]


def landing(t, y, p):
    return y[0] - 0.1 * p[1]


landing.terminal = True


def with_event(p):
    found = si.solve_ivp(pendulum, (0, 9), [p[1], 0], events=landing, args=(p,), dense_output=True, **TIGHT)
    return found.t_events[0], found.y_events[0], found.t[-1], found.y[:, -1], found.sol(p / 3)


def stepped(p):
    solver = si.ode(pendulum).set_integrator("dopri5", **TIGHT).set_initial_value(p, 0.0).set_f_params(p)
    return solver.integrate(0.5) + solver.integrate(p[0])


CASES = {
    "limits": lambda p: si.quad(lambda x, a: np.exp(-a * x * x), p[0], p[1] - 1, p[0])[0],
    "infinite": lambda p: si.quad(lambda x: np.exp(-p[0] * x) * x, p[1], np.inf)[0],
    "slow tail": lambda p: si.quad(lambda x: x ** (-0.3 - p[0]), p[1], np.inf)[0],
    "whole line": lambda p: si.quad(lambda x: 1 / (p[0] + (x - p[1]) ** 2), -np.inf, np.inf)[0],
    "singular end": lambda p: si.quad(lambda x: np.cos(p[1] * x) / np.sqrt(p[0] - x), 0, p[0], epsabs=1e-11)[0],
    "logarithm": lambda p: si.quad(lambda x: np.log(x) * x ** (p[1] - 0.7), 0, p[0])[0],
    "moving step": lambda p: si.quad(lambda x: x if x < p[1] else p[0], 0, 2, points=[p[1]])[0],
    "fixed step": lambda p: si.quad(lambda x: x if x < 0.5 else p[1], 0, p[0], epsabs=1e-12, epsrel=1e-12)[0],
    "flat value": lambda p: si.quad(lambda x: (p[0] - 1.3) * np.cos(60 * x), 0, 2, epsabs=1e-13)[0],
    "weight": lambda p: si.quad(np.exp, 0, p[1], weight="cos", wvar=p[0])[0],
    "dblquad": lambda p: si.dblquad(lambda y, x: np.exp(p[0] * x * y), 0, 1, 0, lambda x: p[1] * x)[0],
    "quad_vec": lambda p: si.quad_vec(lambda x: np.exp(1j * p * x), 0, p[0])[0],
    "odeint": lambda p: si.odeint(pendulum, p, [p[1], 1, 2 * p[0]], (p,), tfirst=True, **TIGHT),
    "equilibrium": lambda p: si.odeint(lambda y, t: [y[1], p[0] - 1.3 - 9 * y[0]], [0, 0], [0, 3], **TIGHT),
    "backwards": lambda p: si.solve_ivp(pendulum, (2, 0), p, "LSODA", p, args=(p,), **TIGHT).y,
    "complex": lambda p: si.solve_ivp(lambda t, y: 1j * p * y, (0, p[0]), p + 0j, "DOP853", **TIGHT).y[:, -1],
    "event": with_event,
    "ode": stepped,
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check(CASES[name], P, backend="record", higher=False, step=3e-3)


def test_a_stiff_equation_against_its_solution():
    def final(k):
        return si.solve_ivp(lambda t, y: k[0] * 1e5 * (k[1] * t - y), (0, 1), [0.0], "BDF").y[0, -1]

    expected = [P[1] / P[0] ** 2 / 1e5, 1 - 1e-5 / P[0]]
    np.testing.assert_allclose(differentiate(final, backend="record").grad(P), expected, rtol=1e-6)


@pytest.mark.parametrize("method, rate", [("RK45", 0.1), ("BDF", 1e4)])
def test_a_dose_of_zero_has_its_derivative(method, rate):
    def slope(t, y, dose):
        return [(dose if t < 1.3 else 0.0) - rate * y[0], rate * y[0]]

    def absorbed(dose):
        return si.solve_ivp(slope, (0, 4), [1.0, 0.0], method, args=(dose,)).y[1, -1]

    expected = 1.3 - (np.exp(-2.7 * rate) - np.exp(-4 * rate)) / rate
    assert differentiate(absorbed, backend="record").grad(0.0) == pytest.approx(expected, rel=1e-6)


def test_a_rate_that_jumps_while_the_state_is_at_rest():
    def final(start):
        return si.solve_ivp(lambda t, y: (0.2 if t < 1.3 else -0.1) * y, (4, 0), [start]).y[0, -1]

    assert differentiate(final, backend="record").grad(0.0) == pytest.approx(np.exp(0.27 - 0.26), rel=1e-6)


def test_second_derivatives_are_accurate_at_default_tolerances():
    def decayed(p):
        return si.solve_ivp(lambda t, y: -p[0] * y, (0, p[1]), [1.0]).y[0, -1]

    def area(p):
        return 1 - si.quad(lambda x: p[0] * np.exp(-p[0] * x), 0, p[1])[0]

    a, t = P
    expected = np.exp(-a * t) * np.array([[t * t, a * t - 1], [a * t - 1, a * a]])
    for function in (decayed, area):
        np.testing.assert_allclose(differentiate(function, backend="record").hessian(P), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The maximum number of subdivisions")
@pytest.mark.parametrize(
    "function",
    [
        lambda p: si.quad(lambda x: x if x < p[1] else p[0], 0, 2)[0],
        lambda p: si.odeint(lambda y, t: -y + (t < p[1]), 1.0, [0, 2], **TIGHT)[-1, 0],
        lambda p: si.solve_ivp(lambda t, y: 0.01 * (t < p[1]) - y, (0, 2), [1.0]).y[0, -1],
        lambda p: si.quad(lambda x: np.floor(p[0] * x), 0, 2)[0],
        lambda p: si.odeint(lambda y, t: -p[0] - 0.5 * np.sign(y - p[1]), 1.0, [0, 1], **TIGHT)[-1, 0],
        lambda p: si.quad(lambda x: p[0] * x, 0, 1, weight="cauchy", wvar=0.3)[0],
    ],
)
def test_what_has_no_fixed_rule_is_refused(function):
    with pytest.raises(AdjoinError):
        differentiate(function, backend="record").grad(P)


def test_a_second_derivative_is_refused_only_at_a_kink_that_moves():
    def drained(p):
        return si.solve_ivp(lambda t, y: -1 - p[0] * np.maximum(y - p[1], 0), (0, 1), [1.0]).y[0, -1]

    def area(p):
        return si.quad(lambda x: p[0] * abs(x - p[1]), 0, 2)[0]

    def ended(p):
        return si.solve_ivp(lambda t, y: p[0] * abs(t - p[1]), (0, p[1]), [1.0]).y[0, -1]

    def forced(p):
        return si.odeint(lambda y, t: p[0] * p[1] * abs(t - 0.9) + max(y[0] - 9 * p[1], 0), 0.0, [0, 2])[-1, 0]

    def exact(p):
        return np.log(1 + p[0] * (1 - p[1])) / p[0] + p[1] - 1

    for function in (drained, area, ended):
        with pytest.raises(AdjoinError, match=r"test_integrate.py:\d+: .* a kink that moves"):
            differentiate(function, backend="record").hessian(P)
    found, expected = (differentiate(function, backend="record").grad(P) for function in (drained, exact))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(differentiate(forced, backend="record").hessian(P), [[0, 1.01], [1.01, 0]], atol=1e-5)


def test_an_empty_span_has_a_second_derivative_in_its_end():
    f = differentiate(lambda end: si.solve_ivp(lambda t, y: -3 * y, (0, end), [1.0]).y[0, -1], backend="record")
    assert (f.grad(0.0), f.hessian(0.0)) == pytest.approx((-3, 9))
