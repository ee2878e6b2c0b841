"""Derivatives that are taken inside differentiated code."""

from dataclasses import dataclass

import numpy as np
import pytest
from checks import BACKEND, check, normal, refused
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import adjoin
from adjoin import AdjoinError, differentiate, grad

X, V = normal(4), normal(4, seed=1)


@differentiate(backend="python")
def energy(positions, depth, width):
    total = 0.0
    for i in range(len(positions)):
        for j in range(i):
            r = np.linalg.norm(positions[i] - positions[j])
            if r < 2.5:
                total += depth * (1 - np.exp(-width * (r - 1))) ** 2
    return total


@dataclass
class Spring:
    stiffness: float

    @differentiate(backend="python")
    def stored(self, x):
        return self.stiffness * np.sum(x**4)


def in_place(x, scratch):
    scratch[:] = x * x
    x *= scratch
    return np.sum(np.sin(x))


def test_grad_of_grad():
    assert grad(grad(np.sin), backend=BACKEND)(1.0) == pytest.approx(-np.sin(1))
    assert grad(grad(grad(lambda k, x: k * x**5, wrt="x"), wrt="x"), wrt=(0, 1), backend=BACKEND)(3.0, 2.0) == (
        160,
        720,
    )


def test_the_levels_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0), backend=BACKEND)(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x), backend=BACKEND)(3.0) == 6
    assert differentiate(lambda x: adjoin.derivative(lambda y: x * y * y, x, x, 2), backend=BACKEND).jvp(
        (2.0,), 1.0
    ) == (16, 24)
    assert_allclose(grad(lambda x: grad(lambda y: x @ y)(x) @ V, backend=BACKEND)(X), V)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Spring(x[0]).stored.grad(x),
        lambda x: Spring.stored.value_and_grad(Spring(2.0), x=x),
        lambda x: grad(lambda spring: spring.stored(x))(Spring(x[1])).stiffness,
        lambda x: grad(lambda p: p["a"] @ p["b"][0] ** p["b"][1])({"a": x, "b": (x * x, 3)})["b"][0],
        lambda x: grad(lambda items: sum(a * a * a for a in items))([2 * a for a in x]),
        lambda x: (grad(in_place, backend="python")(x, scratch := np.ones(4)), x, scratch),
        lambda x: grad(lambda y: (np.sum(y**3), y * x), aux=True, backend="python")(x),
        lambda x: differentiate(np.sin, backend="python").jvp((x,), x),
        lambda x: differentiate(lambda a, b: a * np.exp(b), (0, 1), backend="python").taylor((x, x[0]), (x, 1), 2),
        lambda x: energy.hvp((x.reshape(2, 2), x[0], 1.0), x.reshape(2, 2)),
        lambda x: adjoin.hessian(lambda a, b: b * np.sum(a**3), wrt=(0, 1), backend="python")(x.reshape(2, 2), x[0]),
        lambda x: adjoin.jacobian(lambda y: np.outer(y, x) @ np.outer(y, y), backend="python")(x),
        lambda x: np.vectorize(grad(lambda a: np.sin(a) * x[0], backend="python"))(x),
        lambda x: grad(lambda n: n * n * x[0], backend="python")(len(x)),
    ],
)
def test_each_method(function):
    check(function, X)


def test_a_pullback_owns_its_data():
    def twice(x):
        y = x.copy()
        value, pullback = differentiate(lambda a: np.cumprod(a * y), backend="python").vjp(y)
        y[:] = value[:] = 2.0
        return pullback(x) * grad(in_place, backend="python")(x, y) + pullback(value)

    check(twice, X)


def test_in_a_loop():
    def simulate(positions, depth):
        speed = np.zeros_like(positions)
        for _ in range(len(positions)):
            speed -= 0.1 * energy.grad(positions, depth, 1.0)
            positions = positions + 0.1 * speed
        return positions

    check(simulate, normal(4, 3), 0.5)


def test_newton_with_a_jacobian_inside():
    def root(c):
        x = np.ones(2)

        def equations(x):
            return np.array([x[0] ** 2 - c[0], x[0] * x[1] - c[1]])

        while np.abs(equations(x)).max() > 1e-13:
            x = x - np.linalg.solve(adjoin.jacobian(equations)(x), equations(x))
        return x

    assert_allclose(adjoin.jacobian(root, backend=BACKEND)(np.array([4.0, 6.0])), [[0.25, 0], [-0.375, 0.5]], atol=1e-9)


def test_a_force_field_is_fitted_to_forces():
    positions = normal(6, 3)
    forces = -energy.grad(positions, 0.8, 1.3)

    @differentiate(backend="cpu")
    def misfit(parameters):
        return np.sum((energy.grad(positions, parameters[0], parameters[1]) + forces) ** 2)

    assert_allclose(minimize(misfit.value_and_grad, np.ones(2), jac=True, tol=1e-10).x, [0.8, 1.3], atol=1e-5)


def test_a_network_learns_a_poisson_equation():
    points = np.linspace(0, 1, 20)

    def network(weights, x):
        w1, b1, w2 = weights.reshape(3, -1)
        return x * (1 - x) * (np.tanh(np.outer(x, w1) + b1) @ w2)

    @differentiate(backend="cpu")
    def loss(weights):
        curvature = adjoin.derivative(lambda x: network(weights, x), points, np.ones_like(points), 2)
        return np.mean((curvature + np.pi**2 * np.sin(np.pi * points)) ** 2)

    trained = minimize(loss.value_and_grad, normal(24), jac=True).x
    assert_allclose(network(trained, points), np.sin(np.pi * points), atol=1e-3)


def test_other_options_are_seen():
    def outer(x, inner):
        return inner.grad(x, 2 * x)

    def product(a, b):
        return a * b * b

    f = differentiate(outer, backend=BACKEND)
    assert [f.grad(1.0, differentiate(product, wrt)) for wrt in (0, 1, 0)] == [8, 8, 8]
    assert [f.jvp((1.0, differentiate(lambda a, b: a * b**3, wrt)), 1.0)[0] for wrt in (0, 1, 0)] == [8, 12, 8]


def test_refusals():
    refused(lambda x: grad(lambda y: y * y)(x), X, match="needs a real scalar result")
    refused(lambda x: adjoin.derivative(np.sin, x, x, -1), X, match="order must be")
    refused(lambda x: adjoin.derivative(np.sin, x, 1.0, 2), X, match="direction is a number, where an array")
    refused(lambda x: adjoin.derivative(np.sin, x, x[1:], 2), X, match="does not have the shape")
    refused(lambda x: grad(lambda y, k=2.0: k, wrt="k")(x), X, match="left to its default")
    refused(lambda x: grad(lambda y: y, wrt="z")(x), X, match="wrt='z'")

    def endless(x):
        return grad(endless)(x)

    with pytest.raises(AdjoinError, match="nested more than"):
        grad(endless)(1.0)
