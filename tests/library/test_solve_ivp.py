"""Compiled `solve_ivp`, `odeint` and `quad`, against closed forms, published values and SciPy's own results."""

import warnings

import numpy as np
import pytest
from checks import BACKEND, sample
from numpy.testing import assert_allclose
from scipy.integrate import IntegrationWarning, ODEintWarning, odeint, quad, solve_ivp

from adjoin import AdjoinError, differentiate

P = np.array([1.3, 0.7])
TIMES = np.linspace(0, 2, 5)
TIGHT = {"rtol": 1e-9, "atol": 1e-10}


def differences(function, x, step=2e-3):
    columns = [
        function(x - 2 * e) - 8 * function(x - e) + 8 * function(x + e) - function(x + 2 * e)
        for e in step * np.eye(len(x))
    ]
    return np.stack(columns, -1) / (12 * step)


def pendulum(t, y, p):
    return [y[1], -p[0] * np.sin(y[0]) + 0.1 * t]


def robertson(t, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.array([back - slow, slow - fast - back, fast])


def test_robertson_against_published_values_and_its_sensitivity_equations():
    def final(k):
        return solve_ivp(robertson, (0, 40), [1, 0, 0], "BDF", args=(k,), rtol=1e-7, atol=1e-12).y[:, -1]

    def both(t, z):  # complex steps give the equations' right-hand side
        rows = [
            robertson(t, z[:3] + 1e-30j * z[3 * j + 3 : 3 * j + 6], k * (1 + 1e-30j * np.eye(3)[j])) for j in range(3)
        ]
        return np.append(rows[0].real, np.imag(rows) * 1e30)

    k = np.array([0.04, 3e7, 1e4])
    value, pullback = differentiate(final, backend="cpu").vjp(k)
    assert_allclose(value, [0.7158270687193, 0.9185534764558e-5, 0.2841637457458], rtol=1e-7)  # Hairer and Wanner
    expected = solve_ivp(both, (0, 40), np.eye(12)[0], "LSODA", rtol=1e-10, atol=1e-16).y[3:, -1].reshape(3, 3).T
    assert_allclose([pullback(row) * k for row in np.eye(3)], expected, rtol=1e-6)


def test_the_time_of_an_event_to_second_order():
    def fall(p):
        def ground(t, y):
            return y[0]

        ground.terminal, ground.direction = True, -1
        found = solve_ivp(lambda t, y: [y[1], y[1] ** 2 - p[0]], (0, np.inf), [p[1], 0], events=ground, **TIGHT)
        if found.status != 1:
            raise RuntimeError(f"no landing: {found.message}")
        return found.t_events[0][0]

    exact = differentiate(lambda p: np.arccosh(np.exp(p[1])) / np.sqrt(p[0]), backend="python")
    f = differentiate(fall, backend=BACKEND)
    assert_allclose(f.grad(P), exact.grad(P), rtol=1e-7)
    assert_allclose(f.hessian(P), exact.hessian(P), rtol=1e-5)


def with_events(p):
    events = [lambda t, y, p: y[0] - 0.1 * p[1], lambda t, y, p: y[1] - 0.1]
    found = solve_ivp(pendulum, (0, 5), [p[1], 0], "DOP853", TIMES, True, events, args=(p,), **TIGHT)
    return found.t_events[0][1] + found.y_events[1][0, 0] + found.sol(p).sum() + found.y.sum()


def by_its_ends(p):
    found = solve_ivp(pendulum, (p[1], 2 * p[0]), p, args=(p,), **TIGHT)
    angle, speed = found.y
    return angle[-1] * speed[0] + found.t[-1] + found.y.T[-1].sum() + found["y"][..., -1].sum()


def diffusion(p):
    def slope(u, t):
        work[1:-1] = 40 * p[0] * np.diff(u, 2) - p[1] * u[1:-1] ** 2
        return work.copy()

    work = np.zeros(34)
    return odeint(slope, np.sin(np.linspace(0, np.pi, 34)), [0, 0.1], **TIGHT).mean()


CASES = {
    "at rest": lambda p: solve_ivp(lambda t, y: (p[0] - 1.3) * np.cos(200 * t) - y, (0, 1), [0], **TIGHT).y[0, -1],
    "events": with_events,
    "ends": by_its_ends,
    "singular end": lambda p: quad(lambda x: np.cos(p[1] * x) / np.sqrt(p[0] - x), 0, p[0], epsabs=1e-11)[0],
    "odeint": lambda p: odeint(pendulum, p, [p[1], 1, 2 * p[0]], (p,), tfirst=True, **TIGHT).sum(),
    "backwards": lambda p: solve_ivp(pendulum, (2, 0), p, "Radau", p, args=(p,), **TIGHT).y.sum(),
    "infinite": lambda p: quad(lambda x, a: x ** (-0.3 - a), p[1], np.inf, p[0])[0],
    "complex": lambda p: solve_ivp(lambda t, y: 1j * p * y, (0, p[0]), p + 0j, "RK23", **TIGHT).y[:, -1].sum().real,
    "many equations": diffusion,
    "fixed dose": lambda p: odeint(lambda y, t: p[1] * (t < 0.6) - p[0] * y, 0, TIMES, rtol=1e-11, atol=1e-11).sum(),
    "whole line": lambda p: quad(lambda x: 1 / (p[0] + (x - p[1]) ** 2), -np.inf, np.inf)[0],
    "moving step": lambda p: quad(lambda x: x if x < p[1] else p[0], 0, 2, points=[p[1]])[0],
    "flat value": lambda p: quad(lambda x: (p[0] - 1.3) * np.cos(200 * x), 0, 2, epsabs=1e-11, limit=200)[0],
    "fixed step": lambda p: quad(lambda x: x if x < 0.5 else p[1], 0, p[0], epsabs=1e-12, epsrel=1e-12)[0],
    "weight": lambda p: quad(np.exp, p[1], 0, weight="cos", wvar=p[0])[0],
}


@pytest.mark.parametrize("name", sample(list(CASES), 6))
def test_against_scipy(name):
    value, gradient = differentiate(CASES[name], backend=BACKEND).value_and_grad(P)
    assert value == pytest.approx(CASES[name](P), abs=1e-6)
    assert_allclose(gradient, differences(CASES[name], P), atol=1e-5)


@pytest.mark.parametrize("name", sample(["singular end", "odeint", "events", "ends", "fixed dose", "infinite"], 6, 5))
def test_second_derivatives(name):
    f = differentiate(CASES[name], backend=BACKEND)
    assert_allclose(f.hessian(P), differences(f.grad, P), rtol=1e-4, atol=1e-4)


MOVING_JUMPS = [
    ("grad", lambda p: solve_ivp(lambda t, y: 0.01 * (t < p[1]) - y, (0, 2), [1.0]).y[0, -1]),
    ("grad", lambda p: odeint(lambda y, t: -p[0] - 0.5 * np.sign(y), [1.0, -1.0], [0, 1])[-1, 0]),
    ("grad", lambda p: quad(lambda x: np.floor(p[0] * x), 0, 2)[0]),
    ("hessian", lambda p: solve_ivp(lambda t, y: -p[0] - np.maximum(y - p[1], 0), (0, 1), [1.0]).y[0, -1]),
    ("hessian", lambda p: quad(lambda x: abs(x - p[1]), 0, 2)[0]),
]


@pytest.mark.parametrize("mode, function", sample(MOVING_JUMPS, 5))
def test_a_jump_that_moves_is_refused(mode, function):
    with pytest.raises(AdjoinError, match="test_solve_ivp.py.*jumps at a place"):
        getattr(differentiate(function, backend=BACKEND), mode)(P)


def test_a_failure_is_reported_as_by_scipy():
    def explodes(p):
        found = solve_ivp(lambda t, y: p[0] * y**2, (0, 2), p[1:], t_eval=TIMES)
        return found.y[0, -1], (found.t, found.status, found.success)

    gradient, (times, status, success) = differentiate(explodes, aux=True, backend=BACKEND).grad(P)
    assert (list(times), status, success) == ([0, 0.5, 1], -1, False)
    assert_allclose(gradient, np.array([P[1] ** 2, 1]) / (1 - P[0] * P[1]) ** 2, rtol=1e-3)


WARNINGS = [
    (IntegrationWarning, lambda p: quad(lambda x: p[0] / x, 0, 1)[0]),
    (ODEintWarning, lambda p: odeint(lambda y, t: p[0] * y**2, p[1], TIMES, rtol=1e-4)[1, 0]),
]


@pytest.mark.parametrize("category, function", sample(WARNINGS, 2))
def test_a_failure_warns(category, function):
    with pytest.raises(category), warnings.catch_warnings(action="error"):
        differentiate(function, backend=BACKEND).grad(P)


def test_a_solvers_own_steps_are_not_shown():
    with pytest.raises(AdjoinError, match="t_eval"):
        differentiate(lambda p: solve_ivp(lambda t, y: -y, (0, 1), p).y[0, 1], backend=BACKEND).grad(P)


def test_a_long_solution_is_checkpointed():
    def phase(p):
        return solve_ivp(lambda t, y: [y[1], -p[0] * y[0]], (0, 100), [p[1], 0], rtol=1e-7, atol=1e-9).y[0, -1]

    rate = np.sqrt(P[0])
    expected = [-50 * P[1] * np.sin(100 * rate) / rate, np.cos(100 * rate)]
    assert_allclose(differentiate(phase, memory="64kB", backend=BACKEND).grad(P), expected, rtol=1e-4)


def test_an_event_that_is_held_elsewhere_cannot_be_changed():
    def marked_late(p):
        events = [lambda t, y: y[0] - 0.5]
        event = events[0]
        event.terminal = True
        return solve_ivp(lambda t, y: -y, (0, 9), p, events=events).t[-1]

    with pytest.raises(AdjoinError, match="terminal"):
        differentiate(marked_late, backend=BACKEND).grad(P)
