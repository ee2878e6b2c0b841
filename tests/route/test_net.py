"""The first result of new code is compared with a plain call's."""

import math
import sys
import warnings

import numba
import numpy as np
import pytest
from checks import BACKEND

import adjoin
from adjoin import AdjoinError, differentiate
from adjoin.compiler.driver import dispatch, generate
from adjoin.compiler.frontend.trace import load_functions
from adjoin.compiler.library.base import registry
from adjoin.compiler.route import deadline, net

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """So that a busy machine does not cut a comparison short."""
    monkeypatch.setattr(net, "SHARE", 1000.0)


def wrong_sinh(x):
    return math.exp(x) / 2


def raising_sinh(x):
    raise ValueError("not in this library")


@pytest.fixture
def plant(monkeypatch):
    """Makes the tracer take a function for `math.sinh`."""
    load_functions()

    def put(function):
        monkeypatch.setattr(function, "__module__", "adjoin.compiler.library.python.maths")
        monkeypatch.setitem(registry.FUNCTIONS, id(math.sinh), (math.sinh, function))

    return put


def rope(x):
    return math.sinh(x[0]) * x[1] + x[2]


GRADIENT = np.array([2 * math.cosh(1), math.sinh(1), 1])
HESSIAN = np.array([[2 * math.sinh(1), math.cosh(1), 0], [math.cosh(1), 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "method, expected",
    [
        (lambda f: f.grad(X), GRADIENT),
        (lambda f: f.vjp(X)[1](1.0), GRADIENT),
        (lambda f: f.jvp((X,), X)[1], GRADIENT @ X),
        (lambda f: f.jacobian(X), GRADIENT),
        (lambda f: f.hvp((X,), X), HESSIAN @ X),
        (lambda f: f.hessian(X), HESSIAN),
    ],
)
def test_a_wrong_library_function_is_caught(plant, method, expected):
    plant(wrong_sinh)
    np.testing.assert_allclose(method(differentiate(rope, backend=BACKEND)), expected)


def test_where_nothing_may_be_recorded_it_is_refused_and_not_kept(plant):
    plant(wrong_sinh)
    for _ in range(2):
        with pytest.raises(AdjoinError, match=r"test_net.py:\d+: rope gives 5.35\d+ when it is called, and 5.71"):
            adjoin.value_and_grad(rope, backend="cpu")(X)
        dispatch._variants.clear()  # as in a new process


def test_an_exception_that_a_plain_call_does_not_raise_is_caught(plant):
    plant(raising_sinh)
    assert adjoin.grad(lambda x: math.sinh(x), backend=BACKEND)(1.0) == pytest.approx(math.cosh(1))


def logistic(x, rate):
    for _ in range(300):
        x = rate * x * (1 - x)
    return x


def forced(force, x):
    for _ in range(200):
        x = 3.9 * x * (1 - x) + force
    return x


def test_chaos_and_cancellation_raise_no_alarm(plant):
    def rounded_otherwise(x):
        return (math.exp(x) - math.exp(-x)) / 2 * (1 + 2e-16)

    plant(rounded_otherwise)
    for function, args in [
        (lambda x: logistic(math.sinh(x), 3.9), [0.3]),
        (lambda a, x: a * logistic(math.sinh(x), 3.9), [2.0, 0.3]),
        (lambda force: forced(force, math.sinh(0.3 + force)), [0.0]),
        (lambda x: math.sinh(x) - np.sinh(x), [0.7]),
    ]:
        f = differentiate(function, backend=BACKEND)
        assert f.value_and_grad(*args)[0] != function(*args)
        f.grad(*args)
        assert "recorded" not in f.explain(*args)


def test_documented_differences_raise_no_alarm():
    for function in (lambda x: math.log(-x), lambda x: x / 0, lambda x: adjoin.stop_gradient(x) * x):
        f = differentiate(function, backend=BACKEND)
        f.grad(2.0), f.value_and_grad(2.0)
        assert "recorded" not in f.explain(2.0)


class Tank:
    level = 1.0

    def drain(self, x, state):
        self.level -= 0.5
        x *= 2
        state["u"] += 1
        return np.sum(x * state["u"]) * self.level


def test_the_plain_call_leaves_no_trace():
    tank, x, state = Tank(), X.copy(), {"u": X.copy()}
    with warnings.catch_warnings(action="error"):
        adjoin.grad(tank.drain, backend=BACKEND)(x, state)
        adjoin.grad(Tank.drain, wrt="x", backend=BACKEND)(tank, x, state)
        adjoin.grad(lambda x: np.sum(np.where(x > 2, np.log(x - 2), 0)), backend=BACKEND)(x)
    assert (vars(tank), x.tolist(), state["u"].tolist()) == ({}, X.tolist(), X.tolist())


def test_a_plain_call_is_abandoned_when_its_time_is_up():
    def endless():
        while True:
            try:
                np.linalg.norm(X)
            except Exception:
                continue

    with pytest.raises(deadline.Abandoned):
        deadline.within(0.01, endless)


def test_an_import_is_not_abandoned(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("import numba\nsquare = numba.njit(lambda x: x * x)\nDONE = True")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(deadline.Abandoned):
        deadline.within(10, lambda: __import__("imported_late").square(2.0))
    assert sys.modules.pop("imported_late").DONE


def test_a_numba_function_is_not_compiled_for_the_comparison():
    square = numba.njit(lambda x: x * x)
    assert adjoin.value_and_grad(square, backend=BACKEND)(3.0) == (9.0, 6.0)
    assert not square.signatures
    assert square(3.0) == 9.0


def test_a_stationary_point_compiles_nothing_more(monkeypatch):
    made, blueprint = [], generate.blueprint
    monkeypatch.setattr(generate, "blueprint", lambda *args: made.append(args) or blueprint(*args))
    assert differentiate(lambda x: x**3 - x**5, backend="cpu").grad(0.0) == 0
    assert len(made) == 1
